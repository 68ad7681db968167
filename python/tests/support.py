"""The real broker, and a proxy that breaks its connections."""

import asyncio
import contextlib
import json
import re
import urllib.request
from pathlib import Path

import hermod

ROOT = Path(__file__).resolve().parents[2]
SECRET = "a secret of more than thirty-two bytes"
ADMIN_KEY = "the-key-of-the-admin"


class Broker:
    def __init__(self, binary, home, flags, listen):
        self._command = [binary, "broker", *flags, "-l", listen]
        self._home = home
        self._process = None

    async def start(self):
        """Each start gets a new port, so clients that are to outlast a restart go through a Proxy."""
        self._process = await asyncio.create_subprocess_exec(
            *self._command, cwd=self._home, env={"HERMOD_ADMIN_KEY": ADMIN_KEY}, stdout=asyncio.subprocess.PIPE
        )
        async for line in self._process.stdout:
            if address := re.search(r"available at (https?://127.0.0.1:(\d+))", line.decode()):
                self.url, self.port = address[1], int(address[2])
                return
        raise AssertionError("the broker ended at its start")

    async def stop(self, gently=False):
        if self._process and self._process.returncode is None:
            self._process.terminate() if gently else self._process.kill()
            await self._process.communicate()

    async def restart(self):
        await self.stop(gently=True)
        await self.start()

    async def admin(self, path, body=None):
        def ask():
            content = body and json.dumps(body).encode()
            request = urllib.request.Request(
                f"{self.url}/admin{path}", content, {"Authorization": f"Bearer {ADMIN_KEY}"}
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
                return json.load(answer)

        return await asyncio.to_thread(ask)


class Proxy:
    def __init__(self, broker):
        self.broker = broker
        self.refusing = False
        self.swallowing = False  # what the broker writes
        self.swallowed = b""
        self.connections = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.down()
        await until(lambda: not self.connections)

    def cut(self):
        for writers in self.connections.values():
            for writer in writers:
                writer.transport.abort()
        self.swallowing, self.swallowed = False, b""

    def close_with(self, code):
        """As a proxy does that speaks WebSocket itself."""
        for to_client, to_broker in self.connections.values():
            to_client.write(b"\x88\x02" + code.to_bytes(2))
            to_client.close()
            to_broker.transport.abort()
        self.swallowing = False

    def down(self):
        self.refusing = True
        self.cut()

    def up(self):
        self.refusing = False

    async def _serve(self, reader, writer):
        writers = self.connections[writer] = [writer]
        with contextlib.suppress(OSError):
            if not self.refusing:
                answers, requests = await asyncio.open_connection("127.0.0.1", self.broker.port)
                writers.append(requests)
                await asyncio.gather(self._copy(reader, requests, False), self._copy(answers, writer, True))
        for each in writers:
            each.close()
        del self.connections[writer]

    async def _copy(self, reader, writer, from_broker):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while chunk := await reader.read(1 << 16):
                if from_broker and self.swallowing:
                    self.swallowed += chunk
                else:
                    writer.write(chunk)
                    await writer.drain()


async def until(condition):
    """Returns the first true result of a function, which may be async."""
    while True:
        result = condition()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        await asyncio.sleep(0.005)


async def take(iterator, count):
    return [(await anext(iterator)).body for _ in range(count)]


async def go_offline(client, proxy):
    proxy.down()
    await until(lambda: client.state == "connecting")


def token(*allow, **options):
    return hermod.sign_token(SECRET, allow=allow, **options)

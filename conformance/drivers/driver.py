"""Drives the Python client. ../driver_test.go has the protocol, and ../client_test.go the commands."""

import asyncio
import json
import logging
import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

import hermod

Fields = dict[str, Any]

things: dict[int, Any] = {}
"""What each command has made, by its number."""
tokens: dict[int, asyncio.Queue[str]] = {}
jobs: dict[tuple[int, str], tuple[hermod.Job, asyncio.Future[str]]] = {}


def body_text(body: hermod.Body) -> str:
    return body if isinstance(body, str) else f"binary {body.decode()}"


def error_text(error: hermod.HermodError) -> str:
    return f"error failed {error}" if isinstance(error, hermod.CallFailedError) else f"error {error.code}"


class Command:
    """Each public method is one. What it returns, if anything, is its answer."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._n: int = fields["n"]
        self._on: int = fields.get("on", 0)
        self._thing: Any = things.get(self._on)
        self._target: str = fields.get("target", "")
        self._body: str = fields["body"]

    def _report(self, **fields: object) -> None:
        print(json.dumps({"n": self._n, **fields}), flush=True)

    def _options(self, *names: str) -> Fields:
        given = {name: self._fields[name] for name in names if name in self._fields}
        return given | {name: timedelta(milliseconds=given[name]) for name in given.keys() & {"wait", "delay"}}

    def _keep(self, thing: Any) -> Any:
        things[self._n] = thing
        return thing

    async def __call__(self) -> None:
        verb = self._fields["do"]
        try:
            if (answer := await getattr(self, verb)()) is not None:
                self._report(**{"answer": "ok", **answer})
        except hermod.HermodError as error:
            has_answer = verb not in ("watch", "who", "join", "work", "call", "resume")
            self._report(**{"answer" if has_answer else "event": error_text(error)})

    async def connect(self) -> Fields:
        tokens[self._n] = asyncio.Queue()
        opened = False

        async def ask(endpoints: list[str]) -> str:
            self._report(asks=True, endpoints=endpoints)
            return await tokens[self._n].get()

        def on_state(state: hermod.State) -> None:
            nonlocal opened
            if opened:
                self._report(event=state)
            opened = opened or state == "open"

        token = ask if "asks" in self._fields else self._fields.get("token")
        client = hermod.Client(self._fields["urls"], token=token, on_state=on_state, on_error=lambda _: None)
        await self._keep(client).connect()
        return {}

    async def token(self) -> None:
        tokens[self._on].put_nowait(self._body)

    async def close(self) -> Fields:
        await self._thing.close()
        return {}

    stop = close

    async def refresh(self) -> Fields:
        await self._thing.refresh()
        return {}

    async def send(self) -> Fields:
        body = self._body.encode() if "binary" in self._fields else self._body
        return {"id": await self._thing.send(self._target, body, **self._options("key"))}

    async def subscribe(self) -> None:
        options = self._options("after", "last", "latest", "echo")
        sub = self._thing.subscribe(self._target, on_lost=lambda e: self._report(event=f"lost {e.reason}"), **options)
        await self._keep(sub)
        self._report(answer="partial" if sub.partial else "ok")
        try:
            async for m in sub:
                self._report(event=body_text(m.body), id=m.id, topic=m.topic, **{"from": m.user})
        except hermod.HermodError as error:
            self._report(event=error_text(error))

    async def history(self) -> Fields:
        page = await self._thing.history(self._target, **self._options("after", "before", "last", "latest", "limit"))
        bodies = " ".join(body_text(m.body) for m in page.messages)
        words = [f"[{bodies}]", page.more and "more", page.partial and "partial", page.lost and f"lost {page.lost}"]
        first = page.messages[0].id if page.messages else None
        return {"answer": " ".join(filter(None, words)), "id": first, "next": page.next}

    async def set(self) -> Fields:
        return {"id": await self._thing.set(self._target, self._body, if_id=self._fields.get("ifId", ...))}

    async def delete(self) -> Fields:
        return {"id": await self._thing.delete(self._target)}

    async def get(self) -> Fields:
        value = await self._thing.get(self._target)
        return {"answer": value.body, "id": value.id} if value else {"answer": "none"}

    async def _follow_map(self, watch: hermod.Watch[Any], text: Callable[[str, Any], str]) -> None:
        async for snapshot in self._keep(watch):
            self._report(event=f"[{' '.join(sorted(text(*entry) for entry in snapshot.items()))}]")

    def watch(self) -> Awaitable[None]:
        return self._follow_map(self._thing.watch(self._target), lambda topic, value: f"{topic}={value.text}")

    def who(self) -> Awaitable[None]:
        return self._follow_map(self._thing.who(self._target), lambda _, member: member.text)

    async def join(self) -> None:
        await self._keep(self._thing.join(self._target, self._body))

    async def update(self) -> None:
        self._thing.update(self._body)

    async def work(self) -> None:
        async def run(job: hermod.Job) -> str:
            name, end = f"{job.text} try {job.attempt}", asyncio.Future[str]()
            jobs[self._n, name] = job, end
            self._report(event=name)
            try:
                return await end
            except asyncio.CancelledError:
                self._report(event=f"aborted {name}")
                raise

        self._keep(self._thing.work(self._target, run, **self._options("concurrency")))

    async def write(self) -> Fields:
        await jobs[self._on, self._target][0].write(self._body)
        return {}

    async def finish(self) -> None:
        jobs[self._on, self._target][1].set_result(self._body)

    async def fail(self) -> None:
        jobs[self._on, self._target][1].set_exception(hermod.JobError(self._body, **self._options("final", "delay")))

    async def drain(self) -> Fields:
        await self._thing.drain()
        return {}

    async def _follow_call(self, call: hermod.Call) -> None:
        async for part in self._keep(call):
            self._report(event=f"{part.text} try {part.attempt}")
        self._report(event=f"done {body_text(await call.result())}{' partial' if call.partial else ''}")

    def call(self) -> Awaitable[None]:
        return self._follow_call(self._thing.call(self._target, self._body, **self._options("key", "wait")))

    def resume(self) -> Awaitable[None]:
        return self._follow_call(self._thing.resume(self._target, self._fields["key"]))

    async def cancel(self) -> Fields:
        await self._thing.cancel()
        return {}


async def main() -> None:
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with asyncio.TaskGroup() as commands:
        async for line in lines:
            commands.create_task(Command(json.loads(line))())
            await asyncio.sleep(0)  # so that the next command finds what this one makes


logging.getLogger("hermod").setLevel(logging.ERROR)  # it warns of each reconnect
asyncio.run(main())

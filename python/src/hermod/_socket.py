"""One WebSocket, with the requests and tasks that end with it."""

import asyncio
import contextlib
import itertools
import logging
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias, TypeVar

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException

from ._errors import BadRequestError, HermodError, UnavailableError
from ._http import Address, refusal
from ._pacer import Pacer
from ._wire import Body, Envelope, to_frame

T = TypeVar("T")
OnAnswer: TypeAlias = Callable[[Envelope], object]

CLOSE_SECONDS = 2
_CHECK_SECONDS = 2
_PROBE_SECONDS = 6

next_ref = itertools.count(1).__next__
"""Refs rise across sockets, so they also tell which of two things happened first."""

_library_log = logging.getLogger("hermod.websockets")
_library_log.setLevel(logging.INFO)  # at DEBUG it would log frames, and with them tokens


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # the token would go to wherever a redirect leads


async def dial(address: Address, client_name: str) -> ClientConnection:
    tls: dict[str, Any] = {"ssl": address.ssl} if address.ssl else {}
    try:
        return await _Connect(
            address.socket_url(client_name),
            proxy=None,
            open_timeout=None,
            ping_interval=None,
            close_timeout=CLOSE_SECONDS,
            max_size=None,  # the broker has the limit
            max_queue=None,  # the reader never waits, and a full queue would hold up the closing handshake
            logger=_library_log,
            **tls,
        )
    except InvalidStatus as cause:
        raise refusal(cause.response.status_code, bytes(cause.response.body)) from None
    except InvalidURI as cause:  # its text has the whole URL, with any password
        raise BadRequestError(f"the broker's URL is not valid: {cause.msg}") from None
    except (OSError, EOFError, WebSocketException) as cause:
        raise UnavailableError(f"cannot connect to {address.host}: {cause}") from None


class Socket:
    def __init__(self, websocket: ClientConnection, address: Address, on_writable: Callable[[], None]) -> None:
        self.websocket = websocket
        self.address = address
        self.open = False  # the broker has said hello and accepted any token, so requests may be made
        self.ended = False
        self.token = ""  # the one that the broker has accepted
        self.presenting: asyncio.Task[HermodError | None] | None = None  # the latest token that was asked for
        self.asked_at = 0  # while a token awaits the broker's answer, a ref from when it was asked for
        self.silent_ticks = 0
        self.pacer = Pacer()
        self._on_writable = on_writable
        self._unanswered: dict[int, OnAnswer] = {}
        self._paced: OrderedDict[int, tuple[Body, OnAnswer]] = OrderedDict()
        self._outbox: asyncio.Queue[Body] = asyncio.Queue()  # each frame in it is also unanswered, and bounded as such
        self._tasks: set[asyncio.Task[Any]] = set()
        self._holds = 0
        self._wait: asyncio.Task[None] | None = None
        self.spawn(self._write_frames())

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task that is cancelled when the socket ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self.ended:
            task.cancel()
        return task

    def later(self, seconds: float, action: Callable[[], object]) -> asyncio.Task[None]:
        async def wait() -> None:
            await asyncio.sleep(seconds)
            action()

        return self.spawn(wait())

    async def _write_frames(self) -> None:
        with contextlib.suppress(ConnectionClosed):  # the reader hears of it too
            while True:
                await self.websocket.send(await self._outbox.get())

    def write(self, ref: int, frame: Body, on_answer: OnAnswer) -> None:
        """Writes at once, and leaves any repeat to the caller."""
        self._unanswered[ref] = on_answer
        self.pacer.on_write()
        self._outbox.put_nowait(frame)

    def request(self, line: str, on_answer: OnAnswer, body: Body = "", ref: int = 0) -> int:
        """Writes when the rate allows, repeats what is refused for the rate, and returns the ref."""
        ref = ref or next_ref()

        def answered(answer: Envelope) -> None:
            if "retry" in answer.query:
                self.request(line, on_answer, body, ref)
            else:
                on_answer(answer)

        self._paced[ref] = to_frame(line, ref, body), answered
        self._flush()
        return ref

    async def ask(self, line: str, body: Body = "") -> Envelope:
        """Only for the socket's own tasks: any other would wait for ever if it ended."""
        answers: asyncio.Queue[Envelope] = asyncio.Queue()
        self.request(line, answers.put_nowait, body)
        return await answers.get()

    def cancel(self, ref: int) -> None:
        """The request is not written or repeated any more, and its answer is ignored."""
        self._unanswered.pop(ref, None)
        self._paced.pop(ref, None)

    def on_answer(self, answer: Envelope) -> None:
        over_rate = "retry" in answer.query
        self.pacer.on_answer(over_rate)
        if over_rate:
            self._must_wait()  # starts the timer, without which a refused send would wait for the next send
        if on_answer := self._unanswered.pop(int(answer.query["ref"]), None):
            on_answer(answer)

    def can_send(self) -> bool:
        """Whether a request that must keep its order may be written. After a no, on_writable follows the wait."""
        return self._flush() and not self._holds and not self._must_wait(ordered=True)

    def hold_sends(self) -> None:
        self._holds += 1

    def release_sends(self) -> None:
        self._holds -= 1
        if not self._holds and not self.ended:
            self._on_writable()

    def _flush(self) -> bool:
        while self._paced and not self.ended and not self._must_wait():
            ref, (frame, on_answer) = self._paced.popitem(last=False)
            self.write(ref, frame, on_answer)
        return not self._paced and not self.ended

    def _must_wait(self, ordered: bool = False) -> bool:
        delay = self.pacer.delay(ordered)
        if delay > 0:
            if self._wait:
                self._wait.cancel()
            self._wait = self.later(delay, self._resume)
        return delay > 0

    def _resume(self) -> None:
        self._wait = None
        if self._flush():
            self._on_writable()

    async def wait_for_silence(self, tick: float) -> None:
        """Counts periods instead of reading the clock, since a blocked event loop would look like silence."""
        while self.silent_ticks <= 2:
            await asyncio.sleep(tick)
            self.silent_ticks += 1

    async def wait_for_failed_wake(self) -> None:
        """After the machine has slept, waiting for missed ticks would take too long."""
        while True:
            before = time.time()
            await asyncio.sleep(_CHECK_SECONDS)
            if time.time() - before > 3 * _CHECK_SECONDS and not await self.probe():
                return

    async def probe(self) -> bool:
        """Whether the broker still answers."""
        answer = self.spawn(self.ask(f"/multi/stop/sub/{secrets.token_hex()}?"))  # needs no grant, and has no effect
        await asyncio.wait([answer], timeout=_PROBE_SECONDS)
        return answer.done() and not answer.cancelled()

    def end(self) -> None:
        """Stops all work on the socket, and leaves the closing of the WebSocket to its owner."""
        self.ended, self.open = True, False
        for task in self._tasks:
            task.cancel()

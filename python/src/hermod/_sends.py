"""Writes sends in order, and again on each new socket until they are answered."""

import asyncio
import heapq
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from ._connection import Connection, Feature
from ._errors import HermodError, copy_error, new_error
from ._socket import Socket, next_ref
from ._wire import Body, Envelope, Query, to_body, to_frame, to_line

KEY_SECONDS = 90  # the broker keeps a key for 120 s, and a send may wait 30 s there
_MAX_UNANSWERED_BYTES = 8 << 20
_OVERHEAD = 1024


@dataclass(eq=False)
class Send:
    ref: int
    path: str
    frame: Body
    size: int
    on_done: Callable[[str | HermodError], None]
    written: bool = False  # to the present socket
    first_written: float | None = None  # by the wall clock, which goes on while the machine sleeps
    was_forbidden: bool = False
    abandoned: bool = False


class Sends(Feature):
    """Each send has a key, by which the broker drops repeats. Each also has a caller who waits, which bounds them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._key_prefix = secrets.token_urlsafe(16)
        self._pending: dict[int, Send] = {}  # by ref: all that have no answer
        self._unwritten: list[int] = []  # a heap of refs, some of which may no longer be pending
        self._written_bytes = 0
        connection.features.append(self)

    async def send(self, path: str, query: Query, body: object, verb: str = "") -> str:
        outcomes: asyncio.Queue[str | HermodError] = asyncio.Queue()
        send = self.add(path, query, body, outcomes.put_nowait, verb)
        try:
            outcome = await outcomes.get()
        except asyncio.CancelledError:
            self.abandon(send)
            raise
        if isinstance(outcome, HermodError):
            raise copy_error(outcome)
        return outcome

    def add(
        self, path: str, query: Query, value: object, on_done: Callable[[str | HermodError], None], verb: str = ""
    ) -> Send:
        """A verb, such as /multi/cancel, goes before the path. on_done gets the id or the error."""
        self._connection.check()
        body, size = to_body(value)
        ref = next_ref()
        line = to_line(verb + path, {**query, "key": query.get("key") or f"{self._key_prefix}{ref}", "join": 0})
        send = self._pending[ref] = Send(ref, path, to_frame(line, ref, body), size, on_done)
        heapq.heappush(self._unwritten, ref)
        self.on_writable()
        return send

    def abandon(self, send: Send) -> None:
        """The send is not written again. One that is on its way still gets its answer."""
        send.abandoned = True
        if not send.written:
            self._fail(send, "closed", "the send was given up")
        if len(self._unwritten) > 2 * len(self._pending):  # or callers that time out in an outage would fill it
            self._unwritten = sorted(ref for ref in self._unwritten if ref in self._pending)

    def wanted(self) -> Iterable[str]:
        return (send.path for send in self._pending.values())

    def on_writable(self) -> None:
        socket, limit = self._connection.socket, self._connection.max_body
        while socket and self._unwritten and self._written_bytes < _MAX_UNANSWERED_BYTES and socket.can_send():
            send = self._pending.get(heapq.heappop(self._unwritten))
            if not send or self._expire(send):
                continue
            if send.size > limit:
                self._fail(send, "too_large", f"the body is {send.size} bytes long; the limit is {limit}")
            else:
                self._write(socket, send)

    def _write(self, socket: Socket, send: Send) -> None:
        first_written = send.first_written
        has_new_token = self._connection.tokens.second_chance(socket)

        def put_back() -> None:
            send.first_written = first_written  # the broker stored nothing, so this write must not make it expire
            self._mark_written(send, False)
            heapq.heappush(self._unwritten, send.ref)

        async def repeat_or_fail(error: HermodError, is_new: Callable[[], Awaitable[bool]]) -> None:
            if await is_new():
                put_back()
            else:
                self._finish(send, error)
            socket.release_sends()

        def on_answer(answer: Envelope) -> None:
            if "retry" in answer.query:
                put_back()
            elif not answer.code:
                self._finish(send, answer.query.get("id", ""))
            elif answer.code == "forbidden" and not send.was_forbidden:
                send.was_forbidden = True
                socket.hold_sends()
                socket.spawn(repeat_or_fail(answer.error(), has_new_token))
            elif not self._connection.drop_if_at_fault(answer):
                self._finish(send, answer.error())
            self.on_writable()

        send.first_written = first_written or time.time()
        self._mark_written(send, True)
        socket.write(send.ref, send.frame, on_answer)

    def on_drop(self, close_code: int | None) -> None:
        written = [send for send in self._pending.values() if send.written]
        if close_code == 1009 and written:
            # Something on the way has a lower limit than the broker. A repeat would close every later socket too.
            largest = max(written, key=lambda send: send.size)
            self._fail(largest, "too_large", "the socket was closed over the size of this body")
        for send in written:
            self._mark_written(send, False)
        for send in list(self._pending.values()):
            self._expire(send)
        self._unwritten = sorted(self._pending)

    def on_user_change(self) -> None:
        for send in list(self._pending.values()):
            self._fail(send, "unauthorized", "the token is for another user than this was sent by")

    def on_close(self, error: HermodError) -> None:
        for send in list(self._pending.values()):
            self._finish(send, error)

    def _expire(self, send: Send) -> bool:
        """Once the broker may have forgotten the key, a repeat could store the message twice."""
        expired = send.abandoned or (send.first_written is not None and time.time() - send.first_written >= KEY_SECONDS)
        if expired:
            self._fail(send, "unavailable", "no answer: the broker may or may not have this message")
        return expired

    def _mark_written(self, send: Send, written: bool) -> None:
        self._written_bytes += (written - send.written) * (send.size + _OVERHEAD)
        send.written = written

    def _fail(self, send: Send, code: str, message: str) -> None:
        self._finish(send, new_error(code, message, unquote(send.path)))

    def _finish(self, send: Send, outcome: str | HermodError) -> None:
        if self._pending.pop(send.ref, None):
            self._mark_written(send, False)
            send.on_done(outcome)

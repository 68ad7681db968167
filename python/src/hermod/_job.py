"""One job in a worker's hands: its touches, its parts and its answer."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, TypeAlias

from ._connection import Connection
from ._errors import HermodError, JobError, TooLargeError
from ._records import Message, to_time
from ._waiting import Signal
from ._wire import Body, Envelope, Query, to_body, to_line

Verdict: TypeAlias = Literal["ack", "nack", "return"]

_MAX_UNCONFIRMED_BYTES = 1 << 20
_OVERHEAD = 256
_MAX_DELAY = timedelta(days=30)
_MAX_REASON = 256
_RETRY_SECONDS = 1


@dataclass(eq=False)
class Request:
    verb: Verdict | Literal["part", "touch"]
    query: Query = field(default_factory=dict)
    body: Body = ""
    size: int = 0
    too_large: bool = False


class HeldJob:
    """Repeats on each new socket what the broker has not confirmed."""

    def __init__(
        self, connection: Connection, delivery: Envelope, timeout: timedelta, on_end: Callable[["HeldJob", bool], None]
    ) -> None:
        self.delivery = delivery  # that of the latest try
        self.name = name_of(delivery)
        self.is_call = "call" in delivery.query
        self.parts = 0
        self.verdict: Verdict | None = None
        self.over = False
        self.unconfirmed: dict[Request, None] = {}
        self._connection = connection
        self._touch_seconds = timeout.total_seconds() / 3
        self._on_end = on_end
        self._unwritten: deque[Request] = deque()
        self._bytes = 0
        self._changed = Signal()
        self._timer: asyncio.Task[None] | None = None

    def attach(self, delivery: Envelope) -> None:
        """Goes on with a try on the present socket."""
        self.delivery = delivery
        self._unwritten = deque(self.unconfirmed)
        self._set_timer(self._touch_seconds, self._touch)
        self.flush()

    def take_back(self) -> None:
        self._send(Request("touch"))
        self.attach(self.delivery)

    def _touch(self) -> None:
        """Without touches, the broker would give a long job to another worker."""
        self._send(Request("touch"))
        self._set_timer(self._touch_seconds, self._touch)

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        if socket := self._connection.socket:
            self._timer = socket.later(seconds, action)

    async def write(self, value: object) -> None:
        body, size = to_body(value)
        if not self.is_call:
            return
        if size > self._connection.max_body:
            raise TooLargeError(f"the part is {size} bytes long; the limit is {self._connection.max_body}")
        await self._changed.until(lambda: self._bytes < _MAX_UNCONFIRMED_BYTES or self.over)
        if not self.over and not self.verdict:
            self.parts += 1
            self._add(Request("part", {"n": self.parts}, body, size))
        await asyncio.sleep(0)  # a handler that only computes and writes must let its parts out, and hear of a cancel

    def ack(self, result: object = None) -> None:
        body, size = to_body(result) if self.is_call and result is not None else ("", 0)
        self._answer("ack", {}, body, size)

    def nack(self, cause: BaseException) -> None:
        failure = cause if isinstance(cause, JobError) else JobError(str(cause) or type(cause).__name__)
        if failure.give_back:
            self.give_back()
            return
        # A nack that is refused would leave the job to time out, so nothing that is out of range is passed on.
        delay = None if failure.delay is None else min(max(failure.delay, timedelta(0)), _MAX_DELAY)
        reason = str(failure).encode(errors="replace")[: min(_MAX_REASON, self._connection.max_body)]
        self._answer("nack", {"delay": delay, "final": bool(failure.final)}, reason.decode(errors="ignore"))

    def give_back(self) -> None:
        self._answer("return", {})

    def _answer(self, verdict: Verdict, query: Query, body: Body = "", size: int = 0) -> None:
        if not self.over:
            self.verdict = verdict
            count = self.parts if self.is_call and verdict != "return" else None
            self._add(Request(verdict, {**query, "n": count}, body, size))

    def _add(self, request: Request) -> None:
        self._bytes += request.size + _OVERHEAD
        self.unconfirmed[request] = None
        self._unwritten.append(request)
        self.flush()

    def flush(self) -> None:
        socket = self._connection.socket
        # Parts wait as sends do, since one that is refused for the rate would be overtaken.
        while socket and self._unwritten and (self._unwritten[0].verb != "part" or socket.can_send()):
            request = self._unwritten.popleft()
            if request.too_large or request.size > self._connection.max_body:
                what = "result" if request.verb == "ack" else request.verb
                self._conclude(request, TooLargeError(f"a {what} of {request.size} bytes is too large"))
            else:
                self._send(request)

    def _send(self, request: Request) -> None:
        socket, delivery = self._connection.socket, self.delivery

        def on_answer(answer: Envelope) -> None:
            if self.over or delivery is not self.delivery or self._connection.drop_if_at_fault(answer):
                return
            if answer.code == "no_storage":
                self._set_timer(_RETRY_SECONDS, self.take_back)
            elif answer.code in ("not_found", "forbidden", "unauthorized"):
                # A touch or a part that follows the job's answer is not found either, so only the answer's reply tells.
                if self.verdict in (None, request.verb):
                    self.end()
            else:
                self._conclude(request, answer.error() if answer.code else None)

        if socket:
            query = {"id": delivery.query["id"], "try": delivery.query["try"], **request.query}
            socket.request(to_line(f"/multi/{request.verb}{delivery.path}", query), on_answer, request.body)

    def _conclude(self, request: Request, error: HermodError | None) -> None:
        if request not in self.unconfirmed:
            return
        del self.unconfirmed[request]
        self._bytes -= request.size + _OVERHEAD
        self._changed.notify()
        if error:
            self._connection.report(error)
        if error and request.verb == "ack" and request.body:
            self.nack(error)
        elif request.verb != "part":
            self.end(confirmed=not error)

    def end(self, confirmed: bool = False) -> None:
        """The job is answered, or is no longer this client's."""
        if self.over:
            return
        self.over = True
        if self._timer:
            self._timer.cancel()
        self._unwritten.clear()
        self._changed.notify()
        self._on_end(self, confirmed)


def name_of(envelope: Envelope) -> str:
    """The same for every try of a job."""
    return f"{envelope.path}?{envelope.query['id']}"


@dataclass(frozen=True)
class Job(Message):
    """What a worker's handler is given. The id is the same on every try."""

    attempt: int
    """Which try this is, from 1."""
    is_call: bool
    """Whether a caller gets the parts and the result."""
    reason: str | None
    """In a dead queue, why the job failed last."""
    _held: HeldJob = field(repr=False, compare=False)

    async def write(self, part: Body) -> None:
        """Sends the caller a part, which arrives once and in order. If the job is no call, it does nothing.

        It waits while 1 MiB of parts are unconfirmed, and raises TooLargeError for one over the broker's limit.
        """
        await self._held.write(part)


def to_job(held: HeldJob) -> Job:
    query = held.delivery.query
    return Job(
        body=held.delivery.body,
        id=query["id"],
        time=to_time(query["ts"]),
        topic=query["topic"],
        user=query.get("from"),
        attempt=int(query["try"]),
        is_call=held.is_call,
        reason=query.get("reason"),
        _held=held,
    )

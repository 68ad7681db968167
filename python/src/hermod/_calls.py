"""Makes calls, and follows their replies."""

from collections import deque
from collections.abc import Iterable
from typing import Self
from urllib.parse import unquote

from ._errors import ClosedError, HermodError, copy_error, new_error
from ._feeds import Feed, Feeds
from ._records import Part
from ._sends import Send, Sends
from ._socket import next_ref
from ._waiting import Handle
from ._wire import Body, Envelope, Query

_MAX_BYTES = 32 << 20
_OVERHEAD = 256


class Reply(Feed):
    """What has come of a call's answer, for all who follow it."""

    def __init__(self, feeds: Feeds, sends: Sends, call_path: str, key: str) -> None:
        self._reply_path = "/reply" + call_path.removeprefix("/call")
        super().__init__(feeds, f"{self._reply_path}/{key}")
        self.sends = sends
        self.call_path = call_path
        self.key = key
        self.followers: set[object] = set()
        self.known = False  # the broker has the call
        self.attempt = 0
        self.partial = False
        self.result: Body | None = None
        self.parts: deque[Part] = deque()  # the newest of the latest try
        self.first = 0  # parts are numbered across tries, and this is the number of parts[0]
        self.start = 0  # the number of the latest try's first part
        self._send: Send | None = None
        self._bytes = 0
        self._lost = False
        self._position: str | None = None

    @property
    def over(self) -> bool:
        return self.result is not None or self.error is not None

    def push(self, query: Query, body: Body) -> None:
        self.idle = True  # the call itself subscribes
        self.feeds.add(self)
        try:
            self._send = self.sends.add(self.call_path, {**query, "key": self.key}, body, self._on_sent)
        except BaseException:
            self.feeds.remove(self)
            raise

    def _on_sent(self, outcome: str | HermodError) -> None:
        if isinstance(outcome, HermodError) and not self.known:
            self.feeds.fail(self, outcome)
        elif not self.over:
            self.idle, self.known, self.ref = False, True, next_ref()
            self.changed.notify()
            self.release()

    def release(self) -> None:
        if self.followers:
            return
        if self._send:
            self.sends.abandon(self._send)
        if not self.idle:  # a stop could overtake the call, so it waits for the call's answer
            self.feeds.remove(self)

    def grants(self) -> Iterable[str]:
        return (self.call_path,) if self._send else (self.call_path, self._reply_path)

    def request(self) -> tuple[Query, Body]:
        return {"after": self._position}, ""

    def on_ok(self, ok: Envelope) -> None:
        self.known = True

    def on_lost(self, notice: Envelope) -> None:
        self._lost = True  # in the try of the next delivery, which may be a new one

    def on_delivery(self, delivery: Envelope) -> None:
        attempt, end = int(delivery.query.get("try", 0)), delivery.query.get("end")
        self.known, self.idle, self._position = True, end is not None, delivery.query["id"]
        if attempt > self.attempt:
            self.start = self.first = self.first + len(self.parts)
            self.parts.clear()
            self.attempt, self.partial, self._bytes = attempt, False, 0
        self.partial, self._lost = self.partial or self._lost, False
        if end == "done":
            self.result = delivery.body
            self.feeds.remove(self)
        elif end:
            self.feeds.fail(self, new_error(end, Part(delivery.body, attempt).text or end, unquote(self.call_path)))
        else:
            while self._bytes > _MAX_BYTES:
                self._bytes -= len(self.parts.popleft().body) + _OVERHEAD
                self.first += 1
            self._bytes += len(delivery.body) + _OVERHEAD
            self.parts.append(Part(delivery.body, attempt))
        self.changed.notify()


class Call(Handle):
    """A call that is being answered, and an async iterator of its parts.

    The loop ends without an error however the call ends: `result()` tells how. Closing only stops listening.
    A call keeps the last 32 MiB of its parts, and is partial if a loop falls further behind.
    """

    def __init__(self, reply: Reply, request: tuple[Query, Body] | None) -> None:
        self._reply = reply
        self._request = request
        self._next = 0
        self._skipped = -1  # the try of which the loop came too late for some parts
        self._closed = False

    @property
    def key(self) -> str:
        """What `Client.resume` finds the call by."""
        return self._reply.key

    @property
    def attempt(self) -> int:
        """The try that `text` belongs to, or 0 before any."""
        return self._reply.attempt

    @property
    def text(self) -> str:
        """The text parts that have come, which may be ahead of the loop. It starts again with a higher try."""
        return "".join(part.body for part in self._reply.parts if isinstance(part.body, str))

    @property
    def partial(self) -> bool:
        """Whether parts of this try were lost. The result is still whole."""
        return self._reply.partial or self._skipped == self._reply.attempt

    async def result(self) -> Body:
        """Waits for the end. Raises CallFailedError with the reason, CallCancelledError, or a refusal."""
        self._start()
        reply = self._reply
        await reply.changed.until(lambda: reply.over or self._closed)
        if reply.result is None:
            raise copy_error(reply.error or ClosedError("the call is no longer followed"))
        return reply.result

    async def cancel(self) -> None:
        """Ends the call, for its worker too, and returns once the broker has that."""
        await self._reply.sends.send(self._reply.call_path, {"key": self.key}, "", verb="/multi/cancel")

    def _begin(self) -> None:
        feeds = self._reply.feeds
        feeds.connection.check()
        if isinstance(shared := feeds.by_path.get(self._reply.path), Reply):
            self._reply = shared
        elif self._request:
            self._reply.push(*self._request)
        else:
            feeds.add(self._reply)
        self._reply.followers.add(self)

    async def _established(self) -> None:
        reply = self._reply
        await reply.changed.until(lambda: reply.known or reply.error or self._closed)
        if reply.error and not reply.known:
            raise copy_error(reply.error)

    def _end(self) -> None:
        self._closed = True
        self._reply.followers.discard(self)
        self._reply.changed.notify()
        self._reply.release()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Part:
        if not self._started or not self._reply.known:
            await self  # a refusal must not look like an answer with no parts
        reply = self._reply

        def has_part() -> bool:
            return max(self._next, reply.first) < reply.first + len(reply.parts)

        await reply.changed.until(lambda: has_part() or reply.over or self._closed)
        if self._closed or not has_part():
            raise StopAsyncIteration
        if max(self._next, reply.start) < reply.first:
            self._skipped = reply.attempt
        self._next = max(self._next, reply.first) + 1
        return reply.parts[self._next - 1 - reply.first]

"""A subscription to /sub or /bus, as the application reads it."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Self
from urllib.parse import unquote

from ._errors import BadRequestError, ClosedError, HermodError, LostError, copy_error
from ._records import Message
from ._streams import Streams
from ._waiting import Handle, Signal, resolve
from ._wire import Envelope, Query, to_line

_MAX_UNREAD_BYTES = 4 << 20
_OVERHEAD = 512
_MAX_RECENT = 1024


class RecentIds:
    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def __contains__(self, id: str) -> bool:
        return id in self._ids

    def add(self, id: str) -> None:
        self._ids[id] = None
        if len(self._ids) > _MAX_RECENT:
            self._ids.popitem(last=False)


class Inbox:
    """What one reader has yet to read. When that is too much, it leaves the rest with the broker until it has room."""

    def __init__(self, streams: Streams, path: str, query: Query) -> None:
        self.path = path
        self.echo = query.get("echo") not in (None, False, "", "0")
        self.backlog: Query = {
            name: value
            for name in ("after", "since", "last", "latest")
            if (value := query.get(name)) is not None and (name in ("after", "since") or value not in (0, "0"))
        }
        if len(self.backlog) > 1:
            raise BadRequestError("give at most one of after, since, last and latest")
        to_line(path, self.backlog)
        self.items: deque[Message | LostError] = deque()
        self.changed = Signal()
        self.in_place = False
        self.partial = False
        self.error: HermodError | None = None
        self._streams = streams
        self._bytes = 0
        self._paused = False
        self._seen = RecentIds()  # after a reset, the broker sends all that it holds

    def start(self) -> None:
        self._streams.connection.check()
        self._streams.add(self)

    def stop(self) -> None:
        self.items.clear()
        self.on_error(ClosedError("the subscription is closed"))
        self._streams.remove(self)

    def take(self) -> Message | LostError:
        item = self.items.popleft()
        if isinstance(item, Message):
            self._bytes -= len(item.body) + _OVERHEAD
        if self._paused and self._bytes <= _MAX_UNREAD_BYTES // 2:
            self._paused = False
            if error := self._streams.connection.error:
                self.on_error(error)
            else:
                self._streams.add(self)
        return item

    def on_message(self, message: Message) -> None:
        if message.id in self._seen:
            return
        self._seen.add(message.id)
        self.items.append(message)
        self._bytes += len(message.body) + _OVERHEAD
        if self._bytes > _MAX_UNREAD_BYTES:
            self.on_ready(not self.in_place and ("last" in self.backlog or "latest" in self.backlog))
            self._paused, self.backlog = True, {"after": message.id}
            self._streams.remove(self)
        self.changed.notify()

    def on_ready(self, partial: bool) -> None:
        self.in_place = True
        self.partial |= partial
        self.changed.notify()

    def on_lost(self, notice: Envelope) -> None:
        if self.items and isinstance(self.items[-1], LostError):
            return
        loss = LostError(notice.body)
        loss.reason, loss.endpoint = notice.query["reason"], unquote(self.path)
        self.items.append(loss)
        self.changed.notify()

    def on_error(self, error: HermodError) -> None:
        self.error = self.error or error
        self.changed.notify()


class Subscription(Handle):
    """An async iterator of messages, each once and in order, across reconnects.

    Where messages are missing it raises LostError, or calls `on_lost`, and can then be iterated further. If the broker
    ends the subscription, it yields what it holds and then raises the cause. It stops when it or the client is closed.
    """

    def __init__(self, inbox: Inbox, on_lost: Callable[[LostError], object] | None) -> None:
        self._inbox = inbox
        self._on_lost = on_lost

    @property
    def partial(self) -> bool:
        """Whether the backlog of `last` or `latest` may be short. It is known once the subscription is in place."""
        return self._inbox.partial

    def _begin(self) -> None:
        self._inbox.start()

    async def _established(self) -> None:
        inbox = self._inbox
        await inbox.changed.until(lambda: inbox.in_place or inbox.error)
        if inbox.error and not inbox.in_place:
            raise copy_error(inbox.error)

    def _end(self) -> None:
        self._inbox.stop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        self._start()
        inbox = self._inbox
        while True:
            await inbox.changed.until(lambda: inbox.items or inbox.error)
            if not inbox.items:
                raise end_of_iteration(inbox.error)
            item = inbox.take()
            if isinstance(item, Message):
                return item
            if not self._on_lost:
                raise item
            await resolve(self._on_lost(item))


def end_of_iteration(error: HermodError | None) -> Exception:
    """A close by the application ends a loop quietly."""
    return (
        StopAsyncIteration()
        if not error or (isinstance(error, ClosedError) and not error.__cause__)
        else copy_error(error)
    )

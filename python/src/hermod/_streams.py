"""Brings the messages of /sub and /bus to any number of readers.

The broker gives a connection one subscription for each path. Readers that are at the same place share it. A reader that
is elsewhere, since it asked for a backlog or was slow, reads from a side connection until it is at the same place as
the others. Ids have no order, so that is the only way to join them with no gap and no repeat.
"""

import asyncio
from collections import deque
from typing import Protocol

from ._connection import Connection, Feature, Settings
from ._errors import ClosedError, HermodError, TooManyError
from ._feeds import Feed, Feeds
from ._records import Message, to_message
from ._wire import Body, Envelope, Query

_MAX_CONNECTIONS = 32


class Reader(Protocol):
    path: str
    echo: bool
    backlog: Query

    def on_message(self, message: Message) -> None: ...
    def on_ready(self, partial: bool) -> None: ...
    def on_lost(self, notice: Envelope) -> None: ...
    def on_error(self, error: HermodError) -> None: ...


class Stream(Feed):
    def __init__(self, streams: "Streams", feeds: Feeds, first: Reader) -> None:
        super().__init__(feeds, first.path)
        self.readers = [first]
        self.echo = first.echo
        self.position = ""
        self._streams = streams
        self._backlog = first.backlog
        self._counted = "last" in first.backlog or "latest" in first.backlog
        self.has_holes = False  # after a loss, until it has caught up, it may skip more with no further notice
        self._cut = False  # such a backlog was resumed, so the broker's word on whether it is whole never comes
        # Its readers need every message after this id. It is empty if the topic has had none, and None if not known.
        self.newest = "" if self._counted else first.backlog.get("after")

    def request(self) -> tuple[Query, Body]:
        self._cut = self._counted and bool(self.position)
        return {"echo": self.echo, **({"after": self.position} if self.position else self._backlog)}, ""

    def is_level_with(self, other: "Stream") -> bool:
        same_place = self.position == other.position or (self.newest is not None and self.newest == other.newest)
        whole = self.ready and other.ready and not self.has_holes and not other.has_holes
        return whole and same_place and self.echo == other.echo

    def can_serve(self, reader: Reader) -> bool:
        goes_on_here = reader.backlog == {"after": self.newest} and not self.has_holes
        return self.echo == reader.echo and (not reader.backlog or goes_on_here)

    def on_ok(self, ok: Envelope) -> None:
        partial = self._cut or "partial" in ok.query
        if partial and not self.newest:
            self.newest = None
        self._counted = self.has_holes = False
        self.position = ok.query["id"]
        for reader in self.readers:
            reader.on_ready(partial)
        self._streams.arrange(self.path)

    def on_delivery(self, delivery: Envelope) -> None:
        message = to_message(delivery.query, delivery.body)
        self.position = self.newest = message.id
        for reader in list(self.readers):
            reader.on_message(message)
        self._streams.arrange(self.path)

    def on_lost(self, notice: Envelope) -> None:
        self.newest, self.has_holes = None, True
        for reader in self.readers:
            reader.on_lost(notice)

    def on_position(self, position: str) -> None:
        self.position, self.has_holes = position, False
        self._streams.arrange(self.path)

    def on_error(self, error: HermodError) -> None:
        for reader in self.readers:
            reader.on_error(error)
        self._streams.arrange(self.path)


class Streams(Feature):
    def __init__(self, feeds: Feeds, settings: Settings) -> None:
        self.connection = feeds.connection
        self._main = feeds
        self._sides: list[Feeds] = []
        self._settings = settings
        self._waiting: dict[str, deque[Reader]] = {}  # by path: a path has one stream at a time that catches up
        self._tasks: set[asyncio.Task[None]] = set()
        self.connection.features.append(self)

    def add(self, reader: Reader) -> None:
        self._waiting.setdefault(reader.path, deque()).append(reader)
        self.arrange(reader.path)

    def remove(self, reader: Reader) -> None:
        if reader in (waiting := self._waiting.get(reader.path, deque())):
            waiting.remove(reader)
        for stream in self._of(reader.path):
            if reader in stream.readers:
                stream.readers.remove(reader)
            if not stream.readers:
                stream.feeds.remove(stream)
        self.arrange(reader.path)

    def arrange(self, path: str) -> None:
        """Joins the path's streams that are level, admits waiting readers, and closes unused side connections."""
        if self.connection.error or not (self._sides or path in self._waiting):
            return
        kept: list[Stream] = []
        for stream in self._of(path):
            if level := next((other for other in kept if other.is_level_with(stream)), None):
                level.readers += stream.readers
                stream.feeds.remove(stream)
            else:
                kept.append(stream)
        waiting = self._waiting.pop(path, deque())
        while waiting and all(stream.ready for stream in self._of(path)):
            self._admit(waiting.popleft())
        if waiting:
            self._waiting[path] = waiting
        for side in [side for side in self._sides if not side.by_path]:
            self._sides.remove(side)
            side.connection.end(ClosedError("the connection is no longer needed"))

    def _of(self, path: str) -> list[Stream]:
        found = (feeds.by_path.get(path) for feeds in (self._main, *self._sides))
        return [stream for stream in found if isinstance(stream, Stream)]

    def _admit(self, reader: Reader) -> None:
        for stream in self._of(reader.path):
            if stream.can_serve(reader):
                stream.readers.append(reader)
                reader.on_ready(False)
                return
        usable = (feeds for feeds in (self._main, *self._sides) if not feeds.connection.error)
        feeds = next((feeds for feeds in usable if reader.path not in feeds.by_path), None)
        if not feeds and len(self._sides) + 1 >= _MAX_CONNECTIONS:
            reader.on_error(TooManyError(f"{_MAX_CONNECTIONS} readers of this endpoint are at different places"))
            return
        feeds = feeds or self._open_side()
        feeds.add(Stream(self, feeds, reader))

    def _open_side(self) -> Feeds:
        side = Feeds(Connection(self._settings))
        self._sides.append(side)
        task = side.connection.start()
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return side

    async def refresh(self) -> None:
        for side in list(self._sides):
            await side.connection.tokens.refresh(side.connection.socket)

    async def ended(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def wanted(self) -> list[str]:
        return [*self._waiting, *(path for side in self._sides for path in side.by_path)]

    def on_user_change(self) -> None:
        for side in self._sides:
            side.connection.drop(ClosedError("the user has changed"))

    def on_close(self, error: HermodError) -> None:
        for side in self._sides:
            side.connection.end(error)
        for waiting in self._waiting.values():
            for reader in waiting:
                reader.on_error(error)
        self._waiting.clear()

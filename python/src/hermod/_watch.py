"""Keeps the values of /get and the members of /who."""

from abc import ABC, abstractmethod
from typing import Generic, Self, TypeVar

from ._errors import copy_error
from ._feeds import Feed, Feeds
from ._records import Member, Message, to_message
from ._subscription import end_of_iteration
from ._waiting import Handle
from ._wire import Body, Envelope, Query

T = TypeVar("T")


class Snapshot(dict[str, T]):
    """Values by their topic, or members by their opaque name. It is the reader's own copy."""

    changed: frozenset[str] = frozenset()
    """The keys that were added, replaced or removed since the snapshot before."""


class Table(Feed, ABC, Generic[T]):
    """Holds back what comes before an ok, so the entries are always whole and a cut in a listing leaves no trace."""

    def __init__(self, feeds: Feeds, path: str) -> None:
        super().__init__(feeds, path)
        self.entries: dict[str, T] = {}
        self.version = 0  # 0 until the first listing is whole
        self.watchers: set[object] = set()
        self._listing: dict[str, T] | None = None  # what the entries will be at the next ok
        self._position = ""

    @abstractmethod
    def parse(self, delivery: Envelope) -> tuple[str, T]: ...

    def request(self) -> tuple[Query, Body]:
        self._listing = dict(self.entries) if self._position else {}
        return {"after": self._position or None}, ""

    def on_delivery(self, delivery: Envelope) -> None:
        key, entry = self.parse(delivery)
        entries = self.entries if self._listing is None else self._listing
        if "gone" in delivery.query:
            entries.pop(key, None)
        else:
            entries[key] = entry
        if self._listing is None:
            self._advance(delivery)

    def on_ok(self, ok: Envelope) -> None:
        if self._listing is not None:
            self.entries, self._listing = self._listing, None
        self._advance(ok)

    def on_lost(self, notice: Envelope) -> None:
        self._position, self._listing = "", {}

    def _advance(self, envelope: Envelope) -> None:
        self._position = envelope.query.get("id", "")  # members have none
        self.version += 1
        self.changed.notify()


class Values(Table[Message]):
    def parse(self, delivery: Envelope) -> tuple[str, Message]:
        return delivery.query["topic"], to_message(delivery.query, delivery.body)


class Members(Table[Member]):
    def parse(self, delivery: Envelope) -> tuple[str, Member]:
        query = delivery.query
        return query["member"], Member(delivery.body, query["topic"], query.get("from"))


class Watch(Handle, Generic[T]):
    """An async iterator of snapshots: first the whole state, and then a new one after changes.

    A snapshot is never half loaded. After an outage the old one stands until the new one is complete. A slow reader
    skips to the newest state, and nothing piles up for it.
    """

    def __init__(self, table: Table[T]) -> None:
        self._table = table
        self._shown: dict[str, T] | None = None
        self._version = 0
        self._closed = False

    def _begin(self) -> None:
        feeds = self._table.feeds
        feeds.connection.check()
        if isinstance(shared := feeds.by_path.get(self._table.path), Table):
            self._table = shared
        else:
            feeds.add(self._table)
        self._table.watchers.add(self)

    async def _established(self) -> None:
        table = self._table
        await table.changed.until(lambda: table.version or table.error or self._closed)
        if table.error:
            raise copy_error(table.error)

    def _end(self) -> None:
        table = self._table
        self._closed = True
        table.watchers.discard(self)
        table.changed.notify()
        if not table.watchers:
            table.feeds.remove(table)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Snapshot[T]:
        self._start()
        table = self._table
        while True:
            await table.changed.until(lambda: table.version > self._version or table.error or self._closed)
            if self._closed or table.error:
                raise end_of_iteration(None if self._closed else table.error)
            old, new = self._shown, dict(table.entries)
            self._shown, self._version = new, table.version
            snapshot = Snapshot(new)
            snapshot.changed = _differences(old or {}, new)
            if old is None or snapshot.changed:
                return snapshot


def _differences(old: dict[str, T], new: dict[str, T]) -> frozenset[str]:
    replaced = (key for key, entry in new.items() if old.get(key) is not entry and old.get(key) != entry)
    return frozenset(old.keys() - new.keys()).union(replaced)

"""Keeps the client a member of topics."""

from ._errors import ClosedError, HermodError, TooLargeError, copy_error
from ._feeds import Feed, Feeds
from ._waiting import Handle
from ._wire import Body, Envelope, Query, to_body

_MAX_BODY = 4096


class Join(Feed):
    """One body is on its way at a time, and only the newest waits."""

    def __init__(self, feeds: Feeds, path: str) -> None:
        super().__init__(feeds, path)
        self.holders: set[object] = set()
        self.joined = False
        self.body: Body = ""
        self._written: Body | None = None

    def show(self, body: Body) -> None:
        self.body = body
        if self.ready and body != self._written:
            self.feeds.subscribe(self)

    def request(self) -> tuple[Query, Body]:
        self._written = self.body
        return {}, self.body

    def on_ok(self, ok: Envelope) -> None:
        self.joined = True
        self.show(self.body)

    def on_error(self, error: HermodError) -> None:
        if self.joined and not self.feeds.connection.error:
            self.feeds.stop(self)  # after a refused update, the broker would keep the member with its old body
            self.feeds.connection.report(error)


class Membership(Handle):
    """The client's presence on a topic, across reconnects. Closing it leaves.

    Memberships of one client on one topic are one member, which shows the newest body until the last is closed.
    """

    def __init__(self, join: Join, body: Body) -> None:
        self._join = join
        self._body = _checked(body)
        self._closed = False

    def update(self, body: Body) -> None:
        """Replaces what watchers see. If the broker has ended the membership, this raises the cause."""
        if self._closed or self._join.error:
            raise copy_error(self._join.error or ClosedError("the membership is closed"))
        self._body = _checked(body)
        self._join.show(self._body)

    def _begin(self) -> None:
        feeds = self._join.feeds
        feeds.connection.check()
        if isinstance(shared := feeds.by_path.get(self._join.path), Join):
            self._join = shared
        self._join.show(self._body)
        if not shared:
            feeds.add(self._join)
        self._join.holders.add(self)

    async def _established(self) -> None:
        join = self._join
        await join.changed.until(lambda: join.joined or join.error or self._closed)
        if join.error:
            raise copy_error(join.error)

    def _end(self) -> None:
        join = self._join
        self._closed = True
        join.holders.discard(self)
        join.changed.notify()
        if not join.holders:
            join.feeds.remove(join)


def _checked(value: Body) -> Body:
    body, size = to_body(value)
    if size > _MAX_BODY:
        raise TooLargeError(f"a member's body is {size} bytes long; the limit is {_MAX_BODY}")
    return body

"""The broker's subscriptions of one connection: at most one for each path, made again on each new socket."""

from collections.abc import Awaitable, Callable, Iterable

from ._connection import Connection, Feature
from ._errors import HermodError
from ._socket import Socket
from ._waiting import Signal
from ._wire import Body, Envelope, Query, to_line


class Feed:
    """One subscription at the broker. Each pattern has a subclass, which says what to ask for and takes what comes."""

    def __init__(self, feeds: "Feeds", path: str) -> None:
        self.feeds = feeds
        self.path = path
        self.ref = 0  # of its latest request
        self.ready = False  # it has had its ok on this socket
        self.idle = False  # the broker does not have it, and is to be asked neither to start nor to stop it
        self.error: HermodError | None = None
        self.changed = Signal()

    def grants(self) -> Iterable[str]:
        return (self.path,)

    def request(self) -> tuple[Query, Body]:
        """Is called each time that the broker is asked."""
        return {}, ""

    def on_ok(self, ok: Envelope) -> None: ...

    def on_delivery(self, delivery: Envelope) -> None: ...

    def on_lost(self, notice: Envelope) -> None: ...

    def on_position(self, position: str) -> None:
        """A heartbeat says that it has had everything up to here."""

    def on_error(self, error: HermodError) -> None:
        """It was refused or has ended, or the client has."""


class Feeds(Feature):
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.by_path: dict[str, Feed] = {}
        # Paths whose stop has no answer yet. A new feed waits for that answer, or it would get the old one's messages.
        self.stopping: set[str] = set()
        self.stopped = Signal()
        connection.features.append(self)

    def add(self, feed: Feed) -> None:
        to_line(feed.path, feed.request()[0])  # raises here, and not at each reconnect
        self.by_path[feed.path] = feed
        self.subscribe(feed)

    def has(self, feed: Feed) -> bool:
        return self.by_path.get(feed.path) is feed

    def subscribe(self, feed: Feed, repeated: bool = False) -> None:
        socket = self.connection.socket
        if not socket or feed.idle or feed.path in self.stopping:
            return
        has_new_token = self.connection.tokens.second_chance(socket)

        def on_answer(answer: Envelope) -> None:
            if not self.has(feed) or self.connection.drop_if_at_fault(answer):
                return
            if not answer.code:
                self._confirm(feed, answer)
            elif answer.code == "forbidden" and not repeated:
                self._repeat_or_fail(socket, feed, answer.error(), has_new_token)
            else:
                self.fail(feed, answer.error())

        query, body = feed.request()
        feed.ready = False
        feed.ref = socket.request(to_line(feed.path, query), on_answer, body)

    def remove(self, feed: Feed) -> None:
        if self.has(feed):
            del self.by_path[feed.path]
            self.stop(feed)

    def stop(self, feed: Feed) -> None:
        socket, path = self.connection.socket, feed.path
        if not socket or feed.idle or path in self.stopping:
            return

        def on_answer(answer: Envelope) -> None:
            if answer.code not in ("", "bad_request"):
                return self.connection.drop(answer.error())
            self.stopping.discard(path)
            self.stopped.notify()
            if successor := self.by_path.get(path):
                self.subscribe(successor)
            return None

        self.stopping.add(path)
        socket.cancel(feed.ref)  # or a subscribe that is refused for the rate would be repeated after its stop
        socket.request(f"/multi/stop{path}?", on_answer)

    def fail(self, feed: Feed, error: HermodError) -> None:
        if self.has(feed):
            del self.by_path[feed.path]
            feed.error = error
            feed.on_error(error)
            feed.changed.notify()

    def _confirm(self, feed: Feed, ok: Envelope) -> None:
        feed.ready = True
        feed.on_ok(ok)
        feed.changed.notify()

    def _repeat_or_fail(
        self, socket: Socket, feed: Feed, error: HermodError, has_new_token: Callable[[], Awaitable[bool]]
    ) -> None:
        async def decide() -> None:
            if not await has_new_token():
                self.fail(feed, error)
            elif self.has(feed):
                self.subscribe(feed, repeated=True)

        feed.ready = False
        socket.spawn(decide())

    def wanted(self) -> Iterable[str]:
        return (path for feed in self.by_path.values() for path in feed.grants())

    def on_open(self) -> None:
        # Joins go first, so that a list of members has the client itself.
        for feed in sorted(self.by_path.values(), key=lambda feed: not feed.path.startswith("/join/")):
            self.subscribe(feed)

    def on_envelope(self, envelope: Envelope) -> None:
        if envelope.kind == "tick":
            self._advance(list(self.by_path.values()), envelope)
            return
        feed = self.by_path.get(envelope.path)
        if not feed or envelope.path in self.stopping:
            return
        match envelope.kind:
            case "":
                feed.on_delivery(envelope)
            case "at":
                self._advance([feed], envelope)
            case "ok" if envelope.path.startswith(("/get/", "/who/")):  # that of a reset answers no request
                self._confirm(feed, envelope)
            case "lost":
                feed.on_lost(envelope)
            case "error":
                self._on_end(feed, envelope)

    def _advance(self, feeds: list[Feed], heartbeat: Envelope) -> None:
        for feed in feeds:
            # Before its ok, taking the position would skip the rest of its backlog.
            if feed.ready and "id" in heartbeat.query:
                feed.on_position(heartbeat.query["id"])

    def _on_end(self, feed: Feed, notice: Envelope) -> None:
        if "ended" not in notice.query and self.connection.drop_if_at_fault(notice):
            return  # a call was stored, but its reply could not be subscribed to
        socket = self.connection.socket
        # A token that was asked for with this endpoint has the last word.
        # Otherwise tokens could end each other's feeds for ever.
        if notice.code == "forbidden" and socket and feed.ref > socket.asked_at:
            self._repeat_or_fail(socket, feed, notice.error(), self.connection.tokens.second_chance(socket))
        else:
            self.fail(feed, notice.error())

    def on_drop(self, close_code: int | None) -> None:
        self.stopping.clear()
        self.stopped.notify()
        for feed in self.by_path.values():
            feed.ready = False

    def on_close(self, error: HermodError) -> None:
        self.on_drop(None)
        for feed in list(self.by_path.values()):
            self.fail(feed, error)

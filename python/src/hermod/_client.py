"""The asyncio client's public methods. The other modules do the work."""

import asyncio
import contextlib
import secrets
import signal
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from ssl import SSLContext
from types import EllipsisType
from typing import Self, TypeVar
from urllib.parse import unquote

from ._calls import Call, Reply
from ._connection import Connection, Settings, State
from ._errors import ClosedError, HermodError, LostError, copy_error
from ._feeds import Feeds
from ._http import addresses
from ._presence import Join, Membership
from ._reads import Reads
from ._records import VALUE_QUERY, History, Member, Message, to_history, to_value
from ._sends import Sends
from ._streams import Streams
from ._subscription import Inbox, Subscription
from ._tokens import TokenFunction
from ._waiting import invoke, log
from ._watch import Members, Values, Watch
from ._wire import (
    Body,
    Query,
    backlog_query,
    call_query,
    check_key,
    condition,
    duration,
    parse_endpoint,
    parse_send,
    path_of,
    to_body,
)
from ._workers import JOB_TIMEOUT, Handler, Jobs, Pull, Worker

H = TypeVar("H", bound=Handler)


class Client:
    """A connection to a broker that reconnects, resumes its subscriptions and repeats its sends by itself.

    Use it in `async with`, or call `connect` and `close`. It belongs to one event loop. Requests wait out an outage,
    so bound them with `asyncio.timeout` where that matters.

    Args:
        url: The broker's base, as http, https, ws or wss, or several to fail over among.
        token: A token, or a function that may be async. The function is given the paths that the client has or wants,
            spelled as a token grants them, and returns None for a guest. It is called for each connection, before a JWT
            expires, and after a `forbidden`. If it answers for another user, the sends that wait fail.
        ssl: For https and wss, in place of the system's defaults.
        connect_timeout: How long `connect` keeps trying. None is for ever.
        on_state: Is called with each new `state`. It may be async, as may `on_error`.
        on_error: Is called with the errors that have no caller, such as a token that could not be renewed. Without it
            they go to the logger `hermod`.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | TokenFunction | None = None,
        ssl: SSLContext | None = None,
        connect_timeout: timedelta | None = timedelta(seconds=10),
        on_state: Callable[[State], object] | None = None,
        on_error: Callable[[HermodError], object] | None = None,
    ) -> None:
        settings = Settings(addresses(url, ssl), secrets.token_urlsafe(16), token, self._endpoints, self._report)
        self._connect_timeout = duration("connect_timeout", connect_timeout)
        self._on_error = on_error
        self._connection = Connection(settings, on_state)
        self._feeds = Feeds(self._connection)
        self._jobs = Jobs(self._feeds)
        self._streams = Streams(self._feeds, settings)
        self._sends = Sends(self._connection)
        self._reads = Reads(self._connection)
        self._closing: asyncio.Task[None] | None = None

    @property
    def state(self) -> State:
        """`connecting`, `open` or `closed`."""
        return self._connection.state

    async def connect(self) -> None:
        """Returns once a broker has accepted the client. If it raises, the client is closed."""
        limit = self._connect_timeout
        if not self._connection.error:
            self._connection.start()
        try:
            async with asyncio.timeout(None if limit is None else limit.total_seconds()):
                await self._connection.opened()
        except BaseException as cause:
            error = self._connection.give_up()
            await self._connection.ended()
            if isinstance(cause, TimeoutError):
                raise error from error.__cause__
            raise

    async def close(self) -> None:
        """Ends the client for good. Sends that have no answer yet fail with ClosedError.

        Running handlers are cancelled, and their jobs are given back with no failure: `drain` first to let them finish.
        It returns once the broker has confirmed the answers to all jobs, or has confirmed none for two seconds.
        """
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        await self._jobs.finish()
        self._connection.end(ClosedError("the client is closed"))
        await self._connection.ended()
        await self._streams.ended()

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def refresh(self) -> None:
        """Calls the token function now, as after a login, and returns once later requests go by its answer."""
        self._connection.check()
        await self._connection.tokens.refresh(self._connection.socket)
        await self._streams.refresh()

    async def send(
        self,
        endpoint: str,
        body: Body,
        *,
        key: str | None = None,
        delay: timedelta | None = None,
        tries: int | None = None,
    ) -> str:
        """Sends to /pub/, /bus/, /push/ or /set/ and a topic, spelled as in a URL. Returns the message's id.

        Sends go in the order in which they start, also from several tasks, and each counts once. So do sends with the
        same `key` within two minutes. `delay` holds a job back, and `tries` limits its failures. A send that is
        cancelled, or raises UnavailableError or ClosedError, may have been accepted.
        """
        return await self._sends.send(*parse_send(endpoint, key, delay, tries), body)

    def subscribe(
        self,
        endpoint: str,
        *,
        after: str | None = None,
        since: datetime | None = None,
        last: int | None = None,
        latest: bool | None = None,
        echo: bool | None = None,
        on_lost: Callable[[LostError], object] | None = None,
    ) -> Subscription:
        """Subscribes to /sub/ or /bus/ and a topic, spelled as in a URL.

        One of `after`, `since`, `last` and `latest` starts it with a backlog. `echo` delivers the client's own bus
        messages too. `on_lost`, which may be async, is called in place of raising LostError.

        Each subscription has its own backlog and pace. At 4 MiB unread it pauses, and later resumes from the broker's
        window. While it is at another place than the others of its endpoint, it uses a second connection.
        """
        options = {**backlog_query(after, since, last, latest), "echo": echo}
        hint = ": use work() for a queue, watch() for values and who() for members"
        return Subscription(Inbox(self._streams, *parse_endpoint(endpoint, ("sub", "bus"), options, hint)), on_lost)

    async def history(
        self,
        endpoint: str,
        *,
        after: str | None = None,
        since: datetime | None = None,
        last: int | None = None,
        latest: bool | None = None,
        before: str | None = None,
        limit: int | None = None,
    ) -> History:
        """Reads one page of what the broker holds of /sub/ or /bus/ and a topic. `before` goes with `last`."""
        query = {**backlog_query(after, since, last, latest), "before": before, "limit": limit}
        return to_history(await self._reads.get(*parse_endpoint(endpoint, ("sub", "bus"), query)))

    async def set(
        self, topic: str, body: Body, *, ttl: timedelta | None = None, if_id: str | EllipsisType | None = ...
    ) -> str:
        """Sets a topic's value, until `ttl` has passed, and returns its id.

        With `if_id` it raises ConflictError unless the present value has that id or, for None, there is no value.
        """
        query: Query = {"ttl": duration("ttl", ttl), "if": condition(if_id)}
        return await self._sends.send(path_of("set", topic), query, body)

    async def get(self, topic: str) -> Message | None:
        """Returns a topic's value. It sees every set that was answered before, on any node."""
        return to_value(await self._reads.get(path_of("get", topic), VALUE_QUERY), topic)

    async def delete(self, topic: str, *, tree: bool = False, if_id: str | EllipsisType | None = ...) -> str:
        """Deletes a topic's value, and with `tree` all below it too."""
        return await self._sends.send(path_of("set", topic), {"delete": 1, "tree": tree, "if": condition(if_id)}, "")

    def watch(self, topic: str) -> Watch[Message]:
        """Follows the values of a topic and of all below it."""
        return Watch(Values(self._feeds, path_of("get", topic)))

    def join(self, topic: str, body: Body = "") -> Membership:
        """Makes the client a member of a topic. Watchers see the body, which has up to 4 KiB."""
        return Membership(Join(self._feeds, path_of("join", topic)), body)

    def who(self, topic: str) -> Watch[Member]:
        """Follows the members of a topic and of all below it."""
        return Watch(Members(self._feeds, path_of("who", topic)))

    def call(
        self,
        queue: str,
        body: Body = "",
        *,
        key: str | None = None,
        wait: timedelta | None = timedelta(seconds=30),
        for_user: str | None = None,
        delay: timedelta | None = None,
        tries: int | None = None,
    ) -> Call:
        """Pushes a job whose worker can answer. Awaiting or entering the call returns once the broker has stored it.

        It fails if a try waits longer than `wait` for a worker, where None is no limit. The user `for_user` may read
        and cancel it too.
        """
        reply = Reply(self._feeds, self._sends, path_of("call", queue), check_key(key or secrets.token_urlsafe(16)))
        return Call(reply, (call_query(wait, for_user, delay, tries), to_body(body)[0]))

    def resume(self, queue: str, key: str) -> Call:
        """Follows an earlier call from its start. Awaiting it raises NotFoundError if this user has no such call."""
        return Call(Reply(self._feeds, self._sends, path_of("call", queue), check_key(key)), None)

    async def cancel_job(self, queue: str, id: str) -> None:
        """Drops a job of this user that is waiting or delayed. Raises NotFoundError if there is none."""
        await self._sends.send(path_of("push", queue), {"id": id}, "", verb="/multi/cancel")

    def work(self, queue: str, handler: Handler, *, concurrency: int = 1, timeout: timedelta = JOB_TIMEOUT) -> Worker:
        """Runs `await handler(job)` for a queue's jobs and calls, and keeps them through reconnects.

        What the handler returns is a call's result. An exception fails the try, and its text is the reason: see
        JobError. The handler is cancelled if the call is, or if the job is no longer this worker's.

        `timeout` does not limit the work: it says how soon a silent worker's jobs go to another. A handler that blocks
        the event loop silences the worker, so hand such code to `asyncio.to_thread`.
        """
        if self._closing or self._connection.error:
            raise copy_error(self._connection.error or ClosedError("the client is closed"))
        duration("timeout", timeout)
        pull = Pull(self._jobs, path_of("pull", queue), handler, concurrency, timeout)
        self._jobs.add(pull)
        return Worker(pull)

    def worker(self, queue: str, *, concurrency: int = 1, timeout: timedelta = JOB_TIMEOUT) -> Callable[[H], H]:
        """`work` as a decorator. It may be used before there is an event loop, and leaves the function as it is."""

        def register(handler: H) -> H:
            self.work(queue, handler, concurrency=concurrency, timeout=timeout)
            return handler

        return register

    async def drain(self) -> None:
        """Takes no more jobs for any worker, and returns once the running ones are answered."""
        await self._jobs.drain()

    async def serve(self) -> None:
        """Waits until the client is closed. Raises the cause if the broker ends the client or refuses a worker."""
        self._connection.check()
        await self._jobs.changed.until(lambda: self._jobs.failure or self._connection.error)
        error = self._jobs.failure or self._connection.error
        if error and (self._jobs.failure or not self._closing):
            raise copy_error(error)

    def run(self) -> None:
        """A worker program's main loop: connects and serves. SIGINT or SIGTERM drains, and a second one closes."""
        asyncio.run(self._run())

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        stops: list[asyncio.Task[None]] = []

        async def stop(gently: bool) -> None:
            if gently:
                await self.drain()
            await self.close()

        async with self:
            for number in (signal.SIGINT, signal.SIGTERM):
                with contextlib.suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task
                    loop.add_signal_handler(number, lambda: stops.append(loop.create_task(stop(not stops))))
            await self.serve()

    def _endpoints(self) -> list[str]:
        wanted = (path for feature in self._connection.features for path in feature.wanted())
        return [unquote(path) for path in dict.fromkeys(wanted)]

    def _report(self, error: HermodError) -> None:
        if self._on_error:
            invoke(self._on_error, error)
        else:
            log.error("%s: %s", error.code, error)

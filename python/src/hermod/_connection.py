"""Keeps one socket open to one of the brokers, and dials again when it is lost."""

import asyncio
import itertools
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from websockets.exceptions import ConnectionClosed

from ._errors import ClosedError, HermodError, UnauthorizedError, UnavailableError, copy_error
from ._http import Address
from ._socket import Socket, dial
from ._tokens import TokenFunction, Tokens
from ._waiting import Signal, invoke, log
from ._wire import Envelope, parse_frame

State: TypeAlias = Literal["connecting", "open", "closed"]

_CONNECT_SECONDS = 10
_HEALTHY_SECONDS = 5
_FIRST_RETRY_SECONDS = 0.25
_MAX_RETRY_SECONDS = 10
_URGENT_RETRY_SECONDS = 1


@dataclass(frozen=True)
class Settings:
    """What all connections of one client share."""

    addresses: list[Address]
    name: str
    token: str | TokenFunction | None = field(repr=False)  # error trackers record the repr of local variables
    endpoints: Callable[[], list[str]]
    report: Callable[[HermodError], None]


class Feature:
    """A part of the client that outlives sockets, such as its sends. The connection knows it only by these hooks."""

    def wanted(self) -> Iterable[str]:
        """The paths that it needs a token to grant."""
        return ()

    def is_urgent(self) -> bool:
        """Whether the broker keeps something for it that a long pause would forfeit."""
        return False

    def on_open(self) -> None:
        """A new socket takes requests."""

    def on_writable(self) -> None:
        """Follows on_open, and each wait for the broker's rate or for a token."""

    def on_envelope(self, envelope: Envelope) -> None:
        """Something has come that answers no request."""

    def on_drop(self, close_code: int | None) -> None:
        """The socket is gone, and its requests get no answer."""

    def on_user_change(self) -> None:
        """The token is for another user than the last one was."""

    def on_close(self, error: HermodError) -> None:
        """The connection ends for good."""


class Connection:
    def __init__(self, settings: Settings, on_state: Callable[[State], object] | None = None) -> None:
        self.features: list[Feature] = []
        self.state: State = "connecting"
        self.changed = Signal()
        self.error: HermodError | None = None  # why it has ended
        self.max_body = 0
        self.report = settings.report
        self.tokens = Tokens(settings.token, settings.endpoints, self._on_user_change, self._on_token)
        self._settings = settings
        self._on_state = on_state
        self._socket: Socket | None = None
        self._task: asyncio.Task[None] | None = None
        self._was_open = False
        self._failures = 0
        self._last_failure: HermodError = UnavailableError("no broker has answered")

    @property
    def socket(self) -> Socket | None:
        """The socket, if it takes requests."""
        return self._socket if self._socket and self._socket.open else None

    def check(self) -> None:
        if self.error:
            raise copy_error(self.error)
        if not self._task:
            raise ClosedError("the client is not connected: use `async with client` or `await client.connect()`")
        if self._task.get_loop() is not asyncio.get_running_loop():  # nothing would ever wake the caller
            raise RuntimeError("the client belongs to another event loop: from other threads, use BlockingClient")

    def start(self) -> asyncio.Task[None]:
        if not self._task:
            self._task = asyncio.create_task(self._run(), name="hermod connection")
            self._task.add_done_callback(self._on_stopped)
        return self._task

    def _on_stopped(self, task: asyncio.Task[None]) -> None:
        """The end of asyncio.run cancels every task. The client must not then look open, and leave callers waiting."""
        error = ClosedError("the client's task was cancelled, as when its event loop ends")
        error.__cause__ = asyncio.CancelledError()  # so that loops do not end as quietly as after a close
        self.end(error)

    async def opened(self) -> Socket:
        await self.changed.until(lambda: self.socket or self.error)
        self.check()
        assert self.socket
        return self.socket

    def give_up(self) -> HermodError:
        self.end(self._last_failure)
        return copy_error(self._last_failure)

    def end(self, error: HermodError) -> None:
        if self.error:
            return
        self.error = error
        if self._socket:
            self._socket.end()
        elif self._task:
            self._task.cancel()
        for feature in self.features:
            feature.on_close(error)
        self._set_state("closed")

    async def ended(self) -> None:
        await self.changed.until(lambda: self.error)
        if self._task and not self._task.done():
            await asyncio.wait([self._task])

    def drop(self, cause: HermodError, close_code: int | None = None) -> None:
        """Gives up the socket. The next URL is dialled after a while."""
        socket, self._socket = self._socket, None
        if not socket or self.error:
            return
        self._last_failure = cause
        socket.end()
        socket.websocket.transport.abort()  # a close with 1000 would give up held jobs and memberships
        for feature in self.features:
            feature.on_drop(close_code)
        self._set_state("connecting")

    def drop_if_at_fault(self, answer: Envelope) -> bool:
        """Gives up the socket if it, and not the request, caused an error. Returns whether it did."""
        if answer.code == "unavailable":
            self.drop(answer.error())
        elif answer.code == "unauthorized" and self.tokens.user:
            self._on_refusal(answer.error())
        return not self.socket

    async def _run(self) -> None:
        addresses = self._settings.addresses
        try:
            for address in itertools.cycle(addresses):
                await self._use(address)
                if self.error:
                    return
                log.log(logging.INFO if self._failures else logging.WARNING, "reconnecting: %s", self._last_failure)
                urgent = any(feature.is_urgent() for feature in self.features)
                pause = _FIRST_RETRY_SECONDS * 2 ** min(self._failures // len(addresses), 8)
                pause = min(pause, _URGENT_RETRY_SECONDS if urgent else _MAX_RETRY_SECONDS)
                self._failures += 1
                # Without the random factor, all clients of a broker that restarts would come back at the same moment.
                await asyncio.sleep(pause * random.uniform(0.5, 1.5))
        except Exception as cause:  # no caller may be left waiting for a connection that nothing keeps
            error = ClosedError(f"the client has failed: {cause!r}")
            error.__cause__ = cause
            self.report(error)
            self.end(error)

    async def _use(self, address: Address) -> None:
        """Returns once the socket has ended."""
        started = time.monotonic()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                websocket = await dial(address, self._settings.name)
        except TimeoutError:
            self._last_failure = UnavailableError(f"cannot connect to {address.host}: no answer")
            return
        except HermodError as error:
            self._last_failure = error
            if error.code != "unavailable":
                (self.report if self._was_open else self.end)(error)
            return
        socket = self._socket = Socket(websocket, address, self._on_writable)
        silence = UnavailableError(f"{address.host} did not answer")
        socket.later(started + _CONNECT_SECONDS - time.monotonic(), lambda: None if socket.open else self.drop(silence))
        reader = socket.spawn(self._read(socket))
        try:
            await asyncio.wait([reader])
            if not reader.cancelled():
                reader.result()
            await websocket.close()
        finally:
            socket.end()
            websocket.transport.abort()

    async def _read(self, socket: Socket) -> None:
        try:
            while not socket.ended:
                self._receive(socket, parse_frame(await socket.websocket.recv()))
        except ConnectionClosed as closed:
            code = closed.rcvd.code if closed.rcvd else None
            if code == 4001:
                self._on_refusal(UnauthorizedError("the token is missing, expired or revoked"))
            else:
                self.drop(UnavailableError(f"{socket.address.host} closed the connection: {closed}"), code)

    def _receive(self, socket: Socket, envelope: Envelope) -> None:
        socket.silent_ticks = 0
        if "ref" in envelope.query:
            socket.on_answer(envelope)
        elif envelope.kind == "hello":
            self.max_body = int(envelope.query["max_body"])
            socket.pacer.set_rate(int(envelope.query.get("max_rate", 0)))
            tick = int(envelope.query["tick"]) / 1000
            socket.spawn(self._drop_after(lambda: socket.wait_for_silence(tick)))
            socket.spawn(self._drop_after(socket.wait_for_failed_wake))
            self.tokens.present(socket)
        elif envelope.kind == "error" and "ended" not in envelope.query and not envelope.path.startswith("/reply/"):
            self.report(envelope.error())
        else:
            for feature in self.features:
                feature.on_envelope(envelope)

    async def _drop_after(self, death: Callable[[], Awaitable[None]]) -> None:
        await death()
        self.drop(UnavailableError("the broker has gone silent"))

    def _on_token(self, socket: Socket, error: HermodError | None) -> None:
        if error:
            # After a renewal that has failed, the old token still holds.
            (self.report if socket.open else self._on_refusal)(error)
        elif not socket.open:
            socket.open = self._was_open = True
            # If opening were enough, a broker that drops each socket at once would be dialled in a tight loop.
            socket.later(_HEALTHY_SECONDS, self._forget_failures)
            for feature in self.features:
                feature.on_open()
            self._on_writable()
            self._set_state("open")

    def _forget_failures(self) -> None:
        self._failures = 0

    def _on_writable(self) -> None:
        for feature in self.features:
            feature.on_writable()

    def _on_user_change(self) -> None:
        for feature in self.features:
            feature.on_user_change()
        if self.socket:  # the broker does not let a socket change its user
            self.drop(UnauthorizedError("the user has changed"))

    def _on_refusal(self, error: HermodError) -> None:
        """A fixed token that is refused would be refused on every socket, so that ends the client."""
        passing = self.tokens.renewable or error.code == "unavailable"
        if error.code == "too_many":
            passing = self._was_open  # the broker may still count the socket that was lost
        if passing or self._was_open:
            self.report(error)
        (self.drop if passing else self.end)(error)

    def _set_state(self, state: State) -> None:
        if state != self.state:
            self.state = state
            invoke(self._on_state, state)
        self.changed.notify()

"""Gets tokens from the application, presents them and renews them."""

import asyncio
import base64
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from ._errors import HermodError, UnauthorizedError
from ._socket import Socket, next_ref
from ._waiting import resolve

TokenFunction: TypeAlias = Callable[[list[str]], Awaitable[str | None] | str | None]

_ASK_SECONDS = 10  # sends may be waiting for the token function
_RENEW_EARLY_SECONDS = 30


class Tokens:
    def __init__(
        self,
        source: str | TokenFunction | None,
        endpoints: Callable[[], list[str]],
        on_user_change: Callable[[], None],
        on_result: Callable[[Socket, HermodError | None], None],
    ) -> None:
        self.renewable = callable(source)
        self.user: str | None = None  # empty for a guest, and None before the first token
        self._source = source
        self._endpoints = endpoints
        self._on_user_change = on_user_change
        self._on_result = on_result
        self._turn = asyncio.Lock()  # so that a slow answer of the token function cannot replace a newer one
        self._renewal: asyncio.Task[None] | None = None

    async def _fetch(self) -> str:
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                token = await resolve(self._source(self._endpoints())) if callable(self._source) else self._source
        except Exception as cause:
            raise UnauthorizedError(f"cannot get a token: {cause!r}") from cause
        if not isinstance(token, str | None):
            raise UnauthorizedError(f"a token is a str, not {type(token).__name__}")
        # Tokens that name no user, or are no JWTs, count as one user. The prefix keeps that one apart from a guest.
        previous, self.user = self.user, f"user {_claims(token).get('sub', '')}" if token else ""
        if previous not in (None, self.user):
            self._on_user_change()
        return token or ""

    def present(self, socket: Socket) -> asyncio.Task[HermodError | None]:
        """Presents a token, and new ones ahead of its expiry for as long as the socket lasts."""
        socket.presenting = socket.spawn(self._present(socket))
        return socket.presenting

    async def _present(self, socket: Socket) -> HermodError | None:
        async with self._turn:
            asked_at = next_ref()
            try:
                token = await self._fetch()
            except HermodError as failure:
                return self._conclude(socket, failure)
            if token in ("", socket.token) or socket.ended:
                return self._conclude(socket, None)
            # A send under the new token could overtake one that the old token is about to have refused.
            socket.hold_sends()
            socket.asked_at = asked_at
            answer = await socket.ask("/multi/auth?", token)
            socket.asked_at = 0
            if not answer.code:
                socket.token = token
            if "max_rate" in answer.query:
                socket.pacer.set_rate(int(answer.query["max_rate"]))
            socket.release_sends()
            return self._conclude(socket, answer.error() if answer.code else None)

    def _conclude(self, socket: Socket, error: HermodError | None) -> HermodError | None:
        if socket.ended:
            return error
        if self._renewal:
            self._renewal.cancel()
        expiry = _claims(socket.token).get("exp")
        if self.renewable and isinstance(expiry, int | float):
            self._renewal = socket.later(_renewal_delay(expiry - time.time()), lambda: self.present(socket))
        self._on_result(socket, error)
        return error

    async def refresh(self, socket: Socket | None) -> None:
        if socket and socket.open:
            presenting = self.present(socket)
            await asyncio.wait([presenting])
            if not presenting.cancelled():
                if error := presenting.result():
                    raise error
                return
        async with self._turn:
            await self._fetch()  # only to learn the user: the next socket asks for its own

    def second_chance(self, socket: Socket) -> Callable[[], Awaitable[bool]]:
        """Is called as a request is written.

        After a `forbidden`, the returned function asks for a token, and tells whether the socket then has another than
        the request had. Requests that were written together share one call. Only the socket's tasks may await it.
        """
        token, presenting = socket.token, socket.presenting

        async def has_new_token() -> bool:
            newer = socket.presenting if socket.presenting is not presenting else None
            await asyncio.wait([newer or self.present(socket)])
            return socket.token != token

        return has_new_token


def _claims(token: str) -> dict[str, Any]:
    """A JWT's claims, unverified, or none if it cannot be read."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _renewal_delay(seconds_left: float) -> float:
    if seconds_left <= 0:  # this clock is ahead of the broker's, and renewing at once would never stop
        return _RENEW_EARLY_SECONDS
    return max(seconds_left - _RENEW_EARLY_SECONDS, seconds_left / 2, 0.25)

"""Reads over HTTP, from the socket's broker and with its token."""

import asyncio
from collections.abc import Iterable
from typing import Any

from ._connection import Connection, Feature
from ._errors import ForbiddenError, HermodError, UnavailableError
from ._socket import Socket
from ._wire import Query, to_line

_SECONDS = 30


class Reads(Feature):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._paths: list[str] = []
        connection.features.append(self)

    def wanted(self) -> Iterable[str]:
        return self._paths

    async def get(self, path: str, query: Query) -> Any:
        """Returns the answer's JSON. If the socket ends first, the next one repeats the request."""
        self._connection.check()
        line = to_line(path, query)
        self._paths.append(path)
        try:
            while True:
                socket = await self._connection.opened()
                attempt = socket.spawn(self._attempt(socket, line))
                try:
                    await asyncio.wait([attempt])
                finally:
                    attempt.cancel()
                if not attempt.cancelled():
                    return attempt.result()
        finally:
            self._paths.remove(path)

    async def _attempt(self, socket: Socket, line: str, repeated: bool = False) -> Any:
        has_new_token = self._connection.tokens.second_chance(socket)
        try:
            return (await asyncio.to_thread(socket.address.request, "GET", line, socket.token, _SECONDS)).json()
        except HermodError as error:
            if isinstance(error, UnavailableError):
                await socket.probe()  # if the broker is gone, this task is cancelled meanwhile
            elif isinstance(error, ForbiddenError) and not repeated and await has_new_token():
                return await self._attempt(socket, line, repeated=True)
            raise

"""A broker's address, and plain HTTP requests to it."""

import base64
import contextlib
import http.client
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ssl import SSLContext
from typing import Any
from urllib.parse import unquote, urlsplit

from ._errors import BadRequestError, HermodError, UnavailableError, new_error

_CODED = re.compile(r"([a-z_]+): (.*)", re.DOTALL)
_CODE_BY_STATUS = {401: "unauthorized", 403: "forbidden", 404: "not_found", 413: "too_large", 429: "too_many"}


@dataclass(frozen=True)
class Response:
    headers: http.client.HTTPMessage
    content: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.content)
        except ValueError:
            raise UnavailableError("the answer is not JSON: is this a Hermod broker?") from None


class Address:
    """A broker's base URL."""

    def __init__(self, url: str, ssl: SSLContext | None) -> None:
        try:
            parts = urlsplit(url.strip())
            hostname, port = parts.hostname, parts.port
        except ValueError:
            raise BadRequestError("the broker's URL has a bad host or port") from None
        if parts.scheme not in ("http", "https", "ws", "wss") or not hostname:
            raise BadRequestError("the broker's URL must start with http://, https://, ws:// or wss:// and a host")
        self._parts = parts._replace(path=parts.path.rstrip("/"))
        self._secure = parts.scheme in ("https", "wss")
        self._peer = hostname, port or (443 if self._secure else 80)
        self.ssl = ssl if self._secure else None
        self.host = parts.netloc.rpartition("@")[2]  # all that an error may show: the rest can hold a password

    def _target(self, line: str) -> str:
        return f"{self._parts.path}{line}&{self._parts.query}".rstrip("&")

    def socket_url(self, client_name: str) -> str:
        target = self._target(f"/multi?meta=1&client={client_name}")
        return f"{'wss' if self._secure else 'ws'}://{self._parts.netloc}{target}"

    def request(
        self,
        method: str,
        line: str,
        token: str,
        seconds: float,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        answer_seconds: float | None = None,
    ) -> Response:
        """Blocks, and raises a HermodError unless the answer is a success. No redirect is followed.

        Once it has connected, `answer_seconds` takes the place of `seconds`.
        """
        if self._secure:
            connection: http.client.HTTPConnection
            connection = http.client.HTTPSConnection(*self._peer, timeout=seconds, context=self.ssl)
        else:
            connection = http.client.HTTPConnection(*self._peer, timeout=seconds)
        # A proxy would resolve the segments . and .., which a topic may have.
        target = self._target(line.replace("/.", "%2F."))
        try:
            with contextlib.closing(connection):
                connection.connect()
                connection.sock.settimeout(answer_seconds or seconds)
                # The broker refuses a body that is too large without reading it, and its answer says so.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, target, content, {**(headers or {}), **self._authorization(token)})
                with connection.getresponse() as answer:
                    status, response = answer.status, Response(answer.headers, answer.read())
        except (OSError, http.client.HTTPException) as cause:
            raise UnavailableError(f"no answer from {self.host}: {cause}") from cause
        if status >= 300:
            raise refusal(status, response.content)
        return response

    def _authorization(self, token: str) -> dict[str, str]:
        if token:
            if not (token.isascii() and token.isprintable()):  # http.client would put it into an exception
                raise new_error("unauthorized", "the token has a character that no header can carry")
            return {"Authorization": f"Bearer {token}"}
        if self._parts.username is None:
            return {}
        credentials = unquote(f"{self._parts.username}:{self._parts.password or ''}")
        return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}


def addresses(url: str | Sequence[str], ssl: SSLContext | None) -> list[Address]:
    if not url:
        raise BadRequestError("give the broker's URL")
    return [Address(each, ssl) for each in ([url] if isinstance(url, str) else url)]


def refusal(status: int, content: bytes) -> HermodError:
    """An answer with no code is a proxy's, and is judged by its status."""
    if coded := _CODED.fullmatch(content.decode(errors="replace").removesuffix("\n")):
        return new_error(coded[1], coded[2])
    code = "unavailable" if status >= 500 else _CODE_BY_STATUS.get(status, "bad_request")
    return new_error(code, f"the server answered with the status {status}")

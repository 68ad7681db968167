"""Endpoints, and the frames of /multi: a line with a path and a query, then CR LF, then the body."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from types import EllipsisType
from typing import TypeAlias
from urllib.parse import parse_qsl, quote, unquote

from ._errors import BadRequestError, HermodError, new_error

Body: TypeAlias = str | bytes
Query: TypeAlias = Mapping[str, str | int | timedelta | datetime | None]

MAX_LINE = 8000  # the broker cannot answer a request whose line is over 8 KiB

_LINE = re.compile(r"(?:/multi/([^/?]*))?([^?]*)\??(.*)")
_ENDPOINT = re.compile(r"(?:\w+://[^/]*)?([^?#]*)\??([^#]*)")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_CALL_KEY = re.compile(r"[A-Za-z0-9_.~-]{16,64}")


@dataclass(frozen=True, slots=True)
class Envelope:
    kind: str  # the word after /multi/, such as "ok" or "tick"; a delivery has none
    path: str
    query: dict[str, str]
    body: Body

    @property
    def code(self) -> str:
        return self.query.get("code", "")

    def error(self) -> HermodError:
        return new_error(self.code, str(self.body), unquote(self.path))


def parse_frame(frame: Body) -> Envelope:
    body: Body
    if isinstance(frame, str):
        line, _, body = frame.partition("\r\n")
    else:
        head, _, body = frame.partition(b"\r\n")
        line = head.decode()
    kind, path, query = _LINE.findall(line)[0]
    return Envelope(kind, path, dict(parse_qsl(query, keep_blank_values=True)), body)


def to_frame(line: str, ref: int, body: Body) -> Body:
    head = f"{line}&ref={ref}\r\n"
    return head + body if isinstance(body, str) else head.encode() + body


def to_line(path: str, query: Query) -> str:
    """Leaves out what is None or False. An empty string stays: without its `if`, a set would replace any value."""
    pairs = (
        f"{_escape(name)}={_escape(_spell(value))}"
        for name, value in query.items()
        if value is not None and value is not False
    )
    line = f"{path}?{'&'.join(pairs)}"
    if len(line) > MAX_LINE:
        raise BadRequestError("the topic or an option is too long")
    return line


def _spell(value: str | int | timedelta | datetime) -> str:
    if isinstance(value, timedelta):
        return str(math.ceil(value / timedelta(milliseconds=1)))
    if isinstance(value, datetime):
        return str(round(value.timestamp() * 1_000_000) // 1000)
    return "1" if value is True else str(value)


def _escape(text: str) -> str:
    try:
        return quote(text)
    except UnicodeError:
        raise BadRequestError("a topic or an option has half a surrogate pair") from None


def path_of(route: str, topic: str) -> str:
    if not topic:
        raise BadRequestError("the topic is empty")
    return f"/{route}/{_escape(topic)}"


def parse_endpoint(endpoint: str, routes: tuple[str, ...], options: Query, hint: str = "") -> tuple[str, Query]:
    """Gives the path one spelling, or /sub/%61 and /sub/a would be two subscriptions. Options override the query."""
    spelling, search = _ENDPOINT.findall(endpoint)[0]
    if _BAD_ESCAPE.search(f"{spelling}?{search}"):
        raise BadRequestError("bad escape: write % as %25")
    try:
        path = unquote(spelling, errors="strict")
        query = dict(parse_qsl(search, keep_blank_values=True, errors="strict"))
    except UnicodeError:
        raise BadRequestError("the endpoint's escapes are not UTF-8") from None
    route, _, topic = path[1:].partition("/")
    if not path.startswith("/") or route not in routes:
        raise BadRequestError(f"expected /({'|'.join(routes)})/TOPIC, not {path!r}{hint}")
    return path_of(route, topic), {**query, **{name: value for name, value in options.items() if value is not None}}


def parse_send(endpoint: str, key: str | None, delay: timedelta | None, tries: int | None) -> tuple[str, Query]:
    options: Query = {"key": key, "delay": duration("delay", delay), "tries": tries}
    return parse_endpoint(endpoint, ("pub", "bus", "push", "set"), options)


def duration(name: str, value: timedelta | None) -> timedelta | None:
    """Refuses a number, which its caller would mean as seconds and the broker would take for milliseconds."""
    if not isinstance(value, timedelta | None):
        raise TypeError(f"{name} must be a timedelta, not {type(value).__name__}")
    return value


def backlog_query(after: str | None, since: datetime | None, last: int | None, latest: bool | None) -> Query:
    if not isinstance(since, datetime | None):
        raise TypeError(f"since must be a datetime, not {type(since).__name__}")
    return {"after": after, "since": since, "last": last, "latest": latest}


def condition(if_id: str | EllipsisType | None) -> str | None:
    if isinstance(if_id, EllipsisType):
        return None
    return "none" if if_id is None else if_id


def check_key(key: str) -> str:
    if not _CALL_KEY.fullmatch(key):
        raise BadRequestError("a call's key is 16 to 64 letters, digits or any of -_.~")
    return key


def call_query(wait: timedelta | None, for_user: str | None, delay: timedelta | None, tries: int | None) -> Query:
    # To the broker 0 is no limit, so a wait of no time must not become that.
    duration("wait", wait)
    limit = 0 if wait is None else max(wait, timedelta(milliseconds=1))
    return {"wait": limit, "for": for_user, "delay": duration("delay", delay), "tries": tries}


def to_body(value: object) -> tuple[Body, int]:
    """Returns the body, which the caller can no longer change, and its size in bytes."""
    if isinstance(value, bytes | bytearray | memoryview):
        body = bytes(value)
        return body, len(body)
    if not isinstance(value, str):
        raise TypeError(f"a body is str or bytes, not {type(value).__name__}: use json.dumps")
    try:
        return value, len(value.encode())
    except UnicodeError:
        raise BadRequestError("the body has half a surrogate pair: send it as bytes") from None

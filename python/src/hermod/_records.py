"""What the broker hands over."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ._wire import Body

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Content:
    body: Body
    """Text or bytes, as it was sent."""

    @property
    def text(self) -> str:
        """The body as text. Raises UnicodeDecodeError for bytes that are not UTF-8."""
        return self.body if isinstance(self.body, str) else self.body.decode()


@dataclass(frozen=True)
class Message(Content):
    """A message, or a topic's value."""

    id: str
    time: datetime
    """When the broker took it in."""
    topic: str
    """Where it was sent, which may be below the topic that was asked for."""
    user: str | None
    """The `sub` of its sender's token."""


@dataclass(frozen=True)
class Member(Content):
    """Someone who has joined a topic."""

    topic: str
    user: str | None


@dataclass(frozen=True)
class Part(Content):
    """A piece of a call's answer."""

    attempt: int
    """Which try wrote it, from 1. A higher one voids the earlier parts."""


@dataclass(frozen=True)
class History:
    """A page of messages, oldest first."""

    messages: list[Message]
    next: str
    """The position to pass as `after`. To scroll back, pass the first message's id as `before`."""
    more: bool
    """Newer messages follow or, with `last`, older ones are held."""
    lost: str | None
    """`expired` or `reset` if messages before this page are missing."""
    partial: bool
    """`last` or `latest` asked for messages that may have left the broker's window."""


def to_time(milliseconds: str | int) -> datetime:
    return _EPOCH + timedelta(milliseconds=int(milliseconds))


def to_message(fields: Mapping[str, Any], body: Body) -> Message:
    return Message(body, fields["id"], to_time(fields["ts"]), fields["topic"], fields.get("from"))


def from_item(item: Mapping[str, Any]) -> Message:
    return to_message(item, base64.b64decode(item["body"]) if item.get("binary") else item["body"])


def to_history(page: Mapping[str, Any]) -> History:
    messages = [from_item(item) for item in page["messages"]]
    return History(messages, page["next"], page["more"], page.get("lost"), page.get("partial", False))


# Only a page has a value's time and sender. A topic sorts before those below it.
VALUE_QUERY = {"tree": 1, "limit": 1}


def to_value(page: Mapping[str, Any], topic: str) -> Message | None:
    return next((from_item(item) for item in page["values"] if item["topic"] == topic), None)

"""A client for code that has no event loop."""

import itertools
import json
import random
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from ssl import SSLContext
from types import EllipsisType
from urllib.parse import unquote

from ._errors import CallCancelledError, CallFailedError, ForbiddenError, HermodError, UnavailableError
from ._http import Response, addresses
from ._records import VALUE_QUERY, History, Message, to_history, to_value
from ._sends import KEY_SECONDS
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
    to_line,
)

_BINARY = "application/octet-stream"


class BlockingClient:
    """Sends, sets and calls over plain HTTP, as from a Django or Flask view. Its methods are as those of Client.

    It keeps no connection, so one instance serves all threads and survives a fork. A request that gets no answer is
    repeated with its key, on each URL in turn, and so counts once. After `timeout` it raises UnavailableError, and may
    have been accepted. A token function is given the request's path, and is called for each request.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | Callable[[list[str]], str | None] | None = None,
        ssl: SSLContext | None = None,
        timeout: timedelta = timedelta(seconds=10),
    ) -> None:
        duration("timeout", timeout)
        self._addresses = addresses(url, ssl)
        self._token = token
        self._seconds = min(timeout.total_seconds(), KEY_SECONDS)
        self._preferred = 0  # the address that answered last; threads may race for it, since any value will do

    def send(
        self,
        endpoint: str,
        body: Body,
        *,
        key: str | None = None,
        delay: timedelta | None = None,
        tries: int | None = None,
    ) -> str:
        """Sends to /pub/, /bus/, /push/ or /set/ and a topic, spelled as in a URL. Returns the message's id."""
        return self._send(*parse_send(endpoint, key, delay, tries), body)

    def history(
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
        return to_history(self._request("GET", *parse_endpoint(endpoint, ("sub", "bus"), query)).json())

    def set(
        self, topic: str, body: Body, *, ttl: timedelta | None = None, if_id: str | EllipsisType | None = ...
    ) -> str:
        """Sets a topic's value, and returns its id."""
        return self._send(path_of("set", topic), {"ttl": duration("ttl", ttl), "if": condition(if_id)}, body)

    def get(self, topic: str) -> Message | None:
        """Returns a topic's value."""
        return to_value(self._request("GET", path_of("get", topic), VALUE_QUERY).json(), topic)

    def delete(self, topic: str, *, tree: bool = False, if_id: str | EllipsisType | None = ...) -> str:
        """Deletes a topic's value, and with `tree` all below it too."""
        return self._send(path_of("set", topic), {"delete": 1, "tree": tree, "if": condition(if_id)}, "")

    def call(
        self,
        queue: str,
        body: Body = "",
        *,
        key: str | None = None,
        wait: timedelta | None = timedelta(seconds=30),
        tries: int | None = None,
        timeout: timedelta = timedelta(seconds=60),
    ) -> Body:
        """Makes a call, and returns its result. Raises CallFailedError with the reason, or CallCancelledError.

        After `timeout` it raises UnavailableError, and the call goes on. A call with the same `key` waits for it.
        """
        duration("timeout", timeout)
        query = {**call_query(wait, None, None, tries), "key": check_key(key or secrets.token_urlsafe(16))}
        try:
            answer = self._request("POST", path_of("call", queue), query, body, patience=timeout.total_seconds())
        except CallFailedError as failure:
            if str(failure) == "cancelled":  # HTTP has one code for both ends
                raise CallCancelledError("cancelled") from None
            raise
        return answer.content if answer.headers.get_content_type() == _BINARY else answer.content.decode()

    def start_call(
        self,
        queue: str,
        body: Body = "",
        *,
        key: str | None = None,
        wait: timedelta | None = timedelta(seconds=30),
        for_user: str | None = None,
        delay: timedelta | None = None,
        tries: int | None = None,
    ) -> str:
        """Makes a call, and returns its key once it is stored. With that, a page of `for_user` follows the answer."""
        key = check_key(key or secrets.token_urlsafe(16))
        query = {**call_query(wait, for_user, delay, tries), "key": key}
        self._request("POST", path_of("call", queue), query, body, {"Prefer": "respond-async"})
        return key

    def cancel_call(self, queue: str, key: str) -> None:
        """Cancels a call. It is no error if the call has ended."""
        self._request("DELETE", path_of("call", queue), {"key": check_key(key)})

    def cancel_job(self, queue: str, id: str) -> None:
        """Drops a job of this user that is waiting or delayed. Raises NotFoundError if there is none."""
        self._request("DELETE", path_of("push", queue), {"id": id})

    def revoke(
        self,
        *,
        user: str | None = None,
        jti: str | None = None,
        topics: Sequence[str] | None = None,
        ttl: timedelta | None = None,
    ) -> str:
        """Revokes the tokens that `user` has so far, or the one named `jti`, and returns the revocation's id.

        With `topics` they lose only those. Give the longest life of your tokens as `ttl`, after which the broker
        forgets the revocation. The client's token is the admin key, or grants /admin/revocations.
        """
        duration("ttl", ttl)
        milliseconds = None if ttl is None else ttl // timedelta(milliseconds=1)
        fields = {"user": user, "jti": jti, "topics": topics, "ttl": milliseconds}
        body = json.dumps({name: value for name, value in fields.items() if value is not None})
        return str(self._request("POST", "/admin/revocations", {}, body).json()["id"])

    def _send(self, path: str, query: Query, body: Body) -> str:
        answer = self._request("POST", path, {**query, "key": query.get("key") or secrets.token_urlsafe(16)}, body)
        if "Hermod-Id" not in answer.headers:
            raise UnavailableError("the answer has no id: is this a Hermod broker?")
        return str(answer.headers["Hermod-Id"])

    def _fetch_token(self, path: str) -> str:
        return (self._token([unquote(path)]) if callable(self._token) else self._token) or ""

    def _request(
        self,
        method: str,
        path: str,
        query: Query,
        value: Body = "",
        headers: dict[str, str] | None = None,
        patience: float | None = None,
    ) -> Response:
        """`patience` is how long the answer may take, if that is not the client's timeout."""
        body, _ = to_body(value)
        content = None if method != "POST" else body.encode() if isinstance(body, str) else body
        headers = {**(headers or {}), "Content-Type": "text/plain; charset=utf-8" if isinstance(body, str) else _BINARY}
        line, token, count = to_line(path, query), self._fetch_token(path), len(self._addresses)
        deadline = time.monotonic() + (self._seconds if patience is None else patience)
        share = self._seconds / count  # so that an address that is silent leaves time for the others
        first, asked_again, failing_since = self._preferred, False, None
        for attempt in itertools.count():
            index, left = (first + attempt) % count, max(deadline - time.monotonic(), 0.001)
            seconds, answer_seconds = min(left, share), None if patience is None else left
            try:
                answer = self._addresses[index].request(method, line, token, seconds, content, headers, answer_seconds)
            except UnavailableError:
                pause = min(0.1 * 2 ** min(attempt // count, 8), 2) * random.uniform(0.5, 1.5)
                failing_since = failing_since or time.monotonic()
                # Later than that, the broker may have forgotten the key.
                if time.monotonic() + pause >= min(deadline, failing_since + KEY_SECONDS):
                    raise
                time.sleep(pause)
            except HermodError as error:
                error.endpoint, refused = unquote(path), token
                if (
                    not isinstance(error, ForbiddenError)
                    or asked_again
                    or (token := self._fetch_token(path)) == refused
                ):
                    raise
                asked_again = True
            else:
                self._preferred = index
                break
        return answer

"""Makes tokens for a broker that has --jwt-secret."""

import base64
import hmac
import json
import math
import time
from collections.abc import Iterable, Mapping
from datetime import timedelta

from ._wire import duration

_MIN_SECRET = 32
_MAX_TOKEN = 16 << 10


def sign_token(
    secret: str | bytes,
    *,
    allow: Iterable[str],
    user: str | None = None,
    ttl: timedelta = timedelta(hours=1),
    claims: Mapping[str, object] | None = None,
) -> str:
    """Returns a JWT, signed with HS256, that grants the paths in `allow` and all below them until `ttl` has passed.

    Paths are not escaped, as in `/sub/room 1`. Receivers see `user` as the sender. The token has `iat`, by which a
    revocation tells it from older ones. `claims` adds others, such as `jti`, `iss`, `aud` or `max_rate`.
    """
    key = secret.encode() if isinstance(secret, str) else secret
    if len(key) < _MIN_SECRET:
        raise ValueError(f"the secret has {len(key)} bytes; it needs at least {_MIN_SECRET}")
    if isinstance(allow, str):  # its first character would grant everything
        raise TypeError("allow is a list of paths, not one path")
    paths = list(allow)
    if not all(path.startswith("/") for path in paths):
        raise ValueError("each path in allow starts with a slash, as /sub/news does")
    if not isinstance(user, str | None):
        raise TypeError(f"user must be a str, not {type(user).__name__}")
    duration("ttl", ttl)
    if ttl <= timedelta(0):
        raise ValueError("ttl must be positive")
    now = time.time()
    own = {"allow": paths, "iat": int(now), "exp": math.ceil(now + ttl.total_seconds())}
    payload = {**(claims or {}), **own, **({"sub": user} if user else {})}
    signed = f"{_encode_json({'alg': 'HS256', 'typ': 'JWT'})}.{_encode_json(payload)}"
    token = f"{signed}.{_encode(hmac.digest(key, signed.encode(), 'sha256'))}"
    if len(token) > _MAX_TOKEN:
        raise ValueError(f"the token has {len(token)} bytes; a broker takes at most {_MAX_TOKEN}")
    return token


def _encode_json(value: Mapping[str, object]) -> str:
    return _encode(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def _encode(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()

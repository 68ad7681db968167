"""A DEMO sign-in, which believes any name and team. Replace it with your own before others can reach the server."""

import hmac
import re
import secrets

_KEY = secrets.token_bytes(32)


class SignedOutError(Exception):
    pass


def clean(name: object) -> str:
    """Names become segments of topics. One with a slash would reach into another's grants."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w -]{0,23}", name.strip()):
        raise ValueError("Names and teams have up to 24 letters, digits, spaces or hyphens.")
    return "-".join(name.lower().split())


def start_session(team: str, name: str) -> str:
    user = f"{team}/{name}".encode()
    return f"{user.hex()}.{hmac.digest(_KEY, user, 'sha256').hex()}"


def read_session(session: str) -> tuple[str, str]:
    """Returns the team and the name."""
    user, _, signature = session.partition(".")
    if re.fullmatch(r"([0-9a-f]{2})+\.[0-9a-f]{64}", session) and hmac.compare_digest(
        bytes.fromhex(signature), hmac.digest(_KEY, bytes.fromhex(user), "sha256")
    ):
        team, name = bytes.fromhex(user).decode().split("/")
        return team, name
    raise SignedOutError("Please sign in again.")

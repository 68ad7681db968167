"""Who belongs to which team. The records are values at the broker, so pages can watch them."""

import contextlib
import os

import grants
import hermod

broker = hermod.BlockingClient(os.environ["HERMOD_URL"], token=grants.server_token)


def join(team: str, name: str) -> None:
    """The first to join a team owns it. Joining again does not undo a removal."""
    for topic, body in (f"teams/{team}/owner", name), (f"teams/{team}/members/{name}", "member"):
        with contextlib.suppress(hermod.ConflictError):
            broker.set(topic, body, if_id=None)


def token(team: str, name: str) -> str:
    # Signed before the check, so that a removal which the check misses still revokes it.
    signed = grants.user_token(team, name)
    if _read(f"teams/{team}/members/{name}") == "removed":
        raise PermissionError("You were removed from this team.")
    return signed


def remove(team: str, name: str, *, by: str) -> None:
    if _read(f"teams/{team}/owner") != by or name == by:
        raise PermissionError("Only a team's owner can remove others.")
    # The record comes first, or the user's page would just fetch a new token.
    broker.set(f"teams/{team}/members/{name}", "removed")
    broker.revoke(user=f"{team}/{name}", ttl=grants.TOKEN_LIFE)


def _read(topic: str) -> str | None:
    value = broker.get(topic)
    return value.text if value else None

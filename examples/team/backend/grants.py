"""Who may do what at the broker. This alone keeps the teams apart: the page is not trusted."""

import os
from datetime import timedelta

import hermod

TOKEN_LIFE = timedelta(minutes=15)


def user_token(team: str, name: str) -> str:
    return _sign(
        f"{team}/{name}",
        f"/pub/chat/{team}",
        f"/sub/chat/{team}",
        f"/join/online/{team}",
        f"/who/online/{team}",
        f"/join/typing/{team}",
        f"/who/typing/{team}",
        f"/set/board/{team}",
        f"/get/board/{team}",
        f"/get/teams/{team}",
        f"/set/reminders/{team}/{name}",
        f"/get/reminders/{team}/{name}",
        # All teams share these queues. The broker lets users read and cancel only what they sent themselves.
        "/push/reminders",
        "/call/assistant",
    )


def server_token(_wanted: list[str]) -> str:
    return _sign("server", "/get/teams", "/set/teams", "/admin/revocations")


def worker_token(_wanted: list[str]) -> str:
    return _sign("worker", "/pull/assistant", "/pull/reminders", "/set/reminders")


def _sign(user: str, *allow: str) -> str:
    return hermod.sign_token(os.environ["HERMOD_JWT_SECRET"], user=user, allow=allow, ttl=TOKEN_LIFE)

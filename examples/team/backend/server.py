"""Serves the page and three requests, on loopback. In your application these are three Django or Flask views."""

import contextlib
import json
import os
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import hermod
import teams
from demo_sign_in import SignedOutError, clean, read_session, start_session

BROKER_URL = os.environ["HERMOD_URL"]
MAX_BODY = 4096


def answer(path: str, session: str, fields: dict[str, object]) -> dict[str, str]:
    if path == "/api/sign-in":
        team, name = clean(fields.get("team")), clean(fields.get("name"))
        teams.join(team, name)
        return {"team": team, "name": name, "session": start_session(team, name), "broker": BROKER_URL}
    team, name = read_session(session)
    if path == "/api/token":
        return {"token": teams.token(team, name)}
    if path == "/api/remove":
        teams.remove(team, clean(fields.get("name")), by=name)
        return {}
    raise ValueError("There is no such request.")


class Handler(SimpleHTTPRequestHandler):
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a reload abandons its requests
            super().handle()

    def do_POST(self) -> None:
        try:
            session = self.headers.get("Authorization", "").removeprefix("Bearer ")
            self.reply(200, answer(self.path, session, self.read_fields()))
        except ValueError as error:
            self.reply(400, {"error": str(error)})
        except SignedOutError as error:
            self.reply(401, {"error": str(error)})
        except PermissionError as error:
            self.reply(403, {"error": str(error)})
        except hermod.HermodError as error:
            self.reply(503, {"error": f"The broker could not do that: {error}"})

    def read_fields(self) -> dict[str, object]:
        # Any site that the visitor has open can post to loopback, and the demo sign-in would believe it.
        if self.headers.get("Origin") != origin:
            raise PermissionError(f"Open this page at {origin}/")
        length = int(self.headers.get("Content-Length", 0))
        fields = json.loads(self.rfile.read(length)) if 0 < length <= MAX_BODY else None
        if not isinstance(fields, dict):
            raise ValueError(f"The body must be a JSON object of up to {MAX_BODY} bytes.")
        return fields

    def reply(self, status: int, fields: dict[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(fields).encode())

    def end_headers(self) -> None:
        broker = f"{BROKER_URL} {BROKER_URL.replace('http', 'ws', 1)}"
        policy = f"default-src 'self'; connect-src 'self' {broker}; img-src data:; frame-ancestors 'none'"
        self.send_header("Content-Security-Policy", policy)
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Keeps the terminal for errors."""


port = int(os.environ["PORT"])
try:
    server = ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, directory=os.environ["PAGE_DIRECTORY"]))
except OSError as error:
    sys.exit(f"Cannot listen on port {port}: {error.strerror}. Set PORT to another.")
origin = f"http://127.0.0.1:{server.server_port}"
print(f"Open {origin}/")
with server, contextlib.suppress(KeyboardInterrupt):
    server.serve_forever()

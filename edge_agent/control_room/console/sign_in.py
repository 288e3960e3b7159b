"""Signing in and out: the page, and the sessions that a browser's cookie stands for."""

import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import parse_qs

import anyio
import structlog
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from edge_agent.clock import SYSTEM_CLOCK, Clock
from edge_agent.control_room.console.rendering import TEMPLATES
from edge_agent.control_room.logins import (
    Client,
    Login,
    TooManyFailuresError,
    Users,
    fingerprint,
    write_private,
)

log = structlog.get_logger()

SESSION_S = 30 * 86400
"""Long, so that a wall display or a phone at night seldom meets the sign-in page."""
MAX_SESSIONS = 1000


class Session(NamedTuple):
    name: str | None
    """None for someone who opened the printed link."""
    login: str
    """The fingerprint of the login's line, so that a changed login ends its sessions."""
    until_s: float


class _Saved(BaseModel):
    format: Literal[1] = 1
    sessions: dict[str, Session] = Field(default_factory=dict)
    """By the fingerprint of the cookie."""


class Sessions:
    """They outlive a restart. If the file is lost or cannot be written, people sign in again."""

    def __init__(self, folder: Path, clock: Clock = SYSTEM_CLOCK) -> None:
        self._path, self._clock = folder / "sessions.json", clock
        self._held: dict[str, Session] = {}
        with suppress(OSError, ValueError):
            self._held = _Saved.model_validate_json(self._path.read_bytes()).sessions

    def find(self, request: Request) -> Session | None:
        session = self._held.get(_cookie(request))
        return session if session and self._clock.time() < session.until_s else None

    def begin(self, request: Request, response: Response, login: Login | None) -> None:
        secret, now_s = secrets.token_hex(32), self._clock.time()
        self._held.pop(_cookie(request), None)
        current = [item for item in self._held.items() if item[1].until_s > now_s]
        self._held = dict(current[1 - MAX_SESSIONS :])
        name, line = (login.name, login.line) if login else (None, "")
        self._held[fingerprint(secret)] = Session(name, fingerprint(line), now_s + SESSION_S)
        self._save()
        # Lax, so that the link in a notification opens the alarm. Commands have their own guard.
        secure = request.url.scheme == "https"
        response.set_cookie(
            _cookie_name(request), secret, SESSION_S, secure=secure, httponly=True, samesite="lax"
        )

    def end(self, request: Request, response: Response) -> None:
        if self._held.pop(_cookie(request), None):
            self._save()
        response.delete_cookie(_cookie_name(request))

    def _save(self) -> None:
        with suppress(OSError):
            write_private(self._path, _Saved(sessions=self._held).model_dump_json().encode())


def _cookie_name(request: Request) -> str:
    """A browser shares cookies among the ports of a host, and two consoles may share one."""
    return f"edge-console-{request.scope['server'][1]}"


def _cookie(request: Request) -> str:
    return fingerprint(request.cookies.get(_cookie_name(request), ""))


def client_address(request: Request) -> str:
    return request.client.host if request.client else ""


class SignIn:
    def __init__(self, users: Users, sessions: Sessions) -> None:
        self._users, self._sessions = users, sessions
        # Guesses queue here, where they take no thread from those who are signed in.
        self._guessing = anyio.CapacityLimiter(1)
        self.routes = [
            Route("/sign-in", self._sign_in, methods=["GET", "POST"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
        ]

    async def check(self, name: str, password: str, client: Client) -> Login | None:
        """A program asks several times a second, which is too often to stretch its password."""
        guess = name, password, client
        return self._users.recall(*guess) or await anyio.to_thread.run_sync(
            self._users.check_password, *guess, limiter=self._guessing
        )

    async def _sign_in(self, request: Request) -> Response:
        wanted = request.query_params.get("next", "")
        # Only one of the console's own pages, or the form would lend itself to other sites.
        onward = f"./{wanted}" if re.fullmatch(r"[a-z]*(\?[!-~]*)?", wanted) else "./"
        if not self._users.required:
            return RedirectResponse(onward, 303)
        if request.method != "POST":
            return self._page("", "", 200)
        form = parse_qs((await request.body()).decode(errors="replace"))
        name, password = (form.get(field, [""])[0] for field in ("name", "password"))
        try:
            login = await self.check(
                name.strip(), password, Client("page", client_address(request))
            )
        except TooManyFailuresError as error:
            return self._page(name, str(error), 429)
        if login is None:
            return self._page(name, "The name or the password is wrong.", 401)
        log.info("signed in", user=login.name, address=repr(client_address(request)))
        response = RedirectResponse(onward, 303)
        self._sessions.begin(request, response, login)
        return response

    def _page(self, name: str, failure: str, status: int) -> Response:
        template = TEMPLATES.get_template("sign_in.html")
        page = template.render(name=name[:100], failure=failure, locked=not self._users.read())
        return HTMLResponse(page, status)

    async def _sign_out(self, request: Request) -> Response:
        response = RedirectResponse("./sign-in", 303)
        self._sessions.end(request, response)
        return response

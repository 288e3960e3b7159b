"""Who may see and who may act, and the guards against other sites."""

import base64
import hmac
import re
from typing import NamedTuple
from urllib.parse import urlencode

import structlog
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_agent.control_room.console.sign_in import Sessions, SignIn, client_address
from edge_agent.control_room.logins import Client, Login, TooManyFailuresError, Users, fingerprint
from edge_agent.errors import UserError
from edge_agent.logs import Throttle
from edge_agent.settings.mqtt import is_loopback

log = structlog.get_logger()

MAX_BODY_BYTES = 32_000
_HEADERS = {
    # Plotly styles its charts inline.
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_FORMS = ("/sign-in", "/sign-out")
_PUBLIC = (*_FORMS, "/static/page.css", "/static/icon.svg")


class Access(NamedTuple):
    """What a request may do; routes find it in ``request.auth``."""

    may_operate: bool
    refusal: str = ""
    """Why it may not."""
    signed_in: bool = False


class Guard:
    """Stands before every route. It puts the login's name, or None, in ``request.user``.

    Without logins anyone on this machine may look, and ``link_token`` is needed to act.
    """

    def __init__(
        self, app: ASGIApp, users: Users, sessions: Sessions, sign_in: SignIn, link_token: str
    ) -> None:
        self._app, self._users, self._sessions, self._sign_in = app, users, sessions, sign_in
        self._link, self._failures = fingerprint(link_token), Throttle()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-store")
            await send(message)

        request = Request(scope)
        scope["user"], scope["auth"] = None, Access(False)
        try:
            required = self._users.required
            answer = await self._admit(request) if required else self._admit_local(request)
            await (answer or _check_sender(request) or self._app)(scope, receive, send_guarded)
        except ClientDisconnect:
            pass
        except UserError as error:
            # Whoever asks is not known, so the file's place is for the log alone.
            if self._failures.passes():
                log.error(str(error))
            said = "The console cannot read its logins. Its log says why."
            await PlainTextResponse(said, 503)(scope, receive, send_guarded)

    async def _admit(self, request: Request) -> Response | None:
        if request.scope["path"] in _PUBLIC:
            return None
        session = self._sessions.find(request)
        login = self._users.read().get(session.name or "") if session else None
        signed_in = bool(session and login and session.login == fingerprint(login.line))
        try:
            login = login if signed_in else await self._from_header(request)
        except TooManyFailuresError as error:
            return PlainTextResponse(str(error), 429, {"retry-after": str(error.wait_s)})
        if login is None:
            return _ask_for_login(request)
        refusal = "Your login is a viewer's, which cannot give commands." * (login.role == "viewer")
        request.scope.update(user=login.name, auth=Access(not refusal, refusal, signed_in))
        return None

    async def _from_header(self, request: Request) -> Login | None:
        scheme, credentials = _authorization(request)
        if scheme == "bearer":
            return self._users.check_token(credentials, client_address(request))
        if scheme != "basic":
            return None
        try:
            name, _, password = base64.b64decode(credentials).decode().partition(":")
        except ValueError:
            return None
        return await self._sign_in.check(name, password, Client("HTTP", client_address(request)))

    def _admit_local(self, request: Request) -> Response | None:
        host = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]")
        # DNS rebinding gives another site's name this address, but not this name or a password.
        if not is_loopback(host):
            return PlainTextResponse("Without logins the console answers only to localhost.", 403)
        query = request.query_params
        token = query.get("token") or _authorization(request)[1]
        has_token = hmac.compare_digest(fingerprint(token), self._link)
        if "token" in query and request.method == "GET" and _is_page(request):
            # The cookie takes its place, so that it is not left in the address bar or a bookmark.
            rest = urlencode([item for item in query.multi_items() if item[0] != "token"], safe="/")
            response = RedirectResponse(f".{request.scope['path']}{rest and '?'}{rest}", 303)
            if has_token:
                self._sessions.begin(request, response, None)
            return response
        session = self._sessions.find(request)
        allowed = has_token or (session is not None and session.name is None)
        refusal = "To give commands, open the link that the console printed when it started."
        request.scope["auth"] = Access(allowed, "" if allowed else refusal)
        return None


def _authorization(request: Request) -> tuple[str, str]:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    return scheme.lower(), credentials.strip()


def _is_page(request: Request) -> bool:
    """Whether a browser is going to one of the console's pages."""
    path: str = request.scope["path"]
    return "text/html" in request.headers.get("accept", "") and bool(re.fullmatch("/[a-z]*", path))


def _ask_for_login(request: Request) -> Response:
    if request.method == "GET" and _is_page(request):
        query = request.url.query
        wanted = f"{request.scope['path'][1:]}{query and '?'}{query}"
        return RedirectResponse(f"./sign-in{wanted and '?' + urlencode({'next': wanted})}", 303)
    # Asked for Basic, a browser would show a dialog of its own, and remember past a sign-out.
    from_page = "referer" in request.headers or "x-requested-with" in request.headers
    asked = "Bearer" if from_page else 'Basic realm="edge-agent console", charset="UTF-8"'
    return PlainTextResponse("Log in to use the console.", 401, {"www-authenticate": asked})


def _check_sender(request: Request) -> Response | None:
    """Anything but reading must come from the console's own page or a program, and be small."""
    if request.method in ("GET", "HEAD"):
        return None
    headers, is_form = request.headers, request.scope["path"] in _FORMS
    if "sec-fetch-site" in headers:
        foreign = headers["sec-fetch-site"] != "same-origin"
    else:
        origin = headers.get("origin")
        foreign = (
            is_form and origin is not None and origin.partition("://")[2] != headers.get("host")
        )
    # Another site can add no header of its own without a preflight, and none is granted.
    marked = (
        headers.get("x-requested-with") == "edge-agent" or _authorization(request)[0] == "bearer"
    )
    if foreign or not (marked or is_form):
        return PlainTextResponse("Only the console's own page may send commands.", 403)
    if not (is_form or request.auth.may_operate):
        return PlainTextResponse(request.auth.refusal, 403)
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
        return PlainTextResponse(f"A command has at most {MAX_BODY_BYTES:,} bytes.", 413)
    return None

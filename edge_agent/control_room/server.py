"""Runs the console: its history, its broker connection, its outputs and its web server."""

import os
import secrets
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.history import DEFAULT_MB, History
from edge_agent.control_room.listener import listening
from edge_agent.control_room.logins import Users
from edge_agent.control_room.settings import OutputSettings
from edge_agent.errors import UserError, needs_extra
from edge_agent.settings.mqtt import MqttSettings, is_loopback

with needs_extra("console", "The console"):
    import uvicorn
    from starlette.routing import Router
    from starlette.types import ASGIApp

    from edge_agent.control_room.console.access import Guard
    from edge_agent.control_room.console.sign_in import Sessions, SignIn
    from edge_agent.control_room.console.web import make_pages
    from edge_agent.control_room.outputs import api, prometheus

_FIRST_CONNECTION_S = 5


@dataclass(frozen=True)
class Exposure:
    """Where the page is served, and how."""

    host: str = "127.0.0.1"
    tls_cert: Path | None = None
    tls_key: Path | None = None
    plain_http: bool = False


class Console(NamedTuple):
    """A console that is running."""

    link: str
    """The page's URL. Without logins it holds the token that commands need."""
    fleet: Fleet


def default_folder() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(home, "edge-agent", "console")


def forget(folder: Path, key: str) -> None:
    """Delete one gateway and its history."""
    with closing(History(folder)) as history:
        if key not in {gateway.key for gateway in history.saved}:
            raise UserError(f"the console knows no '{key}'; copy the topic from the bridge's page")
        history.forget(key)


@contextmanager
def running_console(mqtt: MqttSettings, folder: Path, port: int = 0) -> Iterator[str]:
    """A console on loopback with the default settings. It gives the page's link."""
    with open_console(mqtt, folder, port) as console:
        yield console.link


@contextmanager
def open_console(
    mqtt: MqttSettings,
    folder: Path,
    port: int = 0,
    exposure: Exposure | None = None,
    history_mb: float = DEFAULT_MB,
    outputs: OutputSettings | None = None,
) -> Iterator[Console]:
    """Serve on threads of its own. Port 0 is any free one.

    It is entered once the first attempt to reach the broker has an outcome.
    """
    exposure, outputs, users = exposure or Exposure(), outputs or OutputSettings(), Users(folder)
    _refuse_unsafe(exposure, users)
    with ExitStack() as stack:
        fleet = Fleet(
            mqtt,
            stack.enter_context(closing(History(folder, history_mb))),
            offline_after_s=outputs.notify.offline_after_s,
            expected=outputs.gateways,
        )
        token = secrets.token_hex(16)
        app = _make_app(fleet, users, folder, token)
        url = stack.enter_context(_serving(app, exposure, port))
        stack.enter_context(listening(fleet, mqtt))
        # What the broker retains says which saved alarms were answered while the console was down.
        fleet.attempted.wait(_FIRST_CONNECTION_S)
        _start_outputs(stack, fleet, outputs, mqtt, users, folder, url)
        stack.callback(fleet.detach_outputs)
        yield Console(url if users.required else f"{url}?token={token}", fleet)


def _make_app(fleet: Fleet, users: Users, folder: Path, token: str) -> ASGIApp:
    sessions = Sessions(folder)
    sign_in = SignIn(users, sessions)
    routes = [*sign_in.routes, *prometheus.routes(fleet), *api.routes(fleet)]
    router = Router(routes, redirect_slashes=False, default=make_pages(fleet))
    return Guard(router, users, sessions, sign_in, token)


def _start_outputs(
    stack: ExitStack,
    fleet: Fleet,
    outputs: OutputSettings,
    mqtt: MqttSettings,
    users: Users,
    folder: Path,
    url: str,
) -> None:
    """The most urgent first. Each loads its libraries only if it is switched on."""
    notify = outputs.notify
    if notify.steps:
        from edge_agent.control_room.outputs.notifications import notifying

        fleet.attach(
            stack.enter_context(notifying(fleet, notify, folder, notify.console_url or url))
        )
    if notify.heartbeat:
        from edge_agent.control_room.outputs.heartbeat import beating

        fleet.attach(stack.enter_context(beating(fleet, notify.heartbeat)))
    if outputs.sparkplug:
        from edge_agent.control_room.outputs.sparkplug import EdgeNode

        fleet.attach(stack.enter_context(EdgeNode(fleet, outputs.sparkplug, mqtt)))
    if outputs.opcua:
        from edge_agent.control_room.outputs.opcua import OpcUaServer

        fleet.attach(stack.enter_context(OpcUaServer(fleet, outputs.opcua, users, folder)))


@contextmanager
def _serving(app: ASGIApp, exposure: Exposure, port: int) -> Iterator[str]:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
        ssl_certfile=exposure.tls_cert,
        ssl_keyfile=exposure.tls_key,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError):
        raise UserError("--tls-cert, --tls-key: give a PEM certificate and its key") from None
    server = uvicorn.Server(config)
    with _listen(exposure.host, port) as listener:
        address, port = listener.getsockname()[:2]
        if address in ("0.0.0.0", "::"):
            address = socket.gethostname()
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            scheme = "https" if exposure.tls_cert else "http"
            yield f"{scheme}://{f'[{address}]' if ':' in address else address}:{port}/"
        finally:
            server.should_exit = True
            thread.join()


def _refuse_unsafe(exposure: Exposure, users: Users) -> None:
    if exposure.tls_key and not exposure.tls_cert:
        raise UserError("--tls-key needs --tls-cert; add it")
    if is_loopback(exposure.host):
        return
    # With its logins deleted it serves no one, but it must still start, and call about alarms.
    if not users.required:
        raise UserError(
            f"other machines can reach {exposure.host or 'that address'}, so the console needs a "
            "login; make one first: edge-agent console --add-user NAME"
        )
    if not exposure.tls_cert and not exposure.plain_http:
        raise UserError(
            "passwords would cross the network unencrypted; pass --tls-cert and --tls-key, "
            "or --plain-http if a VPN or a proxy encrypts the way"
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise UserError(
            f"cannot listen on {host}:{port}: {cause}; pass another --host or --port"
        ) from None
    # Connections inherit this. Without it a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener

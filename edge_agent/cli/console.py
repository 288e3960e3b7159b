"""``edge-agent console``."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from edge_agent.control_room.server import Console
    from edge_agent.control_room.settings import NotifySettings

app = typer.Typer(add_completion=False)


@app.command()
def console(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="The settings: the broker, and outputs.")
    ] = None,
    broker: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="The broker; by default localhost.")
    ] = None,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs a login.")] = (
        "127.0.0.1"
    ),
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8080,
    data: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where history and logins are kept.")
    ] = None,
    history_mb: Annotated[int, typer.Option(min=1, help="The most history to keep.")] = 2000,
    tls_cert: Annotated[Path | None, typer.Option(help="A certificate, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
    plain_http: Annotated[
        bool, typer.Option("--plain-http", help="Allow logins without TLS, as inside a VPN.")
    ] = False,
    add_user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make or change a login, and exit.")
    ] = None,
    add_token: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Make a token for a program, print it, and exit."),
    ] = None,
    role: Annotated[
        Literal["viewer", "operator"] | None,
        typer.Option(help="By default a new login is an operator's, and a token a viewer's."),
    ] = None,
    remove_user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Delete a login or a token, and exit.")
    ] = None,
    test_notify: Annotated[
        bool, typer.Option("--test-notify", help="Send a test through every route, and exit.")
    ] = False,
    forget: Annotated[
        str | None,
        typer.Option(metavar="shm/SITE/GATEWAY", help="Delete a gateway's history, and exit."),
    ] = None,
) -> None:
    """Serve the control room's page and outputs for every gateway on a broker."""
    from edge_agent.control_room import server
    from edge_agent.control_room.logins import Users
    from edge_agent.control_room.settings import load_console_settings
    from edge_agent.errors import UserError
    from edge_agent.logs import log_to_stderr

    log_to_stderr()
    folder = data or server.default_folder()
    users = Users(folder)
    if role and add_user is None and add_token is None:
        raise UserError("--role belongs with --add-user or --add-token; add one of them")
    if add_user is not None:
        role = users.add(add_user, _read_password(), role)
        print(f"Saved the login of {add_user} in {users.path}, as {role}")
    elif add_token is not None:
        print(users.add_token(add_token, role or "viewer"))
        note = "It is shown only now. From now on the console needs a login for everything."
        print(f"Saved the token of {add_token} in {users.path}. {note}", file=sys.stderr)
    elif remove_user is not None:
        users.remove(remove_user)
        print(f"Deleted the login of {remove_user}")
    elif forget is not None:
        server.forget(folder, forget)
        print(f"Deleted {forget} and its history")
    elif test_notify:
        _test_notify(load_console_settings(config).notify)
    else:
        settings = load_console_settings(config, broker)
        exposure = server.Exposure(host, tls_cert, tls_key, plain_http)
        _serve(server.open_console(settings.mqtt, folder, port, exposure, history_mb, settings))


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")


def _test_notify(settings: "NotifySettings") -> None:
    from itertools import chain

    from edge_agent.control_room.outputs.heartbeat import address, beat
    from edge_agent.control_room.outputs.notifications import try_every_route
    from edge_agent.errors import UserError

    if not (settings.steps or settings.heartbeat):
        raise UserError("there is nothing to test; pass -c with a file that has notify.steps")
    urls = [address(settings.heartbeat)] if settings.heartbeat else []
    beats = (("the heartbeat", beat(url)) for url in urls)
    failures = 0
    for name, failure in chain(try_every_route(settings), beats):
        print(f"{name}: {f'FAILED, as {failure}' if failure else 'delivered'}", flush=True)
        failures += failure is not None
    if failures:
        raise UserError(f"{failures} of them failed; check the address and the network")


def _serve(opening: "AbstractContextManager[Console]") -> None:
    import signal
    import threading

    from edge_agent.cli.frame import settle
    from edge_agent.service.notify import notify

    # Reading one message takes the interpreter's lock several times. At the default of 5 ms a
    # time, one busy web request would let the broker's messages pile up behind it.
    sys.setswitchinterval(0.0005)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with opening as running:
        settle()
        print(f"Console: {running.link}", file=sys.stderr, flush=True)
        notify("READY=1")
        while not stopping.wait(1):
            if running.fleet.working():
                notify("WATCHDOG=1")

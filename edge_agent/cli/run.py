"""``edge-agent run``."""

import signal
import sys
from typing import Annotated

import typer

from edge_agent.cli.frame import settle
from edge_agent.cli.options import DEFAULT_CONFIG, Config

app = typer.Typer(add_completion=False)


@app.command()
def run(
    config: Config = DEFAULT_CONFIG,
    fresh: Annotated[
        bool,
        typer.Option(
            "--fresh", help="Replay or simulate without earlier runs' alarms and learning."
        ),
    ] = False,
) -> None:
    """Run the service: measure, judge and publish."""
    # Until the service can answer them, a reload must not kill it and a stop is a clean exit.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from edge_agent.logs import log_to_stderr
    from edge_agent.service.daemon import Service
    from edge_agent.service.memory import keep_memory_level
    from edge_agent.settings import load_settings

    settle()
    keep_memory_level()
    settings = load_settings(config)
    log_to_stderr(settings.log_level)
    service = Service(settings, config=config.absolute(), fresh=fresh)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stop())
    signal.signal(signal.SIGHUP, lambda *_: service.reload())
    service.run()

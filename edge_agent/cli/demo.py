"""``edge-agent demo``."""

import math
import signal
import sys
from typing import Annotated

import typer

app = typer.Typer(add_completion=False)


@app.command()
def demo(
    duration: Annotated[
        float | None,
        typer.Option(
            min=0.1,
            metavar="SECONDS",
            help="How long to run.",
            show_default="until Ctrl-C on a terminal, else until the story ends",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every message as JSON.")] = False,
) -> None:
    """Watch two simulated structures, with a broker and the console."""
    from edge_agent.demo.show import run_demo
    from edge_agent.logs import log_to_stderr

    log_to_stderr("error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if duration is None and sys.stdout.isatty() and not as_json:
        typer.echo("The story takes about 20 s. Ctrl-C ends the demo.", err=True)
        duration = math.inf
    run_demo(duration, as_json=as_json)

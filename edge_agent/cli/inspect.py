"""``edge-agent inspect``."""

from pathlib import Path
from typing import Annotated

import typer

from edge_agent.cli import options

app = typer.Typer(add_completion=False)


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording.")],
    as_json: options.Json = False,
    sample_rate: options.SampleRate = None,
    channels: options.Channels = None,
    temperatures: options.Temperatures = None,
) -> None:
    """List a recording's channels, with their units, rates and levels."""
    import json
    from dataclasses import asdict

    from edge_agent.recordings.summary import summarise

    summary = summarise(file, options.selection(sample_rate, channels, temperatures))
    typer.echo(json.dumps(asdict(summary), allow_nan=False) if as_json else summary.text())
    options.finish(summary.notes, summary.problems)

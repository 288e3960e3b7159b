"""Options that several commands take, and how those that read recordings end."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from edge_agent.recordings import Selection

DEFAULT_CONFIG = Path("/etc/edge-agent/config.yaml")

Config = Annotated[Path, typer.Option("--config", "-c", help="The settings file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
SampleRate = Annotated[
    float | None,
    typer.Option("--sample-rate", metavar="HZ", help="The rate, where the file does not say."),
]
Channels = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The vibration channels, where units do not tell."),
]
Temperatures = Annotated[
    str | None,
    typer.Option(metavar="T1,T2", help="The temperature channels, where units do not tell."),
]


def selection(
    sample_rate_hz: float | None, channels: str | None, temperatures: str | None
) -> "Selection":
    """The three recording options as one value."""
    from edge_agent.recordings import Selection

    def names(text: str | None) -> tuple[str, ...] | None:
        return None if text is None else tuple(filter(None, map(str.strip, text.split(","))))

    return Selection(sample_rate_hz, names(channels), names(temperatures))


def finish(notes: Sequence[str], problems: Sequence[str] = ()) -> None:
    """Print the notes and the problems. Any problem makes the exit status 1."""
    for note in notes:
        typer.echo(f"note: {note}", err=True)
    for problem in problems:
        typer.echo(f"error: {problem}", err=True)
    if problems:
        raise typer.Exit(1)

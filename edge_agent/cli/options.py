"""Options that several commands take, and how those that read recordings end."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from edge_agent.recordings import Selection

DEFAULT_CONFIG = Path("/etc/edge-agent/config.yaml")

Config = Annotated[Path, typer.Option("--config", "-c", help="The settings file.")]
Jobs = Annotated[int | None, typer.Option(min=1, max=256, help="Cores to use.", show_default="all")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Measure on this Dask cluster.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Recording = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="A recording, in one file or several.")
]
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
    sample_rate: SampleRate = None,
    channels: Channels = None,
    temperatures: Temperatures = None,
    time_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of times, or 'none'.")
    ] = None,
    date_order: Annotated[
        str | None,
        typer.Option(metavar="dmy|mdy", help="Whether day or month comes first; also ymd, ydm."),
    ] = None,
    units: Annotated[
        str | None,
        typer.Option(metavar="NAME=UNIT,...", help="Channels' units; a name may hold * and ?."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of local times, as in Europe/Berlin.")
    ] = None,
) -> "Selection":
    """The options of every command that reads files, as one value."""
    from edge_agent.errors import UserError
    from edge_agent.recordings import Selection

    def items(text: str | None) -> tuple[str, ...] | None:
        return None if text is None else tuple(filter(None, map(str.strip, text.split(","))))

    pairs = [item.rpartition("=") for item in items(units) or ()]
    if not all(name for name, _, _ in pairs):
        raise UserError(f"--units {units}: write NAME=UNIT, as in 'deck=m/s2' or '*=µm/m'")
    return Selection(
        sample_rate,
        items(channels),
        items(temperatures),
        time_column,
        date_order and date_order.lower(),
        tuple((name.strip(), unit.strip()) for name, _, unit in pairs),
        timezone,
    )


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of ``selection``, which it receives as ``selection``."""
    shared = signature(selection).parameters
    own = [each for each in signature(command).parameters.values() if each.name != "selection"]

    @wraps(command)
    def run(**given: Any) -> None:
        stated = selection(**{name: given.pop(name) for name in shared})
        command(**given, selection=stated)

    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in (*own, *shared.values())]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def finish(notes: Sequence[str], problems: Sequence[str] = ()) -> None:
    """Print the notes and the problems. Any problem makes the exit status 1."""
    for note in notes:
        typer.echo(f"note: {note}", err=True)
    for problem in problems:
        typer.echo(f"error: {problem}", err=True)
    if problems:
        raise typer.Exit(1)

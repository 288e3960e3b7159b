"""``edge-agent baseline``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge_agent.cli import options
from edge_agent.errors import UserError

if TYPE_CHECKING:
    from edge_agent.recordings import Selection

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def baseline() -> None:
    """Learn what a healthy structure's modes do, and look after a gateway's baseline."""


@app.command()
@options.reads_files
def learn(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Recordings, or CSVs of times, frequencies and temperatures."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The baseline file to write.")],
    window: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Of one identification; 600 if there is enough data."),
    ] = None,
    max_frequency: Annotated[
        float | None, typer.Option(metavar="HZ", help="The highest mode to look for.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="LOW-HIGH", help="A band in Hz that holds no mode; may be repeated."),
    ] = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    *,
    selection: "Selection",
) -> None:
    """Learn a baseline from a healthy structure's data."""
    from edge_agent.cli.progress import progress_bar
    from edge_agent.detectors.baseline.file import check_replaceable
    from edge_agent.offline.learn import describe, learn_from_files
    from edge_agent.offline.parallel import Cores
    from edge_agent.offline.processes import usable_cores

    check_replaceable(output)
    try:
        bands = tuple(
            (float(low), float(high)) for low, high in (b.split("-") for b in exclude or ())
        )
    except ValueError as error:
        raise UserError("write --exclude as a rising band in Hz, such as 1.7-2.3") from error
    cores = Cores(jobs or usable_cores(), scheduler)
    with progress_bar("Learning") as advance:
        learned, notes = learn_from_files(
            files, selection, window, max_frequency, bands, cores, advance
        )
    learned.save(output)
    typer.echo(f"{describe(learned)}\nWrote {output}")
    options.finish(notes)


@app.command()
def show(file: Annotated[Path, typer.Argument(metavar="FILE", help="A baseline.")]) -> None:
    """Say what a baseline covers and what it can detect."""
    from edge_agent.detectors.baseline.file import load_baseline
    from edge_agent.offline.learn import describe

    typer.echo(describe(load_baseline(file)))


def _ask(config: Path, action: str, argument: str = "", by: str | None = None) -> str:
    from edge_agent.service.control import ask_detector
    from edge_agent.store.folder import state_folder

    return ask_detector(
        state_folder(config), "baseline", action, argument, by=by, read_only=action == "export"
    )


By = Annotated[
    str | None, typer.Option(metavar="NAME", help="For the audit trail; by default your login.")
]


@app.command()
def export(
    output: Annotated[Path, typer.Option("--output", "-o", help="The baseline file to write.")],
    config: options.Config = options.DEFAULT_CONFIG,
) -> None:
    """Write what the running gateway has learned to a file."""
    from edge_agent.detectors.baseline.file import check_replaceable
    from edge_agent.files import replacing

    check_replaceable(output)
    text = _ask(config, "export")
    with replacing(output) as file:
        file.write(text.encode())
    typer.echo(f"Wrote {output}")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A baseline.")],
    config: options.Config = options.DEFAULT_CONFIG,
    by: By = None,
) -> None:
    """Give the running gateway a baseline. It keeps a copy of the one it had."""
    from edge_agent.detectors.baseline.file import load_baseline

    typer.echo(_ask(config, "import", load_baseline(file).text(), by))


@app.command()
def rollback(config: options.Config = options.DEFAULT_CONFIG, by: By = None) -> None:
    """Bring back the baseline from before the last import, accept or fresh start."""
    typer.echo(_ask(config, "rollback", by=by))


@app.command()
def accept(
    note: Annotated[str, typer.Option(metavar="TEXT", help="What changed, such as new surfacing.")],
    config: options.Config = options.DEFAULT_CONFIG,
    by: By = None,
) -> None:
    """Take the present modes as the new normal, and keep what was learned of the seasons."""
    typer.echo(_ask(config, "accept", note, by))

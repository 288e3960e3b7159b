"""``edge-agent replay``."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge_agent.cli import options

if TYPE_CHECKING:
    from edge_agent.recordings import Selection

app = typer.Typer(add_completion=False)


def _print_while_read(line: str) -> None:
    """A reader such as ``head`` may leave early, and the report must be finished all the same."""
    try:
        print(line, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@app.command()
@options.reads_files
def replay(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Recordings, tables of frequencies, or an evidence file."
        ),
    ],
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="Judge with a gateway's settings.")
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="BUNDLE", help="A model bundle.")] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="A baseline.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every message as JSON.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Also write a report, and its CSV.")
    ] = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    *,
    selection: "Selection",
) -> None:
    """Judge recorded files as a gateway would have."""
    import edge_agent
    from edge_agent.cli.progress import progress_bar
    from edge_agent.offline.processes import usable_cores
    from edge_agent.pipeline.wording import told

    with progress_bar("Replaying") as advance:
        played = edge_agent.replay(
            files,
            baseline,
            model,
            settings=config,
            selection=selection,
            jobs=jobs or usable_cores(),
            scheduler=scheduler,
            on_progress=advance,
        )
        say = _print_while_read if report else print
        messages = told(played.messages(), say, played.settings.topic_root if as_json else None)
        if report:
            from edge_agent.reports.report import write_report
            from edge_agent.store.evidence import is_evidence, read_evidence

            table = write_report(
                messages,
                report,
                problems=lambda: played.problems,
                made_from=[
                    str(each)
                    for each in (*files, played.settings.model, played.settings.baseline)
                    if each
                ],
                waveform=read_evidence(files[0]).preview() if is_evidence(files[0]) else None,
            )
            played.notes.append(f"wrote {report} and {table}")
        for _ in messages:
            pass
    options.finish(played.notes, played.problems)

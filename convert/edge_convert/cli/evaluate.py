"""``edge-convert evaluate``"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge_agent.cli import options as shared
from edge_convert.cli import options

if TYPE_CHECKING:
    from edge_agent.recordings import Selection

app = typer.Typer(add_completion=False)


@app.command()
@shared.reads_files
def evaluate(
    bundle: Annotated[Path, typer.Argument(help="The model bundle.")],
    manifest: Annotated[Path, typer.Argument(help="Records that it was not trained on.")],
    as_json: shared.Json = False,
    report: options.Report = None,
    jobs: shared.Jobs = None,
    *,
    selection: "Selection",
) -> None:
    """Score a bundle's int8 model on labelled recordings."""
    from edge_agent.inference.bundle import load_bundle
    from edge_agent.offline.processes import usable_cores
    from edge_convert import scoring

    evaluation = scoring.evaluate(load_bundle(bundle), manifest, selection, jobs or usable_cores())
    options.show(evaluation, bundle, report, as_json=as_json)

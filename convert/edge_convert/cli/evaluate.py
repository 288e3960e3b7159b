"""``edge-convert evaluate``"""

from pathlib import Path
from typing import Annotated

import typer

from edge_agent.cli import options as shared
from edge_convert.cli import options

app = typer.Typer(add_completion=False)


@app.command()
def evaluate(
    bundle: Annotated[Path, typer.Argument(help="The model bundle.")],
    manifest: Annotated[Path, typer.Argument(help="Records that it was not trained on.")],
    sample_rate: shared.SampleRate = None,
    channels: shared.Channels = None,
    temperatures: shared.Temperatures = None,
    as_json: shared.Json = False,
    report: options.Report = None,
) -> None:
    """Score a bundle's int8 model on labelled recordings."""
    from edge_agent.inference.bundle import load_bundle
    from edge_convert import evaluating

    selection = shared.selection(sample_rate, channels, temperatures)
    evaluation = evaluating.evaluate(load_bundle(bundle), manifest, selection)
    options.show(evaluation, bundle, report, as_json=as_json)

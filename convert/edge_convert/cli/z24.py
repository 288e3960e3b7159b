"""``edge-convert z24``"""

from pathlib import Path
from typing import Annotated

import typer

from edge_agent.cli import options

app = typer.Typer(add_completion=False)


@app.command()
def z24(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where Z24 is unpacked.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Where to write.", show_default="DIR"),
    ] = None,
) -> None:
    """Write manifests for your own copy of the Z24 bridge data."""
    from edge_convert.z24 import write_manifests

    written = write_manifests(folder, out or folder)
    for path, rows in written.rows.items():
        print(f"Wrote {path} ({rows:,} records)")
    options.finish(written.notes, written.problems)

"""``edge-convert edgetpu``"""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False)


@app.command()
def edgetpu(
    bundle: Annotated[Path, typer.Argument(help="The model bundle.")],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="BUNDLE", help="Write here, not over the bundle."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only check operations and size; compile nothing.")
    ] = False,
    compiled: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add a model that was compiled elsewhere.")
    ] = None,
) -> None:
    """Compile a bundle's model for the Coral Edge TPU, and add it to the bundle."""
    from edge_agent.errors import UserError
    from edge_agent.inference.bundle import check_replaceable, load_bundle, save_bundle
    from edge_convert.edgetpu import assess, run_compiler, with_compiled

    loaded = load_bundle(bundle)
    check_replaceable(out or bundle)
    fit = assess(loaded.model)
    print(fit, flush=True)
    if not fit.on_chip:
        raise UserError(f"none of {bundle} would run on the Edge TPU: {fit.obstacle}")
    if check:
        return
    if compiled:
        model = compiled.read_bytes()
    else:
        model, account = run_compiler(loaded.model)
        print(account)
    save_bundle(with_compiled(loaded, model), out or bundle)
    print(f"Wrote {out or bundle}")

"""Options that training and exporting share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edge_agent.errors import UserError

if TYPE_CHECKING:
    from edge_convert.evaluation import Evaluation

Window = Annotated[float | None, typer.Option(metavar="SECONDS", help="The length of a window.")]
Band = Annotated[str | None, typer.Option(metavar="LO:HI", help="The frequencies to use, in Hz.")]
Healthy = Annotated[
    str | None, typer.Option(metavar="LABEL", help="The undamaged label, where it is not obvious.")
]
Trigger = Annotated[
    str, typer.Option(metavar="auto|none|LEVEL", help="The least peak of a hammer blow.")
]


def _html(path: Path | None) -> Path | None:
    if path and path.suffix.lower() != ".html":
        raise UserError(f"--report is {path}; give a name that ends in .html")
    return path


Report = Annotated[
    Path | None,
    typer.Option(metavar="OUT.html", callback=_html, help="Also write a report, with plots."),
]


def show(evaluation: "Evaluation", bundle: Path, report: Path | None, *, as_json: bool) -> None:
    """Print an evaluation, and write its report if one is asked for."""
    from edge_convert.summary import as_text

    print(evaluation.model_dump_json() if as_json else as_text(evaluation))
    if report:
        from edge_convert.report import write_report

        write_report(evaluation, bundle.name, report)


def parse_window(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise UserError(f"--window is {seconds:g}; give a length in seconds, above 0")
    return seconds


def parse_band(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low_hz, high_hz = map(float, text.split(":"))
    except ValueError:
        low_hz = high_hz = 0
    if not 0 <= low_hz < high_hz < math.inf:
        raise UserError(f"--band is {text!r}; give it in Hz with the lower first, such as 2:30")
    return low_hz, high_hz


def parse_trigger(text: str) -> float | Literal["auto", "none"]:
    if text.lower() == "auto":
        return "auto"
    if text.lower() == "none":
        return "none"
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UserError(f"--trigger is {text!r}; give auto, none or a level such as 0.01")


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    height, _, width = text.lower().partition("x")
    if not (height.isdecimal() and width.isdecimal()):
        raise UserError(f"--image-size is {text!r}; give height and width, such as 288x432")
    return int(height), int(width)

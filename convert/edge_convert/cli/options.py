"""Options that training and exporting share."""

import math
from typing import Annotated, Literal

import typer

from edge_agent.errors import UserError

Window = Annotated[float | None, typer.Option(metavar="SECONDS", help="The length of a window.")]
Band = Annotated[str | None, typer.Option(metavar="LO:HI", help="The frequencies to use, in Hz.")]
Healthy = Annotated[
    str | None, typer.Option(metavar="LABEL", help="The undamaged label, where it is not obvious.")
]
Trigger = Annotated[
    str, typer.Option(metavar="auto|none|LEVEL", help="The least peak of a hammer blow.")
]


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

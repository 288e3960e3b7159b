"""What the lines above a table say of its rate and its start."""

import re
from collections.abc import Sequence

from edge_agent.recordings.dates import has_date, is_stamp
from edge_agent.recordings.text.cells import number
from edge_agent.recordings.units import seconds_per

_VALUE = r'\s*(?:[\[(](\w+)[\])])?[-\s:=,;|"]*(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)[\s,;"]*([a-zµ/]*)'
_RATE = re.compile(
    r"(?<![a-z])(?:(?:sampl(?:e|ing)|scan|data|output|acquisition)[ _]?(?:rate|freq\w*?)"
    r"|abtastrate|fs|^[#\s]*rate)(?:_hz)?" + _VALUE,
    re.IGNORECASE,
)
_STEP = re.compile(
    r"(?<![a-z])(?:dt|delta[ _]?t|time[ _]?step|sampl(?:e|ing)[ _]?(?:interval|period))" + _VALUE,
    re.IGNORECASE,
)
_START = re.compile(
    r'[#%\s"]*(?:(?:(?:recording[ _]?)?start(?:ed)?(?:[ _]?(?:date|time|at))*|date(?:[ _/]?time)?'
    r'|time|t0)(?:\s*\(utc\))?[\s:=,;|"]+)?(.*?)[\s,;|"]*',
    re.IGNORECASE,
)


def stated_rate_hz(lines: Sequence[str], decimal: str = ".") -> float | None:
    """In 25,600 Hz the mark groups thousands, unless it is the table's ``decimal`` mark."""
    for line in lines:
        match = _RATE.search(line) or _STEP.search(line)
        if not match:
            continue
        grouped = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", match[2]) and decimal not in match[2]
        unit = (match[1] or match[3]).lower()
        value = number(match[2].replace(",", "."), ".")
        if not value:
            continue
        if match.re is _STEP:
            return float(f"{1 / (value * (seconds_per(unit) or 1)):.12g}")
        return round(value * (1000 if unit in ("khz", "ks/s") or grouped else 1), 9)
    return None


def stated_start(lines: Sequence[str]) -> str:
    """The start's date and time as written, or nothing. A line that says "start" wins."""
    lines = sorted(
        (line for line in lines if len(line) < 200), key=lambda x: "start" not in x.lower()
    )
    stamps = [
        match[1] for line in lines if (match := _START.fullmatch(line)) and is_stamp(match[1])
    ]
    dated = [stamp for stamp in stamps if has_date(stamp)]
    clocks = [stamp for stamp in stamps if not has_date(stamp)]
    if dated and ":" not in dated[0] and clocks:
        return f"{dated[0]} {clocks[0]}"
    return dated[0] if dated else ""

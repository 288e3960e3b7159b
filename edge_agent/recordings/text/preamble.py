"""What the lines above a table say of its rate, its start, its length and its dates."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from edge_agent.recordings.dates import has_date, has_zone, is_stamp, named_offset_s
from edge_agent.recordings.rates import rate_of_step, rates_agree
from edge_agent.recordings.units import is_unit, seconds_per

_VALUE = (
    r'\s*(?:[\[(]([\w/]+)[\])])?[-\s:=,;|"]*(\d++(?:[.,]\d++)?+(?:e[-+]?\d++)?+)'
    # It is no plain number if more digits follow, as in 1/100, 1 000 or 00:00:10.
    r'(?![./:]\d| \d{3}\b|\))([\s,;"]*)((?:[a-zµ/]++(?: per \w+)?+(?!\s*[:=]))?)'
)
_PER_SECOND = re.compile(r"(k?)(?:hz|hertz|sps|sa|samples|[a-z]*(?:/| per )s(?:ec|econd)?|)")
_RATE = re.compile(
    r"(?<![a-z])(?:(?:sampl(?:e|ing)|scan|data|output|acquisition)[ _]?(?:rate|freq\w*?)"
    r"|abtastrate|fs|^[#\s]*rate)(?:_hz)?" + _VALUE,
    re.IGNORECASE,
)
_STEP = re.compile(
    r"(?<![a-z])(?:dt|delta[ _]?t|time[ _]?step|sampl(?:e|ing)[ _]?(?:interval|period)(?:_s)?)"
    + _VALUE,
    re.IGNORECASE,
)
_START = re.compile(
    r'[#%;\s"]*(?:(?:(?:recording[ _]?)?start(?:ed)?(?:[ _]?(?:date|time|at))*'
    r"|(?:test )?date(?:[ _/]?time)?"
    r'|time|t0)(?:\s*[\[(]((?:utc|gmt)[-+:\d]*)[\])])?[\s:=,;|"]+)?(.*?)[\s,;|"]*',
    re.IGNORECASE,
)
_ROWS = re.compile(
    r"(?<![a-z])(?:npts|ndata|maxlines"
    r"|(?:number of|num\.?|no\.? of|total) ?(?:samples|(?:data )?points))"
    r'[\s:=,;"]+(\d+)(?![\d.]|,\d)',
    re.IGNORECASE,
)


def _rates_hz(line: str, decimal: str) -> Iterator[float]:
    for match in (*_RATE.finditer(line), *_STEP.finditer(line)):
        value, unit = float(match[2].replace(",", ".")), (match[1] or match[4]).lower()
        # A word in the next cell need not be a unit at all.
        if not (match[1] or is_unit(unit)) and match[3].strip() and not _PER_SECOND.fullmatch(unit):
            unit = ""
        grouped = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", match[2]) and decimal not in match[2]
        if not value or (grouped and not unit):
            continue
        # Some loggers say "sample rate: 10 ms".
        if seconds_per(unit) or (match.re is _STEP and not unit):
            yield rate_of_step(value * (seconds_per(unit) or 1))
        # Any other unit shows it to be something else, as in "FS: 2 g" or "Data rate: 9600 bps".
        elif match.re is _RATE and (counted := _PER_SECOND.fullmatch(unit)):
            yield round(value * (1000 if counted[1] else 1) * (1000 if grouped else 1), 9)


def stated_rates_hz(lines: Sequence[str], decimal: str = ".") -> list[float]:
    """Those that differ. In 25,600 Hz the mark groups thousands, unless it is ``decimal``."""
    found: list[float] = []
    for rate_hz in (each for line in lines for each in _rates_hz(line[:1000], decimal)):
        found += [rate_hz] * (not any(rates_agree(rate_hz, each) for each in found[:20]))
    return found


def stated_start(lines: Sequence[str]) -> str:
    """The start's date and time as written, or nothing. A line that says "start" wins."""
    lines = sorted(
        (x.replace('"', "") for x in lines if len(x) < 200), key=lambda x: "start" not in x.lower()
    )
    matches = [m for line in lines if (m := _START.fullmatch(line)) and is_stamp(m[2])]
    stamps = [
        m[2] + f" {m[1]}" * bool(m[1] and ":" in m[2] and not has_zone(m[2])) for m in matches
    ]
    dated = [stamp for stamp in stamps if has_date(stamp)]
    clocks = [stamp for stamp in stamps if not has_date(stamp)]
    if dated and ":" not in dated[0] and clocks:
        return f"{dated[0]} {clocks[0]}"
    return dated[0] if dated else ""


def stated_zone(lines: Sequence[str]) -> tuple[str, int | None]:
    """The IANA name, or else the seconds ahead of UTC, from a line such as "Time zone: UTC+2"."""
    pattern = r'(?i)[#%;\s"]*(?:time[ _]?zone|zeitzone|utc[ _]?offset)[\s:=,;|"]+(.*?)[\s,;|"]*'
    for words in (m[1] for line in lines if (m := re.fullmatch(pattern, line[:200]))):
        if re.fullmatch(r"\w+(/[-+\w]+)+", words):
            with suppress(ZoneInfoNotFoundError, OSError):
                return ZoneInfo(words).key, None
        # Windows names a zone after its winter offset, as in "(UTC+01:00) Berlin".
        elif not words.startswith("("):
            return "", named_offset_s(re.sub(r"^(?=[-+]\d\d?(:?\d\d)?$)", "UTC", words))
    return "", None


def stated_unit(lines: Sequence[str]) -> str:
    found = (re.fullmatch(r"(?i)\W*units?\s*[:=]\s*(\S+)\s*", line) for line in lines)
    return next((match[1] for match in found if match and is_unit(match[1])), "")


def stated_rows(lines: Sequence[str]) -> int | None:
    return next((int(match[1]) for line in lines if (match := _ROWS.search(line))), None)


def stated_date_order(lines: Sequence[str]) -> str | None:
    """From a pattern such as MM/DD/YY, in a line of its own or in a heading."""
    pattern = r"(?i)\b([dmy])\1*[-/.]([dm])\2*[-/.]([dmy])\3*\b"
    orders = ("".join(found).lower() for line in lines for found in re.findall(pattern, line))
    return next((order for order in orders if len({*order}) == 3), None)

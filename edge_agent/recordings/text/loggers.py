"""Text whose header has a fixed layout: Campbell's TOA5 and LabVIEW's LVM."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from edge_agent.recordings import dates
from edge_agent.recordings.recording import UnreadableError
from edge_agent.recordings.text.cells import decimal_mark, number, split
from edge_agent.recordings.text.header import Column, Header, find_header
from edge_agent.recordings.text.preamble import stated_rate_hz, stated_start
from edge_agent.recordings.units import split_label

_LVM_WORDS = re.compile(rb"\n([A-Za-z*][^\n]*)(?=\n)")


@dataclass(frozen=True)
class Dialect:
    """A file's layout, and what its header states."""

    format: str
    header: Header
    sample_rate_hz: float | None = None
    start: str = ""
    own_rates_hz: dict[int, float] = field(default_factory=dict)
    """By column, where channels differ in rate."""
    empty: frozenset[int] = frozenset()
    """Columns that are stated to hold nothing."""


def dialect_of(lines: Sequence[str]) -> Dialect:
    if lines[0].startswith("LabVIEW Measurement"):
        return _lvm(lines)
    if re.match(r'"?TOA5\b', lines[0]) and len(lines) > 4:
        # The fourth line says how each value was processed, and would pass for names.
        header = find_header([lines[0], lines[1], lines[2], "", *lines[4:]], heading_rows=(1, 2))
        columns = (replace(c, unit="") if c.unit in ("TS", "RN") else c for c in header.columns)
        return Dialect("TOA5", replace(header, columns=tuple(columns)))
    header = find_header(lines)
    rate_hz = stated_rate_hz(header.preamble, header.decimal)
    return Dialect("text", header, rate_hz, stated_start(header.preamble))


def _lvm(lines: Sequence[str]) -> Dialect:
    at = next((at for at, line in enumerate(lines) if line.startswith("X_Value")), None)
    if at is None:
        raise UnreadableError("is cut off inside its header")
    separator = lines[at][7:8] or "\t"
    fields = {cells[0]: cells[1:] for line in lines[:at] if (cells := split(line, separator))}
    names = split(lines[at], separator)
    rows = [split(line, separator) for line in lines[at + 1 : at + 41] if line.strip()]
    decimal = decimal_mark([cell for row in rows for cell in row] + fields.get("Delta_X", []))

    def stated(key: str, column: int) -> str:
        return "".join(fields.get(key, [])[column - 1 : column])

    channels = [i for i, name in enumerate(names) if name not in ("X_Value", "Comment")]
    if stated("X_Dimension", channels[0]) not in ("Time", ""):
        raise UnreadableError(f"is a function of {stated('X_Dimension', channels[0])}, not of time")
    empty = frozenset(i for i in channels if stated("Samples", i) == "0")
    steps_s = {i: number(stated("Delta_X", i), decimal) or 0 for i in channels if i not in empty}
    rates_hz = {i: float(f"{1 / step_s:.12g}") for i, step_s in steps_s.items() if step_s > 0}
    mixed = len({*rates_hz.values()}) > 1
    timed = any(row[0] for row in rows) and not mixed
    columns = [
        Column(name, name, stated("Y_Unit_Label", i) or split_label(name)[1], "number")
        if i in channels
        else Column(name, name, "s", "number" if timed and i == 0 else "text")
        for i, name in enumerate(names)
    ]
    # LabVIEW leaves the step at 1 s when it is given one sample at a time.
    unstated = mixed or (timed and stated("Samples", channels[0]) == "1")
    widths = {len(row) for row in rows[:-1] if not row[0][:1].isalpha()}
    width = widths.pop() if len(widths) == 1 and widths != {len(names)} else None
    first = channels[0]
    return Dialect(
        "LVM",
        Header(separator, decimal, tuple(columns), at + 1, (), None if mixed else width),
        None if unstated else next(iter(rates_hz.values()), None),
        f"{stated('Date', first)} {stated('Time', first)}".strip(),
        rates_hz if mixed else {},
        empty,
    )


def lvm_segments(
    pieces: Iterable[tuple[bytes, float]], dialect: Dialect
) -> Iterator[tuple[bytes, float, float | None]]:
    """Take out the headers between segments. A segment's first rows come with its start time."""
    first_s = dates.stamp_s(dialect.start)
    fields: dict[str, str] = {}
    for piece, done in pieces:
        for index, part in enumerate(_LVM_WORDS.split(b"\n" + piece)):
            if index % 2:
                key, value, *_ = [*split(part.decode("latin-1"), dialect.header.separator), ""]
                fields[key] = value
            elif part.strip():
                start_s = dates.stamp_s(f"{fields.get('Date')} {fields.get('Time')}") - first_s
                if not start_s > 0:
                    start_s = number(fields.get("X0", ""), dialect.header.decimal) or 0.0
                yield part[1:].removesuffix(b"\n") + b"\n", done, start_s if start_s > 0 else None
                fields.pop("Time", None)
                fields.pop("X0", None)

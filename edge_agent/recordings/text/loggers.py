"""What particular loggers state about their text, and where."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from edge_agent.quantities import VIBRATION
from edge_agent.recordings import dates
from edge_agent.recordings.clock import Column
from edge_agent.recordings.dataset import UnreadableError
from edge_agent.recordings.rates import rate_of_step
from edge_agent.recordings.selection import Selection
from edge_agent.recordings.text import preamble
from edge_agent.recordings.text.cells import decimal_mark, number, split
from edge_agent.recordings.text.header import Header, find_header
from edge_agent.recordings.units import is_unit, split_label

_LVM_WORDS = re.compile(rb"\n([A-Za-z*][^\n]*)(?=\n)")
_LABEL = r"([A-Za-z][\w.]*(?: [A-Za-z][\w.]*)?(?: ?[\[(][^\])\n]*[\])])?) ?[:=]"
_WRAPPED_CELL = re.compile(r'(?<![^,;\t\n])"[^"\n,;\t][^"\n]*(\n[^"\n]{0,80}){1,3}"(?=[,;\t\n])')
_WRAPPED_LINES = 200
_AXIS = re.compile(r"(?i)(a|acc\w*)?[ _]?[xyz]\d*")
_SENSOR_LOGGER_UNITS = {"accelerometer": "m/s²", "totalacceleration": "m/s²", "gyroscope": "rad/s"}
_SENSOR_LOGGER_UNITS |= {"magnetometer": "µT"}


@dataclass(frozen=True)
class Dialect:
    """A file's layout, and what its header states."""

    format: str
    header: Header
    start: str = ""
    rows: int | None = None
    date_order: str | None = None
    failed: tuple[float, ...] = ()
    """The numbers that stand for a failed reading."""
    empty: frozenset[str] = frozenset()
    """Channels that are stated to hold nothing."""
    chatter: str = ""
    """A pattern for what stands between the values of each row, and is read as a space."""
    untimed: str = ""
    """Why a stated rate was not taken."""


@dataclass(frozen=True)
class Body:
    """What is known of a table's rows."""

    dialect: Dialect
    above: Sequence[str]
    """The lines before them, which may come again among them."""
    stamps: tuple[int, ...] = ()
    """The columns that together hold a row's date and time. They are read as the first one."""
    order: str = "dmy"
    epoch_s: float | None = None
    """None if the stamps are only times of day."""
    unpadded: bool = False
    """Whether the stamps count milliseconds without leading zeros, so that 00.5 is 5 ms."""


def dialect_of(name: str, lines: Sequence[str], selection: Selection) -> Dialect:
    if lines[0].startswith("LabVIEW Measurement"):
        return _lvm(lines)
    if lines[0].startswith("HBM_CATMAN_DATAFILE"):
        return _catman(lines, selection)
    if re.match(r'"?TOA5\b', lines[0]):
        # The fourth line says how each value was processed, and would pass for names.
        header = find_header([*lines[:3], "", *lines[4:]], selection, (1, 2))
        columns = (replace(c, unit="") if c.unit in ("TS", "RN") else c for c in header.columns)
        return Dialect("TOA5", _with(header, columns), failed=(-7999, -2147483648))
    return _serial_log(lines, selection) or _general(name, lines, selection)


def _with(header: Header, columns: Iterable[Column]) -> Header:
    return replace(header, columns=tuple(columns))


def _general(name: str, lines: Sequence[str], selection: Selection) -> Dialect:
    header = find_header(_unwrapped(lines), selection)
    above, headings = header.preamble, [column.heading for column in header.columns]
    # Gulf Coast's loggers state the rate that was set, and their sensors run well off it.
    rates_hz = preamble.stated_rates_hz(
        () if lines[0].startswith(";Title") else above, header.decimal
    )
    rate_hz, untimed = rates_hz[0] if len(rates_hz) == 1 else None, ""
    if len(rates_hz) > 1:
        untimed = f"its header states both {rates_hz[0]:g} Hz and {rates_hz[1]:g} Hz"
    axes = [each for each in headings if len(headings) == 1 or _AXIS.fullmatch(each)]
    units = dict.fromkeys(axes, preamble.stated_unit(above)) | _listed_units(header)
    if headings[:2] == ["time", "seconds_elapsed"]:
        sensor = PurePath(name.rpartition(":")[2]).stem.lower()
        units = dict.fromkeys("xyz", _SENSOR_LOGGER_UNITS.get(sensor, ""))
    columns = (
        replace(each, unit=each.unit or units.get(each.heading, ""), sample_rate_hz=rate_hz)
        for each in header.columns
    )
    order = preamble.stated_date_order([*above, *headings, *(c.unit for c in header.columns)])
    start, rows = preamble.stated_start(above), preamble.stated_rows(above)
    return Dialect("text", _with(header, columns), start, rows, order, untimed=untimed)


def _unwrapped(lines: Sequence[str]) -> list[str]:
    """With a heading that is wrapped inside its cell on one line, and empty lines in its place."""
    top = "\n".join(lines[:_WRAPPED_LINES])
    while '"' in top and (match := _WRAPPED_CELL.search(top)):
        before, line_end, row = top[: match.start()].rpartition("\n")
        blanks, cell = "\n" * match[0].count("\n"), match[0].replace("\n", " ")
        top = f"{before}{line_end}{blanks}{row}{cell}{top[match.end() :]}"
    return [*top.split("\n"), *lines[_WRAPPED_LINES:]]


def _listed_units(header: Header) -> dict[str, str]:
    """MicroStrain's exports, among others, describe the channels in a table above the samples."""
    units: dict[str, str] = {}
    at = None
    for cells in (split(line, header.separator) for line in header.preamble):
        titles = [cell.lower() for cell in cells]
        if found := [title for title in ("unitsymbol", "unit", "units") if title in titles[1:]]:
            at = titles.index(found[0])
        elif re.fullmatch(r"\W*units?\W*", "".join(titles[:1])) and len(cells) == len(
            header.columns
        ):
            units |= {
                c.heading: unit for c, unit in zip(header.columns[1:], cells[1:], strict=True)
            }
        elif at is not None and at < len(cells):
            units[cells[0]] = cells[at]
    return units


def _catman(lines: Sequence[str], selection: Selection) -> Dialect:
    """Names and units follow the first block of lines, and then one remark to a line."""
    count = next((at for at, line in enumerate(lines) if line.startswith("MAXLINES")), None)
    if count is None:
        raise UnreadableError("is cut off inside its header")
    names_at = next(at for at in range(count + 1, len(lines)) if lines[at].strip())
    end = lines.index("", names_at + 2) if "" in lines[names_at + 2 : -1] else names_at + 2
    remarks = lines[names_at + 2 : end]
    blanked = [*lines[: names_at + 2], *[""] * len(remarks), *lines[end:]]
    header = find_header(blanked, selection, (names_at, names_at + 1))
    stated = {row[0][:2]: row for line in remarks if (row := split(line, header.separator))}
    steps = [*stated.get("dt", []), *[""] * len(header.columns)]
    # A channel may also be selected without the number of its input.
    columns = (
        replace(
            column,
            heading=re.sub(r" CH=\d+$", "", column.name),
            sample_rate_hz=next(iter(preamble.stated_rates_hz([step], header.decimal)), None),
        )
        for column, step in zip(header.columns, steps, strict=False)
    )
    start = preamble.stated_start(stated.get("T0", []))
    rows = preamble.stated_rows([lines[count]])
    return Dialect("catman", _with(header, columns), start, rows, failed=(-1e6,))


def _serial_log(lines: Sequence[str], selection: Selection) -> Dialect | None:
    """A serial monitor puts the time and an arrow before each line, and sketches label values."""
    sample = [line for line in lines[-24:-1] if line.strip()]
    labels = [tuple(re.findall(_LABEL + r" *[-+]?\d+(?![\d:-])", line[:1000])) for line in sample]
    stamped = sum(bool(re.match(r"[\d:.]+ -> |\[[-\d:. /]+\] ", line)) for line in sample)
    if 2 * max(stamped, sum(map(bool, labels))) <= len(sample):
        return None
    commonest = max(labels, key=labels.count)
    if any(len(each) == len(commonest) and each != commonest for each in labels):
        raise UnreadableError("its lines take turns among sensors; print each sample on one line")
    chatter = r"(?m)^\[|\] | -> |[,;|\t]" + rf"|\b{_LABEL}" * bool(commonest)
    # The stamp before the names, which the sketch prints once, is no name.
    named = (re.sub(r"^(\[.*?\]|[\d:.]+ ->)(?= +[A-Za-z][^:=]*$)", "stamp", line) for line in lines)
    header = find_header([re.sub(chatter, " ", line) for line in named], selection)
    columns = list(header.columns)
    values = [index for index, each in enumerate(columns) if each.kind == "number"]
    # Three axes may share the unit at the end of their line.
    shared = columns[values[-1]].unit if VIBRATION.conversion(columns[values[-1]].unit) else ""
    for index, label in zip(values, commonest * (len(commonest) == len(values)), strict=False):
        name, unit = split_label(label, selection.quantities)
        name = " ".join(word for word in name.split() if not is_unit(word) or word == name)
        columns[index] = Column(label, name or label, unit or columns[index].unit or shared)
    return Dialect("serial log", _with(replace(header, separator=" "), columns), chatter=chatter)


def _lvm(lines: Sequence[str]) -> Dialect:
    at = next((at for at, line in enumerate(lines) if line.startswith("X_Value")), None)
    if at is None:
        raise UnreadableError("is cut off inside its header")
    separator = lines[at][7:8] or "\t"
    fields = {cells[0]: cells[1:] for line in lines[:at] if (cells := split(line, separator))}
    names = split(lines[at], separator)
    rows = [split(line, separator) for line in lines[at + 1 : at + 41] if line.strip()]
    decimal = decimal_mark([cell for row in rows for cell in row] + fields.get("Delta_X", []))
    channels = [i for i, name in enumerate(names) if name not in ("X_Value", "Comment")]

    def stated(key: str, column: int) -> str:
        return "".join(fields.get(key, [])[column - 1 : column])

    def described(index: int, name: str) -> Column:
        channel = next((each for each in channels if each >= index), channels[0])
        step_s = number(stated("Delta_X", channel), decimal) or 0
        # LabVIEW leaves the step at 1 s when it is given one sample at a time.
        unstated = not step_s > 0 or (timed and stated("Samples", channel) == "1")
        rate_hz = None if unstated else rate_of_step(step_s)
        if index in channels:
            unit = stated("Y_Unit_Label", index) or split_label(name)[1]
            return Column(name, name, unit, "number", rate_hz)
        return Column(name, name, "s", "number" if timed and name == "X_Value" else "text", rate_hz)

    if stated("X_Dimension", channels[0]) not in ("Time", ""):
        raise UnreadableError(f"is a function of {stated('X_Dimension', channels[0])}, not of time")
    timed = any(row[0] for row in rows)
    columns = tuple(described(index, name) for index, name in enumerate(names))
    return Dialect(
        "LVM",
        Header(separator, decimal, columns, at + 1),
        f"{stated('Date', channels[0])} {stated('Time', channels[0])}".strip(),
        empty=frozenset(names[i] for i in channels if stated("Samples", i) == "0"),
    )


def lvm_segments(
    pieces: Iterable[tuple[bytes, float]], dialect: Dialect
) -> Iterator[tuple[bytes, float, float | None]]:
    """Take out the headers between segments. A segment's first rows come with its start time."""
    first_s, header = dates.stamp_s(dialect.start), dialect.header
    rates_hz = {column.sample_rate_hz for column in header.columns}
    fields: dict[str, str] = {}
    for piece, done in pieces:
        for index, part in enumerate(_LVM_WORDS.split(b"\n" + piece)):
            if index % 2:
                key, value, *_ = [*split(part.decode(), header.separator), ""]
                fields[key] = value
            elif part.strip():
                step_s = number(fields.pop("Delta_X", ""), header.decimal) or 0
                if step_s > 0 and None not in rates_hz and rate_of_step(step_s) not in rates_hz:
                    raise UnreadableError("its rate changes midway; split the file there")
                stamp = f"{fields.get('Date')} {fields.pop('Time', None)}"
                offset_s = number(fields.pop("X0", ""), header.decimal) or 0.0
                start_s = next(
                    (s for s in (dates.stamp_s(stamp) - first_s, offset_s) if s > 0), None
                )
                yield part[1:].removesuffix(b"\n") + b"\n", done, start_s

"""Finds the table in a text file: its separator, where the rows begin, and the columns' names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Literal

from edge_agent.recordings.clock import is_time_name
from edge_agent.recordings.dates import is_stamp
from edge_agent.recordings.recording import MAX_CHANNELS, UnreadableError
from edge_agent.recordings.text.cells import SEPARATORS, decimal_mark, number, split
from edge_agent.recordings.text.preamble import stated_rate_hz
from edge_agent.recordings.units import is_unit, split_label

Kind = Literal["number", "stamp", "text", "blank"]
MAX_PREAMBLE_LINES = 5000
_SAMPLE_ROWS = 24
_NO_TABLE = "has no rows of numbers; a recording has a row to a sample and a column to a channel"


@dataclass(frozen=True)
class Column:
    heading: str
    """As written, or the column's number from 0 if it has none."""
    name: str
    unit: str
    kind: Kind


@dataclass(frozen=True)
class Header:
    separator: str
    decimal: str
    columns: tuple[Column, ...]
    first_row: int
    """How many lines come before the first row of data."""
    preamble: tuple[str, ...]
    """Those lines, less the names and units."""
    cells: int | None
    """How many cells a row has, or None if that varies."""


def _kind(cell: str, decimal: str) -> Kind:
    value = number(cell, decimal)
    if value is None:
        return "stamp" if is_stamp(cell) else "text"
    return "number" if value == value or cell.lower().endswith("nan") else "blank"


def _separator(lines: Sequence[str], sample: Sequence[str]) -> str:
    """The first separator under which most rows hold numbers."""
    for separator in SEPARATORS:
        rows = [split(line, separator) for line in sample]
        fitting = [
            row
            for row in rows
            if len(row) > 1 and any(c and number(c, mark) is not None for c in row for mark in ".,")
        ]
        if 2 * len(fitting) <= len(rows) - 2 or not fitting or fitting[-1] not in rows[-6:]:
            continue
        if separator == "," and _commas_are_decimal(lines, sample):
            continue
        return separator
    return "\t"


def _commas_are_decimal(lines: Sequence[str], sample: Sequence[str]) -> bool:
    """Tell one column of ``0,25``, or several between spaces, from whole numbers between commas."""
    body = [line for line in sample if re.match(r"\s*[-+]?\d", line)]
    value = r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?"
    if not body or not all(re.fullmatch(rf"\s*{value}(\s+{value})*\s*", line) for line in body):
        return False
    titles = [line for line in lines[:200] if re.match(r"\s*[^-+\d\s]", line)]
    if titles and len(body[-1].split()) == 1:
        return "," not in titles[-1]
    return any(re.search(r",0\d|-0,|\d\s+[-+]?\d", line) for line in body)


def _column_kinds(rows: Sequence[Sequence[Kind]]) -> list[Kind]:
    kinds: list[Kind] = []
    for index in range(max(map(len, rows))):
        seen = Counter(row[index] for row in rows if index < len(row) and row[index] != "blank")
        kinds.append(seen.most_common(1)[0][0] if seen else "blank")
    return kinds


def _is_data(cells: Sequence[str], kinds: Sequence[Kind], decimal: str) -> bool:
    """A spoilt value such as ``#DIV/0!`` or ``1.2x`` does not make a row a header."""
    matches = 0
    for cell, kind in zip(cells, kinds, strict=False):
        if kind in ("number", "stamp"):
            own = _kind(cell, decimal)
            matches += own == kind
            if own not in (kind, "blank") and not re.search(r"\d[.,]\d|^#[A-Z/0]+[!?]$", cell):
                return False
    return matches > 0 and 2 * len(cells) > sum(kind != "blank" for kind in kinds)


def _first_row(
    lines: Sequence[str], separator: str, decimal: str, kinds: Sequence[Kind]
) -> int | None:
    """Where the data begins. A few rows of numbers with a new heading under them are preamble."""
    first, count = None, 0
    width = sum(kind != "blank" for kind in kinds)
    for index, line in enumerate(lines[:MAX_PREAMBLE_LINES]):
        cells = split(line, separator)
        if _is_data(cells, kinds, decimal):
            first, count = index if first is None else first, count + 1
            if count > _SAMPLE_ROWS:
                break
        elif first is not None and len(lines) - index > count + 2 and line not in lines[:first]:
            words = [cell for cell in cells if _kind(cell, decimal) == "text"]
            if len(words) >= width and not (width == 1 and line.startswith("#")):
                first, count = None, 0
    return first


def find_header(lines: Sequence[str], heading_rows: tuple[int, int] | None = None) -> Header:
    """Read the layout from a file's first lines. A format may fix those of names and units."""
    sample = [*islice(filter(_is_filled, reversed(lines)), _SAMPLE_ROWS)][::-1]
    separator = _separator(lines, sample)
    rows = [split(line, separator) for line in sample]
    if max(map(len, rows), default=0) > MAX_CHANNELS:
        raise UnreadableError(f"has over {MAX_CHANNELS} columns; write a row for each sample")
    decimal = decimal_mark([cell for row in rows for cell in row])
    typed = [(row, [_kind(cell, decimal) for cell in row]) for row in rows]
    # In a short file the sample holds header lines too, so the last rows set the pattern.
    numeric = [own for _, own in typed if "number" in own]
    kinds = _column_kinds(numeric[-max(3, len(numeric) // 4) :][::-1]) if numeric else []
    first = _first_row(lines, separator, decimal, kinds) if numeric else None
    if first is None:
        raise UnreadableError(_NO_TABLE)
    body = [each for each in typed[-(len(lines) - first) :] if _is_data(each[0], kinds, decimal)]
    first += _numbers_the_columns(split(lines[first], separator), [row for row, _ in body[1:]])
    kinds = _column_kinds([own for _, own in body])
    above = {
        index: _spaced_headings(line, kinds) if separator == " " else split(line, separator)
        for index, line in enumerate(lines[:first])
        if _is_filled(line)
    }
    names_at, units_at = heading_rows or _heading_rows(above, kinds)
    if len(body) < 2 and names_at < 0:
        raise UnreadableError(_NO_TABLE)
    columns = _columns(above.get(names_at, []), above.get(units_at, []), kinds)
    preamble = tuple(lines[index] for index in above if index not in (names_at, units_at))
    width, count = Counter(len(row) for row, _ in body).most_common(1)[0]
    # Some loggers leave the last cells out unless they have a comment or a slow channel to write.
    regular = count >= len(body) - 2 and all(each.kind == "text" for each in columns[width:])
    return Header(separator, decimal, columns, first, preamble, width if regular else None)


def _is_filled(line: str) -> bool:
    return bool(line.strip(' \t;,|"\0'))


def _numbers_the_columns(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes over unnamed columns."""
    cells = [cell for cell in first if cell]
    fractions = len(body) > 1 and all("." in "".join(row) for row in body)
    return fractions and len(first) > 1 and cells == [str(index) for index in range(len(cells))]


def _spaced_headings(line: str, kinds: Sequence[Kind]) -> list[str]:
    """Between spaces, a unit in brackets belongs to the name before it."""
    line = line.strip().lstrip("#% ")
    for pattern in (r'"[^"]*"|\S+(?: ?[\[(][^\])]*[\])])?', r"\S+(?: \S+)*", r"\S+"):
        cells = [cell.strip('"') for cell in re.findall(pattern, line)]
        # One name may stand over a date and a time.
        if len(cells) == len(kinds) - 1 and list(kinds[:2]) == ["stamp", "stamp"]:
            cells.insert(0, "date")
        if len(cells) == len(kinds):
            return cells
    return [line]


def _could_name(cells: Sequence[str], used: Sequence[int]) -> bool:
    """Whether there is a word for every column but perhaps an index, and not a mere setting."""
    named = [cells[index] for index in used if index < len(cells) and cells[index]]
    setting = stated_rate_hz([" ".join(cells)]) or cells[0].endswith(":") or ": " in cells[0]
    enough = len(named) >= max(1, len(used) - (not cells[0] or len(used) > 2))
    return enough and not (setting and len(used) <= 2)


def _holds_units(cells: Sequence[str], names: Sequence[str]) -> bool:
    pairs = [(name, cell) for name, cell in zip(names, cells, strict=False) if cell]
    known = [is_unit(cell) or bool(re.fullmatch(r"\[.*\]|\(.*\)", cell)) for _, cell in pairs]
    if any(is_time_name(split_label(cell)[0]) and not is_unit(cell) for cell in cells):
        return False
    timed = any(is_time_name(name) and is_unit(cell) for name, cell in pairs)
    return timed or 2 * sum(known) >= max(1, len(known))


def _heading_rows(above: dict[int, list[str]], kinds: Sequence[Kind]) -> tuple[int, int]:
    """The lines that hold the names and the units, or -1."""
    used = [index for index, kind in enumerate(kinds) if kind != "blank"]
    nearest = list(above)[:-7:-1]
    # Lines that describe the columns may lie under their names, but only those name the time.
    for at in nearest:
        titles = [split_label(cell)[0] for cell in above[at]]
        if _could_name(above[at], used) and any(is_time_name(t) and not is_unit(t) for t in titles):
            under = [each for each in nearest if each > at and _holds_units(above[each], above[at])]
            if len(used) > 2 or under or at == nearest[0]:
                return at, max(under, default=-1)
    for at, before in zip(nearest, [*nearest[1:], None], strict=False):
        names = [] if before is None else above[before]
        if before is not None and _could_name(names, used) and _holds_units(above[at], names):
            return before, at
        if _could_name(above[at], used):
            return at, -1
    return -1, -1


def _columns(
    names: Sequence[str], units: Sequence[str], kinds: Sequence[Kind]
) -> tuple[Column, ...]:
    columns = []
    for index, (heading, unit, kind) in enumerate(zip_longest(names, units, kinds)):
        # A trailing separator makes a column with neither a name nor values.
        kind = kind or "blank"
        kind = "text" if kind == "blank" and not heading else kind
        # pandas writes its index under an empty name.
        heading = "index" if index == 0 and heading == "" and kind == "number" else heading
        heading = (heading or "").lstrip("#% " if index == 0 else "") or str(index)
        name, own = split_label(heading)
        unit = own or re.sub(r"^[\[(](.*)[\])]$", r"\1", unit or "")
        columns.append(Column(heading, name, unit, kind))
    return tuple(columns)

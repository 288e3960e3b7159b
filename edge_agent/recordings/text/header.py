"""Finds the table in a text file: its separator, where the rows begin, and the columns' names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from edge_agent.recordings.clock import is_time_name
from edge_agent.recordings.dates import is_stamp
from edge_agent.recordings.recording import MAX_CHANNELS, UnreadableError
from edge_agent.recordings.text.cells import SEPARATORS, decimal_mark, number, split
from edge_agent.recordings.units import is_unit, split_label

Kind = Literal["number", "stamp", "text", "blank"]
_SAMPLE_ROWS = 40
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


def _is_data(row: Sequence[Kind], kinds: Sequence[Kind]) -> bool:
    pairs = list(zip(row, kinds, strict=False))
    return (
        2 * len(row) > sum(kind != "blank" for kind in kinds)
        and any(own == kind and kind in ("number", "stamp") for own, kind in pairs)
        and all(own in (kind, "blank") for own, kind in pairs if kind in ("number", "stamp"))
    )


def find_header(lines: Sequence[str], heading_rows: tuple[int, int] | None = None) -> Header:
    """Read the layout from a file's first lines. A format may fix those of names and units."""
    filled = [index for index, line in enumerate(lines) if line.strip(' \t;,|"\0')]
    sample = [lines[index] for index in filled[-_SAMPLE_ROWS:]]
    separator = _separator(lines, sample)
    rows = [split(line, separator) for line in sample]
    if max(map(len, rows), default=0) > MAX_CHANNELS:
        raise UnreadableError(f"has over {MAX_CHANNELS} columns; write a row for each sample")
    decimal = decimal_mark([cell for row in rows for cell in row])

    def kinds_of(cells: Sequence[str]) -> list[Kind]:
        return [_kind(cell, decimal) for cell in cells]

    # In a short file the sample holds header lines too, so the last rows set the pattern.
    numeric = [kinds for kinds in map(kinds_of, rows) if "number" in kinds]
    if not numeric:
        raise UnreadableError(_NO_TABLE)
    kinds = _column_kinds(numeric[-max(3, len(numeric) // 4) :][::-1])
    first, misses = None, 0
    for index in filled:
        if _is_data(kinds_of(split(lines[index], separator)), kinds):
            first = index if first is None else first
            misses -= 1
            if misses < -12:
                break
        elif first is not None and _restarts(lines, filled, index, first, separator):
            first, misses = None, 0
    if first is None:
        raise UnreadableError(_NO_TABLE)
    body = [split(lines[index], separator) for index in filled if index >= first][:1] + [
        row for row in rows if _is_data(kinds_of(row), kinds)
    ]
    if _numbers_the_columns(body):
        first += 1
        body.pop(0)
    kinds = _column_kinds([kinds_of(row) for row in body])
    above = {index: split(lines[index], separator) for index in filled if index < first}
    if separator == " ":
        above = {index: _spaced_headings(lines[index], len(kinds)) for index in above}
    names_at, units_at = heading_rows or _heading_rows(above, kinds)
    columns = _columns(above.get(names_at, []), above.get(units_at, []), kinds)
    widths = {len(row) for row in body[:-1] or body}
    preamble = tuple(lines[index] for index in above if index not in (names_at, units_at))
    return Header(
        separator, decimal, columns, first, preamble, widths.pop() if len(widths) == 1 else None
    )


def _restarts(
    lines: Sequence[str], filled: Sequence[int], index: int, first: int, separator: str
) -> bool:
    """Whether a line of words shows that the few numeric lines above it were still header."""
    cells = [cell for cell in split(lines[index], separator) if cell]
    words = all(_kind(cell, ".") == _kind(cell, ",") == "text" for cell in cells)
    return words and filled[-1] - index > index - first


def _numbers_the_columns(body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes over unnamed columns."""
    cells = [cell for cell in body[0] if cell]
    fractions = all(any("." in cell for cell in row) for row in body[1:] if row != body[0])
    return len(body) > 2 and fractions and cells == [str(index) for index in range(len(cells))]


def _spaced_headings(line: str, width: int) -> list[str]:
    """Between spaces, a unit in brackets belongs to the name before it."""
    line = line.strip().lstrip("#% ")
    for pattern in (r"\S+", r'"[^"]*"|\S+(?: ?[\[(][^\])]*[\])])?', r"\S+(?: \S+)*"):
        if len(cells := re.findall(pattern, line)) == width:
            return [cell.strip('"') for cell in cells]
    return [line]


def _heading_rows(above: dict[int, list[str]], kinds: Sequence[Kind]) -> tuple[int, int]:
    """The lines that hold the names and the units, or -1."""
    used = [index for index, kind in enumerate(kinds) if kind != "blank"]

    def cells(at: int) -> list[str]:
        return [above[at][index] for index in used if index < len(above[at]) and above[at][index]]

    def could_name(at: int) -> bool:
        found = cells(at)
        setting = len(used) < 3 and bool(found and re.search(r"[:=]($|\s*\d)", found[0]))
        setting |= (
            len(used) == 2 and len(found) == 2 and bool(re.search("rate|freq", found[0], re.I))
        )
        return (
            len(found)
            >= max(min(2, len(used)), len(used) - 1) - (at == max(above) and not above[at][0])
            and not setting
        )

    def holds_units(at: int) -> bool:
        known = [bool(is_unit(cell) or re.fullmatch(r"\[.*\]", cell)) for cell in cells(at)]
        return any(known) and not any(is_time_name(c) and not is_unit(c) for c in cells(at))

    nearest = list(above)[:-6:-1]
    candidates = [at for at in nearest if could_name(at)]
    for at in nearest:
        before = [each for each in candidates if each < at]
        if (
            holds_units(at)
            and before
            and not any(
                each > at and not holds_units(each) and len(set(cells(each))) == len(used)
                for each in candidates
            )
        ):
            sure = all(map(is_unit, cells(at))) or any(
                is_time_name(split_label(name)[0]) and is_unit(unit)
                for name, unit in zip(above[before[0]], above[at], strict=False)
            )
            if sure or 2 * sum(map(is_unit, cells(at))) >= len(cells(at)):
                return before[0], at
    return (candidates[0] if candidates else -1), -1


def _columns(
    names: Sequence[str], units: Sequence[str], kinds: Sequence[Kind]
) -> tuple[Column, ...]:
    columns = []
    for index, kind in enumerate(kinds):
        heading = names[index] if index < len(names) else ""
        heading = heading.lstrip("#% ") if index == 0 else heading
        if not heading and kind == "blank":
            kind = "text"
        name, unit = split_label(heading or str(index))
        if index < len(units) and units[index]:
            unit = re.sub(r"^[\[(](.*)[\])]$", r"\1", units[index])
        columns.append(Column(heading or name, name, unit, kind))
    return tuple(columns)

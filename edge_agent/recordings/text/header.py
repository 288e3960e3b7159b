"""Finds the table in a text file: its separator, where the rows begin, and the columns' names."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest

from edge_agent.quantities import conversion
from edge_agent.recordings.clock import Column, Kind
from edge_agent.recordings.dataset import UnreadableError, check_width
from edge_agent.recordings.selection import Selection
from edge_agent.recordings.text.cells import (
    SEPARATORS,
    WORDS,
    decimal_mark,
    kind_of,
    split,
    unit_of,
)
from edge_agent.recordings.text.headings import (
    columns_of,
    heading_rows,
    holds_units,
    lined_up,
    misfit,
)
from edge_agent.recordings.units import is_unit

MAX_PREAMBLE_LINES = 5000
_SAMPLE_ROWS = 24
_HEADING_LINES = 64
_NO_TABLE = "has no rows of numbers; a recording has a row to a sample and a column to a channel"


@dataclass(frozen=True)
class Header:
    separator: str
    decimal: str
    columns: tuple[Column, ...]
    first_row: int
    """How many lines come before the first row of data."""
    preamble: tuple[str, ...] = ()
    """Those lines, less the names and units."""
    cells: int | None = None
    """How many cells a row has, or None if that varies."""
    sample: Sequence[Sequence[str]] = ()
    """Some of the rows."""
    suffixes: dict[int, str] = field(default_factory=dict)
    """By column, the unit that is written in each cell."""
    misfit: str = ""
    """Why the names do not match the rows, if they do not."""


def named_header(
    lines: Sequence[str], is_header: Callable[[list[str]], bool], selection: Selection
) -> Header | None:
    """For a table that is known by its headings, and may hold no numbers."""
    for at, line in enumerate(lines[:200]):
        for separator in SEPARATORS:
            # A line with another separator is not one cell, and its spaces lie inside the cells.
            parted = (separator == " " or separator not in line) and re.search(r"[;,|\t]", line)
            if not parted and is_header(names := split(line, separator)):
                under = split("".join(lines[at + 1 : at + 2]), separator)
                words = all(kind_of(cell, ".") in WORDS for cell in under)
                has_units = words and holds_units(under, names)
                columns = columns_of(names, under * has_units, ["text"] * len(names), selection)
                return Header(separator, ".", columns, at + 1 + has_units, tuple(lines[:at]))
    return None


def find_header(
    lines: Sequence[str], selection: Selection, fixed_rows: tuple[int, int] | None = None
) -> Header:
    """For a table that is known by its numbers. A format may fix the lines of names and units."""
    sample = [*islice(filter(_is_filled, reversed(lines)), _SAMPLE_ROWS)][::-1]
    separator = _separator(lines, sample)
    rows = [split(line, separator) for line in sample]
    check_width(max(map(len, rows), default=0) - 1)
    decimal = decimal_mark([cell for row in rows for cell in row[:64]])
    typed = [(row, [kind_of(cell, decimal) for cell in row]) for row in rows]
    # In a short file the sample holds header lines too, so the last rows set the pattern.
    numeric = [own for _, own in typed if "number" in own]
    kinds = _column_kinds(numeric[-max(3, len(numeric) // 4) :][::-1]) if numeric else []
    first = _first_row(lines, separator, decimal, kinds) if numeric else None
    if first is None:
        raise UnreadableError(_NO_TABLE)
    typed = [each for each in typed[first - len(lines) :] if _is_data(each[0], kinds, decimal)]
    body, kinds = [row for row, _ in typed], _column_kinds([own for _, own in typed])
    first += _numbers_the_columns(split(lines[first], separator), body[1:])
    near = [at for at in range(first) if _is_filled(lines[at])][-_HEADING_LINES:]
    above = {at: lined_up(lines[at], separator, kinds) for at in reversed(near)}
    names_at, units_at = fixed_rows or heading_rows(above, kinds)
    if len(body) < 2 and names_at < 0:
        raise UnreadableError(_NO_TABLE)
    names, units = above.get(names_at, []), above.get(units_at, [])
    columns = columns_of(names, units, kinds, selection)
    width, count = Counter(map(len, body)).most_common(1)[0]
    # Some loggers leave the last cells out unless they have a comment or a slow channel to write.
    regular = count >= len(body) - 2 and all(each.kind == "text" for each in columns[width:])
    regular &= not any(names[width:])
    preamble = [x for at, x in enumerate(lines[:first]) if at not in (names_at, units_at)]
    header = Header(
        separator, decimal, columns, first, tuple(preamble), width if regular else None, body
    )
    widths = {len(split(line, separator)) for line in (lines[first:] if len(names) > width else ())}
    words = ""
    if unfit := misfit(names, [*above.values()][:2], widths | {*map(len, body)}):
        words = f"its header names {len([*filter(None, unfit)])} columns but its rows have {width}"
    elif (
        separator == ","
        and not names
        and re.fullmatch(r"[-\d, ]*,0\d[-\d, ]*", " ".join(map(",".join, body)))
    ):
        words = "its commas mark both decimals and columns"
    return _with_units_in_cells(replace(header, misfit=words))


def _is_filled(line: str) -> bool:
    return bool(line.strip(' \t;,|"\0'))


def _separator(lines: Sequence[str], sample: Sequence[str]) -> str:
    """The first separator under which most rows hold numbers."""
    for separator in (each for each in SEPARATORS if each in "".join(sample)):
        fits = [
            len(row := split(line, separator)) > 1
            and any(cell and kind_of(cell, mark) == "number" for cell in row for mark in ".,")
            for line in sample
        ]
        # In a file that has only begun, most of the lines are its header.
        begun = fits[-2:] == [True, True] and len(fits) < _SAMPLE_ROWS and separator != " "
        likely = begun or (2 * sum(fits) > len(fits) - 2 and any(fits[-6:]))
        if likely and not (separator == "," and _commas_are_decimal(lines, sample)):
            return separator
    return "\t"


def _commas_are_decimal(lines: Sequence[str], sample: Sequence[str]) -> bool:
    """Tell one column of ``0,25``, or several between spaces, from whole numbers between commas."""
    body = [line for line in sample if re.match(r"\s*[-+]?\d", line)]
    value = r"(?:[-+]?\d+(,\d+([eE][-+]?\d+)?)?|[-\d./]+ +[\d:]+:\d\d(,\d+)?)"
    if not body or not all(re.fullmatch(rf"\s*{value}(\s+{value})*\s*", line) for line in body):
        return False
    titles = [line for line in lines[:200] if re.match(r"\s*[^-+\d\s]", line)]
    if titles and len(split(body[-1], ",")) == 2:
        return "," not in titles[-1]
    return any(re.search(r",0\d|-0,|,\d+\s+[-+]?\d", line) for line in body)


def _column_kinds(rows: Sequence[Sequence[Kind]]) -> list[Kind]:
    counts = (
        Counter(kind for kind in column if kind and kind != "blank")
        for column in zip_longest(*rows)
    )
    return [seen.most_common(1)[0][0] if seen else "blank" for seen in counts]


def _is_data(cells: Sequence[str], kinds: Sequence[Kind], decimal: str) -> bool:
    """A spoilt value such as ``#DIV/0!`` or ``1.2x`` does not make a row a header."""
    matches = 0
    for cell, kind in zip(cells[:64], kinds, strict=False):
        if kind not in WORDS:
            own = kind_of(cell, decimal)
            matches += own == kind
            if own not in (kind, "blank") and not re.search(r"\d[.,]\d|^#[A-Z/0]+[!?]$", cell):
                return False
    return matches > 0 and 2 * len(cells) > sum(kind != "blank" for kind in kinds)


def _first_row(
    lines: Sequence[str], separator: str, decimal: str, kinds: Sequence[Kind]
) -> int | None:
    """Where the data begins. A few rows of numbers with a new heading under them are preamble."""
    first, count = None, 0
    width = sum(kind not in WORDS for kind in kinds)
    for index, line in enumerate(lines[:MAX_PREAMBLE_LINES]):
        if _is_data(cells := split(line, separator), kinds, decimal):
            first, count = index if first is None else first, count + 1
            if count > _SAMPLE_ROWS:
                break
        elif first is not None and len(lines) - index > count + 2 and line not in lines[:first]:
            words = {cell for cell in cells if kind_of(cell, decimal) == "text"}
            if len(words) >= width and not (width == 1 and line.startswith("#")):
                first, count = None, 0
    return first


def _numbers_the_columns(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes over unnamed columns."""
    cells = [cell for cell in first if cell]
    fractions = len(body) > 1 and all("." in "".join(row) for row in body)
    return fractions and len(first) > 1 and cells == [str(index) for index in range(len(cells))]


def _with_units_in_cells(header: Header) -> Header:
    """From cells such as ``0.25 g``, or from a column of its own that says only ``g``."""
    columns, suffixes = list(header.columns), {}
    cells = [[cell for cell in each if cell] for each in zip_longest(*header.sample)]
    for index, column in enumerate(columns[: len(cells)]):
        if column.kind != "number" or not cells[index]:
            continue
        unit = suffixes[index] = unit_of(cells[index][-1]) or unit_of(cells[index][0])
        following = {*next(iter(cells[index + 1 :]), ())}
        if not unit and len(following) == 1 and columns[index + 1].heading == str(index + 1):
            unit = next((word for word in following if is_unit(word)), "")
        if unit and column.unit and conversion(unit) != conversion(column.unit):
            raise UnreadableError(
                f"its column {column.heading!r} is in {column.unit} but its cells say {unit}; "
                "correct the header"
            )
        columns[index] = replace(column, unit=column.unit or unit)
    return replace(header, columns=tuple(columns), suffixes=suffixes)

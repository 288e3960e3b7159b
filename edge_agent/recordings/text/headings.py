"""Which of the lines above a table hold its names and units, and whether they match its rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile, zip_longest

from edge_agent.quantities import conversion
from edge_agent.recordings.clock import Column, Kind, is_time_name
from edge_agent.recordings.columns import labelled
from edge_agent.recordings.selection import Selection
from edge_agent.recordings.text.cells import WORDS, kind_of, split, unit_of
from edge_agent.recordings.text.preamble import stated_rates_hz
from edge_agent.recordings.units import is_unit, split_label

_COMMENT = re.compile(r"(?i)comments?|notes?|remarks?|events?|kommentar|")
_LEAD = re.compile(r"(?i)\W*(headers?|columns?|fields?|names?|channels?|units?)?\W*")
# Between spaces, a unit in brackets belongs to the name before it.
_SPACED = (r'"[^"]*"|[^\s,]+(?: ?[\[(][^\])]*[\])])?', r"\S+(?: \S+)*", r"\S+")


def _used(kinds: Sequence[Kind]) -> int:
    return max((index + 1 for index, kind in enumerate(kinds) if kind != "blank"), default=0)


def lined_up(line: str, separator: str, kinds: Sequence[Kind]) -> list[str]:
    """A line's cells, one for each column if that can be done."""
    splits = [] if separator == " " else [split(line, separator)]
    if not splits or len(splits[0]) == 1 < _used(kinds):
        splits += [[c.strip('"') for c in re.findall(p, line.lstrip("#%; "))] for p in _SPACED]
    for cells in splits:
        extra = len(cells) - cells[-1:].count("") - _used(kinds)
        if extra == 1 and len(cells) > len(kinds) and _LEAD.fullmatch(cells[0]):
            return cells[1:]
        # One name may stand over a date, a time and its AM.
        at = kinds.index("stamp") if ("stamp", "stamp") in pairwise(kinds) else None
        if at is not None and (extra == -1 or (extra == -2 and "text" in kinds[at + 2 : at + 3])):
            return [*cells[:at], *["date", "time", "AM"][: 1 - extra], *cells[at + 1 :]]
        if extra == 0:
            return cells
    return splits[0] if separator != " " or _names_a_time(splits[0]) else [line]


def _names_a_time(cells: Sequence[str]) -> bool:
    titles = (split_label(cell.lstrip("#%; "))[0] for cell in cells[:64])
    return any(is_time_name(title) and not is_unit(title) for title in titles)


def _could_name(cells: Sequence[str], kinds: Sequence[Kind]) -> bool:
    """Whether there is a name for every column but perhaps an index, and not a mere setting."""
    used = [index for index, kind in enumerate(kinds) if kind != "blank"]
    if len(cells) < _used(kinds):
        return False
    named = [cells[index] for index in used if cells[index]]
    setting = stated_rates_hz([" ".join(cells)]) or ": " in cells[0]
    values = sum(kind_of(cell, ".") != "text" and not unit_of(cell) for cell in named[:64])
    enough = len(named) >= max(1, len(used) - (not cells[0] or len(used) > 2))
    # Sensors may be named by numbers, but not under a word such as "Gain".
    valued = 2 * values >= len(named) and cells[0] not in ("0", "") and not _names_a_time(cells)
    alike = len({*named}) == 1 < len(used) or _repeats_a_unit(cells)
    valued |= cells[0].endswith(":")
    return enough and not (alike or valued or ((setting or values) and len(used) <= 2 and cells[0]))


def _repeats_a_unit(cells: Sequence[str]) -> bool:
    return any(count > 1 and cell and is_unit(cell) for cell, count in Counter(cells).items())


def holds_units(cells: Sequence[str], names: Sequence[str]) -> bool:
    pairs = [(name, cell) for name, cell in zip(names[:64], cells, strict=False) if cell]
    known = [is_unit(cell) or bool(re.fullmatch(r"\[.*\]|\(.*\)", cell)) for _, cell in pairs]
    timed = any(is_time_name(name) and is_unit(cell) for name, cell in pairs)
    likely = timed or 2 * sum(known) >= max(1, len(known))
    return _repeats_a_unit(cells) or (likely and not _names_a_time(cells))


def heading_rows(above: dict[int, list[str]], kinds: Sequence[Kind]) -> tuple[int, int]:
    """The lines that hold the names and the units, or -1. ``above`` has the nearest first."""
    lines = list(above)
    naming = [at for at in lines if _could_name(above[at], kinds)]
    # Lines that describe the columns may lie under their names, but only those name the time.
    for at in (at for at in naming if _names_a_time(above[at])):
        under = [each for each in lines if each > at and holds_units(above[each], above[at])]
        if _used(kinds) > 2 or under or at == lines[0]:
            return at, min(under, default=-1)
    block = [*takewhile(lambda at: len(above[at]) >= _used(kinds), lines)]
    for at in block:
        before = next((each for each in naming if each < at and each in block), None)
        if before is not None and holds_units(above[at], above[before]):
            return before, at
    return next((at for at in naming if at in lines[:6]), -1), -1


def misfit(
    names: Sequence[str], nearest: Sequence[Sequence[str]], widths: set[int]
) -> Sequence[str]:
    """The names, if the rows have another number of cells, so that some would be one place off."""
    if names:
        unfilled = names[max(widths) :] if len(names) not in widths else ()
        return () if all(map(_COMMENT.fullmatch, unfilled)) else names
    # A line of words that is too short is a title, unless it names a time or gives units.
    for cells in nearest:
        words = 1 < len(cells) < max(widths) and all(kind_of(c, ".") in WORDS for c in cells)
        if words and (_names_a_time(cells) or all(split_label(cell)[1] for cell in cells)):
            return cells
    return ()


def columns_of(
    names: Sequence[str], units: Sequence[str], kinds: Sequence[Kind], selection: Selection
) -> tuple[Column, ...]:
    columns = []
    for index, (heading, kind) in enumerate(zip_longest(names, kinds)):
        # A trailing separator makes a column with neither a name nor values.
        if (kind := kind or "blank") == "blank" and _COMMENT.fullmatch(heading or ""):
            kind = "text"
        # pandas writes its index under an empty name.
        heading = "index" if index == 0 and heading == "" and kind == "number" else heading
        heading = (heading or "").lstrip("#%; " if index == 0 else "") or str(index)
        unit = re.sub(r"^[\[(](.*)[\])]$", r"\1", "".join(units[index : index + 1]).lstrip("#; "))
        column = labelled(heading, selection, kind=kind)
        unit = column.unit or unit.strip("-")
        # What has the unit of a measurement is one, and words in it are reported as faults.
        measured = kind == "text" and conversion(unit).quantity
        columns.append(replace(column, unit=unit, kind="number" if measured else kind))
    return tuple(columns)

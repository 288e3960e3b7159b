"""Tables of frequencies that were identified elsewhere, with their times and temperatures.

A row holds a window's frequencies in any order, or one of them; rows of one time are one window.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_agent.detectors.baseline.observation import Observation
from edge_agent.errors import UserError
from edge_agent.offline.table_windows import Rows, windows_of
from edge_agent.quantities import TEMPERATURE, conversion
from edge_agent.recordings import Selection, dates
from edge_agent.recordings.clock import Column, is_spreadsheet_date, is_time_name
from edge_agent.recordings.opening import blamed
from edge_agent.recordings.table import Table, table_file, table_of
from edge_agent.recordings.text.cells import decimal_mark, number, split, unit_of
from edge_agent.recordings.text.header import Header, named_header
from edge_agent.recordings.units import seconds_per, split_label
from edge_agent.signals import Floats

_DATED_FROM_S = 6e8
"""The year 1989. No run of hours or seconds that is counted from 0 starts so late."""
_WORD = r"(?:(?:nat(?:ural)?|eigen|modal)?(?:f|fn|freq|freqs|frequency|frequencies))"
_FREQUENCY = re.compile(
    rf"(?:mode\d*)?(?:{_WORD}\d*(?:hz)?\d*|hz\d*)|mode\d+|{_WORD}mode\d+(?:hz)?"
)
_OF_A_MEASUREMENT = re.compile(r"std\w*|sigma|err|errors?|sampl\w*|rate|fs")
"""A word that makes a column tell how something was measured, and not what."""
_TEMPERATURE = re.compile(r".*temp.*|(?:t|tc)\d*c?|t(?:air|deck|amb\w*|mean)c?")
_REPORT = ["time", "kind", "site", "gateway"]
"""How the CSV of our own reports begins."""
_UNSTATED = Selection()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _is_about_measuring(name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return any(_OF_A_MEASUREMENT.fullmatch(word.lower()) for word in words)


def _is_time(name: str) -> bool:
    first_word = re.split(r"[\W_]", name.casefold())[0]
    lengths = ("hour", "hours", "day", "days", "start", "date", "time", "timestamp", "datetime")
    return is_time_name(name) or first_word in lengths


def _is_frequency(name: str, unit: str) -> bool:
    if unit:
        return unit.casefold() == "hz" and not _is_about_measuring(name)
    return bool(_FREQUENCY.fullmatch(_plain(name)))


def _header(path: Path, selection: Selection) -> tuple[Header, list[str]] | None:
    """The header of a table of frequencies and its first rows; None for any other file."""

    def is_header(cells: list[str]) -> bool:
        labels = [split_label(cell) for cell in cells[:500]]
        timed = selection.time_column or any(_is_time(name) for name, _ in labels)
        return cells[:4] == _REPORT or (
            bool(timed) and any(_is_frequency(*each) for each in labels)
        )

    try:
        with blamed(path):
            lines = table_file(path).head(1 << 15)[0][:220]
            header = named_header(lines, is_header, selection)
    except UserError:
        return None  # Whoever then reads it as a recording says what is wrong with it.
    return (header, lines[header.first_row :]) if header else None


def _is_report(columns: Sequence[Column]) -> bool:
    return [column.heading for column in columns[:4]] == _REPORT


def is_frequency_table(path: Path, selection: Selection = _UNSTATED) -> bool:
    """Whether a file is such a table and not a recording. Its rows must agree with its headings."""
    if not (found := _header(path, selection)):
        return False
    header, lines = found
    if _is_report(header.columns):
        return True
    rows = [split(line, header.separator) for line in lines[:20]]

    def values(index: int) -> Floats:
        """Of the cells that are filled; NaN for a word."""
        cells = [row[index] for row in rows if "".join(row[index : index + 1])]
        numbers = (number(each.removesuffix(unit_of(each)), decimal_mark(cells)) for each in cells)
        stamps_s = (np.fmin(dates.stamp_s(c, "dmy"), dates.stamp_s(c, "mdy")) for c in cells)
        return np.array([s if n is None else n for n, s in zip(numbers, stamps_s, strict=True)])

    clocks = {header.columns[i]: values(i) for i in _time_columns(header.columns, selection)[:2]}
    for column, times in clocks.items():
        # Recordings have columns such as F1 too, for floors or forces, but many rows to the second.
        days = not column.unit and is_spreadsheet_date("date", times[np.isfinite(times)])
        steps_s = np.diff(times) * (_seconds_per(column.name, column.unit) or 1)
        if column.name != "T" and not days and ((steps_s > 0) & (steps_s < 0.3)).any():
            return False
    modes = [values(i) for i, c in enumerate(header.columns) if _is_frequency(c.name, c.unit)]
    timed = not rows[1:] or any(map(len, clocks.values()))
    return timed and any(2 * np.isfinite(each).sum() >= len(each) for each in modes)


def _seconds_per(name: str, unit: str) -> float | None:
    """The unit of time in a heading such as ``time [h]``, ``time_h`` or ``hour``."""
    words = [unit, *re.split(r"[\W_]", name)]
    lengths = (seconds_per(re.sub(r"(?i)^(hour|day)$", r"\1s", word)) for word in words)
    return next(filter(None, lengths), None)


def _time_columns(columns: Sequence[Column], selection: Selection) -> list[int]:
    """The one that the user names comes first. A bare T beside another is a temperature."""
    named = [i for i, each in enumerate(columns) if each.is_called(selection.time_column or "\0")]
    names = {i: column.name for i, column in enumerate(columns) if _is_time(column.name)}
    return named or sorted(names, key=lambda i: (names[i].casefold() == "t", names[i] == "T"))


def _times_s(table: Table, selection: Selection) -> Floats:
    columns = _time_columns(table.columns, selection)
    column = next((i for i in columns if dates.has_date(table.texts(i)[0])), columns[0])
    if not dates.has_date(table.texts(column)[0]):
        times_s, described = table.times_s(column), table.columns[column]
        scale = _seconds_per(described.name, described.unit)
        steps = np.diff(np.unique(times_s))
        if scale is None and len(steps) and np.median(steps) < 10:
            raise UserError(
                f"{table.name}: the column '{described.heading}' has no unit; head it "
                "'time [h]' or 'time [s]', give --units, or write dates such as 2024-03-31 14:00"
            )
        # A count of days or of Unix time has already become UTC seconds.
        return times_s if times_s[0] > _DATED_FROM_S else times_s * (scale or 1)
    # The time of day may stand beside a bare date, under any heading.
    for clock in (
        (*columns, *range(len(table.columns))) if ":" not in table.texts(column)[0] else ()
    ):
        if (
            ":" in (first := table.texts(clock)[0])
            and dates.is_stamp(first)
            and not dates.has_date(first)
        ):
            stamps = zip(table.texts(column), table.texts(clock), strict=True)
            return replace(table, rows=[[" ".join(stamp)] for stamp in stamps]).times_s(0)
    return table.times_s(column)


def _thermometers(table: Table, selection: Selection, frequencies: list[int]) -> list[int]:
    if (names := selection.temperatures) is not None:
        for name in names:
            if table.find(name) is None:
                known = ", ".join(column.heading for column in table.columns)
                raise UserError(f"{table.name}: has no column '{name}'; it has {known}")
        return [index for name in names if (index := table.find(name)) is not None]
    return [
        index
        for index, column in enumerate(table.columns)
        if index not in frequencies
        and index != _time_columns(table.columns, selection)[0]
        and not _is_about_measuring(column.name)
        and (
            conversion(column.unit).quantity == TEMPERATURE
            or _TEMPERATURE.fullmatch(_plain(column.name))
            or re.match(r"t[ _-]", column.name.casefold())
        )
    ]


def _report(path: Path, selection: Selection) -> Table:
    """A report has a row for each message. The summaries with frequencies are its windows."""

    def wanted(column: Column) -> bool:
        return column.heading in _REPORT or column.heading.startswith(
            ("frequency_hz:", "temperature")
        )

    table = table_of(table_file(path), _REPORT, selection, wanted)
    modes = [i for i, each in enumerate(table.columns) if each.heading.startswith("frequency_hz:")]
    kept = [
        (row, line)
        for row, line in zip(table.rows, table.lines, strict=True)
        if row[1] == "summary" and any(row[index] for index in modes)
    ]
    if not kept:
        raise UserError(f"{path}: this report holds no frequencies; give the recordings instead")
    if len({(row[2], row[3]) for row, _ in kept}) > 1:
        raise UserError(f"{path}: this report covers several gateways; write one for each")
    # The plain temperature_c is only what the modes were judged at, where thermometers are named.
    named = any(each.heading.startswith("temperatures_c:") for each in table.columns)

    def renamed(column: Column) -> Column:
        group, _, name = column.heading.partition(":")
        unit = {"frequency_hz": "Hz", "temperatures_c": TEMPERATURE.unit}.get(group, "")
        hidden = group == "temperature_c" and named
        return Column(column.heading, "judged at" if hidden else name or group, unit)

    rows, lines = map(list, zip(*kept, strict=True))
    return replace(table, columns=tuple(map(renamed, table.columns)), rows=rows, lines=lines)


def _read(path: Path, selection: Selection) -> Rows:
    if not (found := _header(path, selection)):
        table_file(path)  # It says so if the file cannot be read at all.
        raise UserError(f"{path}: has no header with a time and frequencies, such as time,f1,f2")
    if _is_report(found[0].columns):
        table = _report(path, selection)
    else:
        headings = [c.heading for i, c in enumerate(found[0].columns) if c.heading != str(i)]
        table = table_of(table_file(path), headings, selection)
    stated = (
        replace(each, unit=next((u for n, u in selection.units if each.is_called(n)), each.unit))
        for each in table.columns
    )
    table = replace(table, columns=tuple(stated))
    columns = [i for i, each in enumerate(table.columns) if _is_frequency(each.name, each.unit)]
    if not columns or not _time_columns(table.columns, selection):
        raise UserError(
            f"{path}: has no column of times, or of frequencies headed f1, f2 and so on"
        )
    thermometers = _thermometers(table, selection, columns)
    return Rows(
        path,
        _times_s(table, selection),
        np.transpose([table.numbers(index) for index in columns]),
        {table.columns[index].name: table.numbers(index) for index in thermometers},
    )


def read_frequency_table(
    paths: Sequence[Path],
    selection: Selection = _UNSTATED,
    note: Callable[[str], None] = lambda words: None,
) -> list[tuple[float, Observation]]:
    """Each window's UTC time and what ``BaselineDetector.judge`` takes, in time order."""
    return windows_of([_read(path, selection) for path in paths], note)

"""Small tables that people type or export, such as manifests.

The separator, title lines, the header's letter case, empty rows, decimal commas and the spelling
of dates make no difference. Every error names the file and the line.
"""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.recordings import dates
from edge_agent.recordings.opening import blamed
from edge_agent.recordings.recording import UnreadableError, is_possible
from edge_agent.recordings.text.cells import SEPARATORS, decimal_mark, number, split
from edge_agent.recordings.text.containers import TextFile
from edge_agent.recordings.text.header import Column, find_header
from edge_agent.recordings.units import conversion, split_label
from edge_agent.signals import Floats

MAX_CHARACTERS = 64 << 20
_MAX_TITLE_LINES = 200


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Columns are found by name, whatever its case, spaces and underscores, or by number."""

    path: Path
    columns: tuple[Column, ...]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file, from 1."""

    def find(self, name: str) -> int | None:
        for index, column in enumerate(self.columns):
            if _key(name) in (_key(column.heading), _key(column.name)):
                return index
        return None

    def error(self, row: int, text: str) -> UserError:
        return UserError(f"{self.path}, line {self.lines[row]}: {text}")

    def texts(self, column: str | int) -> list[str]:
        """Empty for an empty cell, and throughout for a column that the table lacks."""
        index = self.find(column) if isinstance(column, str) else column
        return [row[index] if index is not None and index < len(row) else "" for row in self.rows]

    def numbers(self, column: str | int) -> Floats:
        """NaN for an empty cell. Accelerations come in g and temperatures in °C."""
        texts = self.texts(column)
        decimal = decimal_mark(texts[:1000])
        values = [number(text, decimal) for text in texts]
        index = self.find(column) if isinstance(column, str) else column
        if index is not None and None in values:
            row = values.index(None)
            raise self.error(row, f"{self.columns[index].name} is {texts[row]!r}; write a number")
        _, scale, offset = conversion("" if index is None else self.columns[index].unit)
        return np.array(values, np.float64) * scale + offset

    def times_s(self, column: str | int) -> Floats:
        """UTC seconds, from dates, Unix times or spreadsheet days. Every row must have one."""
        texts = self.texts(column)
        if not any(map(dates.has_date, texts[:20])):
            times_s = self.numbers(column)
            times_s = np.where(times_s > 1e11, times_s / 1000, times_s)
            if dates.is_spreadsheet_date("date", times_s):
                times_s = np.array(list(map(dates.spreadsheet_utc_s, times_s)))
        else:
            with blamed(self.path):
                day_first = dates.is_day_first(texts[0], texts, self.path.name)
            times_s = np.array(
                [dates.stamp_s(t, day_first) if dates.has_date(t) else np.nan for t in texts]
            )
        for row in np.flatnonzero(~is_possible(times_s))[:1]:
            raise self.error(row, f"{texts[row]!r} is no time; write it as 2024-03-31 14:00:00")
        return times_s


def read_table(path: Path, required: Sequence[str] = ()) -> Table:
    """The header is the first line with all the ``required`` names, or else that over numbers."""
    with blamed(path):
        text = ""
        for piece, _ in TextFile(path).pieces(1 << 20):
            text += piece
            if len(text) > MAX_CHARACTERS:
                raise UnreadableError(f"is over {MAX_CHARACTERS >> 20} MB; split the table")
        if not text.strip():
            raise UnreadableError("is empty")
        lines = text.split("\n")
        if required:
            separator, first, columns = _named_header(lines, required)
        else:
            header = find_header(lines[:2000])
            separator, first, columns = header.separator, header.first_row, header.columns
        if separator == " ":
            found = [(at, split(line, " ")) for at, line in enumerate(lines[first:], 1)]
        else:
            body = io.StringIO("\n".join(lines[first:]))
            reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
            found = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    headings = [column.heading for column in columns]
    kept = [
        (first + at, row)
        for at, row in found
        if any(row) and row != headings and not re.match(r"#(\s|$)", row[0])
    ]
    table = Table(path, columns, [row for _, row in kept], [line for line, _ in kept])
    if not kept:
        raise UserError(f"{path}: has no rows under its header")
    for index, row in enumerate(table.rows):
        if any(row[len(columns) :]):
            raise table.error(index, "has more cells than the header; quote any with a separator")
    return table


def _named_header(
    lines: Sequence[str], required: Sequence[str]
) -> tuple[str, int, tuple[Column, ...]]:
    for at, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            headings = split(line, separator)
            if {*map(_key, required)} <= {*map(_key, headings)}:
                columns = (Column(each, *split_label(each), "text") for each in headings)
                return separator, at + 1, tuple(columns)
    raise UnreadableError(f"has no header line with the columns {', '.join(required)}; add one")

"""Small tables that people type or export, such as manifests.

The separator, title lines, the header's letter case, empty rows, decimal commas and the spelling
of dates make no difference. Every error names the file and the line.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError, needs_extra
from edge_agent.quantities import conversion
from edge_agent.recordings import dates
from edge_agent.recordings.clock import Column
from edge_agent.recordings.dataset import UnreadableError, is_possible
from edge_agent.recordings.epochs import epoch_of
from edge_agent.recordings.opening import blamed
from edge_agent.recordings.selection import Selection
from edge_agent.recordings.text.cells import decimal_mark, number, split, unit_of
from edge_agent.recordings.text.files import TextFile, text_files
from edge_agent.recordings.text.header import Header, named_header
from edge_agent.recordings.text.preamble import stated_date_order
from edge_agent.recordings.units import seconds_per, split_label
from edge_agent.recordings.zones import LocalTimes
from edge_agent.signals import Floats

MAX_BYTES = 256 << 20
_NO_ROW = r"(?is)\s*(#(\s.*)?|```.*|(grand )?total|sum|mean|average)\s*"
_UNSTATED = Selection()


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Columns are found by name, whatever its case, spaces and underscores, or by number."""

    name: str
    columns: tuple[Column, ...]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file, from 1."""
    date_order: str | None = None
    timezone: str | None = None

    def find(self, name: str) -> int | None:
        for index, column in enumerate(self.columns):
            if _key(name) in (_key(column.heading), _key(column.name)):
                return index
        return None

    def _index(self, column: str | int) -> int | None:
        return self.find(column) if isinstance(column, str) else column

    def error(self, row: int, text: str) -> UserError:
        return UserError(f"{self.name}, line {self.lines[row]}: {text}")

    def texts(self, column: str | int) -> list[str]:
        """Empty for an empty cell, and throughout for a column that the table lacks."""
        index = self._index(column)
        return [row[index] if index is not None and index < len(row) else "" for row in self.rows]

    def numbers(self, column: str | int) -> Floats:
        """NaN for an empty cell. Accelerations come in g and temperatures in °C."""
        texts, index = self.texts(column), self._index(column)
        filled = [*islice(filter(None, texts), 1000)]
        decimal, suffix = decimal_mark(filled), unit_of(filled[0]) if filled else ""
        values = [number(text.removesuffix(suffix).strip(), decimal) for text in texts]
        if index is not None and None in values:
            row = values.index(None)
            raise self.error(row, f"{self.columns[index].name} is {texts[row]!r}; write a number")
        _, _, scale, offset = conversion(
            "" if index is None else self.columns[index].unit or suffix
        )
        return np.array(values, np.float64) * scale + offset

    def times_s(self, column: str | int) -> Floats:
        """UTC seconds, from dates, Unix times or counts of days. Every row must have one."""
        texts, described = self.texts(column), self.columns[self._index(column) or 0]
        if not any(map(dates.has_date, texts[:20])):
            times_s = self.numbers(column)
            epoch = epoch_of("date", times_s, seconds_per(described.unit))
            times_s, local = (epoch.unix_s(times_s), epoch.local) if epoch else (times_s, False)
        else:
            local = not dates.has_zone(texts[0])
            with blamed(self.name):
                order = dates.date_order(texts[0], texts, self.name, self.date_order)
            times_s = np.array([dates.stamp_s(text, order) for text in texts])
            # A time without a date falls on the first day of 1970.
            for row in np.flatnonzero(np.abs(times_s) < 2 * dates.DAY_S):
                times_s[row] += 0 if dates.has_date(texts[row]) else np.nan
        for row in np.flatnonzero(~is_possible(times_s))[:1]:
            raise self.error(row, f"{texts[row]!r} is no time; write it as 2024-03-31 14:00:00")
        if local and (offset_s := described.offset_s) is not None:
            return times_s - offset_s
        return LocalTimes(self.timezone).utc_s(times_s) if local and self.timezone else times_s


def table_file(path: Path) -> TextFile:
    """Text, or the first sheet or member."""
    with blamed(path), needs_extra("formats", f"{path}: reading it"):
        return next(iter(text_files(path, probes=512).values()))


def read_table(path: Path, required: Sequence[str]) -> Table:
    """The header is the first line with all the ``required`` names."""
    return table_of(table_file(path), required)


def table_of(
    file: TextFile,
    required: Sequence[str],
    selection: Selection = _UNSTATED,
    wanted: Callable[[Column], bool] = lambda column: True,
) -> Table:
    """Only the ``wanted`` columns are kept."""
    keys = {*map(_key, required)}

    def is_header(cells: list[str]) -> bool:
        return keys <= {_key(name) for cell in cells for name in (cell, split_label(cell)[0])}

    with blamed(file.name):
        head = file.head(1 << 16)[0]
        if not any(map(str.strip, head)):
            raise UnreadableError("is empty")
        if not (header := named_header(head, is_header, selection)):
            names = ", ".join(required)
            raise UnreadableError(f"has no header line with the columns {names}; add one")
        kept = [index for index, column in enumerate(header.columns) if wanted(column)]
        order = selection.date_order or stated_date_order(head[: header.first_row])
        table = Table(
            file.name,
            tuple(header.columns[index] for index in kept),
            [],
            [],
            order,
            selection.timezone,
        )
        width, repeated = len(header.columns), split(head[len(header.preamble)], header.separator)
        reader = csv.reader(_lines(file, header), delimiter=header.separator, skipinitialspace=True)
        for row in reader:
            cells = [row[index].strip() if index < len(row) else "" for index in kept]
            if not any(cells) or re.fullmatch(_NO_ROW, row[0]):
                continue
            if cells != [repeated[index] for index in kept]:
                table.rows.append(cells)
                table.lines.append(header.first_row + reader.line_num)
                if "".join(row[width:]).strip():
                    raise table.error(
                        -1, "has more cells than the header; quote any with a separator"
                    )
    if not table.rows:
        raise UserError(f"{file.name}: has no rows under its header")
    return table


def _lines(file: TextFile, header: Header) -> Iterator[str]:
    skip, size = header.first_row, 0
    for data, _ in file.pieces(1 << 20):
        if (size := size + len(data)) > MAX_BYTES:
            raise UnreadableError(f"is over {MAX_BYTES >> 20} MB; split the table")
        for line in islice(io.StringIO(data.translate(None, b"\0\r").decode()), skip, None):
            yield " ".join(line.split()) if header.separator == " " else line
        skip = 0

"""Parses rows of text into arrays.

Clean rows go to a fast parser: NumPy's, or for bulk work Polars, which is faster but costs 50 MB.
Both round correctly, so they agree to the bit. What they refuse is read cell by cell.
"""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings.dates import is_stamp
from edge_agent.recordings.text.cells import number, split
from edge_agent.recordings.text.header import Header
from edge_agent.signals import Floats

_STAMP_BYTES = 40
_REMARK = re.compile(r"#(?![A-Z/0]+[!?]$|N/A)|%|//|(?i:total|sum|mean|average|min|max)")
_HAS_POLARS = find_spec("polars") is not None


@dataclass(frozen=True)
class Rows:
    numbers: list[Floats]
    stamps: list[NDArray[np.bytes_]]
    bad: tuple[str, ...] = ()
    """Rows with a cell that is no number, or with too many or too few cells."""


class RowParser:
    """Reads some of a table's columns."""

    def __init__(
        self, header: Header, numbers: Sequence[int], stamps: Sequence[int], bulk: bool = False
    ) -> None:
        self._header, self._numbers, self._stamps = header, list(numbers), list(stamps)
        self._bulk = bulk and _HAS_POLARS and header.separator != " " and bool(header.cells)

    def parse(self, text: str) -> Rows:
        """``text`` is whole lines."""
        header = self._header
        if header.decimal == "," and header.separator == ",":
            return self._carefully(text)
        # A row of totals has numbers, so a fast parser would take it for a sample.
        body, _, last = text[-4096:].rstrip().rpartition("\n")
        if body and _REMARK.match(last):
            text = text[: text.rindex(last)]
        plain = text.replace(",", ".") if header.decimal == "," else text
        if self._bulk:
            with suppress(ValueError):
                return self._with_polars(plain.encode())
        with suppress(ValueError):
            return self._with_numpy(plain)
        with suppress(ValueError):
            return self._with_numpy(self._filled(plain))
        return self._carefully(text)

    def _check_cells(self, data: bytes, rows: int) -> None:
        """The fast parsers skip columns not asked for, so they miss two rows run together."""
        separator, cells = self._header.separator, self._header.cells
        if cells and separator != " ":
            found = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(separator))
            if found != rows * (cells - 1):
                raise ValueError

    def _with_numpy(self, text: str) -> Rows:
        if text.isspace() or not text:
            raise ValueError
        separator, data = self._header.separator, text.encode()
        fields = [("", "f8")] * len(self._numbers) + [("", f"S{_STAMP_BYTES}")] * len(self._stamps)
        table = np.loadtxt(
            io.BytesIO(data),
            np.dtype(fields),
            comments=None,
            delimiter=None if separator == " " else separator,
            quotechar='"',
            usecols=self._numbers + self._stamps,
            ndmin=1,
            encoding="latin-1",
        )
        self._check_cells(data, len(table))
        columns = [table[name] for name in table.dtype.names or ()]
        return Rows(columns[: len(self._numbers)], columns[len(self._numbers) :])

    def _with_polars(self, data: bytes) -> Rows:
        import polars as pl

        kinds = dict.fromkeys(self._numbers, pl.Float64())
        try:
            table = pl.read_csv(
                data,
                has_header=False,
                separator=self._header.separator,
                schema={str(i): kinds.get(i, pl.String()) for i in range(self._header.cells or 0)},
                columns=sorted({*self._numbers, *self._stamps}),
            )
        except pl.exceptions.PolarsError as error:
            raise ValueError from error
        # With a value missing in every column there may be empty rows, which are no samples.
        if all(column.null_count() for column in table):
            raise ValueError
        self._check_cells(data, len(table))
        stamps = []
        for index in self._stamps:
            texts = table[str(index)].fill_null("")
            width = max(1, int(texts.str.len_bytes().max()))  # type: ignore[arg-type]
            joined = texts.str.pad_end(width).str.join("").item().encode()
            if len(joined) != width * len(table) or width > _STAMP_BYTES:
                raise ValueError
            stamps.append(np.frombuffer(joined, f"S{width}"))
        return Rows([table[str(index)].to_numpy() for index in self._numbers], stamps)

    def _filled(self, text: str) -> str:
        """Without empty rows, and with NaN in empty cells."""
        mark = self._header.separator
        text = re.sub(rf"\n[ {re.escape(mark)}]*(?=\n)", "", "\n" + text)
        if mark != " ":
            for before, after in ((mark, mark), (mark, mark), ("\n", mark), (mark, "\n")):
                text = text.replace(before + after, f"{before}nan{after}")
        return text

    def _carefully(self, text: str) -> Rows:
        header = self._header
        numbers, stamps, bad = [], [], []
        for line in text.split("\n"):
            cells = split(line.replace("\0", ""), header.separator)
            width = len(cells)
            cells += [""] * (len(header.columns) - width)
            values = [number(cells[index], header.decimal) for index in self._numbers]
            whole = header.cells is None or (
                width >= header.cells and not any(cells[header.cells :])
            )
            if not (whole and all(value is not None and value == value for value in values)):
                if not self._is_sample(cells):
                    continue
                if not whole or None in values:
                    bad.append(line)
                if width > len(header.columns) and not whole:
                    values = [None] * len(values)
            numbers.append([np.nan if value is None else value for value in values])
            stamps.append([cells[index].encode()[:_STAMP_BYTES] for index in self._stamps])
        return Rows(
            list(np.array(numbers, np.float64).reshape(len(numbers), len(self._numbers)).T),
            list(np.array(stamps, np.bytes_).reshape(len(stamps), len(self._stamps)).T),
            tuple(bad),
        )

    def _is_sample(self, cells: Sequence[str]) -> bool:
        """Empty rows, comments, totals and a repeated header are not."""
        if _REMARK.match(cells[0]):
            return False
        return any(
            cell and (number(cell, self._header.decimal) is not None or is_stamp(cell))
            for cell in cells
        )


def is_cut(last: str, before: Sequence[str], header: Header) -> bool:
    """Whether a last line with no line end is only part of a row, judged by the rows before it."""
    cells = split(last, header.separator)
    rows = [row for line in before if len(row := split(line, header.separator)) >= len(cells)]
    if not any(cells) or not rows:
        return False
    if len(cells) < min(map(len, rows)):
        # A closing remark is short too, but begins with a word.
        return bool(re.match(r"[-+.\d]", cells[0] or cells[-1]))
    others = [row[len(cells) - 1] for row in rows]
    values = [number(cell, header.decimal) if cell else None for cell in others]
    known = [abs(value) for value in values if value is not None]
    if len(known) < len(others) or len(known) < 5:
        return False
    value = number(cells[-1], header.decimal) if cells[-1] else None

    def tail(cell: str) -> int:
        return len(cell.lstrip("+-0123456789"))

    if value is None:
        return not cells[-1][:1].isalpha()
    # A number that has lost its exponent is far too large; one that has lost digits is short.
    lost_exponent = "e" in "".join(others).lower() and abs(value) > 10 * max(known) > 0
    tails = set(map(tail, others))
    return lost_exponent or tail(cells[-1]) < min(tails) - (0 if len(tails) == 1 else 3)

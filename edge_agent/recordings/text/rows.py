"""Parses rows of text into arrays. What no fast parser takes is read cell by cell."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

import numpy as np

from edge_agent.recordings.dates import is_stamp
from edge_agent.recordings.text.cells import number, split
from edge_agent.recordings.text.fast import (
    STAMP_BYTES,
    JsonParser,
    Rows,
    Wanted,
    with_numpy,
    with_polars,
)
from edge_agent.recordings.text.header import Header

_REMARK = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|%|//|(?i:total|sum|mean|average|min|max)")


class RowParser:
    """Reads some of a table's columns."""

    def __init__(
        self, header: Header, numbers: Sequence[int], stamps: Sequence[int], parallel: bool = False
    ) -> None:
        self._header, self._numbers, self._stamps = header, numbers, stamps
        wanted = Wanted(header, numbers, stamps)
        self._parsers: list[Callable[[bytes], Rows]] = []
        if header.decimal != header.separator:
            self._parsers = [JsonParser(wanted), partial(with_numpy, wanted)]
            if parallel and find_spec("polars"):
                self._parsers.insert(0, partial(with_polars, wanted))

    def parse(self, data: bytes) -> Rows:
        """``data`` is whole lines."""
        # A row of totals has numbers, so a fast parser would take it for a sample.
        body, _, last = data[-4096:].rstrip().rpartition(b"\n")
        if body and _REMARK.match(last.decode("latin-1")):
            data = data[: data.rindex(last)]
        for parser in self._parsers[:-1]:
            with suppress(ValueError):
                return parser(data)
        filled = self._filled(data)
        for parser in self._parsers[-2:]:
            with suppress(ValueError):
                return parser(filled)
        return self._carefully(data.decode(errors="replace"))

    def _filled(self, data: bytes) -> bytes:
        """Without empty rows, and with NaN in empty cells."""
        mark, columns = self._header.separator.encode(), self._header.columns
        data = b"\n" + data.replace(b"\r", b"")
        data = re.sub(rb"\n[ %s]*(?=\n)" % re.escape(mark), b"", data)
        pairs = [(mark, mark), (mark, mark), (b"\n", mark)]
        if columns[(self._header.cells or 0) - 1].kind != "text":
            pairs.append((mark, b"\n"))
        for before, after in pairs * (mark != b" "):
            data = data.replace(before + after, before + b"nan" + after)
        return data[1:]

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
            stamps.append([cells[index].encode()[:STAMP_BYTES] for index in self._stamps])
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

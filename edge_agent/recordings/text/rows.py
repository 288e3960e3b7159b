"""Rows of text as arrays."""

import io
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from edge_agent.recordings.dataset import Request
from edge_agent.recordings.dates import stamp_s
from edge_agent.recordings.text.cells import split
from edge_agent.recordings.text.loggers import Body
from edge_agent.signals import Floats

if TYPE_CHECKING:
    from edge_agent.recordings.text.frames import FrameParser

_SHORT_MILLISECONDS = re.compile(rb"(:\d\d?:\d\d?[.:_])(\d\d?)(?!\d)")
_STAMPS_COST = 5
"""Without Polars, rows with stamps take this much longer than others."""


class RowParser:
    """Reads some of a table's columns, piece by piece. Only ``precise`` ones can hold times."""

    numpy_bytes = 2_000_000
    """How much more this process reads with NumPy, which saves the 0.2 s that Polars takes to load.

    Polars is seven times as fast, and gives the same values.
    """

    def __init__(self, body: Body, wanted: Sequence[int], precise: Container[int]) -> None:
        self._body, self._header = body, body.dialect.header
        self._wanted, self._precise = wanted, precise
        self._frames: FrameParser | None = None
        self.rows = 0

    def parse(self, data: bytes) -> list[Floats]:
        """``data`` is whole lines."""
        data = self._tidied(data)
        columns = self._with_numpy(data) or self._with_polars(data)
        self.rows += len(columns[0])
        if failed := self._body.dialect.failed:
            return [np.where(np.isin(each, failed), np.nan, each) for each in columns]
        return columns

    def finish(self, request: Request) -> None:
        if self._frames:
            self._frames.finish(request)

    def _tidied(self, data: bytes) -> bytes:
        if chatter := self._body.dialect.chatter:
            import polars as pl

            data = pl.Series([data.decode()]).str.replace_all(chatter, " ").item().encode()
        if self._body.unpadded:
            data = _SHORT_MILLISECONDS.sub(lambda match: match[1] + match[2].zfill(3), data)
        if self._header.separator != " ":
            return data
        letters = np.frombuffer(data.replace(b"\t", b" ").replace(b"\r", b" "), np.uint8)
        kept = letters != ord(" ")
        kept[1:] |= kept[:-1] & (letters[:-1] != ord("\n"))
        squeezed: bytes = letters[kept].tobytes()
        return squeezed.replace(b" \n", b"\n")

    def _with_numpy(self, data: bytes) -> list[Floats]:
        """Nothing, unless there are few rows and each is a sample with all of its cells."""
        body, header = self._body, self._header
        RowParser.numpy_bytes -= len(data) * (_STAMPS_COST if body.stamps else 1)
        if RowParser.numpy_bytes < 0 or not data.strip():
            return []
        if header.decimal == ",":
            if header.separator == "," or b"." in data:
                return []
            data = data.replace(b",", b".")
        kinds = (column.kind for column in header.columns[: header.cells])
        fields = [("", "f8" if kind in ("number", "blank") else "O") for kind in kinds]
        with suppress(ValueError):
            text, mark = io.StringIO(data.decode()), header.separator
            table = np.loadtxt(text, fields, comments=None, delimiter=mark, quotechar='"', ndmin=1)
            stamps = map(" ".join, zip(*(table[f"f{i}"] for i in body.stamps), strict=True))
            times_s = np.array([stamp_s(each, body.order, body.epoch_s or 0.0) for each in stamps])
            if not np.isnan(times_s).any() and (
                b'"' not in data or len(table) == data.count(b"\n")
            ):
                return [
                    times_s if (i,) == body.stamps[:1] else table[f"f{i}"] for i in self._wanted
                ]
        return []

    def _with_polars(self, data: bytes) -> list[Floats]:
        from edge_agent.recordings.text.frames import FrameParser

        if not self._frames:
            above = self._tidied("\n".join(self._body.above).encode()).decode().split("\n")
            self._frames = FrameParser(self._body, self._wanted, self._precise, above)
        return self._frames.parse(data)


def is_cut(last: str, before: Sequence[str], separator: str) -> bool:
    """Whether a last line with no line end is only part of a row, judged by the rows before it."""

    def shapes(line: str) -> list[int]:
        return [len(cell.lstrip("+-0123456789")) for cell in split(line, separator)]

    if not re.match(r'[\s,;|"]*[-+.\d]', last):
        return False
    own, rows = shapes(last), [shapes(line) for line in before if re.search(r"\d", line)]
    rows = [row for row in rows if len(row) >= len(own)]
    if not rows or len(own) < min(map(len, rows)):
        return bool(rows)
    # A number that has lost digits is short, and one that has lost its exponent is far too large.
    cell, tails = split(last, separator)[-1], {row[len(own) - 1] for row in rows}
    exponents = all(re.search(r"\d[eE][-+]\d+\W*$", line) for line in before[-20:])
    if exponents or (not cell and not any(x.rstrip(" ").endswith(separator) for x in before)):
        return not re.search(r"\d[eE][-+]\d\d+\W*$", cell) or own[-1] < min(tails) == max(tails)
    if tails == {0} and len(rows) >= 5:
        return len(cell) < min(len(split(line, separator)[-1]) for line in before if line)
    short = own[-1] < min(tails) - (0 if len(tails) == 1 else 3) and not cell[:1].isalpha()
    return len(rows) >= 5 and (short or cell in ("-", "+"))

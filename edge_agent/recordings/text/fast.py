"""Fast parsers for clean rows. Each raises ValueError for what it cannot vouch for.

All three round correctly, so they agree to the bit.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import simdjson
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_agent.recordings.text.header import Header
from edge_agent.signals import Floats

STAMP_BYTES = 48
_ROW_END = -7
_NAN = b"1e308"


@dataclass(frozen=True)
class Rows:
    numbers: list[Floats]
    stamps: list[NDArray[np.bytes_]]
    """A date and a time come as two columns, or already joined."""
    bad: tuple[str, ...] = ()
    """Rows with a cell that is no number, or with too many or too few cells."""


@dataclass(frozen=True)
class Wanted:
    """Some columns of a table."""

    header: Header
    numbers: Sequence[int]
    stamps: Sequence[int]


def _check_cells(data: bytes, header: Header, rows: int) -> None:
    """A parser that skips the columns not asked for would miss two rows run together."""
    if header.cells and header.separator != " ":
        found = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(header.separator))
        if found != rows * (header.cells - 1):
            raise ValueError


def _swap(letters: NDArray[np.uint8], old: str, new: str) -> None:
    """In place, and several times faster than ``bytes.translate``."""
    if old != new:
        letters += (letters == ord(old)).view(np.uint8) * np.uint8((ord(new) - ord(old)) % 256)


def _lift_stamps(letters: NDArray[np.uint8], separator: str, cells: int) -> NDArray[np.bytes_]:
    """Blank out each row's first ``cells`` and return them. ``letters`` ends in spare blanks."""
    starts = np.append(0, np.flatnonzero(letters == ord("\n"))[:-1] + 1)
    first = letters[:STAMP_BYTES].tobytes()
    width = len(first) - len(first.split(separator.encode(), cells)[-1])
    if width and (letters[starts + width - 1] == ord(separator)).all():
        places = np.ndarray(len(letters) - width, f"V{width}", letters, strides=(1,))
        stamps = places[starts].view(np.uint8).reshape(-1, width)
        places[starts] = np.void(b" " * width)
    else:
        windows = sliding_window_view(letters, STAMP_BYTES, writeable=True)
        stamps = windows[starts]
        marks = stamps == ord(separator)
        for _ in range(cells - 1):
            marks[np.arange(len(marks)), marks.argmax(axis=1)] = False
        ends = marks.argmax(axis=1)
        width = int(ends.max()) + 1
        inside = np.arange(width) <= ends[:, None]
        windows[starts, :width] = np.where(inside, np.uint8(ord(" ")), stamps[:, :width])
        stamps = stamps[:, :width] * inside
    for mark in separator + '"' * (b'"' in first):
        _swap(stamps, mark, " ")
    return np.frombuffer(stamps.data, f"S{width}")


class JsonParser:
    """Rows of plain numbers are nearly a JSON array, and simdjson reads that faster than pandas.

    It needs a megabyte of memory, so the service can afford it.
    """

    def __init__(self, wanted: Wanted) -> None:
        header = wanted.header
        numeric = [each.kind in ("number", "blank") for each in header.columns[: header.cells or 0]]
        self._wanted, self._parser = wanted, simdjson.Parser()
        self._lead = numeric.index(True) if any(numeric) else 0
        self._count = sum(numeric)
        after = numeric[self._lead + self._count :]
        self._trailing = len(after)
        self._fits = (
            header.separator != " "
            and self._count > 0
            and after in ([], [False])
            and list(wanted.stamps) in ([], list(range(self._lead)))
            and max(wanted.numbers) < self._lead + self._count
        )

    def __call__(self, data: bytes) -> Rows:
        if not self._fits or not data:
            raise ValueError
        header, stamps = self._wanted.header, []
        text = bytearray().join((b"[", data, b" " * STAMP_BYTES))
        letters = np.frombuffer(text, np.uint8)[1:]
        if self._lead:
            lifted = _lift_stamps(letters, header.separator, self._lead)
            stamps = [lifted] if self._wanted.stamps else []
        _swap(letters, header.decimal, ".")
        _swap(letters, header.separator, ",")
        missing = b"n" in text or b"N" in text
        if missing:
            for word in (b'"NAN"', b"NAN", b"NaN", b"nan"):
                text = text.replace(word, _NAN)
        # A number of our own after each row shows that none has a cell too many or too few.
        text = text.replace(b"\n", b"," * (not self._trailing) + b"%d," % _ROW_END)
        text[-STAMP_BYTES - 1] = ord("]")
        try:
            array = self._parser.parse(text)
            table = np.frombuffer(array.as_buffer(of_type="d")).reshape(-1, self._count + 1)  # type: ignore[union-attr]
        except (TypeError, RuntimeError) as error:
            raise ValueError from error
        finally:
            array = None
        if (table[:, -1] != _ROW_END).any() or (self._lead and len(lifted) != len(table)):
            raise ValueError
        if missing:
            table = np.where(table == float(_NAN), np.nan, table)
        return Rows([table[:, index - self._lead] for index in self._wanted.numbers], stamps)


def with_numpy(wanted: Wanted, data: bytes) -> Rows:
    """Slower, but it takes quotes, spaces, columns of words and any spelling of a number."""
    header, count = wanted.header, len(wanted.numbers)
    if data.isspace() or not data:
        raise ValueError
    table = np.loadtxt(
        io.BytesIO(data.replace(header.decimal.encode(), b".")),
        np.dtype([("", "f8")] * count + [("", f"S{STAMP_BYTES}")] * len(wanted.stamps)),
        comments=None,
        delimiter=None if header.separator == " " else header.separator,
        quotechar='"',
        usecols=[*wanted.numbers, *wanted.stamps],
        ndmin=1,
        encoding="latin-1",
    )
    _check_cells(data, header, len(table))
    columns = [table[name] for name in table.dtype.names or ()]
    return Rows(columns[:count], columns[count:])


def with_polars(wanted: Wanted, data: bytes) -> Rows:
    """The only one that runs on other cores. It costs 50 MB."""
    import polars as pl

    header, kinds = wanted.header, dict.fromkeys(wanted.numbers, pl.Float64())
    if header.separator == " " or not header.cells:
        raise ValueError
    try:
        table = pl.read_csv(
            data,
            has_header=False,
            separator=header.separator,
            decimal_comma=header.decimal == ",",
            schema={str(index): kinds.get(index, pl.String()) for index in range(header.cells)},
            columns=sorted({*wanted.numbers, *wanted.stamps}),
        )
    except pl.exceptions.PolarsError as error:
        raise ValueError from error
    # With a value missing in every column there may be empty rows, which are no samples.
    if all(column.null_count() for column in table):
        raise ValueError
    _check_cells(data, header, len(table))
    stamps = []
    for index in wanted.stamps:
        texts = table[str(index)].fill_null("")
        width = max(1, int(texts.str.len_bytes().max()))  # type: ignore[arg-type]
        joined = texts.str.pad_end(width).str.join("").item().encode()
        if len(joined) != width * len(table) or width > STAMP_BYTES:
            raise ValueError
        stamps.append(np.frombuffer(joined, f"S{width}"))
    return Rows([table[str(index)].to_numpy() for index in wanted.numbers], stamps)

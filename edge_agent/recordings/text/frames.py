"""Rows of text through Polars, and an account of the rows that are no plain samples."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from edge_agent.quantities import plain_unit
from edge_agent.recordings.clock import is_time_name
from edge_agent.recordings.dataset import Request, UnreadableError
from edge_agent.recordings.rates import rates_agree
from edge_agent.recordings.selection import key
from edge_agent.recordings.text.cells import REMARK, number, split, sure_marks
from edge_agent.recordings.text.loggers import Body
from edge_agent.recordings.text.preamble import stated_rates_hz
from edge_agent.recordings.text.stamps import stamps_s
from edge_agent.recordings.units import is_unit, split_label
from edge_agent.signals import Floats, Mask

_BAD, _WORDS = "unreadable row{}, taken as missing values", "line{} of text among its rows"


class FrameParser:
    """Takes tidied pieces of whole lines. ``above`` are the lines that may come again in them."""

    def __init__(
        self, body: Body, wanted: Sequence[int], precise: Container[int], above: Sequence[str]
    ) -> None:
        self._body, self._header, self._wanted = body, body.dialect.header, wanted
        kinds = [column.kind for column in self._header.columns][: self._header.cells]
        self._numeric = [index for index, kind in enumerate(kinds) if kind in ("number", "blank")]
        self._schema: dict[str, type[pl.DataType]] = {str(i): pl.String for i in range(len(kinds))}
        for index in self._numeric:
            self._schema[str(index)] = pl.Float64 if index in precise else pl.Float32
        self._decimals = dict.fromkeys(self._numeric, self._header.decimal)
        self._points = 0
        """In a row with decimal commas. Any more of them group thousands."""
        for index, cells in enumerate(zip(*self._header.sample, strict=False)):
            pointed, dotted = index not in self._decimals, [c for c in cells if "." in c]
            if self._header.decimal == "," and (pointed or sure_marks(dotted)["."]):
                self._decimals[index] = "."
                self._points += cells[-1].count(".")
        self._above = above
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, str] = {}

    def parse(self, data: bytes) -> list[Floats]:
        return self._plain(data) or self._with_faults(data.decode())

    def finish(self, request: Request) -> None:
        for what, count in self._counts.items():
            words = (
                f"has {count} {what.format('s' * (count > 1))}; the first is {self._firsts[what]!r}"
            )
            (request.report if what == _BAD else request.note)(words)

    def _count(self, what: str, lines: Iterable[str]) -> None:
        for line in lines:
            self._counts[what] += 1
            self._firsts.setdefault(what, line[:80])

    def _read(
        self, data: bytes, schema: Mapping[str, type[pl.DataType]], strict: bool
    ) -> pl.DataFrame:
        return pl.read_csv(
            data,
            has_header=False,
            separator=self._header.separator,
            quote_char='"' if b'"' in data else None,
            decimal_comma=self._header.decimal == ",",
            schema=schema,
            missing_columns="insert",
            extra_columns="raise" if strict else "ignore",
            truncate_ragged_lines=not strict,
        )

    def _plain(self, data: bytes) -> list[Floats]:
        """Nothing, unless every row is a sample with the right number of cells."""
        if b'"' in data and data.count(b'"') % 2:
            return []
        with suppress(pl.exceptions.PolarsError):
            table = self._read(data, self._schema, strict=True)
            if self._agrees(table, data) and not np.isnan(times_s := self._times_s(table)).any():
                found, columns = dict.fromkeys(self._body.stamps[:1], times_s), table.get_columns()
                return [found[i] if i in found else columns[i].to_numpy() for i in self._wanted]
        return []

    def _agrees(self, table: pl.DataFrame, data: bytes) -> bool:
        """Polars lets short rows pass, and empty ones, stray quotes and points among commas."""
        header, rows = self._header, len(table)
        if b'"' in data and data.count(b"\n") != rows:
            return False
        if header.decimal == "," and b"." in data and data.count(b".") > self._points * rows:
            return False
        if not table.to_series(self._numeric[-1]).has_nulls():
            return True
        if header.cells and data.count(header.separator.encode()) != rows * (header.cells - 1):
            return False
        return not table.select(pl.all_horizontal(pl.nth(self._numeric).is_null()).any()).item()

    def _times_s(self, table: pl.DataFrame) -> Floats:
        if not (columns := self._body.stamps):
            return np.zeros(0)
        texts = table.to_series(columns[0])
        if len(columns) > 1:
            texts = table.select(pl.concat_str(pl.nth(columns), separator=" ")).to_series()
        return stamps_s(texts, self._body.order, self._body.epoch_s or 0.0)

    def _with_faults(self, text: str) -> list[Floats]:
        """Read the cells as text, to tell samples from remarks and to find what is spoilt."""
        header = self._header
        lines = pl.Series(text.replace("\0", "").replace("\r", "").split("\n"))
        repeated = lines.is_in(self._above) & lines.str.contains("[A-Za-z]")
        lines = lines.filter(lines.str.contains(r'[^\s,;|"]') & ~repeated)
        remarks = lines.str.contains(REMARK)
        self._check_rate(lines.filter(remarks).to_list())
        if not len(lines := lines.filter(~remarks)):
            return [np.zeros(0) for _ in self._wanted]
        paired = lines.str.count_matches('"', literal=True) % 2 == 0
        lines = lines.zip_with(paired, lines.str.replace_all('"', "", literal=True))
        schema = {str(index): pl.String for index in range(len(self._schema))}
        table = self._read(lines.str.join("\n").item().encode(), schema, strict=False)
        bare = lines.str.replace_all(r'"[^"]*"', "0") if '"' in text else lines
        widths = bare.str.count_matches(header.separator, literal=True).to_numpy() + 1
        filled = bare.str.strip_chars_end(f"{header.separator} ")
        over = filled.str.count_matches(header.separator, literal=True).to_numpy() >= len(schema)
        found = dict.fromkeys(self._body.stamps[:1], self._times_s(table))
        good = np.isfinite(found[self._body.stamps[0]]) if found else np.zeros(len(lines), bool)
        short = widths < min(header.cells or 0, self._numeric[-1] + 1)
        bad, wordy = over | short, np.zeros(len(lines), bool)
        for index in self._numeric:
            found[index], spoilt = self._numbers(table.to_series(index), index)
            good |= ~spoilt & (table.to_series(index).str.len_bytes().fill_null(0) > 0).to_numpy()
            bad |= spoilt & (index in self._wanted)
            wordy |= spoilt & (index == 0)
        kept = good & ~(wordy & short)
        for row in np.flatnonzero(~kept):
            kept[row] = bad[row] = self._is_spoilt_sample(lines[int(row)])
        self._count(_BAD, lines.filter(bad & kept))
        return [np.where(over, np.nan, found[index])[kept] for index in self._wanted]

    def _numbers(self, texts: pl.Series, index: int) -> tuple[Floats, Mask]:
        """The values, and which cells hold something else."""
        decimal, suffix = self._decimals[index], self._header.suffixes.get(index, "")
        texts = texts.fill_null("").str.strip_chars().str.strip_suffix(suffix).str.strip_chars_end()
        plain = texts.str.replace_many([".", ","], ["x", "."]) if decimal == "," else texts
        cast = plain.cast(pl.Float64, strict=False)
        values, spoilt = cast.to_numpy(writable=True), np.zeros(len(texts), bool)
        odd = np.flatnonzero((cast.is_null() & (texts != "")).to_numpy())
        found = [number(cell, decimal) for cell in texts.gather(odd)]
        values[odd], spoilt[odd] = np.array(found, np.float64), [each is None for each in found]
        return values, spoilt

    def _is_spoilt_sample(self, line: str) -> bool:
        """A line of words is skipped, unless it holds a sample's place or begins another table."""
        self._check_rate([line])
        cells = [cell for cell in split(line, self._header.separator) if cell]
        names = [key(split_label(cell)[0]) for cell in cells]
        own = [key(each.name) for each in self._header.columns if each.kind != "text"]
        units = [cell if is_unit(cell) else split_label(cell)[1] for cell in cells]
        stated = (each.unit for each in self._header.columns if each.kind != "text")
        pairs = [(a, b) for a, b in zip(units, stated, strict=False) if a and b]
        if len(cells) == len(own) and any(plain_unit(a) != plain_unit(b) for a, b in pairs):
            raise UnreadableError(f"its units change at {line[:80]!r}; split the file there")
        heading = len({*names}) >= max(2, len(own)) and not re.search(r"\d[.,:]\d", line)
        if heading and names != own and (is_time_name(names[0]) or {*names} & {*own}):
            raise UnreadableError(f"another table begins at {line[:80]!r}; split the file there")
        if len(cells) == len(own) and len({*cells}) == 1 and " " not in cells[0]:
            return True
        self._count(_WORDS, [line] * (names != own))
        return False

    def _check_rate(self, lines: Sequence[str]) -> None:
        stated_hz = self._header.columns[-1].sample_rate_hz
        for rate_hz in stated_rates_hz(lines, self._header.decimal):
            if stated_hz and not rates_agree(rate_hz, stated_hz):
                raise UnreadableError(
                    f"its rate changes to {rate_hz:g} Hz midway; split the file there"
                )

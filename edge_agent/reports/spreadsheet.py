"""A report's rows as one CSV that a spreadsheet opens without running anything."""

import codecs
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

import polars as pl
from pydantic_core import to_json

from edge_agent.messages import Message, utc
from edge_agent.reports.columns import mode_columns
from edge_agent.reports.record import GatewayRecord
from edge_agent.reports.trends import Bucket
from edge_agent.reports.wording import inert

MAX_COLUMNS = 2000
FIRST = ("time", "kind", "site", "gateway", "simulated", "id", "condition")
_ROW_END = "\0"
"""Marks where a spooled row takes the columns that came later. ``inert`` text has none."""
_LEFT_OUT = {"schema_version", "stream", "seq", "valid_for_s"}


def _cell(value: object) -> str | None:
    if isinstance(value, str):
        return inert(value) or None
    if isinstance(value, list | dict):
        return inert(to_json(value).decode()) if value else None
    return None if value is None else str(value)


def message_row(message: Message) -> dict[str, object]:
    """Any message but a summary. Its modes are left out, as they would pass for a window's."""
    return message.model_dump(mode="json", exclude=_LEFT_OUT | {"modes"}, exclude_none=True)


def text_table(rows: Sequence[Mapping[str, object]]) -> pl.DataFrame:
    columns = dict.fromkeys(column for row in rows for column in row)
    cells = {column: [_cell(row.get(column)) for row in rows] for column in columns}
    return pl.DataFrame(cells, dict.fromkeys(columns, pl.String))


class Spreadsheet:
    """Rows wait in ``spool``, since the columns are known only after the last one."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._batches: list[tuple[int, int, int]] = []
        """Where each begins in the spool, its size, and the columns that it has."""
        self._columns = dict.fromkeys(FIRST)

    def add(self, rows: pl.DataFrame, *, first: bool = False) -> None:
        """Their text must be ``inert`` already. With ``first`` they go above all others."""
        self._columns.update(dict.fromkeys(rows.columns))
        held, text = rows.to_dict(), io.BytesIO()
        blank = pl.Series([None], dtype=pl.Boolean).new_from_index(0, len(rows))
        filled = pl.DataFrame({n: held.get(n, blank) for n in list(self._columns)[:MAX_COLUMNS]})
        filled.write_csv(text, include_header=False, line_terminator=f"{_ROW_END}\n")
        batch = self._spool.tell(), self._spool.write(text.getbuffer()), filled.width
        self._batches.insert(0 if first else len(self._batches), batch)

    def write(self, file: IO[bytes]) -> None:
        columns = list(self._columns)[:MAX_COLUMNS]
        # Excel reads UTF-8 only after a byte order mark.
        file.write(codecs.BOM_UTF8)
        heading = pl.DataFrame([[inert(column) for column in columns]], orient="row")
        file.write(heading.write_csv(include_header=False).encode())
        for offset, size, width in self._batches:
            self._spool.seek(offset)
            padding = b"," * (len(columns) - width)
            file.write(self._spool.read(size).replace(_ROW_END.encode(), padding))


def bucket_spreadsheet(record: GatewayRecord, buckets: Iterable[Bucket]) -> bytes:
    """A console's history as a CSV: a row to each bucket, each modal window and each event."""
    named = {"kind": "summary", "site": record.site, "gateway": record.gateway}
    rows: list[tuple[float, Mapping[str, object]]] = []

    def add(time_s: float, fields: Mapping[str, object]) -> None:
        time = to_json(utc(time_s)).decode().strip('"')
        rows.append((time_s, {"time": time, **named, "simulated": record.simulated, **fields}))

    for bucket in buckets:
        conditions = " ".join(sorted({run.condition for run in bucket.runs}))
        covered_s = sum(run.end_s - run.start_s for run in bucket.runs)
        levels = {key: float(f"{total / n:.7g}") for key, (n, total) in bucket.sums.items()}
        add(bucket.end_s, {"condition": conditions, "duration_s": round(covered_s, 3), **levels})
        thermometers = {k: v for k, v in levels.items() if k.startswith("temperatures_c:")}
        for time_s, condition, temperature_c, modes in bucket.windows:
            columns = mode_columns(tuple(track for track, _, _ in modes))
            values = (value for _, hz, expected_hz in modes for value in (hz, expected_hz, None))
            numbers = [("temperature_c", temperature_c), *zip(columns, values, strict=True)]
            known = {name: value for name, value in numbers if value is not None}
            add(time_s, {"condition": condition, **thermometers, **known})
    alarms = [event for episode in record.episodes for event in episode.events]
    rows += [(each.time.timestamp(), message_row(each)) for each in (*record.events, *alarms)]
    sheet, file = Spreadsheet(io.BytesIO()), io.BytesIO()
    sheet.add(text_table([row for _, row in sorted(rows, key=lambda each: each[0])]))
    sheet.write(file)
    return file.getvalue()

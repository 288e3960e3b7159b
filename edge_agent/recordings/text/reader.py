"""A recording from delimited text, read a piece at a time."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial, reduce

import numpy as np

from edge_agent.recordings import dates
from edge_agent.recordings.arrays import timed_chunk
from edge_agent.recordings.clock import (
    TimeColumn,
    find_time_column,
    is_counter,
    is_time_name,
    rate_of,
    settle_rate,
)
from edge_agent.recordings.recording import (
    Chunk,
    Recording,
    Request,
    Track,
    UnreadableError,
    check_start,
)
from edge_agent.recordings.text.cells import split
from edge_agent.recordings.text.containers import EMPTY, NOT_TEXT, TextFile
from edge_agent.recordings.text.fast import Rows
from edge_agent.recordings.text.header import Header
from edge_agent.recordings.text.loggers import Dialect, dialect_of, lvm_segments
from edge_agent.recordings.text.rows import RowParser, is_cut
from edge_agent.signals import Floats

_HEADS = (1 << 15, 1 << 21)
_LEAN_PIECE = 1 << 16
_PIECE = 1 << 18
_BULK_PIECE = 1 << 21


@dataclass(frozen=True)
class Clock:
    """Where a table keeps its times: in a column of numbers, in stamps, or nowhere."""

    column: TimeColumn | None = None
    stamps: tuple[int, ...] = ()
    """One column, or that of the date and that of the time."""
    day_first: bool = True
    epoch_s: float | None = None
    """The first stamp's whole seconds, if the stamps have dates."""

    def __bool__(self) -> bool:
        return bool(self.column or self.stamps)

    def times_s(self, rows: Rows, after_s: float) -> Floats:
        """``after_s`` is the time of the row before. A time column comes last in ``rows``."""
        if self.column:
            return self.column.seconds(rows.numbers[-1])
        stamps = reduce(lambda day, time: np.char.add(np.char.add(day, b" "), time), rows.stamps)
        times_s = dates.stamps_s(stamps, self.day_first, self.epoch_s or 0.0)
        if self.epoch_s is None:
            # Times of day start again at midnight.
            known = np.isfinite(times_s)
            steps_s = np.diff(times_s[known], prepend=after_s)
            times_s[known] += (
                np.cumsum(np.round(np.minimum(steps_s, 0) / -dates.DAY_S)) * dates.DAY_S
            )
        return times_s


def open_text(file: TextFile, hint_hz: float | None) -> Recording:
    """Most files show their layout and rate in a few hundred rows. The rest get a longer look."""
    with suppress(UnreadableError):
        recording, sure = _from_head(file, _HEADS[0], hint_hz)
        if sure:
            return recording
    return _from_head(file, _HEADS[1], hint_hz)[0]


def _head_lines(file: TextFile, size: int) -> list[str]:
    with closing(file.pieces(size)) as pieces:
        text = next(pieces, ("", 0))[0].rstrip("\0")
    if "\0" in text[:1024]:
        raise UnreadableError(NOT_TEXT)
    if not text.strip():
        raise UnreadableError(EMPTY)
    return text.removesuffix("\n").split("\n")


def _from_head(file: TextFile, size: int, hint_hz: float | None) -> tuple[Recording, bool]:
    """The recording, and whether a longer head would not describe it better."""
    lines = _head_lines(file, size)
    stated = dialect_of(lines)
    header = stated.header
    columns = header.columns
    numeric = [i for i, column in enumerate(columns) if column.kind in ("number", "blank")]
    body = lines[header.first_row :]
    if len(body) > 1 and is_cut(body[-1], body[-50:-1], header):
        body = body[:-1]
    stamps = _stamp_columns(header, body[0] if body else "")
    data = next(_segments([("\n".join([*body, ""]).encode(), 0.0)], stated), (b"",))[0]
    head = RowParser(header, numeric, stamps).parse(data)
    if not len(head.numbers[0]):
        raise UnreadableError("holds no samples under its header")
    values = dict(zip(numeric, head.numbers, strict=True))
    labels = [(columns[index].name, columns[index].unit) for index in numeric]
    column = find_time_column(labels, head.numbers, stated.sample_rate_hz or hint_hz)
    if column:
        column = replace(column, index=numeric.pop(column.index))
    clock, times_s, column_hz = Clock(), np.zeros(1), None
    if stamps and not (column and column.sample_rate_hz):
        clock = _stamp_clock(file, stamps, head)
        times_s = clock.times_s(head, 0.0)
        column_hz = rate_of(times_s)
    elif column:
        clock, column_hz = Clock(column, epoch_s=column.epoch_s), column.sample_rate_hz
        times_s = column.seconds(values[column.index])
        stated = replace(stated, start=_first_stamp(head)) if stamps else stated
    times_s = times_s[np.isfinite(times_s)]
    start_s = float(times_s[0])
    exact = len(times_s) < 2 or np.ptp(np.diff(times_s)) < 1e-4 * np.ptp(times_s)
    sure = sum(map(len, lines)) < size // 2 or (len(body) > 100 and bool(exact))
    rate_hz = settle_rate(stated.sample_rate_hz, column_hz, hint_hz)
    tracks = tuple(
        Track(
            columns[index].name,
            columns[index].unit,
            stated.own_rates_hz.get(index, rate_hz),
            start_s,
            0 if index in stated.empty else None,
            alias=columns[index].heading,
            spare=columns[index].kind == "blank"
            or is_time_name(columns[index].name)
            or (len(numeric) > 1 and is_counter(values[index])),
        )
        for index in numeric
    )
    reader = partial(_read, file, stated, clock, numeric)
    recording = Recording(file.name, stated.format, tracks, reader, has_times=bool(clock))
    recording = _dated(recording, clock, stated.start, start_s)
    first = _first_stamp(head) if clock.stamps and clock.epoch_s is not None else stated.start
    if recording.epoch_s is not None and dates.year_may_lead(first):
        note = (
            f"{first!r} is taken for {dates.iso(recording.epoch_s + start_s)}; if its year comes "
            "first, write that with four digits"
        )
        recording = replace(recording, notes=(*recording.notes, note))
    return recording, sure


def _stamp_columns(header: Header, row: str) -> tuple[int, ...]:
    """The first column of stamps, and the next too if together they are a date and a time."""
    found = [index for index, column in enumerate(header.columns) if column.kind == "stamp"]
    if len(found) > 1 and found[1] == found[0] + 1:
        cells = split(row, header.separator)[found[0] : found[0] + 2]
        if dates.is_stamp(" ".join(cells)):
            return found[0], found[1]
    return tuple(found[:1])


def _first_stamp(head: Rows) -> str:
    """The first row's date and time, from one column or two."""
    for row in zip(*head.stamps, strict=True):
        if dates.is_stamp(text := b" ".join(map(bytes.strip, row)).decode("latin-1")):
            return text
    raise UnreadableError("has no readable time in its first rows")


def _stamp_clock(file: TextFile, stamps: tuple[int, ...], head: Rows) -> Clock:
    first = _first_stamp(head)
    with closing(file.pieces(_PIECE)) as pieces:
        day_first = dates.is_day_first(first, (text for text, _ in pieces), file.name)
    epoch_s = float(np.floor(dates.stamp_s(first, day_first))) if dates.has_date(first) else None
    return Clock(None, stamps, day_first, epoch_s)


def _dated(recording: Recording, clock: Clock, start: str, start_s: float) -> Recording:
    """Give the recording its start time, and note where its sources of that disagree."""
    notes, stated_s = [], None
    if start:
        try:
            read_s = dates.stamp_s(start, dates.is_day_first(start, (), recording.name))
            check_start(read_s)
            stated_s = read_s
        except UnreadableError as error:
            notes += [f"its start time is not used: {error}"] * (clock.epoch_s is None)
    if clock.epoch_s is not None:
        first_s = clock.epoch_s + start_s
        check_start(first_s)
        if stated_s is not None and abs(stated_s - first_s) > max(60, dates.step_s(start)):
            notes.append(
                f"its header says that it starts at {start} but its time column says "
                f"{dates.iso(first_s)}; the time column is used"
            )
        named, day = dates.date_in_name(recording.name), datetime.fromtimestamp(first_s, UTC).date()
        if named and named != day and (named.day, named.month) == (day.month, day.day):
            notes.append(
                f"its name says {named} but its time column says {day}, so day and month may be "
                "swapped; the time column is used"
            )
        return replace(recording, epoch_s=clock.epoch_s, notes=tuple(notes))
    if stated_s is None:
        return replace(recording, notes=tuple(notes))
    if clock.stamps and abs(stated_s % dates.DAY_S - start_s) <= max(60, dates.step_s(start)):
        return replace(recording, epoch_s=stated_s - stated_s % dates.DAY_S)
    return replace(recording, epoch_s=stated_s - start_s, epoch_step_s=dates.step_s(start))


def _pieces(file: TextFile, header: Header, request: Request) -> Iterator[tuple[bytes, float]]:
    """The rows of data, without a last one that was cut off."""
    skip, before = header.first_row, b""
    # Large buffers repay the cost of their fresh pages only when they are used many times.
    size = min(max(file.path.stat().st_size // 16, _PIECE), _BULK_PIECE)
    try:
        for data, done in file.raw_pieces(size if request.bulk else _LEAN_PIECE):
            data = data.removeprefix(codecs.BOM_UTF8)
            if skip:
                *skipped, data = data.split(b"\n", skip)
                skip -= len(skipped)
            if data and not data.endswith(b"\n"):
                *earlier, last = (before + data)[-20_000:].decode("latin-1").split("\n")
                if "\0" in last or is_cut(last, earlier[1:][-200:], header):
                    request.report("is cut off in its last row, which was left out")
                    data = data[: max(0, data.rfind(b"\n"))]
                data += b"\n"
            before = data[-20_000:]
            yield data, done
    except EOFError:
        request.report("is cut off: the archive ends early")


def _segments(
    pieces: Iterable[tuple[bytes, float]], dialect: Dialect
) -> Iterator[tuple[bytes, float, float | None]]:
    if dialect.format == "LVM":
        return lvm_segments(pieces, dialect)
    return ((data, done, None) for data, done in pieces)


def _read(
    file: TextFile, dialect: Dialect, clock: Clock, numeric: Sequence[int], request: Request
) -> Iterator[Chunk]:
    wanted = [numeric[index] for index in request.tracks]
    timed = [clock.column.index] if clock.column else []
    parser = RowParser(dialect.header, wanted + timed, clock.stamps, request.parallel)
    period_s = 1 / request.sample_rate_hz
    count, origin_s, segment_s, last_s, bad, example = 0, 0.0, 0.0, 0.0, 0, ""
    for data, done, start_s in _segments(_pieces(file, dialect.header, request), dialect):
        rows = parser.parse(data)
        bad += len(rows.bad)
        example = example or "".join(rows.bad[:1])
        with np.errstate(over="ignore"):
            values = np.array(rows.numbers[: len(wanted)], np.float32)
        if not values.shape[1]:
            continue
        if not clock:
            if start_s is not None:
                # A stated step is rounded, so segments that follow on seem a little apart.
                due_s = origin_s + count * period_s
                lost_s = start_s - segment_s - count * period_s
                lost_s *= abs(lost_s) > period_s * (1 + 2e-3 * count)
                count, origin_s, segment_s = 0, due_s + lost_s, start_s
            yield Chunk(values, origin_s + count * period_s, done)
            count += values.shape[1]
            continue
        times_s = clock.times_s(rows, last_s)
        if start_s is not None and times_s[0] + origin_s <= last_s:
            origin_s = start_s - times_s[0]
        for chunk in timed_chunk(
            values, times_s + origin_s if origin_s else times_s, done, request
        ):
            last_s = float(chunk.row_times_s(1)[-1])
            yield chunk
    if bad:
        request.report(
            f"has {bad} unreadable row{'s' * (bad > 1)}, taken as missing values; the first is "
            f"{example[:80]!r}"
        )

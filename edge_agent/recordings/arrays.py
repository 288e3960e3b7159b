"""What the binary formats share: channels that can be sliced, read side by side."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings.clock import TimeColumn, find_time_column, is_counter, settle_rate
from edge_agent.recordings.recording import (
    MAX_CHANNELS,
    Chunk,
    Recording,
    Request,
    Track,
    UnreadableError,
)
from edge_agent.recordings.units import split_label
from edge_agent.signals import Floats

HEAD_ROWS = 20_000
Fetch = Callable[[Sequence[int], int, int], Sequence[NDArray[Any]] | NDArray[Any]]
"""Samples ``start`` to ``stop`` of some of a file's columns."""


def chunk_rows(request: Request) -> int:
    return max(256, (1 << (20 if request.bulk else 16)) // len(request.tracks))


@dataclass(frozen=True)
class Stretch:
    """Evenly spaced samples of one channel."""

    start_s: float
    length: int
    fetch: Callable[[int, int], NDArray[Any]]


def whole(start_s: float, values: NDArray[Any]) -> Stretch:
    return Stretch(start_s, len(values), lambda start, stop: values[start:stop])


def side_by_side(channels: Sequence[Sequence[Stretch]], request: Request) -> Iterator[Chunk]:
    """Put channels on one grid: NaN where some have no value, a gap where none has."""
    rate_hz, step = request.sample_rate_hz, chunk_rows(request)
    rest = sorted(
        (
            (row, each)
            for row, stretches in enumerate(channels)
            for each in stretches
            if each.length
        ),
        key=lambda item: -item[1].start_s,
    )
    total, done = sum(each.length for _, each in rest), 0
    while rest:
        origin_s, length, placed = rest[-1][1].start_s, 0, []
        while rest and (at := round((rest[-1][1].start_s - origin_s) * rate_hz)) <= length:
            row, stretch = rest.pop()
            placed.append((row, at, stretch))
            length = max(length, at + stretch.length)
        for start in range(int(max(0, (request.from_s - origin_s) * rate_hz)), length, step):
            stop = min(start + step, length)
            values = np.full((len(channels), stop - start), np.nan, np.float32)
            for row, at, stretch in placed:
                low, high = max(start, at), min(stop, at + stretch.length)
                if low < high:
                    values[row, low - start : high - start] = stretch.fetch(low - at, high - at)
                    done += high - low
            yield Chunk(values, origin_s + start / rate_hz, done / total)


def table_recording(
    name: str,
    kind: str,
    labels: Sequence[str],
    length: int,
    opened: Callable[[], AbstractContextManager[Fetch]],
    *,
    sample_rate_hz: float | None = None,
    hint_hz: float | None = None,
    units: Sequence[str] = (),
    loss: str = "",
) -> Recording:
    """A recording of columns of one length, of which one may be the time."""
    if len(labels) > MAX_CHANNELS:
        raise UnreadableError(f"has {len(labels)} channels; the limit is {MAX_CHANNELS}")
    if not length or not labels:
        raise UnreadableError("holds no samples")
    named = [split_label(label) for label in labels]
    if units:
        named = [(title, unit or own) for (title, own), unit in zip(named, units, strict=True)]
    with opened() as fetch:
        rows = min(length, HEAD_ROWS, 20 * HEAD_ROWS // len(labels))
        head = [np.array(each, np.float64) for each in fetch(range(len(labels)), 0, rows)]
    time = find_time_column(named, head, sample_rate_hz or hint_hz)
    start_s = float(time.seconds(head[time.index])[0]) if time else 0.0
    rate_hz = settle_rate(sample_rate_hz, time.sample_rate_hz if time else None, hint_hz)
    columns = [index for index in range(len(labels)) if not time or index != time.index]
    tracks = [Track(*named[i], rate_hz, start_s, length, alias=labels[i]) for i in columns]
    if not all(is_counter(head[index]) for index in columns):
        tracks = [
            replace(track, spare=is_counter(head[index]))
            for track, index in zip(tracks, columns, strict=True)
        ]

    def read(request: Request) -> Iterator[Chunk]:
        with opened() as fetch:
            yield from table_chunks(
                fetch, [columns[i] for i in request.tracks], length, time, request
            )
        if loss:
            request.report(loss)

    epoch_s = time.epoch_s if time else None
    return Recording(name, kind, tuple(tracks), read, epoch_s, has_times=time is not None)


def table_chunks(
    fetch: Fetch, columns: Sequence[int], length: int, time: TimeColumn | None, request: Request
) -> Iterator[Chunk]:
    step = chunk_rows(request)
    first = 0 if time else int(max(0, request.from_s * request.sample_rate_hz))
    for start in range(first, length, step):
        stop = min(start + step, length)
        values = np.asarray(fetch(columns, start, stop))
        if time is None:
            yield Chunk(values, start / request.sample_rate_hz, stop / length)
            continue
        times_s = time.seconds(np.asarray(fetch([time.index], start, stop)[0], np.float64))
        yield from timed_chunk(values, times_s, stop / length, request)


def timed_chunk(
    values: NDArray[Any], times_s: Floats, done: float, request: Request
) -> Iterator[Chunk]:
    """The rows that have a time, if any has."""
    if not (known := np.isfinite(times_s)).all():
        request.report("has rows without a time, which were left out")
        values, times_s = values[:, known], times_s[known]
    if len(times_s):
        yield Chunk(values, float(times_s[0]), done, times_s)

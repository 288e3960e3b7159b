"""A dataset from columns of one length, whether they come from text, a sheet or an array."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings.clock import (
    Clock,
    Column,
    find_clocks,
    is_ramp,
    is_time_name,
    leading_clock,
)
from edge_agent.recordings.dataset import (
    Chunk,
    Dataset,
    Request,
    Spare,
    Track,
    UnreadableError,
    check_width,
)
from edge_agent.recordings.rates import rate_of, rates_agree
from edge_agent.recordings.selection import Selection, listed
from edge_agent.recordings.units import is_unit, split_label
from edge_agent.signals import Floats

HEAD_ROWS = 20_000
_JUDGED_ROWS = 2000
_MOST_CLOCKS = 64
"""The table is read once for each."""
Fetch = Callable[[Sequence[int], int, int], Sequence[NDArray[Any]] | NDArray[Any]]
"""Samples ``start`` to ``stop`` of some of a file's columns."""


class Batch(NamedTuple):
    """The next rows of some columns."""

    columns: Sequence[NDArray[Any]] | NDArray[Any]
    done: float
    start_s: float | None = None
    """Their time from the first row, where the file restates it or rows were skipped."""


Batches = Callable[[Sequence[int], Request, float], Iterator[Batch]]
"""Reads some columns, perhaps without the first rows, whose last column is below a number."""


@dataclass(frozen=True)
class Columns:
    """A table of numbers and times, before anything is made of it."""

    name: str
    format: str
    columns: Sequence[Column]
    head: Sequence[Floats]
    """The first rows of each column."""
    batches: Batches
    rows: int
    counted: bool = True
    """False if ``rows`` is an estimate."""


def labelled(label: str, selection: Selection, unit: str = "", **more: Any) -> Column:
    name, own = split_label(label, selection.quantities)
    return Column(label, name, unit or own, **more)


def sliced_dataset(
    name: str,
    kind: str,
    columns: Sequence[Column],
    length: int,
    opened: Callable[[], AbstractContextManager[Fetch]],
    selection: Selection,
    *,
    first: Fetch | None = None,
    loss: str = "",
) -> Dataset:
    """Of columns that can be sliced. ``first`` gives their first rows if the file is open."""
    check_width(len(columns))
    if not length or not columns:
        raise UnreadableError("holds no samples")

    def head_of(fetch: Fetch) -> list[Floats]:
        rows = min(length, HEAD_ROWS, max(256, 20 * HEAD_ROWS // len(columns)))
        return [np.array(each, np.float64) for each in fetch(range(len(columns)), 0, rows)]

    def batches(wanted: Sequence[int], request: Request, _: float) -> Iterator[Batch]:
        skipped = int(max(0, request.from_s * request.sample_rate_hz))
        with opened() as fetch:
            for start in range(skipped, length, request.chunk_rows):
                stop = min(start + request.chunk_rows, length)
                start_s = start / request.sample_rate_hz if start == skipped > 0 else None
                yield Batch(fetch(wanted, start, stop), stop / length, start_s)
        if loss:
            request.report(loss)

    if first:
        head = head_of(first)
    else:
        with opened() as fetch:
            head = head_of(fetch)
    return table_dataset(Columns(name, kind, columns, head, batches, length), selection)


def table_dataset(table: Columns, selection: Selection) -> Dataset:
    """Find the clocks among the columns, and make a track of each of the rest."""
    columns, head = table.columns, table.head
    if table.rows < 20 and len(columns) > 100:
        raise UnreadableError("has far more columns than rows; write a row for each sample")
    found = find_clocks(columns, head, selection)
    timing = {index for index, column in enumerate(columns) if column.kind == "stamp"}
    timing |= {each.index for each in found}
    indices = [index for index in range(len(columns)) if index not in timing]
    if not indices:
        raise UnreadableError("holds times but no values; export the channels too")
    clocks = _clocks(table, found, indices, selection)
    judged = [head[index][:_JUDGED_ROWS] for index in indices]
    spares = [*_spares([columns[index] for index in indices], judged)]
    tracks, length = [], table.rows if table.counted else None
    for index, spare in zip(indices, spares, strict=True):
        name, unit, rate_hz = (
            columns[index].name,
            columns[index].unit,
            columns[index].sample_rate_hz,
        )
        track = Track(name, unit, rate_hz, length=length, alias=columns[index].heading, spare=spare)
        tracks.append(_timed(track, clocks[index], head, index))
    if not selection.channels and not any(track.file_unit for track in tracks):
        _check_unwrapped(
            [values for values, spare in zip(judged, spares, strict=True) if not spare]
        )
    used = list({each.index: each for each in clocks.values() if each}.values())
    if len(used) > _MOST_CLOCKS:
        raise UnreadableError(
            f"has {len(used)} time columns that differ and the limit is {_MOST_CLOCKS}; split it, "
            "or choose one for all channels with --time-column"
        )
    mixed = len({track.clock for track in tracks}) > 1
    reader = partial(_read, table.batches, indices, [clocks[index] for index in indices], mixed)
    dataset = Dataset(table.name, table.format, tuple(tracks), reader)
    if unused := sorted(timing - {each.index for each in used}):
        names = listed([columns[index].heading for index in unused])
        dataset = dataset.noting(f"these columns of times were not needed: {names}")
    if not used:
        rate_hz = tracks[0].sample_rate_hz or selection.sample_rate_hz or 1
        return replace(dataset, duration_s=table.rows / rate_hz)
    clock, stated_hz = used[0], columns[used[0].index].sample_rate_hz
    if stated_hz and not rates_agree(own_hz := clock.sample_rate_hz or stated_hz, stated_hz):
        dataset = dataset.noting(
            f"its header says {stated_hz:g} Hz; its times' {own_hz:g} Hz is used"
        )
    steps_s = np.diff(clock.seconds(head[clock.index][np.isfinite(head[clock.index])]))
    # Rows may run either way, and a clock that starts again takes one step against them.
    span_s = max(steps_s[steps_s > 0].sum(), -steps_s.sum())
    duration_s = float(table.rows * span_s / max(1, len(head[0]) - 1))
    return replace(
        dataset,
        epoch_s=clock.epoch_s,
        duration_s=duration_s,
        timing=clock.timing,
        local=clock.local,
    )


def _clocks(
    table: Columns, found: Sequence[Clock], indices: Sequence[int], selection: Selection
) -> dict[int, Clock | None]:
    """Each column's clock: the one to its left where the table has several, if the rates agree."""
    adjacent: list[list[Clock]] = []
    for clock in found:
        if not adjacent or any(adjacent[-1][-1].index < i < clock.index for i in indices):
            adjacent.append([])
        adjacent[-1].append(clock)
    # A clock with no channel to its right is a second opinion on the one before it.
    if len(adjacent) > 1 and adjacent[-1][0].index > indices[-1] and found[0].index < indices[0]:
        adjacent[-2:] = [adjacent[-2] + adjacent[-1]]
    leaders: list[tuple[int, Clock]] = []
    for group in adjacent:
        clock = leading_clock(group, table.columns, table.head, selection)
        if leaders and (first := leaders[0][1]):
            same = np.array_equal(table.head[first.index], table.head[clock.index], equal_nan=True)
            if (
                same
                or clock.timing == "unitless"
                or (first.epoch_s is None) != (clock.epoch_s is None)
            ):
                clock = first
            elif first.epoch_s is not None and clock.epoch_s is not None:
                origin = clock.origin - (clock.epoch_s - first.epoch_s) / clock.scale
                clock = replace(clock, origin=origin, epoch_s=first.epoch_s)
        leaders.append((group[0].index, clock))

    def clock_of(index: int) -> Clock | None:
        stated_hz = table.columns[index].sample_rate_hz
        nearest = sorted(leaders, key=lambda each: (each[0] > index, abs(each[0] - index)))
        fitting = (c for _, c in nearest if table.columns[c.index].sample_rate_hz == stated_hz)
        return next(fitting, None)

    return {index: clock_of(index) for index in indices}


def _timed(track: Track, clock: Clock | None, head: Sequence[Floats], index: int) -> Track:
    if not clock:
        return replace(track, clock=track.sample_rate_hz)
    timed = np.isfinite(head[clock.index])
    track = replace(track, sample_rate_hz=clock.sample_rate_hz, clock=(clock.index,))
    # A slower channel, or one of another node, fills only some of the rows, but does so evenly.
    filled = timed & np.isfinite(head[index])
    if clock.timing != "unitless" and 20 < np.count_nonzero(filled) < 0.7 * np.count_nonzero(timed):
        rate_hz = rate_of(clock.seconds(head[clock.index][filled]))
        if rate_hz and not rates_agree(rate_hz, clock.sample_rate_hz or 0):
            timed = filled
            track = replace(
                track, sample_rate_hz=rate_hz, clock=(clock.index, hash(filled.tobytes()))
            )
    times = head[clock.index]
    if not track.sample_rate_hz and len(moments_s := np.unique(clock.seconds(times[timed]))) > 1:
        usual_hz = 1 / float(np.median(np.diff(moments_s)))
        return replace(track, start_s=float(moments_s[0]), usual_hz=usual_hz)
    return replace(track, start_s=float(clock.seconds(times[timed.argmax()])))


def _spares(columns: Sequence[Column], head: Sequence[Floats]) -> Iterator[Spare]:
    for index, (column, values) in enumerate(zip(columns, head, strict=True)):
        known = values[np.isfinite(values)]
        if not len(known):
            yield "empty"
        elif len(columns) == 1:
            yield ""
        elif not is_unit(column.unit) and (
            is_ramp(known) or (len(column.name) > 1 and is_time_name(column.name))
        ):
            yield "counter"
        elif known.min() == 0 and known.max() == 1 and (known == known.round()).all():
            yield "flag"
        elif index > 2 and 0 <= known.min() < known.max():
            with np.errstate(over="ignore", invalid="ignore"):
                apart = np.abs(np.linalg.norm(head[index - 3 : index], axis=0) - values)
                yield "magnitude" if (apart <= 0.2 * known.std()).mean() > 0.9 else ""
        else:
            yield ""


def check_one_sensor(heading: str, labels: Sequence[str]) -> None:
    """Refuse a table with a row for each sensor in turn, which would pass for one fast channel."""
    turns = sum(one != other for one, other in pairwise(labels))
    if all(labels) and 2 * len({*labels}) <= len(labels) < 1.5 * turns:
        raise UnreadableError(
            f"its rows take turns among {listed(sorted({*labels}))} in the column {heading!r}; "
            "give each sensor a column or a file of its own"
        )


def _check_unwrapped(head: Sequence[Floats]) -> None:
    """Refuse one channel whose samples run along the rows, as strong-motion archives write them.

    Read row by row, such a table is one stationary series: the mean square difference of two
    samples depends on how far apart they are, but not on the column that the first stands in.
    """
    width = len(head)
    if not 2 <= width <= 16 or len(head[0]) < 40:
        return
    series = np.transpose(head)[:-1].ravel()
    count = len(series) - 4 * width
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.array(
            [
                np.square(series[lag : lag + count] - series[:count])
                .reshape(-1, width)
                .mean(axis=0)
                for lag in range(1, 4 * width)
                if lag % width
            ]
        )
        wrapped = squares.std(axis=1).max() < 0.1 * np.ptp(squares.mean(axis=1))
    if wrapped:
        raise wrapped_error(width)


def wrapped_error(width: int) -> UnreadableError:
    return UnreadableError(
        f"seems to be one channel, wrapped over lines of {width} samples; write one sample to "
        "a line or, if these are separate channels, name them with --channels"
    )


def _read(
    batches: Batches,
    indices: Sequence[int],
    clocks: Sequence[Clock | None],
    mixed: bool,
    request: Request,
) -> Iterator[Chunk]:
    """``mixed`` tables have several clocks, so a row without values belongs to another."""
    wanted, clock = [indices[i] for i in request.tracks], clocks[request.tracks[0]]
    period_s = 1 / request.sample_rate_hz
    count, origin_s, restated_s, last_s = 0, 0.0, 0.0, -np.inf
    least = clock.origin + request.from_s / clock.scale if clock and clock.seeks else -np.inf
    if clock:
        wanted, request = [*wanted, clock.index], replace(request, from_s=-np.inf)
    for columns, done, start_s in batches(wanted, request, least):
        with np.errstate(over="ignore"):
            values = np.asarray(columns[: len(request.tracks)], np.float32)
        kept = ~np.isnan(values).all(axis=0) if mixed else slice(None)
        if not (values := values[:, kept]).shape[1]:
            continue
        if clock:
            times_s = clock.seconds(np.asarray(columns[-1], np.float64))[kept]
            if start_s is not None and times_s[0] + origin_s <= last_s:
                origin_s = start_s - times_s[0]
            if origin_s:
                times_s += origin_s
            origin_s += clock.unwrap(times_s, last_s, period_s)
            last_s = times_s[-1] if np.isfinite(times_s[-1]) else last_s
            yield Chunk(values, float(times_s[0]), done, times_s)
            continue
        if start_s is not None:
            # A stated step is rounded, so segments that follow on seem a little apart.
            lost_s = start_s - restated_s - count * period_s
            lost_s *= abs(lost_s) > period_s * (0.9 + 2e-3 * count)
            count, origin_s, restated_s = 0, origin_s + count * period_s + lost_s, start_s
        yield Chunk(values, origin_s + count * period_s, done)
        count += values.shape[1]

"""From rows and their times to evenly spaced samples.

Rows whose times are even, but for rounding, pass untouched. A late sample or a few lost ones are
resampled by the times. A longer step is a break.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from edge_agent.recordings.dataset import Chunk, Request
from edge_agent.recordings.rates import SAME_RATE, resolution_s
from edge_agent.recordings.ticks import without_short_ticks
from edge_agent.signals import Floats, Samples

_BRIDGED_PERIODS = 10.5
_BRIDGED_S = 0.05
"""A logger that writes to its card stalls for about this long, whatever its rate."""
_JITTER_PERIODS = 0.25
"""A sample that is nearer than this to its place is left where it is."""
_RATE_ROWS = 128
_OTHER_RATE = 0.3
"""So many rows, whose steps differ from the period by this share, were taken at another rate."""


@dataclass(frozen=True)
class Run:
    """Samples with no gap among them, on their dataset's clock."""

    values: Samples
    start_s: float
    end_s: float
    """When the next sample is due."""
    slack_s: float
    """How far from that the next file may begin and still follow on."""
    done: float
    rows: Chunk
    """The slow channels, which are never resampled."""


def unbroken(
    chunks: Iterable[Chunk], request: Request, sampled: int, steady: bool = True
) -> Iterator[Run]:
    """Runs of the chunks' first ``sampled`` tracks. The rest of them are slow.

    Rows that are not ``steady`` keep no rate, so their times are taken as they stand.
    """
    period_s = 1 / request.sample_rate_hz
    grid = _Grid(period_s, sampled, steady)
    for chunk in without_short_ticks(chunks, request) if sampled else chunks:
        if chunk.times_s is not None:
            yield from grid.runs(chunk.values, chunk.times_s, chunk.done)
            continue
        end_s = chunk.start_s + chunk.values.shape[1] * period_s
        rows = replace(chunk, values=chunk.values[sampled:])
        yield Run(chunk.values[:sampled], chunk.start_s, end_s, period_s / 2, chunk.done, rows)
    if grid.resampled:
        request.note(
            f"its times are uneven, so it was resampled to {request.sample_rate_hz:g} Hz; the "
            f"longest step that was bridged is {grid.longest_s:.3g} s"
        )
    if grid.left_out:
        request.report(
            f"its time column leaves the rate of {request.sample_rate_hz:g} Hz in {grid.left_out} "
            "rows, which were left out; split the file where the rate changes"
        )


def _stray_s(steps_s: Floats, period_s: float) -> float:
    """How far a stamp may lie from its sample's true time."""
    # A spreadsheet that saves a file again may keep only the minutes.
    if np.mean(steps_s == 0) > 0.25 and steps_s[steps_s > 0].min(initial=np.inf) == 60:
        return 60.0
    near_s = steps_s[(steps_s > 0) & (steps_s < 1.5 + 3 * period_s)]
    if not len(near_s):
        return 0.0
    tick_s = resolution_s(near_s)
    if tick_s < 1.01 * period_s and np.mean(np.abs(steps_s) < period_s / 4) > 0.02:
        # Rows that come in bursts were stamped on arrival, as by a serial monitor.
        return 2 * float(np.quantile(near_s, 0.99, method="lower"))
    # Where the period is one tick, rounding explains no uneven step.
    return 0.0 if abs(tick_s / period_s - 1) < 1e-4 else tick_s


def _interpolated(times_s: Floats, values: Samples, at_s: Floats) -> Samples:
    """A cubic through the samples (Catmull and Rom, 1974), which a long step cannot throw off."""
    last = len(times_s) - 1
    left = (np.searchsorted(times_s, at_s, "right") - 1).clip(0, max(0, last - 1))
    before, right, after = ((left + shift).clip(0, last) for shift in (-1, 1, 2))
    step_s = np.maximum(times_s[right] - times_s[left], 1e-12)
    share = ((at_s - times_s[left]) / step_s).clip(0, 1)
    rest = 1 - share
    opening = share * rest**2 * step_s / np.maximum(times_s[right] - times_s[before], 1e-12)
    closing = rest * share**2 * step_s / np.maximum(times_s[after] - times_s[left], 1e-12)
    result = np.empty((len(values), len(at_s)), np.float32)
    # A sample that is in its place stays as it is, whatever its neighbours lack.
    placed = np.flatnonzero(np.minimum(share, rest) < 1e-3)
    own = np.where(share < 0.5, left, right)[placed]
    for out, row in zip(result, values, strict=True):
        out[:] = (
            row[left]
            + (row[right] - row[left]) * share**2 * (3 - 2 * share)
            + (row[right] - row[before]) * opening
            - (row[after] - row[left]) * closing
        )
        out[placed] = row[own]
    return result


class _Grid:
    """Follows a time column from chunk to chunk."""

    def __init__(self, period_s: float, sampled: int, steady: bool) -> None:
        self._period_s, self._sampled, self._steady = period_s, sampled, steady
        self._stray_s = 0.0
        self._stamp_s = np.nan
        """The last row's, as written."""
        self._due_s = np.nan
        """The next sample's time; NaN after a break."""
        self._tail: tuple[Floats, Samples] = np.empty(0), np.empty((sampled, 0), np.float32)
        """The last rows, and their true times."""
        self.resampled, self.longest_s, self.left_out = False, 0.0, 0

    def runs(self, values: Samples, times_s: Floats, done: float) -> Iterator[Run]:
        period_s, first = self._period_s, np.isnan(self._stamp_s)
        steps_s = np.empty_like(times_s)
        steps_s[0] = period_s if first else times_s[0] - self._stamp_s
        np.subtract(times_s[1:], times_s[:-1], out=steps_s[1:])
        self._stamp_s = times_s[-1]
        breaks: Sequence[int] = []
        if not self._steps_are_even(steps_s):
            if self._steady and (first or len(steps_s) > 100):
                self._stray_s = max(self._stray_s, _stray_s(steps_s[1:], period_s))
            longest_s = max(_BRIDGED_PERIODS * period_s, _BRIDGED_S) + self._stray_s
            broken = (steps_s > longest_s) | (steps_s < -1.5 * period_s - self._stray_s)
            breaks = np.flatnonzero(broken).tolist()
            steps_s[broken] = period_s
        for index, (start, stop) in enumerate(pairwise([0, *breaks, len(times_s)])):
            if index:
                self._due_s = np.nan
            if start < stop:
                part = slice(start, stop)
                yield from self._piece(values[:, part], times_s[part], steps_s[part], done)

    def _steps_are_even(self, steps_s: Floats) -> bool:
        slack_s = self._stray_s + _JITTER_PERIODS * self._period_s
        return bool(max(steps_s.max() - self._period_s, self._period_s - steps_s.min()) <= slack_s)

    def _piece(
        self, values: Samples, times_s: Floats, steps_s: Floats, done: float
    ) -> Iterator[Run]:
        period_s, stray_s, count = self._period_s, self._stray_s, len(times_s)
        if np.isnan(self._due_s):
            self._due_s, self._tail = float(times_s[0]), (times_s[:0], values[: self._sampled, :0])
        coarse = stray_s > 0.6 * period_s
        start_s, slack_s = self._due_s, stray_s + _JITTER_PERIODS * period_s
        late_s = np.arange(count, dtype=np.float64)
        late_s *= -period_s
        late_s += times_s
        worst_s = max(late_s.max() - start_s, start_s - late_s.min())
        if (
            self._steps_are_even(steps_s)
            and abs(times_s[0] - start_s) <= slack_s
            and worst_s <= slack_s + SAME_RATE * count * period_s
        ):
            drift_s = float(late_s[-1]) - start_s
            self._due_s += count * period_s + drift_s - max(-stray_s, min(drift_s, stray_s))
            tail = values[: self._sampled, -2:].copy()
            self._tail = self._due_s - period_s * np.arange(tail.shape[1], 0, -1.0), tail
            true_s = times_s - late_s + start_s if coarse else times_s
            yield self._run(values[: self._sampled], start_s, values, true_s, done)
            return
        true_s = self._straightened(times_s, steps_s) if coarse else times_s
        foreign = self._at_another_rate(true_s)
        bent = np.abs(true_s - times_s).max() > 3 * stray_s
        if count > 2 and (bent or (foreign.any() and not foreign.all())):
            for half in (slice(count // 2), slice(count // 2, None)):
                yield from self._piece(values[:, half], times_s[half], steps_s[half], done)
        elif foreign.any():
            self.left_out, self._due_s = self.left_out + count, np.nan
        elif (samples := self._resampled(values[: self._sampled], true_s)).shape[1]:
            yield self._run(samples, start_s, values, true_s, done)

    def _run(
        self, samples: Samples, start_s: float, values: Samples, times_s: Floats, done: float
    ) -> Run:
        rows = Chunk(values[self._sampled :], start_s, done, times_s)
        return Run(samples, start_s, self._due_s, self._stray_s + self._period_s / 2, done, rows)

    def _straightened(self, times_s: Floats, steps_s: Floats) -> Floats:
        """Stamps too coarse to place a sample still give the line that the samples lie on."""
        period_s, stray_s = self._period_s, self._stray_s
        lost = steps_s > stray_s + (1 + _JITTER_PERIODS) * period_s
        places = np.cumsum(np.where(lost, np.round(steps_s / period_s), 1))
        slope_s = period_s
        if len(places) * period_s > 10 * stray_s:
            slope_s = float(np.polyfit(places, times_s - times_s[0], 1)[0])
        line_s: Floats = slope_s * places + np.mean(times_s - slope_s * places)
        before_s = self._tail[0][-1] if len(self._tail[0]) else self._due_s - slope_s * places[0]
        return line_s + float(
            np.clip(before_s + slope_s * places[0] - line_s[0], -stray_s, stray_s)
        )

    def _at_another_rate(self, times_s: Floats) -> Floats:
        """For each group of rows. Slow channels may come at any rate."""
        groups = (len(times_s) - 1) // _RATE_ROWS * bool(self._sampled)
        if not groups:
            return np.zeros(0)
        periods = np.diff(times_s)[: groups * _RATE_ROWS].reshape(groups, -1) / self._period_s
        apart = np.minimum(np.abs(periods.mean(axis=1) - 1), np.abs(np.median(periods, axis=1) - 1))
        return np.where(apart > _OTHER_RATE, 1.0, 0.0)

    def _resampled(self, values: Samples, times_s: Floats) -> Samples:
        times_s, values = np.append(self._tail[0], times_s), np.hstack([self._tail[1], values])
        rising = times_s > np.maximum.accumulate(np.append(-np.inf, times_s[:-1]))
        times_s, values = times_s[rising], values[:, rising]
        self._tail = times_s[-2:].copy(), values[:, -2:].copy()
        count = int(np.floor((times_s[-1] - self._due_s) / self._period_s + 1e-3)) + 1
        # With no samples to make, a block is needed all the same to carry the readings.
        count = max(count, 0 if self._sampled else 1)
        at_s = self._due_s + np.arange(count) * self._period_s
        self._due_s += count * self._period_s
        self.resampled = bool(self._sampled)
        self.longest_s = max(self.longest_s, float(np.diff(times_s).max(initial=0)))
        return _interpolated(times_s, values, at_s)


def overlapping(streams: Sequence[Iterator[Run]], request: Request) -> Iterator[Run]:
    """Channels on separate clocks side by side, to the nearest sample, where all have samples."""
    rate_hz = request.sample_rate_hz
    heads = [next(stream, None) for stream in streams]
    passed, used, due_s = [0] * len(streams), 0, -np.inf
    while len(runs := [run for run in heads if run]) == len(streams):
        start_s = max(run.start_s for run in runs)
        # Just under a half, lest a channel that is half a sample off be moved back and forth.
        skips = [int((start_s - run.start_s) * rate_hz + 0.49) for run in runs]
        count = max(0, min(r.values.shape[1] - skip for r, skip in zip(runs, skips, strict=True)))
        if count:
            values = np.vstack(
                [r.values[:, s : s + count] for r, s in zip(runs, skips, strict=True)]
            )
            # Clocks that drift apart cost a sample now and then, which is no break.
            at_s = due_s if abs(start_s - due_s) < 2.5 / rate_hz else start_s
            due_s, used = start_s + count / rate_hz, used + count
            yield replace(runs[0], values=values, start_s=at_s, end_s=due_s)
        for index, (run, skip) in enumerate(zip(runs, skips, strict=True)):
            taken = min(skip + count, run.values.shape[1])
            passed[index] += taken
            rest = replace(run, values=run.values[:, taken:], start_s=run.start_s + taken / rate_hz)
            heads[index] = rest if rest.values.shape[1] else next(streams[index], None)
    for index, (head, stream) in enumerate(zip(heads, streams, strict=True)):
        passed[index] += sum(run.values.shape[1] for run in chain([head], stream) if run)
    if (lost := max(passed) - used) > 1:
        # To lose most of a recording is a failure, as when one sensor stopped early.
        (request.report if lost > used else request.note)(
            f"its channels cover different times, so {lost / rate_hz:.6g} s in which some have no "
            "samples were left out; to use those, choose fewer channels with --channels"
        )

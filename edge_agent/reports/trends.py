"""Summaries merged into buckets of time, so that a year takes no more room than a day.

Merging averages the levels. It never averages away a gap, a condition or an extreme.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from edge_agent.messages import Condition, Summary
from edge_agent.reports.columns import GROUPS, LARGEST, SLOW_GROUPS, SlowChannel, slow_label
from edge_agent.reports.coverage import ConditionRun, Coverage
from edge_agent.signals import Floats

MAX_SERIES = 1000
MAX_MODES = 30
MAX_WINDOWS = 12
"""Of each condition, in one bucket: all of an hour's, if they are five minutes or longer."""
_TRENDED = ("temperatures_c", "rms", "peak", "probabilities", "mean", "min", "max")
HIGHEST, LOWEST = ("peak:", "max:", "warmest:"), ("min:", "coldest:")
"""The series of which a bucket keeps the extreme, and not the mean."""
# To 1, 2, 10 and 30 minutes, and 1, 3, 6, 12 and 24 hours. Other widths beat with the day's cycle.
_WIDENINGS = (60, 2, 5, 3, 2, 3)


@lru_cache(4096)
def trended(column: str) -> tuple[str, ...]:
    """The series that a bucket keeps of one of a summary's columns."""
    group, _, name = column.partition(":")
    if group == "temperatures_c":
        return column, f"coldest:{name}", f"warmest:{name}"
    return (column,) if group in _TRENDED else ()


class ModalWindow(NamedTuple):
    """One window's modes, as they were measured.

    A mean would mix untracked modes, and would leave the band where frost bends it.
    """

    time_s: float
    condition: Condition
    temperature_c: float | None
    modes: list[tuple[int | None, float, float | None]]
    """Track, frequency and expected frequency."""


def lot(time_s: Any) -> Any:
    """The windows with the lowest are kept: evenly spread, and whatever the order of arrival."""
    return time_s * 0.618033988749895 % 1


def thinned(windows: list[ModalWindow], most: int) -> list[ModalWindow]:
    """At most ``most`` of each condition, so that a few that were not healthy always stay."""
    if len(windows) <= most:
        return windows
    kept, counts = [], Counter[Condition]()
    for window in sorted(windows, key=lambda each: (lot(each.time_s), each.time_s)):
        if counts[window.condition] < most:
            counts[window.condition] += 1
            kept.append(window)
    return kept


@dataclass(slots=True)
class Bucket:
    """The summaries of one stretch of time."""

    start_s: float
    end_s: float
    runs: list[ConditionRun] = field(default_factory=list)
    sums: dict[str, tuple[int, float]] = field(default_factory=dict)
    """Count and sum of each series; for ``HIGHEST`` and ``LOWEST``, 1 and the extreme."""
    windows: list[ModalWindow] = field(default_factory=list)
    slow: dict[str, SlowChannel] = field(default_factory=dict)
    """By the label that their series bear."""

    @classmethod
    def of(cls, summary: Summary) -> Self:
        end_s = summary.time.timestamp()
        start_s = end_s - summary.duration_s
        bucket = cls(start_s, end_s, [ConditionRun(summary.condition, start_s, end_s)])
        columns = [
            (f"{group}:{name}", value)
            for group in GROUPS
            for name, value in getattr(summary, group).items()
        ]
        for name, reading in summary.readings.items():
            label = slow_label(name, reading.unit)
            bucket.slow[label] = name, reading.quantity, reading.unit
            columns += [(f"{group}:{label}", getattr(reading, group)) for group in SLOW_GROUPS]
        sums = [
            (key, (1, value))
            for column, value in columns
            if value is not None and abs(value) < LARGEST
            for key in trended(column)
        ]
        bucket.sums.update(sums[:MAX_SERIES])
        if modes := [(m.track, m.frequency_hz, m.expected_hz) for m in summary.modes[:MAX_MODES]]:
            bucket.windows = [ModalWindow(end_s, summary.condition, summary.temperature_c, modes)]
        return bucket

    def absorb(self, other: "Bucket") -> None:
        self.start_s, self.end_s = min(self.start_s, other.start_s), max(self.end_s, other.end_s)
        self.runs += other.runs
        if other.windows:
            self.windows = thinned(self.windows + other.windows, MAX_WINDOWS)
        if other.slow and len(self.slow) < MAX_SERIES:
            self.slow = self.slow | other.slow
        sums = self.sums
        for key, theirs in other.sums.items():
            if (mine := sums.get(key)) is None:
                if len(sums) < MAX_SERIES:
                    sums[key] = theirs
            elif key.startswith(HIGHEST):
                sums[key] = max(mine, theirs)
            elif key.startswith(LOWEST):
                sums[key] = min(mine, theirs)
            else:
                sums[key] = mine[0] + theirs[0], mine[1] + theirs[1]

    def slot(self, width_s: float) -> int:
        return int((self.start_s + self.end_s) / 2 // width_s)


class Trend:
    """At most ``limit`` buckets, which grow wider as data is added, in any order."""

    def __init__(self, buckets: Iterable[Bucket] = (), limit: int = 1000) -> None:
        self.coverage = Coverage()
        self.width_s = 1.0
        self._limit = limit
        self._widenings = iter(_WIDENINGS)
        self._slots: dict[int, Bucket] = {}
        for bucket in buckets:
            self.add(bucket)

    def add(self, bucket: Bucket) -> None:
        """Takes the bucket over: it may be changed."""
        self.coverage.add(bucket.runs)
        bucket.runs = []
        self._put(bucket.slot(self.width_s), bucket)
        while len(self._slots) > self._limit:
            self._widen()

    def make_room(self, middles_s: Floats) -> None:
        """Widen now as far as summaries at these times would."""
        while len({*self._slots, *np.unique(middles_s // self.width_s).tolist()}) > self._limit:
            self._widen()

    def _widen(self) -> None:
        factor = next(self._widenings, 2)
        self.width_s *= factor
        narrow, self._slots = self._slots, {}
        for slot, each in narrow.items():
            self._put(slot // factor, each)

    def _put(self, slot: int, bucket: Bucket) -> None:
        if (held := self._slots.setdefault(slot, bucket)) is not bucket:
            held.absorb(bucket)

    @property
    def buckets(self) -> list[Bucket]:
        return [self._slots[slot] for slot in sorted(self._slots)]


def merged(buckets: Sequence[Bucket]) -> Bucket:
    """All as one new bucket. There must be at least one."""
    whole = Bucket(buckets[0].start_s, buckets[0].end_s)
    for bucket in buckets:
        whole.absorb(bucket)
    whole.runs = Coverage(whole.runs).runs
    return whole


def series(buckets: Iterable[Bucket], key: str) -> Floats:
    """Each bucket's mean or extreme of one column; NaN where it has none."""
    pairs = (bucket.sums.get(key) for bucket in buckets)
    return np.array([pair[1] / pair[0] if pair else np.nan for pair in pairs])


def names(buckets: Iterable[Bucket], group: str) -> list[str]:
    """The names that occur in a group of columns, in the order first seen."""
    keys: dict[str, object] = {}
    for bucket in buckets:
        keys.update(bucket.sums)
    return [key.partition(":")[2] for key in keys if key.startswith(f"{group}:")]

"""A source's samples by count and by time, and the latest reading of each slow channel."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from edge_agent.signals import CALIBRATION, NO_READINGS, Block, Floats, Layout, Readings, Samples

# Enough for a logger that delivers once a day.
_PAST_EVERY_S, _PAST_READINGS, _NEAR_S = 600.0, 220, 3600.0


class Timeline:
    """Holds a source's blocks, so that each reader can take the stretch that it needs.

    A position is a count of samples. Readers finish with one block before the next is appended.
    """

    def __init__(self) -> None:
        self.sample_rate_hz = 0.0
        self.count = 0
        self._origin, self._origin_s = 0, 0.0
        self._newest, self._newest_s = 0, 0.0
        self._blocks: deque[tuple[int, Block]] = deque()
        self._taken: dict[tuple[int, int], Block] = {}
        """The last stretch that was put together, which the next reader often wants too."""

    def breaks_at(self, block: Block) -> bool:
        ratio = self.sample_rate_hz / block.sample_rate_hz
        return block.gap_s is not None or abs(ratio - 1) > CALIBRATION

    def append(self, block: Block) -> None:
        if block.gap_s is not None or block.sample_rate_hz != self.sample_rate_hz:
            self._origin_s = self.elapsed_s(self.count) + max(0.0, block.gap_s or 0.0)
            self._origin, self.sample_rate_hz = self.count, block.sample_rate_hz
        self._newest, self._newest_s = self.count, block.time_s
        self._blocks.append((self.count, block))
        self.count += block.samples.shape[1]

    def skip(self, seconds: float) -> None:
        """Put the data clock forward, over time that passed before the first block."""
        self._origin_s += seconds

    def elapsed_s(self, at: int) -> float:
        """The data clock: samples plus gaps. It never runs back."""
        counted = at - self._origin
        return self._origin_s + (counted / self.sample_rate_hz if counted else 0.0)

    def time_s(self, at: int) -> float:
        return self._newest_s + (at - self._newest) / self.sample_rate_hz

    def samples(self, start: int, stop: int) -> Samples:
        if known := self._taken.get((start, stop)):
            return known.samples
        parts = [block.samples[:, low:high] for block, low, high in self._overlaps(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def block(self, start: int, stop: int) -> Block:
        """The samples with their readings and times."""
        joined = join([block.part(low, high) for block, low, high in self._overlaps(start, stop)])
        self._taken = {(start, stop): joined}
        return joined

    def blocks(self, start: int, length: int, most: int) -> list[Block]:
        """The stretch of this length, and those after it that the newest block holds."""
        first, newest = self._blocks[-1]
        edges = range(start - first, self.count - first + 1, length)[: most + 1]
        if start < first or len(edges) < 3:
            return [self.block(start, start + length)]
        return newest.parts(edges)

    def forget(self, before: int) -> None:
        blocks = self._blocks
        while blocks and blocks[0][0] + blocks[0][1].samples.shape[1] <= before:
            blocks.popleft()

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Block, int, int]]:
        # From the newest, since a long window keeps thousands of blocks that most readers are past.
        found = []
        for first, block in reversed(self._blocks):
            if first < stop:
                length = block.samples.shape[1]
                found.append((block, max(0, start - first), min(length, stop - first)))
            if first <= start:
                break
        return reversed(found)


def join(parts: Sequence[Block]) -> Block:
    """Consecutive blocks as one."""
    first, last = parts[0], parts[-1]
    if len(parts) == 1:
        return first
    samples = np.concatenate([part.samples for part in parts], axis=1)
    starts = accumulate((part.samples.shape[1] for part in parts), initial=0)
    read = [(start, part) for start, part in zip(starts, parts, strict=False) if part.readings]
    starts_s = [start / first.sample_rate_hz for start, _ in read]
    columns = zip(*(part.readings for _, part in read), strict=True)
    readings = tuple(_joined(own, starts_s) for own in columns)
    return Block(
        samples, first.sample_rate_hz, first.time_s, first.gap_s, readings, last.pause_s, last.late
    )


def _joined(parts: Sequence[Readings], starts_s: Sequence[float]) -> Readings:
    """Of a DAQ's short blocks, most have no reading."""
    read = [
        (each, start_s) for each, start_s in zip(parts, starts_s, strict=True) if len(each.values)
    ]
    if not read:
        return NO_READINGS
    offsets_s = np.concatenate([each.offsets_s + start_s for each, start_s in read])
    return Readings(offsets_s, np.concatenate([each.values for each, _ in read]))


class _Reading(NamedTuple):
    value: float = math.nan
    read_s: float = -math.inf
    fresh_until_s: float = -math.inf


_NEVER_READ = _Reading()


class LatestReadings:
    """The newest reading of each slow channel of one source, on that source's data clock."""

    def __init__(self) -> None:
        self._latest: dict[str, _Reading] = {}
        self._past = defaultdict[str, deque[tuple[float, float]]](
            lambda: deque(maxlen=_PAST_READINGS)
        )
        """Each thermometer's UTC times and readings, for another source's files to look up."""
        self.doubted: frozenset[str] = frozenset()
        """The channels that the sensor checks doubt."""

    def hold(self, layout: Layout, block: Block, start_s: float) -> None:
        for channel, readings in zip(layout.slow, block.readings, strict=False):
            if not (offsets_s := readings.offsets_s[-2:].tolist()):
                continue
            name, read_s, value = channel.name, start_s + offsets_s[-1], readings.values.item(-1)
            before_s = self._latest.get(name, _NEVER_READ).read_s
            # Frames and windows overlap, so a reading may be offered twice.
            if abs(read_s - before_s) > 1e-6:
                interval_s = read_s - (start_s + offsets_s[0] if offsets_s[1:] else before_s)
                until_s = read_s + channel.stale_after_s(interval_s)
                self._latest[name] = _Reading(value, read_s, until_s)
            if channel.quantity == "temperature" and name not in self.doubted:
                past, time_s = self._past[name], block.time_s + offsets_s[-1]
                if not past or abs(time_s - past[-1][0]) >= _PAST_EVERY_S:
                    past.append((time_s, value))

    def value_at(self, name: str, time_s: float) -> float:
        """A thermometer's reading nearest to a UTC time of the last day or so; else NaN."""
        near = ((abs(read_s - time_s), value) for read_s, value in self._past.get(name, ()))
        apart_s, value = min(near, default=(math.inf, math.nan))
        return value if apart_s <= _NEAR_S else math.nan

    def value(self, name: str, elapsed_s: float) -> float:
        """NaN if the reading is stale or in doubt."""
        reading = self._latest.get(name, _NEVER_READ)
        fresh = reading.fresh_until_s >= elapsed_s and name not in self.doubted
        return reading.value if fresh else math.nan

    def values(self, names: Sequence[str], elapsed_s: float) -> Floats:
        return np.array([self.value(name, elapsed_s) for name in names], float)

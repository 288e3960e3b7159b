"""Slow channels: their readings, and the blocks that those belong with."""

from collections.abc import Sequence

import numpy as np

from edge_agent.recordings.dataset import Chunk, Dataset, Request
from edge_agent.recordings.resampling import unbroken
from edge_agent.signals import NO_READINGS, Floats, Mask, Readings


def readings_of(rows: Chunk, sample_rate_hz: float, from_s: float) -> list[Readings]:
    """An empty cell is no reading. In a slow channel of its own, NaN is the device's fault."""
    if not len(rows.values):
        return []
    offsets_s = rows.row_times_s(sample_rate_hz) - from_s
    faults = rows.times_s is None and sample_rate_hz <= 1
    found = []
    for values in rows.values.astype(np.float64):
        known = ~np.isnan(values)
        whole = faults or known.all()
        found.append(Readings(offsets_s, values) if whole else _part(offsets_s, values, known))
    return found


def _part(times_s: Floats, values: Floats, kept: Mask) -> Readings:
    return Readings(times_s[kept], values[kept])


def thinned(readings: Readings, zero_s: float, after_s: float) -> Readings:
    """The first reading in each second after that of ``after_s``. Offsets count from ``zero_s``."""
    # The margin keeps a 1 Hz clock's rounding errors from putting two readings in one second.
    seconds = np.floor(np.append(after_s, readings.offsets_s + zero_s) + 1e-4)
    return _part(readings.offsets_s, readings.values, seconds[1:] != seconds[:-1])


def merged(parts: Sequence[Readings]) -> Readings:
    """In time order, with each moment once."""
    parts = [part for part in parts if len(part.offsets_s)]
    if not parts:
        return NO_READINGS
    times_s, firsts = np.unique(np.concatenate([p.offsets_s for p in parts]), return_index=True)
    return Readings(times_s, np.concatenate([part.values for part in parts])[firsts])


class Log:
    """All the readings of one slow channel, handed out block by block."""

    def __init__(self, readings: Readings) -> None:
        self.times_s, self._values = readings.offsets_s, readings.values
        self._next = 0
        self.used = 0
        """How many fell within a block."""

    def during(self, start_s: float, end_s: float, follows: bool) -> Readings:
        """Each reading once while the blocks follow on. After a break, the last before it too."""
        first = self._next
        if not follows:
            first = max(0, int(np.searchsorted(self.times_s, start_s + 1e-6, "right")) - 1)
        self._next = max(first, int(np.searchsorted(self.times_s, end_s - 1e-6)))
        self.used += self._next - first
        return Readings(
            self.times_s[first : self._next] - start_s, self._values[first : self._next]
        )


def read_logs(dataset: Dataset, request: Request, zero_s: float) -> list[Log]:
    """The tracks of a request, whole, timed from when the dataset's clock read ``-zero_s``."""
    chunks, rate_hz = dataset.chunks(request), request.sample_rate_hz
    if rate_hz > 1:
        # Rows that share a coarse stamp each get a time of their own.
        chunks = (run.rows for run in unbroken(chunks, request, 0))
    parts: list[list[Readings]] = [[] for _ in request.tracks]
    for chunk in chunks:
        for part, readings in zip(parts, readings_of(chunk, rate_hz, -zero_s), strict=True):
            part.append(readings)
    return [Log(merged(part)) for part in parts]

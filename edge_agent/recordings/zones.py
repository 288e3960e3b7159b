"""Times that a logger keeps in its local zone, as UTC."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from edge_agent.recordings.dataset import Dataset, Request, is_possible
from edge_agent.recordings.dates import DAY_S
from edge_agent.signals import Floats

_QUARTER_S = 900
"""Zones change their offset only on the quarter hour."""


class LocalTimes:
    """Follows a local clock. The hour that comes twice in autumn is told by the rows' order."""

    def __init__(self, zone: str, repeating: bool = False) -> None:
        """``repeating`` if the first row lies in the second pass of that hour."""
        self._zone, self._repeating, self._last_s = ZoneInfo(zone), repeating, -np.inf

    def offsets_s(self, local_s: Floats) -> tuple[Floats, Floats]:
        """How far the clock is ahead of UTC, on the first and on the second pass."""
        known_s = np.where(is_possible(local_s), local_s, 0)
        quarters, rows = np.unique(known_s // _QUARTER_S, return_inverse=True)
        zero = datetime.fromtimestamp(0, UTC).replace(tzinfo=self._zone)
        moments = [zero + timedelta(seconds=each * _QUARTER_S) for each in quarters]
        first_s, second_s = (
            np.array(
                [(m.replace(fold=fold).utcoffset() or timedelta()).total_seconds() for m in moments]
            )
            for fold in (0, 1)
        )
        return first_s[rows], second_s[rows]

    def utc_s(self, local_s: Floats) -> Floats:
        first_s, second_s = self.offsets_s(local_s)
        twice, steps_s = first_s > second_s, np.diff(local_s, prepend=self._last_s)
        if not twice.any():
            self._last_s, self._repeating = local_s[-1], False
            return local_s - first_s
        # An hourly table repeats its stamp, and any other steps back.
        around_s = np.pad(local_s, (2, 1), "edge")
        hourly = (steps_s == 0) & (around_s[3:] - around_s[:-3] >= 3600)
        back = twice & (hourly | (steps_s < -_QUARTER_S))
        anew = ~twice | (np.isfinite(steps_s) & (steps_s > DAY_S))
        rows = np.arange(len(local_s))
        last_back = np.maximum.accumulate(np.where(back, rows, -1 if self._repeating else -3))
        repeating = last_back > np.maximum.accumulate(np.where(anew, rows, -2))
        self._last_s, self._repeating = local_s[-1], bool(repeating[-1])
        return local_s - np.where(repeating, second_s, first_s)


def in_zone(dataset: Dataset, zone: str, written_s: float) -> Dataset:
    """``written_s`` is when the file was last changed, in UTC."""
    if dataset.epoch_s is None or not dataset.local or not zone:
        return dataset
    local_s = dataset.epoch_s
    first_s, second_s = LocalTimes(zone).offsets_s(np.array(dataset.span_s))
    repeating = first_s[0] > second_s[0] and _begins_in_the_second_pass(dataset, zone, written_s)
    epoch_s = local_s - float((second_s if repeating else first_s)[0])

    def start() -> Callable[[Floats], Floats]:
        clock = LocalTimes(zone, bool(repeating))

        def convert(times_s: Floats) -> Floats:
            ahead_s = np.round(times_s + local_s - clock.utc_s(times_s + local_s))
            return times_s + (local_s - epoch_s - ahead_s)

        return convert

    return replace(dataset.retimed(start) if dataset.local == "rows" else dataset, epoch_s=epoch_s)


def _begins_in_the_second_pass(dataset: Dataset, zone: str, written_s: float) -> bool:
    """It does not if its clock steps back. It does if it runs out of that hour without doing so."""
    end_s = dataset.span_s[1]
    if dataset.local == "rows":
        request = Request((0,), 1.0, lambda words: None, lambda words: None)
        times_s = np.concatenate([chunk.row_times_s(1) for chunk in dataset.chunks(request)])
        hourly = len(times_s) > 2 and times_s[0] == times_s[1] <= times_s[2] - 3600
        if hourly or (np.diff(times_s) < -_QUARTER_S).any():
            return False
        end_s = float(times_s[-1]) + (dataset.epoch_s or 0)
    first_s, second_s = LocalTimes(zone).offsets_s(np.array([end_s]))
    if dataset.local == "rows" and first_s[0] == second_s[0]:
        return True
    # Nothing in the file tells, but it was not written before its last row was measured.
    return bool(written_s > end_s - second_s[0] - _QUARTER_S)

"""Lays datasets end to end: where they follow on, where time was lost, and where they overlap."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edge_agent.recordings.entry import Entry
from edge_agent.recordings.resampling import Run
from edge_agent.recordings.slow import merged
from edge_agent.signals import NO_READINGS, Block, Readings


def in_time_order(entries: Sequence[Entry]) -> list[Entry]:
    """Files with a start time first. The rest keep their order, unless they share one clock."""
    timed = [entry for entry in entries if entry.dataset.epoch_s is not None]
    timed.sort(key=lambda entry: (entry.dataset.epoch_s or 0) + entry.start_s)
    rest = [entry for entry in entries if entry.dataset.epoch_s is None]
    if (np.diff(sorted(entry.start_s for entry in rest)) > 1).all():
        rest.sort(key=lambda entry: entry.start_s)
    return timed + rest


class Joiner:
    """Turns runs into blocks, file after file."""

    def __init__(self) -> None:
        self._entry: Entry | None = None
        self._zero_s = 0.0
        """What UTC was when the clock of the current dataset read 0."""
        self._due_s = 0.0
        """When the next sample is due, on that clock."""
        self._slack_s = 0.0
        self._pushed_s = 0.0
        """How much later than stated the current dataset was taken to start."""
        self._overlapped = False

    def block(
        self, entry: Entry, run: Run, readings: Sequence[Readings], report: Callable[[str], None]
    ) -> Block | None:
        """None if an earlier file has covered this time."""
        entering = entry is not self._entry
        unsure = entering and self._enter(entry, run)
        lost_s = run.start_s - self._due_s
        slack_s = max(self._slack_s, run.slack_s) if entering else 0.5 / entry.sample_rate_hz
        block = Block(
            run.values, entry.sample_rate_hz, self._zero_s + run.start_s, None, (*readings,)
        )
        if lost_s < -slack_s and self._overlapped:
            report("overlaps the file before it; the time that both cover is used once")
            repeated, length = round(-lost_s * entry.sample_rate_hz), run.values.shape[1]
            if repeated >= length:
                return None
            block = block.part(repeated, length)
        elif lost_s < -slack_s:
            report(
                "its time column repeats or runs backwards; rows were kept in order, with a break"
            )
            unsure = True
        if lost_s > slack_s or unsure:
            block = replace(block, gap_s=max(0.0, lost_s))
        self._due_s, self._slack_s, self._overlapped = run.end_s, run.slack_s, False
        return block

    def _enter(self, entry: Entry, run: Run) -> bool:
        """Move to the next file's clock. True if it cannot be known to follow on."""
        before, self._entry = self._entry, entry
        epoch_s = entry.dataset.epoch_s
        if before is None:
            self._zero_s = -entry.start_s if epoch_s is None else epoch_s
            self._due_s = run.start_s
            return False
        unsure = entry.sample_rate_hz != before.sample_rate_hz
        if epoch_s is None:
            if before.dataset.epoch_s is None and run.start_s >= self._due_s - run.slack_s:
                return unsure
            self._zero_s += self._due_s - run.start_s
            self._due_s = run.start_s
            return True
        self._due_s += self._zero_s - epoch_s
        self._zero_s = epoch_s
        early_s = self._due_s - run.start_s
        pushed_s, self._pushed_s = self._pushed_s, 0.0
        step_s = max(entry.dataset.epoch_step_s, before.dataset.epoch_step_s)
        if run.slack_s < early_s < step_s + pushed_s:
            # The start was rounded down, so the files only seem to overlap.
            self._zero_s += early_s
            self._pushed_s = early_s
            self._due_s = run.start_s
            return True
        self._overlapped = True
        return unsure


def cropped(blocks: Iterable[Block], at_s: float, start_s: float, end_s: float) -> Iterator[Block]:
    """The part between two times, of blocks that begin at ``at_s``."""
    latest: dict[int, Readings] = {}
    begun = False
    for block in blocks:
        at_s += block.gap_s or 0.0
        length, rate_hz = block.samples.shape[1], block.sample_rate_hz
        start, stop = (round(min(max((s - at_s) * rate_hz, 0), length)) for s in (start_s, end_s))
        if not begun:
            # The first window needs the last readings from before it.
            for row, readings in enumerate(block.readings):
                passed = len(readings.offsets_s)
                if start < length:
                    passed = int(np.searchsorted(readings.offsets_s, start / rate_hz)) * (start > 0)
                if passed:
                    last = slice(passed - 1, passed)
                    latest[row] = Readings(readings.offsets_s[last] + at_s, readings.values[last])
        if start < stop:
            part = block.part(start, stop)
            yield part if begun else _opening(part, latest, at_s + start / rate_hz)
            begun = True
        at_s += block.duration_s
        if at_s >= end_s + 0.5 / rate_hz:
            return


def _opening(block: Block, latest: dict[int, Readings], at_s: float) -> Block:
    earlier = {row: Readings(each.offsets_s - at_s, each.values) for row, each in latest.items()}
    readings = (
        merged([earlier.get(row, NO_READINGS), each]) for row, each in enumerate(block.readings)
    )
    return replace(block, gap_s=None, readings=tuple(readings))

"""The end of a logger's files, read by the service's own source so that its rules apply."""

import glob
import math
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import NamedTuple

from edge_agent.check.sensors import Capture, captured
from edge_agent.pipeline.progress import Progress
from edge_agent.recordings import Selection
from edge_agent.settings.folder import FolderSettings
from edge_agent.signals import MOST_TURNS, Block, Layout
from edge_agent.sources.folder import FolderSource

_POLLS = 2
"""One finds a file, and the next finds it at rest and reads it."""
_SKIPPED_S = 3600.0
"""At each poll: longer than the source waits for a file to rest, or to say what ails it."""


class _Hurry(Event):
    """A source's clock and its signal to stop, under which its waits take no time."""

    def __init__(self) -> None:
        super().__init__()
        self._polls = 0

    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return self._polls * _SKIPPED_S

    def wait(self, timeout: float | None = None) -> bool:
        self._polls += 1
        return self._polls >= _POLLS


class _Reading(NamedTuple):
    value: float
    time_s: float
    lasts_s: float


class Tail:
    """Reads ``paths`` whole and in turn, and keeps the newest ``duration_s`` of their data."""

    def __init__(
        self, section: FolderSettings, expected: Selection, paths: Sequence[Path], duration_s: float
    ) -> None:
        self.layout: Layout | None = None
        """Of the newest data, if there is any."""
        self.last_s = -math.inf
        """The time of the last row."""
        self.late = True
        """Whether that is too old, or too far ahead, to speak for the present."""
        self.trouble: str | None = None
        self._duration_s, self._blocks = duration_s, deque[Block]()
        self._latest: dict[str, _Reading] = {}
        progress = Progress()
        for path in paths:
            alone = {"pattern": glob.escape(str(path.relative_to(section.path)))}
            source = FolderSource(section.model_copy(update=alone), expected, hurry := _Hurry())
            source.resume(progress.save())
            for block in source.blocks(hurry):
                assert block.recording_s is not None
                progress.advance({block.recording_s: block.time_s + block.duration_s})
                self._keep(block, source.layout)
            self.trouble = source.trouble

    def _keep(self, block: Block, layout: Layout) -> None:
        last_s, blocks = block.time_s + block.duration_s - 1 / block.sample_rate_hz, self._blocks
        if last_s < self.last_s:
            return
        self.layout, self.last_s, self.late = layout, last_s, block.late
        if block.gap_s is not None:
            blocks.clear()
        blocks.append(block)
        while len(blocks) > 1 and last_s - blocks[1].time_s >= self._duration_s:
            blocks.popleft()
        for channel, each in zip(layout.slow, block.readings, strict=False):
            for offset_s, value in zip(each.offsets_s[-2:], each.values[-2:], strict=True):
                time_s, before = block.time_s + offset_s, self._latest.get(channel.name)
                turn_s = time_s - before.time_s if before else 0.0
                lasts_s = max(channel.stale_after_s(turn_s), MOST_TURNS * turn_s)
                self._latest[channel.name] = _Reading(value, time_s, lasts_s)

    def capture(self, layout: Layout) -> Capture:
        """A slow channel that has fallen silent while the rows went on has no reading."""
        first, *rest = self._blocks
        length, rest_s = first.samples.shape[1], sum(each.duration_s for each in rest)
        wanted = max(1, round((self._duration_s - rest_s) * first.sample_rate_hz))
        latest = {
            name: each.value
            for name, each in self._latest.items()
            if self.last_s - each.time_s <= each.lasts_s
        }
        return captured(layout, [first.part(max(0, length - wanted), length), *rest], latest)

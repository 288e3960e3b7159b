"""One source's sensor checks as the pipeline sees them: doubts, concerns and their evidence."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from edge_agent.checkpoints import SavedState
from edge_agent.detectors.contract import Concern
from edge_agent.errors import blaming
from edge_agent.messages import AlarmType
from edge_agent.pipeline.steps import Frames
from edge_agent.pipeline.trail import Trail
from edge_agent.quality.monitor import SensorMonitor
from edge_agent.quality.survey import Survey
from edge_agent.settings import Settings
from edge_agent.signals import CALIBRATION, Block, Layout


class CheckedFrame(NamedTuple):
    """A frame, and what stands against the sensors after it."""

    frame: Block
    rows: Sequence[int] = ()
    """The sampled channels that are in doubt."""
    slow: frozenset[str] = frozenset()
    faults: tuple[Concern, ...] = ()
    evidence: Frames | None = None


class SensorChecks:
    """A component like a detector: it has a name, a checkpoint, and alarms that can be reset."""

    def __init__(
        self, name: str, layout: Layout, settings: Settings, window_s: float, *, evidence: bool
    ) -> None:
        """``window_s`` is the shortest window that a detector takes of this source, or 0."""
        self.name, self._layout, self._settings, self._window_s = name, layout, settings, window_s
        self._evidence = evidence
        self._faults: tuple[Concern, ...] = ()
        self._build(layout.sample_rate_hz, None)

    def _build(self, rate_hz: float, state: SavedState | None) -> None:
        checks = {each.name: each.check for each in self._settings.quantities if each.check}
        monitor = SensorMonitor(
            self._layout, rate_hz, self._settings.sensors, checks, self._window_s
        )
        if state:
            monitor.restore(state)
        self._monitor, self._rate_hz = monitor, rate_hz
        self._trail: Trail[Block] = Trail(monitor.save, kept=self._evidence)

    def set_rate(self, rate_hz: float) -> None:
        if abs(rate_hz / self._rate_hz - 1) > CALIBRATION:
            self._build(rate_hz, self.save())

    def check(self, frames: Sequence[Block]) -> list[CheckedFrame]:
        """Frames that follow each other."""
        with blaming(self.name):
            surveys = self._monitor.survey(frames)
            return [self._check(*each) for each in zip(frames, surveys, strict=True)]

    def _check(self, frame: Block, surveyed: Survey | None) -> CheckedFrame:
        self._trail.add(frame)
        report = self._monitor.check(frame, surveyed)
        if report.all_well:
            self._faults = ()
            return CheckedFrame(frame)
        self._faults = tuple(
            Concern("sensor", "warning", fault.explanation, fault.channel, fault.fault)
            for fault in report.faults
        )
        rows = np.flatnonzero(~report.usable).tolist()
        slow = frozenset(compress(self._layout.slow_names, ~report.usable_slow))
        return CheckedFrame(frame, rows, slow, *self.standing())

    def standing(self) -> tuple[tuple[Concern, ...], Frames | None]:
        """The confirmed faults, and the frames that show them."""
        return self._faults, self._trail.take() if self._faults else None

    def reset(self, alarm_type: AlarmType, channel: str | None) -> None:
        self._monitor.accept(channel or "")
        self._faults = tuple(fault for fault in self._faults if fault.channel != channel)
        self._trail.clear()

    def save(self) -> SavedState:
        return self._monitor.save()

    def restore(self, state: SavedState) -> None:
        self._build(self._rate_hz, state)

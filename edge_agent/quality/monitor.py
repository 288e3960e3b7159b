"""Follows each sensor's health from frame to frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.checkpoints import SavedState
from edge_agent.quality.accelerometers import Accelerometers
from edge_agent.quality.episode import Doubt, Episode
from edge_agent.quality.saved import SavedCheck, SavedMonitor
from edge_agent.quality.settings import SensorSettings
from edge_agent.quality.slow import CheckFactory, ReadingCheck, SlowCheck
from edge_agent.quality.survey import Survey
from edge_agent.quality.thermometer import Thermometer
from edge_agent.quantities import TEMPERATURE, VIBRATION
from edge_agent.signals import Block, Channel, Layout, Mask

CHECKS: Mapping[str, CheckFactory] = {TEMPERATURE.name: Thermometer}
"""By quantity. Vibration has ``Accelerometers``, and any that is not listed a ``ReadingCheck``."""

_BREAK_S = 60.0
_JITTER_S = 0.25


@dataclass(frozen=True)
class SensorFault:
    """A confirmed fault of one sensor."""

    channel: str
    fault: str
    explanation: str


@dataclass(frozen=True)
class SensorReport:
    """The sensors' health after one frame of raw samples."""

    usable: Mask
    """(channels,) False from the first doubt on, before a fault is confirmed."""
    usable_slow: Mask
    faults: tuple[SensorFault, ...]
    """Every fault that stands now; at most one a channel."""
    all_well: bool


class SensorMonitor:
    """Doubts a sensor at once, and names its fault once the doubt has lasted.

    ``checks`` adds to ``CHECKS``. A sampled channel that is no vibration goes to its quantity's
    check too, with each frame's mean as one reading. ``window_s`` is the shortest window that a
    detector judges: the longer it is, the longer an unclear change of gain is watched first.
    """

    def __init__(
        self,
        layout: Layout,
        sample_rate_hz: float,
        settings: SensorSettings,
        checks: Mapping[str, CheckFactory] | None = None,
        window_s: float = 0.0,
    ) -> None:
        self._table = {**CHECKS, **(checks or {})}
        self._channels, self._sampled = (*layout.channels, *layout.slow), len(layout.channels)
        self._ignored = set(settings.ignore)
        vibrating = [each.quantity == VIBRATION.name for each in layout.channels]
        self._rows: list[int] = np.flatnonzero(vibrating).tolist()
        self._pick = slice(None) if all(vibrating) else self._rows
        self._accelerometers = Accelerometers(
            [layout.channels[row] for row in self._rows], sample_rate_hz, self._ignored
        )
        self._accelerometers.window_s = window_s
        self._checks = {
            index: self._new_check(channel)
            for index, channel in enumerate(self._channels)
            if index not in self._rows
        }
        self._after_gap: set[int] = set()
        """The checks that have had no reading since a gap."""
        self._episodes = [Episode() for _ in self._channels]
        self._now_s = 0.0
        self._next_time_s = 0.0
        self._simulated, self._restored = layout.simulated, False
        self._all_well = self._report([None] * len(self._channels))

    def _new_check(self, channel: Channel) -> SlowCheck:
        return self._table.get(channel.quantity, ReadingCheck)(channel)

    def survey(self, frames: Sequence[Block]) -> Sequence[Survey | None]:
        """What ``check`` needs of each frame, as far as that depends on the frame alone."""
        if not self._rows:
            return [None] * len(frames)
        stacked = np.array([frame.samples[self._pick] for frame in frames], np.float32, order="C")
        return self._accelerometers.survey(stacked)

    def check(self, frame: Block, surveyed: Survey | None = None) -> SensorReport:
        """Frames are raw, in order and all of one length. To survey many at once saves time."""
        frame_s = frame.duration_s
        # A restart leaves no gap on the first block, so the time stamps are heeded too.
        jump_s = abs(frame.time_s - self._next_time_s)
        if frame.gap_s is not None or jump_s > _BREAK_S:
            self._accelerometers.step_over_gap()
            self._after_gap = set(self._checks)
        if self._restored and self._simulated and jump_s > _JITTER_S:
            self._accelerometers.start_over()
        self._next_time_s, self._restored = frame.time_s + frame_s, False
        surveyed = surveyed or self.survey([frame])[0]
        doubts = self._accelerometers.doubts(surveyed) if surveyed else []
        self._read(frame)
        self._now_s += frame_s
        for index, check in self._checks.items():
            doubt = check.doubt(self._now_s)
            doubts.insert(index, None if doubt and doubt.fault in self._ignored else doubt)
        all_well = True
        for episode, doubt in zip(self._episodes, doubts, strict=True):
            if doubt or episode.doubts:
                episode.add(doubt, frame_s)
                all_well = False
        return self._all_well if all_well else self._report(doubts)

    def _read(self, frame: Block) -> None:
        for index, check in self._checks.items():
            if index < self._sampled:
                times_s, values = [self._now_s], [float(frame.samples[index].mean())]
            elif frame.readings and len((readings := frame.readings[index - self._sampled]).values):
                times_s = (self._now_s + readings.offsets_s).tolist()
                values = readings.values.tolist()
            else:
                continue
            check.read(times_s, values, index in self._after_gap)
            self._after_gap.discard(index)
        Thermometer.trust_shared_jumps(self._checks.values())

    def _report(self, doubts: list[Doubt | None]) -> SensorReport:
        sensors = list(zip(self._channels, self._episodes, doubts, strict=True))
        usable = np.array([not (doubt or episode.fault) for _, episode, doubt in sensors], bool)
        faults = tuple(
            SensorFault(
                each.name, episode.fault, f"{each.name} {episode.seen}. {episode.advice}".strip()
            )
            for each, episode, _ in sensors
            if episode.fault
        )
        return SensorReport(
            usable[: self._sampled], usable[self._sampled :], faults, bool(usable.all())
        )

    def accept(self, channel: str) -> None:
        """A person has reset this sensor's alarm: what it gives now is taken as its normal."""
        for index, each in enumerate(self._channels):
            if each.name == channel:
                self._episodes[index] = Episode()
                if index in self._checks:
                    self._checks[index] = self._new_check(each)
                else:
                    self._accelerometers.accept(self._rows.index(index))

    def save(self) -> SavedState:
        names = [each.name for each in self._channels]
        checks = {
            names[index]: SavedCheck(
                self._channels[index].quantity, check.save(), index in self._after_gap
            )
            for index, check in self._checks.items()
        }
        return SavedMonitor(
            window_s=self._accelerometers.window_s,
            now_s=self._now_s,
            next_time_s=self._next_time_s,
            episodes=dict(zip(names, self._episodes, strict=True)),
            accelerometers=self._accelerometers.save(),
            checks=checks,
        ).dump()

    def restore(self, saved: SavedState) -> None:
        """Each sensor takes up what was saved under its name, and any other starts afresh."""
        state = SavedMonitor.load(saved)
        checks = {index: self._new_check(self._channels[index]) for index in self._checks}
        kept = {
            index: each
            for index in checks
            if (each := state.checks.get(self._channels[index].name))
            and each.quantity == self._channels[index].quantity
        }
        for index, each in kept.items():
            checks[index].restore(each.state)
        self._accelerometers.restore(state.accelerometers)
        self._checks, self._after_gap = checks, {index for index in kept if kept[index].after_gap}
        self._now_s, self._next_time_s = state.now_s, state.next_time_s
        self._restored = True
        # Evidence is decided again without its detectors.
        self._accelerometers.window_s = self._accelerometers.window_s or state.window_s
        self._episodes = [state.episodes.get(each.name, Episode()) for each in self._channels]

"""Thermal movement as a detector: it learns each channel by the hour, and reports a departure."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from edge_agent.checkpoints import Checkpoint, SavedState
from edge_agent.detectors.block_clock import BlockClock
from edge_agent.detectors.contract import Concern, Finding, StreamSpec
from edge_agent.detectors.movement.series import Series
from edge_agent.detectors.movement.settings import MovementSettings
from edge_agent.features.dlm.stored import Stored
from edge_agent.features.dlm.weather import DAY_S, HOUR_S, MOST_THERMOMETERS
from edge_agent.messages import AlarmType, Severity
from edge_agent.signals import Block, Channel, Floats, Layout

# An hour's value is the median of a reading every so often, which no lorry or wild reading moves.
_SPOT_EVERY_S = 300.0
# A departure of this many of the model's units is what 15 °C would do.
_MAJOR = 6.0
# A longer time from one reading to the next misses the day's swing, and counts as a gap.
_LONGEST_STEP_S = 6 * HOUR_S
# What the coarsest gauges of each quantity resolve, in its unit.
_COARSEST_STEPS = {"displacement": 1.0, "tilt": 0.1}

_Row = list[float | None]


class _Departure(Stored):
    onset_s: float
    value: float
    """The furthest so far from what was ``expected``."""
    expected: float
    seized: bool = False


class _Channel(Stored):
    thermometers: tuple[str, ...]
    """Those that it is learned against."""
    hours: list[_Row] = Field(default_factory=list)
    """While it is learning: each hour's time, value and temperatures."""
    series: Series | None = None
    judged_s: float = 0.0
    found: _Departure | None = None


class _Saved(Checkpoint):
    clock: BlockClock = Field(default_factory=BlockClock)
    hour_s: float = 0.0
    """When the present hour began."""
    spots: dict[str, list[tuple[float, float]]] = Field(default_factory=dict)
    channels: dict[str, _Channel] = Field(default_factory=dict)


def _judge(
    known: _Channel, series: Series, at_s: float, value: float, temperatures_c: Floats
) -> None:
    expected = series.take(max(at_s - known.judged_s, 1.0), value, temperatures_c)
    change, seized_hours = series.monitor.change, series.seized_hours()
    if known.found is None and (change or seized_hours):
        onset_s = at_s - (change.age_s if change else seized_hours * HOUR_S)
        known.found = _Departure(onset_s=onset_s, value=value, expected=expected)
    # A seized bearing passes its expected place twice a day, and is no better for that.
    if found := known.found:
        found.seized |= bool(seized_hours)
        if abs(value - expected) > abs(found.value - found.expected):
            found.value, found.expected = value, expected


class Movement:
    """A ``StreamDetector`` that never vouches for health: a bearing is not the bridge."""

    vouches = False

    def __init__(
        self, name: str, layout: Layout, channels: Sequence[Channel], settings: MovementSettings
    ) -> None:
        self.name, self._channels, self._settings = name, channels, settings
        self._thermometers = layout.temperatures[:MOST_THERMOMETERS]
        self.spec = StreamSpec((*(each.name for each in channels), *self._thermometers))
        self._rows = {name: layout.slow_names.index(name) for name in self.spec.channels}
        self._state = _Saved()

    @property
    def armed(self) -> bool:
        return any(each.series for each in self._state.channels.values())

    def feed(self, block: Block) -> list[Finding]:
        state = self._state
        if block.late and block.time_s + 1 < (state.clock.end_time_s or -math.inf):
            # The model's lags need the hours in their order.
            return []
        start_s = state.clock.advance(block)
        findings = self._end_hour(start_s)
        for name, row in self._rows.items() if block.readings else ():
            spots, values = state.spots.setdefault(name, []), block.readings[row].values
            due = len(values) and not (spots and start_s < spots[-1][0] + _SPOT_EVERY_S)
            if due and math.isfinite(values[-1]):
                spots.append((start_s, float(values[-1])))
        return findings + self._end_hour(state.clock.now_s)

    def _end_hour(self, now_s: float) -> list[Finding]:
        state = self._state
        if now_s < state.hour_s + HOUR_S - 1:
            return []
        hour = {
            name: float(np.median(spots, axis=0)[1]) for name, spots in state.spots.items() if spots
        }
        at_s, state.hour_s, state.spots = state.hour_s + HOUR_S, now_s, {}
        for channel in self._channels:
            known = state.channels.setdefault(
                channel.name, _Channel(thermometers=self._thermometers)
            )
            if not {*known.thermometers} & {*self._thermometers}:
                known.thermometers = self._renamed(known)
            temperatures_c = np.array([hour.get(name, np.nan) for name in known.thermometers])
            if channel.name in hour and np.isfinite(temperatures_c).any():
                if known.series:
                    _judge(known, known.series, at_s, hour[channel.name], temperatures_c)
                else:
                    self._learn(known, channel, [at_s, hour[channel.name], *temperatures_c])
                known.judged_s = at_s
        concerns = tuple(filter(None, map(self._concern, self._channels)))
        if concerns:
            return [Finding("damaged", "suspect", concerns[0].explanation, 0, concerns=concerns)]
        judged = [
            name for name, each in state.channels.items() if each.series and each.judged_s == at_s
        ]
        if not judged:
            return [Finding("unknown", "unknown", "no movement was judged this hour", math.inf)]
        reason = f"moving with the temperature as learned: {', '.join(judged)}"
        return [Finding("healthy", "healthy", reason, 3 * HOUR_S)]

    def _renamed(self, known: _Channel) -> tuple[str, ...]:
        """None of its thermometers is left, so the present ones stand in, in their order."""
        return tuple(np.resize(self._thermometers, len(known.thermometers)).tolist())

    def _learn(self, known: _Channel, channel: Channel, row: list[float]) -> None:
        known.hours.append([float(each) if math.isfinite(each) else None for each in row])
        table = np.array(known.hours, float)
        watched_s = HOUR_S + np.minimum(np.diff(table[:, 0]), _LONGEST_STEP_S).sum()
        # Each hour may end a second early.
        if watched_s + len(table) >= self._settings.learn_days * DAY_S:
            step, known.hours = _COARSEST_STEPS.get(channel.quantity, 0.0), []
            known.series = Series.learned(table[:, 0], table[:, 1], table[:, 2:], step)

    def _concern(self, channel: Channel) -> Concern | None:
        known = self._state.channels[channel.name]
        if not ((found := known.found) and known.series):
            return None
        unit = f" {channel.unit}".rstrip()
        label, what, where = (
            (
                "seized",
                "has stopped moving with the temperature",
                "a seized bearing or a stuck sensor",
            )
            if found.seized
            else (
                "moved",
                "has moved away from its usual place",
                "a support or a sensor that has moved",
            )
        )
        words = (
            f"{channel.name} {what}: it has read {found.value:.4g}{unit} where "
            f"{found.expected:.4g}{unit} was expected. Look for {where}."
        )
        far = abs(found.value - found.expected) > _MAJOR * known.series.unit
        ago_s = self._state.clock.now_s - found.onset_s
        severity: Severity = "major" if far else "warning"
        return Concern("anomaly", severity, words, channel.name, label, onset_ago_s=ago_s)

    def reset(self, alarm_type: AlarmType, channel: str | None) -> None:
        """Whoever has inspected it accepts where it now stands. How it moves stays as learned."""
        if (known := self._state.channels.get(channel or "")) and known.series:
            known.series.monitor.accept()
            known.found, known.series.recent = None, []

    def save(self) -> SavedState:
        return self._state.dump()

    def restore(self, state: SavedState) -> None:
        self._state = _Saved.load(state)

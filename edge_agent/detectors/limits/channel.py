"""One channel against its limits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edge_agent.detectors.contract import Concern
from edge_agent.detectors.limits.settings import LimitSettings
from edge_agent.detectors.limits.threshold import Threshold
from edge_agent.errors import UserError
from edge_agent.messages import SEVERITIES, Severity
from edge_agent.quantities import Quantity
from edge_agent.signals import Channel, Floats

_HOUR_S = 3600.0
_PAST_EVERY_S = 60.0
# The default deadband, as a share of the smallest limit's size.
_DEADBAND_SHARE = 0.05
# An alarm tells of a further reading once that is a deadband further, and at least by this share.
_LEAST_FURTHER = 0.01
# What a milder limit counts for beside a latched one, so that passing that again is far worse.
_MILDER_SHARE = 0.1
_SIGNS = {"above": 1, "below": -1, "risen": 1, "fallen": -1}


class _Level(NamedTuple):
    kind: str
    severity: Severity
    value: float
    """In the channel's unit, or in that an hour."""
    deadband: float

    @property
    def is_rate(self) -> bool:
        return self.kind in ("risen", "fallen")

    @property
    def size(self) -> float:
        """What an excess is compared with."""
        return abs(self.value) or self.deadband / _DEADBAND_SHARE or 1.0


@dataclass
class Standing:
    """Where one channel stands against its limits."""

    thresholds: dict[str, Threshold] = field(default_factory=dict)
    past: list[tuple[float, float]] = field(default_factory=list)
    """Times and values of the last hour, and two before it, without those that were in doubt."""
    references: list[tuple[float, float]] = field(default_factory=list)
    """The values that a rate is measured from, each with the hours that a change is spread over."""
    read_s: float | None = None
    interval_s: float | None = None
    latched: str | None = None
    """The critical limit that it has passed since its last reset."""
    passed_since: bool = False
    """Whether it has come back within that limit, and then passed a milder one."""

    @property
    def in_doubt(self) -> bool:
        """Whether a delay is running towards an alarm."""
        return any(each.pending_s and not each.passed for each in self.thresholds.values())

    def remember(self, now_s: float, value: float) -> None:
        past = self.past
        if not past or now_s - past[-1][0] >= _PAST_EVERY_S:
            past.append((now_s, value))
        while len(past) > 2 and past[2][0] <= now_s - _HOUR_S:
            del past[0]

    def note_passing(self, key: str, severity: Severity) -> None:
        if severity == "critical":
            self.latched, self.passed_since = key, False
        elif self.latched and not self.thresholds[self.latched].passed:
            self.passed_since = True


def _references(
    past: list[tuple[float, float]], now_s: float, latest: float
) -> list[tuple[float, float]]:
    """The value of an hour ago, and the lowest and the highest since.

    Each is the median of itself and its neighbours, which keeps a step and drops a wild reading.
    """
    if len(past) < 2:
        return []
    times_s, values = np.transpose([*past, (now_s, latest)])
    steady = np.sort([values[:-2], values[1:-1], values[2:]], axis=0)[1]
    hours = np.maximum((now_s - times_s[1:-1]) / _HOUR_S, 1)
    oldest = max(int(np.count_nonzero(hours > 1)) - 1, 0)
    references = [(float(steady[oldest]), float(hours[oldest]))]
    if len(since := steady[oldest + 1 :]):
        references += [(float(since.min()), 1.0), (float(since.max()), 1.0)]
    return references


def _moved(standing: Standing, values: Floats, sign: int) -> Floats:
    """How far each reading has gone that way within an hour."""
    changes = [sign * (values - value) / hours for value, hours in standing.references]
    return np.asarray(np.max(changes or [0 * values], axis=0))


def _levels(limit: LimitSettings, channel: Channel, quantities: Sequence[Quantity]) -> list[_Level]:
    scale, offset = 1.0, 0.0
    if limit.unit is None and channel.converted_from:
        raise UserError(
            f"limits: {channel.name} is logged in {channel.converted_from} and reported in "
            f"{channel.unit}; say which its limits are in, as with unit: {channel.unit}"
        )
    if limit.unit not in (None, channel.unit):
        own = (each.conversion(limit.unit) for each in quantities if each.name == channel.quantity)
        if (conversion := next(own, None)) is None:
            known = channel.unit or "no known unit"
            raise UserError(f"limits: {channel.name} is in {known}, which {limit.unit} is not")
        scale, offset = conversion.scale, conversion.offset
    given = {
        "above": limit.above,
        "below": limit.below,
        "risen": limit.change_per_h,
        "fallen": {severity: -value for severity, value in limit.change_per_h.items()},
    }
    # A deadband that reached another limit would hold the alarm for good.
    fixed = sorted([*limit.above.values(), *limit.below.values()])
    size = min(filter(None, [*map(abs, fixed), *np.diff(fixed).tolist()]), default=0.0)
    deadband = _DEADBAND_SHARE * size if limit.deadband is None else limit.deadband
    return [
        _Level(kind, severity, scale * value + offset, scale * deadband)
        if kind in ("above", "below")
        else _Level(kind, severity, scale * value, _DEADBAND_SHARE * scale * abs(value))
        for kind, values in given.items()
        for severity, value in values.items()
    ]


class ChannelLimits:
    def __init__(
        self, limit: LimitSettings, channel: Channel, quantities: Sequence[Quantity]
    ) -> None:
        self.channel, self.delay_s = channel, limit.delay_s
        levels = _levels(limit, channel, quantities)
        self._levels = {f"{each.kind} {each.severity} {each.value!r}": each for each in levels}
        self._rates = [key for key, each in self._levels.items() if each.is_rate]

    def read(self, standing: Standing, times_s: Floats, values: Floats) -> Iterator[float]:
        """Take finite readings. Yields the time of each one that passes a limit."""
        before_s = times_s[0] if standing.read_s is None else standing.read_s
        steps_s = np.diff(times_s, prepend=before_s)
        if steps_s[-1] > 0:
            standing.interval_s = float(steps_s[-1])
        standing.read_s = float(times_s[-1])
        # However rare the readings are, one alone covers no more than half of the delay.
        usual_s = 1 / self.channel.rate_hz if self.channel.rate_hz else math.inf
        spans_s = np.minimum(np.where(steps_s > 0, steps_s, usual_s), self.delay_s / 2)
        if self._rates:
            latest = float(times_s[0]), float(np.median(values))
            # They stand still during a delay, so that a step is confirmed from where it began.
            if not self._rate_in_doubt(standing):
                standing.references = _references(standing.past, *latest)
        for key, level in self._levels.items():
            sign = _SIGNS[level.kind]
            moved = _moved(standing, values, sign) if level.is_rate else sign * values
            excess = moved - sign * level.value
            threshold = standing.thresholds.setdefault(key, Threshold())
            passed = threshold.passed
            for index in threshold.switches(times_s, spans_s, excess, self.delay_s, level.deadband):
                if passed := not passed:
                    standing.note_passing(key, level.severity)
                    yield float(times_s[index])
            if passed and not level.is_rate:
                # Going further takes the same delay as passing the limit did.
                bar = threshold.furthest + max(level.deadband, _LEAST_FURTHER * level.size)
                further = standing.thresholds.setdefault(f"{key} further", Threshold())
                if further.switches(times_s, spans_s, excess - bar, self.delay_s, math.inf):
                    threshold.furthest = bar + further.furthest
                    del standing.thresholds[f"{key} further"]
            else:
                standing.thresholds.pop(f"{key} further", None)
        if self._rates and not self._rate_in_doubt(standing):
            standing.remember(*latest)

    def _rate_in_doubt(self, standing: Standing) -> bool:
        thresholds = (standing.thresholds.get(key, Threshold()) for key in self._rates)
        return any(each.pending_s and not each.passed for each in thresholds)

    def _told(self, standing: Standing) -> str | None:
        """The worst limit that stands passed, or a critical one that was and awaits its reset."""
        passed = [key for key in self._levels if standing.thresholds.get(key, Threshold()).passed]
        if standing.latched in self._levels and not (passed and standing.passed_since):
            passed.append(str(standing.latched))
        return max(
            passed, key=lambda key: SEVERITIES.index(self._levels[key].severity), default=None
        )

    def concern(self, standing: Standing, now_s: float) -> Concern | None:
        if (key := self._told(standing)) is None:
            return None
        level, threshold = self._levels[key], standing.thresholds[key]
        milder = standing.latched in self._levels and level.severity != "critical"
        name, unit = self.channel.name, f" {self.channel.unit}".rstrip()
        size = abs(level.value) if level.is_rate else level.value
        limit = f"its {level.severity} limit of {size:.4g}{unit}"
        if level.is_rate:
            words = f"{name} has {level.kind} by more than {limit} within an hour."
        else:
            value = level.value + _SIGNS[level.kind] * threshold.furthest
            words = f"{name} reached {value:.4g}{unit}, {level.kind} {limit}."
        words += " It is back within that limit." * (not threshold.passed)
        magnitude = 1 + (0 if level.is_rate else threshold.furthest / level.size)
        return Concern(
            "limit",
            "critical" if milder else level.severity,
            words + " It passed a critical limit earlier." * milder,
            name,
            level.kind,
            onset_ago_s=max(0.0, now_s - threshold.onset_s),
            passed=not threshold.passed,
            magnitude=magnitude * (_MILDER_SHARE if milder else 1) if threshold.passed else None,
        )

"""From thermometers to the regressors of anything that follows the temperature."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import NonNegativeFloat

from edge_agent.features.dlm.stored import Array, Stored
from edge_agent.signals import Floats, Mask

HOUR_S, DAY_S = 3600.0, 86_400.0
LONG_GAP_S = 30 * DAY_S
"""Taken to have passed where nobody knows, as before a file's first window."""
MOST_THERMOMETERS = 12

# Each regressor is scaled to what it plausibly does, in per cent, so that every weight has a prior
# of 0 ± 1. The scales are those of the Z24 bridge (Peeters and De Roeck 2001).
LEVEL = 10.0
"""The constant: before any data, a series' level is known to about this."""
_SLOPE = 0.15
"""For each °C of the structure."""
_BEND = 0.06
"""For each °C beyond a knot; and of a lag or of one thermometer, from the mean."""
_FROST = 3.0
"""For each measure of frost, at its fullest."""

_KNOTS_C = np.array([-8, -4, 4, 8, 12, 16, 20, 25, 30, 36])
_BENDS = _BEND * np.select([_KNOTS_C < 0, _KNOTS_C < 10, _KNOTS_C < 18], [-3, -1, 1], 0.6)
"""Away from 10 °C. Asphalt changes most in frost, and least when it is soft already."""
_ABOVE_FROST = np.append(1, 2 + np.flatnonzero(_KNOTS_C > 0))
"""The regressors of the slope and of its bends above freezing."""
_LAGS_S = np.array([3, 10, 30, 90]) * HOUR_S
"""From a slab's delay behind its thermometers to a pier's."""
_FROST_LAGS_S = np.array([24, 80, 240]) * HOUR_S
"""Frost goes on stiffening a deck for days, and lets go as slowly."""
_FREEZING_C = np.array([1, 1, 1, 1, 0, 0, -2, -2, -2, -2])
_FREEZES = np.array([0, 1, 2, 3, 1, 2, 0, 1, 2, 3])
"""Below which reading ice may form, and which reading that is: the mean (0) or one of its lags."""
_OFFSETS_C = np.array([[0.0], [-2.0], [2.0], [5.0]])
"""The regressors are also found for a structure that is colder or warmer than it reads."""
OFFSETS = 2
"""The last ones. A thermometer that reads low foretells ice whose absence looks like a loss."""
_GAP_ERROR_C = 2.0
"""How wrong the lags are, as a rule, once their weather has been missed."""
_LEAST_SCATTER_C = 0.7
"""Of a thermometer about what the others imply, however well they have agreed so far."""


class Weather(NamedTuple):
    """One window's temperatures as a regression takes them."""

    regressors: Floats
    per_degree: Floats
    """What 1 °C more would add to them."""
    if_offset: Floats
    """(offsets, regressors) How frost would differ if a lone thermometer read low."""
    temperature_c: float | None
    """None if no thermometer has a reading."""
    frost: float = 0.0
    """From 0 to 1: how likely it is that ice stiffens the structure."""
    cold: bool = True
    """Whether ice cannot be ruled out, allowing for thermometers that read some degrees high."""
    error_c: float = 0.0
    """How far the structure may be from what the thermometers say, for some hours."""
    missed: float = 0.0
    """From 0 to 1: how much of the past weather went unmeasured just before this window."""
    alone: bool = False
    """Only one thermometer has a reading."""


def are_readings(values_c: Floats) -> Mask:
    """Neither NaN nor a temperature that no structure has."""
    return np.abs(values_c) < 100


def _ice(below_c: Floats) -> Floats:
    """Ice stiffens fastest in the first degrees of frost."""
    return np.tanh(np.maximum(below_c, 0) / 6)


class Thermometers(Stored):
    """Follows the thermometers. Where one fails, the others stand in for it."""

    usual_c: Array
    covariance: Array
    """Of the readings about ``usual_c``, which tells what each should read given the rest."""
    readings_c: Array
    in_mean: int
    """How many make the mean: the first ones, since one added later would shift it."""
    sensitivity: float = 1.0
    """Scales the regressors, but for those of frost, to what this structure has shown."""
    ices: bool = True
    """Whether frost does more to the series than cold does, as it stiffens a deck."""
    lagged_c: Array
    frozen: Array
    """(offsets, lags) The share of the recent past that was below freezing."""
    sun_c: Array
    """(lags,) Of the daytime warming, which stands for the sun that no thermometer shows."""
    seen_s: NonNegativeFloat = 0.0
    missed_s: NonNegativeFloat = LONG_GAP_S
    """Since the last reading."""
    range_c: tuple[float, float] | None = None

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(
            usual_c=np.full(count, 10.0),
            covariance=25 + 9 * np.eye(count),
            readings_c=np.full(count, 10.0),
            in_mean=count,
            lagged_c=np.full(len(_LAGS_S), 10.0),
            frozen=np.zeros((len(_OFFSETS_C), len(_FROST_LAGS_S))),
            sun_c=np.zeros(3),
        )

    def add(self) -> None:
        """One more, taken to read within 5 °C of the first until it has shown better."""
        if not self.in_mean:
            vars(self).update(self.blank(1))
            return
        like = [*range(len(self.usual_c)), 0]
        self.usual_c, self.readings_c = self.usual_c[like], self.readings_c[like]
        self.covariance = self.covariance[like][:, like]
        self.covariance[-1, -1] += 5**2

    def steady(self, temperatures_c: Floats) -> Floats:
        """(temperatures, regressors) after a day at each."""
        each_c = temperatures_c[:, None]
        if not self.in_mean:
            return np.full(each_c.shape, LEVEL)
        frozen = np.clip(0.5 - each_c / 2, 0, 1) * -np.expm1(-DAY_S / _FROST_LAGS_S)
        readings_c = each_c + self.usual_c - self.usual_c[: self.in_mean].mean()
        return self._regressors(each_c.repeat(1 + len(_LAGS_S), 1), readings_c, frozen, 0)

    def _regressors(
        self, means_c: Floats, readings_c: Floats, frozen: Floats, sun_c: Floats | float
    ) -> Floats:
        """(rows, regressors) from rows of the mean with its lags, and of each thermometer."""
        now_c, body_c, scale = means_c[:, :1], means_c[:, 1:2], self.sensitivity
        frost = _FROST * self.ices
        own = np.empty((*readings_c.shape, 2))
        own[..., 0], own[..., 1] = scale * _BEND * (readings_c - now_c), frost * _ice(-readings_c)
        parts = [
            np.full(now_c.shape, LEVEL),
            scale * _SLOPE * (body_c - 10),
            np.maximum(scale * _BENDS * (body_c - _KNOTS_C), 0),
            scale * _BEND * (means_c[:, 1:] - now_c),
            np.full((len(now_c), len(self.sun_c)), scale * _SLOPE / self.in_mean) * sun_c,
            frost * _ice(_FREEZING_C - means_c[:, _FREEZES]),
            frost * frozen,
            own.reshape(len(now_c), -1),
        ]
        return np.concatenate(parts, axis=1)

    def update(self, passed_s: float, readings_c: Floats) -> Weather:
        """``readings_c`` has NaN where a thermometer has no reading."""
        if not self.in_mean:
            return Weather(np.full(1, LEVEL), np.zeros(1), np.zeros((OFFSETS, 1)), None)
        good = are_readings(readings_c)
        count, error_c, missed = np.count_nonzero(good), 0.0, 0.0
        before_c = self.readings_c[: self.in_mean].sum() / self.in_mean
        self.missed_s += passed_s
        if count:
            self.readings_c, error_c = self._checked(readings_c, good, passed_s)
            # Six hours can be bridged, and two days more leave nothing to go by.
            missed = min(max(self.missed_s / HOUR_S - 6, 0) / 48, 1)
            passed_s, self.missed_s = self.missed_s, 0.0
        else:
            # Frost that is not measured is not counted on: its end would look like a loss.
            self.readings_c = self.readings_c - max(8 - before_c, 0) * np.expm1(-passed_s / DAY_S)
        now_c = float(self.readings_c[: self.in_mean].sum() / self.in_mean)
        means_c = self._lag(before_c + missed * (now_c - before_c), now_c, passed_s, missed)
        rows = self._regressors(means_c, self.readings_c + _OFFSETS_C, self.frozen, self.sun_c)
        if count:
            low_c, high_c = self.range_c or (now_c, now_c)
            self.range_c = min(low_c, now_c), max(high_c, now_c)
            # A mean that runs over 4 °C ahead of its own past may be in the sun.
            error_c += _GAP_ERROR_C * missed + max(now_c - self.lagged_c[0] - 4, 0)
        coldest_c = min(self.readings_c.min(), self.lagged_c[0])
        # Ice is likely from 1.5 °C, sure at -2.5, and outlasts a frost by days.
        frost = min(max((1.5 - coldest_c) / 4, 0.7 * self.frozen[0].max(), 0), 1)
        cold = not count or frost > 0.02 or min(coldest_c, self.lagged_c[2]) < 3 + 6 / count
        if_offset = (rows[-OFFSETS:] - rows[0]) * (count == 1)
        if_offset[:, _ABOVE_FROST] = 0
        return Weather(
            rows[0],
            (rows[2] - rows[1]) / 4,
            if_offset,
            now_c if count else None,
            frost * self.ices,
            cold and self.ices,
            error_c,
            missed,
            count == 1,
        )

    def _lag(self, before_c: float, now_c: float, passed_s: float, missed: float) -> Floats:
        """(offsets, 1 + lags) The mean and its lags, exact if it ran straight since the last."""
        shares = -np.expm1(-passed_s / _LAGS_S)
        ramp_c = (now_c - before_c) * _LAGS_S / passed_s * shares
        self.lagged_c = now_c + (self.lagged_c - before_c) * (1 - shares) - ramp_c
        self.sun_c[0] = max(now_c - self.lagged_c[1], 0)
        self.sun_c[1:] += shares[:2] * (self.sun_c[0] - self.sun_c[1:])
        means_c: Floats = np.concatenate([[now_c], self.lagged_c]) + _OFFSETS_C
        freezing = np.minimum(np.maximum(0.5 - (means_c[:, 1:2] + means_c[:, 2:3]) / 4, 0), 1)
        self.frozen[:] += np.expm1(-passed_s / _FROST_LAGS_S) * (
            self.frozen - (1 - missed) * freezing
        )
        return means_c

    def _checked(self, readings_c: Floats, good: Mask, passed_s: float) -> tuple[Floats, float]:
        """The readings, with what the others imply where one is missing, and their error.

        That is a Gaussian's conditional mean. The error is how far one lies beyond three standard
        deviations from it, as in the sun, and what is unknown of those that are missing.
        """
        if len(good) == 1:
            return readings_c, 0.0
        covariance = self.covariance + _LEAST_SCATTER_C**2 * np.eye(len(good))
        offsets_c, whole = readings_c - self.usual_c, good.all()
        precision = np.linalg.inv(covariance if whole else covariance[good][:, good])
        scores, spreads_c = precision @ offsets_c[good], precision.diagonal() ** -0.5
        deviations = np.abs(scores) * spreads_c
        worst = deviations.argmax()
        error_c = float(max(deviations[worst] - 3, 0) * spreads_c[worst]) * (len(scores) > 1)
        if not whole:
            shared = covariance[:, good]
            unknown = covariance.diagonal() - (shared @ precision * shared).sum(axis=1)
            error_c += float(np.sqrt(np.abs(unknown.mean())))
            return self.usual_c + np.where(good, offsets_c, shared @ scores), error_c
        # Two months' memory follows the seasons, and a stray reading teaches the less.
        step_s = min(passed_s, HOUR_S)
        self.seen_s = min(self.seen_s + step_s, 60 * DAY_S)
        share = step_s / (self.seen_s + 6 * HOUR_S) / max(deviations[worst] / 3, 1) ** 2
        self.usual_c = self.usual_c + step_s / self.seen_s * offsets_c
        self.covariance[:] += share * (offsets_c * offsets_c[:, None] - self.covariance)
        return readings_c, error_c

"""One slow channel against the thermometers, in the dynamic linear model that the baseline uses."""

from typing import Self

import numpy as np
from pydantic import Field

from edge_agent.features.dlm.monitor import Monitor
from edge_agent.features.dlm.scatter import variances_of
from edge_agent.features.dlm.stored import Stored
from edge_agent.features.dlm.weather import LONG_GAP_S
from edge_agent.signals import Floats, Mask

# The model's floors and priors suit values in per cent. A channel is scaled so that one of those is
# what this many degrees move it, or this many times its scatter where the weather moves it less.
_DEGREES_A_UNIT, _SCATTERS_A_UNIT = 2.5, 4.0
_SENSITIVITY = 2.0
# The delays that a plain fit tries, from a steel girder's to a massive pier's.
_LAGS_S = np.array([3, 10, 30]) * 3600.0
# An hour is wild, and is not learned, if it lies this many times further from the plain fit than
# nine hours in ten do. That is eight standard deviations. A far one can hide a nearer one.
_WILD, _ROUNDS = 5.0, 3
# A gauge that has held one value may next read one step off, which must stay well within a unit.
_STEPS_A_UNIT = 3.0

# A channel has seized if it made under this share of a travel that is worth this many degrees.
# Friction holds a sound bearing for a degree or two.
_SEIZED_SHARE, _SEIZED_DEGREES = 0.2, 4.0
_SEIZED_HOURS = (12, 18, 24, 36, 48, 72)


def _plain_fit(times_s: Floats, values: Floats, mean_c: Floats) -> tuple[float, Floats]:
    """How far a degree moves the channel, and what a lagged straight line leaves of it."""
    lagged_c = np.full((len(values), len(_LAGS_S)), mean_c[0])
    for row, passed_s in enumerate(np.diff(times_s), 1):
        lagged_c[row] = mean_c[row] + (lagged_c[row - 1] - mean_c[row]) * np.exp(
            -passed_s / _LAGS_S
        )
    design = np.column_stack([mean_c, lagged_c])
    design -= design.mean(axis=0)
    weights = np.linalg.solve(design.T @ design + np.eye(len(design.T)), design.T @ values)
    fitted = design @ weights
    return float(fitted.std() / max(design[:, 1].std(), 1)), values - values.mean() - fitted


def _tame(times_s: Floats, values: Floats, mean_c: Floats) -> Mask:
    """Without this, one wild hour would widen every limit for good."""
    kept = np.ones(len(values), bool)
    for _ in range(_ROUNDS):
        distances = np.abs(_plain_fit(times_s[kept], values[kept], mean_c[kept])[1])
        kept[kept] = distances <= _WILD * np.quantile(distances, 0.9)
    return kept


def _travel(values: Floats) -> float:
    """Without the highest and the lowest, which may be wild, or alone beyond a gap."""
    return float(np.ptp(np.sort(values)[1:-1]))


class Series(Stored):
    zero: float
    unit: float
    """What 1 in the model is in the channel's unit."""
    monitor: Monitor
    recent: list[tuple[float, float]] = Field(default_factory=list)
    """The latest hours' values, each with the one that the temperatures called for."""

    @classmethod
    def learned(
        cls, times_s: Floats, values: Floats, temperatures_c: Floats, coarsest_step: float
    ) -> Self | None:
        """From hourly values that each have a temperature.

        A channel that never moved is judged by its gauge's ``coarsest_step``; None if that is 0.
        """
        mean_c = np.nanmean(temperatures_c, axis=1)
        kept = _tame(times_s, values, mean_c)
        times_s, values, temperatures_c = times_s[kept], values[kept], temperatures_c[kept]
        per_degree, residuals = _plain_fit(times_s, values, mean_c[kept])
        unit = max(_DEGREES_A_UNIT * per_degree, _SCATTERS_A_UNIT * float(residuals.std()))
        if not (unit := unit if np.ptp(values) else _STEPS_A_UNIT * coarsest_step):
            return None
        variances = variances_of(times_s, residuals[:, None] / unit)
        monitor = Monitor.prior(np.zeros(1), temperatures_c.shape[1], variances)
        monitor.thermometers.sensitivity, monitor.thermometers.ices = _SENSITIVITY, False
        monitor.rise_allowance = 0.0
        series = cls(zero=float(values.mean()), unit=unit, monitor=monitor)
        passed_s = np.append(LONG_GAP_S, np.diff(times_s))
        for step_s, value, read_c in zip(passed_s.tolist(), values, temperatures_c, strict=True):
            monitor.regression.update(monitor.expect(step_s, read_c), series.scaled(value), True)
        return series

    def scaled(self, value: float) -> Floats:
        return np.array([(value - self.zero) / self.unit])

    def take(self, passed_s: float, value: float, temperatures_c: Floats) -> float:
        """Judge an hour. Returns the value that the temperatures call for."""
        forecast = self.monitor.expect(passed_s, temperatures_c)
        self.monitor.take(forecast, self.scaled(value))
        expected = self.zero + self.unit * float(forecast.healthy[0])
        self.recent = [*self.recent[1 - _SEIZED_HOURS[-1] :], (value, expected)]
        return expected

    def seized_hours(self) -> int:
        """For how long it has stood still against the temperature; 0 if it has not.

        The model tests for a change of level. A seizure leaves the level and takes the slope away.
        """
        values, expected = np.transpose(self.recent[::-1])
        for hours in _SEIZED_HOURS:
            if len(values) < hours:
                break
            moved, travel = _travel(values[:hours]), _travel(expected[:hours])
            worth = travel > _SEIZED_DEGREES / _DEGREES_A_UNIT * self.unit
            if worth and moved < _SEIZED_SHARE * travel:
                return hours
        return 0

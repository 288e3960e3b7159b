"""Series watched against thermometers. It knows nothing of what the series measure."""

from typing import Self

import numpy as np

from edge_agent.features.dlm.changes import NINE_IN_TEN, SMALLEST, THRESHOLD, ChangeTest
from edge_agent.features.dlm.regression import Forecast, Regression
from edge_agent.features.dlm.scatter import FROST, MEMORIES_S, NOISE
from edge_agent.features.dlm.stored import Array, Stored
from edge_agent.features.dlm.weather import DAY_S, HOUR_S, Thermometers
from edge_agent.signals import Floats

_ALONE = 4.2
"""The threshold with a lone thermometer, whose wider scatter leaves less margin if a step of 1 % is
to be found within a day."""
_SUN_ON_ICE = np.array([0.4, 0.6]), np.array([0, 3])
"""By the per cent that frost scatters, what is added in frost with a lone thermometer. The more it
does, the likelier it is that this one hangs in the air and cannot tell when the sun thaws ice."""
_RISE_ALLOWANCE = 1.0
"""Damage seldom stiffens, so the first per cent of a rise does not count."""
_CALM_WINDOWS = 6
"""In which a change must be gone before it has passed: as many as find one in a single series."""
_CONFIRMING_WINDOWS = 3
"""As few as raise any alarm."""


class Change(Stored):
    """A change that was found, in per cent, and how it has gone on."""

    age_s: float
    sizes: Array
    """(series,) As they were last measured."""
    size: float = 0.0
    """Of all series if they moved alike, or else of the one that moved most."""
    series: int | None = None
    peak: float = 0.0
    first: tuple[float, float] | None = None
    """The age and the size from which its rate is counted."""
    calm: int = 0
    """Windows in a row in which it was gone."""
    unconfirmed: int = 0
    """After a reset, the windows in a row that must still show it before it is an alarm again."""

    @property
    def passed(self) -> bool:
        return self.calm >= _CALM_WINDOWS

    @property
    def per_day(self) -> float | None:
        if self.first is None or self.age_s - self.first[0] < DAY_S / 2:
            return None
        return (self.size - self.first[1]) / (self.age_s - self.first[0]) * DAY_S


class Monitor(Stored):
    """Call ``expect`` and then ``take`` for each window."""

    thermometers: Thermometers
    regression: Regression
    test: ChangeTest
    change: Change | None = None
    score: float = 0.0
    """The evidence for a new change; 1 is the threshold."""
    passed_s: float = 0.0
    rise_allowance: float = _RISE_ALLOWANCE
    """How much of a rise does not count."""

    @classmethod
    def prior(cls, levels: Floats, thermometers: int, variances: Floats) -> Self:
        regression = Regression.prior(levels, variances)
        monitor = cls(
            thermometers=Thermometers.blank(thermometers),
            regression=regression,
            test=ChangeTest.blank(*regression.means.shape),
        )
        monitor._widen()
        return monitor

    def add_thermometer(self) -> None:
        """What it adds to the others is learned from now on, and all else is kept."""
        self.thermometers.add()
        self._widen()

    def _widen(self) -> None:
        self.regression.widen(self.thermometers.steady(np.zeros(1)).shape[1])
        self.test.widen(self.regression.means.shape[1])

    def expect(self, passed_s: float, temperatures_c: Floats) -> Forecast:
        self.passed_s = passed_s
        return self.regression.forecast(
            passed_s, self.thermometers.update(passed_s, temperatures_c)
        )

    def take(self, forecast: Forecast, values: Floats, *, learning: bool = False) -> None:
        """``values`` has NaN for none. Unless ``learning``, a change freezes the weights."""
        regression, test, passed_s = self.regression, self.test, self.passed_s
        learns = learning or not (regression.changed or regression.blind)
        innovation = regression.update(forecast, values, learns)
        test.add(passed_s, forecast, innovation, regression.means)
        # A rise may be ice. While a change lasts, it may be that change's end.
        rise = 0 if regression.changed else np.inf if forecast.weather.cold else self.rise_allowance
        threshold, thaw, scatter = THRESHOLD, 0.0, regression.scatter
        if forecast.weather.alone:
            in_frost = np.sqrt(scatter.variances[FROST, NOISE + 1 :].sum(axis=0).mean())
            threshold, thaw = _ALONE, np.interp(in_frost, *_SUN_ON_ICE) * forecast.frost**1.5
        evidence = test.strongest(scatter.correlation(forecast.conditions), threshold, thaw, rise)
        # One window is never an alarm, so the one before must have pointed the same way.
        found, self.score = evidence.sure and self.score > 0.5, evidence.score
        seen = innovation.precisions > 0
        if self.change:
            self.change.age_s += passed_s
        if found:
            age_s, gradual = test.onset(evidence.hypothesis)
            if not regression.changed:
                first = (0, 0) if gradual else None
                self.change = Change(age_s=age_s, sizes=regression.change[0], first=first)
            regression.take_change(*test.taken(evidence.hypothesis))
            self.restart_test()
        elif not regression.changed:
            scatter.learn(forecast.conditions, innovation.scores, seen, passed_s)
        if self.change and regression.changed:
            self._follow(self.change, forecast, bool(seen.any()))

    def _follow(self, change: Change, forecast: Forecast, seen: bool) -> None:
        sizes, variances = self.regression.change
        alike, spreads = float(np.average(sizes, weights=1 / variances)), np.sqrt(variances)
        # The series moved alike if each is within a fifth of that, give or take its error.
        apart = (np.abs(sizes - alike) > 2 * spreads + 0.2 * abs(alike)).any() or len(sizes) == 1
        furthest = int((np.abs(sizes) - 2 * spreads).argmax())
        change.series, change.size = (furthest, float(sizes[furthest])) if apart else (None, alike)
        change.peak, change.sizes = max(change.peak, change.size, key=abs), sizes
        change.first = change.first or (change.age_s, change.size)
        # It is gone when under a third and under 1 % is left, unless unknown weather may hide it.
        gone = abs(change.size) < min(0.3 * max(abs(change.peak), 1), 1)
        sure = np.sqrt(variances + self._hidden(forecast)).min() < 0.15 + 0.4 * abs(change.peak)
        change.calm = change.calm + seen if gone and sure else 0
        if change.unconfirmed:
            change.unconfirmed = _CONFIRMING_WINDOWS if gone else change.unconfirmed - seen
        if change.passed:
            self.regression.end_change()
            self.restart_test()
            self.change = None if change.unconfirmed else change

    def _hidden(self, forecast: Forecast) -> Floats | float:
        """The variance of the ice that may make up for a loss, since its weights stand still."""
        if not forecast.frost:
            return 0.0
        unlearned = self.regression.curve(forecast.weather.regressors[None])[1][:, 0]
        scatter = self.regression.scatter.variances[FROST].sum(axis=0)
        return np.asarray(unlearned + forecast.frost * scatter)

    def restart_test(self) -> None:
        self.test = ChangeTest.blank(*self.regression.means.shape)

    def reset(self) -> None:
        """Measure a change afresh. Nothing is learned until it has passed, or it would be too."""
        if self.change is None or self.change.passed:
            self.forget()
            return
        self.regression.doubt_change(self.change.peak)
        self.restart_test()
        self.change.unconfirmed, self.change.calm, self.score = _CONFIRMING_WINDOWS, 0, 0.0

    def forget(self) -> None:
        """Drop a change and the evidence for it, and keep what was learned before it."""
        if self.regression.changed:
            self.regression.end_change()
            self.restart_test()
        self.change, self.score = None, 0.0

    def accept(self) -> None:
        """Take the present level as normal, and keep what the weather does to it."""
        self.regression.free_level()
        self.forget()
        self.restart_test()

    def scatter(self, frost: bool = False) -> Floats:
        """(components, series) The variances, with the thermometers as they now are."""
        return self.regression.scatter.under(self._conditions(frost))

    def _conditions(self, frost: bool = False) -> Floats:
        return np.array([1, frost, self.regression.blind], float)

    def smallest_change(self, windows_an_hour: Floats) -> float:
        """The step in all series that is found within a day nine times in ten, in mild weather."""
        hours, variances = np.arange(-48, 24), self.scatter()
        memories = np.exp(-np.abs(hours - hours[:, None])[..., None] * HOUR_S / MEMORIES_S)
        covariances = (memories @ variances[NOISE + 1 :]).T
        np.einsum("sii->si", covariances)[:] += (variances[NOISE] / windows_an_hour)[:, None]
        step = 1.0 * (hours >= 0)
        weights = np.linalg.solve(covariances, step[None, :, None])[..., 0] @ step
        roots = np.sqrt(weights)
        correlation = self.regression.scatter.correlation(self._conditions())
        spread = np.sqrt(roots @ correlation @ roots) / weights.sum()
        threshold = _ALONE if len(self.thermometers.usual_c) == 1 else THRESHOLD
        return float(
            max(threshold * spread, SMALLEST + NINE_IN_TEN * spread) + NINE_IN_TEN * spread
        )

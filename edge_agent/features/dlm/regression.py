"""Series against the weather: a Bayesian dynamic linear model, with a Kalman filter for each.

    value = change + four residuals + weights · regressors + noise

The weights are constant and ever better known. The residuals are first-order autoregressive, and
``change`` is 0 until a test has found one. Values are in per cent. See West and Harrison, Bayesian
Forecasting and Dynamic Models (1997), and for structures Goulet, Bayesian dynamic linear models
for structural health monitoring (2017).
"""

from typing import NamedTuple, Self

import numpy as np

from edge_agent.features.dlm.scatter import DAILY, FROST, MEMORIES_S, NOISE, SPELL, Scatter
from edge_agent.features.dlm.stored import Array, Covariances, Stored
from edge_agent.features.dlm.weather import DAY_S, LEVEL, Weather
from edge_agent.signals import Floats

# The states. Each residual has its component's number, and the first weight is the level's.
CHANGE, _RESIDUALS, _LEVEL, WEIGHTS = 0, slice(1, 5), 5, slice(5, None)

_CHANGE_PER_DAY = 0.25
"""How fast a change that has been found may wander; the test finds quicker turns."""
_OUTLIER, _OUTLIER_POWER = 1.9, 0.7
"""Beyond this many standard deviations, the further out a value is the less it counts. The power
lies between Huber's (0.5) and Student's (1), under which a huge change would be no evidence."""


class Forecast(NamedTuple):
    """What is expected of a window. Arrays have a value for each series, unless they say."""

    weather: Weather
    conditions: Floats
    """(conditions,) How far each condition of the ``Scatter`` holds."""
    design: Floats
    """(states,) 1 for the change and the residuals, and then the regressors."""
    kept: Floats
    """(states,) The share of each that is left from the window before."""
    healthy: Floats
    """What the weights alone give."""
    expected: Floats
    doubt: Floats
    """The variance of ``expected``."""
    noise: Floats

    @property
    def frost(self) -> float:
        return min(float(self.conditions[FROST]), 1)


class Innovation(NamedTuple):
    """What a window taught. All is 0 for a series that had no value."""

    errors: Floats
    scores: Floats
    """The errors in standard deviations."""
    precisions: Floats
    gains: Floats


class Regression(Stored):
    means: Array
    """(series, states)"""
    covariances: Covariances
    scatter: Scatter
    changed: bool = False
    blind: bool = False
    """The last window had no temperature."""

    @classmethod
    def prior(cls, levels: Floats, variances: Floats) -> Self:
        """With the level as its only weight."""
        means = np.zeros((len(levels), _LEVEL + 1))
        covariances = np.zeros((*means.shape, _LEVEL + 1))
        means[:, _LEVEL], covariances[:, _LEVEL, _LEVEL] = levels / LEVEL, 1
        return cls(means=means, covariances=covariances, scatter=Scatter.prior(variances))

    def widen(self, regressors: int) -> None:
        """Add weights that nothing is known of, up to this many."""
        old, added = self.means.shape[1], (0, _LEVEL + regressors - self.means.shape[1])
        self.means = np.pad(self.means, [(0, 0), added])
        self.covariances = np.pad(self.covariances, [(0, 0), added, added])
        np.einsum("sii->si", self.covariances)[:, old:] = 1

    def sensitivity(self) -> float:
        """How large the weights have proved beside their prior, by MacKay's evidence rule."""
        learned = 1 - np.einsum("sii->si", self.covariances)[:, _LEVEL + 1 :]
        return float(np.sqrt(((self.means[:, _LEVEL + 1 :] ** 2).sum() + 2) / (learned.sum() + 2)))

    def curve(self, regressors: Floats) -> tuple[Floats, Floats]:
        """(series, rows) The healthy values for rows of regressors, and their variances."""
        variances = (regressors @ self.covariances[:, WEIGHTS, WEIGHTS] * regressors).sum(axis=2)
        return self.means[:, WEIGHTS] @ regressors.T, variances

    def forecast(self, passed_s: float, weather: Weather) -> Forecast:
        """Move on by ``passed_s``."""
        means, covariances, frost = self.means, self.covariances, weather.frost
        was_blind, self.blind = self.blind, weather.temperature_c is None
        if weather.cold:
            # Ice that no thermometer tells of shows as a rise of all series: 1 % is full frost.
            risen = float(means[:, _RESIDUALS].sum()) / len(means)
            frost = max(frost, min(2 * risen - 1, 4))
        conditions = np.array([1, frost, self.blind], float)
        variances = self.scatter.under(conditions)
        if weather.error_c:
            # A degree does what was learned, and through the lags perhaps half its prior more.
            slopes = np.hypot(means[:, WEIGHTS] @ weather.per_degree, weather.per_degree[1] / 2)
            variances[DAILY] += (weather.error_c * slopes) ** 2
        kept, design = np.ones((2, means.shape[1]))
        design[WEIGHTS] = weather.regressors
        # While the thermometers were away, the residuals stood in for them.
        kept[_RESIDUALS] = np.exp(-passed_s / MEMORIES_S) * (1 - was_blind * weather.missed)
        means *= kept
        covariances *= kept * kept[:, None]
        diagonals = np.einsum("sii->si", covariances)
        diagonals[:, _RESIDUALS] += variances[_RESIDUALS].T * (1 - kept[_RESIDUALS] ** 2)
        if self.changed:
            diagonals[:, CHANGE] += _CHANGE_PER_DAY**2 * passed_s / DAY_S
        healthy, doubt = means[:, WEIGHTS] @ weather.regressors, covariances @ design @ design
        return Forecast(
            weather, conditions, design, kept, healthy, means @ design, doubt, variances[NOISE]
        )

    def update(self, forecast: Forecast, values: Floats, learns: bool) -> Innovation:
        """Take in ``values``, with NaN for none. The weights move only if it ``learns``."""
        seen, weather = np.isfinite(values), forecast.weather
        errors = np.where(seen, values - forecast.expected, 0)
        if weather.missed and weather.cold and errors.sum() > 0:
            # A frost that was missed may have left ice, which explains a rise but never a fall.
            self.allow_ice(np.sqrt(weather.missed) * np.maximum(errors, 0))
        spread = self.covariances @ forecast.design
        variances = spread @ forecast.design + forecast.noise
        scores = errors / np.sqrt(variances)
        precisions = seen / (variances * np.maximum(scores**2 / _OUTLIER**2, 1) ** _OUTLIER_POWER)
        gains = spread * precisions[:, None]
        shrinkage = gains[:, :, None] * spread[:, None]
        if not learns:
            # Schmidt's filter: the weights' doubt is taken into account but not reduced.
            gains[:, WEIGHTS] = shrinkage[:, WEIGHTS, WEIGHTS] = 0
        self.means[:] += gains * errors[:, None]
        self.covariances[:] -= shrinkage
        return Innovation(errors, scores, precisions, gains)

    def allow_ice(self, sizes: Floats | float) -> None:
        """Ice of about this much may be there, and would go within days."""
        self.covariances[:, SPELL, SPELL] += sizes**2

    def teach(self, regressors: Floats, values: Floats, variances: Floats) -> None:
        """Take (series,) values, known to within ``variances``, as true of the weights alone."""
        design = np.pad(regressors, (_LEVEL, 0))
        spread = self.covariances @ design
        gains = spread / (spread @ design + variances)[:, None]
        self.means += gains * (values - self.means @ design)[:, None]
        self.covariances -= gains[:, :, None] * spread[:, None]

    @property
    def residuals(self) -> Floats:
        """(series,) How far each is from what the weights give, apart from any change."""
        return np.asarray(self.means[:, _RESIDUALS].sum(axis=1))

    @property
    def change(self) -> tuple[Floats, Floats]:
        """Its size in each series, and the variance of that."""
        return self.means[:, CHANGE].copy(), self.covariances[:, CHANGE, CHANGE]

    def take_change(self, responses: Floats, sizes: Floats, variances: Floats) -> None:
        """Move a change out of the states that had taken it up by ``responses`` to each unit."""
        moved = -responses
        moved[:, CHANGE] += 1
        self.means += moved * sizes[:, None]
        self.covariances += moved[:, :, None] * moved[:, None] * variances[:, None, None]
        self.changed = True

    def doubt_change(self, size: float) -> None:
        """It may have been mended: start again from none, give or take twice this size."""
        self.end_change()
        self.covariances[:, CHANGE, CHANGE], self.changed = (2 * size) ** 2, True

    def end_change(self) -> None:
        self.means[:, CHANGE] = self.covariances[:, CHANGE] = self.covariances[:, :, CHANGE] = 0
        self.changed = False

    def free_level(self) -> None:
        """Make the change part of the level, and let the next windows settle that level.

        They may move it by the change's own doubt and at least 1 %, or by 5 % if none was found.
        """
        self.means[:, _LEVEL] += self.means[:, CHANGE] / LEVEL
        doubt = np.maximum(self.covariances[:, CHANGE, CHANGE], 1) if self.changed else 5**2
        self.covariances[:, _LEVEL, _LEVEL] += doubt / LEVEL**2

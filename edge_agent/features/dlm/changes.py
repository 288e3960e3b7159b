"""The generalised likelihood ratio test of Willsky and Jones (1976), for steps and for ramps.

Each hypothesis is a change with an onset. It carries the filter's response to such a change, so a
loss that the filter has partly taken for weather still counts in full, and can be taken out again.
The same is done for a rival explanation: a lone thermometer that has crept.
"""

from typing import NamedTuple, Self

import numpy as np

from edge_agent.features.dlm.regression import WEIGHTS, Forecast, Innovation
from edge_agent.features.dlm.stored import Array, Stored
from edge_agent.features.dlm.weather import DAY_S, HOUR_S, OFFSETS
from edge_agent.signals import Floats

THRESHOLD = 4.9
"""In standard deviations. A healthy simulated year reaches about 3.5."""
SMALLEST, NINE_IN_TEN = 0.5, 1.3
"""A change must be over this many per cent nine times in ten: by so many standard deviations."""

_STEPS, _RAMPS, _CHANGES, _RIVALS = slice(14), slice(14, 19), slice(19), slice(19, None)
_IS_RAMP = np.arange(_CHANGES.stop) >= _RAMPS.start
_OLDEST_STEP_S, _RAMP_EVERY_S = 10 * DAY_S, 15 * DAY_S
"""Once the spell's residual has forgotten a step, a ramp finds it as well."""
_RIVAL_MEMORIES_S = np.repeat([3, 20], OFFSETS)[:, None] * DAY_S
"""Each offset is a rival for steps, over the last days, and for ramps, over the last weeks."""
_WIDEST = 20.0
"""The standard deviation of a change before any window has shown it."""
_ALLOWANCES = np.array([0, 0.75, 1.5, 10]) * DAY_S, np.array([0.4, 0, 0, 0.35])
"""By age, the per cent that do not count: of traffic for some hours, and of ageing for weeks."""
_THAWS = np.array([0.5, 1, 10]) * DAY_S, np.array([2, 1, 0])
"""By age, how far a change may be the sun on ice. The night undoes most of that."""
_QUEUE_S, QUEUE = 2 * HOUR_S, 2.5
"""Standing traffic lowers a bridge's frequencies for up to this long, by up to this much."""
_YOUNG_S, _STILL = 2 * DAY_S, 0.6
"""Until this age a change is a step, and this share of it must be left in the recent windows."""
_LATEST, _BEFORE_S = 0.7, 4 * HOUR_S
"""The last window's share in what is recent; and the time from which the level before is taken, so
that the end of a queue is no rise."""

# Twice the log odds against each explanation, beside a change in all series alike.
_COST_OF_ONE, _COST_OF_ANY, _COST_OF_EACH, _COST_OF_RIVAL = 4, 6, 2, 11


class Evidence(NamedTuple):
    """The strongest hypothesis."""

    sure: bool
    """It is past the threshold, and has lasted long enough to be more than a passing load."""
    score: float
    """1 is the threshold."""
    hypothesis: int = 0


class ChangeTest(Stored):
    ages_s: Array
    """(changes,) Since the first window of each."""
    gaps_s: Array
    """The time before that window for which each stands."""
    responses: Array
    """(hypotheses, series, states) What a change of 1 would have done to the filter by now."""
    sums: Array
    """(4, hypotheses, series) The paper's d and C; the windows; the level before the onset."""
    levels: Array
    """(2, series) The values less the weather as it was first known: of late, and of some hours."""
    learned: Array
    """(series,) How far the weights have moved the healthy values since then."""

    @classmethod
    def blank(cls, series: int, states: int) -> Self:
        return cls(
            ages_s=np.zeros(len(_IS_RAMP)),
            gaps_s=np.zeros(len(_IS_RAMP)),
            responses=np.zeros((len(_IS_RAMP) + 2 * OFFSETS, series, states)),
            sums=np.zeros((4, len(_IS_RAMP) + 2 * OFFSETS, series)),
            levels=np.zeros((2, series)),
            learned=np.zeros(series),
        )

    def widen(self, states: int) -> None:
        added = (0, states - self.responses.shape[2])
        self.responses = np.pad(self.responses, [(0, 0), (0, 0), added])

    def add(self, passed_s: float, forecast: Forecast, taught: Innovation, means: Floats) -> None:
        """Pass each hypothesis through the filter, whose states have these ``means``."""
        responses, sums, seen = self.responses, self.sums, taught.precisions > 0
        self.ages_s[:] += passed_s
        self._begin(_STEPS, passed_s)
        if self.ages_s[_RAMPS].min() > _RAMP_EVERY_S:
            self._begin(_RAMPS, _RAMP_EVERY_S)
        fading = np.exp(-passed_s / _RIVAL_MEMORIES_S)
        responses *= forecast.kept
        responses[_RIVALS] *= fading[..., None]
        signatures = -(responses @ forecast.design)
        signatures[_CHANGES] += self._heights()
        signatures[_RIVALS] += np.tile(forecast.weather.if_offset @ means[:, WEIGHTS].T, (2, 1))
        responses += signatures[..., None] * taught.gains
        sums[:, _RIVALS] *= fading
        sums[0] += signatures * (taught.precisions * taught.errors)
        sums[1] += signatures**2 * taught.precisions
        sums[2] += seen
        levels = forecast.expected + taught.errors - forecast.healthy + self.learned
        shares = np.array([[_LATEST], [-np.expm1(-passed_s / _BEFORE_S)]])
        self.levels[:] += shares * seen * (levels - self.levels)
        self.learned[:] += taught.gains[:, WEIGHTS] @ forecast.weather.regressors * taught.errors

    def _begin(self, kind: slice, gap_s: float) -> None:
        """A new hypothesis takes the place of the one that its neighbours best stand in for."""
        order, is_step = (kind.start or 0) + self.ages_s[kind].argsort(), kind is _STEPS
        ages_s, (sums, informations) = self.ages_s[order], self.sums[:2, order[1:-1]] + 1e-9
        squares = np.maximum(
            sums.sum(axis=1) ** 2 / informations.sum(axis=1), (sums**2 / informations).max(axis=1)
        )
        worth = (ages_s[2:] - ages_s[:-2]) / (ages_s[1:-1] + (4 * HOUR_S if is_step else gap_s))
        worth *= np.exp(np.minimum(squares, 36) / 4)
        # The newest steps stay, as a large change is found within three windows.
        worth[0] += is_step and ages_s[1] > ages_s[0]
        index = order[-1 if is_step and ages_s[-1] > _OLDEST_STEP_S else 1 + worth.argmin()]
        self.responses[index] = self.sums[:, index] = 0
        self.ages_s[index], self.gaps_s[index], self.sums[3, index] = 1, gap_s, self.levels[1]

    def _heights(self) -> Floats:
        return np.where(_IS_RAMP, self.ages_s / _RAMP_EVERY_S, 1)[:, None]

    def _sizes(self) -> tuple[Floats, Floats]:
        """(changes, series) How large each is by now, and that estimate's variance."""
        heights, sums = self._heights(), self.sums[:, _CHANGES]
        variances = 1 / (sums[1] / heights**2 + _WIDEST**-2)
        return sums[0] / heights * variances, variances

    def taken(self, index: int) -> tuple[Floats, Floats, Floats]:
        """What ``Regression.take_change`` needs of one hypothesis."""
        sizes, variances = self._sizes()
        responses = self.responses[index] / self._heights()[index]
        return responses, sizes[index], np.minimum(variances[index], 4)

    def onset(self, index: int) -> tuple[float, bool]:
        """How long ago a hypothesis' change began, and whether it is gradual."""
        age_s = self.ages_s[index] + min(self.gaps_s[index] / 2, 3 * HOUR_S)
        return float(age_s), bool(_IS_RAMP[index])

    def strongest(
        self, correlation: Floats, threshold: float, thaw: float, rise: float
    ) -> Evidence:
        """The best evidence of a loss, or of a rise beyond ``rise``.

        ``threshold`` is for all series alike, and ``thaw`` is added for what the sun on ice does.
        """
        sizes, variances = self._sizes()
        spreads, allowances = np.sqrt(variances), np.interp(self.ages_s, *_ALLOWANCES)[:, None]
        spreads[_IS_RAMP & (self.ages_s < _YOUNG_S)] = np.inf
        found = []
        for sign, allowance in ((-1, allowances), (1, allowances + rise)):
            moved = sign * sizes
            own = np.maximum(moved - allowance, np.minimum(moved, 0)) / spreads
            # No pattern reaches the threshold unless some series stands out by itself.
            if (most := float(own.max())) < 1.5:
                found.append(Evidence(False, most / THRESHOLD))
                continue
            scores, weights = self._patterns(own, spreads, correlation)
            scores = self._against_rivals(scores, threshold, thaw)
            # A change in all series is sure sooner, even where another pattern fits it better.
            for index, pattern in {
                divmod(int(scores.argmax()), len(scores.T)),
                (int(scores[:, 0].argmax()), 0),
            }:
                parts = weights[index, pattern].clip(0) / spreads[index]
                parts = np.eye(len(parts))[pattern - 2] if pattern > 1 else parts
                parts *= sign / (parts.sum() + 1e-9)
                found.append(
                    self._weigh(
                        index, scores[index, pattern], parts, sizes[index], pattern == 0, threshold
                    )
                )
        return max(found)

    @staticmethod
    def _patterns(own: Floats, spreads: Floats, correlation: Floats) -> tuple[Floats, Floats]:
        """(changes, patterns) Twice the log likelihood ratio, less each pattern's cost.

        The patterns are all series alike, any mix (a Mahalanobis distance), and each alone. Each is
        a weighted sum of the series' ``own`` scores, whose weights are returned too.
        """
        precision, count = np.linalg.inv(correlation), len(correlation)
        weights = np.empty((len(own), 2 + count, count))
        weights[:, 0], weights[:, 1] = 1 / spreads, np.maximum(own, 0) @ precision
        weights[:, 2:] = precision
        scores = (weights @ own[..., None])[..., 0]
        scores /= np.sqrt((weights @ correlation * weights).sum(axis=2)) + 1e-12
        # One series' rise makes its companions look low, so a series must have moved by itself.
        scores[:, 1] = np.minimum(scores[:, 1], 3 * own.max(axis=1))
        scores[:, 2:] = np.minimum(scores[:, 2:], 3 * own)
        squares = np.maximum(scores, 0) ** 2
        squares[:, 1] -= _COST_OF_ANY + _COST_OF_EACH * (own > 0).sum(axis=1)
        squares[:, 2:] -= _COST_OF_ONE + 2 * np.log(count)
        return squares, weights

    def _against_rivals(self, squares: Floats, threshold: float, thaw: float) -> Floats:
        """As shares of the threshold, once a thermometer that has crept has had its say."""
        sums, informations = self.sums[:2, _RIVALS].sum(axis=2)
        # Each rival covers the offsets from none to a little beyond its own.
        shares = np.minimum(np.maximum(sums / (informations + 1e-9), 0), 1.2)
        squares -= max((shares * (2 * sums - shares * informations)).max() - _COST_OF_RIVAL, 0)
        # A change is the likelier to have begun in a gap, the more hours that had. A ramp's onset
        # stands for a tenth of its age.
        spans_s = np.where(_IS_RAMP, np.minimum(self.gaps_s, self.ages_s / 10), self.gaps_s)
        odds = np.minimum(np.log(np.maximum(spans_s / HOUR_S, 1)), 8)[:, None]
        thresholds = np.full(squares.shape, THRESHOLD)
        thresholds[:, 0] = threshold
        thresholds[:, :2] += thaw * np.interp(self.ages_s, *_THAWS)[:, None]
        return np.asarray(np.sqrt(np.maximum(squares, 0) / (thresholds**2 - odds)))

    def _weigh(
        self, index: int, score: float, parts: Floats, sizes: Floats, alike: bool, threshold: float
    ) -> Evidence:
        """``parts`` weigh the series, with the sign of the change."""
        size, age_s = abs(float(parts @ sizes)), self.ages_s[index]
        windows, before = self.sums[2:, index]
        spread = size / max(score * threshold, 1)
        score = min(score, size / (SMALLEST + NINE_IN_TEN * spread))
        left = max(float(parts @ (self.levels[0] - before)), 0)
        if age_s < _YOUNG_S and left < _STILL * size:
            score = min(score, left / (_STILL * size))
        if alike:
            enough = windows.max() >= 3 and (age_s >= _QUEUE_S or size > QUEUE)
        else:
            # One series can be misidentified for some windows in a row.
            count = windows[(parts * sizes).argmax()]
            enough = (count >= 6 and age_s >= _QUEUE_S) or (count >= 4 and size > 2 * QUEUE)
        return Evidence(bool(score >= 1 and enough), float(score), index)

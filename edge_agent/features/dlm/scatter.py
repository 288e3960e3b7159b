"""How far the series stray from what the weather explains, and how far they do so together.

The scatter is noise and four residuals, each with its own memory. Their variances are learned by
keeping the filter's innovations white and of variance 1 (Mehra, On the identification of variances
and adaptive Kalman filtering, 1970). Frost and the lack of a thermometer each add their own.
"""

from typing import Self

import numpy as np
from pydantic import model_validator

from edge_agent.features.dlm.stored import Array, Stored
from edge_agent.features.dlm.weather import DAY_S, HOUR_S
from edge_agent.signals import Floats, Mask

MEMORIES_S = np.array([1.5 * HOUR_S, 8 * HOUR_S, 5 * DAY_S, 90 * DAY_S])
"""Of the residuals: traffic and wind, the day's sun, a spell of weather, and the season."""
NOISE, BRIEF, DAILY, SPELL, SEASONAL = range(5)
ALWAYS, FROST = 0, 1
"""The third condition is that no thermometer reads."""

PRIORS = np.square(
    np.array([[0.05, 0.08, 0.08, 0.25, 0.25], [0.1, 0.2, 0.4, 0.7, 0], [0, 0, 0.5, 0.8, 2]])
)[..., None]
"""(conditions, components, 1) What is assumed always, what frost adds, and what weather adds that
no thermometer tells of. Z24's spells were 0.2 to 0.5 %, and it scattered 1.1 to 1.8 % in frost."""
_PRIORS_LAST_S = np.array([60, 5, 3]) * DAY_S
_PRIORS_LEFT = np.array([0.1, 0.02, 0.02])
"""A structure does more than its first weeks show, so each prior is also a floor. That has halved
once its condition has been watched for this long, and this share of it stays for good."""
_CORRELATIONS = np.array([0.2, 0.5, 0.5])
"""Between the series, until it is learned. Weather that is misjudged is so for all of them."""
_HORIZONS_S = np.array([[HOUR_S], [5 * HOUR_S], [DAY_S]])
"""Over which the innovations tell of the first three residuals. Too few seasons pass to tell."""
_PRIOR_WORTH_S, _MEMORY_S = 7 * DAY_S, 60 * DAY_S
"""What is learned is a mean in which the prior counts as a week, of the last two months."""
_GAIN = 3
"""A variance shows in about a third of its horizon's innovations, so it moves by three times."""
_WITH_FASTER = np.tril(0.2 ** np.subtract.outer(range(SEASONAL), range(SEASONAL)))
"""Each horizon is about five times the last, so a fifth of the faster variance is left in it."""
_CLIP = 2.5
"""Standard deviations, so that a misidentified mode does not pass for scatter."""


class Scatter(Stored):
    priors: Array
    """(conditions, components, series) ``PRIORS``, or more where the first data showed more."""
    variances: Array
    together: Array
    """(conditions, series, series) The covariance of the innovations over some hours."""
    watched_s: Array
    """(conditions,)"""
    runs: Array
    """(horizons, series) Running sums of standardised innovations: of variance 1 if white."""

    @model_validator(mode="after")
    def _are_variances(self) -> Self:
        if not self.variances[ALWAYS].min() > 0 or self.variances.min() < 0:
            raise ValueError("expected variances above 0")
        if np.einsum("css->cs", self.together).min() < 0:
            raise ValueError("expected covariances")
        return self

    @classmethod
    def prior(cls, variances: Floats) -> Self:
        """From the (components, series) ``variances`` that the first data showed."""
        count = variances.shape[1]
        priors = PRIORS.repeat(count, axis=2)
        priors[ALWAYS] = np.maximum(priors[ALWAYS], variances)
        # Modes are harder to identify in frost.
        priors[FROST, NOISE] += variances[NOISE]
        return cls(
            priors=priors,
            variances=priors.copy(),
            together=np.maximum(_CORRELATIONS[:, None, None], np.eye(count)),
            watched_s=np.zeros(len(PRIORS)),
            runs=np.zeros((len(_HORIZONS_S), count)),
        )

    def under(self, conditions: Floats) -> Floats:
        """(components, series) The variances, given how far each condition holds."""
        variances: Floats = (conditions[:, None, None] * self.variances).sum(axis=0)
        return variances

    def _shares(self, conditions: Floats) -> Floats:
        """(conditions,) The part of the residuals that is due to each."""
        parts = conditions * self.variances[:, BRIEF:SEASONAL].sum(axis=(1, 2))
        shares: Floats = parts / parts.sum()
        return shares

    def correlation(self, conditions: Floats) -> Floats:
        """(series, series) It is never taken for quite 1."""
        scales = np.sqrt(np.einsum("css->cs", self.together) + 1e-9)[..., None]
        each = self.together / (scales * scales.transpose(0, 2, 1))
        mixed: Floats = 0.95 * (self._shares(conditions)[:, None, None] * each).sum(axis=0)
        np.fill_diagonal(mixed, 1)
        return mixed

    def learn(self, conditions: Floats, scores: Floats, seen: Mask, passed_s: float) -> None:
        """Take in the standardised innovations ``scores``."""
        step_s, scores = min(passed_s, HOUR_S), np.minimum(np.maximum(scores, -_CLIP), _CLIP)
        kept = np.exp(-step_s / _HORIZONS_S * seen)
        self.runs[:] = kept * self.runs + np.sqrt(1 - kept**2) * scores
        # Each variance answers for what its horizon holds beyond the next shorter one. Clipping
        # leaves 0.95 of the first.
        excess = np.minimum(np.concatenate([[scores], self.runs]) ** 2, _CLIP**2)
        excess[1:] -= excess[:-1]
        excess[0] -= 0.95
        self.watched_s[:] += step_s * np.minimum(conditions, 1)
        rates = step_s / np.minimum(_PRIOR_WORTH_S + self.watched_s, _MEMORY_S)[:, None, None]
        variances = self.variances[:, :SEASONAL]
        parts = conditions[:, None, None] * variances
        # A variance that is small beside those it adds to moves by a share of theirs, or it would
        # never move at all. Each condition takes the blame for its part.
        sizes = _WITH_FASTER @ variances
        sizes[FROST] += np.minimum(sizes[ALWAYS], PRIORS[FROST, DAILY])
        variances += _GAIN * rates * sizes * (parts / parts.sum(axis=0)) * (excess * seen)
        floors = np.maximum(1 / (1 + self.watched_s / _PRIORS_LAST_S), _PRIORS_LEFT)
        np.maximum(variances, floors[:, None, None] * self.priors[:, :SEASONAL], out=variances)
        rates *= self._shares(conditions)[:, None, None]
        self.together[:] += rates * (self.runs[1] * self.runs[1, :, None] - self.together)


def variances_of(times_s: Floats, residuals: Floats) -> Floats:
    """(components, series) A first estimate from (rows, series) ``residuals``, with NaN for none.

    The noise is the Allan variance from row to row, and each residual that of means over its
    horizon, less the noise's share. No outlier or single step counts for much in either.
    """
    result, steps = np.zeros((2, PRIORS.shape[1], residuals.shape[1]))
    for series, column in enumerate(residuals.T):
        seen = np.isfinite(column)
        for component, block_s in enumerate([1e-3, *_HORIZONS_S[:, 0]]):
            numbers = (times_s[seen] - times_s[0]) // block_s
            _, blocks, counts = np.unique(numbers, return_inverse=True, return_counts=True)
            if len(counts) > 2:
                halves = np.diff(np.bincount(blocks, column[seen]) / counts) ** 2 / 2
                allan = np.minimum(halves, 15 * np.median(halves)).mean()
                own = allan - result[NOISE, series] * (1 / counts).mean()
                result[component, series], steps[component, series] = max(own, 0), len(halves)
    # From a few steps an estimate is mostly luck, so what the series share counts as three more.
    shared = np.median(result, axis=1, keepdims=True)
    return np.asarray((steps * result + 3 * shared) / (steps + 3))

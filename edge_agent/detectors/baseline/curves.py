"""Fitting each mode against temperature, and carrying the fit past what was seen."""

import numpy as np

from edge_agent.detectors.baseline.file import Curve
from edge_agent.detectors.baseline.thermal import Warmth
from edge_agent.signals import Floats

# Close together just below 0 °C, where asphalt and ground freeze and a bridge stiffens fastest.
_KNOTS_C = np.array([-30, -20, -15, -10, -7.5, -5, -3.5, -2, -1, 0, 1, 2.5, *range(5, 70, 5)])
_FAR_C = 150.0
_LEAST_SCATTER = 0.0005
MILD_SLOPE = 0.003
"""How steep a curve may well be above freezing, per °C, before anything is known of it."""
FROST_SLOPE = 0.01


def robust_scatter(residuals: Floats) -> float:
    """The standard deviation of the bulk of the values about 0, ignoring NaN."""
    sizes = np.abs(residuals[np.isfinite(residuals)])
    return max(1.48 * float(np.median(sizes)) if len(sizes) else 0, _LEAST_SCATTER)


def fit_curve(temperatures_c: Floats, values: Floats, redundancy: float) -> Curve:
    """Fit (rows, modes) log frequencies, NaN where missed, with a smooth line that may bend at 0.

    ``redundancy`` is how many rows count as one independent observation.
    """
    low_c, high_c = np.floor(temperatures_c.min() * 10), np.floor(temperatures_c.max() * 10) + 1
    low_c, high_c = low_c / 10, high_c / 10
    inner = (low_c + 0.5 < _KNOTS_C) & (high_c - 0.5 > _KNOTS_C)
    inner |= (_KNOTS_C == 0) & (low_c < 0 < high_c)
    knots_c = np.array([low_c, *_KNOTS_C[inner], high_c])
    count = len(knots_c)
    slopes = np.diff(np.eye(count), axis=0) / np.diff(knots_c)[:, None]
    steepness = np.where(knots_c[1:] <= 0, FROST_SLOPE, MILD_SLOPE) * np.sqrt(count - 1)
    bends_c = knots_c[1:-1]
    bendiness = np.select([bends_c == 0, bends_c < 0, bends_c < 3], [1, 3e-3, 1e-3], 3e-4)
    beliefs = np.concatenate(
        [slopes / steepness[:, None], np.diff(slopes, axis=0) / bendiness[:, None]]
    )
    position = np.interp(temperatures_c, knots_c, np.arange(count))
    fits = [_fit_mode(position, mode, beliefs.T @ beliefs, redundancy) for mode in values.T]
    return extend(knots_c, *np.transpose(fits, (1, 2, 0)))


def _fit_mode(position: Floats, values: Floats, prior: Floats, redundancy: float) -> Floats:
    """(2, knots): the values and their standard errors."""
    count, seen = len(prior), np.isfinite(values)
    centre, values = np.median(values[seen]), values[seen]
    below = np.minimum(position[seen].astype(int), count - 2)
    upper = position[seen] - below
    lower = 1 - upper

    def total(at_lower: Floats, at_upper: Floats) -> Floats:
        sums = np.bincount(below, at_lower, count) + np.bincount(below + 1, at_upper, count)
        return sums.astype(float)

    residuals = values - centre
    weights = np.full(len(values), 1 / (redundancy * robust_scatter(residuals) ** 2))
    for _ in range(4):
        across = np.diag(np.bincount(below, weights * lower * upper, count - 1), 1)
        normal = np.diag(total(weights * lower**2, weights * upper**2)) + across + across.T
        covariance = np.linalg.inv(normal + prior)
        pull = weights * (values - centre)
        fitted = centre + covariance @ total(pull * lower, pull * upper)
        residuals = values - fitted[below] * lower - fitted[below + 1] * upper
        scatter = robust_scatter(residuals)
        weights = 1 / (redundancy * scatter * np.maximum(scatter, np.abs(residuals) / 2))
    return np.stack([fitted, np.sqrt(np.diag(covariance))])


def extend(knots_c: Floats, values: Floats, doubts: Floats) -> Curve:
    """The curve through (knots, modes) log frequencies, carried on outwards with growing doubt."""
    cold = _beyond(knots_c, values, doubts, -1)[::-1]
    hot = _beyond(knots_c[::-1], values[::-1], doubts[::-1], 1)
    rows = [*cold, *zip(knots_c, values, doubts, strict=True), *hot]
    temperatures_c, all_values, all_doubts = map(np.array, zip(*rows, strict=True))
    return Curve(
        range_c=(round(knots_c[0], 1), round(knots_c[-1], 1)),
        temperatures_c=temperatures_c,
        frequencies_hz=np.exp(all_values),
        doubts=all_doubts,
    )


def _beyond(
    knots_c: Floats, values: Floats, doubts: Floats, sign: int
) -> list[tuple[float, Floats, Floats]]:
    """The rows past ``knots_c[0]``, outwards."""
    edge_c = knots_c[0]
    frozen = edge_c < 0 or (edge_c == 0 and sign > 0)
    near = (np.abs(knots_c - edge_c) <= 12) & (knots_c <= 0 if frozen else knots_c >= 0)
    back = max(1, int(near.sum()) - 1)
    width_c = edge_c - knots_c[back]
    slope = (values[0] - values[back]) / width_c
    growth = 2e-4 + np.minimum(np.hypot(doubts[0], doubts[back]) / abs(width_c), MILD_SLOPE)
    if frozen:
        growth = growth + 0.002 + 0.5 * np.abs(slope)
    if frozen and sign < 0:
        # Stiffening may level off at any point. Expect no more, lest that look like a loss.
        slope = 0 * slope
    stop_c = 0.0 if edge_c * sign <= 0 else sign * _FAR_C
    rows = [
        (stop_c, values[0] + slope * (stop_c - edge_c), doubts[0] + growth * abs(stop_c - edge_c))
    ]
    if stop_c == 0:
        # What happens on the other side of freezing cannot be told from this side.
        growth = np.full_like(growth, FROST_SLOPE if sign < 0 else MILD_SLOPE)
        rows.append((sign * _FAR_C, rows[0][1], rows[0][2] + growth * _FAR_C))
    return rows[1:] if edge_c == 0 else rows


def refine_lag(
    warmth: Warmth, weights: Floats, curve: Curve, values: Floats, redundancy: float
) -> Floats:
    """One Gauss-Newton step on the lags' weights, which stay near 0 unless the data insists."""
    felt_c = warmth.felt_c(weights)
    residuals = values - curve.at(felt_c)[0]
    scatter = np.array([robust_scatter(mode) for mode in residuals.T])
    seen = np.isfinite(residuals) & (warmth.unseen[:, 1:2] < 0.15)
    residuals = np.where(seen, residuals, 0)
    precision = seen / (redundancy * scatter * np.maximum(scatter, np.abs(residuals) / 2))
    slopes = curve.at(felt_c + 0.5)[0] - curve.at(felt_c - 0.5)[0]
    behind_c, prior = warmth.behind_c, np.diag(np.array([0.7, 0.7, 0.4, 0.2]) ** -2.0)
    normal = behind_c.T @ (behind_c * (precision * slopes**2).sum(axis=1, keepdims=True)) + prior
    gradient = behind_c.T @ (precision * slopes * residuals).sum(axis=1) - prior @ weights
    return weights + np.linalg.solve(normal, gradient)

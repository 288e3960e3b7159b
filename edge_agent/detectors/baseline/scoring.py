"""From the modes' residuals to evidence of a change, which a bank of CUSUM tests accumulates.

There is a test of all modes moving alike and one of each mode moving alone, for losses and for
rises, and for three sizes: a small change must last for hours, a large one for three windows.
"""

from typing import NamedTuple

import numpy as np

from edge_agent.detectors.baseline.file import Limits
from edge_agent.signals import Floats, Mask

THRESHOLD = 16.0
"""The log likelihood ratio that raises an alarm. Evidence is counted in shares of it."""
LARGE_CHANGE = 0.05
_MEDIUM_MARGIN = 0.01
_SEASON_REACH = 6.0
"""A year moves the modes about this many of a fortnight's standard deviations."""
_SIGNS = np.array([1.0, -1.0])[:, None]
_DOUBT_COUNTS = np.array([[1, 1], [1, 1], [0, 1]])[..., None]
_RISE_FACTORS = np.array([1.0, 2.0])[:, None]


class Changes(NamedTuple):
    """Each test's estimate from each row. Every field is (rows, tests)."""

    loss: Floats
    """Given how the modes move together."""
    plain: Floats
    """The same, as if each mode moved on its own."""
    spread: Floats
    """The usual size of ``plain``."""
    precision: Floats
    """One over the variance of ``loss``; 0 if the test has no mode to go on."""
    doubt: Floats
    season: Floats
    """What a season that was not learned could explain."""


def precisions(covariance: Floats, seen: Mask) -> Floats:
    """(rows, modes, modes): the inverse over the modes seen in each row, 0 elsewhere."""
    both = seen[:, :, None] & seen[:, None, :]
    inverse: Floats = np.linalg.inv(np.where(both, covariance, np.eye(len(covariance)))) * both
    return inverse


def unlearned(joint_change: Floats, limits: Limits) -> Floats:
    """How far one mode may part from the rest in another season: thaw and heat act unlike."""
    reach = _SEASON_REACH * np.abs(limits.season).sum() / len(limits.season)
    parting: Floats = 0.5 * np.minimum(np.abs(joint_change), reach)
    return parting


def estimate(residuals: Floats, doubts: Floats, limits: Limits, alone: bool = False) -> Changes:
    """Generalised least squares on (rows, modes) residuals, NaN where a mode was missed.

    With ``alone`` the modes are not trusted to move together as they were learned to.
    """
    seen = np.isfinite(residuals)
    losses = np.where(seen, -residuals, 0)[..., None]
    covariance = limits.covariance
    assumed = covariance + _SEASON_REACH**2 * limits.season * limits.season[:, None]
    tests = np.eye(len(covariance) + 1, len(covariance), -1)
    tests[0] = 1
    weights = tests @ precisions(np.diag(np.diag(assumed)) if alone else assumed, seen)
    weights /= np.maximum((weights * tests).sum(axis=2, keepdims=True), 1e-30)
    even = tests * seen[:, None]
    even /= np.maximum(even.sum(axis=2, keepdims=True), 1)
    variance = (weights @ covariance * weights).sum(axis=2)
    plain = (even @ losses)[..., 0]
    return Changes(
        (weights @ losses)[..., 0],
        plain,
        np.sqrt((even @ covariance * even).sum(axis=2)),
        (variance > 0) / np.maximum(variance, 1e-30),
        (np.abs(weights) @ doubts[..., None])[..., 0],
        _SEASON_REACH * np.abs(weights @ limits.season) + unlearned(plain[:, :1], limits),
    )


def unusual_doubt(changes: Changes, allowances: Floats) -> Floats:
    """The allowances were set on a curve's usual errors, so only more than that widens them."""
    return np.maximum(2 * changes.doubt - 0.4 * allowances, 0)


def excesses(changes: Changes, allowances: Floats) -> tuple[Floats, Floats]:
    """How far each change is past its limit, and the limits: (rows, sizes, loss or rise, tests)."""
    # One mode's rise makes its companions look low. Only a mode that has fallen counts as lost.
    signed = np.minimum(
        _SIGNS * changes.loss[:, None],
        _SIGNS * changes.plain[:, None] + 2 * changes.spread[:, None],
    )
    small = _RISE_FACTORS * allowances + changes.season[:, None]
    large = np.maximum(small + 2 * _MEDIUM_MARGIN, LARGE_CHANGE)
    limits = np.stack([small, small + _MEDIUM_MARGIN, large], axis=1)
    excess = signed[:, None] - limits
    # What the curve's own error could explain counts neither way; a large loss needs no curve.
    doubt = unusual_doubt(changes, allowances)[:, None, None] * _DOUBT_COUNTS
    return np.minimum(excess, 0) + np.maximum(excess - doubt, 0), limits


def steps(
    excess: Floats,
    reference: Floats,
    changes: Changes,
    limits: Limits,
    windows_needed: Floats,
    weight: float = 1.0,
) -> Floats:
    """(rows, sizes, loss or rise, tests): what each row adds to the evidence."""
    information = weight * changes.precision / limits.inflations
    ratios = 2 * reference * excess * information[:, None, None] / THRESHOLD
    most = 1 / (windows_needed[:, None, None] - 0.5)
    return np.clip(ratios, -most, most)


def windows_needed(window_s: float, learned_s: float) -> Floats:
    """The fewest windows that make an alarm, for each size: a traffic jam is a loss too."""
    small = min(max(min(6 * 3600, learned_s / 10) / window_s, 6), 36)
    return np.array([small, max(small / 6, 3), 3]).round()


def accumulated(increments: Floats) -> Floats:
    """The running sum along the first axis, held at 0 from below."""
    total = np.cumsum(increments, axis=0)
    held: Floats = total - np.minimum(np.minimum.accumulate(total, axis=0), 0)
    return held

"""Setting limits from residuals of time that the fit did not see."""

import numpy as np

from edge_agent.detectors.baseline import scoring
from edge_agent.detectors.baseline.curves import robust_scatter
from edge_agent.detectors.baseline.file import Limits
from edge_agent.signals import Floats

DAY_S = 86_400.0
_LEAST_SCATTER = 0.001
_MOST_ROWS = 3000
_MARGIN = 1.25
"""The held-out residuals must raise no alarm even when they are this much larger."""


def covariance_of(residuals: Floats) -> Floats:
    """About 0, by expectation-maximisation over missed modes, with little heed to outliers."""
    residuals = residuals[:: 1 + len(residuals) // _MOST_ROWS]
    seen = np.isfinite(residuals)
    values, (rows, modes) = np.where(seen, residuals, 0), residuals.shape
    counts = seen.sum(axis=1)
    plausible = counts + 4 * np.sqrt(2 * counts) + 4
    patterns, pattern = np.unique(seen, axis=0, return_inverse=True)
    repeats = np.bincount(pattern.ravel())
    covariance: Floats = np.diag([robust_scatter(mode) ** 2 for mode in residuals.T])
    for _ in range(25):
        inverses = scoring.precisions(covariance, patterns)
        whitened = np.einsum("rij,rj->ri", inverses[pattern.ravel()], values)
        weights = plausible / np.maximum((whitened * values).sum(axis=1), plausible)
        filled = whitened @ covariance
        unseen = rows * covariance - covariance @ np.tensordot(repeats, inverses, 1) @ covariance
        scatter = filled.T @ (filled * weights[:, None]) + unseen
        # Few rows cannot show how modes move together.
        scatter = (scatter + 2 * modes * np.diag(np.diag(scatter)) / rows) / (rows + 2 * modes)
        covariance = (scatter + scatter.T) / 2 + 1e-10 * np.eye(modes)
    return np.asarray(covariance * (1 + 4 / rows) + _LEAST_SCATTER**2 * np.eye(modes))


def season_of(times_s: Floats, residuals: Floats) -> Floats:
    """The modes' slow joint movement, where the data spans days but not the seasons."""
    if not 2 * DAY_S < np.ptp(times_s) < 300 * DAY_S:
        return np.zeros(residuals.shape[1])
    # Identification errors do not last three hours; the weather does.
    later = np.minimum(np.searchsorted(times_s, times_s + DAY_S / 8), len(times_s) - 1)
    seen, values = np.isfinite(residuals) * 1.0, np.nan_to_num(residuals)
    lasting = values.T @ values[later] / np.maximum(seen.T @ seen[later], 10)
    powers, directions = np.linalg.eigh((lasting + lasting.T) / 2)
    season: Floats = directions[:, -1] * np.sqrt(max(powers[-1], 0))
    return season


def least_allowance(span_s: float, with_thermometer: bool) -> float:
    """A structure does more than it showed while learned, the more so the shorter that was."""
    widest = 0.01 if with_thermometer else 0.015
    return float(np.interp(np.log1p(span_s), np.log([DAY_S / 4, 7 * DAY_S]), [widest, 0.005]))


def set_limits(
    times_s: Floats, residuals: Floats, season: Floats, least: float, step_s: float
) -> Limits:
    """Limits that these (rows, modes) held-out residuals stay well within."""
    rows, tests = len(residuals), residuals.shape[1] + 1
    # One mode's curve and noise are known less well than their mean, until seasons have passed.
    floors = np.array(
        [least] + [least * (1.2 if np.ptp(times_s) > 90 * DAY_S else 1.5)] * (tests - 1)
    )
    limits = Limits(
        covariance=covariance_of(residuals),
        allowances=floors,
        inflations=np.ones(tests),
        season=season,
    )
    parts = np.array_split(residuals, 1 + rows // _MOST_ROWS)
    estimates = [scoring.estimate(part, np.zeros(part.shape), limits) for part in parts]
    changes = scoring.Changes(*map(np.concatenate, zip(*estimates, strict=True)))
    scores = (changes.loss * np.sqrt(changes.precision)).clip(-4, 4)
    memory = int(max(1, min(max(12, DAY_S / 4 / step_s), rows / 8)))
    sums = np.cumsum(np.pad(scores, ((memory, memory), (0, 0))), axis=0)
    scored = np.maximum((changes.precision > 0).sum(axis=0), 1)
    inflations = ((sums[memory:] - sums[:-memory]) ** 2).sum(axis=0) / (memory * scored)

    # Of many rough estimates the lowest would give the false alarms, so add a standard error.
    inflations[1:] *= 1 + np.sqrt(4 * memory / (3 * scored[1:]))

    days = ((times_s - times_s[0]) // max(min(DAY_S, np.ptp(times_s) / 3), 1)).astype(int)
    days = np.unique(days, return_inverse=True)[1]
    slow = []
    for score, precision in zip(scores.T, changes.precision.T, strict=True):
        totals, weights = np.bincount(days, score * precision**0.5), np.bincount(days, precision)
        slow.append(np.sqrt((totals**2 / weights.clip(1e-9)).sum() / max(weights.sum(), 1e-9)))
    limits = limits.model_copy(update={"inflations": np.maximum(inflations, 1)})
    allowances = np.maximum(floors, 2.5 * np.array(slow))

    stressed = changes._replace(loss=_MARGIN * changes.loss, plain=_MARGIN * changes.plain)
    needed = scoring.windows_needed(step_s, rows * step_s)
    for _ in range(20):
        limits = limits.model_copy(update={"allowances": allowances})
        excess, reference = scoring.excesses(stressed, allowances)
        evidence = scoring.accumulated(scoring.steps(excess, reference, stressed, limits, needed))
        alarmed = evidence.max(axis=(0, 1, 2)) >= 1
        if not alarmed.any():
            break
        allowances = np.where(alarmed, 1.15 * allowances, allowances)
    return Limits(**dict(limits))


def smallest_change(limits: Limits, residuals: Floats, doubts: Floats, step_s: float) -> float:
    """The loss in all modes that raises an alarm within a day, with a factor of two in hand."""
    rows = slice(None, None, 1 + len(residuals) // _MOST_ROWS)
    changes = scoring.estimate(residuals[rows], doubts[rows], limits)
    limit = limits.allowances[0] + np.median(changes.season[:, 0])
    limit += scoring.unlearned(2 * limit, limits)
    limit += np.quantile(scoring.unusual_doubt(changes, limits.allowances)[:, 0], 0.75)
    a_day = changes.precision[:, 0].mean() / limits.inflations[0] * max(DAY_S / step_s, 6)
    return float(-np.expm1(-limit - max(limit / 2, scoring.THRESHOLD / (limit * a_day))))

"""Which of a window's frequencies belongs to which known mode.

Everything here is in log frequency, where a change in per cent is the same for every mode.
"""

import numpy as np
from numpy.typing import NDArray

from edge_agent.signals import Floats

Indices = NDArray[np.intp]

_NARROWEST = 0.004
"""Of a gate's standard deviation: a very steady mode must stay tracked through small damage."""
_WIDEST_DOUBT = 0.025
_SHIFT_COST = 5.0
_ROWS_AT_ONCE = 64


class Matcher:
    """Matches one to one and in order, so that close modes cannot swap.

    Frost and damage move all modes at once, often by more than the gap within a pair. So it first
    finds the joint shift that best explains the whole window, and matches around that.
    """

    def __init__(self, covariance: Floats, presence: Floats, clutter: float) -> None:
        """``clutter`` is how many other frequencies a window has per unit of log frequency."""
        powers, directions = np.linalg.eigh(covariance)
        joint = directions[:, -1] * np.sqrt(powers[-1] - powers[-2:][0])
        joint *= np.sign(joint.sum())
        own = np.maximum(np.diag(covariance) - joint**2 * 0.98, _NARROWEST**2)
        # Shifts in the pattern that was learned, then equal ones, then loosely equal ones.
        learned = np.arange(-3, 6.1, 0.5)
        equal = np.outer([-1, 1], np.geomspace(0.005, 0.4, 20)).ravel()
        loose = np.outer([-1, 1], [0.02, 0.04, 0.08, 0.16]).ravel()
        shifts = [np.outer(joint, learned), np.outer(np.ones(len(joint)), [*equal, *loose])]
        spreads = np.concatenate([0 * learned, 0.25 * equal, 0.6 * loose])
        self._shifts = np.concatenate(shifts, axis=1).astype(np.float32)
        self._variances = own[:, None] + spreads**2
        self._costs = np.full(len(spreads), _SHIFT_COST)
        self._costs[: len(learned)] = np.minimum(learned**2 / 2, _SHIFT_COST)
        odds = (presence / (1.001 - presence)).clip(0.5, 4)
        self._log_odds = np.log(0.375 * odds / max(clutter, 1))

    def match(
        self, observed: Floats, expected: Floats, doubt: Floats, agreement: Floats | None = None
    ) -> Indices:
        """(rows, tracks): each track's column in ``observed``, or -1.

        ``observed`` is (rows, columns), rising and padded with NaN. ``expected`` and its standard
        error ``doubt`` are (rows, tracks). ``agreement`` of shapes is (rows, tracks, columns).
        """
        result = np.full(expected.shape, -1)
        for start in range(0, len(observed) if observed.shape[1] else 0, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            # Axes: rows, tracks, columns, shifts.
            offsets = (observed[rows, None, :] - expected[rows, :, None]).astype(np.float32)
            offsets[np.isnan(offsets)] = 1e3
            variances = self._variances + np.minimum(doubt[rows, :, None], _WIDEST_DOUBT) ** 2
            peaks = (self._log_odds[:, None] - np.log(variances) / 2).astype(np.float32)
            # The log odds of Student's t with four degrees of freedom against clutter.
            squares = (offsets[..., None] - self._shifts[:, None]) ** 2
            squares *= (0.25 / variances).astype(np.float32)[:, :, None]
            gains = peaks[:, :, None] - 2.5 * np.log(1 + squares)
            if agreement is not None:
                gains += np.log(0.03 + agreement[rows, ..., None] ** 2).astype(np.float32)
            np.maximum(gains, 0, out=gains)
            totals = np.minimum(gains.max(axis=2).sum(axis=1), gains.max(axis=1).sum(axis=1))
            best = (totals - self._costs).argmax(axis=1)
            orders = np.argsort(expected[rows] + self._shifts.T[best], axis=1)
            each = np.arange(len(best))[:, None]
            chosen = gains[each, orders, :, best[:, None]].tolist()
            result[start + each, orders] = [_in_order(row) for row in chosen]
        return result


def _in_order(gains: list[list[float]]) -> list[int]:
    """The assignment of greatest total gain in which later tracks get later columns."""
    # Each chain is its total, its last column, and its pairs of track and column.
    chains: list[tuple[float, int, tuple[tuple[int, int], ...]]] = [(0.0, -1, ())]
    for track, row in enumerate(gains):
        longer = []
        for column, gain in enumerate(row):
            if gain > 0:
                total, _, pairs = max([chain for chain in chains if chain[1] < column])
                longer.append((total + gain, column, (*pairs, (track, column))))
        chains += longer
    columns = dict(max(chains)[2])
    return [columns.get(track, -1) for track in range(len(gains))]


def pick(observed: Floats, columns: Indices) -> Floats:
    """(rows, tracks): the values that ``Matcher.match`` chose, NaN where it chose none."""
    padded = np.concatenate([observed, np.full((len(observed), 1), np.nan)], axis=1)
    return np.take_along_axis(padded, columns, axis=1)


def unclaimed(observed: Floats, columns: Indices) -> Floats:
    """``observed`` with NaN in place of what ``Matcher.match`` chose."""
    taken = (columns[:, :, None] == np.arange(observed.shape[1])).any(axis=1)
    return np.where(taken, np.nan, observed)


def find_tracks(observed: Floats, least_rows: float) -> tuple[Floats, Floats]:
    """The centres and scatters of frequencies that recur in at least ``least_rows`` rows.

    Each track takes one frequency from a row. What is left at the same place is therefore another
    mode, which is how a pair is found even where its two histograms merge.
    """
    left = np.nan_to_num(observed, nan=np.inf)
    rows = np.arange(len(left))
    centres, scatters = [], []
    while np.isfinite(left).sum() >= least_rows:
        ordered = np.sort(left[np.isfinite(left)])
        crowds = sum(
            np.searchsorted(ordered, ordered + reach) - np.searchsorted(ordered, ordered - reach)
            for reach in (0.004, 0.008, 0.016)
        )
        centre, reach = float(ordered[np.argmax(crowds)]), 0.02
        for _ in range(3):
            nearest = np.abs(left - centre).argmin(axis=1)
            inside = np.abs(left[rows, nearest] - centre) <= reach
            members = left[rows, nearest][inside]
            centre = float(np.quantile(members, 0.5, method="nearest"))
            scatter = 1.48 * float(np.median(np.abs(members - centre)))
            reach = min(max(3 * scatter, 0.012), 0.04)
        if len(members) < least_rows / 2:
            break
        left[rows[inside], nearest[inside]] = np.inf
        if len(members) >= least_rows:
            centres.append(centre)
            scatters.append(scatter)
    order = np.argsort(centres)
    return np.array(centres)[order], np.array(scatters)[order]

"""Learning a baseline: find the tracks, measure their scatter, and check that nothing changed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from edge_agent.detectors.baseline.file import MOST_TRACKS, Baseline
from edge_agent.detectors.baseline.observation import Observation
from edge_agent.detectors.baseline.shapes import Shapes
from edge_agent.detectors.baseline.tracks import Tracks
from edge_agent.detectors.baseline.watch import follow
from edge_agent.errors import UserError
from edge_agent.features.dlm.monitor import Monitor
from edge_agent.features.dlm.scatter import PRIORS, variances_of
from edge_agent.features.dlm.weather import DAY_S, LONG_GAP_S, MOST_THERMOMETERS, are_readings
from edge_agent.features.modes.tracking import find_tracks
from edge_agent.signals import Floats, Mask

FEWEST_WINDOWS = 4
_LEAST_PRESENCE = 0.25
_SEED_ROWS = 120
_SEARCH_ROWS = 1500
"""Tracks are sought in at most this many windows."""
_FIRST_ICE = 3.0
"""Per cent. Data that begins in the cold may begin with ice from a frost that it never saw."""
_PACES_HZ = np.outer([1, 2, 3, 4], [1.4, 3.2])
"""The harmonics of walking and jogging."""
_WANDER = 1.2
"""Per cent from one window to the next. Modes are steadier than this, and people are not."""


def _padded(observations: Sequence[Observation]) -> Floats:
    observed = np.full(
        (len(observations), max(len(each.frequencies_hz) for each in observations) + 1), np.nan
    )
    for row, each in zip(observed, observations, strict=True):
        row[: len(each.frequencies_hz)] = 100 * np.log(each.frequencies_hz)
    return observed


def _seeds(observed: Floats) -> Floats:
    """(rows, tracks) A first guess, from rows so few that the weather has not moved them far."""
    counts = np.isfinite(observed).sum(axis=1)
    usual = counts.max()
    if (counts == usual).mean() > 0.6:
        # Most rows hold every mode, so their order tells which is which however far they move.
        ranked = np.where(counts[:, None] == usual, observed[:, :usual], np.nan)
        return np.where(np.abs(ranked - np.nanmedian(ranked, axis=0)) < 30, ranked, np.nan)
    parts = np.array_split(observed, -(-len(observed) // _SEED_ROWS))[:3]
    seeds = np.full((len(observed), 0), np.nan)
    for index, part in enumerate(parts):
        found = find_tracks(part, max(3, _LEAST_PRESENCE * len(part)))
        if np.isfinite(found).sum() > 1.3 * np.isfinite(seeds).sum():
            before = sum(map(len, parts[:index]))
            seeds = np.pad(
                found,
                ((before, len(observed) - before - len(part)), (0, 0)),
                constant_values=np.nan,
            )
    return seeds


def _distinct(values: Floats, least: float, raw: bool) -> Floats:
    """Of (rows, tracks), those that are modes of their own, by rising frequency."""
    values = values[:, np.isfinite(values).sum(axis=0) >= 3]
    kept: list[Floats] = []
    for track in values.T[np.argsort(np.nanmedian(values, axis=0))]:
        seen = np.isfinite([kept[-1], track]) if kept else np.ones((2, 1), bool)
        # One mode that moves a lot can be taken for two, but those are never found together.
        apart = seen.all(axis=0).mean() >= 0.2 * seen.mean(axis=1).prod()
        if apart or np.nanmedian(track) - np.nanmedian(kept[-1]) > 15:
            kept.append(track)
        else:
            kept[-1] = np.fmax(kept[-1], track)
    kept = [
        track for track in kept if np.isfinite(track).sum() >= least and not (raw and _walks(track))
    ]
    if not kept:
        raise UserError(
            f"no mode recurs in a quarter of the {len(values)} windows; "
            "check the channels, or use longer windows or more data"
        )
    commonest = np.argsort(np.isnan(kept).sum(axis=1), kind="stable")[:MOST_TRACKS]
    return np.transpose(kept)[:, np.sort(commonest)]


def _walks(track: Floats) -> bool:
    track = track[np.isfinite(track)]
    frequency_hz = np.exp(np.median(track) / 100)
    in_band = (_PACES_HZ[:, 0] < frequency_hz) & (frequency_hz < _PACES_HZ[:, 1])
    return bool(in_band.any() and np.median(np.abs(np.diff(track))) > _WANDER)


def _usual_misses(seen: Mask, stride: float) -> Floats:
    """Misses come in runs, such as quiet nights."""
    seen = np.column_stack([seen, seen.any(axis=1)])
    rows = np.arange(len(seen))[:, None]
    runs = np.quantile(rows - np.maximum.accumulate(np.where(seen, rows, -1)), 0.995, axis=0)
    by_chance = np.log(0.002) / np.log1p(-seen.mean(axis=0).clip(0.1, 0.95))
    return np.append(np.maximum(1.5 * stride * runs, by_chance)[:-1], min(stride * runs[-1], 6))


class _Passes:
    """Runs the filter over the observations, each time from what the time before found."""

    def __init__(self, observations: Sequence[Observation], stride: int) -> None:
        self._observations, self._stride = observations, stride
        self.observed = _padded(observations)
        self.times_s = np.array([each.elapsed_s for each in observations], float)
        self._first = observations[0]

    def blank(self, values: Floats, variances: Floats, sensitivity: float = 1) -> Baseline:
        seen, first = np.isfinite(values), self._first
        levels, window_s = np.nanmedian(values, axis=0), first.duration_s
        others = np.isfinite(self.observed[: len(seen)]).sum() - seen.sum()
        waits_s = np.diff(self.times_s) / self._stride
        monitor = Monitor.prior(levels, len(first.temperatures_c), variances)
        monitor.thermometers.sensitivity = sensitivity
        # From no knowledge at all, a first window with one of a close pair could swap the two.
        start = np.array([np.median(track[np.isfinite(track)][:3]) for track in values.T])
        forecast = monitor.expect(LONG_GAP_S, first.temperatures_c)
        if forecast.weather.cold and not monitor.regression.blind:
            monitor.regression.allow_ice(_FIRST_ICE)
        monitor.regression.update(forecast, start, learns=True)
        return Baseline(
            channels=first.channels,
            temperatures=first.thermometer_names,
            window_s=window_s,
            longest_wait_s=np.quantile([window_s, *waits_s[waits_s < 6.5 * window_s]], 0.99),
            windows=len(self.times_s),
            span_s=np.ptp(self.times_s) + window_s,
            frequencies_hz=[float(f"{each:.6g}") for each in np.exp(levels / 100)],
            tracks=Tracks.blank(
                seen.mean(axis=0),
                _usual_misses(seen, self._stride),
                others / len(seen) / (100 + np.ptp(levels)),
            ),
            shapes=Shapes.blank(len(levels), len(first.channels)),
            monitor=monitor,
        )

    def _is_early(self, time_s: float) -> bool:
        """Too early for what came before to be the normal: the first matches may be wrong."""
        return bool(time_s < self.times_s[0] + min(np.ptp(self.times_s) / 10, 2 * DAY_S))

    def run(self, baseline: Baseline, rows: int | None, tests: bool) -> tuple[Floats, Floats]:
        """(rows, tracks) Each track's values, and those less what the weights alone give."""
        values, regressors, monitor = [], [], baseline.monitor
        passed_s = np.append(self._first.duration_s, np.maximum(np.diff(self.times_s), 1e-3))
        for observation, step_s in zip(self._observations[:rows], passed_s.tolist(), strict=False):
            step = follow(baseline, observation, step_s)
            if tests:
                monitor.take(step.forecast, step.values, learning=True)
                change = monitor.change
                if (
                    change
                    and change.first != (0, 0)
                    and self._is_early(observation.elapsed_s - change.age_s)
                ):
                    monitor.accept()
            else:
                monitor.regression.update(step.forecast, step.values, learns=True)
            values.append(step.values)
            regressors.append(step.forecast.weather.regressors)
        return np.array(values), values - monitor.regression.curve(np.array(regressors))[0].T


def learn_baseline(observations: Sequence[Observation], stride: int = 1) -> Baseline:
    """Learn from observations in time order, which are every ``stride``-th of those made.

    If the structure changed meanwhile, ``monitor.change`` says so, and the level before is normal.
    """
    if len(observations) < FEWEST_WINDOWS:
        raise UserError(
            f"a baseline needs at least {FEWEST_WINDOWS} windows, and the data gives "
            f"{len(observations)}; use more data or a shorter --window"
        )
    counts: Counter[str] = Counter()
    for each in observations:
        counts.update(
            dict(zip(each.thermometer_names, 1 * are_readings(each.temperatures_c), strict=True))
        )
    enough = max(FEWEST_WINDOWS, len(observations) / 3)
    names = tuple(name for name, count in counts.items() if count >= enough)
    channels = observations[-1].channels
    passes = _Passes(
        [each.arranged(names[:MOST_THERMOMETERS], channels) for each in observations], stride
    )
    observed, times_s = passes.observed[:_SEARCH_ROWS], passes.times_s[:_SEARCH_ROWS]
    least = max(3, _LEAST_PRESENCE * np.isfinite(observed).any(axis=1).sum(), len(observed) / 8)
    values = _distinct(_seeds(observed), 3, raw=False)
    # Until the weights are known, all that is slow is taken for the work of the temperature.
    own = np.array([[1], [1], [not names], [not names], [1]])
    variances = own * variances_of(times_s, values)
    for _ in range(3):
        rough = passes.blank(values, np.maximum(variances, [[1], [1], [9], [9], [1]] * PRIORS[0]))
        rough.tracks.presence[:] = 0.7
        values, residuals = passes.run(rough, _SEARCH_ROWS, tests=False)
        # Modes that the first rows lacked are sought in what is left, less the joint movement.
        offsets = values - 100 * np.log(rough.frequencies_hz)
        shifts = (np.nansum(offsets, axis=1) / np.isfinite(offsets).sum(axis=1).clip(1))[:, None]
        left = np.where((observed[..., None] == values[:, None]).any(axis=2), np.nan, observed)
        found = np.column_stack([values, find_tracks(left - shifts, least) + shifts])
        found = _distinct(found, least, raw=bool(channels))
        if np.array_equal(found, values, equal_nan=True):
            variances = variances_of(times_s, residuals)
            break
        values, variances = found, own * variances_of(times_s, found)
    sensitivity = min(max(rough.monitor.regression.sensitivity(), 0.4), 1)
    baseline = passes.blank(values, variances, sensitivity)
    passes.run(baseline, None, tests=True)
    return baseline

"""Fits the check that a window resembles the training data, with limits from held-out groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize_scalar

from edge_agent.features.spectra import Segments
from edge_agent.inference.description import Thresholds
from edge_agent.inference.gate import COLD_C, Gate, PowerSpectra, peaks_of, shape_of
from edge_agent.inference.model import soften
from edge_agent.signals import Floats, Samples
from edge_convert.dataset import Indices
from edge_convert.recipes.contract import Job

_MOST_WINDOWS = 6000
_BANDS = 24
_PEAKS = 8
_LEAST_SCATTER = 0.0015
"""A peak that never moved in training may still move so much without it being news."""


@dataclass(frozen=True)
class _Spectra:
    power: Samples
    levels: Samples
    temperatures_c: Floats
    labels: Indices

    def __getitem__(self, which: Indices) -> "_Spectra":
        return _Spectra(*(values[which] for values in vars(self).values()))

    def typical(self, label: int) -> "_Spectra":
        """One label's windows, without the cold ones where that leaves enough."""
        own = self.labels == label
        mild = own & (self.temperatures_c >= COLD_C).all(axis=1)
        chosen = mild if mild.sum() > 0.4 * own.sum() else own
        return self[np.flatnonzero(chosen if chosen.any() else ~chosen)]


def fit_gate(indices: Indices, job: Job) -> tuple[Segments, Gate, Thresholds]:
    """The gate's spectra, its parameters and its thresholds."""
    dataset = job.dataset
    segments = job.survey.segments(dataset.spec.sample_rate_hz, dataset.spec.n_samples)
    indices = dataset.balanced(dataset.whole(indices), _MOST_WINDOWS)
    measure = PowerSpectra(segments, dataset.spec)
    power, levels = map(np.array, zip(*(measure(dataset.samples[i]) for i in indices), strict=True))
    spectra = _Spectra(power, levels, dataset.temperatures_c[indices], dataset.labels[indices])
    hz = segments.frequencies_hz(dataset.spec.sample_rate_hz)
    count = len(dataset.label_names)
    bands = np.stack([_peak_bands(spectra.typical(label).power, hz) for label in range(count)])

    folds = job.split(indices, 8)
    distances = []
    for number, fold in enumerate(folds.folds):
        gate = _fit(spectra[np.searchsorted(indices, folds.without(number))], hz, bands)
        held = spectra[np.searchsorted(indices, fold)]
        distances += [
            gate.distances(each, slice(None), temperatures_c, label)
            for each, temperatures_c, label in zip(
                held.power, held.temperatures_c, held.labels, strict=True
            )
        ]
    gate = _fit(spectra, hz, bands)
    shapes, contrasts, peaks = np.transpose(distances)
    level = (levels / gate.level).mean(axis=1)
    limits = (
        1.5 * np.quantile(shapes, 0.995),
        max(1 - 0.8 * (1 - np.quantile(contrasts, 0.995)), 0.5),
        1.3 * np.quantile(peaks, 0.99) + 1e-6,
    )
    thresholds = Thresholds(
        min_level=0.5 * np.quantile(level, 0.005),
        strong_level=np.quantile(level, 0.1),
        max_distances=limits,
    )
    return segments, gate, thresholds


def _peak_bands(power: Samples, hz: Floats) -> Samples:
    """(bins, peaks): a flat-topped weight around each of one label's clearest peaks."""
    logs = gaussian_filter1d(np.log(power.sum(axis=1) + 1e-12).mean(axis=0), 1)
    found, properties = signal.find_peaks(logs, prominence=0.7)
    found = found[np.argsort(-properties["prominences"])[:_PEAKS]]
    bands = np.ones((len(hz), _PEAKS), np.float32)
    for column, peak in enumerate(found):
        width_hz = max(0.07 * hz[peak], 4 * (hz[1] - hz[0]))
        bands[:, column] = np.exp(-np.minimum(((hz - hz[peak]) / width_hz) ** 4, 50))
    bands[:, len(found) :] = 1
    return bands


def _whitening(residuals: Floats, floor: Floats | float) -> Floats:
    """Scales residuals so that their squared length averages 1."""
    count, size = residuals.shape
    covariance = residuals.T @ residuals / count
    shrink = max(size / (size + count), 0.02)
    covariance = (1 - shrink) * covariance + shrink * np.diag(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance + floor**2 * np.eye(size))
    whitening: Floats = vectors / np.sqrt(values * size)
    return whitening


def _contrast(total: Samples) -> Floats:
    logs = np.log(total).mean(axis=0, dtype=float)
    peaks = logs - gaussian_filter1d(logs, len(logs) / 25)
    # With no mean and no slope in it, the colour of the excitation scores nothing.
    weights: Floats = signal.detrend(peaks)
    weights /= weights @ logs + 1e-9
    return weights


def _fit_peaks(spectra: _Spectra, bands: Samples, first_bin: float) -> tuple[Floats, Floats]:
    """One label's ``peak_mean`` and ``peak_whitening``."""
    peaks = peaks_of(spectra.power.sum(axis=1), bands)
    terms = np.hstack([spectra.temperatures_c, np.ones((len(peaks), 1))])
    # The ridge keeps a thermometer that hardly varied from getting a wild slope.
    ridge = np.diag([0.5 * len(peaks)] * (terms.shape[1] - 1) + [0.0])
    mean = np.linalg.solve(terms.T @ terms + ridge, terms.T @ peaks)
    whitening = np.zeros((_PEAKS, _PEAKS))
    if (found := (bands != 1).any(axis=0)).any():
        floors = _LEAST_SCATTER * (peaks.mean(axis=0) + first_bin)
        residuals = peaks - terms @ mean
        whitening[np.ix_(found, found)] = _whitening(residuals[:, found], floors[found])
    return mean, whitening


def _fit(spectra: _Spectra, hz: Floats, peak_bands: Samples) -> Gate:
    edges_hz = np.geomspace(hz[0], hz[-1], _BANDS, endpoint=False)
    starts = np.unique(np.searchsorted(hz, edges_hz) // 2 * 2)
    first_bin = hz[0] / (hz[1] - hz[0])
    offsets, by_label = [], []
    for label, bands in enumerate(peak_bands):
        own = spectra.typical(label)
        shapes = shape_of(own.power, starts)
        offsets.append(shapes - shapes.mean(axis=0))
        contrast = _contrast(own.power.sum(axis=1))
        by_label.append((shapes.mean(axis=0), contrast, *_fit_peaks(own, bands, first_bin)))
    means, contrasts, peak_means, peak_whitenings = map(np.array, zip(*by_label, strict=True))
    by_channel = np.concatenate(offsets).swapaxes(0, 1)
    return Gate(
        level=np.median(spectra.levels, axis=0),
        band_starts=starts,
        shape_mean=means,
        shape_whitening=np.array([_whitening(each, 0.1) for each in by_channel], np.float32),
        contrast=contrasts.astype(np.float32),
        peak_bands=peak_bands,
        peak_mean=peak_means,
        peak_whitening=peak_whitenings,
        first_bin=np.array(first_bin),
    )


def calibrate(
    probabilities: Floats, labels: Indices, records: Indices, healthy: int
) -> dict[str, Any]:
    """The thresholds that follow from a network's probabilities for held-out windows."""
    known = ~np.isnan(probabilities[:, 0])
    probabilities, labels, records = probabilities[known], labels[known], records[known]
    # With no error among n windows, the honest confidence is still only about 1 - 1/n.
    targets = np.eye(probabilities.shape[1])[labels] * len(labels) + 1 / probabilities.shape[1]
    best = minimize_scalar(
        lambda softening: -(targets * np.log(soften(probabilities, softening))).mean(),
        bounds=(0.5, 10),
    )
    calibrated = soften(probabilities, best.x)
    sound = labels == healthy
    record = np.unique(records[sound], return_inverse=True)[1]
    by_record = np.zeros((record.max(initial=0) + 1, calibrated.shape[1]))
    np.add.at(by_record, record, calibrated[sound] / np.bincount(record)[record, None])
    taken_for = np.bincount(by_record.argmax(axis=1), minlength=by_record.shape[1])
    alarming = taken_for < max(2, 0.1 * len(by_record))
    alarming[healthy] = False
    if not alarming.any():
        alarming = np.arange(len(alarming)) != healthy
    # Errors last for a whole record, so even odds would raise alarms on a sound structure. The
    # reference is halfway from the worst healthy record to certainty, if clear damage gets there.
    worst = np.quantile(by_record @ alarming, 0.97)
    damaged = calibrated[alarming[labels]] @ alarming
    clear = np.quantile(damaged, 0.75) if len(damaged) else 0
    return {
        "softening": float(best.x),
        "min_confidence": min(float(np.quantile(calibrated.max(axis=1), 0.003)), 0.6),
        "damage_reference": float(max(min((1 + worst) / 2, 2 * clear - 1), 0.5)),
        "doubtful_labels": tuple(int(n) for n in np.flatnonzero(~alarming) if n != healthy),
    }

"""Finds the modes whose frequencies the features will read."""

from dataclasses import dataclass, field

import numpy as np
from scipy import linalg, signal
from scipy.ndimage import gaussian_filter1d

from edge_agent.features.spectral import Mode
from edge_agent.signals import Floats

_MOST = 16


@dataclass
class _Family:
    """One mode as it appears under several labels."""

    shape: Floats
    labels: set[int] = field(default_factory=set)
    hz: list[float] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)
    prominence: float = 0.0


def find_modes(cross_spectra: Floats, hz: Floats) -> tuple[Mode, ...]:
    """From each label's mean cross-spectra (labels, bins, channels, channels)."""
    step_hz = hz[1] - hz[0]
    families: list[_Family] = []
    for label, spectra in enumerate(cross_spectra):
        logs = gaussian_filter1d(np.log(np.linalg.eigvalsh(spectra)[:, -1] + 1e-12), 0.5)
        peaks, found = signal.find_peaks(logs, prominence=0.4)
        for peak_hz, prominence in zip(hz[peaks], found["prominences"], strict=True):
            near = _mean_around(spectra, hz - peak_hz, max(0.01 * peak_hz, step_hz))
            far = _mean_around(spectra, hz - peak_hz, max(0.08 * peak_hz, 5 * step_hz))
            far += (0.02 * np.trace(far) / len(far) + 1e-12) * np.eye(len(far))
            weights = linalg.eigh(near, far)[1][:, -1]
            shape = np.linalg.eigh(near)[1][:, -1]
            alike = (
                each
                for each in families
                if label not in each.labels
                and abs(np.mean(each.hz) / peak_hz - 1) < 0.07
                and (each.shape @ shape) ** 2 > 0.7
            )
            family = min(alike, key=lambda each: abs(each.hz[-1] - peak_hz), default=None)
            if family is None:
                families.append(family := _Family(shape))
            family.labels.add(label)
            family.hz.append(peak_hz)
            family.weights.append(
                weights / np.copysign(linalg.norm(weights), weights @ family.shape)
            )
            family.prominence += prominence
    common = [each for each in families if len(each.labels) >= max(2, len(cross_spectra) // 3)]
    clearest = sorted(common, key=lambda each: -each.prominence)[:_MOST]
    return tuple(
        Mode(
            centre_hz=round((min(each.hz) + max(each.hz)) / 2, 4),
            half_width_hz=round(np.ptp(each.hz) / 2 + max(0.05 * each.hz[0], 3 * step_hz), 4),
            weights=np.mean(each.weights, axis=0).round(4).tolist(),
        )
        for each in sorted(clearest, key=lambda each: each.hz[0])
    )


def _mean_around(spectra: Floats, offsets_hz: Floats, width_hz: float) -> Floats:
    weights = np.exp(-0.5 * (offsets_hz / width_hz) ** 2)
    return np.tensordot(weights / weights.sum(), spectra, 1)

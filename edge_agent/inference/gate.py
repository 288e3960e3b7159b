"""Measures how far a window lies from the training data of one label.

A network is confident on anything, so this looks at the spectra instead, in two ways. Their
coarse shape tells another structure, noise or a tone. The positions of their peaks tell a state
that was never trained on, which may differ from a known one by a few bins only.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.features.spectra import Segments, z_score
from edge_agent.signals import Floats, Mask, Samples, WindowSpec


def temperature_terms(temperatures_c: Floats) -> Floats:
    """(..., 1 + 2 thermometers): what modes are linear in. Frost stiffens a deck."""
    one = np.ones((*temperatures_c.shape[:-1], 1))
    return np.concatenate([one, temperatures_c, np.minimum(temperatures_c, 0.0)], axis=-1)


class PowerSpectra:
    """Each channel's averaged power spectrum at unit variance, and its level."""

    def __init__(self, segments: Segments, spec: WindowSpec) -> None:
        self._transform = segments.extractor(spec.sample_rate_hz, spec.n_samples)

    def __call__(self, samples: Samples) -> tuple[Samples, Samples]:
        scored, level = z_score(samples)
        power = np.square(np.abs(self._transform(scored)))
        return power.sum(axis=-2), level


def shape_of(power: Samples, band_starts: NDArray[np.intp]) -> Samples:
    """Log power (..., channels, bands), whatever the gain."""
    logs: Samples = np.log(np.add.reduceat(power, band_starts, axis=-1) + np.float32(1e-12))
    logs -= logs.sum(axis=-1, keepdims=True) / np.float32(len(band_starts))
    return logs


def peaks_of(power: Samples, peak_bands: Samples) -> Samples:
    """The centre (..., peaks), in bins, of the power of all channels within each peak's band."""
    weights = np.square(power.sum(axis=-2), dtype=np.float64) + 1e-30
    moments = weights * np.arange(power.shape[-1])
    centres: Samples = (moments @ peak_bands) / (weights @ peak_bands)
    return centres


@dataclass(frozen=True)
class Gate:
    """The fitted parameters, which a bundle stores as arrays named ``gate_<field>``."""

    level: Samples
    """(channels,) the usual standard deviation."""
    band_starts: NDArray[np.intp]
    shape_mean: Samples
    """(labels, channels, bands)"""
    shape_whitening: Samples
    """(channels, bands, bands)"""
    peak_bands: Samples
    """(labels, bins, peaks) weights."""
    peak_mean: Floats
    """(labels, temperature terms, peaks)"""
    peak_whitening: Floats
    """(labels, peaks, peaks)"""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Gate":
        return cls(**{name: arrays[f"gate_{name}"] for name in cls.__annotations__})

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {f"gate_{name}": array for name, array in vars(self).items()}

    def distances(
        self, power: Samples, usable: Mask | slice, temperatures_c: Floats, label: int
    ) -> tuple[float, float]:
        """Shape and peak distances, about 1 for training data. ``power`` has the usable rows."""
        offset = shape_of(power, self.band_starts) - self.shape_mean[label, usable]
        shape = (offset[:, None] @ self.shape_whitening[usable]).ravel()
        expected = temperature_terms(temperatures_c) @ self.peak_mean[label]
        peaks = (peaks_of(power, self.peak_bands[label]) - expected) @ self.peak_whitening[label]
        return float(shape @ shape) / len(power), float(peaks @ peaks)

"""Measures how far a window lies from the training data of one label.

A network is confident on anything, so this looks at the spectra instead. Their coarse shape, and
whether the usual peaks stand out at all, tell another structure, noise or a tone. Where exactly
the peaks are tells a state that was never trained on, which may differ by a few bins only.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.features.spectra import Segments, Smoother, z_score
from edge_agent.signals import Floats, Mask, Samples, WindowSpec

COLD_C = 3.0
"""Below this a deck may be frozen inside, by an amount that no thermometer on it tells."""
_STIFFENINGS = np.linspace(0, 0.12, 41)
_TINY = np.float32(1e-12)


class PowerSpectra:
    """Each channel's averaged power spectrum at unit variance, and its standard deviation."""

    def __init__(self, segments: Segments, spec: WindowSpec) -> None:
        self._transform = segments.extractor(spec.sample_rate_hz, spec.n_samples)
        self._smooth = None
        if segments.taper == "hann" and segments.segment < spec.n_samples:
            bins = len(segments.frequencies_hz(spec.sample_rate_hz))
            self._smooth = Smoother(bins, 10 * segments.n_fft / segments.segment)

    def __call__(self, samples: Samples) -> tuple[Samples, Samples]:
        scored, level = z_score(samples)
        power: Samples = np.square(np.abs(self._transform(scored)))
        if self._smooth is None:
            return power.sum(axis=1) + _TINY, level
        # Otherwise the heaviest lorry's own spectrum would pull the peaks aside.
        gain = 1 / (self._smooth(power.sum(axis=0)) / len(power) + _TINY)
        return np.einsum("csb,sb->cb", power, gain) + _TINY, level


def shape_of(power: Samples, band_starts: NDArray[np.intp]) -> Samples:
    """Log power (..., channels, bands), whatever the gain."""
    logs: Samples = np.log(np.add.reduceat(power, band_starts, axis=-1))
    logs -= logs.sum(axis=-1, keepdims=True) / np.float32(len(band_starts))
    return logs


def peaks_of(total: Samples, peak_bands: Samples) -> Floats:
    """The centre (..., peaks), in bins, of the power (..., bins) within each peak's band."""
    weights = np.square(total, dtype=np.float64)
    centres: Floats = (weights * np.arange(total.shape[-1])) @ peak_bands / (weights @ peak_bands)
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
    contrast: Samples
    """(labels, bins): times a log-spectrum, 1 with the usual peaks and 0 without."""
    peak_bands: Samples
    """(labels, bins, peaks) weights."""
    peak_mean: Floats
    """(labels, thermometers + 1, peaks): the change for each degree, then the place at 0 °C."""
    peak_whitening: Floats
    """(labels, peaks, peaks)"""
    first_bin: Floats
    """() the spectra's lowest frequency, in bins."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Gate":
        return cls(**{name: arrays[f"gate_{name}"] for name in cls.__annotations__})

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {f"gate_{name}": array for name, array in vars(self).items()}

    def distances(
        self, power: Samples, usable: Mask | slice, temperatures_c: Floats, label: int
    ) -> tuple[float, float, float]:
        """In shape, contrast and peaks. ``power`` holds the usable channels only."""
        stiffening = 0.0
        if min(temperatures_c.tolist(), default=COLD_C) < COLD_C:
            power, stiffening = self._thawed(power, label)
        offset = shape_of(power, self.band_starts) - self.shape_mean[label, usable]
        shape = (offset[:, None] @ self.shape_whitening[usable]).ravel()
        total = power.sum(axis=0)
        mean = self.peak_mean[label]
        moved = peaks_of(total, self.peak_bands[label]) - temperatures_c @ mean[:-1] - mean[-1]
        peaks = moved @ self.peak_whitening[label]
        # Frost does not raise all modes alike, so the more of it, the less can be told.
        slack = 1 + (stiffening / 0.012) ** 2
        return (
            float(shape @ shape) / len(power),
            1 - float(np.log(total) @ self.contrast[label]),
            float(peaks @ peaks) / slack,
        )

    def _thawed(self, power: Samples, label: int) -> tuple[Samples, float]:
        """The spectra with the rise in frequency undone that fits best. Damage is never a rise."""
        bins = np.arange(power.shape[1])
        places = bins + np.outer(_STIFFENINGS, bins + self.first_bin)
        logs = np.interp(places, bins, np.log(power.sum(axis=0)))
        best = (logs @ self.contrast[label]).argmax()
        thawed = np.array([np.interp(places[best], bins, row) for row in power], np.float32)
        return thawed, float(_STIFFENINGS[best])

"""The ``spectral`` features: what all channels together say about a structure's modes.

Traffic comes in bursts and colours the spectrum, so a plain average describes the heaviest lorry
more than the bridge. The signal is therefore levelled in time, and each segment's spectrum along
frequency, by gains that all channels share. Peaks and mode shapes are left as they are.
"""

from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edge_agent.features.contract import Extractor, Features
from edge_agent.features.spectra import (
    FftFeatures,
    Segments,
    Smoother,
    Spectra,
    dots,
    power_of,
    smoothing,
    z_score,
)
from edge_agent.section import Section
from edge_agent.signals import Mask, Samples

_TINY = np.float32(1e-12)
_LOST = np.complex64(complex(np.nan, np.nan))
_LINES_AT_ONCE = 1 << 16
"""More would be transposed far outside the CPU's cache."""
_LEVELLING_BINS = (3.0, 3.6, 7.0)
_ENERGY_WEIGHTS = np.array([1, 3, 4, 3, 1]) / 12


class Mode(Section):
    """A peak of the training data, whose frequency is read from every window."""

    centre_hz: float
    half_width_hz: float = Field(gt=0)
    weights: tuple[float, ...]
    """The sum of channels that shows this mode best and its neighbours least."""


class SpectralFeatures(Features):
    """Log-spectra at three resolutions, coherence between channels, and peak positions."""

    per_sensor: ClassVar[bool] = False
    type: Literal["spectral", "spectral+fft"] = "spectral"
    """``+fft`` adds the plain magnitudes of the whole window, of which no taper hides the ends."""
    scales: tuple[Segments, Segments, Segments]
    """Coarse, middle and fine."""
    modes: tuple[Mode, ...] = Field(default=(), max_length=64)

    def extractor(self, sample_rate_hz: float, n_samples: int) -> Extractor:
        analysis = Analysis(self, sample_rate_hz, n_samples)
        return lambda samples: np.concatenate(list(analysis.parts(samples).values()))[None]


class _Scale(NamedTuple):
    """A window at one resolution."""

    spectra: Spectra
    """(channels, segments, bins)"""
    power: Samples
    gains: Samples
    """(segments, bins): what levels the power, and takes its mean over the segments."""

    def levelled_power(self) -> Samples:
        """(channels, bins)"""
        return np.asarray(np.einsum("csb,sb->cb", self.power, self.gains) + _TINY)

    def cross_spectra(self) -> Spectra:
        """(bins, channels, channels), levelled."""
        channels, segments, bins = self.spectra.shape
        # One product of real numbers both levels and conjugates.
        factors = np.multiply(self.gains.T, np.complex64(1 - 1j), order="C").view(np.float32)
        cross = np.empty((bins, channels, channels), np.complex64)
        step = max(8, _LINES_AT_ONCE // (channels * segments))
        for part in (slice(first, first + step) for first in range(0, bins, step)):
            by_bin = np.ascontiguousarray(self.spectra[:, :, part].transpose(2, 0, 1))
            weighted = (by_bin.view(np.float32) * factors[part, None]).view(np.complex64)
            np.matmul(by_bin, weighted.swapaxes(1, 2), out=cross[part])
        return cross


class _Steadier:
    """Evens out bursts, by the energy in short frames and their neighbours."""

    def __init__(self, frame: int, n_samples: int) -> None:
        self._starts = np.arange(0, n_samples - frame + 1, frame)
        self._lengths = np.diff(self._starts, append=n_samples)
        frames = np.arange(len(self._starts))
        self._neighbours = np.add.outer(frames, np.arange(-2, 3)).clip(0, frames[-1])
        # Where each sample lies between the frames' middles.
        places = np.interp(np.arange(n_samples), self._starts + frame / 2, frames)
        self._counts = np.bincount(places.astype(np.intp), minlength=len(frames))
        self._shares = (places % 1).astype(np.float32)
        self._next = self._neighbours[:, 3]

    def gains(self, scored: Samples) -> Samples:
        power = np.einsum("cn,cn->n", scored, scored)
        energy = np.add.reduceat(power, self._starts) / (self._lengths * len(scored))
        gains = ((energy[self._neighbours] @ _ENERGY_WEIGHTS + 1e-4) ** -0.5).astype(np.float32)
        rises = gains[self._next] - gains
        return np.asarray(gains.repeat(self._counts) + rises.repeat(self._counts) * self._shares)


class Analysis:
    """The transforms for windows of one shape."""

    def __init__(self, settings: SpectralFeatures, sample_rate_hz: float, n_samples: int) -> None:
        scales = settings.scales
        self._transforms = [each.extractor(sample_rate_hz, n_samples) for each in scales]
        grids_hz = [each.frequencies_hz(sample_rate_hz) for each in scales]
        widths = [
            bins * each.n_fft / each.segment
            for bins, each in zip(_LEVELLING_BINS, scales, strict=True)
        ]
        self._smooth = list(map(Smoother, map(len, grids_hz), widths))
        frame = max(scales[0].segment // 5, 4)
        self._steadier = None if scales[0].taper == "decay" else _Steadier(frame, n_samples)
        self._magnitudes = None
        if settings.type == "spectral+fft":
            plain = FftFeatures(band_hz=scales[2].band_hz, n_fft=n_samples)
            self._magnitudes = plain.extractor(sample_rate_hz, n_samples)

        local = smoothing(len(grids_hz[0]), widths[0] * 2 / 3)
        bins = np.arange(len(local), dtype=np.float32)
        step = max(round(widths[0] * 2 / 3), 1)
        self._local = local[:, ::step]
        self._local_moment = (local * np.subtract.outer(bins, bins) / step)[:, ::step]

        self.frequencies_hz = grids_hz[1]
        modes = settings.modes
        self._weights = np.array([mode.weights for mode in modes], np.float32)
        self._offsets = np.array(
            [(grids_hz[1] - mode.centre_hz) / mode.half_width_hz for mode in modes]
        )
        self._bands = np.exp(-np.minimum(self._offsets**6, 80))

    def _steadied(self, samples: Samples) -> Samples:
        """Z-scored, with bursts evened out. A blow keeps its decay."""
        scored = z_score(samples)[0]
        if self._steadier:
            scored *= self._steadier.gains(scored)
        return scored

    def _scale(self, steadied: Samples, number: int) -> _Scale:
        spectra = self._transforms[number](steadied)
        power = power_of(spectra)
        channels, segments, _ = power.shape
        background = self._smooth[number](power.sum(axis=0))
        return _Scale(
            spectra, power, np.float32(channels / segments) / (background + channels * _TINY)
        )

    def cross_spectra(self, samples: Samples) -> Samples:
        """The real part (bins, channels, channels) at the middle resolution."""
        return self._scale(self._steadied(samples), 1).cross_spectra().real

    def parts(self, samples: Samples) -> dict[str, Samples]:
        """The features in named, flat parts. A channel of NaN is lost."""
        alive = ~np.isnan(samples[:, 0])
        if not alive.any():
            alive, samples = ~alive, np.zeros_like(samples)
        whole = alive.all()
        steadied = self._steadied(samples if whole else samples[alive])

        def every_row(values: Samples) -> Samples:
            if whole:
                return values
            full = np.full((len(alive), *values.shape[1:]), np.nan, values.dtype)
            full[alive] = values
            return full

        # Each scale is finished before the next begins, while it is still in the CPU's cache.
        coarse_power, coarse_coherence = _coherence(self._scale(steadied, 0).cross_spectra(), alive)
        fine_logs = np.log(every_row(self._scale(steadied, 2).levelled_power()))
        middle = self._scale(steadied, 1)
        plain = every_row(middle.power.sum(axis=1) / np.float32(middle.power.shape[1]) + _TINY)
        cross = middle.cross_spectra()
        middle_power, middle_coherence = _coherence(cross, alive)
        sharpened = np.square(coarse_power)
        parts: dict[str, NDArray[Any]] = {
            "spectrum": _centred_logs(plain),
            "coarse": _centred_logs(coarse_power),
            "fine": fine_logs - self._smooth[2](fine_logs),
            "slopes": (sharpened @ self._local_moment) / (sharpened @ self._local),
            "in_phase": middle_coherence.real,
            "quadrature": coarse_coherence.imag,
            "coherent": power_of(coarse_coherence),
        }
        if len(self._weights):
            weights = self._weights[:, alive]
            pairs = (weights[:, :, None] * weights[:, None]).reshape(len(weights), -1)
            modal = pairs @ np.ascontiguousarray(cross.real).reshape(len(cross), -1).T
            parts["modes"] = self._centres(modal)
            # These hold where a sensor has been mounted the other way round.
            parts["modes_unsigned"] = self._centres(np.square(weights) @ middle_power[alive])
        if self._magnitudes:
            parts["magnitudes"] = every_row(self._magnitudes(samples[alive]))
        parts["lost"] = ~alive
        return {name: each.astype(np.float32).ravel() for name, each in parts.items() if each.size}

    def _centres(self, power: Samples) -> Samples:
        weights = np.square(power, dtype=np.float64) * self._bands + 1e-60
        centres: Samples = dots(weights, self._offsets) / weights.sum(axis=1)
        return centres


def _centred_logs(power: Samples) -> Samples:
    logs = np.log(power)
    logs -= logs.sum(axis=1, keepdims=True) / np.float32(logs.shape[1])
    return logs


@cache
def _pairs(channels: int) -> NDArray[np.intp]:
    """(2, pairs): all of them; among many channels, those that are listed near each other."""
    pairs = np.array(np.triu_indices(channels, 1))
    return pairs[:, pairs[1] - pairs[0] <= (5 if channels <= 6 else 2)]


def _coherence(cross: Spectra, alive: Mask) -> tuple[Samples, Spectra]:
    """Each channel's power and each pair's coherence, NaN where a channel is not ``alive``."""
    if cross.shape[1] < len(alive):
        known, cross = cross, np.full((len(cross), len(alive), len(alive)), _LOST)
        cross[:, np.outer(alive, alive)] = known.reshape(len(known), -1)
    power = np.ascontiguousarray(cross.diagonal(0, 1, 2).real.T) + _TINY
    first, second = _pairs(len(alive))
    scale = 1 / np.sqrt(power + np.float32(1e-3))
    return power, cross.transpose(1, 2, 0)[first, second] * (scale[first] * scale[second])

"""The ``spectral`` features: what all channels together say about a structure's modes.

Traffic comes in bursts and colours the spectrum, so a plain average describes the heaviest lorry
more than the bridge. The signal is therefore levelled in time, and each segment's spectrum along
frequency, by gains that all channels share. Peaks and mode shapes are left as they are.
"""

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
    in_phase,
    smoothing,
    z_score,
)
from edge_agent.section import Section
from edge_agent.signals import Samples

_TINY = np.float32(1e-12)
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
    levelled: Spectra
    """The same, with a gain for each segment and bin that levels the power."""
    power: Samples
    """(channels, bins): the mean with that gain."""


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
        background = self._smooth[number](in_phase("csb,csb->sb", spectra, spectra))
        gains = 1 / np.sqrt(background / np.float32(len(spectra)) + _TINY)
        # The same gain for the real and the imaginary part, which is quicker than a complex one.
        both = (gains * np.complex64(1 + 1j)).view(np.float32)
        levelled = (spectra.view(np.float32) * both).view(np.complex64)
        return _Scale(spectra, levelled, _mean_power(levelled) + _TINY)

    def cross_spectra(self, samples: Samples) -> Samples:
        """The real part (bins, channels, channels) at the middle resolution."""
        spectra = self._scale(self._steadied(samples), 1).levelled.transpose(2, 0, 1)
        products: Samples = (spectra @ spectra.conj().swapaxes(1, 2)).real / spectra.shape[2]
        return products

    def parts(self, samples: Samples) -> dict[str, Samples]:
        """The features in named, flat parts. A channel of NaN is lost."""
        alive = ~np.isnan(samples[:, 0])
        if not alive.any():
            alive, samples = ~alive, np.zeros_like(samples)
        whole = alive.all()
        steadied = self._steadied(samples if whole else samples[alive])

        def every_row(values: NDArray[Any]) -> NDArray[Any]:
            if whole:
                return values
            full = np.full((len(alive), *values.shape[1:]), np.nan, values.dtype)
            full[alive] = values
            return full

        # Each scale is finished before the next begins, while it is still in the CPU's cache.
        coarse = self._scale(steadied, 0)
        coarse_power, spectra = every_row(coarse.power), every_row(coarse.levelled)
        along = _coherence(spectra, spectra, coarse_power)
        across = _coherence(spectra, spectra * np.complex64(1j), coarse_power)
        del coarse, spectra
        fine_logs = np.log(every_row(self._scale(steadied, 2).power))
        middle = self._scale(steadied, 1)
        spectra, sharpened = every_row(middle.levelled), np.square(coarse_power)
        parts = {
            "spectrum": _centred_logs(every_row(_mean_power(middle.spectra) + _TINY)),
            "coarse": _centred_logs(coarse_power),
            "fine": fine_logs - self._smooth[2](fine_logs),
            "slopes": (sharpened @ self._local_moment) / (sharpened @ self._local),
            "in_phase": _coherence(spectra, spectra, every_row(middle.power)),
            "quadrature": across,
            "coherent": np.square(along) + np.square(across),
        }
        if len(self._weights):
            weights = self._weights[:, alive]
            summed = weights @ middle.levelled.view(np.float32).reshape(len(steadied), -1)
            modal = summed.view(np.complex64).reshape(len(weights), *middle.levelled.shape[1:])
            parts["modes"] = self._centres(_mean_power(modal))
            # These hold where a sensor has been mounted the other way round.
            parts["modes_unsigned"] = self._centres(np.square(weights) @ middle.power)
        if self._magnitudes:
            parts["magnitudes"] = every_row(self._magnitudes(samples[alive]))
        parts["lost"] = ~alive
        return {name: each.astype(np.float32).ravel() for name, each in parts.items() if each.size}

    def _centres(self, power: Samples) -> Samples:
        weights = np.square(power, dtype=np.float64) * self._bands + 1e-60
        centres: Samples = (weights * self._offsets).sum(axis=1) / weights.sum(axis=1)
        return centres


def _mean_power(spectra: Spectra) -> Samples:
    return in_phase("csb,csb->cb", spectra, spectra) / np.float32(spectra.shape[1])


def _centred_logs(power: Samples) -> Samples:
    logs = np.log(power)
    logs -= logs.sum(axis=1, keepdims=True) / np.float32(logs.shape[1])
    return logs


def _coherence(spectra: Spectra, others: Spectra, power: Samples) -> Samples:
    """Its real part, for every pair; among many channels, for those listed near each other.

    With ``others`` a quarter turn ahead of ``spectra``, it is the imaginary part.
    """
    channels, segments, bins = spectra.shape
    reach = 5 if channels <= 6 else 2
    scale = 1 / np.sqrt((power + np.float32(1e-3)) * segments)
    rows = [np.zeros((0, bins), np.float32)]
    for first in range(channels - 1):
        near = slice(first + 1, first + 1 + reach)
        products = in_phase("sb,csb->cb", spectra[first], others[near])
        rows.append(products * (scale[first] * scale[near]))
    return np.concatenate(rows)

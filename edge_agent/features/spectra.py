"""Time series and spectra as network inputs."""

import math
from functools import lru_cache
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edge_agent.features.contract import Extractor, Features
from edge_agent.signals import Floats, Samples

Spectra = NDArray[np.complex64]
T = TypeVar("T", np.float32, np.float64)

MAX_FFT = 1 << 22
MAX_BINS = 2048
_TINY = np.float32(1e-30)
_SMOOTHED_AT_ONCE = 32
_NUMPY_1 = np.__version__.startswith("1.")
"""The runtimes that match a Coral's library need it."""


def dots(first: NDArray[T], second: NDArray[T]) -> NDArray[T]:
    """Of real rows, along the last axis. NumPy 1 has no ``vecdot``."""
    return np.asarray(first[..., None, :] @ second[..., None])[..., 0, 0]


@lru_cache(16)
def _averager(length: int) -> Samples:
    return np.full(length, 1 / length, np.float32)


def means(rows: Samples) -> Samples:
    """Along the last axis, as a product, which BLAS takes three times as fast as NumPy sums."""
    return rows @ _averager(rows.shape[-1])


def rfft_into(spectra: NDArray[Any], rows: Samples) -> None:
    """Orthonormal, into an array of any layout."""
    if _NUMPY_1:
        spectra[...] = np.fft.rfft(rows, norm="ortho")
    else:
        np.fft.rfft(rows, norm="ortho", out=spectra)


def z_score(samples: Samples) -> tuple[Samples, Samples]:
    """Each row at mean 0 and variance 1, and its standard deviation before that."""
    n = samples.shape[-1]
    centred = samples - samples.sum(axis=-1, keepdims=True) / np.float32(n)
    level = np.sqrt(dots(centred, centred) / np.float32(n))
    centred *= 1 / (level[..., None] + _TINY)
    return centred, level


def _sliding(rows: Samples, length: int) -> Samples:
    """``sliding_window_view`` of rows in C order, without checks that outlast a window's copy."""
    shape = (*rows.shape[:-1], rows.shape[-1] - length + 1, length)
    return np.ndarray(shape, rows.dtype, rows, 0, (*rows.strides, rows.itemsize))


def segments_of(rows: Samples, starts: NDArray[np.intp], length: int) -> Samples:
    """A copy (..., starts, length) of the stretches of (..., n) that begin there."""
    firsts = np.arange(0, rows.size, rows.shape[-1]).reshape(*rows.shape[:-1], 1)
    return np.asarray(_sliding(np.ascontiguousarray(rows).reshape(-1), length)[firsts + starts])


def padded_rfft(rows: Samples, n_fft: int) -> Spectra:
    """NumPy transforms several rows at once only if it need not pad them itself."""
    if rows.shape[-1] < n_fft:
        padded = np.zeros((*rows.shape[:-1], n_fft), rows.dtype)
        padded[..., : rows.shape[-1]] = rows
        rows = padded
    return np.fft.rfft(rows, n_fft, norm="ortho").astype(np.complex64, copy=False)


def bins_within(band_hz: tuple[float, float], sample_rate_hz: float, n_fft: int) -> slice:
    step_hz = sample_rate_hz / n_fft
    last = min(math.floor(band_hz[1] / step_hz + 1e-6), n_fft // 2)
    return slice(math.ceil(band_hz[0] / step_hz - 1e-6), last + 1)


def power_of(spectra: Spectra) -> Samples:
    power: Samples = np.abs(spectra)
    return np.square(power, out=power)


class Smoother:
    """A Gaussian mean along the bins of (rows, bins), a few bins at a time by one small matrix."""

    def __init__(self, bins: int, width: float) -> None:
        if bins > MAX_BINS:
            raise ValueError(f"a spectrum has {bins} bins, and the most is {MAX_BINS}")
        self._reach = reach = min(math.ceil(4 * width) - 1, bins)
        own = np.arange(_SMOOTHED_AT_ONCE)
        distance = np.subtract.outer(np.arange(-reach, len(own) + reach), own) / width
        self._weights = (np.exp(-0.5 * distance**2) * (np.abs(distance) < 4)).astype(np.float32)
        self._padded = bins + -bins % len(own) + 2 * reach
        self._scales = 1 / self._sums(np.ones((1, bins), np.float32))

    def _sums(self, rows: Samples) -> Samples:
        count, bins = rows.shape
        padded = np.zeros((count, self._padded), np.float32)
        padded[:, self._reach : self._reach + bins] = rows
        near = _sliding(padded, len(self._weights))[:, ::_SMOOTHED_AT_ONCE]
        sums = np.ascontiguousarray(near).reshape(-1, len(self._weights)) @ self._weights
        return sums.reshape(count, -1)[:, :bins]

    def __call__(self, rows: Samples) -> Samples:
        return np.asarray(self._sums(rows) * self._scales, np.float32)


def smoothing(bins: int, width: float) -> Samples:
    """What a ``Smoother`` does, as a matrix to multiply by."""
    return Smoother(bins, width)(np.eye(bins, dtype=np.float32))


class TimeFeatures(Features):
    """The girder paper's time domain: one sensor's z-scored samples."""

    type: Literal["time"] = "time"

    def extractor(self, sample_rate_hz: float, n_samples: int) -> Extractor:
        return lambda samples: z_score(samples)[0]


class FftFeatures(Features):
    """The girder paper's frequency domain: FFT magnitudes of one sensor's z-scored samples."""

    type: Literal["fft"] = "fft"
    band_hz: tuple[float, float] = (0.0, 200.0)
    n_fft: int = Field(gt=1, le=MAX_FFT)
    """A shorter window is padded with zeros."""

    def extractor(self, sample_rate_hz: float, n_samples: int) -> Extractor:
        bins = bins_within(self.band_hz, sample_rate_hz, self.n_fft)

        def extract(samples: Samples) -> Samples:
            spectra = padded_rfft(z_score(samples)[0], self.n_fft)
            return np.abs(spectra[:, bins])

        return extract


class Segments(Features):
    """How a window is cut up and transformed for Welch's average."""

    band_hz: tuple[float, float]
    segment: int = Field(gt=1, le=MAX_FFT)
    """Samples in each segment. Segments overlap by at least two thirds."""
    n_fft: int = Field(gt=1, le=MAX_FFT)
    taper: Literal["hann", "decay"] = "hann"
    """``decay`` takes one segment from the start, where a hammer blow is, and fades its end."""

    def frequencies_hz(self, sample_rate_hz: float) -> Floats:
        bins = bins_within(self.band_hz, sample_rate_hz, self.n_fft)
        return np.arange(bins.start, bins.stop, dtype=np.float64) * sample_rate_hz / self.n_fft

    def extractor(self, sample_rate_hz: float, n_samples: int) -> Extractor:
        """Complex spectra (..., segments, bins) of z-scored samples (..., n)."""
        bins = bins_within(self.band_hz, sample_rate_hz, self.n_fft)
        phase = (np.arange(self.segment) + 0.5) / self.segment
        shape = np.sin(np.pi * phase) if self.taper == "hann" else np.cos(np.pi * phase / 2)
        count = math.ceil(3 * (n_samples - self.segment) / self.segment) + 1
        count = 1 if self.taper == "decay" else count
        starts = np.linspace(0, n_samples - self.segment, count).astype(np.intp)
        taper = np.tile((shape**2).astype(np.float32), (count, 1))

        def transform(samples: Samples) -> Spectra:
            if count == 1:
                pieces = samples[..., None, : self.segment] * taper
            else:
                pieces = segments_of(samples, starts, self.segment)
                pieces *= taper
            return padded_rfft(pieces, self.n_fft)[..., bins]

        return transform

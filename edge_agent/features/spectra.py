"""Time series and spectra as network inputs."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from edge_agent.features.contract import Extractor, Features
from edge_agent.signals import Floats, Samples

Spectra = NDArray[np.complex64]

MAX_FFT = 1 << 22
MAX_BINS = 2048
_TINY = np.float32(1e-30)
_SMOOTHED_AT_ONCE = 64


def z_score(samples: Samples) -> tuple[Samples, Samples]:
    """Each row at mean 0 and variance 1, and its standard deviation before that."""
    n = samples.shape[-1]
    centred = samples - samples.sum(axis=-1, keepdims=True) / np.float32(n)
    level = np.sqrt(np.einsum("...i,...i", centred, centred) / np.float32(n))
    centred /= level[..., None] + _TINY
    return centred, level


def segments_of(rows: Samples, starts: NDArray[np.intp], length: int) -> Samples:
    """A copy (..., starts, length) of the stretches of (..., n) that begin there."""
    flat = np.ascontiguousarray(rows).reshape(-1)
    # As ``sliding_window_view``, whose checks take longer than the copy.
    every = np.ndarray((len(flat) - length + 1, length), flat.dtype, flat, 0, 2 * flat.strides)
    firsts = np.arange(0, len(flat), rows.shape[-1]).reshape(*rows.shape[:-1], 1)
    return np.asarray(every[firsts + starts])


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


def in_phase(subscripts: str, first: Spectra, second: Spectra) -> Samples:
    """The real part of ``einsum(first, conj(second))``, which must keep the last axis."""
    sums: Samples = np.einsum(subscripts, first.view(np.float32), second.view(np.float32))
    return sums[..., ::2] + sums[..., 1::2]


def smoothing(bins: int, width: float) -> Samples:
    """A Gaussian mean along the last axis, as a matrix to multiply by."""
    if bins > MAX_BINS:
        raise ValueError(f"a spectrum has {bins} bins, and the most is {MAX_BINS}")
    distance = np.subtract.outer(np.arange(bins), np.arange(bins)) / width
    weights = np.exp(-0.5 * distance**2) * (np.abs(distance) < 4)
    return np.asarray(weights / weights.sum(axis=0), np.float32)


class Smoother:
    """Multiplies (rows, bins) by ``smoothing``, leaving out the zeros that are most of it."""

    def __init__(self, bins: int, width: float) -> None:
        matrix, reach = smoothing(bins, width), math.ceil(4 * width)
        self._blocks = []
        for own in np.array_split(np.arange(bins), max(1, bins // _SMOOTHED_AT_ONCE)):
            near = slice(max(0, own[0] - reach), own[-1] + reach)
            self._blocks.append((near, matrix[near].take(own, axis=1)))

    def __call__(self, rows: Samples) -> Samples:
        return np.concatenate([rows[:, near] @ block for near, block in self._blocks], axis=1)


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

"""The modes that a first look at the records shows, from which the band is chosen."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from edge_agent.signals import Floats
from edge_convert.blows import Excerpt
from edge_convert.dataset import Indices

_CLEAR_DB, _WITHIN_DB = 6, 30
_FIRST_BIN = 4
"""The taper spreads an offset or a drift over those below."""
_LONGEST_S = 128.0
"""Of a segment. It resolves 0.06 Hz, which is below any bridge's first mode."""
_LEAST_SEGMENTS = 12
"""With fewer to average, noise alone would stand 6 dB clear."""
_WIDEST = 0.3
"""Of a mode at half its power, as a share of its frequency. Traffic's own humps are wider."""


def peaks_hz(excerpts: Sequence[Excerpt], band_hz: Sequence[float]) -> list[float]:
    """Peaks that stand 6 dB clear and are within 30 dB of the strongest; else the band's ends."""
    rate_hz = min(each.sample_rate_hz for each in excerpts)
    total = sum(each.samples.size for each in excerpts)
    grid_hz, power = _spectrum(excerpts, min(max(total / 200, 256), max(1024, 4 * rate_hz)))
    if not len(found := _peaks(grid_hz, power, band_hz)):
        return [max(2 * band_hz[0], band_hz[1] / 20), band_hz[1]]
    return list(map(float, grid_hz[found]))


def slow_modes_hz(excerpts: Sequence[Excerpt], band_hz: Sequence[float]) -> list[float]:
    """A long span's first modes, under about 2 Hz, which take far longer segments to see."""
    rate_hz = min(each.sample_rate_hz for each in excerpts)
    total_s = sum(each.samples.shape[1] / each.sample_rate_hz for each in excerpts)
    grid_hz, power = _spectrum(excerpts, rate_hz * min(total_s / _LEAST_SEGMENTS, _LONGEST_S))
    found = _peaks(grid_hz, power, band_hz)
    narrow = signal.peak_widths(power, found)[0] <= _WIDEST * found
    return [float(hz) for hz in grid_hz[found[narrow]] if hz < 2]


def _spectrum(excerpts: Sequence[Excerpt], most_samples: float) -> tuple[Floats, Floats]:
    """The frequencies, and the summed shares of each channel's power. Units do not matter."""
    rate_hz = min(each.sample_rate_hz for each in excerpts)
    lengths = [each.samples.shape[1] * rate_hz / each.sample_rate_hz for each in excerpts]
    segment = max(int(min(np.median(lengths), most_samples)), 2 * _FIRST_BIN)
    grid_hz = np.fft.rfftfreq(segment, 1 / rate_hz).astype(float)
    total = np.full(len(grid_hz), 1e-300)
    for samples, hz, *_ in excerpts:
        wanted = round(segment * hz / rate_hz)
        length = min(wanted, samples.shape[1])
        own_hz, power = signal.welch(samples.astype(float), hz, nperseg=length)
        shares = power / (power.sum(axis=1, keepdims=True) + 1e-300)
        # A short record's bins are wider, and each holds the power of several.
        total += np.interp(grid_hz, own_hz, shares.sum(axis=0)) * length / wanted
    return grid_hz, total


def _peaks(grid_hz: Floats, power: Floats, band_hz: Sequence[float]) -> Indices:
    decibels = 10 * np.log10(power)
    found = signal.find_peaks(decibels, prominence=_CLEAR_DB)[0]
    inside = (grid_hz[found] >= band_hz[0]) & (grid_hz[found] <= band_hz[1])
    found = found[(found >= _FIRST_BIN) & inside]
    strong: Indices = found[decibels[found] > decibels[found].max(initial=-np.inf) - _WITHIN_DB]
    return strong

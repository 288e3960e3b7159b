"""The spectra of a stretch of all channels, in narrow bands. Levels are in octaves of amplitude."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.signals import Mask, Samples

BANDS = 48
LEAST_SAMPLES = 420
"""Fewer cannot tell a structure's modes apart."""
_WIDTH = 4
_FLOOR_BANDS = 5
_RESONANCE_OCTAVES = 1.0
"""How far a resonance stands over the mean band. Noise does so in under 1 % of its bands."""


@dataclass(frozen=True)
class Spectra:
    lines: NDArray[np.complex64]
    """(lines, channels, bands), scaled to a power of 1 in each band."""
    levels: Samples
    """(channels, bands) as the RMS of the white noise that would give them."""
    resonant: Mask
    """(channels, bands)"""
    featureless: Mask
    """(channels,) with no more resonances than noise has by chance."""
    floors: Samples
    """(channels,) the level of the weakest bands, where the sensor's own noise shows."""
    whole: list[bool]
    """False for a channel with a NaN, of which nothing is known."""


class Analyser:
    """For stretches of one length."""

    def __init__(self, length: int) -> None:
        # Lengths with small factors are quick to transform, and outlast a small change of rate.
        self.length = max(size << (length // size).bit_length() - 1 for size in (8, 9, 10, 12, 15))
        window = np.hanning(self.length)
        self._window = (window / np.sqrt(_WIDTH * np.mean(window**2))).astype(np.float32)
        # Side by side at low frequencies, where the modes are, and ever further apart above.
        # The last few lie under the Nyquist frequency, where a filter leaves little but noise.
        top = self.length // 2 - _WIDTH * np.arange(_FLOOR_BANDS, 0, -1)
        starts, last = [3], int(top[0]) - _WIDTH
        for left in range(BANDS - _FLOOR_BANDS - 1, 0, -1):
            spaced = round(starts[-1] * (last / starts[-1]) ** (1 / left))
            starts.append(min(last, max(starts[-1] + _WIDTH, spaced)))
        self._lines = np.add.outer(np.arange(_WIDTH), [*starts, *top])

    def analyse(self, centred: Samples, noise_powers: list[float]) -> Spectra:
        """``noise_powers`` is each channel's least noise, such as that of its converter's steps."""
        transformed = np.fft.rfft(centred[:, -self.length :] * self._window, norm="ortho")
        lines = transformed.take(self._lines, axis=1).swapaxes(0, 1).astype(np.complex64, order="C")
        whole = np.isfinite(transformed[:, 0])
        if not whole.all():
            lines[:, ~whole] = 0
        powers = np.square(np.abs(lines)).sum(axis=0)
        sizes = np.sqrt(powers + np.array(noise_powers, np.float32)[:, None])
        levels = np.log2(sizes)
        limits = levels.sum(axis=1, keepdims=True) / BANDS + _RESONANCE_OCTAVES
        floors = np.sort(levels, axis=1)[:, :_FLOOR_BANDS].sum(axis=1) / _FLOOR_BANDS
        resonant = levels > limits
        featureless = resonant.sum(axis=1) < 2
        return Spectra(lines * (1 / sizes), levels, resonant, featureless, floors, whole.tolist())

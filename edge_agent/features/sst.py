"""The synchrosqueezed Morlet transform, straight to an image, in NumPy alone.

It is ssqueezepy's ``ssq_cwt`` (Thakur, Brevdo, Fučkar and Wu, 2013), made cheap in three ways:

- An octave of rows depends on a narrow band, so it works on that band alone, at a low rate.
- Its wavelets and their derivatives overlap so much that some twenty filters span them all, so
  two small matrix products give the coefficients, a cache-sized stretch of time after another.
- A pixel is a mean over time, so the coefficients are needed only every few samples. Each octave
  gets as many as its share of the signal's energy calls for.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_agent.errors import UserError
from edge_agent.features.sst_grid import MU, PAPER_SHAPE, SstGrid
from edge_agent.signals import Samples

DEFAULT_TOLERANCE = 0.05

_Spectrum = NDArray[np.complex64]
_STRETCH = 384
"""Instants worked on at a time: few enough for the cache, enough to hide Python's overhead."""
_SAMPLING_ERROR = 0.6
"""On noise, the worst case, the relative error is this times step / sqrt(scale x column width)."""
_BLOW_SCALES = 25
"""A blow is over within so many scales, so a wider column averages no more of its error away."""


class _Stretch(NamedTuple):
    instants: slice
    columns: slice
    weights: Samples
    """(instants, columns): each instant's share in each column's mean."""


class SstImage(SstGrid):
    """Call it on a signal for its magnitude image. Several threads may call one at once.

    ``tolerance`` is the relative L2 error against ssqueezepy that may be traded for speed, as
    estimated for noise; most signals come out closer. At 0, the finest, no sample is skipped.
    """

    def __init__(
        self,
        sample_rate_hz: float,
        n_samples: int,
        *,
        shape: tuple[int, int] = PAPER_SHAPE,
        band_hz: tuple[float, float] | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
    ) -> None:
        super().__init__(sample_rate_hz, n_samples, shape=shape, band_hz=band_hz)
        if not 0 <= tolerance <= 1:
            raise UserError(f"the SST tolerance is a share from 0 to 1, not {tolerance}")
        self.tolerance = tolerance
        # ssqueezepy's padded length. The longest wavelets wrap around it, so it shows in the image.
        self._length = 2 ** (1 + round(np.log2(self.n_samples)))
        reach = float(np.interp(tolerance, [0, DEFAULT_TOLERANCE], [5.3, 3.7]))
        rows, size = self.shape[0], round(self.rows_per_octave)
        self._octaves = [
            _Octave(self, range(first, min(first + size, rows)), reach, self._length)
            for first in range(0, rows, size)
        ]
        self._stretches: dict[int, list[_Stretch]] = {}

    def _transform(self, samples: Samples) -> Samples:
        after = (self._length - self.n_samples) // 2
        before = self._length - self.n_samples - after
        spectrum = np.fft.rfft(np.roll(np.pad(samples, (before, after), "reflect"), -before))
        spectrum = spectrum.astype(np.complex64, copy=False)
        spectrum[-1] /= 2
        image = np.zeros(self.shape, np.float32)
        with np.errstate(divide="ignore", under="ignore"):
            for octave, step in zip(self._octaves, self._steps(spectrum), strict=True):
                if step not in self._stretches:
                    self._stretches[step] = self._cut(step)
                octave.draw(image, spectrum, step, self._stretches[step])
        return image

    def _steps(self, spectrum: _Spectrum) -> list[int]:
        """Each octave's samples between instants: the cheapest choice within the tolerance."""
        column = max(1.0, self.n_samples / self.shape[1])
        scales = np.array([octave.scale for octave in self._octaves])
        energies = np.array([octave.energy(spectrum) for octave in self._octaves])
        spans = scales * np.minimum(column, _BLOW_SCALES * scales)
        weights = _SAMPLING_ERROR**2 * self.rows_per_octave / 32 * energies / spans
        # However quiet an octave, it has an instant for each wavelet width and two for a column.
        steps = 2 ** np.floor(np.log2(np.clip(scales, 1, max(1.0, column / 2))))
        if not self.tolerance:
            steps[:] = 1
        while weights @ (steps**2 - 1) > self.tolerance**2 * energies.sum():
            steps[np.argmax(weights * steps**3 * (steps > 1))] /= 2
        return [int(step) for step in steps]

    def _cut(self, step: int) -> list[_Stretch]:
        """Instant ``i`` is at sample ``i * step`` and stands for the step around it."""
        starts, stops = self.column_starts - 0.5, self.column_stops - 0.5
        count = int(np.ceil(stops[-1] / step + 0.5))
        stretches = []
        for first in range(0, count, _STRETCH):
            instants = slice(first, min(first + _STRETCH, count))
            edges = (np.arange(instants.start, instants.stop + 1)[:, None] - 0.5) * step
            columns = slice(stops.searchsorted(edges[0, 0]), starts.searchsorted(edges[-1, 0]))
            overlaps = np.diff(np.clip(edges, starts[columns], stops[columns]), axis=0)
            weights = overlaps / (stops - starts)[columns]
            stretches.append(_Stretch(instants, columns, weights.astype(np.float32)))
        return stretches


class _Octave:
    """The filters for some neighbouring rows. Frequencies here are in cycles a sample.

    ``reach`` is how many standard deviations of a wavelet are kept, in time and in frequency.
    """

    def __init__(self, grid: SstGrid, rows: range, reach: float, length: int) -> None:
        self._rows = slice(rows.start, rows.stop)
        self._length = length
        self.scale = float(grid.scales[rows.start])
        centres = grid.frequencies_hz / grid.sample_rate_hz
        half_row = 2 ** (0.5 / grid.rows_per_octave)
        top, bottom = centres[rows.start] * half_row, centres[rows[-1]] / half_row

        # Wavelets centred outside these rows are squeezed into them too, in phase with the rest.
        margin = (reach - 1.2) / MU
        centres = centres[(centres <= top / (1 - margin)) & (centres >= bottom / (1 + margin))]
        low, high = centres[-1] * (1 - reach / MU), centres[0] * (1 + reach / MU)
        self._bins = range(int(np.ceil(low * length)), int(min(high, 0.5) * length) + 1)
        self._spacing = 2 ** int(np.log2(1 / (high - low)))
        self._half = int(np.ceil(reach * MU / (2 * np.pi * centres[-1]) / self._spacing))

        # One more accumulator on either side takes what belongs to another octave. At the ends of
        # the image there is none, and as in ssqueezepy the last row takes all that lies beyond.
        self._limits = (int(rows.start == 0), len(rows) + int(rows.stop < grid.shape[0]))
        self._rows_per_log = np.float32(-grid.rows_per_octave / np.log(2))

        lags = np.arange(-self._half, self._half + 1) * self._spacing
        frequencies = low + np.arange(len(lags)) / (len(lags) * self._spacing)
        wavelets = np.exp(-0.5 * (MU * (frequencies / centres[:, None] - 1)) ** 2)
        slopes = wavelets * frequencies / (top * half_row**2)
        _, strengths, basis = np.linalg.svd(np.vstack([wavelets, slopes]), full_matrices=False)
        basis = basis[strengths > strengths[0] * np.exp(-0.5 * reach**2) / 4]
        gain = np.sqrt(2) * np.pi**0.25 * np.log(2) / round(grid.rows_per_octave)
        taps = gain * basis @ np.exp(2j * np.pi * np.outer(frequencies, lags)) / len(lags)
        # Real matrices, since NumPy is fastest on real and imaginary parts that lie apart.
        self._taps = np.vstack([taps, 1j * taps]).astype(np.complex64).view(np.float32)
        self._mix = (np.vstack([wavelets, slopes]) @ basis.T).astype(np.float32)

    def energy(self, spectrum: _Spectrum) -> float:
        band = spectrum[self._bins.start : self._bins.stop]
        return float(np.vdot(band, band).real)

    def draw(
        self, image: Samples, spectrum: _Spectrum, step: int, stretches: list[_Stretch]
    ) -> None:
        frames = self._frames(spectrum, step, stretches[-1].instants.stop)
        width = self._rows.stop - self._rows.start + 2
        offsets = np.arange(_STRETCH) * width
        for instants, columns, weights in stretches:
            count = len(weights)
            parts = self._taps @ np.ascontiguousarray(frames[instants]).view(np.float32).T
            parts = (self._mix @ parts.reshape(2, -1, count)).reshape(2, 2, -1, count)
            values = np.empty(parts.shape[2:], np.complex64)
            values.real, values.imag = parts[:, 0]
            places = self._rows_of(*parts.swapaxes(0, 1))
            places += offsets[:count]
            squeezed = np.zeros((count, width), np.complex64)
            np.add.at(squeezed.ravel(), places.ravel(), values.ravel())
            image[self._rows, columns] += np.abs(squeezed).T[1:-1] @ weights

    def _frames(self, spectrum: _Spectrum, step: int, count: int) -> _Spectrum:
        """A view, (count, taps), of this band's analytic signal around each instant."""
        grain = min(step, self._spacing, self._length)
        band = np.zeros(self._length // grain, np.complex64)
        bins = self._bins
        band.put(np.arange(bins.start, bins.stop), spectrum[bins.start : bins.stop], mode="wrap")
        signal = np.fft.ifft(band).astype(np.complex64, copy=False)
        signal /= grain
        stride, spacing = step // grain, self._spacing // grain
        reach = self._half * spacing
        signal = signal.take(np.arange(-reach, count * stride + reach), mode="wrap")
        return sliding_window_view(signal, 2 * reach + 1)[::stride, ::spacing]

    def _rows_of(self, values: Samples, slopes: Samples) -> NDArray[np.intp]:
        """The accumulator nearest to each coefficient's instantaneous frequency."""
        slopes *= values
        values *= values
        place, power = slopes[0], values[0]
        place += slopes[1]
        power += values[1]
        power += np.float32(1e-30)
        place /= power
        np.log(np.abs(place, out=place), out=place)
        place *= self._rows_per_log
        return place.clip(*self._limits, out=place).astype(np.intp)

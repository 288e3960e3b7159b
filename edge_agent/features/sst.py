"""The synchrosqueezed Morlet transform, straight to an image, in NumPy alone.

It is ssqueezepy's ``ssq_cwt``, made cheap in three ways:

- An octave of wavelets sees a narrow band, so it works on that band alone, at a low rate.
- Those wavelets and their derivatives overlap so much that some sixteen filters span them all.
  Two small matrix products give the coefficients, one cache-sized stretch of time after another.
- A pixel is a mean over time, so coefficients are needed only at instants some samples apart. Each
  octave gets as many instants as its share of the signal's energy calls for.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_agent.errors import UserError
from edge_agent.features.sst_grid import MU, PAPER_SHAPE, SstGrid
from edge_agent.signals import Samples

DEFAULT_TOLERANCE = 0.05

_Complex = NDArray[np.complex64]
_STRETCH = 768
"""Instants worked on at a time: few enough for the cache, enough to hide Python's overhead."""
_INSTANTS = np.arange(_STRETCH, dtype=np.float32)
_SAMPLING_ERROR = 0.47
"""On noise, the worst case, the relative error is this times step / sqrt(scale x column width)."""
_FEWEST_TO_SKIP = 256
"""A shorter signal averages no sampling error away, and costs little at the finest setting."""
_BLOW_SCALES = 40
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
        if self.n_samples < _FEWEST_TO_SKIP:
            tolerance = 0
        self.tolerance = tolerance
        # ssqueezepy's padded length. The longest wavelets wrap around it, so it shows in the image.
        self._length = 2 ** (1 + round(np.log2(self.n_samples)))
        reach = float(np.interp(tolerance, [0, DEFAULT_TOLERANCE], [5.3, 3.6]))
        rows, size = self.shape[0], max(3, round(self.rows_per_octave))
        self._octaves = [
            _Octave(self, range(first, min(first + size, rows)), reach, self._length)
            for first in range(0, rows, size)
        ]

        scales, column = self.scales[::size], self.n_samples / self.shape[1]
        # However quiet an octave, it has an instant for each wavelet width and two for a column.
        widest = np.clip(scales, 1, max(1, column / 2) if tolerance else 1)
        self._widest_steps = 2 ** np.log2(widest).astype(int)
        spans = scales * np.clip(column, 1, _BLOW_SCALES * scales)
        self._error_rates = _SAMPLING_ERROR**2 * self.rows_per_octave / 32 / spans
        self._stretches: dict[int, list[_Stretch]] = {}

    def _transform(self, samples: Samples) -> Samples:
        right = (self._length - self.n_samples) // 2
        left = self._length - self.n_samples - right
        padded = np.roll(np.pad(samples, (left, right), "reflect"), -left)
        # Only with this ``norm`` does NumPy transform float32 without widening it.
        spectrum = np.fft.rfft(padded, norm="forward").astype(np.complex64, copy=False)
        spectrum[-1] /= 2
        steps = self._steps(spectrum)
        image = np.zeros(self.shape, np.float32)
        carried = np.zeros((0, 0), np.complex64)
        for octave, step, after in zip(self._octaves, steps, [*steps[1:], steps[-1]], strict=True):
            stretches = self._cut(step)
            frames = octave.frames(spectrum, step, stretches[-1].instants.stop)
            carried = octave.draw(image, frames, stretches, carried, after // step)
        return image

    def _steps(self, spectrum: _Complex) -> list[int]:
        """Each octave's samples between instants: a cheap choice within the tolerance.

        They are powers of two that never fall, so an octave's instants include the next one's.
        """
        energies = np.array([octave.energy(spectrum) for octave in self._octaves])
        weights, steps = energies * self._error_rates, self._widest_steps.astype(float)
        while weights @ (steps**2 - 1) > self.tolerance**2 * energies.sum():
            worst = np.argmax(weights * steps**3 * (steps > 1))
            steps[: worst + 1] = np.minimum(steps[: worst + 1], steps[worst] / 2)
        return [int(step) for step in steps]

    def _cut(self, step: int) -> list[_Stretch]:
        """Instant ``i`` is at sample ``i * step`` and stands for the step around it."""
        if step in self._stretches:
            return self._stretches[step]
        starts, stops = self.column_starts - 0.5, self.column_stops - 0.5
        widest = int(self._widest_steps[-1])
        count = -(-self.n_samples // widest) * widest // step + 1
        edges = np.linspace(0, count, -(-count // _STRETCH) + 1).astype(int)
        stretches = []
        for first, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            times = (np.arange(first, stop + 1)[:, None] - 0.5) * step
            columns = slice(stops.searchsorted(times[0, 0]), starts.searchsorted(times[-1, 0]))
            overlaps = np.diff(np.clip(times, starts[columns], stops[columns]), axis=0)
            weights = (overlaps / (stops - starts)[columns]).astype(np.float32)
            stretches.append(_Stretch(slice(first, stop), columns, weights))
        self._stretches[step] = stretches
        return stretches


class _Octave:
    """The wavelets of some neighbouring rows. Frequencies here are in cycles a sample.

    ``reach`` is how many standard deviations of a wavelet are kept, in time and in frequency.
    """

    def __init__(self, grid: SstGrid, rows: range, reach: float, length: int) -> None:
        # A coefficient may be squeezed into another octave's row, where it adds in phase. So an
        # octave finishes the rows that no later wavelet reaches, and carries the rest to the next.
        n_rows, margin = grid.shape[0], (reach - 1) / MU
        above, below = np.ceil(grid.rows_per_octave * np.abs(np.log2([1 + margin, 1 - margin])))
        self._rows = range(max(0, rows.start - int(above)), min(n_rows, rows.stop + int(below)))
        finished = rows.stop - int(above) if rows.stop < n_rows else n_rows
        self._finished = slice(self._rows.start, finished)
        # A spare sum on either side takes what falls further off. At the ends of the image there
        # is none: as in ssqueezepy, the last row takes all that lies beyond it.
        ends = np.array([len(self._rows) + (self._rows.stop < n_rows), self._rows.start == 0])
        self._limits = np.exp2(-(ends + 0.5) / grid.rows_per_octave).astype(np.float32)
        self._rows_per_octave = grid.rows_per_octave

        centres = grid.frequencies_hz / grid.sample_rate_hz
        own = centres[self._finished]
        half_row = 2 ** (0.5 / grid.rows_per_octave)
        self._own_bins = slice(int(own[-1] / half_row * length), int(own[0] * half_row * length))
        spare_edge = own[0] * half_row**3
        centres = centres[rows.start : rows.stop]
        low, high = centres[-1] * (1 - reach / MU), centres[0] * (1 + reach / MU)
        self._length = length
        self._bins = range(int(np.ceil(low * length)), int(min(high, 0.5) * length) + 1)
        self._spacing = 2 ** int(np.log2(1 / (high - low)))
        self._half = int(np.ceil(reach * grid.scales[rows[-1]] / self._spacing))

        lags = np.arange(-self._half, self._half + 1) * self._spacing
        frequencies = low + np.arange(len(lags)) / (len(lags) * self._spacing)
        offsets = MU * (frequencies / centres[:, None] - 1)
        wavelets = np.exp(-0.5 * offsets**2)
        responses = np.vstack([wavelets, wavelets * frequencies / spare_edge])
        # The row hangs on the offset from a wavelet's centre, so the basis must fit that closely.
        fitted = np.vstack([wavelets, wavelets * offsets])
        _, strengths, basis = np.linalg.svd(fitted, full_matrices=False)
        basis = basis[strengths > strengths[0] * np.exp(-0.5 * reach**2) / 2]
        gain = np.sqrt(2) * np.pi**0.25 * np.log(2) / round(grid.rows_per_octave)
        taps = gain * basis @ np.exp(2j * np.pi * np.outer(frequencies, lags)) / len(lags)
        # Real matrices, since NumPy is fastest on real and imaginary parts that lie apart.
        self._taps = np.vstack([taps, 1j * taps]).astype(np.complex64).view(np.float32)
        self._mix = (responses @ basis.T).astype(np.float32)

    def energy(self, spectrum: _Complex) -> float:
        band = spectrum[self._own_bins]
        return float(np.vdot(band, band).real)

    def frames(self, spectrum: _Complex, step: int, count: int) -> _Complex:
        """A view, (count, taps), of this band's analytic signal around each instant."""
        grain = min(step, self._spacing, self._length)
        band, bins = np.zeros(self._length // grain, np.complex64), self._bins
        band.put(np.arange(bins.start, bins.stop), spectrum[bins.start : bins.stop], mode="wrap")
        signal = np.fft.ifft(band).astype(np.complex64, copy=False)
        stride, spacing = step // grain, self._spacing // grain
        reach = self._half * spacing
        signal = signal.take(np.arange(-reach, count * stride + reach), mode="wrap")
        signal *= len(band)
        return sliding_window_view(signal, 2 * reach + 1)[::stride, ::spacing]

    def draw(
        self,
        image: Samples,
        frames: _Complex,
        stretches: list[_Stretch],
        carried: _Complex,
        thinning: int,
    ) -> _Complex:
        """Finish this octave's rows. Returns the rest, at every ``thinning``-th instant."""
        done = 1 + self._finished.stop - self._finished.start
        onward = np.empty((len(self._rows) + 1 - done, -(-len(frames) // thinning)), np.complex64)
        for instants, columns, weights in stretches:
            sums = np.zeros((len(self._rows) + 2, len(weights)), np.complex64)
            if len(carried):
                sums[1 : 1 + len(carried)] = carried[:, instants]
            self._squeeze(frames[instants], sums)
            image[self._finished, columns] += np.abs(sums[1:done]) @ weights
            kept = slice(-(-instants.start // thinning), -(-instants.stop // thinning))
            onward[:, kept] = sums[done:-1, -instants.start % thinning :: thinning]
        return onward

    def _squeeze(self, frames: _Complex, sums: _Complex) -> None:
        """Add each coefficient to the row nearest to its instantaneous frequency."""
        count = len(frames)
        filtered = self._taps @ np.ascontiguousarray(frames).view(np.float32).T
        parts = (self._mix @ filtered.reshape(2, -1, count)).reshape(2, 2, -1, count)
        (real, place), (imaginary, spare) = parts
        values = real.astype(np.complex64)
        values.imag = imaginary
        # The frequency is Re(derivative / value). All in place: these arrays fill the cache.
        place *= real
        spare *= imaginary
        place += spare
        real *= real
        imaginary *= imaginary
        real += imaginary
        real += 1e-30
        place /= real
        np.log2(place.clip(*self._limits, out=place), out=place)
        place *= -self._rows_per_octave
        np.floor(place, out=place)
        place *= count
        place += _INSTANTS[:count]
        np.add.at(sums.ravel(), place.ravel().astype(np.intp), values.ravel())

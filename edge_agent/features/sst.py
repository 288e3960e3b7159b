"""The synchrosqueezed Morlet transform, straight to an image, in NumPy alone.

It is ssqueezepy's ``ssq_cwt``, made cheap in three ways:

- An octave of wavelets sees a narrow band, so it works on that band alone, at a low rate.
- There each wavelet is a short, symmetric filter, so one real matrix product gives all their
  coefficients, for one cache-sized stretch of time after another.
- A pixel is a mean over time, so coefficients are needed only at instants some samples apart. Each
  octave gets as many instants as its share of the signal's energy calls for.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_agent.allocator import keep_freed
from edge_agent.errors import UserError
from edge_agent.features.sst_grid import MU, PAPER_SHAPE, SstGrid
from edge_agent.signals import Samples

DEFAULT_TOLERANCE = 0.05

_Complex = NDArray[np.complex64]
_REACHES = (5.3, 3.6)
"""Standard deviations of a wavelet that are kept, at the finest and at the default tolerance."""
_STRETCH = 1536
"""Instants worked on at a time: few enough for the cache, enough to hide Python's overhead."""
_INSTANTS = np.arange(_STRETCH, dtype=np.int32)
_POOLED_COLUMNS = 14
"""An instant counts in one or two columns, so a wider matrix would be nearly all zeros."""
_SAMPLING_ERROR = 0.47
"""On noise, the worst case, the relative error is this times step / sqrt(scale x column width)."""
_FEWEST_TO_SKIP = 256
"""A shorter signal averages no sampling error away, and costs little at the finest setting."""
_BLOW_SCALES = 40
"""A blow is over within so many scales, so a wider column averages no more of its error away."""


class _Pooling(NamedTuple):
    """Some of a stretch's instants, and their share (instants, columns) in each column's mean."""

    instants: slice
    columns: slice
    weights: Samples


class _Stretch(NamedTuple):
    instants: slice
    poolings: list[_Pooling]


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
        reach = float(np.interp(tolerance, [0, DEFAULT_TOLERANCE], _REACHES))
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
        # About all that one image takes: for each sample, and for each instant of a stretch.
        keep_freed(192 * self.n_samples + 4096 * _STRETCH)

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
            # A coefficient of 0 has no frequency, and adds nothing to whichever row it falls in.
            with np.errstate(all="ignore"):
                carried = octave.draw(image, frames, stretches, carried, after // step)
        return image

    def _steps(self, spectrum: _Complex) -> list[int]:
        """Each octave's samples between instants: a cheap choice within the tolerance.

        They are powers of two that never fall, so an octave's instants include the next one's.
        """
        energies = np.array([octave.energy(spectrum) for octave in self._octaves])
        weights, steps = energies * self._error_rates, self._widest_steps.astype(float)
        allowed = self.tolerance**2 * energies.sum()
        while weights @ (steps**2 - 1) > allowed:
            worst = np.argmax(weights * steps**3 * (steps > 1))
            steps[: worst + 1] = np.minimum(steps[: worst + 1], steps[worst] / 2)
        # The last halving may have left room, which goes to the octaves that cost most.
        for number in range(len(steps) - 1):
            wider = steps.copy()
            wider[number] = min(2 * steps[number], steps[number + 1], self._widest_steps[number])
            if weights @ (wider**2 - 1) <= allowed:
                steps = wider
        return [int(step) for step in steps]

    def _cut(self, step: int) -> list[_Stretch]:
        """Instant ``i`` is at sample ``i * step`` and stands for the step around it."""
        if step in self._stretches:
            return self._stretches[step]
        widest = int(self._widest_steps[-1])
        count = -(-self.n_samples // widest) * widest // step + 1
        most = max(_POOLED_COLUMNS * self.n_samples // self.shape[1] // step, 64)
        self._stretches[step] = [
            _Stretch(
                slice(first, stop),
                [self._pooling(first, *part, step) for part in _divide(stop - first, most)],
            )
            for first, stop in _divide(count, _STRETCH)
        ]
        return self._stretches[step]

    def _pooling(self, origin: int, first: int, stop: int, step: int) -> _Pooling:
        starts, stops = self.column_starts - 0.5, self.column_stops - 0.5
        times = (origin + np.arange(first, stop + 1)[:, None] - 0.5) * step
        left, right = stops.searchsorted(times[0, 0]), starts.searchsorted(times[-1, 0])
        # BLAS multiplies by 16 columns a third faster than by 15.
        columns = slice(left, right + (left - right) % 8)
        overlaps = np.diff(np.clip(times, starts[columns], stops[columns]), axis=0)
        weights = (overlaps / (stops - starts)[columns]).astype(np.float32)
        return _Pooling(slice(first, stop), columns, weights)


def _divide(count: int, most: int) -> Iterator[tuple[int, int]]:
    """The bounds of equal parts of at most ``most``."""
    return pairwise(np.linspace(0, count, -(-count // most) + 1).astype(int).tolist())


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
        self._limits = (
            np.int32(self._rows.start == 0),
            np.int32(len(self._rows) + (self._rows.stop < n_rows)),
        )
        self._rows_per_ratio = 2 * grid.rows_per_octave / float(np.log(2))
        self._own_places = np.array(rows, np.float32)[:, None] - self._rows.start + 1.5

        centres = grid.frequencies_hz / grid.sample_rate_hz
        own = centres[self._finished]
        half_row = 2 ** (0.5 / grid.rows_per_octave)
        self._own_bins = slice(int(own[-1] / half_row * length), int(own[0] * half_row * length))
        centres = centres[rows.start : rows.stop]
        low, high = centres[-1] * (1 - reach / MU), centres[0] * (1 + reach / MU)
        self._length = length
        self._twiddles: dict[int, _Complex] = {}
        self._bins = range(int(np.ceil(low * length)), int(min(high, 0.5) * length) + 1)
        self._spacing = 2 ** int(np.log2(1 / (high - low)))
        self._half = int(np.ceil(reach * grid.scales[rows[-1]] / self._spacing))

        lags = np.arange(-self._half, self._half + 1) * self._spacing
        frequencies = low + np.arange(len(lags)) / (len(lags) * self._spacing)
        offsets = MU * (frequencies / centres[:, None] - 1)
        wavelets = np.exp(-0.5 * offsets**2)
        responses = np.vstack([wavelets, wavelets * offsets / (2 * MU)])
        gain = np.sqrt(2) * np.pi**0.25 * np.log(2) / round(grid.rows_per_octave)
        turns = np.exp(-2j * np.pi * np.outer(frequencies, lags[self._half :]))
        taps = gain * responses @ turns / len(lags)
        taps[:, 0] /= 2
        # A tap before the centre is the conjugate of its twin after it, so real matrices do.
        self._taps = np.hstack([taps.real, taps.imag[:, 1:]]).astype(np.float32)

    def energy(self, spectrum: _Complex) -> float:
        band = spectrum[self._own_bins]
        return float(np.vdot(band, band).real)

    def frames(self, spectrum: _Complex, step: int, count: int) -> _Complex:
        """A view, (2, taps, count), of this band's analytic signal around each instant.

        The second half holds the same times i.
        """
        grain = min(step, self._spacing, self._length)
        size, bins = self._length // grain, self._bins
        band = np.zeros(size, np.complex64)
        band[: len(bins)] = spectrum[bins.start : bins.stop]
        signal = self._inverse(np.roll(band, bins.start))
        stride, spacing = step // grain, self._spacing // grain
        reach = self._half * spacing
        signal = signal.take(np.arange(-reach, count * stride + reach) & (size - 1))
        both = np.array([[size], [1j * size]], np.complex64) * signal
        around = sliding_window_view(both, 2 * reach + 1, axis=1)
        return around[:, ::stride, ::spacing].swapaxes(1, 2)

    def _inverse(self, band: _Complex) -> _Complex:
        """``ifft``, with one step of Cooley and Tukey's: NumPy is twice as fast on several rows."""
        size = len(band)
        rows = band.reshape(min(size, 8), -1)
        if size not in self._twiddles:
            turns = np.outer(*map(np.arange, rows.shape)) / size
            self._twiddles[size] = np.exp(2j * np.pi * turns).astype(np.complex64)
        signal = np.fft.ifft(np.fft.ifft(rows, axis=0) * self._twiddles[size])
        return signal.T.ravel().astype(np.complex64, copy=False)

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
        count = -(-frames.shape[2] // thinning)
        shape = len(self._rows) + 1 - done, count
        # What was carried in is read before its place is written, so its memory can serve again.
        fits = 0 < shape[0] <= len(carried)
        onward = carried[: shape[0], :count] if fits else np.empty(shape, np.complex64)
        for instants, poolings in stretches:
            sums = np.zeros((len(self._rows) + 2, instants.stop - instants.start), np.complex64)
            if carried.size:
                sums[1 : 1 + len(carried)] = carried[:, instants]
            self._squeeze(frames[..., instants], sums)
            magnitudes = np.abs(sums[1:done])
            for part, columns, weights in poolings:
                image[self._finished, columns] += magnitudes[:, part] @ weights
            kept = slice(-(-instants.start // thinning), -(-instants.stop // thinning))
            onward[:, kept] = sums[done:-1, -instants.start % thinning :: thinning]
        return onward

    def _squeeze(self, frames: _Complex, sums: _Complex) -> None:
        """Add each coefficient to the row nearest to its instantaneous frequency."""
        half, count = self._half, frames.shape[2]
        folded = np.empty((2 * half + 1, count), np.complex64)
        np.add(frames[0, half:], frames[0, half::-1], out=folded[: half + 1])
        np.subtract(frames[1, half + 1 :], frames[1, half - 1 :: -1], out=folded[half + 1 :])
        # Real and imaginary parts alternate, and all is done in place: these arrays fill the cache.
        values, seconds = (self._taps @ folded.view(np.float32)).reshape(2, -1)
        # With f the instantaneous frequency and c the wavelet's centre, Re(second / value) is
        # (f - c) / 2c, and from it comes ratio = (f - c) / (f + c). Then log(f / c) is
        # 2 atanh(ratio), of which two terms do.
        seconds *= values
        ratio = seconds[::2] + seconds[1::2]
        squares = np.square(values, out=seconds)
        total = squares[::2] + squares[1::2]
        total += ratio
        ratio /= total
        place = np.square(ratio, out=total)
        place *= -self._rows_per_ratio / 3
        place -= self._rows_per_ratio
        place *= ratio
        place = place.reshape(-1, count)
        place += self._own_places
        index = place.astype(np.int32)
        index.clip(*self._limits, out=index)
        index *= count
        index += _INSTANTS[:count]
        np.add.at(sums.ravel(), index.ravel().astype(np.intp), values.view(np.complex64))

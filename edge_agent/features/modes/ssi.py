"""Covariance-driven stochastic subspace identification, weighted by canonical variates.

The weighting makes the singular values canonical correlations between past and future. Their
level in pure noise is known, so the model order and a pole's worth need no hand-set scale.
The method is that of Peeters and De Roeck 1999, "Reference-based stochastic subspace identification
for output-only modal analysis", with the weighting of Akaike 1975.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.features.spectra import Spectra, rfft_into, segments_of
from edge_agent.signals import Floats, Samples

Complexes = NDArray[np.complex128]

_SEGMENTS_AT_ONCE = 128
"""Bounds the memory, and the rounding of float32 sums."""
_TAPER = np.hanning(13) / np.hanning(13).sum()
_RIDGE = 1e-5
"""Keeps a noiseless signal's covariance invertible; well above float32 rounding."""


@dataclass(frozen=True)
class Poles:
    """Discrete poles of positive frequency, from models of several orders."""

    values: Complexes
    """(poles,)"""
    shapes: Complexes
    """(poles, channels), each of length 1."""
    correlations: Floats
    """(poles,) How well the past predicts each pole's state, 0 to 1."""
    orders: NDArray[np.intp]


def _correlations(samples: Samples, weights: Samples, lags: int) -> tuple[Floats, Floats]:
    """(lags, channels, channels): two weighted means of y[t + lag] y[t]'.

    In the first the earlier sample bears the whole weight, and in the second each bears its root.
    Both come from the cross-spectra of segments that overlap by the lags (overlap-save).
    """
    channels, n = samples.shape
    length = 1 << max(2 * lags, round(1.5 * n**0.5)).bit_length()
    hop = length - lags

    def spectra(segments: Samples) -> Spectra:
        """(bins, channels, segments)"""
        lines = np.empty((length // 2 + 1, *segments.shape[:2]), np.complex64)
        rfft_into(lines.transpose(1, 2, 0), segments)
        return lines

    def adjoint(segments: Samples) -> Spectra:
        lines = spectra(segments)
        np.conjugate(lines, out=lines)
        return lines.swapaxes(1, 2)

    cross = np.zeros((2, length // 2 + 1, channels, channels), np.complex64)
    for start in range(0, n, _SEGMENTS_AT_ONCE * hop):
        starts = np.arange(0, min(n - start, _SEGMENTS_AT_ONCE * hop), hop)
        padded = np.zeros((channels + 1, starts[-1] + length), np.float32)
        count = min(n - start, padded.shape[1])
        padded[:-1, :count] = samples[:, start : start + count]
        np.sqrt(weights[start : start + count], out=padded[-1, :count])
        cut = segments_of(padded, starts, length)
        segments, roots = cut[:-1], cut[-1]
        plain = spectra(segments)
        segments *= roots
        rooted = spectra(segments)
        segments[:, :, hop:] = 0
        cross[1] += rooted @ adjoint(segments)
        segments *= roots
        cross[0] += plain @ adjoint(segments)
    sums = np.fft.irfft(cross, axis=1, norm="ortho")[:, :lags]
    earlier, both = sums.astype(float) * (length**0.5 / n)
    return earlier, both


def _quietness(samples: Samples, reach: int) -> tuple[Samples, float]:
    """(n,) weights that nearly level the power, and how many samples then count as one."""
    power = np.einsum("cn,cn->n", samples, samples)
    hop = max(1, reach // 2)
    whole = len(power) - len(power) % hop
    coarse = power[:whole].reshape(-1, hop) @ np.full(hop, 1 / hop, np.float32)
    if whole < len(power):
        coarse = np.concatenate([coarse, power[whole:].sum(keepdims=True) / (len(power) - whole)])
    smooth = np.convolve(_extended(coarse, len(_TAPER) // 2), _TAPER, "valid")
    # Levelled fully, a hammer blow would count no more than the silence after it, and a mode's own
    # swelling and fading would read as damping.
    weights = 1 / (np.maximum(smooth, 2.5 * medians(smooth)) + 0.1 * smooth.sum() / len(smooth))
    levels = smooth * weights
    ends = np.convolve(_extended(weights, 1), [0.5, 0.5], "valid").astype(np.float32)
    rising = np.arange(hop, dtype=np.float32) / hop
    ramps = np.array([ends[:-1], ends[1:]]).T @ np.array([1 - rising, rising])
    return ramps.ravel()[: len(power)], float(len(levels) * (levels @ levels) / levels.sum() ** 2)


def _extended(values: NDArray[np.floating], count: int) -> NDArray[np.floating]:
    """With the first and the last value so many times more."""
    return np.concatenate([values[:1].repeat(count), values, values[-1:].repeat(count)])


def medians(rows: Floats) -> Floats:
    """Along the last axis, in a tenth of the time that ``np.median`` takes for short rows."""
    ordered, count = np.sort(rows), rows.shape[-1]
    return np.asarray(ordered[..., count // 2] + ordered[..., (count - 1) // 2]) / 2


def _lower_inverse(matrix: NDArray[Any]) -> Floats:
    """Of a lower triangular matrix, by halves, as NumPy's own inverse makes no use of the zeros."""
    if (half := len(matrix) // 2) < 16:
        return np.asarray(np.linalg.inv(matrix), float)
    inverse = np.zeros_like(matrix)
    inverse[:half, :half] = first = _lower_inverse(matrix[:half, :half])
    inverse[half:, half:] = last = _lower_inverse(matrix[half:, half:])
    inverse[half:, :half] = -last @ matrix[half:, :half] @ first
    return inverse


class Subspace:
    """The factored block Hankel matrix of (channels, n) samples with no mean."""

    def __init__(self, samples: Samples, block_rows: int) -> None:
        self._channels = channels = len(samples)
        size = channels * block_rows
        # Unweighted, one lorry outweighs ten minutes of cars. Only the earlier sample of each
        # product is weighted, which leaves a decay, and so the damping, as it is.
        weights, redundancy = _quietness(samples, block_rows)
        lagged, near = _correlations(samples, weights, 2 * block_rows)
        near[0] += _RIDGE * np.trace(near[0]) / channels * np.eye(channels)
        near = np.concatenate([near[block_rows - 1 : 0 : -1].transpose(0, 2, 1), near])
        apart = np.subtract.outer(np.arange(block_rows), np.arange(block_rows))

        def matrix(blocks: Floats) -> Floats:
            return blocks.transpose(0, 2, 1, 3).reshape(size, size)

        future = np.linalg.cholesky(matrix(near[apart + block_rows - 1]))
        whitening = _lower_inverse(future)
        # Each step replaces the last, as these matrices are most of the memory used. The past's
        # covariance is the future's with its blocks reversed, so one whitening serves both.
        square = whitening @ matrix(lagged[apart + block_rows])
        square = square @ whitening.T
        del whitening
        self._square, self._future = square @ square.T, future
        spread = np.sqrt(block_rows * redundancy / samples.shape[1])
        self.noise = min(0.75, float((2 * np.sqrt(channels) + 0.9) * spread))
        """The largest that noise alone gives: the edge of a random Hankel matrix's spectrum."""

    @cached_property
    def _factors(self) -> tuple[Floats, Floats]:
        """The canonical correlations, falling, and their directions."""
        squares, directions = np.linalg.eigh(self._square)
        return np.sqrt(squares[::-1].clip(0, 1)), directions[:, ::-1]

    @property
    def significant(self) -> int:
        """How many canonical correlations stand above the noise."""
        try:
            # This succeeds just if none does, in a twentieth of the time that finding them takes.
            np.linalg.cholesky(self.noise**2 * np.eye(len(self._square)) - self._square)
        except np.linalg.LinAlgError:
            return int(np.count_nonzero(self._factors[0] > self.noise))
        return 0

    def poles(self, orders: Sequence[int]) -> Poles:
        """The poles of the model of each order, below (block rows - 1) x channels."""
        channels, (canonical, directions) = self._channels, self._factors
        observability = self._future @ np.ascontiguousarray(directions[:, : max(orders)])
        # One QR serves every order, as each model is the leading part of the largest (Döhler and
        # Mevel's multi-order computation); so does one inverse, as R is triangular.
        q, r = np.linalg.qr(observability[:-channels])
        inverse, shifted = np.linalg.inv(r), q.T @ observability[channels:]
        # The smaller models are padded with zeros, which are real poles and cost next to nothing.
        own = np.arange(max(orders)) < np.array(orders)[:, None]
        values, vectors = np.linalg.eig((inverse * own[:, None]) @ (shifted * own[:, None]))
        model, upper = np.nonzero(values.imag > 0)
        # A pole's conjugate follows it, so their left vectors can be found in real numbers.
        left = np.linalg.inv(np.where(values.imag[:, None] < 0, vectors.imag, vectors.real))
        weights = left[model, upper] ** 2 + left[model, upper + 1] ** 2
        correlations = np.sqrt(weights @ canonical[: max(orders)] ** 2 / weights.sum(axis=1))
        shapes = (vectors[model, :, upper] @ observability[:channels].T).astype(complex)
        shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-300)
        return Poles(
            values[model, upper].astype(complex), shapes, correlations, np.take(orders, model)
        )

"""Covariance-driven stochastic subspace identification, weighted by canonical variates.

The weighting makes the singular values canonical correlations between past and future. Their
level in pure noise is known, so the model order and a pole's worth need no hand-set scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.signals import Floats, Samples

Complexes = NDArray[np.complex128]

_ROWS_AT_ONCE = 512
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


def _correlations(samples: Samples, later: Samples | None, earlier: Samples, lags: int) -> Floats:
    """(lags, channels, channels): the mean of y[t + lag] y[t]', with a weight on either sample."""
    channels, n = samples.shape
    # With `step` instants to a row, one matrix product gives `step` lags at once, many times
    # faster than a thin product for each lag.
    step = max(2, 48 // channels)
    reach, width = -(-(lags - 1) // step) + 1, step * channels

    def folded(start: int, rows: int, weights: Samples | None) -> Samples:
        part = slice(start, start + rows * step)
        weighted = samples[:, part] if weights is None else samples[:, part] * weights[part]
        padded = np.zeros((rows * step, channels), np.float32)
        padded[: weighted.shape[1]] = weighted.T
        return padded.reshape(rows, width)

    products = np.zeros((reach, width, width))
    for start in range(0, n, _ROWS_AT_ONCE * step):
        rows = min(_ROWS_AT_ONCE, -(-(n - start) // step))
        left = folded(start, rows + reach, later)
        right = left[:rows] if later is earlier else folded(start, rows, earlier)
        for k in range(reach):
            products[k] += left[k : k + rows].T @ right
    blocks = products.reshape(-1, channels, step, channels) / n
    result: Floats = np.zeros((lags, channels, channels))
    for k in range(step):
        result += blocks[k : k + lags, :, k]
    return result


def _quietness(samples: Samples, reach: int) -> tuple[Samples, float]:
    """(n,) weights that nearly level the power, and how many samples then count as one."""
    power = np.einsum("cn,cn->n", samples, samples)
    starts = np.arange(0, len(power), hop := max(1, reach // 2))
    coarse = np.add.reduceat(power, starts) / np.diff(starts, append=len(power))
    taper = np.hanning(13)
    smooth = np.convolve(np.pad(coarse, 6, "edge"), taper / taper.sum(), "valid")
    # Levelled fully, a hammer blow would count no more than the silence after it, and a mode's own
    # swelling and fading would read as damping.
    weights = 1 / (np.maximum(smooth, 2.5 * np.median(smooth)) + 0.1 * smooth.mean())
    levels = smooth * weights
    ends = np.convolve(np.pad(weights, 1, "edge"), [0.5, 0.5], "valid").astype(np.float32)
    ramps = np.outer(np.diff(ends), np.arange(hop, dtype=np.float32) / hop) + ends[:-1, None]
    return ramps.ravel()[: len(power)], float(np.mean(levels**2) / levels.mean() ** 2)


class Subspace:
    """The factored block Hankel matrix of (channels, n) samples with no mean."""

    def __init__(self, samples: Samples, block_rows: int) -> None:
        self._channels = channels = len(samples)
        size = channels * block_rows
        # Unweighted, one lorry outweighs ten minutes of cars. Only the earlier sample of each
        # product is weighted, which leaves a decay, and so the damping, as it is.
        weights, redundancy = _quietness(samples, block_rows)
        lagged = _correlations(samples, None, weights, 2 * block_rows)
        np.sqrt(weights, out=weights)
        near = _correlations(samples, weights, weights, block_rows)
        near[0] += _RIDGE * np.trace(near[0]) / channels * np.eye(channels)
        near = np.concatenate([near[:0:-1].transpose(0, 2, 1), near])
        row, column = np.ogrid[:block_rows, :block_rows]

        def matrix(blocks: Floats) -> Floats:
            return blocks.transpose(0, 2, 1, 3).reshape(size, size)

        future = np.linalg.cholesky(matrix(near[row - column + block_rows - 1]))
        whitening = np.linalg.inv(future)
        # Each step replaces the last, as these matrices are most of the memory used. The past's
        # covariance is the future's with its blocks reversed, so one whitening serves both.
        square = whitening @ matrix(lagged[row + block_rows - column])
        square = square @ whitening.T
        del whitening
        square = square @ square.T
        squares, self._directions = np.linalg.eigh(square)
        self._future = future
        self.correlations: Floats = np.sqrt(squares[::-1].clip(0, 1))
        """Canonical correlations, falling."""
        spread = np.sqrt(block_rows * redundancy / samples.shape[1])
        self.noise = min(0.75, float((2 * np.sqrt(channels) + 0.9) * spread))
        """The largest that noise alone gives: the edge of a random Hankel matrix's spectrum."""

    def poles(self, orders: Sequence[int]) -> Poles:
        """The poles of the model of each order, below (block rows - 1) x channels."""
        channels = self._channels
        observability = self._future @ self._directions[:, ::-1][:, : max(orders)]
        # One QR serves every order, as each model is the leading part of the largest (Döhler and
        # Mevel's multi-order computation); so does one inverse, as R is triangular.
        q, r = np.linalg.qr(observability[:-channels])
        inverse, shifted = np.linalg.inv(r), q.T @ observability[channels:]
        found = []
        for order in orders:
            values, vectors = np.linalg.eig(inverse[:order, :order] @ shifted[:order, :order])
            upper = values.imag > 0
            shapes = (observability[:channels, :order] @ vectors[:, upper]).T
            weights = np.abs(np.linalg.inv(vectors)[upper]) ** 2
            squares = weights @ self.correlations[:order] ** 2 / weights.sum(axis=1)
            found.append((values[upper], shapes, np.sqrt(squares), np.full(len(shapes), order)))
        values, shapes, correlations, of_order = map(np.concatenate, zip(*found, strict=True))
        shapes = shapes / np.linalg.norm(shapes, axis=1, keepdims=True).clip(1e-300)
        return Poles(values.astype(complex), shapes.astype(complex), correlations, of_order)

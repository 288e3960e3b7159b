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


def _correlations(samples: Samples, lags: int) -> Floats:
    """(lags, channels, channels): the mean of y[t + lag] y[t]'."""
    channels, n = samples.shape
    # With `step` instants to a row, one matrix product gives `step` lags at once, many times
    # faster than a thin product for each lag.
    step = max(2, 48 // channels)
    rows, reach = -(-n // step), -(-lags // step) + 1
    padded = np.zeros(((rows + reach) * step, channels), np.float32)
    padded[:n] = samples.T
    folded = padded.reshape(-1, step * channels)
    products = np.concatenate([folded[k : k + rows].T @ folded[:rows] for k in range(reach)])
    blocks = products.reshape(-1, channels, step, channels)
    result = np.zeros((lags, channels, channels))
    for k in range(step):
        result += blocks[k : k + lags, :, k]
    return result / n


class Subspace:
    """The factored block Hankel matrix of (channels, n) samples with no mean."""

    def __init__(self, samples: Samples, block_rows: int) -> None:
        self._channels = channels = len(samples)
        size = channels * block_rows
        lagged = _correlations(samples, 2 * block_rows)
        lagged[0] += _RIDGE * np.trace(lagged[0]) / channels * np.eye(channels)
        both_ways = np.concatenate([lagged[:0:-1].transpose(0, 2, 1), lagged])
        row, column = np.ogrid[:block_rows, :block_rows]

        def matrix(lags: NDArray[np.intp]) -> Floats:
            return both_ways[lags + len(lagged) - 1].transpose(0, 2, 1, 3).reshape(size, size)

        future = np.linalg.cholesky(matrix(row - column))
        hankel = np.linalg.solve(future, matrix(row + column + 1))
        squares, self._directions = np.linalg.eigh(
            hankel @ np.linalg.solve(matrix(column - row), hankel.T)
        )
        self._future = future
        self.correlations: Floats = np.sqrt(squares[::-1].clip(0, 1))
        """Canonical correlations, falling."""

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

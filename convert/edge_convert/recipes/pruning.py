"""Drops the filters of a CNN's two convolutions that the others can stand in for.

The girder paper's 128 and 64 filters each see a few values, so most say the same, and yet the
layers that read them are nearly all of the network's work and size. The method is that of He, Zhang
and Sun, "Channel Pruning for Accelerating Very Deep Neural Networks" (2017): choose channels, then
refit the next layer by least squares. A pivoted QR decomposition does the choosing here.

Each function yields ever wider networks that act like the given one on (examples, length) inputs.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import linalg

from edge_agent.signals import Floats, Samples

Weights = list[NDArray[Any]]
"""As Keras lists them: each layer's kernel, then its bias."""

_MOST_PLACES = 40_000
_POOLED = 2


def fewer_first_filters(weights: Weights, inputs: Samples) -> Iterator[Weights]:
    first, first_bias, second, second_bias, *rest = weights
    # (places, the second kernel's taps, filters)
    active = _active(_spans(inputs, len(first) + len(second) - 1), first, first_bias)
    wanted = np.tensordot(active, second, 2) + second_bias
    order = _most_telling(active[:, 0], second)
    for width in (16, 32, 64):
        kept = order[:width]
        kernel, bias = _refit(active[..., kept].reshape(len(active), -1), wanted)
        kernel = kernel.reshape(len(second), width, -1)
        yield [first[..., kept], first_bias[kept], kernel, bias, *rest]


def fewer_second_filters(weights: Weights, inputs: Samples) -> Iterator[Weights]:
    first, first_bias, second, second_bias, dense, dense_bias, *rest = weights
    spans = _spans(inputs, len(first) + len(second) + _POOLED - 2)
    pooled = _active(_active(spans, first, first_bias), second, second_bias).max(axis=1)
    by_place = dense.reshape(-1, len(second_bias), len(dense_bias))
    order = _most_telling(pooled, by_place)
    for width in (16, 24, 32):
        kept = order[:width]
        mixture, offset = _refit(pooled[:, kept], pooled)
        kernel = mixture @ by_place
        # The filters share one int8 range, as do the weights that read them, so each gets the
        # same share of both (Nagel and others, "Data-Free Quantization", 2019).
        tops = np.array([np.abs(kernel).max(axis=(0, 2)), pooled[:, kept].max(axis=0)]) + 1e-6
        gain = np.sqrt(tops[0] / tops[1])
        yield [
            *(first, first_bias, second[..., kept] * gain, second_bias[kept] * gain),
            (kernel / gain[:, None]).reshape(-1, len(dense_bias)),
            dense_bias + offset @ by_place.sum(axis=0),
            *rest,
        ]


def _spans(inputs: Samples, length: int) -> Samples:
    """(places, length, 1), drawn from all over the inputs."""
    spans = sliding_window_view(inputs, length, axis=1).reshape(-1, length, 1)
    return np.random.default_rng(0).permutation(spans)[:_MOST_PLACES]


def _active(spans: Samples, kernel: Samples, bias: Samples) -> Samples:
    """A convolution and its ReLU, on (places, length, channels)."""
    taps = sliding_window_view(spans, len(kernel), axis=1)
    active: Samples = np.maximum(np.tensordot(taps, kernel, ((3, 2), (0, 1))) + bias, 0)
    return active


def _most_telling(active: Samples, readers: Samples) -> NDArray[Any]:
    """The channels in the order of what each adds for (taps, channels, units) that read them."""
    weighted = (active - active.mean(axis=0)) * np.linalg.norm(readers, axis=(0, 2))
    return np.asarray(linalg.qr(weighted, mode="r", pivoting=True)[-1])


def _refit(active: Samples, wanted: Samples) -> tuple[Floats, Floats]:
    """The kernel and bias that come nearest to ``wanted``."""
    mean = active.mean(axis=0, dtype=float)
    design = active - mean
    # The ridge is int8's rounding noise, which large, cancelling weights would amplify.
    rounding = (active.max() / 255) ** 2 / 12 + 1e-12
    gram = design.T @ design + len(design) * rounding * np.eye(design.shape[1])
    kernel = np.linalg.solve(gram, design.T @ wanted)
    return kernel, wanted.mean(axis=0) - mean @ kernel

"""The hidden layer. It starts as the linear solution, and moves only if held-out groups gain."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from edge_agent.signals import Floats
from edge_convert.dataset import Indices
from edge_convert.recipes.spectral.linear import label_means, robust_loss

_FREE_UNITS = 24
_CEILING = 6.0
_STEEPEST = 6.0
"""Logits for each standard deviation. Steeper units would take int8's range from the others."""
_CHECKPOINTS = (0, 10, 20, 40, 80, 160, 320)
_MOST_ROWS = 512
_CHANCE_GAIN = 0.02
"""Of the held-out loss. Further steps have to pay by more than this, which chance would give."""


@dataclass
class Head:
    """Dense, ReLU6, dense."""

    hidden: Floats
    """(inputs + 1, units); the last row is the bias."""
    output: Floats
    """(units + 1, labels)"""
    anchors: Floats
    """(units, inputs): where each unit decides, and so where rounding must not move it."""

    def rounded(self) -> "Head":
        weights = on_int8_grid(self.hidden[:-1])
        bias = self.hidden[-1] + (self.anchors * (self.hidden[:-1] - weights).T).sum(axis=1)
        return Head(np.vstack([weights, bias]), self.output, self.anchors)

    def units(self, inputs: Floats) -> Floats:
        sums: Floats = inputs @ self.hidden[:-1] + self.hidden[-1]
        return sums.clip(0, _CEILING)

    def logits(self, inputs: Floats) -> Floats:
        logits: Floats = self.units(inputs) @ self.output[:-1] + self.output[-1]
        return logits


def on_int8_grid(weights: Floats) -> Floats:
    """The nearest weights that conversion to int8 keeps exactly."""
    step = np.abs(weights).max() / 127
    rounded: Floats = np.round(weights / step) * step
    return rounded


def linear_head(linear: Floats, inputs: Floats, labels: Indices, rng: np.random.Generator) -> Head:
    """The head that chooses as the (inputs + 1, labels) weights do.

    Raw logits span thousands where one label is far from the rest, and int8 would blur the close
    ones. So a unit holds by how much one label beats another, which may saturate harmlessly.
    """
    count = linear.shape[1]
    loser, winner = np.nonzero(~np.eye(count, dtype=bool))
    margins = linear[:, winner] - linear[:, loser]
    margins /= (np.linalg.norm(margins[:-1], axis=0) / _STEEPEST).clip(1)
    free = rng.normal(size=(inputs.shape[1], _FREE_UNITS)) / np.sqrt(inputs.shape[1])
    free /= inputs.std(axis=0).clip(1)[:, None]
    through = inputs[rng.integers(len(inputs), size=_FREE_UNITS)]
    free = np.vstack([free, -(through * free.T).sum(axis=1)])
    means = label_means(inputs, labels, count)
    return Head(
        np.hstack([margins, free]),
        np.vstack([-np.eye(count)[loser], np.zeros((_FREE_UNITS + 1, count))]),
        np.vstack([(means[winner] + means[loser]) / 2, through]),
    )


def _descend(start: Head, inputs: Floats, labels: Indices, seed: int) -> Iterator[Head]:
    """Adam. Yields the one changing head at each checkpoint."""
    head = Head(start.hidden.copy(), start.output.copy(), start.anchors)
    rng = np.random.default_rng(seed)
    reach = np.append(inputs.std(axis=0).clip(1), 1)[:, None]
    moments = [np.zeros((2, *each.shape)) for each in (head.hidden, head.output)]
    for step in range(_CHECKPOINTS[-1] + 1):
        if step in _CHECKPOINTS:
            yield head
        batch = rng.permutation(len(inputs))[:_MOST_ROWS]
        units = head.units(inputs[batch])
        slope = robust_loss(units @ head.output[:-1] + head.output[-1], labels[batch])[1]
        back = (slope @ head.output[:-1].T) * ((units > 0) & (units < _CEILING))
        gradients = (
            np.vstack([inputs[batch].T @ back, back.sum(axis=0)]),
            np.vstack([units.T @ slope, slope.sum(axis=0)]),
        )
        for values, gradient, (mean, square), rate in zip(
            (head.hidden, head.output), gradients, moments, (0.01 / reach, 0.005), strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            values -= rate * mean / (np.sqrt(square) + 1e-4)


def fit_head(
    start: Head, inputs: Floats, labels: Indices, folds: Indices, seed: int
) -> tuple[Head, Floats]:
    """The head after the number of steps that cross-validates best, and its held-out logits."""
    outs = [folds == fold for fold in np.unique(folds)]
    tried, losses = [], []
    for heads in zip(
        *(_descend(start, inputs[~out], labels[~out], seed) for out in outs), strict=True
    ):
        logits = np.zeros((len(inputs), start.output.shape[1]))
        for out, head in zip(outs, heads, strict=True):
            logits[out] = head.logits(inputs[out])
        tried.append(logits)
        losses.append(robust_loss(logits, labels)[0])
        if losses[-1] <= _CHANCE_GAIN:
            break
    best = int(np.argmax(np.array(losses) <= min(losses) + _CHANCE_GAIN))
    head = next(islice(_descend(start, inputs, labels, seed), best, None))
    return head.rounded(), tried[best]

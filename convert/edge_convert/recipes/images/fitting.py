"""Trains an image network, whole or only its head. An interrupted fit resumes at its last epoch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from edge_convert.backend import keras
from edge_convert.dataset import Indices
from edge_convert.examples import Examples
from edge_convert.progress import track
from edge_convert.recipes.images.networks import ImageNetwork
from edge_convert.recipes.network import Batches, fit_with_progress

HEAD_EPOCHS = 40
_RATE = 1e-3
_FINE_SHARE = 5e-4
"""Of a typical weight. Adam's steps are absolute, and publishers' weights differ tenfold."""
_SETTLING_EXAMPLES = 320


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    seed: int
    folder: Path
    """For what must outlast an interruption."""


def fit_from_scratch(
    network: ImageNetwork, training: Examples, validation: Examples, schedule: Schedule
) -> None:
    # At Keras's 0.99 the statistics would lag so far that the validation loss shown meant nothing.
    for layer in _normalisers(network):
        layer.momentum = 0.8
    _fit(network.whole, training, validation, schedule, _RATE, "whole")
    settle_statistics(network, training, schedule)


def fit_head(
    network: ImageNetwork, training: Examples, validation: Examples, schedule: Schedule
) -> None:
    """The backbone sees each picture once, which is what makes this quick."""
    learned = _Vectors(network, training, schedule.folder / "training.npy")
    watched = _Vectors(network, validation, schedule.folder / "validation.npy")
    _fit(network.head, learned, watched, schedule, _RATE, "head")


def fine_tune(
    network: ImageNetwork, training: Examples, validation: Examples, schedule: Schedule
) -> None:
    """The head first, so that its random start does not undo what the backbone knows.

    Batch normalisation stays as published. Relearning it from a few hundred pictures gave a poor
    float model, and a worse one in int8.
    """
    for layer in _normalisers(network):
        layer.trainable = False
        # A channel that died in pretraining would amplify the least step some hundred times.
        layer.gamma.assign(layer.gamma.numpy() * (layer.moving_variance.numpy() > 1e-6))
    fit_head(network, training, validation, replace(schedule, epochs=HEAD_EPOCHS))
    typical = np.median([each.std() for each in network.backbone.get_weights() if each.ndim == 4])
    _fit(network.whole, training, validation, schedule, _FINE_SHARE * float(typical), "whole")


def settle_statistics(network: ImageNetwork, training: Examples, schedule: Schedule) -> None:
    """Measure the batch statistics afresh: a running mean is of weights that have since moved."""
    batches = Batches(training, schedule.batch_size, schedule.seed)
    count = min(len(training), _SETTLING_EXAMPLES) // schedule.batch_size
    for number in track(range(max(count, 1)), "Settling"):
        for layer in _normalisers(network):
            layer.momentum = number / (number + 1)
        network.trunk(batches[number][0], training=True)


def _normalisers(network: ImageNetwork) -> list[Any]:
    kind = keras.layers.BatchNormalization
    return [layer for layer in network.backbone.layers if isinstance(layer, kind)]


def _fit(
    model: Any, training: Any, validation: Any, schedule: Schedule, rate: float, stage: str
) -> None:
    batches = Batches(training, schedule.batch_size, schedule.seed)
    # The paper's schedule: a fifth of the rate for the second half.
    rates = keras.optimizers.schedules.PiecewiseConstantDecay(
        [len(batches) * schedule.epochs // 2], [rate, rate / 5]
    )
    model.compile(keras.optimizers.Adam(rates), "sparse_categorical_crossentropy")
    checks = Batches(validation, schedule.batch_size)
    fit_with_progress(model, batches, checks, schedule.epochs, schedule.folder / stage)


class _Vectors:
    """What the trunk makes of some examples, kept on disk and served as ``Examples`` are."""

    def __init__(self, network: ImageNetwork, examples: Examples, path: Path) -> None:
        self.labels = examples.labels
        if not path.exists():
            partial = path.with_suffix(".part")
            shape = len(examples), network.trunk.output.shape[1]
            vectors = open_memmap(partial, "w+", np.float32, shape)
            for start in track(range(0, len(examples), 8), "Backbone"):
                which = slice(start, start + 8)
                vectors[which] = network.trunk.predict_on_batch(examples.batch(which))
            vectors.flush()
            partial.replace(path)
        self._vectors = np.load(path, mmap_mode="r")

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, which: Indices) -> Any:
        return self._vectors[which]

"""Recipes that train a Keras network by epochs, watching a validation set."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from edge_convert.backend import keras
from edge_convert.dataset import Indices
from edge_convert.examples import Examples, FeatureStore, Scaling
from edge_convert.recipes.contract import Fitted, Job, Recipe


class NetworkRecipe(Recipe):
    standardise = True
    """Whether the features are standardised with the training data's statistics."""

    def fit(self, indices: Indices, job: Job) -> Fitted:
        folds = job.split(indices, 6)
        store = FeatureStore(job.dataset, job.plan.features, job.cache_dir)
        scaling = Examples(store, folds.without(0), Scaling()).statistics(signal=self.standardise)
        training = Examples(store, folds.without(0), scaling)
        validation = Examples(store, folds.folds[0], scaling)
        keras.utils.set_random_seed(job.options.seed)
        model = self.fit_network(training, validation, job)
        return Fitted(model, job.plan.features, scaling, folds.folds[0])

    @abstractmethod
    def fit_network(self, training: Examples, validation: Examples, job: Job) -> Any:
        """A trained Keras model with inputs named as in ``Examples.batch``, ending in softmax."""


class Batches(keras.utils.PyDataset):  # type: ignore[misc]
    """Feeds examples to ``model.fit``; with a seed, in a new order each epoch."""

    def __init__(self, examples: Examples, size: int, seed: int | None = None) -> None:
        super().__init__()
        self._examples, self._size = examples, size
        self._rng = None if seed is None else np.random.default_rng(seed)
        self._order = np.arange(len(examples))
        self.on_epoch_end()

    def __len__(self) -> int:
        return math.ceil(len(self._order) / self._size)

    def __getitem__(self, number: int) -> tuple[Any, Indices]:
        which = self._order[number * self._size : (number + 1) * self._size]
        return self._examples.batch(which), self._examples.labels[which]

    def on_epoch_end(self) -> None:
        if self._rng:
            self._rng.shuffle(self._order)


def fit_with_progress(
    model: Any, training: Batches, validation: Batches, epochs: int, callbacks: list[Any]
) -> None:
    """``model.fit`` with a bar on stderr, whose last state stays, in a log file too."""
    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task("Training", total=epochs * len(training))

        def show(epoch: int, logs: dict[str, float]) -> None:
            text = f"Training: epoch {epoch + 1}, validation loss {logs['val_loss']:.3f}"
            progress.update(task, description=text, completed=(epoch + 1) * len(training))

        shower = keras.callbacks.LambdaCallback(
            on_epoch_end=show, on_train_batch_end=lambda *_, **__: progress.advance(task)
        )
        model.fit(
            training,
            validation_data=validation,
            epochs=epochs,
            shuffle=False,
            verbose=0,
            callbacks=[*callbacks, shower],
        )
        progress.update(task, completed=epochs * len(training))

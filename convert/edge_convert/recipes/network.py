"""Recipes that train a Keras network by epochs, watching a validation set."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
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


class _Backup:
    """A model's weights and optimiser, in a file that is named for the epochs done.

    Keras's ``BackupAndRestore`` writes in place, so a kill could leave a file that it cannot read.
    """

    def __init__(self, model: Any, folder: Path) -> None:
        self._model, self._folder = model, folder
        folder.mkdir(parents=True, exist_ok=True)

    def _saved(self) -> list[Path]:
        return sorted(self._folder.glob("epoch-*.weights.h5"))

    def restore(self) -> int:
        """Returns the epochs done."""
        self._model.optimizer.build(self._model.trainable_variables)
        for path in self._saved()[-1:]:
            # After a power cut, even a renamed file may lack its contents.
            with suppress(OSError):
                self._model.load_weights(path)
                return int(path.name.split(".")[0].removeprefix("epoch-"))
        return 0

    def save(self, epochs: int) -> None:
        earlier, path = self._saved(), self._folder / f"epoch-{epochs:09}.weights.h5"
        self._model.save_weights(partial := self._folder / "partial.weights.h5")
        partial.replace(path)
        for each in {*earlier} - {path}:
            each.unlink()


def fit_with_progress(
    model: Any,
    training: Batches,
    validation: Batches,
    epochs: int,
    folder: Path,
    callbacks: Sequence[Any] = (),
) -> None:
    """``model.fit``, which goes on from what an interrupted fit has left in ``folder``.

    It draws a bar on stderr, whose last state stays, in a log file too.
    """
    backup = _Backup(model, folder)
    if (done := backup.restore()) >= epochs:
        return
    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task("Training", total=epochs * len(training))

        def end_epoch(epoch: int, logs: dict[str, float]) -> None:
            if epoch + 1 < epochs:
                backup.save(epoch + 1)
            text = f"Training: epoch {epoch + 1}, validation loss {logs['val_loss']:.3f}"
            progress.update(task, description=text, completed=(epoch + 1) * len(training))

        watcher = keras.callbacks.LambdaCallback(
            on_epoch_end=end_epoch, on_train_batch_end=lambda *_, **__: progress.advance(task)
        )
        model.fit(
            training,
            validation_data=validation,
            epochs=epochs,
            initial_epoch=done,
            shuffle=False,
            verbose=0,
            callbacks=[*callbacks, watcher],
        )
        progress.update(task, completed=epochs * len(training))
    # A callback may have stopped it early, or gone back to its best weights.
    backup.save(epochs)

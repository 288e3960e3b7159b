"""The girder paper's CNN and ANN, on one sensor's time series or FFT magnitudes."""

import math
from typing import Any

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.spectra import FftFeatures, TimeFeatures, bins_within
from edge_convert.backend import keras
from edge_convert.examples import Examples
from edge_convert.options import Options
from edge_convert.quantising import predict
from edge_convert.recipes.contract import Job, Plan
from edge_convert.recipes.network import Batches, NetworkRecipe, fit_with_progress
from edge_convert.recipes.pruning import fewer_first_filters, fewer_second_filters
from edge_convert.survey import Survey

_RATE_HZ = 1000.0
_STEPS = 500
_BAND_HZ = (0.0, 200.0)
_RESOLUTION_HZ = 0.5
_MOST_INPUTS = 70_000
_PAPER_EPOCHS = 100
_ANNEALED_STEPS = 1000
_ANNEALED_EPOCHS = (4, 20)
"""At a rate that falls to 0, ``fft-cnn`` learns in these as much as it ever does at a fixed one."""
_MOST_CHANGE = 0.01
"""The share of its probability that pruning a layer may move, on average in validation."""


class PaperRecipe(NetworkRecipe):
    enough_windows = 600

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._domain, self._network = name.split("-")
        self.standardise = self._domain == "fft"

    def plan(self, survey: Survey, options: Options) -> Plan:
        low_hz, high_hz = options.band_hz or _BAND_HZ
        rate_hz = min(survey.sample_rate_hz, max(_RATE_HZ, 2.5 * high_hz))
        n_samples = round(options.window_s * rate_hz) if options.window_s else _STEPS
        plan, inputs = Plan(rate_hz, n_samples, TimeFeatures()), n_samples
        if self._domain == "fft":
            n_fft = max(n_samples, round(rate_hz / _RESOLUTION_HZ))
            band_hz = low_hz, min(high_hz, rate_hz / 2)
            bins = bins_within(band_hz, rate_hz, n_fft)
            inputs = bins.stop - bins.start
        if not 16 <= inputs <= _MOST_INPUTS:
            raise UserError(
                f"{self.name} would have {inputs} inputs, and takes 16 to {_MOST_INPUTS}; "
                "change --window or --band"
            )
        if self._domain == "fft":
            return Plan(rate_hz, n_samples, FftFeatures(band_hz=band_hz, n_fft=n_fft))
        return plan

    def fit_network(self, training: Examples, validation: Examples, job: Job) -> Any:
        options = job.options
        model = build_network(
            self._network, training.shape[0], training.thermometers, len(job.dataset.label_names)
        )
        # At the paper's rate, a longer input than the paper's kills every unit of the dense layer.
        rate: Any = 1e-3 * min(1, _STEPS / training.shape[0])
        batches = Batches(training, options.batch_size or 32, options.seed)
        epochs = options.epochs or _PAPER_EPOCHS
        if self.name == "fft-cnn":
            enough = np.clip(math.ceil(_ANNEALED_STEPS / len(batches)), *_ANNEALED_EPOCHS)
            epochs = options.epochs or int(enough)
            rate = keras.optimizers.schedules.CosineDecay(rate, epochs * len(batches))
        model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        stopping = keras.callbacks.EarlyStopping(
            min_delta=2e-3, patience=max(6, 3000 // len(training)), restore_best_weights=True
        )
        checks = Batches(validation, 128)
        fit_with_progress(model, batches, checks, epochs, job.work_dir / "backup", [stopping])
        if self._network == "cnn" and (folded := without_batch_norm(model)) is not model:
            return pruned(folded, training, validation)
        return model


def pruned(cnn: Any, training: Examples, validation: Examples) -> Any:
    """The narrowest form of a CNN without batch norms that classes the validation set alike."""
    count = math.ceil(200_000 / training.shape[0])
    inputs = np.hstack([*training.batch(training.sample(count)).values()])
    for narrowed in (fewer_first_filters, fewer_second_filters):
        before = predict(cnn, validation)
        shape = training.shape[0], training.thermometers, before.shape[1]
        for weights in narrowed(cnn.get_weights(), inputs):
            filters = len(weights[1]), len(weights[3])
            narrow = build_network("cnn", *shape, batch_norm=False, filters=filters)
            narrow.set_weights(weights)
            if np.abs(predict(narrow, validation) - before).sum(axis=1).mean() / 2 <= _MOST_CHANGE:
                cnn = narrow
                break
    return cnn


def without_batch_norm(cnn: Any) -> Any:
    """The trained CNN as the same function with two fewer layers, which runs a third faster.

    The converter cannot fold a batch norm that follows a ReLU. A positive scale passes back
    through the ReLU into the convolution, and the shift passes on into the next layer's bias.
    """
    layers = [layer for layer in cnn.layers if layer.weights]
    first, first_norm, second, second_norm, dense, last = layers
    weights = [each.get_weights() for each in (first, second, dense, last)]
    for index, norm in enumerate((first_norm, second_norm)):
        gamma, beta, mean, variance = norm.get_weights()
        if gamma.min() <= 0:
            return cnn
        scale = gamma / np.sqrt(variance + norm.epsilon)
        weights[index] = [each * scale for each in weights[index]]
        kernel, bias = weights[index + 1]
        by_channel = kernel.reshape(-1, len(scale), len(bias)).sum(axis=0)
        weights[index + 1] = [kernel, bias + (beta - mean * scale) @ by_channel]
    lengths = {name: tensor.shape[1] for name, tensor in cnn.input.items()}
    shape = lengths["signal"], lengths.get("temperatures", 0), last.units
    folded = build_network("cnn", *shape, batch_norm=False)
    folded.set_weights([array for pair in weights for array in pair])
    return folded


def build_network(
    kind: str,
    length: int,
    thermometers: int,
    labels: int,
    *,
    batch_norm: bool = True,
    filters: tuple[int, int] = (128, 64),
) -> Any:
    """The paper's ``cnn`` or ``ann``, with the temperatures appended to the signal."""
    layers = keras.layers
    inputs = {"signal": keras.Input((length,), name="signal")}
    flow = inputs["signal"]
    if thermometers:
        inputs["temperatures"] = keras.Input((thermometers,), name="temperatures")
        flow = layers.Concatenate()(list(inputs.values()))
    if kind == "cnn":
        # With Keras's momentum of 0.99 the statistics would lag through all of a short run.
        stack = [
            layers.Reshape((length + thermometers, 1)),
            layers.Conv1D(filters[0], 5, activation="relu"),
            layers.BatchNormalization(momentum=0.9),
            layers.Conv1D(filters[1], 3, activation="relu"),
            layers.BatchNormalization(momentum=0.9),
            layers.MaxPooling1D(2),
            layers.Dropout(0.3),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
            layers.Dropout(0.3),
        ]
    else:
        stack = [
            layers.Dense(64, activation="relu"),
            layers.Dropout(0.3),
            layers.Dense(32, activation="relu"),
            layers.Dense(16, activation="relu"),
        ]
    for layer in [*stack, layers.Dense(labels, activation="softmax")]:
        if batch_norm or not isinstance(layer, layers.BatchNormalization):
            flow = layer(flow)
    return keras.Model(inputs, flow)

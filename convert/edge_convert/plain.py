"""Three plain models of scikit-learn, which show whether a recipe earns its keep."""

import math
import warnings
from typing import Any

import numpy as np

from edge_agent.errors import needs_extra
from edge_agent.features.spectra import bins_within, z_score
from edge_agent.signals import Floats, Samples
from edge_convert.dataset import Indices
from edge_convert.examples import Examples, FeatureStore
from edge_convert.recipes.contract import Job

with needs_extra("train", "training"):
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.feature_selection import f_classif
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

# These limits keep the comparison about as cheap as the default recipe itself.
_LINEAR_VALUES = 20_000_000
_LINEAR_INPUTS = 30_000
_MOST_WINDOWS = 3000
_MOST_MAGNITUDES = 2000
_BOOSTED_MAGNITUDES = 256
"""Small trees on these match the default ones on all, in a twentieth of the time."""


def linear(store: FeatureStore, learned: Indices, held_out: Examples) -> Floats | None:
    """A logistic regression on the recipe's own features: each example's probabilities."""
    if math.prod(held_out.shape) > _LINEAR_INPUTS:
        return None
    training = Examples(store, learned, held_out.scaling)
    training.scaling = scaling = training.statistics()
    testing = Examples(store, np.unique(held_out.windows), scaling)

    def flat(examples: Examples, which: Indices | slice) -> Samples:
        return np.hstack([each.reshape(len(each), -1) for each in examples.batch(which).values()])

    which = training.sample(_LINEAR_VALUES // math.prod(training.shape))
    model = _fitted(LogisticRegression(max_iter=300), flat(training, which), training.labels[which])
    batches = (flat(testing, slice(first, first + 1000)) for first in range(0, len(testing), 1000))
    count = len(store.dataset.label_names)
    return np.vstack([_probabilities(model, each, count) for each in batches])


def on_magnitudes(learned: Indices, held_out: Indices, job: Job) -> dict[str, Floats]:
    """A 128-unit ``network`` and gradient ``boosting``: each window's probabilities."""
    dataset = job.dataset
    learned = dataset.balanced(dataset.whole(learned), _MOST_WINDOWS)
    labels, count = dataset.labels[learned], len(dataset.label_names)
    thermometers = dataset.input_temperatures_c.shape[1]
    training, testing = magnitudes(learned, job), magnitudes(held_out, job)
    # Standardising each magnitude would raise the noise between the peaks to their height, and
    # costs the network up to ten times the errors.
    mean, scale = training.mean(axis=0), training.std(axis=0).clip(1) / 2
    scale[: len(scale) - thermometers] = 1
    training, testing = (training - mean) / scale, np.nan_to_num((testing - mean) / scale)
    network = _fitted(MLPClassifier((128,), random_state=0), training, labels)

    with warnings.catch_warnings(action="ignore"):
        telling = np.nan_to_num(f_classif(training, labels)[0])
    telling[len(telling) - thermometers :] = np.inf
    kept = np.argsort(-telling)[: _BOOSTED_MAGNITUDES + thermometers]
    trees = HistGradientBoostingClassifier(
        learning_rate=0.15, max_leaf_nodes=8, max_features=0.15, max_bins=32, random_state=0
    )
    return {
        "network": _probabilities(network, testing, count),
        "boosting": _probabilities(
            _fitted(trees, training[:, kept], labels), testing[:, kept], count
        ),
    }


def magnitudes(indices: Indices, job: Job) -> Samples:
    """The log of 1 + every channel's FFT magnitudes within the band, then the temperatures.

    Where a long window has too many, neighbours are averaged, which also steadies them.
    """
    dataset, spec = job.dataset, job.dataset.spec
    low_hz, high_hz = job.survey.band_hz
    band_hz = low_hz if low_hz < spec.sample_rate_hz / 4 else 0, high_hz
    bins = bins_within(band_hz, spec.sample_rate_hz, spec.n_samples)
    width = math.ceil((bins.stop - bins.start) * len(spec.channels) / _MOST_MAGNITUDES)
    rows = []
    for index in indices:
        samples = np.where(dataset.usable[index, :, None], dataset.samples[index], np.nan)
        power = np.abs(np.fft.rfft(z_score(samples)[0], norm="ortho")[:, bins]) ** 2
        pooled = np.add.reduceat(power, np.arange(0, power.shape[1], width), axis=1) / width
        rows.append(np.append(np.log1p(np.sqrt(pooled)), dataset.input_temperatures_c[index]))
    return np.array(rows, np.float32)


def _fitted(model: Any, inputs: Samples, labels: Indices) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return model.fit(inputs, labels)


def _probabilities(model: Any, inputs: Samples, count: int) -> Floats:
    probabilities = np.zeros((len(inputs), count))
    probabilities[:, model.classes_] = model.predict_proba(inputs)
    return probabilities

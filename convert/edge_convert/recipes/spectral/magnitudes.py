"""A hidden layer on the plain magnitudes of a short window.

Where a blow lands sets the height of every peak, and heat moves a peak by more than its width. No
linear discriminant follows both, so this small network is blended with them.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from sklearn.neural_network import MLPClassifier
from sklearn.utils.extmath import randomized_svd

from edge_agent.signals import Floats, Samples
from edge_convert.dataset import Indices
from edge_convert.recipes.spectral.linear import Rows

_UNITS = 128
_COMPONENTS = 64
"""The principal components that are kept. Later ones are noise, which it would learn by heart."""
_STEPS = 400
_BATCH = 128
_EPOCHS = (8, 80)


@dataclass(frozen=True)
class Network:
    """Dense, ReLU, dense. The last row of each is its bias."""

    hidden: Floats
    output: Floats

    def units(self, inputs: Floats) -> Floats:
        units: Floats = np.maximum(inputs @ self.hidden[:-1] + self.hidden[-1], 0)
        return units

    def logits(self, inputs: Floats) -> Floats:
        logits: Floats = self.units(inputs) @ self.output[:-1] + self.output[-1]
        return logits


def fit_network(
    rows: Rows, spreads: Samples, count: int, seed: int, *, ceiling: float
) -> tuple[Network, Floats]:
    """The network on the last features and the covariates, and its held-out logits.

    ``spreads`` are those by which these features were standardised. That is undone here, since it
    makes the noise between the peaks count as much as the peaks. No unit passes ``ceiling``.
    """
    inputs = np.hstack([rows.features[:, -len(spreads) :], rows.covariates])
    magnitudes = inputs[:, : len(spreads)] * spreads
    kept = min(_COMPONENTS, *magnitudes.shape)
    _, sizes, axes = randomized_svd(magnitudes, kept, n_iter=2, random_state=seed)
    # The first component gets twice a thermometer's spread, and the others follow in proportion.
    to_components = spreads[:, None] * axes.T * (2 * np.sqrt(len(inputs)) / (sizes[0] + 1e-12))
    reduction = linalg.block_diag(to_components, np.eye(rows.covariates.shape[1]))
    reduced = inputs @ reduction

    logits = np.zeros((len(inputs), count))
    for fold in np.unique(rows.folds):
        out = rows.folds == fold
        logits[out] = _fit(reduced[~out], rows.labels[~out], count, seed).logits(reduced[out])
    final = _fit(reduced, rows.labels, count, seed)
    gain = ceiling / (final.units(reduced).max() + 1e-12)
    hidden = gain * np.vstack([reduction @ final.hidden[:-1], final.hidden[-1]])
    return Network(hidden, np.vstack([final.output[:-1] / gain, final.output[-1]])), logits


def _fit(inputs: Floats, labels: Indices, count: int, seed: int) -> Network:
    batch = min(_BATCH, len(inputs))
    epochs = int(np.clip(round(_STEPS * batch / len(inputs)), *_EPOCHS))
    model = MLPClassifier(
        (_UNITS,),
        alpha=0.03,
        batch_size=batch,
        learning_rate_init=0.01,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(inputs.astype(np.float32), labels)
    hidden, learned = map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True))
    output = np.zeros((_UNITS + 1, count))
    # Of two labels, scikit-learn gives only the second an output.
    output[:, model.classes_[-learned.shape[1] :]] = learned
    return Network(hidden, output - output.mean(axis=1, keepdims=True))

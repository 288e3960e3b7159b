"""Scores a fresh bundle on held-out windows, beside its float model and a linear one."""

import math
import warnings

import numpy as np

from edge_agent.errors import UserError, needs_extra
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.litert import LiteRunner
from edge_agent.inference.model import Model, soften
from edge_agent.signals import Floats, Samples
from edge_convert.dataset import Indices
from edge_convert.evaluating import tabulate
from edge_convert.evaluation import Outcomes
from edge_convert.examples import Examples, FeatureStore
from edge_convert.progress import track
from edge_convert.quantising import predict
from edge_convert.recipes.contract import Fitted, Job

MAX_INT8_LOSS = 0.01
_LINEAR_VALUES = 20_000_000
_LINEAR_INPUTS = 30_000


def score_held_out(
    bundle: Bundle, fitted: Fitted, learned: Indices, held_out: Indices, job: Job
) -> Outcomes:
    dataset = job.dataset
    held_out = held_out[~dataset.extra[held_out]]
    model = Model(bundle, LiteRunner(bundle.model))
    verdicts = [model.assess(dataset.window(index)) for index in track(held_out, "Scoring")]
    causes, int8 = tabulate(verdicts, len(dataset.label_names))
    store = FeatureStore(dataset, fitted.features, job.cache_dir)
    examples = Examples(store, held_out, fitted.scaling)

    def by_window(probabilities: Floats) -> Floats:
        sums = np.full(int8.shape, 1e-12)
        np.add.at(sums, np.searchsorted(held_out, examples.windows), probabilities)
        sums /= sums.sum(axis=1, keepdims=True)
        return sums

    float32 = linear = None
    if not isinstance(fitted.model, bytes):
        pooled = by_window(predict(fitted.model, examples))
        float32 = soften(pooled, bundle.description.thresholds.softening)
    if math.prod(examples.shape) <= _LINEAR_INPUTS:
        linear = by_window(_linear(store, learned, examples, int8.shape[1]))
    return Outcomes(
        dataset.labels[held_out],
        dataset.records[held_out],
        dataset.groups[held_out],
        dataset.band_temperature_c[held_out],
        causes,
        int8,
        float32,
        linear,
    )


def _linear(store: FeatureStore, learned: Indices, held_out: Examples, labels: int) -> Floats:
    with needs_extra("train", "training"):
        from sklearn.linear_model import LogisticRegression

    training = Examples(store, learned, held_out.scaling)
    training.scaling = scaling = training.statistics()
    testing = Examples(store, np.unique(held_out.windows), scaling)

    def flat(examples: Examples, which: Indices | slice) -> Samples:
        return np.hstack([each.reshape(len(each), -1) for each in examples.batch(which).values()])

    which = training.sample(_LINEAR_VALUES // math.prod(training.shape))
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(max_iter=300).fit(flat(training, which), training.labels[which])
    probabilities = np.zeros((len(testing), labels))
    for start in range(0, len(testing), 1000):
        rows = slice(start, start + 1000)
        probabilities[rows, model.classes_] = model.predict_proba(flat(testing, rows))
    return probabilities


def check_int8_loss(outcomes: Outcomes) -> list[str]:
    """Fail if int8 loses more than a point, unless the windows are too few to tell from chance."""
    if outcomes.float32 is None:
        return []
    float_right, int8_right = (
        (each.argmax(axis=1) == outcomes.labels)[outcomes.scored]
        for each in (outcomes.float32, outcomes.int8)
    )
    net = float_right.sum() - int8_right.sum()
    if net <= MAX_INT8_LOSS * len(int8_right):
        return []
    fact = (
        f"int8 scores {int8_right.mean():.1%} where the float model scores {float_right.mean():.1%}"
    )
    # Close calls flip either way, and among 20 windows one flip is five points: a sign test.
    chance = 1.645 * math.sqrt(np.count_nonzero(float_right != int8_right))
    if net > MAX_INT8_LOSS * len(int8_right) + chance:
        raise UserError(
            f"{fact}, a loss of more than one point, so no bundle was written; standardise the "
            "model's inputs, train for longer or use another recipe"
        )
    return [f"{fact}, but by {net} windows only, which is within chance."]

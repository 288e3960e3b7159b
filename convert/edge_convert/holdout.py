"""Scores a fresh bundle on held-out windows, beside its float model and plain ones."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from edge_agent.detectors.classifier.detector import Measurement
from edge_agent.errors import UserError
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.model import soften
from edge_agent.signals import Floats
from edge_convert.dataset import Dataset, Indices
from edge_convert.evaluation import ALARM_WINDOWS, Outcomes, RecordAlarm
from edge_convert.examples import Examples, FeatureStore
from edge_convert.progress import track
from edge_convert.quantising import predict
from edge_convert.recipes.contract import Fitted, Job
from edge_convert.records import Opened
from edge_convert.replaying import Replayer, columns, milliseconds

MAX_INT8_LOSS = 0.01

Pieces = dict[int, dict[int, Measurement]]
"""For each record that is cut into blocks of time, its held-out windows by their ends."""


def score_held_out(
    bundle: Bundle,
    fitted: Fitted,
    learned: Indices,
    held_out: Indices,
    records: Sequence[Opened],
    job: Job,
    pieces: Pieces,
) -> Outcomes:
    """A record that is held out only in part gets no alarm here, and adds to ``pieces``."""
    dataset = job.dataset
    held_out = held_out[~dataset.extra[held_out]]
    replayer = Replayer(bundle, records[0].layout)
    indices, windows, alarms = [], [], []
    for number in track(np.unique(dataset.records[held_out]), "Scoring"):
        own = held_out[dataset.records[held_out] == number]
        by_end = {milliseconds(dataset.end_s[index]): index for index in own}
        label = int(dataset.labels[own[0]])
        judged, alarm = replayer.replay(records[number], label, dict.fromkeys(by_end))
        indices += [by_end[each.end_ms] for each in judged]
        windows += judged
        if len(own) == np.count_nonzero((dataset.records == number) & ~dataset.extra):
            alarms.append(alarm)
        else:
            pieces.setdefault(int(number), {}).update((w.end_ms, w.measurement) for w in judged)
    held_out = np.array(indices)
    _, int8, conditions, causes = columns(windows)
    store = FeatureStore(dataset, fitted.features, job.cache_dir)
    examples = Examples(store, held_out, fitted.scaling)

    def by_window(probabilities: Floats) -> Floats:
        sums = np.full(int8.shape, 1e-12)
        np.add.at(sums, np.searchsorted(held_out, examples.windows), probabilities)
        sums /= sums.sum(axis=1, keepdims=True)
        return sums

    others = {}
    if not isinstance(fitted.model, bytes):
        pooled = by_window(predict(fitted.model, examples))
        others["float32"] = soften(pooled, bundle.description.thresholds.softening)
    if job.options.compare:
        from edge_convert import plain

        if (linear := plain.linear(store, learned, examples)) is not None:
            others["linear"] = by_window(linear)
        others |= plain.on_magnitudes(learned, held_out, job)
    return Outcomes(
        dataset.labels[held_out],
        dataset.records[held_out],
        dataset.groups[held_out],
        dataset.band_temperature_c[held_out],
        conditions,
        causes,
        int8,
        others,
        alarms,
    )


def alarms_of_pieces(
    bundle: Bundle, pieces: Pieces, records: Sequence[Opened], dataset: Dataset
) -> Iterator[RecordAlarm]:
    """Judge each such record once, by what the folds' models made of the windows they had not seen.

    One that could alarm, but has too few such windows for that, is left out.
    """
    replayer = Replayer(bundle, records[0].layout)
    for number, measurements in pieces.items():
        own = np.flatnonzero((dataset.records == number) & ~dataset.extra)
        if not len(measurements) < ALARM_WINDOWS <= len(own):
            yield replayer.replay(records[number], int(dataset.labels[own[0]]), measurements)[1]


def check_int8_loss(outcomes: Outcomes) -> list[str]:
    """Fail if int8 loses more than a point, unless the windows are too few to tell from chance."""
    if "float32" not in outcomes.others:
        return []
    float_right, int8_right = (
        (each.argmax(axis=1) == outcomes.labels)[outcomes.scored]
        for each in (outcomes.others["float32"], outcomes.int8)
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

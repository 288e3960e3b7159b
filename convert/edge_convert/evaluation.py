"""Scores on held-out windows: all that a report needs, as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from edge_agent.signals import Floats, Mask
from edge_convert.dataset import Indices

_ROC_POINTS = 60
_BANDS = 6


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True)


class LabelScore(_Result):
    label: str
    windows: int
    precision: float | None
    recall: float | None
    f1: float | None
    auc: float | None
    """This label against the rest."""
    roc: list[tuple[float, float]]
    """False and true positive rates."""


class Scores(_Result):
    """One model's best class for each window, declined or not. Averages weigh labels equally."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    """95 %: the wider of Wilson's and a bootstrap over groups."""
    record_accuracy: float
    record_accuracy_interval: tuple[float, float]
    precision: float
    recall: float
    f1: float
    auc: float | None
    calibration_error: float
    """The mean gap between confidence and accuracy, over ten bins."""
    by_label: list[LabelScore]
    confusion: list[list[int]]
    """Windows by true label (rows) and best class (columns)."""


class TemperatureBand(_Result):
    low_c: float
    high_c: float
    windows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    float_accuracy: float | None
    unknown_rate: float


class Reading(_Result):
    """How the agent would read the windows of one label, as shares of 1."""

    label: str
    windows: int
    healthy: float
    damaged: float
    unknown: float


class Evaluation(_Result):
    """``accuracy``, ``record_accuracy`` and ``unknown_rate`` are the int8 model's."""

    accuracy: float
    record_accuracy: float
    unknown_rate: float
    windows: int
    records: int
    groups: int
    labels: list[str]
    """The model's, then any that only the manifest has."""
    healthy_label: str
    simulated: bool
    split: Literal["groups", "time blocks", "random", "manifest"]
    """How the scored windows were kept from training; ``manifest`` leaves that to the user."""
    folds: int
    """How many were scored."""
    int8: Scores
    float32: Scores | None = None
    linear: Scores | None = None
    """A logistic regression on the same features."""
    declined: dict[str, float]
    """``unknown_rate`` by cause."""
    readings: list[Reading]
    by_temperature: list[TemperatureBand]
    notes: list[str]
    """Sentences that belong beside the figures, the first on how the data was split."""


@dataclass(frozen=True)
class Outcomes:
    """A row for each scored window. Probabilities are NaN where too few sensors were good."""

    labels: Indices
    records: Indices
    groups: Indices
    temperature_c: Floats
    causes: NDArray[np.str_]
    """Empty for a window that was judged."""
    int8: Floats
    float32: Floats | None = None
    linear: Floats | None = None

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        columns = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
        return cls(**{k: np.concatenate(v) for k, v in columns.items() if v[0] is not None})

    @property
    def scored(self) -> Mask:
        return ~np.isnan(self.int8[:, 0])


def summarise(
    outcomes: Outcomes,
    labels: Sequence[str],
    healthy_label: str,
    *,
    simulated: bool,
    split: Literal["groups", "time blocks", "random", "manifest"],
    folds: int,
    notes: Sequence[str],
) -> Evaluation:
    int8, float32, linear = (
        None if each is None else _scores(outcomes, each, labels)
        for each in (outcomes.int8, outcomes.float32, outcomes.linear)
    )
    assert int8 is not None
    declined = outcomes.causes != ""
    healthy = ~declined & (outcomes.int8.argmax(axis=1) == labels.index(healthy_label))
    if lost := np.count_nonzero(~outcomes.scored):
        notes = [*notes, f"{lost} windows had too few good sensors: declined, and not scored."]
    recall = int8.by_label[labels.index(healthy_label)].recall
    if recall is not None and recall < 0.9:
        notes = [
            *notes,
            f"Only {recall:.0%} of the healthy windows are recognised, so expect frequent "
            "'unknown'. A longer window, or dropping the labels that it is taken for, helps.",
        ]
    return Evaluation(
        accuracy=int8.accuracy,
        record_accuracy=int8.record_accuracy,
        unknown_rate=declined.mean(),
        windows=len(declined),
        records=len(np.unique(outcomes.records)),
        groups=len(np.unique(outcomes.groups)),
        labels=list(labels),
        healthy_label=healthy_label,
        simulated=simulated,
        split=split,
        folds=folds,
        int8=int8,
        float32=float32,
        linear=linear,
        declined={
            str(cause): (outcomes.causes == cause).mean()
            for cause in np.unique(outcomes.causes[declined])
        },
        readings=[
            Reading(
                label=name,
                windows=own.sum(),
                healthy=healthy[own].mean(),
                damaged=(~healthy & ~declined)[own].mean(),
                unknown=declined[own].mean(),
            )
            for number, name in enumerate(labels)
            if (own := outcomes.labels == number).any()
        ],
        by_temperature=_bands(outcomes),
        notes=list(notes),
    )


def _scores(outcomes: Outcomes, probabilities: Floats, names: Sequence[str]) -> Scores:
    kept = outcomes.scored
    labels, groups = outcomes.labels[kept], outcomes.groups[kept]
    probabilities = np.pad(probabilities[kept], ((0, 0), (0, len(names) - probabilities.shape[1])))
    best, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    right = best == labels
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (labels, best), 1)

    _, first, record = np.unique(outcomes.records[kept], return_index=True, return_inverse=True)
    sums = np.zeros((len(first), len(names)))
    np.add.at(sums, record, probabilities)
    record_right = sums.argmax(axis=1) == labels[first]

    by_label = [
        _label_score(name, labels == number, best == number, probabilities[:, number])
        for number, name in enumerate(names)
    ]
    present = [each for each in by_label if each.windows]
    aucs = [each.auc for each in present if each.auc is not None]
    gaps = np.bincount(np.minimum(confidence * 10, 9).astype(int), right - confidence)
    return Scores(
        accuracy=right.mean(),
        accuracy_interval=interval(right, groups),
        record_accuracy=record_right.mean(),
        record_accuracy_interval=interval(record_right, groups[first]),
        precision=np.mean([each.precision or 0 for each in present]),
        recall=np.mean([each.recall or 0 for each in present]),
        f1=np.mean([each.f1 or 0 for each in present]),
        auc=np.mean(aucs) if aucs else None,
        calibration_error=np.abs(gaps).sum() / len(right),
        by_label=by_label,
        confusion=confusion.tolist(),
    )


def _label_score(name: str, true: Mask, chosen: Mask, probability: Floats) -> LabelScore:
    hits, trues, choices = (true & chosen).sum(), true.sum(), chosen.sum()
    auc, roc = None, []
    if 0 < trues < len(true):
        rank = np.unique(-probability, return_inverse=True)[1]
        false_rate, true_rate = (
            np.append(0, np.bincount(rank, side).cumsum() / side.sum()) for side in (~true, true)
        )
        auc = np.diff(false_rate) @ (true_rate[1:] + true_rate[:-1]) / 2
        along = np.searchsorted(false_rate + true_rate, np.linspace(0, 2 - 1e-9, _ROC_POINTS))
        roc = [(round(false_rate[i], 4), round(true_rate[i], 4)) for i in np.unique(along)]
    return LabelScore(
        label=name,
        windows=trues,
        precision=hits / choices if choices else None,
        recall=hits / trues if trues else None,
        f1=2 * hits / (trues + choices) if trues else None,
        auc=auc,
        roc=roc,
    )


def interval(right: Mask, groups: Indices) -> tuple[float, float]:
    """95 %. Windows of one group err together, which Wilson's interval alone would miss."""
    n, share, z = len(right), right.mean(), 1.96
    half = z * np.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2)
    low, high = (share + z * z / (2 * n) + np.array([-half, half])) / (1 + z * z / n)
    group = np.unique(groups, return_inverse=True)[1]
    hits, sizes = np.bincount(group, right), np.bincount(group)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sizes), size=len(sizes)) for _ in range(500))
    shares = [hits[draw].sum() / sizes[draw].sum() for draw in draws]
    least, most = np.quantile(shares, (0.025, 0.975))
    return float(max(min(low, least), 0)), float(min(max(high, most), 1))


def _bands(outcomes: Outcomes) -> list[TemperatureBand]:
    known = outcomes.scored & ~np.isnan(outcomes.temperature_c)
    if not known.any():
        return []
    span_c = np.ptp(outcomes.temperature_c[known])
    width_c = next((each for each in (2, 5, 10) if span_c <= each * _BANDS), 20)
    lows_c = np.floor(outcomes.temperature_c / width_c) * width_c
    bands = []
    for low_c in np.unique(lows_c[known]):
        own = known & (lows_c == low_c)
        right, float_right = (
            None if each is None else each[own].argmax(axis=1) == outcomes.labels[own]
            for each in (outcomes.int8, outcomes.float32)
        )
        assert right is not None
        bands.append(
            TemperatureBand(
                low_c=low_c,
                high_c=low_c + width_c,
                windows=own.sum(),
                accuracy=right.mean(),
                accuracy_interval=interval(right, outcomes.groups[own]),
                float_accuracy=None if float_right is None else float_right.mean(),
                unknown_rate=(outcomes.causes[own] != "").mean(),
            )
        )
    return bands

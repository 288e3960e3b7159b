"""Scores on held-out windows: all that a report needs, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from edge_agent.detectors.classifier.settings import ClassifierSettings
from edge_agent.signals import Floats, Mask
from edge_convert.dataset import Indices

ALARM_WINDOWS = ClassifierSettings().alarm_windows
PLAIN_MODELS = {
    "linear": "a logistic regression on the same features",
    "network": "a 128-unit network on FFT magnitudes",
    "boosting": "gradient boosting on FFT magnitudes",
}
_MOST_FALSE_SHARE = 0.2
"""With more healthy windows that read as damaged, a gateway never says healthy for long."""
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


class Alarms(_Result):
    """What the records of one label raise, each on a gateway that has just started."""

    label: str
    records: int
    right: int
    """Those that end with a damage alarm that names the label; for the healthy one, with none."""
    wrong: int
    """Those that end with any other damage or anomaly alarm."""
    missed: int
    too_short: int
    """Those of the missed that hold fewer windows than an alarm takes."""
    median_delay_s: float | None
    """From the start of the first window to the right alarm."""
    longest_delay_s: float | None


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
    network: Scores | None = None
    boosting: Scores | None = None
    best_plain: str | None = None
    """The most accurate of ``PLAIN_MODELS``, which are the three above."""
    declined: dict[str, float]
    """``unknown_rate`` by cause."""
    readings: list[Reading]
    alarms: list[Alarms]
    by_temperature: list[TemperatureBand]
    notes: list[str]
    """Sentences that belong beside the figures, the first on how the data was split."""


@dataclass(frozen=True)
class RecordAlarm:
    """The alarm, if any, that stands at the end of one record."""

    label: int
    windows: int
    names: str | None = None
    """The alarm's label, which is empty for an anomaly. None without an alarm."""
    delay_s: float = 0.0


@dataclass(frozen=True)
class Outcomes:
    """A row for each scored window. Probabilities are NaN where too few sensors were good."""

    labels: Indices
    records: Indices
    groups: Indices
    temperature_c: Floats
    conditions: NDArray[np.str_]
    causes: NDArray[np.str_]
    """Empty unless the condition is ``unknown``."""
    int8: Floats
    others: Mapping[str, Floats] = field(default_factory=dict)
    """The probabilities of ``float32`` and of any plain models."""
    alarms: Sequence[RecordAlarm] = ()

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        columns = {
            name: np.concatenate([vars(part)[name] for part in parts])
            for name, first in vars(parts[0]).items()
            if isinstance(first, np.ndarray)
        }
        shared = set.intersection(*(set(part.others) for part in parts))
        others = {name: np.vstack([part.others[name] for part in parts]) for name in shared}
        return cls(**columns, others=others, alarms=[a for part in parts for a in part.alarms])

    @property
    def accuracy(self) -> float:
        return float((self.int8.argmax(axis=1) == self.labels)[self.scored].mean())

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
    int8 = _scores(outcomes, outcomes.int8, labels)
    others = {name: _scores(outcomes, each, labels) for name, each in outcomes.others.items()}
    plain = {name: others[name].accuracy for name in PLAIN_MODELS if name in others}
    declined = outcomes.conditions == "unknown"
    alarms = _alarms(outcomes.alarms, labels, healthy_label)
    if short := sum(each.too_short for each in alarms):
        damaged = sum(each.records for each in alarms if each.label != healthy_label)
        notes = [
            *notes,
            f"{short} of the {damaged} damaged records cannot raise an alarm, as they hold fewer "
            f"than the {ALARM_WINDOWS} windows that one takes. Damage that lasts longer can. For "
            "these to alarm, lower classifier.alarm_windows or, unless they are hammer tests, "
            "train with a shorter --window.",
        ]
    if lost := np.count_nonzero(~outcomes.scored):
        notes = [*notes, f"{lost} windows had too few good sensors: declined, and not scored."]
    recall = int8.by_label[labels.index(healthy_label)].recall
    if recall is not None and recall < 0.9:
        notes = [
            *notes,
            f"Only {recall:.0%} of the healthy windows are recognised, so expect frequent "
            "'unknown'. A longer window, or dropping the labels that it is taken for, helps.",
        ]
    sound = outcomes.conditions[outcomes.labels == labels.index(healthy_label)]
    if len(sound) and (share := np.mean(sound == "damaged")) > _MOST_FALSE_SHARE:
        notes = [
            *notes,
            f"{share:.0%} of the healthy windows read as damaged. This model cannot tell the "
            "states apart, so do not rely on it; a baseline needs no examples of damage.",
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
        **others,
        best_plain=max(plain, key=plain.__getitem__, default=None),
        declined={
            str(cause): (outcomes.causes == cause).mean()
            for cause in np.unique(outcomes.causes[declined])
        },
        readings=[
            Reading(
                label=name,
                windows=own.sum(),
                healthy=(outcomes.conditions[own] == "healthy").mean(),
                damaged=(outcomes.conditions[own] == "damaged").mean(),
                unknown=declined[own].mean(),
            )
            for number, name in enumerate(labels)
            if (own := outcomes.labels == number).any()
        ],
        alarms=alarms,
        by_temperature=_bands(outcomes),
        notes=list(notes),
    )


def _alarms(found: Sequence[RecordAlarm], names: Sequence[str], healthy: str) -> list[Alarms]:
    rows = []
    for number, name in enumerate(names):
        if own := [each for each in found if each.label == number]:
            delays_s = [each.delay_s for each in own if each.names == name]
            silent = [each for each in own if each.names is None]
            missed = [] if name == healthy else silent
            rows.append(
                Alarms(
                    label=name,
                    records=len(own),
                    right=len(silent if name == healthy else delays_s),
                    wrong=len(own) - len(silent) - len(delays_s),
                    missed=len(missed),
                    too_short=sum(each.windows < ALARM_WINDOWS for each in missed),
                    median_delay_s=np.median(delays_s).round(3) if delays_s else None,
                    longest_delay_s=round(max(delays_s), 3) if delays_s else None,
                )
            )
    return rows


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
            for each in (outcomes.int8, outcomes.others.get("float32"))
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

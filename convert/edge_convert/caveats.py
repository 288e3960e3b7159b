"""What a user must know of the training data to read a model's scores rightly."""

import filecmp
from collections.abc import Iterator, Sequence

import numpy as np

from edge_agent.inference.description import Description
from edge_convert.confounding import temperatures_tell_label
from edge_convert.dataset import Dataset
from edge_convert.records import Opened

HOW_SPLIT = {
    "groups": "Whole groups were held out.",
    "time blocks": (
        "Some labels have only one group, so blocks of time with a gap between were held out. "
        "That says nothing about another day or set-up."
    ),
    "random": "Windows were split at random, as in the papers, which flatters the model.",
}
_OWN_WEATHER = {
    True: (
        "The states were recorded at different temperatures, so the model is not given the "
        "thermometers, from which it would learn the label. Heat also moves the modes, so record "
        "each state in the same range of weather if you can."
    ),
    False: (
        "The states were recorded at different temperatures, and this model reads the "
        "thermometers. If it learned from such records, it may tell the states by the weather."
    ),
}
"""By whether the thermometers were hidden."""


def caveats(about: Description, dataset: Dataset, records: Sequence[Opened]) -> Iterator[str]:
    for label in about.thresholds.doubtful_labels:
        yield (
            f"Healthy records are often taken for {dataset.label_names[label]}, so the agent reads "
            "it as 'unknown' and raises no alarm for it."
        )
    if temperatures_tell_label(dataset):
        yield _OWN_WEATHER[dataset.hides_temperatures]
    if short := len(records) - len(np.unique(dataset.records)):
        yield f"{short} of the records gave no window of {dataset.spec.duration_s:g} s."
    firsts: dict[int, Opened] = {}
    for each in records:
        first = firsts.setdefault(each.fingerprints[0], each).record
        if first.group != each.record.group and filecmp.cmp(first.path, each.record.path, False):
            yield (
                f"{each.record.path.name} is a copy of {first.path.name} in another group, so the "
                "scores flatter the model. Take all copies off the manifest."
            )
            break

"""Whether a network could learn the label from the thermometers, and not from the structure.

Where each state was recorded in weather of its own, it would read damage on a day like the healthy
one's as health. Even slopes that are fitted within each label do that, since their errors are
carried across the gap between labels.
"""

import numpy as np

from edge_convert.dataset import Dataset

_MOST_TOLD = 0.2
"""The share of a thermometer's variance that may lie between labels. Chance seldom gives more."""
_LEAST_COVERED = 0.5
"""Of the other labels' windows, the share that must lie within each label's range."""
_MARGIN_C = 1.0
"""A network's temperatures are scaled by no less than this, so it hardly sees less."""


def temperatures_tell_label(dataset: Dataset) -> bool:
    """By their means, or because one state was seen in only a part of the others' weather."""
    whole = dataset.whole(np.arange(len(dataset.labels)))
    values_c, labels = dataset.temperatures_c[whole], dataset.labels[whole]
    if len(present := np.unique(labels)) < 2:
        return False
    means_c = np.empty_like(values_c)
    for label in present:
        own_c, others_c = values_c[labels == label], values_c[labels != label]
        means_c[labels == label] = own_c.mean(axis=0)
        low_c, high_c = own_c.min(axis=0) - _MARGIN_C, own_c.max(axis=0) + _MARGIN_C
        if (((low_c <= others_c) & (others_c <= high_c)).mean(axis=0) < _LEAST_COVERED).any():
            return True
    # Rounding alone gives a steady thermometer some variance between labels.
    return bool((means_c.var(axis=0) > _MOST_TOLD * values_c.var(axis=0) + 1e-12).any())

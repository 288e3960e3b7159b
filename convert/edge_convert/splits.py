"""Divides windows into folds that share no group."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge_convert.dataset import Dataset, Indices, TooFewWindowsError

Kind = Literal["groups", "time blocks", "random"]


@dataclass(frozen=True)
class Split:
    kind: Kind
    folds: tuple[Indices, ...]
    """Windows that fall in a gap between blocks of time are in none."""

    def without(self, fold: int) -> Indices:
        return np.sort(np.concatenate(self.folds[:fold] + self.folds[fold + 1 :]))


def split(dataset: Dataset, indices: Indices, count: int, seed: int, *, random: bool) -> Split:
    """About ``count`` folds, balanced by label. No fold holds all of a label."""
    rng = np.random.default_rng(seed)
    labels = dataset.labels[indices]
    kind: Kind = "random"
    if random:
        units = np.arange(len(indices))
    else:
        units, kind = _units(dataset, indices, count)
    kept = units >= 0
    indices, labels, units = (
        indices[kept],
        labels[kept],
        np.unique(units[kept], return_inverse=True)[1],
    )
    sizes = np.zeros((units.max() + 1, len(dataset.label_names)))
    np.add.at(sizes, (units, labels), 1)
    shares = sizes / np.maximum(sizes.sum(axis=0), 1)
    count = min(count, int(np.count_nonzero(sizes, axis=0).max()))

    filled = np.zeros((count, sizes.shape[1]))
    fold_of = np.zeros(len(sizes), np.intp)
    shuffled = rng.permutation(len(sizes))
    for unit in shuffled[np.argsort(-shares[shuffled].max(axis=1).round(1), kind="stable")]:
        # The fold that has least of this unit's labels, and then the smallest.
        fold_of[unit] = np.lexsort((filled.sum(axis=1), filled @ shares[unit]))[0]
        filled[fold_of[unit]] += shares[unit]
    for holders in map(np.flatnonzero, sizes.T):
        if len(holders) > 1 and len(set(fold_of[holders])) == 1:
            fold_of[holders[0]], count = count, count + 1
    folds = [indices[fold_of[units] == fold] for fold in range(count)]
    # Those with the most labels come first, since a single hold-out takes the first.
    folds.sort(key=lambda fold: -len(np.unique(dataset.labels[fold])))
    folds = [fold for fold in folds if len(fold)]
    if len(folds) < 2:
        raise TooFewWindowsError(
            f"the records give too few windows of {dataset.spec.duration_s:g} s to keep some "
            "apart for checking; shorten --window, or add records in other groups"
        )
    return Split(kind, tuple(folds))


def _units(dataset: Dataset, indices: Indices, count: int) -> tuple[Indices, Kind]:
    """The groups; but a label that has only one is cut into blocks of time, with -1 between."""
    labels, units = dataset.labels[indices], dataset.groups[indices].copy()
    kind: Kind = "groups"
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        if len(np.unique(units[own])) == 1:
            kind = "time blocks"
            blocks = _time_blocks(dataset, indices[own], count)
            units[own] = np.where(blocks < 0, -1, blocks + max(units.max(), 0) + 1)
    return units, kind


def _time_blocks(dataset: Dataset, indices: Indices, count: int) -> Indices:
    duration_s = dataset.spec.duration_s
    # Sensors of one file that were recorded at the same moment go the same way.
    moments, moment_of = np.unique(
        np.column_stack([dataset.files[indices], dataset.end_s[indices]]),
        axis=0,
        return_inverse=True,
    )
    files, end_s = moments.T
    plain = len(np.unique(moment_of[~dataset.extra[indices]]))
    count = max(2, min(count, plain // 3))
    blocks = np.arange(len(moments)) * count // len(moments)
    for last in np.flatnonzero(np.diff(blocks)):
        # Half a window of signal, and more in long records, lies unused between two blocks.
        gap_s = duration_s * max(0.5, 0.02 * plain / count)
        after_s = end_s - end_s[last]
        near = (files == files[last]) & (after_s > 0) & (after_s < duration_s + gap_s)
        blocks[near] = -1
    return blocks[moment_of]

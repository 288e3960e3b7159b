"""The reductions over a frame of accelerometers that decide which rows need a closer look.

They depend on the frame alone, so many frames are surveyed in one call where many are at hand.
Each frame's figures are the same to the bit, however many others are surveyed with it.
"""

from typing import NamedTuple

import numpy as np

from edge_agent.features.spectra import dots, means
from edge_agent.quality.hum import HumCheck
from edge_agent.quality.repeats import Fingerprints, runs_around
from edge_agent.signals import Mask, Samples

_MOMENTS = 16
_SHORTEST_MOMENT = 32


class Survey(NamedTuple):
    """One frame. Each field has an entry for each channel."""

    samples: Samples
    centred: Samples
    moments: Samples
    """(channels, moments, n): ``centred`` in equal parts."""
    runs: Samples
    fingerprints: Fingerprints
    mains: Samples
    """The phasors at the mains frequencies."""
    powers: list[float]
    least_powers: list[float]
    """Of the quietest moment."""
    last_powers: list[list[float]]
    """Of the last two moments, or of the only one."""
    highs: list[float]
    lows: list[float]
    means: list[float]
    holding: list[bool]
    """It repeats its last value, or a quarter of all its values."""
    crowded: list[bool]
    """More than ``least_pile`` of its samples lie on its extremes."""
    mains_powers: list[float]


def least_pile(length: int) -> int:
    """The fewest samples on one extreme that can be clipping."""
    return max(4, min(6, length // 20), length // 100)


@np.errstate(all="ignore")
def survey(frames: Samples, hum: HumCheck) -> list[Survey]:
    """Of (frames, channels, n) samples in C order."""
    count, channels, length = frames.shape
    starts = np.arange(0, frames.size, length).reshape(count, channels)
    places = np.array((frames.argmax(axis=2), frames.argmin(axis=2)))
    extremes = frames.take(places + starts)
    zeros = means(frames)
    centred = frames - zeros[:, :, None]
    parts = max(1, min(_MOMENTS, length // _SHORTEST_MOMENT))
    moments = centred[:, :, : length - length % parts].reshape(count, channels, parts, -1)
    powers = dots(moments, moments) * (1 / (length // parts))
    highs, lows = extremes.tolist()
    runs, fingerprints = runs_around(frames, places, starts)
    mains, mains_powers = hum.measure(centred)
    listed = zip(
        means(powers).tolist(),
        np.minimum.reduce(powers, 2).tolist(),
        powers[:, :, -2:].tolist(),
        highs,
        lows,
        zeros.tolist(),
        _holding(frames).tolist(),
        _crowded(frames, extremes).tolist(),
        mains_powers,
        strict=True,
    )
    return [
        Survey(frames[i], centred[i], moments[i], runs[i], fingerprints[i], mains[i], *lists)
        for i, lists in enumerate(listed)
    ]


def _holding(frames: Samples) -> Mask:
    flat, repeats = frames.reshape(-1), np.empty(frames.shape, bool)
    np.equal(flat[1:], flat[:-1], out=repeats.reshape(-1)[1:])
    repeats[:, :, 0] = False
    return _at_least(repeats, (frames.shape[2] - 1) / 4, 0) | repeats[:, :, -1]


def _crowded(frames: Samples, extremes: Samples) -> Mask:
    at_ends = (frames == extremes[0, :, :, None]) | (frames == extremes[1, :, :, None])
    # Every row without a NaN has a highest and a lowest sample.
    others = max(0, int(np.count_nonzero(extremes == extremes)) - 2)
    return _at_least(at_ends, least_pile(frames.shape[2]) + 1, others)


def _at_least(marks: Mask, least: float, others: int) -> Mask:
    """Which rows have so many marks. Beside any one row, the rest have at least ``others``."""
    if np.count_nonzero(marks) < least + others:
        return np.zeros(marks.shape[:2], bool)
    return np.asarray(np.add.reduce(marks.view(np.uint8), 2, np.uint32) >= least)

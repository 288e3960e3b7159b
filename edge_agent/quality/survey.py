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
    runs: Samples
    fingerprints: Fingerprints
    mains: Samples
    """The phasors at the mains frequencies."""
    mains_powers: list[float]


def least_pile(length: int) -> int:
    """The fewest samples on one extreme that can be clipping."""
    return max(4, min(6, length // 20), length // 100)


@np.errstate(all="ignore")
def survey(frames: Samples, hum: HumCheck) -> list[Survey]:
    """Of (frames, channels, n) samples in C order."""
    count, channels, length = frames.shape
    starts = np.arange(0, frames.size, length).reshape(count, channels)
    places = np.add(starts, (frames.argmax(axis=2), frames.argmin(axis=2)))
    extremes = frames.take(places)
    zeros = means(frames)
    centred = frames - zeros[:, :, None]
    parts = max(1, min(_MOMENTS, length // _SHORTEST_MOMENT))
    moments = centred[:, :, : length - length % parts].reshape(count, channels, parts, -1)
    each_power = dots(moments, moments) / np.float32(length // parts)
    powers = means(each_power), each_power.min(axis=2), each_power[:, :, -2:]
    flat, repeats = frames.reshape(-1), np.empty(frames.shape, bool)
    np.equal(flat[1:], flat[:-1], out=repeats.reshape(-1)[1:])
    repeats[:, :, 0] = False
    holding = _at_least(repeats, (length - 1) / 4) | repeats[:, :, -1]
    at_ends = (frames == extremes[0, :, :, None]) | (frames == extremes[1, :, :, None])
    crowded = _at_least(at_ends, least_pile(length) + 1)
    figures = (each.tolist() for each in (*powers, *extremes, zeros, holding, crowded))
    return list(
        map(
            Survey,
            frames,
            centred,
            moments,
            *figures,
            *runs_around(frames, places),
            *hum.measure(centred),
        )
    )


def _at_least(marks: Mask, least: float) -> Mask:
    """Which rows have so many marks."""
    return np.asarray(np.add.reduce(marks.view(np.uint8), 2, np.uint32) >= least)

"""Tests of a waveform's shape, which tell a blow from footsteps and from a failing sensor.

A swing is the samples in g less their channel's offset, as (n,) or as (channels, n).
"""

import numpy as np

from edge_agent.quality.waveform import together
from edge_agent.signals import Floats, Mask, Samples

SUDDEN_GROWTH = 3.0
"""Of a blow, over the motion before it. Traffic builds up more slowly, or in a rhythm."""
_STEP_S = (0.25, 0.8)
"""From a sprint to a slow walk."""
_RHYTHM_S = 1.5
"""About two steps of a slow walk."""
RHYTHM_KNOWN_S = _RHYTHM_S + _STEP_S[1]
"""The unbroken motion that ``is_rhythmic`` compares."""
_RHYTHMIC_CORRELATION = 0.8
_HIGHEST_FOOTFALL_HZ = 12.0
"""Harmonics above the fourth are too weak to drive a deck."""
_FADED = 0.5
"""Of the peak, within a second. A deck that people still drive loses less."""
_LASTING_SAMPLES = 5
"""An electrical spike has one to three."""
_NEAR_SAMPLES = 24
_RINGING_SHARE = 0.1
"""Of the peak. Even a heavily damped blow leaves several samples as large."""
_RINGING_SIGMAS = 4.5
"""Noise alone next to never gives several such samples close together."""


def ringing_floor(levels_g: Floats | float, backgrounds_g: Floats) -> Floats:
    """(channels,) the least swing that counts as ringing."""
    return np.maximum(levels_g / 4, _RINGING_SIGMAS * backgrounds_g)


def is_motion(swings: Floats, railed: Mask, limits: Floats, floors: Floats) -> bool:
    """Whether what passes the channels' limits is the structure moving, and not a fault."""
    over = np.abs(swings) >= limits[:, None]
    clipped = (over & railed).any(axis=1).sum()
    # A failing sensor steps to a new value and stays, or jumps to one value and back.
    pulses = [row for row in np.flatnonzero(over.any(axis=1)) if returns(swings[row], limits[row])]
    # A logger that fills a drop-out with one value does so on all its channels at once.
    wide = sum(
        over[row].sum() >= _LASTING_SAMPLES and np.ptp(swings[row, over[row]]) > 0 for row in pulses
    )
    return together(int(max(clipped, wide)), len(swings)) or any(
        rings(swings[row], floors[row]) for row in pulses
    )


def sizes_of_motion(swings: Floats, railed: Mask, level_g: float, floors: Floats) -> Floats:
    """The size of each swing, with 0 for spikes and filled drop-outs that pass the level."""
    raw = np.nan_to_num(np.abs(swings), posinf=0)
    sizes = raw.copy()
    overloaded = together(int(railed.any(axis=1).sum()), len(railed))
    for row, at_rail, floor in zip(sizes, railed, floors, strict=True):
        while row[peak := int(row.argmax())] >= level_g:
            near = _near(peak)
            clips = at_rail[peak] and (overloaded or at_rail[near].sum() >= _LASTING_SAMPLES)
            beside = (row[near] >= max(floor, _RINGING_SHARE * row[peak])) & (row[near] < row[peak])
            if clips or 1 + beside.sum() >= _LASTING_SAMPLES:
                break
            row[peak:][row[peak:] == row[peak]] = 0
    # If nothing is left, those samples are themselves what was taken for motion.
    return sizes if sizes.max() >= level_g else raw


def returns(swing: Floats, limit: float) -> bool:
    """Whether the signal passes the limit and afterwards comes back.

    One that starts over the limit must swing through zero, which a settling sensor does not.
    """
    first = int((np.abs(swing) >= limit).argmax())
    back = limit / 3 if first else -limit / 3
    return bool((swing[first:] * np.sign(swing[first]) <= back).any())


def rings(swing: Floats, least: float) -> bool:
    """Whether the peak has several samples beside it that are large and on the move."""
    sizes = np.nan_to_num(np.abs(swing[1:]))
    peak = int(sizes.argmax())
    lively = (sizes >= max(least, _RINGING_SHARE * sizes[peak])) & (swing[1:] != swing[:-1])
    return bool(lively[_near(peak)].sum() >= _LASTING_SAMPLES)


def is_rhythmic(row: Samples, rate_hz: float) -> bool:
    """Whether the row's end repeats what it did one footstep earlier, at any size."""
    length, least, most = (max(1, round(each * rate_hz)) for each in (_RHYTHM_S, *_STEP_S))
    padded = np.concatenate((np.zeros(length + most), _centred(row)))
    latest, earlier = padded[-length:], padded[-length - most : -least]
    energies = (latest @ latest) * np.correlate(earlier**2, np.ones(length))
    repeats = np.correlate(earlier, latest) > _RHYTHMIC_CORRELATION * np.sqrt(energies)
    return _is_slow(latest, rate_hz) and bool(repeats.any())


def may_be_footsteps(row: Samples, hop: int, rate_hz: float) -> bool:
    """Whether whole hops, too few to show a rhythm, are slow and neither leap nor die away."""
    centred = _centred(row)
    peaks = np.abs(centred).reshape(-1, hop).max(axis=1)
    leaps = (peaks[1:] >= SUDDEN_GROWTH * peaks[:-1]).any()
    return _is_slow(centred, rate_hz) and not leaps and bool(peaks[-1] >= _FADED * peaks.max())


def _near(peak: int) -> slice:
    return slice(max(0, peak - _NEAR_SAMPLES), peak + _NEAR_SAMPLES)


def _centred(row: Samples) -> Floats:
    return np.nan_to_num(row - np.nanmean(row), posinf=0, neginf=0).astype(float)


def _is_slow(centred: Floats, rate_hz: float) -> bool:
    # The slope's RMS over the signal's gives its mean angular frequency.
    return bool(np.diff(centred).std() * rate_hz < 2 * np.pi * _HIGHEST_FOOTFALL_HZ * centred.std())

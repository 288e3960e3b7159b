"""Each channel's offset and background vibration, from a thinned copy of the last minute."""

import math
from collections import deque

import numpy as np

from edge_agent.signals import Floats, Samples

_HOPS = 240
"""A minute."""
_SAMPLES_A_HOP = 6
"""Enough for a median at any sample rate."""
_ROUGH_SAMPLES = 30
"""An RMS from so few may be half of the true one."""
_MAD_TO_RMS = 1.4826
"""For Gaussian noise."""

Pieces = deque[tuple[int, Samples]]
"""Consecutive (channels, n) samples, each with the position of its end."""


class Background:
    """Positions are in raw samples from the first."""

    def __init__(self, hop: int) -> None:
        self.length = _HOPS * hop
        self._stride = max(1, hop // _SAMPLES_A_HOP)
        self._thinned: Pieces = deque()

    def add(self, samples: Samples, end: int, earliest_stop: int) -> None:
        """Keep the samples up to ``end``, and forget what no later ``before`` will need."""
        while self._thinned and self._thinned[0][0] * self._stride <= earliest_stop - self.length:
            self._thinned.popleft()
        thinned = samples[:, (samples.shape[1] - end) % self._stride :: self._stride].copy()
        self._thinned.append((math.ceil(end / self._stride), thinned))

    def before(self, stop: int, since_gap: Samples | None) -> tuple[Floats, Floats]:
        """Each channel's offset and RMS. ``since_gap`` shows whether a gap has moved its zero."""
        edges = (math.ceil(each / self._stride) for each in (max(0, stop - self.length), stop))
        offsets, rms = _offsets_and_rms(between(self._thinned, *edges))
        if since_gap is None:
            return offsets, rms
        # A blow swings about the old zero, and a sensor that was zeroed again lies beside it.
        new_offsets, new_rms = _offsets_and_rms(since_gap)
        moved = (np.abs(new_offsets - offsets) > new_rms) | np.isnan(offsets)
        return np.where(moved, new_offsets, offsets), np.where(moved, np.fmax(new_rms, rms), rms)

    def margin(self, stop: int) -> float:
        """A factor for the first seconds, in which the RMS is known only roughly."""
        return 1 + _ROUGH_SAMPLES * self._stride / stop


def between(pieces: Pieces, start: int, stop: int) -> Samples:
    """A copy of these samples, as far as the pieces hold them."""
    parts = (
        piece[:, max(0, start - end + piece.shape[1]) : max(0, stop - end + piece.shape[1])]
        for end, piece in pieces
        if end >= start
    )
    return np.concatenate(list(parts), axis=1)


def _offsets_and_rms(rows: Samples) -> tuple[Floats, Floats]:
    """By medians, which a quake's slow start does not move."""
    offsets = _medians(rows)
    return offsets, _MAD_TO_RMS * _medians(np.abs(rows - offsets[:, None].astype(np.float32)))


def _medians(rows: Samples) -> Floats:
    """Of each row's numbers; NaN where it has none."""
    middles = np.count_nonzero(~np.isnan(rows), axis=1) // 2
    medians: Floats = np.sort(rows, axis=1)[np.arange(len(rows)), middles].astype(float)
    return medians

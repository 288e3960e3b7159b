"""A buffer that is delivered again and again, whatever its length.

A working sensor never gives the same run of samples twice. Each frame is remembered by the runs
around its highest and its lowest sample, since those are found again wherever a later frame is
cut (as in winnowing: Schleimer, Wilkerson and Aiken 2003).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.quality.arrays import pack, unpack
from edge_agent.signals import Samples

_RUN = np.arange(-8, 24)
_LEAST_VALUES = 8
"""A run of fewer different values, as a coarse converter gives, may recur by chance."""
_FACTORS = np.cumprod(np.full(len(_RUN) // 2, 0x9E3779B97F4A7C15, np.uint64))
"""A run's fingerprint is a polynomial in its bits (Karp and Rabin 1987), modulo 2**64."""
_TIERS, _TIER_FRAMES = 14, 16
"""The last 32 frames are all remembered, the last 64 by every second one, and so on: 30 days."""
_SLOTS = _TIERS * _TIER_FRAMES

Fingerprints = NDArray[np.uint64]


def runs_around(
    frames: Samples, places: NDArray[np.intp], starts: NDArray[np.intp]
) -> tuple[Samples, Fingerprints]:
    """The runs (frames, channels, 2, n) at (2, frames, channels) places, and their fingerprints.

    ``starts`` are the rows' own places in the flattened ``frames``.
    """
    # A run that reaches over the end of its row goes on at the start, and is not found again.
    around = (places.transpose(1, 2, 0)[..., None] + _RUN) % frames.shape[2]
    runs = frames.take(around + starts[:, :, None, None])
    return runs, runs.view(np.uint64) @ _FACTORS


@dataclass
class SavedRepeats:
    fingerprints: str
    matched: int
    doubted_until: int


class Repeats:
    """Times are counted in frames."""

    def __init__(self, channels: int) -> None:
        self.frames = 0
        self._fingerprints = np.zeros((_SLOTS, channels, 2), np.uint64)
        self._seen: set[int] = set()
        """These, and some that have since been forgotten. It is quicker to look in."""
        self._matched = [0] * channels
        self._doubted_until = [0] * channels

    def check(self, runs: Samples, fingerprints: Fingerprints) -> list[bool]:
        """Which rows are part of a repeating buffer, by one frame's share of ``runs_around``."""
        self.frames = now = self.frames + 1
        listed = fingerprints.ravel().tolist()
        if not self._seen.isdisjoint(listed):
            matches = (self._fingerprints[:, :, None] == fingerprints[:, :, None]).any(axis=3)
            for row, side in np.argwhere(matches.any(axis=0)).tolist():
                if len(np.unique(runs[row, side])) >= _LEAST_VALUES:
                    slots = np.flatnonzero(matches[:, row, side]).tolist()
                    self._match(row, min(map(self._age, slots)))
        if (tier := (now & -now).bit_length() - 1) < _TIERS:
            slot = tier * _TIER_FRAMES + (now >> tier + 1) % _TIER_FRAMES
            self._fingerprints[slot] = fingerprints
            self._seen.update(listed)
            if len(self._seen) > 1.5 * self._fingerprints.size:
                self._seen = set(self._fingerprints.ravel().tolist())
        return [now < until for until in self._doubted_until]

    def _age(self, slot: int) -> int:
        """Of the frame that a slot holds."""
        tier, place = divmod(slot, _TIER_FRAMES)
        first = (2 * place + 1) << tier
        return (self.frames - 1 - first) % (2 * _TIER_FRAMES << tier) + 1

    def _match(self, row: int, age: int) -> None:
        """One match is a doubt. A second holds it for as long as the next can take to come."""
        now, wait = self.frames, 2 + age // 4
        again = self._matched[row] and now - self._matched[row] <= wait
        self._doubted_until[row] = max(self._doubted_until[row], now + (wait if again else 1))
        self._matched[row] = now

    def acquit(self, row: int) -> None:
        """It is doubted again only if it repeats again."""
        self._doubted_until[row] = 0

    def forget_sound(self) -> None:
        """Forget the channels that are not repeating now."""
        self._fingerprints[:, np.less_equal(self._doubted_until, self.frames)] = 0

    def save(self, row: int) -> SavedRepeats:
        fingerprints = pack(self._fingerprints[:, row], "<u8")
        return SavedRepeats(fingerprints, self._matched[row], self._doubted_until[row])

    def restore(self, row: int, saved: SavedRepeats) -> None:
        fingerprints = unpack(saved.fingerprints, "<u8")
        self._fingerprints[:, row] = fingerprints.reshape(-1, 2)
        self._seen.update(fingerprints.tolist())
        self._matched[row], self._doubted_until[row] = saved.matched, saved.doubted_until

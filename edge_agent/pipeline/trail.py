"""Keeps what led up to an alarm, so that the finding can be reproduced."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from edge_agent.checkpoints import SavedState
from edge_agent.detectors.contract import Finding
from edge_agent.messages import Alarm
from edge_agent.signals import Block, Channel, Layout, Window

T = TypeVar("T", Window, Block)

MAX_EVIDENCE_BYTES = 19_000_000
_LEG_LENGTH = 30
# The trail is always in memory, so it grows to the limit only for a window that needs it.
_USUAL_BYTES = 7_500_000


@dataclass(frozen=True)
class Evidence:
    """The input that decided an alarm: a detector's windows, or raw blocks."""

    alarm: Alarm
    detector: str
    """The name of the detector or of the sensor checks."""
    layout: Layout
    channels: tuple[Channel, ...]
    """The rows of the windows or blocks."""
    state_before: SavedState
    windows: tuple[Window, ...] = ()
    blocks: tuple[Block, ...] = ()
    history: tuple[tuple[float, Finding], ...] = ()
    """The detector's latest findings and their times, which reach further back than its windows."""


def size_bytes(item: Window | Block) -> int:
    readings = item.readings if isinstance(item, Block) else ()
    return item.samples.nbytes + sum(2 * each.values.nbytes for each in readings)


class Trail(Generic[T]):
    """The latest input of a detector, and its state before that.

    It is kept in two legs, so that the state is saved once a leg and not for every window.
    """

    def __init__(self, save: Callable[[], SavedState], *, kept: bool) -> None:
        """One that is not ``kept`` stays empty."""
        self._save, self._kept = save, kept
        self._legs: list[tuple[SavedState, list[T]]] = []

    def add(self, item: T) -> None:
        """Call before the detector sees ``item``."""
        if not self._kept:
            return
        size = size_bytes(item)
        room: int = _USUAL_BYTES // max(1, size) or int(size <= MAX_EVIDENCE_BYTES)
        if not self._legs or len(self._legs[-1][1]) >= min(_LEG_LENGTH, room // 2):
            self._legs = [*(self._legs[-1:] if room > 1 else ()), (self._save(), [])]
        if room:
            self._legs[-1][1].append(item)

    def clear(self) -> None:
        """The detector's state has been changed from outside."""
        self._legs = []

    def take(self) -> tuple[SavedState, tuple[T, ...]]:
        if not self._legs:
            return {}, ()
        return self._legs[0][0], tuple(item for _, items in self._legs for item in items)

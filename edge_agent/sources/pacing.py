"""Plays recorded or simulated blocks against the monotonic clock."""

import time
from collections.abc import Iterable, Iterator
from threading import Event

from edge_agent.signals import Block

# A window that ends inside a block waits for the rest of it.
_BLOCKS_PER_S = 50


def paced(blocks: Iterable[Block], speed: float, stop: Event) -> Iterator[Block]:
    """Yield ``blocks`` at ``speed`` times real time, or at once for 0. Gaps take no time."""
    due_s = time.monotonic()
    for block in blocks:
        length = block.samples.shape[1]
        step = max(1, round(block.sample_rate_hz * speed / _BLOCKS_PER_S) if speed else length)
        for start in range(0, length, step):
            part = block.part(start, min(start + step, length))
            if speed:
                due_s += part.duration_s / speed
            if stop.wait(max(0.0, due_s - time.monotonic())):
                return
            yield part

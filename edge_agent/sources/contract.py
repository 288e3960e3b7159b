"""What the service asks of a source."""

from collections.abc import Iterator
from threading import Event
from typing import Protocol

from edge_agent.signals import Block, Layout


class Source(Protocol):
    """Delivers raw blocks. Making one touches no device."""

    @property
    def layout(self) -> Layout: ...

    @property
    def trouble(self) -> str | None:
        """Why no data is coming, or what was lost, for an operator. Read from another thread."""

    def blocks(self, stop: Event) -> Iterator[Block]:
        """Yield blocks on one thread until the data ends, or soon after ``stop`` is set.

        A live source never ends and never raises for a device's fault: it sets ``trouble``,
        rebuilds, and marks the gap on its next block.
        """

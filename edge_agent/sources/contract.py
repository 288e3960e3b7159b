"""What the service asks of a source, and how a live one deals with faults."""

from collections.abc import Collection, Iterator
from threading import Event
from typing import Any, Protocol, runtime_checkable

from edge_agent.errors import UserError
from edge_agent.signals import Block, Layout


class Source(Protocol):
    """Delivers raw blocks. Making one touches no device."""

    @property
    def layout(self) -> Layout: ...

    @property
    def trouble(self) -> str | None:
        """Why data is missing, in whole or in part, for an operator. Read from another thread."""

    def blocks(self, stop: Event) -> Iterator[Block]:
        """Yield blocks on one thread until the data ends, or soon after ``stop`` is set.

        A live source never ends and never raises for a device's fault: it sets ``trouble``,
        rebuilds, and marks the gap on its next block.
        """


@runtime_checkable
class StoredSource(Protocol):
    """A live source whose data waits in files, and can be read again."""

    def resume(self, progress: dict[str, Any] | None) -> None:
        """Go on from what the pipeline has summarised. It is called before ``blocks``."""


class DeviceError(UserError):
    """A fault of a driver or device, as one line with its remedy."""

    def __init__(self, cause: str, parts: Collection[str] = (), wait_s: float = 0.0) -> None:
        super().__init__(cause)
        self.parts = parts
        """The boards or modules at fault, if the others could go on without them."""
        self.wait_s = wait_s
        """How long the driver must be left alone now."""


class Backoff:
    """Pauses between tries, which grow until the fault has mended."""

    def __init__(self, first_s: float = 0.5, longest_s: float = 30.0, factor: float = 2) -> None:
        self._next_s = self._first_s = first_s
        self.longest_s, self._factor = longest_s, factor

    def next_s(self) -> float:
        pause_s, self._next_s = self._next_s, min(self._factor * self._next_s, self.longest_s)
        return pause_s

    def reset(self) -> None:
        self._next_s = self._first_s

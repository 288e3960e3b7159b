"""What the outputs that work on a thread of their own have in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from edge_agent.control_room.fleet import STUCK_S, Fleet
from edge_agent.control_room.view import GatewayView

_STOPPING_S = 10
"""A stop waits no longer for the thread, which may be stuck in a library."""


class ThreadedOutput(ABC):
    """It runs while it is entered. Only a gateway's newest view waits for it, so it is bounded."""

    def __init__(self, fleet: Fleet, name: str) -> None:
        self._fleet = fleet
        self._waiting: dict[str, GatewayView] = {}
        self._lock = threading.Lock()
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._round_s = fleet.clock.monotonic()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def changed(self, views: Sequence[GatewayView] = ()) -> None:
        """With no views, it only wakes the thread."""
        with self._lock:
            self._waiting.update((view.key, view) for view in views)
            self._woken.set()

    def working(self) -> bool:
        return self._thread.is_alive() and self._fleet.clock.monotonic() - self._round_s < STUCK_S

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self.changed()
        self._thread.join(_STOPPING_S)

    @abstractmethod
    def _run(self) -> None:
        """Call ``_take`` again and again, until ``_stopping`` is set."""

    def _take(self, timeout_s: float) -> list[GatewayView]:
        """What has changed, with the worst alarms first. It is empty if nothing has."""
        self._round_s = self._fleet.clock.monotonic()
        self._woken.wait(timeout_s)
        with self._lock:
            self._woken.clear()
            views, self._waiting = self._waiting, {}
        return sorted(views.values(), key=lambda view: -view.severity)

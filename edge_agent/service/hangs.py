"""Turns work that never ends into an error, since a restart would meet the same saved state."""

import ctypes
import threading

from edge_agent.clock import Clock
from edge_agent.workers import Inbox, Worker

PATIENCE_S = 100
"""Just short of the unit's ``WatchdogSec``, so that it ends only what systemd was about to."""


class HangError(Exception):
    def __init__(self) -> None:
        super().__init__(f"it made no progress in {PATIENCE_S} s")


class HangBreaker(Worker[None]):
    """Raises ``HangError`` in a thread that stays too long inside ``with`` this.

    It counts its own turns, so a computer that was paused is not taken for a hang. A thread that
    is stuck in one call of a compiled library is left to the watchdog.
    """

    wait_s = 1.0

    def __init__(self, clock: Clock) -> None:
        super().__init__("hangs", clock, Inbox())
        self._watched: int | None = None
        self._turns = 0

    def __enter__(self) -> None:
        self._turns, self._watched = 0, threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._watched = None

    def end_turn(self) -> None:
        self._turns += 1
        if self._turns > PATIENCE_S and (thread := self._watched):
            self._turns = 0
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread), ctypes.py_object(HangError)
            )

"""How far the wall clock can be trusted, and how long the service was down."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from edge_agent.clock import Clock

ClockQuality = Literal["synchronised", "unsynchronised", "unknown"]

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_TIME_ERROR = 5
_libc = ctypes.CDLL(None)


def clock_quality() -> ClockQuality:
    """What the kernel says of its clock, whichever daemon sets it."""
    if sys.platform != "linux":
        return "unknown"
    # A zeroed ``struct timex`` asks without changing anything.
    answer = _libc.adjtimex(ctypes.create_string_buffer(512))
    if answer < 0:
        return "unknown"
    return "unsynchronised" if answer == _TIME_ERROR else "synchronised"


@cache
def _boot() -> str | None:
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else None


@dataclass(frozen=True)
class Instant:
    """A point in time that can be compared across restarts."""

    boot: str | None
    monotonic_s: float
    trusted_time_s: float | None

    @classmethod
    def now(cls, clock: Clock) -> "Instant":
        trusted = clock_quality() == "synchronised"
        return cls(_boot(), clock.monotonic(), clock.time() if trusted else None)

    def seconds_since(self, earlier: "Instant") -> float | None:
        """None if a reboot lies between and either wall clock is in doubt."""
        if self.boot is not None and self.boot == earlier.boot:
            seconds = self.monotonic_s - earlier.monotonic_s
        elif self.trusted_time_s is not None and earlier.trusted_time_s is not None:
            seconds = self.trusted_time_s - earlier.trusted_time_s
        else:
            return None
        return seconds if seconds >= 0 else None

"""Dates that are written as one number: how programs count them, and from when."""

import re
from typing import NamedTuple

import numpy as np

from edge_agent.recordings.dates import DAY_S
from edge_agent.signals import Floats


class Epoch(NamedTuple):
    """A way to count time. Its numbers for our own decades lie between ``low`` and ``high``."""

    low: float
    high: float
    scale: float
    """The seconds in its unit."""
    unix_zero: float = 0.0
    """Its number for the start of 1970."""
    local: bool = False
    """Whether programs count their wall clock's time in it, rather than UTC."""

    def unix_s(self, values: Floats) -> Floats:
        seconds = (values - self.unix_zero) * self.scale
        # A count of days is good to some microseconds.
        return np.round(seconds, 3) if self.scale == DAY_S else seconds


_EPOCHS = (
    Epoch(36_526, 73_000, DAY_S, 25_569, local=True),  # Spreadsheets
    Epoch(720_000, 767_000, DAY_S, 719_529, local=True),  # MATLAB's datenum
    Epoch(2_440_000, 2_488_000, DAY_S, 2_440_587.5),  # Julian days
    Epoch(3e9, 5e9, 1.0, 2_082_844_800),  # LabVIEW
    Epoch(1.2e17, 1.6e17, 1e-7, 116_444_736e9),  # Windows' FILETIME
    Epoch(6.3e17, 6.7e17, 1e-7, 621_355_968e9, local=True),  # .NET's ticks
    *(Epoch(6e8 / scale, 3e9 / scale, scale) for scale in (1.0, 1e-3, 1e-6, 1e-9)),  # Unix
)
_USUAL_STEPS_S = np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600])


def steps_like_days(values: Floats) -> bool:
    """Whether the steps are a usual interval in days, or as seconds would mean over 100 kHz."""
    steps = np.abs(np.diff(values))
    if not len(steps) or (values == np.round(values)).all():
        return False
    step = float(np.median(steps)) or float(steps.mean())
    return step < 1e-5 or bool(np.abs(step * DAY_S / _USUAL_STEPS_S - 1).min() < 2e-3)


def epoch_of(name: str, values: Floats, scale: float | None = None) -> Epoch | None:
    """How a column of times counts dates, if it does. ``scale`` is its unit, where it has one."""
    for epoch in _EPOCHS if len(values) else ():
        if not (epoch.low < values[0] < epoch.high and scale in (None, epoch.scale)):
            continue
        # Seconds since midnight or since a logger was switched on lie in the ranges of days too.
        if epoch.scale != DAY_S or scale or re.search("(?i)date|datum", name):
            return epoch
        if steps_like_days(values):
            return epoch
    return None

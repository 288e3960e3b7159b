"""A fall that happened while nobody watched, and that no thermometer explains.

With no temperature, the filter takes whatever level it finds after a long gap for the season, and
the test for a change has no onset to find. It may be summer, or damage, so health is not earned.
"""

from typing import Self

import numpy as np

from edge_agent.features.dlm.changes import QUEUE
from edge_agent.features.dlm.monitor import Monitor
from edge_agent.features.dlm.regression import Forecast
from edge_agent.features.dlm.scatter import ALWAYS
from edge_agent.features.dlm.stored import Array, Stored
from edge_agent.features.dlm.weather import DAY_S
from edge_agent.signals import Floats

UNWATCHED_S = 2 * DAY_S
"""Over a shorter gap the filter remembers enough to find a step."""
_SETTLING_WINDOWS = 3
"""As many as find a large step, so that one which comes later is the change test's."""


class Unwatched(Stored):
    """Lasts from the end of a gap until the series have been seen at their earlier level."""

    before: Array
    """(series,) How far below their healthy values they were when last watched."""
    level_windows: int = 0

    @classmethod
    def since(cls, monitor: Monitor) -> Self:
        """Call before the first forecast after the gap."""
        return cls(before=np.maximum(-monitor.regression.residuals, 0))

    @property
    def settled(self) -> bool:
        return self.level_windows >= _SETTLING_WINDOWS

    def weigh(self, monitor: Monitor, forecast: Forecast, values: Floats) -> float:
        """The largest fall in per cent that only unknown weather could explain; else 0."""
        # A series that this window lacks is where the filter expects it.
        falls = (
            forecast.healthy - np.where(np.isnan(values), forecast.expected, values) - self.before
        )
        spreads = np.sqrt(monitor.regression.scatter.variances[ALWAYS].sum(axis=0))
        far = (falls > np.maximum(3 * spreads, QUEUE)) & monitor.regression.blind
        self.level_windows = 0 if far.any() else self.level_windows + int(np.isfinite(values).any())
        return float(falls[far].max(initial=0))

"""Follows each sensor's health from frame to frame."""

import numpy as np

from edge_agent.detectors.contract import SavedState, SensorFault, SensorReport
from edge_agent.settings.sensors import SensorSettings
from edge_agent.signals import Block, Floats, Layout, Mask, Samples


def screen(samples: Samples, full_scale: Floats) -> Mask:
    """Which rows of (channels, n) are neither missing, flat nor clipped."""
    high, low = samples.max(axis=1), samples.min(axis=1)
    return (high > low) & (np.maximum(high, -low) < 0.999 * full_scale)


class SensorMonitor:
    """Names the sensors that are at fault."""

    def __init__(self, layout: Layout, sample_rate_hz: float, settings: SensorSettings) -> None:
        self._layout = layout
        self._full_scale = np.array([each.full_scale or np.inf for each in layout.channels])
        self._bad = np.zeros(len(layout.channels), int)

    def check(self, frame: Block) -> SensorReport:
        usable = screen(frame.samples, self._full_scale)
        self._bad = np.where(usable, 0, self._bad + 1)
        faults = []
        for index in np.flatnonzero(self._bad >= 4):
            spread = np.ptp(frame.samples[index])
            fault = "clipping" if spread > 0 else "flat" if spread == 0 else "missing"
            name = self._layout.names[index]
            faults.append(SensorFault(name, fault, f"{name}: {fault}"))
        return SensorReport(usable, np.ones(len(self._layout.temperatures), bool), tuple(faults))

    def save(self) -> SavedState:
        return {"bad": self._bad.tolist()}

    def restore(self, state: SavedState) -> None:
        if len(state.get("bad", ())) == len(self._bad):
            self._bad = np.array(state["bad"])

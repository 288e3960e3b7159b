"""A trigger for impacts and earthquakes, on raw samples."""

import numpy as np

from edge_agent.detectors.contract import Impact
from edge_agent.settings.sensors import ImpactSettings
from edge_agent.signals import Block, Layout, Window


class ImpactTrigger:
    def __init__(self, layout: Layout, sample_rate_hz: float, settings: ImpactSettings) -> None:
        self._layout, self._settings = layout, settings
        self._hold_s = 0.0

    def feed(self, block: Block) -> list[Impact]:
        self._hold_s -= block.duration_s
        size = np.abs(block.samples - block.samples.mean(axis=1, keepdims=True))
        peak = float(np.nan_to_num(size).max(initial=0))
        if not self._settings.enabled or self._hold_s > 0 or peak < self._settings.level_g:
            return []
        self._hold_s = self._settings.after_s
        waveform = Window(
            block.samples,
            block.sample_rate_hz,
            np.ones(len(size), bool),
            np.empty(0),
            block.time_s + block.duration_s,
            0.0,
        )
        text = f"impact of {peak:.2g} g"
        return [Impact(block.time_s, peak, "major", text, each) for each in (None, waveform)]

"""Checks that tell a failing sensor from a changing bridge."""

from edge_agent.detectors.quality.monitor import SensorMonitor
from edge_agent.detectors.quality.waveform import screen

__all__ = ["SensorMonitor", "screen"]

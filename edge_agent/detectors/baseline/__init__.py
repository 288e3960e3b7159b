"""What a healthy structure's modes do with temperature, and the detector that watches them."""

from edge_agent.detectors.baseline.detector import BaselineDetector
from edge_agent.detectors.baseline.file import Baseline, load_baseline, save_baseline
from edge_agent.detectors.baseline.learning import learn_baseline
from edge_agent.detectors.baseline.observation import Observation, modal_spec, observe

__all__ = [
    "Baseline",
    "BaselineDetector",
    "Observation",
    "learn_baseline",
    "load_baseline",
    "modal_spec",
    "observe",
    "save_baseline",
]

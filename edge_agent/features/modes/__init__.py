"""Modal identification from ambient vibration, and the matching of modes to tracks."""

from edge_agent.features.modes.identification import (
    USABLE_BAND,
    Identified,
    Mode,
    identify,
    shape_agreement,
)
from edge_agent.features.modes.ssi import Complexes

__all__ = ["USABLE_BAND", "Complexes", "Identified", "Mode", "identify", "shape_agreement"]

"""Settings of the simulator source."""

from typing import Literal

from edge_agent.settings.base import Section


class SimulatorSettings(Section):
    type: Literal["simulator"]

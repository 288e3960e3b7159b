"""Settings of the live sources."""

from typing import Literal

from edge_agent.settings.base import Section


class NiSettings(Section):
    type: Literal["ni"]


class MccSettings(Section):
    type: Literal["mcc"]

"""Settings of the sensor checks and the impact trigger."""

from edge_agent.settings.base import Section


class SensorSettings(Section):
    """The ``sensors`` section."""


class ImpactSettings(Section):
    """The ``impact`` section."""

    enabled: bool = True

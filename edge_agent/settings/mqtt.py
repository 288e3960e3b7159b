"""Settings of the broker connection."""

from edge_agent.settings.base import Section


class MqttSettings(Section):
    """The ``mqtt`` section."""

    host: str = "localhost"
    port: int | None = None
    topic_root: str | None = None
    assessments: bool = False

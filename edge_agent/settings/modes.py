"""Settings of modal identification and the baseline."""

from edge_agent.settings.base import Section


class ModeSettings(Section):
    """The ``modes`` section."""

    enabled: bool = True

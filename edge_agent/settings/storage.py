"""Settings of the state folder."""

from edge_agent.settings.base import Section


class StorageSettings(Section):
    """The ``storage`` section."""

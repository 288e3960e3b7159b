"""Settings of the classifier."""

from edge_agent.settings.base import Section


class ClassifierSettings(Section):
    """The ``classifier`` section."""

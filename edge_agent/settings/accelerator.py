"""Settings of the interpreter and the Edge TPU."""

from edge_agent.settings.base import Section


class AcceleratorSettings(Section):
    """The ``accelerator`` section."""

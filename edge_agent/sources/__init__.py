"""Where samples come from: a DAQ, recordings or a simulator."""

from edge_agent.errors import UserError
from edge_agent.recordings import Selection
from edge_agent.settings import Settings
from edge_agent.sources.contract import Source

__all__ = ["Source", "open_source"]


def open_source(settings: Settings, expected: Selection) -> Source:
    """The settings' source. ``expected`` names the channels that a model or baseline remembers."""
    source = settings.source
    if source is None:
        raise UserError("source: missing; add it to the settings as config.example.yaml shows")
    if source.type == "ni":
        from edge_agent.sources.ni import NiSource

        return NiSource(source)
    if source.type == "mcc":
        from edge_agent.sources.mcc import MccSource

        return MccSource(source)
    if source.type == "replay":
        from edge_agent.sources.replay import ReplaySource

        return ReplaySource(source, expected)
    from edge_agent.sources.simulator import SimulatorSource

    return SimulatorSource(source)

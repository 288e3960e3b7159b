"""Where samples come from: a DAQ, a bus of sensors, recordings or a simulator.

A driver's process imports this package, so it loads each source only when that is asked for.
"""

from typing import TYPE_CHECKING

from edge_agent.errors import UserError
from edge_agent.sources.contract import Source

if TYPE_CHECKING:
    from edge_agent.recordings import Selection
    from edge_agent.settings import SourceSettings

__all__ = ["Source", "open_source"]


def open_source(source: "SourceSettings", expected: "Selection") -> Source:
    """The source that one section describes. ``expected`` names what the detectors know."""
    if source.type == "custom":
        made: Source = source.use(source.settings)
        if made.layout.simulated == source.live:
            raise UserError(f"source.live: the layout of {source.use.__name__} says otherwise")
        return made
    if source.type == "folder":
        from edge_agent.sources.folder import FolderSource

        return FolderSource(source, expected)
    if source.type == "ni" or source.type == "mcc":
        from edge_agent.sources.daq import DaqSource

        return DaqSource(source, expected.quantities)
    if source.type == "iio":
        from edge_agent.sources.iio import IioSource

        return IioSource(source)
    if source.type == "modbus":
        from edge_agent.sources.modbus import ModbusSource

        return ModbusSource(source, expected.quantities)
    if source.type == "w1":
        from edge_agent.sources.w1 import W1Source

        return W1Source(source)
    if source.type == "replay":
        from edge_agent.sources.replay import ReplaySource

        return ReplaySource(source, expected)
    from edge_agent.sources.simulator import SimulatorSource

    return SimulatorSource(source)

"""The fleet page's rows, which every open page asks for five times a second."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from edge_agent.control_room.console.bridges import BridgeRow, bridge_of
from edge_agent.control_room.console.rendering import TEMPLATES
from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.gateway import Gateway
from edge_agent.control_room.view import GatewayView

_CHIPS = 3
_Site = tuple[str, bool]
"""Simulated gateways make another bridge than the live ones of their site."""


class Row(NamedTuple):
    bridge: BridgeRow
    rank: tuple[Any, ...]
    html: str


class FleetTable:
    """Only a bridge whose gateways' views have changed is looked at. Hold the fleet's lock."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.edition = 0
        """Goes up whenever a row changes."""
        self._seen: dict[str, GatewayView] = {}
        self._gateways: dict[_Site, list[Gateway]] = defaultdict(list)
        self._rows: dict[_Site, Row] = {}

    def update(self, views: Sequence[GatewayView]) -> None:
        changed = [view for view in views if self._seen.get(view.key) is not view]
        for view in changed:
            if view.key not in self._seen:
                gateways = self._gateways[view.site, view.simulated]
                insort(gateways, self._fleet.gateways[view.key], key=lambda each: each.name)
            self._seen[view.key] = view
        for site in {(view.site, view.simulated) for view in changed}:
            bridge, held = bridge_of(self._fleet, self._gateways[site]), self._rows.get(site)
            if held is None or held.bridge != bridge:
                html = TEMPLATES.get_template("row.html").render(bridge=bridge, most=_CHIPS)
                self._rows[site] = Row(bridge, bridge.rank(), html)
                self.edition += 1

    def rows(self) -> list[Row]:
        """The worst first."""
        return sorted(self._rows.values(), key=lambda row: row.rank)

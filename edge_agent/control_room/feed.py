"""Keeps each gateway's view as the outputs have it, and tells them what has changed."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from edge_agent.clock import Clock
from edge_agent.control_room.gateway import Gateway, ShownCondition
from edge_agent.control_room.view import GatewayView, Output


class _Told(NamedTuple):
    view: GatewayView
    expiry_s: float
    """When its state or one of its readings runs out."""
    live: bool


class Feed:
    """The caller holds the fleet's lock."""

    def __init__(self, clock: Clock, condition: Callable[[Gateway], ShownCondition]) -> None:
        self._clock, self._condition = clock, condition
        self.outputs: list[Output] = []
        self.urgent = False
        """The outputs are to be told at once, and not at the next tick."""
        self._untold: dict[str, Gateway] = {}
        self._told: dict[str, _Told] = {}

    def touch(self, gateway: Gateway) -> None:
        """Note that it may have changed. A new condition is urgent."""
        self._untold[gateway.key] = gateway
        told = self._told.get(gateway.key)
        self.urgent = self.urgent or told is None or told.view.condition != self._condition(gateway)

    def view(self, gateway: Gateway) -> GatewayView:
        return GatewayView.of(gateway, self._condition(gateway), self._clock.monotonic())

    def views(self, gateways: Iterable[Gateway]) -> list[GatewayView]:
        """As of now. One that has not changed is the same object as before."""
        now_s = self._clock.monotonic()
        return [self.standing(each, now_s) or self.view(each) for each in gateways]

    def standing(self, gateway: Gateway, now_s: float) -> GatewayView | None:
        """The view that the outputs have, if it still holds."""
        if gateway.key in self._untold:
            return None
        view, expiry_s, live = self._told[gateway.key]
        if now_s >= expiry_s or view.unsettled:
            return None
        return view if live or view.condition == self._condition(gateway) else None

    def attach(self, output: Output) -> None:
        self.outputs.append(output)
        output.changed([told.view for told in self._told.values()])

    def tell(self) -> None:
        views, now_s, self.urgent = [], self._clock.monotonic(), False
        for key, gateway in self._untold.items():
            view, told = self.view(gateway), self._told.get(key)
            valid_until_s = gateway.valid_until_s if view.live else None
            expiry_s = min(gateway.readings.next_expiry_s(now_s), valid_until_s or math.inf)
            self._told[key] = _Told(view, expiry_s, view.live)
            if told is None or told.view != view:
                views.append(view)
        self._untold.clear()
        if views:
            for output in self.outputs:
                output.changed(views)

"""Raises the console's alarms for a gateway that has fallen silent, and for a lost broker."""

from edge_agent.control_room.gateway import Gateway, ShownCondition
from edge_agent.control_room.own_alarms import OwnAlarms
from edge_agent.messages import Alarm

RECONNECT_S = 150.0
"""Gateways try again every two minutes at the least, so all are back this long after the broker."""


class SilenceWatch:
    """``linked_for_s`` is how long the console has had its broker; None while it has none."""

    def __init__(self, own: OwnAlarms, after_s: float) -> None:
        self._own, self._after_s = own, after_s
        self._settled_s = min(after_s, RECONNECT_S)

    def watch_broker(self, console: Gateway, linked_for_s: float | None, why: str | None) -> None:
        """A broker that keeps dropping the console counts as lost, as nothing settles on it."""
        if linked_for_s is None:
            if (silent_s := self._silent_s(console)) >= self._after_s:
                self._own.present(
                    console,
                    "broker",
                    f"The console has lost its broker, so no alarm can arrive ({why}).",
                    "Check the broker and the network. Gateways keep their alarms meanwhile.",
                    silent_s,
                )
        elif linked_for_s >= self._settled_s or self._own.held(console, "broker"):
            console.silent_since_s = None
            self._own.absent(console, "broker")

    def watch(
        self, gateway: Gateway, condition: ShownCondition, linked_for_s: float | None
    ) -> bool:
        """Whether the gateway has to be saved again. With no broker, no gateway is to blame."""
        before_s = gateway.silent_since_s
        if condition.link == "live":
            gateway.silent_since_s = None
            self._own.absent(gateway, "offline")
        elif condition.link != "unconfirmed" and linked_for_s is not None:
            silent_s = self._silent_s(gateway)
            if silent_s >= self._after_s and linked_for_s >= self._settled_s:
                self._own.present(
                    gateway,
                    "offline",
                    f"The gateway is {condition.link}, so nothing is known of the bridge.",
                    "Check the gateway's power and its data link.",
                    silent_s,
                )
        return gateway.silent_since_s != before_s

    def _silent_s(self, gateway: Gateway) -> float:
        now_s = self._own.steady_s()
        # A start in the future was saved under a wall clock that has since been set back.
        if gateway.silent_since_s is None or gateway.silent_since_s > now_s:
            gateway.silent_since_s = now_s
        return now_s - gateway.silent_since_s


def restart_delay(gateway: Gateway, reset: Alarm) -> None:
    """After its reset, a silence that goes on takes the whole delay to be raised again."""
    if reset.channel in ("offline", "broker"):
        gateway.silent_since_s = None

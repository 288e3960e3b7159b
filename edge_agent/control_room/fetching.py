"""Fetches what the console has not heard: messages in gaps, and retained ones."""

from collections.abc import Iterable

from edge_agent.control_room.commands import outgoing
from edge_agent.control_room.gateway import Gateway
from edge_agent.messages import LATCHING, topic_level
from edge_agent.uplink.connection import Link

RESENT_PER_S = 600
"""Over the whole fleet; under the 1,000 messages that Mosquitto queues for a client by default."""
TOPICS_AT_ONCE = 24
"""With the console's lasting filters, this stays within AWS's 50 for a connection."""


class Resends:
    """Asks gateways for the messages that the console lacks."""

    def __init__(self) -> None:
        self._with_gaps: dict[str, Gateway] = {}

    def check(self, gateway: Gateway) -> None:
        """Note that it may lack messages."""
        self._with_gaps[gateway.key] = gateway

    def step(self, link: Link, now_s: float) -> None:
        """Called every second."""
        budget = RESENT_PER_S
        for key, gateway in list(self._with_gaps.items()):
            if budget <= 0:
                return
            if wanted := gateway.next_request(now_s):
                first, last = wanted
                budget -= last - first + 2
                fields = {"action": "resend", "by": "console", "first_seq": first, "last_seq": last}
                link.publish(outgoing(gateway, **fields))
            elif not (gateway.reachable and (gateway.lacking() or gateway.stream.asking.asked)):
                del self._with_gaps[key]


class RetainedLookup:
    """Subscribes for a moment to each gateway's exact topics, once for each connection.

    Some brokers, such as AWS IoT Core, send no retained message to a wildcard filter.
    """

    def __init__(self) -> None:
        self._needed = True
        self._done: set[str] = set()
        self._waiting: list[str] = []
        self._subscribed: list[str] = []

    def heard_retained(self) -> None:
        """Before any look-up, that shows that this broker needs none."""
        self._needed = self._needed and bool(self._done)

    def step(self, link: Link, gateways: Iterable[Gateway]) -> None:
        """Called every second, which is the time that the broker has to answer."""
        if not self._needed:
            return
        if self._subscribed:
            link.unsubscribe(self._subscribed)
        # A gateway that is there resends what was missed, so the silent ones go first.
        wanted = [gateway for gateway in gateways if gateway.key not in self._done]
        for gateway in sorted(wanted, key=lambda each: each.reachable):
            if len(self._waiting) >= TOPICS_AT_ONCE:
                break
            self._done.add(gateway.key)
            self._waiting += _topics(gateway)
        self._subscribed = self._waiting[:TOPICS_AT_ONCE]
        del self._waiting[:TOPICS_AT_ONCE]
        if self._subscribed:
            link.subscribe(self._subscribed)


def _topics(gateway: Gateway) -> list[str]:
    names = sorted({*LATCHING, *gateway.stream.alarms})
    kinds = ["status", "state", *(f"alarm/{topic_level(name)}" for name in names)]
    kinds += ["baseline", "structure"]
    return [f"{gateway.prefix}/{kind}" for kind in kinds]

"""The console's connection to its broker, and the thread that keeps the fleet view up to date."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Queue

import structlog

from edge_agent.control_room.fleet import Fleet
from edge_agent.settings.mqtt import MqttSettings
from edge_agent.uplink.connection import Connection, Disconnected, Event

log = structlog.get_logger()

KEEPALIVE_S = 5
"""A broker that has gone silent is noticed within twice this."""
_GATHER_S = 0.02
"""Outputs are told at most this often, so that a flood costs one commit for many alarms."""
_MOST_WAITING = 2000
"""Past this many events, the connection waits and the broker holds the rest."""
_KINDS = ("alarm/+", "state", "status", "baseline", "structure", "summary", "change", "reply")


@contextmanager
def listening(fleet: Fleet, settings: MqttSettings) -> Iterator[None]:
    arrived, stopping = Queue[Event](_MOST_WAITING), threading.Event()

    def arrive(event: Event) -> None:
        arrived.put(event)
        fleet.wake.set()

    def run() -> None:
        try:
            while not stopping.wait(_GATHER_S):
                _keep_up(fleet, arrived)
        except Exception:
            log.exception("the console has stopped hearing gateways")
            # Or the outputs would go on showing every bridge as it last was.
            fleet.handle(Disconnected("the console has stopped hearing gateways; restart it"))
            fleet.tell()

    connection = Connection(
        settings.model_copy(update={"keepalive_s": min(settings.keepalive_s, KEEPALIVE_S)}),
        f"edge-console-{secrets.token_hex(4)}",
        arrive,
        # No lasting session: what a broker had queued would pass for live. Gaps are resent.
        topics=[f"{root}/+/+/{kind}" for kind in _KINDS for root in fleet.roots],
    )
    thread = threading.Thread(target=run, name="fleet", daemon=True)
    thread.start()
    connection.start()
    try:
        yield
    finally:
        connection.close()
        fleet.commands.fail_all("The console was stopped before the gateway answered.")
        stopping.set()
        fleet.wake.set()
        thread.join()
        fleet.save()


def _keep_up(fleet: Fleet, arrived: Queue[Event]) -> None:
    """It takes the lock once for all that has arrived, so no reader makes it fall behind."""
    fleet.wake.wait(fleet.ticked_s + 1 - fleet.clock.monotonic())
    fleet.wake.clear()
    with fleet.lock:
        for _ in range(arrived.qsize()):
            try:
                fleet.handle(arrived.get())
            except Exception:
                log.exception("a message could not be handled")
        if fleet.clock.monotonic() >= fleet.ticked_s + 1:
            fleet.tick()
        elif fleet.feed.urgent:
            fleet.tell()

"""A Sparkplug B 3.0 edge node whose devices are the gateways.

It follows chapters 4 to 6 of the Eclipse Sparkplug Specification 3.0.0. A gateway that is not
live is a dead device, whose values a host application must take for stale.
"""

import json
import threading
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any

import structlog

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.outputs.points import Point, points
from edge_agent.control_room.outputs.threaded import ThreadedOutput
from edge_agent.control_room.settings import SparkplugSettings
from edge_agent.control_room.view import CONSOLE, GatewayView
from edge_agent.errors import needs_extra
from edge_agent.messages import topic_level
from edge_agent.settings.mqtt import MqttSettings
from edge_agent.uplink.connection import (
    Answered,
    Connected,
    Connection,
    Disconnected,
    Event,
    Link,
    Outgoing,
    Received,
)

with needs_extra("console", "Sparkplug B"):
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

log = structlog.get_logger()

REBIRTH = "Node Control/Rebirth"
KEEPALIVE_S = 5
"""The broker announces a frozen console's death within one and a half times this."""
_DATATYPES = {int: (4, "long_value"), float: (10, "double_value")}
_DATATYPES |= {bool: (11, "boolean_value"), str: (12, "string_value")}
_STRING = _DATATYPES[str][0]
# Those fields of the specification's sparkplug_b.proto that are used here; * marks a repeated one.
_SCHEMA = {
    "PropertyValue": {1: "uint32 type", 8: "string string_value"},
    "PropertySet": {1: "*string keys", 2: "*PropertyValue values"},
    "Metric": {
        1: "string name",
        3: "uint64 timestamp",
        4: "uint32 datatype",
        7: "bool is_null",
        9: "PropertySet properties",
        11: "uint64 long_value",
        13: "double double_value",
        14: "bool boolean_value",
        15: "string string_value",
    },
    "Payload": {1: "uint64 timestamp", 2: "*Metric metrics", 3: "uint64 seq"},
}


def _payload_type() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto", syntax="proto2")
    for name, fields in _SCHEMA.items():
        described = file.message_type.add(name=name)
        for number, text in fields.items():
            kind, field_name = text.removeprefix("*").split()
            field = described.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if text[0] == "*" else field.LABEL_OPTIONAL
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_type()


def encode(values: Iterable[Point], now_s: float, seq: int | None, *, birth: bool = False) -> bytes:
    payload = Payload(timestamp=round(1000 * now_s), seq=seq)
    for point in values:
        datatype, field = _DATATYPES[float if point.value is None else type(point.value)]
        # A host drops a value that seems older than the birth, and a gateway's clock may be behind.
        metric = payload.metrics.add(
            name=point.name,
            timestamp=payload.timestamp,
            datatype=datatype,
            **({"is_null": True} if point.value is None else {field: point.value}),
        )
        if birth and point.unit:
            metric.properties.keys.append("engUnit")
            metric.properties.values.add(type=_STRING, string_value=point.unit)
    return bytes(payload.SerializeToString())


def device_id(view: GatewayView) -> str:
    """``SITE:GATEWAY``. Any other root than ``shm`` goes first, and no two gateways share one."""
    levels = [view.site, view.name] if view.root == "shm" else [view.root, view.site, view.name]
    name = ":".join(topic_level(level).replace(":", "%3A") for level in levels)
    return f"{name}%simulated" if view.key.endswith("#simulated") else name


class EdgeNode(ThreadedOutput):
    """One thread does all the publishing, which keeps the sequence numbers in order."""

    def __init__(self, fleet: Fleet, settings: SparkplugSettings, mqtt: MqttSettings) -> None:
        super().__init__(fleet, "sparkplug")
        self._settings = settings
        # The console's own connection has the client id, if the settings name one.
        mqtt = settings.mqtt or mqtt.model_copy(update={"client_id": None})
        self._mqtt = mqtt.model_copy(update={"keepalive_s": min(mqtt.keepalive_s, KEEPALIVE_S)})
        self._events: SimpleQueue[tuple[Connection, Event]] = SimpleQueue()
        self._views: dict[str, GatewayView] = {}
        self._sent: dict[str, GatewayView] = {}
        """What the host has of the node and of each device that is alive."""
        self._link: Link | None = None
        self._born, self._seq, self._bd_seq = False, 0, 0
        self._host_online, self._host_ms = settings.primary_host is None, -1.0
        self._death_answered = threading.Event()
        self._connection = self._new_connection()

    def _topic(self, kind: str, *device: str) -> str:
        return "/".join(["spBv1.0", self._settings.group, kind, self._settings.node, *device])

    def _new_connection(self) -> Connection:
        bd_seq_due = False

        def will() -> Outgoing:
            nonlocal bd_seq_due
            bd_seq, bd_seq_due = (self._bd_seq + bd_seq_due) % 256, False
            self._bd_seq = bd_seq
            return self._death()

        def on_event(event: Event) -> None:
            nonlocal bd_seq_due
            if isinstance(event, Answered):
                if event.message.qos:
                    self._death_answered.set()
                return
            bd_seq_due |= isinstance(event, Connected)
            self._events.put((connection, event))
            self.changed()

        host = self._settings.primary_host
        topics = [self._topic("NCMD"), *([f"spBv1.0/STATE/{host}"] if host else [])]
        name = f"edge-sparkplug-{self._settings.group}-{self._settings.node}"
        connection = Connection(self._mqtt, name, on_event, topics=topics, will=will)
        return connection

    def _death(self) -> Outgoing:
        payload = encode([Point("bdSeq", self._bd_seq)], self._fleet.clock.time(), None)
        return Outgoing(self._topic("NDEATH"), payload)

    def _run(self) -> None:
        self._connection.start()
        try:
            while not self._stopping.is_set():
                views = self._take(1)
                self._views.update((view.key, view) for view in views)
                while not self._events.empty():
                    connection, event = self._events.get()
                    if connection is self._connection:
                        self._handle(event)
                if self._born:
                    for view in views:
                        self._update(view)
                elif self._link and self._host_online and CONSOLE in self._views:
                    self._births()
        finally:
            self._leave()

    def _leave(self) -> None:
        """A deliberate end is announced first. The will follows, in case that did not arrive."""
        if self._link:
            self._death_answered.clear()
            self._link.publish(self._death())
            self._death_answered.wait(1)
        self._connection.close(with_will=not self._death_answered.is_set())

    def _handle(self, event: Event) -> None:
        match event:
            case Connected(link, refused):
                self._link, self._born = link, False
                self._trouble(f"the broker will not deliver {refused[0]}" if refused else "")
            case Disconnected(reason):
                self._link, self._born = None, False
                self._host_online = self._settings.primary_host is None
                self._trouble(reason)
            case Received(topic, payload, retained):
                try:
                    if topic.startswith("spBv1.0/STATE/"):
                        self._hear_host(json.loads(payload))
                    elif not retained:
                        asked = Payload.FromString(payload).metrics
                        self._born &= not any(m.name == REBIRTH and m.boolean_value for m in asked)
                except (message.DecodeError, ValueError, LookupError, TypeError, RecursionError):
                    log.debug("a malformed Sparkplug message was ignored", topic=topic)

    def _hear_host(self, state: dict[str, Any]) -> None:
        online, time_ms = state["online"] is True, state["timestamp"] + 0
        if time_ms < self._host_ms:
            return
        self._host_online, self._host_ms = online, time_ms
        if self._born and not online:
            self._leave()
            self._link, self._born, self._bd_seq = None, False, (self._bd_seq + 1) % 256
            self._connection = self._new_connection()
            self._connection.start()

    def _trouble(self, reason: str) -> None:
        self._fleet.report("sparkplug", reason and f"Sparkplug B is not working: {reason}.")

    def _publish(self, kind: str, values: Iterable[Point], *device: str) -> None:
        assert self._link is not None
        payload = encode(values, self._fleet.clock.time(), self._seq, birth="BIRTH" in kind)
        self._link.publish(Outgoing(self._topic(kind, *device), payload, qos=0))
        self._seq = (self._seq + 1) % 256

    def _births(self) -> None:
        own = self._views[CONSOLE]
        self._born, self._seq, self._sent = True, 0, {CONSOLE: own}
        self._publish("NBIRTH", [Point("bdSeq", self._bd_seq), Point(REBIRTH, False), *points(own)])
        for view in sorted(self._views.values(), key=lambda each: -each.severity):
            self._update(view)

    def _update(self, view: GatewayView) -> None:
        values, before = list(points(view)), self._sent.get(view.key)
        sent = {point.name: point for point in points(before)} if before else {}
        changed = [point for point in values if point != sent.get(point.name)]
        self._sent[view.key] = view
        if view.key == CONSOLE:
            if changed:
                self._publish("NDATA", changed)
            return
        device = device_id(view)
        # Data may only name what a birth has declared, and a dead device may send none.
        if any(point.name not in sent for point in changed):
            self._publish("DBIRTH", values, device)
        elif changed:
            self._publish("DDATA", changed, device)
        if not view.live:
            self._publish("DDEATH", (), device)
            del self._sent[view.key]

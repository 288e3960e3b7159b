"""A connection to the broker that keeps coming back.

Every paho call is made on one thread, and each attempt gets a new client. That rules out paho's
races and deadlocks, and its habit of sending an old connection's messages on the next one.
"""

import contextlib
import random
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge_agent.settings.mqtt import MqttSettings
from edge_agent.uplink.client import explain, make_client

TOO_LARGE = "larger than the broker accepts"
TAKEN_OVER = "another client connected under the same name; give each its own"
_MOST_IN_FLIGHT = 100
_SLOWEST_BYTES_PER_S = 2000
_SESSION_S = 30 * 86400
_SETTLED_S = 10
_FILTERS_PER_REQUEST = 8
"""AWS IoT Core hangs up on more."""
_OPTIONAL_TRIES = 3


class Outgoing(NamedTuple):
    """A message to publish."""

    topic: str
    payload: bytes
    retain: bool = False
    token: Any = None
    """Comes back in ``Answered``."""
    qos: int = 1
    """At 0, it counts as answered once it has been written."""


@dataclass(frozen=True)
class Connected:
    """The broker has accepted the connection and answered the subscriptions."""

    link: "Link"
    refused_topics: tuple[str, ...] = ()


@dataclass(frozen=True)
class Disconnected:
    """An attempt failed or a connection ended. What had no answer yet is the caller's to resend."""

    reason: str
    hung_up: bool = False
    """The broker closed it or answered nonsense, rather than fell silent."""


@dataclass(frozen=True)
class Answered:
    """The broker's answer to a message."""

    message: Outgoing
    refusal: str | None = None


@dataclass(frozen=True)
class Received:
    """A message from a subscription. The broker is told that it arrived once it is handled."""

    topic: str
    payload: bytes
    retained: bool


Event = Connected | Disconnected | Answered | Received


class _EndedError(Exception):
    """The broker ended or refused the connection."""


def _in_requests(topics: Sequence[str]) -> list[Sequence[str]]:
    step = _FILTERS_PER_REQUEST
    return [topics[start : start + step] for start in range(0, len(topics), step)]


class Link:
    """One connection's way out. What is asked of it after it has ended goes nowhere.

    Its methods never wait, and may be called from any thread.
    """

    def __init__(self) -> None:
        self.waiting: deque[Outgoing] = deque()
        self.changes: deque[tuple[bool, Sequence[str]]] = deque()
        """Filters to subscribe to if True, and otherwise to unsubscribe from."""
        self.bell, self._button = socket.socketpair()
        self._button.setblocking(False)

    def publish(self, *messages: Outgoing) -> None:
        self.waiting.extend(messages)
        with contextlib.suppress(OSError):
            self._button.send(b".")

    def subscribe(self, topics: Sequence[str]) -> None:
        """Under MQTT 5, this client's own messages on these topics do not come back."""
        self.changes.extend((True, each) for each in _in_requests(topics))
        self.publish()

    def unsubscribe(self, topics: Sequence[str]) -> None:
        self.changes.extend((False, each) for each in _in_requests(topics))
        self.publish()

    def close(self) -> None:
        self._button.close()
        self.bell.close()


class Connection:
    """Connects in the background, with back-off, and tells ``on_event`` on its own thread.

    What the broker retains of ``optional_topics`` is received before ``Connected``. They are left
    out once it has hung up on them three times in a row, as some do on what an ACL denies.
    With ``lasting`` the broker keeps the subscriptions' messages while this client is away.
    With ``retain_as_published`` a message counts as retained even when it arrives live (MQTT 5).
    With ``check_files`` an unusable certificate or password is a ``UserError`` at once.
    """

    def __init__(
        self,
        settings: MqttSettings,
        client_id: str,
        on_event: Callable[[Event], None],
        *,
        topics: Sequence[str] = (),
        optional_topics: Sequence[str] = (),
        will: Callable[[], Outgoing] | None = None,
        lasting: bool = False,
        retain_as_published: bool = False,
        max_packet_bytes: int = 1_000_000,
        check_files: bool = True,
    ) -> None:
        if check_files:
            make_client(settings, client_id)
        self.settings, self.client_id, self.on_event = settings, client_id, on_event
        self.topics, self.will, self.lasting = tuple(topics), will, lasting
        self.optional_topics, self.optional_tries = tuple(optional_topics), _OPTIONAL_TRIES
        self.retain_as_published, self.max_packet_bytes = retain_as_published, max_packet_bytes
        self.link: Link | None = None
        """None while there is no connection."""
        self.closing = threading.Event()
        self.with_will = False
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, *, with_will: bool = False) -> None:
        """Disconnect. The will is also sent if the broker has left anything unanswered."""
        self.with_will = self.with_will or with_will
        self.closing.set()
        if link := self.link:
            link.publish()
        if self._thread.is_alive():
            # An attempt that is stuck in DNS or a handshake is left to end by itself.
            self._thread.join(2 if link else 0.3)

    def _run(self) -> None:
        delay_s = 0.0
        while not self.closing.wait(delay_s * random.uniform(0.7, 1)):
            started_s, attempt = time.monotonic(), _Attempt(self)
            # A failed handshake costs kilobytes of a metered link; an unreachable host, little.
            longest_s, hung_up = 120, False
            try:
                attempt.run()
                return
            except _EndedError as error:
                reason, hung_up = str(error), True
                self.optional_tries -= attempt.asking_optional
            except Exception as error:  # noqa: BLE001 - whatever broke, the uplink must go on
                reason, hung_up = explain(error, self.settings), not isinstance(error, OSError)
                if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
                    longest_s = 10
            finally:
                self.link = None
                attempt.end()
            if attempt.accepted and time.monotonic() - started_s > _SETTLED_S:
                # If a twin has evicted this client, it gets the time to say what it has found.
                delay_s = 2.0 if hung_up and not self.settings.loopback else 0.0
            delay_s = min(max(2 * delay_s, 0.1), 1 if self.settings.loopback else longest_s)
            host, port = self.settings.address
            if not self.closing.is_set():
                self.on_event(Disconnected(f"broker {host}:{port}: {reason}", hung_up))


class _Attempt:
    """One client, from connecting until the connection ends."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._settings = connection, connection.settings
        self._socket: Any = None
        self._in_flight: dict[int, Outgoing] = {}
        self._window = _MOST_IN_FLIGHT
        self._largest_bytes = 2**28
        self._progress_s = 0.0
        self._ended: str | None = None
        self.accepted = False
        optional = connection.optional_topics if connection.optional_tries else ()
        self._refused = [] if optional else list(connection.optional_topics)
        self._requests = deque(_in_requests(optional) + _in_requests(connection.topics))

    @property
    def asking_optional(self) -> bool:
        optional = self._connection.optional_topics
        return self.accepted and bool(self._requests) and self._requests[0][0] in optional

    def run(self) -> None:
        """Return once the connection is asked to close; raise if it ends otherwise."""
        self._link = Link()
        with contextlib.closing(self._link), selectors.DefaultSelector() as selector:
            client = self._connect()
            selector.register(self._link.bell, selectors.EVENT_READ)
            selector.register(self._socket, selectors.EVENT_READ)
            while not self._connection.closing.is_set():
                self._send(client)
                writing = selectors.EVENT_WRITE if client.want_write() else 0
                self._check()
                selector.modify(self._socket, selectors.EVENT_READ | writing)
                # TLS may hold bytes that it has already taken from the socket.
                buffered = self._settings.uses_tls and self._socket.pending()
                more = buffered or (self._link.waiting and len(self._in_flight) < self._window)
                ready = selector.select(0 if more else min(1, self._settings.keepalive_s / 20))
                if any(key.fileobj is self._link.bell for key, _ in ready):
                    self._link.bell.recv(4096)
                client.loop_read()
                client.loop_misc()
        if not (self._connection.with_will or self._in_flight or self._link.waiting):
            client.disconnect()
            client.loop_write()

    def end(self) -> None:
        if self._socket is not None:
            self._socket.close()

    def _connect(self) -> mqtt.Client:
        connection, settings = self._connection, self._settings
        client = make_client(settings, connection.client_id, lasting=connection.lasting)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_publish, client.on_message = self._on_publish, self._on_message
        client.on_disconnect = self._on_disconnect
        # With this callback set, paho leaves all writing to ``_send``.
        client.on_socket_register_write = lambda *_: None
        client.max_inflight_messages = 0
        client.connect_timeout = min(settings.keepalive_s, 10)
        if connection.will:
            will = connection.will()
            client.will_set(will.topic, will.payload, qos=1, retain=will.retain)
        if settings.protocol == "5":
            asked = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            asked.MaximumPacketSize = connection.max_packet_bytes
            # Otherwise Mosquitto sends 20 at a time, and drops what overflows its queue meanwhile.
            asked.ReceiveMaximum = 65535
            asked.SessionExpiryInterval = _SESSION_S if connection.lasting else 0
            clean = not connection.lasting
            client.connect(
                *settings.address, settings.keepalive_s, clean_start=clean, properties=asked
            )
        else:
            client.connect(*settings.address, settings.keepalive_s)
        self._socket = client.socket()
        self._progress_s = time.monotonic()
        return client

    def _send(self, client: mqtt.Client) -> None:
        while self._link.changes:
            wanted, topics = self._link.changes.popleft()
            if wanted:
                self._subscribe(client, topics, SubscribeOptions(1, noLocal=True))
            else:
                client.unsubscribe(list(topics))
        while self._link.waiting and len(self._in_flight) < self._window:
            message = self._link.waiting.popleft()
            # A broker hangs up on an oversized message, which would block all behind it.
            if len(message.topic.encode()) + len(message.payload) + 10 > self._largest_bytes:
                self._connection.on_event(Answered(message, TOO_LARGE))
                continue
            if not self._in_flight:
                self._progress_s = time.monotonic()
            sent = client.publish(message.topic, message.payload, message.qos, message.retain)
            self._in_flight[sent.mid] = message
        client.loop_write()

    def _check(self) -> None:
        """Only answers show that a link works; a dead one can stay open for hours."""
        if self._ended is not None:
            raise _EndedError(self._ended)
        oldest = next(iter(self._in_flight.values()), None)
        if oldest or self._connection.link is None:
            allowed_s = self._settings.keepalive_s + (
                len(oldest.payload) / _SLOWEST_BYTES_PER_S if oldest else 0
            )
            if time.monotonic() - self._progress_s > allowed_s:
                raise TimeoutError(f"no answer in {allowed_s:.0f} s")

    def _on_connect(
        self, client: mqtt.Client, _data: Any, _flags: Any, reason: ReasonCode, granted: Any
    ) -> None:
        if reason.is_failure:
            old = reason == "Unsupported protocol version"
            fix = "set mqtt.protocol" if old else "check mqtt.username, the password and its ACL"
            self._ended = f"it refused the connection ({reason}); {fix}"
            return
        self.accepted = True
        self._window = min(self._window, getattr(granted, "ReceiveMaximum", self._window))
        self._largest_bytes = getattr(granted, "MaximumPacketSize", self._largest_bytes)
        self._ask_next(client)

    def _ask_next(self, client: mqtt.Client) -> None:
        """One request at a time, so that each answer follows the last one's retained messages."""
        self._progress_s = time.monotonic()
        if self.asking_optional:
            # At QoS 0, no limit on messages in flight holds retained ones back.
            self._subscribe(client, self._requests[0], SubscribeOptions(0))
        elif self._requests:
            options = SubscribeOptions(1, retainAsPublished=self._connection.retain_as_published)
            self._subscribe(client, self._requests[0], options)
        else:
            self._connection.link = self._link
            self._connection.on_event(Connected(self._link, tuple(self._refused)))

    def _subscribe(self, client: mqtt.Client, topics: Sequence[str], how: SubscribeOptions) -> None:
        if self._settings.protocol == "5":
            client.subscribe([(topic, how) for topic in topics])
        else:
            client.subscribe([(topic, how.QoS) for topic in topics])

    def _on_subscribe(
        self, client: mqtt.Client, _data: Any, _mid: int, reasons: list[ReasonCode], _more: Any
    ) -> None:
        if self.asking_optional:
            self._connection.optional_tries = _OPTIONAL_TRIES
        if self._requests:
            answers = zip(self._requests.popleft(), reasons, strict=True)
            self._refused += [topic for topic, reason in answers if reason.is_failure]
            self._ask_next(client)

    def _on_publish(
        self, _client: Any, _data: Any, mid: int, reason: ReasonCode, _properties: Any
    ) -> None:
        self._progress_s = time.monotonic()
        refusal = str(reason) if reason.is_failure else None
        self._connection.on_event(Answered(self._in_flight.pop(mid), refusal))

    def _on_message(self, _client: Any, _data: Any, message: mqtt.MQTTMessage) -> None:
        # The answer to the next request waits behind all that the broker retains for this one.
        if self._connection.link is None:
            self._progress_s = time.monotonic()
        self._connection.on_event(
            Received(message.topic, bytes(message.payload), bool(message.retain))
        )

    def _on_disconnect(
        self, _client: Any, _data: Any, flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        if self._ended is not None:
            return
        if reason == "Keep alive timeout":
            raise TimeoutError("it has stopped answering")
        if not self.accepted:
            self._ended = "it hung up at once; check mqtt.port, tls, cert_file and protocol"
        elif reason == "Session taken over":
            self._ended = TAKEN_OVER
        elif flags.is_disconnect_packet_from_server:
            self._ended = f"the connection ended ({reason})"
        else:
            self._ended = "the connection was lost"

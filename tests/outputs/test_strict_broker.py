"""The console behind AWS IoT Core's documented limits, which a relay imposes on a Mosquitto."""

import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.history import History
from edge_agent.control_room.listener import listening
from edge_agent.settings.mqtt import MqttSettings
from tests.console.stories import Story
from tests.support import Subscriber, wait_until

SUBSCRIBE, UNSUBSCRIBE = 0x82, 0xA2
SEND_NO_RETAINED = 0x20


def packets(stream):
    while head := stream.read(2):
        while head[-1] & 0x80:
            head += stream.read(1)
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1:]))
        yield head, bytearray(stream.read(length))


def filters(body, options):
    """Each topic filter of an MQTT 5 request, and where its options are."""
    at = 3 + body[2]
    while at < len(body):
        end = at + 2 + int.from_bytes(body[at : at + 2])
        yield bytes(body[at + 2 : end]), end
        at = end + options


@contextmanager
def strict_relay(port):
    """It hangs up past 8 filters a request or 50 in all, and wildcards get nothing retained."""

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            held = set()
            with socket.create_connection(("127.0.0.1", port)) as broker, suppress(OSError):
                threading.Thread(target=self.pass_back, args=(broker,), daemon=True).start()
                for head, body in packets(self.rfile):
                    if head[0] == UNSUBSCRIBE:
                        held -= {name for name, _ in filters(body, 0)}
                    elif head[0] == SUBSCRIBE:
                        asked = dict(filters(body, 1))
                        held |= set(asked)
                        if len(asked) > 8 or len(held) > 50:
                            server.hung_up = True
                            return
                        for name, at in asked.items():
                            body[at] |= SEND_NO_RETAINED * (b"+" in name)
                    broker.sendall(head + body)

        def pass_back(self, broker):
            with suppress(OSError):
                while data := broker.recv(65536):
                    self.request.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.hung_up = True, False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_dead_gateways_and_their_alarms_appear(broker, tmp_path):
    """Their retained messages are fetched by exact topic, within the broker's limits."""
    stories = [Story(f"pier-{number}") for number in range(7)]
    with Subscriber(broker.port, "none") as sender:
        for story in stories:
            for message in (
                story.state("unknown"),
                story.alarm(type="impact"),
                story.status(False),
            ):
                topic, payload = message.topic("shm"), message.model_dump_json()
                sender.client.publish(topic, payload, 1, retain=True).wait_for_publish(60)
    expected = [f"shm/river/pier-{number}" for number in range(6)]
    with strict_relay(broker.port) as relay, closing(History(tmp_path / "console")) as history:
        mqtt = MqttSettings(host="127.0.0.1", port=relay.server_address[1], topic_root="plant")
        fleet = Fleet(mqtt, history, expected=expected)

        def struck_and_offline():
            return [v.key for v in fleet.views()[1] if v.shown == "offline" and v.alarms]

        with listening(fleet, mqtt):
            wait_until(lambda: struck_and_offline() == expected)
        assert list(fleet.gateways) == expected
        assert not relay.hung_up

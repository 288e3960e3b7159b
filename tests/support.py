"""Real parts that tests and benchmarks share: the commands, a Mosquitto and measured data."""

import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import paho.mqtt.client as mqtt

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
AGENT = [sys.executable, "-m", "edge_agent"]
CONVERT = [sys.executable, "-m", "edge_convert"]


def run(program, *arguments, ok=True, timeout=280, **options):
    """Run AGENT or CONVERT. It must succeed or fail as ``ok`` says, and never with a traceback."""
    command = [*program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stderr
    return result


def payloads(json_lines, kind=None):
    """The payloads in the output of ``replay --json``."""
    found = [json.loads(line)["payload"] for line in json_lines.splitlines()]
    return [payload for payload in found if kind in (None, payload["kind"])]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_s=60):
    """Return the first true value of ``condition()``."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value


class Mosquitto:
    """A broker on a loopback port of its own. ``settings`` are lines for its listener."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self.config = Path(folder) / "mosquitto.conf"
        # Started by root, Mosquitto would change to a user that cannot read the test's folder.
        self.config.write_text(f"user root\nlistener {self.port} 127.0.0.1\n{settings}\n")
        self.start()

    def start(self):
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        self.process = subprocess.Popen([program, "-c", self.config], stderr=subprocess.DEVNULL)
        wait_until(self._listening)

    def _listening(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Subscriber:
    """Collects what a broker delivers. With a ``client_id`` its subscription lasts."""

    def __init__(self, port, topic="#", client_id=""):
        self.messages = []
        subscribed = []
        self.client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, client_id, clean_session=not client_id
        )
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.append(True)
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.reconnect_delay_set(0.05, 0.5)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        wait_until(lambda: subscribed)

    def payloads(self, kind=None, **fields):
        """Every JSON payload so far, or those of one kind whose fields have these values."""
        wanted = fields if kind is None else {"kind": kind, **fields}
        found = [json.loads(message.payload) for message in list(self.messages) if message.payload]
        return [each for each in found if all(each.get(k) == v for k, v in wanted.items())]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

"""A service on a thread or in a process, a source fed by hand, and a link that can fail."""

import contextlib
import json
import secrets
import select
import socket
import subprocess
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from edge_agent.cli.overview import command, overview
from edge_agent.errors import UserError
from edge_agent.service.control import NotRunningError, ask
from edge_agent.service.daemon import Service
from edge_agent.settings import load_settings
from edge_agent.settings.simulator import SimulatorSettings
from edge_agent.sources.simulator import SimulatorSource
from edge_agent.store.folder import state_folder
from edge_agent.store.history import parse_message, read_payloads
from edge_agent.testing import FakeSource
from tests.support import AGENT, ROOT, Subscriber, wait_until

QUICK = {"modes": {"enabled": False}}
PREFIX = "shm-sim/river/pier"
BUNDLE = ROOT / "edge_agent/demo/girder.bundle"


def write_config(folder, port, **sections):
    """``folder``/gateway.yaml, for a broker on ``port``."""
    mqtt = {"host": "127.0.0.1", "port": port, **sections.pop("mqtt", {})}
    document = {"site": "river", "gateway": "pier", "state_dir": "state", "mqtt": mqtt}
    path = Path(folder) / "gateway.yaml"
    path.write_text(yaml.safe_dump(json.loads(json.dumps(document | sections, default=str))))
    return path


def read_history(folder, *span, **options):
    return [parse_message(payload) for _, payload in read_payloads(folder, *span, **options)]


def bridge(**fields):
    return {"type": "simulator", "structure": "bridge", "speed": 0, **fields}


class _Observed:
    """What a test can see of a gateway from its own machine."""

    def view(self):
        return overview(self.folder)

    def status(self):
        return ask(self.folder, {"request": "status"})["status"]

    def history(self, kind=None):
        return [each for each in read_history(self.folder) if kind in (None, each.kind)]

    def wait_for(self, condition):
        return wait_until(lambda: (view := self.view())["condition"] == condition and view)

    def alarm(self, alarm_type, channel=None):
        """The active alarm, or None."""
        alarms = self.view()["alarms"]
        return next((a for a in alarms if (a["type"], a["channel"]) == (alarm_type, channel)), None)

    def operate(self, action, alarm, **fields):
        return command(self.folder, action, "operator", alarm=alarm, **fields)

    def wait_until_sent(self):
        wait_until(lambda: (view := self.view())["connected"] and not view["status"]["backlog"])


class Gateway(_Observed):
    """A ``Service`` on a thread, on a ``FakeSource`` unless the settings name a source."""

    def __init__(self, config, source=None, **options):
        settings = load_settings(config)
        self.source = source or (None if settings.source else FakeSource(time_s=time.time()))
        self.service = Service(settings, self.source, config=config, **options)
        self.folder = self.service.folder
        self.failure = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def _run(self):
        try:
            self.service.run()
        except Exception as error:  # noqa: BLE001 - raised again on the test's thread
            self.failure = error

    def play(self, seconds, **how):
        """Feed the source, and wait until what that caused at once has been committed."""
        self.source.play(seconds, **how)
        self.catch_up()

    def catch_up(self):
        # A command waits its turn behind the blocks, and its refusal behind their messages.
        with pytest.raises(UserError, match="there is no alarm"):
            self.operate("acknowledge", "none")

    def finish(self):
        self._thread.join(120)
        assert not self._thread.is_alive()
        failure, self.failure = self.failure, None
        if failure:
            raise failure

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self.service.ready.is_set() or not self._thread.is_alive())
        if not self.service.ready.is_set():
            self.finish()
        return self

    def __exit__(self, *_):
        self.service.stop()
        self.finish()


class Agent(_Observed):
    """``edge-agent run`` in a process of its own, logging to a file beside its settings."""

    def __init__(self, config, program=AGENT, **options):
        self.folder, self.log = state_folder(config), config.with_suffix(".log")
        with self.log.open("a") as log:
            command = [*program, "run", "-c", config]
            self.process = subprocess.Popen(command, stderr=log, **options)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(NotRunningError):
            return self.status()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()

    def __enter__(self):
        wait_until(self._answers)
        return self

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()


class Operator(Subscriber):
    """A subscriber that also gives commands."""

    def __init__(self, port, **options):
        super().__init__(port, **options)
        self.client.message_callback_add(f"{PREFIX}/command", lambda *_: None)

    def command(self, action, *, retain=False, expires_s=60, **fields):
        expires = (datetime.now(UTC) + timedelta(seconds=expires_s)).isoformat()
        fields = {"id": secrets.token_hex(6), "by": "operator", "expires": expires, **fields}
        payload = json.dumps({"action": action, **fields})
        self.client.publish(f"{PREFIX}/command", payload, 1, retain).wait_for_publish(30)
        return fields["id"]

    def replies(self, command_id):
        """Every part of the reply."""

        def whole():
            parts = self.payloads("reply", id=command_id)
            return parts and len(parts) >= parts[0]["parts"] and parts

        return wait_until(whole)

    def ask(self, action, **fields):
        return self.replies(self.command(action, **fields))[0]


def retained(port):
    """What a new subscriber finds on the broker, by subtopic."""
    with Subscriber(port) as subscriber:
        # A broker sends retained messages before it passes on this one.
        subscriber.client.publish("end", "{}", 1)
        wait_until(lambda: any(each.topic == "end" for each in subscriber.messages))
    kept = (each for each in subscriber.messages if each.retain)
    return {each.topic.removeprefix(f"{PREFIX}/"): json.loads(each.payload) for each in kept}


class Relay:
    """A loopback link to a broker, which counts bytes and can fall silent without closing."""

    def __init__(self, broker_port, port=0):
        self._broker_port = broker_port
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        self.silent = False
        """While set, every connection that carries anything is dead for good, but stays open."""
        self.sent_bytes = self.received_bytes = self.packets = self.connections = 0
        self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        address = ("127.0.0.1", self._broker_port)
        with client, contextlib.suppress(OSError), socket.create_connection(address) as broker:
            other, dead = {client: broker, broker: client}, False
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while not self._closed:
                for end in select.select(list(other), [], [], 0.1)[0]:
                    if not (data := end.recv(65536)):
                        if not dead:
                            return
                        del other[end]
                    elif not (dead := dead or self.silent):
                        self.sent_bytes += len(data) * (end is client)
                        self.received_bytes += len(data) * (end is broker)
                        self.packets += 1
                        other[end].sendall(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def girder(**fields):
    return {
        "type": "simulator",
        "structure": "girder",
        "speed": 0,
        "start": "2025-01-15T09:00:00Z",
        **fields,
    }


def judging(**sections):
    """Settings under which the shipped girder model judges a source that passes for live."""
    model = {"model": BUNDLE, "classifier": {"allow_simulated_model": True}}
    return {**model, **QUICK, **sections}


class LiveGirder(FakeSource):
    """The simulated girder under the hammer, passing for live."""

    def __init__(self, block_s=1.0):
        super().__init__(replace(self._simulator("US").layout, simulated=False), time.time())
        self._block_s = block_s
        self._streams = {}

    @staticmethod
    def _simulator(state):
        story = [{"state": state, "temperature_c": 22}]
        return SimulatorSource(SimulatorSettings(**girder(story=story)))

    def next_block(self, state):
        length = round(self._block_s * self.layout.sample_rate_hz)
        if state not in self._streams:
            blocks = self._simulator(state).blocks(threading.Event())
            self._streams[state] = (
                each.part(start, start + length)
                for each in blocks
                for start in range(0, each.samples.shape[1], length)
            )
        block = replace(next(self._streams[state]), time_s=self.time_s, gap_s=None)
        self.time_s += block.duration_s
        return block

    def play(self, seconds, *, state="US"):
        self.give(*(self.next_block(state) for _ in range(round(seconds / self._block_s))))

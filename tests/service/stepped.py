"""The real service with no threads: the test gives each worker its turns, and moves the clock."""

import contextlib
import errno
import os
import resource
from collections import deque
from concurrent.futures import Future
from datetime import timedelta
from typing import ClassVar
from unittest import mock

import numpy as np

from edge_agent.cli.overview import view_of
from edge_agent.detectors.contract import Concern, Finding
from edge_agent.messages import SEVERITIES, Command, utc
from edge_agent.service.acquisition import Reader
from edge_agent.service.daemon import Service
from edge_agent.service.events import Operate
from edge_agent.settings import Settings
from edge_agent.signals import WindowSpec
from edge_agent.store.history import parse_message
from edge_agent.testing import FakeClock, FakeSource
from edge_agent.uplink.connection import Answered, Connected, Disconnected, Outgoing, Received
from tests.service.rig import read_history

PREFIX = "shm/river/pier"
_HEALTHY_HZ = 10


class Pitch:
    """Each hertz that the strongest frequency loses is a worse damage, from the second window."""

    name, armed, vouches = "pitch", True, True
    judged: ClassVar[list] = []
    """The severity of each concern that any of them has had."""

    def __init__(self, layout):
        self.spec, self.low, self.windows = WindowSpec(layout.names[:1], 100.0, 250), 0, 0

    @classmethod
    def build(cls, layout, _settings):
        return cls(layout) if layout.channels else None

    def measure(self, window):
        return round((np.abs(np.fft.rfft(window.samples[0]))[1:].argmax() + 1) / 2.5)

    def judge(self, pitch_hz):
        self.windows += 1
        self.low = self.low + 1 if pitch_hz < _HEALTHY_HZ else 0
        if not self.low:
            return Finding("healthy", "healthy", "in tune", 60)
        severity = SEVERITIES[min(_HEALTHY_HZ - pitch_hz - 1, 2)]
        concerns = (Concern("damage", severity, f"down to {pitch_hz} Hz"),) * (self.low > 1)
        self.judged.extend(each.severity for each in concerns)
        return Finding("damaged", "suspect", "sagging", 60, concerns=concerns)

    def reset(self, _type, _channel):
        self.low = 0

    def save(self):
        return {"low": self.low, "windows": self.windows}

    def restore(self, state):
        self.low, self.windows = state["low"], state["windows"]


class Broker:
    """Retains, evicts and sends wills as Mosquitto does, against which the same is tested."""

    def __init__(self):
        self.up, self.readable = True, True
        self.retained, self.clients, self.published, self.listeners = {}, {}, [], []

    def publish(self, message):
        self.published.append(message)
        if message.retain:
            self.retained[message.topic] = message.payload
        for client in self.clients.values():
            client.deliver(message.topic, message.payload, retained=False)
        for listener in self.listeners:
            listener(Received(message.topic, message.payload, False))

    def refusal(self, _message):
        return None

    def fail(self):
        self.up = False
        for client in list(self.clients.values()):
            client.end("the connection was lost", will=False)

    def messages(self, kind):
        found = (parse_message(each.payload) for each in self.published)
        return [each for each in found if each.kind == kind]

    def holds(self, subtopic):
        payload = self.retained.get(f"{PREFIX}/{subtopic}")
        return payload and parse_message(payload)


class Client:
    """Takes the place of a ``Connection``, and of its ``Link``."""

    def __init__(self, broker, client_id, on_event, topics, optional_topics, will, **_):
        self.broker, self.id, self.on_event = broker, client_id, on_event
        self.topics = [*topics, *(optional_topics if broker.readable else ())]
        self.make_will, self.will, self.wanted, self.waiting = will, None, False, deque()

    @property
    def connected(self):
        return self.broker.clients.get(self.id) is self

    def start(self):
        self.wanted = True

    def close(self, *, with_will=False):
        self.wanted = False
        self.end(None, will=with_will or bool(self.waiting))

    def end(self, reason, *, will):
        if self.connected:
            del self.broker.clients[self.id]
            self.waiting.clear()
            if will:
                self.broker.publish(self.will)
            if reason:
                self.on_event(Disconnected(reason, hung_up=True))

    def publish(self, *messages):
        self.waiting.extend(messages if self.connected else ())

    def subscribe(self, _topics):
        """Its own messages go on coming back, as under MQTT 3.1.1."""

    unsubscribe = subscribe

    def deliver(self, topic, payload, *, retained):
        if topic.startswith(tuple(each.removesuffix("+") for each in self.topics)):
            self.on_event(Received(topic, payload, retained))

    def turn(self, *, may_connect):
        if self.waiting:
            for _ in range(min(len(self.waiting), 4)):
                message = self.waiting.popleft()
                if not (refusal := self.broker.refusal(message)):
                    self.broker.publish(message)
                self.on_event(Answered(message, refusal))
            return True
        if not (self.wanted and self.broker.up and may_connect) or self.connected:
            return False
        if other := self.broker.clients.get(self.id):
            other.end("the connection was lost", will=True)
        self.broker.clients[self.id], self.will = self, self.make_will()
        for topic, payload in self.broker.retained.items():
            self.deliver(topic, payload, retained=True)
        self.on_event(Connected(self))
        return True


class Killed(BaseException):
    """The process has gone, in the middle of whatever it did."""


@contextlib.contextmanager
def no_file_grows():
    """Every write to a file fails, as on a disk that is full to the last block."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


class Stepped:
    """One gateway on a folder, through any number of runs."""

    def __init__(self, folder, broker=None, clock=None, sources=None, **sections):
        self.folder, self.broker, self.clock = folder, broker or Broker(), clock or FakeClock()
        self.sources = sources or [FakeSource()]
        usual = {"site": "river", "gateway": "pier", "mqtt": {"topic_root": "shm"}}
        usual |= {"modes": {"enabled": False}, "storage": {"database_mb": 1}}
        usual |= {"detectors": [{"use": Pitch}], "state_dir": folder}
        self.settings = Settings(**usual | sections)
        self.disk = None
        """``full`` or ``read-only``, if anything is wrong with it."""
        self.dies_after = None
        """So many more changes to the folder, and it is ``Killed``."""
        self.engine, self._run, self._commands = None, contextlib.ExitStack(), 0

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.service, self.workers = Service(self.settings, self.sources, clock=self.clock), []
        self._client = None
        with self._disk():
            self.engine = self._run.enter_context(self.service.opened(self._connect, self._take_on))
        self.workers.insert(0, self.engine)
        return self

    def _take_on(self, worker):
        if not isinstance(worker, Reader):
            self.workers.append(worker)

    def _connect(self, _settings, client_id, on_event, **options):
        self._client = Client(self.broker, client_id, on_event, **options)
        return self._client

    @contextlib.contextmanager
    def _disk(self):
        def guarded(call):
            def changing(path, *arguments, **options):
                reads = call is real_open and not arguments[0] & os.O_CREAT
                if not reads and str(path).startswith(f"{self.folder}/"):
                    if self.dies_after is not None:
                        self.dies_after -= 1
                        if self.dies_after < 0:
                            raise Killed
                    if self.disk == "read-only":
                        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
                return call(path, *arguments, **options)

            return changing

        real_open = os.open
        with contextlib.ExitStack() as stack:
            if self.disk:
                stack.enter_context(no_file_grows())
            if self.disk == "read-only" or self.dies_after is not None:
                calls = {name: guarded(getattr(os, name)) for name in ("open", "unlink", "replace")}
                stack.enter_context(mock.patch.multiple(os, **calls))
            yield

    def settle(self, rounds=10_000, but=()):
        """Until no worker has anything to do. It tries the broker at most three times."""
        attempts = 3
        with self._disk():
            for _ in range(rounds):
                busy = [each.turn() for each in self.workers if not (each.done or each in but)]
                was_connected = self._client.connected
                busy.append(self._client.turn(may_connect=attempts > 0))
                attempts -= self._client.connected and not was_connected
                if not any(busy):
                    return

    def feed(self, seconds, loss_hz=0, source=0, **how):
        """Hand over the next stretch of a source, with its tone so far below the healthy one."""
        block = self.sources[source].block(seconds, **how)
        time_s = np.arange(block.samples.shape[1]) / block.sample_rate_hz
        block.samples[:] += 1e-3 * np.sin(2 * np.pi * (_HEALTHY_HZ - loss_hz) * time_s)
        self.engine.readers[source].offer(block)

    def play(self, seconds, loss_hz=0, **how):
        """Ten seconds at a time, as the clock goes on. A strike comes in the last ten."""
        for left_s in range(seconds, 0, -10):
            self.clock.advance(min(left_s, 10))
            self.feed(min(left_s, 10), loss_hz, **(how if left_s <= 10 else {}))
            self.settle()
        return self

    def wait(self, seconds, **how):
        """With no data."""
        for left_s in range(seconds, 0, -10):
            self.clock.advance(min(left_s, 10))
            self.settle(**how)
        return self

    def command(self, action, alarm, **fields):
        self._commands += 1
        expires = utc(self.clock.time()) + timedelta(minutes=1)
        signed = {"id": f"{id(self)}-{self._commands}", "by": "operator", "expires": expires}
        return Command(action=action, alarm=alarm, **signed, **fields)

    def operate(self, action, alarm, **fields):
        """From the gateway's own command line; returns the reply."""
        return self.ask(Operate(self.command(action, alarm, **fields)))

    def operate_remotely(self, action, alarm, **fields):
        payload = self.command(action, alarm, **fields).model_dump_json().encode()
        self.broker.publish(Outgoing(f"{PREFIX}/command", payload))
        self.settle()

    def ask(self, request):
        client: Future = request.client
        self.engine.inbox.put(request)
        self.settle()
        return client.result(0)

    def stop(self):
        self.service.stop()
        self.settle()
        self.engine.archive.inbox.close()
        self.engine.delivery.inbox.close()
        self.settle()
        assert self.engine.delivery.done
        with self._disk():
            self._run.close()
        self.engine = None

    def kill(self):
        """As a power cut does: nothing more is written, not even by SQLite's own closing."""
        if self._client:
            self._client.close(with_will=True)
        if self.engine:
            with no_file_grows():
                self.engine.delivery.outbox._detach()
            self.engine.release = lambda: None
        self._run.close()
        self.engine = self.dies_after = None

    def restart(self):
        self.stop()
        return self.start()

    def view(self):
        return view_of(self.service.answer({"request": "status"}))

    @property
    def condition(self):
        return self.view()["condition"]

    @property
    def alarms(self):
        """The active ones, by name."""
        current = self.engine.delivery.outbox.current.values()
        found = (parse_message(row.payload) for row in current if row.subtopic.startswith("alarm/"))
        return {each.name: each for each in found if each.active}

    @property
    def losses(self):
        return self.view()["status"]["losses"]

    def history(self, kind=None):
        return [each for each in read_history(self.folder) if kind in (None, each.kind)]

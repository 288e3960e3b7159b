"""A fleet view with no broker and no threads, on a clock that the test moves."""

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.history import History
from edge_agent.control_room.operating import operate
from edge_agent.messages import SlowSummary
from edge_agent.settings.mqtt import MqttSettings
from edge_agent.testing import FakeClock
from edge_agent.uplink.connection import Connected, Disconnected, Received
from tests.console.stories import START_S, Story

KEY = "shm/river/pier-2"
HOSTILE = """=1+1 <b>"x"</b> \\n {a} #+/: %s *é* \N{BRIDGE AT NIGHT}"""
"""A name that is syntax to a spreadsheet, a page, a topic, a metric or a format."""


class Bench:
    def __init__(self, folder, **options):
        self.folder, self.clock, self._options = folder, FakeClock(START_S), options
        self._start()

    def _start(self):
        self.history = History(self.folder)
        self.fleet = Fleet(MqttSettings(), self.history, clock=self.clock, **self._options)
        self.connect()

    def restart(self, down_s=0):
        """As after a kill: only what was saved is left."""
        self.history.close()
        self.clock.advance(down_s)
        self._start()

    def connect(self):
        self.fleet.handle(Connected(None))

    def disconnect(self):
        self.fleet.handle(Disconnected("the connection was lost"))

    def hear(self, *messages, retained=False):
        for message in messages:
            topic = message.topic("shm-sim" if message.simulated else "shm")
            self.fleet.handle(Received(topic, message.model_dump_json().encode(), retained))
        self.fleet.tick()

    def wait(self, seconds):
        self.clock.advance(seconds)
        self.fleet.tick()

    def view(self, key=KEY):
        return self.fleet.view(self.fleet.find(key))

    def alarms(self, key=KEY):
        return self.view(key).alarms

    def operate(self, alarm, action, key=KEY, **fields):
        return operate(self.fleet, self.fleet.find(key), alarm, action, "me", "Inspected", **fields)


def a_small_fleet():
    """A struck gateway with a hostile name, a healthy one and a dead one, all with readings."""
    struck, well, dead = Story(HOSTILE), Story("well"), Story("dead")
    gap = SlowSummary(quantity="displacement", unit="mm", count=1, mean=12.5, min=12, max=13)
    messages = [struck.alarm(type="impact", explanation=HOSTILE, note=HOSTILE)]
    for story in (struck, well, dead):
        summary = story.summary(duration_s=600, readings={HOSTILE: gap})
        messages += [story.state(valid_for_s=3600), summary]
    return [*messages, dead.status(online=False)]

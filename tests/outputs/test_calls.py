"""Who is called about what, and when, on a clock that the test moves."""

import random

import pytest

from edge_agent.control_room.outputs.notifications.calls import Calls
from edge_agent.control_room.outputs.notifications.routes import load_steps
from edge_agent.control_room.outputs.notifications.store import Store
from edge_agent.control_room.outputs.notifications.text import compose
from edge_agent.control_room.settings import NotifySettings
from edge_agent.messages import utc
from tests.console.stories import Story
from tests.outputs.bench import KEY

CREW, MANAGER = "route-1.1", "route-2.1"
STEPS = [
    {"to": "json://127.0.0.1/crew"},
    {"to": "json://127.0.0.1/manager", "after_s": 900, "severity": "major"},
]


class Exchange:
    """The calls of a bench's fleet. Nothing is sent; the routes in ``down`` count as failed."""

    def __init__(self, bench, steps=STEPS, simulated=False):
        self.bench, self.down, self.texts = bench, set(), []
        self.steps, self._simulated = steps, simulated
        self._start()

    def _start(self):
        self.store = Store(self.bench.folder)
        steps, now_s = load_steps(NotifySettings(steps=self.steps).steps), self.bench.fleet.own
        self.calls = Calls(steps, self.store.chains, now_s.steady_s, simulated=self._simulated)
        self.bench.fleet.attach(self)

    def restart(self, down_s=0):
        self.store.close()
        self.bench.restart(down_s)
        self._start()

    def changed(self, views):
        for view in views:
            self.calls.follow(view)

    def working(self):
        return True

    def run(self, seconds=1, step_s=0.25):
        """The routes that delivered in this time, in order."""
        delivered = []
        for _ in range(round(seconds / step_s)):
            batches = self.calls.due()
            self.store.save(self.calls.unsaved, [])
            self.calls.unsaved.clear()
            for batch in batches:
                self.calls.settle(batch, delivered=batch.route.subject not in self.down)
                if batch.route.subject not in self.down:
                    delivered.append(batch.route.subject)
                    self.texts.append(compose(batch.calls, "https://room/", batch.route.room))
            self.bench.clock.advance(step_s)
        return delivered

    def after(self, seconds):
        self.bench.clock.advance(seconds)
        return self.run()


def test_the_chain_goes_up_until_someone_acknowledges(bench):
    """Each step is called once, at its time, whatever else the gateway says of the alarm."""
    exchange, ignored, answered = Exchange(bench), Story(), Story("pier-3")
    bench.hear(ignored.alarm(), answered.alarm())
    assert exchange.run() == [CREW]
    bench.hear(answered.alarm("acknowledged", acknowledged=True), ignored.alarm("updated"))
    assert exchange.after(890) == []
    assert exchange.after(10) == [MANAGER]
    assert "pier-3" not in "".join(exchange.texts[-1][:2])
    assert exchange.after(86400) == []


def test_the_text_says_which_bridge_what_since_when_and_what_to_do(bench):
    """With the owner's own words, and a link to the alarm's page."""
    exchange = Exchange(bench)
    bench.hear(Story().alarm(type="impact", location="span 2", response="Close lane 1."))
    exchange.run()
    assert exchange.texts[0].title == "Impact at river / pier-2 (major)"
    assert exchange.texts[0].body.splitlines()[1:] == [
        "Bridge: river, gateway pier-2",
        "Where: span 2",
        "Since: 2026-01-01 00:00:00 UTC",
        "What to do: Close lane 1.",
        "https://room/alarm?gateway=shm/river/pier-2&stream=s1&episode=e1",
    ]


def test_steps_go_by_severity_and_site_and_simulated_gateways_call_no_one(bench):
    """The console's own trouble concerns every site."""
    exchange = Exchange(bench, [STEPS[0] | {"sites": "river"}, STEPS[1] | {"after_s": 0}])
    for story, severity, called in (
        (Story("a"), "warning", [CREW]),
        (Story("b"), "critical", [CREW, MANAGER]),
        (Story("c", site="hill"), "major", [MANAGER]),
        (Story("d", site="hill"), "warning", []),
        (Story("e", simulated=True), "critical", []),
    ):
        bench.hear(story.alarm(severity=severity))
        assert exchange.run() == called
    bench.disconnect()
    bench.wait(1)
    bench.wait(600)
    assert exchange.run() == [CREW, MANAGER]
    assert "at the console" in exchange.texts[-1].title


@pytest.mark.parametrize("severity", ["critical", "major"], ids=["higher", "the same"])
def test_a_worse_finding_starts_the_chain_again(bench, severity):
    """Even within one severity, and when a later message has hidden the one that said so."""
    exchange, story = Exchange(bench), Story()
    bench.hear(story.alarm())
    assert exchange.run() == [CREW]
    bench.hear(story.alarm("acknowledged", acknowledged=True))
    assert exchange.after(1000) == []
    bench.hear(*(story.alarm(event, severity=severity) for event in ("escalated", "updated")))
    assert exchange.run() == [CREW]
    assert f"now {severity}" in exchange.texts[-1].title
    assert (exchange.after(800), exchange.after(100)) == ([], [MANAGER])


def test_a_shelf_pauses_the_chain_and_its_end_calls_again(bench):
    """Also when the gateway is offline by then."""
    exchange, story = Exchange(bench), Story()
    bench.hear(story.alarm())
    exchange.run()
    bench.hear(story.alarm("shelved", shelved=True, shelved_until=utc(story.time_s + 3600)))
    assert exchange.after(3590) == []
    bench.clock.advance(20)
    bench.hear(story.status(online=False))
    assert exchange.run() == [CREW]


def test_a_failing_route_is_tried_again_and_the_next_step_is_called(bench):
    """One refusal wakes no one else. Nothing is lost to restarts meanwhile, or said twice."""
    exchange = Exchange(bench)
    exchange.down = {CREW}
    bench.hear(Story().alarm())
    assert exchange.run(2) == []
    assert exchange.run(3) == [MANAGER]
    exchange.restart(down_s=3600)
    assert exchange.run(30, step_s=1) == []
    exchange.down = set()
    assert exchange.run(61, step_s=1) == [CREW]
    exchange.restart()
    assert exchange.run(5) == []


def test_a_restart_keeps_the_chains_time_and_a_mended_address_gets_what_was_missed(bench):
    """Time while the console was down counts towards the next step."""
    exchange = Exchange(bench)
    exchange.down = {CREW}
    bench.hear(Story().alarm())
    exchange.run()
    exchange.steps, exchange.down = [{"to": "json://127.0.0.1/mended"}, STEPS[1]], set()
    exchange.restart(down_s=600)
    assert exchange.run() == [CREW]
    assert (exchange.after(290), exchange.after(10)) == ([], [MANAGER])


def test_an_alarm_that_cleared_while_its_route_was_down_is_still_told(bench):
    """One that a person has reset is not, and neither is one that was over when it was heard."""
    exchange, cleared, reset, brief = Exchange(bench, STEPS[:1]), *map(Story, "abc")
    exchange.down = {CREW}
    bench.hear(cleared.alarm(type="sensor", channel="a1"), reset.alarm())
    exchange.run()
    bench.hear(cleared.alarm("cleared", type="sensor", channel="a1"), reset.alarm("reset"))
    bench.hear(brief.alarm(type="system"))
    bench.hear(brief.alarm("cleared", type="system"))
    exchange.down = set()
    assert exchange.run(10) == [CREW]
    assert exchange.texts[0].title.endswith("a1 at river / a (major, since cleared)")
    exchange.restart()
    assert exchange.store.chains == []


def test_old_alarms_call_once_and_only_if_still_open(bench):
    """Their history arrives later, and its escalations and ended episodes call no one."""
    exchange, story, answered = Exchange(bench, STEPS[:1]), Story(), Story("pier-3")
    past = [story.alarm(episode="old", type="impact"), story.summary()]
    past += [story.alarm("reset", episode="old", type="impact"), story.alarm()]
    past += [story.alarm("escalated", severity="critical")]
    bench.hear(story.alarm("updated", severity="critical"), retained=True)
    bench.hear(answered.alarm("acknowledged", acknowledged=True), retained=True)
    assert exchange.run() == [CREW]
    bench.hear(story.status())
    assert bench.fleet.find(KEY).next_request(bench.clock.monotonic() + 10) == (1, 5)
    for message in past:
        bench.hear(message)
        assert exchange.run(5) == []
    assert exchange.after(100) == []
    assert "alarms" not in exchange.texts[0].title


def test_an_old_alarm_that_is_open_calls_once_the_history_is_whole(bench):
    """So it does where the broker retained nothing."""
    exchange, story = Exchange(bench), Story()
    past = [story.alarm(), story.summary()]
    bench.hear(story.state("damaged"))
    bench.fleet.find(KEY).next_request(bench.clock.monotonic() + 10)
    bench.hear(past[0])
    assert exchange.run(5) == []
    bench.hear(past[1])
    assert exchange.run() == [CREW]


@pytest.mark.parametrize(("within_s", "most"), [(0.25, 1), (10, 4), (60, 10)])
def test_an_earthquake_is_a_few_digests_with_the_worst_first(bench, within_s, most):
    """All 200 bridges are named, and the one critical finding is not held back."""
    exchange, chance = Exchange(bench, STEPS[:1]), random.Random(1)
    arrivals = sorted(chance.uniform(0, within_s) // 0.25 for _ in range(200))
    for tick in range(int(arrivals[-1]) + 1):
        for number in (number for number, at in enumerate(arrivals) if at == tick):
            severity = "critical" if number == 150 else chance.choice(["warning", "major"])
            bench.hear(Story(f"pier-{number}").alarm(type="impact", severity=severity))
        exchange.run(0.25)
        if tick == arrivals[150] + 3:
            assert any("pier-150 " in text.title for text in exchange.texts)
    exchange.run(120, step_s=0.5)
    assert len(exchange.texts) <= most
    told = "\n".join(f"{text.title}\n{text.body}" for text in exchange.texts)
    assert [told.count(f"/ pier-{number} (") for number in range(200)] == [1] * 200
    for text in exchange.texts:
        assert "(major)" not in f"{text.title}{text.body}".partition("(warning)")[2]
    bench.clock.advance(600)
    bench.hear(Story("later").alarm(severity="warning"))
    assert exchange.run(0.5) == [CREW]


def test_a_digest_fits_a_text_message(bench):
    """It says how many it leaves out, and where they all are."""
    url = f"twilio://AC{'a' * 32}:{'b' * 32}@15550100000/15550100001"
    exchange = Exchange(bench, [{"to": url}])
    bench.hear(*(Story(f"pier-{number}").alarm(explanation="so " * 500) for number in range(50)))
    exchange.run()
    (text,) = exchange.texts
    assert text.title.startswith("50 alarms (50 major)")
    assert len(text.title + text.body) <= 640
    assert text.body.endswith("more.\nAll unacknowledged: https://room/?show=unacknowledged")

"""The one fleet view: which alarms are open, which it raises, and what outputs are told."""

import itertools
import json
import sqlite3
from contextlib import closing

import pytest

from edge_agent.control_room import stream
from edge_agent.errors import UserError
from edge_agent.messages import ShapeChange, utc
from tests.console.stories import START_S, Story
from tests.outputs.bench import KEY, Bench


def episodes(alarms):
    return sorted(alarm.episode for alarm in alarms)


def strike_then_bump(story):
    """As release 0.1.0 tells it: the bump takes the strike's place, and only the bump is reset."""
    strike, bump = ({"type": "impact", "episode": name} for name in ("strike", "bump"))
    return [
        story.alarm(**strike),
        story.alarm("acknowledged", acknowledged=True, **strike),
        story.alarm(**bump),
        story.alarm("reset", **bump),
    ]


def test_a_replaced_strike_is_open_until_someone_resets_it(bench):
    """In whatever order it is heard, and across restarts; the bridge is not healthy meanwhile."""
    for number, order in enumerate(itertools.permutations(range(4))):
        story = Story(f"pier-{number}")
        messages = strike_then_bump(story)
        bench.hear(*(messages[index] for index in order), story.state())
        view = bench.view(f"shm/river/pier-{number}")
        assert (view.shown, episodes(view.alarms)) == ("unknown", ["strike"])
        assert view.alarms[0].acknowledged
    bench.restart()
    assert bench.operate(bench.alarms()[0], "reset") == "Reset in this console."
    bench.restart()
    story = Story()
    bench.hear(*strike_then_bump(story), story.state())
    assert (bench.view().shown, bench.alarms()) == ("healthy", ())
    episode = bench.fleet.episode(bench.fleet.find(KEY), "s1", "strike")
    assert (episode.open, episode.alarm.event, episode.alarm.by) == (False, "reset", "me")


def test_a_strike_that_was_reset_stays_over_in_any_order(bench):
    """Its reset counts even when it arrives after the next strike."""
    for number, order in enumerate(itertools.permutations(range(3))):
        story = Story(f"pier-{number}")
        messages = [story.alarm(event, type="impact") for event in ("raised", "reset")]
        messages.append(story.alarm(type="impact", episode="e2"))
        bench.hear(*(messages[index] for index in 2 * order))
        assert episodes(bench.alarms(f"shm/river/pier-{number}")) == ["e2"]


def test_a_strike_that_the_last_release_took_for_over_is_opened_again(bench):
    """Release 0.1.0 kept it in its events alone."""
    bench.hear(*strike_then_bump(Story()))
    bench.history.close()
    with closing(sqlite3.connect(bench.folder / "console.db")) as database, database:
        body = json.loads(database.execute("SELECT body FROM gateways").fetchone()[0])
        del body["shelf_ends_s"], body["streams"]["s1"]["replaced"]
        database.execute("UPDATE gateways SET body = ?", (json.dumps(body),))
    bench.restart()
    assert episodes(bench.alarms()) == ["strike"]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1)])
def test_an_acknowledgement_after_a_reset_does_not_relabel_it(bench, order):
    """The alarm stands as its reset left it, also once only the history remembers it."""
    story = Story()
    messages = [story.alarm(), story.alarm("reset", by="inspector")]
    messages.append(story.alarm("acknowledged", active=False, by="late"))
    bench.hear(*(messages[index] for index in order))
    gateway = bench.fleet.find(KEY)
    for _ in range(2):
        episode = bench.fleet.episode(gateway, "s1", "e1")
        assert (episode.alarm.event, episode.alarm.by) == ("reset", "inspector")
        assert len(episode.events) == 3
        gateway.stream.alarms.clear()
    with pytest.raises(UserError, match="over"):
        bench.operate(messages[0], "acknowledge")


@pytest.mark.parametrize("clock_error_s", [0, -86400, 86400])
def test_a_shelf_runs_out_while_its_gateway_is_offline(bench, clock_error_s):
    """It lasts as long as was asked, whatever the gateway's clock says, and across a restart."""
    story = Story()
    story.time_s += clock_error_s
    shelf = {"shelved": True, "shelved_until": utc(story.time_s + 3600)}
    bench.hear(story.alarm(), story.alarm("shelved", **shelf), story.status(online=False))
    bench.restart(down_s=1800)
    bench.wait(1790)
    assert bench.alarms()[0].shelved
    bench.wait(20)
    assert (bench.alarms()[0].shelved, bench.alarms()[0].event) == (False, "unshelved")


def test_an_alarm_that_is_issued_again_under_a_new_stream_is_one_alarm(bench):
    """One reset ends it, and its history is whole."""
    old, new = Story(), Story(stream="s2")
    bench.hear(old.state("damaged"), old.alarm())
    new.seq = old.seq
    bench.hear(new.alarm("updated"), new.state("damaged"))
    assert [alarm.stream for alarm in bench.alarms()] == ["s2"]
    bench.hear(new.alarm("reset"), new.state())
    assert (bench.view().shown, bench.alarms()) == ("healthy", ())
    events = bench.fleet.episode(bench.fleet.find(KEY), "s1", "e1").events
    assert [event.event for event in events] == ["raised", "updated", "reset"]


def test_the_backlog_of_an_earlier_stream_never_makes_an_alarm_milder(bench):
    """The stream that the gateway's status names stays the current one."""
    old, new = Story(), Story(stream="s2")
    backlog = [old.state(), old.alarm(severity="warning")]
    new.seq = old.seq
    current = [new.alarm("updated", severity="critical"), new.state("damaged")]
    bench.hear(new.status(), *current, *backlog)
    assert [(alarm.stream, alarm.severity) for alarm in bench.alarms()] == [("s2", "critical")]


def test_numbers_that_come_back_under_the_earlier_stream_are_not_waited_for(bench):
    """The gateway's numbering went on across its change of stream."""
    old, new = Story(), Story(stream="s2")
    earlier = [old.state(), *(old.summary() for _ in range(300))]
    new.seq = old.seq
    bench.hear(*earlier, new.state())
    gateway = bench.fleet.find(KEY)
    assert gateway.next_request(now_s=10) == (102, 301)
    bench.hear(*earlier[101:])
    assert (gateway.current, gateway.lacking(), bench.view().shown) == ("s2", 0, "healthy")


@pytest.mark.parametrize("offline", [True, False], ids=["offline", "stale"])
def test_a_silent_gateway_is_an_alarm_that_can_be_answered(bench, offline):
    """Its delay outlives a restart. It can be shelved and acknowledged, and it clears by itself."""
    story = Story()
    state = story.state()
    bench.hear(state, story.status(online=not offline))
    bench.wait(0 if offline else 180)
    bench.restart(down_s=300)
    bench.wait(290)
    assert bench.alarms() == ()
    bench.wait(20)
    (alarm,) = bench.alarms()
    assert (alarm.name, alarm.severity) == ("system-offline", "major")
    bench.operate(alarm, "shelve", duration_s=60)
    assert bench.view().unanswered == 0
    bench.wait(61)
    assert bench.view().unanswered == 1
    bench.operate(alarm, "acknowledge")
    bench.restart()
    assert bench.alarms()[0].acknowledged
    bench.hear(story.status(), state)
    assert (bench.view().shown, bench.alarms()) == ("healthy", ())


def test_a_lost_broker_is_one_alarm(bench):
    """Gateways are not blamed while it is away, nor before they have had time to come back."""
    stories = [Story(f"pier-{number}") for number in range(5)]
    bench.hear(*(message for each in stories for message in (each.state(), each.status(False))))
    bench.disconnect()
    for _ in range(5):
        bench.wait(600)
    console, views = bench.fleet.views()
    assert [alarm.name for view in (console, *views) for alarm in view.alarms] == ["system-broker"]
    bench.connect()
    bench.wait(120)
    bench.hear(*(message for each in stories[1:] for message in (each.status(), each.state())))
    bench.wait(60)
    console, views = bench.fleet.views()
    assert [view.name for view in (console, *views) if view.alarms] == ["pier-0"]


def test_a_broker_that_keeps_dropping_the_console_is_lost(bench):
    """Short connections do not start the delay again."""
    for _ in range(12):
        bench.connect()
        bench.wait(30)
        bench.disconnect()
        bench.wait(30)
        if bench.alarms("console"):
            return
    pytest.fail("no alarm in 12 minutes")


def test_a_gateway_that_is_expected_is_missed_though_never_heard(tmp_path):
    """A name that is no gateway's topic is refused."""
    bench = Bench(tmp_path, expected=[KEY])
    assert bench.view().shown == "unconfirmed"
    bench.wait(180)
    bench.wait(600)
    assert (bench.view().shown, bench.alarms()[0].name) == ("stale", "system-offline")
    with pytest.raises(UserError, match="shm/SITE/GATEWAY"):
        Bench(tmp_path / "other", expected=["river/pier-2"])


@pytest.mark.parametrize("offline", [True, False], ids=["offline", "stale"])
def test_only_an_acknowledgement_is_taken_for_a_silent_gateway(bench, offline):
    """It stops the calls. The gateway's next word takes its place."""
    story = Story()
    bench.hear(story.alarm(), story.state("damaged"), story.status(online=not offline))
    bench.wait(0 if offline else 180)
    with pytest.raises(UserError, match="Not sent"):
        bench.operate(bench.alarms()[0], "reset")
    assert "in this console" in bench.operate(bench.alarms()[0], "acknowledge")
    assert bench.view().unanswered == 0
    bench.hear(story.status(), story.alarm("escalated", severity="critical"))
    assert bench.view().unanswered == 1


def test_an_output_is_told_of_each_change_and_of_nothing_else(bench):
    """Time alone changes the view too: readings run out, and a state goes stale."""
    told = []

    class Recorder:
        def changed(self, views):
            told.extend(view for view in views if view.key == KEY)

        def working(self):
            return True

    def levels():
        return {reading.value is None for reading in told[-1].readings if reading.kind == "rms"}

    bench.fleet.attach(Recorder())
    story = Story()
    state = story.state(valid_for_s=300)
    bench.hear(state, story.summary())
    bench.hear(state, story.status())
    assert (len(told), levels(), told[0].readings[0].time_s) == (1, {False}, START_S + 60)
    bench.wait(200)
    assert (told[-1].shown, levels()) == ("healthy", {True})
    bench.wait(200)
    assert [view.shown for view in told] == ["healthy", "healthy", "stale"]
    assert {reading.value for reading in told[-1].readings} == {None}


def test_a_backlog_or_a_faulty_sensor_gives_no_current_reading(bench):
    """Each source's readings stand beside the others'."""

    def current():
        return {each.name for each in bench.view().readings if each.value is not None}

    story = Story()
    backlog = [story.summary() for _ in range(60)]
    bench.hear(story.state(degraded=["a2"]), story.status(), *backlog[:40])
    assert current() == set()
    bench.hear(story.summary(), story.summary(rms={"b1": 0.1}, peak={}))
    assert current() == {"a1", "a3", "a4", "a5", "b1", "deck", "air"}


def test_no_gateway_can_speak_for_the_console(bench):
    """The console's own stream is refused from the broker."""
    bench.hear(Story(stream="~console").alarm())
    assert (bench.fleet.refused, bench.fleet.gateways) == (1, {})


def test_no_limit_costs_a_finding_about_the_bridge(bench, monkeypatch):
    """Neither a gateway full of sensor faults, nor the shapes of 30 modes at 256 sensors."""
    monkeypatch.setattr(stream, "MAX_ALARMS", 3)
    story = Story()
    bench.hear(*(story.alarm(type="sensor", channel=f"a{n}", episode=f"s{n}") for n in range(4)))
    shape = {f"cDAQ1Mod{n // 4}/ai{n % 4}": -0.123 for n in range(256)}
    shapes = [ShapeChange(track=track, before=shape, after=shape) for track in range(30)]
    bench.hear(story.alarm(type="impact", channel="2", episode="e0"), story.anomaly(shapes=shapes))
    assert [alarm.type for alarm in bench.alarms()] == ["anomaly", "impact", "sensor", "sensor"]
    assert bench.fleet.refused == 1

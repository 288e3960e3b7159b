"""What the pages say, whatever the broker delivers."""

import base64
import json
import random
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from edge_agent.control_room import commands, stream
from edge_agent.uplink.connection import Received
from tests.console.room import ALARM, BRIDGE, OWN_PAGE, figures
from tests.console.stories import Story
from tests.support import wait_until


def test_worst_comes_first_and_each_state_has_its_word(room):
    """Offline, stale, learning and simulated are told apart, and none is counted as healthy."""
    names = ("healthy", "learning", "unknown", "stale", "offline", "damaged", "struck")
    healthy, learning, unknown, stale, offline, damaged, struck = (Story(n, n) for n in names)
    room.hear(healthy.state(), learning.state("learning"), unknown.state("unknown"))
    room.hear(stale.state(valid_for_s=0.01), offline.state(), offline.status(online=False))
    room.hear(damaged.state("damaged"), damaged.status(online=False))
    room.hear(struck.state(), struck.alarm(type="impact"), Story("a", simulated=True).state())
    wait_until(lambda: "Stale" in room.row("shm/stale/stale"))

    assert [re.match(r"(.*?) \S+ / ", row)[1] for row in room.rows().values()] == [
        *("Unknown", "Damaged Offline", "Offline", "Stale", "Unknown", "Learning"),
        *("Healthy", "Healthy (simulated)"),
    ]
    assert "1 Healthy 1 Healthy (simulated)" in room.text()
    assert "stale / stale" in room.text("/?search=STA")
    assert "healthy / healthy" not in room.text("/?search=STA") + room.text("/?show=unacknowledged")
    assert "struck / struck" in room.text("/?show=no-such-filter")


def test_the_fleet_page_is_sent_again_exactly_when_it_changes(room):
    """A new reading changes nothing on it. A version, an alarm, a neighbour or a refusal does."""
    story = Story()
    room.hear(story.state(), story.status())

    def changes(message):
        tag = room.request("/")[2]["ETag"]
        room.fleet.handle(Received(message.topic("shm"), message.model_dump_json().encode(), False))
        return room.request("/", headers={"If-None-Match": tag})[0] == 200

    assert not changes(story.summary())
    assert not changes(story.status())
    for message in (
        *(story.status(version="7"), story.baseline(), story.alarm(type="sensor", channel="a1")),
        *(Story("pier-3").state(), story.status(online=False), Story(stream="").state()),
    ):
        assert changes(message)


def test_a_silent_gateways_sensors_are_not_vouched_for(room):
    """Their last readings stay, and nothing says that they are free of faults."""
    story = Story()
    room.hear(story.state(), story.summary())
    assert "a1 no fault reported" in room.text(f"/bridge?{BRIDGE}")
    room.hear(story.status(online=False))
    assert "a1 not known (offline)" in room.text(f"/bridge?{BRIDGE}")


def test_no_output_stays_healthy_when_the_console_stops_hearing(room, monkeypatch):
    """Outputs are only told of changes, so they must be told that no more will come."""
    told = {}
    recorder = SimpleNamespace(changed=lambda views: told.update((v.key, v.shown) for v in views))
    recorder.working = lambda: True
    room.hear(Story().state())
    room.fleet.attach(recorder)
    assert told["shm/river/pier-2"] == "healthy"
    monkeypatch.setattr(room.fleet, "tick", lambda: 1 / 0)
    wait_until(lambda: told["shm/river/pier-2"] == "unconfirmed")
    assert "stopped hearing gateways" in room.text()


def test_simulated_data_never_touches_a_live_gateway(room):
    """The same names under shm-sim, or marked simulated under shm, are other gateways."""
    room.hear(Story().state("unknown"), Story(simulated=True, stream="s2").state())
    room.hear(Story(simulated=True, stream="s3").state(), root="shm")
    room.hear(Story("unmarked").state(), root="shm-sim")
    rows = room.rows()
    assert rows.pop("shm/river/pier-2").startswith("Unknown")
    assert len(rows) == 3
    assert all(row.startswith("Healthy (simulated)") for row in rows.values())


def test_health_is_earned_again_after_a_restart_of_the_console(room):
    """A stored or retained state is unconfirmed until it comes live. Alarms and history stay."""
    story, other, quiet = Story(), Story("pier-3", "hill"), Story("quiet", "lake")
    state = story.state()
    room.hear(state, quiet.state(valid_for_s=0.01), retain=True)
    room.hear(story.summary(), other.alarm(), other.state("damaged"))
    room.stop()
    room.start()
    room.hear()

    assert room.row().startswith("Unconfirmed")
    assert "Damage major, unacknowledged" in room.row("shm/hill/pier-3")
    wait_until(lambda: room.row("shm/lake/quiet").startswith("Stale"))
    assert "Vibration level" in figures(room.request(f"/charts?{BRIDGE}&period=all")[1])
    room.hear(state)
    assert room.row().startswith("Healthy")


def test_nothing_is_healthy_without_the_broker(room):
    """The page says that the broker is gone, and believes a gateway only once it speaks again."""
    state = Story().state()
    room.hear(state)
    room.broker.kill()
    wait_until(lambda: "no connection to the broker" in room.text())
    assert "Healthy" not in room.text() + room.text(f"/bridge?{BRIDGE}")
    room.broker.start()
    wait_until(lambda: "no connection to the broker" not in room.text())
    assert room.row().startswith("Unconfirmed")
    room.hear(state)
    assert room.row().startswith("Healthy")


def test_order_and_duplicates_change_nothing(room):
    """Shuffled and repeated messages give the pages that messages in order give."""
    pages = []
    for seed in range(4):
        story = Story(site=f"river-{seed}")
        messages = [story.state(), story.baseline(), *(story.summary() for _ in range(20))]
        messages += [story.alarm(), story.state("damaged")]
        story.time_s += 1
        messages += [story.alarm("reset", by="operator"), story.state("unknown")]
        messages += [story.alarm(episode="e2", type="sensor", channel="a1"), story.summary()]
        if seed:
            messages = random.Random(seed).sample(2 * messages, 2 * len(messages))
        room.hear(*messages)
        query = f"gateway=shm/river-{seed}/pier-2"
        alarm = room.text(f"/alarm?{query}&stream=s1&episode=e1").partition("The bridge now")[2]
        drawn = figures(room.request(f"/charts?{query}&period=all")[1])["Vibration level"]["data"]
        row = room.row(f"shm/river-{seed}/pier-2").replace(f"river-{seed}", "")
        pages.append((row, alarm, drawn))
    assert pages[0][0].startswith("Unknown")
    assert pages[0][1].count(" reset ") == 1
    assert pages[1:] == [pages[0]] * 3


def test_bad_messages_are_counted_and_change_nothing(room):
    """No malformed, oversized or misaddressed message makes a bridge look well."""
    story = Story()
    room.hear(story.state("unknown"))
    good = json.loads(story.state().model_dump_json())
    changes = [
        *({"site": "other"}, {"schema": 2}, {"condition": "fine"}, {"kind": "summary"}),
        *({"seq": 2**70, "id": f"s1:{2**70}"}, {"id": "s1:9"}, {"seq": 0, "id": "s1:0"}),
        *({"valid_for_s": float("inf")}, {"valid_for_s": float("nan")}, {"valid_for_s": 10**400}),
        *({"valid_for_s": "NaN"}, {"valid_for_s": "1e999"}),
        *({"since": "0001-01-01T00:00:00+05:00"}, {"time": "2026-01-01T00:00:00"}),
        *({"reason": "x" * 200_000}, {"reason": "\ud800"}),
    ]
    bad = [json.dumps(good | change) for change in changes]
    bad += [b"\xff\xfe", "null", "[]", "{", "[" * 50_000, story.status().model_dump_json()]
    for payload in [*bad, b""]:
        room.publish("shm/river/pier-2/state", payload)
    room.hear()

    assert list(room.rows()) == ["shm/river/pier-2"]
    assert room.row().startswith("Unknown")
    assert f"ignored since the console started: {len(bad)}." in room.text()


def test_odd_but_valid_messages_still_draw(room):
    """Empty bands, missing readings and absurd numbers break no page."""
    story = Story()
    baseline = story.baseline()
    cuts = ({"low_hz": []}, {"temperature_c": [None] * 21}, {"expected_hz": [0.0]}, {"track": -5})
    bands = [band.model_copy(update=cut) for band, cut in zip(baseline.modes, cuts, strict=True)]
    room.hear(baseline.model_copy(update={"modes": bands}), story.state(reason=""))
    modes = [mode.model_copy(update={"expected_hz": 0.0}) for mode in story.modes(1)]
    room.hear(story.summary(modes=modes, temperature_c=1e29), story.summary(modes=story.modes(1)))
    room.hear(story.summary(duration_s=0, rms={"a1": None, "": -1e35}, probabilities={"x": 1e29}))
    room.hear(story.alarm(explanation="", modes=modes), story.status(data_age_s=-1e29, last_seq=-4))
    for path in ("/", f"/bridge?{BRIDGE}", f"/charts?{BRIDGE}&period=all", f"/alarm?{ALARM}"):
        assert room.text(path)
    assert "ignored" not in room.text()


def test_gaps_are_asked_for_unless_the_gateway_gave_them_up(room, monkeypatch):
    """What is missing is requested, up to the status's last seq, and then no more."""
    monkeypatch.setattr(stream, "QUIET_S", 0.01)
    story = Story()
    sent = [story.state(), *(story.summary() for _ in range(9))]
    room.hear(story.status(dropped=[(2, 4)]), sent[0], sent[6])
    asked = wait_until(lambda: room.wire.payloads(action="resend"))[0]
    assert (asked["first_seq"], asked["last_seq"]) == (5, 10)
    room.hear(*sent[4:])
    assert "still to come" not in room.text(f"/bridge?{BRIDGE}")


def test_a_resent_state_is_not_taken_for_the_present(room, monkeypatch):
    """An old healthy state from inside a gap confirms nothing."""
    monkeypatch.setattr(stream, "QUIET_S", 0.01)
    story = Story()
    first, old, _ = story.state("learning"), story.state(), story.state("damaged")
    room.hear(first, story.summary())
    wait_until(lambda: room.wire.payloads(action="resend"))
    room.hear(old, old)
    assert room.row().startswith("Unconfirmed")


@pytest.mark.parametrize("new_stream", ["s2", "s1"], ids=["new database", "restored backup"])
def test_an_alarm_outlives_the_gateways_database(room, new_stream):
    """The new numbering is followed, and the forgotten alarm stands until a person resets it."""
    old, new = Story(), Story(stream=new_stream)
    late = old.state()
    room.hear(late, old.alarm(), old.state("damaged"))
    new.time_s += 100
    room.hear(new.change(), new.state("learning"), late)
    assert room.row().startswith("Damaged")

    query = (
        room.request("/")[1].partition('href="alarm?')[2].partition('"')[0].replace("&amp;", "&")
    )
    assert room.order(query, action="reset", by="operator", note="Inspected")[0] == 200
    assert room.row().startswith("Learning")
    room.stop()
    room.start()
    assert "raised major" in room.text(f"/alarm?{query}")
    assert "reset major operator Inspected" in room.text(f"/alarm?{query}")
    assert "Damage" not in room.row()


def test_a_strike_never_reads_as_over_until_it_is_reset(room):
    """A 0.1.0 gateway puts a later bump in its place, and takes a late acknowledgement."""
    story, strike, bump = Story(), {"type": "impact"}, {"type": "impact", "episode": "e2"}
    room.hear(story.alarm(**strike), story.alarm("acknowledged", acknowledged=True, **strike))
    room.hear(story.alarm(**bump), story.alarm("reset", **bump), story.state())
    room.hear(story.alarm("acknowledged", active=False, **bump))
    assert "needs no response" not in room.text(f"/alarm?{ALARM}")
    assert room.row().startswith("Unknown")
    assert "Cleared" not in room.text(f"/alarm?{BRIDGE}&stream=s1&episode=e2")
    assert room.order(action="reset", by="operator", note="Inspected")[0] == 200
    assert "needs no response" in room.text(f"/alarm?{ALARM}")
    assert room.row().startswith("Healthy")


def test_a_command_succeeds_only_on_the_gateways_word(room, monkeypatch):
    """A refusal and a silence are both told, and a command names the episode that was seen."""
    story = Story()
    room.hear(story.alarm())
    assert room.order(action="acknowledge", by=" ") == (409, "Give your name.")
    assert "Add a note" in room.order(action="reset", by="operator")[1]
    assert room.order(action="resend", by="operator")[0] == 400
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(room.order, action="shelve", by="me", note="works", duration_s=60)
        command = room.reply(story, "shelve", ok=False, detail="too long")
    assert outcome.result() == (409, "The gateway refused: too long")
    assert (command["alarm"], command["episode"], command["duration_s"]) == ("damage", "e1", 60)
    monkeypatch.setattr(commands, "ANSWER_S", 0.05)
    assert "has not answered" in room.order(action="acknowledge", by="operator")[1]
    assert "unacknowledged" in room.row()


def test_a_stop_ends_the_commands_that_await_an_answer(room):
    """The operator is told, and the console does not wait for them to time out."""
    room.hear(Story().alarm())
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(room.order, action="acknowledge", by="operator")
        wait_until(lambda: room.wire.payloads(action="acknowledge"))
        room.stop()
    assert "console was stopped" in outcome.result()[1]


def test_the_parts_of_a_reply_are_joined_in_order(room):
    """Parts may come twice or backwards, and another gateway cannot answer."""
    story = Story()
    room.hear(story.alarm())
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(room.request, f"/evidence?{ALARM}", "POST", OWN_PAGE)
        room.reply(Story("other"), "evidence")
        for part, data in ((3, b"c"), (3, b"c"), (1, b"a"), (2, b"b")):
            room.reply(story, "evidence", part=part, parts=3, data=base64.b64encode(data).decode())
        assert outcome.result()[:2] == (200, "abc")
        outcome = pool.submit(room.request, f"/waveform?{BRIDGE}", "POST", OWN_PAGE)
        room.reply(story, "snapshot", data="e30=")
        assert "does not hold a waveform" in outcome.result()[1]


def test_a_failing_disk_costs_history_alone(room):
    """Alarms are still shown and can be opened, and the page says that history is not saved."""
    room.stop()
    with closing(sqlite3.connect(room.folder / "console.db")) as database:
        for table in ("events", "gateways"):
            database.execute(
                f"CREATE TRIGGER full_{table} BEFORE INSERT ON {table} "
                "BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
            )
    room.start()
    room.hear(Story().alarm())
    assert room.row().startswith("Damaged")
    assert "cannot save its history: disk is full" in room.text(f"/alarm?{ALARM}")


@pytest.mark.parametrize(
    "damage", ["UPDATE events SET body = '{'; UPDATE buckets SET body = '{'", "DROP TABLE events"]
)
def test_a_history_that_cannot_be_read_keeps_no_one_from_an_alarm(room, damage):
    """Every page opens, the alarm can be answered, and the page and the report tell of the loss."""
    story = Story()
    room.hear(story.summary(), story.alarm(), story.status(online=False))
    room.stop()
    with closing(sqlite3.connect(room.folder / "console.db")) as database:
        database.executescript(damage)
    room.start()
    for path in (f"/bridge?{BRIDGE}", f"/alarm?{ALARM}", f"/charts?{BRIDGE}"):
        assert room.text(path)
    assert room.order(action="acknowledge", by="operator")[0] == 200
    assert "could not be used" in room.text(f"/report?{BRIDGE}")
    wait_until(lambda: "of the console's history" in room.text())


def test_a_large_fleets_retained_alarms_all_arrive(room):
    """They are more than the 1,000 messages that a default Mosquitto queues for one client."""
    room.stop()
    for story in (Story(f"pier-{n}") for n in range(12)):
        alarms = [story.alarm(type="sensor", channel=f"a{n}", episode=f"e{n}") for n in range(100)]
        room.send(*alarms, retain=True)
    room.start()
    room.hear()
    assert "1200 unacknowledged" in room.text()

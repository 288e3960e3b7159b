"""The outbox's promises, on real files."""

import contextlib
import json
import resource
import sqlite3
import tempfile
from pathlib import Path

import pytest
import structlog.testing
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.errors import UserError
from edge_agent.messages import Alarm, State, Summary, utc
from edge_agent.store.checkpoints import pack, unpack
from edge_agent.store.outbox import Outbox
from edge_agent.store.sqlite import setting_format
from tests.service.rig import read_history


def message(kind, time_s=0, text="x" * 300):
    common = {"site": "river", "gateway": "pier", "simulated": True, "time": utc(time_s)}
    if kind == "summary":
        return Summary(**common, duration_s=60, condition="healthy", scores={text: 1})
    if kind == "state":
        return State(**common, condition="healthy", reason=text, since=utc(0), valid_for_s=180)
    raised = {"episode": f"e{time_s}", "event": "raised", "active": True, "severity": "major"}
    return Alarm(**common, **raised, type="damage", explanation=text, since=utc(0))


def opened(folder, limit_bytes=10**7, gateway="pier"):
    return contextlib.closing(Outbox(folder, limit_bytes, "river", gateway))


def unsent(outbox):
    return outbox.unsent((0, 0), outbox.numbering.last_seq, 10**6)


def ids(rows):
    return [json.loads(row.payload)["id"] for row in rows]


@contextlib.contextmanager
def unwritable_disk():
    """Every write to a file fails, as on a disk that is full to the last block."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        with structlog.testing.capture_logs():
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@given(st.lists(st.sampled_from(["alarm", "state", "summary", "send", "restart"]), max_size=25))
def test_numbers_and_marks_survive_restarts(steps):
    """``seq`` goes up by one, even once all is sent, and what was sent is not sent again."""
    with tempfile.TemporaryDirectory() as name:
        outbox = Outbox(Path(name), 10**5, "river", "pier")
        stream, issued, waiting = outbox.numbering.stream, 0, set()
        for step in steps:
            if step == "restart":
                outbox.close()
                outbox = Outbox(Path(name), 10**5, "river", "pier")
            elif step == "send":
                rows = unsent(outbox)[:2]
                outbox.mark_sent(rows + rows)
                waiting -= set(ids(rows))
            else:
                issued += 1
                assert ids(outbox.add([message(step)])) == [f"{stream}:{issued}"]
                waiting.add(f"{stream}:{issued}")
            assert set(ids(unsent(outbox))) == waiting
            assert outbox.backlog == len(waiting)
        outbox.close()


def test_an_alarm_and_its_state_commit_together(tmp_path):
    """If either cannot be written, a restart finds neither."""
    with opened(tmp_path) as outbox:
        outbox.add([message("state")], pack({"alarms": 0}))
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        # Overflowing a string is an error of the disk's kind, not of a damaged file's.
        database.execute(
            "CREATE TRIGGER fails BEFORE UPDATE ON checkpoints "
            "BEGIN SELECT zeroblob(2000000000); END"
        )
    with opened(tmp_path) as outbox:
        outbox.add([message("alarm")], pack({"alarms": 1}))
        assert outbox.trouble
    with opened(tmp_path) as outbox:
        assert (unpack(outbox.checkpoints), list(outbox.current)) == ({"alarms": 0}, ["state"])


def test_history_goes_before_summaries_and_summaries_before_alarms(tmp_path):
    """The cap holds, and each message that was never sent is counted and named."""
    with opened(tmp_path, limit_bytes=150_000) as outbox:
        outbox.mark_sent(outbox.add([message("summary") for _ in range(100)]))
        alarms = outbox.add([message("alarm") for _ in range(50)])
        summaries = outbox.add([message("summary") for _ in range(50)])
        assert not outbox.dropped
        for _ in range(40):
            summaries += outbox.add([message("summary") for _ in range(10)])
        left = unsent(outbox)
        assert left == alarms + summaries[len(alarms) - len(left) :]
        assert outbox.dropped == [(summaries[0].seq, left[len(alarms)].seq - 1)]
        for _ in range(30):
            alarms += outbox.add([message("alarm") for _ in range(10)])
        left = unsent(outbox)
        assert left == alarms[-len(left) :]
        lost = len(alarms) + len(summaries) - len(left)
    with opened(tmp_path) as outbox:
        assert (outbox.losses["dropped_messages"], outbox.backlog) == (lost, len(left))
    assert (tmp_path / "state.db").stat().st_size < 180_000


DAMAGE = {
    "garbage": lambda whole: b"\xa5" * len(whole),
    "empty": lambda whole: b"",
    "garbled": lambda whole: whole.replace(b'"severity"', b'"sev\x00rity"'),
    "dropped": lambda whole: whole.replace(b"dropped[]", b"dropped{}"),
    "cut": lambda whole: whole[: len(whole) // 2],
    "holed": lambda whole: whole[:-12288] + b"\xff" * 8192 + whole[-4096:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_set_aside(tmp_path, damage):
    """The gateway starts under a new stream, says so, and still knows its alarms."""
    with opened(tmp_path) as outbox:
        outbox.add([message("alarm"), *[message("summary")] * 200], pack({"latched": True}))
        outbox.keep_spare()
        stream = outbox.numbering.stream
    path = tmp_path / "state.db"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with opened(tmp_path) as outbox:
        assert "state.db.damaged" in outbox.incidents.take()[0].explanation
        assert outbox.numbering.stream != stream
        assert unpack(outbox.checkpoints) == {"latched": True}
        assert [row.subtopic for row in unsent(outbox)] == ["alarm/damage"] * (
            damage in ("holed", "dropped")
        )
        assert outbox.add([message("state")], reported=1)
        outbox.keep_spare()
    assert (tmp_path / "state.db.damaged").exists()
    with opened(tmp_path) as outbox:
        assert (outbox.incidents.take(), unpack(outbox.checkpoints)) == ([], {"latched": True})


def test_a_value_of_the_wrong_type_is_damage(tmp_path):
    """One bit tells text from a blob, and the sender must not fail on it at every start."""
    with opened(tmp_path) as outbox:
        outbox.add([message("summary")])
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database, database:
        database.execute("UPDATE messages SET payload = CAST(payload AS BLOB)")
    with opened(tmp_path) as outbox:
        assert (unsent(outbox), len(outbox.incidents.take())) == ([], 1)


def test_damage_found_while_running_keeps_the_current_messages(tmp_path):
    """They are numbered anew in a new database."""
    with opened(tmp_path) as outbox:
        outbox.add([message("alarm"), *[message("summary")] * 3000], pack({"latched": True}))
    with opened(tmp_path) as outbox:
        with (tmp_path / "state.db").open("r+b") as file:
            file.seek(40960)
            file.write(b"\xff" * 400_000)
        stream = outbox.numbering.stream
        unsent(outbox)
        outbox.add([message("state")])
        assert outbox.incidents.take()
        assert outbox.numbering.stream != stream
        assert ids(unsent(outbox)) == [
            f"{outbox.numbering.stream}:1",
            f"{outbox.numbering.stream}:2",
        ]
    with opened(tmp_path) as outbox:
        assert unpack(outbox.checkpoints) == {"latched": True}


@pytest.mark.parametrize("recovers", [True, False])
def test_an_unwritable_disk_never_reuses_an_id(tmp_path, recovers):
    """Messages wait in memory under a new stream, and are written if the disk comes back."""
    with opened(tmp_path) as outbox, contextlib.ExitStack() as disk:
        rows = outbox.add([message("state")])
        disk.enter_context(unwritable_disk())
        outbox.add([message("alarm"), message("summary")], pack({"latched": True}))
        rows += [row for row in unsent(outbox) if row not in rows]
        outbox.mark_sent(rows[1:2])
        trouble, waiting = outbox.trouble, unsent(outbox)
        if recovers:
            disk.close()
            outbox.retry()
            assert outbox.trouble is None
        outbox.close()
    assert "cannot write" in trouble
    assert [row.subtopic for row in waiting] == ["state", "state", "summary"]
    with opened(tmp_path) as outbox:
        assert unsent(outbox) == (waiting if recovers else rows[:1])
        assert len(outbox.incidents.take()) == outbox.losses["unsaved_runs"] == (not recovers)
        assert not set(ids(outbox.add([message("alarm")] * 3))) & set(ids(rows))


def test_starting_on_an_unwritable_disk_keeps_the_alarms(tmp_path):
    """The spare stands in for the database until that can be opened."""
    with opened(tmp_path) as outbox:
        old = outbox.add([message("summary")], pack({"latched": True}))
        outbox.keep_spare()
    with unwritable_disk():
        outbox = Outbox(tmp_path, 10**7, "river", "pier")
        saved, rows = unpack(outbox.checkpoints), outbox.add([message("alarm")])
    assert saved == {"latched": True}
    assert ids(rows) != ids(old)
    outbox.retry()
    assert [row.subtopic for row in unsent(outbox)] == ["alarm/damage", "summary"]
    outbox.close()


def test_memory_is_bounded_while_the_disk_is_unwritable(tmp_path):
    """The same rule holds there: summaries go, counted, and alarms stay."""
    with opened(tmp_path) as outbox, unwritable_disk():
        outbox.add([message("alarm", 1), message("alarm", 2)])
        alarms = unsent(outbox)
        for _ in range(8):
            outbox.add([message("summary", text="x")] * 1000)
        left, lost = unsent(outbox), outbox.losses["dropped_messages"]
    assert [row.subtopic for row in alarms] == ["alarm/damage"] * 2
    assert left[:2] == alarms
    assert len(left) == outbox.backlog == 8002 - lost <= 5000


def test_a_renamed_gateway_sends_its_backlog_under_its_new_name(tmp_path):
    """It also takes a new stream, since a copied card is renamed too."""
    with opened(tmp_path) as outbox:
        outbox.add([message("alarm")])
        stream = outbox.numbering.stream
    with opened(tmp_path, gateway="pier-2") as outbox:
        assert {json.loads(row.payload)["gateway"] for row in unsent(outbox)} == {"pier-2"}
        assert outbox.numbering.stream != stream


@pytest.mark.parametrize("version", [3, 4, 99])
def test_a_newer_format_is_refused_and_left_alone(tmp_path, version):
    """Going back a release must not take a good database for a damaged one."""
    with opened(tmp_path) as outbox:
        outbox.add([message("alarm")])
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript(setting_format(version))
    for attempt in (lambda: opened(tmp_path), lambda: read_history(tmp_path)):
        with pytest.raises(UserError, match="newer edge-agent"):
            attempt()
    assert not (tmp_path / "state.db.damaged").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_no_flipped_bit_of_the_header_stops_the_gateway_or_loses_an_alarm_unsaid(tmp_path, version):
    """The outbox opens, can write, and holds the alarm or reports its loss."""
    whole = tmp_path / "whole"
    whole.mkdir()
    with opened(whole) as outbox:
        outbox.add([message("alarm")], pack({"latched": True}))
    if version == 1:
        with contextlib.closing(sqlite3.connect(whole / "state.db")) as database:
            database.executescript(f"DROP TABLE checkpoints; {setting_format(1)}")
    original = (whole / "state.db").read_bytes()
    # Bytes 72 to 91 are unused, and the versions are in bytes 60 to 71.
    for bit in range(15 * 8 if version == 2 else 60 * 8, 72 * 8):
        flipped = bytearray(original)
        flipped[bit // 8] ^= 1 << bit % 8
        with tempfile.TemporaryDirectory(dir="/dev/shm") as name, structlog.testing.capture_logs():
            (Path(name) / "state.db").write_bytes(flipped)
            with opened(Path(name), limit_bytes=10**5) as outbox:
                incidents = outbox.incidents.take()
                outbox.add([message("state")], reported=len(incidents))
                assert outbox.trouble is None, bit
                assert "alarm/damage" in outbox.current or incidents, bit
                if bit // 8 in range(60, 64):
                    assert "alarm/damage" in outbox.current, bit
                    assert "flipped" in incidents[0].explanation


def test_history_is_read_by_time_in_the_order_of_seq(tmp_path):
    """A clock step reorders nothing, and what stood at the start can be had too."""
    with opened(tmp_path) as outbox:
        outbox.add([message("state", 1), message("state", 2)])
        outbox.add([message("summary", time_s) for time_s in (30, 10, 20, 99)])
        assert [each.seq for each in read_history(tmp_path, utc(10), utc(30))] == [3, 4, 5]
        assert [each.seq for each in read_history(tmp_path, utc(25), standing=True)] == [2, 3, 6]


def test_an_alarm_that_stood_comes_with_its_whole_episode(tmp_path):
    """A report that begins during an open alarm shows who acknowledged it, and no ended one."""
    first, second = message("alarm", 1), message("alarm", 3)
    reset = first.model_copy(update={"event": "reset", "active": False, "time": utc(2)})
    seen = second.model_copy(update={"event": "acknowledged", "time": utc(4)})
    with opened(tmp_path) as outbox:
        outbox.add([first, reset, second, seen])
        assert [each.seq for each in read_history(tmp_path, utc(9), standing=True)] == [3, 4]

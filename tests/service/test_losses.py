"""No alarm is lost without a word, whatever happens to the disk, the files or the card."""

import json
import random
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from edge_agent.store.checkpoints import Spare, pack, unpack
from edge_agent.store.history import parse_message
from edge_agent.uplink.connection import TAKEN_OVER
from tests.service.rig import QUICK, Gateway, bridge, retained, write_config
from tests.service.stepped import Broker, Pitch
from tests.support import AGENT, ROOT, Subscriber, free_port, run, wait_until


def reboot(runtime_folder):
    for path in runtime_folder.iterdir():
        path.unlink()


def assert_in_doubt_until_reset(gateway, subject="system-database"):
    """Across a restart too. Once every alarm is reset, it is healthy for good."""
    assert gateway.play(80).restart().play(20).condition == "unknown"
    assert gateway.alarms[subject].doubt
    for name in gateway.alarms:
        assert gateway.operate("reset", name).ok
    assert gateway.play(20).condition == gateway.restart().play(20).condition == "healthy"


def assert_no_id_is_reused(broker):
    payloads = {each.payload for each in broker.published if b'"seq"' in each.payload}
    assert len({parse_message(each).id for each in payloads}) == len(payloads)


def change_checkpoints(folder, change):
    with closing(sqlite3.connect(folder / "state.db")) as database, database:
        saved = unpack(dict(database.execute("SELECT * FROM checkpoints")))
        change(saved)
        database.executemany("REPLACE INTO checkpoints VALUES (?, ?)", pack(saved).items())


@pytest.mark.parametrize("from_the_start", [False, True])
@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.parametrize(
    ("disk", "online", "rebooted"),
    [
        ("full", False, True),
        ("full", True, False),
        ("read-only", False, False),
        ("read-only", True, True),
    ],
)
def test_a_strike_that_the_disk_would_not_take(
    gateway, runtime_folder, disk, online, rebooted, end, from_the_start
):
    """The next start is in doubt. What the broker retains stands again, and can be reset."""
    if not online:
        gateway.broker.fail()
    gateway.disk = disk
    if from_the_start:
        gateway.restart()
    episode = gateway.play(20, strike_g=0.4).alarms["impact"].episode
    getattr(gateway, end)()
    gateway.disk = None
    if rebooted:
        reboot(runtime_folder)
    gateway.start().play(20)
    assert gateway.losses["unknown_runs" if online else "unsaved_runs"] == 1
    if online:
        assert gateway.alarms["impact"].episode == episode
    gateway.broker.up = True
    assert_in_doubt_until_reset(gateway)
    assert not online or gateway.broker.holds("alarm/impact").event == "reset"
    assert_no_id_is_reused(gateway.broker)


def test_a_disk_that_recovers_and_a_power_cut_leave_no_doubt(gateway, runtime_folder):
    """Nothing was lost, so nobody is called out."""
    gateway.disk = "full"
    gateway.play(70)
    gateway.disk = None
    assert not gateway.play(90).alarms
    for _ in range(3):
        stream = gateway.view()["status"]["stream"]
        gateway.kill()
        reboot(runtime_folder)
        assert (gateway.start().play(20).condition, gateway.alarms) == ("healthy", {})
        assert gateway.view()["status"]["stream"] == stream


HARM = {
    "database removed": lambda folder: [each.unlink() for each in folder.glob("state.db*")],
    "database garbled": lambda folder: (folder / "state.db").write_bytes(b"\xa5" * 20_000),
    "log removed": lambda folder: (folder / "state.db-wal").unlink(),
    "both emptied": lambda folder: [(folder / n).write_bytes(b"") for n in ("state.db", "spare")],
    "both removed": lambda folder: [(folder / n).unlink() for n in ("state.db", "spare")],
    "folder removed": shutil.rmtree,
}


@pytest.mark.parametrize("harm", HARM)
def test_a_lost_database_is_said_and_the_alarms_stand(gateway, harm):
    """From the spare with what was learned, or else from the broker as soon as that answers."""
    episode = gateway.restart().play(20, strike_g=0.4).wait(1).alarms["impact"].episode
    gateway.kill()
    if harm == "database garbled":
        (gateway.folder / "state.db-wal").unlink()
    HARM[harm](gateway.folder)
    gateway.broker.up = harm == "folder removed"
    gateway.start().settle()
    assert gateway.alarms["system-database"].doubt
    if harm.startswith(("database", "log")):
        assert gateway.alarms["impact"].episode == episode
        assert gateway.engine.publisher.pipeline.save()["pitch"]["windows"] >= 12
    gateway.broker.up = True
    assert gateway.play(10).alarms["impact"].episode == episode
    assert_in_doubt_until_reset(gateway)
    assert_no_id_is_reused(gateway.broker)


def test_no_flipped_bit_stops_the_gateway_or_ends_an_alarm(gateway, tmp_path):
    """SQLite checks the shape of its pages, but not what they hold."""
    gateway.broker.fail()
    episode = gateway.play(70, strike_g=0.4).alarms["impact"].episode
    gateway.engine.delivery.outbox.dropped = [(1, 2)]
    gateway.stop()
    shutil.copytree(gateway.folder, tmp_path / "whole", ignore=shutil.ignore_patterns("evidence"))
    whole, rng = (gateway.folder / "state.db").read_bytes(), random.Random(0)
    # Each row's header and numbers, and the facts in ``kept``: text is the least likely to harm.
    ends = [each.start() for each in re.finditer(rb'{"schema|dropped\[|streams{|losses{', whole)]
    used = [place for end in ends for place in range(end - 32, end + 16)]
    for place in rng.sample(used, 30):
        shutil.copytree(tmp_path / "whole", gateway.folder, dirs_exist_ok=True)
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.randrange(8)
        (gateway.folder / "state.db").write_bytes(flipped)
        gateway.broker = Broker()
        gateway.start().wait(1)
        assert gateway.broker.holds("alarm/impact").episode == episode, place
        assert gateway.operate("reset", "impact").ok
        gateway.stop()


def test_a_database_removed_while_it_runs_is_replaced(gateway):
    """SQLite itself would go on writing to the deleted file."""
    gateway.play(10, strike_g=0.4)
    (gateway.folder / "state.db").unlink()
    gateway.play(10).kill()
    assert "impact" in gateway.start().play(10).alarms
    assert_in_doubt_until_reset(gateway)


def test_a_restored_backup_reuses_no_id(gateway, tmp_path):
    """Only the broker shows that it is old, as the whole folder went back."""
    gateway.stop()
    shutil.copytree(gateway.folder, tmp_path / "backup")
    gateway.start().play(10, strike_g=0.4).stop()
    shutil.copytree(tmp_path / "backup", gateway.folder, dirs_exist_ok=True)
    assert "impact" in gateway.start().play(70).alarms
    assert_in_doubt_until_reset(gateway)
    assert_no_id_is_reused(gateway.broker)


@pytest.mark.parametrize("component", ["pitch", "alarms", "clock", "service"])
def test_an_unusable_checkpoint_costs_only_itself(gateway, component):
    """A copy is kept, the alarms stand, and the others keep what they have learned."""
    episode = gateway.play(20, loss_hz=1).alarms["damage"].episode
    gateway.stop()
    change_checkpoints(gateway.folder, lambda saved: saved.update({component: {"renamed": 1}}))
    gateway.start().play(10)
    assert gateway.alarms["damage"].episode == episode
    assert component in gateway.alarms["system-database"].explanation
    copy = Spare.decode((gateway.folder / "saved.damaged").read_bytes())
    assert unpack(copy.checkpoints)[component] == {"renamed": 1}
    windows = gateway.engine.publisher.pipeline.save()["pitch"]["windows"]
    assert windows == (4 if component == "pitch" else 20)
    gateway.operate("reset", "damage")
    assert_in_doubt_until_reset(gateway)


@pytest.mark.parametrize("harm", ["DELETE FROM checkpoints", "UPDATE checkpoints SET state = 'x'"])
def test_a_missing_or_garbled_checkpoint_comes_from_the_spare(gateway, harm):
    """What was learned does not vanish, and the failing disk is reported."""
    gateway.stop()
    with closing(sqlite3.connect(gateway.folder / "state.db")) as database, database:
        database.execute(f"{harm} WHERE component = 'pitch'")
    assert "pitch" in gateway.start().wait(1).alarms["system-database"].explanation
    assert gateway.engine.publisher.pipeline.save()["pitch"]["windows"] == 8


def test_a_checkpoint_that_crashes_later_is_set_aside_with_no_restart(gateway):
    """It restores, and fails only at the next window."""
    gateway.play(10, strike_g=0.4).stop()
    change_checkpoints(gateway.folder, lambda saved: saved["pitch"].update(windows=None))
    gateway.start().play(30)
    assert "pitch" in gateway.alarms["system-database"].explanation
    assert "impact" in gateway.alarms
    assert_in_doubt_until_reset(gateway)


def test_a_failure_that_passes_costs_nothing_learned(gateway, monkeypatch):
    """One that lasts leaves the other detectors running, and the state unknown."""
    with monkeypatch.context() as patch:
        patch.setattr(Pitch, "judge", lambda *_: 1 / 0)
        gateway.play(3)
    assert set(gateway.play(20).alarms) == {"system-analysis"}
    assert gateway.engine.publisher.pipeline.save()["pitch"]["windows"] > 8
    monkeypatch.setattr(Pitch, "judge", lambda *_: 1 / 0)
    gateway.play(60).operate("reset", "system-database")
    assert gateway.play(60).condition == "unknown"
    assert "impact" in gateway.play(10, strike_g=0.4).alarms


@pytest.mark.parametrize("copy_shows", [True, False])
def test_a_copied_card_is_an_alarm_on_both_and_reuses_no_id(
    stepped, tmp_path, monkeypatch, copy_shows
):
    """Even if the two machines cannot be told apart, and the copy was struck while offline."""
    if not copy_shows:
        monkeypatch.setattr("edge_agent.store.files.StateFiles.identity", "the same")
    first = stepped().play(20)
    first.stop()
    shutil.copytree(first.folder, tmp_path / "copy")
    first.start().play(130)
    second = stepped("copy", broker=Broker(), clock=first.clock)
    second.broker.fail()
    episode = second.play(10, strike_g=0.4).alarms["impact"].episode
    second.stop()
    second.broker = first.broker
    second.start()
    for _ in range(4):
        for each in (second, first):
            each.play(5)
    for each in (first, second):
        assert (each.condition, each.alarms["system-twin"].doubt) == ("unknown", True)
    assert episode in {each.episode for each in first.broker.messages("alarm")}
    assert_no_id_is_reused(first.broker)
    first.operate("reset", "system-twin")
    second.play(5)
    assert "system-twin" in first.play(5).alarms
    second.stop()
    assert_in_doubt_until_reset(first, "system-twin")


@pytest.mark.parametrize(
    ("reason", "alarm"),
    [
        (TAKEN_OVER, "twin"),
        ("lost", "uplink"),
    ],
)
def test_a_twin_shows_where_nothing_can_be_read_back(stepped, reason, alarm):
    """Some brokers say why they hang up; with the others, the hanging up is the sign."""
    gateway = stepped().play(10)
    gateway.broker.readable = False
    for _ in range(8):
        (client,) = gateway.broker.clients.values()
        client.end(reason, will=True)
        gateway.play(10)
    assert "name" in gateway.play(10).alarms[f"system-{alarm}"].explanation


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_mosquitto_gives_back_a_lost_alarm_and_shows_a_twin(tmp_path, broker, protocol):
    """With the folder gone the strike still stands. A copy that then starts is found by both."""
    config = write_config(tmp_path, broker.port, mqtt={"protocol": protocol}, **QUICK)
    with Gateway(config) as gateway:
        gateway.play(40, strike_g=0.4)
        gateway.wait_until_sent()
    shutil.rmtree(gateway.folder)
    with Gateway(config) as gateway:
        wait_until(lambda: gateway.alarm("impact") and gateway.alarm("system", "database"))
        gateway.operate("reset", "impact")
        gateway.wait_until_sent()
        assert retained(broker.port)["alarm/impact"]["event"] == "reset"
    shutil.copytree(tmp_path / "state", tmp_path / "copy" / "state")
    copy = write_config(tmp_path / "copy", broker.port, mqtt={"protocol": protocol}, **QUICK)
    with Subscriber(broker.port) as room, Gateway(config) as first, Gateway(copy) as second:
        second.play(40, strike_g=0.4)
        wait_until(lambda: first.alarm("system", "twin") and second.alarm("system", "twin"))
        wait_until(lambda: room.payloads("alarm", type="impact", event="raised"))
    numbered = {json.dumps(each) for each in room.payloads() if "seq" in each}
    assert len({json.loads(each)["id"] for each in numbered}) == len(numbered)


def test_status_prints_json_whatever_is_left_of_the_database(tmp_path):
    """A flipped bit in the version, a newer version, a garbled message, and no database at all."""
    config = write_config(tmp_path, free_port(), source=bridge(speed=100))
    with Gateway(config) as gateway:
        gateway.wait_for("learning")
    path = gateway.folder / "state.db"
    whole = path.read_bytes()
    for content, words in [
        (whole[:60] + b"\x40" + whole[61:], None),
        (whole[:63] + b"\x63" + whole[64:], "newer"),
        (whole.replace(b'"kind"', b'"k\0nd"'), "is damaged"),
        (whole.replace(b'"kind"', b'"kine"'), "is damaged"),
        (b"", "is damaged"),
    ]:
        path.write_bytes(content)
        view = gateway.view()
        assert view["condition"] == "unknown"
        assert words in view["error"] if words else view["error"] is None
    result = run(AGENT, "status", "--json", "-c", config, ok=False)
    assert (result.returncode, json.loads(result.stdout)["running"]) == (3, False)


@pytest.mark.parametrize("removed", [None, "state.db"])
def test_a_state_folder_of_release_0_1_0_opens_whole(tmp_path, broker, removed):
    """It holds a day's self-learned baseline, an acknowledged strike, and 42 unsent messages."""
    folder = tmp_path / "state" / "simulated"
    with tarfile.open(ROOT / "tests/store/state-0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with closing(sqlite3.connect(folder / "state.db")) as database:
        query = "SELECT payload FROM unsent JOIN messages USING (seq)"
        backlog = [json.loads(payload) for (payload,) in database.execute(query)]
    if removed:
        (folder / removed).unlink()
    source = bridge(speed=600, start="2025-03-02T05:00:00Z", story=[{"temperature_c": 8}])
    config = write_config(tmp_path, broker.port, source=source, modes={"learn_days": 1})
    with Subscriber(broker.port) as room, Gateway(config) as gateway:
        wait_until(
            lambda: room.payloads("change", what="started", stream=gateway.status()["stream"])
        )
        alarm = wait_until(lambda: gateway.alarm("impact"))
        assert (alarm["acknowledged"], alarm["episode"]) == (True, "impact-20250302T042500Z-1")
        assert bool(gateway.alarm("system", "database")) == bool(removed)
        gateway.operate("reset", "impact")
        if removed:
            gateway.operate("reset", "system-database")
        else:
            wait_until(lambda: all(each in room.payloads() for each in backlog))
            assert (len(backlog), gateway.status()["stream"]) == (42, backlog[0]["stream"])
        gateway.wait_for("healthy")
    assert "learning" not in {each["condition"] for each in room.payloads("state")}
    assert not list(folder.glob("saved.damaged*"))

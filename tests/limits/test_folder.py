import json
import os
from datetime import UTC, datetime
from itertools import pairwise
from threading import Event

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edge_agent.detectors.table import DetectorTable
from edge_agent.messages import Message
from edge_agent.service.assembly import assemble
from edge_agent.settings import Settings
from edge_agent.sources.folder import FolderSource
from edge_agent.testing import FakeClock

NOON_S = 1_800_014_400
HEADER = "time,bearing [mm]\n"
TOA5 = (
    '"TOA5","pier","CR1000X","1","CR1000X.Std.05","CPU:a.CR1X","1","Slow"\r\n'
    '"TIMESTAMP","RECORD","bearing"\r\n"TS","RN","mm"\r\n"","","Smp"\r\n'
)


def stamp(time_s):
    return f"{datetime.fromtimestamp(time_s, UTC):%F %T}"


def table(start_s, values, step_s=10):
    rows = (f"{stamp(start_s + step_s * index)},{each}\n" for index, each in enumerate(values))
    return HEADER + "".join(rows)


class OnePoll(Event):
    def wait(self, timeout=None):
        return True


class Gateway:
    """A folder source and its pipeline, with what a service would have committed."""

    def __init__(self, folder, **source):
        limits = [{"channel": "bearing", "above": {"warning": 40}}]
        source = {"type": "folder", "path": folder, **source}
        self.settings = Settings(site="s", gateway="g", source=source, limits=limits)
        self.folder, self.clock, self.said, self.saved = folder, FakeClock(NOON_S), [], "{}"
        self.restart()

    def restart(self):
        expected = DetectorTable(self.settings).expected
        self.source = FolderSource(self.settings.source, expected, self.clock)
        self.build(assemble(self.settings, [self.source]))

    def build(self, assembly):
        self.assembly, self.pipeline, self.heard_s = assembly, assembly.pipeline, None
        assert self.pipeline.restore(json.loads(self.saved), 0) == {}
        self.source.resume(self.pipeline.progress[0].save())

    def commit(self, outputs):
        if messages := [each for each in outputs if isinstance(each, Message)]:
            self.said += messages
            self.saved = json.dumps(self.pipeline.save())

    def drop(self, name, text, mode="w"):
        with (self.folder / name).open(mode, newline="") as file:
            file.write(text)
        os.utime(self.folder / name, (self.clock.time(),) * 2)
        return self

    def wait(self, seconds=0, *, killed_after=None):
        self.clock.advance(seconds)
        for _ in range(4):
            for block in self.source.blocks(OnePoll()):
                self.heard_s = self.clock.monotonic()
                for step in self.pipeline.cut(block):
                    self.commit(self.pipeline.apply(step))
                    if killed_after is not None and (killed_after := killed_after - 1) < 0:
                        return self.restart() or self
            if self.source.layout != self.pipeline.layouts[0]:
                self.commit(self.pipeline.finish())
                self.build(self.assembly.afresh())
        silent_s = self.clock.monotonic() - (self.heard_s or 0)
        self.commit(self.pipeline.idle(silent_s, self.clock.time(), self.source.trouble))
        return self

    def of(self, kind):
        return [each for each in self.said if each.kind == kind]

    @property
    def state(self):
        return self.of("state")[-1]

    def summarised(self):
        """The count and the sum of every reading in the summaries."""
        self.wait().wait(30)
        minutes = [each.readings["bearing"] for each in self.of("summary") if each.readings]
        return sum(each.count for each in minutes), round(sum(m.count * m.mean for m in minutes))


def test_an_empty_folder_waits_and_hourly_files_are_no_stall(tmp_path):
    """The state is healthy between files, and unknown once the logger has stopped."""
    gateway = Gateway(tmp_path).wait(20)
    assert (gateway.state.condition, gateway.state.reason) == (
        "unknown",
        f"no data: {tmp_path} holds no recording yet",
    )
    for hour in range(3):
        gateway.drop(f"{hour}.csv", table(NOON_S + 3600 * (hour - 1), [10] * 360)).wait()
        assert gateway.wait(3600).state.condition == "healthy"
    assert "the newest data" in gateway.wait(2000).state.reason
    assert [each.condition for each in gateway.of("state")].count("healthy") == 1


def test_an_old_file_alarms_in_its_own_time_and_vouches_for_nothing(tmp_path):
    """Nor does a late one, whose samples are still judged once."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 86400, [10] * 360)).wait()
    assert gateway.state.condition == "unknown"
    gateway.drop("late.csv", table(NOON_S - 2 * 86400, [10] * 100 + [50] * 260)).wait()
    assert gateway.of("alarm")[0].onset.timestamp() == NOON_S - 2 * 86400 + 1000
    assert gateway.summarised() == (720, 10 * 460 + 50 * 260)
    assert "healthy" not in {each.condition for each in gateway.of("state")}


def test_a_copy_and_an_overlapping_file_add_only_what_is_new(tmp_path):
    """A table that is renamed, or collected again from further back, is not judged twice."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 600, [1] * 60)).wait()
    gateway.drop("a.backup.csv", table(NOON_S - 600, [1] * 60)).wait(600)
    gateway.drop("again.csv", table(NOON_S - 1200, [1] * 180)).wait()
    assert gateway.summarised() == (180, 180)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("\0\1\2\3" * 99, "bad.csv"),
        (table(NOON_S, [1] * 9).replace("bearing", "other"), "source.pattern"),
        ("t [s],bearing [mm]\n" + "".join(f"{n},1\n" for n in range(9)), "when it was recorded"),
    ],
)
def test_a_bad_file_is_named_and_stops_nothing(tmp_path, text, why):
    """It has a minute to become whole. The logger's files are left as they are."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 600, [1] * 60)).wait()
    assert gateway.drop("bad.csv", text).wait().source.trouble is None
    gateway.drop("b.csv", table(NOON_S, [1] * 60)).wait(600)
    assert why in gateway.source.trouble
    assert (gateway.state.condition, gateway.summarised()) == ("healthy", (120, 120))
    assert (tmp_path / "bad.csv").read_text() == text


def test_a_file_that_fills_a_gap_in_another_is_judged(tmp_path):
    """What a logger could not deliver at the time is not taken for read."""
    text = table(NOON_S - 1800, [1] * 60) + table(NOON_S - 600, [1] * 60).removeprefix(HEADER)
    gateway = Gateway(tmp_path).drop("a.csv", text).wait()
    assert gateway.drop("b.csv", table(NOON_S - 1200, [99] * 60)).summarised() == (180, 6060)
    assert gateway.of("alarm")[0].name == "limit-bearing"


def test_a_file_from_the_future_is_named_and_blinds_nothing(tmp_path):
    """The files that follow it are the present, after a restart too."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S + 1e7, [1] * 60)).wait().wait(61)
    assert "from the future" in gateway.source.trouble
    assert gateway.state.condition == "unknown"
    gateway.restart()
    assert gateway.drop("b.csv", table(NOON_S - 600, [1] * 60)).wait().state.condition == "healthy"


def test_a_stray_file_does_not_decide_the_channels_at_a_start(tmp_path):
    """Although it is the newest."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 600, [1] * 60)).wait(5)
    gateway.drop("b.csv", table(NOON_S, [1] * 9).replace("bearing", "other")).restart()
    assert gateway.source.layout.slow_names == ("bearing",)


def test_a_days_backlog_is_not_taken_for_the_loggers_rhythm(tmp_path):
    """A logger that stops just after it is noticed within two hours."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 600, [1] * 60)).wait().wait(86400)
    gateway.drop("a.csv", table(NOON_S, [1] * 8640).removeprefix(HEADER), "a").restart()
    assert gateway.wait().state.condition == "healthy"
    assert gateway.wait(7200).state.condition == "unknown"


@given(st.lists(st.tuples(st.integers(1, 2500), st.none() | st.integers(0, 30)), max_size=8))
def test_a_growing_table_is_summarised_once_through_kills(tmp_path_factory, history):
    """However it is cut mid-row and whenever the gateway is killed."""
    values = np.arange(240) % 37 + 100
    rows = (f'"{stamp(NOON_S + 10 * n)}",{n},{value}\r\n' for n, value in enumerate(values))
    text, written = TOA5 + "".join(rows), 0
    gateway = Gateway(tmp_path_factory.mktemp("logger"))
    for length, killed_after in (*history, (len(text), None)):
        gateway.clock.advance(2400 * len(text[written : written + length]) / len(text))
        gateway.drop("Slow.dat", text[written : written + length], "a")
        gateway.wait(killed_after=killed_after)
        written += length
    assert gateway.summarised() == (240, values.sum())
    assert [each.event for each in gateway.of("alarm") if each.type == "limit"][:2] == ["raised"]


def test_years_of_files_keep_a_small_checkpoint_and_are_not_read_again(tmp_path):
    """After a restart only the new file is judged."""
    gateway = Gateway(tmp_path)
    for index in range(80):
        gateway.drop(f"{index}.csv", table(NOON_S + 60 * (index - 80), [1] * 6))
    assert gateway.summarised() == (480, 480)
    assert len(json.loads(gateway.saved)["progress"]["merged"]) == 1
    gateway.restart()
    assert gateway.drop("new.csv", table(NOON_S, [2] * 6)).summarised() == (486, 492)


def test_the_old_rows_of_a_table_that_is_up_to_date_are_never_healthy(tmp_path):
    """The limit that they passed is one alarm, which the present rows carry on."""
    values = [10] * 200 + [55] * 40
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 3600 * 239, values, 3600)).wait()
    for hour in range(1, 4):
        gateway.wait(3600).drop("a.csv", f"{stamp(NOON_S + 3600 * hour)},55\n", "a").wait()
    assert "healthy" not in {state.condition for state in gateway.of("state")}
    events = [each.event for each in gateway.of("alarm") if each.type == "limit"]
    assert [event for event in events if event != "updated"] == ["raised"]


_DELIVERY = st.tuples(
    st.lists(st.sampled_from([10, 10, 55]), min_size=2, max_size=8),
    st.sampled_from([0, 0, 4000, 90_000]),
    st.booleans(),
)


@example([([10] * 4, 4000, False), ([10, 55], 0, False)], 600)
@given(st.lists(_DELIVERY, min_size=1, max_size=5), st.sampled_from([60, 600, 3600]))
def test_no_run_of_deliveries_hides_a_passed_limit(tmp_path_factory, deliveries, step_s):
    """Each brings some rows, may be late, and may meet a gateway that has just restarted."""
    gateway = Gateway(tmp_path_factory.mktemp("logger")).drop("a.csv", HEADER)
    values = []
    for rows, late_s, restarts in [([10] * 3, 0, False), *deliveries]:
        text = table(NOON_S + step_s * len(values), rows, step_s).removeprefix(HEADER)
        values += rows
        due_s = NOON_S + step_s * (len(values) - 1) + late_s
        gateway.wait(max(due_s - gateway.clock.time(), 0))
        if restarts:
            gateway.restart()
        gateway.drop("a.csv", text, "a").wait()
        assert values[-1] == 10 or gateway.state.condition != "healthy"
        raised = any(each.type == "limit" for each in gateway.of("alarm"))
        assert raised == ((55, 55) in pairwise(values))

"""The console's bounded history, and its book-keeping of gaps."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.control_room import history as module
from edge_agent.control_room.history import History
from edge_agent.control_room.stream import BACKFILL, CHUNK, Stream
from edge_agent.errors import UserError
from edge_agent.ranges import Ranges
from edge_agent.reports.coverage import ConditionRun, Coverage, total_s
from edge_agent.reports.trends import Bucket, Trend, series
from tests.console.room import Room, figures
from tests.console.stories import START_S, Story

runs = st.tuples(st.integers(0, 40), st.integers(0, 40))


def numbers(pairs):
    return [number for first, last in pairs for number in range(first, last + 1)]


@given(st.lists(runs), runs)
def test_ranges_behave_as_a_set(added, asked):
    """Membership, order and gaps are those of a plain set, with touching runs joined."""
    ranges, plain = Ranges(added), set(numbers(added))
    assert numbers(ranges) == sorted(plain) == [n for n in range(42) if n in ranges]
    assert len(ranges) == sum(number - 1 not in plain for number in plain)
    assert numbers(ranges.missing(*asked)) == [n for n in numbers([asked]) if n not in plain]
    assert all(first <= last for first, last in ranges.missing(*asked))


@given(st.permutations(range(60)))
def test_a_trend_is_the_same_in_any_order(order):
    """Merging keeps every second, the mean and the extremes, within the limit on buckets."""
    story = Story()
    summaries = [story.summary(rms={"a": float(n)}, peak={"a": float(n)}) for n in range(60)]
    trend = Trend((Bucket.of(summaries[index]) for index in order), limit=7)
    assert series(trend.buckets, "rms:a").tolist() == [4.5, 14.5, 24.5, 34.5, 44.5, 54.5]
    assert series(trend.buckets, "peak:a").tolist() == [9, 19, 29, 39, 49, 59]
    assert trend.coverage.runs == [("healthy", START_S, START_S + 3600)]


@given(st.lists(st.tuples(st.sampled_from(["healthy", "damaged"]), st.integers(0, 30))))
def test_every_minute_has_its_worst_condition_or_is_a_gap(minutes):
    """Sources may overlap and arrive in any order, and nothing is counted twice."""
    coverage = Coverage(ConditionRun(condition, 60 * at, 60 * at + 60) for condition, at in minutes)
    shared = coverage.by_condition((0, 1800))
    damaged = {at for condition, at in minutes if condition == "damaged" and at < 30}
    heard = {at for _, at in minutes if at < 30}
    lengths = [total_s(shared[name]) / 60 for name in ("damaged", "healthy", None)]
    assert lengths == [len(damaged), len(heard - damaged), 30 - len(heard)]


def test_a_history_of_release_0_1_0_opens_whole(broker, tmp_path):
    """Its alarm, handling, baseline, levels, modes and gaps are shown, then and after a restart."""
    folder = tmp_path / "console"
    folder.mkdir()
    stored = Path(__file__).with_name("release-0.1.0") / "console.db.gz"
    (folder / "console.db").write_bytes(gzip.decompress(stored.read_bytes()))
    query = "gateway=shm-sim/river/pier-2"
    for _ in ("upgraded", "opened again"):
        with Room(broker, folder) as room:
            assert "night operator On my way" in room.text(f"/alarm?{query}&stream=s1&episode=e1")
            assert "edge-agent started" in room.text(f"/bridge?{query}")
            report = room.text(f"/report?{query}&period=all")
            assert "Damaged 30 min 10.0 % Healthy 4 h 80.0 % No data 30 min 10.0 %" in report
            assert "2026-01-01 04:10:00 2026-01-01 04:20:00 10 min" in report
            charts = figures(room.request(f"/charts?{query}&period=all")[1])
            assert charts["Vibration level"]["data"][0]["y"][0] == 0.002
            drawn = {trace["name"] for trace in charts["Frequencies over time"]["data"]}
            assert drawn >= {"Learned band", "Observed", "In alarm"}
            assert "frequency_hz:mode 4" in room.request(f"/spreadsheet?{query}&period=all")[1]


def test_a_gateway_that_never_resends_is_not_pestered():
    """A first visit asks for a bounded past, newest first, and a day's retries are few."""
    story, stream = Story(), Stream()
    story.seq = 10**6
    stream.take(story.state(), now_s=0)
    asked = [stream.next_request(0, Ranges(), now_s) for now_s in range(0, 86400, 10)]
    asked = [each for each in asked if each]
    assert asked[0] == (10**6 - CHUNK + 1, 10**6)
    assert min(first for first, _ in asked) == 10**6 + 1 - BACKFILL
    assert len(asked) <= 14 * BACKFILL / CHUNK


def test_old_minutes_live_on_as_hours(tmp_path, monkeypatch):
    """Each gateway is held to its counts, and a long period is then drawn from hours."""
    monkeypatch.setattr(module, "KEPT", {60: 90, 3600: 4, 43200: 0})
    monkeypatch.setattr(module, "KEPT_EVENTS", 3)
    story = Story()
    with closing(History(tmp_path)) as history:
        history.add("key", story.alarm())
        for _ in range(6 * 60):
            history.add("key", story.summary())
            history.add("key", story.state())
            history.add("key", story.alarm("updated"))
        history.prune("key")
        hours = [bucket.runs for bucket in history.buckets("key", START_S, story.time_s)]
        starts_s = range(START_S + 7200, story.time_s, 3600)
        assert hours == [[("healthy", start_s, start_s + 3600)] for start_s in starts_s]
        assert len(list(history.buckets("key", story.time_s - 3600, story.time_s))) == 60
        assert [len(history.events("key", kind, 9)) for kind in ("state", "alarm")] == [3, 1]


def test_the_file_keeps_to_its_size_and_alarms_go_last(tmp_path):
    """Past the size the oldest minutes make room, and the hours still reach back to the start."""
    story = Story()
    with closing(History(tmp_path, max_mb=0.5)) as history:
        history.add("key", story.alarm())
        for minute in range(4000):
            history.add("key", story.summary())
            if minute % 100 == 0:
                history.shrink()
                history.commit([])
        history.commit([])
        assert history.events("key", "alarm", 1)
        hours = list(history.buckets("key", START_S, story.time_s))
        assert (len(hours), hours[0].start_s) == (67, START_S)
        assert len(list(history.buckets("key", story.time_s - 3600, story.time_s))) == 60
    assert (tmp_path / "console.db").stat().st_size < 0.65e6


def test_an_unusable_history_is_refused_and_left_alone(tmp_path):
    """A second console, a newer format and a damaged file each get their own advice."""
    path = tmp_path / "console.db"
    for _ in ("new", "existing"):
        with closing(History(tmp_path)), pytest.raises(UserError, match="another console"):
            History(tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="newer edge-agent"):
        History(tmp_path)
    path.write_bytes(b"damaged" * 999)
    with pytest.raises(UserError, match="move the file aside"):
        History(tmp_path)
    assert path.read_bytes() == b"damaged" * 999

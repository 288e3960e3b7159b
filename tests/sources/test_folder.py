"""A logger's folder with wrong clocks, uneven rows, odd entries and years of files."""

import os
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from edge_agent.sources import folder
from tests.limits.test_folder import HEADER, NOON_S, Gateway, OnePoll, table


@pytest.mark.parametrize(("step_s", "jitter"), [(0.1, 0), (10, 0.1), (60, 0.02)])
def test_no_row_is_lost_or_repeated_where_a_table_has_grown(tmp_path, step_s, jitter):
    """Though rows come early or late, and the gateway is killed now and then."""
    rng, gateway = np.random.default_rng(0), Gateway(tmp_path).drop("a.csv", HEADER)
    times_s = NOON_S + step_s * (np.arange(120) + rng.uniform(-jitter, jitter, 120))
    rows = [f"{datetime.fromtimestamp(s, UTC):%F %T.%f}"[:-3] + ",1\n" for s in times_s]
    for count, part in enumerate(np.split(rows, [41, 53, 60, 77, 86, 103])):
        gateway.clock.advance(step_s * len(part))
        gateway.drop("a.csv", "".join(part), "a").wait(killed_after=9 if count % 2 else None)
    assert gateway.summarised() == (120, 120)


def test_a_table_that_is_copied_again_with_no_new_row_is_no_delivery(tmp_path):
    """Its whole length is not taken for the logger's rhythm, so a stop is noticed in time."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 36000, [1] * 600, 60)).wait()
    for start_s in (NOON_S, NOON_S + 600):
        for _ in range(4):
            gateway.wait(150).drop("a.csv", "", "a").wait()
        gateway.drop("a.csv", table(start_s, [1] * 10, 60).removeprefix(HEADER), "a").wait()
    assert gateway.state.condition == "healthy"
    assert gateway.wait(1800).state.condition == "unknown"


def test_a_restart_remembers_that_files_come_daily(tmp_path):
    """Half a day without one is then no stopped logger."""
    gateway = Gateway(tmp_path)
    for day in (-3, -2, -1):
        gateway.drop(f"{day}.csv", table(NOON_S + 86400 * day, [1] * 24, 3600))
        os.utime(tmp_path / f"{day}.csv", (NOON_S + 86400 * (day + 1),) * 2)
    gateway.summarised()
    gateway.restart()
    assert gateway.wait(43200).source.trouble is None


def test_a_table_grows_whatever_the_file_servers_clock_says(tmp_path):
    """Its new rows are read although the file seems not to have been written for years."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 600, [1] * 60)).wait(600)
    gateway.drop("a.csv", table(NOON_S, [50] * 60).removeprefix(HEADER), "a")
    os.utime(tmp_path / "a.csv", (1e9, 1e9))
    assert gateway.summarised() == (120, 3060)


def test_data_from_the_future_is_no_trouble_once_the_gateways_clock_is_set(tmp_path):
    """A computer with no clock battery starts behind its logger."""
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S + 7200, [1] * 60)).wait().wait(61)
    assert "from the future" in gateway.source.trouble
    gateway.clock.step(8400)
    assert gateway.drop("b.csv", table(NOON_S + 7800, [1] * 60)).wait().source.trouble is None


def test_an_entry_that_cannot_be_looked_at_hides_no_other(tmp_path):
    """Here it is a link to itself."""
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    gateway = Gateway(tmp_path).drop("a.csv", table(NOON_S - 600, [1] * 60))
    assert gateway.summarised() == (60, 60)


def test_a_file_that_breaks_the_reader_costs_no_other(tmp_path, monkeypatch):
    """It is named, and those that came with it are read."""
    gateway, playlist = Gateway(tmp_path), folder.Playlist
    monkeypatch.setattr(
        folder, "Playlist", lambda p, *a, **k: 1 / (p[0].stem != "a") and playlist(p, *a, **k)
    )
    gateway.drop("a.csv", table(NOON_S - 1200, [1] * 60)).drop(
        "b.csv", table(NOON_S - 600, [1] * 60)
    )
    assert gateway.summarised() == (60, 60)
    assert "a.csv: ZeroDivisionError" in gateway.wait(60).source.trouble


def test_old_files_do_not_hold_up_the_present_after_a_restart(tmp_path, monkeypatch):
    """They are looked at a few at a time, and one that came meanwhile is still judged."""
    monkeypatch.setattr(folder, "_OLD_AT_ONCE", 2)
    gateway, opened, playlist = Gateway(tmp_path), [], folder.Playlist

    # The time at which a file came counts too, and cannot be set.
    today_s = round(time.time() + 30 * 86400)
    gateway.clock.step(today_s - NOON_S)

    def drop_old(day):
        gateway.drop(f"{day}.csv", table(today_s + 86400 * day, [1] * 6))
        os.utime(tmp_path / f"{day}.csv", (today_s + 86400 * day + 60,) * 2)

    for day in (-9, -8, -7, -6, -5, 0):
        drop_old(day)
    gateway.wait(60).summarised()
    drop_old(-3)
    gateway.drop("new.csv", table(today_s + 60, [1] * 6)).restart()
    monkeypatch.setattr(
        folder, "Playlist", lambda p, *a, **k: opened.append(p[0].stem) or playlist(p, *a, **k)
    )
    blocks = (each for _ in range(2) for each in gateway.source.blocks(OnePoll()))
    assert next(blocks).time_s == today_s + 60
    assert set(opened) == {"-9", "-8", "0", "new"}
    gateway.restart()
    assert gateway.summarised() == (48, 48)


def test_a_logger_that_has_lost_a_watched_channel_does_not_stop_the_next_start(tmp_path):
    """The channel is missing from its files, as it was before the restart."""
    gateway = Gateway(tmp_path)
    for index in range(12):
        text = table(NOON_S + 60 * index, ["1,1" if index < 4 else 1] * 6)
        names = "bearing [mm],crack" if index < 4 else "crack"
        gateway.drop(f"{index}.csv", text.replace("bearing", names)).clock.advance(60)
    gateway.restart()
    assert gateway.source.layout.slow_names == ("bearing", "crack")

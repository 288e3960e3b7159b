"""Reading text against pandas.read_csv, TDMS against npTDMS, and replay's memory on 2 GB files.

python -m benchmarks.reading [--gigabytes 2]. All data is random numbers.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from nptdms import ChannelObject, TdmsFile, TdmsWriter

from benchmarks.harness import finish, race, report, usage
from edge_agent.offline.modes import modes_of_files
from edge_agent.recordings import Playlist, Selection
from edge_agent.recordings.text.rows import RowParser

RATE_HZ = 1000
NAMES = [f"A{index} [g]" for index in range(1, 6)]


def table(rows, first=0, stamps=False):
    values = np.random.default_rng(first).normal(0, 0.01, (5, rows))
    ticks = np.arange(first, first + rows)
    times = np.datetime64("2024-03-14", "ms") + ticks if stamps else ticks / RATE_HZ
    return pl.DataFrame({"time": times, **dict(zip(NAMES, values, strict=True))})


def play(path, lean=False):
    return sum(block.samples.shape[1] for block in Playlist([path], lean=lean).blocks())


def text_speed(folder):
    # A process reads its first few rows with NumPy, which only saves loading Polars.
    path, RowParser.numpy_bytes = folder / "speed.csv", 0
    european = {"separator": ";", "decimal_comma": True, "float_precision": 6}
    for what, rows, stamps, writing, reading in (
        ("0.2 MB, six decimals", 3_500, False, {"float_precision": 6}, {}),
        ("3 MB, six decimals", 50_000, False, {"float_precision": 6}, {}),
        ("20 MB, six decimals", 350_000, False, {"float_precision": 6}, {}),
        ("200 MB, six decimals", 3_500_000, False, {"float_precision": 6}, {}),
        ("20 MB, 17 digits", 170_000, False, {}, {}),
        ("20 MB, dates", 270_000, True, {"float_precision": 6}, {"parse_dates": ["time"]}),
        ("20 MB, decimal commas", 350_000, False, european, {"sep": ";", "decimal": ","}),
    ):
        table(rows, stamps=stamps).write_csv(path, **writing)
        assert play(path) == rows
        times = race(
            3 if rows < 1_000_000 else 1,
            ours=lambda: play(path),
            lean=lambda: play(path, lean=True),
            pandas=lambda reading=reading: pd.read_csv(path, **reading),
        )
        # On a small file, most of the time goes into finding its layout, which pandas is told.
        target = 1 if rows > 10_000 else None
        report(f"{what}: against pandas", times["pandas"] / times["ours"], "x", at_least=target)
        report(
            f"{what}: in the service's smaller pieces, against pandas",
            times["pandas"] / times["lean"],
            "x",
        )


def write_tdms(path, seconds, seconds_a_segment):
    values = np.random.default_rng(0).normal(0, 0.01, (5, seconds_a_segment * RATE_HZ))
    properties = {"unit_string": "g", "wf_increment": 1 / RATE_HZ}
    channels = [
        ChannelObject("v", f"A{index}", row, properties)
        for index, row in enumerate(values.astype(np.float32), 1)
    ]
    with TdmsWriter(str(path)) as writer:
        for _ in range(seconds // seconds_a_segment):
            writer.write_segment(channels)


def tdms_speed(folder):
    path = folder / "speed.tdms"
    for seconds_a_segment in (1, 600):
        write_tdms(path, 3600, seconds_a_segment)
        times = race(3, ours=lambda: play(path), nptdms=lambda: TdmsFile.read(path))
        what = f"72 MB of TDMS in segments of {seconds_a_segment} s: against TdmsFile.read"
        report(what, times["nptdms"] / times["ours"], "x")


def many_channels(folder):
    paths = {count: folder / f"{count}.npy" for count in (1000, 4000)}
    for count, path in paths.items():
        np.save(path, np.random.default_rng(0).normal(size=(4100, count)).astype(np.float32))
    times = race(
        1,
        few=lambda: modes_of_files([paths[1000]], Selection(50)),
        many=lambda: modes_of_files([paths[4000]], Selection(50)),
    )
    report("modes of 4,000 channels: processor time", times["many"], "s")
    report("the same against 1,000 channels", times["many"] / times["few"], "x", at_most=6)


def replay_memory(path):
    _, cpu_s, peak_mb = usage(sys.executable, "-m", "edge_agent", "replay", path)
    what = f"replay of {path.stat().st_size / 1e9:.1f} GB of {path.suffix[1:].upper()}"
    report(f"{what}: peak memory", peak_mb, "MB", at_most=300)
    report(f"{what}: processor time", cpu_s, "s")
    path.unlink()


def large_files(folder, size):
    with (folder / "large.csv").open("wb") as file:
        first = 0
        while file.tell() < size:
            table(500_000, first).write_csv(file, include_header=not first, float_precision=6)
            first += 500_000
            file.seek(0, os.SEEK_END)
    replay_memory(folder / "large.csv")
    write_tdms(folder / "large.tdms", int(size / (20 * RATE_HZ)), 1)
    replay_memory(folder / "large.tdms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="0 leaves the large files out")
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as name:
        text_speed(Path(name))
        tdms_speed(Path(name))
        many_channels(Path(name))
        if gigabytes:
            large_files(Path(name), gigabytes * 1e9)
    finish()

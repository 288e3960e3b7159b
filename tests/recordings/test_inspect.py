import json
import subprocess
import sys

import numpy as np
import pytest

from edge_agent.recordings import Selection
from edge_agent.recordings.summary import summarise
from tests.recordings.files import csv, noise, stamp, stamped, tdms
from tests.support import AGENT, run

VALUES = noise()


def test_json(tmp_path):
    """Every channel is listed with its unit, own rate, count and level."""
    path = tdms(tmp_path / "a.tdms", VALUES, temperatures=[3.0, 4.0])
    found = json.loads(run(AGENT, "inspect", path, "--json").stdout)
    keys = ("name", "unit", "sample_rate_hz", "samples", "rms")
    assert sorted([each[key] for key in keys] for each in found["channels"]) == [
        ["a", "g", 100, 400, pytest.approx(np.sqrt(np.mean(VALUES[0] ** 2)))],
        ["b", "g", 100, 400, pytest.approx(np.sqrt(np.mean(VALUES[1] ** 2)))],
        ["deck", "°C", 1, 2, pytest.approx(12.5**0.5)],
    ]
    assert found["start_time"] == "2024-03-14T23:59:58Z"


def test_bad_files_give_one_line(tmp_path):
    """A missing, empty, cut or wrong-rate file gives one line and a failure."""
    whole = tdms(tmp_path / "whole.tdms", VALUES, segments=4)
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:-1000])
    for arguments, words in (
        (["missing"], "no such file"),
        (["empty"], "is empty"),
        ([whole, "--sample-rate", 50], "100 Hz, not the 50 Hz"),
        (["cut"], "cut off"),
    ):
        result = run(AGENT, "inspect", *arguments, ok=False, cwd=tmp_path)
        (line,) = result.stderr.splitlines()
        assert words in line
    assert "vibration" in result.stdout


def test_the_shared_options(tmp_path):
    """The time column, date order, units and zone reach the reader from the command line."""
    times = [stamp(row / 100 + 2, "03/04/2024 %H:%M:%S.%f") for row in range(400)]
    path = csv(tmp_path / "a.csv", "when,B 1,x", times, *VALUES)
    options = ("--time-column", "when", "--date-order", "MDY", "--timezone", "Europe/Berlin")
    printed = run(AGENT, "inspect", path, *options, "--units", "b*=µm/m, x=mg", "--json").stdout
    found = json.loads(printed)
    assert found["start_time"] == "2024-03-03T23:00:00Z"
    assert [(c["unit"], c["role"]) for c in found["channels"]] == [
        ("µm/m", "strain"),
        ("g", "vibration"),
    ]


def test_the_plain_install_is_enough(tmp_path):
    """TDMS and a little text load nothing heavy, and another format names its extra."""
    (tmp_path / "a.uff").write_text("    -1\n    58\n")
    script = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "scipy", "h5py", "pyuff"]))
from edge_agent.recordings import Playlist
list(Playlist(sys.argv[1:3]).blocks())
assert "polars" not in sys.modules
found = Playlist(sys.argv[1:], workers=2)
print(sum(block.duration_s for block in found.blocks()), *found.problems)
"""
    paths = [
        stamped(tmp_path / "a.csv", VALUES),
        tdms(tmp_path / "a.tdms", VALUES, 4),
        tmp_path / "a.uff",
    ]
    output = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert output.startswith("8.0 ")
    assert "'formats' extra" in output


def test_what_a_replay_would_decline(tmp_path):
    """A note says so, and a bad file among several leaves the others listed."""
    path = csv(tmp_path / "a.csv", "time,a,b", [stamp(-row / 100) for row in range(400)], *VALUES)
    summary = summarise([tmp_path / "missing", path], Selection())
    assert [each.samples for each in summary.channels] == [400, 400]
    assert "newest to the oldest" in summary.notes[0]
    assert "no such file" in summary.problems[0]

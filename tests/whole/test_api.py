import os
import sys

import numpy as np
import pytest

import edge_agent
from tests.support import AGENT, CONVERT, ROOT, run


def test_every_public_name_loads_and_importing_the_package_loads_none():
    """A driver's process and `--help` pay nothing for the API."""
    assert all(getattr(edge_agent, name) for name in edge_agent.__all__)
    run([sys.executable], "-c", "import sys, edge_agent; assert 'numpy' not in sys.modules")


def test_the_example_goes_from_files_to_plotted_modes_and_an_alarm(tmp_path):
    """It runs as a user would run it, on the README's recordings."""
    states = ("--states", "healthy,stiffness-25", "--records", 12, "--days", 1)
    run(CONVERT, "simulate", "bridge", "-o", tmp_path, *states, "--start", "2025-05-01")
    for state in ("healthy", "stiffness-25"):
        (tmp_path / state).mkdir()
        for path in tmp_path.glob(f"*-{state}.tdms"):
            path.rename(tmp_path / state / path.name)
    example = ROOT / "examples/from_file_to_alarm.py"
    printed = run([sys.executable], example, "healthy", "stiffness-25", cwd=tmp_path).stdout
    assert " anomaly: " in printed
    assert (tmp_path / "modes.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("seconds", "unit", "ok"), [(5, "g", False), (90, "V", False), (90, "g", True)]
)
def test_a_replay_that_judged_nothing_says_why_and_fails(tmp_path, seconds, unit, ok):
    """A file too short for the modes still succeeds if it was long enough to watch for impacts."""
    samples = np.random.default_rng(0).normal(0, 1e-3, (50 * seconds, 2))
    np.savetxt(
        tmp_path / "a.csv", samples, "%.6f", ",", header=f"a [{unit}],b [{unit}]", comments=""
    )
    result = run(AGENT, "replay", tmp_path / "a.csv", "--sample-rate", 50, ok=ok)
    assert "holds no unbroken window of 600 s" in result.stderr


def test_a_limit_that_no_channel_fits_is_never_passed_over(tmp_path):
    """A misspelt name is a warning in Python, as it is an error for the command."""
    (tmp_path / "a.csv").write_text("t [s],bearing [mm]\n" + "".join(f"{n},1\n" for n in range(99)))
    limits = [{"channel": name, "above": {"major": 4}} for name in ("bearing", "baering")]
    settings = edge_agent.Settings(site="s", gateway="g", limits=limits)
    with pytest.warns(UserWarning, match="no slow channel baering"):
        list(edge_agent.replay(tmp_path / "a.csv", settings=settings))


@pytest.mark.parametrize(
    ("heading", "times"),
    [("time [ms]", (1711893600000, 1711897200000)), ("time [d]", (45382.5833333333, 45382.625))],
)
def test_a_table_with_dates_as_numbers(heading, times, tmp_path):
    """Unix time and a spreadsheet's days are scaled once, whatever unit their heading gives."""
    path = tmp_path / "modes.csv"
    path.write_text(f"{heading},f1,f2\n" + "".join(f"{each},3.9,5.1\n" for each in times))
    judged = [each for each in edge_agent.replay(path) if each.kind == "assessment"]
    assert [f"{each.time:%F %R}" for each in judged] == ["2024-03-31 14:00", "2024-03-31 15:00"]


def test_the_callers_threads_are_its_own():
    """Windows are measured with one BLAS thread, and the program has its own between messages."""
    code = """if 1:
        import edge_agent.offline.blas as blas, numpy, threadpoolctl
        threadpoolctl.threadpool_limits(2)
        count = lambda: threadpoolctl.threadpool_info()[0]["num_threads"]
        print([(inside, count()) for inside in blas.on_one_thread(count() for _ in range(2))])
    """
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    assert run([sys.executable, "-c", code], env=environment).stdout == "[(1, 2), (1, 2)]\n"


def test_a_selection_takes_what_a_script_would_give():
    plain = edge_agent.Selection(channels=("A1",), temperatures=("a", "b"), units=(("a", "K"),))
    assert edge_agent.Selection(channels="A1", temperatures=["a", "b"], units={"a": "K"}) == plain

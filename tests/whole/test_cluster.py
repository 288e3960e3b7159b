import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psutil
import pytest
from distributed import Client

import edge_agent
from edge_agent.detectors.baseline.detector import BaselineDetector
from edge_agent.settings.simulator import StoryEvent
from edge_agent.simulation import Bridge, simulate
from edge_convert.simulating import START, write_tdms
from tests.support import AGENT, ROOT, free_port, run, wait_until

BASELINE = ROOT / "edge_agent/demo/bridge.json"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three hours in three files, with a loss of frequency in the last."""
    folder = tmp_path_factory.mktemp("hours")
    for index in range(3):
        start_s = START.timestamp() + 3600 * index
        story = [StoryEvent(frequency_loss=0.04)] * (index == 2)
        blocks = simulate(Bridge(102), start_s, 3600, seed=index, story=story)
        write_tdms(folder / f"{index}.tdms", Bridge(102), blocks)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def alone(files):
    messages = list(edge_agent.replay(files, BASELINE))
    assert "anomaly" in {each.type for each in messages if each.kind == "alarm"}
    return messages


@pytest.fixture
def cluster():
    """A real scheduler on loopback, and its two workers."""
    port = free_port()
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [[*dask, "scheduler", "--port", str(port), *local]]
    commands += [[*dask, "worker", address, "--no-nanny", "--nthreads", "1", *local]] * 2
    processes = [subprocess.Popen(each, stderr=subprocess.DEVNULL) for each in commands]
    try:
        with Client(address, timeout=120, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == 2)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_messages_although_a_worker_is_killed(files, alone, cluster):
    """What the dead worker held is measured again by the other."""
    address, workers = cluster
    messages = iter(edge_agent.replay(files, BASELINE, scheduler=address))
    first = list(islice(messages, 50))
    workers[0].kill()
    assert [*first, *messages] == alone


def test_one_file_is_shared_among_cores(files):
    """The command forks a worker and a program with threads spawns one, for the same messages."""
    alone = list(edge_agent.replay(files[2], BASELINE))
    printed = run(AGENT, "replay", files[2], "--baseline", BASELINE, "--json", "--jobs", 2).stdout
    payloads = [json.loads(line)["payload"] for line in printed.splitlines()]
    assert payloads == [each.model_dump(mode="json") for each in alone]
    with ThreadPoolExecutor() as threads:
        assert threads.submit(list, edge_agent.replay(files[2], BASELINE, jobs=2)).result() == alone


def test_workers_end_with_a_killed_command(files):
    """No process is left behind, holding memory and the command's output open."""
    command = [*AGENT, "replay", *files, "--baseline", BASELINE, "--json", "--jobs", "3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as replaying:
        wait_until(lambda: len(psutil.Process(replaying.pid).children()) == 2)
        replaying.kill()
        replaying.communicate(timeout=60)


def test_an_interrupted_run_resumes(files, alone, monkeypatch, tmp_path):
    """It gives all its messages again, measures only what it had not, and leaves nothing behind."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    total = sum(each.kind == "assessment" for each in alone)
    measured, measure = [], BaselineDetector.measure
    monkeypatch.setattr(BaselineDetector, "measure", lambda *a: measured.append(1) or measure(*a))
    messages = edge_agent.replay(files, BASELINE).messages()
    list(islice(messages, len(alone) * 3 // 4))
    messages.close()
    (kept,) = tmp_path.glob("edge-agent/*")
    os.truncate(kept, kept.stat().st_size - 5)
    measured.clear()
    assert list(edge_agent.replay(files, BASELINE)) == alone
    assert len(measured) < total - 16
    assert not kept.exists()


def test_a_scheduler_that_is_not_one_is_a_clear_error(files):
    """One line names the address."""
    result = run(AGENT, "replay", *files, "--scheduler", "nonsense://127.0.0.1:1", ok=False)
    assert "the cluster at nonsense://127.0.0.1:1 failed" in result.stderr

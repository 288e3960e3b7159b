"""Each command's time as a user meets it: start-up, the usual size, and ten times that."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import finish, report, usage
from edge_agent.simulation import Bridge, simulate
from edge_convert.simulating import START, write_tdms
from tests.service.rig import bridge, write_config
from tests.support import AGENT, CONVERT, Mosquitto, run, wait_until

DAY_S = 86_400
ONE_CORE = ("taskset", "-c", min(os.sched_getaffinity(0)))


def quickest(*command):
    return min(usage(*command).wall_s for _ in range(7))


def start_up(folder):
    report("python alone", quickest(sys.executable, "-c", "pass"), "s")
    report("edge-agent --help", quickest(*AGENT, "--help"), "s", at_most=0.3)
    report("edge-convert --help", quickest(*CONVERT, "--help"), "s", at_most=0.3)
    with Mosquitto(folder) as broker:
        config = write_config(folder, broker.port, source=bridge(speed=1))
        with subprocess.Popen([*AGENT, "run", "-c", config], stderr=subprocess.DEVNULL) as agent:
            status = [*AGENT, "status", "-c", config]
            wait_until(lambda: not subprocess.run(status, capture_output=True).returncode)
            report("edge-agent status", quickest(*status), "s", at_most=0.3)
            report("edge-agent alarms", quickest(*AGENT, "alarms", "-c", config), "s")
            agent.terminate()


def days(folder, count):
    """One TDMS file a day of the healthy bridge: five channels at 100 Hz, two thermometers."""
    files = [folder / f"day-{day}.tdms" for day in range(count)]
    for day, path in enumerate(files):
        structure = Bridge(11)
        start_s = START.timestamp() + (120 + day) * DAY_S
        write_tdms(path, structure, simulate(structure, start_s, DAY_S, seed=day))
    return files


def show(what, used):
    print(f"{what}: {used.wall_s:.2f} s, {used.cpu_s:.2f} CPU s, {used.peak_mb:.0f} MB", flush=True)


def main(folder, most_days):
    start_up(folder)
    show("simulate bridge", usage(*CONVERT, "simulate", "bridge", "-o", folder / "labelled"))
    manifest, model, baseline = folder / "labelled/manifest.csv", folder / "m", folder / "b.json"
    run(CONVERT, "train", manifest, "-o", model, "--window", 60, timeout=None)
    show("evaluate, 8.4 h", usage(*CONVERT, "evaluate", model, manifest))
    files = days(folder, most_days)
    small = next((folder / "labelled").glob("*healthy.tdms"))
    for name, path in (("3 min", small), ("a day", files[0])):
        show(f"inspect, {name}", usage(*AGENT, "inspect", path))
        show(f"modes, {name}", usage(*AGENT, "modes", path))
    show("baseline learn, a day", usage(*AGENT, "baseline", "learn", files[0], "-o", baseline))
    replay = (*AGENT, "replay", "--model", model, "--baseline", baseline, "--json")
    show("replay, 3 min", usage(*AGENT, "replay", "--model", model, small))
    day = usage(*ONE_CORE, *replay, files[-1])
    show("replay, a day, one core", day)
    report("a day with every detector on, one core", day.wall_s, "s", at_most=20)
    page = ("--report", folder / "report.html")
    show(f"replay and report, {most_days} days, every core", usage(*replay, *files, *page))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 10)
    finish()

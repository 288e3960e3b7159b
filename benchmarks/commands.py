"""Each command and the Python API as a user meets them: small, the usual size, and ten times that.

python -m benchmarks.commands [--release FOLDER] [--keep FOLDER] [--only PATTERN] [--rounds N]

With ``--release``, a checkout of 0.1.0 runs each command in turn with this one, and the targets are
ratios to it. It had no Python API, so the API is set beside its command for the same job. Work on
one core is compared by CPU time, and work on every core by the clock. All the data is simulated.
0.1.0 needs pysimdjson to read CSV: ``pip install --target FOLDER pysimdjson``.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from nptdms import ChannelObject, TdmsWriter

from benchmarks.harness import finish, report, usage
from edge_agent.detectors.table import DetectorTable
from edge_agent.messages import Message
from edge_agent.pipeline.core import Pipeline
from edge_agent.pipeline.steps import Job
from edge_agent.pipeline.timeline import join
from edge_agent.recordings import Playlist
from edge_agent.settings import Settings
from edge_agent.simulation import Bridge, simulate
from edge_convert.simulating import START, write_tdms
from tests.service.rig import bridge, write_config
from tests.support import ROOT, Mosquitto, wait_until

DAY_S = 86_400
ONE_CORE, TWO_CORES = (
    ("taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:count])))
    for count in (1, 2)
)
NO_SLOWER = 0.9
"""Two timings of one short command differ by up to a tenth."""


@dataclass(frozen=True)
class Version:
    """A checkout, and the folder for what it trains and learns."""

    root: Path
    folder: Path

    @property
    def python(self):
        path = f"PYTHONPATH={self.root}:{self.root / 'convert'}"
        threads = ("-u", "OPENBLAS_NUM_THREADS", "-u", "OMP_NUM_THREADS")
        return ("env", *threads, path, sys.executable, "-P")

    def agent(self, *arguments):
        return (*self.python, "-m", "edge_agent", *arguments)

    def convert(self, *arguments):
        return (*self.python, "-m", "edge_convert", *arguments)

    def made(self, name, *command):
        """The file that this command writes."""
        if not (path := self.folder / name).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            usage(*command, "-o", path)
        return path


class Inputs:
    """Recordings of the healthy bridge, each made when it is first needed."""

    def __init__(self, folder):
        self._folder = folder
        self.sizes = {
            "3 minutes": lambda: [self.tdms(0, 180)],
            "a day": lambda: [self.tdms(1, DAY_S)],
            "ten days in ten files": lambda: [self.tdms(day, DAY_S) for day in range(1, 11)],
            "3 minutes of CSV": lambda: [self.csv(180)],
            "six hours of CSV": lambda: [self.csv(6 * 3600)],
            "six hours at 512 Hz": lambda: [self.tdms(1, 6 * 3600, 512)],
            "six hours of 16 channels": lambda: [self.wide(1, 6 * 3600)],
        }

    def _made(self, name, write):
        if not (path := self._folder / name).exists():
            write(partial := path.with_name(f"partial-{name}"))
            partial.rename(path)
        return path

    @staticmethod
    def _blocks(day, duration_s, rate_hz=100):
        start_s = START.timestamp() + (120 + day) * DAY_S
        return simulate(Bridge(11, sample_rate_hz=rate_hz), start_s, duration_s, seed=day)

    def tdms(self, day, duration_s, rate_hz=100):
        """Five channels and two thermometers."""
        blocks = self._blocks(day, duration_s, rate_hz)
        name = f"day-{day}-{duration_s}s-{rate_hz}Hz.tdms"
        return self._made(name, lambda path: write_tdms(path, Bridge(11), blocks))

    def csv(self, duration_s):
        def write(path):
            block, layout = join(list(self._blocks(1, duration_s))), Bridge().layout
            columns = {"time [s]": np.arange(block.samples.shape[1]) / 100}
            columns |= zip((f"{name} [g]" for name in layout.names), block.samples, strict=True)
            for name, readings in zip(layout.temperatures, block.readings, strict=True):
                columns[f"{name} [degC]"] = readings.values.repeat(100).round(2)
            pl.DataFrame(columns).write_csv(path)

        return self._made(f"{duration_s}s.csv", write)

    def wide(self, day, duration_s):
        """Eleven more sensors between the five, each with noise of its own."""

        def write(path):
            rng, layout = np.random.default_rng(day), Bridge().layout
            mixing = np.vstack([np.eye(5), np.random.default_rng(0).dirichlet(np.ones(5), 11)])
            vibration = {"unit_string": "g", "wf_increment": 0.01}
            heat = {"unit_string": "degC", "wf_increment": 1.0}
            with TdmsWriter(path) as writer:
                for block in self._blocks(day, duration_s):
                    rows = mixing @ block.samples
                    rows[5:] += rng.normal(0, Bridge.noise_g, rows[5:].shape)
                    channels = [
                        ChannelObject("vibration", f"A{number}", row, vibration)
                        for number, row in enumerate(rows.astype(np.float32), 1)
                    ]
                    channels += (
                        ChannelObject("temperature", name, each.values, heat)
                        for name, each in zip(layout.temperatures, block.readings, strict=True)
                    )
                    writer.write_segment(channels)

        return self._made(f"day-{day}-{duration_s}s-wide.tdms", write)


class Bench:
    def __init__(self, folder, release, only, rounds):
        self.folder, self.inputs, self._only, self._rounds = folder, Inputs(folder), only, rounds
        self.now = Version(ROOT, folder / "now")
        self.release = release and Version(release.resolve(), folder / "release")

    def wanted(self, what):
        return re.search(self._only, what)

    def timed(self, what, **commands):
        """Each command's quickest run. They take turns, and short ones take more."""
        runs = {name: [] for name in commands}
        for number in range(max(self._rounds, 3)):
            if number < self._rounds or all(each[0].cpu_s < 1 for each in runs.values()):
                for name, command in commands.items():
                    runs[name].append(usage(*command))
        best = [min(each) for each in runs.values()]
        for name, (wall_s, cpu_s, peak_mb) in zip(commands, best, strict=True):
            print(
                f"{what}, {name}: {wall_s:.2f} s, {cpu_s:.2f} CPU s, {peak_mb:.0f} MB", flush=True
            )
        return best

    def compare(self, what, command, *, old=None, cores=ONE_CORE, at_least=NO_SLOWER):
        """``command`` gives a version's command, and ``old`` the release's if that differs."""
        if not self.wanted(what):
            return
        commands = {"now": (*cores, *command(self.now))}
        if self.release:
            commands["0.1.0"] = (*cores, *(old or command)(self.release))
        now, *before = self.timed(what, **commands)
        for then in before:
            ratio = then.cpu_s / now.cpu_s if cores == ONE_CORE else then.wall_s / now.wall_s
            report(f"{what}: faster than 0.1.0", ratio, "x", at_least=at_least)

    @cache  # noqa: B019 - there is one bench
    def manifest(self):
        return self.now.made("labelled", *self.now.convert("simulate", "bridge")) / "manifest.csv"

    def model(self, version):
        return version.made("model", *version.convert("train", self.manifest(), "--window", 60))

    def baseline(self, version, size="a day"):
        wide = "16 channels" in size
        path = self.inputs.wide(0, 6 * 3600) if wide else self.inputs.tdms(0, DAY_S)
        return version.made(f"baseline-{wide:d}.json", *version.agent("baseline", "learn", path))

    def replay(self, version, size, *options):
        """With every detector on. Three minutes hold no window of the baseline's."""
        judges = ("--model", self.model(version))
        if "minutes" not in size:
            judges += ("--baseline", self.baseline(version, size))
        return version.agent("replay", *self.inputs.sizes[size](), *judges, "--json", *options)


def small_commands(bench):
    bench.compare("edge-agent --help", lambda v: v.agent("--help"))
    bench.compare("edge-convert --help", lambda v: v.convert("--help"))
    bench.compare("model verify", lambda v: v.agent("model", "verify", bench.model(v)))
    bench.compare("evaluate", lambda v: v.convert("evaluate", bench.model(v), bench.manifest()))


def gateway_commands(bench):
    """Each version asks a running service of its own."""
    names = [name for name in ("status", "alarms", "report") if bench.wanted(f"gateway: {name}")]
    if not names:
        return
    with tempfile.TemporaryDirectory() as name, Mosquitto(name) as broker:
        configs, agents = {}, []
        try:
            for version in filter(None, (bench.now, bench.release)):
                (folder := Path(name) / version.folder.name).mkdir()
                options = {"source": bridge(speed=1), "gateway": folder.name}
                configs[version] = config = write_config(folder, broker.port, **options)
                run, status = (version.agent(each, "-c", config) for each in ("run", "status"))
                agents.append(subprocess.Popen(run, stderr=subprocess.DEVNULL))
                wait_until(
                    lambda ask=status: not subprocess.run(ask, capture_output=True).returncode
                )
            for each in names:
                more = ("-o", Path(name) / "report.html") * (each == "report")
                bench.compare(
                    f"gateway: {each}",
                    lambda v, each=each, more=more: v.agent(each, "-c", configs[v], *more),
                )
        finally:
            for agent in agents:
                agent.terminate()
                agent.wait()


def file_commands(bench, size):
    files, out = bench.inputs.sizes[size], bench.folder / "out"

    def learn(version):
        return version.agent("baseline", "learn", *files(), "-o", out.with_suffix(".json"))

    def modes(version):
        return version.agent("modes", *files())

    def api(call):
        code = f"import sys, edge_agent as ea; files = sys.argv[1:]; {call}"
        return lambda version: (*version.python, "-W", "ignore", "-c", code, *files())

    def api_replay(version):
        judges = (
            bench.baseline(version, size) if "minutes" not in size else "",
            bench.model(version),
        )
        baseline, model = (str(each) or None for each in judges)
        return api(f"list(ea.replay(files, {baseline!r}, {model!r}))")(version)

    def replay(*options):
        return lambda version: bench.replay(version, size, *options)

    # Over a few minutes of data, start-up is nearly all of the time.
    target = NO_SLOWER if "minutes" in size else 2
    bench.compare(f"replay, {size}", replay(), at_least=target)
    bench.compare(f"replay --report, {size}", replay("--report", out.with_suffix(".html")))
    bench.compare(f"baseline learn, {size}", learn)
    # The API runs as in a user's program: on one core of many, with NumPy's threads left alone.
    bench.compare(f"API replay, {size}", api_replay, old=replay("--jobs", 1), cores=())
    learn_api = api("ea.learn_baseline(files)")
    bench.compare(f"API learn_baseline, {size}", learn_api, old=learn, cores=())
    if "files" not in size:
        bench.compare(f"inspect, {size}", lambda v: v.agent("inspect", *files()))
        bench.compare(f"modes, {size}", modes)
        read, identify = api("ea.read(*files)"), api("list(ea.identify_modes(ea.read(*files)))")
        bench.compare(
            f"API read, {size}", read, old=lambda v: v.agent("inspect", *files()), cores=()
        )
        bench.compare(f"API identify_modes, {size}", identify, old=modes, cores=(), at_least=None)


def scaling(bench, size):
    if bench.wanted(what := f"two cores, {size}"):
        command = bench.replay(bench.now, size)
        one, two = bench.timed(what, one=(*ONE_CORE, *command), two=(*TWO_CORES, *command))
        report(f"{what}: faster than one", one.wall_s / two.wall_s, "x", at_least=1.7)


def serial_share(bench, size):
    """All but the measuring of windows stays on one core, which bounds the gain (Amdahl 1967)."""
    if not bench.wanted(what := f"serial share, {size}"):
        return
    judges = {"model": bench.model(bench.now), "baseline": bench.baseline(bench.now, size)}
    settings, files = Settings(site="s", gateway="g", **judges), bench.inputs.sizes[size]()
    with closing(DetectorTable(settings)) as table:
        playlist = Playlist(files, expected=table.expected)
        detectors = table.detectors(playlist.layout)
        pipeline = Pipeline(playlist.layout, settings, detectors, assessments=True, evidence=False)
        shared_s, start_s = 0.0, time.process_time()
        for block in playlist.blocks():
            steps = pipeline.cut(block)
            shared_s -= time.process_time()
            steps = [step.measure() if isinstance(step, Job) else step for step in steps]
            shared_s += time.process_time()
            for output in (each for step in steps for each in pipeline.apply(step)):
                if isinstance(output, Message):
                    output.model_dump_json()
    share = 1 - shared_s / (time.process_time() - start_s)
    report(what, 100 * share, "%")
    report("  so the most that any number of cores can give", 1 / share, "x")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", type=Path, help="a checkout of 0.1.0")
    parser.add_argument("--keep", type=Path, help="keep the inputs here, for the next run")
    parser.add_argument("--only", default="", help="time the rows that match this pattern")
    parser.add_argument("--rounds", type=int, default=2, help="runs of each long command")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = (options.keep or Path(name)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, options.release, options.only, options.rounds)
        small_commands(bench)
        gateway_commands(bench)
        for size in bench.inputs.sizes:
            file_commands(bench, size)
        for size in ("a day", "ten days in ten files"):
            scaling(bench, size)
        for size in ("a day", "six hours of 16 channels"):
            serial_share(bench, size)
    finish()


if __name__ == "__main__":
    main()

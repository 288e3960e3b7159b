"""A month of the simulated bridge through the service at full speed: does anything grow?

python -m benchmarks.soak [--days 30] [--model BUNDLE] [--learned]

The gateway learns its baseline and arms itself on the way, or with --learned starts from one of
the three days before. Every day has a sensor fault and an impact.
"""

import argparse
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import finish, report
from edge_agent.simulation import Bridge, simulate
from edge_convert.simulating import write_tdms
from tests.service.rig import Agent, bridge, write_config
from tests.support import AGENT, Mosquitto, run

_DAY_S = 86400
_START = datetime(2025, 3, 1, tzinfo=UTC)


def learn(folder):
    before = simulate(Bridge(), _START.timestamp() - 3 * _DAY_S, 3 * _DAY_S, seed=1)
    write_tdms(folder / "before.tdms", Bridge(), before)
    run(AGENT, "baseline", "learn", folder / "before.tdms", "-o", folder / "baseline.json")
    return folder / "baseline.json"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--model", type=Path, help="trained on edge-convert simulate bridge")
    parser.add_argument("--learned", action="store_true")
    options = parser.parse_args()
    story = [
        event
        for day_s in range(0, options.days * _DAY_S, _DAY_S)
        for event in (
            {"at_s": day_s + 20_000, "sensor": "A2", "fault": "flat"},
            {"at_s": day_s + 21_000, "sensor": "A2", "fault": "none"},
            {"at_s": day_s + 40_000, "impact_g": 0.3},
        )
    ]
    model = options.model and options.model.absolute()
    samples, peak_mb = [], 0
    with tempfile.TemporaryDirectory() as name, Mosquitto(name) as broker:
        source = bridge(start=_START, story=story)
        baseline = learn(Path(name)) if options.learned else None
        config = write_config(
            Path(name), broker.port, source=source, model=model, baseline=baseline
        )
        with Agent(config) as agent:
            process, day = psutil.Process(agent.process.pid), 0
            while day < options.days:
                used = [time.sleep(0.02) or process.memory_info() for _ in range(10)]
                sizes = [each.rss / 1e6 for each in used]
                own = np.mean([each.rss - each.shared for each in used]) / 1e6
                peak_mb = max(peak_mb, *sizes)
                held = np.mean(sizes), own, process.num_fds(), process.num_threads()
                status = agent.status()
                day = (datetime.fromisoformat(status["time"]) - _START).total_seconds() / _DAY_S
                if samples and int(day) > int(samples[-1][0]):
                    today = [each[1:3] for each in samples if each[0] >= int(samples[-1][0])]
                    whole_mb, own_mb = np.mean(today, axis=0)
                    print(f"day {int(day)}: {whole_mb:.1f} MB, {own_mb:.1f} own", flush=True)
                samples.append((day, *held))
            cpu_s = sum(process.cpu_times()[:2])
            agent.stop()
    days, *columns = np.array(samples).T
    first, last = (days > 0.5) & (days <= 1.5), days > options.days - 1
    print(f"{status['last_seq']} messages; losses: {status['losses'] or 'none'}")
    # Over a day's samples, since windows come and go, and a sample may catch a file being written.
    # The highest day counts, as a system that reclaims pages would flatter the last.
    memory, own = (
        max(each[days.astype(int) == day].mean() for day in range(1, options.days))
        - each[first].mean()
        for each in columns[:2]
    )
    descriptors, threads = (np.median(c[last]) - np.median(c[first]) for c in columns[2:])
    report("memory growth after the first day", memory, "MB", at_most=2)
    report("  without the pages of files, which the system may take back", own, "MB", at_most=2)
    report("descriptor growth", descriptors, at_most=0)
    report("thread growth", threads, at_most=0)
    report("peak memory", peak_mb, "MB", at_most=100)
    report("CPU time for a day of data, simulation included", cpu_s / options.days, "s")
    finish()


if __name__ == "__main__":
    main()

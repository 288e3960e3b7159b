"""The service on a fake DAQ with every detector on: what it loses, and the CPU time it takes.

python -m benchmarks.acquisition                          16 channels for half an hour
python -m benchmarks.acquisition --capacity 64 256        the most channels that a core holds
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import yaml

from benchmarks import span
from benchmarks.harness import finish, report
from edge_agent.service.control import ask
from tests.gateway.fake_ni import FakeNi
from tests.support import AGENT, Mosquitto, Subscriber, wait_until

_TAIL_S = 30
"""Data past the last modal window, during which that window is analysed."""


def measure(channels, minutes, speed, cache):
    """Run the agent as a process of its own. Returns its share of a core for real-time data."""
    # However many there are, the model reads 16. Every other detector reads them all.
    bundle = span.train(cache, min(channels, 16))
    seconds = 60 * minutes + _TAIL_S * speed
    signal = span.playing(span.volts(seconds + 60))
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(name) as broker,
        Subscriber(broker.port) as heard,
        FakeNi(signal, speed) as daq,
    ):
        folder = Path(name)
        settings = {
            "site": "bench",
            "gateway": "daq",
            "state_dir": "state",
            "source": daq.settings(channels, thermocouples=2),
            "model": str(bundle.absolute()),
            "classifier": {"allow_simulated_model": True},
            "mqtt": {"port": broker.port, "assessments": True},
            "log_level": "warning",
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(settings))
        agent = psutil.Popen([*AGENT, "run", "-c", folder / "config.yaml"])
        try:
            wait_until(lambda: daq.reads, 300)
            began_cpu_s, task = sum(agent.cpu_times()[:2]), daq.task()
            while task.position < seconds * span.DAQ_RATE_HZ and daq.starts["fast"] == 1:
                assert agent.poll() is None, "the agent died"
                time.sleep(0.5)
            cpu_s = sum(agent.cpu_times()[:2]) - began_cpu_s
            data_s = task.position / span.DAQ_RATE_HZ
            status = ask(folder / "state", {"request": "status"})["status"]
            peak_kb = Path(f"/proc/{agent.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        finally:
            agent.terminate()
            try:
                agent.wait(60)
            except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
                agent.kill()

    print(f"{channels} channels at 2,048 Hz, {data_s / 60:.1f} min at {speed:g} times real time")
    losses = sum(status["losses"].values()) + daq.overruns + daq.starts["fast"] - 1
    report(f"  gaps, overruns and shed windows {status['losses'] or ''}", losses, at_most=0)
    for detector, due in (("classifier", minutes), ("baseline", minutes // 10)):
        judged = heard.payloads("assessment", detector=detector)
        report(f"  windows of the {detector}", len(judged), at_least=due)
    report("  modes found", sum(len(each["modes"]) for each in heard.payloads("summary")))
    report("  alarms on the healthy bridge", len(heard.payloads("alarm", event="raised")))
    report("  peak memory", int(peak_kb) / 1000, "MB")
    report("  CPU", 100 * cpu_s / data_s, "% of a core", at_most=10 if channels == 16 else None)
    return cpu_s / data_s


def main():
    parser = span.cache_option(__doc__)
    parser.add_argument("--capacity", type=int, nargs="+", metavar="CHANNELS")
    parser.add_argument("--minutes", type=int, help="default: 30, or 10 with --capacity")
    parser.add_argument("--speed", type=float, help="default: 1, or 4 with --capacity")
    options = parser.parse_args()
    if counts := options.capacity:
        minutes, speed = options.minutes or 10, options.speed or 4
        shares = [measure(each, minutes, speed, options.cache) for each in counts]
        if len(counts) > 1:
            each, fixed = np.polyfit(counts[-2:], shares[-2:], 1)
            report("channels that would fill a core, in line with the last two", (1 - fixed) / each)
    else:
        measure(16, options.minutes or 30, options.speed or 1, options.cache)
    finish()


if __name__ == "__main__":
    main()

"""The console with 1,000 made-up gateways on one Mosquitto, and with a year of one bridge.

python -m benchmarks.console [fleet | year]

If YEAR_FOLDER names a folder, the year is kept there for the next run.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.harness import finish, report
from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.history import History
from edge_agent.settings.mqtt import MqttSettings
from edge_agent.uplink.connection import Received
from tests.console.browser import chromium
from tests.console.stories import Story
from tests.support import AGENT, Mosquitto, Subscriber

GATEWAYS = 1000
YEAR_MINUTES = 365 * 24 * 60
ROUNDS = 5
# Resolves, after the frame that shows it, to the page's clock and the wall clock in seconds.
SHOWN = """(selector) => new Promise(function look(resolve) {
    if (!document.querySelector(selector)) return setTimeout(look, 5, resolve);
    const stamp = () => resolve([performance.now() / 1000, Date.now() / 1000]);
    requestAnimationFrame(() => setTimeout(stamp));
})"""


@contextmanager
def console(broker, folder, settings=None):
    """The command, with the URL of its page and its process."""
    config = folder.parent / "console.yaml"
    mqtt = {"host": "127.0.0.1", "port": broker.port}
    config.write_text(json.dumps({"mqtt": mqtt, **(settings or {})}))
    command = [*AGENT, "console", "-c", config, "--port", "0", "--data", folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        try:
            link = next(line for line in run.stderr if line.startswith("Console: ")).split()[1]
            threading.Thread(target=run.stderr.read, daemon=True).start()
            yield link.partition("?")[0], psutil.Process(run.pid)
        finally:
            run.terminate()
            run.wait()


class Traffic(Subscriber):
    """Made-up gateways, each on a bridge of its own."""

    def __init__(self, broker, count):
        super().__init__(broker.port, "none")
        self.stories = [Story(f"gateway-{n}", f"site-{n}") for n in range(count)]
        self._states = {story: story.state() for story in self.stories}
        self._numbering, self._stopping = threading.Lock(), threading.Event()

    def send(self, *messages):
        for message in messages:
            payload = message.model_dump_json()
            sent = self.client.publish(message.topic("shm"), payload, 1, message.retained)
        sent.wait_for_publish()

    def start(self):
        """Each says all that it knows, and then its state, status and summary once a minute."""
        for story, state in self._states.items():
            self.send(story.status(), state, story.baseline(), story.summary(duration_s=600))
        threading.Thread(target=self._routine, daemon=True).start()

    def _routine(self):
        began_s = time.monotonic()
        for count, story in enumerate(itertools.cycle(self.stories)):
            due_s = began_s + count * 60 / len(self.stories)
            if self._stopping.wait(max(0, due_s - time.monotonic())):
                return
            with self._numbering:
                self.send(self._states[story], story.summary(), story.status())

    def damage(self, story):
        """Raise an alarm, and give the time at which it was sent."""
        with self._numbering:
            alarm, self._states[story] = story.alarm(), story.state("damaged")
            sent_s = time.time()
            self.send(alarm, self._states[story])
        return sent_s

    def __exit__(self, *_):
        self._stopping.set()
        with self._numbering:
            super().__exit__()


def report_opening(what, at_most, browser, server, url, selector):
    """Each round starts with an empty cache. The CPU time holds on a busy machine too."""
    times_s, work_s = [], []
    for _ in range(ROUNDS):
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        thread = page.context.new_cdp_session(page)
        thread.send("Performance.enable", {"timeDomain": "threadTicks"})
        began_s = cpu_s(server)
        page.goto(url)
        times_s.append(page.evaluate(SHOWN, selector)[0])
        metrics = {m["name"]: m["value"] for m in thread.send("Performance.getMetrics")["metrics"]}
        work_s.append(cpu_s(server) - began_s + metrics["ThreadTime"])
        page.close()
    report(f"{what}, median", statistics.median(times_s), "s", at_most=at_most)
    report(f"{what}, console and page's main thread", statistics.median(work_s), "CPU-s")


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def fleet(browser, broker, folder):
    with console(broker, folder) as (url, process), Traffic(broker, GATEWAYS) as traffic:
        traffic.start()
        last_row = f"[data-live] #fleet > li:nth-child({GATEWAYS})"
        report_opening("fleet view opens", 1, browser, process, url, last_row)

        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(url)
        delays_s, began_s, began_cpu_s = [], time.monotonic(), cpu_s(process)
        for index, story in enumerate(traffic.stories[25::50]):
            time.sleep(0.5 + index / 100)
            sent_s = traffic.damage(story)
            row = f'li.damaged[id$="/{story.names["site"]}"] .chip'
            delays_s.append(page.evaluate(SHOWN, row)[1] - sent_s)
        busy = (cpu_s(process) - began_cpu_s) / (time.monotonic() - began_s)
        report("alarm to page, median", statistics.median(delays_s), "s")
        report(f"alarm to page, worst of {len(delays_s)}", max(delays_s), "s", at_most=1)
        report("console's load meanwhile", 100 * busy, "% of a core")
        report("console's memory", process.memory_info().rss / 1e6, "MB")
        page.close()


def a_year():
    story = Story()
    story.time_s = int(time.time()) // 600 * 600 - 60 * YEAR_MINUTES
    yield from (story.baseline(), story.state())
    for _ in range(YEAR_MINUTES):
        yield story.summary()


def take_in_a_year(folder):
    """Through the console's own intake, without the broker's hop."""
    intake_s = 0.0
    with closing(History(folder)) as history:
        receiver = Fleet(MqttSettings(), history)
        for message in a_year():
            event = Received(message.topic("shm"), message.model_dump_json().encode(), False)
            began_s = time.process_time()
            receiver.handle(event)
            if message.seq % 1000 == 0:
                receiver.tick()
            intake_s += time.process_time() - began_s
        receiver.tick()
    report("intake", YEAR_MINUTES / intake_s, "summaries a CPU-second")


def year(browser, broker, folder):
    folder = Path(os.environ.get("YEAR_FOLDER", folder))
    if not (folder / "console.db").exists():
        take_in_a_year(folder)
    report("a year's history", (folder / "console.db").stat().st_size / 1e6, "MB")
    with console(broker, folder) as (url, process):
        address = f"{url}bridge?gateway=shm/river/pier-2&period=year"
        report_opening("a year plots", 2, browser, process, address, "#charts[data-drawn] .plot")


def main():
    scenarios = {"fleet": fleet, "year": year}
    for scenario in [scenarios[name] for name in sys.argv[1:] or scenarios]:
        with (
            tempfile.TemporaryDirectory() as name,
            Mosquitto(name) as broker,
            chromium() as browser,
        ):
            scenario(browser, broker, Path(name) / "console")
    finish()


if __name__ == "__main__":
    main()

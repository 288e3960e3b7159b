"""A driver's process: the memory that it adds, and what thousands of retries leave behind.

python -m benchmarks.drivers [--retries 2000]

The vendors' Python libraries are real. Behind them are the stand-ins, which leak as the real ones.
"""

import argparse
import ast
import importlib
import subprocess
import sys
import time
from contextlib import suppress
from unittest import mock

import psutil

from benchmarks.harness import finish, report
from edge_agent.logs import log_to_stderr
from edge_agent.sources.contract import Backoff
from tests.gateway.fake_mcc import Hats
from tests.gateway.running import Running, drivers
from tests.support import ROOT, wait_until

_NI_SERVER = (
    "from tests.gateway.fake_ni import FakeNi as F; f = F(); print(f.settings(16)); input()"
)
_SETTLING = 20
"""Retries before the first reading, for caches to fill."""


def pss_mb(*processes):
    return sum(each.memory_full_info().pss for each in processes) / 1e6


def memory(name, section, libraries):
    """Against one process that holds the library itself."""
    service = psutil.Process()
    with Running(section) as running:
        running.next(30)
        (child,) = drivers()
        own_mb, both_mb = pss_mb(child), pss_mb(service, child)
    for library in libraries:
        importlib.import_module(library)
    report(f"{name}: the child's PSS", own_mb, "MB")
    report(f"{name}: PSS added", both_mb - pss_mb(service), "MB", at_most=35)


def _held_between_tries(processes, pause):
    """The fewest descriptors and the least memory, while the tries are made to pause."""
    pause.write_bytes(bytes(2))
    seen = []
    for _ in range(100):
        with suppress(psutil.Error):
            held = [(each.num_fds(), each.memory_info().rss / 1e6) for each in processes]
            seen.append(tuple(map(sum, zip(*held, strict=True))))
        time.sleep(0.05)
    pause.write_bytes(b"")
    return tuple(map(min, zip(*seen, strict=True)))


def retries(name, fault, inputs, count):
    """Board 1 has ``fault``. Any other board in ``inputs`` must go on without a gap."""
    with (
        Hats(speed=1) as hats,
        mock.patch.object(Backoff, "next_s", lambda _: pause.stat().st_size),  # noqa: PT008 - it changes
    ):
        # Its size is the seconds between tries, here and in the drivers' processes.
        (pause := hats.dev / "pause_s").touch()
        board = hats.boards[1]
        setattr(board, fault, True)
        with Running(hats.settings(*inputs)) as running:
            wait_until(lambda: board.opens > _SETTLING, 3000)
            lasting = [psutil.Process(), *drivers("acquire") * (len(inputs) > 1)]
            before = _held_between_tries(lasting, pause)
            first, blocks, gaps = board.opens, 0, 0
            running.blocks.clear()
            while board.opens < first + count:
                time.sleep(0.5)
                while running.blocks:
                    blocks, gaps = blocks + 1, gaps + (running.blocks.pop(0).gap_s is not None)
            after, trouble = _held_between_tries(lasting, pause), running.source.trouble
    print(f"{name}, {count} retries: {trouble}")
    report("  more descriptors", after[0] - before[0], at_most=0)
    report("  more memory", after[1] - before[1], "MB", at_most=1)
    if len(inputs) > 1:
        report("  blocks from the other boards", blocks, at_least=1)
        report("  gaps in them", gaps, at_most=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--retries", type=int, default=2000)
    count = parser.parse_args().retries
    log_to_stderr("error")
    with Hats(speed=1) as hats:
        memory("mcc", hats.settings(), ["edge_agent.sources.drivers.mcc"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", _NI_SERVER], cwd=ROOT, **pipes) as server:
        section = ast.literal_eval(server.stdout.readline())
        memory("ni", section, ["edge_agent.sources.drivers.ni", "nidaqmx._grpc_interpreter"])
        server.kill()
    if count:
        retries("A dead board among three", "silent", [(0, 0), (1, 0), (3, 0)], count)
        retries("A library that aborts", "aborts", [(1, 0)], count)
    finish()


if __name__ == "__main__":
    main()

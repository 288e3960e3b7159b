"""Gives a driver's process a Raspberry Pi's device folder and GPIO. No kernel here has either.

GPIO23 is on the second chip, as on a Pi 5, and drives the stand-in stack's trigger.
"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace


def _drive(value):
    with Path(os.environ["FAKE_HATS"]).open("r+b") as stack:
        stack.write(bytes([value.value]))


def _chip(path):
    def line_offset_from_id(name):
        if (path[-1], name) != ("4", "GPIO23"):
            raise FileNotFoundError
        return 23

    def request_lines(config, consumer):
        _drive(config[23].output_value)
        return nullcontext(SimpleNamespace(set_value=lambda _, value: _drive(value)))

    return nullcontext(
        SimpleNamespace(line_offset_from_id=line_offset_from_id, request_lines=request_lines)
    )


if sys.orig_argv[-1].startswith("edge_agent.sources.drivers"):
    from edge_agent.sources.contract import Backoff
    from edge_agent.sources.drivers import mcc

    mcc.DEVICE_FOLDER = Path(os.environ["FAKE_HATS"]).parent
    mcc.gpiod.Chip = _chip
    if (pause := mcc.DEVICE_FOLDER / "pause_s").exists():
        Backoff.next_s = lambda _: pause.stat().st_size

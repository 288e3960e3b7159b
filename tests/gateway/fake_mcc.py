"""A stack of HATs behind the real daqhats wrapper: MCC 172s at 0 and 1, and an MCC 134 at 2."""

import ctypes
import functools
import gc
import subprocess
import tempfile
from pathlib import Path

from daqhats import HatIDs

_COUNTS = (
    "id silent overrun open scans scanning mask options buffer position "
    "clock_role clock_order clock_polls trigger_role"
)
HARDWARE_OVERRUN, BUFFER_OVERRUN = 1, 2


class Board(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in _COUNTS.split()),
        ("iepe", ctypes.c_int * 2),
        ("tc_type", ctypes.c_int * 4),
        ("rate", ctypes.c_double),
        ("sensitivity", ctypes.c_double * 2),
        ("temperature", ctypes.c_double * 4),
    )


class Stack(ctypes.Structure):
    _fields_ = (
        ("trigger_high", ctypes.c_int),
        ("clock_writes", ctypes.c_int),
        ("boards", Board * 8),
    )

    def settings(self, **changes):
        """A ``source`` section that reads board 0 and one thermocouple."""
        return {
            "type": "mcc",
            "sample_rate_hz": 512,
            "warm_up_s": 0,
            "accelerometers": [
                {"name": f"A{k + 1}", "board": 0, "channel": k, "preset": "pcb-393b12"}
                for k in range(2)
            ],
            "thermocouples": [{"name": "T1", "board": 2, "channel": 0, "type": "K"}],
        } | changes


def compile_library(source, library):
    """Build one of the C files beside this one."""
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run(["cc", *flags, Path(__file__).with_name(source), "-lm"], check=True)
    return library


@functools.cache
def _library():
    # Once it is loaded, the wrapper's request for that name finds it.
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(compile_library("fake_daqhats.c", Path(folder, "libdaqhats.so.1")))


def fit_hats():
    """Load the stand-in library into this process, and return its stack in its first state."""
    gc.collect()
    stack = Stack.in_dll(_library(), "stack")
    ctypes.memset(ctypes.byref(stack), 0, ctypes.sizeof(stack))
    stack.boards[0].id = stack.boards[1].id = HatIDs.MCC_172
    stack.boards[2].id = HatIDs.MCC_134
    stack.boards[2].tc_type[:] = [255] * 4
    stack.boards[2].temperature[:] = [20.0] * 4
    return stack

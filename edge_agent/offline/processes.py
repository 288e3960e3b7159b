"""Worker processes on this computer, which end with the command that started them."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.context import BaseContext

from edge_agent.errors import UserError


def usable_cores() -> int:
    """Those that this process may run on, which a container or ``taskset`` can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def quickest_context() -> BaseContext:
    """A fork saves each worker its imports. It is safe while no other thread holds a lock."""
    forks = sys.platform == "linux" and threading.active_count() == 1
    return multiprocessing.get_context("fork" if forks else "spawn")


def _start(equip: Callable[[], None]) -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    equip()


@contextmanager
def process_pool(
    count: int, context: BaseContext, equip: Callable[[], None]
) -> Iterator[ProcessPoolExecutor]:
    """Each worker first calls ``equip``."""
    pool = ProcessPoolExecutor(count, context, _start, (equip,))
    try:
        # The first task starts the workers, which must be before a file is read on another thread.
        pool.submit(int)
        yield pool
    except BrokenProcessPool as error:
        raise UserError("a worker ended early, perhaps for memory; try --jobs 1") from error
    finally:
        pool.shutdown(cancel_futures=True)

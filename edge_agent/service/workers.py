"""The threads beside the pipeline's: reading the source, and work that must not hold it up."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from queue import SimpleQueue

from edge_agent.signals import Block
from edge_agent.sources.contract import Source

_BUFFER_BYTES = 16_000_000
_BUFFER_S = 120.0
_LEAST_SHARE = 1e-4


class Acquisition:
    """Reads the source on a thread that does nothing else.

    A live source is never kept waiting: if the pipeline falls behind by more than the buffer,
    blocks are dropped, counted, and marked as a gap. Any other source waits.
    """

    def __init__(
        self,
        source: Source,
        losses: Counter[str],
        on_block: Callable[["Acquisition", Block], None],
        on_end: Callable[["Acquisition", BaseException | None], None],
    ) -> None:
        self.source = source
        self._losses, self._on_block, self._on_end = losses, on_block, on_end
        self._stop = threading.Event()
        self._room = threading.Condition()
        self._buffered = 0.0
        """As a share of the buffer."""
        self._thread = threading.Thread(target=self._run, name="acquisition", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def has_more(self) -> bool:
        return self._buffered > _LEAST_SHARE / 2

    def taken(self, block: Block) -> None:
        """The pipeline has begun on ``block``."""
        with self._room:
            self._buffered -= _share(block)
            self._room.notify()

    def stop(self, timeout_s: float = 10) -> None:
        self._stop.set()
        with self._room:
            self._room.notify()
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def _run(self) -> None:
        failure = None
        try:
            self._read()
        except BaseException as error:  # noqa: BLE001 - the pipeline's thread raises it
            failure = error
        if not self._stop.is_set():
            self._on_end(self, failure)

    def _read(self) -> None:
        live, started = not self.source.layout.simulated, False
        lost_s: float | None = None
        for block in self.source.blocks(self._stop):
            if started and block.gap_s is not None:
                self._losses["gaps"] += 1
            started = True
            with self._room:
                if not live:
                    self._room.wait_for(lambda: self._buffered < 0.1 or self._stop.is_set())
                if self._buffered >= 1:
                    self._losses["dropped_blocks"] += 1
                    lost_s = (lost_s or 0) + (block.gap_s or 0) + block.duration_s
                    continue
                self._buffered += _share(block)
            if lost_s is not None:
                block, lost_s = replace(block, gap_s=lost_s + (block.gap_s or 0)), None
            if self._stop.is_set():
                return
            self._on_block(self, block)


def _share(block: Block) -> float:
    return max(block.samples.nbytes / _BUFFER_BYTES, block.duration_s / _BUFFER_S, _LEAST_SHARE)


class Worker:
    """Does jobs in order on its own thread. Each has a weight, of which only so much may wait."""

    def __init__(self, name: str, capacity: float) -> None:
        self._capacity, self._load = capacity, 0.0
        self._lock = threading.Lock()
        self._jobs: SimpleQueue[tuple[Callable[[], None], float] | None] = SimpleQueue()
        self._began_s: float | None = None
        self.failure: BaseException | None = None
        """What ended the thread, if a fault did."""
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def full(self) -> bool:
        return self._load >= self._capacity

    @property
    def stuck_s(self) -> float:
        """How long the present job has taken."""
        began_s = self._began_s
        return 0.0 if began_s is None else time.monotonic() - began_s

    def submit(self, job: Callable[[], None], weight: float = 1) -> bool:
        """False if there is no room for it."""
        with self._lock:
            if self.full:
                return False
            self._load += weight
        self._jobs.put((job, weight))
        return True

    def close(self, timeout_s: float) -> None:
        """End the thread after the jobs that wait, and wait for that up to ``timeout_s``."""
        self._jobs.put(None)
        self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            while self._do(self._jobs.get()):
                pass
        except BaseException as error:  # noqa: BLE001 - the pipeline's thread raises it
            self.failure = error

    def _do(self, item: tuple[Callable[[], None], float] | None) -> bool:
        if item is None:
            return False
        job, weight = item
        self._began_s = time.monotonic()
        job()
        self._began_s = None
        with self._lock:
            self._load -= weight
        return True

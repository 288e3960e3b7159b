"""Runs a live source's heavy work beside the pipeline, and sheds what it cannot keep up with."""

import math
import time
from collections import Counter
from collections.abc import Callable

import structlog

from edge_agent.pipeline.core import Job, Measured
from edge_agent.service.workers import Worker

log = structlog.get_logger()

LATE_AFTER_S = 10.0
_QUEUE_BYTES = 16_000_000
_QUEUE_S = 60.0
_TROUBLE_LASTS_S = 1800.0
_SHED_TO_ALARM = 0.1


class Analysis:
    """One thread for each detector, so that a slow model holds up no other."""

    def __init__(self, losses: Counter[str]) -> None:
        self._losses = losses
        self._workers: dict[int, Worker] = {}
        self._shed_share: dict[int, float] = {}
        """Of each detector's last hundred windows, roughly."""
        self._failure, self._failed_s = "", -math.inf

    @property
    def trouble(self) -> str | None:
        if time.monotonic() - self._failed_s < _TROUBLE_LASTS_S:
            return self._failure
        if max(self._shed_share.values(), default=0) > _SHED_TO_ALARM:
            return "the analysis cannot keep up, and skips windows; run edge-agent check"
        return None

    @property
    def stuck_s(self) -> float:
        return max((worker.stuck_s for worker in self._workers.values()), default=0.0)

    def submit(self, job: Job, on_measured: Callable[[Measured], None]) -> None:
        """``on_measured`` is called on the detector's thread, unless the job is shed or fails."""
        key, window, name = id(job.detector), job.window, job.detector.name
        if key not in self._workers:
            self._workers[key], self._shed_share[key] = Worker(name, capacity=1), 0.0
        shares = self._shed_share
        late_s = time.monotonic() + max(LATE_AFTER_S, 2 * window.duration_s)

        def note(*, shed: bool) -> None:
            shares[key] += (shed - shares[key]) / 100
            if shed:
                self._losses["shed_windows"] += 1

        def measure() -> None:
            # Under overload the newest windows are the ones worth judging.
            late = time.monotonic() > late_s or shares is not self._shed_share
            note(shed=late)
            if late:
                return
            try:
                measured = job.measure()
            except Exception as error:
                self._losses["failed_windows"] += 1
                if time.monotonic() - self._failed_s > _TROUBLE_LASTS_S:
                    log.exception("a window could not be analysed", detector=name)
                self._failure = f"the {name} failed on a window ({error!r}); see the log"
                self._failed_s = time.monotonic()
            else:
                on_measured(measured)

        weight = max(window.samples.nbytes / _QUEUE_BYTES, min(window.duration_s / _QUEUE_S, 0.5))
        if not self._workers[key].submit(measure, weight):
            note(shed=True)

    def close(self, timeout_s: float = 0) -> None:
        """Shed what waits, and end the threads. A later job starts new ones."""
        workers, self._workers, self._shed_share = self._workers, {}, {}
        for worker in workers.values():
            worker.close(timeout_s)

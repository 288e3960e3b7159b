"""Shares out the measuring of windows, and gives the steps back in their order."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edge_agent import __version__
from edge_agent.allocator import keep_freed
from edge_agent.detectors.table import DetectorTable
from edge_agent.offline import pools
from edge_agent.offline.resuming import Measurements
from edge_agent.pipeline.steps import Job, Step
from edge_agent.signals import Layout

# Enough work to repay a hand-over to a process, and little enough to hold in memory.
_BATCH_VALUES = 500_000
_BATCH_STEPS = 2000
# The last window takes a batch past its size, usually by less than that again.
_BATCH_BYTES = 8 * _BATCH_VALUES
# A run that is over so soon needs no file to resume from.
_BATCHES_UNKEPT = 4
# Workers join and leave a cluster, so they are counted again after so many batches.
_BATCHES_A_COUNT = 100
# Less of a recording than this is measured before another process would have started.
_BYTES_A_CORE = 2_000_000


@dataclass(frozen=True)
class Cores:
    """Where the heavy work runs. The messages are the same anywhere."""

    jobs: int = 1
    """This process counts as one. It measures windows too, while the others are busy."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers take the place of ``jobs``."""

    def for_files(self, paths: Sequence[Path]) -> "Cores":
        """No more than these files can keep busy."""
        size = sum(path.stat().st_size for path in paths if path.is_file())
        return replace(self, jobs=max(1, min(self.jobs, size // _BYTES_A_CORE)))


class _Batch(NamedTuple):
    steps: list[Step]
    measurements: pools.Result
    fingerprint: int | None
    """Of its windows, if their measurements are to be kept."""


def _batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    batch: list[Step] = []
    values = 0
    for step in steps:
        batch.append(step)
        values += step.window.samples.size if isinstance(step, Job) else 0
        if values >= _BATCH_VALUES or len(batch) >= _BATCH_STEPS:
            yield batch
            batch, values = [], 0
    yield batch


def _fingerprint(jobs: pools.Jobs) -> int:
    crc = 0
    for name, window in jobs:
        for part in (
            f"{name} {window.time_s} {window.elapsed_s}".encode(),
            # Far quicker than a checksum of all: the first samples show a change of sign or
            # order, and the sum of a row's bits shows a change of values anywhere.
            window.samples[:, :64].tobytes(),
            window.samples.view(np.uint32).sum(axis=1, dtype=np.uint32).tobytes(),
            window.usable.tobytes(),
            window.readings.tobytes(),
        ):
            crc = zlib.crc32(part, crc)
    return crc


def measure_in_order(
    steps: Iterable[Step], table: DetectorTable, layout: Layout, cores: Cores, run: str
) -> Iterator[Step]:
    """The steps with every job done. An interrupted ``run`` takes up what it had measured."""
    key = f"{__version__} {sorted(table.hashes.items())} {layout} {run}"
    settings = table.settings.model_copy(update={"model": None, "baseline": None})
    recipe = pools.Recipe(__version__, key, settings, table.bundle, table.baseline, layout)
    keep_freed(4 * _BATCH_BYTES)
    ahead: deque[_Batch] = deque()
    with _pool(recipe, cores) as pool, closing(Measurements(key)) as kept:
        most = 0
        for index, batch in enumerate(_batches(steps)):
            if pool and not index % _BATCHES_A_COUNT:
                most = pools.BATCHES_A_WORKER * (pool.workers() + 1)
            jobs = [step for step in batch if isinstance(step, Job)]
            named = [(job.detector.name, job.window) for job in jobs]
            fingerprint = _fingerprint(named) if index >= _BATCHES_UNKEPT else None
            if fingerprint is not None and (earlier := kept.earlier(fingerprint)) is not None:
                ahead.append(_Batch(batch, _ready(earlier), None))
            else:
                result = (pool and pool.submit(named)) or _ready(
                    [job.detector.measure(job.window) for job in jobs]
                )
                ahead.append(_Batch(batch, result, fingerprint))
            yield from _finish(ahead, most, kept)
        yield from _finish(ahead, 0, kept)
        kept.discard()


def _pool(recipe: pools.Recipe, cores: Cores) -> AbstractContextManager[pools.Pool | None]:
    if cores.scheduler:
        return pools.cluster(recipe, cores.scheduler)
    if cores.jobs > 1:
        return pools.processes(recipe, cores.jobs - 1, _BATCH_BYTES)
    return nullcontext()


def _ready(measurements: list[Any]) -> pools.Result:
    future: Future[list[Any]] = Future()
    future.set_result(measurements)
    return future


def _finish(ahead: deque[_Batch], most: int, kept: Measurements) -> Iterator[Step]:
    """The batches that are done, and those that must be waited for to leave only ``most``."""
    while ahead and (len(ahead) > most or ahead[0].measurements.done()):
        steps, result, fingerprint = ahead.popleft()
        measurements = result.result()
        if fingerprint is not None:
            kept.add(fingerprint, measurements)
        each = iter(measurements)
        yield from (step.done(next(each)) if isinstance(step, Job) else step for step in steps)

"""Other processes that measure windows: on this computer, or on a Dask cluster.

Threads would not do, since much of the work is too fine-grained for them to share the interpreter.
"""

import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from edge_agent import __version__
from edge_agent.detectors.baseline.file import Baseline
from edge_agent.detectors.contract import WindowDetector
from edge_agent.detectors.table import DetectorTable
from edge_agent.errors import UserError, needs_extra
from edge_agent.inference.bundle import Bundle
from edge_agent.offline.blas import one_thread
from edge_agent.offline.processes import process_pool, quickest_context
from edge_agent.settings import Settings
from edge_agent.signals import Layout, Window

BATCHES_A_WORKER = 3
"""One to work on, and enough waiting to outlast the reading of a block."""
_MOST_SHARED_BATCHES = 24
"""Any more wait for slow measuring, beside which a pipe costs nothing."""
_ALIGNMENT = 64
_CONNECT_S = 10

Jobs = list[tuple[str, Window]]
"""Windows, each with the name of its detector."""


class Recipe(NamedTuple):
    """All that a worker needs, so that it reads no file."""

    version: str
    key: str
    settings: Settings
    bundle: Bundle | None
    baseline: Baseline | None
    layout: Layout


class Result(Protocol):
    def done(self) -> bool: ...

    def result(self) -> list[Any]:
        """The measurements of one batch of jobs. It waits for them."""


class Pool(NamedTuple):
    submit: Callable[[Jobs], Result | None]
    """None if every worker is busy, and the caller had better measure these itself."""
    workers: Callable[[], int]


_own = threading.local()
"""A worker's detectors, kept from one batch to the next."""


def _equip(recipe: Recipe) -> None:
    if recipe.version != __version__:
        raise UserError(f"a worker has edge-agent {__version__}; give it {recipe.version}")
    if getattr(_own, "key", None) != recipe.key:
        table = DetectorTable(recipe.settings, recipe.baseline, recipe.bundle)
        built = table.detectors(recipe.layout)
        _own.detectors = {each.name: each for each in built if isinstance(each, WindowDetector)}
        _own.key = recipe.key


@one_thread()
def _measure(jobs: Jobs) -> list[Any]:
    return [_own.detectors[name].measure(window) for name, window in jobs]


def _equip_process(recipe: Recipe, shared: Any) -> None:
    _own.shared = memoryview(shared).cast("B")
    _equip(recipe)


def _packed(jobs: Jobs, shared: memoryview, free: range) -> tuple[bytes, list[slice]]:
    """The jobs without the arrays that fit the ``free`` shared memory, and where those lie."""
    places: list[slice] = []

    def stays(buffer: pickle.PickleBuffer) -> bool:
        start = places[-1].stop + -places[-1].stop % _ALIGNMENT if places else free.start
        place = slice(start, start + len(raw := buffer.raw()))
        if fits := place.stop <= free.stop:
            shared[place] = raw
            places.append(place)
        return not fits

    return pickle.dumps(jobs, 5, buffer_callback=stays), places


def _measure_packed(jobs: bytes, places: list[slice]) -> list[Any]:
    return _measure(pickle.loads(jobs, buffers=[_own.shared[place] for place in places]))


@contextmanager
def processes(recipe: Recipe, count: int, batch_bytes: int) -> Iterator[Pool]:
    """Samples reach them through shared memory, which saves a pipe's several copies."""
    context = quickest_context()
    slots: list[Future[list[Any]] | None] = [None] * (BATCHES_A_WORKER * count)
    shared = context.RawArray("B", min(len(slots), _MOST_SHARED_BATCHES) * batch_bytes)

    def submit(jobs: Jobs) -> Result | None:
        for index, taken in enumerate(slots):
            if taken is None or taken.done():
                free = range(index * batch_bytes, min((index + 1) * batch_bytes, len(shared)))
                packed = _packed(jobs, memoryview(shared).cast("B"), free)
                slots[index] = pool.submit(_measure_packed, *packed)
                return slots[index]
        return None

    with process_pool(count, context, partial(_equip_process, recipe, shared)) as pool:
        yield Pool(submit, lambda: count)


@dataclass(frozen=True)
class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    value: Any

    def opened(self) -> Any:
        return self.value


def _measure_opaque(jobs: _Opaque, recipe: _Opaque) -> list[Any]:
    _equip(recipe.value)
    return _measure(jobs.value)


class _Remote(NamedTuple):
    done: Callable[[], bool]
    result: Callable[[], list[Any]]


@contextmanager
def cluster(recipe: Recipe, address: str) -> Iterator[Pool]:
    with needs_extra("cluster", "--scheduler"):
        from distributed import Client, KilledWorker
        from distributed.comm import get_address_host_port

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, CancelledError, KilledWorker, ImportError) as error:
            raise UserError(
                f"the cluster at {address} failed ({error}); mend it and repeat the command, "
                "which goes on where it stopped"
            ) from error

    with explained():
        get_address_host_port(address)
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    with client:
        if not explained()(client.nthreads)():
            print(f"note: the cluster at {address} has no worker yet; waiting", file=sys.stderr)
        # As a task's result it is made again if the workers that hold it die.
        shared = client.submit(_Opaque(_Opaque(recipe)).opened, pure=False)

        def submit(jobs: Jobs) -> Result:
            future = client.submit(_measure_opaque, _Opaque(jobs), shared, pure=False)
            return _Remote(future.done, explained()(lambda: list(future.result())))

        yield Pool(
            explained()(submit), explained()(lambda: max(1, sum(client.nthreads().values())))
        )

"""Reads the next files on other threads, a few chunks ahead. The parsers release the GIL."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from queue import Queue
from threading import Event, Thread
from typing import Generic, TypeVar

T = TypeVar("T")
_DEPTH = 2


class _Reader(Generic[T]):
    def __init__(self, items: Iterator[T]) -> None:
        self._queue: Queue[list[T] | Exception] = Queue(_DEPTH)
        self._stop = Event()
        self._thread = Thread(target=self._fill, args=(items,), name="read-ahead", daemon=True)
        self._thread.start()

    def _fill(self, items: Iterator[T]) -> None:
        try:
            for item in items:
                self._queue.put([item])
                if self._stop.is_set():
                    return
            self._queue.put([])
        except Exception as error:  # noqa: BLE001 - raised again on the thread that reads.
            self._queue.put(error)

    def __iter__(self) -> Iterator[T]:
        while taken := self._queue.get():
            if isinstance(taken, Exception):
                raise taken
            yield taken[0]

    def close(self) -> None:
        self._stop.set()
        while not self._queue.empty():
            self._queue.get()
        self._thread.join()


def read_ahead(streams: Iterable[Iterator[T]], threads: int) -> Generator[Iterator[T], None, None]:
    """Yield each stream in turn, while up to ``threads`` of them are read. With 0, none is."""
    if not threads:
        yield from streams
        return
    waiting = iter(streams)
    running = deque(_Reader(stream) for stream in islice(waiting, threads))
    try:
        while running:
            yield iter(running[0])
            running.popleft().close()
            running.extend(_Reader(stream) for stream in islice(waiting, 1))
    finally:
        for reader in running:
            reader.close()

"""Keeps NumPy's BLAS to one thread while this package computes in somebody else's program.

The matrices are small, so more threads only spin: they double the time of a replay.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


@cache
def _libraries() -> list[Any]:
    if "OPENBLAS_NUM_THREADS" in os.environ:
        # The commands set it, and so does a user who knows better.
        return []
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_thread() -> Iterator[None]:
    before = [(each, count) for each in _libraries() if (count := each.num_threads) > 1]
    for library, _ in before:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in before:
            library.set_num_threads(count)


def on_one_thread(items: Iterator[T]) -> Iterator[T]:
    """Between one item and the next, the caller has its own threads back."""
    while True:
        with one_thread():
            item = next(items, None)
        if item is None:
            return
        yield item

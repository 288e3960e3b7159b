"""Keeps the process from growing over the months, while what it holds stays the same size."""

import ctypes
import gc
import itertools
import threading
import time

# NumPy would load this when the baseline arms, weeks later and perhaps after an upgrade.
import numpy.ma  # noqa: F401

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC_OPTIONS = {
    # Each thread would otherwise keep the room for the most that it has ever held.
    _M_ARENA_MAX: 1,
    # glibc would raise this as soon as a window is freed. Windows would then come from the heap,
    # and small lasting blocks would settle in the holes between them. Lower costs CPU time.
    _M_MMAP_THRESHOLD: 256 * 1024,
    # Free pages are given back on a timer, and not at each of the many frees in between.
    _M_TRIM_THRESHOLD: 8 * 1024 * 1024,
}
_TRIM_EVERY_S = 0.5
_TRIMS_PER_COLLECTION = 20


def keep_memory_level() -> None:
    """It acts on the whole process. Call it after the imports, and before any thread starts."""
    libc = ctypes.CDLL(None)
    # Other C libraries neither have these calls nor need them.
    mallopt, trim = (getattr(libc, name, lambda *_: 0) for name in ("mallopt", "malloc_trim"))
    for option in _GLIBC_OPTIONS.items():
        mallopt(*option)

    def give_back() -> None:
        for count in itertools.count(1):
            time.sleep(_TRIM_EVERY_S)
            # Python empties its free lists, and frees a replaced pipeline, only in a full
            # collection, which a steady process never makes.
            if count % _TRIMS_PER_COLLECTION == 0:
                gc.collect()
            trim(0)

    threading.Thread(target=give_back, name="memory", daemon=True).start()

"""Keeps the process's size to what it uses."""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_free_memory() -> None:
    """Give freed pages back to the system.

    glibc keeps those between long-lived blocks, so with large windows coming and going the
    process would creep up for weeks. Other C libraries neither have the call nor need it.
    """
    if _malloc_trim:
        _malloc_trim(0)

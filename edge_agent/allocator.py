"""Spares work on large arrays the cost of having the system clear fresh pages for each."""

import numpy as np

_MOST_BYTES = 30 << 20
"""glibc takes no hint from more than 32 MB."""


def keep_freed(size_bytes: int) -> None:
    """Once glibc has freed an array of this size, it keeps smaller ones' memory for the next.

    The service has fixed glibc's thresholds, so there this does nothing.
    """
    np.empty(min(size_bytes, _MOST_BYTES), np.uint8)

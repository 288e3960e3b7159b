"""The names of a summary's numbers, as they head the columns of a CSV: ``group:name``."""

from functools import lru_cache

LARGEST = 1e30
"""No measurement is larger, and sums of such numbers stay finite."""
GROUPS = ("temperatures_c", "rms", "peak", "probabilities", "scores")
"""The fields of a summary that give a number for each name."""
MODE_GROUPS = ("frequency_hz", "expected_hz", "damping_ratio")
SLOW_GROUPS = ("mean", "min", "max")

SlowChannel = tuple[str, str, str]
"""Its name, quantity and unit."""


def mode_name(track: int | None, untracked: int = 0) -> str:
    return f"untracked {untracked}" if track is None else f"mode {track + 1}"


@lru_cache(1024)
def mode_columns(tracks: tuple[int | None, ...]) -> tuple[str, ...]:
    """Of one window's modes, each in the order of ``MODE_GROUPS``."""
    names = (mode_name(track, tracks[:at].count(None)) for at, track in enumerate(tracks, 1))
    return tuple(f"{group}:{name}" for name in names for group in MODE_GROUPS)


def slow_label(name: str, unit: str) -> str:
    return f"{name} [{unit}]"

"""What every format's reader gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings.units import conversion
from edge_agent.signals import Floats

MAX_CHANNELS = 4096
IMPOSSIBLE_DATE = "before 1900 or after 2200"
_YEAR_1900_S, _YEAR_2201_S = -2_208_988_800, 7_289_654_400


def is_possible(utc_s: float | Floats) -> Any:
    """Whether a logger's clock can have been right, for one time or for each of many."""
    return (utc_s >= _YEAR_1900_S) & (utc_s < _YEAR_2201_S)


class UnreadableError(Exception):
    """Why a file is no recording, without its name, which the catcher adds."""


def check_start(utc_s: float) -> None:
    if not is_possible(utc_s):
        raise UnreadableError(
            f"it starts {IMPOSSIBLE_DATE}, as when a logger's clock was not set; correct the dates"
        )


@dataclass(frozen=True)
class Track:
    """One channel as a file holds it."""

    name: str
    file_unit: str = ""
    sample_rate_hz: float | None = None
    start_s: float = 0.0
    """The first sample's time, on the recording's clock."""
    length: int | None = None
    """None where only reading the file tells."""
    full_scale: float | None = None
    """In ``file_unit``."""
    alias: str = ""
    """A longer name that selects it too, such as the column's whole heading."""
    spare: bool = False
    """A counter or an empty column, which is never taken for vibration unasked."""

    @property
    def unit(self) -> str:
        return conversion(self.file_unit).unit


@dataclass(frozen=True)
class Request:
    """Which tracks to read. They share one sample rate."""

    tracks: tuple[int, ...]
    sample_rate_hz: float
    report: Callable[[str], None]
    """Told of each loss, in words that follow the file's name."""
    from_s: float = -np.inf
    """A reader that can seek may leave out what comes before this."""
    bulk: bool = False
    """Whether to spend a few more megabytes on larger chunks."""
    parallel: bool = False
    """Whether to spend tens of megabytes on parsing with other cores. The chunks are the same."""


@dataclass(frozen=True)
class Chunk:
    """Some rows of the tracks asked for."""

    values: NDArray[Any]
    """(tracks, n), with n above 0. The reader does not use the array again."""
    start_s: float
    done: float
    """The share of the recording read so far."""
    times_s: Floats | None = None
    """Each row's time if the file has a time column. Without one the rows are evenly spaced."""

    def row_times_s(self, sample_rate_hz: float) -> Floats:
        if self.times_s is not None:
            return self.times_s
        return self.start_s + np.arange(self.values.shape[1], dtype=np.float64) / sample_rate_hz


@dataclass(frozen=True)
class Recording:
    """A file's description. It holds neither samples nor an open file, so thousands are cheap."""

    name: str
    format: str
    tracks: tuple[Track, ...]
    reader: Callable[[Request], Iterator[Chunk]]
    """Yields values in the file's own units."""
    epoch_s: float | None = None
    """UTC seconds at which the recording's clock reads 0, if the file says."""
    epoch_step_s: float = 0.0
    """How coarsely that is stated: 60 for a start time without seconds."""
    has_times: bool = False
    """Whether chunks carry ``times_s``."""
    simulated: bool = False
    """Whether the file says that a simulator wrote it."""
    notes: tuple[str, ...] = ()
    """Doubts that lose no data."""

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """Read float32 values in each track's ``unit``. Infinities become NaN."""
        conversions = [conversion(self.tracks[index].file_unit) for index in request.tracks]
        for chunk in self._possible(request):
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.ascontiguousarray(chunk.values, np.float32)
                for row, (_, scale, offset) in enumerate(conversions):
                    if (scale, offset) != (1, 0):
                        values[row] = np.float64(scale) * chunk.values[row] + offset
            if np.isinf(values).any():
                values[np.isinf(values)] = np.nan
            yield replace(chunk, values=values)

    def _possible(self, request: Request) -> Iterator[Chunk]:
        """Without the rows that a clock which was reset, or a garbled cell, puts out of range."""
        zero_s = -self.tracks[request.tracks[0]].start_s if self.epoch_s is None else self.epoch_s
        for chunk in self.reader(request):
            if chunk.times_s is None or (kept := is_possible(zero_s + chunk.times_s)).all():
                yield chunk
                continue
            request.report(f"has rows whose time is {IMPOSSIBLE_DATE}, which were left out")
            if len(times_s := chunk.times_s[kept]):
                yield Chunk(chunk.values[:, kept], float(times_s[0]), chunk.done, times_s)

"""What every format's reader gives."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_agent.quantities import Conversion
from edge_agent.signals import Floats

MAX_CHANNELS = 4096
MAX_WHOLE_BYTES = 1 << 29
"""The most that is unpacked in one piece, for a format that cannot be read in parts."""
IMPOSSIBLE_DATE = "before 1900 or after 2200"
EMPTY = "is empty; check that the logger wrote it and that it was copied"
_OVERLOAD = 1e30
"""Instruments write 9.9E+37 for a reading beyond their range (SCPI 1999, 7.2.1)."""
_FAILED = np.array([-999.9, -999.99, -7999, -9999, -9999.9, -99999], np.float32)
"""What loggers write where a slow sensor gave no reading."""
_YEAR_1900_S, _YEAR_2201_S = -2_208_988_800, 7_289_654_400

Spare = Literal["", "counter", "flag", "magnitude", "empty"]
Timing = Literal["counted", "exact", "rough", "unitless", "falling"]
"""By counting samples, or by a time column whose steps are equal, vary, have no unit or go back."""
Local = Literal["", "start", "rows"]
Tell = Callable[[str], None]
"""Takes words that follow the file's name."""


class UnreadableError(Exception):
    """Why a file is no recording, without its name, which the catcher adds."""


def is_possible(utc_s: float | Floats) -> Any:
    """Whether a logger's clock can have been right, for one time or for each of many."""
    return (utc_s >= _YEAR_1900_S) & (utc_s < _YEAR_2201_S)


def check_start(utc_s: float) -> None:
    if not is_possible(utc_s):
        raise UnreadableError(
            f"it starts {IMPOSSIBLE_DATE}, as when a logger's clock was not set; correct the dates"
        )


def check_width(channels: int) -> None:
    if channels > MAX_CHANNELS:
        raise UnreadableError(
            f"has {channels} channels and the limit is {MAX_CHANNELS}; write a row for each sample"
        )


def check_unpacked(size: int, advice: str) -> None:
    if size > MAX_WHOLE_BYTES:
        raise UnreadableError(
            f"unpacks to {size >> 20} MB and the limit is {MAX_WHOLE_BYTES >> 20} MB; {advice}"
        )


@dataclass(frozen=True)
class Track:
    """One channel as a file holds it."""

    name: str
    file_unit: str = ""
    sample_rate_hz: float | None = None
    start_s: float = 0.0
    """The first sample's time, on the dataset's clock."""
    length: int | None = None
    """None where only reading the file tells."""
    full_scale: float | None = None
    """In ``file_unit``."""
    alias: str = ""
    """A longer name that selects it too, such as the column's whole heading."""
    spare: Spare = ""
    """Why its values show it to be no sensor's own output."""
    clock: Hashable = 0
    """Tracks that share this were sampled at the same moments, and can be read together."""
    usual_hz: float = 1.0
    """How often it is mostly read, if it keeps no rate."""
    conversion: Conversion = Conversion(None, "")  # noqa: RUF009 - a tuple
    """Filled in when the file is opened, from ``file_unit`` or from what the user states."""

    @property
    def unit(self) -> str:
        return self.conversion.unit

    @property
    def quantity(self) -> str | None:
        return self.conversion.quantity.name if self.conversion.quantity else None


@dataclass(frozen=True)
class Request:
    """Which tracks to read. They share one clock."""

    tracks: tuple[int, ...]
    sample_rate_hz: float
    report: Tell
    """Told of each loss."""
    note: Tell
    """Told of what was mended or set aside."""
    from_s: float = -np.inf
    """A reader that can seek may leave out what comes before this."""
    bulk: bool = True
    """Whether to spend a few more megabytes on larger chunks."""

    @property
    def chunk_rows(self) -> int:
        return max(256, (1 << (20 if self.bulk else 16)) // len(self.tracks))


@dataclass(frozen=True)
class Chunk:
    """Some rows of the tracks asked for."""

    values: NDArray[Any]
    """(tracks, n), with n above 0. The reader does not use the array again."""
    start_s: float
    done: float
    """The share of the dataset read so far."""
    times_s: Floats | None = None
    """Each row's time if the file gives it. Otherwise the rows are evenly spaced."""

    def row_times_s(self, sample_rate_hz: float) -> Floats:
        if self.times_s is not None:
            return self.times_s
        return self.start_s + np.arange(self.values.shape[1], dtype=np.float64) / sample_rate_hz


@dataclass(frozen=True)
class Dataset:
    """A file, or one member, sheet or run of it. It holds neither samples nor an open file."""

    name: str
    format: str
    tracks: tuple[Track, ...]
    reader: Callable[[Request], Iterator[Chunk]]
    """Yields values in the file's own units."""
    epoch_s: float | None = None
    """UTC seconds at which the dataset's clock reads 0, if the file says."""
    epoch_step_s: float = 0.0
    """How coarsely that is stated: 60 for a start time without seconds."""
    duration_s: float = 0.0
    """For text, an estimate from the first rows."""
    timing: Timing = "counted"
    simulated: bool = False
    """Whether the file says that a simulator wrote it."""
    notes: tuple[str, ...] = ()
    """Doubts that lose no data, and parts that were set aside."""
    local: Local = ""
    """Which of its times are those of a wall clock that names no zone."""
    zone: str = ""
    """The IANA name of that clock's zone, where the file states it apart from the times."""
    untimed: str = ""
    """Why what the file says of its rate or its times could not be used."""

    @property
    def has_times(self) -> bool:
        return self.timing != "counted"

    @property
    def span_s(self) -> tuple[float, float]:
        """In UTC seconds if it has a date."""
        start_s = (self.epoch_s or 0.0) + min(track.start_s for track in self.tracks)
        return start_s, start_s + self.duration_s

    def noting(self, *notes: str) -> "Dataset":
        return replace(self, notes=(*self.notes, *notes))

    def retimed(self, start: Callable[[], Callable[[Floats], Floats]]) -> "Dataset":
        """With other times for its rows. Each reading calls ``start`` for a way to convert them."""

        def read(request: Request) -> Iterator[Chunk]:
            convert = start()
            for chunk in self.reader(replace(request, from_s=-np.inf)):
                times_s = convert(chunk.row_times_s(request.sample_rate_hz))
                yield Chunk(chunk.values, float(times_s[0]), chunk.done, times_s)

        return replace(self, reader=read)

    def by_clock(self, indices: Iterable[int]) -> list[tuple[int, ...]]:
        """These tracks, in groups that can each be read together."""
        groups: dict[Hashable, list[int]] = {}
        for index in indices:
            groups.setdefault(self.tracks[index].clock, []).append(index)
        return [tuple(group) for group in groups.values()]

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """Read float32 values in each track's ``unit``. Marks of failure become NaN."""
        conversions = [self.tracks[index].conversion for index in request.tracks]
        for chunk in self._possible(request):
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.ascontiguousarray(chunk.values, np.float32)
                for row, (quantity, _, scale, offset) in enumerate(conversions):
                    failed: Any = []
                    if quantity and not quantity.sampled and not values[row].min() > _FAILED[0]:
                        failed = np.isin(values[row], _FAILED)
                    if (scale, offset) != (1, 0):
                        values[row] = np.float64(scale) * chunk.values[row] + offset
                    if len(failed):
                        values[row, failed] = np.nan
                # The sum of squares is the quickest look at them all.
                if not np.vdot(values, values) < _OVERLOAD:
                    values[np.abs(values) >= _OVERLOAD] = np.nan
            yield Chunk(values, chunk.start_s, chunk.done, chunk.times_s)

    def _possible(self, request: Request) -> Iterator[Chunk]:
        """Without the rows that a clock which was reset, or a garbled cell, puts out of range."""
        zero_s = -self.tracks[request.tracks[0]].start_s if self.epoch_s is None else self.epoch_s
        for chunk in self.reader(request):
            times_s = chunk.times_s
            if times_s is None or (
                is_possible(zero_s + times_s.min()) and is_possible(zero_s + times_s.max())
            ):
                yield chunk
                continue
            request.report(
                f"has rows without a time, or with one {IMPOSSIBLE_DATE}, which were left out"
            )
            if (kept := is_possible(zero_s + times_s)).any():
                times_s = times_s[kept]
                yield Chunk(chunk.values[:, kept], float(times_s[0]), chunk.done, times_s)

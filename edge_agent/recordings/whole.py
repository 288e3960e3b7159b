"""A recording held in memory, for ``edge_agent.read``."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edge_agent.errors import UserError
from edge_agent.files import listed_paths
from edge_agent.recordings.playlist import Playlist
from edge_agent.recordings.selection import Selection, key, listed
from edge_agent.signals import Block, Floats, Samples

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped,unused-ignore]


@dataclass(frozen=True, eq=False)
class RecordedChannel:
    """One channel's values, and when each was measured."""

    name: str
    unit: str
    """Its quantity's unit, such as g or °C; otherwise the file's own word, or empty."""
    quantity: str
    sample_rate_hz: float | None
    """None if it was read at no steady rate."""
    start_time: datetime | None
    """Of its first value, in UTC. None if the file gives no date."""
    values: Samples | Floats = field(repr=False)
    """(n,) NaN where one is missing."""
    times_s: Floats = field(repr=False)
    """(n,) Seconds from the recording's start, gaps included."""


class Unbroken(NamedTuple):
    """The vibration between two gaps: its bounds in each channel's values, and its timing."""

    first: int
    stop: int
    start_s: float
    sample_rate_hz: float


@dataclass(frozen=True, eq=False)
class Recording:
    """The channels of one file or of several. ``recording["deck"]`` gives one by its name."""

    name: str
    start_time: datetime | None
    """In UTC. None if the files give no date."""
    channels: tuple[RecordedChannel, ...]
    vibration: tuple[str, ...]
    """The names of the first channels, which are the vibration and share their times."""
    stretches: tuple[Unbroken, ...] = field(repr=False)
    notes: tuple[str, ...]
    """What was assumed, mended or set aside."""
    problems: tuple[str, ...]
    """What was lost, as from a file that is cut off."""

    def __getitem__(self, name: str) -> RecordedChannel:
        for channel in self.channels:
            if key(channel.name) == key(name):
                return channel
        raise KeyError(f"no channel {name!r}; there are {listed([c.name for c in self.channels])}")

    def to_pandas(self) -> "pd.DataFrame":
        """A column for each channel, empty at the times of the others. It needs pandas.

        The index is UTC, or seconds if there is no date. ``attrs["units"]`` holds the units.
        """
        import pandas as pd

        columns = {}
        for channel in self.channels:
            # Rounded, so that channels which were read together share their rows.
            column = pd.Series(channel.values, np.round(channel.times_s, 6))
            columns[channel.name] = column[~column.index.duplicated()]
        table = pd.DataFrame(columns).rename_axis("time_s")
        if self.start_time:
            since = pd.to_timedelta(np.round(table.index * 1e6).astype(np.int64), "us")
            table = table.set_axis(pd.Timestamp(self.start_time) + since).rename_axis("time")
        table.attrs["units"] = {channel.name: channel.unit for channel in self.channels}
        return table


def read(
    path: Path | str | Iterable[Path | str],
    *,
    sample_rate_hz: float | None = None,
    channels: Sequence[str] | None = None,
    temperatures: Sequence[str] | None = None,
    time_column: str | None = None,
    date_order: str | None = None,
    units: Mapping[str, str] | None = None,
    timezone: str | None = None,
    start_s: float | None = None,
    end_s: float | None = None,
) -> Recording:
    """Read a file, or several that belong together, with all of their channels.

    The keywords are the commands' options. ``start_s`` and ``end_s`` choose a part, in seconds from
    the start. Raises ``UserError`` for a file that is declined, and warns of any data that is lost.
    """
    paths = listed_paths(path)
    given: Any = (
        sample_rate_hz,
        channels,
        temperatures,
        time_column,
        date_order,
        units or {},
        timezone,
    )
    selection = Selection(*given)
    playlist = Playlist(paths, selection, purpose="all")
    recording = gathered(paths[0].name, playlist, playlist.blocks(start_s, end_s))
    for problem in recording.problems:
        warnings.warn(problem, stacklevel=2)
    return recording


def gathered(name: str, playlist: Playlist, blocks: Iterable[Block]) -> Recording:
    """Some of a playlist's blocks as one recording."""
    layout, stretches = playlist.layout, list[Unbroken]()
    # A bytearray grows in place, where joining the blocks would hold all the samples twice.
    rows = [bytearray() for _ in layout.channels]
    readings: list[list[tuple[Floats, Floats]]] = [[] for _ in layout.slow]
    zero_s, count = 0.0, 0
    for block in blocks:
        zero_s = zero_s if stretches else block.time_s
        if not stretches or block.gap_s is not None:
            stretches.append(Unbroken(count, count, block.time_s - zero_s, block.sample_rate_hz))
        for row, samples in zip(rows, block.samples, strict=True):
            row += np.ascontiguousarray(samples, np.float32).data
        count += block.samples.shape[1] if rows else 0
        stretches[-1] = stretches[-1]._replace(stop=count)
        for own, each in zip(readings, block.readings, strict=True):
            own.append((each.offsets_s + (block.time_s - zero_s), each.values))
    if not stretches:
        raise UserError(next(iter(playlist.problems), f"{name}: has no samples in that time"))
    times_s = np.arange(count, dtype=np.float64)
    for first, stop, start_s, rate_hz in stretches:
        own_s = times_s[first:stop]
        own_s -= first
        own_s /= rate_hz
        own_s += start_s

    def started(times_s: Floats) -> datetime | None:
        dated = playlist.dated and len(times_s)
        return datetime.fromtimestamp(zero_s + times_s[0], UTC) if dated else None

    vibration = [np.frombuffer(row, np.float32) for row in rows]
    found = [
        RecordedChannel(
            c.name, c.unit, c.quantity, layout.sample_rate_hz, started(times_s), row, times_s
        )
        for c, row in zip(layout.channels, vibration, strict=True)
    ]
    for slow, own in zip(layout.slow, readings, strict=True):
        own_s, values = map(np.concatenate, zip(*own, strict=True))
        # After a gap, the last reading from before it comes again.
        fresh = np.abs(np.diff(own_s, prepend=-np.inf)) > 1e-6
        own_s, values = own_s[fresh], values[fresh]
        found.append(
            RecordedChannel(
                slow.name, slow.unit, slow.quantity, slow.rate_hz, started(own_s), values, own_s
            )
        )
    return Recording(
        name,
        started(np.zeros(1)),
        tuple(found),
        layout.names,
        tuple(stretches),
        tuple(playlist.notes),
        tuple(playlist.problems),
    )

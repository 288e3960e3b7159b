"""Dewesoft's own files, through its reader library, which exists for x86 processors only."""

import locale
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.errors import needs_extra
from edge_agent.recordings.columns import HEAD_ROWS
from edge_agent.recordings.dataset import Chunk, Dataset, Request, Track
from edge_agent.recordings.rates import rate_of
from edge_agent.recordings.selection import Selection
from edge_agent.signals import Floats


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The library sets the process's locale to C, which would make other files' text ASCII."""
    before = locale.setlocale(locale.LC_ALL)
    try:
        with needs_extra("formats", f"{path}: reading it"):
            import dwdatareader
        with dwdatareader.DWFile(str(path)) as file:
            locale.setlocale(locale.LC_ALL, before)
            yield file
    finally:
        locale.setlocale(locale.LC_ALL, before)


def _track(name: str, channel: Any) -> Track:
    """A channel from a bus such as CAN has its own times and no stated rate."""
    times_s = channel.scaled(count=1 if channel.sample_rate else HEAD_ROWS)[0][:HEAD_ROWS]
    rate_hz = channel.sample_rate or rate_of(times_s)
    start_s, length = float(times_s[0]), channel.number_of_samples
    clock = (rate_hz, start_s, length) if channel.sample_rate else name
    return Track(name, channel.unit, rate_hz, start_s, length, clock=clock)


def _parts(channel: Any, rows: int) -> Iterator[tuple[Floats, Floats]]:
    """Times and values. The library slices only the channels that have a stated rate."""
    if not channel.sample_rate:
        yield channel.scaled()
        return
    for start in range(0, channel.number_of_samples, rows):
        yield channel.scaled((start + 0.5) / channel.sample_rate, count=rows)


def open_dewesoft(path: Path, selection: Selection) -> list[Dataset]:
    tracks, refused = [], []
    with _opened(path) as file:
        from dwdatareader import DWChannel, DWError

        for name, channel in file.items():
            if type(channel) is not DWChannel or channel.array_size != 1:
                refused.append(name)
            elif channel.number_of_samples:
                try:
                    tracks.append(_track(name, channel))
                except DWError:
                    refused.append(name)
        epoch_s = file.info.start_store_time.timestamp()

    def read(request: Request) -> Iterator[Chunk]:
        wanted = [tracks[index] for index in request.tracks]
        done = 0
        with _opened(path) as file:
            streams = (_parts(file[track.name], request.chunk_rows) for track in wanted)
            for parts in zip(*streams, strict=True):
                times_s, values = parts[0][0], np.array([values for _, values in parts])
                done += len(times_s)
                yield Chunk(values, float(times_s[0]), done / (wanted[0].length or 1), times_s)

    note = (
        "Dewesoft's library gives no plain samples for CAN, array or complex channels, so these "
        f"were left out (export them as text): {', '.join(refused)}"
    )
    notes = (note,) if refused else ()
    duration_s = max(((t.length or 0) / (t.sample_rate_hz or 1) for t in tracks), default=0)
    return [
        Dataset(
            str(path), "Dewesoft", (*tracks,), read, epoch_s, 0, duration_s, "rough", notes=notes
        )
    ]

"""Dewesoft's own files, through its reader library, which exists for x86 processors only."""

import locale
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.errors import needs_extra
from edge_agent.recordings.arrays import HEAD_ROWS, chunk_rows
from edge_agent.recordings.clock import rate_of
from edge_agent.recordings.recording import Chunk, Recording, Request, Track, UnreadableError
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
    times_s = channel.scaled(count=HEAD_ROWS)[0][:HEAD_ROWS]
    rate_hz = channel.sample_rate or rate_of(times_s)
    return Track(name, channel.unit, rate_hz, float(times_s[0]), channel.number_of_samples)


def _parts(channel: Any, rows: int) -> Iterator[tuple[Floats, Floats]]:
    """Times and values. The library slices only the channels that have a stated rate."""
    if not channel.sample_rate:
        yield channel.scaled()
        return
    for start in range(0, channel.number_of_samples, rows):
        yield channel.scaled((start + 0.5) / channel.sample_rate, count=rows)


def open_dewesoft(path: Path, hint_hz: float | None) -> Recording:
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
        if len({track.length for track in wanted}) > 1:
            raise UnreadableError("its channels have separate clocks; choose some with --channels")
        done = 0
        with _opened(path) as file:
            streams = (_parts(file[track.name], chunk_rows(request)) for track in wanted)
            for parts in zip(*streams, strict=True):
                times_s, values = parts[0][0], np.array([values for _, values in parts])
                done += len(times_s)
                yield Chunk(values, float(times_s[0]), done / (wanted[0].length or 1), times_s)

    note = (
        "Dewesoft's library gives no plain samples for CAN, array or complex channels, so these "
        f"were left out (export them as text): {', '.join(refused)}"
    )
    notes = (note,) if refused else ()
    return Recording(str(path), "Dewesoft", (*tracks,), read, epoch_s, has_times=True, notes=notes)

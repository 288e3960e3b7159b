"""Dewesoft's own files, through its reader library, which exists for x86 processors only."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dwdatareader
import numpy as np

from edge_agent.recordings.arrays import HEAD_ROWS, chunk_rows
from edge_agent.recordings.clock import rate_of
from edge_agent.recordings.recording import Chunk, Recording, Request, Track, UnreadableError


def _track(name: str, channel: Any) -> Track:
    """A channel from a bus such as CAN has its own times and no stated rate."""
    times_s = channel.scaled(count=HEAD_ROWS)[0][:HEAD_ROWS]
    rate_hz = channel.sample_rate or rate_of(times_s)
    return Track(name, channel.unit, rate_hz, float(times_s[0]), channel.number_of_samples)


def open_dewesoft(path: Path, hint_hz: float | None) -> Recording:
    with dwdatareader.DWFile(str(path)) as file:
        tracks = tuple(
            _track(name, channel)
            for name, channel in file.items()
            if type(channel) is dwdatareader.DWChannel
            and channel.array_size == 1
            and channel.number_of_samples
        )
        epoch_s = file.info.start_store_time.timestamp()

    def read(request: Request) -> Iterator[Chunk]:
        wanted = [tracks[index] for index in request.tracks]
        if len({track.length for track in wanted}) > 1:
            raise UnreadableError("its channels have separate clocks; choose some with --channels")
        done = 0
        with dwdatareader.DWFile(str(path)) as file:
            parts = (file[track.name].series_generator(chunk_rows(request)) for track in wanted)
            for series in zip(*parts, strict=True):
                times_s = series[0].index.to_numpy()
                done += len(times_s)
                values = np.array([each.to_numpy() for each in series])
                yield Chunk(values, float(times_s[0]), done / (wanted[0].length or 1), times_s)

    return Recording(str(path), "Dewesoft", tracks, read, epoch_s, has_times=True)

"""National Instruments' TDMS files, through npTDMS."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager
from numpy.typing import NDArray

from edge_agent.recordings.arrays import HEAD_ROWS, Stretch, side_by_side, table_chunks
from edge_agent.recordings.clock import (
    RATE_NAME,
    TimeColumn,
    find_time_column,
    is_time_name,
    rate_of,
)
from edge_agent.recordings.recording import Chunk, Recording, Request, Track, UnreadableError
from edge_agent.recordings.tdms_index import Index, Places, read_index
from edge_agent.recordings.units import split_label

# Its warnings about a cut file would repeat what we report.
log_manager.set_level(logging.ERROR)


@dataclass(frozen=True)
class _Channel:
    group: str
    name: str
    dtype: np.dtype[Any]
    places: Places | None
    """None where npTDMS must read it: scaled or raw DAQmx samples, and time stamps."""


class _Clock(NamedTuple):
    channel: _Channel
    time: TimeColumn
    start_s: float
    length: int


_Slice = Callable[[_Channel, int, int], NDArray[Any]]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[_Slice, Callable[[], Any]]]:
    """A way to slice channels, and the whole file in npTDMS, which opens only if asked for."""
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb", buffering=0))
        # Given a path, npTDMS would trust a .tdms_index beside it, which may be stale.
        full = cache(lambda: TdmsFile.open(stack.enter_context(path.open("rb"))))

        def part(channel: _Channel, start: int, stop: int) -> NDArray[Any]:
            if channel.places:
                return channel.places.read(file, start, stop, channel.dtype)
            values: NDArray[Any] = full()[channel.group][channel.name].read_data(
                start, stop - start
            )
            return (
                values.astype("M8[us]").view(np.int64) / 1e6 if values.dtype.kind == "M" else values
            )

        yield part, full


def _start_s(properties: Mapping[str, Any]) -> float | None:
    """LabVIEW writes the year 1904 for a time that is only relative."""
    value = properties.get("wf_start_time")
    if isinstance(value, np.datetime64) and value > np.datetime64("1971"):
        start_s = float(value.astype("M8[us]").astype(np.int64)) / 1e6
        return start_s + (_number(properties, "wf_start_offset") or 0)
    return None


def _number(properties: Mapping[str, Any], pattern: str) -> float | None:
    for name, value in properties.items():
        fits = isinstance(value, int | float) and 0 < value < np.inf
        if fits and re.fullmatch(pattern, name, re.IGNORECASE):
            return float(value)
    return None


def _track(channel: Any, length: int, inherited: Mapping[str, Any]) -> Track:
    own = channel.properties
    name, unit = split_label(channel.name)
    stated = (
        own[key] for key in ("unit_string", "NI_UnitDescription", "unit", "Unit") if own.get(key)
    )
    step_s = _number(own, "wf_increment")
    rate_hz = _number(own, RATE_NAME) or _number(inherited, RATE_NAME)
    return Track(
        channel.name,
        str(next(stated, unit)),
        float(f"{1 / step_s:.12g}") if step_s else rate_hz,
        length=length,
        full_scale=_number(own, "full_scale"),
        alias=f"{channel.group_name}/{channel.name}",
        spare=is_time_name(name),
    )


def _members(
    group: Any, index: Index, full: Callable[[], Any]
) -> Iterator[tuple[Any, _Channel, Track]]:
    """A group's channels of numbers or time stamps that hold any."""
    inherited = {**index.metadata.properties, **group.properties}
    for each in group.channels():
        empty = index.places is not None and each.path not in index.places
        if each.dtype.kind != "M" and (empty or each.dtype.kind not in "fiu"):
            continue
        scaled = any(key.startswith("NI_Scale[") for key in (*each.properties, *inherited))
        places = index.places.get(each.path) if index.places and not scaled else None
        length = places.length if places else len(full()[group.name][each.name])
        yield (
            each,
            _Channel(group.name, each.name, each.dtype, places),
            _track(each, length, inherited),
        )


def open_tdms(path: Path, hint_hz: float | None) -> Recording:
    index = read_index(path)
    channels: list[_Channel] = []
    tracks: list[Track] = []
    starts_s: list[float | None] = []
    clocks: dict[str, tuple[_Channel, TimeColumn]] = {}
    opening = {c.path: c.properties for g in index.opening.groups() for c in g.channels()}
    with _opened(path) as (part, full):
        for group in index.metadata.groups():
            own = list(_members(group, index, full))
            clock = _clock(own, part, hint_hz)
            for each, channel, track in own:
                if each.dtype.kind == "M" or (clock and channel is clock.channel):
                    continue
                start_s = _start_s(opening.get(each.path, {})) or _start_s(each.properties)
                if clock:
                    clocks[group.name], start_s = (clock.channel, clock.time), clock.time.epoch_s
                    track = replace(
                        track,
                        sample_rate_hz=clock.time.sample_rate_hz,
                        start_s=clock.start_s,
                        length=min(track.length or 0, clock.length),
                    )
                channels.append(channel)
                tracks.append(track)
                starts_s.append(start_s)
    epoch_s = min(filter(None, starts_s), default=None)
    shifts_s = [start_s - epoch_s if start_s and epoch_s else 0.0 for start_s in starts_s]
    tracks = [replace(t, start_s=t.start_s + s) for t, s in zip(tracks, shifts_s, strict=True)]
    if index.cut and not any(track.length for track in tracks):
        raise UnreadableError("is cut off before its first sample")
    read = partial(_read, path, channels, tracks, clocks, index.cut)
    simulated = "simulated" in index.metadata.properties
    return Recording(
        str(path), "TDMS", tuple(tracks), read, epoch_s, has_times=bool(clocks), simulated=simulated
    )


def _clock(
    own: Sequence[tuple[Any, _Channel, Track]], part: _Slice, hint_hz: float | None
) -> _Clock | None:
    """In a group that states no rate, the channel of times."""
    if any(track.sample_rate_hz for _, _, track in own):
        return None
    for each, channel, track in own:
        if not track.length or not (track.spare or each.dtype.kind == "M"):
            continue
        head = part(channel, 0, min(track.length, HEAD_ROWS)).astype(np.float64)
        time: TimeColumn | None = TimeColumn(0, 1.0, head[0], head[0], rate_of(head - head[0]))
        if each.dtype.kind != "M":
            time = find_time_column(
                [(split_label(track.name)[0], track.file_unit)], [head], hint_hz
            )
        if time:
            return _Clock(channel, time, float(time.seconds(head)[0]), track.length)
    return None


def _read(
    path: Path,
    channels: Sequence[_Channel],
    tracks: Sequence[Track],
    clocks: Mapping[str, tuple[_Channel, TimeColumn]],
    cut: bool,
    request: Request,
) -> Iterator[Chunk]:
    wanted = [channels[index] for index in request.tracks]
    lengths = [tracks[index].length or 0 for index in request.tracks]
    if cut:
        # The last channels of a cut segment stop early, which is no fault of their sensors.
        lengths = [min(lengths)] * len(lengths)
        request.report("is cut off in its last segment; what comes before it was read")
    with _opened(path) as (part, _):
        if wanted[0].group not in clocks:
            stretches = [
                [Stretch(tracks[index].start_s, length, partial(part, channels[index]))]
                for index, length in zip(request.tracks, lengths, strict=True)
            ]
            yield from side_by_side(stretches, request)
            return
        channel, time = clocks[wanted[0].group]
        shift_s = tracks[request.tracks[0]].start_s - float(time.seconds(part(channel, 0, 1))[0])
        columns = [channel, *wanted]
        yield from table_chunks(
            lambda indices, start, stop: [part(columns[i], start, stop) for i in indices],
            range(1, len(columns)),
            min(lengths),
            replace(time, origin=time.origin - shift_s / time.scale),
            request,
        )

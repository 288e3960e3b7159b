"""National Instruments' TDMS files, through npTDMS."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager

from edge_agent.recordings.arrays import Stretch, side_by_side
from edge_agent.recordings.recording import Chunk, Recording, Request, Track

# Its warnings about a cut file would repeat what we report.
log_manager.set_level(logging.ERROR)


def _utc_s(value: Any) -> float | None:
    """LabVIEW writes the year 1904 for a time that is only relative."""
    if isinstance(value, np.datetime64) and value > np.datetime64("1971"):
        return float(value.astype("M8[us]").astype(np.int64)) / 1e6
    return None


def _number(properties: Mapping[str, Any], key: str) -> float | None:
    value = properties.get(key)
    return float(value) if isinstance(value, int | float) and 0 < value < np.inf else None


def open_tdms(path: Path, hint_hz: float | None) -> Recording:
    with TdmsFile.open(path) as file:
        channels = [
            each for group in file.groups() for each in group.channels() if each.dtype.kind in "fiu"
        ]
        starts = [_utc_s(each.properties.get("wf_start_time")) for each in channels]
        epoch_s = min(filter(None, starts), default=None)
        tracks = []
        for each, start_s in zip(channels, starts, strict=True):
            step_s = _number(each.properties, "wf_increment")
            tracks.append(
                Track(
                    each.name,
                    str(each.properties.get("unit_string", "")),
                    float(f"{1 / step_s:.12g}") if step_s else None,
                    start_s - epoch_s if start_s and epoch_s else 0.0,
                    len(each),
                    _number(each.properties, "full_scale"),
                    f"{each.group_name}/{each.name}",
                )
            )
        keys = [(each.group_name, each.name) for each in channels]
        simulated = "simulated" in file.properties

    def read(request: Request) -> Iterator[Chunk]:
        with TdmsFile.open(path) as file:

            def fetch(index: int, start: int, stop: int) -> Any:
                return file[keys[index][0]][keys[index][1]].read_data(start, stop - start)

            yield from side_by_side(
                [
                    [Stretch(tracks[i].start_s, tracks[i].length or 0, partial(fetch, i))]
                    for i in request.tracks
                ],
                request,
            )
            if file.file_status.incomplete_final_segment:
                request.report("is cut off in its last segment")

    return Recording(str(path), "TDMS", tuple(tracks), read, epoch_s, simulated=simulated)

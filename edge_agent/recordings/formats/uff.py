"""Time histories in Universal File Format (dataset 58 and 58b), through pyuff."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyuff

from edge_agent.recordings import dates
from edge_agent.recordings.columns import Fetch
from edge_agent.recordings.dataset import Dataset, Request, Track, UnreadableError, is_possible
from edge_agent.recordings.rates import reciprocal
from edge_agent.recordings.selection import Selection
from edge_agent.recordings.stretches import Stretch, stretch_dataset
from edge_agent.recordings.units import seconds_per

_FUNCTIONS = {
    2: "an auto spectrum",
    3: "a cross spectrum",
    4: "a frequency response function",
    6: "a coherence",
    9: "a power spectral density",
    12: "a spectrum",
}
_GENERAL, _TIME_RESPONSE, _TIME_AXIS = 0, 1, 17
_REAL = (2, 4)
_DIRECTIONS = ("", "X", "Y", "Z", "RX", "RY", "RZ")


def _objection(header: dict[str, Any]) -> str:
    kind = header["func_type"]
    if kind != _TIME_RESPONSE and (kind, header["abscissa_spec_data_type"]) != (
        _GENERAL,
        _TIME_AXIS,
    ):
        return _FUNCTIONS.get(kind, f"function type {kind}")
    if header["ord_data_type"] not in _REAL:
        return "complex values"
    return "" if header["abscissa_spacing"] and header["abscissa_inc"] > 0 else "uneven steps"


def _track(header: dict[str, Any]) -> Track:
    def text(key: str) -> str:
        return "" if header[key].strip().upper() == "NONE" else str(header[key].strip())

    direction = header["rsp_dir"]
    point = f"{header['rsp_node']}{'-' * (direction < 0)}{_DIRECTIONS[abs(direction) % 7]}"
    name = text("rsp_ent_name") or text("id1").split(" : ")[0] or point
    second = seconds_per(text("abscissa_axis_units_lab")) or 1.0
    return Track(
        name,
        text("ordinate_axis_units_lab"),
        reciprocal(header["abscissa_inc"] * second),
        header["abscissa_min"] * second,
        header["num_pts"],
        alias=text("id1") if name != text("id1") and text("id1") else f"{name} {point}",
    )


def open_uff(path: Path, selection: Selection) -> list[Dataset]:
    with path.open("rb") as raw:
        raw.seek(max(0, path.stat().st_size - 200))
        cut = not raw.read().rstrip().endswith(b"  -1")
    file = pyuff.UFF(str(path))
    headers = {
        number: file.read_sets(number, header_only=True)
        for number, kind in enumerate(file.get_set_types())
        if kind == 58
    }
    objections = [each for each in map(_objection, headers.values()) if each]
    numbers = [number for number, header in headers.items() if not _objection(header)]
    if cut and not headers:
        raise UnreadableError("is cut off before the end of its first dataset 58")
    if not numbers:
        held = objections[0] if objections else "no dataset 58"
        raise UnreadableError(f"holds {held}, not a time history; export the time signals")
    tracks = [_track(headers[number]) for number in numbers]
    channels = [(track, [Stretch(track.start_s, track.length or 0)]) for track in tracks]
    start, notes = headers[numbers[0]]["id3"], []
    if objections:
        notes.append(f"{len(objections)} datasets were left out; the first holds {objections[0]}")

    @contextmanager
    def opened(request: Request) -> Iterator[Fetch]:
        sets = pyuff.UFF(str(path))
        values = {index: sets.read_sets(numbers[index])["data"] for index in request.tracks}
        yield lambda indices, start, stop: [values[index][start:stop] for index in indices]

    stated_s = dates.stamp_s(start, selection.date_order or "dmy")
    clear = selection.date_order or "/" not in start
    epoch_s = stated_s if clear and dates.has_date(start) and is_possible(stated_s) else None
    loss = "is cut off; its last dataset was left out" * cut
    dataset = stretch_dataset(str(path), "UFF 58", channels, opened, epoch_s, loss)
    return [replace(dataset, epoch_step_s=dates.step_s(start), notes=tuple(notes), local="start")]

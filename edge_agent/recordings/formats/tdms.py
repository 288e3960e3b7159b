"""National Instruments' TDMS files, through npTDMS."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager
from numpy.typing import NDArray

from edge_agent.quantities import VIBRATION, conversion
from edge_agent.recordings.clock import Column, is_time_name
from edge_agent.recordings.columns import Fetch, sliced_dataset
from edge_agent.recordings.dataset import Dataset, Track, UnreadableError
from edge_agent.recordings.formats.tdms_index import Index, Places, read_index
from edge_agent.recordings.merging import side_by_side
from edge_agent.recordings.rates import RATE_NAME, rates_agree, reciprocal
from edge_agent.recordings.selection import Selection, listed
from edge_agent.recordings.stretches import Stretch, stretch_dataset
from edge_agent.recordings.units import seconds_per, split_label

# Its warnings about a cut file would repeat what we report.
log_manager.set_level(logging.ERROR)


_YEAR_1971_S = 31_536_000
"""LabVIEW writes the year 1904 for a time that is only relative."""
_STAMP_JITTER_S = 0.1
"""A program that stamps each segment by the computer's clock is off by up to this."""
_Section = tuple[float | None, list[Stretch]]
"""A rate, and the stretches that were sampled at it."""
_CUT = "is cut off in its last segment; what comes before it was read"


@dataclass(frozen=True)
class _Channel:
    group: str
    track: Track
    dtype: np.dtype[Any]
    places: Places | None
    """None where npTDMS must read it: scaled or raw DAQmx samples, and time stamps."""
    timing: NDArray[np.float64]
    """Rows of a sample's number and the start, offset and step that are stated from there on."""


@contextmanager
def _opened(path: Path, channels: Sequence[_Channel]) -> Iterator[Fetch]:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb", buffering=0))
        # Given a path, npTDMS would trust a .tdms_index beside it, which may be stale.
        full = cache(lambda: TdmsFile.open(stack.enter_context(path.open("rb"))))

        def part(channel: _Channel, start: int, stop: int) -> NDArray[Any]:
            if channel.places:
                return channel.places.read(file, start, stop, channel.dtype)
            own = full()[channel.group][channel.track.name]
            values: NDArray[Any] = own.read_data(start, stop - start)
            if values.dtype.kind == "M":
                return values.astype("M8[us]").view(np.int64) / 1e6
            return values

        yield lambda indices, start, stop: [part(channels[i], start, stop) for i in indices]


def _number(properties: Mapping[str, Any], pattern: str) -> float | None:
    for name, value in properties.items():
        fits = isinstance(value, int | float) and 0 < value < np.inf
        if fits and re.fullmatch(pattern, name, re.IGNORECASE):
            return float(value)
    return None


def _channel(
    each: Any, inherited: Mapping[str, Any], index: Index, full: Callable[[], Any]
) -> _Channel:
    own = each.properties
    scaled = any(key.startswith("NI_Scale[") for key in (*own, *inherited))
    places = index.places.get(each.path) if index.places and not scaled else None
    name, unit = split_label(each.name)
    stated = (own.get(key) for key in ("unit_string", "NI_UnitDescription", "unit", "Unit"))
    second = seconds_per(str(own.get("wf_xunit_string"))) or 1.0
    step_s = (_number(own, "wf_increment") or 0) * second
    track = Track(
        each.name,
        str(next(filter(None, stated), unit)),
        reciprocal(step_s) if step_s else _number(own, RATE_NAME) or _number(inherited, RATE_NAME),
        length=places.length if places else len(full()[each.group_name][each.name]),
        full_scale=_number(own, "full_scale"),
        alias=f"{each.group_name}/{each.name}",
        spare="counter" if is_time_name(name) else "",
    )
    timing = index.timings.get(each.path, np.zeros((0, 4)))
    if not len(timing) and isinstance(start := own.get("wf_start_time"), np.datetime64):
        start_s = float(start.astype("M8[us]").astype(np.int64)) / 1e6
        timing = np.array([[0, start_s, _number(own, "wf_start_offset") or 0, 0]])
    return _Channel(each.group_name, track, each.dtype, places, timing * [1, 1, second, second])


def _is_spectrum(channel: Any) -> bool:
    return str(channel.properties.get("wf_xunit_string")).lower() in ("hz", "khz")


def _without_step(channel: _Channel) -> _Channel:
    """A thermometer may well have been read once a second."""
    if conversion(channel.track.file_unit).quantity not in (None, VIBRATION):
        return channel
    track = replace(channel.track, sample_rate_hz=None)
    return replace(channel, track=track, timing=channel.timing[:1] * [1, 1, 1, 0])


def _sections(channel: _Channel, length: int) -> list[_Section]:
    """A channel's stretches, in UTC if it has a start, with a new section at each new rate."""
    rows = channel.timing
    dated, stepped = rows[rows[:, 1] > _YEAR_1971_S], rows[rows[:, 3] > 0]
    # What is stated only late, as when the file is closed, holds from the first sample.
    stated_s = round(dated[0, 1] + dated[0, 2], 6) if len(dated) else float(rows[:1, 2].sum())
    rate_hz = reciprocal(stepped[0, 3]) if len(stepped) else channel.track.sample_rate_hz
    sections = [(rate_hz, [Stretch(stated_s, length)])]
    for first, start_s, offset_s, step_s in rows[rows[:, 0] < length].tolist() if rate_hz else ():
        rate_hz, stretches = sections[-1]
        last, count = stretches[-1], int(first) - stretches[-1].first
        due_s = last.start_s + count / (rate_hz or 1)
        restated = start_s > _YEAR_1971_S and abs(start_s + offset_s - stated_s) > 1e-6
        stated_s = round(start_s + offset_s, 6) if restated else stated_s
        moved = restated and abs(stated_s - due_s) > max(_STAMP_JITTER_S, 1.5 / (rate_hz or 1))
        # The sampling clock and the computer's drift apart over a long stretch.
        moved = moved and abs(stated_s - due_s) > 1e-4 * (due_s - last.start_s)
        changed = step_s > 0 and not rates_agree(reciprocal(step_s), rate_hz or 1)
        if moved or changed:
            stretches[-1:] = [last._replace(length=count)] * (count > 0)
            following = Stretch(stated_s if moved else due_s, length - int(first), int(first))
            # A clock that was set back must not make later samples pass for repeats.
            if changed or (following.start_s < due_s and count):
                sections.append((reciprocal(step_s) if changed else rate_hz, []))
            sections[-1][1].append(following)
    return [(rate_hz, stretches) for rate_hz, stretches in sections if stretches]


def _waveforms(path: Path, channels: Sequence[_Channel], cut: bool) -> Iterator[Dataset]:
    """A group's channels, as one dataset for each rate that they had."""
    # The last channels of a cut segment stop early, which is no fault of their sensors.
    falling = sorted((each.track for each in channels), key=lambda track: -(track.length or 0))
    shortest = {track.sample_rate_hz: track.length for track in falling}
    found = [
        (c, _sections(c, (shortest[c.track.sample_rate_hz] if cut else c.track.length) or 0))
        for c in channels
    ]
    starts_s = (sections[0][1][0].start_s for _, sections in found)
    epoch_s = min((each for each in starts_s if each > _YEAR_1971_S), default=None)

    def since_epoch(stretch: Stretch) -> Stretch:
        dated = stretch.start_s > _YEAR_1971_S
        return stretch._replace(start_s=stretch.start_s - (epoch_s or 0) * dated)

    def dataset(own: Sequence[tuple[_Channel, _Section]]) -> Dataset:
        chosen = [each for each, _ in own]
        described = [
            (replace(each.track, sample_rate_hz=rate_hz), [*map(since_epoch, stretches)])
            for each, (rate_hz, stretches) in own
        ]
        return stretch_dataset(
            str(path), "TDMS", described, lambda _: _opened(path, chosen), epoch_s, _CUT * cut
        )

    for number in range(max(len(sections) for _, sections in found)):
        yield dataset([(c, sections[number]) for c, sections in found if number < len(sections)])


def _table(path: Path, channels: Sequence[_Channel], cut: bool, selection: Selection) -> Dataset:
    """A group that states no rate, and has a channel of times."""

    def column(channel: _Channel) -> Column:
        track = channel.track
        if channel.dtype.kind == "M":
            return Column(track.alias, track.name, "s", "stamp", epoch_s=0.0)
        name = split_label(track.name)[0] if track.spare else track.name
        return Column(track.alias, name, track.file_unit)

    columns = [column(each) for each in channels]
    length = min(each.track.length or 0 for each in channels)
    return sliced_dataset(
        str(path),
        "TDMS",
        columns,
        length,
        lambda: _opened(path, channels),
        selection,
        loss=_CUT * cut,
    )


def _group_datasets(
    path: Path, channels: Sequence[_Channel], cut: bool, selection: Selection
) -> Iterator[Dataset]:
    named = selection.time_column
    timed = any(c.track.spare or c.dtype.kind == "M" or c.track.name == named for c in channels)
    # LabVIEW gives a waveform without timing the step 1 s.
    if timed and len(channels) > 1 and all(c.track.sample_rate_hz in (None, 1) for c in channels):
        yield _table(path, channels, cut, selection)
    elif numeric := [each for each in channels if each.dtype.kind != "M"]:
        yield from _waveforms(path, numeric, cut)


def _holds(channel: Any, index: Index) -> bool:
    """Whether it holds samples or their times."""
    placed = index.places is None or channel.path in index.places
    kind = channel.dtype.kind
    return (kind == "M" or (placed and kind in "fiu")) and not _is_spectrum(channel)


def _groups(path: Path, index: Index, selection: Selection) -> Iterator[tuple[str, list[_Channel]]]:
    groups = index.metadata.groups()
    # LabVIEW gives a waveform without timing the step 1 s, so a stated rate overrules that.
    steps = {each.properties.get("wf_increment") for group in groups for each in group.channels()}
    untimed = steps - {None} == {1} and selection.sample_rate_hz
    with ExitStack() as stack:
        full = cache(lambda: TdmsFile.open(stack.enter_context(path.open("rb"))))
        for group in groups:
            inherited = {**index.metadata.properties, **group.properties}
            found = [
                _channel(c, inherited, index, full) for c in group.channels() if _holds(c, index)
            ]
            yield group.name, [_without_step(c) if untimed else c for c in found if c.track.length]


def open_tdms(path: Path, selection: Selection) -> list[Dataset]:
    """Groups are read side by side, but those that repeat the channels at later times are runs."""
    index = read_index(path)
    alike: dict[object, list[tuple[str, Dataset]]] = {}
    for name, channels in _groups(path, index, selection):
        for dataset in _group_datasets(path, channels, index.cut, selection):
            names = frozenset(track.name for track in dataset.tracks)
            alike.setdefault(names, []).append((name, dataset))
    others = [
        c for group in index.metadata.groups() for c in group.channels() if not _holds(c, index)
    ]
    if not alike and any(map(_is_spectrum, others)):
        raise UnreadableError("holds a spectrum, not a time history; export the time signals")
    if not alike:
        raise UnreadableError(
            "is cut off before its first sample" if index.cut else "holds no samples"
        )
    datasets, together = [], []
    for found in alike.values():
        spans_s = sorted(dataset.span_s for _, dataset in found)
        apart = all(b[0] > a[1] - 0.1 * (a[1] - a[0]) for a, b in pairwise(spans_s))
        if len(found) > 1 and (apart or len(dict(found)) < len(found)):
            datasets += [
                replace(d, name=f"{path}:{g} (run {n})") for n, (g, d) in enumerate(found, 1)
            ]
        else:
            together += [[dataset] for _, dataset in found]
    if together:
        datasets.append(side_by_side(str(path), together) if together[1:] else together[0][0])
    if others:
        names_text = listed([each.name for each in others])
        datasets[0] = datasets[0].noting(
            f"these channels hold no numbers against time: {names_text}"
        )
    return [replace(each, simulated="simulated" in index.metadata.properties) for each in datasets]

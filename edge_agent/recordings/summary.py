"""What ``edge-agent inspect`` tells of a file: every channel, at its own rate."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.recordings.clock import Run, unbroken
from edge_agent.recordings.dates import iso
from edge_agent.recordings.opening import blamed, open_recordings
from edge_agent.recordings.recording import Recording, Request, UnreadableError
from edge_agent.recordings.selection import (
    Selection,
    assign_roles,
    check_selection,
    find,
    listed,
    stated_rate_hz,
)


@dataclass
class ChannelSummary:
    name: str
    unit: str
    sample_rate_hz: float | None
    role: str | None
    """``vibration``, ``temperature`` or None: what a replay would make of it."""
    start_time: str | None
    samples: int = 0
    missing: int = 0
    rms: float | None = None
    """Of the values that are there, their mean included."""
    mean: float | None = None

    def add(self, samples: int, known: int, total: float, squares: float) -> None:
        before = self.samples - self.missing
        self.samples += samples
        self.missing += samples - known
        if known:
            self.mean = ((self.mean or 0) * before + total) / (before + known)
            self.rms = (((self.rms or 0) ** 2 * before + squares) / (before + known)) ** 0.5


@dataclass
class Summary:
    format: str
    start_time: str | None = None
    channels: list[ChannelSummary] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def text(self) -> str:
        def shown(value: float | None) -> str:
            return "?" if value is None else f"{value:.6g}"

        rows = [("channel", "unit", "rate (Hz)", "samples", "missing", "rms", "used as")]
        for each in self.channels:
            counts = (shown(each.sample_rate_hz), str(each.samples), str(each.missing))
            # A name could hold control characters, which a terminal would obey.
            words = (repr(each.name)[1:-1], repr(each.unit)[1:-1])
            rows.append((*words, *counts, shown(each.rms), each.role or ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        start = f"starts {self.start_time}" if self.start_time else "no start time"
        return "\n".join([f"{self.format}, {start}", *lines])


def summarise(path: Path, selection: Selection) -> Summary:
    """Read a whole file. The members of a zip file add up, channel by channel."""
    check_selection(selection)
    problems: list[str] = []
    recordings = open_recordings(path, selection.sample_rate_hz, problems.append)
    recordings.sort(key=lambda recording: recording.epoch_s or 0)
    summary = Summary(recordings[0].format)
    channels: dict[tuple[str, str], ChannelSummary] = {}
    for recording in recordings:
        with blamed(recording.name):
            own = [
                channels.setdefault((c.name, c.unit), c) for c in _described(recording, selection)
            ]
        summary.notes += [f"{recording.name}: {note}" for note in recording.notes]
        losses: list[str] = []
        try:
            with blamed(recording.name):
                _measure(recording, own, losses.append, summary.notes.append)
        except UserError as error:
            problems.append(str(error))
        problems += [f"{recording.name}: {loss}" for loss in losses]
    summary.channels, summary.problems = list(channels.values()), list(dict.fromkeys(problems))
    if not any(channel.samples for channel in summary.channels):
        raise UserError(problems[0] if problems else f"{path}: holds no samples")
    summary.start_time = next((c.start_time for c in summary.channels if c.start_time), None)
    return summary


def _described(recording: Recording, selection: Selection) -> list[ChannelSummary]:
    tracks = recording.tracks
    for name in (*(selection.channels or ()), *(selection.temperatures or ())):
        if find(tracks, name) is None:
            raise UnreadableError(f"has no channel {name!r}; it has {listed(tracks)}")
    roles = assign_roles(recording, selection, Selection())
    described = []
    for index, track in enumerate(tracks):
        rate_hz, role = track.sample_rate_hz, None
        if index in roles.vibration:
            rate_hz, role = stated_rate_hz(rate_hz, selection.sample_rate_hz), "vibration"
        elif index in roles.thermometers:
            role = "temperature"
        start = None if recording.epoch_s is None else iso(recording.epoch_s + track.start_s)
        unit = track.unit
        rate_hz = rate_hz or selection.sample_rate_hz
        described.append(ChannelSummary(track.name, unit, rate_hz, role, start))
    return described


def _measure(
    recording: Recording,
    channels: Sequence[ChannelSummary],
    report: Callable[[str], None],
    note: Callable[[str], None],
) -> None:
    groups = defaultdict(list)
    for index, track in enumerate(recording.tracks):
        if track.length != 0:
            groups[track.sample_rate_hz, track.start_s, track.length].append(index)
    for (rate_hz, _, _), indices in groups.items():
        chunks = recording.chunks(Request(tuple(indices), rate_hz or 1.0, report, bulk=True))
        # Vibration is checked against its time column, as a replay would check it.
        checked = rate_hz and any(channels[index].role == "vibration" for index in indices)
        runs = _noted(unbroken(chunks, rate_hz), recording, note) if rate_hz and checked else None
        for part in runs or chunks:
            for index, row in zip(indices, part.values, strict=True):
                values = row.astype(np.float64)
                if np.isnan(total := values.sum()):
                    values = values[~np.isnan(values)]
                    total = values.sum()
                squares = np.einsum("i,i", values, values)
                channels[index].add(len(row), len(values), float(total), float(squares))


def _noted(runs: Iterable[Run], recording: Recording, note: Callable[[str], None]) -> Iterator[Run]:
    """Lost rows are not missing values, so without a note the file would look whole."""
    count, total_s, before = 0, 0.0, None
    for run in runs:
        if before and abs(run.start_s - before.end_s) > max(run.slack_s, before.slack_s):
            count, total_s = count + 1, total_s + max(0.0, run.start_s - before.end_s)
        before = run
        yield run
    if count:
        note(
            f"{recording.name}: has {count} break{'s' * (count > 1)} in its times, which no "
            f"window spans; {total_s:.6g} s are lost"
        )

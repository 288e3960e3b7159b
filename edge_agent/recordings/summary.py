"""What ``edge-agent inspect`` tells of a file: every channel, at its own rate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.quantities import TEMPERATURE, VIBRATION
from edge_agent.recordings.choosing import check_units_apply
from edge_agent.recordings.dataset import Dataset, Request, Tell, UnreadableError
from edge_agent.recordings.dates import iso
from edge_agent.recordings.opening import blamed, open_datasets
from edge_agent.recordings.remarks import Remarks
from edge_agent.recordings.resampling import Run, unbroken
from edge_agent.recordings.roles import (
    as_logged,
    assign_roles,
    check_named,
    stated_rate_hz,
    vibration_rate_hz,
)
from edge_agent.recordings.selection import Selection
from edge_agent.signals import Samples


@dataclass
class ChannelSummary:
    name: str
    unit: str
    sample_rate_hz: float | None
    role: str | None
    """The quantity that a replay would take it for, such as ``vibration``, or None."""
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


def summarise(paths: Path | Sequence[Path], selection: Selection) -> Summary:
    """Read whole files. Their members and runs add up, channel by channel."""
    remarks, paths = Remarks(), [paths] if isinstance(paths, Path) else paths
    datasets: list[Dataset] = []
    for path in paths:
        with remarks.forgiving(path):
            datasets += open_datasets(path, selection, remarks.report)
    if not datasets:
        raise UserError(remarks.problems[0])
    datasets.sort(key=lambda dataset: dataset.span_s)
    check_units_apply(datasets, selection)
    with blamed(datasets[0].name):
        tracks = [track for dataset in datasets for track in dataset.tracks]
        check_named(tracks, (*(selection.channels or ()), *(selection.temperatures or ())))
    channels: dict[object, ChannelSummary] = {}
    for dataset in datasets:
        with blamed(dataset.name):
            dataset, described = _described(dataset, selection)
        # A rate that is measured differs a little from one member to the next.
        own = [
            channels.setdefault((c.name, c.unit, f"{c.sample_rate_hz or 0:.2g}"), c)
            for c in described
        ]
        report, note = remarks.about(dataset.name)
        for words in dataset.notes:
            note(words)
        with remarks.forgiving(dataset.name):
            _measure(dataset, own, report, note)
    if not any(channel.samples for channel in channels.values()):
        raise UserError(next(iter(remarks.problems), f"{paths[0]}: holds no samples"))
    start = next((iso(each.span_s[0]) for each in datasets if each.epoch_s is not None), None)
    return Summary(datasets[0].format, start, [*channels.values()], remarks.notes, remarks.problems)


def _described(dataset: Dataset, selection: Selection) -> tuple[Dataset, list[ChannelSummary]]:
    roles = assign_roles(dataset, selection, Selection())
    used = {index: dataset.tracks[index].quantity for index in roles.slow}
    used |= dict.fromkeys(roles.thermometers, TEMPERATURE.name)
    used |= dict.fromkeys(roles.vibration, VIBRATION.name)
    try:
        if roles.vibration:
            vibration_rate_hz(dataset, roles.vibration, selection, Selection())
    except UnreadableError as error:
        dataset = dataset.noting(str(error))
    tracks, described = list(dataset.tracks), []
    for index, track in enumerate(tracks):
        rate_hz = track.sample_rate_hz or selection.sample_rate_hz
        if used.get(index) == VIBRATION.name:
            rate_hz = stated_rate_hz(track.sample_rate_hz, selection.sample_rate_hz)
            tracks[index] = as_logged(track)
        start = None if dataset.epoch_s is None else iso(dataset.epoch_s + track.start_s)
        described.append(
            ChannelSummary(track.name, tracks[index].unit, rate_hz, used.get(index), start)
        )
    return replace(dataset, tracks=tuple(tracks)), described


def _measure(
    dataset: Dataset, channels: Sequence[ChannelSummary], report: Tell, note: Tell
) -> None:
    filled = (index for index, track in enumerate(dataset.tracks) if track.length != 0)
    for group in dataset.by_clock(filled):
        # The vibration is counted as a replay would have it, and the rest row by row.
        vibration = [index for index in group if channels[index].role == VIBRATION.name]
        indices = (*vibration, *sorted({*group} - {*vibration}))
        rate_hz = channels[indices[0]].sample_rate_hz
        request = Request(indices, rate_hz or 1.0, report, note)
        parts: Iterable[Iterable[Samples]] = (each.values for each in dataset.chunks(request))
        if vibration and rate_hz:
            runs = _noted(unbroken(dataset.chunks(request), request, len(vibration)), request)
            parts = ((*run.values, *run.rows.values) for run in runs)
        for part in parts:
            for index, row in zip(indices, part, strict=True):
                values = row.astype(np.float64)
                if np.isnan(total := values.sum()):
                    values = values[~np.isnan(values)]
                    total = values.sum()
                squares = np.einsum("i,i", values, values)
                channels[index].add(len(row), len(values), float(total), float(squares))


def _noted(runs: Iterable[Run], request: Request) -> Iterator[Run]:
    """Lost rows are not missing values, so without a note the file would look whole."""
    count, total_s, due_s = 0, 0.0, np.nan
    for run in runs:
        if abs(run.start_s - due_s) > 0.5 / request.sample_rate_hz:
            count, total_s = count + 1, total_s + max(0.0, run.start_s - due_s)
        due_s = run.end_s
        yield run
    if count:
        request.note(
            f"has {count} break{'s' * (count > 1)} in its times, which no window spans; "
            f"{total_s:.6g} s are lost"
        )

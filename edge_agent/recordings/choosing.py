"""Opens a playlist's files, and settles which of them, and which channels, are played."""

import filecmp
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from edge_agent.errors import UserError
from edge_agent.recordings.dataset import Dataset, Track, UnreadableError
from edge_agent.recordings.entry import Entry
from edge_agent.recordings.joining import in_time_order
from edge_agent.recordings.merging import merge_simultaneous
from edge_agent.recordings.opening import open_datasets
from edge_agent.recordings.rates import NOMINAL_RATE, SAME_RATE, rates_agree
from edge_agent.recordings.remarks import Remarks
from edge_agent.recordings.roles import (
    SLOWEST_VIBRATION_HZ,
    Roles,
    as_logged,
    assign_roles,
    check_named,
    described,
    is_selected_by,
    vibration_rate_hz,
)
from edge_agent.recordings.selection import Selection, find, key, listed
from edge_agent.recordings.units import seconds_per

Purpose = Literal["judge", "vibration", "all"]
"""``judge`` takes what a gateway would, and needs no vibration. ``vibration`` needs some, and lets
strain and the like stand in for it. ``all`` makes every other column a slow channel, unthinned."""


def check_units_apply(datasets: Sequence[Dataset], selection: Selection) -> None:
    """A misspelt name would leave its channel in the wrong unit without a word."""
    tracks = [track for dataset in datasets for track in dataset.tracks]
    timed = any(dataset.has_times for dataset in datasets)
    for pattern, unit in selection.units:
        if not any(is_selected_by(pattern, track) for track in tracks) and not (
            timed and seconds_per(unit)
        ):
            raise UserError(
                f"--units names {pattern!r}, which no channel matches; "
                f"{datasets[0].name} has {listed(datasets[0].tracks)}"
            )


@dataclass(frozen=True)
class Chooser:
    selection: Selection
    expected: Selection
    purpose: Purpose
    remarks: Remarks

    def entries(self, paths: Iterable[Path]) -> tuple[list[Entry], list[Entry]]:
        """Those that are played one after another, and the logs that lend them readings."""
        opened = list(self._opened(paths))
        datasets = [dataset for each in opened for dataset in each]
        files = {id(dataset): number for number, each in enumerate(opened) for dataset in each}
        if datasets:
            check_units_apply(datasets, self.selection)
        stand_in = self.purpose != "judge" and not any(map(self._vibration, datasets))
        if len(datasets) > 1:
            merged = merge_simultaneous(datasets, lambda each: self._vibration(each, stand_in))
            datasets = [d if id(d) in files else described(d, self.selection) for d in merged]
        entries, failures, origins = [], [], {}
        for dataset in datasets:
            try:
                entries.append(self._entry(dataset, stand_in))
                origins[entries[-1].dataset.name] = files.get(id(dataset), -len(entries))
            except UnreadableError as error:
                failures.append((dataset, str(error)))
        for dataset, words in failures:
            report, note = self.remarks.about(dataset.name)
            # The sheets, members or groups of one file need not all be recordings.
            aside = files.get(id(dataset)) in origins.values() and words.startswith("has no")
            note(f"was set aside, as it {words}") if aside else report(words)
        played = in_time_order([entry for entry in entries if entry.vibration])
        logs = [entry for entry in entries if not entry.vibration]
        if played:
            return self._alike(played, origins), logs
        self._check_playable(logs)
        return _carriers(logs)

    def _check_playable(self, logs: Sequence[Entry]) -> None:
        problems = self.remarks.problems
        needed = self.purpose == "vibration" or self.selection.channels
        if logs and not needed and not (problems and all(e.slow == e.thermometers for e in logs)):
            return
        if problems:
            more = len(problems) - 1
            raise UserError(problems[0] + f" ({more} more cannot be read)" * (more > 0))
        if not logs:
            raise UserError("no recordings were given")
        raise UserError(
            f"{logs[0].dataset.name}: has no vibration channel, or not the one named; it has "
            f"{listed(logs[0].dataset.tracks)}; give vibration recordings too, or use --channels"
        )

    def _opened(self, paths: Iterable[Path]) -> Iterator[list[Dataset]]:
        seen: dict[tuple[int, int], list[Path]] = {}
        for path in paths:
            with self.remarks.forgiving(path):
                datasets = self._datasets(path)
                size = path.stat().st_size
                with path.open("rb") as file:
                    file.seek(size // 2)
                    alike = seen.setdefault((size, zlib.crc32(file.read(1 << 16))), [])
                for other in alike:
                    if filecmp.cmp(path, other, shallow=False):
                        raise UnreadableError(f"repeats {other}, so it is used once")
                alike.append(path)
                yield datasets

    def _datasets(self, path: Path) -> list[Dataset]:
        """A rate gives the unit of a time column that has none, but not a thermometer's."""
        hint_hz = self.selection.sample_rate_hz
        datasets = open_datasets(path, self.selection, self.remarks.report)
        first = datasets[0]
        if first.has_times and (hint_hz or self.expected.sample_rate_hz):
            roles = self._roles(first)
            if not roles.vibration and roles.thermometers == roles.slow:
                hint_hz = None
            elif not first.tracks[0].sample_rate_hz:
                hint_hz = hint_hz or self.expected.sample_rate_hz
        if hint_hz == self.selection.sample_rate_hz:
            return datasets
        return open_datasets(
            path, replace(self.selection, sample_rate_hz=hint_hz), self.remarks.report
        )

    def _roles(self, dataset: Dataset, stand_in: bool = False) -> Roles:
        roles = assign_roles(dataset, self.selection, self.expected, stand_in)
        rates_hz = (dataset.tracks[i].sample_rate_hz or math.inf for i in roles.vibration)
        slow = max(rates_hz, default=0) < SLOWEST_VIBRATION_HZ and not self.selection.channels
        return replace(roles, vibration=()) if slow and self.purpose == "all" else roles

    def _vibration(self, dataset: Dataset, stand_in: bool = False) -> list[Track]:
        return [dataset.tracks[index] for index in self._roles(dataset, stand_in).vibration]

    def _entry(self, dataset: Dataset, stand_in: bool) -> Entry:
        selection, tracks = self.selection, list(dataset.tracks)
        roles = self._roles(dataset, stand_in)
        slow = roles.slow
        if roles.vibration or not slow:
            check_named(tracks, selection.channels or ())
        unused = sorted({*range(len(tracks))} - {*roles.vibration, *slow})
        if self.purpose == "all":
            slow = tuple(sorted({*slow, *(i for i in unused if tracks[i].length != 0)}))
            unused = []
        if not roles.vibration and not slow:
            raise UnreadableError(
                f"has no vibration, nor a unit that tells what it measures; it has "
                f"{listed(tracks)}; give --channels or --units"
            )
        rate_hz = selection.sample_rate_hz
        if roles.vibration:
            rate_hz = vibration_rate_hz(dataset, roles.vibration, selection, self.expected)
        elif dataset.timing == "unitless" and (
            slow != roles.thermometers or not all(tracks[index].spare for index in unused)
        ):
            raise UnreadableError(
                "its times have no unit; give it, as in --units time=s or time=ms"
            )
        for index in roles.vibration if self.purpose != "all" else ():
            tracks[index] = as_logged(tracks[index])
        dataset = _with_slow_rates(
            replace(dataset, tracks=tuple(tracks)), roles.vibration, slow, rate_hz
        )
        if not roles.vibration:
            rate_hz = max(dataset.tracks[i].sample_rate_hz or tracks[i].usual_hz for i in slow)
        notes = list(dataset.notes)
        if unused and not selection.channels:
            names = listed([tracks[index] for index in unused])
            notes.append(f"these channels were not used (see --channels and --units): {names}")
        for words in notes:
            self.remarks.note(dataset.name, words)
        return Entry(
            dataset, roles.vibration, slow, roles.thermometers, rate_hz or 1.0, roles.guessed
        )

    def _alike(self, entries: Sequence[Entry], origins: dict[str, int]) -> list[Entry]:
        """Those that fit the layout which most of them have, with their channels in order."""
        shapes = [
            (
                f"{entry.sample_rate_hz:.3g}",
                *sorted(key(entry.dataset.tracks[index].name) for index in entry.vibration),
                entry.guessed,
            )
            for entry in entries
        ]
        counts = Counter(shapes)
        commonest = max(counts, key=lambda shape: (counts[shape], not shape[-1]))
        model, fitting = entries[shapes.index(commonest)], []
        for entry in entries:
            with self.remarks.forgiving(entry.dataset.name):
                one_file = origins[entry.dataset.name] == origins[model.dataset.name]
                fitting.append(_fitted(entry, model, one_file and entry.dataset.format == "TDMS"))
                if extra := sorted({*entry.vibration} - {*fitting[-1].vibration}):
                    names = listed([entry.dataset.tracks[index] for index in extra])
                    self.remarks.note(entry.dataset.name, f"the other files lack {names}; not used")
        return fitting


def _with_slow_rates(
    dataset: Dataset, vibration: Sequence[int], slow: Sequence[int], rate_hz: float | None
) -> Dataset:
    """Without a time column, slow channels have the rate that was stated for their rows."""
    tracks = list(dataset.tracks)
    clocks = {tracks[index].clock for index in vibration or slow}
    for index in () if dataset.has_times else slow:
        track = tracks[index]
        own_hz = track.sample_rate_hz or (rate_hz if track.clock in clocks else None)
        if not own_hz and track.length != 1:
            raise UnreadableError(
                f"gives no times for {track.name!r}; add a time column, or give --sample-rate"
            )
        tracks[index] = replace(track, sample_rate_hz=own_hz)
    return replace(dataset, tracks=tuple(tracks))


def _fitted(entry: Entry, model: Entry, any_rate: bool) -> Entry:
    tracks, other = entry.dataset.tracks, model.dataset.name
    # A rate that was measured from a time column wanders from file to file, and is resampled.
    measured = (
        entry.dataset.has_times
        and abs(entry.sample_rate_hz / model.sample_rate_hz - 1) < NOMINAL_RATE
    )
    if not (any_rate or measured or rates_agree(entry.sample_rate_hz, model.sample_rate_hz)):
        raise UnreadableError(
            f"is sampled at {entry.sample_rate_hz:g} Hz but {other} at {model.sample_rate_hz:g} "
            "Hz, so it was left out; replay it by itself"
        )
    wanted = [model.dataset.tracks[index] for index in model.vibration]
    vibration = []
    for track, index in zip(wanted, find(tracks, (each.name for each in wanted)), strict=True):
        if index is None or tracks[index].unit != track.unit:
            what = repr(track.name) + f" in {track.unit or 'no unit'}" * (index is not None)
            raise UnreadableError(f"has no channel {what} as {other} has, so it was left out")
        vibration.append(index)
    same = measured or abs(entry.sample_rate_hz / model.sample_rate_hz - 1) < SAME_RATE
    rate_hz = model.sample_rate_hz if same else entry.sample_rate_hz
    return replace(entry, vibration=tuple(vibration), sample_rate_hz=rate_hz)


def _carriers(entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """With no vibration, the fastest files carry the time, and those beside them are logs."""

    def names(entry: Entry) -> set[str]:
        return {key(entry.dataset.tracks[index].name) for index in entry.slow}

    model = max(entries, key=lambda entry: (entry.slow != entry.thermometers, entry.sample_rate_hz))
    spans_s = [entry.dataset.span_s for entry in entries if names(entry) & names(model)]
    played: list[Entry] = []
    logs: list[Entry] = []
    for entry in entries:
        start_s, end_s = entry.dataset.span_s
        beside = not names(entry) & names(model) and (
            entry.slow == entry.thermometers or any(a < end_s and start_s < b for a, b in spans_s)
        )
        (logs if beside else played).append(entry)
    return in_time_order(played), logs

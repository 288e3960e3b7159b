"""Many files as one stream of blocks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.quantities import QUANTITIES, TEMPERATURE, VIBRATION
from edge_agent.recordings.ahead import read_ahead
from edge_agent.recordings.choosing import Chooser, Purpose
from edge_agent.recordings.dataset import Track
from edge_agent.recordings.entry import Entry
from edge_agent.recordings.joining import Joiner, cropped
from edge_agent.recordings.opening import blamed
from edge_agent.recordings.remarks import Remarks
from edge_agent.recordings.resampling import Run
from edge_agent.recordings.selection import Selection, find, key, listed
from edge_agent.recordings.separate import SeparateLogs
from edge_agent.recordings.slow import thinned
from edge_agent.signals import NO_READINGS, Block, Channel, Layout, Readings

_MAX_READERS = 3
_UNSTATED = Selection()


class Playlist:
    """Recordings joined in time order. Raises ``UserError`` if none of them can be played.

    ``expected`` is what a bundle or baseline remembers: it fills in what neither the user nor the
    file says. With ``workers`` above 1, files are read ahead on other cores; the blocks are the
    same. ``lean`` keeps the pieces small, at some cost in speed.
    """

    layout: Layout
    guessed: bool
    """True if no name or unit told the vibration channels, so every likely column was taken."""
    synthetic: bool
    """True if any file says that a simulator wrote it."""
    dated: bool
    """False if the files have no start time, so that the blocks' times count from 0."""
    problems: list[str]
    """A line for each cut, unreadable or repeated file. It grows while ``blocks`` is read."""
    notes: list[str]
    """What was assumed, mended or set aside. It grows too."""
    progress: float
    """The share of the files that ``blocks`` has yielded."""

    def __init__(
        self,
        paths: Iterable[Path | str],
        selection: Selection = _UNSTATED,
        *,
        expected: Selection = _UNSTATED,
        workers: int = 1,
        lean: bool = False,
        purpose: Purpose = "judge",
    ) -> None:
        self._remarks = remarks = Remarks()
        self.problems, self.notes, self.progress = remarks.problems, remarks.notes, 0.0
        if selection.quantities is QUANTITIES:
            selection = replace(selection, quantities=expected.quantities)
        chooser = Chooser(selection, expected, purpose, remarks)
        self._entries, self._logs = chooser.entries(map(Path, paths))
        first = self._entries[0]
        known = (*expected.slow, *(expected.channels or ()), *(expected.temperatures or ()))
        spelling = {key(name): name for name in known}
        channels = [_channel(first.dataset.tracks[index], spelling) for index in first.vibration]
        thinned_hz = np.inf if purpose == "all" else 1.0
        slow = _slow_channels([*self._entries, *self._logs], selection, spelling, thinned_hz)
        rate_hz = first.sample_rate_hz
        # A file whose rate was changed midway is judged at the lowest.
        if (
            channels
            and (lowest_hz := min(e.sample_rate_hz for e in self._entries)) < 0.99 * rate_hz
        ):
            rate_hz = lowest_hz
        self.layout = Layout(tuple(channels), rate_hz, tuple(slow.values()))
        self.guessed = first.guessed and bool(channels)
        self.dated = first.dataset.epoch_s is not None
        self.synthetic = any(entry.dataset.simulated for entry in self._entries)
        self._rows = {name: row for row, name in enumerate(slow)}
        self._thinned = [
            row
            for row, channel in enumerate(slow.values())
            if channel.quantity == TEMPERATURE.name and purpose != "all"
        ]
        self._bulk = not lean
        self._threads = min(workers, _MAX_READERS) if workers > 1 else 0

    def blocks(self, start_s: float | None = None, end_s: float | None = None) -> Iterator[Block]:
        """All the blocks, or those between two times in seconds from the start, gaps included."""
        if start_s is None and end_s is None:
            yield from self._joined(-np.inf)
            return
        first = self._entries[0]
        seeks = len(self._entries) == 1 and (start_s or 0) > 1
        blocks = self._joined(first.start_s + (start_s or 0) - 1 if seeks else -np.inf)
        for block in blocks:
            epoch_s = first.dataset.epoch_s
            at_s = block.time_s - (0 if epoch_s is None else epoch_s + first.start_s)
            at_s = round(at_s * block.sample_rate_hz) / block.sample_rate_hz
            end_s = np.inf if end_s is None else end_s
            yield from cropped(chain([block], blocks), at_s, start_s or 0.0, end_s)
            return

    def _runs(self, entry: Entry, from_s: float) -> Iterator[tuple[Run, list[Readings]] | Remarks]:
        """Remarks travel in line with the data, so that reading ahead does not reorder them."""
        remarks, rows = (
            Remarks(),
            {i: self._rows[key(entry.dataset.tracks[i].name)] for i in entry.slow},
        )
        try:
            with blamed(entry.dataset.name):
                for run, found in entry.runs(entry.request(remarks, from_s, self._bulk)):
                    readings = [NO_READINGS] * len(self._rows)
                    for index, each in found.items():
                        readings[rows[index]] = each
                    yield run, readings
        except UserError as error:
            remarks.report(str(error))
        yield remarks

    def _joined(self, from_s: float) -> Iterator[Block]:
        joiner = Joiner()
        logs = SeparateLogs(self._logs, self._entries[0], self._rows, self._remarks)
        latest_s = dict.fromkeys(self._thinned, -np.inf)
        weights = np.cumsum([0, *(max(each.dataset.duration_s, 1e-9) for each in self._entries)])
        streams = (self._runs(entry, from_s) for entry in self._entries)
        with closing(read_ahead(streams, self._threads)) as ready:
            for number, (entry, stream) in enumerate(zip(self._entries, ready, strict=False)):
                report = self._remarks.about(entry.dataset.name)[0]
                for item in stream:
                    if isinstance(item, Remarks):
                        self._remarks.take(item)
                    elif block := joiner.block(entry, *item, report):
                        passed = np.interp(item[0].done, (0, 1), weights[number : number + 2])
                        self.progress = float(passed / weights[-1])
                        yield _thinned(logs.added_to(block), latest_s)
        self.progress = 1.0
        logs.finish(from_s)


def _thinned(block: Block, latest_s: dict[int, float]) -> Block:
    """With the first reading in each second of the thermometers, whose rows are the keys."""
    readings = list(block.readings)
    for row, after_s in latest_s.items():
        found = thinned(readings[row], block.time_s, after_s if block.gap_s is None else -np.inf)
        if len(found.offsets_s):
            latest_s[row] = block.time_s + float(found.offsets_s[-1])
        readings[row] = found
    return replace(block, readings=tuple(readings)) if latest_s else block


def _channel(track: Track, spelling: dict[str, str]) -> Channel:
    """Named as the model or baseline spells it, so that their names match exactly."""
    quantity, unit, scale, offset = track.conversion
    return Channel(
        spelling.get(key(track.name)) or spelling.get(key(track.alias), track.name),
        unit,
        track.full_scale and track.full_scale * scale,
        quantity.name if quantity and quantity != TEMPERATURE else VIBRATION.name,
        converted_from=track.file_unit if (scale, offset) != (1, 0) else "",
    )


def _slow_channels(
    entries: Sequence[Entry], selection: Selection, spelling: dict[str, str], fastest_hz: float
) -> dict[str, Channel]:
    """Those of all the files, by key. ``fastest_hz`` is the most that a thermometer is read."""
    tracks = [entry.dataset.tracks[index] for entry in entries for index in entry.slow]
    thermometers = {
        key(entry.dataset.tracks[index].name) for entry in entries for index in entry.thermometers
    }
    named = []
    for name, index in zip(names := selection.temperatures or (), find(tracks, names), strict=True):
        if index is None:
            last = entries[-1].dataset
            raise UserError(f"no file has {name!r}; {last.name} has {listed(last.tracks)}")
        named.append(tracks[index])
    channels: dict[str, Channel] = {}
    for track in (*named, *tracks):
        channel, rate_hz = _channel(track, spelling), track.sample_rate_hz
        if key(track.name) in thermometers:
            quantity, rate_hz = TEMPERATURE.name, rate_hz and min(rate_hz, fastest_hz)
            channel = replace(channel, unit=TEMPERATURE.unit)
        else:
            quantity = track.quantity or "other"
        channel = replace(channel, quantity=quantity, rate_hz=rate_hz)
        if channels.setdefault(key(track.name), channel).unit != channel.unit:
            raise UserError(
                f"the files give {track.name!r} in both {channels[key(track.name)].unit} and "
                f"{channel.unit}; state the right one with --units"
            )
    return channels

"""A folder that a logger fills, as a live source: each sample is delivered once."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np
import structlog

from edge_agent.checkpoints import SavedState
from edge_agent.clock import SYSTEM_CLOCK, Clock
from edge_agent.errors import UserError, printable
from edge_agent.messages import utc
from edge_agent.pipeline.progress import SEAM_S, Progress
from edge_agent.recordings import Playlist, Selection
from edge_agent.settings.folder import FolderSettings
from edge_agent.signals import NO_READINGS, Block, Layout, Readings
from edge_agent.sources.folder_watch import FolderWatch, Rhythm

log = structlog.get_logger()

_POLL_S = 1.0
# Listing a folder of years takes a while, and may have this share of the time.
_LISTING_SHARE = 0.02
# A file that cannot be read for this long is bad, and not merely half written.
HALF_WRITTEN_S = 60.0
# No file holds data from this long after it was last written, whatever its logger's time zone.
_CLOCKS_DIFFER_S = 86400.0
# A logger's clock may run this far ahead before its data says nothing of the present.
_AHEAD_S = 600.0
# For a folder's channels, this many of its newest files are opened, and as many of the others.
_TRIED = 8
# After a start, this many of the files that are probably summarised are looked into at each poll.
_OLD_AT_ONCE = 50
_PENDING = Layout((), 1.0, simulated=False)


class _Refusal(NamedTuple):
    shown_from_s: float
    why: str
    ahead_s: float
    """The time of data from the future, which is no trouble once the clock has come to it."""


class FolderSource:
    """Its layout is that of the newest file. When that changes, ``blocks`` ends, to begin anew."""

    def __init__(
        self, settings: FolderSettings, expected: Selection, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._settings, self._expected, self._clock = settings, expected, clock
        self._selection = Selection.from_settings(settings)
        self._refused: dict[Path, _Refusal] = {}
        self._unlisted: str | None = None
        self._unopened: dict[Path, float] = {}
        """When to try each again, since mending its permissions does not change a file."""
        self.resume(None)
        self.layout = self._usual_layout()

    def _usual_layout(self) -> Layout:
        """That of the newest file of the logger's own kind, and not of one that has strayed in.

        An older file decides if only it has a channel that is watched, so that a logger that has
        lost one is a sensor alarm, and does not keep the gateway from starting.
        """
        try:
            files = self._watch.files()
        except OSError:
            return _PENDING
        paths = sorted(files, key=lambda each: -files[each].st_mtime)
        newest, older = (
            [file.layout for path in tried if (file := self._open(path))]
            for tried in (paths[:_TRIED], paths[_TRIED :: 1 + len(paths) // _TRIED])
        )
        known = {*self._expected.slow, *(self._expected.channels or ())}

        def claim(layout: Layout) -> tuple[int, int]:
            names = _names(layout)
            return len(names & known), sum(bool(names & _names(each)) for each in newest)

        return max(newest + older, key=claim, default=_PENDING)

    def resume(self, progress: SavedState | None) -> None:
        """Go on from what the pipeline has summarised. Call it before ``blocks``."""
        self._progress = Progress()
        if progress:
            self._progress.restore(progress)
        self._rhythm, taken = Rhythm(self._settings.every_s), self._progress.taken_of(-math.inf)
        for start_s, end_s in taken:
            self._rhythm.note(end_s - start_s, grown=False)
        self._newest_s = max((s for _, s in taken if not self._is_ahead(s)), default=-math.inf)
        self._next_s = -math.inf
        self._unread: dict[Path, float] = {}
        """The files that have changed, and when each was written."""
        self._read_until_s: dict[tuple[Path, float], float] = {}
        self._watch = FolderWatch(self._settings.path, self._settings.pattern, self._clock)

    @property
    def trouble(self) -> str | None:
        now_s, folder = self._clock.monotonic(), self._settings.path
        refused = self._refused.copy().values()
        bad = [r.why for r in refused if now_s > r.shown_from_s and self._is_ahead(r.ahead_s)]
        if self._unlisted or bad:
            return self._unlisted or bad[-1] + f" (and {len(bad) - 1} more)" * (len(bad) > 1)
        if self._newest_s == -math.inf:
            return f"{folder} holds no recording yet"
        if self._clock.time() - self._newest_s > self._rhythm.patience_s:
            return (
                f"the newest data in {folder} is from {utc(self._newest_s):%Y-%m-%d %H:%M} UTC; "
                "check the logger, its clock and source.timezone"
            )
        return None

    def blocks(self, stop: Event) -> Iterator[Block]:
        while True:
            began_s = self._clock.monotonic()
            for path in [path for path, due_s in self._unopened.items() if due_s <= began_s]:
                del self._unopened[path]
                self._watch.forget(path)
            try:
                self._unread |= self._watch.changed()
                self._unlisted = None
            except OSError as error:
                self._unlisted = f"cannot list {self._settings.path}: {error.strerror}"
            listing_s = self._clock.monotonic() - began_s
            self._refused = {p: each for p, each in self._refused.items() if os.path.lexists(p)}
            for file, written_s in self._next_files(stop):
                if self._brings_new_channels(file):
                    self.layout = file.layout
                    return
                for block in self._new_blocks(file, written_s):
                    if stop.is_set():
                        return
                    yield block
            if stop.wait(max(_POLL_S, listing_s / _LISTING_SHARE)):
                return

    def _next_files(self, stop: Event) -> Iterator[tuple["_File", float]]:
        """In the order of their data. Years of old files neither delay new ones nor fill memory."""
        unread, opened = self._unread, lru_cache(_OLD_AT_ONCE)(self._open)
        paths = sorted(unread, key=unread.__getitem__)
        n_old = sum(each + _CLOCKS_DIFFER_S < self._newest_s for each in unread.values())
        del paths[_OLD_AT_ONCE:n_old]

        def start_s(path: Path) -> float:
            return file.start_s if not stop.is_set() and (file := opened(path)) else -math.inf

        for path in sorted(paths, key=start_s):
            if stop.is_set():
                return
            written_s = unread.pop(path)
            if file := opened(path):
                yield file, written_s

    def _refuse(self, path: Path, why: str, ahead_s: float = math.inf) -> None:
        known = self._refused.get(path)
        from_s = known.shown_from_s if known else self._clock.monotonic() + HALF_WRITTEN_S
        self._refused[path] = _Refusal(from_s, printable(why), ahead_s)

    def _is_ahead(self, time_s: float) -> bool:
        return time_s > self._clock.time() + _AHEAD_S + self._rhythm.every_s

    def _open(self, path: Path) -> "_File | None":
        try:
            playlist = Playlist([path], self._selection, expected=self._expected, lean=True)
            if playlist.synthetic:
                raise UserError(f"{path}: a simulator wrote it, so it cannot pass for live data")
            return _File(path, playlist)
        except Exception as error:  # noqa: BLE001 - no file may keep the others from being read
            self._refuse(path, str(error) if isinstance(error, UserError) else f"{path}: {error!r}")
            self._unopened[path] = self._clock.monotonic() + HALF_WRITTEN_S
            return None

    def _brings_new_channels(self, file: "_File") -> bool:
        """Whether the logger has been given other channels, or has delivered for the first time."""
        own, its = _names(self.layout), _names(file.layout)
        newest = file.start_s + SEAM_S >= self._newest_s and not self._progress.holds(file.start_s)
        return self.layout.pending or bool(newest and its & own and its - own)

    def _new_blocks(self, file: "_File", written_s: float) -> Iterator[Block]:
        if not _names(file.layout) & _names(self.layout):
            self._refuse(
                file.path,
                f"{file.path}: its channels are not those of the other files; give it a source "
                "of its own, or leave it out with source.pattern",
            )
            return
        taken = self._progress.taken_of(file.start_s)
        until_s = max([file.start_s, *(end_s for from_s, end_s in taken if from_s <= file.start_s)])
        if written_s + _CLOCKS_DIFFER_S < until_s > file.start_s:
            return
        problems, key = file.playlist.problems, (file.path, file.start_s)
        grown, span_s, last_s = until_s > file.start_s, 0.0, -math.inf
        read = _on_ticks(file.blocks(self._read_until_s.pop(key, until_s)))
        for block, following in _with_next(p for each in read for p in _outside(each, taken)):
            span_s += block.duration_s
            if following is None:
                self._rhythm.note(span_s, grown=grown)
            for part in self._old_and_current(_fitted(block, file.layout, self.layout)):
                stamped, end_s = self._stamped(part, file), part.time_s + part.duration_s
                last_s = max(last_s, end_s - 1 / part.sample_rate_hz)
                # Only the file that is growing needs this, to be read on from its last gap.
                self._read_until_s = {} if self._is_ahead(last_s) else {key: end_s}
                yield stamped
        for note in file.playlist.notes if not grown else ():
            log.warning(printable(note))
        if self._is_ahead(last_s):
            why = "has data from the future; check the logger's clock and source.timezone"
            self._refuse(file.path, f"{file.path}: {why}", last_s)
        elif problems:
            self._refuse(file.path, problems[0])
        else:
            self._refused.pop(file.path, None)

    def _old_and_current(self, block: Block) -> list[Block]:
        """One block may hold weeks of a table, whose last rows must not vouch for its first."""
        old_s = self._clock.time() - self._rhythm.patience_s - block.time_s
        old, length = math.floor(old_s * block.sample_rate_hz), block.samples.shape[1]
        return block.parts((0, old, length)) if 0 < old < length else [block]

    def _stamped(self, block: Block, file: "_File") -> Block:
        """With its place among the deliveries: the gap before it, and how current it is."""
        end_s, half_tick_s = block.time_s + block.duration_s, 0.5 / block.sample_rate_hz
        seam_s = SEAM_S if block.time_s == file.start_s else 0.0
        joins = abs(block.time_s - self._next_s) <= max(seam_s, half_tick_s)
        ahead = self._is_ahead(end_s - 2 * half_tick_s)
        lost_s = 0.0 if ahead or self._newest_s == -math.inf else block.time_s - self._newest_s
        run_s = self._progress.run_ending(block.time_s, half_tick_s, file.start_s)
        self._progress.advance({run_s: end_s})
        left_s = self._rhythm.patience_s - max(0.0, self._clock.time() - end_s)
        late = ahead or left_s < 0 or end_s < self._newest_s
        self._next_s, self._newest_s = end_s, max(self._newest_s, -math.inf if ahead else end_s)
        gap_s = None if joins else max(0.0, lost_s)
        return replace(
            block, gap_s=gap_s, pause_s=max(left_s, _POLL_S), late=late, recording_s=run_s
        )


class _File:
    """One file, and when its data starts."""

    def __init__(self, path: Path, playlist: Playlist) -> None:
        self.path, self.playlist = path, playlist
        self.layout = replace(playlist.layout, simulated=False)
        first = next(playlist.blocks(), None)
        if first is None:
            raise UserError(next(iter(playlist.problems), f"{path}: holds no samples"))
        if not playlist.dated:
            raise UserError(
                f"{path}: does not say when it was recorded, so new samples cannot be told from "
                "old; let the logger write dates, or name them with source.time_column"
            )
        self.start_s = first.time_s

    def blocks(self, from_s: float) -> Iterator[Block]:
        """They begin a little before ``from_s``."""
        skipped_s = from_s - self.start_s - 2 * max(SEAM_S, 1 / self.layout.sample_rate_hz)
        return self.playlist.blocks(skipped_s if skipped_s > 0 else None)


def _names(layout: Layout) -> set[str]:
    return {*layout.names, *layout.slow_names}


def _with_next(blocks: Iterator[Block]) -> Iterator[tuple[Block, Block | None]]:
    block = next(blocks, None)
    while block is not None:
        following = next(blocks, None)
        yield block, following
        block = following


def _on_ticks(blocks: Iterator[Block]) -> Iterator[Block]:
    """With no reading before its nearest sample, since what has been taken is kept by samples.

    A row that came a little early would otherwise count as taken with the row before it.
    """
    for block, following in _with_next(blocks):
        rate_hz, (rows, length), readings = block.sample_rate_hz, block.samples.shape, []
        for each in block.readings:
            places = each.offsets_s * rate_hz
            # A channel that is read faster than the samples has no sample of its own.
            ticks = np.rint(places) if len(places) <= 1.5 * length + 1 else places
            # The millionth keeps them in order, and rounding errors on the right side of a cut.
            places = np.maximum(places, ticks + 1e-6 * (1 + places - ticks))
            readings.append(Readings(places / rate_hz, each.values))
            if len(ticks) and not (rows or following):
                length = max(length, int(ticks[-1]) + 1)
        samples = block.samples if rows else np.empty((0, length), np.float32)
        yield replace(block, samples=samples, readings=tuple(readings))


def _outside(block: Block, taken: list[tuple[float, float]]) -> Iterator[Block]:
    """The parts of a block that lie in none of these spans, which are in order."""
    start, length = 0, block.samples.shape[1]
    for span in (*taken, (math.inf, math.inf)):
        ticks = (np.subtract(span, block.time_s) * block.sample_rate_hz).round()
        low, high = ticks.clip(0, length).astype(int).tolist()
        if start < low:
            yield block.part(start, low)
        start = max(start, high)


def _fitted(block: Block, own: Layout, layout: Layout) -> Block:
    """With the source's channels in its order. Those that this file lacks have no values."""
    if (own.names, own.slow_names) == (layout.names, layout.slow_names):
        return block
    rows = dict(zip(own.names, block.samples, strict=True))
    samples = np.full((len(layout.channels), block.samples.shape[1]), np.nan, np.float32)
    for row, name in enumerate(layout.names):
        samples[row] = rows.get(name, np.nan)
    read = dict(zip(own.slow_names, block.readings, strict=False))
    readings = tuple(read.get(name, NO_READINGS) for name in layout.slow_names)
    return replace(block, samples=samples, readings=readings)

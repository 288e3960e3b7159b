"""Cuts raw blocks into the windows that a detector asks for, in training and in service alike.

A window is resampled on its own, so it depends on its raw samples alone and is ready with the
last of them.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import soxr

from edge_agent.errors import UserError
from edge_agent.pipeline.timeline import LatestReadings, Timeline
from edge_agent.quality.waveform import screen
from edge_agent.signals import Block, Layout, Mask, Samples, Trigger, Window, WindowSpec

# A long window is screened and decimated in pieces, so its raw samples are never held whole.
_PIECE_SAMPLES = 2**16
# A logger's clock may run a little slow without losing any of the band that matters.
_RATE_TOLERANCE = 0.99
# A MEMS sensor's true rate may lie a tenth below its nominal one, where little is left to lose.
_CLOCK_TOLERANCE = 0.88
_HOPS_PER_WINDOW = 20
_QUIET_HOPS = 4
_BLOW_RATIO = 3.0


def positions(wanted: Sequence[str], present: Sequence[str], what: str) -> list[int]:
    for name in wanted:
        if name not in present:
            known = ", ".join(present) or "none"
            raise UserError(f"the {what} '{name}' is needed, but the source has: {known}")
    return [present.index(name) for name in wanted]


class _Resampler:
    """Anti-aliased resampling of one window at a time, piece by piece."""

    def __init__(self, spec: WindowSpec, sample_rate_hz: float) -> None:
        self._stream = soxr.ResampleStream(sample_rate_hz, spec.sample_rate_hz, len(spec.channels))
        self._offset: Samples | None = None

    def convert(self, piece: Samples, last: bool) -> Samples:
        with np.errstate(invalid="ignore", over="ignore"):
            # Gravity or a bias would otherwise be a step at each end of the window.
            offset = piece.mean(axis=1) if self._offset is None else self._offset
            centred = np.empty(piece.shape[::-1], np.float32)
            # Row by row is twice as fast as NumPy's own transposition of so few channels.
            for row, middle, column in zip(piece, offset, centred.T, strict=True):
                np.subtract(row, middle, out=column)
            converted: Samples = (self._stream.resample_chunk(centred, last=last) + offset).T
        self._offset = None if last else offset
        if last:
            self._stream.clear()
        return converted


class _BlowFinder:
    """Finds a peak that is over the trigger's level and well over the moments before it."""

    def __init__(self, trigger: Trigger, length: int, sample_rate_hz: float) -> None:
        self._level = trigger.level
        self._length = length
        self._hop = max(1, length // _HOPS_PER_WINDOW)
        self.search_length = self._hop * max(1, length // 2 // self._hop)
        self._lead = min(round(trigger.lead_s * sample_rate_hz), length // 3)
        self._memory = max(_QUIET_HOPS, math.ceil(self._lead / self._hop)) * self._hop
        self._before: Samples | None = None
        self._begun: Samples | None = None

    def push(self, piece: Samples) -> tuple[Samples | None, int]:
        """The raw window that ``piece`` completes, if any, and the next piece's length."""
        if self._begun is not None:
            window = np.concatenate([self._begun, piece], axis=1)
            self._begun, self._before = None, window[:, -self._memory :]
            return window, self.search_length
        if self._before is None:
            # A hammer record may start on the blow itself.
            self._before = np.repeat(np.median(piece, axis=1, keepdims=True), self._memory, axis=1)
        held = np.concatenate([self._before, piece], axis=1)
        onset = self._onset(held)
        if onset is None:
            self._before = held[:, -self._memory :]
            return None, self.search_length
        self._begun = held[:, onset - self._lead :]
        return None, self._length - self._begun.shape[1]

    def _onset(self, held: Samples) -> int | None:
        with np.errstate(invalid="ignore"):
            swing = np.abs(held - held.mean(axis=1, keepdims=True))
        hops = swing.reshape(len(held), -1, self._hop)
        peaks = hops.max(axis=2)
        first = self._memory // self._hop
        if not (peaks[:, first:] > self._level).any():
            return None
        for hop in range(first, peaks.shape[1]):
            # The hop just before is left out, since the blow may have begun to rise in it.
            quiet = peaks[:, hop - _QUIET_HOPS : hop - 1].max(axis=1, keepdims=True)
            over = (hops[:, hop] > np.maximum(self._level, _BLOW_RATIO * quiet)).any(axis=0)
            if over.any():
                return hop * self._hop + int(over.argmax())
        return None


class Cutter:
    """Cuts one spec's windows from one unbroken run of samples. Make a new one after a gap."""

    def __init__(self, layout: Layout, spec: WindowSpec, sample_rate_hz: float, start: int) -> None:
        """``start`` is the timeline's count at the first sample to use."""
        offered_hz = min(layout.sample_rate_hz / _RATE_TOLERANCE, sample_rate_hz / _CLOCK_TOLERANCE)
        if offered_hz < spec.sample_rate_hz:
            raise UserError(
                f"the data is sampled at {sample_rate_hz:g} Hz, below the "
                f"{spec.sample_rate_hz:g} Hz that the model or baseline needs"
            )
        self.spec, self.sample_rate_hz = spec, sample_rate_hz
        self.rows = positions(spec.channels, layout.names, "channel")
        self._pick = slice(None) if self.rows == list(range(len(layout.channels))) else self.rows
        self._full_scale = np.array([layout.channels[i].full_scale or np.inf for i in self.rows])
        self._length = self._missing = round(spec.duration_s * sample_rate_hz)
        self._piece_length = math.ceil(self._length / math.ceil(self._length / _PIECE_SAMPLES))
        self._resampler = (
            _Resampler(spec, sample_rate_hz) if self._length != spec.n_samples else None
        )
        self._finder = spec.trigger and _BlowFinder(spec.trigger, self._length, sample_rate_hz)
        self.start = start
        """The first sample that it has yet to read."""
        self.due = start + (self._finder.search_length if self._finder else self._piece_length)
        """The count at which it reads next."""
        self._pieces: list[Samples] = []
        self._usable: Mask | None = None

    def read(self, timeline: Timeline) -> tuple[Samples, Mask] | None:
        """Read up to ``due``. Returns the samples and the usable rows of a window ending there."""
        raw = timeline.samples(self.start, self.due)[self._pick]
        self.start = self.due
        if self._finder:
            struck, wanted = self._finder.push(raw)
            self.due += wanted
            return None if struck is None else self._add(struck)
        window = self._add(raw)
        self.due += min(self._piece_length, self._missing)
        return window

    def _add(self, raw: Samples) -> tuple[Samples, Mask] | None:
        self._missing -= raw.shape[1]
        usable = screen(raw, self._full_scale)
        self._usable = usable = usable if self._usable is None else usable & self._usable
        self._pieces.append(
            self._resampler.convert(raw, last=not self._missing) if self._resampler else raw
        )
        if self._missing:
            return None
        # The copy also lets go of the source's block, which may be far larger than the window.
        samples = np.empty((len(raw), self.spec.n_samples), np.float32)
        filled = 0
        for piece in self._pieces:
            kept = piece[:, : self.spec.n_samples - filled]
            samples[:, filled : filled + kept.shape[1]] = kept
            filled += kept.shape[1]
        # Rounding to whole raw samples can leave a resampled window one short.
        samples[:, filled:] = samples[:, filled - 1 : filled]
        self._pieces, self._usable, self._missing = [], None, self._length
        return samples, usable


def cut_windows(blocks: Iterable[Block], layout: Layout, spec: WindowSpec) -> Iterator[Window]:
    """Every whole window in ``blocks``. None spans a gap."""
    positions(spec.slow, layout.slow_names, "temperature")
    timeline, latest = Timeline(), LatestReadings()
    for block in blocks:
        if timeline.breaks_at(block):
            cutter = Cutter(layout, spec, block.sample_rate_hz, timeline.count)
        held = timeline.count
        timeline.append(block)
        while (at := min(cutter.due, timeline.count)) > held:
            if spec.slow:
                latest.hold(layout, timeline.block(held, at), timeline.elapsed_s(held))
            held = at
            if at == cutter.due and (cut := cutter.read(timeline)):
                time_s, elapsed_s = timeline.time_s(at), timeline.elapsed_s(at)
                readings = latest.values(spec.slow, elapsed_s)
                yield Window(cut[0], spec.sample_rate_hz, cut[1], readings, time_s, elapsed_s)
        timeline.forget(cutter.start)

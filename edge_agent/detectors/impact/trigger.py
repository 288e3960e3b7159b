"""A trigger for impacts and earthquakes, on raw samples and independent of any model.

It decides once a hop, on a grid counted from the first sample, so it does not matter how the
samples were cut into blocks.
"""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from edge_agent.checkpoints import SavedState
from edge_agent.detectors.impact.settings import ImpactSettings
from edge_agent.detectors.impact.traffic import GRADUAL, RHYTHMIC, SUDDEN, Traffic
from edge_agent.messages import Severity
from edge_agent.quality.waveform import rails, together
from edge_agent.signals import Block, Floats, Layout, Mask, Samples, Window

_HOP_S = 0.25
_SPAN_HOPS = 4
_EARLIER_HOPS = 12
_SUDDEN_GROWTH = 3.0
"""Within a span, over the hops before it. Traffic builds up more slowly, or in a rhythm."""
_STEP_S = (0.25, 0.8)
"""From a sprint to a slow walk."""
_RHYTHM_S = 1.5
_RHYTHMIC_CORRELATION = 0.8
_HIGHEST_FOOTFALL_HZ = 12.0
"""Harmonics above the fourth are too weak to drive a deck."""
_BACKGROUND_HOPS = 240
_BACKGROUND_SAMPLES_A_HOP = 6
_ROUGH_SAMPLES = 30
_MAD_TO_RMS = 1.4826
_LASTING_SAMPLES = 5
_NEAR_SAMPLES = 24
_RINGING_SIGMAS = 4.5
_CALM_S = 5.0
_CRITICAL_LEVELS = 4.0


@dataclass(frozen=True)
class Impact:
    """An impact or earthquake, reported twice: at once, and again when its waveform is whole."""

    time_s: float
    peak_g: float
    severity: Severity
    explanation: str
    onset_ago: int
    noticed_ago: int
    """Samples from its onset, and from this report, to the end of what has been fed."""
    before: SavedState
    """What had been learned of the traffic when it struck."""
    waveform: Window | None = None
    """Every channel's raw samples before and after it; None in the first report."""


@dataclass
class _Event:
    onset: int
    """In samples from the first."""
    time_s: float
    offsets: Floats
    backgrounds: Floats
    peak_g: float
    kinds: dict[int, int]
    """Of motion, on each channel that passed its level."""
    level_g: float
    """Of the channel that passed it furthest."""
    before: SavedState = field(default_factory=dict)


class ImpactTrigger:
    """Reports a peak that is over the site's level, and far over the last minute's background."""

    def __init__(self, layout: Layout, sample_rate_hz: float, settings: ImpactSettings) -> None:
        self._layout, self._rate_hz, self._settings = layout, sample_rate_hz, settings
        watched = [settings.enabled and each.unit == "g" for each in layout.channels]
        self._rows = np.flatnonzero(watched)
        self._pick = slice(None) if all(watched) else self._rows
        self._rails = rails(layout.channels)[self._rows]
        self._hop = max(4, round(_HOP_S * sample_rate_hz))
        self._span = _SPAN_HOPS * self._hop
        self._stride = max(1, self._hop // _BACKGROUND_SAMPLES_A_HOP)
        self._before = round(settings.before_s * sample_rate_hz)
        self._after = round(settings.after_s * sample_rate_hz)
        self._traffic = Traffic([layout.names[row] for row in self._rows], settings.level_g)
        self._minute = self._left = self._hop * math.ceil(60 * sample_rate_hz / self._hop)
        self._begin()

    def _begin(self) -> None:
        self._count = self._decided = 0
        self._waiting: list[Samples] = []
        """Blocks that have completed no hop yet."""
        # Each piece with the position of its end: all the raw samples, and a thinned minute.
        self._raw: deque[tuple[int, Samples]] = deque()
        self._thinned: deque[tuple[int, Samples]] = deque()
        self._tail = np.empty((len(self._rows), 0), np.float32)
        self._event: _Event | None = None
        self._shaking_until = 0
        self._shaking_g = 0.0

    def feed(self, block: Block) -> list[Impact]:
        """Each impact comes twice: within a second, and again with its waveform."""
        if not len(self._rows):
            return []
        impacts = self.finish() if block.gap_s is not None else []
        self._waiting.append(block.samples)
        self._count += block.samples.shape[1]
        if self._decided + self._hop <= self._count:
            impacts += self._decide_hops(block)
        return impacts

    @np.errstate(invalid="ignore", over="ignore")
    def _decide_hops(self, block: Block) -> list[Impact]:
        self._remember()
        impacts = []
        self._tail = self._tail[:, -(self._count - self._decided - self._hop + self._span) :]
        while (whole := self._count - self._count % self._hop - self._decided) > 0:
            # The levels change only between minutes.
            length = min(whole, self._left)
            stop = self._decided + length
            if self._event or self._is_lively(self._decided + self._hop - self._span, stop):
                impacts += self._watch(self._decided, stop, block)
            self._decided += length
            self._left -= length
            if not self._left:
                self._left = self._minute
                self._traffic.end_minute()
        return impacts

    def save(self) -> SavedState:
        """What has been learned of the site's traffic. It holds at any rate."""
        return self._traffic.save()

    def restore(self, saved: SavedState) -> None:
        self._traffic.restore(saved)

    def finish(self) -> list[Impact]:
        """The data has ended or broken off: give up a waveform that is not yet whole."""
        if self._waiting:
            self._remember()
        impacts = (
            [self._with_waveform(self._event, self._count, self._count)] if self._event else []
        )
        self._begin()
        return impacts

    def _remember(self) -> None:
        waiting, self._waiting = self._waiting, []
        samples = np.concatenate(waiting, axis=1) if len(waiting) > 1 else waiting[0]
        oldest = (self._event.onset if self._event else self._decided - self._span) - self._before
        oldest = min(oldest, self._decided - self._span - _EARLIER_HOPS * self._hop)
        while self._raw and self._raw[0][0] <= oldest:
            self._raw.popleft()
        oldest = self._decided - self._span - _BACKGROUND_HOPS * self._hop
        while self._thinned and self._thinned[0][0] * self._stride <= oldest:
            self._thinned.popleft()
        watched, first = samples[self._pick], self._count - samples.shape[1]
        thinned = watched[:, -first % self._stride :: self._stride].copy()
        self._raw.append((self._count, samples))
        self._thinned.append((math.ceil(self._count / self._stride), thinned))
        self._tail = np.concatenate((self._tail, watched), axis=1)

    def _recent(self, start: int, stop: int) -> Samples:
        """The watched rows, from no earlier than the span of the first hop still to decide."""
        origin = self._count - self._tail.shape[1]
        return self._tail[:, max(0, start - origin) : stop - origin]

    def _is_lively(self, start: int, stop: int) -> bool:
        """A cheap test that almost every stretch fails."""
        samples = self._recent(start, stop)
        swings = np.fmax.reduce(samples, axis=1) - np.fmin.reduce(samples, axis=1)
        return bool(np.count_nonzero(swings >= self._traffic.least_g))

    def _watch(self, start: int, stop: int, block: Block) -> list[Impact]:
        """Decide at the end of each hop whose span has a peak that matters."""
        middles, peaks, sudden = self._peaks(start, stop)
        traffic, impacts = self._traffic, []
        # A rough middle can hide half of a peak.
        levels_g = np.where(sudden, traffic.levels_g[SUDDEN], traffic.levels_g[GRADUAL])
        striking = set(np.flatnonzero((2 * peaks >= levels_g).any(axis=1)).tolist())
        records_g = np.where(sudden, *traffic.records_g())
        higher = set(np.flatnonzero((peaks > records_g).any(axis=1)).tolist())
        for hop, end in enumerate(range(start + self._hop, stop + 1, self._hop)):
            if self._event or hop in striking:
                impacts += self._decide(end, sudden[hop], block)
            if hop in higher:
                self._learn(end, middles[hop], peaks[hop], sudden[hop])
        return impacts

    def _peaks(self, start: int, stop: int) -> tuple[Samples, Samples, Mask]:
        """(hops, channels): the middle before each span, the peak from there, and if sudden."""
        reach = _EARLIER_HOPS + _SPAN_HOPS - 1
        first = max(0, start - reach * self._hop)
        hops = _between(self._raw, first, stop)[self._pick].reshape(len(self._rows), -1, self._hop)
        ends = np.arange((start - first) // self._hop, hops.shape[1])
        windows = np.maximum(0, np.add.outer(np.arange(-reach, 1), ends))
        hops = np.ascontiguousarray(hops.T)
        highs, lows = np.fmax.reduce(hops)[windows], np.fmin.reduce(hops)[windows]
        high, low = np.fmax.reduce(highs[:_EARLIER_HOPS]), np.fmin.reduce(lows[:_EARLIER_HOPS])
        middles = (high + low) / 2
        peaks = np.fmax(
            np.fmax.reduce(highs[_EARLIER_HOPS:]) - middles,
            middles - np.fmin.reduce(lows[_EARLIER_HOPS:]),
        )
        return middles, peaks, peaks >= _SUDDEN_GROWTH * (high - middles)

    def _learn(self, end: int, middles: Samples, peaks: Samples, sudden: Mask) -> None:
        """A new highest peak is traffic if it moves like a structure, and not like a fault."""
        span = self._recent(end - self._span, end)
        for row in np.flatnonzero(peaks > np.where(sudden, *self._traffic.records_g())).tolist():
            swing, peak_g = (span[row] - middles[row]).astype(float), float(peaks[row])
            if math.isfinite(peak_g) and _returns(swing, peak_g / 2) and _rings(swing, peak_g / 4):
                blow = sudden[row] and not self._follows_footsteps(row, end)
                self._traffic.learn(row, peak_g, blow)

    def _follows_footsteps(self, row: int, end: int) -> bool:
        start = max(0, end - self._span - _EARLIER_HOPS * self._hop)
        return _is_rhythmic(_between(self._raw, start, end)[self._rows[row]], self._rate_hz)

    def _decide(self, end: int, sudden: Mask, block: Block) -> list[Impact]:
        if self._event:
            stop = self._event.onset + self._after
            if end < stop:
                return []
            impact = self._with_waveform(self._event, stop, end)
            self._event, self._shaking_g = None, impact.peak_g
            self._shaking_until = end + round(_CALM_S * self._rate_hz)
            return [impact]
        event = self._find(end, sudden)
        if event is None:
            return []
        # Shaking that outlasts its waveform is the same event, unless it grows much stronger.
        still_shaking = end <= self._shaking_until and event.peak_g < 2 * self._shaking_g
        if still_shaking:
            self._shaking_until = end + round(_CALM_S * self._rate_hz)
            return []
        into_block = event.onset - (self._count - block.samples.shape[1])
        event.time_s = block.time_s + into_block / block.sample_rate_hz
        self._event, event.before = event, self.save()
        self._traffic.strike(event.kinds)
        return [self._describe(event, _between(self._raw, event.onset, end), end)]

    def _find(self, end: int, sudden: Mask) -> _Event | None:
        start = max(self._hop, end - self._span)
        if start >= end:
            return None
        span = self._recent(start, end)
        offsets, backgrounds = self._background(start)
        # In the first seconds the background is known only roughly.
        ratio = self._settings.ratio * (1 + _ROUGH_SAMPLES * self._stride / start)
        swings = span - offsets[:, None]
        kinds = np.where(sudden, SUDDEN, GRADUAL)
        peaks = np.fmax.reduce(np.abs(swings), axis=1)
        for row in np.flatnonzero(peaks >= self._traffic.levels_g[SUDDEN]).tolist():
            if self._follows_footsteps(row, end):
                kinds[row] = RHYTHMIC
        levels = self._traffic.levels_g[kinds, np.arange(len(kinds))]
        limits = np.maximum(levels, ratio * backgrounds)
        over = np.abs(swings) >= limits[:, None]
        rows = np.flatnonzero(over.any(axis=1))
        clipped = (over & (np.abs(span) >= self._rails[:, None])).any(axis=1).sum()
        # A failing sensor steps to a new value and stays, or jumps to one value and back.
        pulses = [row for row in rows if _returns(swings[row], limits[row])]
        least = np.maximum(levels / 4, _RINGING_SIGMAS * backgrounds)
        # A logger that fills a drop-out with one value does so on all its channels at once.
        wide = sum(
            over[row].sum() >= _LASTING_SAMPLES and np.ptp(span[row, over[row]]) > 0
            for row in pulses
        )
        if not (
            together(int(max(clipped, wide)), len(span))
            or any(_rings(swings[row], least[row]) for row in pulses)
        ):
            return None
        onset = start + int(over.any(axis=0).argmax())
        row = rows[(peaks / levels)[rows].argmax()]
        peak_g, passed = float(peaks[rows].max()), {int(each): int(kinds[each]) for each in rows}
        return _Event(onset, 0.0, offsets, backgrounds, peak_g, passed, float(levels[row]))

    def _background(self, stop: int) -> tuple[Floats, Floats]:
        """Each channel's offset and RMS, by medians, which a quake's slow start does not move."""
        start = max(0, stop - _BACKGROUND_HOPS * self._hop)
        past = _between(self._thinned, *(math.ceil(each / self._stride) for each in (start, stop)))
        offsets = _medians(past)
        return offsets, _MAD_TO_RMS * _medians(np.abs(past - offsets[:, None].astype(np.float32)))

    def _with_waveform(self, event: _Event, stop: int, end: int) -> Impact:
        samples = _between(self._raw, max(0, event.onset - self._before), stop)
        end_s = event.time_s + (stop - event.onset) / self._rate_hz
        usable = np.asarray(np.isfinite(samples).all(axis=1))
        waveform = Window(samples, self._rate_hz, usable, np.empty(0), end_s, stop / self._rate_hz)
        return self._describe(event, samples[:, event.onset - stop :], end, waveform)

    def _describe(
        self, event: _Event, raw: Samples, end: int, waveform: Window | None = None
    ) -> Impact:
        """``end`` is the sample at which this is decided."""
        watched = raw[self._pick]
        swings = np.abs(watched - event.offsets[:, None])
        peaks = np.nan_to_num(swings, posinf=0).max(axis=1)
        row = int((peaks * (peaks >= self._settings.ratio * event.backgrounds)).argmax())
        peak_g, channel = float(peaks[row]), self._layout.channels[self._rows[row]]
        clipped = bool((np.abs(watched) >= self._rails[:, None]).any())
        level_g = event.level_g
        words = (
            f"An impact or earthquake reached {'at least ' * clipped}{peak_g:.2g} g on "
            f"{channel.name}, against a background of {event.backgrounds[row]:.2g} g; "
            f"{np.count_nonzero(peaks >= level_g)} of {len(peaks)} channels passed {level_g:.2g} g."
        )
        severe = clipped or peak_g >= _CRITICAL_LEVELS * level_g
        severity: Severity = "critical" if severe else "major"
        agos = self._count - event.onset, self._count - end
        return Impact(event.time_s, peak_g, severity, words, *agos, event.before, waveform)


def _between(pieces: deque[tuple[int, Samples]], start: int, stop: int) -> Samples:
    """A copy of these samples, as far as the pieces hold them."""
    parts = (
        piece[:, max(0, start - end + piece.shape[1]) : max(0, stop - end + piece.shape[1])]
        for end, piece in pieces
        if end >= start
    )
    return np.concatenate(list(parts), axis=1)


def _medians(rows: Samples) -> Floats:
    """Of each row's numbers; NaN where it has none."""
    middles = np.count_nonzero(~np.isnan(rows), axis=1) // 2
    medians: Floats = np.sort(rows, axis=1)[np.arange(len(rows)), middles].astype(float)
    return medians


def _is_rhythmic(row: Samples, rate_hz: float) -> bool:
    """Whether the row's end repeats what it did one footstep earlier, at any size."""
    centred = np.nan_to_num(row - np.nanmean(row), posinf=0, neginf=0).astype(float)
    length, least, most = (max(1, round(each * rate_hz)) for each in (_RHYTHM_S, *_STEP_S))
    padded = np.concatenate((np.zeros(length + most), centred))
    latest, earlier = padded[-length:], padded[-length - most : -least]
    energies = (latest @ latest) * np.correlate(earlier**2, np.ones(length))
    repeats = np.correlate(earlier, latest) > _RHYTHMIC_CORRELATION * np.sqrt(energies)
    # The slope's RMS over the signal's gives its mean angular frequency.
    slow = np.diff(latest).std() * rate_hz < 2 * np.pi * _HIGHEST_FOOTFALL_HZ * latest.std()
    return bool(slow and repeats.any())


def _returns(swing: Floats, limit: float) -> bool:
    """Whether the signal passes the limit and afterwards comes back."""
    first = int((np.abs(swing) >= limit).argmax())
    back = swing[first:] * np.sign(swing[first]) <= limit / 3
    return bool(back.any() and (first or (swing[:1] * swing <= -(limit**2) / 3).any()))


def _rings(swing: Floats, least: float) -> bool:
    """Whether the peak has several samples beside it that are large and on the move."""
    sizes = np.nan_to_num(np.abs(swing[1:]))
    peak = int(sizes.argmax())
    lively = (sizes >= max(least, sizes[peak] / 10)) & (swing[1:] != swing[:-1])
    near = lively[max(0, peak - _NEAR_SAMPLES) : peak + _NEAR_SAMPLES]
    return bool(near.sum() >= _LASTING_SAMPLES)

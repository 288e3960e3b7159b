"""A trigger for impacts and earthquakes, on raw samples and independent of any model.

It decides once a hop, on a grid counted from the first sample, so it does not matter how the
samples were cut into blocks.
"""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from edge_agent.checkpoints import SavedState
from edge_agent.detectors.impact import shape
from edge_agent.detectors.impact.background import Background, Pieces, between
from edge_agent.detectors.impact.settings import ImpactSettings
from edge_agent.detectors.impact.traffic import GRADUAL, RHYTHMIC, SUDDEN, Traffic
from edge_agent.messages import SEVERITIES, Severity
from edge_agent.quality.waveform import rails
from edge_agent.signals import Block, Floats, Layout, Mask, Samples, Window

_HOP_S = 0.25
_SPAN_HOPS = 4
_EARLIER_HOPS = 12
_SHORT_GAP_S = 10.0
"""After no more than this, the minute before the gap is still most of the last minute."""
_CALM_S = 5.0
"""Longer than the lulls in an earthquake's strong motion."""
_NEW_SHOCK_GROWTH = 2.0
"""Over the peak that was reported. One spell of shaking seldom varies by as much."""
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
        self._lookback = self._span + _EARLIER_HOPS * self._hop
        self._before = round(settings.before_s * sample_rate_hz)
        self._after = round(settings.after_s * sample_rate_hz)
        self._traffic = Traffic([layout.names[row] for row in self._rows], settings.level_g)
        self._minute = self._left = self._hop * math.ceil(60 * sample_rate_hz / self._hop)
        self._begin()

    def _begin(self) -> None:
        self._count = self._decided = 0
        self._waiting: list[Samples] = []
        """Blocks that have completed no hop yet."""
        self._resumed = 0
        """The first sample after the latest short gap. No span or waveform starts before it."""
        self._ended = False
        self._raw: Pieces = deque()
        self._background = Background(self._hop)
        self._tail = np.empty((len(self._rows), 0), np.float32)
        self._event: _Event | None = None
        self._shaking_until = -1
        self._reported: tuple[float, Severity] = (0.0, "major")
        """The peak and severity of the latest whole waveform."""

    def _resume(self) -> None:
        """Keep what is known across a short gap. The hop that it broke is filled with NaN."""
        lost = -self._count % self._hop
        self._waiting.append(np.full((len(self._layout.channels), lost), np.nan, np.float32))
        self._count += lost
        self._remember()
        self._resumed = self._decided = self._count
        self._ended = False

    def feed(self, block: Block) -> list[Impact]:
        """Each impact comes twice: within a second, and again with its waveform."""
        if not len(self._rows):
            return []
        impacts = self.finish() if block.gap_s is not None else []
        if self._count and 0 < (block.gap_s or 0) <= _SHORT_GAP_S:
            self._resume()
        elif self._ended:
            self._begin()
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
            start = self._decided + self._hop - self._span
            if self._is_following(self._decided) or self._is_lively(start, stop):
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
        self._ended = True
        return [self._close(self._event, self._count, self._count)] if self._event else []

    def _remember(self) -> None:
        waiting, self._waiting = self._waiting, []
        samples = np.concatenate(waiting, axis=1) if len(waiting) > 1 else waiting[0]
        oldest = (self._event.onset if self._event else self._decided - self._span) - self._before
        oldest = min(oldest, self._decided - self._lookback)
        while self._raw and self._raw[0][0] <= oldest:
            self._raw.popleft()
        watched = samples[self._pick]
        self._raw.append((self._count, samples))
        self._background.add(watched, self._count, self._decided - self._span)
        self._tail = np.concatenate((self._tail, watched), axis=1)

    def _recent(self, start: int, stop: int) -> Samples:
        """The watched rows, from no earlier than the span of the first hop still to decide."""
        origin = self._count - self._tail.shape[1]
        return self._tail[:, max(0, start - origin) : stop - origin]

    def _is_following(self, end: int) -> bool:
        """Whether an impact's waveform, or the shaking that came with it, is still going on."""
        return self._event is not None or end <= self._shaking_until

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
            if self._is_following(end) or hop in striking:
                impacts += self._decide(end, sudden[hop], block)
            if hop in higher:
                self._learn(end, middles[hop], peaks[hop], sudden[hop])
        return impacts

    def _peaks(self, start: int, stop: int) -> tuple[Samples, Samples, Mask]:
        """(hops, channels): the middle before each span, the peak from there, and if sudden."""
        reach = _EARLIER_HOPS + _SPAN_HOPS - 1
        first = max(0, start - reach * self._hop)
        hops = between(self._raw, first, stop)[self._pick].reshape(len(self._rows), -1, self._hop)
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
        return middles, peaks, peaks >= shape.SUDDEN_GROWTH * (high - middles)

    def _learn(self, end: int, middles: Samples, peaks: Samples, sudden: Mask) -> None:
        """A new highest peak is traffic if it moves like a structure, and not like a fault."""
        span = self._recent(end - self._span, end)
        for row in np.flatnonzero(peaks > np.where(sudden, *self._traffic.records_g())).tolist():
            swing, peak_g = (span[row] - middles[row]).astype(float), float(peaks[row])
            pulse = math.isfinite(peak_g) and shape.returns(swing, peak_g / 2)
            if pulse and shape.rings(swing, peak_g / 4):
                blow = sudden[row] and not self._follows_footsteps(row, end)
                blow = blow and not self._gap_may_hide_footsteps(row, end)
                self._traffic.learn(row, peak_g, blow)

    def _follows_footsteps(self, row: int, end: int) -> bool:
        samples = between(self._raw, max(0, end - self._lookback), end)
        return shape.is_rhythmic(samples[self._rows[row]], self._rate_hz)

    def _gap_may_hide_footsteps(self, row: int, end: int) -> bool:
        if not self._resumed or end - self._resumed >= shape.RHYTHM_KNOWN_S * self._rate_hz:
            return False
        span = self._recent(max(self._resumed, end - self._span), end)
        return shape.may_be_footsteps(span[row], self._hop, self._rate_hz)

    def _decide(self, end: int, sudden: Mask, block: Block) -> list[Impact]:
        still_shaking = end <= self._shaking_until
        # Once struck, the deck is shaking for as long as it passes the lowest of the levels.
        shaking = self._find(end, None)
        if self._event:
            stop = self._event.onset + self._after
            if shaking and shaking.onset < stop:
                self._keep_shaking(end)
            return [self._close(self._event, stop, end)] if end >= stop else []
        event = self._find(end, sudden) if shaking else None
        if event or (shaking and still_shaking):
            self._keep_shaking(end)
        if event is None:
            return []
        into_block = event.onset - (self._count - block.samples.shape[1])
        event.time_s = block.time_s + into_block / block.sample_rate_hz
        event.before = self.save()
        impact = self._describe(event, between(self._raw, event.onset, end), end)
        if still_shaking and not self._is_worse(impact):
            return []
        self._event = event
        self._traffic.strike(event.kinds)
        return [impact]

    def _keep_shaking(self, end: int) -> None:
        self._shaking_until = end + round(_CALM_S * self._rate_hz)

    def _is_worse(self, impact: Impact) -> bool:
        peak_g, severity = self._reported
        graver = SEVERITIES.index(impact.severity) > SEVERITIES.index(severity)
        return graver or impact.peak_g >= _NEW_SHOCK_GROWTH * peak_g

    def _find(self, end: int, sudden: Mask | None) -> _Event | None:
        """Motion in the span that passes the level of its kind; without ``sudden``, of a blow."""
        start = max(self._hop, self._resumed, end - self._span)
        if start >= end:
            return None
        span = self._recent(start, end)
        offsets, backgrounds = self._background.before(start, self._since_gap(end))
        swings = span - offsets[:, None]
        peaks = np.fmax.reduce(np.abs(swings), axis=1)
        limits = self._settings.ratio * self._background.margin(start) * backgrounds
        kinds = np.full(len(span), SUDDEN)
        if sudden is not None:
            kinds[~sudden] = GRADUAL
            for row in np.flatnonzero(peaks >= self._traffic.levels_g[SUDDEN]).tolist():
                if self._follows_footsteps(row, end):
                    kinds[row] = RHYTHMIC
                elif self._gap_may_hide_footsteps(row, end):
                    # The doubt may withhold an alarm, but must not lower its severity.
                    limits[row] = max(limits[row], self._traffic.levels_g[RHYTHMIC, row])
        levels = self._traffic.levels_g[kinds, np.arange(len(kinds))]
        limits = np.maximum(levels, limits)
        railed = np.abs(span) >= self._rails[:, None]
        if not shape.is_motion(swings, railed, limits, shape.ringing_floor(levels, backgrounds)):
            return None
        over = np.abs(swings) >= limits[:, None]
        rows = np.flatnonzero(over.any(axis=1))
        onset = start + int(over.any(axis=0).argmax())
        row = rows[(peaks / levels)[rows].argmax()]
        passed = {int(each): int(kinds[each]) for each in rows}
        return _Event(onset, 0.0, offsets, backgrounds, passed, float(levels[row]))

    def _since_gap(self, end: int) -> Samples | None:
        """The latest of the watched samples, if the background reaches back across a gap."""
        if not self._resumed or end - self._resumed >= self._background.length:
            return None
        return between(self._raw, max(self._resumed, end - self._lookback), end)[self._pick]

    def _close(self, event: _Event, stop: int, end: int) -> Impact:
        """End the event with its second report, whose waveform runs to ``stop``."""
        samples = between(self._raw, max(self._resumed, event.onset - self._before), stop)
        end_s = event.time_s + (stop - event.onset) / self._rate_hz
        usable = np.asarray(np.isfinite(samples).all(axis=1))
        run_s = (stop - self._resumed) / self._rate_hz
        waveform = Window(samples, self._rate_hz, usable, np.empty(0), end_s, run_s)
        impact = self._describe(event, samples[:, event.onset - stop :], end, waveform)
        self._event, self._reported = None, (impact.peak_g, impact.severity)
        return impact

    def _describe(
        self, event: _Event, raw: Samples, end: int, waveform: Window | None = None
    ) -> Impact:
        """``end`` is the sample at which this is decided."""
        watched, level_g = raw[self._pick], event.level_g
        railed = np.abs(watched) >= self._rails[:, None]
        floors = shape.ringing_floor(level_g, event.backgrounds)
        sizes = shape.sizes_of_motion(watched - event.offsets[:, None], railed, level_g, floors)
        peaks = sizes.max(axis=1)
        row = int((peaks * (peaks >= self._settings.ratio * event.backgrounds)).argmax())
        peak_g, channel = float(peaks[row]), self._layout.channels[self._rows[row]]
        clipped = bool(sizes[railed].any())
        words = (
            f"An impact or earthquake reached {'at least ' * clipped}{peak_g:.2g} g on "
            f"{channel.name}, against a background of {event.backgrounds[row]:.2g} g; "
            f"{np.count_nonzero(peaks >= level_g)} of {len(peaks)} channels passed {level_g:.2g} g."
        )
        severe = clipped or peak_g >= _CRITICAL_LEVELS * level_g
        severity: Severity = "critical" if severe else "major"
        agos = self._count - event.onset, self._count - end
        return Impact(event.time_s, peak_g, severity, words, *agos, event.before, waveform)

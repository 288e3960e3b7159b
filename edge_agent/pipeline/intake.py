"""The pipeline's first half: from one source's blocks to steps, however the blocks were cut."""

import math
from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from edge_agent.detectors.contract import (
    Detector,
    Finding,
    StreamDetector,
    WindowDetector,
    numbered,
)
from edge_agent.errors import ComponentError, UserError, blaming
from edge_agent.pipeline.sensors import CheckedFrame, SensorChecks
from edge_agent.pipeline.steps import Checked, Found, Job, Minute, Moment, Resumed, Step
from edge_agent.pipeline.summary import LevelMeter
from edge_agent.pipeline.timeline import LatestReadings, Timeline, join
from edge_agent.pipeline.trail import Trail
from edge_agent.pipeline.windows import Cutter
from edge_agent.settings import Settings
from edge_agent.signals import NO_READINGS, Block, Layout, Mask, Readings, Samples, Window

MAX_FRAME_S = 10.0
# Fewer samples than this say nothing of a channel's level.
_LEAST_FRAME = 20
_LEAST_RATE_HZ = 1.0
_MINUTE_S = 60.0
# A detector that fails again after this keeps its system alarm standing.
_RETRY_AFTER_S = 60.0
_SNAPSHOT_VALUES = 100_000
# Enough to repay each call into NumPy, and few enough to stay in the CPU's cache.
_CHECKED_AT_ONCE = 1 << 17
# A window resampled with a rate that is less wrong than this shifts no mode noticeably.
_HARMLESS_RATE_ERROR = 5e-4


class Intake:
    """Runs what must see every raw sample, and cuts each detector's windows."""

    def __init__(
        self,
        source: int,
        layouts: Sequence[Layout],
        settings: Settings,
        detectors: Sequence[Detector],
        elsewhere: Callable[[str, float | None], float],
        *,
        evidence: bool,
    ) -> None:
        """``elsewhere`` reads another source's slow channel, at a past time or else now."""
        layout = layouts[source]
        if layout.channels and layout.sample_rate_hz < _LEAST_RATE_HZ:
            raise UserError(
                f"the data is sampled at {layout.sample_rate_hz:.3g} Hz, too slowly to be "
                f"vibration; the least is {_LEAST_RATE_HZ:g} Hz"
            )
        self.layout = layout
        self.timeline, self.readings = Timeline(), LatestReadings()
        self._source, self._elsewhere, self._own = source, elsewhere, set(layout.slow_names)
        self._windowed = [each for each in detectors if isinstance(each, WindowDetector)]
        streams = [each for each in detectors if not isinstance(each, WindowDetector)]
        at_once = [each for each in streams if each.spec.at_once]
        self._at_once = [each for each in at_once if not each.spec.any_length]
        self._by_block = [each for each in at_once if each.spec.any_length]
        self._noticed: list[tuple[int, Found]] = []
        """Their findings that are still to take their turn, each with its count."""
        self._framed = [each for each in streams if not each.spec.at_once]
        self._beside = layout.beside(layouts).slow_names[len(layout.slow) :]
        self.trails: dict[str, Trail[Block]] = {
            d.name: Trail(d.save, kept=evidence) for d in self._framed
        }
        window_s = min((each.spec.duration_s for each in self._windowed), default=0.0)
        self.frame_s = min(MAX_FRAME_S, window_s or MAX_FRAME_S)
        self.checks = SensorChecks(
            numbered("sensors", source), layout, settings, window_s, evidence=evidence
        )
        self._levels = LevelMeter(layout)
        self._retry_s: dict[str, float] = {}
        self._ahead: deque[CheckedFrame] = deque()
        self._doubted_until_s: dict[int, float] = {}
        self._doubted_now: Sequence[int] = ()
        self._pause_s, self._late = 0.0, False
        self._stored: deque[tuple[int, int, float, float]] = deque()
        """Unsummarised blocks of stored recordings: first and last count, time, recording."""
        self._begin_run(layout.sample_rate_hz)

    def _begin_run(self, rate_hz: float) -> None:
        start = self.timeline.count
        least = _LEAST_FRAME if self.layout.channels else 1
        self._frame_length = max(least, round(self.frame_s * rate_hz))
        self._piece_length = max(1, round(MAX_FRAME_S * rate_hz))
        # How far the sensor checks, the stream detectors and the level meter have each read.
        self._checked = self._streamed = self._framed_to = self._metered = start
        self._cutters = [Cutter(self.layout, d.spec, rate_hz, start) for d in self._windowed]
        self._latest: deque[Block] = deque(maxlen=math.ceil(_MINUTE_S / self.frame_s))

    def cut(self, block: Block) -> list[Step]:
        timeline, steps = self.timeline, list[Step]()
        if broken := timeline.breaks_at(block):
            steps = self._end_run(block.gap_s or 0.0)
            self.checks.set_rate(block.sample_rate_hz)
            self._begin_run(block.sample_rate_hz)
        elif block.sample_rate_hz != timeline.sample_rate_hz:
            self._calibrate(block.sample_rate_hz)
        self._pause_s, self._late = block.pause_s, block.late
        start = timeline.count
        timeline.append(block)
        if block.recording_s is not None:
            self._stored.append((start, timeline.count, block.time_s, block.recording_s))
        if broken:
            steps.append(Resumed(self._moment(self._checked), block.gap_s or 0.0))
        self._feed_block(block)
        while (at := self._next_due()) <= timeline.count:
            self._read(at, steps)
        self._stream(timeline.count, steps)
        if block.pause_s:
            # The rest of this frame may be an hour away, and an alarm must not wait for it.
            self._feed_frame(timeline.count, steps)
            steps.append(Checked(self._moment(timeline.count), *self.checks.standing()))
        starts = (cutter.start for cutter in self._cutters)
        timeline.forget(min(self._checked, self._metered, *starts))
        return steps

    def finish(self) -> list[Step]:
        """What stream detectors still hold, and the last, short minute."""
        return self._end_run(math.inf)

    def summarise(self) -> list[Step]:
        """The short minute that a logger's file has left, which need not wait for the next."""
        if not self._stored:
            return []
        if self._metered < (at := self.timeline.count):
            self._meter(at)
        return [self._minute(at)]

    def _moment(self, at: int, ago_s: float = 0.0) -> Moment:
        timeline = self.timeline
        time_s, elapsed_s = timeline.time_s(at) - ago_s, timeline.elapsed_s(at)
        if ago_s:
            # Rounded, so that it does not show where a block happened to end.
            elapsed_s = round(elapsed_s - ago_s, 4)
        return Moment(time_s, elapsed_s, self._source, self._pause_s, self._late)

    def _next_due(self) -> int:
        cutting = (cutter.due for cutter in self._cutters)
        return min(self._checked + self._frame_length, self._metered + self._piece_length, *cutting)

    def _read(self, at: int, steps: list[Step]) -> None:
        """Let each reader that is due read up to ``at``."""
        found = self._next_frame() if at == self._checked + self._frame_length else None
        frame, checked = found and found.frame, None
        self._stream(at, steps, frame)
        if found:
            checked = self._note(found, at)
            self._feed_frame(at, steps, frame)
        for detector, cutter in zip(self._windowed, self._cutters, strict=True):
            if at == cutter.due and (cut := cutter.read(self.timeline)):
                steps.append(self._job(detector, cutter, *cut))
        if checked:
            steps.append(checked)
        if at == self._metered + self._piece_length:
            self._meter(at, frame)
            if self._levels.duration_s > _MINUTE_S - 0.5:
                steps.append(self._minute(at))

    def _end_run(self, gap_s: float) -> list[Step]:
        timeline, steps = self.timeline, list[Step]()
        if not timeline.count:
            return steps
        at = timeline.count
        self._feed_frame(at, steps)
        nothing = np.empty((len(self.layout.channels), 0), np.float32)
        end = Block(nothing, timeline.sample_rate_hz, timeline.time_s(at))
        for detector in (*self._by_block, *self._at_once):
            self._feed(detector, end, at, steps)
        if self._metered < at:
            self._meter(at)
        duration_s = self._levels.duration_s
        if duration_s and (self._stored or max(gap_s, duration_s) >= _MINUTE_S):
            steps.append(self._minute(at))
        return steps

    def _calibrate(self, rate_hz: float) -> None:
        """A window that was begun at a rate that is now known to be wrong is begun again."""
        for index, cutter in enumerate(self._cutters):
            if abs(rate_hz / cutter.sample_rate_hz - 1) > _HARMLESS_RATE_ERROR:
                self._cutters[index] = Cutter(self.layout, cutter.spec, rate_hz, cutter.start)
                if self._cutters[index].due <= self.timeline.count:
                    start = self.timeline.count
                    self._cutters[index] = Cutter(self.layout, cutter.spec, rate_hz, start)

    def _stretch(self, start: int, stop: int, known: Block | None) -> Block:
        """``known`` ends at ``stop``, and is often the very stretch."""
        if known and known.samples.shape[1] == stop - start:
            return known
        return self.timeline.block(start, stop)

    def _feed_block(self, block: Block) -> None:
        count = self.timeline.count
        # An empty block would say that the data has ended.
        for detector in self._by_block if block.samples.size else ():
            for finding in self._findings(detector, block):
                noticed = count - round(finding.noticed_ago_s * block.sample_rate_hz)
                found = Found(self._moment(count, finding.ago_s), detector, finding)
                insort(self._noticed, (noticed, found), key=itemgetter(0))

    def _stream(self, at: int, steps: list[Step], frame: Block | None = None) -> None:
        while self._noticed and self._noticed[0][0] <= at:
            steps.append(self._noticed.pop(0)[1])
        start, self._streamed = self._streamed, at
        if self._at_once and start < at:
            block = self._stretch(start, at, frame)
            for detector in self._at_once:
                self._feed(detector, block, at, steps)

    def _feed_frame(self, at: int, steps: list[Step], frame: Block | None = None) -> None:
        start, self._framed_to = self._framed_to, at
        if self._framed and start < at:
            block = self._without_doubted(self._stretch(start, at, frame))
            for detector in self._framed:
                seen = self._with_others(block, detector.spec.channels)
                self.trails[detector.name].add(seen)
                self._feed(detector, seen, at, steps)

    def _beside_at(self, name: str, time_s: float) -> float:
        return self._elsewhere(name, time_s if self._pause_s or self._late else None)

    def _with_others(self, block: Block, wanted: Sequence[str]) -> Block:
        if not any(name in wanted for name in self._beside):
            return block
        others = (
            Readings(np.zeros(1), np.array([self._beside_at(name, block.time_s)]))
            if name in wanted
            else NO_READINGS
            for name in self._beside
        )
        own = block.readings or (NO_READINGS,) * len(self.layout.slow)
        return replace(block, readings=(*own, *others))

    def _findings(self, detector: StreamDetector, block: Block) -> list[Finding]:
        """One that has failed is left out for a while, so that the others go on."""
        now_s = self.timeline.elapsed_s(self.timeline.count)
        if now_s < self._retry_s.get(detector.name, 0.0):
            return []
        try:
            with blaming(detector.name):
                return detector.feed(block)
        except ComponentError:
            self._retry_s[detector.name] = now_s + _RETRY_AFTER_S
            raise

    def _feed(self, detector: StreamDetector, block: Block, at: int, steps: list[Step]) -> None:
        for finding in self._findings(detector, block):
            trail = self.trails.get(detector.name) if finding.concerns else None
            moment = self._moment(at, finding.ago_s)
            steps.append(Found(moment, detector, finding, trail.take() if trail else None))

    def _without_doubted(self, block: Block) -> Block:
        if self._doubted_now:
            samples = block.samples.copy()
            samples[self._doubted_now, :] = np.nan
            block = replace(block, samples=samples)
        if doubted := self.readings.doubted:
            readings = (
                replace(each, values=each.values * np.nan) if channel.name in doubted else each
                for channel, each in zip(self.layout.slow, block.readings, strict=False)
            )
            block = replace(block, readings=tuple(readings))
        return block

    def _next_frame(self) -> CheckedFrame:
        """Frames are checked many at a time, where a block holds many."""
        if not self._ahead:
            most = _CHECKED_AT_ONCE // (self._frame_length * max(1, len(self.layout.channels)))
            frames = self.timeline.blocks(self._checked, self._frame_length, most)
            self._ahead.extend(self.checks.check(frames))
        return self._ahead.popleft()

    def _note(self, checked: CheckedFrame, at: int) -> Checked:
        frame = checked.frame
        self.readings.hold(self.layout, frame, self.timeline.elapsed_s(self._checked))
        self._checked = at
        self._latest.append(frame)
        if (len(self._latest) - 1) * frame.samples.size >= _SNAPSHOT_VALUES:
            self._latest.popleft()
        moment = self._moment(at)
        self._doubted_now, self.readings.doubted = checked.rows, checked.slow
        for row in checked.rows:
            self._doubted_until_s[row] = moment.elapsed_s
        return Checked(moment, checked.faults, checked.evidence)

    def _hold(self, at: int) -> None:
        """Take the readings since the last frame."""
        if self._own and (start := self._checked) < at:
            block = self.timeline.block(start, at)
            self.readings.hold(self.layout, block, self.timeline.elapsed_s(start))

    def _job(self, detector: WindowDetector, cutter: Cutter, samples: Samples, usable: Mask) -> Job:
        """Each sensor that was in doubt during the window, or is now, is left out."""
        spec, at = cutter.spec, self._moment(cutter.start)
        start_s = at.elapsed_s - spec.duration_s + 1 / cutter.sample_rate_hz
        lately = (row for row, until_s in self._doubted_until_s.items() if until_s > start_s)
        if doubted := [*self._doubted_now, *lately]:
            usable = usable & ~np.isin(cutter.rows, doubted)
        if spec.slow:
            self._hold(cutter.start)
        readings = [
            self.readings.value(name, at.elapsed_s)
            if name in self._own
            else self._beside_at(name, at.time_s)
            for name in spec.slow
        ]
        window = Window(
            samples, spec.sample_rate_hz, usable, np.array(readings, float), at.time_s, at.elapsed_s
        )
        return Job(at, detector, window)

    def _meter(self, at: int, frame: Block | None = None) -> None:
        self._levels.add(self._stretch(self._metered, at, frame))
        self._metered = at

    def _minute(self, at: int) -> Minute:
        self._hold(at)
        moment = self._moment(at)
        temperatures_c = self.readings.values(self.layout.temperatures, moment.elapsed_s)
        reached = {
            recording_s: time_s + (min(at, stop) - start) / self.timeline.sample_rate_hz
            for start, stop, time_s, recording_s in self._stored
            if start < at
        }
        while self._stored and self._stored[0][1] <= at:
            self._stored.popleft()
        return Minute(moment, self._levels.take(temperatures_c), reached)

    def latest(self) -> Block | None:
        """Up to a minute of the newest raw samples."""
        return join(self._latest) if self._latest and self.layout.channels else None

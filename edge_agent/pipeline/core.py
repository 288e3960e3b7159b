"""The pipeline whole: it applies the intakes' steps to the state and the alarms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from edge_agent.checkpoints import SavedState
from edge_agent.detectors.contract import (
    Commandable,
    Concern,
    Detector,
    Finding,
    WindowDetector,
    numbered,
)
from edge_agent.errors import UserError, blaming
from edge_agent.messages import (
    Alarm,
    Assessment,
    Baseline,
    Command,
    Message,
    Severity,
    State,
    Structure,
    Summary,
    Waveform,
)
from edge_agent.pipeline.aftermath import Aftermath
from edge_agent.pipeline.alarms import AlarmBank
from edge_agent.pipeline.components import Component, DataClock, restore_each
from edge_agent.pipeline.evidence import EvidenceKeeper
from edge_agent.pipeline.intake import Intake
from edge_agent.pipeline.progress import Progress
from edge_agent.pipeline.stamp import Stamp
from edge_agent.pipeline.state import StateKeeper
from edge_agent.pipeline.steps import (
    Checked,
    Found,
    Frames,
    Job,
    Measured,
    Minute,
    Moment,
    Resumed,
    Step,
    measured,
)
from edge_agent.pipeline.summary import Digest, Levels, short_modes
from edge_agent.pipeline.trail import Evidence
from edge_agent.pipeline.windows import positions
from edge_agent.settings import Settings
from edge_agent.signals import Block, Layout

__all__ = ["Evidence", "Job", "Measured", "Output", "Pipeline", "Step"]

Output = Message | Evidence

# A table that grows more often than this fills its minutes; a rarer delivery is summarised at once.
_SUMMARISE_AFTER_S = 20.0


class Pipeline:
    """Blocks in, messages out, with no I/O and no wall clock.

    Not thread-safe: only a ``Job``'s ``measure`` may run elsewhere. Durable messages come out
    without their numbers. A ``shadow`` detector's findings reach the summaries' scores alone.
    Without ``evidence``, what led up to an alarm is not kept, and its ``Evidence`` is empty.
    """

    def __init__(
        self,
        layouts: Layout | Sequence[Layout],
        settings: Settings,
        detectors: Sequence[Detector],
        *,
        shadow: WindowDetector | None = None,
        assessments: bool = False,
        evidence: bool = True,
    ) -> None:
        self.layouts = layouts = (layouts,) if isinstance(layouts, Layout) else tuple(layouts)
        self._settings, self._shadow, self._assessments = settings, shadow, assessments
        self._detectors = {each.name: each for each in detectors}
        sources = {each: _source_of(each, layouts) for each in filter(None, [*detectors, shadow])}
        self.intakes = [
            Intake(
                source,
                layouts,
                settings,
                [each for each in sources if sources[each] == source],
                self._reading,
                evidence=evidence,
            )
            for source in range(len(layouts))
        ]
        self._stamp = stamp = Stamp(settings.site, settings.gateway, layouts[0].simulated)
        self._alarms = alarms = AlarmBank(settings.alarms, settings.structure.response, stamp)
        judging = {each: sources[each] for each in detectors}
        self._state = StateKeeper(layouts, judging, alarms, stamp, settings.alarms.min_good_share)
        self._aftermath = Aftermath(alarms)
        self.progress = [Progress(numbered("progress", source)) for source in range(len(layouts))]
        self._digests = [Digest() for _ in layouts]
        self._evidence = EvidenceKeeper(self.intakes, detectors, kept=evidence)
        self._pause_s = [0.0] * len(layouts)
        self._dormant: dict[str, SavedState] = {}
        """What components that are switched off had learned."""

    def feed(self, block: Block, source: int = 0) -> list[Output]:
        """``cut`` and ``apply`` in one go."""
        return [output for step in measured(self.cut(block, source)) for output in self.apply(step)]

    def cut(self, block: Block, source: int = 0) -> list[Step]:
        """The cheap work on raw samples. A ``Job`` among the steps may be applied late, or shed."""
        if source == 0:
            self._stamp.silent_s = 0.0
        if not block.late:
            self._pause_s[source] = block.pause_s
        return self.intakes[source].cut(block)

    def finish(self) -> list[Output]:
        """The sources have ended: judge and summarise what is left."""
        return [out for each in self.intakes for step in each.finish() for out in self.apply(step)]

    def apply(self, step: Step) -> list[Output]:
        """Take one step. A ``Job`` that has not been measured is measured here."""
        if isinstance(step, Job):
            step = step.measure()
        outputs = self._note_gap(step) if isinstance(step, Resumed) else []
        at = step.at
        self._stamp.time_s = at.time_s
        if _keeps_time(at):
            self._stamp.follow_data(at.elapsed_s)
        match step:
            case Measured():
                outputs += self._judge(step)
            case Checked():
                outputs += self._note_sensors(step)
            case Found():
                outputs += self._note_finding(at, step.detector, step.finding, step.frames)
            case Minute():
                self.progress[at.source].advance(step.reached)
                return [self._summary(at.source, step.levels)]
        # A frame's findings come before its check, which ends a wait that may have lasted a day.
        outputs += self._update() if isinstance(step, Found) else self._settle()
        if isinstance(step, Measured) and step.window is None:
            outputs.append(self._summary(at.source, Levels(step.detector.spec.duration_s)))
        return outputs

    def stale_after_s(self, source: int = 0) -> float:
        """How long this source may now be silent before it counts as stalled."""
        return self._settings.alarms.stale_after_s + self._pause_s[source]

    def idle(
        self, silent_s: float, time_s: float, reason: str | None = None, source: int = 0
    ) -> list[Output]:
        """No block has come for ``silent_s`` on the monotonic clock. Call it about every second."""
        stalled = silent_s >= self.stale_after_s(source)
        left = self.intakes[source].summarise() if silent_s >= _SUMMARISE_AFTER_S else []
        outputs = [output for step in left for output in self.apply(step)]
        if stalled:
            stored = self.progress[source].taken_of(-math.inf)
            usual = "the logger has sent nothing new" if stored else "the source has stalled"
            self._state.no_data[source] = f"no data: {reason or usual}"
        if source == 0 and (stalled or self._pause_s[0]):
            self._stamp.follow_silence(silent_s)
        elif self._state.message and source not in self._state.no_data:
            return outputs
        self._stamp.time_s = time_s
        return outputs + self._settle()

    def operate(self, command: Command, time_s: float) -> list[Output]:
        """Acknowledge, shelve, unshelve or reset an alarm. A refusal is a ``UserError``."""
        self._stamp.time_s = time_s
        alarm = self._alarms.operate(command)
        if alarm.event == "reset":
            checks = {each.checks.name: each.checks for each in self.intakes}
            if raiser := (checks | self._detectors).get(alarm.detector or ""):
                raiser.reset(alarm.type, self._alarms.subject(alarm))
                self._evidence.clear(raiser.name)
            if alarm.latches or alarm.type == "limit":
                self._state.forget(alarm.detector)
        return [alarm, *self._settle()]

    def command(
        self, name: str, action: str, argument: str, time_s: float
    ) -> tuple[list[Output], str]:
        """Pass a request to a detector. Returns its answer too; a refusal is a ``UserError``."""
        detector = self._detectors.get(name)
        if not isinstance(detector, Commandable):
            raise UserError(f"this gateway runs no {name}")
        before = detector.save()
        answer = detector.command(action, argument)
        if detector.save() != before:
            self._evidence.clear(name)
            self._state.forget(name)
        self._stamp.time_s = time_s
        return self._settle(), answer

    def fault(
        self,
        subject: str,
        explanation: str | None,
        time_s: float,
        severity: Severity = "warning",
        *,
        doubt: bool = False,
    ) -> list[Output]:
        """Raise the alarm ``system-<subject>``; with no explanation, let it clear.

        With ``doubt`` it stands, and the state is not healthy, until a person resets it.
        """
        if explanation is None:
            self._alarms.absent(None, "system", subject)
            return []
        self._stamp.time_s = time_s
        concern = Concern("system", severity, explanation, subject)
        alarms = self._alarms.present(None, concern, doubt=doubt)
        return [*alarms, *(self._settle() if doubt else ())]

    def structure(self, time_s: float) -> Structure:
        self._stamp.time_s = time_s
        return Structure(**self._stamp.envelope(), **self._settings.structure.published())

    def stop(self, why: str, time_s: float, *, lapsed: bool = False) -> list[Output]:
        """``finish``, and the state to leave behind. A replay that ran to its end is ``lapsed``."""
        outputs = self.finish()
        self._stamp.time_s = time_s
        return [*outputs, self._state.last(why, lapsed=lapsed)]

    def current(self) -> list[State | Alarm]:
        """The state, if one has been announced, and each alarm's latest message."""
        return [*filter(None, [self._state.message]), *self._alarms.current()]

    def adopt(self, stored: Sequence[Alarm]) -> None:
        """After ``restore``: the alarms that were published and still stand."""
        self._alarms.adopt(stored)
        running = {None, *self._detectors, *(each.checks.name for each in self.intakes)}
        for retired in {alarm.detector for alarm in self._alarms.active()} - running:
            self._alarms.only(retired or "", ())

    def snapshot(self) -> Waveform | None:
        """The newest raw samples of the first source that has any."""
        for intake in self.intakes:
            if block := intake.latest():
                return Waveform.of(block, intake.layout.channels)
        return None

    def _reading(self, name: str, time_s: float | None) -> float:
        for source, intake in enumerate(self.intakes):
            if name in intake.layout.slow_names and time_s is not None:
                return intake.readings.value_at(name, time_s)
            if name in intake.layout.slow_names and source not in self._state.no_data:
                return intake.readings.value(name, intake.timeline.elapsed_s(intake.timeline.count))
        return math.nan

    def _update(self) -> list[Output]:
        return [*self._alarms.tick(), *self._state.update()]

    def _settle(self) -> list[Output]:
        """``_update``, and the alarm for a state that has been unknown for too long."""
        outputs = self._update()
        state, blind_s = self._state.message, self._state.blind_s()
        if state is None or blind_s is None:
            self._alarms.absent(None, "system", None)
        elif blind_s >= (most_s := self._settings.alarms.blind_after_s):
            words = f"The condition has been unknown for over {most_s / 3600:.3g} h"
            concern = Concern("system", "major", f"{words}: {state.reason}")
            outputs += self._alarms.present(None, concern)
        return outputs

    def _note_gap(self, step: Resumed) -> list[Output]:
        """Say what a live gateway would have said during the gap."""
        stamp, state, at = self._stamp, self._state, step.at
        outputs: list[Output] = []
        if not _keeps_time(at):
            return outputs
        if step.gap_s >= self.stale_after_s() and not state.no_data.get(0):
            state.no_data[0] = "no data: a gap in the recording"
            stamp.time_s = at.time_s - step.gap_s + self.stale_after_s()
            stamp.follow_data(at.elapsed_s - step.gap_s)
            outputs = self._settle()
        if stamp.simulated:
            # Time that nobody recorded is not time that a gateway was blind.
            state.since_s += step.gap_s
        return outputs

    def _note_sensors(self, step: Checked) -> list[Output]:
        stamp, at, faults = self._stamp, step.at, step.faults
        name = self.intakes[at.source].checks.name
        if _keeps_time(at):
            stamp.stalled_s = max(stamp.stalled_s, stamp.now_s - at.elapsed_s)
        if not at.late:
            self._state.no_data.pop(at.source, None)
            self._alarms.only(name, faults)
        outputs: list[Output] = []
        if not faults:
            return outputs
        # An alarm counts until it clears, so checks that start afresh hide no dead sensor.
        faulty = {channel for _, channel in self._alarms.faulty()}
        if self._state.too_few_sensors(at.source, faulty | {str(f.channel) for f in faults}):
            faults = tuple(replace(fault, severity="major") for fault in faults)
        for fault in faults:
            for alarm in self._alarms.present(name, fault):
                outputs.append(alarm)
                if alarm.event == "raised" and step.frames:
                    outputs.append(self._evidence.of_frames(alarm, name, at.source, step.frames))
        return outputs

    def _judge(self, step: Measured) -> list[Output]:
        detector, name, at = step.detector, step.detector.name, step.at
        if detector is self._shadow:
            self._digests[at.source].add_shadow(detector.judge(step.measurement))
            return []
        checks = self.intakes[at.source].checks.name
        # The checks' doubts are in the window. Another detector's came after it was cut.
        others = {channel for by, channel in self._alarms.faulty() if by not in (name, checks)}
        if others and (misplaced := ", ".join(sorted(others & {*detector.spec.channels}))):
            reason = f"the {name} cannot judge while {misplaced} is faulty"
            finding = Finding("unknown", "unknown", reason, math.inf, declined=reason)
        else:
            if step.window:
                self._evidence.add_window(name, step.window)
            else:
                self._state.no_data.pop(at.source, None)
            with blaming(name):
                finding = detector.judge(step.measurement)
            self._evidence.add_finding(name, at.time_s, finding)
        outputs: list[Output] = []
        if self._assessments:
            outputs.append(
                Assessment(
                    **self._stamp.envelope(),
                    detector=name,
                    condition=finding.condition,
                    label=finding.label,
                    confidence=finding.confidence,
                    reason=finding.declined,
                )
            )
        if finding.modes:
            start_s = at.time_s - detector.spec.duration_s
            outputs += self._aftermath.hear(short_modes(finding.modes), start_s, at.time_s)
        return outputs + self._note_finding(at, detector, finding, None)

    def _alarm_clock_s(self, at: Moment) -> float:
        return at.elapsed_s + self._stamp.stalled_s if _keeps_time(at) else self._stamp.now_s

    def _note_finding(
        self, at: Moment, detector: Detector, finding: Finding, frames: Frames | None
    ) -> list[Output]:
        name, outputs = detector.name, list[Output]()
        self._digests[at.source].add(finding)
        if at.late:
            self._state.hear_late(name, finding)
        else:
            self._state.hear(name, finding, self._alarm_clock_s(at) + at.pause_s)
            self._alarms.only(name, finding.concerns)
        self._aftermath.note(finding, at.time_s)
        if view := finding.baseline:
            outputs.append(Baseline(**self._stamp.envelope(), **vars(view)))
        for concern in finding.concerns:
            modes = short_modes(concern.modes or finding.modes)
            details = {"modes": modes, "temperature_c": finding.temperature_c}
            for alarm in self._alarms.present(name, concern, **details):
                outputs.append(alarm)
                if alarm.event == "raised":
                    outputs += self._evidence.of_raised(alarm, detector, at.source, frames)
        return outputs + self._evidence.of_finding(name, at.source, finding)

    def _summary(self, source: int, levels: Levels) -> Summary:
        digest, self._digests[source] = self._digests[source], Digest()
        state = self._state.message
        return Summary(
            **self._stamp.envelope(),
            **vars(levels),
            **digest.fields(),
            source=source,
            condition=state.condition if state else "unknown",
        )

    def _components(self) -> list[Component]:
        parts: list[Component] = [self._stamp, self._alarms, self._state, self._aftermath]
        for source, intake in enumerate(self.intakes):
            parts += [DataClock(numbered("timeline", source), intake.timeline), intake.checks]
        return [*parts, *self.progress, *self._detectors.values()]

    def save(self) -> dict[str, SavedState]:
        """All that must outlive a restart: a checkpoint for each component."""
        saved = dict(self._dormant)
        for component in self._components():
            with blaming(component.name):
                saved[component.name] = component.save()
        return saved

    def restore(self, saved: Mapping[str, SavedState], downtime_s: float | None) -> dict[str, str]:
        """Go on from ``save``, before the first block. ``downtime_s`` is None if it is in doubt.

        Returns the components that could not be restored and start afresh, each with the reason.
        """
        components = self._components()
        failures = restore_each(components, saved)
        self._dormant = {name: saved[name] for name in saved.keys() - {c.name for c in components}}
        passed_s = max(0.0, downtime_s or 0.0)
        self._stamp.now_s += passed_s
        for intake in self.intakes:
            intake.timeline.skip(passed_s)
        if downtime_s is None or "clock" in failures:
            self._alarms.end_shelves()
        self.adopt(())
        return failures


def _keeps_time(at: Moment) -> bool:
    """Whether the alarms' clock can follow this data, as it cannot follow an hour's file."""
    return not (at.source or at.pause_s or at.late)


def _source_of(detector: Detector, layouts: Sequence[Layout]) -> int:
    """The source that has the detector's first channel, which must have the others too."""
    spec = detector.spec
    if isinstance(detector, WindowDetector):
        slow = [name for layout in layouts for name in layout.slow_names]
        positions(detector.spec.slow, slow, "temperature")
    for source, layout in enumerate(layouts):
        if spec.channels[:1] and spec.channels[0] in (*layout.names, *layout.slow_names):
            return source
    return 0

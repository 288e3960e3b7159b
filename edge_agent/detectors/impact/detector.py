"""The impact trigger as a detector: each strike is an alarm, and its waveform the evidence."""

import math

from edge_agent.checkpoints import SavedState
from edge_agent.detectors.contract import Concern, Finding, StreamSpec
from edge_agent.detectors.impact.settings import ImpactSettings
from edge_agent.detectors.impact.trigger import Impact, ImpactTrigger
from edge_agent.messages import SEVERITIES, AlarmType
from edge_agent.signals import CALIBRATION, Block, Layout


class ImpactDetector:
    """A ``StreamDetector`` that waits for no frame, and says nothing of health."""

    armed, vouches = True, False

    def __init__(self, name: str, layout: Layout, settings: ImpactSettings) -> None:
        self.name, self.spec = name, StreamSpec(layout.names, at_once=True, any_length=True)
        self._layout, self._settings, self._rate_hz = layout, settings, layout.sample_rate_hz
        self._trigger = ImpactTrigger(layout, self._rate_hz, settings)
        self._first: Impact | None = None
        """A strike whose waveform is still being kept."""
        self._was_reset = False

    def feed(self, block: Block) -> list[Finding]:
        impacts = []
        if abs(block.sample_rate_hz / self._rate_hz - 1) > CALIBRATION:
            impacts = self._trigger.finish()
            learned, self._rate_hz = self.save(), block.sample_rate_hz
            self._trigger = ImpactTrigger(self._layout, self._rate_hz, self._settings)
            self.restore(learned)
        impacts += self._trigger.feed(block) if block.samples.size else self._trigger.finish()
        return [self._finding(impact, block.sample_rate_hz) for impact in impacts]

    def _finding(self, impact: Impact, rate_hz: float) -> Finding:
        first, wave = self._first, impact.waveform
        concerns: tuple[Concern, ...] = (
            Concern("impact", impact.severity, impact.explanation, anew=first is None),
        )
        evidence = None
        if first is None:
            self._first, self._was_reset = impact, False
        elif self._was_reset and SEVERITIES.index(impact.severity) <= SEVERITIES.index(
            first.severity
        ):
            concerns = ()
        if wave:
            block = Block(wave.samples, wave.sample_rate_hz, wave.time_s - wave.duration_s)
            self._first, evidence = None, (impact.before, block)
        return Finding(
            "unknown",
            "unknown",
            impact.explanation,
            math.inf,
            concerns=concerns,
            ago_s=impact.onset_ago / rate_hz,
            noticed_ago_s=impact.noticed_ago / rate_hz,
            evidence=evidence,
        )

    def reset(self, alarm_type: AlarmType, channel: str | None) -> None:
        self._was_reset = True

    def save(self) -> SavedState:
        return self._trigger.save()

    def restore(self, state: SavedState) -> None:
        self._trigger.restore(state)

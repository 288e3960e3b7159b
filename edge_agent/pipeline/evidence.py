"""Gathers, for each alarm that is raised, the input that decided it."""

from collections import deque
from collections.abc import Iterable, Sequence

from edge_agent.detectors.contract import Detector, Finding, WindowDetector
from edge_agent.messages import Alarm
from edge_agent.pipeline.intake import Intake
from edge_agent.pipeline.steps import Frames
from edge_agent.pipeline.trail import Evidence, Trail
from edge_agent.signals import Window

# A day of the baseline's windows.
_HISTORY_LENGTH = 144


class EvidenceKeeper:
    """Holds each detector's latest windows and findings. Raw frames come with the steps."""

    def __init__(
        self, intakes: Sequence[Intake], detectors: Iterable[Detector], *, kept: bool
    ) -> None:
        self._intakes, self._layouts = intakes, [each.layout for each in intakes]
        self._trails = {each.name: Trail[Window](each.save, kept=kept) for each in detectors}
        self._history = {
            name: deque[tuple[float, Finding]](maxlen=_HISTORY_LENGTH) for name in self._trails
        }
        self._raised: dict[str, Alarm] = {}
        """Each detector's latest alarm, for evidence that comes later."""

    def add_window(self, name: str, window: Window) -> None:
        """Call before the detector judges it."""
        self._trails[name].add(window)

    def add_finding(self, name: str, time_s: float, finding: Finding) -> None:
        self._history[name].append((time_s, finding))

    def clear(self, name: str) -> None:
        """This detector's state has been changed from outside."""
        if name in self._trails:
            self._trails[name].clear()
        for intake in self._intakes:
            if name in intake.trails:
                intake.trails[name].clear()

    def of_raised(
        self, alarm: Alarm, detector: Detector, source: int, frames: Frames | None
    ) -> list[Evidence]:
        """Nothing yet, if the detector keeps its own."""
        name, layout = detector.name, self._layouts[source]
        self._raised[name] = alarm
        if not isinstance(detector, WindowDetector):
            return [self.of_frames(alarm, name, source, frames)] if frames else []
        before, windows = self._trails[name].take()
        channels = tuple(layout.channels[layout.names.index(n)] for n in detector.spec.channels)
        seen = layout.beside(self._layouts)
        return [Evidence(alarm, name, seen, channels, before, windows, (), (*self._history[name],))]

    def of_finding(self, name: str, source: int, finding: Finding) -> list[Evidence]:
        """What a detector has kept itself for its latest alarm, once that is whole."""
        if not (finding.evidence and (alarm := self._raised.pop(name, None))):
            return []
        before, block = finding.evidence
        return [self.of_frames(alarm, name, source, (before, (block,)))]

    def of_frames(self, alarm: Alarm, name: str, source: int, frames: Frames) -> Evidence:
        layout = self._layouts[source]
        if any(len(block.readings) > len(layout.slow) for block in frames[1]):
            layout = layout.beside(self._layouts)
        return Evidence(alarm, name, layout, layout.channels, frames[0], blocks=frames[1])

"""What passes from the pipeline's first half to its second."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from edge_agent.checkpoints import SavedState
from edge_agent.detectors.contract import Concern, Finding, StreamDetector, WindowDetector
from edge_agent.pipeline.summary import Levels
from edge_agent.signals import Block, Window

Frames = tuple[SavedState, tuple[Block, ...]]
"""The latest raw frames, and the state of whatever judged them before the first."""


class Moment(NamedTuple):
    """A point in one source's data."""

    time_s: float
    elapsed_s: float
    source: int = 0
    pause_s: float = 0.0
    """As its block says, and ``late`` too."""
    late: bool = False


@dataclass(frozen=True)
class Resumed:
    """Data starts, or goes on after a gap."""

    at: Moment
    gap_s: float


@dataclass(frozen=True)
class Checked:
    """The sensors' faults after one more frame."""

    at: Moment
    faults: tuple[Concern, ...] = ()
    frames: Frames | None = None


@dataclass(frozen=True)
class Found:
    """A stream detector's finding."""

    at: Moment
    detector: StreamDetector
    finding: Finding
    frames: Frames | None = None


@dataclass(frozen=True)
class Minute:
    at: Moment
    levels: Levels
    reached: dict[float, float]
    """How far the summaries now cover each stored recording, by its start."""


@dataclass(frozen=True)
class Measured:
    """A detector's measurement, ready to be judged. One read from a table has no window."""

    at: Moment
    detector: WindowDetector
    measurement: Any
    window: Window | None = None


@dataclass(frozen=True)
class Job:
    """A window that waits for a detector's heavy work, which may run on any thread."""

    at: Moment
    detector: WindowDetector
    window: Window

    def measure(self) -> Measured:
        return self.done(self.detector.measure(self.window))

    def done(self, measurement: Any) -> Measured:
        return Measured(self.at, self.detector, measurement, self.window)


Step = Resumed | Checked | Found | Minute | Measured | Job


def measured(steps: list[Step]) -> list[Step]:
    """The steps with their jobs done. One after another, they keep the model in the CPU's cache."""
    return [step.measure() if isinstance(step, Job) else step for step in steps]

"""What the pipeline asks of a detector, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from edge_agent.checkpoints import SavedState
from edge_agent.messages import AlarmType, Condition, ModeBand, ModeReading, Severity, ShapeChange
from edge_agent.signals import Block, Window, WindowSpec

WORSE_GROWTH = 1.5
"""A finding that has grown by half is a worse one, whatever its severity."""

Standing = Literal["learning", "healthy", "suspect", "unknown"]
"""A detector's view over all its input; ``suspect`` once evidence builds against health."""


@dataclass(frozen=True)
class BaselineView:
    """A baseline as a control room sees it."""

    modes: tuple[ModeBand, ...]
    temperature_range_c: tuple[float, float] | None
    smallest_change: float | None
    """The least loss of frequency that it detects, as a share of 1."""
    note: str
    """Why it is published: loaded, learned, or widened and to what."""


@dataclass(frozen=True)
class Concern:
    """Enough evidence for an alarm. A detector repeats it for as long as that holds.

    The pipeline keeps the alarm current with what is repeated. Its fields are the ``Alarm``'s.
    """

    type: AlarmType
    severity: Severity
    explanation: str
    channel: str | None = None
    """The alarm's subject, if the detector may raise several of one type."""
    label: str | None = None
    location: str | None = None
    confidence: float | None = None
    change: float | None = None
    change_per_day: float | None = None
    onset_ago_s: float | None = None
    """How long before the finding the change most likely began."""
    passed: bool = False
    shapes: tuple[ShapeChange, ...] = ()
    modes: tuple[ModeReading, ...] = ()
    """In place of the window's own, where the alarm rests on several windows."""
    magnitude: float | None = None
    """How bad it is, where ``change`` does not say. Growth by ``WORSE_GROWTH`` calls again."""
    anew: bool = False
    """A new event, such as one more strike: an alarm of its own beside any that is still open."""


@dataclass(frozen=True)
class Finding:
    """A detector's word on its latest input, and where its evidence stands afterwards."""

    condition: Condition
    """This window alone."""
    standing: Standing
    reason: str
    """Why the standing is what it is, for an operator."""
    valid_for_s: float
    """How long the standing holds if no further window comes."""
    label: str | None = None
    confidence: float | None = None
    declined: str | None = None
    """Why this window was not judged."""
    concerns: tuple[Concern, ...] = ()
    """All that hold now. An alarm that does not latch clears once its concern is left out."""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    modes: tuple[ModeReading, ...] = ()
    temperature_c: float | None = None
    baseline: BaselineView | None = None
    """Set on the first finding of an armed baseline, and whenever it has changed."""
    ago_s: float = 0.0
    """How long before the end of a stream's block this became true."""
    noticed_ago_s: float = 0.0
    """How long before that end the detector could tell, if its spec says ``any_length``."""
    evidence: tuple[SavedState, Block] | None = None
    """From a detector that keeps its own: its state before its latest alarm, and the samples."""


@dataclass(frozen=True)
class StreamSpec:
    """The raw blocks that a detector reads: those of the source that has its channels."""

    channels: tuple[str, ...]
    """Sampled or slow. Each block holds all channels of the first one's source, in their order.

    If any is of another source, frames follow ``Layout.beside`` and hold its latest reading.
    """
    at_once: bool = False
    """Take samples as they arrive, unchecked, and keep one's own evidence.

    Otherwise they come in frames of up to ten seconds, with NaN for a sensor that is in doubt.
    """
    any_length: bool = False
    """With ``at_once``: a replay may give minutes in one block, where others get ten seconds."""


class _Detector(Protocol):
    @property
    def name(self) -> str:
        """Names its checkpoint, its alarms' ``detector`` and its evidence."""

    @property
    def vouches(self) -> bool:
        """Whether its word can make the state ``healthy``. Any detector can take that away."""

    @property
    def armed(self) -> bool:
        """False while it is learning."""

    def reset(self, alarm_type: AlarmType, channel: str | None) -> None:
        """A person has reset one of its alarms. That evidence starts afresh; learning stays."""

    def save(self) -> SavedState:
        """All that its findings depend on, as a ``Checkpoint`` dumps it. It must be cheap."""

    def restore(self, state: SavedState) -> None:
        """Take up a saved state. If that raises, the detector must be as it was."""


@runtime_checkable
class WindowDetector(_Detector, Protocol):
    """Judges windows in two steps, so that the heavy one can run on other threads."""

    @property
    def spec(self) -> WindowSpec: ...

    def measure(self, window: Window) -> Any:
        """The heavy work. Depends on the window alone, and may run on several threads at once."""

    def judge(self, measurement: Any) -> Finding:
        """Add what ``measure`` returned to the evidence. Called in window order, on one thread."""


class StreamDetector(_Detector, Protocol):
    """Does light work on every sample or reading, in order, on the pipeline's thread."""

    @property
    def spec(self) -> StreamSpec: ...

    def feed(self, block: Block) -> list[Finding]:
        """A block with ``gap_s`` follows a break. An empty one says that the data has ended."""


Detector = WindowDetector | StreamDetector


def numbered(name: str, source: int) -> str:
    """The name of a component of which each source has its own: ``sensors``, ``sensors-2``."""
    return f"{name}-{source + 1}" if source else name


@runtime_checkable
class Commandable(Protocol):
    """A detector that takes requests of its own, such as to export what it has learned."""

    def command(self, action: str, argument: str) -> str:
        """Returns the answer. A refusal is a ``UserError`` and changes nothing."""

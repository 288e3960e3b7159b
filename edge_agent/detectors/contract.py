"""What the pipeline asks of a detector, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict

from edge_agent.signals import Mask, Window, WindowSpec

Condition = Literal["learning", "healthy", "damaged", "unknown"]
Severity = Literal["warning", "major", "critical"]
Standing = Literal["learning", "healthy", "suspect", "unknown"]
"""A detector's view over all its windows; ``suspect`` once evidence builds against health."""
SavedState = dict[str, Any]
"""Strict JSON that shares nothing mutable with the object it was saved from."""


class Published(BaseModel):
    """A value that travels in messages. Readers ignore fields that a later release adds."""

    model_config = ConfigDict(
        frozen=True,
        ser_json_inf_nan="null",
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_serialization_defaults_required=True,
        defer_build=True,
    )


class ModeReading(Published):
    """One mode in one window."""

    track: int | None = None
    """The baseline's mode that it was matched to, counted from 0."""
    frequency_hz: float
    damping_ratio: float | None = None
    expected_hz: float | None = None
    """What the baseline expects at this temperature."""


class ModeBand(Published):
    """One learned mode, sampled for drawing. With no thermometer each list has one entry."""

    track: int
    temperature_c: list[float | None]
    expected_hz: list[float]
    low_hz: list[float]
    high_hz: list[float]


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
    """Enough evidence for an alarm. A detector repeats it for as long as that holds."""

    type: Literal["damage", "anomaly"]
    severity: Severity
    explanation: str
    label: str | None = None
    location: str | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class Finding:
    """A detector's word on one window, and where its evidence stands afterwards."""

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
    concern: Concern | None = None
    probabilities: Mapping[str, float] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    modes: tuple[ModeReading, ...] = ()
    temperature_c: float | None = None
    baseline: BaselineView | None = None
    """Set on the first finding of an armed baseline, and whenever it has changed."""


class Detector(Protocol):
    """Judges windows in two steps, so that the heavy one can run on other threads."""

    @property
    def name(self) -> str:
        """``classifier`` or ``baseline``."""

    @property
    def spec(self) -> WindowSpec: ...

    @property
    def armed(self) -> bool:
        """False while it is learning."""

    def measure(self, window: Window) -> Any:
        """The heavy work. Depends on the window alone, and may run on several threads at once."""

    def judge(self, measurement: Any) -> Finding:
        """Add what ``measure`` returned to the evidence. Called in window order, on one thread."""

    def reset(self) -> None:
        """A person has reset the alarm: evidence starts afresh. What was learned stays."""

    def save(self) -> SavedState:
        """All that ``judge`` depends on. Called before every window, so it must be cheap."""

    def restore(self, state: SavedState) -> None:
        """Take up a saved state, unless it belongs to another model or baseline."""


@dataclass(frozen=True)
class SensorFault:
    """A confirmed fault of one accelerometer or thermometer."""

    channel: str
    fault: str
    explanation: str


@dataclass(frozen=True)
class SensorReport:
    """The sensors' health after one frame of raw samples."""

    usable: Mask
    """(channels,) False from the first doubt on, before a fault is confirmed."""
    usable_temperatures: Mask
    faults: tuple[SensorFault, ...]
    """Every fault that stands now; at most one a channel."""


@dataclass(frozen=True)
class Impact:
    """An impact or earthquake, reported twice: at once, and again when its waveform is whole."""

    time_s: float
    peak_g: float
    severity: Severity
    explanation: str
    waveform: Window | None = None
    """Every channel's raw samples before and after it; None in the first report."""

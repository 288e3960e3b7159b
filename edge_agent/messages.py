"""Every message that a gateway publishes or accepts, and the topics they travel on."""

import base64
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal, Self, get_args
from urllib.parse import quote

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from edge_agent.errors import UserError
from edge_agent.schemas import describe_fields
from edge_agent.signals import Block, Channel, Samples

Condition = Literal["learning", "healthy", "damaged", "unknown"]
Severity = Literal["warning", "major", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""From the least to the worst."""
AlarmType = Literal["damage", "anomaly", "impact", "limit", "sensor", "system"]
LATCHING = frozenset({"damage", "anomaly", "impact"})
AlarmEvent = Literal[
    "raised", "escalated", "updated", "acknowledged", "shelved", "unshelved", "cleared", "reset"
]
Action = Literal["acknowledge", "shelve", "unshelve", "reset", "snapshot", "evidence", "resend"]

_TOPIC_SYNTAX = re.compile(r"[/+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff]")


def utc(time_s: float) -> datetime:
    """UTC seconds as a message's time, to the millisecond."""
    try:
        return datetime.fromtimestamp(round(time_s, 3), UTC)
    except (ValueError, OverflowError) as error:
        raise UserError(
            "the data's time is outside the years 1 to 9999; check its clock"
        ) from error


def topic_level(text: str) -> str:
    """Percent-encode what MQTT would read as syntax, so that a name stays one level."""
    return _TOPIC_SYNTAX.sub(lambda match: quote(match[0], safe=""), text)


def topic_prefix(root: str, site: str, gateway: str) -> str:
    return f"{root}/{topic_level(site)}/{topic_level(gateway)}"


class Published(BaseModel):
    """A value that travels in messages. Readers ignore fields that a later release adds."""

    model_config = ConfigDict(
        frozen=True,
        ser_json_inf_nan="null",
        json_schema_extra=describe_fields,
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
    shape: dict[str, float] = Field(default_factory=dict)
    """By channel, with the largest at 1. Empty if it was learned from frequencies alone."""


class ShapeChange(Published):
    """One mode's shape by channel, as it was learned and as it has been since an alarm's onset."""

    track: int
    before: dict[str, float]
    after: dict[str, float]


class Message(Published):
    """What every payload holds."""

    retained: ClassVar[bool] = False

    schema_version: Literal[1] = Field(default=1, alias="schema")
    kind: str
    site: str
    gateway: str
    time: AwareDatetime
    """When it was measured, in UTC. A label only: order by ``seq``."""
    simulated: bool
    """True unless it comes from live sensors."""

    @property
    def subtopic(self) -> str:
        return self.kind

    def topic(self, root: str) -> str:
        return f"{topic_prefix(root, self.site, self.gateway)}/{self.subtopic}"


class Durable(Message):
    """A message that is stored until the broker has it. It may arrive twice or out of order."""

    stream: str = ""
    """A random name made with the gateway's database."""
    seq: int = 0
    """Up by one within a stream, across restarts."""
    id: str = ""
    """``stream:seq``; duplicates share it."""

    def numbered(self, stream: str, seq: int) -> Self:
        return self.model_copy(update={"stream": stream, "seq": seq, "id": f"{stream}:{seq}"})


class State(Durable):
    """The bridge's condition. Sent on each change, and again every 60 s under the same id."""

    retained = True

    kind: Literal["state"] = "state"
    condition: Condition
    label: str | None = None
    reason: str
    since: AwareDatetime
    degraded: list[str] = Field(default_factory=list)
    """Channels with a sensor fault."""
    valid_for_s: float
    """Counted from receipt. After that, treat the condition as unknown."""

    def silenced(self, reason: str, time_s: float) -> Self:
        """This state for when nothing is being judged. Damage stands; all else is unknown."""
        update: dict[str, object] = {"time": utc(time_s)}
        if self.condition != "damaged":
            since = self.since if self.condition == "unknown" else update["time"]
            update |= {"condition": "unknown", "label": None, "reason": reason, "since": since}
        return self.model_copy(update=update)


class Alarm(Durable):
    """One alarm as it stands after ``event``. An episode's messages are its audit trail."""

    retained = True

    kind: Literal["alarm"] = "alarm"
    type: AlarmType
    channel: str | None = None
    """The alarm's subject: a sensor, a part of the gateway, or what tells it from another."""
    detector: str | None = None
    """What raised it, which is all that a reset reaches. None for the gateway's own trouble."""
    episode: str
    """The same from raising to clearing or reset; also names the alarm's evidence."""
    event: AlarmEvent
    active: bool
    acknowledged: bool = False
    shelved: bool = False
    shelved_until: AwareDatetime | None = None
    severity: Severity
    """What the structure or the sensor did. It never rises with time."""
    unanswered_s: float = 0.0
    """How long it had called for attention with no acknowledgement, at this message."""
    explanation: str
    since: AwareDatetime
    by: str | None = None
    """Who caused this event, if a person did."""
    note: str | None = None
    label: str | None = None
    """The damage class, or the sensor's fault."""
    location: str | None = None
    confidence: float | None = None
    change: float | None = None
    """The size of an anomaly as a share of the expected value: -0.02 is a loss of 2 %."""
    change_per_day: float | None = None
    onset: AwareDatetime | None = None
    """When the change most likely began, which is before ``since``."""
    passed: bool = False
    """The change has gone away again. The alarm still needs a reset."""
    doubt: bool = False
    """A system alarm that holds the state at unknown until a reset, as an alarm may be lost."""
    response: str | None = None
    """The owner's words on what to do at this severity."""
    shapes: list[ShapeChange] = Field(default_factory=list)
    temperature_c: float | None = None
    modes: list[ModeReading] = Field(default_factory=list)
    """Observed against expected. After an impact, ``expected_hz`` is the frequency before it."""

    @property
    def raised_by(self) -> str | None:
        """Its ``detector``. An alarm stored in version 1 names none, but its type tells."""
        anomaly = "baseline" if self.modes else "classifier"
        by_type = {
            "damage": "classifier",
            "anomaly": anomaly,
            "impact": "impact",
            "sensor": "sensors",
        }
        return self.detector or by_type.get(self.type)

    @property
    def latches(self) -> bool:
        """Whether only a person's reset ends it."""
        critical_limit = self.type == "limit" and self.severity == "critical"
        return critical_limit or self.type in LATCHING or self.doubt

    @property
    def name(self) -> str:
        """``<type>[-<channel>]``, by which commands refer to it."""
        return alarm_name(self.type, self.channel)

    @property
    def subtopic(self) -> str:
        return f"alarm/{topic_level(self.name)}"


def alarm_name(alarm_type: AlarmType, channel: str | None) -> str:
    return alarm_type if channel is None else f"{alarm_type}-{channel}"


class SlowSummary(Published):
    """One slow channel's readings in a summary's time."""

    quantity: str
    unit: str
    count: int
    mean: float
    min: float
    max: float


class Summary(Durable):
    """One minute of one source's data."""

    kind: Literal["summary"] = "summary"
    source: int = 0
    """Which of the gateway's sources it is of, counted from 0."""
    duration_s: float
    """The data that it covers, ending at ``time``."""
    condition: Condition
    rms: dict[str, float | None] = Field(default_factory=dict)
    peak: dict[str, float | None] = Field(default_factory=dict)
    temperatures_c: dict[str, float | None] = Field(default_factory=dict)
    """Each thermometer's latest reading at ``time``; null if it is stale or in doubt."""
    readings: dict[str, SlowSummary] = Field(default_factory=dict)
    """Each slow channel that was read in this time. Thermometers are in ``temperatures_c``."""
    temperature_c: float | None = None
    """The temperature that ``modes`` were judged at."""
    modes: list[ModeReading] = Field(default_factory=list)
    """Empty unless a modal window ended in this minute."""
    probabilities: dict[str, float] = Field(default_factory=dict)
    """The mean over the minute's judged windows."""
    scores: dict[str, float] = Field(default_factory=dict)


class Baseline(Durable):
    """The learned modes and their bands against temperature."""

    retained = True

    kind: Literal["baseline"] = "baseline"
    modes: list[ModeBand]
    temperature_range_c: tuple[float, float] | None = None
    smallest_change: float | None = None
    note: str


class Place(Published):
    """Where one channel's sensor sits, and what is on its label."""

    x_m: float | None = None
    y_m: float | None = None
    direction: str = "vertical"
    zone: str | None = None
    serial: str | None = None
    calibrated: str | None = None


class Structure(Durable):
    """The supports and the sensors' places. Spans are numbered from the first support."""

    retained = True

    kind: Literal["structure"] = "structure"
    supports_m: list[float] = Field(default_factory=list)
    sensors: dict[str, Place] = Field(default_factory=dict)
    response: dict[Severity, str] = Field(default_factory=dict)


class Change(Durable):
    """A start, a stop, or a change of what the gateway judges with."""

    kind: Literal["change"] = "change"
    what: Literal["started", "stopped", "settings", "model", "baseline"]
    detail: str
    by: str | None = None
    hashes: dict[str, str] = Field(default_factory=dict)
    """SHA-256 of the ``model``, ``baseline`` and ``settings`` in force afterwards."""


class Assessment(Message):
    """One detector's finding on one window."""

    kind: Literal["assessment"] = "assessment"
    detector: str
    condition: Condition
    label: str | None = None
    confidence: float | None = None
    reason: str | None = None
    """Why the window was not judged."""


class Status(Message):
    """The gateway's own health. Its last will is this message with ``online`` false."""

    retained = True

    kind: Literal["status"] = "status"
    online: bool
    version: str
    data_age_s: float | None = None
    stream: str | None = None
    last_seq: int = 0
    backlog: int = 0
    backlog_age_s: float | None = None
    losses: dict[str, int] = Field(default_factory=dict)
    """Counts by cause, such as gaps, shed windows and dropped or refused messages."""
    dropped: list[tuple[int, int]] = Field(default_factory=list)
    """First and last ``seq`` of ranges that will never be sent."""
    clock: Literal["synchronised", "unsynchronised", "unknown"] = "unknown"
    model: str | None = None
    accelerator: str | None = None
    max_shelve_s: float | None = None


class Reply(Message):
    """A command's outcome, and any data that it asked for."""

    kind: Literal["reply"] = "reply"
    id: str
    """The command's id."""
    ok: bool
    detail: str
    media_type: Literal["application/json", "application/zip"] | None = None
    part: int = 1
    parts: int = 1
    data: str | None = None
    """Base64. Decode each part and join them in order: a ``Waveform``, or an evidence file."""


AnyMessage = Annotated[
    State | Alarm | Summary | Baseline | Structure | Change | Assessment | Status | Reply,
    Field(discriminator="kind"),
]


class Command(Published):
    """An operator's request to one gateway."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: str = Field(min_length=1, max_length=100)
    """Unique to this request; a repeat is not carried out again."""
    action: Action
    by: str = Field(min_length=1, max_length=100)
    note: str = Field(default="", max_length=2000)
    expires: AwareDatetime
    alarm: str | None = Field(default=None, max_length=300)
    """The alarm's name, ``<type>[-<channel>]``."""
    episode: str | None = Field(default=None, max_length=300)
    """Refuse unless the alarm is still in this episode; for ``evidence``, which one to send."""
    duration_s: float | None = Field(default=None, gt=0)
    """For ``shelve``."""
    whole: bool = False
    """For ``evidence``: the whole file instead of its last waveform."""
    first_seq: int | None = Field(default=None, ge=1, lt=2**63)
    """For ``resend``."""
    last_seq: int | None = Field(default=None, ge=1, lt=2**63)


class Waveform(Published):
    """The data of a reply to ``snapshot`` or ``evidence``."""

    time: AwareDatetime
    """Of its end."""
    sample_rate_hz: float = Field(gt=0)
    channels: list[str] = Field(min_length=1)
    units: list[str]
    samples: str
    """Base64 of little-endian float32, channel after channel."""

    @staticmethod
    def pack(samples: Samples) -> str:
        return base64.b64encode(samples.astype("<f4").tobytes()).decode()

    @classmethod
    def of(cls, block: Block, channels: Sequence[Channel]) -> Self:
        return cls(
            time=utc(block.time_s + block.duration_s),
            sample_rate_hz=block.sample_rate_hz,
            channels=[channel.name for channel in channels],
            units=[channel.unit for channel in channels],
            samples=cls.pack(block.samples),
        )

    def array(self) -> Samples:
        return np.frombuffer(base64.b64decode(self.samples), "<f4").reshape(len(self.channels), -1)

"""One gateway as its messages show it, and how far that may be believed."""

import secrets
from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel, Field

from edge_agent.control_room.intake import MAX_NAME, MAX_SEQ
from edge_agent.control_room.readings import Readings
from edge_agent.control_room.stream import MAX_GAPS, QUIET_S, Stream, identity
from edge_agent.messages import (
    SEVERITIES,
    Alarm,
    AlarmType,
    Durable,
    Message,
    State,
    Status,
    Summary,
    topic_prefix,
)
from edge_agent.ranges import Ranges
from edge_agent.reports.episodes import overruling
from edge_agent.reports.wording import OWN_STREAM

SIMULATED_ROOT = "shm-sim"
MAX_STREAMS = 20
LONGEST_VALID_S = 3600
FIRST_STATE_S = 180
"""How long a gateway that has never sent a state has for it: three of its repeats."""
BACKLOG = 10
"""A summary this many messages behind the gateway's newest is history, and no current reading."""
ECHO_S = 2.0
"""A second copy of a state this soon is the broker's doing, and not the gateway's repeat."""
Shown = Literal["damaged", "offline", "stale", "unknown", "unconfirmed", "learning", "healthy"]
WORST_FIRST: tuple[Shown, ...] = get_args(Shown)
_TYPES = get_args(AlarmType)


class ShownCondition(NamedTuple):
    """What the console and every output say of a bridge."""

    shown: Shown
    reason: str
    since_s: float | None
    silent: Shown | None = None
    """For a damaged bridge: offline, stale or unconfirmed, if it is that too."""

    @property
    def link(self) -> Shown | Literal["live"]:
        """Live, or else offline, stale or unconfirmed."""
        silent = self.shown in ("offline", "stale", "unconfirmed")
        return self.silent or (self.shown if silent else "live")


def gateway_key(root: str, message: Message) -> str:
    """Simulated data under a live root still belongs to another gateway than the live one."""
    prefix = topic_prefix(root, message.site, message.gateway)
    return f"{prefix}#simulated" if message.simulated and root != SIMULATED_ROOT else prefix


class Gateway(BaseModel):
    """Saved whole, but for what rests on the monotonic clock."""

    key: str
    root: str
    site: str
    name: str
    simulated: bool
    status: Status | None = None
    streams: dict[str, Stream] = Field(default_factory=dict)
    current: str = ""
    heard_s: float | None = None
    """UTC seconds of the last live message. A label only."""
    silent_since_s: float | None = None
    """When it was first found offline or stale, by the fleet's steady clock."""
    shelf_ends_s: dict[str, float] = Field(default_factory=dict)
    """By an open alarm's ``identity``, on the same clock."""
    worsened: dict[str, int] = Field(default_factory=dict)
    """By the same: the ``seq`` of its last worse finding, which a later message may have hidden."""
    readings: Readings = Field(default_factory=Readings, exclude=True)
    valid_until_s: float | None = Field(default=None, exclude=True)
    """None until the state has come live over the present connection."""
    doubted_s: float = Field(default=0.0, exclude=True)
    """When a state last arrived that could not be taken for live."""
    reachable: bool = Field(default=False, exclude=True)
    revision: int = Field(default=0, exclude=True)
    """Counts changes to what is charted."""

    model_config = {"arbitrary_types_allowed": True}

    @property
    def stream(self) -> Stream:
        return self.streams.get(self.current) or Stream()

    @property
    def prefix(self) -> str:
        return topic_prefix(self.root, self.site, self.name)

    def take_status(self, status: Status, live: bool, now_s: float) -> None:
        self.status = status.model_copy(update={"dropped": status.dropped[-MAX_GAPS:]})
        self.reachable = status.online and (live or self.reachable)
        if not status.online:
            self.valid_until_s = None
        elif status.stream and status.stream != OWN_STREAM and len(status.stream) <= MAX_NAME:
            if live or status.stream not in self.streams:
                self._follow(status.stream)
            if status.last_seq > self.stream.seen.highest:
                self.stream.asking.quiet_at_s = now_s + QUIET_S

    def take(self, message: Durable, live: bool, now_s: float) -> bool:
        """Whether the message is new."""
        known = self.streams.get(message.stream)
        first_state = isinstance(message, State) and (known is None or known.state is None)
        asked = message.seq in self.stream.asking.asked
        # A gateway names its stream when it connects, and an earlier stream's backlog may follow.
        status = self.status if self.reachable else None
        backlog = status and status.stream == self.current and message.seq <= status.last_seq
        # A retained alarm may be left over from a database that the gateway no longer has.
        follows = first_state or (known is None and (live or not self.current))
        if follows and not (asked or backlog):
            self._follow(message.stream)
        stream = self._stream(message.stream)
        new = stream.take(message, now_s)
        if asked and message.stream != self.current:
            for first, last in stream.seen:
                self.stream.elsewhere.add(first, min(last, message.seq))
        if isinstance(message, Alarm):
            self._keep_one_copy(message)
            if message.event == "escalated" and message.stream == self.current:
                key = identity(message)
                self.worsened[key] = max(message.seq, self.worsened.get(key, 0))
        self.reachable |= live and (self.status is None or self.status.online)
        # A state that was asked for is history: a newer one may be in the same gap.
        resent = asked and (new or now_s < self.doubted_s + ECHO_S)
        if isinstance(message, Summary) and message is self.stream.summary and not resent:
            self._take_readings(message, now_s)
        if isinstance(message, State) and message.stream == self.current:
            newest = stream.state is not None and message.seq == stream.state.seq
            if newest and live and not resent:
                self.valid_until_s = now_s + _valid_s(message)
            elif newest and new:
                self.valid_until_s, self.doubted_s = None, now_s
        return new

    def _take_readings(self, summary: Summary, now_s: float) -> None:
        last_seq = self.status.last_seq if self.status and self.status.stream == self.current else 0
        if summary.seq > last_seq - BACKLOG:
            self.readings.take(summary, now_s)

    def rewind(self, message: Durable) -> str | None:
        """If the gateway's numbering has gone back, set aside what it forgot under a new name."""
        stream = self.streams.get(message.stream)
        if stream is None or not stream.reuses_a_number(message):
            return None
        name = f"{message.stream}~{secrets.token_hex(3)}"
        lost = stream.split(message.seq).alarms
        self._stream(name).alarms = {
            key: alarm.model_copy(update={"stream": name}) for key, alarm in lost.items()
        }
        self.valid_until_s, self.worsened = None, {}
        return name

    def _keep_one_copy(self, alarm: Alarm) -> None:
        """A gateway that takes a new stream issues its open alarms again under it."""
        copies = [copy for each in self.streams.values() if (copy := each.copy_of(alarm))]
        copies.sort(key=lambda copy: (copy.stream == self.current, not copy.active, copy.seq))
        for copy in copies[:-1]:
            self.streams[copy.stream].drop(copy)

    def take_own(self, alarm: Alarm) -> Alarm:
        """Number and hold an alarm that the console raises."""
        stream = self._stream(OWN_STREAM)
        alarm = alarm.numbered(OWN_STREAM, stream.seen.highest + 1)
        stream.take(alarm, 0)
        return alarm

    def _follow(self, name: str) -> None:
        if name != self.current:
            self.current, self.valid_until_s, self.worsened = name, None, {}
            self._stream(name)

    def _stream(self, name: str) -> Stream:
        if name not in self.streams:
            if len(self.streams) >= MAX_STREAMS:
                needed = {alarm.stream for alarm in self.open_alarms()}
                earlier = [each for each in self.streams if each != self.current]
                del self.streams[min(earlier, key=needed.__contains__)]
            self.streams[name] = Stream()
        return self.streams[name]

    def next_request(self, now_s: float) -> tuple[int, int] | None:
        """The range to ask this gateway to resend now, if any."""
        return self.stream.next_request(*self._issued(), now_s) if self.reachable else None

    def lacking(self) -> int:
        """How many messages are still to come."""
        return sum(last - first + 1 for first, last in self.stream.gaps(*self._issued()))

    def may_have_ended(self, alarm: Alarm) -> bool:
        """Whether it came from the gateway's history, and later messages are still to come."""
        return (
            alarm.stream != OWN_STREAM
            and alarm.seq in self.stream.asking.asked
            and any(last > alarm.seq for _, last in self.stream.gaps(*self._issued()))
        )

    def _issued(self) -> tuple[int, Ranges]:
        if self.status is None or self.status.stream != self.current:
            return 0, Ranges()
        return min(self.status.last_seq, MAX_SEQ), Ranges(self.status.dropped)

    def open_alarms(self) -> list[Alarm]:
        """Worst first. One that only a person may reset outlives the gateway's database."""
        alarms = [
            alarm
            for name, stream in self.streams.items()
            for alarm in stream.episodes()
            if alarm.active and (name in (self.current, OWN_STREAM) or alarm.latches)
        ]
        return sorted(alarms, key=_urgency)

    def knows(self, alarm: Alarm) -> bool:
        """Whether the gateway holds this episode, and so can take a command for it."""
        latest = self.stream.alarms.get(alarm.name)
        return latest is not None and (latest.stream, latest.episode) == (
            alarm.stream,
            alarm.episode,
        )

    def condition(self, linked_s: float | None, now_s: float) -> ShownCondition:
        """``linked_s`` is when the console got its broker; None while it has none."""
        state = self.stream.state
        silent = self._silence(state, linked_s, now_s)
        if worse := overruling(state.condition if state else "unknown", self.open_alarms()):
            said = ShownCondition(worse[0], worse[1].explanation, worse[1].since.timestamp())
        elif state:
            said = ShownCondition(state.condition, state.reason, state.since.timestamp())
        else:
            assert silent is not None
            return silent
        if silent and said.shown == "damaged":
            return said._replace(silent=silent.shown)
        return silent or said

    def _silence(
        self, state: State | None, linked_s: float | None, now_s: float
    ) -> ShownCondition | None:
        if linked_s is None:
            return ShownCondition(
                "unconfirmed", "The console has no connection to the broker.", None
            )
        if self.status and not self.status.online:
            return ShownCondition(
                "offline", "The gateway is not connected to the broker.", self.heard_s
            )
        if state is None:
            overdue = now_s >= max(linked_s, self.doubted_s) + FIRST_STATE_S
            shown: Shown = "stale" if overdue else "unconfirmed"
            return ShownCondition(shown, "The gateway has not sent its state yet.", None)
        until_s = self.valid_until_s
        if until_s is None and now_s < max(linked_s, self.doubted_s) + _valid_s(state):
            return ShownCondition(
                "unconfirmed", "Waiting for the gateway to repeat its state.", None
            )
        if until_s is None or now_s >= until_s:
            return ShownCondition(
                "stale", "The gateway has stopped repeating its state.", self.heard_s
            )
        return None


def _valid_s(state: State) -> float:
    return min(state.valid_for_s, LONGEST_VALID_S)


def _urgency(alarm: Alarm) -> tuple[int, int, bool]:
    """Damage first and the gateway's own faults last; then by severity."""
    answered = alarm.acknowledged or alarm.shelved
    return _TYPES.index(alarm.type), -SEVERITIES.index(alarm.severity), answered

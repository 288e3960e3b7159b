"""What the console holds of one numbering of a gateway's messages, and what it still lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

from edge_agent.control_room.intake import RefusedError
from edge_agent.messages import SEVERITIES, Alarm, Baseline, Durable, State, Structure, Summary
from edge_agent.ranges import Ranges

BACKFILL = 10_000
"""How far before the first message heard it asks: about a week, or 5 MB of a mobile link."""
CHUNK = 200
MAX_GAPS = 1000
MAX_ALARMS = 600
KEPT_ENDED = 20
"""Ended episodes that are remembered, in case their earlier messages are still on the way."""
QUIET_S = 2.0
"""A gap that is still filling, or has only just opened, is not asked for."""
FIRST_RETRY_S, LAST_RETRY_S = 20.0, 6 * 3600.0

_SavedRanges = Annotated[Ranges, PlainValidator(Ranges), PlainSerializer(list)]


def identity(alarm: Alarm) -> str:
    """Names an episode among those of its gateway, whichever stream carries it."""
    return f"{alarm.name} {alarm.episode}"


def is_fault(alarm: Alarm) -> bool:
    """Whether it is about the monitoring, and not about the bridge."""
    return alarm.type in ("sensor", "system")


def supersedes(alarm: Alarm, held: Alarm | None) -> bool:
    """Of two messages of one episode. The one that ended it outranks a late acknowledgement."""
    if held is None:
        return True
    if alarm.active or held.active:
        return alarm.seq > held.seq
    endings = ("reset", "cleared")
    return (alarm.event in endings, alarm.seq) > (held.event in endings, held.seq)


@dataclass
class Asking:
    """Requests to resend. Times are monotonic, so none of this outlives the process."""

    asked: Ranges = field(default_factory=Ranges)
    quiet_at_s: float = 0.0
    retry_at_s: float = 0.0
    patience_s: float = FIRST_RETRY_S


class Stream(BaseModel):
    """The newest message of each topic, by ``seq``."""

    seen: _SavedRanges = Field(default_factory=Ranges)
    elsewhere: _SavedRanges = Field(default_factory=Ranges)
    """Numbers that the gateway issued under an earlier stream, and that never come in this one."""
    floor: int | None = None
    """The lowest ``seq`` worth asking for."""
    latest_s: float | None = None
    """The latest ``time`` of any message."""
    state: State | None = None
    baseline: Baseline | None = None
    structure: Structure | None = None
    summary: Summary | None = None
    modal: Summary | None = None
    """The newest summary that has modes."""
    alarms: dict[str, Alarm] = Field(default_factory=dict)
    """The latest episode of each name."""
    replaced: dict[str, Alarm] = Field(default_factory=dict)
    """Earlier episodes that latch, by ``identity``. Each is open until its own reset."""
    asking: Asking = Field(default_factory=Asking, exclude=True)

    model_config = {"arbitrary_types_allowed": True}

    def take(self, message: Durable, now_s: float) -> bool:
        """Whether the message is new."""
        self._keep_newest(message)
        seq = message.seq
        if seq in self.seen:
            return False
        if self.floor is None:
            self.floor = max(1, seq - BACKFILL)
        if seq != self.seen.highest + 1:
            self.asking.quiet_at_s = now_s + QUIET_S
        self.seen.add(seq, seq)
        self.seen.limit(MAX_GAPS)
        time_s = message.time.timestamp()
        self.latest_s = time_s if self.latest_s is None else max(self.latest_s, time_s)
        return True

    def _keep_newest(self, message: Durable) -> None:
        def newer(held: Durable | None) -> bool:
            return held is None or message.seq > held.seq

        match message:
            case State() if newer(self.state):
                self.state = message
            case Baseline() if newer(self.baseline):
                self.baseline = message
            case Structure() if newer(self.structure):
                self.structure = message
            case Alarm():
                self._keep_alarm(message)
                if message.latches:
                    named = sorted(self._under_any_name(message), key=lambda each: each.seq)
                    for earlier in named[:-1]:
                        self.drop(earlier)
            case Summary():
                if newer(self.summary):
                    self.summary = message
                if message.modes and newer(self.modal):
                    self.modal = message

    def _keep_alarm(self, alarm: Alarm) -> None:
        latest = self.alarms.get(alarm.name)
        if latest is None:
            if alarm.channel:
                self._make_room(alarm)
            self.alarms[alarm.name] = alarm
        elif latest.episode == alarm.episode:
            if supersedes(alarm, latest):
                self.alarms[alarm.name] = alarm
        elif alarm.seq > latest.seq:
            self.replaced.pop(identity(alarm), None)
            self.alarms[alarm.name] = alarm
            self.keep_replaced(latest)
        elif alarm.seq not in self.seen:
            self.keep_replaced(alarm)

    def keep_replaced(self, alarm: Alarm) -> None:
        """Take a message of an episode whose name a later one has taken."""
        held = self.replaced.get(identity(alarm))
        if not ((held or alarm.latches) and supersedes(alarm, held)):
            return
        self.replaced[identity(alarm)] = alarm
        ended = [key for key, each in self.replaced.items() if not each.active]
        for key in ended[:-KEPT_ENDED]:
            del self.replaced[key]
        if len(self.replaced) > MAX_ALARMS:
            mildest = min(self.replaced.values(), key=lambda each: SEVERITIES.index(each.severity))
            del self.replaced[identity(mildest)]

    def episodes(self) -> Iterator[Alarm]:
        yield from self.alarms.values()
        yield from self.replaced.values()

    def copy_of(self, alarm: Alarm) -> Alarm | None:
        """What this stream holds of the same episode."""
        latest = self.alarms.get(alarm.name)
        if latest and latest.episode == alarm.episode:
            return latest
        renamed = (each for each in self._under_any_name(alarm) if each.stream != alarm.stream)
        return self.replaced.get(identity(alarm)) or next(renamed, None)

    def _under_any_name(self, alarm: Alarm) -> list[Alarm]:
        """A gateway that takes a lost episode back renames it if its name has been taken."""
        same = (alarm.episode, alarm.type, alarm.since)
        return [each for each in self.episodes() if (each.episode, each.type, each.since) == same]

    def amend(self, alarm: Alarm) -> None:
        """Put the console's own record of an episode in place of the one that is held."""
        if identity(alarm) in self.replaced:
            self.replaced[identity(alarm)] = alarm
        else:
            self.alarms[alarm.name] = alarm

    def drop(self, alarm: Alarm) -> None:
        if self.replaced.pop(identity(alarm), None) is None:
            del self.alarms[alarm.name]

    def _make_room(self, alarm: Alarm) -> None:
        """An ended alarm gives way, and so does a fault to a finding about the bridge."""
        if len(self.alarms) >= MAX_ALARMS:
            least = min(self.alarms.values(), key=lambda each: (each.active, not is_fault(each)))
            if least.active and (is_fault(alarm) or not is_fault(least)):
                raise RefusedError(f"its gateway has over {MAX_ALARMS} open alarms")
            del self.alarms[least.name]

    def reuses_a_number(self, message: Durable) -> bool:
        """A true duplicate cannot be later than everything heard. A restored backup's can."""
        return (
            message.seq in self.seen
            and self.latest_s is not None
            and message.time.timestamp() > self.latest_s
            and not (isinstance(message, State) and self._repeats(message))
        )

    def _repeats(self, state: State) -> bool:
        held = self.state
        return held is not None and (state.seq, state.condition) == (held.seq, held.condition)

    def split(self, seq: int) -> "Stream":
        """Forget everything from ``seq`` on, and return the alarms among it."""
        lost = {name: alarm for name, alarm in self.alarms.items() if alarm.seq >= seq}
        self.alarms = {name: alarm for name, alarm in self.alarms.items() if name not in lost}
        self.seen = Ranges((first, min(last, seq - 1)) for first, last in self.seen)
        for name in ("state", "baseline", "structure", "summary", "modal"):
            if (held := getattr(self, name)) and held.seq >= seq:
                setattr(self, name, None)
        self.asking = Asking()
        return Stream(alarms=lost)

    def gaps(self, last_seq: int, given_up: Ranges) -> list[tuple[int, int]]:
        """What the gateway has issued, still has, and the console lacks."""
        last = max(self.seen.highest, last_seq)
        gaps = self.seen.missing(self.floor or max(1, last - BACKFILL), last)
        for never in (given_up, self.elsewhere):
            gaps = [part for gap in gaps for part in never.missing(*gap)]
        return gaps

    def next_request(self, last_seq: int, given_up: Ranges, now_s: float) -> tuple[int, int] | None:
        """The range to ask for now, newest first. What never comes is asked for ever less often."""
        asking = self.asking
        if now_s < asking.quiet_at_s:
            return None
        if not (gaps := self.gaps(last_seq, given_up)):
            asking.asked, asking.patience_s = Ranges(), FIRST_RETRY_S
            return None
        if not (wanted := [part for gap in gaps for part in asking.asked.missing(*gap)]):
            if now_s < asking.retry_at_s:
                return None
            wanted, asking.asked = gaps, Ranges()
            asking.patience_s = min(2 * asking.patience_s, LAST_RETRY_S)
        last = wanted[-1][1]
        first = next(max(start, last - CHUNK + 1) for start, end in wanted if end > last - CHUNK)
        asking.asked.add(first, last)
        asking.quiet_at_s, asking.retry_at_s = now_s + QUIET_S, now_s + asking.patience_s
        return first, last

"""The fleet view as outputs get it, and what an output must do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

from edge_agent.control_room.gateway import Gateway, ShownCondition
from edge_agent.control_room.readings import Reading
from edge_agent.control_room.stream import identity, is_fault
from edge_agent.messages import SEVERITIES, Alarm

CONSOLE = "console"
"""The key under which the console holds the alarms that concern no one gateway."""


@dataclass(frozen=True, slots=True)
class GatewayView:
    """One gateway at one moment, with the subscriber rules applied. Any thread may read it."""

    key: str
    root: str
    site: str
    name: str
    simulated: bool
    condition: ShownCondition
    alarms: tuple[Alarm, ...]
    """The open ones, worst first."""
    readings: tuple[Reading, ...]
    worsened: Mapping[str, int]
    """By an alarm's ``identity``: the ``seq`` of its last worse finding."""
    unsettled: frozenset[str]
    """The identities of alarms from the gateway's history, whose end may be still to come."""
    heard_s: float | None = field(compare=False)

    @classmethod
    def of(cls, gateway: Gateway, condition: ShownCondition, now_s: float) -> Self:
        alarms, state = tuple(gateway.open_alarms()), gateway.stream.state
        live, faulty = condition.link == "live", state.degraded if state else ()
        return cls(
            key=gateway.key,
            root=gateway.root,
            site=gateway.site,
            name=gateway.name,
            simulated=gateway.simulated,
            condition=condition,
            alarms=alarms,
            readings=gateway.readings.at(now_s, live=live, faulty=faulty),
            worsened=dict(gateway.worsened),
            unsettled=frozenset(identity(each) for each in alarms if gateway.may_have_ended(each)),
            heard_s=gateway.heard_s,
        )

    @property
    def shown(self) -> str:
        return self.condition.shown

    @property
    def live(self) -> bool:
        return self.condition.link == "live"

    @property
    def severity(self) -> int:
        """Of the worst open alarm: 0 for none, then 1 to 3."""
        return max((SEVERITIES.index(alarm.severity) + 1 for alarm in self.alarms), default=0)

    @property
    def unanswered(self) -> int:
        return sum(map(is_unanswered, self.alarms))


def is_unanswered(alarm: Alarm) -> bool:
    return alarm.active and not (alarm.acknowledged or alarm.shelved)


def rank(alarm: Alarm) -> tuple[bool, int, float]:
    """Sorts alarms of several gateways: findings before faults, then the worst, then the oldest."""
    return is_fault(alarm), -SEVERITIES.index(alarm.severity), alarm.since.timestamp()


class Attempt(NamedTuple):
    """One try at notifying someone of an alarm."""

    time_s: float
    route: str
    delivered: bool
    detail: str


class AlarmRecord(NamedTuple):
    """One alarm from its raising on."""

    alarm: Alarm
    """As it stands."""
    events: list[Alarm]
    open: bool
    attempts: list[Attempt]


class Output(Protocol):
    """Something that passes the fleet view on. It does its work on threads of its own."""

    def changed(self, views: Sequence[GatewayView]) -> None:
        """Called once with every gateway, then with those that changed. It must not wait."""

    def working(self) -> bool:
        """False if it has stopped or is stuck, which stops the heartbeat and the watchdog."""

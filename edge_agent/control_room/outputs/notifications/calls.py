"""Decides who is to be told of which alarm, and when. It does no I/O.

What is still to be sent is never queued. It follows from each alarm's chain: the routes of the
steps that it has reached, less those that have delivered. So a restart or mended settings lose
nothing.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel, Field

from edge_agent.control_room.outputs.notifications.routes import Route, Step
from edge_agent.control_room.outputs.notifications.text import Call
from edge_agent.control_room.stream import identity
from edge_agent.control_room.view import CONSOLE, GatewayView, is_unanswered, rank
from edge_agent.messages import SEVERITIES, Alarm

PAUSE_S, GATHER_S = 0.1, 0.5
"""Alarms that come together go together: a route waits for a pause, but no longer than this."""
FLOODS = ((5, 2.0), (20, 60.0))
"""More alarms than this within as many seconds are a flood: a burst, or more than anyone reads."""
FIRST_HOLD_S, LAST_HOLD_S = 5.0, 60.0
"""In a flood, the time between two digests doubles from the one to the other."""
LAST_RETRY_S = 60.0
FAILING_AFTER = 3
"""Failures in a row, which take three seconds at the least. A single refusal wakes no one else."""
UNSETTLED_S = 60.0
"""The longest that an alarm from a gateway's history waits for news of its end."""


def chain_id(key: str, alarm: Alarm) -> str:
    return f"{key} {identity(alarm)}"


class Chain(BaseModel):
    """How far the calls about one alarm have gone. It is stored before any of them is made."""

    key: str
    alarm: Alarm
    called_for: Alarm
    """The alarm as it stood when the chain last started."""
    started_s: float
    round: int = 0
    worse: bool = False
    reached: set[int] = Field(default_factory=set)
    delivered: set[str] = Field(default_factory=set)
    """As ``step route``."""
    tried: bool = False
    ended: bool = False
    """The alarm has cleared by itself, and only calls that have failed so far remain."""


class Batch(NamedTuple):
    """One notification to be sent. Its calls are in order, the worst first."""

    route: Route
    calls: tuple[Call, ...]


@dataclass
class _Pace:
    """When a route may send next."""

    sending: bool = False
    failures: int = 0
    retry_at_s: float = 0.0
    known: set[tuple[str, int]] = field(default_factory=set)
    arrivals_s: deque[float] = field(default_factory=lambda: deque(maxlen=FLOODS[-1][0] + 1))
    gathering_s: float | None = None
    """When the first alarm came that has not been tried yet."""
    hold_s: float = FIRST_HOLD_S
    held_until_s: float = 0.0
    worst_sent: tuple[bool, int] = (True, 0)

    def ready_s(self, calls: Sequence[Call], now_s: float) -> float:
        waiting = {(call.chain, call.round) for call in calls}
        if fresh := len(waiting - self.known):
            self.arrivals_s.extend([now_s] * fresh)
            self.gathering_s = self.gathering_s or now_s
        self.known = waiting
        if self.gathering_s is None:
            return self.retry_at_s
        ready_s = min(self.arrivals_s[-1] + PAUSE_S, self.gathering_s + GATHER_S)
        # An alarm that is worse than all before it never waits for the next digest.
        if self._flooded() and rank(calls[0].alarm)[:2] >= self.worst_sent:
            return max(ready_s, self.held_until_s)
        return ready_s

    def _flooded(self) -> bool:
        times_s = self.arrivals_s
        return any(
            len(times_s) > most and times_s[-1] - times_s[-most - 1] <= within_s
            for most, within_s in FLOODS
        )

    def start(self, calls: Sequence[Call], now_s: float) -> None:
        worst = rank(calls[0].alarm)[:2]
        if not self._flooded() or now_s > self.held_until_s + self.hold_s:
            self.hold_s = FIRST_HOLD_S
        else:
            worst = min(worst, self.worst_sent)
            if now_s >= self.held_until_s:
                self.hold_s = min(2 * self.hold_s, LAST_HOLD_S)
        self.sending, self.gathering_s, self.worst_sent = True, None, worst
        self.held_until_s = now_s + self.hold_s


class Calls:
    """Every chain. ``now_s`` is a clock that never steps, and that goes on across restarts."""

    def __init__(
        self,
        steps: Sequence[Step],
        saved: Iterable[Chain],
        now_s: Callable[[], float],
        *,
        simulated: bool,
    ) -> None:
        self._steps, self._now_s, self._simulated = steps, now_s, simulated
        self.routes = {route: _Pace() for step in steps for route in step.routes}
        self.sites = {site for step in steps for site in step.settings.sites}
        self.unsaved: dict[str, Chain | None] = {}
        """What has changed since the caller last emptied it; None for a chain that is over."""
        self.patience_s = 0.0
        """How long ``due`` need not be called if nothing changes."""
        self._chains: dict[str, dict[str, Chain]] = defaultdict(dict)
        self._unfinished: dict[str, Chain] = {}
        for chain in saved:
            chain.started_s = min(chain.started_s, now_s())
            name = chain_id(chain.key, chain.alarm)
            self._chains[chain.key][name] = self._unfinished[name] = chain

    def keep_only(self, keys: Collection[str]) -> None:
        """End the chains of gateways that the console has forgotten."""
        for key in self._chains.keys() - keys:
            for name, chain in list(self._chains[key].items()):
                self._remove(name, chain)

    def follow(self, view: GatewayView) -> None:
        if view.simulated and not self._simulated:
            alarms = {}
        else:
            alarms = {chain_id(view.key, alarm): alarm for alarm in view.alarms}
        for name, chain in list(self._chains.get(view.key, {}).items()):
            if name in alarms or chain.ended:
                continue
            # Only a person ends an alarm that latches, so that one has been seen.
            if chain.tried and is_unanswered(chain.alarm) and not chain.alarm.latches:
                chain.ended = True
                self._touch(name, chain)
            else:
                self._remove(name, chain)
        for name, alarm in alarms.items():
            self._follow_alarm(view, name, alarm)

    def _follow_alarm(self, view: GatewayView, name: str, alarm: Alarm) -> None:
        now_s, unsettled = self._now_s(), identity(alarm) in view.unsettled
        chain = self._chains[view.key].get(name)
        if chain is None:
            started_s = now_s + UNSETTLED_S * unsettled
            chain = Chain(key=view.key, alarm=alarm, called_for=alarm, started_s=started_s)
            self._touch(name, chain)
            return
        worse = _is_worse(alarm, chain.called_for, view)
        settled = not unsettled and chain.started_s > now_s
        if chain.alarm == alarm and not (worse or settled or chain.ended):
            return
        if settled:
            chain.started_s = now_s
        if worse or (chain.alarm.shelved and not alarm.shelved):
            chain.started_s, chain.round = max(chain.started_s, now_s), chain.round + 1
            chain.worse, chain.reached, chain.delivered = worse and chain.tried, set(), set()
        if worse or alarm.stream != chain.called_for.stream:
            chain.called_for = alarm
        chain.alarm, chain.ended = alarm, False
        self._touch(name, chain)

    def _touch(self, name: str, chain: Chain) -> None:
        self._chains[chain.key][name] = self._unfinished[name] = self.unsaved[name] = chain

    def _remove(self, name: str, chain: Chain) -> None:
        del self._chains[chain.key][name]
        self._unfinished.pop(name, None)
        self.unsaved[name] = None

    def is_failing(self, route: Route) -> bool:
        return self.routes[route].failures >= FAILING_AFTER

    def due(self) -> list[Batch]:
        """What is to be sent now. Store ``unsaved`` first, and give each outcome to ``settle``."""
        now_s = self._now_s()
        waiting: dict[Route, list[Call]] = defaultdict(list)
        for name, chain in list(self._unfinished.items()):
            for route, call in self._advance(name, chain, now_s):
                waiting[route].append(call)
        batches, self.patience_s = [], 0.5
        for route, pace in self.routes.items():
            calls = sorted(waiting[route], key=lambda call: (call.ended, rank(call.alarm)))
            if not calls:
                pace.known, pace.gathering_s = set(), None
            elif (ready_s := pace.ready_s(calls, now_s)) > now_s:
                self.patience_s = min(self.patience_s, ready_s - now_s)
            elif not pace.sending:
                pace.start(calls, now_s)
                batches.append(Batch(route, tuple(calls)))
                for call in calls:
                    if not (chain := self._unfinished[call.chain]).tried:
                        chain.tried = True
                        self._touch(call.chain, chain)
        return batches

    def _advance(self, name: str, chain: Chain, now_s: float) -> Iterator[tuple[Route, Call]]:
        """Go up the chain as far as is due, and give the calls that it still needs."""
        steps = list(self._steps_for(chain)) if is_unanswered(chain.alarm) else []
        owed: dict[Route, list[int]] = defaultdict(list)
        nobody_told = False
        for index, step in steps:
            due = nobody_told or now_s >= chain.started_s + step.settings.after_s
            if due and not chain.ended and index not in chain.reached:
                chain.reached.add(index)
                self._touch(name, chain)
            left = [route for route in step.routes if f"{index} {route.id}" not in chain.delivered]
            reached = index in chain.reached
            nobody_told = reached and sum(map(self.is_failing, left)) == len(step.routes)
            for route in left if reached else ():
                owed[route].append(index)
        if not owed and chain.ended:
            self._remove(name, chain)
        elif not owed and all(index in chain.reached for index, _ in steps):
            del self._unfinished[name]
        for route, indices in owed.items():
            about = (chain.key, chain.alarm, tuple(indices), chain.worse, chain.ended)
            yield route, Call(name, chain.round, *about)

    def _steps_for(self, chain: Chain) -> Iterator[tuple[int, Step]]:
        severity = SEVERITIES.index(chain.alarm.severity)
        for index, step in enumerate(self._steps):
            sites = step.settings.sites
            # Trouble with the console itself concerns every site.
            here = not sites or chain.alarm.site in sites or chain.key == CONSOLE
            if here and severity >= SEVERITIES.index(step.settings.severity):
                yield index, step

    def settle(self, batch: Batch, *, delivered: bool) -> None:
        pace = self.routes[batch.route]
        pace.sending = False
        if not delivered:
            pace.retry_at_s = self._now_s() + min(2 ** min(pace.failures, 10), LAST_RETRY_S)
            pace.failures += 1
            return
        pace.failures, pace.retry_at_s = 0, 0.0
        for call in batch.calls:
            pace.known.discard((call.chain, call.round))
            chain = self._chains[call.key].get(call.chain)
            if chain and chain.round == call.round:
                chain.delivered.update(f"{index} {batch.route.id}" for index in call.steps)
                self._touch(call.chain, chain)


def _is_worse(alarm: Alarm, called_for: Alarm, view: GatewayView) -> bool:
    """A finding can grow within one severity, which the gateway says by escalating it."""
    if SEVERITIES.index(alarm.severity) > SEVERITIES.index(called_for.severity):
        return True
    escalated_seq = view.worsened.get(identity(alarm), 0)
    return alarm.stream == called_for.stream and called_for.seq < escalated_seq <= alarm.seq

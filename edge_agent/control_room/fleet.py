"""The one fleet view: every gateway, kept up to date from the broker and told to the outputs."""

import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import unquote

import structlog

from edge_agent.clock import SYSTEM_CLOCK, Clock
from edge_agent.control_room.commands import Commands
from edge_agent.control_room.episodes import find_episode, recall_replaced_strikes
from edge_agent.control_room.feed import Feed
from edge_agent.control_room.fetching import Resends, RetainedLookup
from edge_agent.control_room.gateway import SIMULATED_ROOT, Gateway, ShownCondition, gateway_key
from edge_agent.control_room.history import History
from edge_agent.control_room.intake import RefusedError, read_message
from edge_agent.control_room.own_alarms import OwnAlarms
from edge_agent.control_room.settings import MAX_GATEWAYS, NotifySettings
from edge_agent.control_room.silence import SilenceWatch
from edge_agent.control_room.stream import identity
from edge_agent.control_room.view import CONSOLE, AlarmRecord, Attempt, GatewayView, Output
from edge_agent.errors import UserError
from edge_agent.logs import Throttle
from edge_agent.messages import Alarm, Durable, Message, Reply, Status, topic_prefix
from edge_agent.settings.mqtt import MqttSettings
from edge_agent.uplink.connection import Answered, Connected, Disconnected, Event, Link, Received

log = structlog.get_logger()

STUCK_S = 60
"""A thread that has made no round for this long has stopped working."""


class Fleet:
    """Hold ``lock`` to use ``gateways``, ``console``, ``history``, ``own`` or ``feed``."""

    def __init__(
        self,
        settings: MqttSettings,
        history: History,
        *,
        offline_after_s: float = NotifySettings().offline_after_s,
        expected: Sequence[str] = (),
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.lock = threading.RLock()
        self.history, self.clock = history, clock
        self.gateways = {gateway.key: gateway for gateway in history.saved}
        new = Gateway(key=CONSOLE, root="", site="control room", name="console", simulated=False)
        self.console = self.gateways.pop(CONSOLE, new)
        """Holds the console's alarms that concern no one gateway."""
        self.own = OwnAlarms(clock, self._record)
        self.feed, self.commands = Feed(clock, self.condition), Commands()
        self.attempts: Callable[[str, Alarm], list[Attempt]] = lambda _key, _alarm: []
        """Gives the notifications of an alarm, by its gateway's key."""
        self.outage: str | None = "connecting"
        """Why there is no broker, if there is none."""
        self.link: Link | None = None
        self.linked_s: float | None = None
        self.troubles: dict[str, str] = {}
        self.refused, self.last_refusal, self._refusals = 0, "", Throttle()
        self.attempted = threading.Event()
        self.roots = list(dict.fromkeys(["shm", SIMULATED_ROOT, settings.topic_root or "shm"]))
        self._silence = SilenceWatch(self.own, offline_after_s)
        self._lookup, self._resends = RetainedLookup(), Resends()
        self._unsaved: dict[str, Gateway] = {}
        self.wake = threading.Event()
        """Set when the thread that keeps the view up has something to do."""
        self.ticked_s = clock.monotonic()
        self._to_prune: deque[str] = deque()
        for topic in expected:
            self._expect(topic)
        for gateway in history.saved:
            self._upgrade(gateway)
        self._touch_all()

    def _expect(self, topic: str) -> None:
        root, *names = topic.rsplit("/", 2)
        if root not in self.roots or len(names) != 2 or not all(names):
            raise UserError(f"gateways: write '{topic}' as its topic, shm/SITE/GATEWAY")
        site, name = map(unquote, names)
        key, simulated = topic_prefix(root, site, name), root == SIMULATED_ROOT
        gateway = Gateway(key=key, root=root, site=site, name=name, simulated=simulated)
        self.gateways.setdefault(key, gateway)

    def _upgrade(self, gateway: Gateway) -> None:
        """Release 0.1.0 timed no shelves, and kept a replaced strike in its history alone."""
        if "shelf_ends_s" in gateway.model_fields_set:
            return
        with self._storing():
            recall_replaced_strikes(self.history, gateway)
        for alarm in gateway.open_alarms():
            self.own.time_shelf(gateway, alarm, live=False)
        self._unsaved[gateway.key] = gateway

    def _touch_all(self) -> None:
        for gateway in (self.console, *self.gateways.values()):
            self.feed.touch(gateway)

    def attach(self, output: Output) -> None:
        """Tell an output of every gateway, and from then on of each change."""
        with self.lock:
            self.tell()
            self.feed.attach(output)

    def detach_outputs(self) -> None:
        with self.lock:
            self.feed.outputs = []

    def working(self) -> bool:
        """Whether the view is being kept up and every output passes it on."""
        ticking = self.clock.monotonic() - self.ticked_s < STUCK_S
        return ticking and all(output.working() for output in self.feed.outputs)

    def report(self, part: str, trouble: str | None) -> None:
        """Show a part's trouble on every page, and log it once. None takes it away."""
        with self.lock:
            known = self.troubles.pop(part, None)
            if trouble:
                self.troubles[part] = trouble
                if not known:
                    log.warning(trouble)

    def find(self, key: str) -> Gateway | None:
        return self.console if key == CONSOLE else self.gateways.get(key)

    def condition(self, gateway: Gateway) -> ShownCondition:
        return gateway.condition(self.linked_s, self.clock.monotonic())

    def view(self, gateway: Gateway) -> GatewayView:
        return self.feed.view(gateway)

    def views(self) -> tuple[GatewayView, list[GatewayView]]:
        """The console's own and every gateway's, as of now. It takes the lock.

        A view that has not changed is the same object as before, so what is made of it can be kept.
        """
        with self.lock:
            return self.view(self.console), self.feed.views(self.gateways.values())

    def episode(self, gateway: Gateway, stream: str, episode: str) -> AlarmRecord | None:
        """An alarm with its history. It is known as it stands even where the history lost it."""
        alarm, events = find_episode(self.history, gateway, stream, episode)
        if alarm is None:
            return None
        attempts = self.attempts(gateway.key, alarm)
        return AlarmRecord(alarm, events, alarm in gateway.open_alarms(), attempts)

    def handle(self, event: Event) -> None:
        """Take one event of the connection."""
        with self.lock:
            match event:
                case Received():
                    self._receive(event)
                case Connected():
                    log.info("the console is connected to its broker")
                    self._relink(event.link, None)
                    refused = ", ".join(event.refused_topics)
                    self.report("topics", refused and f"The broker will not deliver {refused}.")
                case Disconnected():
                    if event.reason != self.outage:
                        log.warning("the console has no broker", reason=event.reason)
                    self._relink(None, event.reason)
                    self._lookup = RetainedLookup()
                    self.commands.fail_all("The broker was lost before the gateway answered.")
                case Answered(message, refusal) if refusal:
                    why = f"The broker refused the command ({refusal}); check the console's ACL."
                    self.commands.fail(message.token, why)

    def _relink(self, link: Link | None, outage: str | None) -> None:
        changed = self.linked_s is not None or outage is None
        self.link, self.outage = link, outage
        self.linked_s = None if outage else self.clock.monotonic()
        if changed:
            for gateway in self.gateways.values():
                gateway.valid_until_s, gateway.reachable = None, False
            self._touch_all()
        self.attempted.set()

    def _receive(self, event: Received) -> None:
        # An empty payload only clears a retained topic, or is a gateway's check of its ACL.
        if not event.payload:
            return
        try:
            root, message = read_message(event.topic, event.payload, self.roots)
            if isinstance(message, Reply):
                self.commands.hear(gateway_key(root, message), message)
            elif isinstance(message, Status | Durable):
                self._take(self._gateway(root, message), message, live=not event.retained)
        except RefusedError as error:
            self.refused, self.last_refusal = self.refused + 1, f"{event.topic[:200]}: {error}"
            if self._refusals.passes():
                log.warning("message ignored", count=self.refused, last=repr(self.last_refusal))

    def _gateway(self, root: str, message: Message) -> Gateway:
        key = gateway_key(root, message)
        if key not in self.gateways:
            if len(self.gateways) >= MAX_GATEWAYS:
                raise RefusedError(f"the console already shows {MAX_GATEWAYS:,} gateways")
            simulated = message.simulated or root == SIMULATED_ROOT
            self.gateways[key] = Gateway(
                key=key, root=root, site=message.site, name=message.gateway, simulated=simulated
            )
        return self.gateways[key]

    def _take(self, gateway: Gateway, message: Status | Durable, *, live: bool) -> None:
        self._unsaved[gateway.key] = gateway
        self._resends.check(gateway)
        if live:
            gateway.heard_s = self.clock.time()
        else:
            self._lookup.heard_retained()
        try:
            if isinstance(message, Status):
                gateway.take_status(message, live, self.clock.monotonic())
            else:
                self._take_durable(gateway, message, live=live)
        finally:
            self.feed.touch(gateway)

    def _take_durable(self, gateway: Gateway, message: Durable, *, live: bool) -> None:
        forgotten = gateway.rewind(message)
        if not gateway.take(message, live, self.clock.monotonic()):
            return
        gateway.revision += 1
        with self._storing():
            if forgotten:
                self.history.set_aside(gateway.key, message, forgotten)
            self.history.add(gateway.key, message)
        if isinstance(message, Alarm):
            if gateway.streams[message.stream].copy_of(message) is message:
                self.own.time_shelf(gateway, message, live=live)
            self.feed.urgent = True

    def _record(self, gateway: Gateway, alarm: Alarm) -> None:
        self._unsaved[gateway.key] = gateway
        self.feed.touch(gateway)
        with self._storing():
            self.history.add(gateway.key, alarm)
        self.feed.urgent = True
        self.wake.set()

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """A full disk costs history, never the live view."""
        try:
            yield
        except (sqlite3.Error, ValueError) as error:
            self.report("disk", f"The console cannot save its history: {error}")

    def save(self) -> None:
        with self.lock, self._storing():
            self.history.commit(self._unsaved.values())
            if self._unsaved:
                self.report("disk", None)
            self._unsaved.clear()

    def tell(self) -> None:
        """Save what has changed, so that a restart knows all that an output did, then tell them."""
        with self.lock:
            self.save()
            self.feed.tell()

    def tick(self) -> None:
        """Let time pass: watch for silence, prune, and ask for what is missing. Once a second."""
        with self.lock:
            self.ticked_s = now_s = self.clock.monotonic()
            linked_for_s = None if self.linked_s is None else now_s - self.linked_s
            self._silence.watch_broker(self.console, linked_for_s, self.outage)
            self.own.end_shelves(self.console, silent=True)
            for gateway in self.gateways.values():
                self._watch(gateway, linked_for_s)
            self._prune()
            self.report("history", self.history.damage)
            self.tell()
            stopped = "An output of the console has stopped working. Restart the console."
            self.report("outputs", None if self.working() else stopped)
            if link := self.link:
                self._lookup.step(link, self.gateways.values())
                self._resends.step(link, now_s)

    def _watch(self, gateway: Gateway, linked_for_s: float | None) -> None:
        if (view := self.feed.standing(gateway, self.ticked_s)) is None:
            self.feed.touch(gateway)
        elif view.live and not (view.alarms or gateway.silent_since_s or gateway.worsened):
            return
        condition = view.condition if view else self.condition(gateway)
        if self._silence.watch(gateway, condition, linked_for_s):
            self._unsaved[gateway.key] = gateway
        if gateway.shelf_ends_s:
            silent = linked_for_s is None or condition.link in ("offline", "stale")
            self.own.end_shelves(gateway, silent=silent and self.attempted.is_set())
        if gateway.worsened:
            still_open = set(map(identity, gateway.open_alarms()))
            gateway.worsened = {k: seq for k, seq in gateway.worsened.items() if k in still_open}

    def _prune(self) -> None:
        with self._storing():
            if not self._to_prune:
                self._to_prune.extend([CONSOLE, *self.gateways])
            self.history.prune(self._to_prune.pop())
            self.history.shrink()

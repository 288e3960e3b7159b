"""The thread that commits messages to the outbox and sees them to the broker."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, Literal, NamedTuple

import structlog

from edge_agent.clock import Clock
from edge_agent.errors import UserError
from edge_agent.logs import Throttle
from edge_agent.messages import Durable, Message, Reply, State, topic_prefix
from edge_agent.settings import Settings
from edge_agent.store.checkpoints import Packed
from edge_agent.store.incidents import Incident
from edge_agent.store.outbox import Outbox
from edge_agent.uplink.commands import MAX_COMMAND_BYTES, in_parts
from edge_agent.uplink.connection import (
    Answered,
    Connected,
    Connection,
    Disconnected,
    Event,
    Outgoing,
    Received,
)
from edge_agent.uplink.readback import SUBTOPICS, Heed, Readback
from edge_agent.uplink.sender import Sender
from edge_agent.uplink.status import StatusReport, Vitals
from edge_agent.workers import Inbox, Worker

log = structlog.get_logger()

REPEAT_S = 60.0
HUNG_AFTER_S = 30.0
FAREWELL_S = 3.0
_TICK_S = 0.5
_RETRY_DISK_S = 5.0
_SPARE_EVERY_S = 6 * 3600.0
_FIRST_ATTEMPT_S = 3.0
_MOST_QUEUED = 1000


class Answer(NamedTuple):
    """A reply, and the local client that waits for it. Without one, it is published."""

    reply: Reply
    client: Future[Reply] | None = None

    def saying(self, detail: str, *, ok: bool = True) -> "Answer":
        return self._replace(reply=self.reply.model_copy(update={"detail": detail, "ok": ok}))


@dataclass(frozen=True)
class Commit:
    """Store the durable messages with the checkpoints, send them all, and then answer."""

    messages: Sequence[Message] = ()
    checkpoints: Packed | None = None
    answer: Answer | None = None
    reported: int = 0
    """How many incidents the messages turn into alarms."""
    unusable: Packed | None = None
    """Checkpoints that these replace, and of which a copy is kept."""


@dataclass(frozen=True)
class Resend:
    first_seq: int | None
    last_seq: int | None
    answer: Answer


@dataclass(frozen=True)
class Transfer:
    """A reply with data, which is sent in parts."""

    data: BinaryIO
    media_type: Literal["application/json", "application/zip"]
    answer: Answer


class _Heard(NamedTuple):
    connection: int
    event: Event


DeliveryEvent = Commit | Resend | Transfer | Settings | _Heard


class Delivery(Worker[DeliveryEvent]):
    """Owns the outbox. It passes commands and incidents to ``tell``, which may refuse a command."""

    batch = 100
    wait_s = _TICK_S

    def __init__(
        self,
        settings: Settings,
        outbox: Outbox,
        vitals: Vitals,
        tell: Callable[[Received | Incident], object],
        heed: Heed,
        clock: Clock,
        connect: Callable[..., Connection],
    ) -> None:
        super().__init__("delivery", clock, Inbox())
        self.outbox, self.report = outbox, StatusReport(settings, outbox, vitals, clock)
        self.offline: str | None = "not connected yet"
        """Why there is no connection; None while there is one."""
        self.trouble: str | None = None
        self._settings, self._tell, self._connect = settings, tell, connect
        self._prefix = topic_prefix(settings.topic_root, settings.site, settings.gateway)
        self._readback, self._throttle = Readback(outbox, heed), Throttle()
        self._state: State | None = None
        self._hung = self._deaf = self._said_farewell = False
        self._first_attempt_until_s: float | None = None
        self._ticked_s = self._retried_s = self._repeated_s = -math.inf
        self._spare_due_s = self._leave_by_s = math.inf
        self._connections = 0
        self._new_connection()

    def post(self, commit: Commit) -> None:
        """From any thread. Neither this nor ``doubt`` and ``busy`` wait for I/O."""
        if self.inbox.load > _MOST_QUEUED and not commit.answer:
            # The disk is stalling. Durable messages are few, and the watchdog bounds the wait.
            live = [each for each in commit.messages if not isinstance(each, Durable)]
            if len(live) == len(commit.messages) and not commit.checkpoints:
                self.outbox.losses["shed_live_messages"] += len(live)
                return
        if self._first_attempt_until_s is None and _states(commit):
            self._first_attempt_until_s = self.clock.monotonic() + _FIRST_ATTEMPT_S
        self.inbox.put(commit, weight=1)

    @property
    def doubt(self) -> str | None:
        """Why the outbox's state may not be the present one."""
        if self.stuck_s > HUNG_AFTER_S:
            return "storing messages has stalled; check the disk"
        if self.outbox.incidents.unreported:
            return "an alarm may have been lost"
        return None if self._state else "the service is starting"

    @property
    def busy(self) -> bool:
        """Whether a replay should wait, so that nothing live is shed."""
        first_attempt = self.clock.monotonic() < (self._first_attempt_until_s or 0)
        # Nothing is sent until the pipeline has taken the incidents.
        unsent = 0 if self.outbox.incidents.unreported else self._sender.waiting
        return first_attempt or max(self.inbox.load, unsent) > _MOST_QUEUED // 4

    def handle(self, event: DeliveryEvent) -> None:
        match event:
            case _Heard() if event.connection == self._connections:
                self._on_event(event.event)
            case Commit():
                self._commit(event)
            case Resend():
                self._answer(self._resend(event))
            case Transfer(data, media_type, answer):
                reply = answer.reply.model_copy(update={"media_type": media_type})
                if not self._sender.transfer(map(self._live, in_parts(reply, data))):
                    data.close()
                    self._answer(answer.saying("other replies are under way", ok=False))
            case Settings():
                before, self._settings, self.report.settings = self._settings, event, event
                self.outbox.limit_bytes = round(event.storage.database_mb * 1e6)
                if event.mqtt != before.mqtt:
                    self._prefix = topic_prefix(event.topic_root, event.site, event.gateway)
                    self._readback.state_accepted = False
                    self._reconnect()
        self._follow_stream()

    def end_turn(self) -> None:
        now_s = self.clock.monotonic()
        self._sender.note_accepted()
        if now_s - self._ticked_s >= min(_TICK_S, REPEAT_S / 10):
            self._tick(now_s)
        self._follow_stream()
        for incident in self.outbox.incidents.take():
            self._tell(incident)
        self._send()
        self.wait_s = _TICK_S / 10 if self._sender.held_back else _TICK_S
        if self._leave_by_s < math.inf and (now_s > self._leave_by_s or not self._sender.waiting):
            self._go_on_leaving(now_s)

    def _send(self) -> None:
        # The state that waits to be sent may say healthy.
        if not self.outbox.incidents.unreported:
            self._sender.pump()

    def leave(self) -> None:
        """Send what is on its way if that takes only a moment, say goodbye, and stop."""
        self._leave_by_s = self.clock.monotonic() + FAREWELL_S

    def _go_on_leaving(self, now_s: float) -> None:
        if self._said_farewell or self.offline:
            self.outbox.keep_spare()
            self._release()
            return
        self._said_farewell, self._leave_by_s = True, now_s + FAREWELL_S
        self._sender.leave(self._live(self.report.status(online=False)))
        self._sender.pump()

    def run(self) -> None:
        try:
            super().run()
        except BaseException:
            self._release(with_will=True)
            raise

    def _release(self, *, with_will: bool = False) -> None:
        self.done = True
        self._connection.close(with_will=with_will)
        self.outbox.close()

    def _commit(self, commit: Commit) -> None:
        outbox, messages = self.outbox, commit.messages
        if commit.unusable:
            outbox.files.write_unusable(commit.unusable)
        durable = [message for message in messages if isinstance(message, Durable)]
        stores = durable or commit.checkpoints or commit.reported
        rows = iter(outbox.add(durable, commit.checkpoints, commit.reported) if stores else ())
        items = [next(rows, None) if isinstance(m, Durable) else self._live(m) for m in messages]
        self._follow_stream()
        self._sender.offer(item for item in items if item is not None)
        if states := _states(commit):
            # Connecting only now keeps an earlier run's state from passing for this one's.
            if self._state is None:
                self._connection.start()
            self._state, self._hung = states[-1], False
        if commit.answer:
            self._answer(commit.answer)
        if any(message.kind in ("alarm", "baseline", "change") for message in durable):
            self._spare_due_s = -math.inf
            # Now, and not after the spare and the turn's other commits have been flushed too.
            self._send()

    def _resend(self, request: Resend) -> Answer:
        newest = self.outbox.numbering.last_seq
        first, last = request.first_seq, request.last_seq or newest
        try:
            if first is None or first > last:
                needs = "resend needs a first_seq, at most last_seq"
                raise UserError(f"{needs}; the newest is {newest}")
            if not (count := self.outbox.resend(first, last)):
                raise UserError(f"no message from {first} to {last} is kept")
        except UserError as error:
            return request.answer.saying(str(error), ok=False)
        self._sender.sweep()
        return request.answer.saying(f"resending {count} messages from {first} to {last}")

    def _answer(self, answer: Answer) -> None:
        if answer.client:
            answer.client.set_result(answer.reply)
        else:
            self._sender.offer([self._live(answer.reply)])

    def _live(self, message: Message) -> Outgoing:
        topic = f"{self._prefix}/{message.subtopic}"
        return Outgoing(topic, message.model_dump_json().encode(), message.retained)

    def _will(self) -> Outgoing:
        return self._live(self.report.status(online=False))

    def _new_connection(self) -> None:
        self._connections += 1
        self._connection = self._connect(
            self._settings.mqtt,
            # The same at every start, so that the broker drops a dead connection for this one.
            f"edge-agent-{hashlib.sha256(self._prefix.encode()).hexdigest()[:12]}",
            partial(self._hear, self._connections),
            topics=[f"{self._prefix}/command"],
            optional_topics=[f"{self._prefix}/{subtopic}" for subtopic in SUBTOPICS],
            will=self._will,
            retain_as_published=True,
            max_packet_bytes=4 * MAX_COMMAND_BYTES,
            check_files=False,
        )
        self._sender = Sender(self.outbox, self._prefix, self._settings.mqtt, self.clock)
        self._stream = self.outbox.numbering.stream
        self._connected_s: float | None = None
        self._retained: list[Received] = []

    def _hear(self, connection: int, event: Event) -> None:
        """Called on the connection's thread."""
        if not isinstance(event, Received):
            self.inbox.put(_Heard(connection, event))
        elif event.topic == f"{self._prefix}/command":
            self._tell(event)
        # amqtt also delivers retained messages that only other clients have asked for.
        elif event.topic.startswith(f"{self._prefix}/") and self.inbox.queue.qsize() < _MOST_QUEUED:
            self.inbox.put(_Heard(connection, event))

    def _follow_stream(self) -> None:
        """The rows on their way are void under a new stream, and the last will names the old."""
        if self._stream != self.outbox.numbering.stream:
            self._reconnect()

    def _reconnect(self) -> None:
        self._connection.close(with_will=True)
        self.offline = "reconnecting"
        self._new_connection()
        if self._state:
            self._connection.start()

    def _on_event(self, event: Event) -> None:
        match event:
            case Answered():
                self._sender.answered(event)
                if event.message.topic == f"{self._prefix}/state" and not event.refusal:
                    self._readback.state_accepted = True
            case Received() if self.offline:
                self._retained.append(event)
            case Received():
                self._readback.hear([event])
            case Connected():
                self._readback.hear(self._retained)
                if self._throttle.passes("connected"):
                    log.info("connected to the broker", backlog=self.outbox.backlog)
                self._deaf = f"{self._prefix}/command" in event.refused_topics
                self.offline, self._first_attempt_until_s, self._retained = None, 0, []
                self._connected_s = self._repeated_s = self.clock.monotonic()
                self._check_pipeline()
                self._sender.connected(event.link, self._live(self.report.announce()))
            case Disconnected():
                if event.reason != self.offline and self._throttle.passes(event.reason):
                    log.warning("no connection; messages wait in the outbox", reason=event.reason)
                self._readback.hear(self._retained)
                self._readback.disconnected(event, self._lasted_s)
                self.offline, self._first_attempt_until_s, self._retained = event.reason, 0, []
                self._connected_s = None
                self._sender.disconnected(event)

    @property
    def _lasted_s(self) -> float | None:
        return None if self._connected_s is None else self.clock.monotonic() - self._connected_s

    def _tick(self, now_s: float) -> None:
        outbox, self._ticked_s = self.outbox, now_s
        self._check_pipeline()
        if now_s - self._retried_s >= _RETRY_DISK_S:
            self._retried_s = now_s
            outbox.retry()
        if now_s >= self._spare_due_s:
            self._spare_due_s = now_s + (_SPARE_EVERY_S if outbox.keep_spare() else _RETRY_DISK_S)
        self.report.oldest = outbox.oldest_unsent()
        deaf = f"the broker does not let it read {self._prefix}/command; check the ACL"
        trouble = self._sender.trouble or self._readback.trouble(self._lasted_s)
        self.trouble = trouble or (deaf if self._deaf else None)
        if self._said_farewell or self.offline:
            return
        if now_s - self._repeated_s >= REPEAT_S:
            if self._repeated_s == self._connected_s:
                self._throttle = Throttle()
                self._sender.stop_echo("state")
            self._repeated_s = now_s
            self._sender.offer([outbox.current["state"], self._live(self.report.announce())])
        elif self.report.has_news:
            self._sender.offer([self._live(self.report.announce())])

    def _check_pipeline(self) -> None:
        """Repeating the state vouches for it, so a hung pipeline's is withdrawn."""
        vitals = self.report.vitals
        hung = self.clock.monotonic() - vitals.beat_s > HUNG_AFTER_S and not self.inbox.closed
        if self._state and hung != self._hung:
            self._hung = hung
            withdrawn = self._state.silenced("the analysis has hung", vitals.time_s)
            self._sender.offer(self.outbox.add([withdrawn if hung else self._state]))


def _states(commit: Commit) -> list[State]:
    return [message for message in commit.messages if isinstance(message, State)]

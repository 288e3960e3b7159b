"""Passes on what the pipeline says, each alarm with the checkpoints behind it."""

from collections.abc import Iterable, Sequence
from typing import Any

import structlog

from edge_agent.checkpoints import Checkpoint
from edge_agent.errors import printable
from edge_agent.messages import Alarm, Change, Message, State, utc
from edge_agent.pipeline.core import Evidence, Output, Pipeline
from edge_agent.service.archive import Archive
from edge_agent.service.clock import Instant
from edge_agent.service.configuration import Configuration
from edge_agent.service.notify import notify
from edge_agent.sources.contract import StoredSource
from edge_agent.store.checkpoints import SERVICE, Packed, pack, unpack
from edge_agent.store.history import parse_message
from edge_agent.store.incidents import Incident
from edge_agent.store.outbox import alarms_among
from edge_agent.uplink.commands import CommandGate
from edge_agent.uplink.delivery import Answer, Commit, Delivery

log = structlog.get_logger()

_WORTH_SAVING = ("alarm", "state", "baseline", "change")
_SAVE_EVERY_SUMMARIES = 60
"""Files are read faster than they were written, and what is learned from them must keep up."""
_AFTER_AN_INCIDENT = (
    "An alarm may have been lost. Inspect the bridge and the gateway's disk, then reset this alarm."
)


class _Saved(Checkpoint):
    moment: Instant
    commands: list[str]
    """The ids of those that have been carried out."""


class Publisher:
    """Keeps the pipeline and the outbox in agreement. Only the pipeline's thread uses it."""

    def __init__(self, configuration: Configuration, delivery: Delivery, archive: Archive) -> None:
        self.configuration, self.delivery, self.archive = configuration, delivery, archive
        self.gate = CommandGate()
        self.data_time_s: float | None = None
        self.saved_s = delivery.clock.monotonic()
        self._clock, outbox = delivery.clock, delivery.outbox
        self.checkpoints = outbox.checkpoints
        """The latest, which are committed or on their way."""
        self._alarms = {alarm.name: alarm for alarm in alarms_among(outbox.current.values())}
        """The latest message of each."""
        stored = outbox.current.get("structure")
        self._structure = parse_message(stored.payload) if stored else None
        self._unusable: Packed | None = None
        self._incidents: list[Incident] = []
        self._reported = self._summaries = 0
        self._ending: tuple[str, bool] | None = None

    @property
    def pipeline(self) -> Pipeline:
        return self.configuration.assembly.pipeline

    @property
    def time_s(self) -> float:
        """What to label a message with: a replay or simulation has its own time."""
        own_time = not self.configuration.live and self.data_time_s is not None
        return (self.data_time_s or 0.0) if own_time else self._clock.time()

    def envelope(self) -> dict[str, Any]:
        settings = self.configuration.settings
        names = {"site": settings.site, "gateway": settings.gateway}
        return {**names, "simulated": not self.configuration.live, "time": utc(self.time_s)}

    def change(self, what: Any, detail: str, by: str | None = None) -> Change:
        log.info(detail, **({"by": by} if by else {}))
        hashes = self.configuration.hashes
        return Change(**self.envelope(), what=what, detail=detail, by=by, hashes=hashes)

    def emit(
        self, outputs: Sequence[Output], *, save: bool = False, answer: Answer | None = None
    ) -> None:
        if not (outputs or save or answer):
            return
        if self._ending and any(isinstance(each, State) for each in outputs):
            outputs = [*(each for each in outputs if not isinstance(each, State)), *self._last()]
        messages = [self._noted(each) for each in outputs if not isinstance(each, Evidence)]
        saved = None
        try:
            if save or any(message.kind in _WORTH_SAVING for message in messages):
                saved = self._save()
            elif any(message.kind == "summary" for message in messages):
                saved = self._save_progress()
        finally:
            # An alarm goes out even if a component cannot be saved.
            self.delivery.post(Commit(messages, saved, answer, self._reported, self._unusable))
            self._reported, self._unusable = 0, None
            for each in outputs:
                if isinstance(each, Evidence):
                    self.archive.keep(each)

    def _save(self) -> Packed:
        self.saved_s, self._summaries = self._clock.monotonic(), 0
        own = _Saved(moment=Instant.now(self._clock), commands=list(self.gate.done))
        self.checkpoints = pack({**self.pipeline.save(), SERVICE: own.dump()})
        return self.checkpoints

    def _save_progress(self) -> Packed | None:
        """How far a logger's files are summarised, so that a kill repeats and skips nothing."""
        sources = zip(self.configuration.assembly.sources, self.pipeline.progress, strict=True)
        stored = {
            part.name: part.save() for each, part in sources if isinstance(each, StoredSource)
        }
        if not stored:
            return None
        self.checkpoints = self.checkpoints | pack(stored)
        self._summaries += 1
        return self._save() if self._summaries >= _SAVE_EVERY_SUMMARIES else self.checkpoints

    def restore(self, without: dict[str, str]) -> None:
        """Give a new pipeline the checkpoints, but for these components, and the open alarms."""
        saved = {name: s for name, s in unpack(self.checkpoints).items() if name not in without}
        failures, downtime_s = dict(without), None
        try:
            if SERVICE in saved:
                own = _Saved.load(saved.pop(SERVICE))
                downtime_s = Instant.now(self._clock).seconds_since(own.moment)
                self.gate.done.extend(() if self.gate.done else own.commands)
        except (ValueError, TypeError, AttributeError) as error:
            failures[SERVICE] = type(error).__name__
        failures |= self.pipeline.restore(saved, downtime_s)
        self.pipeline.adopt(list(self._alarms.values()))
        if failures:
            self._unusable = self.checkpoints
            self.delivery.outbox.losses["unusable_states"] += 1
            parts = ", ".join(f"{name} ({printable(why)[:200]})" for name, why in failures.items())
            words = f"The saved state of {parts} is unusable, and starts afresh."
            self._incidents.append(Incident(f"{words} A copy is kept as saved.damaged."))

    def note(self, incidents: Iterable[Incident]) -> None:
        """The outbox's incidents, of which the next ``catch_up`` makes alarms."""
        for incident in incidents:
            self._incidents.append(incident)
            self._reported += 1

    def catch_up(self) -> list[Output]:
        """What brings the outbox level with the pipeline, after a start, a swap or an incident."""
        incidents = self._incidents
        for incident in incidents:
            self.pipeline.adopt(incident.alarms)
        settings, outputs = self.configuration.settings, list[Output]()
        for alarm in self.pipeline.current():
            if isinstance(alarm, Alarm) and _gist(alarm) != _gist(self._alarms.get(alarm.name)):
                names = {"site": settings.site, "gateway": settings.gateway}
                outputs.append(alarm.model_copy(update=names))
        for subject in dict.fromkeys(each.subject for each in incidents):
            told = [each.explanation for each in incidents if each.subject == subject]
            text = " ".join(dict.fromkeys([*told, *[_AFTER_AN_INCIDENT] * (subject == "database")]))
            outputs += self.pipeline.fault(
                subject, printable(text), self.time_s, "major", doubt=True
            )
        self._incidents = []
        structure = self.pipeline.structure(self.time_s)
        if _description(structure) != _description(self._structure):
            outputs.append(structure)
            self._structure = structure
        return outputs

    def forget(self) -> list[Output]:
        """Clear the alarms of earlier runs, for a replay or simulation that starts afresh."""
        self._incidents.clear()
        cleared = {"event": "cleared", "active": False, "by": None, "note": "started afresh"}
        cleared |= {"shelved": False, "shelved_until": None, **self.envelope()}
        return [alarm.model_copy(update=cleared) for alarm in self._alarms.values() if alarm.active]

    def conclude(self, why: str, *, lapsed: bool = False) -> None:
        """From now on, no state is valid for any time."""
        last = self.pipeline.stop(why, self.time_s, lapsed=lapsed)
        self.emit([*last, self.change("stopped", why)])
        self._ending = (why, lapsed)

    def _last(self) -> list[Output]:
        assert self._ending
        return self.pipeline.stop(self._ending[0], self.time_s, lapsed=self._ending[1])

    def _noted(self, message: Message) -> Message:
        if isinstance(message, Alarm):
            self._alarms[message.name] = message
            say = log.warning if message.active else log.info
            say(f"alarm {message.event}", alarm=message.name, why=message.explanation)
        elif isinstance(message, State):
            if message.valid_for_s:
                log.info(f"condition {message.condition}", why=message.reason)
            notify(f"STATUS={message.condition}: {' '.join(message.reason.split())}")
        return message


def _gist(alarm: Alarm | None) -> object:
    return alarm and (alarm.episode, alarm.event, alarm.severity)


def _description(structure: Message | None) -> object:
    parts = ("supports_m", "sensors", "response")
    return [getattr(structure, name, None) or None for name in parts]

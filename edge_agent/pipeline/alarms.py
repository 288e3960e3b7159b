"""The life cycle of alarms, after ISA-18.2."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edge_agent.checkpoints import Checkpoint, SavedState
from edge_agent.detectors.contract import WORSE_GROWTH, Concern
from edge_agent.errors import UserError
from edge_agent.messages import SEVERITIES, Alarm, AlarmEvent, Command, Severity, alarm_name, utc
from edge_agent.pipeline.stamp import Stamp
from edge_agent.settings.alarms import AlarmSettings

# A cause that keeps changing is retold this often, and one that is only reworded less often.
_NEWS_EVERY_S = 600.0
_REWORD_EVERY_S = 86400.0
# A change that has moved by a tenth, and by more than its estimate jitters, is news.
_NEWS_GROWTH, _NEWS_BY = 0.1, 0.002
# To be worse, it must have grown by a whole point too.
_WORSE_BY = 0.01
# More open strikes than an inspection can tell apart; later ones join the last.
_MOST_EVENTS = 10
_OFF_THE_SHELF = {"shelved": False, "shelved_until": None}
_RETOLD = ("explanation", "label", "location", "confidence", "change", "change_per_day", "passed")

_Key = tuple[str | None, str, str | None]
"""Who raised an alarm, its type, and the subject that they gave it."""


@dataclass
class _Entry:
    message: Alarm
    subject: str | None
    """The concern's own. The alarm's ``channel`` differs where that name was taken."""
    annunciated_s: float
    """When it last called for attention."""
    annunciated_change: float | None = None
    reminders: int = 0
    shelved_until_s: float | None = None
    absent_since_s: float | None = None
    retold_s: float = -_REWORD_EVERY_S

    @property
    def key(self) -> _Key:
        return self.message.detector, self.message.type, self.subject


def _attributed(alarm: Alarm) -> Alarm:
    return alarm.model_copy(update={"detector": alarm.raised_by})


class _Saved(Checkpoint):
    VERSION = 2

    episodes: int
    entries: list[_Entry]

    @classmethod
    def upgrade(cls, saved: SavedState, version: int) -> SavedState:
        entries = []
        for entry in saved["entries"]:
            alarm = _attributed(Alarm.model_validate(entry["message"]))
            entries.append(entry | {"message": alarm, "subject": alarm.channel})
        return saved | {"entries": entries}


class AlarmBank:
    """Every alarm of one gateway. Each method returns the messages that it causes.

    An alarm that latches ends only by a reset. The others follow their cause, after a delay.
    """

    name = "alarms"

    def __init__(
        self, settings: AlarmSettings, response: Mapping[Severity, str], stamp: Stamp
    ) -> None:
        self._settings, self._response, self._stamp = settings, response, stamp
        self._entries: dict[str, _Entry] = {}
        self._open: list[_Entry] = []
        """The active ones, oldest first. Every step looks at them, and usually there are none."""
        self._pending_since_s: dict[_Key, float] = {}
        self._episodes = 0

    def current(self) -> list[Alarm]:
        return [entry.message for entry in self._entries.values()]

    def active(self) -> list[Alarm]:
        """The worst first."""
        alarms = [entry.message for entry in self._open]
        return sorted(alarms, key=lambda alarm: -SEVERITIES.index(alarm.severity))

    def faulty(self) -> set[tuple[str | None, str]]:
        """Each sensor whose alarm is active or waits for its on delay, after who found it."""
        keys = (*(entry.key for entry in self._open), *self._pending_since_s)
        return {(by, subject) for by, kind, subject in keys if kind == "sensor" and subject}

    def subject(self, alarm: Alarm) -> str | None:
        """What its detector calls it."""
        return self._entries[alarm.name].subject

    def present(self, detector: str | None, concern: Concern, **context: Any) -> list[Alarm]:
        """A cause holds. One episode is one alarm, however often this is said."""
        key, now_s = (detector, concern.type, concern.channel), self._stamp.now_s
        own = [entry for entry in self._open if entry.key == key]
        if concern.anew and any(entry.message.since == utc(self._stamp.time_s) for entry in own):
            # A stored recording has been read again after a restart.
            return []
        if own and not (concern.anew and len(own) < _MOST_EVENTS):
            own[-1].absent_since_s = None
            return [*self._retell(own[-1], concern, context)]
        if concern.type == "sensor":
            since_s = self._pending_since_s.setdefault(key, now_s)
            if now_s - since_s < self._settings.on_delay_s:
                return []
            del self._pending_since_s[key]
        envelope = self._stamp.envelope()
        self._episodes += 1
        message = Alarm(
            **envelope,
            **self._details(concern, context),
            **self._graded(concern),
            type=concern.type,
            channel=self._free_subject(detector, concern),
            detector=detector,
            episode=f"{concern.type}-{envelope['time']:%Y%m%dT%H%M%SZ}-{self._episodes}",
            event="raised",
            active=True,
            since=envelope["time"],
        )
        retold_s = -_REWORD_EVERY_S if concern.type in ("system", "impact") else now_s
        self._add(_Entry(message, concern.channel, now_s, _size(concern), retold_s=retold_s))
        return [message]

    def _add(self, entry: _Entry) -> None:
        self._entries[entry.message.name] = entry
        if entry.message.active:
            self._open.append(entry)

    def _free_subject(self, detector: str | None, concern: Concern) -> str | None:
        """No alarm takes the name of one that is open: ``impact-2``, or ``anomaly-classifier``."""
        taken = {entry.message.name for entry in self._open}
        marks = [*([] if concern.anew else [detector]), *map(str, range(2, len(taken) + 2))]
        others = ("-".join(filter(None, (concern.channel, mark))) for mark in marks)
        subjects = (concern.channel, *others)
        return next(each for each in subjects if alarm_name(concern.type, each) not in taken)

    def _details(self, concern: Concern, context: dict[str, Any]) -> dict[str, Any]:
        ago_s = concern.onset_ago_s
        onset = None if ago_s is None else utc(self._stamp.time_s - ago_s)
        told = {name: getattr(concern, name) for name in _RETOLD}
        return told | context | {"onset": onset, "shapes": list(concern.shapes)}

    def _graded(self, concern: Concern) -> dict[str, Any]:
        structural = concern.type not in ("sensor", "system")
        response = self._response.get(concern.severity) if structural else None
        return {"severity": concern.severity, "response": response}

    def _retell(self, entry: _Entry, concern: Concern, context: dict[str, Any]) -> Iterator[Alarm]:
        alarm, now_s = entry.message, self._stamp.now_s
        rise = SEVERITIES.index(concern.severity) - SEVERITIES.index(alarm.severity)
        if entry.annunciated_change is None:
            entry.annunciated_change = _size(concern)
        size, known = abs(_size(concern) or 0), abs(entry.annunciated_change or 0)
        grown = size + 1e-9 >= max(WORSE_GROWTH * known, known + _WORSE_BY)
        doubted = context.get("doubt") and (concern.explanation, True) != (
            alarm.explanation,
            alarm.doubt,
        )
        if rise > 0 or grown or doubted or (alarm.passed and not concern.passed):
            entry.annunciated_change, entry.retold_s = _size(concern), now_s
            graded = self._graded(concern) if rise > 0 else {}
            yield self._call_again(entry, **self._details(concern, context), **graded)
        elif concern.anew:
            yield self._call_again(entry)
        elif rise == 0 or concern.change is not None or concern.passed or not alarm.latches:
            # A milder finding of a latched alarm is told only if it measures the same change.
            wait_s = _wait_to_retell(alarm, concern)
            if wait_s is not None and now_s >= entry.retold_s + wait_s:
                entry.retold_s = now_s
                context = context | {"doubt": alarm.doubt}
                yield self._change(entry, "updated", **self._details(concern, context))

    def absent(self, detector: str | None, alarm_type: str, subject: str | None) -> None:
        """A cause has gone. Unless its alarm latches, ``tick`` clears it after the off delay."""
        key = (detector, alarm_type, subject)
        self._pending_since_s.pop(key, None)
        for entry in self._open:
            if entry.key == key and entry.absent_since_s is None:
                entry.absent_since_s = self._stamp.now_s

    def only(self, detector: str, concerns: Sequence[Concern]) -> None:
        """Every cause that this detector has found has gone, but for these."""
        if self._open or self._pending_since_s:
            held = {(detector, concern.type, concern.channel) for concern in concerns}
            for key in {*(entry.key for entry in self._open), *self._pending_since_s} - held:
                if key[0] == detector:
                    self.absent(*key)

    def update(self, alarm: Alarm, **details: Any) -> Alarm:
        return self._change(self._entries[alarm.name], "updated", **details)

    def tick(self) -> list[Alarm]:
        """Let time pass: delays end, shelves expire, and unanswered alarms are told again."""
        return [message for entry in self._open[:] if (message := self._due(entry))]

    def _due(self, entry: _Entry) -> Alarm | None:
        alarm, now_s = entry.message, self._stamp.now_s
        absent_s = None if alarm.latches else entry.absent_since_s
        if absent_s is not None and now_s - absent_s >= self._settings.off_delay_s:
            return self._change(entry, "cleared", active=False, **_OFF_THE_SHELF)
        if entry.shelved_until_s is not None:
            return self._unshelve(entry) if now_s >= entry.shelved_until_s else None
        if not alarm.acknowledged and self._reminders_due(entry) > entry.reminders:
            return self._change(entry, "updated")
        return None

    def _reminders_due(self, entry: _Entry) -> int:
        """Each waits twice as long as the last, so a forgotten alarm floods nobody."""
        waited_s = self._stamp.now_s - entry.annunciated_s
        return int(waited_s / self._settings.escalate_after_s).bit_length()

    def operate(self, command: Command) -> Alarm:
        """Carry out an operator's command, or refuse it with a ``UserError``."""
        entry = self._target(command)
        alarm = entry.message
        signed: dict[str, Any] = {"by": command.by, "note": command.note or None}
        # An alarm that cleared by itself still waits for somebody to have seen it.
        if command.action == "acknowledge" and (alarm.active or not alarm.acknowledged):
            return self._change(entry, "acknowledged", acknowledged=True, **signed)
        if not alarm.active:
            raise UserError(f"the alarm '{command.alarm}' is no longer active")
        if command.action == "reset":
            fields = {"active": False, "acknowledged": True, **_OFF_THE_SHELF}
            return self._change(entry, "reset", **fields, **signed)
        if command.action == "unshelve":
            if not alarm.shelved:
                raise UserError(f"the alarm '{command.alarm}' is not shelved")
            return self._unshelve(entry, **signed)
        longest_s = self._settings.max_shelve_s
        if command.duration_s is None or command.duration_s > longest_s:
            raise UserError(f"shelve needs a duration_s of at most {longest_s:g} (max_shelve_s)")
        entry.shelved_until_s = self._stamp.now_s + command.duration_s
        until = utc(self._stamp.time_s + command.duration_s)
        return self._change(entry, "shelved", shelved=True, shelved_until=until, **signed)

    def _target(self, command: Command) -> _Entry:
        entry = self._entries.get(command.alarm or "")
        if entry is None:
            known = ", ".join(entry.message.name for entry in self._open) or "none"
            raise UserError(f"there is no alarm '{command.alarm or ''}'; active alarms: {known}")
        if command.episode not in (None, entry.message.episode):
            raise UserError(f"'{command.alarm}' has been raised again since; look at the new alarm")
        return entry

    def _call_again(self, entry: _Entry, **details: Any) -> Alarm:
        """Whoever answered the alarm had not seen this."""
        entry.annunciated_s, entry.reminders = self._stamp.now_s, 0
        fields = {"acknowledged": False, "unanswered_s": 0.0, **_OFF_THE_SHELF}
        doubt = details.pop("doubt", False) or entry.message.doubt
        return self._change(entry, "escalated", **fields, **details, doubt=doubt)

    def _unshelve(self, entry: _Entry, **signed: Any) -> Alarm:
        entry.annunciated_s, entry.reminders = self._stamp.now_s, 0
        return self._change(entry, "unshelved", unanswered_s=0.0, **_OFF_THE_SHELF, **signed)

    def _change(self, entry: _Entry, event: AlarmEvent, **fields: Any) -> Alarm:
        alarm = entry.message
        update = {**self._stamp.envelope(), "event": event, "by": None, "note": None}
        if alarm.active and not (alarm.acknowledged or alarm.shelved):
            update["unanswered_s"] = float(round(self._stamp.now_s - entry.annunciated_s))
            entry.reminders = self._reminders_due(entry)
        entry.message = alarm.model_copy(update=update | fields)
        if not entry.message.shelved:
            entry.shelved_until_s = None
        if not entry.message.active:
            self._open = [each for each in self._open if each is not entry]
        return entry.message

    def adopt(self, stored: Sequence[Alarm]) -> None:
        """Take up active alarms that the saved state lacks, as when it was lost or is an old spare.

        Otherwise the state could turn healthy beside a damage alarm that nobody can reset.
        """
        now_s = self._stamp.now_s
        for alarm in (_attributed(each) for each in stored if each.active):
            known = next(
                (e for e in self._entries.values() if e.message.episode == alarm.episode), None
            )
            subject = _own_subject(alarm)
            if known:
                rank = SEVERITIES.index
                if known.message.active and rank(alarm.severity) > rank(known.message.severity):
                    known.message = alarm.model_copy(update={"channel": known.message.channel})
                continue
            if any(entry.message.name == alarm.name for entry in self._open):
                if not alarm.latches:
                    continue
                concern = Concern(alarm.type, alarm.severity, "", subject, anew=True)
                alarm = alarm.model_copy(update={"channel": self._free_subject(None, concern)})
            # How long a shelf had left is not known, so it ends.
            self._add(
                _Entry(alarm, subject, now_s, alarm.change, 0, now_s if alarm.shelved else None)
            )

    def end_shelves(self) -> None:
        """The time spent switched off is in doubt, so shelves end at the next tick."""
        for entry in self._open:
            if entry.message.shelved:
                entry.shelved_until_s = self._stamp.now_s

    def save(self) -> SavedState:
        ended = [entry for entry in self._entries.values() if not entry.message.active]
        return _Saved(episodes=self._episodes, entries=ended + self._open).dump()

    def restore(self, state: SavedState) -> None:
        saved = _Saved.load(state)
        self._episodes, self._entries, self._open = saved.episodes, {}, []
        for entry in saved.entries:
            self._add(entry)


def _size(concern: Concern) -> float | None:
    return concern.change if concern.magnitude is None else concern.magnitude


def _wait_to_retell(alarm: Alarm, concern: Concern) -> float | None:
    """How long after its last update this concern is worth another; None if it is not."""
    if concern.type == "sensor":
        return 0.0 if concern.label != alarm.label else None
    if concern.passed != alarm.passed:
        return 0.0
    if (concern.label, concern.location) != (alarm.label, alarm.location):
        return _NEWS_EVERY_S
    if concern.explanation == alarm.explanation:
        return None
    if concern.change is None or alarm.change is None:
        return _NEWS_EVERY_S
    moved = abs(concern.change - alarm.change) > max(_NEWS_GROWTH * abs(alarm.change), _NEWS_BY)
    return _NEWS_EVERY_S if moved else _REWORD_EVERY_S


def _own_subject(alarm: Alarm) -> str | None:
    """Undoes ``_free_subject``."""
    if alarm.type == "impact" or alarm.channel == alarm.detector:
        return None
    return alarm.channel and alarm.channel.removesuffix(f"-{alarm.detector}")

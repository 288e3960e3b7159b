"""The bridge's condition, by the rules of judgement: healthy must be earned."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge_agent.checkpoints import Checkpoint, SavedState
from edge_agent.detectors.contract import Detector, Finding, Standing
from edge_agent.messages import Alarm, Condition, State
from edge_agent.pipeline.alarms import AlarmBank
from edge_agent.pipeline.stamp import Stamp
from edge_agent.signals import Layout, WindowSpec

# Three missed repeats of the state, which is sent every 60 s.
_VALID_FOR_S = 180.0
# A detector's reason may hold a figure that moves with every window.
_REWORD_AFTER_S = 600.0
_WAITING = "waiting for enough data to judge"
_UNVOUCHED = (
    "alarms are watched for, but nothing here can show health; "
    "that takes limits, a baseline or a model"
)


@dataclass(frozen=True)
class _View:
    standing: Standing
    reason: str
    label: str | None = None
    valid_until_s: float = math.inf
    late: bool = False


class _Decision(NamedTuple):
    condition: Condition
    cause: str
    """A change of this is announced at once, where a change of wording waits."""
    reason: str
    label: str | None = None


class _Saved(Checkpoint):
    message: State | None
    since_s: float
    suspects: dict[str, str]


class StateKeeper:
    """Holds what each detector last said. Every ``State`` of a gateway is made here."""

    name = "state"

    def __init__(
        self,
        layouts: Sequence[Layout],
        detectors: Mapping[Detector, int],
        alarms: AlarmBank,
        stamp: Stamp,
        min_good_share: float,
    ) -> None:
        """``detectors`` gives the source that each one reads."""
        self._layouts, self._detectors = layouts, detectors
        self._alarms, self._stamp, self._min_good_share = alarms, stamp, min_good_share
        vouched = {source for detector, source in detectors.items() if detector.vouches}
        pending = {source for source, layout in enumerate(layouts) if layout.pending}
        self._needed = sorted(vouched | pending if vouched else range(len(layouts)))
        """The sources without which nothing can be said. The loss of another only degrades."""
        self._views: dict[str, _View] = {}
        self._announced: tuple[object, ...] = ()
        self._announced_s = 0.0
        self.message: State | None = None
        self.since_s = 0.0
        self.no_data: dict[int, str] = dict.fromkeys(range(len(layouts)), "waiting for data")

    def hear(self, detector: str, finding: Finding, measured_s: float) -> None:
        if finding.standing == "healthy" and finding.condition != "healthy":
            # Trust from before a restart or a reset counts only once a window bears it out.
            before = self._views.get(detector)
            if before is None or before.standing != "healthy":
                self._views[detector] = _View("unknown", finding.declined or _WAITING)
                return
        # Evidence against the bridge does not lapse because no further window came.
        lasts_s = math.inf if finding.standing == "suspect" else finding.valid_for_s
        label = finding.label if finding.condition == "healthy" else None
        self._views[detector] = _View(finding.standing, finding.reason, label, measured_s + lasts_s)

    def hear_late(self, detector: str, finding: Finding) -> None:
        """Old data never shows health. It may raise a doubt, and can end only one of its own."""
        view = self._views.get(detector)
        if view and view.standing == "suspect" and not view.late:
            return
        if finding.standing == "suspect":
            self._views[detector] = _View("suspect", finding.reason, late=True)
        elif view and view.late:
            del self._views[detector]

    def forget(self, detector: str | None) -> None:
        """After a reset, health is earned anew. What other detectors suspect stands."""
        self._views = {
            name: view
            for name, view in self._views.items()
            if view.standing != "healthy" and name != detector
        }

    def too_few_sensors(self, source: int, faulty: set[str]) -> str | None:
        layout = self._layouts[source]
        names = layout.names or layout.slow_names
        good = len(set(names) - faulty)
        enough = good >= self._min_good_share * len(names)
        return None if enough else f"only {good} of {len(names)} sensors work"

    def _view(self, detector: Detector) -> _View:
        view = self._views.get(detector.name)
        if view is None:
            return _View("unknown", _WAITING)
        if view.standing == "healthy" and (silent := self.no_data.get(self._detectors[detector])):
            return _View("unknown", silent)
        if view.valid_until_s < self._stamp.now_s:
            spec = detector.spec
            windows = isinstance(spec, WindowSpec) and ("hammer blow" if spec.trigger else "window")
            reason = f"the {detector.name} has had no recent {windows or 'reading'} to judge"
            return _View("unknown", reason)
        return view

    def _decide(self, faulty: set[str]) -> _Decision:
        alarms = self._alarms.active()
        if damage := [alarm for alarm in alarms if alarm.type in ("damage", "anomaly")]:
            alarm = min(damage, key=lambda alarm: alarm.type != "damage")
            return _Decision("damaged", _cause(alarm), alarm.explanation, alarm.label)
        for source in self._needed:
            blind = self.no_data.get(source) or (faulty and self.too_few_sensors(source, faulty))
            if blind:
                return _Decision("unknown", blind, blind)
        for alarm in alarms:
            if alarm.type == "impact":
                return _Decision("unknown", "impact", "an impact awaits inspection and a reset")
            if alarm.type == "limit" or alarm.doubt:
                return _Decision("unknown", _cause(alarm), alarm.explanation)
        return self._by_detectors()

    def _by_detectors(self) -> _Decision:
        views = {each: self._view(each) for each in self._detectors if each.armed}
        for view in views.values():
            if view.standing == "suspect":
                return _Decision("unknown", "suspect", view.reason)
        vouching = {each: view for each, view in views.items() if each.vouches}
        if not vouching:
            learning = [view.reason for view in self._views.values() if view.standing == "learning"]
            if any(not each.armed for each in self._detectors):
                return _Decision("learning", "", "; ".join(learning) or "no detector is armed yet")
            return _Decision("unknown", _UNVOUCHED, _UNVOUCHED)
        healthy = [each for each, view in vouching.items() if view.standing == "healthy"]
        # Detectors of one source stand in for each other, but each source shows another part.
        shown = {self._detectors[each] for each in healthy}
        lacking = [view for each, view in vouching.items() if self._detectors[each] not in shown]
        if not lacking:
            checked = (view.reason for view in views.values() if view.standing == "healthy")
            return _Decision("healthy", "", "; ".join(checked), vouching[healthy[0]].label)
        reason = "; ".join(dict.fromkeys(view.reason for view in lacking))
        return _Decision("unknown", _WAITING if reason == _WAITING else "undecided", reason)

    def update(self) -> list[State]:
        """The state, if it has changed."""
        faulty = {channel for _, channel in self._alarms.faulty()}
        decision, now_s = self._decide(faulty), self._stamp.now_s
        for source in self.no_data.keys() - self._needed:
            faulty.update(self._layouts[source].names, self._layouts[source].slow_names)
        key = (decision.condition, decision.cause, faulty)
        before = self.message
        if before and key == self._announced:
            reworded = decision.reason != before.reason
            if not reworded or now_s - self._announced_s < _REWORD_AFTER_S:
                return []
        envelope = self._stamp.envelope()
        if before is None or before.condition != decision.condition:
            since, self.since_s = envelope["time"], now_s
        else:
            since = before.since
            if before.reason == _UNVOUCHED:
                self.since_s = now_s
        self._announced, self._announced_s = key, now_s
        self.message = State(
            **envelope,
            condition=decision.condition,
            label=decision.label,
            reason=decision.reason,
            since=since,
            degraded=sorted(faulty),
            valid_for_s=_VALID_FOR_S,
        )
        return [self.message]

    def blind_s(self) -> float | None:
        """How long the condition has been unknown, unless the settings allow nothing better."""
        state = self.message
        if state is None or state.condition != "unknown" or state.reason == _UNVOUCHED:
            return None
        return self._stamp.now_s - self.since_s

    def last(self, why: str, *, lapsed: bool) -> State:
        """The state to leave behind, which holds for no time. ``lapsed`` keeps its condition."""
        state = self.message or self.update()[0]
        if not lapsed:
            state = state.silenced(f"not measuring: {why}", self._stamp.time_s)
        return state.model_copy(update=self._stamp.envelope() | {"valid_for_s": 0.0})

    def save(self) -> SavedState:
        suspects = {name: v.reason for name, v in self._views.items() if v.standing == "suspect"}
        return _Saved(message=self.message, since_s=self.since_s, suspects=suspects).dump()

    def restore(self, state: SavedState) -> None:
        """Suspicion outlives a restart; health does not."""
        saved = _Saved.load(state)
        self.message, self.since_s = saved.message, saved.since_s
        for detector in self._detectors:
            if reason := saved.suspects.get(detector.name):
                self._views[detector.name] = _View("suspect", reason)


def _cause(alarm: Alarm) -> str:
    return f"{alarm.episode} {alarm.severity}"

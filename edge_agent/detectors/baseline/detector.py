"""The baseline as a detector: it watches with a given baseline, or first learns its own."""

import json
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from edge_agent.checkpoints import Checkpoint, SavedState
from edge_agent.detectors.baseline import wording
from edge_agent.detectors.baseline.file import Baseline, digest_of, parse_baseline
from edge_agent.detectors.baseline.gathering import Gathered, stride
from edge_agent.detectors.baseline.learning import learn_baseline
from edge_agent.detectors.baseline.migration import teach_curve
from edge_agent.detectors.baseline.observation import Observation, modal_spec, observe
from edge_agent.detectors.baseline.settings import ModeSettings
from edge_agent.detectors.baseline.watch import Watch
from edge_agent.detectors.contract import Concern, Finding
from edge_agent.errors import UserError
from edge_agent.features.dlm.weather import DAY_S
from edge_agent.features.modes import USABLE_BAND
from edge_agent.messages import AlarmType
from edge_agent.signals import Layout, Window, WindowSpec
from edge_agent.structure import StructureSettings

_MOST_COPIES = 2


class _Saved(Checkpoint):
    VERSION: ClassVar[int] = 2

    origin: str
    """A digest of the baseline file that was in force; empty if there was none."""
    label: str = ""
    watch: Watch | None = None
    gathered: Gathered
    copies: list[str] = Field(default_factory=list)
    """Earlier baselines as their files, the latest last."""
    note: str = ""


class BaselineDetector:
    """A ``Detector``. With no ``layout`` it has no windows, and judges ``Observation``s alone."""

    name = "baseline"
    vouches = True

    def __init__(
        self,
        baseline: Baseline | None,
        layout: Layout | None,
        settings: ModeSettings,
        structure: StructureSettings | None = None,
    ) -> None:
        self._layout, self._settings = layout, settings
        self._structure = structure or StructureSettings()
        self.spec = _spec(baseline, layout, settings)
        self._file, self._learn_s = baseline, settings.learn_days * DAY_S
        self._origin = (baseline.digest or digest_of(baseline.text())) if baseline else ""
        self._state = self._fresh()

    def _fresh(self) -> _Saved:
        watch = self._file and Watch(baseline=self._file.model_copy(deep=True), note="loaded")
        return _Saved(
            origin=self._origin, label=self._settings.learn_label, watch=watch, gathered=Gathered()
        )

    @property
    def armed(self) -> bool:
        return self._state.watch is not None

    def measure(self, window: Window) -> Observation:
        return observe(window, self.spec)

    def judge(self, measurement: Observation) -> Finding:
        observation, state = measurement.without(self._settings.exclude_hz), self._state
        gathered_s = state.gathered.gathered_s + observation.duration_s
        if state.watch is None and gathered_s >= self._learn_s - 1e-3:
            self._arm(observation.duration_s)
        if state.watch:
            return state.watch.judge(observation, self._structure)
        gathered, days = state.gathered, self._settings.learn_days
        gathered.add(observation, self._learn_s)
        reason = f"learning the baseline: {int(gathered.gathered_s / DAY_S)} of {days:g} days"
        setback = "no channel is usable" if gathered.wasted_s > DAY_S else gathered.setback
        words = f"The baseline cannot arm, so no anomaly would be noticed: {setback}."
        known_c = observation.temperatures_c[np.isfinite(observation.temperatures_c)]
        return Finding(
            "learning",
            "learning",
            reason + (f", and going on because {setback}" if setback else "") + state.note,
            2.5 * observation.duration_s,
            concerns=(Concern("system", "major", words, channel="baseline"),) if setback else (),
            modes=wording.readings(observation),
            temperature_c=round(float(known_c.mean()), 2) if len(known_c) else None,
        )

    def _arm(self, window_s: float) -> None:
        state, gathered = self._state, self._state.gathered
        kept = [each.without(self._settings.exclude_hz) for each in gathered.observations(window_s)]
        try:
            baseline = learn_baseline(kept, stride(self._learn_s, window_s))
        except UserError as error:
            # It tries again after a tenth more.
            gathered.setback = str(error)
            gathered.gathered_s *= 0.9
            return
        if self._layout:
            baseline.sample_rate_hz = self._layout.sample_rate_hz
            baseline.analysis_rate_hz = self.spec.sample_rate_hz
        note = f"learned from {self._settings.learn_days:g} days of data"
        if change := baseline.monitor.change:
            note += f". {wording.describe_change(change, baseline.span_s)}"
            if change.passed:
                baseline.monitor.forget()
        state.watch = Watch(baseline=baseline, note=note, last_s=kept[-1].elapsed_s)
        state.gathered, state.note = Gathered(), ""

    def reset(self, alarm_type: AlarmType, channel: str | None) -> None:
        if (watch := self._state.watch) is None:
            return
        if alarm_type == "sensor" and channel:
            watch.accepted = sorted({*watch.accepted, channel})
        elif alarm_type == "system":
            watch.absent, watch.renaming_s = watch.lost, 0
        else:
            watch.location = None
            watch.baseline.monitor.reset()
            watch.baseline.shapes.forget_recent()

    def command(self, action: str, argument: str) -> str:
        """``export``, ``import`` (of a file's text), ``rollback`` or ``accept`` (with a note)."""
        state, watch = self._state, self._state.watch
        if action == "import":
            return self._replace(argument, "imported", _copies(state))
        if action == "rollback":
            if not state.copies:
                raise UserError("there is no earlier baseline to roll back to")
            # The one in force goes to the back, so that repeating this goes round them all.
            copies = [watch.baseline.text()] if watch else []
            return self._replace(state.copies[-1], "rolled back", copies + state.copies[:-1])
        if action not in ("export", "accept"):
            raise UserError(
                f"the baseline takes export, import, rollback or accept, not {action!r}"
            )
        if watch is None:
            raise UserError(f"the gateway is still learning, so it has no baseline to {action}")
        if action == "export":
            return watch.baseline.text()
        if not argument.strip():
            raise UserError("say what changed with --note, such as 'new surfacing'")
        baseline = watch.baseline
        state.copies = _copies(state)
        baseline.monitor.accept()
        baseline.shapes.relearn()
        baseline.tracks.excuse()
        watch.note, watch.unwatched = f"accepted as the new normal: {argument}", None
        return (
            f"Accepted the present modes as normal ({argument}). An open alarm still needs a reset."
        )

    def _replace(self, text: str, note: str, copies: list[str]) -> str:
        baseline, state = parse_baseline(text, "the file"), self._state
        if self._layout:
            _refuse_beyond(baseline, self.spec.sample_rate_hz)
        answer = f"The baseline is {note}." + " The one it replaces is kept." * self.armed
        state.watch, state.copies = Watch(baseline=baseline, note=note), copies
        state.gathered = Gathered()
        return answer

    def save(self) -> SavedState:
        return self._state.dump()

    def restore(self, state: SavedState) -> None:
        saved = _Saved.load(state) if "version" in state else self._upgraded(state)
        # Without its file a gateway goes on with what it has: to learn afresh would hide damage.
        relabelled = saved.label != self._settings.learn_label
        if saved.origin != self._origin if self._file else relabelled:
            kept = "; the baseline before is kept for rollback" if saved.watch else ""
            saved = self._fresh().model_copy(update={"copies": _copies(saved), "note": kept})
            if saved.watch:
                saved.watch.note = f"loaded{kept}"
        elif saved.watch and saved.watch.note is None:
            saved.watch.note = "learned earlier"
        self._state = saved

    def _upgraded(self, old: dict[str, Any]) -> _Saved:
        """Version 1 held only a digest of its file or of its channels, window and label."""
        saved, label = _Saved(origin=old["owner"], gathered=Gathered()), self._settings.learn_label
        channels, window_s = self.spec.channels, self.spec.duration_s
        if old.get("learned"):
            baseline = parse_baseline(old["learned"], "the learned baseline")
            saved.watch = Watch(baseline=baseline, note=None)
            channels, window_s = baseline.channels, baseline.window_s if self._layout else window_s
        elif (file := self._file) and old["owner"] == digest_of(
            file.windows, file.span_s, file.frequencies_hz
        ):
            saved = self._fresh()
        elif "kept" in old:
            saved.gathered = Gathered(**old, channels=channels)
        if saved.watch and old["watch"]["curve"]:
            teach_curve(saved.watch.baseline.monitor, json.loads(old["watch"]["curve"]))
        same = old["owner"] == digest_of(channels, round(window_s), label)
        return saved.model_copy(update={"label": label if same else f"before {label}"})


def _copies(saved: _Saved) -> list[str]:
    """Its copies, with one of the baseline in force."""
    return [*saved.copies, *([saved.watch.baseline.text()] if saved.watch else [])][-_MOST_COPIES:]


def _refuse_beyond(baseline: Baseline, rate_hz: float) -> None:
    if (highest_hz := max(baseline.frequencies_hz)) > 1.05 * USABLE_BAND * rate_hz:
        raise UserError(
            f"the baseline has a mode at {highest_hz:.4g} Hz, which data analysed at "
            f"{rate_hz:g} Hz cannot show; learn one from data of this rate"
        )


def _spec(baseline: Baseline | None, layout: Layout | None, settings: ModeSettings) -> WindowSpec:
    if layout is None:
        return WindowSpec((), 1 / settings.window_s, 1)
    if baseline is None:
        return modal_spec(layout, settings.window_s, settings.max_frequency_hz)
    _refuse_beyond(baseline, layout.sample_rate_hz)
    if baseline.analysis_rate_hz is None:
        # A table says nothing of how its frequencies were measured.
        top_hz = settings.max_frequency_hz or max(2 * max(baseline.frequencies_hz), 1)
        return modal_spec(layout, min(baseline.window_s, settings.window_s), top_hz)
    rate_hz = min(baseline.analysis_rate_hz, layout.sample_rate_hz)
    # If a sensor that it knows has gone, any other may be its successor.
    channels = baseline.channels if {*baseline.channels} <= {*layout.names} else layout.names
    return WindowSpec(channels, rate_hz, round(baseline.window_s * rate_hz), layout.temperatures)

"""Judging one observation after another against a baseline, which goes on learning."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from pydantic import Field

from edge_agent.detectors.baseline import wording
from edge_agent.detectors.baseline.file import Baseline
from edge_agent.detectors.baseline.location import ModalChange, locate
from edge_agent.detectors.baseline.observation import Observation, renamed, unnamed
from edge_agent.detectors.contract import BaselineView, Concern, Finding, Standing
from edge_agent.features.dlm.changes import QUEUE
from edge_agent.features.dlm.regression import Forecast
from edge_agent.features.dlm.stored import Stored
from edge_agent.features.dlm.unwatched import UNWATCHED_S, Unwatched
from edge_agent.features.dlm.weather import (
    DAY_S,
    HOUR_S,
    LONG_GAP_S,
    MOST_THERMOMETERS,
    are_readings,
)
from edge_agent.features.modes.tracking import Indices
from edge_agent.messages import Condition
from edge_agent.signals import Floats, Mask
from edge_agent.structure import CANNOT_TELL, StructureSettings

_SUSPECT = 0.8
"""Of the threshold. A healthy bridge is past it for about one window in a thousand."""
_FAR = 4.5
"""Per cent. A window with a mode this far out, or lower than standing traffic could make it, is
never healthy, unless that is within three standard deviations."""
_CLOSE = 3.0
"""Per cent. Modes nearer than this to each other trade shapes with the temperature."""
_SEEN_SHARE = 0.5
"""Of a mode's shape that must lie on usable channels for its absence to count."""


class Step(NamedTuple):
    forecast: Forecast
    columns: Indices
    values: Floats
    rewired: list[int]


def follow(baseline: Baseline, observation: Observation, passed_s: float) -> Step:
    """Match a window's modes to the tracks. Its sensors are in the baseline's order."""
    monitor, shapes = baseline.monitor, baseline.shapes
    forecast = monitor.expect(passed_s, observation.temperatures_c)
    observed = 100 * np.log(observation.frequencies_hz)
    if observation.shapes is None or not baseline.channels:
        return Step(forecast, *baseline.tracks.follow(observed, forecast, 1, True), [])
    found, power = shapes.rewired(observation.shapes), shapes.usual() ** 2
    watched: Mask | bool = True
    if observation.usable is not None:
        watched = power @ observation.usable[shapes.places] >= _SEEN_SHARE * power.sum(axis=1)
    columns, values = baseline.tracks.follow(observed, forecast, shapes.agreement(found), watched)
    apart = np.abs(forecast.expected - forecast.expected[:, None]) > _CLOSE
    own = np.pad(found, ((0, 1), (0, 0)))[columns]
    distinct, learns = apart.sum(axis=1) == len(apart) - 1, not monitor.regression.changed
    # With no thermometer, what looks like frost is learned with the coldest shapes.
    temperature_c = forecast.weather.temperature_c
    if temperature_c is None and forecast.frost:
        temperature_c = -10
    rewired = shapes.add(own, distinct, temperature_c, passed_s, learns)
    return Step(forecast, columns, values, rewired)


class Watch(Stored):
    baseline: Baseline
    note: str | None
    """Why the baseline is to be published with the next finding."""
    last_s: float | None = None
    published_c: tuple[float, float] | None = None
    accepted: list[str] = Field(default_factory=list)
    """Sensors whose new wiring a person has accepted."""
    lost: list[str] = Field(default_factory=list)
    absent: list[str] = Field(default_factory=list)
    """Thermometers whose absence a person has accepted."""
    location: tuple[float, str] | None = None
    """The age of the change when it was last located, and where."""
    renaming: str = ""
    renaming_s: float = 0.0
    unwatched: Unwatched | None = None

    def judge(self, observation: Observation, structure: StructureSettings) -> Finding:
        baseline, monitor, elapsed_s = self.baseline, self.baseline.monitor, observation.elapsed_s
        passed_s = elapsed_s - self.last_s if self.last_s is not None else LONG_GAP_S
        passed_s, self.last_s = passed_s if passed_s > 0 else observation.duration_s, elapsed_s
        self.renaming_s = max(self.renaming_s - observation.duration_s, 0)
        present, observation = observation.thermometer_names, self._fitted(observation)
        if passed_s >= UNWATCHED_S and not self.unwatched:
            self.unwatched = Unwatched.since(monitor)
        step = follow(baseline, observation, passed_s)
        forecast, temperature_c = step.forecast, step.forecast.weather.temperature_c
        monitor.take(forecast, step.values)
        self.accepted = sorted({*self.accepted} - {baseline.channels[i] for i in step.rewired})

        healthy = forecast.healthy
        if monitor.regression.changed:
            # Finding a change takes back what the weights had learned of it.
            healthy = monitor.regression.curve(forecast.weather.regressors[None])[0][:, 0]
        expected_hz, seen = np.exp(healthy / 100), step.columns >= 0
        anomaly = wording.anomaly(baseline, expected_hz, temperature_c)
        if anomaly:
            anomaly = replace(anomaly, location=self._locate(structure, expected_hz, temperature_c))
        declined = None if seen.any() else wording.nothing_found(observation)
        condition, standing, reason = self._standing(step, anomaly, declined)
        scores = {
            "anomaly": round(max(monitor.score, float(bool(anomaly and not anomaly.passed))), 3)
        }
        if seen.any():
            weights = seen / forecast.noise
            loss = weights[seen] @ (forecast.healthy - step.values)[seen] / weights.sum()
            scores["frequency_loss"] = round(float(loss) / 100, 5)
        concerns = [
            anomaly,
            *wording.miswired(baseline, self.accepted),
            self._thermometers(present),
        ]
        return Finding(
            condition,
            standing,
            reason,
            (baseline.longest_wait_s / baseline.window_s + 1.5) * observation.duration_s,
            declined=declined,
            concerns=tuple(filter(None, concerns)),
            scores=scores,
            modes=wording.readings(observation, step.columns, expected_hz),
            temperature_c=None if temperature_c is None else round(temperature_c, 2),
            baseline=self._view(),
        )

    def _fitted(self, observation: Observation) -> Observation:
        """With its sensors in the baseline's order, after taking up any that are new or renamed."""
        baseline, present = self.baseline, observation.thermometer_names
        before, reading = baseline.temperatures, are_readings(observation.temperatures_c)
        baseline.temperatures = after = renamed(before, present)
        if after != before and before != unnamed(len(before)) and observation.thermometers:
            self.renaming, self.renaming_s = wording.renaming(before, after), DAY_S
        if observation.thermometers and {*after} <= {*present}:
            for name in compress(present, reading):
                if name not in after and len(after) < MOST_THERMOMETERS:
                    baseline.temperatures = after = (*after, name)
                    baseline.monitor.add_thermometer()
        if observation.channels != baseline.channels:
            if not {*observation.channels} & {*baseline.channels}:
                baseline.channels = renamed(baseline.channels, observation.channels)
            baseline.channels = tuple(dict.fromkeys(baseline.channels + observation.channels))
            baseline.shapes.widen(len(baseline.channels))
        fitted = observation.without(baseline.exclude_hz).arranged(after, baseline.channels)
        others_c = observation.temperatures_c[reading]
        if after and len(others_c) and not {*after} & {*present}:
            # None of its own is left, so the mean of those that there are stands in.
            usual_c = baseline.monitor.thermometers.usual_c
            fitted.temperatures_c[:] = others_c.mean() + usual_c - usual_c.mean()
        return fitted

    def _locate(
        self, structure: StructureSettings, expected_hz: Floats, temperature_c: float | None
    ) -> str:
        """It takes as long as fifty windows do, so it is done again only as the evidence grows."""
        monitor, shapes = self.baseline.monitor, self.baseline.shapes
        change, (at_s, place) = monitor.change, self.location or (0, CANNOT_TELL)
        if change is None:
            return CANNOT_TELL
        if not (change.passed or at_s <= change.age_s < min(1.2 * at_s, at_s + DAY_S)):
            found = ModalChange(
                frequencies_hz=expected_hz,
                shifts=change.sizes / 100,
                shift_errors=np.sqrt(monitor.regression.change[1]) / 100,
                before=shapes.expected(temperature_c),
                after=shapes.since(change.age_s),
                shape_errors=np.sqrt(
                    shapes.at(temperature_c)[2].sum(axis=1) / max(len(shapes.places), 1)
                )
                / 2,
            )
            place = locate(structure, self.baseline.channels, found)
            self.location = change.age_s, place
        return place

    def _standing(
        self, step: Step, anomaly: Concern | None, declined: str | None
    ) -> tuple[Condition, Standing, str]:
        baseline, forecast = self.baseline, step.forecast
        fallen = self._fallen_unwatched(step)
        if anomaly and not anomaly.passed:
            return "unknown" if declined else "damaged", "suspect", anomaly.explanation
        errors = step.values - forecast.expected
        shifts, scatter = step.values - forecast.healthy, baseline.monitor.regression.scatter
        far = errors**2 > np.maximum(9 * (forecast.doubt + forecast.noise), _FAR**2)
        # The filter soon expects a fall that it cannot yet call a change.
        spreads = np.sqrt(forecast.doubt + scatter.under(forecast.conditions).sum(axis=0))
        far |= -shifts > np.maximum(3 * spreads, QUEUE)
        if far.any() or baseline.monitor.score >= _SUSPECT:
            expected_hz = np.exp(forecast.healthy / 100)
            moved = wording.moved(shifts, expected_hz, forecast.weather.temperature_c)
            # One mode alone that is far out in one window is most likely misidentified.
            plain = baseline.monitor.score >= 1 and far.sum() != 1
            condition: Condition = "damaged" if plain and not declined else "unknown"
            return condition, "suspect", declined or f"the modes are off their baseline: {moved}"
        if fallen:
            return "unknown", "suspect", wording.fallen_unwatched(fallen)
        if (change := baseline.monitor.change) and change.unconfirmed and not change.calm:
            return "unknown", "suspect", "the change whose alarm was reset may still be there"
        overdue = baseline.tracks.overdue
        if declined and overdue[-1]:
            return "unknown", "unknown", declined
        if overdue[:-1].any():
            return "unknown", "suspect", wording.gone(overdue[:-1], baseline.frequencies_hz)
        reason = "the modes are where the baseline expects them"
        if self._blind:
            reason += f", but {wording.blind(baseline)}"
        return "unknown" if declined else "healthy", "healthy", reason

    def _fallen_unwatched(self, step: Step) -> float:
        if not self.unwatched:
            return 0.0
        fallen = self.unwatched.weigh(self.baseline.monitor, step.forecast, step.values)
        if self.unwatched.settled:
            self.unwatched = None
        return fallen

    @property
    def _blind(self) -> bool:
        """It has lost its thermometers, for longer than a reading or two."""
        baseline = self.baseline
        return bool(baseline.temperatures) and baseline.monitor.thermometers.missed_s > 3 * HOUR_S

    def _thermometers(self, present: tuple[str, ...]) -> Concern | None:
        known = self.baseline.temperatures
        self.lost = [name for name in known if name not in present]
        self.absent = [name for name in self.absent if name in self.lost]
        lost = [name for name in self.lost if name not in self.absent]
        if lost and not (present and known == unnamed(len(known))):
            rest = wording.blind(self.baseline) if self._blind else "the others stand in"
            words = f"The data no longer has the baseline's thermometer {', '.join(lost)}; {rest}."
        elif self.renaming_s:
            words = self.renaming
        else:
            return None
        return Concern("system", "warning", words, channel="thermometers")

    def _view(self) -> BaselineView | None:
        range_c, shown_c = self.baseline.monitor.thermometers.range_c, self.published_c
        if range_c and shown_c and max(shown_c[0] - range_c[0], range_c[1] - shown_c[1]) > 2:
            self.note = self.note or f"widened to cover {range_c[0]:.1f} to {range_c[1]:.1f} °C"
        if self.note is None:
            return None
        note, self.note, self.published_c = self.note, None, range_c
        return wording.view(self.baseline, note)

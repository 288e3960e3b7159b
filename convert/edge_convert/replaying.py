"""Runs labelled records through the agent's own pipeline, so that scores say what it would do."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.detectors.classifier.detector import Classifier, Measurement
from edge_agent.detectors.classifier.settings import ClassifierSettings
from edge_agent.inference.bundle import Bundle
from edge_agent.messages import Alarm, Assessment, Condition
from edge_agent.pipeline.core import Pipeline
from edge_agent.pipeline.steps import Job, Step
from edge_agent.settings import Settings
from edge_agent.signals import Floats, Layout
from edge_convert.evaluation import RecordAlarm
from edge_convert.records import Opened


class Judged(NamedTuple):
    """One window."""

    end_ms: int
    """From the start of the file."""
    temperature_c: float
    probabilities: Floats
    """NaN where the network could not be run."""
    condition: Condition
    cause: str
    """Why the condition is ``unknown``, or else empty."""
    measurement: Measurement


def columns(windows: Sequence[Judged]) -> list[NDArray[Any]]:
    """Their temperatures, probabilities, conditions and causes."""
    rows = ((w.temperature_c, w.probabilities, w.condition, w.cause) for w in windows)
    return [np.array(column) for column in zip(*rows, strict=True)]


def milliseconds(seconds: float) -> int:
    """Names a window by its end. The offset keeps round times clear of a tie."""
    return round(1000 * seconds + 0.0123)


class Replayer:
    """A gateway with default settings and this model, started afresh for each record."""

    def __init__(self, bundle: Bundle, layout: Layout) -> None:
        self._settings = Settings(site="evaluation", gateway="evaluation")
        self._classifier = Classifier(
            bundle, layout, ClassifierSettings(allow_simulated_model=True)
        )
        self._nothing = np.full(len(bundle.description.labels), np.nan)

    def replay(
        self, opened: Opened, label: int, only: Mapping[int, Measurement | None] | None = None
    ) -> tuple[list[Judged], RecordAlarm]:
        """Each window, and the alarm that stands after them.

        ``only`` names the windows to take by their ends, each with any measurement made earlier.
        """
        classifier, spec = self._classifier, self._classifier.spec
        classifier.reset("damage", None)
        pipeline = Pipeline(
            opened.layout, self._settings, [classifier], assessments=True, evidence=False
        )
        start_s = opened.record.start_s or 0
        judged, doubted, began_s = dict[int, Judged](), set[int](), math.inf
        alarms, delays_s = dict[str, Alarm](), dict[str, float]()
        for step in _steps(pipeline, opened):
            if not isinstance(step, Job):
                pipeline.apply(step)
                continue
            window, end_ms = step.window, milliseconds(start_s + step.window.elapsed_s)
            if only is not None and end_ms not in only:
                continue
            began_s = min(began_s, window.elapsed_s - spec.duration_s)
            measured = step.done(known) if only and (known := only[end_ms]) else step.measure()
            prediction = measured.measurement.prediction
            for output in pipeline.apply(measured):
                if isinstance(output, Assessment):
                    unknown = output.condition == "unknown"
                    judged[end_ms] = Judged(
                        end_ms,
                        window.readings[0] if spec.slow else np.nan,
                        self._or_nothing(prediction.probabilities),
                        output.condition,
                        (prediction.cause or "ambiguous") if unknown else "",
                        measured.measurement,
                    )
                elif isinstance(output, Alarm) and output.detector == classifier.name:
                    alarms[output.type] = output
                    delays_s.setdefault(output.type, window.elapsed_s - began_s)
            if not window.usable.all() or np.isnan(window.readings).any():
                doubted.add(end_ms)

        # Accuracy compares networks on equal input, so the sensor checks take nothing from it.
        for window in opened.windows(spec) if doubted else ():
            if (end_ms := milliseconds(start_s + window.elapsed_s)) in doubted:
                found = self._or_nothing(classifier.measure(window).prediction.probabilities)
                judged[end_ms] = judged[end_ms]._replace(probabilities=found)

        result = RecordAlarm(label, len(judged))
        if alarm := alarms.get("damage") or alarms.get("anomaly"):
            result = replace(result, names=alarm.label or "", delay_s=delays_s[alarm.type])
        return list(judged.values()), result

    def _or_nothing(self, probabilities: Floats | None) -> Floats:
        return self._nothing if probabilities is None else probabilities


def _steps(pipeline: Pipeline, opened: Opened) -> Iterator[Step]:
    for block in opened.blocks():
        yield from pipeline.cut(block)

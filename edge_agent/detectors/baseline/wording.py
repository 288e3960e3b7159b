"""What the baseline says to people. Modes are numbered from 1 in text, and tracks from 0."""

from collections.abc import Iterator, Sequence

import numpy as np

from edge_agent.detectors.baseline.file import Baseline
from edge_agent.detectors.baseline.observation import Observation
from edge_agent.detectors.contract import BaselineView, Concern
from edge_agent.features.dlm.monitor import Change
from edge_agent.features.dlm.weather import DAY_S
from edge_agent.features.modes.tracking import Indices
from edge_agent.messages import SEVERITIES, ModeBand, ModeReading, ShapeChange
from edge_agent.signals import Floats, Mask

_SIZES = (0.02, 0.05)
"""From these, a change is ``major`` and ``critical``."""
_ADJECTIVES = ("small", "marked", "large")
_BAND_DEVIATIONS = 3
_MOST_NAMED = 3
_MOST_PLACES = 1024
"""Modes times channels in an alarm's shapes, which keeps it within any broker's size limit."""


def readings(
    observation: Observation, columns: Indices | None = None, expected_hz: Floats | None = None
) -> tuple[ModeReading, ...]:
    """Every mode of a window, with its track where it has one."""
    tracks = {} if columns is None else {int(column): i for i, column in enumerate(columns)}
    expected = {} if expected_hz is None else dict(enumerate(expected_hz.tolist()))
    dampings = observation.damping_ratios
    return tuple(
        ModeReading(
            track=tracks.get(column),
            frequency_hz=frequency_hz,
            damping_ratio=None if dampings is None else float(dampings[column]),
            expected_hz=expected.get(tracks.get(column, -1)),
        )
        for column, frequency_hz in enumerate(observation.frequencies_hz.tolist())
    )


def nothing_found(observation: Observation) -> str:
    if observation.usable is not None and not observation.usable.any():
        return "no channel is usable"
    return "none of the baseline's modes was found"


def gone(modes: Mask, frequencies_hz: Sequence[float]) -> str:
    names = (
        f"mode {mode + 1} ({frequencies_hz[mode]:#.4g} Hz)"
        for mode in np.flatnonzero(modes).tolist()
    )
    return f"not found for unusually long: {', '.join(names)}"


def blind(baseline: Baseline) -> str:
    least = np.ceil(100 * baseline.smallest_change)
    return f"with no thermometer it would miss a loss of under {least:.0f}%, and a larger slow one"


def fallen_unwatched(per_cent: float) -> str:
    return (
        f"the modes are up to {-np.expm1(-per_cent / 100):.0%} lower than when they were last "
        "watched, and with no thermometer that may be heat or damage"
    )


def renaming(before: Sequence[str], after: Sequence[str]) -> str:
    pairs = (f"{new} for {old}" for old, new in zip(before, after, strict=True) if old != new)
    return (
        f"The baseline now takes thermometer {', '.join(pairs)}. Check that this is the same place."
    )


def moved(shifts: Floats, expected_hz: Floats, temperature_c: float | None) -> str:
    """The modes that moved most; ``shifts`` are in per cent."""
    sizes = np.abs(np.nan_to_num(shifts))
    modes = np.argsort(-sizes, kind="stable")[: min(_MOST_NAMED, (sizes >= sizes.max() / 2).sum())]
    parts = (
        f"mode {mode + 1} is at {expected_hz[mode] * np.exp(shifts[mode] / 100):#.4g} Hz against "
        f"{expected_hz[mode]:#.4g} Hz expected ({np.expm1(shifts[mode] / 100):+.1%})"
        for mode in modes
    )
    where = "With no temperature" if temperature_c is None else f"At {temperature_c:.1f} °C"
    return f"{where}, {'; '.join(parts)}."


def _share(per_cent: float) -> float:
    return round(float(np.expm1(per_cent / 100)), 5)


def _headline(change: Change) -> tuple[float, int, str]:
    """Its size as a share of 1, the grade of that, and a sentence."""
    size = _share(change.peak if change.passed else change.size)
    grade = sum(abs(size) >= least for least in _SIZES)
    words = f"A {_ADJECTIVES[grade]} change of {size:+.1%}"
    if change.passed:
        return size, grade, f"{words} has gone away again, as snow or a load would."
    return (
        size,
        grade,
        f"{words} in {'all modes' if change.series is None else f'mode {change.series + 1}'}.",
    )


def describe_change(change: Change, span_s: float) -> str:
    """Of a change within the ``span_s`` that were learned."""
    began = f"It began about {(span_s - change.age_s) / DAY_S:.1f} days into the data"
    return f"{_headline(change)[2]} {began}, and was not learned as normal."


def _by_channel(baseline: Baseline, shape: Floats, scale: float) -> dict[str, float]:
    pairs = zip(baseline.channels, shape.tolist(), strict=True)
    return {name: round(value / scale, 3) for name, value in pairs if value}


def _peak(shape: Floats) -> float:
    return float(max(shape, key=abs, default=1))


def _shape_changes(
    baseline: Baseline, temperature_c: float | None, ago_s: float
) -> tuple[ShapeChange, ...]:
    befores, afters = baseline.shapes.expected(temperature_c), baseline.shapes.since(ago_s)
    known = np.flatnonzero(befores.any(axis=1) & afters.any(axis=1))
    most_changed = known[np.argsort(-((afters - befores)[known] ** 2).sum(axis=1))]
    return tuple(
        ShapeChange(
            track=track,
            before=_by_channel(baseline, befores[track], _peak(befores[track])),
            after=_by_channel(baseline, afters[track], _peak(befores[track])),
        )
        for track in sorted(most_changed[: _MOST_PLACES // max(len(befores.T), 1)].tolist())
    )


def anomaly(baseline: Baseline, expected_hz: Floats, temperature_c: float | None) -> Concern | None:
    change, shapes = baseline.monitor.change, baseline.shapes
    change = None if change and change.unconfirmed else change
    if shapes.changed and (change is None or change.passed):
        modes = ", ".join(str(mode + 1) for mode in shapes.odd_modes)
        return Concern(
            "anomaly",
            "warning",
            f"The shapes of modes {modes} have changed, most at "
            f"{baseline.channels[shapes.odd_channel]}, and no sensor's gain explains it.",
            onset_ago_s=shapes.odd_s,
            shapes=_shape_changes(baseline, temperature_c, shapes.odd_s),
        )
    if change is None:
        return None
    size, grade, words = _headline(change)
    per_day = None if change.passed else change.per_day
    return Concern(
        "anomaly",
        SEVERITIES[grade],
        words if change.passed else f"{words} {moved(change.sizes, expected_hz, temperature_c)}",
        change=size,
        change_per_day=None if per_day is None else _share(per_day),
        onset_ago_s=change.age_s,
        passed=change.passed,
        shapes=_shape_changes(baseline, temperature_c, change.age_s),
        modes=tuple(
            ModeReading(track=track, frequency_hz=hz * np.exp(size / 100), expected_hz=hz)
            for track, (hz, size) in enumerate(zip(expected_hz, change.sizes, strict=True))
        ),
    )


def miswired(baseline: Baseline, accepted: Sequence[str]) -> Iterator[Concern]:
    names, shapes = baseline.channels, baseline.shapes
    for name, place, sign in zip(names, shapes.places, shapes.signs, strict=True):
        if name != names[place] and name not in accepted:
            words = (
                f"The mode shapes show the signal of {name} on {names[place]}; check the cables."
            )
            yield Concern("sensor", "warning", words, channel=name, label="swapped")
        elif sign < 0 and name not in accepted:
            words = f"The mode shapes show {name} upside down or wired in reverse."
            yield Concern("sensor", "warning", words, channel=name, label="inverted")


def view(baseline: Baseline, note: str) -> BaselineView:
    """The modes with the band that holds nearly all of a healthy structure's windows."""
    thermometers, regression = baseline.monitor.thermometers, baseline.monitor.regression
    range_c = thermometers.range_c and (
        round(thermometers.range_c[0], 1),
        round(thermometers.range_c[1], 1),
    )
    knots_c = np.unique(np.arange(-60, 101, 2.0).clip(*range_c)) if range_c else np.array([10.0])
    values, variances = regression.curve(thermometers.steady(knots_c))
    # Each window is judged about its own expected value, in which most of the doubt cancels.
    variances = variances.clip(0, 0.3**2) + np.transpose(
        [baseline.monitor.scatter(each < 1).sum(axis=0) for each in knots_c]
    )
    reach = _BAND_DEVIATIONS * np.sqrt(variances)
    lines = (
        np.exp(np.stack([values, values - reach, values + reach], axis=1) / 100).round(5).tolist()
    )
    bands = tuple(
        ModeBand(
            track=track,
            temperature_c=knots_c.tolist() if range_c else [None],
            expected_hz=middle,
            low_hz=low,
            high_hz=high,
            shape=_by_channel(baseline, shape, _peak(shape)),
        )
        for track, ((middle, low, high), shape) in enumerate(
            zip(lines, baseline.shapes.usual(), strict=True)
        )
    )
    return BaselineView(bands, range_c, baseline.smallest_change, note)

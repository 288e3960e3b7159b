"""What the baseline finds and what it lets pass, on tables of frequencies."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.detectors.baseline.learning import learn_baseline
from edge_agent.detectors.baseline.observation import Observation
from edge_agent.errors import UserError
from tests.modes.days import scattered_days
from tests.modes.mast import LEARNED_HOURS, read_mast
from tests.modes.rough import DAY, JUNE, Hours, anomaly, detector_for, first_alarm, rough_hours
from tests.modes.viaduct import viaduct_hours


def standings(findings):
    return np.array([finding.standing for finding in findings])


def days_of(hours):
    return (hours.hours - hours.hours[0])[:, None] / DAY


def split(hours, day):
    before = days_of(hours)[:, 0] < day
    return hours[before], hours[~before]


@pytest.fixture(scope="module")
def _summer():
    before, after = split(viaduct_hours(1, 150, 45), 20)
    detector = detector_for(None)
    assert first_alarm(before.judged_by(detector)) is None
    return detector, after


@pytest.fixture
def summer(_summer):
    """A detector that has armed itself, and the 25 healthy days that follow."""
    return copy.deepcopy(_summer)


@pytest.mark.parametrize("thermometers", [7, 1])
def test_first_winter(thermometers):
    """Learned in autumn, it judges through its first frosts with no alarm, in bounded state."""
    hours, detector = viaduct_hours(2, 290, 110), detector_for(None)
    hours = replace(hours, temperatures_c=hours.temperatures_c[:, :thermometers])
    autumn, winter = split(hours, 20)
    autumn.judged_by(detector)
    size = len(json.dumps(detector.save()))
    findings = winter.judged_by(detector)
    assert winter.temperatures_c.mean(axis=1).min() < -3
    assert first_alarm(findings) is None
    assert (standings(findings) == "healthy").mean() > 0.95
    assert [f.baseline for f in findings if f.baseline][-1].temperature_range_c[0] < 0
    assert len(json.dumps(detector.save())) < min(size + 200, 65_000)


@pytest.mark.parametrize(
    ("loss", "within", "severity", "words"),
    [
        (0.01, 24, "warning", "A small change"),
        (0.03, 4, "major", "A marked change"),
        ([0, 0.03, 0, 0], 12, "major", "in mode 2"),
        (0.25, 3, "critical", "A large change"),
        (-0.04, 4, "major", "of +"),
    ],
)
def test_steps(summer, loss, within, severity, words):
    """A step raises an alarm in time, never on two windows, with its size and onset."""
    detector, hours = summer
    hours = hours[:60]
    findings = hours.lowered(loss).judged_by(detector)
    concern = anomaly(findings[-1])
    assert 3 <= first_alarm(findings) <= within
    assert {f.condition for f in findings[within:]} == {"damaged"}
    assert concern.change == pytest.approx(-np.max(loss), abs=0.005)
    assert concern.onset_ago_s / 3600 == pytest.approx(np.ptp(hours.hours), abs=6)
    assert concern.severity == severity
    assert words in concern.explanation
    assert f"{concern.change:+.1%}" in concern.explanation


def test_growing_loss(summer):
    """The alarm's size and rate follow a loss that grows, and none of it is learned."""
    detector, hours = summer
    findings = hours.lowered(0.012 + 0.0012 * days_of(hours)).judged_by(detector)
    concern = anomaly(findings[-1])
    assert concern.change == pytest.approx(-0.042, abs=0.006)
    assert concern.change_per_day == pytest.approx(-0.0012, abs=0.0004)
    assert np.mean([m.frequency_hz / m.expected_hz - 1 for m in concern.modes]) == pytest.approx(
        concern.change, abs=0.003
    )


def test_slow_loss():
    """A loss too slow to be a step is not learned as normal, even as autumn comes."""
    hours = viaduct_hours(3, 150, 130)
    loss = 0.03 * np.maximum(days_of(hours) - 30, 0) / 100
    findings = hours.lowered(loss).judged_by(detector_for(None))
    assert 0.005 < loss[first_alarm(findings) - 1] < 0.025
    assert anomaly(findings[-1]).change_per_day < 0


@pytest.mark.parametrize(("mode", "loss"), [(1, 0.1), (0, 0.2), (3, 0.2)])
def test_far_mode(summer, mode, loss):
    """A mode that falls far, even past its neighbour, keeps its track, and no window is healthy."""
    detector, hours = summer
    hours = hours[:DAY].lowered(loss * (np.arange(4) == mode))
    findings = hours.judged_by(detector)
    tracked = [{m.track: m.frequency_hz for m in f.modes}.get(mode) for f in findings]
    assert np.mean(tracked == hours.frequencies_hz[:, mode]) > 0.9
    assert "healthy" not in {*standings(findings), *(f.condition for f in findings)}
    assert anomaly(findings[-1]).change == pytest.approx(-loss, abs=0.01)


def test_low_from_the_first_window():
    """A mode that is 3.5 % low when a day's baseline is loaded never reads healthy."""
    hours = rough_hours(7, JUNE, 2 * DAY, scatter=0.002, missing=0, outliers=0)
    findings = hours[DAY:].lowered([0.035, 0, 0, 0, 0]).judged_by(detector_for(hours[:DAY].learn()))
    assert "healthy" not in standings(findings)
    assert first_alarm(findings) <= 8


def test_small_step_in_frost():
    """Where frost has proved to follow the thermometer closely, 2 % is found in it."""
    hours = rough_hours(3, 0, 50 * DAY)
    before, after = split(hours, 40)
    start = np.convolve(after.temperatures_c[:, 0] < -1, np.ones(DAY), "valid").argmax()
    detector = detector_for(None)
    assert first_alarm(hours[: len(before.hours) + start].judged_by(detector)) is None
    assert after.temperatures_c[start : start + DAY].mean() < -1
    assert first_alarm(after[start : start + DAY].lowered(0.02).judged_by(detector))


@pytest.mark.parametrize("window_s", [3600, 600, 60])
def test_queue_of_lorries(window_s):
    """An hour at 2 % raises no alarm with any length of window; the same loss that stays does."""
    count, hour = 400, 3600 // window_s
    rows = np.array([3.9, 5.0, 9.8]) * np.random.default_rng(0).normal(
        1, 0.001, (count + 8 * hour, 3)
    )

    def observations(lasting):
        loss = 0.02 * (
            np.abs(np.arange(len(rows)) - (count + hour) - (lasting - 1) / 2) < lasting / 2
        )
        return [
            Observation(i * window_s, window_s, row * (1 - loss[i]), np.array([15.0]))
            for i, row in enumerate(rows)
        ]

    baseline = learn_baseline(observations(0)[:count])
    for lasting, alarms in ((hour, False), (4 * hour, True)):
        findings = list(map(detector_for(baseline).judge, observations(lasting)[count:]))
        assert (first_alarm(findings) is not None) == alarms
        assert alarms or {*standings(findings[2 * hour + 3 :])} == {"healthy"}


def test_snow(summer):
    """A change that goes away says so on its alarm, and a later one is an alarm again."""
    detector, hours = summer
    snow, later = split(hours, 10)
    findings = snow.lowered(0.02 * (days_of(snow) < 4)).judged_by(detector)
    assert not anomaly(findings[40]).passed
    assert anomaly(findings[-1]).passed
    assert "gone away again" in anomaly(findings[-1]).explanation
    assert not anomaly(later[:DAY].lowered(0.03).judged_by(detector)[-1]).passed


@pytest.mark.parametrize("thermometers", [7, 2, 1])
@pytest.mark.parametrize("fault", ["sun", "creeps up", "creeps down"])
def test_thermometer_faults(fault, thermometers):
    """In winter, a thermometer in the sun or one that creeps raises no anomaly."""
    hours = viaduct_hours(4, 340, 50)
    days, readings = days_of(hours)[:, 0], hours.temperatures_c[:, 2:][:, :thermometers].copy()
    readings[:, 0] += (days > 18) * {
        "sun": 12 * np.maximum(1 - ((hours.hours % DAY - 12) / 3) ** 2, 0),
        "creeps up": (days - 18) / 6,
        "creeps down": (18 - days) / 6,
    }[fault]
    assert (
        first_alarm(replace(hours, temperatures_c=readings).judged_by(detector_for(None))) is None
    )


@pytest.mark.parametrize("day", [3, 7])
def test_step_while_learning(day):
    """A step within the days learned is reported with its time, and is not the normal."""
    hours = viaduct_hours(5, 100, 19)
    findings = hours.lowered(0.03 * (days_of(hours) >= day)).judged_by(detector_for(None))
    armed = next(finding for finding in findings if finding.baseline)
    assert f"about {day}." in armed.baseline.note or f"about {day - 1}.9" in armed.baseline.note
    assert anomaly(armed).change == pytest.approx(-0.03, abs=0.008)


@pytest.mark.parametrize(("gone", "within"), [([0], 8), ([0, 1, 2, 3], 1)])
def test_vanished(summer, gone, within):
    """Modes that are no longer found never read healthy, and are no alarm by themselves."""
    detector, hours = summer
    hours.frequencies_hz[:, gone] = np.nan
    findings = hours[:100].judged_by(detector)
    assert "healthy" not in standings(findings[within:])
    assert first_alarm(findings) is None


def test_machine_beside_a_mode():
    """A new steady frequency near a mode does not pass for it when the mode is missed."""
    before, hours = split(rough_hours(7, JUNE, 30 * DAY), 14)
    machine = np.column_stack([hours.frequencies_hz, np.full(len(hours.hours), 3.7)])
    assert not first_alarm(
        replace(hours, frequencies_hz=machine).judged_by(detector_for(before.learn()))
    )


def test_excluded_band():
    """Nothing in an excluded band is learned or reported."""
    findings = viaduct_hours(1, 150, 3).judged_by(
        detector_for(None, learn_days=2, exclude_hz=[[4.5, 5.5]])
    )
    assert {len(finding.modes) for finding in findings} <= {3, 4}
    assert all(not 4.5 < mode.frequency_hz < 5.5 for f in findings for mode in f.modes)
    assert len(next(f.baseline for f in findings if f.baseline).modes) == 3


@pytest.mark.parametrize("seed", range(3))
def test_wide_scatter_without_thermometer(seed):
    """Healthy days that differ by up to a sixth pass, and a day 9 to 21 % low is an alarm."""
    hours = scattered_days(seed)
    findings = hours[6 * DAY :].judged_by(detector_for(hours[: 6 * DAY].learn()))
    assert 2 * DAY < first_alarm(findings) <= 2.5 * DAY
    assert "healthy" not in standings(findings[2 * DAY :])


def test_frost_without_thermometer():
    """With no thermometer, frost is no alarm and one mode leaving the others is."""
    autumn, winter = split(viaduct_hours(2, 290, 100).without_thermometer(), 30)
    detector = detector_for(None)
    autumn.judged_by(detector)
    assert first_alarm(winter[:DAY].lowered([0.04, 0, 0, 0]).judged_by(copy.deepcopy(detector)))
    assert first_alarm(winter.judged_by(detector)) is None


def test_failed_thermometers(summer):
    """With its thermometers failed it goes on judging, and says what it would now miss."""
    detector, hours = summer
    hours.temperatures_c[:200] = np.nan
    findings = hours[:200].judged_by(detector)
    assert "with no thermometer it would miss a loss of under" in findings[-1].reason
    assert first_alarm(hours[:12].lowered(0.1).judged_by(copy.deepcopy(detector)))
    findings += hours[200:300].judged_by(detector)
    assert first_alarm(findings) is None
    assert "thermometer" not in findings[-1].reason


def test_one_thermometer_fails(summer):
    """The temperature does not step when the warmest of the thermometers fails."""
    detector, hours = summer
    every = hours[:DAY].judged_by(copy.deepcopy(detector))
    hours.temperatures_c[:, 1] = np.nan
    rest = hours[:DAY].judged_by(detector)
    assert [f.temperature_c for f in rest] == pytest.approx(
        [f.temperature_c for f in every], abs=0.5
    )


def test_nothing_to_learn():
    """A gateway that finds no modes raises a system alarm and goes on, in bounded state."""
    detector = detector_for(None, learn_days=10)
    for hour in range(900):
        finding = detector.judge(Observation(hour * 3600, 3600, np.zeros(0), np.zeros(0)))
        assert bool(finding.concerns) == (hour >= 239)
    assert not detector.armed
    assert finding.concerns[0].type == "system"
    assert "no mode recurs" in finding.concerns[0].explanation
    assert len(json.dumps(detector.save())) < 10_000


@settings(max_examples=25)
@given(st.integers(0, 2**16), st.integers(4, 60), st.sampled_from([0, 0.003]), st.booleans())
@pytest.mark.filterwarnings("error")
def test_any_small_table(seed, rows, scatter, with_temperature):
    """Whatever little it learns from, it refuses clearly or finds that very data normal."""
    rng = np.random.default_rng(seed)
    modes_hz = np.geomspace(1, 20, rng.integers(1, 6))
    frequencies_hz = modes_hz * rng.normal(1, scatter, (rows, len(modes_hz)))
    frequencies_hz[rng.random(frequencies_hz.shape) < rng.choice([0, 0.5])] = np.nan
    temperatures_c = rng.normal(rng.choice([-5, 0, 20]), rng.choice([0, 5]), (rows, 1))
    temperatures_c[rng.random(rows) < (0.2 if with_temperature else 1)] = np.nan
    hours = Hours(np.cumsum(rng.choice([1, 1, 200], rows)), frequencies_hz, temperatures_c)
    if np.isfinite(frequencies_hz).sum(axis=0).max() < max(3, rows / 4):
        with pytest.raises(UserError, match="no mode recurs"):
            hours.learn()
    else:
        assert first_alarm(hours.judged_by(detector_for(hours.learn()))) is None


def test_close_pairs():
    """Pairs 1.1 % apart keep their tracks when all modes fall by twice that."""
    rng, true_hz = np.random.default_rng(0), np.array([1, 1.011, 2, 2.022, 5])
    frequencies_hz = true_hz * rng.normal(1, 0.002, (400, 5))
    frequencies_hz[rng.random((400, 5)) < 0.2] = np.nan
    hours = Hours(np.arange(400), frequencies_hz, np.zeros((400, 0)))
    baseline, later = hours[:300].learn(), hours[300:].lowered(0.022)
    assert baseline.frequencies_hz == pytest.approx(true_hz, rel=0.001)
    right = [
        mode.track is not None and row[mode.track] == mode.frequency_hz
        for row, finding in zip(
            later.frequencies_hz, later.judged_by(detector_for(baseline)), strict=True
        )
        for mode in finding.modes
    ]
    assert np.mean(right) > 0.98


def test_stray_window():
    """One stray window does not set evenly spaced modes on their neighbours' tracks."""
    true_hz = np.array([3.7, 8.1, 10.35, 10.45, 13.4])
    frequencies_hz = true_hz * np.random.default_rng(0).normal(1, 0.004, (312, 5))
    frequencies_hz[305] *= 0.82
    frequencies_hz[306:, [0, 4]] = np.nan
    hours = Hours(np.arange(312), frequencies_hz, np.zeros((312, 0)))
    findings = hours[300:].judged_by(detector_for(hours[:300].learn()))
    assert first_alarm(findings) is None
    assert findings[5].condition != "healthy"
    assert [mode.track for mode in findings[6].modes] == [1, 2, 3]


def test_mast(data):
    """On a measured mast, warmer weeks raise no alarm and are judged; 2 % is caught."""
    hours = Hours(*read_mast(data))
    early = hours.hours < hours.hours[0] + LEARNED_HOURS
    baseline, rest = hours[early].learn(), hours[~early]
    findings = rest.judged_by(detector_for(baseline))
    assert first_alarm(findings) is None
    assert (standings(findings) == "healthy").mean() >= 0.84
    assert first_alarm(rest[:DAY].lowered(0.02).judged_by(detector_for(baseline)))
    assert baseline.frequencies_hz[:4] == pytest.approx([0.352, 0.355, 0.620, 0.626], abs=0.001)


def test_too_few_windows():
    """Three windows are refused with the remedy."""
    with pytest.raises(UserError, match="shorter --window"):
        rough_hours(7, JUNE, 3).learn()


def test_a_loss_outlasts_the_first_frost():
    """Ice that makes up for a loss does not pass for the loss going away."""
    hours = viaduct_hours(1, 275, 100)
    findings = hours.lowered(0.02 * (np.arange(len(hours.hours)) >= 400)[:, None]).judged_by(
        detector_for(None)
    )
    assert hours.temperatures_c.mean(axis=1).min() < -2
    assert "healthy" not in standings(findings[430:])

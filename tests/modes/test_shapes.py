"""Mode shapes as evidence: of miswired sensors, and of the structure."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from edge_agent.detectors.baseline.observation import Observation
from tests.modes.rough import anomaly, detector_for, first_alarm

NAMES = ("A1", "A2", "A3", "A4", "A5", "A6")
PLACES = np.array([0.1, 0.27, 0.42, 0.55, 0.72, 0.88])
SHAPES = np.sin(np.pi * np.outer([1, 2, 3, 4], PLACES))


def windows(start, count, shapes=SHAPES, names=NAMES):
    rng = np.random.default_rng(start)
    for index in range(start, start + count):
        noisy = (shapes + 0.02 * rng.normal(size=shapes.shape) * np.abs(shapes).max(0)) * np.exp(
            6j * rng.random((4, 1))
        )
        frequencies_hz = np.array([3.0, 7.0, 12.0, 19.0]) * rng.normal(1, 0.002, 4)
        yield Observation(
            600 * index,
            600,
            frequencies_hz,
            np.array([15.0]),
            shapes=noisy / np.abs(noisy).max(),
            channels=names,
        )


def judged(detector, *arguments):
    return [detector.judge(each) for each in windows(*arguments)]


@pytest.fixture(scope="module")
def _armed():
    detector = detector_for(None, learn_days=0.5)
    assert not any(finding.concerns for finding in judged(detector, 0, 110))
    return detector


@pytest.fixture
def armed(_armed):
    return copy.deepcopy(_armed)


def named(finding):
    return {(each.type, each.channel, each.label) for each in finding.concerns}


@pytest.mark.parametrize(
    ("order", "signs", "faults"),
    [
        ([0, 3, 2, 1, 4, 5], 1, {"A2": "swapped", "A4": "swapped"}),
        (range(6), [1, 1, -1, 1, 1, 1], {"A3": "inverted"}),
        (
            [1, 0, 2, 3, 4, 5],
            [1, 1, 1, 1, -1, 1],
            {"A1": "swapped", "A2": "swapped", "A5": "inverted"},
        ),
    ],
)
def test_miswired(armed, order, signs, faults):
    """Swapped and inverted sensors are named, are never damage, and clear once mended."""
    findings = judged(armed, 110, 40, SHAPES[:, order] * signs)
    assert (
        named(findings[5]) == named(findings[-1]) == {("sensor", *each) for each in faults.items()}
    )
    assert first_alarm(findings) is None
    assert not judged(armed, 150, 6)[-1].concerns


def test_reset_accepts_one_sensor(armed):
    """A reset accepts its own sensor, and the other's alarm stands."""
    shapes = SHAPES * [-1, 1, 1, -1, 1, 1]
    judged(armed, 110, 6, shapes)
    armed.reset("sensor", "A1")
    assert named(judged(armed, 116, 30, shapes)[-1]) == {("sensor", "A4", "inverted")}


@pytest.mark.parametrize(
    "gains", [[1, 2, 1, 1, 1, 1], [1, 1, 0.05, 1, 1, 1], [10, 1, 1, 1, 0.5, 1]]
)
def test_gain_is_no_anomaly(armed, gains):
    """What the sensors' gains can explain is not laid on the structure."""
    assert not any(finding.concerns for finding in judged(armed, 110, 60, SHAPES * gains))


def test_changed_shapes(armed):
    """Shapes that change while the frequencies stay raise an alarm that shows them."""
    damaged = SHAPES + np.outer([0.3, -0.3, 0.3, -0.3], [0, 0, 0, 0.3, 1, 0.3]) * np.sign(SHAPES)
    concern = anomaly(judged(armed, 110, 30, damaged)[-1])
    assert "most at A5" in concern.explanation
    assert concern.onset_ago_s == pytest.approx(30 * 600, abs=3600)
    assert abs(concern.shapes[0].after["A5"]) > abs(concern.shapes[0].before["A5"]) + 0.1
    armed.command("accept", "new bearing")
    assert not any(finding.concerns for finding in judged(armed, 140, 50, damaged))


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ([0, 1, 3, 4, 5], ("A1", "A2", "A4", "A5", "A6")),
        ([5, 4, 3, 2, 1, 0], NAMES[::-1]),
        ([0, 1, 2, 3, 4, 5, 2], (*NAMES, "A7")),
        (range(6), ("north", *NAMES[1:])),
        (range(6), tuple("abcdef")),
    ],
)
def test_sensors_change(armed, columns, names):
    """Retiring, reordering, adding or renaming sensors raises nothing and disarms nothing."""
    findings = judged(armed, 110, 40, SHAPES[:, columns], names)
    assert {(finding.standing, finding.concerns) for finding in findings} == {("healthy", ())}
    lowered = [
        replace(each, frequencies_hz=0.96 * each.frequencies_hz)
        for each in windows(150, 4, SHAPES[:, columns], names)
    ]
    assert {*anomaly([armed.judge(each) for each in lowered][-1]).shapes[0].after} == {*names}


def test_many_channels():
    """An alarm on 300 channels carries only as many shapes as a broker is sure to take."""
    shapes, names = np.tile(SHAPES, 50), tuple(map(str, range(300)))
    detector = detector_for(None, learn_days=0.1)
    judged(detector, 0, 20, shapes, names)
    for each in windows(20, 4, shapes, names):
        finding = detector.judge(replace(each, frequencies_hz=0.96 * each.frequencies_hz))
    assert len(anomaly(finding).shapes) == 3


def test_a_mode_is_missed_after_a_renaming(armed):
    """A renamed sensor does not excuse the modes that were strong on it."""
    names = ("A1", "A2", "B3", *NAMES[3:])
    judged(armed, 110, 20, SHAPES, names)
    for each in windows(130, 20, SHAPES, names):
        finding = armed.judge(
            replace(each, frequencies_hz=each.frequencies_hz[1:], shapes=each.shapes[1:])
        )
    assert finding.standing == "suspect"

"""What the baseline keeps through restarts, maintenance, its commands and an upgrade."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edge_agent.detectors.baseline.file import load_baseline, parse_baseline
from edge_agent.detectors.baseline.settings import ModeSettings
from edge_agent.errors import UserError
from tests.modes.rough import DAY, JUNE, anomaly, detector_for, first_alarm, rough_hours
from tests.modes.viaduct import viaduct_hours

RELEASE = Path(__file__).parent / "release-0.1.0"
NAMES = ("air", "top", "upper", "web", "core", "lower", "soffit")
HOURS = replace(viaduct_hours(1, 150, 24), names=NAMES)
LEARNED, LATER = HOURS[:340], HOURS[340:]


def restarted(detector, baseline=None, **settings):
    other = detector_for(baseline, **settings)
    other.restore(json.loads(json.dumps(detector.save(), allow_nan=False)))
    return other


@pytest.fixture(scope="module")
def _armed():
    detector = detector_for(None)
    LEARNED.judged_by(detector)
    return detector


@pytest.fixture
def armed(_armed):
    return restarted(_armed)


def test_restarts():
    """A restart at any point, while learning, watching or alarmed, changes no finding."""
    hours = HOURS[:420].lowered(0.03 * (HOURS.hours[:420, None] > HOURS.hours[380]))
    steady, detector = hours.judged_by(detector_for(None)), detector_for(None)
    for index, (observation, same) in enumerate(zip(hours.observations(), steady, strict=True)):
        detector = restarted(detector) if index % 11 == 0 else detector
        finding = detector.judge(observation)
        assert (finding.condition, finding.standing) == (same.condition, same.standing)
        assert finding.scores == pytest.approx(same.scores, abs=0.01)
    assert steady[335].baseline.note.startswith("learned")
    assert anomaly(finding).change == pytest.approx(anomaly(steady[-1]).change, abs=1e-4)


def test_reset(armed):
    """After a reset health is earned again, and a loss that stays is found again."""
    assert first_alarm(LATER[:DAY].lowered(0.03).judged_by(armed))
    armed.reset("anomaly", None)
    assert LATER[DAY : DAY + 1].judged_by(restarted(armed))[0].standing == "healthy"
    assert 3 <= first_alarm(LATER[DAY : 2 * DAY].lowered(0.03).judged_by(armed)) <= 6


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (("outside", *NAMES[1:]), "outside for air"),
        (NAMES[1:], "thermometer air"),
        (("one", "two"), "thermometer air, top"),
    ],
)
def test_thermometers_change(armed, names, words):
    """Renamed or retired thermometers cost nothing learned, and are named until a reset."""
    hours = replace(LATER, temperatures_c=LATER.temperatures_c[:, -len(names) :], names=names)
    findings = hours[:20].judged_by(armed)
    (concern,) = findings[-1].concerns
    assert (concern.type, findings[-1].standing) == ("system", "healthy")
    assert words in concern.explanation
    armed.reset("system", concern.channel)
    assert not hours[20:21].judged_by(armed)[0].concerns
    assert first_alarm(hours[21:45].lowered(0.03).judged_by(armed))


def test_thermometers_change_while_learning():
    """A thermometer added on the second day is learned, and the first day is kept."""
    detector = detector_for(None)
    replace(
        LEARNED[:DAY], temperatures_c=LEARNED.temperatures_c[:DAY, 1:], names=NAMES[1:]
    ).judged_by(detector)
    LEARNED[DAY:].judged_by(detector)
    assert {*parse_baseline(detector.command("export", ""), "").temperatures} == {*NAMES}


@pytest.mark.parametrize("before", [0, 1])
def test_thermometers_added_when_armed(before):
    """They raise nothing, are learned at once, and make the forecasts better."""
    hours = replace(viaduct_hours(1, 150, 36), names=NAMES)
    shade_c = 4 * np.sin(hours.hours / 3)
    hours.temperatures_c[:, -1] += shade_c
    hours = hours.lowered(0.002 * shade_c[:, None])
    fewer = replace(hours, temperatures_c=hours.temperatures_c[:, :before], names=NAMES[:before])
    without = detector_for(None)
    fewer[:340].judged_by(without)
    added, scatters = restarted(without), []
    for detector, later in ((without, fewer), (added, hours)):
        findings = later[340:].judged_by(detector)
        assert not any(finding.concerns for finding in findings)
        scatters.append(np.diff([f.scores["frequency_loss"] for f in findings[-200:]][::6]).std())
    assert scatters[1] < 0.7 * scatters[0]
    assert parse_baseline(added.command("export", ""), "").temperatures == NAMES


@pytest.mark.parametrize("reset_first", [False, True])
def test_accept_and_rollback(armed, reset_first):
    """An accepted step is the new normal, a further one is found, and rollback undoes it."""
    surfaced = LATER.lowered(0.03)
    assert first_alarm(surfaced[:DAY].judged_by(armed))
    if reset_first:
        armed.reset("anomaly", None)
    assert "new surfacing" in armed.command("accept", "new surfacing")
    findings = surfaced[DAY : 3 * DAY].judged_by(armed)
    assert first_alarm(findings) is None
    assert "new surfacing" in findings[0].baseline.note
    assert first_alarm(surfaced[3 * DAY : 4 * DAY].lowered(0.02).judged_by(restarted(armed)))
    armed.command("rollback", "")
    assert first_alarm(surfaced[3 * DAY : 4 * DAY].judged_by(armed))


def test_export_and_import(armed):
    """Another gateway is armed at once by an export, and stays so after a restart."""
    other = detector_for(None)
    for action, argument in (("export", ""), ("accept", "x"), ("rollback", ""), ("import", "{}")):
        with pytest.raises(UserError):
            other.command(action, argument)
    other.command("import", armed.command("export", ""))
    other = restarted(other)
    assert first_alarm(LATER[:DAY].judged_by(other)) is None
    assert first_alarm(LATER[DAY : 2 * DAY].lowered(0.02).judged_by(other))


def test_nothing_is_thrown_away(armed):
    """A new label or file sets what was learned aside with a word; other settings keep it."""
    learned = armed.command("export", "")
    assert restarted(armed, window_s=300, learn_days=30).armed
    afresh = restarted(armed, learn_label="repaired")
    assert "kept for rollback" in LATER[:1].judged_by(afresh)[0].reason
    with_file = restarted(armed, HOURS[:100].learn())
    assert "kept for rollback" in LATER[:1].judged_by(with_file)[0].baseline.note
    assert restarted(with_file).armed
    for detector in (afresh, with_file):
        detector.command("rollback", "")
        assert (
            json.loads(detector.command("export", ""))["windows"] == json.loads(learned)["windows"]
        )


@pytest.mark.parametrize("unused", [{"learn_label": "x"}, {"learn_days": 3}, {"enabled": False}])
def test_settings_without_effect(unused):
    """Beside a baseline file, a setting for learning is refused by name."""
    ModeSettings(**unused).refuse_unused(has_baseline=False)
    with pytest.raises(ValueError, match=next(iter(unused))):
        ModeSettings(**unused).refuse_unused(has_baseline=True)


def test_bad_files(armed, tmp_path):
    """A newer, cut or edited file is refused clearly."""
    path, text = tmp_path / "baseline.json", armed.command("export", "")
    content, old = json.loads(text), json.loads((RELEASE / "summer.json").read_text())
    for bad, message in [
        (text[:500], "cut short"),
        ("[" * 100_000, "not a baseline"),
        (json.dumps(content | {"version": 3}), "upgrade"),
        (json.dumps(content | {"frequencies_hz": [1, 2]}), "do not fit"),
        (json.dumps(content | {"temperatures": ["air"]}), "do not fit"),
        (json.dumps(content | {"frequencies_hz": {"a": 1}}), "frequencies_hz"),
        (text.replace('"in_mean": 7', '"in_mean": 0'), "do not fit"),
        (text.replace('"means": "4x', '"means": "5x'), "means"),
        (json.dumps(old | {"frequencies_hz": [-1]}), "damaged"),
        (json.dumps(old | {"thermal": {"curve": 1}}), "damaged"),
    ]:
        path.write_text(bad)
        with pytest.raises(UserError, match=message):
            load_baseline(path)


@pytest.mark.parametrize(
    ("file", "state", "day"),
    [
        ("summer", None, 14),
        ("no-thermometer", None, 14),
        ("summer", "state-of-file", 200),
        (None, "state-learned", 200),
    ],
)
def test_version_1(file, state, day):
    """What release 0.1.0 learned is armed at once, passes health and finds a loss."""
    detector = detector_for(file and load_baseline(RELEASE / f"{file}.json"))
    if state:
        detector.restore(json.loads((RELEASE / f"{state}.json").read_text()))
    hours, detector = rough_hours(7, JUNE + day * DAY, 5 * DAY), restarted(detector, detector._file)
    findings = hours[: 4 * DAY].judged_by(detector)
    assert not any(finding.concerns for finding in findings)
    assert sum(finding.standing == "healthy" for finding in findings) > 80
    assert first_alarm(hours[4 * DAY :].lowered(0.04).judged_by(detector))


def test_version_1_learning():
    """The week that release 0.1.0 had gathered counts, unless the label has changed."""
    saved = json.loads((RELEASE / "state-learning.json").read_text())
    for label, arms in (("", True), ("repaired", False)):
        detector = detector_for(None, learn_label=label)
        detector.restore(saved | {"thermometers": ["deck"]})
        replace(rough_hours(7, JUNE + 7 * DAY, 7 * DAY), names=("deck",)).judged_by(detector)
        assert detector.armed == arms


def test_resets_do_not_teach_a_loss(armed):
    """However often its alarm is reset, a small loss that stays returns at its full size."""
    assert first_alarm(LATER[:30].lowered(0.015).judged_by(armed))
    for start in range(30, 150, 12):
        armed.reset("anomaly", None)
        findings = LATER[start : start + 12].lowered(0.015).judged_by(armed)
        assert not anomaly(findings[0])
    assert anomaly(findings[-1]).change == pytest.approx(-0.015, abs=0.006)


def test_an_accepted_absence_ends(armed):
    """A mode that was gone when the baseline was accepted is missed again once it has come back."""
    without = LATER.lowered([0, np.nan, 0, 0])
    without[:20].judged_by(armed)
    armed.command("accept", "sensor moved")
    assert without[20:40].judged_by(armed)[-1].standing == "healthy"
    LATER[40:50].judged_by(armed)
    assert without[50:70].judged_by(armed)[-1].standing == "suspect"


def test_an_export_replaces_its_file():
    """A gateway that is given another's export in place of their common file uses the export."""
    file = LEARNED.learn()
    stale, surfaced = detector_for(file), detector_for(file)
    LATER[:DAY].lowered(0.03).judged_by(surfaced)
    surfaced.command("accept", "new surfacing")
    other = restarted(stale, parse_baseline(surfaced.command("export", ""), ""))
    assert first_alarm(LATER[DAY : 2 * DAY].lowered(0.03).judged_by(other)) is None


def test_a_thermometer_lost_twice(armed):
    """The reset of its first loss does not cover the second."""
    fewer = replace(LATER, temperatures_c=LATER.temperatures_c[:, 1:], names=NAMES[1:])
    fewer[:2].judged_by(armed)
    armed.reset("system", "thermometers")
    assert not LATER[2:4].judged_by(armed)[-1].concerns
    assert fewer[4:6].judged_by(armed)[-1].concerns


def test_a_large_step_is_accepted_straight_after_a_reset(armed):
    """No window need come between the two for the step to become the normal."""
    surfaced = LATER.lowered(0.1)
    assert first_alarm(surfaced[:DAY].judged_by(armed))
    armed.reset("anomaly", None)
    armed.command("accept", "new deck")
    assert first_alarm(surfaced[DAY : 3 * DAY].judged_by(armed)) is None

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.training.bundles import classifier, findings, strangers

STATES = {"h": "US", "d": "DS3", "e": "DS5", "n": "DS2"}


@pytest.fixture(scope="session")
def story(bundle, blows):
    """Windows 2 s apart, by letters: healthy, two kinds of damage, novel and quiet."""
    ordinary = {}
    for letter, state in STATES.items():
        found = findings(classifier(bundle), blows[state])
        fits = [bool(each.declined) == (letter == "n") for each in found]
        ordinary[letter] = max(
            (window for window, fit in zip(blows[state], fits, strict=True) if fit),
            key=lambda window: window.samples.std(),
        )
    ordinary["q"] = replace(ordinary["h"], samples=ordinary["h"].samples / 100)
    return lambda letters, start_s=0, **changes: [
        replace(ordinary[letter], elapsed_s=start_s + 2.0 * number, **changes)
        for number, letter in enumerate(letters)
    ]


def standings(found):
    return "".join(each.standing[0] for each in found)


def test_healthy_is_earned_and_lost(bundle, story):
    """One window neither earns it nor takes it; two do."""
    assert standings(findings(classifier(bundle), story("hhqhqqh"))) == "uhhhhuu"
    assert standings(findings(classifier(bundle), story("hhdhddhhh"))) == "uhhhhsshh"


def test_damage_accumulates_across_labels_and_names_the_latest(bundle, story):
    """The fifth damaged window raises the concern, with the manifest's severity and location."""
    found = findings(classifier(bundle), story("hhdedeeee"))
    assert [each.concerns != () for each in found] == [False] * 6 + [True] * 3
    concern = found[-1].concerns[0]
    assert (concern.type, concern.label) == ("damage", "DS5")
    assert (concern.severity, concern.location) == ("major", "0.85 m")


def test_one_episode_is_one_concern(bundle, story):
    """Healthy or declined windows among the damaged ones do not end it; lasting health does."""
    found = findings(classifier(bundle), story("ddddd" + "hhdqqnd" + "h" * 8))
    assert all(each.concerns for each in found[4:12])
    assert (found[-1].concerns, found[-1].standing) == ((), "healthy")


@given(letters=st.text("hdenq", max_size=30), cut=st.integers(0, 30))
def test_no_story_gives_a_false_state(bundle, story, letters, cut):
    """Concerns need their evidence, `healthy` a recent healthy window, and a restart loses none."""
    windows = story(letters)
    found = findings(classifier(bundle), windows)
    for number, each in enumerate(found, 1):
        so_far = letters[:number]
        if each.standing == "healthy":
            assert "h" in so_far[-2:]
            assert not each.concerns
        if each.concerns:
            needed, kinds = (5, "de") if each.concerns[0].type == "damage" else (8, "n")
            assert sum(map(so_far.count, kinds)) >= needed
    first, second = classifier(bundle), classifier(bundle)
    findings(first, windows[:cut])
    second.restore(json.loads(json.dumps(first.save(), allow_nan=False)))
    assert findings(second, windows[cut:]) == found[cut:]


def test_damage_that_looks_like_health_is_unknown(bundle, story):
    """A label that healthy records were taken for neither alarms nor reads healthy."""
    about = bundle.description
    limits = about.thresholds.model_copy(
        update={"doubtful_labels": (about.label_names.index("DS3"),)}
    )
    detector = classifier(
        replace(bundle, description=about.model_copy(update={"thresholds": limits}))
    )
    found = findings(detector, story("hh" + "d" * 9 + "e" * 5))
    assert (found[10].standing, found[10].concerns) == ("unknown", ())
    assert "DS3, which the model cannot tell from healthy" in found[10].reason
    assert found[-1].concerns[0].label == "DS5"


def test_evidence_is_dropped_on_reset_and_for_another_model(bundle, story):
    """Neither carries an old episode on."""
    detector, other = classifier(bundle), classifier(replace(bundle, model=bundle.model + b"\0"))
    findings(detector, story("ddddd"))
    other.restore(detector.save())
    detector.reset("damage", None)
    assert [findings(each, story("d"))[0].concerns for each in (detector, other)] == [(), ()]


def test_resetting_an_anomaly_keeps_the_evidence_of_damage(bundle, story):
    detector = classifier(bundle)
    findings(detector, story("n" * 8 + "dddd"))
    detector.reset("anomaly", None)
    assert [each.type for each in findings(detector, story("d"))[0].concerns] == ["damage"]


def test_silence_between_blows_is_no_evidence_but_health_expires(bundle, story):
    """Damage evidence outlasts a day without blows; `healthy` must be earned again."""
    assert findings(classifier(bundle), story("ddd") + story("dd", 86_400))[-1].concerns
    found = findings(classifier(bundle), story("hh") + story("h", 600) + story("hh", 86_400))
    assert standings(found) == "uhhuh"
    assert found[1].valid_for_s == 3600


def test_strong_lasting_unknown_vibration_is_an_anomaly(bundle, story, blows):
    """A state never trained on is declined, never healthy, and then raises the concern."""
    assert {each.condition for each in findings(classifier(bundle), blows["DS2"])} == {"unknown"}
    found = findings(classifier(bundle), story("n" * 8))
    assert "unlike the training data" in found[0].declined
    assert [(each.concerns[0].type if each.concerns else None) for each in found[-2:]] == [
        None,
        "anomaly",
    ]


def test_noise_and_tones_are_never_healthy(bundle):
    """Not even a tone at the healthy girder's own frequency."""
    for windows in strangers(bundle, 37, 40).values():
        assert {each.condition for each in findings(classifier(bundle), windows)} == {"unknown"}


@pytest.mark.parametrize(
    ("letter", "changes", "reason"),
    [
        ("q", {}, "too little excitation"),
        ("d", {"readings": np.array([70.0, 30, 22])}, "top is outside the trained range"),
        ("n", {"readings": np.full(3, -10.0)}, "outside the trained range"),
        ("h", {"readings": np.full(3, np.nan)}, "no temperature from top"),
        ("d", {"usable": np.array([1, 0, 0, 1, 1], bool)}, "too few good sensors: 3 of 5"),
        ("h", {"usable": np.zeros(5, bool)}, "too few good sensors"),
        ("h", {"samples": np.full((5, 500), np.nan, "f")}, "not finite"),
    ],
)
def test_a_window_that_cannot_be_judged_is_no_evidence(bundle, story, letter, changes, reason):
    """The state is `unknown` with the reason, and no concern follows however long it lasts."""
    last = findings(classifier(bundle), story("hh") + story(letter * 12, 4, **changes))[-1]
    assert (last.standing, last.concerns) == ("unknown", ())
    assert reason in last.reason


@pytest.mark.parametrize("lost", range(5))
def test_it_goes_on_with_the_sensors_left(bundle, blows, lost):
    """With an accelerometer and a thermometer lost, verdicts hold and none is wrong."""
    usable = np.arange(5) != lost
    for state, condition in (("US", "healthy"), ("DS3", "damaged")):
        windows = [
            replace(
                each,
                samples=np.where(usable[:, None], each.samples, np.float32("nan")),
                usable=usable,
                readings=each.readings * [1, np.nan, 1],
            )
            for each in blows[state]
        ]
        conditions = [each.condition for each in findings(classifier(bundle), windows)]
        assert set(conditions) <= {condition, "unknown"}
        assert conditions.count(condition) >= 0.8 * len(conditions)


@pytest.mark.parametrize(
    "letters",
    [
        "hd" * 50,
        "hn" * 50,
        "hhdq" * 25,
        "".join(np.random.default_rng(0).choice(["h", "d"], 200, p=[0.7, 0.3])),
    ],
    ids=["damaged", "novel", "among quiet", "at random"],
)
def test_damage_that_comes_and_goes_is_not_healthy(bundle, story, letters):
    """Healthy windows in between do not cancel it; lasting health does."""
    found = standings(findings(classifier(bundle), story(letters + "h" * 40)))
    assert set(found[40 : len(letters)]) == {"s"}
    assert found[-1] == "h"


def test_stray_windows_leave_healthy_alone(bundle, story):
    """Two close together, time and again, change nothing."""
    found = findings(classifier(bundle), story("hhhdhhn".ljust(20, "h") * 4))
    assert set(standings(found)[1:]) == {"h"}

"""On measured data: Vereen, Downey, Dodson and Moura's DROPBEAR beam (CC BY-SA 4.0)."""

from dataclasses import replace
from itertools import groupby

import pytest

from edge_agent.errors import UserError
from edge_agent.recordings import Selection
from edge_convert.manifest import read_manifest
from edge_convert.scoring import evaluate
from edge_convert.training import train
from tests.training.bundles import (
    DROPBEAR,
    DROPBEAR_OPTIONS,
    HEALTHY_STRETCH_S,
    LEFT_OUT,
    classifier,
    dropbear_bundle,
    filters_of,
    findings,
    only,
    strangers,
    train_once,
    windows_of,
)

pytestmark = pytest.mark.usefixtures("data")


@pytest.mark.parametrize("recipe", ["fft-cnn", "spectral"])
def test_a_trial_left_out_is_judged_rightly(recipe):
    """The whole trial is one damage concern, its healthy stretch reads healthy, noise does not."""
    bundle = dropbear_bundle(recipe)
    whole = findings(classifier(bundle), windows_of(bundle, LEFT_OUT))
    episodes = [
        kind
        for kind, _ in groupby((f.concerns[0].type if f.concerns else None) for f in whole)
        if kind
    ]
    assert episodes == ["damage"]

    stretch = findings(classifier(bundle), windows_of(bundle, LEFT_OUT, *HEALTHY_STRETCH_S))
    assert not any(each.concerns for each in stretch)
    assert stretch[-1].standing == "healthy"

    trial = only(read_manifest(DROPBEAR), lambda record: record.path.name == LEFT_OUT.name)
    assert evaluate(bundle, trial).accuracy >= 0.95
    for windows in strangers(bundle, 26.3, 100).values():
        assert all(each.condition != "healthy" for each in findings(classifier(bundle), windows))


def test_records_raise_their_alarm_or_are_said_to_be_too_short():
    """A dwell lasts a second: the default window fits five times in it, the paper's only twice."""
    trial = only(read_manifest(DROPBEAR), lambda record: record.path.name == LEFT_OUT.name)
    healthy, *damaged = evaluate(dropbear_bundle("spectral"), trial).alarms
    assert (healthy.right, healthy.wrong) == (1, 0)
    assert sum(each.right for each in damaged) >= 8
    assert {each.longest_delay_s for each in damaged if each.right} == {1}
    notes = evaluate(dropbear_bundle("fft-cnn"), trial).notes
    assert notes[-1].startswith("9 of the 9 damaged records cannot raise an alarm")


def test_the_cnn_is_pruned():
    """Each convolution keeps a half of the paper's 128 and 64 filters at most."""
    first, second = filters_of(dropbear_bundle("fft-cnn"))
    assert first <= 64
    assert second <= 32


def test_the_nearest_state_is_not_healthy_when_left_out():
    """Position 1 lies 7 % from the healthy one, and the network alone mostly calls it healthy."""
    manifest = read_manifest(DROPBEAR)
    others = only(manifest, lambda record: record.label != "position-1")
    bundle = train_once(others, replace(DROPBEAR_OPTIONS, window_s=None)).bundle
    (reading,) = evaluate(bundle, only(manifest, lambda r: r.label == "position-1")).readings
    assert reading.healthy * reading.windows <= 1


def test_columns_without_units_are_not_taken_unasked():
    """Such a column may give the label away, as the support's position would."""
    with pytest.raises(UserError, match="--channels from Low G Accel"):
        train(DROPBEAR, replace(DROPBEAR_OPTIONS, selection=Selection()))

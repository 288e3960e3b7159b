from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.errors import ComponentError
from edge_agent.messages import Message
from edge_agent.pipeline.core import Pipeline
from edge_agent.settings import Settings
from edge_agent.signals import Block
from tests.pipeline.rig import (
    DAMAGED_HZ,
    LAYOUT,
    RATE_HZ,
    START_S,
    PitchDetector,
    Rig,
    impacts,
    vibration,
)


def test_healthy_is_earned():
    """The state starts unknown, and is healthy only after a detector has said so."""
    rig = Rig().play(1)
    assert rig.state.condition == "unknown"
    assert rig.play(1).state.condition == "healthy"


def test_learning_until_a_detector_is_armed():
    """With no armed detector the state is learning, whatever the vibration."""
    rig = Rig([PitchDetector(armed=False)]).play(20, DAMAGED_HZ)
    assert (rig.state.condition, rig.events) == ("learning", [])


def test_one_suspicious_detector_outweighs_a_healthy_one():
    """Evidence building in any detector takes healthy away."""
    content = PitchDetector("baseline")
    content.measure = lambda window: 10.0
    rig = Rig([PitchDetector(), content]).play(4).play(2, DAMAGED_HZ)
    assert (rig.state.condition, rig.state.reason, rig.events) == ("unknown", "sagging", [])


def test_a_stall_is_unknown_and_a_day_of_it_an_alarm():
    """A stalled source is never healthy, and a gateway cannot stay blind unnoticed."""
    rig = Rig().play(4).stall(5)
    assert rig.state.condition == "healthy"
    assert rig.stall(11).state.condition == "unknown"
    assert rig.stall(86_000).events == []
    assert rig.stall(86_500).events == [("system", "raised")]
    assert rig.play(70, gap_s=0).events[-1] == ("system", "cleared")
    assert rig.state.condition == "healthy"


def test_a_stall_that_no_gap_accounts_for_does_not_prolong_a_finding():
    """Findings still expire on time after a source came back without saying how long it was off."""
    detector = PitchDetector()
    rig = Rig([detector]).play(4).stall(5000).play(4, gap_s=0)
    assert rig.state.condition == "healthy"
    for step in rig.pipeline.cut(Block(vibration(14, 10, rig.rng), RATE_HZ, rig.time_s)):
        if not hasattr(step, "detector"):
            rig.outputs += rig.pipeline.apply(step)
    assert rig.state.condition == "unknown"


def test_a_gap_in_a_recording_reads_unknown():
    """Replay says of a gap what a live gateway would have said, at the time it would have."""
    rig = Rig().play(4).play(4, gap_s=600)
    states = [(state.condition, state.time.timestamp() - START_S) for state in rig.of("state")]
    assert states[-3:] == [("healthy", 2), ("unknown", 14), ("healthy", 606)]
    assert rig.play(4, gap_s=10 * 86400).events == []


def test_damage_stands_when_the_data_stops():
    """Damaged comes before every other condition."""
    assert Rig().play(6, DAMAGED_HZ).stall(100).state.condition == "damaged"


def test_a_dead_sensor_degrades_and_too_many_blind():
    """The pipeline goes on with the sensors left, down to half of them."""
    rig = Rig().play(10).play(30, dead=[1])
    assert (rig.state.condition, rig.state.degraded) == ("healthy", ["b"])
    assert rig.play(30, dead=[0, 1]).state.condition == "unknown"
    assert {alarm.type for alarm in rig.of("alarm")} == {"sensor"}


def test_one_summary_a_minute():
    """Each minute of data has a summary with its levels, and the short last one too."""
    rig = Rig().play(150)
    rig.outputs += rig.pipeline.finish()
    assert [summary.duration_s for summary in rig.of("summary")] == [60, 60, 30]
    assert abs(rig.of("summary")[0].rms["a"] / (1e-3 * 1.5**0.5) - 1) < 0.05


def test_a_shadow_changes_nothing_but_scores():
    """A model on trial raises no alarm, and its findings show in the summaries."""
    pipeline = Pipeline(LAYOUT, Settings(site="s", gateway="g"), [], shadow=PitchDetector())
    samples = vibration(60, DAMAGED_HZ, np.random.default_rng(0))
    outputs = pipeline.feed(Block(samples, RATE_HZ, START_S))
    assert [each.condition for each in outputs] == ["unknown"] * 3
    assert outputs[-1].scores["shadow_alarm"] > 0.9


def messages_when_cut_at(cuts):
    rng = np.random.default_rng(1)
    samples = np.hstack([vibration(50, 10, rng), vibration(40, DAMAGED_HZ, rng)])
    samples[2, 6000:] = 0
    samples[:, 4000:4050] += 0.3 * np.sin(np.arange(50))
    whole = Block(samples, RATE_HZ, START_S)
    settings = Settings(site="s", gateway="g")
    pipeline = Pipeline(LAYOUT, settings, [PitchDetector(), impacts(settings)], assessments=True)
    edges = sorted({0, *cuts, 9000})
    outputs = [o for a, b in pairwise(edges) for o in pipeline.feed(whole.part(a, b))]
    return [each.model_dump_json() for each in outputs if isinstance(each, Message)]


@given(st.lists(st.integers(0, 9000), min_size=1, max_size=60))
def test_messages_do_not_depend_on_block_size(cuts):
    """However a source cuts its blocks, the same messages come out in the same order."""
    expected = messages_when_cut_at([])
    assert all(any(f'"type":"{t}"' in m for m in expected) for t in ("damage", "sensor", "impact"))
    assert messages_when_cut_at(cuts) == expected


def test_a_gateway_that_can_never_show_health_says_so_and_calls_nobody_for_it():
    """It is not `learning` for ever, and only a loss of its data counts as time spent blind."""
    settings = Settings(site="s", gateway="g", alarms={"blind_after_s": 100})
    pipeline = Pipeline(LAYOUT, settings, [impacts(settings)])
    samples = vibration(300, 10, np.random.default_rng(0))
    *_, state = (o for o in pipeline.feed(Block(samples, RATE_HZ, START_S)) if o.kind != "summary")
    assert (state.kind, state.condition) == ("state", "unknown")
    assert "takes limits, a baseline or a model" in state.reason
    assert [each.kind for each in pipeline.idle(60, START_S + 360)] == ["state"]
    assert [each.type for each in pipeline.idle(170, START_S + 470)] == ["system"]


def test_a_stream_detector_that_keeps_failing_stops_no_other():
    """Its failure is reported each minute, and windows and summaries go on between."""
    settings = Settings(site="s", gateway="g")
    broken = impacts(settings)
    broken.feed = lambda block: 1 / 0
    pipeline = Pipeline(LAYOUT, settings, [PitchDetector(), broken])
    whole = Block(vibration(130, DAMAGED_HZ, np.random.default_rng(0)) + 9.81, RATE_HZ, START_S)
    outputs, failures = [], 0
    for block in whole.parts(range(0, 13_001, 100)):
        try:
            outputs += (each for each in pipeline.feed(block) if isinstance(each, Message))
        except ComponentError:
            failures += 1
    assert failures == 3
    assert [each.type for each in outputs if each.kind == "alarm"] == ["damage"]
    assert sum(each.kind == "summary" for each in outputs) == 2

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.detectors.impact.settings import ImpactSettings
from edge_agent.detectors.impact.trigger import ImpactTrigger
from edge_agent.settings.simulator import StoryEvent
from edge_agent.signals import Block
from edge_agent.simulation import Bridge, Footbridge, Girder
from tests.sensors.records import FAULTS, Record, measured, simulated

TRAFFIC = simulated(Bridge(), 8, 100)
SECONDS = np.arange(10_000) / 100


def trigger_of(record, **settings):
    return ImpactTrigger(record.layout, record.rate_hz, ImpactSettings(**settings))


def impacts(record, **settings):
    return trigger_of(record, **settings).feed(record.block)


def ringing(at_s, peak_g, decay_s=0.5):
    after = np.maximum(SECONDS - at_s, 0)
    return peak_g * np.exp(-after / decay_s) * np.sin(2 * np.pi * 12.5 * after)


def test_blow_is_reported_at_once_and_then_with_its_waveform():
    """The alarm comes within a second, and the raw samples around it follow, gravity and all."""
    record = TRAFFIC.having(TRAFFIC.samples + ringing(70, 0.3) - 0.1)
    trigger = trigger_of(record)
    heard = [
        (n / 10, each) for n, block in enumerate(record.frames(0.1)) for each in trigger.feed(block)
    ]
    (first_s, first), (_, whole) = heard
    assert 70 <= first_s < 70.9
    assert first.waveform is None
    assert first.time_s - record.block.time_s == pytest.approx(70.01)
    assert (whole.severity, whole.peak_g) == ("critical", pytest.approx(0.29, abs=0.01))
    assert np.array_equal(whole.waveform.samples, record.samples[:, 6501:8501])
    assert whole.waveform.time_s - record.block.time_s == pytest.approx(85.01)


@given(st.lists(st.integers(0, 10_000), max_size=200), st.integers(0, 99))
def test_cutting_changes_nothing(cuts, seed):
    """However the samples are cut into blocks, the impacts are the same."""
    rng = np.random.default_rng(seed)
    record = TRAFFIC.struck(rng.uniform(1, 20), 0.3, rng).struck(rng.uniform(65, 75), 0.2, rng)
    trigger = trigger_of(record)
    edges = pairwise([0, *sorted(cuts), 10_000])
    found = [each for span in edges for each in trigger.feed(record.block.part(*span))]
    assert len(found) == 4
    for one, other in zip(found, impacts(record), strict=True):
        assert (one.peak_g, one.explanation) == (other.peak_g, other.explanation)
        assert one.time_s == pytest.approx(other.time_s, abs=1e-4, rel=0)
        assert one.waveform is None or np.array_equal(one.waveform.samples, other.waveform.samples)


def test_needs_both_level_and_ratio():
    """Neither a small knock in the quiet nor a peak of steady strong shaking is an impact."""
    quiet = TRAFFIC.having(TRAFFIC.samples / 100 + ringing(50, 0.04))
    assert not impacts(quiet)
    assert impacts(quiet, level_g=0.02)
    assert not impacts(TRAFFIC.having(np.random.default_rng(0).normal(0, 0.05, (5, 10_000))))


def test_measured_load_test(data):
    """It is silent on the load test, yet catches 0.3 g put into its one channel."""
    record, rng = measured(data, "munich"), np.random.default_rng(1)
    assert not impacts(record)
    for at_s in rng.uniform(5, 690, 20):
        first, _ = impacts(record.struck(at_s, 0.3, rng))
        assert 0 < first.time_s - record.block.time_s - at_s < 2


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("offset_g", [0, 0.2])
def test_sensor_faults_are_not_impacts(fault, offset_g):
    """No fault or repair triggers it, on a sensor with an offset or with spikes over the level."""
    shaken = simulated(Girder(excitation="ambient"), 0, 40)
    record = shaken.having(3 * shaken.samples + offset_g)
    for samples in (record.samples, record.samples[:1]):
        assert not impacts(
            record.having(samples).spoiled(0, fault, 8.1, 2, np.random.default_rng(2), 35)
        )


def test_spike_pulse_and_clipping():
    """A lone spike or a drop-out is a fault; a pulse, or many channels at the rail, is an event."""
    samples = TRAFFIC.samples + 0.2
    samples[0, 2000:2002] = 0.45
    samples[1, 3000:3030] = 0
    assert not impacts(TRAFFIC.having(samples))
    samples[2, 4000:4010] += 0.25 * np.sin(np.linspace(0.3, 2.8, 10))
    samples[:3, 7000:7300] = 0.5
    pulse, _, clipped, _ = impacts(TRAFFIC.having(samples))
    assert "on A3" in pulse.explanation
    assert "at least" in clipped.explanation


@pytest.mark.parametrize("lost", [6, 30, 300])
def test_a_drop_out_on_every_channel(lost):
    """Zeros in place of lost samples look like a blow of 1 g to sensors that feel gravity."""
    samples = TRAFFIC.samples + 0.3
    samples[:, 3000 : 3000 + lost] = 0
    assert not impacts(TRAFFIC.having(samples))


def test_one_channel_at_its_rail():
    """A blow so hard and slow that the only channel sits at its rail is still an impact."""
    after = np.maximum(SECONDS - 30, 0)
    blow = 8 * np.exp(-after) * np.sin(2 * np.pi * 0.9 * after)
    first, _ = impacts(TRAFFIC.having(np.clip(TRAFFIC.samples[:1] + blow, -0.5, 0.5)))
    assert first.severity == "critical"


def test_overload_flags_and_dead_channels_do_not_blind_it():
    """A NaN in the struck channel, or a channel of nothing else, hides no blow."""
    samples = TRAFFIC.samples[:2] + ringing(30, 0.3)
    samples[0, 10::100], samples[1] = np.nan, np.nan
    assert impacts(TRAFFIC.having(samples))[1].peak_g == pytest.approx(0.29, abs=0.01)


def test_long_shaking_is_one_event():
    """A quake that outlasts its waveform comes once, but a far harder shock in it comes too."""
    quake = TRAFFIC.samples + ringing(62, 0.1, decay_s=100)
    assert len(impacts(TRAFFIC.having(quake))) == 2
    assert len(impacts(TRAFFIC.having(quake + ringing(82, 0.3)))) == 4


def test_gap_and_end_give_up_the_waveform():
    """What there is of it is kept when the data stops."""
    record = TRAFFIC.having(TRAFFIC.samples + ringing(20, 0.3))
    for stop in (ImpactTrigger.finish, lambda each: each.feed(replace(TRAFFIC.block, gap_s=5.0))):
        trigger = trigger_of(record)
        trigger.feed(record.block.part(0, 2300))
        (impact,) = stop(trigger)
        assert np.array_equal(impact.waveform.samples, record.samples[:, 1501:2300])


def test_units_and_switch():
    """Only channels in g are watched; other units, no unit, or the switch, are silent."""
    record = TRAFFIC.having(TRAFFIC.samples + ringing(20, 0.3))

    def in_units(*units):
        channels = map(lambda each, unit: replace(each, unit=unit), record.layout.channels, units)
        return Record(replace(record.layout, channels=tuple(channels)), record.block)

    _, impact = impacts(in_units("V", "g", "V", "V", "V"))
    assert "on A2" in impact.explanation
    assert len(impact.waveform.samples) == 5
    assert not impacts(in_units("V", "V", "", "", ""))
    assert not impacts(record, enabled=False)


def jogger(at_s, peak_g, crossing_s=14):
    """A resonance that builds up while someone crosses, with a knock at every step."""
    crossing = np.clip((SECONDS - at_s) / crossing_s, 0, 1)
    steps = 2 * np.pi * 2.8 * SECONDS
    shape = np.sin(np.pi * crossing) ** 2 * (np.sin(steps) + 0.3 * np.cos(steps / 2) ** 40)
    return peak_g * shape / np.abs(shape).max()


@pytest.mark.parametrize(("peak_g", "crossing_s"), [(0.066, 14), (0.066, 4), (0.3, 14), (0.15, 7)])
def test_the_first_jogger_is_no_impact(peak_g, crossing_s):
    """Not even on a gateway's first day, though a fixed level still counts one."""
    record = TRAFFIC.having(TRAFFIC.samples + jogger(70, peak_g, crossing_s))
    assert not impacts(record)
    assert impacts(record, level_g=0.05)


def test_a_lively_footbridge():
    """Its people raise no alarm, and a blow among them does, in the first minute too."""
    record = simulated(Footbridge(3), 8, 1800, seed=8)
    assert impacts(record, level_g=0.05)
    assert not impacts(record)
    for at_s in (8, 1700):
        blow = [StoryEvent(at_s=at_s, impact_g=0.3)]
        first, *_ = impacts(simulated(Footbridge(3), 8, at_s + 20, seed=8, story=blow))
        assert first.time_s - record.block.time_s == pytest.approx(at_s, abs=0.5)


def struck(*extras):
    return TRAFFIC.having(TRAFFIC.samples + sum(extras))


def severities(found):
    return [each.severity for each in found if each.waveform]


@pytest.mark.parametrize("later_s", [15.03, 15.2, 17, 19.5])
@pytest.mark.parametrize(("peak_g", "severity"), [(0.1, "major"), (0.27, "critical")])
def test_a_blow_on_a_deck_that_has_calmed_is_another_impact(later_s, peak_g, severity):
    """However soon after the first one's waveform it comes."""
    record = struck(ringing(60, 0.16), ringing(60 + later_s, peak_g))
    assert severities(impacts(record)) == ["major", severity]


def test_a_higher_severity_is_never_swallowed():
    """A critical shock comes though the shaking goes on, and the shocks that follow it do not."""
    shocks = (ringing(at_s, 0.17) for at_s in range(64, 99, 4))
    record = struck(ringing(46, 0.15, decay_s=20), *shocks)
    assert severities(impacts(record)) == ["major", "critical"]


def test_shaking_that_swells_again_is_one_event():
    """It dips under the level of gradual shaking, but never calms."""
    swell = 0.06 * np.exp(-(((SECONDS - 86) / 2) ** 2)) * np.sin(2 * np.pi * 12.5 * (SECONDS - 62))
    assert severities(impacts(struck(ringing(62, 0.1, decay_s=100), swell))) == ["major"]


def with_gaps(record, *gaps_s, cuts=()):
    """The impacts when each (start, end) is lost. A break ends the data, as in the pipeline."""
    trigger, found, last = trigger_of(record), [], None
    edges = [0, *(round(100 * each) for gap in gaps_s for each in gap), record.samples.shape[1]]
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        inner = sorted(each for each in cuts if start < each < stop)
        first, *rest = record.block.parts([start, *inner, stop])
        for block in (replace(first, gap_s=last and (start - last) / 100), *rest):
            found += trigger.feed(block)
        found += trigger.finish()
        last = stop
    return found


@pytest.mark.parametrize("gap_s", [(69.9, 70), (65.13, 70), (70.1, 70.2)])
@pytest.mark.parametrize(("peak_g", "severity"), [(0.1, "major"), (0.45, "critical")])
def test_a_blow_beside_a_short_gap(gap_s, peak_g, severity):
    """It is judged against the minute before, and its waveform holds nothing from there."""
    record = struck(ringing(70.05, peak_g))
    first, whole = with_gaps(record, gap_s)
    assert whole.severity == severity
    assert first.time_s - record.block.time_s == pytest.approx(max(70.06, gap_s[1]), abs=0.02)
    start = round(100 * gap_s[1])
    assert np.array_equal(whole.waveform.samples[:, :99], record.samples[:, start : start + 99])


def test_a_slow_blow_after_a_gap_keeps_its_severity():
    """It could be footsteps until it passes their level, and is then graded as a blow."""
    after = np.maximum(SECONDS - 70.05, 0)
    record = struck(0.8 * np.exp(-after / 2) * np.sin(2 * np.pi * 4 * after))
    channels = tuple(replace(each, full_scale=2) for each in record.layout.channels)
    record = Record(replace(record.layout, channels=channels), record.block)
    assert severities(with_gaps(record, (69.9, 70))) == ["critical"]


@given(st.lists(st.integers(0, 10_000), max_size=200), st.integers(0, 99))
def test_cutting_changes_nothing_around_gaps(cuts, seed):
    """Nor does it for blows that follow each other closely."""
    rng, record = np.random.default_rng(seed), TRAFFIC
    for at_s in (40, rng.uniform(54, 60), rng.uniform(70, 80)):
        record = record.struck(at_s, rng.uniform(0.1, 0.3), rng)
    gaps_s = (rng.uniform(38, 39.9), 40), (rng.uniform(70, 72), 72.1)
    cut, whole = (with_gaps(record, *gaps_s, cuts=each) for each in (cuts, ()))
    assert [each.explanation for each in cut] == [each.explanation for each in whole]


@pytest.mark.parametrize("step_g", [0.04, -0.06, 0.3])
@pytest.mark.parametrize("settling_s", [0.05, 1, np.inf])
def test_a_zero_that_moves_in_a_gap(step_g, settling_s):
    """It is no impact, whether it stays or settles, and a later blow is measured from it."""
    zero = step_g * (SECONDS >= 70) * np.exp(-np.maximum(SECONDS - 70, 0) / settling_s)
    assert not with_gaps(struck(zero, ringing(73, 0.02)), (69.9, 70))
    _, whole = with_gaps(struck(zero, ringing(78, 0.1)), (69.9, 70))
    assert whole.peak_g == pytest.approx(0.1, abs=0.015)


def test_gaps_multiply_no_quake_and_make_no_jogger_an_impact():
    """What was going on before a short gap is still going on after it."""
    gaps_s = [(at_s, at_s + 0.13) for at_s in range(64, 90, 3)]
    assert severities(with_gaps(struck(ringing(62, 0.15, decay_s=100)), *gaps_s)) == ["major"]
    for end_s in np.arange(70.5, 84, 0.7):
        for lost_s in (0.13, 4):
            assert not with_gaps(struck(jogger(70, 0.3)), (end_s - lost_s, end_s))


def test_a_long_gap_forgets_the_background():
    """Steady shaking that began while nothing was measured is no impact."""
    loud = np.random.default_rng(0).normal(0, 0.05, (5, 10_000)) * (SECONDS > 60)
    assert not with_gaps(struck(loud), (50, 70))


@pytest.mark.parametrize(
    ("at", "value_g", "length"),
    [(7012, 3, 1), (7500, 3, 1), (7500, 3, 3), (7500, 0.45, 1), (7500, -0.4, 30)],
)
def test_a_spike_does_not_make_a_blow_critical(at, value_g, length):
    """Nor does a drop-out that is filled with one value."""
    samples = TRAFFIC.samples + ringing(70, 0.09, decay_s=0.1)
    samples[0, at : at + length] = value_g
    found = impacts(TRAFFIC.having(samples))
    assert [each.severity for each in found] == ["major", "major"]
    assert found[1].peak_g == pytest.approx(0.075, abs=0.015)


def test_a_short_blow_or_clipping_does_make_it_critical():
    """One channel may ring briefly or stay at its rail, or several may touch their rails."""
    short, held, touched = (TRAFFIC.samples + ringing(70, 0.09) for _ in range(3))
    short[0] += ringing(75, 0.6, decay_s=0.03)
    held[0, 7500:7508] = touched[:3, 7500] = 0.5
    for samples in (short, held, touched):
        assert severities(impacts(TRAFFIC.having(samples))) == ["critical"]


def play(trigger, extra=0, times=1):
    """The number of impacts in the traffic with something added, 100 s each time."""
    block = TRAFFIC.having(TRAFFIC.samples + extra).block
    return sum(each.waveform is None for _ in range(times) for each in trigger.feed(block))


def test_the_level_follows_the_traffic_across_a_restart():
    """Where joints knock at 0.045 g, 0.08 g is traffic; elsewhere it is an impact."""
    trigger = trigger_of(TRAFFIC)
    assert not play(trigger, ringing(30, 0.045), times=2)
    slower = ImpactTrigger(TRAFFIC.layout, 99, ImpactSettings())
    slower.restore(json.loads(json.dumps(trigger.save(), allow_nan=False)))
    assert not play(slower, ringing(50, 0.08))
    assert play(slower, ringing(70, 0.3))
    assert play(trigger_of(TRAFFIC), ringing(50, 0.08))


def test_strikes_and_faults_are_not_learned_as_traffic():
    """A small blow still alarms after two large ones, and after spikes and jumps of the zero."""
    trigger, faults = trigger_of(TRAFFIC), np.zeros(10_000)
    faults[1000:9000:700], faults[5000:] = 0.2, 0.1
    for extra, count in ((ringing(30, 0.4), 1), (ringing(30, 0.4), 1), (faults, 0)):
        assert play(trigger, extra) == count
        assert not play(trigger, times=4)
    assert play(trigger, ringing(50, 0.07))


def test_a_site_that_keeps_alarming_is_learned():
    """Trains that knock at 0.1 g all day stop being impacts, and a strike is still one."""
    trigger = trigger_of(TRAFFIC)
    counts = [play(trigger, ringing(30, 0.1)) + play(trigger, times=4) for _ in range(6)]
    assert counts == [1, 1, 1, 1, 0, 0]
    assert play(trigger, ringing(50, 0.4))


def test_slow_shaking_counts_once_the_site_is_known():
    """After a week without it, a resonance like a jogger's is an earthquake."""
    trigger = ImpactTrigger(TRAFFIC.layout, 20, ImpactSettings())
    hour = Block(np.random.default_rng(0).normal(0, 1e-4, (5, 72_000)).astype(np.float32), 20, 0)
    for _ in range(7 * 24):
        trigger.feed(hour)
    known = trigger_of(TRAFFIC)
    known.restore(trigger.save())
    assert play(known, jogger(70, 0.1))

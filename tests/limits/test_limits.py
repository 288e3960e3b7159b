import json
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.detectors.table import DetectorTable
from edge_agent.errors import UserError
from edge_agent.messages import Command, Message
from edge_agent.pipeline.core import Pipeline
from edge_agent.settings import Settings
from edge_agent.signals import Block, Channel, Layout, Readings

START_S = 1.8e9
ABOVE = {"above": {"warning": 40, "critical": 60}}


class Bearing:
    """A gateway with one displacement gauge and no accelerometer."""

    def __init__(self, limit=ABOVE, rate_hz=1.0, converted_from="", **settings):
        gauge = Channel("bearing", "mm", None, "displacement", rate_hz, converted_from)
        self.layout, self.time_s, self.said = Layout((), rate_hz, (gauge,)), START_S, []
        limits = [{"channel": "bearing", **limit}]
        self.settings = Settings(site="s", gateway="g", limits=limits, **settings)
        self.pipeline = self.built()

    def built(self):
        detectors = DetectorTable(self.settings).detectors(self.layout)
        return Pipeline(self.layout, self.settings, detectors)

    def block(self, values, **flags):
        rate_hz, count = self.layout.sample_rate_hz, len(values)
        readings = Readings(np.arange(count) / rate_hz, np.array(values, float))
        self.time_s += count / rate_hz
        nothing = np.empty((0, count), np.float32)
        return Block(nothing, rate_hz, self.time_s - count / rate_hz, None, (readings,), **flags)

    def read(self, *stretches, **flags):
        self.said += self.pipeline.feed(self.block(np.concatenate(stretches), **flags))
        return self

    def after_a_gap(self, gap_s, values, **flags):
        self.time_s += gap_s
        self.said += self.pipeline.feed(replace(self.block(values, **flags), gap_s=gap_s))
        return self

    def reset(self):
        expires = datetime(2100, 1, 1, tzinfo=UTC)
        command = Command(id="1", action="reset", alarm="limit-bearing", by="op", expires=expires)
        self.said += self.pipeline.operate(command, self.time_s)
        return self

    def of(self, kind):
        return [each for each in self.said if isinstance(each, Message) and each.kind == kind]

    @property
    def events(self):
        return [(each.event, each.severity) for each in self.of("alarm") if each.type == "limit"]

    @property
    def state(self):
        return self.of("state")[-1]


def test_limits_alone_vouch_only_for_what_they_watch():
    """A gateway with no accelerometer can be healthy, and says what that rests on."""
    state = Bearing().read([10] * 20).state
    assert (state.condition, state.reason) == (
        "healthy",
        "within its limits: bearing; nothing else was checked",
    )


def test_a_warning_follows_its_cause_and_gives_the_moment():
    """It is raised after the delay, dated to the crossing, and never stands beside healthy."""
    gateway = Bearing(structure={"response": {"warning": "Look."}}).read([10] * 95, [45] * 105)
    (alarm,) = gateway.of("alarm")
    assert (alarm.name, alarm.label, alarm.response) == ("limit-bearing", "above", "Look.")
    assert alarm.explanation == "bearing reached 45 mm, above its warning limit of 40 mm."
    assert [each.timestamp() - START_S for each in (alarm.onset, alarm.time)] == [95, 124]
    assert gateway.read([10] * 60).state.condition == "unknown"
    assert gateway.read([10] * 60).events[-1] == ("cleared", "warning")
    assert gateway.state.condition == "healthy"


def test_a_critical_limit_latches_across_a_restart():
    """Only a reset ends it, and one that is still passed is raised again."""
    gateway = Bearing().read([45] * 60, [70] * 60, [10] * 600)
    assert gateway.events == [
        ("raised", "warning"),
        ("escalated", "critical"),
        ("updated", "critical"),
    ]
    assert gateway.of("alarm")[-1].passed
    saved, gateway.pipeline = json.dumps(gateway.pipeline.save()), gateway.built()
    assert gateway.pipeline.restore(json.loads(saved), 5) == {}
    assert gateway.read([10] * 600).state.condition == "unknown"
    assert gateway.reset().read([10] * 20).state.condition == "healthy"
    assert gateway.read([70] * 60).reset().read([70] * 60).events[-1] == ("raised", "critical")


@pytest.mark.parametrize("rate_hz", [1 / 3600, 1 / 60, 1, 50])
@pytest.mark.parametrize("usual", [10, 39.5])
@pytest.mark.parametrize("wild", [1e6, -1e6])
def test_one_wild_reading_raises_nothing_at_any_rate(rate_hz, usual, wild):
    """Nor when the channel sits just short of a limit, and nor an hour later against a rate."""
    limit = ABOVE | {"below": {"major": 0}, "change_per_h": {"warning": 5}}
    after = round(max(5, (4000 if rate_hz <= 1 else 100) * rate_hz))
    assert Bearing(limit, rate_hz).read([usual] * 1003, [wild], [usual] * after).events == []


def test_two_hourly_readings_pass_a_limit():
    """A slow logger's second reading confirms its first."""
    gateway = Bearing({"below": {"major": -30}}, 1 / 3600).read([0, 0, -35, -36])
    assert gateway.of("alarm")[0].time.timestamp() - START_S == 3 * 3600


def test_a_noisy_channel_at_its_limit_is_one_alarm():
    """The deadband keeps it from chattering, and the noise does not keep it from tripping."""
    noise = np.random.default_rng(0).normal(0, 1, 4000)
    swing = 40 + 0.8 * np.sin(np.arange(4000) / 100)
    assert Bearing(alarms={"escalate_after_s": 1e6}).read(swing + noise).events == [
        ("raised", "warning")
    ]


@pytest.mark.parametrize("rate_hz", [1 / 3600, 1 / 600, 1 / 5])
@pytest.mark.parametrize(("per_h", "label"), [(4, None), (6, "risen"), (-6, "fallen")])
def test_a_rate_limit_counts_both_ways(rate_hz, per_h, label):
    """A creep of under the limit raises nothing however long it lasts."""
    hours = np.arange(round(6 * 3600 * rate_hz)) / rate_hz / 3600
    alarms = Bearing({"change_per_h": {"major": 5}}, rate_hz).read(per_h * hours).of("alarm")
    assert [each.label for each in alarms if each.event == "raised"] == [label] * bool(label)


@pytest.mark.parametrize("rate_hz", [1 / 3600, 1 / 180, 1])
def test_a_lasting_step_passes_a_rate_limit_and_a_wild_first_reading_does_not(rate_hz):
    """With hourly readings too, where only one differs from the reading before it."""
    limit, count = {"change_per_h": {"critical": 5}}, max(6, round(4000 * rate_hz))
    gateway = Bearing(limit, rate_hz).read([999], [10] * count, [-999], [10] * count)
    assert gateway.events == []
    assert gateway.read([18] * max(2, round(60 * rate_hz))).events[0] == ("raised", "critical")


def test_a_reset_with_the_limit_still_passed_is_never_healthy():
    """Nor is a start. The delay that follows is a time of doubt."""
    gateway = Bearing().read([100] * 60).reset().read([100] * 60)
    assert "healthy" not in {state.condition for state in gateway.of("state")}


@pytest.mark.parametrize("then", [[300] * 60, [10] * 200 + [61] * 60])
def test_going_much_further_or_passing_a_latched_limit_anew_calls_again(then):
    """A jump that is shorter than the delay does not."""
    gateway = Bearing().read([61] * 60, [300] * 20, [61] * 60)
    assert gateway.events == [("raised", "critical")]
    assert gateway.read(then).events[-1] == ("escalated", "critical")


def test_a_silent_gauge_is_not_within_its_limits():
    """Health lapses once the readings have stopped, although the source goes on."""
    gateway = Bearing().read([10] * 20, [np.nan] * 700)
    assert gateway.state.condition == "unknown"


def test_an_old_file_raises_its_alarm_and_ends_none():
    """Late data never makes the present healthy, nor clears what present data has raised."""
    assert Bearing().read([10] * 100, late=True).state.condition == "unknown"
    assert Bearing().read([45] * 100, late=True).events == [("raised", "warning")]
    gateway = Bearing().read([45] * 100).read([10] * 900, late=True).read([45] * 100)
    assert gateway.events == [("raised", "warning")]


def test_a_limit_is_converted_from_its_own_unit_and_never_guessed():
    """Where the logger's unit is not the reported one, the limit must name one."""
    gateway = Bearing({"above": {"major": 2}, "unit": "in"}, converted_from="in")
    assert gateway.read([50] * 99).events == []
    assert gateway.read([51] * 99).events == [("raised", "major")]
    with pytest.raises(UserError, match="logged in m and reported in mm"):
        Bearing(converted_from="m")
    with pytest.raises(UserError, match="in mm, which kN is not"):
        Bearing(ABOVE | {"unit": "kN"})


@given(st.lists(st.integers(0, 900), max_size=30), st.integers(0, 99))
def test_messages_and_summaries_do_not_depend_on_block_size(cuts, seed):
    """Every reading is in one summary, with the true mean and extremes."""
    values = 40 + np.random.default_rng(seed).normal(0, 2, 900).cumsum()

    def said(edges):
        gateway = Bearing()
        whole = gateway.block(values)
        for start, stop in pairwise(sorted({0, *edges, 900})):
            gateway.said += gateway.pipeline.feed(whole.part(start, stop))
        return [each for each in gateway.said if isinstance(each, Message)]

    messages = said(cuts)
    assert messages == said([])
    minutes = [each.readings["bearing"] for each in messages if each.kind == "summary"]
    truth = [(60, each.mean(), each.min(), each.max()) for each in values.reshape(-1, 60)]
    found = [(each.count, each.mean, each.min, each.max) for each in minutes]
    np.testing.assert_allclose(found, truth, rtol=1e-6)


def test_a_limit_that_was_passed_keeps_the_value_that_passed_it():
    """Once the channel is back, the alarm still says how far it went."""
    alarm = Bearing().read([10] * 100, [70] * 200, [20] * 2000).of("alarm")[-1]
    assert alarm.explanation.startswith("bearing reached 70 mm, above its critical limit of 60 mm")
    assert alarm.passed


def test_an_alarm_follows_the_reading_to_its_peak():
    """To within a deadband, and without calling again for so little."""
    gateway = Bearing(alarms={"escalate_after_s": 1e6}).read(np.linspace(30, 58, 3000), [58] * 900)
    assert 57 <= float(gateway.of("alarm")[-1].explanation.split()[2]) <= 58
    assert {event for event, _ in gateway.events} == {"raised", "updated"}


def test_another_limit_calls_while_a_critical_one_awaits_its_reset():
    """Its end does not call, and passing the critical limit again does, even straight from it."""
    gateway = Bearing(ABOVE | {"below": {"major": -30}}).read([65] * 60, [10] * 200, [-50] * 60)
    assert gateway.events[-1] == ("escalated", "critical")
    assert gateway.of("alarm")[-1].explanation.startswith("bearing reached -50 mm, below its major")
    assert gateway.read([10] * 200).events[-1] == ("updated", "critical")
    calls = gateway.read([45] * 60).events.count(("escalated", "critical"))
    assert gateway.read([61] * 60).events.count(("escalated", "critical")) == calls + 1


@pytest.mark.parametrize("interval_s", [600, 3600, 6 * 3600, 24 * 3600])
def test_a_slow_logger_is_healthy_until_a_reading_awaits_its_confirmation(interval_s):
    gateway = Bearing(rate_hz=1 / interval_s).read([10] * 30)
    assert [state.condition for state in gateway.of("state")] == ["unknown", "healthy"]
    assert gateway.read([95]).state.reason == "may be beyond a limit: bearing"
    assert gateway.read([10]).state.condition == "healthy"
    assert gateway.of("alarm") == []


@pytest.mark.parametrize("interval_s", [5, 600, 2700, 3599, 3601])
def test_a_step_just_over_a_rate_limit_is_found_at_any_interval(interval_s):
    before, after = ([value] * max(4, 8000 // interval_s) for value in (10, 15.5))
    gateway = Bearing({"change_per_h": {"major": 5}}, 1 / interval_s).read(before, after)
    assert gateway.events[0] == ("raised", "major")


def test_a_step_in_a_short_recording_passes_a_rate_limit():
    """The reading before this recording is hours old."""
    gateway = Bearing({"change_per_h": {"major": 5}}).read([10] * 600)
    gateway.after_a_gap(4 * 3600.0, [10] * 200 + [18] * 400)
    assert gateway.events == [("raised", "major")]


def test_an_excursion_is_one_rate_alarm_with_no_echo_an_hour_later():
    gateway = Bearing({"change_per_h": {"major": 5}}, 1 / 60).read([10] * 99, [25] * 10, [10] * 200)
    assert [event for event, _ in gateway.events if event != "updated"] == ["raised", "cleared"]


def test_the_limits_of_one_table_do_not_vouch_for_those_of_another():
    gauges = [
        Channel(name, "mm", None, "displacement", 1.0) for name in ("north", "south", "spare")
    ]
    layouts = [Layout((), 1.0, tuple(gauges[:1])), Layout((), 1.0, tuple(gauges[1:]))]
    limits = [{"channel": name, **ABOVE} for name in ("north", "south")]
    settings = Settings(site="s", gateway="g", limits=limits)
    pipeline = Pipeline(layouts, settings, DetectorTable(settings).detectors(layouts))
    conditions = []
    for minute, south in enumerate([10] + [np.nan] * 15):
        for source, values in enumerate(([10], [south, 10])):
            readings = tuple(Readings(np.arange(60.0), np.full(60, each, float)) for each in values)
            nothing = np.empty((0, 60), np.float32)
            pipeline.feed(Block(nothing, 1.0, START_S + 60 * minute, None, readings), source)
        conditions.append(pipeline.current()[0].condition)
    assert (conditions[0], conditions[-1]) == ("healthy", "unknown")


def test_a_critical_limit_that_was_passed_in_late_rows_calls_when_it_is_passed_again():
    gateway = Bearing().read([10] * 60, [65] * 60, late=True).read([10] * 200, [65] * 60)
    assert gateway.events[-1] == ("escalated", "critical")


def test_a_step_across_a_gap_passes_a_rate_limit_although_its_file_is_late():
    gateway = Bearing({"change_per_h": {"major": 5}}).read([10] * 600)
    assert gateway.after_a_gap(1800.0, [30] * 600, late=True).events == [("raised", "major")]


@pytest.mark.parametrize("rate_hz", [1 / 3600, 1 / 600])
def test_one_wild_reading_after_a_gap_passes_no_rate_limit(rate_hz):
    gateway = Bearing({"change_per_h": {"major": 1}}, rate_hz).read([10] * 20)
    assert gateway.after_a_gap(36_000.0, [2] + [10] * 20).events == []


def test_noise_of_a_fifth_of_a_rate_limit_is_seldom_in_doubt():
    noise = np.random.default_rng(0).normal(0, 0.2, 1440)
    gateway = Bearing({"change_per_h": {"major": 1}}, 1 / 60).read(10 + noise)
    assert gateway.events == []
    assert sum(state.condition == "healthy" for state in gateway.of("state")) <= 2


def test_late_rows_may_raise_a_doubt_and_end_it_but_earn_no_health():
    gateway = Bearing(rate_hz=1 / 600).read([10] * 5).read([95], late=True)
    assert gateway.state.reason == "may be beyond a limit: bearing"
    assert gateway.read([10], late=True).state.reason == "waiting for enough data to judge"
    assert gateway.read([10]).state.condition == "healthy"

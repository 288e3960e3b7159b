import json

import numpy as np
import pytest

from edge_agent.detectors.movement.series import Series
from edge_agent.detectors.table import DetectorTable
from edge_agent.pipeline.core import Evidence, Pipeline
from edge_agent.settings import Settings
from edge_agent.signals import Block, Channel, Layout, Readings, thermometers
from edge_agent.simulation.bearing import travel_mm
from edge_agent.simulation.weather import Weather

TIMES_S = 1_777_000_000 + 3600.0 * np.arange(24 * 24)
TRAVEL_MM = travel_mm(Weather(1), TIMES_S, 1)
READ_C = Weather(1).temperatures_c(TIMES_S)[:, 1:]
GAUGE = Layout((), 1 / 3600, (Channel("bearing", "mm", quantity="displacement"),))
STATION = Layout((), 1 / 3600, thermometers("deck", "air"))
SETTINGS = Settings(site="s", gateway="g")
FAULT_AT = 24 * 20


def gateway(saved=None):
    """The gauge is on one source, and the thermometers on another."""
    layouts = [GAUGE, STATION]
    pipeline = Pipeline(layouts, SETTINGS, DetectorTable(SETTINGS).detectors(layouts))
    assert pipeline.restore(json.loads(saved or "{}"), 0) == {}
    return pipeline


def played(pipeline, hours, travel_mm):
    said = []
    for hour in hours:
        for source, values in ((1, READ_C[hour]), (0, travel_mm[hour : hour + 1])):
            readings = tuple(Readings(np.zeros(1), each) for each in values[:, None])
            nothing = np.empty((0, 1), np.float32)
            said += pipeline.feed(Block(nothing, 1 / 3600, TIMES_S[hour], None, readings), source)
    return [each for each in said if isinstance(each, Evidence) or each.kind == "alarm"]


@pytest.fixture(scope="module")
def learned():
    pipeline = gateway()
    assert played(pipeline, range(FAULT_AT), TRAVEL_MM) == []
    return json.dumps(pipeline.save())


@pytest.mark.parametrize(
    ("label", "travel_mm"),
    [
        (None, TRAVEL_MM),
        (None, TRAVEL_MM + 500 * (np.arange(len(TIMES_S)) == FAULT_AT + 9)),
        ("seized", np.full(len(TIMES_S), TRAVEL_MM[FAULT_AT])),
        ("moved", TRAVEL_MM + 0.8 * np.ptp(TRAVEL_MM)),
        ("moved", TRAVEL_MM - 0.8 * np.ptp(TRAVEL_MM)),
    ],
)
def test_a_bearing_that_seizes_or_jumps_is_an_anomaly_within_two_days(learned, label, travel_mm):
    """It needs no limit, outlives a restart, and takes no wild reading for a fault."""
    pipeline = gateway(learned)
    said = played(pipeline, range(FAULT_AT, FAULT_AT + 48), travel_mm)
    if label is None:
        assert said == []
        assert pipeline.current()[0].condition != "healthy"
        return
    alarm, evidence = said[:2]
    assert (alarm.name, pipeline.current()[1].label) == ("anomaly-bearing", label)
    assert abs(alarm.onset.timestamp() - TIMES_S[FAULT_AT]) < 24 * 3600
    assert evidence.layout.slow_names == ("bearing", "deck", "air")
    assert pipeline.current()[0].condition == "damaged"


def _hours_to_alarm(travel_mm, every=1):
    """From the fault, for a logger that reads the gauge and thermometers so many hours apart."""
    layout = Layout((), 1 / 3600 / every, GAUGE.slow + STATION.slow)
    pipeline = Pipeline(layout, SETTINGS, DetectorTable(SETTINGS).detectors(layout))
    for hour in range(0, len(TIMES_S), every):
        values = np.append(travel_mm[hour], READ_C[hour])
        readings = tuple(Readings(np.zeros(1), each) for each in values[:, None])
        nothing = np.empty((0, 1), np.float32)
        pipeline.feed(Block(nothing, layout.sample_rate_hz, TIMES_S[hour], None, readings))
        if pipeline.current()[0].condition == "damaged":
            return hour - FAULT_AT
    return np.inf


HOURS = np.arange(len(TIMES_S))
JUMPED_MM = TRAVEL_MM + 0.8 * np.ptp(TRAVEL_MM) * (HOURS >= FAULT_AT)


@pytest.mark.parametrize("wild_mm", [[100], [-9999, 200], [100] * 12])
def test_wild_hours_while_it_learns_do_not_blind_it(wild_mm):
    travel_mm = JUMPED_MM.copy()
    travel_mm[100 : 100 + len(wild_mm)] += wild_mm
    assert 0 <= _hours_to_alarm(travel_mm) <= 24


@pytest.mark.parametrize("every", [2, 6])
def test_a_slower_logger_learns_in_as_many_days(every):
    assert 0 <= _hours_to_alarm(JUMPED_MM, every) <= 48
    assert _hours_to_alarm(TRAVEL_MM, every) == np.inf


def test_a_fixed_bearing_on_a_coarse_gauge_is_watched():
    """One step of the gauge is no movement."""
    assert 0 <= _hours_to_alarm(10 + 20.0 * (HOURS >= FAULT_AT)) <= 24
    assert _hours_to_alarm(10 + 1.0 * (HOURS >= FAULT_AT)) == np.inf


def test_one_far_hour_beyond_a_gap_is_no_travel_that_a_sound_bearing_missed():
    series = Series.learned(TIMES_S, TRAVEL_MM, READ_C, 1.0)
    hours_mm = series.unit * np.append(-3, np.linspace(0, 0.1, 11))
    series.recent = list(zip(hours_mm, hours_mm, strict=True))
    assert series.seized_hours() == 0

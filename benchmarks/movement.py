"""False alarms and detection on simulated bearings, each with 14 days learned.

Usage: python -m benchmarks.movement [FIRST_SEED [BEARINGS]]
"""

import copy
import sys

import numpy as np

from benchmarks.harness import finish, report
from edge_agent.detectors.movement.detector import Movement
from edge_agent.detectors.movement.settings import MovementSettings
from edge_agent.signals import Block, Layout, Readings, thermometers
from edge_agent.simulation.bearing import GAUGE, travel_mm
from edge_agent.simulation.weather import DAY_S, Weather

YEARS = 2
LAYOUT = Layout((), 1 / 3600, (GAUGE, *thermometers("deck", "air")))
SEIZED_ON_DAYS = (20, 110, 200, 290, 380, 470, 560, 650)
CREEP_ON_DAY, CREEP_DEGREES_A_MONTH = 400, 5


def hours(seed):
    """(hours, 4) Time, travel and two temperatures, from a start in any season."""
    rng, weather = np.random.default_rng(seed), Weather(seed)
    times_s = 1.7e9 + DAY_S * rng.integers(365) + 3600.0 * np.arange(YEARS * 8760)
    read_c = weather.temperatures_c(times_s)[:, 1:] + rng.normal(0, 0.15, (len(times_s), 2))
    return np.column_stack([times_s, travel_mm(weather, times_s, seed), read_c])


def alarms(detector, row):
    readings = tuple(Readings(np.zeros(1), each) for each in row[1:, None])
    block = Block(np.empty((0, 1), np.float32), 1 / 3600, row[0], None, readings)
    return any(finding.concerns for finding in detector.feed(block))


def hours_to_alarm(detector, rows, travel):
    detector, rows = copy.deepcopy(detector), rows.copy()
    rows[:, 1] = travel
    return next((hour for hour, row in enumerate(rows) if alarms(detector, row)), np.inf)


def main(first=9400, count=10):
    false, seized, crept = 0, [], []
    for seed in range(first, first + count):
        table = hours(seed)
        detector = Movement("movement", LAYOUT, [GAUGE], MovementSettings())
        per_degree = np.polyfit(table[:, 2], table[:, 1], 1)[0] * (-1) ** seed
        for hour, row in enumerate(table):
            if hour / 24 in SEIZED_ON_DAYS:
                seized.append(hours_to_alarm(detector, table[hour : hour + 168], row[1]))
            if hour == 24 * CREEP_ON_DAY:
                rows = table[hour : hour + 2880]
                creep = per_degree * CREEP_DEGREES_A_MONTH * np.arange(2880) / 720
                crept.append(hours_to_alarm(detector, rows, rows[:, 1] + creep))
            if alarms(detector, row):
                false += 1
                print(f"seed {seed}: a false alarm on day {hour // 24}", flush=True)
                detector.reset("anomaly", "bearing")
    report(f"false alarms in {YEARS * count} years", false, at_most=YEARS * count / 20)
    within = 100 * np.mean(np.array(seized) < 48)
    report(f"of {len(seized)} seizures, caught in two days", within, "%", at_least=90)
    report("within a week", 100 * np.isfinite(seized).mean(), "%")
    report("median time to a seizure's alarm", np.median(seized), "h")
    report("median time to a creep's alarm", np.median(crept) / 24, "days")
    report("creeps caught in 120 days", 100 * np.isfinite(crept).mean(), "%")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    finish()

"""False alarms and detection of the baseline, beside a regression with a CUSUM, and Mahalanobis.

Each simulated bridge starts in another season, learns for 14 days and is watched until its second
year ends. Losses are tried on copies of the detector, at random hours of that time.
"""

import argparse
import copy
import runpy
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.harness import finish, report, require
from edge_agent.detectors.baseline.detector import BaselineDetector
from edge_agent.detectors.baseline.settings import ModeSettings
from edge_agent.pipeline.windows import cut_windows
from edge_agent.settings.simulator import StoryEvent
from edge_agent.simulation import Bridge, simulate
from tests.modes.days import scattered_days
from tests.modes.mast import LEARNED_HOURS, read_mast
from tests.modes.rough import DAY, YEAR, Hours, anomaly, detector_for, first_alarm, rough_hours
from tests.modes.viaduct import viaduct_hours
from tests.support import DATA

ONSETS = 20
STEPS = {"2 % in all modes": 90, "3 % in one mode": 90, "1 % in all modes": 75}
"""Each step, and the per cent of them that must be caught within a day."""
WEEK = 7 * DAY


def refitted(hours, design, mean_c):
    """Least squares on all earlier weeks: each row's residuals, and their covariance.

    Frost has a covariance of its own, and temperatures that were never met are not judged.
    """
    values, weeks = 100 * np.log(hours.frequencies_hz), (hours.hours - hours.hours[0]) // WEEK
    residuals, covariances = 0 * values, np.tile(np.eye(values.shape[1]), (len(values), 1, 1))
    for week in np.unique(weeks[weeks >= 2]):
        past, now = weeks < week, weeks == week
        ridge = np.diag(np.arange(design.shape[1]) > 0)
        weights = np.linalg.solve(
            design[past].T @ design[past] + ridge, design[past].T @ values[past]
        )
        residuals[now] = values[now] - design[now] @ weights
        covariances[now] *= 1e6
        for kind in (mean_c < 2, mean_c >= 2):
            if (past & kind).sum() > 100:
                met = (mean_c >= mean_c[past].min() - 1) & (mean_c <= mean_c[past].max() + 3)
                covariances[now & kind & met] = np.cov((values - design @ weights)[past & kind].T)
    return residuals, covariances


class Regression:
    """On every thermometer and its frost, with a CUSUM over a day for all modes and for each."""

    def __init__(self, hours):
        readings = hours.temperatures_c
        design = np.column_stack([np.ones(len(readings)), readings, np.minimum(readings, 0)])
        self.residuals, self.covariances = refitted(hours, design, readings.mean(axis=1))

    def scores(self, rows, loss=0):
        losses, covariances = loss - self.residuals[rows], self.covariances[rows]
        variances = np.einsum("rii->ri", covariances)
        spreads = np.sqrt(np.einsum("ri,rij,rj->r", 1 / variances, covariances, 1 / variances))
        each = np.column_stack([(losses / variances).sum(1) / spreads, losses / np.sqrt(variances)])
        sums = np.cumsum(each.clip(-6, 6) - 1, axis=0)
        lows = np.lib.stride_tricks.sliding_window_view(np.pad(sums, ((24, 0), (0, 0))), 25, 0)
        return (sums - lows.min(axis=2)).max(axis=1)


class Mahalanobis:
    """Of the frequencies alone, for three hours in a row."""

    def __init__(self, hours):
        ones = np.ones(len(hours.hours))
        self.residuals, self.covariances = refitted(hours, ones[:, None], 10 * ones)

    def scores(self, rows, loss=0):
        offsets = (self.residuals[rows] - loss)[..., None]
        squares = (offsets * np.linalg.solve(self.covariances[rows], offsets)).sum(axis=(1, 2))
        return np.min(
            [np.roll(squares, by) * (np.arange(len(squares)) >= by) for by in range(3)], 0
        )


def tried(detector, hours):
    """The first anomaly that a copy raises, and the hour of it."""
    detector = copy.deepcopy(detector)
    for hour, observation in zip(hours.hours, hours.observations(), strict=True):
        if concern := anomaly(detector.judge(observation)):
            return concern, hour
    return None, None


def watch(hours, rng, tally, slow):
    """One bridge. A false alarm is reset at once, and those within a week count as one."""
    detector, plain = detector_for(None), [Regression(hours), Mahalanobis(hours)]
    since = hours.hours - hours.hours[0]
    modes, alarmed, slow_row = hours.frequencies_hz.shape[1], -WEEK, np.searchsorted(since, YEAR)
    starts = rng.choice(np.flatnonzero((since > 4 * WEEK) & (since < since[-1] - DAY)), ONSETS)
    for row, observation in enumerate(hours.observations()):
        if row in starts:
            day = slice(row, np.searchsorted(since, since[row] + DAY))
            one = np.arange(modes) == rng.integers(modes)
            for name, loss in zip(STEPS, (0.02, 0.03 * one, 0.01), strict=True):
                concern, hour = tried(detector, hours[day].lowered(loss))
                tally[name].append(concern is not None)
                if concern:
                    tally["onset"].append(
                        abs(hour - concern.onset_ago_s / 3600 - hours.hours[row]) <= 6
                    )
                rows = np.arange(row - 48, day.stop)
                for each in plain:
                    scores = each.scores(rows, -100 * np.log1p(-loss) * (rows >= row)[:, None])
                    tally[type(each), name].append(scores[48:].max())
        if slow and row == slow_row:
            half = hours[(since >= YEAR) & (since < 1.5 * YEAR)]
            _, hour = tried(
                detector, half.lowered(0.06 * (half.hours - half.hours[0])[:, None] / YEAR)
            )
            tally["slow"].append(np.inf if hour is None else 6 * (hour - half.hours[0]) / YEAR)
        finding = detector.judge(observation)
        if finding.standing != "learning":
            tally["judged"].append(finding.condition == finding.standing == "healthy")
        if concern := anomaly(finding):
            detector.reset("anomaly", None)
            if since[row] - alarmed > WEEK:
                tally["false"].append(f"day {since[row] // DAY}: {concern.explanation}")
            alarmed = since[row]
    tally["years"].append((since[-1] - 2 * WEEK) / YEAR)
    for each in plain:
        scores = each.scores(slice(None))
        months = since // (4 * WEEK)
        tally[type(each)] += [scores[months == month].max() for month in np.unique(months)]


def bridges(make, seeds, thermometers, slow):
    tally = defaultdict(list)
    for number, seed in enumerate(seeds):
        hours = make(seed, number * 137 % 365, 730)
        hours = replace(hours, temperatures_c=hours.temperatures_c[:, :thermometers])
        watch(hours, np.random.default_rng(seed), tally, number < slow)
    summarise(tally, "one thermometer" if thermometers else "all thermometers")


def summarise(tally, name):
    years = sum(tally["years"])
    print(*tally["false"], sep="\n")
    report(f"{name}: false alarms in {years:.0f} years", len(tally["false"]), at_most=years / 20)
    report(f"{name}: windows judged healthy", 100 * np.mean(tally["judged"]), "%", at_least=95)
    for step, share in STEPS.items():
        report(f"{name}: {step} caught", 100 * np.mean(tally[step]), "%", at_least=share)
    report(f"{name}: onset within 6 h", 100 * np.mean(tally["onset"]), "%", at_least=90)
    if tally["slow"]:
        report(f"{name}: slow loss caught at, median", np.median(tally["slow"]), "%")
        report(f"{name}: slow loss caught at, worst", max(tally["slow"]), "%", at_most=2)
    missed = []
    for kind in (Regression, Mahalanobis):
        threshold = sorted(tally[kind])[-1 - max(len(tally["false"]), 1)]
        caught = [np.mean(np.array(tally[kind, step]) > threshold) for step in STEPS]
        print(f"{name}: {kind.__name__} at as many false alarms catches", np.round(caught, 2))
        missed.append(1 - np.mean(caught))
    own = 1 - np.mean([tally[step] for step in STEPS])
    report(f"{name}: misses beside the better of those", own / min(missed), at_most=0.5)


def outside(script):
    """A simulator whose ``table(seed, days, start_day)`` has the columns hour, f* and temp*."""
    table = runpy.run_path(script)["table"]

    def make(seed, start_day, days):
        columns = table(seed, days, start_day)
        named = (
            [each for name, each in columns.items() if name.startswith(word)]
            for word in ("f", "temp")
        )
        return Hours(columns["hour"], *map(np.column_stack, named))

    return make


def year_learned(seeds):
    """Five modes, often missed, and one thermometer. A third of the onsets are in frost."""
    tally = defaultdict(list)
    for design, seed in enumerate(seeds):
        detector = detector_for(rough_hours(seed, 0, YEAR, design=design).learn())
        hours, rng = rough_hours(seed, YEAR, YEAR, design=design), np.random.default_rng(seed)
        frost = np.flatnonzero(hours.temperatures_c[DAY:-DAY, 0] < -1) + DAY
        starts, alarmed = [*rng.choice(frost, 3), *rng.integers(DAY, YEAR - DAY, 7)], False
        for row, observation in enumerate(hours.observations()):
            for loss, within in ((0.01, 24), (0.03, 4)) if row in starts else ():
                tally[loss].append(
                    tried(detector, hours[row : row + within].lowered(loss))[0] is not None
                )
            finding = detector.judge(observation)
            tally["unknown"].append(finding.standing != "healthy")
            if anomaly(finding):
                detector.reset("anomaly", None)
                alarmed = True
        tally["false"].append(alarmed)
    report(
        f"a year learned: of {len(seeds)} years, with a false alarm", sum(tally["false"]), at_most=1
    )
    report("a year learned: time unknown", 100 * np.mean(tally["unknown"]), "%", at_most=5)
    report("a year learned: 1 % caught in 24 h", 100 * np.mean(tally[0.01]), "%", at_least=95)
    report("a year learned: 3 % caught in 4 h", 100 * np.mean(tally[0.03]), "%", at_least=95)


def no_thermometer(seeds):
    """Mahalanobis sees a loss if the damaged day's median distance is the largest of all days."""
    tally = defaultdict(list)
    for seed in seeds:
        hours = scattered_days(seed)
        values = np.log(hours.frequencies_hz)
        offsets, covariance = values - values[: 6 * DAY].mean(axis=0), np.cov(values[: 6 * DAY].T)
        squares = (offsets * np.linalg.solve(covariance, offsets.T).T).sum(axis=1)
        findings = hours[6 * DAY :].judged_by(detector_for(hours[: 6 * DAY].learn()))
        tally["false"].append(first_alarm(findings[:-DAY]) is not None)
        if np.median(squares.reshape(-1, DAY), axis=1).argmax() == 8:
            tally["caught"].append(anomaly(findings[-1]) is not None)
    report(f"no thermometer: of {len(seeds)} bridges, with a false alarm", sum(tally["false"]))
    report(
        "no thermometer: caught, of those Mahalanobis sees",
        100 * np.mean(tally["caught"]),
        "%",
        at_least=100,
    )


def raw_signals(seed):
    """A gateway learns for two weeks of early spring, then watches a week and two losses."""
    bridge, start_s = Bridge(seed), 50 * 86_400.0
    detector = BaselineDetector(None, bridge.layout, ModeSettings())

    def findings(detector, from_day, days, story=()):
        blocks = simulate(
            bridge, start_s + from_day * 86_400, days * 86_400, seed=seed, story=story
        )
        for window in cut_windows(blocks, bridge.layout, detector.spec):
            observation = detector.measure(window)
            yield detector.judge(
                replace(observation, elapsed_s=observation.elapsed_s + from_day * 86_400)
            )

    watched = [each for each in findings(detector, 0, 21) if each.standing != "learning"]
    report("raw signals: windows with an alarm", sum(bool(f.concerns) for f in watched), at_most=0)
    report(
        "raw signals: time unknown", 100 * np.mean([f.standing != "healthy" for f in watched]), "%"
    )
    for loss, hours in ((0.01, 24), (0.03, 4)):
        story = [StoryEvent(at_s=0, frequency_loss=loss)]
        windows = first_alarm(findings(copy.deepcopy(detector), 21, 2, story)) or np.inf
        report(f"raw signals: {loss:.0%} loss caught in", windows / 6, "h", at_most=hours)


def mast():
    require(DATA)
    hours = Hours(*read_mast(DATA))
    early = hours.hours < hours.hours[0] + LEARNED_HOURS
    baseline, rest = hours[early].learn(), hours[~early]
    findings = rest.judged_by(detector_for(baseline))
    report("mast: windows with an alarm", sum(bool(each.concerns) for each in findings), at_most=0)
    judged = np.mean([each.standing == "healthy" for each in findings])
    report("mast: hours judged healthy", 100 * judged, "%", at_least=84)
    delays, running = defaultdict(list), detector_for(baseline)
    for start, observation in enumerate(rest[: -2 * DAY].observations()):
        later = rest[start : start + 2 * DAY].lowered(0.02)
        for name, detector in (("running", running), ("just started", detector_for(baseline))):
            _, hour = tried(detector, later)
            delays[name].append(np.inf if hour is None else hour - later.hours[0] + 1)
        running.judge(observation)
    report("mast: 2 % loss caught in", delays["running"][0], "h", at_most=3)
    for name, each in delays.items():
        report(f"mast: from the worst starting hour, {name}", max(each), "h", at_most=19)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["all", "one", "year", "none", "raw", "mast"])
    parser.add_argument("--seed", type=int, default=9000)
    parser.add_argument("--bridges", type=int, default=40)
    parser.add_argument("--slow", type=int, default=10, help="bridges that also try a slow loss")
    parser.add_argument("--simulator", help="a script to use in place of the viaduct")
    given = parser.parse_args()
    make = outside(given.simulator) if given.simulator else viaduct_hours
    seeds = range(given.seed, given.seed + given.bridges)
    parts = {
        "all": lambda: bridges(make, seeds, None, given.slow),
        "one": lambda: bridges(make, seeds, 1, given.slow),
        "year": lambda: year_learned(seeds[:10]),
        "none": lambda: no_thermometer(seeds),
        "raw": lambda: raw_signals(given.seed),
        "mast": mast,
    }
    for part in given.parts:
        parts[part]()
    finish()

"""Accuracy of the recipes, and the cost of training.

python -m benchmarks.models [PART...] [--release FOLDER]

With ``--release``, the parts ``cnn`` and ``commands`` also run a checkout of 0.1.0, and their
targets are ratios to it, in CPU time on one thread. Its ``fft-cnn`` takes about 25 minutes.
"""

import os

os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")

import argparse
import json
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.commands import NO_SLOWER, ONE_CORE, Version
from benchmarks.girders import GIRDERS
from benchmarks.harness import finish, report, require, usage
from edge_convert.evaluation import PLAIN_MODELS
from edge_convert.options import Options
from edge_convert.scoring import evaluate
from edge_convert.simulating import bridge_records, girder_records, write_records
from edge_convert.training import train
from tests.support import CONVERT, DATA, ROOT, run
from tests.training.bundles import DROPBEAR, DROPBEAR_OPTIONS


def _report(what, evaluation, at_least=None):
    report(f"{what}, int8 windows right", 100 * evaluation.accuracy, "%", at_least=at_least)
    report(f"{what}, float", 100 * evaluation.float32.accuracy, "%")
    unfit = evaluation.unknown_rate - evaluation.declined.get("ambiguous", 0)
    report(f"{what}, declined but for ambiguous labels", 100 * unfit, "%", at_most=3)
    for field in ("records", "right", "wrong"):
        report(f"{what}, alarms: {field}", sum(getattr(each, field) for each in evaluation.alarms))
    for name in PLAIN_MODELS if evaluation.best_plain else ():
        theirs = 100 * getattr(evaluation, name).accuracy
        report(f"{what}, plain {name}", theirs, "%", at_most=100 * evaluation.accuracy)


def dropbear(folder):
    require(DATA)
    trained = train(DROPBEAR, replace(DROPBEAR_OPTIONS, window_s=None, compare=True))
    _report("dropbear (measured), spectral", trained.evaluation, 99)
    trained = train(DROPBEAR, replace(DROPBEAR_OPTIONS, recipe="fft-cnn", folds=4))
    _report("dropbear (measured), fft-cnn", trained.evaluation, 98)


def girder(folder):
    for hard, excitation in product((True, False), ("hammer", "ambient")):
        what = f"{'hard' if hard else 'plain'} girder (simulated), {excitation}"
        records = girder_records(40, 10, seed=101, excitation=excitation, hard=hard)
        trained = train(write_records(records, folder / what))
        _report(f"{what}, spectral", trained.evaluation, 99)


def others(folder):
    for name, girder in GIRDERS.items():
        trained = train(girder.write(folder / name, 200, seed=1))
        _report(f"{name} Ritz girder (simulated), spectral", trained.evaluation)


def cnn(folder, versions):
    """``fft-cnn`` with every default on 1,400 records of 2 s, scored on 700 others."""
    learned, scored = (
        write_records(girder_records(runs, 2, seed, hard=True), folder / f"cnn-{seed}")
        for runs, seed in ((200, 201), (100, 202))
    )
    costs_s, scores = [], []
    for name, version in versions.items():
        bundle = folder / f"cnn-{name}.bundle"
        command = version.convert("train", learned, "-o", bundle, "--recipe", "fft-cnn")
        costs_s.append(usage(*ONE_CORE, *command).cpu_s)
        scores.append(json.loads(run(version.convert("evaluate", bundle, scored, "--json")).stdout))
        report(f"fft-cnn, {name}: training", costs_s[-1], "CPU s")
        report(f"fft-cnn, {name}: windows right", 100 * scores[-1]["accuracy"], "%")
        report(f"fft-cnn, {name}: records right", 100 * scores[-1]["record_accuracy"], "%")
    if len(versions) > 1:
        report("fft-cnn, speed-up", costs_s[1] / costs_s[0], "x", at_least=4)
        gain = 100 * (scores[0]["accuracy"] - scores[1]["accuracy"])
        report("fft-cnn, windows gained", gain, "points", at_least=0)


def commands(folder, versions):
    """The whole commands, on 42 and on 420 records of the girder, of three blows each."""
    for runs in (6, 60):
        costs_s = {}
        for name, version in versions.items():
            here = folder / f"commands-{runs}-{name}"
            manifest, bundle = here / "manifest.csv", here / "a.bundle"
            for command in (
                ("simulate", "girder", "-o", here, "--records", runs, "--seconds", 6),
                ("train", manifest, "-o", bundle),
                ("evaluate", bundle, manifest),
                ("edgetpu", bundle, "--check"),
            ):
                used = usage(*ONE_CORE, *version.convert(*command))
                costs_s.setdefault(command[0], []).append(used.cpu_s)
                report(f"{command[0]}, {7 * runs} records, {name}", used.cpu_s, "CPU s")
        for command, (now, then) in costs_s.items() if len(versions) > 1 else ():
            report(f"{command}, {7 * runs} records, speed-up", then / now, "x", at_least=NO_SLOWER)


def bridge(folder):
    """Both recipes learn one year and are scored on another, with other weather and traffic."""
    learned, scored = (
        write_records(bridge_records(24, 180, seed), folder / str(seed)) for seed in (102, 103)
    )
    options = Options(window_s=60, band_hz=(2, 40))
    errors = {}
    for recipe in ("spectral", "fft-cnn"):
        trained = train(learned, replace(options, recipe=recipe, compare=recipe == "spectral"))
        evaluation = evaluate(trained.bundle, scored)
        errors[recipe] = round((1 - evaluation.accuracy) * evaluation.windows)
        what = f"bridge (simulated), {recipe}, errors in {evaluation.windows} windows"
        report(what, errors[recipe], at_least=50 if recipe == "fft-cnn" else None)
        if recipe == "spectral":
            _report("bridge (simulated), spectral, cross-validated", trained.evaluation)
    report("errors of spectral over fft-cnn's", errors["spectral"] / errors["fft-cnn"], at_most=0.5)


def cost(folder):
    """The whole command, on 8.4 hours of five channels at 100 Hz."""
    manifest = write_records(bridge_records(24, 180, 104), folder / "cost")
    before, start = os.times(), time.perf_counter()
    run(CONVERT, "train", manifest, "-o", folder / "cost.bundle", timeout=1800)
    report("training, wall clock", time.perf_counter() - start, "s", at_most=180)
    report("training, CPU", sum(os.times()[2:4]) - sum(before[2:4]), "s")
    report("bundle", (folder / "cost.bundle").stat().st_size / 1e6, "MB", at_most=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--release", type=Path, help="a checkout of 0.1.0")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        roots = {"now": ROOT, "0.1.0": asked.release}
        versions = {key: Version(root.resolve(), Path(name)) for key, root in roots.items() if root}
        parts = {part.__name__: part for part in (dropbear, girder, others, bridge, cost)}
        parts |= {part.__name__: partial(part, versions=versions) for part in (cnn, commands)}
        for part in asked.parts or parts:
            parts[part](Path(name))
    finish()

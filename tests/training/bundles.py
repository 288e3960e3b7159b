"""Trained bundles and ways to question them, for tests and benchmarks."""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from edge_agent.detectors.classifier.detector import Classifier
from edge_agent.detectors.classifier.settings import ClassifierSettings
from edge_agent.pipeline.windows import cut_windows
from edge_agent.recordings import Playlist, Selection
from edge_agent.signals import Channel, Layout, Window, thermometers
from edge_convert.manifest import read_manifest
from edge_convert.options import Options
from tests.support import DATA

DROPBEAR = DATA / "dropbear" / "manifest.csv"
DROPBEAR_OPTIONS = Options(
    selection=Selection(channels=("Low G Accel",)),
    healthy="position-0",
    window_s=0.5,
    compare=False,
)
LEFT_OUT = DATA / "dropbear" / "test0.txt"
HEALTHY_STRETCH_S = (11.4562, 13.9752)


def only(manifest, keep):
    """The manifest with just the records for which ``keep`` is true."""
    records = tuple(filter(keep, manifest.records))
    names = {record.label for record in records}
    labels = tuple(label for label in manifest.labels if label.name in names)
    return replace(manifest, records=records, labels=labels)


def write_manifest(path, manifest):
    with path.open("w", newline="") as file:
        rows = [(r.path, r.label, r.group, r.start_s, r.end_s) for r in manifest.records]
        csv.writer(file).writerows([("file", "label", "group", "start_s", "end_s"), *rows])
    return path


def train_once(manifest, options):
    """The model of one split, without the further folds that ``spectral`` takes by default."""
    from edge_convert.recipes import find_recipe
    from edge_convert.training import train

    recipe = find_recipe(options.recipe)
    recipe.folds = None
    return train(manifest, options, recipe=recipe)


@cache
def dropbear_bundle(recipe="fft-cnn"):
    """Trained once in a process, on every trial but ``LEFT_OUT``. ``save_bundle`` writes it.

    ``spectral`` chooses its own window.
    """
    manifest = only(read_manifest(DROPBEAR), lambda record: record.path.name != LEFT_OUT.name)
    asked = {"window_s": None} if recipe == "spectral" else {"epochs": 5}
    return train_once(manifest, replace(DROPBEAR_OPTIONS, recipe=recipe, **asked)).bundle


def filters_of(bundle):
    """How many each of a paper's CNN's two convolutions has."""
    interpreter = Interpreter(model_content=bundle.model)
    shapes = [each["shape"] for each in interpreter.get_tensor_details()]
    layers = [each for each in interpreter._get_ops_details() if each["op_name"] == "CONV_2D"]
    return tuple(int(shapes[each["inputs"][1]][0]) for each in layers)


def classifier(bundle, **settings):
    """A classifier on a source that has just what the bundle needs."""
    spec = bundle.spec
    channels = tuple(Channel(each.name, each.unit) for each in bundle.description.channels)
    layout = Layout(channels, spec.sample_rate_hz, thermometers(*spec.slow))
    return Classifier(bundle, layout, ClassifierSettings(**settings))


def windows_of(bundle, path, start_s=None, end_s=None):
    playlist = Playlist([path], expected=Selection(channels=bundle.spec.channels))
    return list(cut_windows(playlist.blocks(start_s, end_s), playlist.layout, bundle.spec))


def findings(detector, windows):
    return [detector.judge(detector.measure(window)) for window in windows]


def as_windows(bundle, pieces):
    """Made-up signals as consecutive windows, at the level and temperature of the training data."""
    spec, level = bundle.spec, bundle.arrays["gate_level"][:, None]
    return [
        Window(
            np.asarray(piece / piece.std(axis=1, keepdims=True) * level, np.float32),
            spec.sample_rate_hz,
            np.ones(len(level), bool),
            bundle.arrays["temperature_mean"],
            0.0,
            number * spec.duration_s,
        )
        for number, piece in enumerate(pieces, 1)
    ]


def strangers(bundle, healthy_hz, count, seed=0):
    """Signals that no structure in training made: noise, and tones at and around a mode."""
    rng = np.random.default_rng(seed)
    spec = bundle.spec
    shape = count, len(spec.channels), spec.n_samples
    time_s = np.arange(spec.n_samples) / spec.sample_rate_hz
    tones_hz = healthy_hz * np.append(np.ones(count // 2), rng.uniform(0.5, 4, count - count // 2))
    tones = np.sin(2 * np.pi * (tones_hz[:, None, None] * time_s + rng.random((count, 1, 1))))
    return {
        "white noise": as_windows(bundle, rng.normal(size=shape)),
        "red noise": as_windows(bundle, rng.normal(size=shape).cumsum(axis=2)),
        "a tone": as_windows(bundle, np.broadcast_to(tones, shape)),
    }

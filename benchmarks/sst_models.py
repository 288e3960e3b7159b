"""The SST recipes end to end: ``python -m benchmarks.sst_models [PART...]``."""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SSQ_PARALLEL="0")
os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from nptdms import ChannelObject, TdmsWriter

from benchmarks.harness import finish, race, report, require, usage
from edge_agent.features import SstImage
from edge_agent.features.jet import levels
from edge_agent.features.sst_reference import ReferenceSstImage
from edge_agent.inference.bundle import load_bundle
from edge_agent.inference.litert import LiteRunner
from edge_agent.inference.model import Model
from edge_agent.signals import Window
from tests.sst import dropbear
from tests.sst.signals import generated
from tests.sst.z24_layout import COMMON, write_z24
from tests.support import AGENT, CONVERT, DATA, Mosquitto, run

RECORD = 65_536


def stock_pipeline():
    """ssqueezepy, matplotlib and Keras, with the figure, wavelets and graph made only once."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    from edge_convert.backend import tf
    from edge_convert.recipes.images.backbones import BACKBONES
    from edge_convert.recipes.images.networks import build_network

    reference = ReferenceSstImage(100, RECORD)
    canvas = FigureCanvasAgg(Figure((4.32, 2.88), 100))
    axes = canvas.figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    drawn = axes.imshow([[0, 1]], "jet", aspect="auto", interpolation_stage="data")
    network = build_network(BACKBONES["mobilenet"], (288, 432, 3), 2, head="pooled")
    classify = tf.function(network.whole)

    def judge(signal):
        drawn.set_data(reference.magnitudes((signal - signal.min()) / np.ptp(signal)))
        drawn.autoscale()
        canvas.draw()
        colours = np.asarray(canvas.buffer_rgba())[None, ..., :3].astype(np.float32)
        return classify({"signal": colours}).numpy()

    return judge


def service_mb(folder, bundle, files, name):
    with Mosquitto(folder) as broker:
        settings = {
            "site": "z24",
            "gateway": "benchmark",
            "state_dir": name,
            "model": bundle.name,
            "source": {"type": "replay", "files": [files], "speed": 0, "channels": COMMON},
            "mqtt": {"host": "127.0.0.1", "port": broker.port},
        }
        (folder / "config.yaml").write_text(json.dumps(settings))
        return usage(*AGENT, "run", "-c", folder / "config.yaml").peak_mb


def classing(folder):
    """Z24's five common channels at the paper's sizes. Only the costs of the model matter."""
    write_z24(folder, [1, 6], range(1, 6), RECORD, ["avt"])
    run(CONVERT, "z24", folder)
    path = folder / "z24.bundle"
    options = f"--window {RECORD / 100} --band 0.1:50 --weights random --freeze --epochs 20".split()
    options.append("--no-compare")
    manifest = folder / "z24-5-common.csv"
    run(CONVERT, "train", manifest, "-o", path, "--recipe", "sst-mobilenet", *options, timeout=None)

    samples = np.stack([generated(RECORD, seed)["white noise"] for seed in range(len(COMMON))])
    with TdmsWriter(folder / "noise.tdms") as writer:
        for _ in range(3):
            named = zip(COMMON, samples, strict=True)
            writer.write_segment([ChannelObject("a", *c, {"wf_increment": 0.01}) for c in named])
    # A MATLAB file is read whole, all 33 channels, and by SciPy.
    for kind, files in (("TDMS", "noise.tdms"), ("MATLAB", "*/01/avt/01setup0[1-3].mat")):
        what = f"the service with MobileNet on five channels, replaying {kind}"
        report(what, service_mb(folder, path, files, kind), "MB", at_most=160)

    bundle = load_bundle(path)
    model = Model(bundle, LiteRunner(bundle.model))
    window = Window(samples, 100, np.ones(len(COMMON), bool), np.zeros(0), 0, 0)
    best = race(3, ours=partial(model.assess, window), stock=partial(stock_pipeline(), samples[0]))
    ours_s = best["ours"] / len(COMMON)
    report("one sensor's record to its class", 1e3 * ours_s, "ms")
    report("the stock pipeline", 1e3 * best["stock"], "ms")
    report("speed-up", best["stock"] / ours_s, "x", at_least=20)


def engines(folder):
    """A linear classifier, which has no luck of training in it, on each engine's images.

    Noise is added for a second score, since on the measured signal alone neither may err.
    """
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import GroupKFold, cross_val_predict

    n, rows = 2500, dropbear.rows_of(range(8))
    trials = {
        name: np.loadtxt(dropbear.FOLDER / name, skiprows=9, usecols=0)
        for name in {row["file"] for row in rows}
    }
    cuts = [
        (trials[row["file"]][start : start + n], row["label"], row["group"])
        for row in rows
        for start in range(
            int(float(row["start_s"]) * 5000), int(float(row["end_s"]) * 5000) - n, n
        )
    ]
    signals, labels, groups = map(np.array, zip(*cuts, strict=True))
    noise = np.random.default_rng(0).normal(size=signals.shape) * signals.std(axis=1, keepdims=True)
    for title, windows in (("measured", signals), ("in 5 x as much noise", signals + 5 * noise)):
        scores = []
        for engine in (ReferenceSstImage, SstImage):
            transform = engine(5000, n, shape=(288, 32))
            images = np.array([levels(transform(each)).ravel() / 255 for each in windows])
            found = cross_val_predict(
                RidgeClassifier(), images, labels, groups=groups, cv=GroupKFold(4)
            )
            scores.append(100 * np.mean(found == labels))
        what = f"dropbear, {len(labels)} windows {title}"
        report(f"{what}, ssqueezepy's images", scores[0], "%")
        report(f"{what}, our images", scores[1], "%", at_least=scores[0])


def network(name, weights, folder, *, more=()):
    """The recipe's defaults, trained on trials 0 to 5 and scored on 6 and 7."""
    learned = dropbear.write_manifest(folder / "learned.csv", dropbear.rows_of(range(6)))
    left_out = dropbear.write_manifest(folder / "left-out.csv", dropbear.rows_of([6, 7]))
    bundle = folder / f"{name}.bundle"
    options = ("--recipe", f"sst-{name}", "--weights", weights, *dropbear.OPTIONS, *more)
    used = usage(*CONVERT, "train", learned, "-o", bundle, *options)
    report(f"{name}: training", used.cpu_s, "CPU s")
    report(f"{name}: training's memory", used.peak_mb, "MB")
    scores = json.loads(run(CONVERT, "evaluate", bundle, left_out, "--json").stdout)
    report(f"{name}: int8 on trials left out", 100 * scores["accuracy"], "%", at_least=95)
    report(f"{name}: windows declined", 100 * scores["unknown_rate"], "%")
    whole, stretch = np.sum([dropbear.damage_alarms(bundle, each, folder) for each in (6, 7)], 0)
    report(f"{name}: whole trials that alarm", whole, at_least=2)
    report(f"{name}: position-0 stretches that alarm", stretch, at_most=0)


PARTS = {
    "classing": classing,
    "engines": engines,
    "mobilenet": partial(network, "mobilenet", "random"),
    "resnet50": partial(network, "resnet50", "imagenet"),
    "densenet121": partial(network, "densenet121", "imagenet", more=["--freeze"]),
}

if __name__ == "__main__":
    require(DATA)
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as name:
            PARTS[part](Path(name))
    finish()

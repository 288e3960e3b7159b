import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import edge_agent
from edge_agent.errors import UserError
from edge_agent.inference.bundle import load_bundle
from edge_agent.recordings import Selection
from edge_convert.options import Options
from tests.support import CONVERT, run

OPTIONS = Options(
    recipe="sst-mobilenet",
    selection=Selection(sample_rate_hz=100),
    window_s=4,
    band_hz=(2, 40),
    weights="random",
    image_size=(64, 32),
    batch_size=8,
    compare=False,
)
EDGE_TPU_OPERATIONS = {
    *("ADD", "AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"),
    *("MUL", "PAD", "RESHAPE", "SOFTMAX"),
}


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    """Eight records of 5 Hz, and eight of 15 Hz. To save time, no overlapping windows are added."""
    from edge_convert.recipes.images import ImageRecipe

    monkeypatch.setattr(ImageRecipe, "enough_windows", 0)
    rng, lines = np.random.default_rng(0), ["file,label"]
    for number, (label, hz) in enumerate([("healthy", 5), ("cracked", 15)] * 8):
        tone = np.sin(2 * np.pi * hz * np.arange(1600) / 100 + number)
        np.save(tmp_path / f"{number}.npy", 0.001 * (tone + 0.1 * rng.normal(size=1600)))
        lines.append(f"{number}.npy,{label}")
    (tmp_path / "manifest.csv").write_text("\n".join(lines))
    return tmp_path / "manifest.csv"


@pytest.fixture
def shallow(monkeypatch):
    """Backbones that end after a first stage and its step down, with every kind of their layers.

    Tracing and converting the stages that repeat them takes minutes. ``test_networks`` checks the
    whole backbones, and ``benchmarks.sst_models`` takes them through int8.
    """
    from edge_convert.backend import keras
    from edge_convert.recipes.images.backbones import BACKBONES

    ends = {
        "mobilenet": "conv_pw_4_relu",
        "resnet50": "layer2_1_bn1",
        "densenet121": "conv3_block1_0_relu",
    }
    for name, end in ends.items():

        def build(shape, whole=BACKBONES[name].build, end=end):
            model = whole(shape)
            return keras.Model(model.input, model.get_layer(end).output)

        monkeypatch.setitem(BACKBONES, name, replace(BACKBONES[name], build=build))


def train(manifest, **changes):
    from edge_convert import training

    return training.train(manifest, replace(OPTIONS, **changes), manifest.with_name("sst.bundle"))


def replayed_labels(manifest, number):
    path, model = manifest.with_name(f"{number}.npy"), manifest.with_name("sst.bundle")
    messages = edge_agent.replay(path, model=model, selection=OPTIONS.selection)
    return {each.label for each in messages if each.kind == "assessment"} - {None}


@pytest.mark.usefixtures("shallow")
def test_mobilenet_resumes_and_fits_the_edge_tpu(manifest, monkeypatch):
    """A whole fit goes on where it was interrupted, and has only an Edge TPU's operations."""
    from ai_edge_litert.interpreter import Interpreter

    from edge_convert.backend import keras

    epochs, fit = [], keras.Model.fit

    def interrupt(epoch, logs):
        epochs.append(epoch)
        if len(epochs) == 6:
            raise KeyboardInterrupt

    def watched(self, *arguments, callbacks, **more):
        watcher = keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
        return fit(self, *arguments, callbacks=[*callbacks, watcher], **more)

    monkeypatch.setattr(keras.Model, "fit", watched)
    with pytest.raises(KeyboardInterrupt):
        train(manifest, epochs=8)
    trained = train(manifest, epochs=8)
    assert epochs == list(range(8))
    assert trained.evaluation.record_accuracy == 1
    assert trained.evaluation.accuracy >= 0.9
    interpreter = Interpreter(model_content=trained.bundle.model)
    assert {each["op_name"] for each in interpreter._get_ops_details()} <= EDGE_TPU_OPERATIONS
    assert replayed_labels(manifest, 1) == {"cracked"}


@pytest.mark.parametrize(
    "changes",
    [
        {"recipe": "sst-resnet50", "split": "image", "image_size": (64, 64)},
        {"recipe": "sst-densenet121", "split": "signal", "head": "flatten", "engine": "ssqueezepy"},
    ],
    ids=["resnet50", "densenet121"],
)
@pytest.mark.usefixtures("shallow")
def test_frozen(manifest, changes):
    """A frozen backbone goes through int8 to the agent, and the bundle records the engine."""
    assert (
        train(manifest, weights=None, freeze=True, epochs=20, **changes).evaluation.accuracy >= 0.9
    )
    features = load_bundle(manifest.with_name("sst.bundle")).description.features
    assert features.engine == changes.get("engine", "fast")
    assert replayed_labels(manifest, 0) == {"healthy"}


def test_a_refused_download(manifest):
    """It is an error that names the ways out, and no model of random weights is written."""

    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        def log_message(self, *_):
            pass

    out = manifest.with_name("sst.bundle")
    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_CACHE": str(manifest.with_name("hub")),
        }
        arguments = manifest, "-o", out, "--recipe", "sst-mobilenet", "--sample-rate", 100
        result = run(CONVERT, "train", *arguments, ok=False, env=environment)
        hub.shutdown()
    (line,) = result.stderr.splitlines()
    assert "403" in line
    assert "--weights random" in line
    assert not out.exists()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"head": "flat"}, "pooled, flatten"),
        ({"image_size": (16, 64)}, "32 to 1024"),
        ({"split": "image"}, "64 to 1024"),
        ({"weights": "imagnet"}, "no file imagnet"),
        ({"weights": __file__}, "does not hold the weights"),
    ],
)
def test_mistakes(manifest, changes, words):
    """A wrong option is named."""
    with pytest.raises(UserError, match=words):
        train(manifest, **changes)

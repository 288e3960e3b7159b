import json
from dataclasses import replace

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.inference.bundle import load_bundle
from edge_agent.recordings import Playlist
from edge_convert import grid
from edge_convert.exporting import OwnModel, export
from edge_convert.options import Options
from edge_convert.simulating import girder_records, write_records
from tests.support import AGENT, CONVERT, payloads, run

LABELS = ("US", "DS6")
ASKED = Options(window_s=1, band_hz=(20, 60), trigger="none", compare=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Ambient records, and a Keras model fitted to spectra that the test computes itself."""
    from edge_convert.backend import keras

    folder = tmp_path_factory.mktemp("export")
    write_records(girder_records(6, 20, excitation="ambient", states=LABELS), folder)
    spectra, labels = [], []
    for path in sorted(folder.glob("*.tdms")):
        rows = np.hstack([block.samples for block in Playlist([path]).blocks()]).reshape(-1, 1000)
        scored = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
        spectra.append(np.abs(np.fft.rfft(scored, norm="ortho"))[:, 20:61])
        labels += [int("DS6" in path.name)] * len(rows)
    spectra = np.vstack(spectra)
    mean, spread = spectra.mean(axis=0), spectra.std(axis=0)
    np.savez(folder / "scaling.npz", signal_mean=mean, signal_spread=spread)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((41,)), keras.layers.Dense(2, activation="softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit((spectra - mean) / spread, np.array(labels), epochs=10, batch_size=100, verbose=0)
    model.save(folder / "own.keras")
    return folder


@pytest.fixture
def own(folder):
    return OwnModel(folder / "own.keras", LABELS, "fft", scaling=folder / "scaling.npz")


def test_a_keras_model_and_its_int8_file_alarm_in_the_agent(folder, own):
    """An outside model keeps its label order and its accuracy, from either kind of file."""
    manifest, bundle = folder / "manifest.csv", folder / "own.bundle"
    assert export(own, manifest, ASKED, bundle).accuracy >= 0.95
    (folder / "own.tflite").write_bytes(load_bundle(bundle).model)
    result = run(
        *(CONVERT, "export", folder / "own.tflite", manifest, "-o", bundle, "--labels", "US, DS6"),
        *("--features", "fft", "--window", 1, "--band", "20:60", "--trigger", "none"),
        *("--scaling", own.scaling, "--json", "--report", folder / "report.html"),
    )
    assert json.loads(result.stdout)["accuracy"] >= 0.95
    page = (folder / "report.html").read_text()
    assert all(part in page for part in ("Confusion matrix", "ROC", "simulated", "came trained"))
    for label, alarms in (("US", []), ("DS6", ["DS6"])):
        record = sorted(folder.glob(f"*-{label}.tdms"))[0]
        out = run(AGENT, "replay", record, "--model", bundle, "--json").stdout
        assert [alarm["label"] for alarm in payloads(out, "alarm")] == alarms


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"labels": ("US", "DS1")}, "labels must be those of the manifest"),
        ({"features": "time", "scaling": None}, r"takes \(41,\)"),
        ({"features": "time"}, "signal_mean has the shape"),
        ({"features": "wavelet"}, "--features"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(folder, own, change, why, tmp_path):
    """The error says what disagrees, and no bundle is written."""
    with pytest.raises(UserError, match=why):
        export(replace(own, **change), folder / "manifest.csv", ASKED, tmp_path / "x.bundle")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["cut.keras", "cut.tflite", "cut.h5", "cut.onnx"])
def test_a_damaged_model_is_a_clear_error(folder, own, name, tmp_path):
    """Whatever a file is called, nonsense in it is a user's error and not a crash."""
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(UserError):
        export(replace(own, path=tmp_path / name), folder / "manifest.csv", ASKED, tmp_path / "x")


def test_the_grid_sets_each_result_beside_the_papers(monkeypatch):
    """A recipe is trained four ways, and the table says that its data is simulated."""
    monkeypatch.setattr(grid, "RECIPES", ("fft-ann",))
    cells = grid.run_grid(5, 4, Options(healthy="US", epochs=12))
    assert len({(cell.heat, cell.temperature) for cell in cells}) == 4
    assert min(cell.accuracy for cell in cells) > 0.5
    text = grid.as_text(cells)
    assert "simulated" in text
    assert "96 / 99" in text


@pytest.mark.parametrize(("length", "why"), [(1000, "recurrent layer"), (None, "no fixed length")])
def test_a_model_that_cannot_be_converted_is_refused(folder, own, length, why, tmp_path):
    """TensorFlow would crash on the one, and give a traceback on the other."""
    from edge_convert.backend import keras

    layers = keras.layers
    stack = [keras.Input((length, 1)), layers.Bidirectional(layers.GRU(2)), layers.Dense(2)]
    keras.Sequential(stack).save(path := tmp_path / "own.keras")
    with pytest.raises(UserError, match=why):
        export(replace(own, path=path), folder / "manifest.csv", Options(), tmp_path / "a.bundle")

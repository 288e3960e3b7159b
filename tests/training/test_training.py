import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import edge_agent
from benchmarks.girders import GIRDERS
from edge_agent.errors import UserError
from edge_agent.inference.bundle import load_bundle, save_bundle
from edge_agent.recordings import Playlist, Selection
from edge_convert.examples import FeatureStore
from edge_convert.manifest import read_manifest
from edge_convert.options import Options
from edge_convert.recipes import network
from edge_convert.recipes.paper import build_network
from edge_convert.scoring import evaluate
from edge_convert.simulating import bridge_records, girder_records, write_records
from edge_convert.summary import as_text
from edge_convert.training import train
from tests.support import CONVERT, run
from tests.training.bundles import classifier, findings, only, strangers, train_once, write_manifest


def test_the_default_recipe_finds_hammer_tests_by_itself(trained, girder):
    """Window and trigger come from the data; every blow is scored once, by groups."""
    about, evaluation = trained.bundle.description, trained.evaluation
    assert (about.origin.recipe, about.origin.simulated) == ("spectral", True)
    assert (about.spec.duration_s, about.healthy_label) == (0.5, "US")
    assert 0.001 < about.trigger.level < 0.03
    assert (evaluation.split, evaluation.windows, evaluation.groups) == ("groups", 9 * 3 * 6, 9)
    assert min(evaluation.accuracy, evaluation.float32.accuracy) >= 0.99
    plain = [each.accuracy for each in (evaluation.linear, evaluation.network, evaluation.boosting)]
    assert 0.9 < min(plain) <= getattr(evaluation, evaluation.best_plain).accuracy == max(plain)
    assert evaluation.accuracy >= max(plain)
    assert "The best plain model, a " in as_text(evaluation)
    assert "27 of these 27 records were among" in evaluate(trained.bundle, girder).notes[0]


def test_the_default_network_runs_on_an_edge_tpu(bundle):
    """It has only operations that the Edge TPU supports, with one scale for each tensor."""
    interpreter = Interpreter(model_content=bundle.model)
    operations = {each["op_name"] for each in interpreter._get_ops_details()}
    assert operations == {"FULLY_CONNECTED", "CONCATENATION", "STRIDED_SLICE", "ADD", "SOFTMAX"}
    scales = [
        each["quantization_parameters"]["scales"] for each in interpreter.get_tensor_details()
    ]
    assert max(map(len, scales)) == 1


def test_few_ambient_records_of_any_scale_are_enough(tmp_path):
    """Twelve records with no unit, rate or thermometer, and each channel at a gain of its own."""
    records = bridge_records(6, 240, days=0.5, states=["healthy", "stiffness-25", "settlement-80"])
    rng = np.random.default_rng(0)
    rows = []
    for record in read_manifest(write_records(records, tmp_path / "tdms")).records:
        samples = np.hstack([block.samples for block in Playlist([record.path]).blocks()])
        path = tmp_path / f"{record.path.stem}.npy"
        np.save(path, samples.T * 1e-3 * rng.lognormal(0, 0.5, 5))
        rows.append(replace(record, path=path))
    manifest = replace(read_manifest(tmp_path / "tdms" / "manifest.csv"), records=tuple(rows))
    late = ("run-5", "run-6")
    options = Options(selection=Selection(100, tuple("01234")), compare=False)
    bundle = train_once(only(manifest, lambda record: record.group not in late), options).bundle
    assert (bundle.spec.duration_s, bundle.spec.trigger) == (30, None)
    assert not bundle.description.origin.simulated
    assert evaluate(bundle, only(manifest, lambda record: record.group in late)).accuracy >= 0.95
    for windows in strangers(bundle, 4, 10).values():
        assert all(each.condition != "healthy" for each in findings(classifier(bundle), windows))


def test_a_small_set_gets_a_shorter_default_window(tmp_path):
    """Two files of 130 s to a label train; a window that was asked for is refused with the fix."""
    records = bridge_records(2, 130, days=0.5, states=["healthy", "stiffness-25"])
    manifest = write_records(records, tmp_path)
    assert train_once(manifest, Options(compare=False)).bundle.spec.duration_s == 20
    with pytest.raises(UserError, match="shorten --window"):
        train(manifest, Options(window_s=60))


def test_a_window_is_not_shortened_at_the_cost_of_accuracy(tmp_path):
    """Slight damage needs the long window, and the result says that its records cannot alarm."""
    records = bridge_records(12, 55, states=["healthy", "stiffness-3"])
    trained = train_once(write_records(records, tmp_path), Options(compare=False))
    assert trained.bundle.spec.duration_s == 30
    assert any("damaged records cannot raise an alarm" in n for n in trained.evaluation.notes)


def test_scores_agree_with_a_replay(bundle, fresh, tmp_path):
    """Readings and alarms are the agent's, for a label too like health and an unknown one too."""
    about = bundle.description
    doubtful = {"doubtful_labels": (about.label_names.index("DS3"),)}
    limits = {"thresholds": about.thresholds.model_copy(update=doubtful)}
    bundle = replace(bundle, description=about.model_copy(update=limits))
    save_bundle(bundle, tmp_path / "a.bundle")
    manifest = only(read_manifest(fresh), lambda record: record.group == "run-1")
    scores = evaluate(bundle, manifest)
    readings, alarms = ({e.label: e for e in rows} for rows in (scores.readings, scores.alarms))
    for record in manifest.records:
        messages = list(edge_agent.replay([record.path], model=tmp_path / "a.bundle"))
        judged = [each for each in messages if each.kind == "assessment"]
        for condition in ("healthy", "damaged", "unknown"):
            share = np.mean([each.condition == condition for each in judged])
            assert getattr(readings[record.label], condition) == share
        raised = [each for each in messages if each.kind == "alarm"]
        assert [each.label for each in raised] == ["DS5"] * (record.label == "DS5")
        for alarm in raised:
            delay_s = (alarm.time - judged[0].time).total_seconds() + bundle.spec.duration_s
            assert alarms["DS5"].median_delay_s == pytest.approx(delay_s, abs=0.01)
    assert (readings["DS3"].unknown, scores.declined["ambiguous"] > 0.2) == (1, True)
    counts = {label: (each.right, each.wrong, each.missed) for label, each in alarms.items()}
    assert counts == {"US": (1, 0, 0), "DS2": (0, 0, 1), "DS3": (0, 0, 1), "DS5": (1, 0, 0)}


def test_another_part_of_a_training_file_is_owned_up_to(bundle, girder, fresh):
    """Another span or list of channels does not pass a file off as unseen."""
    manifest = read_manifest(girder)
    for change in ({"end_s": 8.0}, {"channels": bundle.spec.channels}):
        one = replace(manifest, records=(replace(manifest.records[0], **change),))
        assert "1 of these 1 records come from files" in evaluate(bundle, one).notes[0]
    unseen = only(read_manifest(fresh), lambda record: record.group == "run-1")
    assert evaluate(bundle, unseen).notes[0].startswith("None of these")


@pytest.mark.parametrize(("kind", "parameters"), [("ann", 28_647), ("cnn", 841_799)])
def test_the_papers_networks_have_their_size(kind, parameters):
    """With 401 magnitudes, three temperatures and seven states."""
    assert build_network(kind, 401, 3, 7).count_params() == parameters


def test_the_command_trains_quietly_and_repeatably(girder, tmp_path):
    """Stdout is the result, stderr has no library's noise, and a seed gives one model."""
    out = tmp_path / "new" / "a.bundle"
    arguments = "--recipe", "fft-ann", "--epochs", 8, "--no-temperature", "--random-split"
    arguments += ("--no-compare",)
    result = run(CONVERT, "train", girder, "-o", out, *arguments, "--json")
    scores = json.loads(result.stdout)
    assert (scores["split"], scores["accuracy"] > 0.9) == ("random", True)
    assert scores["by_temperature"]
    assert [line.split()[0] for line in result.stderr.splitlines()] == [
        *("fft-ann:", "Training:", "Wrote")
    ]
    assert list(out.parent.iterdir()) == [out]
    options = Options("fft-ann", epochs=8, use_temperature=False, random_split=True, compare=False)
    again = train(girder, options)
    assert again.evaluation.model_dump(mode="json") == scores
    assert again.bundle.description.thresholds == load_bundle(out).description.thresholds
    assert load_bundle(out).spec.slow == ()


def test_an_interrupted_run_resumes(girder, tmp_path, monkeypatch):
    """Features are not computed again, finished epochs are kept, and the cache goes at the end."""
    options, out = Options("time-ann", epochs=3, compare=False), tmp_path / "a.bundle"
    fit, epochs, computed = network.keras.Model.fit, [], []

    def begin(epoch, logs):
        epochs.append(epoch)
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt

    def watched(self, *arguments, callbacks, **more):
        watcher = network.keras.callbacks.LambdaCallback(on_epoch_begin=begin)
        return fit(self, *arguments, callbacks=[*callbacks, watcher], **more)

    compute = FeatureStore._compute
    monkeypatch.setattr(network.keras.Model, "fit", watched)
    monkeypatch.setattr(FeatureStore, "_compute", lambda s, i: computed.append(i) or compute(s, i))
    with pytest.raises(KeyboardInterrupt):
        train(girder, options, out)
    assert not out.exists()
    train(girder, options, out)
    assert epochs == [0, 1, 2, 2]
    assert max(np.bincount(computed)[1:]) == 1
    assert list(tmp_path.iterdir()) == [out]


def test_a_full_disk_is_named_before_the_features_are_written(girder, tmp_path, monkeypatch):
    """Writing to a mapped file would end the process with no message."""
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match="more than is free"):
        train(girder, Options("time-ann"), tmp_path / "a.bundle")
    assert not list(tmp_path.iterdir())


def test_one_file_to_a_label_says_how_it_was_split(girder):
    """Blocks of time stand in for groups, and the result owns up to it."""
    manifest = only(read_manifest(girder), lambda record: record.group == "run-1")
    options = Options("time-cnn", window_s=0.25, trigger="none", epochs=1, compare=False)
    evaluation = train(manifest, options).evaluation
    assert evaluation.split == "time blocks"
    assert "blocks of time" in evaluation.notes[0]


def test_a_record_that_is_cut_into_blocks_alarms_as_a_whole(girder):
    """No fold holds five of its windows, and yet it is long enough to raise an alarm."""
    manifest = only(read_manifest(girder), lambda record: record.group == "run-1")
    evaluation = train(manifest, Options(window_s=1, trigger="none", compare=False)).evaluation
    assert evaluation.split == "time blocks"
    assert [(each.records, each.too_short) for each in evaluation.alarms] == [(1, 0)] * 3


def test_the_manifest_is_not_overwritten_with_the_bundle(girder):
    with pytest.raises(UserError, match="is not a bundle"):
        train(girder, out=girder)


def test_a_checkpoint_that_was_cut_off_costs_only_its_epochs(tmp_path):
    (tmp_path / "epoch-000000001.weights.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    model = build_network("ann", 16, 0, 2)
    model.compile("adam", "sparse_categorical_crossentropy")

    class Rows:
        labels = np.arange(8) % 2

        def __len__(self):
            return 8

        def batch(self, which):
            return {"signal": np.ones((len(which), 16), np.float32)}

    network.fit_with_progress(model, *[network.Batches(Rows(), 4)] * 2, 2, tmp_path)
    assert model.optimizer.iterations.numpy() == 4
    assert [each.name for each in tmp_path.iterdir()] == ["epoch-000000002.weights.h5"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (Options("cnn"), "no recipe 'cnn'; use one of spectral"),
        (Options(healthy="DS9"), "no label 'DS9'"),
        (Options(window_s=60), "0 windows of 60 s"),
        (Options(window_s=1e-4), "change --window"),
        (Options(window_s=1e9), "change --window"),
        (Options(band_hz=(600, 700)), "above 500 Hz"),
        (Options(trigger=5.0), "lower --trigger"),
        (Options(head="flatten"), "--head is for the sst recipes"),
        (Options(selection=Selection(channels=("A1", "A9"))), "A9"),
        (Options(selection=Selection(500)), "1000 Hz, not the 500"),
    ],
)
def test_a_bad_option_is_one_line_and_leaves_nothing(girder, tmp_path, options, message):
    """The message names the fix."""
    with pytest.raises(UserError, match=message):
        train(girder, options, tmp_path / "a.bundle")
    assert not list(tmp_path.iterdir())


def test_a_cut_recording_stops_training(girder, tmp_path):
    """It is named, since a model must not silently learn from less than was given."""
    manifest = read_manifest(girder)
    cut = tmp_path / "cut.tdms"
    cut.write_bytes(manifest.records[0].path.read_bytes()[:-30_001])
    records = (replace(manifest.records[0], path=cut), *manifest.records[1:])
    path = write_manifest(tmp_path / "manifest.csv", replace(manifest, records=records))
    result = run(CONVERT, "train", path, "-o", tmp_path / "a.bundle", ok=False)
    assert len(result.stderr.splitlines()) == 1
    assert "cut.tdms" in result.stderr


def test_a_noisy_girder_of_another_make_is_classed_as_well_as_by_the_plain_models(tmp_path):
    """Each file opens with its one blow, and hot bearings pass for a mass near a support."""
    manifest = read_manifest(GIRDERS["triggered"].write(tmp_path / "girder", 60, seed=3))
    evaluation = train_once(
        only(manifest, lambda r: r.label in ("US", "DS1")), Options()
    ).evaluation
    assert evaluation.network.accuracy >= 0.95
    assert evaluation.accuracy >= getattr(evaluation, evaluation.best_plain).accuracy


def test_evaluate_says_the_same_on_any_number_of_cores(trained, girder, tmp_path):
    """A file that one of the workers cannot read ends the command with one line, too."""
    save_bundle(trained.bundle, bundle := tmp_path / "a.bundle")
    one, three = (
        run(CONVERT, "evaluate", bundle, girder, "--json", "--jobs", jobs).stdout for jobs in (1, 3)
    )
    assert one == three
    records = read_manifest(girder).records
    assert json.loads(one)["records"] == len(records)

    shutil.copytree(girder.parent, copy := tmp_path / "copy")
    (copy / (name := records[-2].path.name)).write_bytes(b"TDSm")
    failed = run(CONVERT, "evaluate", bundle, copy / girder.name, "--jobs", 3, ok=False)
    assert name in failed.stderr
    assert failed.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("recipe", "cracked_c", "healthy_c"),
    [
        ("spectral", [20], [10]),
        ("fft-ann", [20], [10]),
        ("fft-ann", [15], [0, 30, 5, 25]),
    ],
)
def test_a_state_is_not_learned_from_the_thermometer(tmp_path, recipe, cracked_c, healthy_c):
    """Both labels hold the same vibration, each in weather of its own, so neither can be told."""
    records = girder_records(24, 6, seed=4, states=["US"])
    manifest = write_records(records, tmp_path)
    rng, rows = np.random.default_rng(0), ["file,label"]
    for number, record in enumerate(read_manifest(manifest).records):
        samples = np.hstack([block.samples for block in Playlist([record.path]).blocks()])
        weather_c = (healthy_c, cracked_c)[number % 2]
        mean_c = weather_c[number // 2 % len(weather_c)] + rng.normal()
        deck_c = rng.normal(mean_c, 0.02, (samples.shape[1], 1))
        header = "A1 [g],A2 [g],deck [degC]"
        table = np.hstack([samples[:2].T, deck_c])
        np.savetxt(tmp_path / f"{number}.csv", table, "%.5f", ",", header=header, comments="")
        rows.append(f"{number}.csv,{('healthy', 'cracked')[number % 2]}")
    manifest.write_text("\n".join(rows))
    options = Options(recipe=recipe, selection=Selection(1000), compare=False, folds=2)
    trained = train(manifest, replace(options, epochs=None if recipe == "spectral" else 3))
    assert trained.bundle.spec.slow == ("deck",)
    assert trained.bundle.description.network.temperatures is None
    assert "recorded at different temperatures" in as_text(trained.evaluation)
    assert trained.evaluation.accuracy < 0.85

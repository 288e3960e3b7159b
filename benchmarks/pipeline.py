"""The whole pipeline beside the bare calls in it and a SciPy + Keras script; the service's memory.

Five simulated channels at 1 kHz, the girder paper's FFT CNN on 0.5 s windows, one thread.
The pipeline runs what `train` makes of it: pruned, in int8. Keras runs the paper's network, which
is what a script would have, and also the same pruned one.
The pipeline gets the blocks that `replay` reads from a TDMS file; reading is timed for nobody.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")

import tempfile
from pathlib import Path

import numpy as np
import scipy.fft
from ai_edge_litert.interpreter import Interpreter

from benchmarks.harness import finish, race, report, usage
from edge_agent.detectors.table import DetectorTable
from edge_agent.messages import Message
from edge_agent.pipeline.core import Pipeline
from edge_agent.pipeline.timeline import join
from edge_agent.recordings import Playlist
from edge_agent.settings import Settings
from edge_agent.simulation import Girder, simulate
from edge_convert.backend import tf
from edge_convert.options import Options
from edge_convert.recipes.paper import build_network
from edge_convert.simulating import girder_records, write_records, write_tdms
from edge_convert.training import train
from tests.service.rig import write_config
from tests.support import AGENT, Mosquitto
from tests.training.bundles import filters_of

SECONDS = 600
"""Long enough for the modal window, so that every detector's cost is in the figure."""


def keras_script(windows, **shape):
    """What one would write by hand: all five sensors in one batch through a traced function."""
    model = build_network("cnn", 401, 3, 7, **shape)
    classify = tf.function(lambda inputs: model(inputs, training=False))
    temperatures = np.zeros((5, 3), np.float32)

    def script():
        for window in windows:
            centred = window - window.mean(axis=1, keepdims=True)
            scored = centred / centred.std(axis=1, keepdims=True)
            spectra = np.abs(scipy.fft.rfft(scored, 2000)[:, :401])
            classify({"signal": spectra, "temperatures": temperatures}).numpy().argmax(axis=1)

    return script


def bare_calls(windows, model):
    """One FFT and five invocations a window, and nothing else."""
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.allocate_tensors()

    def calls():
        for window in windows:
            scipy.fft.rfft(window, 2000)
            for _ in window:
                interpreter.invoke()

    return calls


def whole_pipeline(settings, layout, blocks):
    table = DetectorTable(settings)

    def pipeline():
        running = Pipeline(layout, settings, table.detectors(layout, settings))
        for block in blocks:
            for output in running.feed(block):
                if isinstance(output, Message):
                    output.model_dump_json()

    return pipeline


def main(folder):
    manifest = write_records(girder_records(6, 6, excitation="ambient"), folder / "training")
    options = Options(
        recipe="fft-cnn", healthy="US", window_s=0.5, trigger="none", epochs=4, compare=False
    )
    bundle = train(manifest, options, folder / "cnn.bundle").bundle
    girder = Girder(7, excitation="ambient")
    write_tdms(folder / "timed.tdms", girder, simulate(girder, 1.8e9, SECONDS, seed=7))
    blocks = list(Playlist([folder / "timed.tdms"]).blocks())
    whole = join(blocks)
    windows = np.split(whole.samples, 2 * SECONDS, axis=1)
    tenths = [whole.part(start, start + 100) for start in range(0, 1000 * SECONDS, 100)]
    settings = Settings(site="s", gateway="g", model=folder / "cnn.bundle")
    filters = filters_of(bundle)
    print(f"of the paper's 128 and 64 filters, pruning left {filters}")
    best = race(
        rounds=4,
        keras=keras_script(windows),
        pruned_keras=keras_script(windows, batch_norm=False, filters=filters),
        bare=bare_calls(windows, bundle.model),
        pipeline=whole_pipeline(settings, girder.layout, blocks),
        live=whole_pipeline(settings, girder.layout, tenths),
    )
    for name, seconds in best.items():
        report(f"{name}, a window", 1000 * seconds / len(windows), "ms")
    report("faster than SciPy + Keras", best["keras"] / best["pipeline"], "x", at_least=2)
    report("that in a DAQ's 0.1 s blocks", best["keras"] / best["live"], "x", at_least=2)
    # That script still runs no sensor checks, gate, baseline or impact trigger.
    report("that with the pruned network in Keras too", best["pruned_keras"] / best["live"], "x")
    report("cost over the bare calls", best["pipeline"] / best["bare"], "x")

    write_tdms(folder / "long.tdms", girder, simulate(girder, 1.8e9, 4 * SECONDS, seed=7))
    with Mosquitto(folder) as broker:
        source = {"type": "replay", "files": ["long.tdms"], "speed": 0}
        config = write_config(folder, broker.port, source=source, model="cnn.bundle")
        report("the service's peak", usage(*AGENT, "run", "-c", config).peak_mb, "MB", at_most=100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
    finish()

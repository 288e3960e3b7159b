"""The same verdicts with tflite-runtime and NumPy 1: python -m benchmarks.runtimes

Needs uv, a C compiler, and Python 3.11, the last that tflite-runtime has wheels for.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from benchmarks import agreement, span
from benchmarks.harness import finish
from deploy.build import uv
from tests.gateway.fake_mcc import compile_library
from tests.support import ROOT, run

_THROUGH_THE_DELEGATE = """
import dataclasses, numpy, tflite_runtime
from edge_agent.inference.bundle import load_bundle
from edge_agent.inference.edgetpu import open_runner
from edge_agent.settings import AcceleratorSettings

bundle = load_bundle("span.bundle")
settings = AcceleratorSettings(type="edgetpu", runtime="tflite-runtime", library="./delegate.so")
runner = open_runner(dataclasses.replace(bundle, edgetpu_model=bundle.model), settings)
runner.settled.wait()
assert runner.accelerator == "edgetpu", runner.trouble
runner.close()
print(f"tflite-runtime {tflite_runtime.__version__} with NumPy {numpy.__version__}")
"""


def main():
    bundle = span.train(span.cache_option(__doc__).parse_args().cache, 16)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python = folder / "venv/bin/python"
        uv("venv", "--python", "3.11", folder / "venv")
        uv("pip", "install", "--python", python, ROOT, "tflite-runtime", "numpy<2")
        # With the other interpreter gone, nothing can pass by using it.
        uv("pip", "uninstall", "--python", python, "ai-edge-litert")
        replay, expected = agreement.prepare(folder, bundle)
        settings = {"site": "a", "gateway": "b", "accelerator": {"runtime": "tflite-runtime"}}
        (folder / "config.yaml").write_text(yaml.safe_dump(settings))
        found = run([python, "-m", "edge_agent"], *replay, "-c", "config.yaml", cwd=folder)
        compile_library("fake_edgetpu.c", folder / "delegate.so")
        plugged_in = os.environ | {"CORAL": name}
        subprocess.run([python, "-c", _THROUGH_THE_DELEGATE], cwd=name, env=plugged_in, check=True)
        agreement.compare(expected, found.stdout)
    finish()


if __name__ == "__main__":
    main()

from dataclasses import replace
from types import SimpleNamespace

import pytest

from edge_agent.inference.bundle import load_bundle, save_bundle
from tests.gateway.fake_mcc import compile_library, fit_hats
from tests.support import CONVERT, run


@pytest.fixture
def daq():
    from tests.gateway.fake_ni import FakeNi

    with FakeNi(speed=10) as server:
        yield server


@pytest.fixture
def hats():
    return fit_hats()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small bundle for the ambient girder: A1 to A5 at 1 kHz, with no thermometer."""
    folder = tmp_path_factory.mktemp("trained")
    girder = "--excitation ambient --records 6 --seconds 8 --states US,DS6"
    run(CONVERT, "simulate", "girder", "-o", folder, *girder.split())
    options = "--recipe fft-ann --epochs 30 --no-temperature"
    run(CONVERT, "train", folder / "manifest.csv", "-o", folder / "girder.bundle", *options.split())
    return folder / "girder.bundle"


@pytest.fixture
def coral(trained, tmp_path, monkeypatch):
    """A bundle and accelerator settings for a stand-in Coral, which is there while ``plug`` is."""
    plug, path = tmp_path / "plugged-in", tmp_path / "coral.bundle"
    plug.touch()
    monkeypatch.setenv("CORAL", str(plug))
    bundle = load_bundle(trained)
    save_bundle(replace(bundle, edgetpu_model=bundle.model), path)
    library = compile_library("fake_edgetpu.c", tmp_path / "libedgetpu.so.1.0")
    settings = {"type": "edgetpu", "library": str(library), "retry_s": 0.1}
    return SimpleNamespace(plug=plug, path=path, bundle=load_bundle(path), settings=settings)

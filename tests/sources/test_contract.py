"""What the service relies on, asked of every source."""

from contextlib import closing
from copy import deepcopy
from dataclasses import astuple
from threading import Event

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.recordings import Selection
from edge_agent.settings import Settings
from edge_agent.sources import open_source
from tests.gateway.fake_mcc import Hats
from tests.gateway.fake_ni import FakeNi, tones
from tests.limits.test_folder import table
from tests.recordings.files import noise, tdms
from tests.sources.fake_iio import FakeIio
from tests.sources.fake_w1 import FakeW1
from tests.sources.modbus_server import ModbusServer


def opened(section):
    settings = Settings.model_validate({"site": "bridge", "gateway": "pier", "source": section})
    return open_source(settings.source, Selection())


@pytest.fixture(
    params=["replay", "simulator", "folder", "ni", "mcc", "iio", "w1", "modbus", "modbus-rtu"]
)
def section(request, tmp_path):
    if request.param == "replay":
        path = tdms(tmp_path / "a.tdms", noise(2, 60_000), temperatures=np.full(600, 9.0))
        yield {"type": "replay", "files": [path], "speed": 10}
    elif request.param == "simulator":
        yield {"type": "simulator", "speed": 10}
    elif request.param == "folder":
        for hour in range(4):
            (tmp_path / f"{hour}.csv").write_text(table(1.7e9 + 3600 * hour, [hour] * 360))
        yield {"type": "folder", "path": tmp_path}
    elif request.param == "ni":
        with FakeNi(speed=10) as daq:
            gauge = {"bridge": "full-1", "gauge_factor": 2, "resistance_ohm": 350}
            daq.signal = lambda *read: 1e-4 * tones(*read)
            yield daq.settings(strain_gauges=[gauge | {"name": "S", "input": "cDAQ1Mod10/ai0"}])
    else:
        stand_in = {
            "mcc": Hats,
            "iio": lambda: FakeIio(tmp_path),
            "w1": lambda: FakeW1(tmp_path),
            "modbus": ModbusServer,
            "modbus-rtu": lambda: ModbusServer(serial=tmp_path / "ttyUSB0"),
        }
        with stand_in[request.param]() as device:
            yield device.settings()


def test_blocks_fit_the_layout(section):
    """The layout is known beforehand, and blocks and readings keep to it."""
    source = opened(section)
    layout = source.layout
    assert layout.simulated == (section["type"] in ("replay", "simulator"))
    assert len({*layout.names, *layout.slow_names}) == len(layout.channels) + len(layout.slow)
    assert layout.slow
    assert layout.simulated or all(each.rate_hz for each in layout.slow)
    seconds, read = 0.0, set()
    with closing(source.blocks(Event())) as blocks:
        while seconds < 2 or len(read) < len(layout.slow):
            assert seconds < 300
            block = next(blocks)
            assert block.samples.dtype == np.float32
            assert block.samples.shape[0] == len(layout.channels)
            assert block.samples.shape[1]
            assert np.isfinite(block.samples).all()
            assert block.sample_rate_hz >= 0.98 * layout.sample_rate_hz
            assert block.gap_s is None or block.gap_s >= 0
            assert len(block.readings) in (0, len(layout.slow))
            for row, readings in enumerate(block.readings):
                assert readings.offsets_s.shape == readings.values.shape
                assert (np.diff(readings.offsets_s) > 0).all()
                assert (np.abs(readings.values) < 100).all()
                read |= {row} if len(readings.values) else set()
            seconds += block.duration_s


def test_blocks_are_never_written_again(section):
    """A block that was handed over stays as it is while later ones are made."""
    with closing(opened(section).blocks(Event())) as blocks:
        first = next(blocks)
        copy = deepcopy(first)
        for _ in range(3 if first.samples.size else 1):
            next(blocks)
    np.testing.assert_equal(astuple(first), astuple(copy))


def test_stop_ends_the_blocks(section):
    """Once told to stop, a source ends within a block or two."""
    stop = Event()
    blocks = opened(section).blocks(stop)
    next(blocks)
    stop.set()
    assert len(list(zip(range(10), blocks, strict=False))) <= 2


def test_replay_patterns_and_losses(tmp_path):
    """Patterns match in counting order, a cut file is trouble, and no match is an error."""
    folder = tmp_path / "day [1]"
    folder.mkdir()
    values = noise(2, 600)
    for number, part in zip((2, 9, 10), np.split(values, 3, axis=1), strict=True):
        np.save(folder / f"part{number}.npy", part.T.copy())
    last = folder / "part10.npy"
    last.write_bytes(last.read_bytes()[:-16])
    section = {"type": "replay", "files": [folder / "*.npy"], "speed": 0, "sample_rate_hz": 100}
    source = opened(section)
    assert source.trouble is None
    samples = np.hstack([block.samples for block in source.blocks(Event())])
    np.testing.assert_array_equal(samples, values[:, :-1].astype(np.float32))
    assert "part10.npy: is cut off" in source.trouble
    with pytest.raises(UserError, match="nothing matches"):
        opened(section | {"files": [folder / "*.tdms"]})

import numpy as np
import pytest
from scipy.signal import lfilter

from edge_agent.detectors.table import DetectorTable
from edge_agent.messages import Alarm, ModeReading
from edge_agent.pipeline.aftermath import compare
from edge_agent.pipeline.core import Pipeline
from edge_agent.settings import Settings
from edge_agent.signals import Block, Channel, Layout

RATE_HZ = 50


def test_close_modes_that_fall_together_keep_their_order():
    """Neither is reported as unmoved because it now lies where the other did."""
    before, after = (
        [ModeReading(frequency_hz=hz) for hz in each] for each in ((11.64, 11.83), (11.42, 11.63))
    )
    assert [mode.expected_hz for mode in compare(before, after)[0]] == [11.64, 11.83]


def ambient(rng, frequency_hz, duration_s):
    """One mode on two sensors."""
    pole = np.exp(2 * np.pi * frequency_hz / RATE_HZ * (1j - 0.01))
    mode = lfilter([1], np.poly([pole, pole.conj()]).real, rng.normal(size=duration_s * RATE_HZ))
    return np.outer([1e-3, 7e-4], mode / mode.std()) + rng.normal(0, 1e-4, (2, len(mode)))


@pytest.mark.parametrize("file_s", [60, 600])
def test_the_modes_before_an_impact_are_from_before_it_however_long_the_files(file_s):
    rng, times_s = np.random.default_rng(0), np.arange(5 * RATE_HZ) / RATE_HZ
    samples = np.hstack([ambient(rng, 3, 700), ambient(rng, 2.85, 1100)]).astype(np.float32)
    samples[:, 700 * RATE_HZ : 705 * RATE_HZ] += 0.4 * np.exp(-1.5 * times_s) * np.sin(50 * times_s)
    layout = Layout((Channel("A1"), Channel("A2")), RATE_HZ)
    settings = Settings(site="s", gateway="g", modes={"window_s": 120})
    pipeline, said = Pipeline(layout, settings, DetectorTable(settings).detectors(layout)), []
    for number, part in enumerate(np.split(samples, 1800 // file_s, axis=1)):
        said += pipeline.feed(Block(part, RATE_HZ, 1.8e9 + number * file_s, pause_s=file_s))
    (mode,) = [each for each in said if isinstance(each, Alarm)][-1].modes
    assert (mode.expected_hz, mode.frequency_hz) == pytest.approx((3, 2.85), rel=0.01)

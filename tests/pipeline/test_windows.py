from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.errors import UserError
from edge_agent.pipeline.windows import cut_windows
from edge_agent.signals import Block, Channel, Layout, Readings, Trigger, WindowSpec, thermometers


def windows(blocks, spec):
    layout = Layout((Channel("a"),), blocks[0].sample_rate_hz, thermometers(*spec.slow))
    return list(cut_windows(blocks, layout, spec))


def block(signal, rate_hz, **fields):
    return Block(np.asarray(signal, np.float32)[None], rate_hz, 0.0, **fields)


def noise(length, scale=1.0):
    return np.random.default_rng(0).normal(0, scale, length)


@pytest.mark.parametrize("rate_hz", [2048, 51200 / 31, 5000, 101])
def test_resampling_keeps_the_band_and_lets_nothing_alias(rate_hz):
    """A tone in the band keeps its size and phase; one above the new Nyquist is gone."""
    time_s = np.arange(round(120 * rate_hz) + 1) / rate_hz
    above = np.sin(2 * np.pi * 93 * time_s) if rate_hz > 200 else 0
    signal = 1 + np.sin(2 * np.pi * 12 * time_s) + above
    first, _ = windows([block(signal, rate_hz)], WindowSpec(("a",), 100, 6000))
    wanted = 1 + np.sin(2 * np.pi * 12 * np.arange(6000) / 100)
    assert np.abs(first.samples[0] - wanted)[100:-100].max() < 2e-3


def test_too_low_a_rate_is_refused():
    """Upsampling cannot bring back a band that was never measured."""
    with pytest.raises(UserError, match=r"50 Hz.*100 Hz"):
        windows([block(noise(500), 50)], WindowSpec(("a",), 100, 100))


@given(st.lists(st.integers(1, 400), min_size=1, max_size=8))
def test_no_window_spans_a_gap(lengths):
    """Each unbroken run gives its own whole windows, and the clock counts the gaps."""
    blocks = [block(100 * i + noise(n), 100, gap_s=5.0) for i, n in enumerate(lengths)]
    found = windows(blocks, WindowSpec(("a",), 100, 100))
    assert len(found) == sum(n // 100 for n in lengths)
    assert all(np.ptp(window.samples) < 20 for window in found)
    assert all(b.elapsed_s - a.elapsed_s > 0.999 for a, b in pairwise(found))


def test_raw_samples_are_screened():
    """A missing or flat stretch spoils its own window, and no other."""
    signal = noise(4000)
    signal[1000:2000], signal[2500] = 0.5, np.nan
    found = windows([block(signal, 1000)], WindowSpec(("a",), 100, 100))
    assert [bool(window.usable[0]) for window in found] == [True, False, False, True]
    assert np.isfinite(found[3].samples).all()


def test_temperatures_are_the_latest_until_they_are_stale():
    """A window has no temperature before the first reading, nor long after the last."""
    readings = Readings(np.array([150.0, 210.0, 270.0]), np.array([5.0, 6.0, 7.0]))
    blocks = [block(noise(10_000), 10, readings=(readings,))]
    found = windows(blocks, WindowSpec(("a",), 10, 1000, ("t",)))
    temperatures_c = [window.readings[0] for window in found]
    np.testing.assert_array_equal(temperatures_c, [np.nan, 5, *[7] * 6, np.nan, np.nan])


@given(st.lists(st.integers(0, 9000), max_size=20), st.integers(0, 300))
def test_each_blow_gives_one_window_that_starts_on_it(cuts, shift):
    """Blows strong and weak are found to the sample; ringing and silence give no window."""
    signal = noise(9000, 1e-4)
    ring = np.cos(2 * np.pi * 37 * np.arange(2000) / 1000) * np.exp(-np.arange(2000) / 400)
    onsets = {0: 1.0, 2200 + shift: 0.1, 6000 + shift: 0.5}
    for onset, peak in onsets.items():
        signal[onset : onset + 2000] += peak * ring
    whole = block(1 + signal, 1000)
    blocks = [whole.part(a, b) for a, b in pairwise(sorted({0, *cuts, 9000}))]
    found = windows(blocks, WindowSpec(("a",), 1000, 500, trigger=Trigger(0.02, lead_s=0.01)))
    assert [round(window.elapsed_s * 1000) - 490 for window in found] == list(onsets)
    assert [window.samples[0].argmax() for window in found] == [10] * 3


@given(st.lists(st.integers(1, 3999), max_size=20))
def test_a_reading_at_the_end_of_a_window_does_not_depend_on_the_blocks(cuts):
    """Loggers read with a sample, and rounding must not move the reading to the window before."""
    seconds = np.arange(40.0)
    whole = block(noise(4000), 100, readings=(Readings(seconds, seconds),))
    parts = [whole.part(*span) for span in pairwise(sorted({0, *cuts, 4000}))]
    found = windows(parts, WindowSpec(("a",), 100, 700, ("t",)))
    assert [each.readings[0] for each in found] == [6, 13, 20, 27, 34]

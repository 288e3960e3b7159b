import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edge_agent.errors import UserError
from edge_agent.features import SstImage
from edge_agent.features.sst_reference import ReferenceSstImage
from tests.sst.signals import correlation, error, generated, measured


def check_against_reference(signal, **grid):
    reference = ReferenceSstImage(100, len(signal), **grid)(signal)
    image = SstImage(100, len(signal), **grid)(signal)
    assert error(image, reference) <= 0.08
    assert correlation(image, reference) >= 0.997
    assert error(SstImage(100, len(signal), tolerance=0, **grid)(signal), reference) <= 0.01


def test_default_image():
    """By default it is float32, 288 x 432, with 32 rows an octave down from Nyquist."""
    transform = SstImage(100, 5000)
    image = transform(np.sin(2 * np.pi * 12.5 * np.arange(5000) / 100))
    assert (image.shape, image.dtype) == ((288, 432), np.float32)
    assert transform.frequencies_hz == pytest.approx(50 * 2 ** (-np.arange(288) / 32))
    assert image[64].sum() > 0.95 * image.sum()


def test_the_documented_call():
    """Both engines give what the manual's call of ``ssq_cwt`` gives, pooled by columns."""
    from ssqueezepy import ssq_cwt

    signal = generated(432 * 6)["tones in noise"]
    transform = SstImage(250, len(signal), tolerance=0)
    hz = transform.frequencies_hz
    scales = 13.4 * 250 / (2 * np.pi * hz)
    squeezed = ssq_cwt(signal, ("morlet", {"mu": 13.4}), scales, fs=250, ssq_freqs=hz[::-1])[0]
    expected = np.abs(squeezed).reshape(288, 432, 6).mean(axis=2)
    assert error(ReferenceSstImage(250, len(signal))(signal), expected) < 0.003
    assert error(transform(signal), expected) < 0.01


@pytest.mark.parametrize("name", generated(2))
@pytest.mark.parametrize("n", [500, 12_345])
def test_generated_signals(name, n):
    """Within 8 % of ssqueezepy by default and 1 % at the finest, on tones, chirps and blows."""
    check_against_reference(generated(n, seed=n)[name])


def test_measured_records(data):
    """The same holds on whole measured records."""
    for signal in measured(data, 65_536).values():
        check_against_reference(signal)


@given(
    n=st.integers(64, 6000),
    rows=st.integers(16, 300),
    columns=st.integers(1, 500),
    top_hz=st.floats(10, 50),
    octaves=st.floats(0.5, 8),
)
@example(n=64, rows=260, columns=14, top_hz=10.0, octaves=0.5)
def test_any_grid(n, rows, columns, top_hz, octaves):
    """Any length, band and size gives ssqueezepy's image, with more columns than samples too."""
    signal = generated(n, seed=rows)["tones in noise"]
    grid = {"shape": (rows, columns), "band_hz": (top_hz / 2**octaves, top_hz)}
    reference = ReferenceSstImage(100, n, **grid)(signal)
    assert error(SstImage(100, n, **grid)(signal), reference) <= 0.08
    assert error(SstImage(100, n, tolerance=0, **grid)(signal), reference) <= 0.01


@pytest.mark.parametrize("row", [23.49, 24.51, 47.49, 55.51, 63.49])
def test_a_tone_at_the_edge_of_a_row(row):
    """A pure tone a hundredth of a row from the next stays in its own, between octaves too."""
    check_against_reference(np.sin(np.pi * 2 ** (-row / 32) * np.arange(4000)))


@pytest.mark.parametrize("rows", [9, 13, 22, 23])
def test_few_rows_an_octave(rows):
    """Rows wider than a wavelet work too."""
    check_against_reference(generated(2000)["tones in noise"], shape=(rows, 20))


@pytest.mark.parametrize(("gain", "offset"), [(1e-5, 0), (1e-6, 1), (1e12, 0), (1e-20, 0)])
def test_units_and_offset(gain, offset):
    """The image is proportional to the signal, however weak, and gravity does not show."""
    signal = generated(3000)["hammer blows"].astype(float)
    transform = SstImage(100, 3000)
    assert error(transform(gain * signal + offset) / gain, transform(signal)) < 0.002


@pytest.mark.parametrize("n", [2, 3, 7, 100])
def test_next_to_nothing(n):
    """A constant gives a blank image, and a few samples a finite one."""
    transform = SstImage(100, n)
    assert not transform(np.full(n, 3.0)).any()
    assert np.isfinite(transform(np.arange(n) % 2)).all()


def test_threads():
    """Threads that share one transform get what each would get alone."""
    signals = list(generated(20_000).values()) * 2
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(SstImage(100, 20_000), signals))
    alone = SstImage(100, 20_000)
    for signal, image in zip(signals, together, strict=True):
        assert np.array_equal(image, alone(signal))


def test_memory():
    """A record of 65,536 samples takes under 40 MB, planning included."""
    signal = generated(65_536)["white noise"]
    tracemalloc.start()
    SstImage(100, len(signal))(signal)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_numpy_alone():
    """The gateway's pictures load no heavy library."""
    script = """
import sys, numpy
from edge_agent.features.sst_input import SstFeatures
SstFeatures().extractor(100, 500)(numpy.eye(2, 500))
print(*{"scipy", "numba", "matplotlib", "ssqueezepy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: SstImage(0, 100), "sample rate"),
        (lambda: SstImage(100, 10**9), "samples"),
        (lambda: SstImage(100, 100, shape=(288, 0)), "columns"),
        (lambda: SstImage(100, 100, band_hz=(0, 10)), "logarithmic"),
        (lambda: SstImage(100, 100, band_hz=(1, 60)), "up to 50 Hz"),
        (lambda: SstImage(100, 100, tolerance=-1), "tolerance"),
        (lambda: SstImage(100, 100)(np.zeros(99)), "100 samples"),
        (lambda: SstImage(100, 100)(np.full(100, np.nan)), "missing"),
    ],
)
def test_mistakes(mistake, words):
    """A mistake is named."""
    with pytest.raises(UserError, match=words):
        mistake()

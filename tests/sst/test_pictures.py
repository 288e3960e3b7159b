import numpy as np
import pytest

from edge_agent.features import SstImage
from edge_agent.features.jet import JET, levels
from edge_agent.features.sst_input import SstFeatures
from tests.sst.signals import generated


def test_jet():
    """The colours are matplotlib's."""
    from matplotlib import colormaps

    expected = colormaps["jet"](np.arange(256), bytes=True)[:, :3]
    assert np.abs(JET.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("scaling", ["linear", "log"])
@pytest.mark.parametrize("n", [2000, 30_000])
def test_a_spike_does_not_darken(scaling, n):
    """A spike of 300 times the signal leaves the rest of the picture as it was."""
    signal = generated(n)["tones"]
    transform = SstImage(100, n, band_hz=(1, 50))
    clean = levels(transform(signal), scaling)[:, 216:]
    signal[n // 10] = 300 * signal.max()
    spiked = levels(transform(signal), scaling)[:, 216:]
    assert clean.max() == 255
    assert spiked[clean > 200].mean() > 0.95 * clean[clean > 200].mean()


def test_scalings():
    """Linear shows a tenth of the top as a tenth; log shows it, at -20 dB, as half."""
    image = np.array([[10, 10], [1, 0]], np.float32)
    assert levels(image, "linear").tolist() == [[255, 255], [25, 0]]
    assert levels(image, "log").tolist() == [[255, 255], [128, 0]]
    assert not levels(0 * image).any()


def test_signal_split():
    """Each sensor's four segments lie two by two, each as its own picture would be."""
    samples = np.stack([generated(2002)[name] for name in ("chirp", "hammer blows")])
    mosaics = SstFeatures(shape=(80, 120), segments=4).extractor(100, 2002)(samples)
    single = SstFeatures(shape=(80, 120)).extractor(100, 500)
    assert (mosaics.shape, mosaics.dtype) == ((2, 160, 240, 3), np.uint8)
    assert np.array_equal(mosaics[:, :80, 120:], single(samples[:, 500:1000]))
    assert np.array_equal(mosaics[:, 80:, :120], single(samples[:, 1000:1500]))

"""The band and the window that training takes from a first look at the records."""

import numpy as np
import pytest
from scipy import signal

from edge_agent.recordings import Selection
from edge_convert.manifest import read_manifest
from edge_convert.options import Options
from edge_convert.records import open_records
from edge_convert.survey import survey


def surveyed(folder, modes_hz, lengths_s, rate_hz, hump=0.0):
    """Noise drives lightly damped modes. ``hump`` adds the broad, slow motion under traffic."""
    rng, rows = np.random.default_rng(0), ["file,label"]
    for number, length_s in enumerate(lengths_s):
        n = round(length_s * rate_hz)
        samples = 0.05 * rng.normal(size=n)
        for hz, damping, size in (*((hz, 0.01, 1) for hz in modes_hz), (0.3, 0.5, hump)):
            pole = np.exp(2 * np.pi * hz / rate_hz * (1j - damping))
            mode = signal.lfilter([1, 0, -1], np.poly([pole, pole.conj()]), rng.normal(size=n))
            samples += size * mode / mode.std()
        np.save(folder / f"{number}.npy", samples)
        rows.append(f"{number}.npy,{('healthy', 'cracked')[number % 2]}")
    (folder / "m.csv").write_text("\n".join(rows))
    records = list(open_records(read_manifest(folder / "m.csv"), Selection(rate_hz)))
    return survey(records, Options())


@pytest.mark.parametrize(("first_hz", "rate_hz"), [(0.45, 200), (0.15, 50), (0.8, 1024)])
def test_the_band_holds_a_long_spans_first_mode(tmp_path, first_hz, rate_hz):
    """Outside the band, any loss would read as healthy."""
    seen = surveyed(tmp_path, [first_hz, 2.4, 5], [600] * 6, rate_hz)
    assert seen.lowest_mode_hz == pytest.approx(first_hz, rel=0.06)
    assert seen.band_hz[0] < 0.6 * first_hz
    assert seen.band_hz[1] > 6


def test_slow_motion_that_does_not_ring_is_no_mode(tmp_path):
    seen = surveyed(tmp_path, [3.9, 5], [600] * 6, 200, hump=1)
    assert seen.lowest_mode_hz == pytest.approx(3.9, rel=0.06)


def test_a_file_that_was_cut_short_changes_nothing(tmp_path):
    whole, with_stub = (surveyed(tmp_path, [2, 4.5, 13], [200] * 6 + s, 100) for s in ([], [0.6]))
    assert with_stub == whole

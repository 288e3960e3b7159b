"""What files state beside their samples is used, or the file is declined."""

import h5py
import numpy as np
import pytest
import soundfile
import xlsxwriter
from nptdms import ChannelObject, TdmsWriter
from pymseed import DataEncoding, MS3TraceList
from scipy.io import savemat

from edge_agent import read
from edge_agent.errors import UserError
from tests.recordings.files import START_S, Played, channels_of, csv, noise, stamp

TIMES = np.arange(400) / 100
VALUES = noise()


@pytest.mark.parametrize(
    "header",
    ["t,Acc X mg,Acc Y mg", "Units: mg\nt,x,y", "Unit,mg,mg\nt,x,y", 't,"Deck\n[mg]","Pier\n(mg)"'],
)
def test_units_apart_from_the_name(tmp_path, header):
    """After a space, above the names or on a cell's second line, a unit still converts."""
    played = Played(csv(tmp_path / "a", header, TIMES, *VALUES * 1000))
    np.testing.assert_allclose(played.samples, VALUES, rtol=1e-6)


def test_wrapped_headings_in_a_sheet(tmp_path):
    """A heading on two lines of its cell keeps its name and unit."""
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("Time\n[s]", "Deck\n[g]"), *np.c_[TIMES, VALUES[0]]]):
            sheet.write_row(row, 0, cells)
    (channel,) = Played(tmp_path / "a.xlsx").layout.channels
    assert (channel.name, channel.unit) == ("Deck", "g")


@pytest.mark.parametrize("heading", ["Temp F", "Temperature °F", "Temp (Fahr.)", "Air degF"])
def test_fahrenheit(tmp_path, heading):
    """It is never taken for Celsius."""
    played = Played(csv(tmp_path / "a", f"t,a [g],{heading}", TIMES, VALUES[0], [68] * 400))
    assert played.readings()[0] == (0, 20)


@pytest.mark.parametrize("heading", ["Magnetometer X (G)", "mag_x [mG]", "Weight (g)"])
def test_gauss_and_grams(tmp_path, heading):
    """Neither is an acceleration."""
    assert Played(csv(tmp_path / "a", f"t,a [g],{heading}", TIMES, *VALUES)).layout.names == ("a",)


def test_marks_of_failure(tmp_path):
    """An instrument's overload and a slow sensor's -9999 are missing values, but a count is not."""
    odd = (["+9.9E+37"], [-9999], [-9999])
    columns = ([*VALUES[0, 1:], *last] for last in odd)
    found = channels_of(csv(tmp_path / "a", "t,a [g],joint [mm],raw", TIMES, *columns))
    assert [each.missing for each in found.values()] == [1, 1, 0]


def test_a_slow_table_without_units(tmp_path):
    """``read`` gives its columns, which are too slow to be vibration."""
    times = [stamp(600 * row) for row in range(400)]
    recording = read(csv(tmp_path / "a", "time,a,b", times, *VALUES))
    assert (recording.vibration, len(recording["b"].values)) == ((), 400)


def test_slow_accelerations_beside_other_channels(tmp_path):
    """They are set aside with a note, and the rest is read."""
    played = Played(csv(tmp_path / "a", "time [s],a [g],joint [mm]", range(400), *VALUES))
    assert (played.layout.names, len(played.readings())) == ((), 400)
    assert "'a'" in played.notes[0]


def test_dates_in_arrays(tmp_path):
    """NumPy's dates are a time column, in an archive or as a field."""
    times = np.datetime64(stamp(0)) + np.timedelta64(10, "ms") * (
        np.arange(400) + 100 * (TIMES > 2)
    )
    np.savez(tmp_path / "a.npz", when=times, a=VALUES[0], fs=100)
    np.save(tmp_path / "a.npy", np.rec.fromarrays([times, VALUES[0]], names="when,a"))
    for played in (Played(tmp_path / "a.npz"), Played(tmp_path / "a.npy")):
        assert (played.start_s, played.gaps, played.holds(VALUES[:1])) == (START_S, [1], True)


@pytest.mark.parametrize("start", [START_S, "2024-03-15T08:59:58", "15.03.2024 08:59:58"])
def test_starts_in_variables(tmp_path, start):
    """A number is UTC, and text without a zone is local time."""
    np.savez(tmp_path / "a.npz", a=VALUES[0], fs=100, start_time=start)
    assert Played(tmp_path / "a.npz", timezone="Asia/Tokyo").start_s == START_S


def test_a_rate_and_a_step_that_differ(tmp_path):
    """Neither is preferred."""
    np.savez(tmp_path / "a.npz", a=VALUES[0], fs=100, dt=0.02)
    with pytest.raises(UserError, match=r"100 Hz and a step of 0\.02"):
        Played(tmp_path / "a.npz")


def test_an_array_of_structs(tmp_path):
    """MATLAB's ``ch(1).data`` and ``ch(2).data`` are two channels, each in its own unit."""
    rows = [(VALUES[0], 100, "g"), (VALUES[1] * 1000, 100, "mg")]
    savemat(tmp_path / "a.mat", {"ch": np.array(rows, [(k, "O") for k in ("data", "fs", "unit")])})
    np.testing.assert_allclose(Played(tmp_path / "a.mat").samples, VALUES, rtol=1e-6)


def test_packed_hdf5(tmp_path):
    """Counts are scaled, and the times' unit gives the start and stays their own."""
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["time"], file["acc"] = TIMES * 1000, (VALUES[0] * 1e6).round().astype(int)
        file["time"].attrs["units"] = f"milliseconds since {stamp(0)}"
        file["acc"].attrs["scale_factor"] = 1e-6
    played = Played(tmp_path / "a.h5")
    assert (played.start_s, played.layout.sample_rate_hz) == (START_S, 100)
    assert (played.layout.channels[0].unit, played.holds(VALUES[:1])) == ("", True)


def test_groups_in_hdf5(tmp_path):
    """Each group follows its own times, and runs of different times are not simultaneous."""
    with h5py.File(tmp_path / "a.h5", "w") as file, h5py.File(tmp_path / "b.h5", "w") as runs:
        for number, name in enumerate("AB", 1):
            file[f"{name}/time"], file[f"{name}/acc"] = TIMES * number, VALUES[0]
            runs[f"{name}/acc"] = VALUES[0]
            runs[name].attrs.update(fs=100, start_time=stamp(3600 * number))
    assert [each.sample_rate_hz for each in channels_of(tmp_path / "a.h5").values()] == [100, 50]
    with pytest.raises(UserError, match=r"different times.*--channels"):
        Played(tmp_path / "b.h5")
    assert Played(tmp_path / "b.h5", channels=("B.acc",)).start_s == START_S + 7200


def tdms(path, *properties):
    with TdmsWriter(str(path)) as writer:
        pairs = enumerate(zip(VALUES, properties, strict=False))
        writer.write_segment([ChannelObject("v", str(n), *pair) for n, pair in pairs])
    return path


def test_the_axis_of_a_waveform(tmp_path):
    """Its unit and offset count, a spectrum is declined, and LabVIEW's default step is no rate."""
    path, step = tmp_path / "a.tdms", {"wf_increment": 10.0, "wf_xunit_string": "ms"}
    played = Played(tdms(path, step, step | {"wf_start_offset": 1000.0}))
    assert (played.layout.sample_rate_hz, played.samples.shape) == (100, (2, 300))
    with pytest.raises(UserError, match="spectrum"):
        Played(tdms(path, step | {"wf_xunit_string": "Hz"}))
    with pytest.raises(UserError, match="1 Hz, which is too slow"):
        Played(tdms(path, {"wf_increment": 1.0}))
    assert Played(path, sample_rate_hz=100).holds(VALUES[:1])


@pytest.mark.parametrize("declared", [0, 4000])
def test_a_wav_file_that_was_never_closed(tmp_path, declared):
    """The samples beyond the length in its header are read too."""
    soundfile.write(path := tmp_path / "a.wav", noise(2, 4000).T, 100, "PCM_16")
    whole, data = Played(path).samples, bytearray(path.read_bytes())
    data[4:8], data[40:44] = (n.to_bytes(4, "little") for n in (declared + 36, declared))
    path.write_bytes(data)
    played = Played(path)
    assert played.holds(whole)
    assert "never closed" in played.problems[0]


def test_a_damaged_miniseed_record(tmp_path):
    """It costs only its own samples."""
    counts, traces = (noise(1, 4000)[0] * 1e6).astype(np.int32), MS3TraceList()
    traces.add_data("FDSN:XX_A__H_N_Z", counts, "i", 100, starttime_seconds=START_S)
    path = tmp_path / "a.mseed"
    traces.to_file(str(path), max_record_length=512, encoding=DataEncoding.STEIM2, format_version=2)
    data = bytearray(path.read_bytes())
    data[1024 + 64 : 1536] = b"\xff" * 448
    path.write_bytes(data)
    played = Played(path)
    lost = np.flatnonzero(np.isnan(played.samples[0]))
    assert 0 < len(lost) < 400
    assert played.holds([counts], but=lost)
    assert "damaged records" in played.problems[0]

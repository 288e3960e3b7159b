import gzip
import re
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.errors import UserError
from edge_agent.recordings import Selection
from tests.recordings.files import START_S, Played, channels_of, csv, noise, stamp, stamped, written

VALUES = noise()
TIMES = np.arange(400) / 100


def european(text):
    return text.replace(",", ";").replace(".", ",")


SPELLINGS = {
    "semicolons and decimal commas": european,
    "quoted decimal commas": lambda t: re.sub(r"[^;\n]+", r'"\g<0>"', european(t)).replace(
        ";", ","
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "   "),
    "spaces and decimal commas": lambda text: european(text).replace(";", " "),
    "signs and bare points": lambda text: text.replace(",0.", ",+."),
    "padded": lambda text: text.replace(",", " , "),
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "title lines": lambda text: "Pier 2, north side\nOperator:,7\n1,2\n\n" + text,
    "commented header": lambda text: "# made by a logger\n# " + text,
    "units row": lambda text: "time,a,b\ns,g,g" + text[text.index("\n") :],
    "bracketed units row": lambda text: "time,a,b\n[s],(g),[G]" + text[text.index("\n") :],
    "descriptions": lambda text: "time,a,b\ns,g,g\nclock,north,south" + text[text.index("\n") :],
    "empty rows": lambda text: text.replace("\n1.0", "\n\n,,\n1.0") + "\n,,\n",
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "no last line end": str.rstrip,
    "header repeated": lambda text: text.replace("\n0.05", "\ntime (s),a [g],b [g]\n0.05"),
    "remarks": lambda text: text.replace("\n2.00", "\n# 2 lorries\n2.00") + "Total,1.5,2.5\n",
    "Dewesoft export": lambda text: (
        "Data info\nSample rate:\t100\nNumber of channels:\t2\n\nEvents\n"
        "Event Type\tEvent\tTime\tComment\n1\tstoring started\t0.000\t\n2\tstoring stopped\t4.0\t\n"
        "\nData1\n" + text.replace(",", "\t")
    ),
}


@pytest.fixture
def clean(tmp_path):
    return csv(tmp_path / "clean.csv", "time (s),a [g],b [g]", TIMES, *VALUES)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(clean, spelling, either_parser):
    """A file as users save it gives what the clean one gives."""
    clean.write_bytes(SPELLINGS[spelling](clean.read_text()).encode())
    played = Played(clean)
    assert (played.layout.names, played.layout.sample_rate_hz) == (("a", "b"), 100)
    assert {channel.unit for channel in played.layout.channels} == {"g"}
    assert played.holds(VALUES)
    assert (played.gaps, played.problems) == ([], [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_encodings(tmp_path, encoding):
    """Names and units survive the encodings that Windows writes."""
    path = csv(tmp_path / "a.csv", "t,Brücke [m/s²],Luft [°C]", TIMES, *VALUES)
    path.write_bytes(path.read_text().encode(encoding))
    assert [(c.name, c.unit) for c in channels_of(path).values()] == [
        ("Brücke", "g"),
        ("Luft", "°C"),
    ]


@pytest.mark.parametrize(
    ("heading", "value", "unit", "converted"),
    [
        ("a [mg]", 250, "g", 0.25),
        ("a (m/s^2)", 9.80665, "g", 1),
        ("a [m s-2]", 9.80665, "g", 1),
        ("acc_mg", 500, "g", 0.5),
        ("a [gal]", 980.665, "g", 1),
        ("a [°F]", 50, "°C", 10),
        ("a (K)", 293.15, "°C", 20),
        ("temp_c", 7, "°C", 7),
        ("a [kN]", 3, "kN", 3),
        ("deck_G", 3, "", 3),
        ("a (left)", 3, "", 3),
    ],
)
def test_units(tmp_path, heading, value, unit, converted):
    """Accelerations become g and temperatures °C; other units keep their word."""
    path = csv(tmp_path / "a.csv", f"time,{heading}", TIMES, [value] * 400)
    (channel,) = channels_of(path).values()
    assert (channel.unit, channel.mean) == (unit, pytest.approx(converted, rel=1e-6))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S.%f+00:00",
        "%d.%m.%Y %H:%M:%S.%f",
        "%d/%m/%y %H:%M:%S.%f",
        "%-m/%-d/%Y %-I:%M:%S.%f %p",
        "%d-%b-%Y %H:%M:%S.%f",
        '"%B %d, %Y %H:%M:%S.%f"',
        "%Y%m%dT%H%M%S.%f",
        "%Y-%m-%d,%H:%M:%S.%f",
    ],
)
def test_date_spellings(tmp_path, spelling, either_parser):
    """Every spelling of a date gives the same start and rate, across midnight too."""
    header = "date,time,a,b" if "%d,%H" in spelling else "time,a,b"
    played = Played(csv(tmp_path / "a.csv", header, [stamp(t, spelling) for t in TIMES], *VALUES))
    assert (played.start_s, played.layout.sample_rate_hz, played.gaps) == (START_S, 100, [])
    assert played.holds(VALUES)


def test_fast_toa5_tables(tmp_path, either_parser):
    """Campbell loggers quote their stamps and NaNs, and leave out a fraction's zeros."""
    header = '"TOA5","Pier"\n"TIMESTAMP","RECORD","a","b"\n"TS","RN","g","g"\n"","","Smp","Smp"'
    times = [f'"{stamp(t).rstrip("0").rstrip(".")}"' for t in TIMES]
    values, first = VALUES.copy(), list(VALUES[0])
    values[0, 7], first[7] = np.nan, '"NAN"'
    played = Played(csv(tmp_path / "a.dat", header, times, map(str, range(400)), first, VALUES[1]))
    assert (played.start_s, played.layout.sample_rate_hz, played.gaps) == (START_S, 100, [])
    assert played.holds(values)


@pytest.mark.parametrize(
    ("header", "times", "start_s"),
    [
        ("time", [stamp(t, "%H:%M:%S.%f") for t in TIMES], 0),
        ("Start: 2024-03-14\ntime", [stamp(t, "%H:%M:%S.%f") for t in TIMES], START_S),
        ("Start time: 2024-03-15 00:59:58 +01:00\nt [ms]", TIMES * 1000, START_S),
        ("timestamp", START_S + TIMES, START_S),
        ("timestamp", (START_S + TIMES) * 1000, START_S),
        ("date", [f"{(START_S + t) / 86400 + 25569:.10f}" for t in TIMES], START_S),
    ],
)
def test_kinds_of_time_column(tmp_path, header, times, start_s):
    """Times of day, Unix times and spreadsheet days all give the rate and the start."""
    played = Played(csv(tmp_path / "a.csv", f"{header},a,b", times, *VALUES))
    assert (played.start_s, played.layout.sample_rate_hz, played.gaps) == (start_s, 100, [])


def test_ambiguous_dates_are_not_guessed(tmp_path):
    """03/04/2024 is refused until the file's name settles it."""
    times = [stamp(t + 10, "03/04/2024 %H:%M:%S.%f") for t in TIMES]
    with pytest.raises(UserError, match=r"03/04/2024 is ambiguous.*YYYY-MM-DD"):
        Played(csv(tmp_path / "a.csv", "time,a,b", times, *VALUES))
    april = Played(csv(tmp_path / "a 2024-04-03.csv", "time,a,b", times, *VALUES))
    march = Played(csv(tmp_path / "a_20240304.csv", "time,a,b", times, *VALUES))
    assert april.start_s - march.start_s == 30 * 86400


@given(
    rate_hz=st.sampled_from([25, 51.2, 100, 120, 128, 200, 256, 400, 500, 800, 1000, 2048]),
    decimals=st.sampled_from([3, 4, 6]),
    hole=st.integers(10, 2900),
)
def test_rounded_times(tmp_path_factory, rate_hz, decimals, hole):
    """However its times were rounded, a file shows its true rate and its one gap."""
    times = np.arange(3000) / rate_hz + (np.arange(3000) >= hole) * 2
    path = tmp_path_factory.mktemp("rounded") / "a.csv"
    played = Played(csv(path, "time,a", [f"{t:.{decimals}f}" for t in times], noise(1, 3000)[0]))
    assert played.layout.sample_rate_hz == pytest.approx(rate_hz, rel=1.5e-3)
    assert played.gaps == [pytest.approx(2, abs=1.1e-3)]


def test_rough_clocks_make_no_gaps(tmp_path):
    """Jitter, or stamps without their fractions, do not break a recording up."""
    values, times = noise(2, 3000), np.arange(3000) / 100
    jitter = np.random.default_rng(1).uniform(0, 0.008, 3000)
    for column in (times + jitter, [stamp(t + 0.37, "%Y-%m-%d %H:%M:%S") for t in times]):
        played = Played(csv(tmp_path / "a.csv", "time,a,b", column, *values))
        assert (played.layout.sample_rate_hz, played.gaps, played.problems) == (100, [], [])


def test_lost_samples_do_not_lower_the_rate(tmp_path):
    """With one sample in ten lost, the rate is still the true one and nothing breaks."""
    kept = np.flatnonzero(np.random.default_rng(2).random(2000) > 0.1)
    played = Played(csv(tmp_path / "a.csv", "time,a", kept / 100, noise(1, len(kept))[0]))
    assert played.layout.sample_rate_hz == 100
    assert (played.gaps, played.samples.shape[1]) == ([], np.ptp(kept) + 1)
    assert "resampled" in played.notes[0]


def test_rates_that_disagree(clean):
    """A header, a time column and the user must agree, and the error names both rates."""
    with pytest.raises(UserError, match=r"100 Hz, not the 250 Hz"):
        Played(clean, sample_rate_hz=250)
    clean.write_text("Sampling rate: 0.2 kHz\n" + clean.read_text())
    with pytest.raises(UserError, match=r"header says 200 Hz but its time column says 100 Hz"):
        Played(clean)
    assert Played(clean, sample_rate_hz=100).holds(VALUES)


@pytest.mark.parametrize(
    ("line", "mark", "rate_hz"),
    [
        ("Sample Rate (Hz),200", ".", 200),
        ("Sampling rate: 50.000 Hz", ".", 50),
        ("fs = 25,600 Hz", ".", 25_600),
        ("Abtastrate: 2.048 Hz", ",", 2048),
        ("Abtastrate: 51,2 Hz", ",", 51.2),
        ("# dt: 4 ms", ".", 250),
    ],
)
def test_stated_rates(tmp_path, line, mark, rate_hz):
    """A rate above the table is read with the table's decimal mark."""
    path = csv(tmp_path / "a.csv", "a,b", *VALUES)
    path.write_text(f"{line}\n" + path.read_text().replace(",", ";").replace(".", mark))
    assert Played(path).layout.sample_rate_hz == rate_hz


@pytest.mark.parametrize(
    "row", ["{:.2f};{:,}".format, lambda t, n: f"{t:.2f};{n:_}".replace(".", ",").replace("_", ".")]
)
def test_thousands(tmp_path, row, either_parser):
    """1,234 is a whole number where the other columns show the comma not to be the decimal mark."""
    counts = np.arange(400) ** 2 % 997 * np.where(np.arange(400) % 300 > 50, 1, 7)
    assert Played(written(tmp_path / "a", ["time;a"], row, TIMES, [counts])).holds([counts])


def test_a_sensor_that_fails_keeps_its_column(tmp_path):
    """A column that ends in a logger's word for a fault is still a channel."""
    cells = [*VALUES[1, :300], *["OVER"] * 100]
    played = Played(csv(tmp_path / "a", "time,a [g],b [g]", TIMES, VALUES[0], cells))
    assert played.holds([VALUES[0], [*VALUES[1, :300], *[np.nan] * 100]])
    assert "100 unreadable rows" in played.problems[0]


def test_a_spoilt_first_row_is_no_title(clean):
    """It is reported like any other, and not taken for part of the header."""
    clean.write_text(clean.read_text().replace("\n0.000000,", "\n0.000000,about ", 1))
    assert "1 unreadable row" in Played(clean).problems[0]


def test_a_file_that_has_only_begun(tmp_path):
    """Two rows under a longer header are a table."""
    text = "Pier 2, north\nSample rate: 100 Hz\nTime;Deck;Air\ns;mg;°C\n0,00;2;12,5\n0,01;-1,5;\n"
    (tmp_path / "a").write_bytes(text.encode())
    assert Played(tmp_path / "a").holds([[0.002, -0.0015]])


def test_a_spectrum_is_declined(tmp_path):
    """Values against frequency are never replayed as if against time."""
    with pytest.raises(UserError, match="spectrum"):
        Played(csv(tmp_path / "a.csv", "Frequency (Hz),a,b", TIMES, *VALUES), sample_rate_hz=100)


def test_time_that_runs_back(tmp_path):
    """A clock that was set back makes a break, which is reported."""
    played = Played(csv(tmp_path / "a.csv", "time,a,b", TIMES % 2, *VALUES))
    assert played.holds(VALUES)
    assert played.gaps == [0]
    assert "runs backwards" in played.problems[0]


def test_a_change_of_rate_is_reported(tmp_path):
    """A logger that halves its rate mid-file is not replayed at the wrong speed."""
    times = np.cumsum(np.where(np.arange(40_000) < 20_000, 0.01, 0.02))
    played = Played(csv(tmp_path / "a.csv", "time,a,b", times, *noise(2, 40_000)))
    assert played.samples.shape[1] <= 20_000 or played.gaps
    assert "leaves the rate of 100 Hz" in played.problems[0]


def test_whole_numbers_without_a_unit(tmp_path):
    """Times of 0, 10, 20 could be in any unit, so the rate is asked for, and then gaps show."""
    path = csv(tmp_path / "a.csv", "time,a,b", (TIMES + (TIMES >= 2)) * 1000, *VALUES)
    with pytest.raises(UserError, match="--sample-rate"):
        Played(path)
    assert Played(path, sample_rate_hz=100).gaps == [1]
    assert Played(path, expected=Selection(100)).gaps == [1]


@pytest.mark.parametrize(
    ("header", "columns", "names"),
    [
        ("", VALUES, ("0", "1")),
        ("", (TIMES, *VALUES), ("1", "2")),
        ("0,1", VALUES, ("0", "1")),
        (",0,1", (list(map(str, range(400))), *VALUES), ("0", "1")),
        ("x,y", VALUES, ("x", "y")),
        ("N,E", VALUES, ("N", "E")),
        ("Site,Bridge\nx,y", VALUES, ("x", "y")),
        ("sample,x,y,note", (list(map(str, range(400))), *VALUES, ["ok"] * 400), ("x", "y")),
    ],
)
def test_columns_without_units(tmp_path, header, columns, names):
    """Unnamed columns are numbered; times, counters and words are not taken for vibration."""
    played = Played(csv(tmp_path / "a.csv", header, *columns), sample_rate_hz=100)
    assert played.layout.names == names
    assert played.holds(VALUES)
    assert played.playlist.guessed


@pytest.mark.parametrize("header", ["", "deck\n", "Sample rate: 100\ndeck\n"])
@pytest.mark.parametrize("mark", ".,")
def test_one_column(tmp_path, header, mark):
    """One column with decimal commas is not two of whole numbers."""
    path = tmp_path / "a.txt"
    path.write_text(header + "".join(f"{v:.6f}\n".replace(".", mark) for v in VALUES[0]))
    assert Played(path, sample_rate_hz=100).holds(VALUES[:1])


def test_bad_cells_keep_the_clock(clean, either_parser):
    """An empty cell is a missing value; a spoilt one, or two rows run together, is reported."""
    lines, values = clean.read_text().split("\n"), VALUES.copy()
    lines[5] = lines[5].rpartition(",")[0] + ","
    values[1, 4] = np.nan
    clean.write_text("\n".join(lines))
    assert (Played(clean).holds(values), Played(clean).problems) == (True, [])
    lines[1] = lines[1].rpartition(",")[0] + ",#DIV/0!"
    values[1, 0] = np.nan
    lines[100:102] = [lines[100] + lines[101]]
    clean.write_text("\n".join(lines))
    played = Played(clean)
    assert played.holds(values, but=[99, 100])
    assert played.gaps == []
    assert "2 unreadable rows" in played.problems[-1]


@pytest.mark.parametrize("number", ["{:.6f}", "{:.5e}"])
@pytest.mark.parametrize("padding", [b"", b"\0" * 5000])
def test_cut_anywhere_in_the_last_row(tmp_path, number, padding):
    """Part of a last row never becomes a sample, and the loss is reported."""
    path = csv(
        tmp_path / "a.csv", "time,a,b", TIMES, *([number.format(v) for v in r] for r in VALUES)
    )
    whole = path.read_bytes()
    for size in range(whole.rindex(b"\n", 0, -1) + 2, len(whole) - 1):
        path.write_bytes(whole[:size] + padding)
        played = Played(path)
        assert played.holds(VALUES[:, :-1]), whole[size - 30 : size]
        assert len(played.problems) == 1
        assert "cut off" in played.problems[0]


def test_archives(tmp_path):
    """Packed text is read, a zip's members are joined, and a cut archive gives its start."""
    values = noise(2, 30_000)
    whole = stamped(tmp_path / "whole.csv", values)
    packed = gzip.compress(whole.read_bytes(), 1)
    (tmp_path / "a.csv.gz").write_bytes(packed)
    assert Played(tmp_path / "a.csv.gz").holds(values)
    (tmp_path / "cut.gz").write_bytes(packed[: len(packed) // 4])
    cut = Played(tmp_path / "cut.gz")
    assert cut.samples.shape[1] > 7000
    assert cut.holds(values[:, : cut.samples.shape[1]])
    assert "cut off" in cut.problems[0]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(stamped(tmp_path / "2.csv", VALUES[:, 200:], 2), "day/1.csv")
        archive.write(stamped(tmp_path / "1.csv", VALUES[:, :200]), "day/2.csv")
        archive.writestr("README.txt", "Pier 2")
        archive.writestr("photo.jpg", bytes(range(256)))
    played = Played(tmp_path / "a.zip")
    assert played.holds(VALUES)
    assert (played.gaps, played.problems) == ([], [])
    assert "'README.txt', 'photo.jpg'" in played.notes[0]


@pytest.mark.parametrize(("second", "gaps"), [("58.5", []), ("59.0", [0.5])])
@pytest.mark.parametrize("x_column", [False, True])
def test_lvm_segments(tmp_path, second, gaps, x_column):
    """The headers between LabVIEW's segments are no samples, and time between them is a gap."""
    text = "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n"
    for time, part in zip(("58.0", second), np.split(VALUES[0, :100], 2), strict=True):
        text += f"\t\nChannels\t1\t\nSamples\t50\t\nDate\t2024/03/14\t\nTime\t23:59:{time}\t\n"
        text += "Y_Unit_Label\tg\t\nX0\t0.0E+0\t\nDelta_X\t0.010000\t\n***End_of_Header***\t\t\n"
        text += "X_Value\ta\tComment\n"
        text += "".join(f"{i / 100 if x_column else ''}\t{v:.6f}\n" for i, v in enumerate(part))
    (tmp_path / "a.lvm").write_text(text)
    played = Played(tmp_path / "a.lvm")
    assert played.holds(VALUES[:1, :100])
    assert (played.start_s, played.gaps, played.problems) == (START_S, gaps, [])

"""Times and rates as programs and loggers state them."""

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.recordings.table import read_table
from tests.recordings.files import START_S, Played, csv, noise, stamp

TIMES = np.arange(400) / 100
VALUES = noise()
COUNTS = {
    "spreadsheet": lambda s: f"{25569 + (START_S + s) / 86400:.10f}",
    "MATLAB": lambda s: f"{719529 + (START_S + s) / 86400:.10f}",
    "Julian": lambda s: f"{2440587.5 + (START_S + s) / 86400:.10f}",
    "LabVIEW": lambda s: f"{2082844800 + START_S + s:.3f}",
    ".NET": lambda s: f"{(int(START_S) + 62135596800) * 10**7 + round(s * 1e7)}",
    "FILETIME": lambda s: f"{(int(START_S) + 11644473600) * 10**7 + round(s * 1e7)}",
    "digits": lambda s: stamp(s, "%Y%m%d%H%M%S%f")[:-3],
    "digits and a point": lambda s: stamp(s, "%Y%m%d%H%M%S.%f"),
    "unpadded milliseconds": lambda s: stamp(s, "%F %T") + f":{round(s % 1 * 1000)}",
}


@pytest.mark.parametrize("count", COUNTS)
def test_ways_to_count_time(tmp_path, count):
    """Each gives the true start and rate, in fast rows and in slow ones."""
    played = Played(csv(tmp_path / "a", "time,a,b", map(COUNTS[count], TIMES), *VALUES))
    assert (played.start_s, played.layout.sample_rate_hz, played.gaps) == (START_S, 100, [])
    assert played.holds(VALUES)
    log = csv(tmp_path / "b", "time,joint [mm]", map(COUNTS[count], range(0, 6000, 600)), range(10))
    assert Played(log).readings() == [(600 * row, row) for row in range(10)]
    assert read_table(log, ("time",)).times_s("time")[0] == pytest.approx(START_S, abs=1e-3)


@pytest.mark.parametrize("first_s", [40_000, 730_000])
def test_seconds_are_not_taken_for_days(tmp_path, first_s):
    """A logger that has been on for a while has no date."""
    played = Played(csv(tmp_path / "a", "time,a,b", first_s + TIMES, *VALUES))
    assert (played.playlist.dated, played.layout.sample_rate_hz) == (False, 100)


@pytest.mark.parametrize(
    ("header", "times", "cause"),
    [
        ("time", [f"{0.4 + s / 86400:.12f}" for s in TIMES], "--units"),
        ("time [ticks]", TIMES, "--units"),
        ("time", [f"{1.3e9 + 100 * s:.0f}" for s in TIMES], "too slow"),
        ("time", [stamp(s, "%d. Mai %Y %T.%f") for s in TIMES], "Mai 2024.*is no time"),
        ("fs = 100\ntime", [*map(stamp, TIMES[::-1])], "newest to the oldest"),
    ],
)
def test_times_in_doubt(tmp_path, header, times, cause):
    """They are declined with the cause, and never read as seconds."""
    with pytest.raises(UserError, match=cause):
        Played(csv(tmp_path / "a", f"{header},a,b", times, *VALUES))


@pytest.mark.parametrize("heading", ["Time msec", "Zeit [Millisekunden]", "Time (milliseconds)"])
def test_units_of_time_in_words(tmp_path, heading):
    """Fractions are not seconds where the heading says otherwise."""
    path = csv(tmp_path / "a", f"{heading},a,b", TIMES * 10, *VALUES)
    assert Played(path).layout.sample_rate_hz == 10_000


@pytest.mark.parametrize(
    ("header", "hours"),
    [
        ('"Date Time, GMT+02:00"', 2),
        ("Date-Time (CET)", 1),
        ("Time (UTC)", 0),
        ("Date-Time (CET/CEST)", 9),
        ("Time zone: UTC-3:30\ntime", -3.5),
        ("UTC offset,+05:00\ntime", 5),
        ("Timezone,America/New_York\ntime", -4),
        ("Time zone: (UTC+01:00) Berlin\ntime", 9),
    ],
)
def test_zones_in_the_header(tmp_path, header, hours):
    """The file's own zone wins over the option, unless it names no single offset or IANA zone."""
    times = [stamp(s + 3600 * hours) for s in TIMES]
    path = csv(tmp_path / "a", f"{header},a,b", times, *VALUES)
    assert Played(path, timezone="Asia/Tokyo").start_s == START_S


def test_a_start_in_utc(tmp_path):
    """A start above the table keeps the zone that its label names."""
    path = csv(tmp_path / "a", f"Start time (UTC): {stamp(0)}\ntime,a,b", TIMES, *VALUES)
    assert Played(path, timezone="Asia/Tokyo").start_s == START_S


@pytest.mark.parametrize(
    ("lines", "rate_hz"),
    [
        ("Sample rate: 0.1 kSa/s", 100),
        ("Sample rate: 100 samples per second", 100),
        ("Sample rate: 100, Range: 2 g", 100),
        ("Data rate: 115200 bps\nfs = 100", 100),
        ("fs = 1024\ndt = 0.00098", None),
        ("fs = 1024\ndt = 0.000977", 1024),
        ("Temperature sample rate: 1 Hz\nAcceleration sample rate: 100 Hz", None),
        ("Sampling interval: 1/100 s", None),
        ("Sample rate: 6000 samples/min", None),
        ("Sample rate: 6000 per minute", None),
        ("Sampling rate: 4 000 Hz", None),
        ("Sample rate: 100,200", None),
    ],
)
def test_a_stated_rate_is_plain_or_asked_for(tmp_path, lines, rate_hz):
    """Part of a number, a number of something else, or one of two is never taken for the rate."""
    path = csv(tmp_path / "a", f"{lines}\na [g],b [g]", *VALUES)
    if rate_hz:
        assert Played(path).layout.sample_rate_hz == rate_hz
        return
    with pytest.raises(UserError, match=r"no sample rate.*--sample-rate"):
        Played(path)
    assert Played(path, sample_rate_hz=100).holds(VALUES)


def whole_seconds(path, rows, late_s=0.0):
    """Each row holds its own number, at 100 Hz."""
    seconds = (rows / 100 + 0.37 + late_s).astype(int)
    stamps = [stamp(second, "%F %T") for second in range(seconds.max() + 1)]
    return csv(path, "time,a [g]", [stamps[second] for second in seconds], rows)


@pytest.mark.parametrize("lost", [(1010, 1050), (1010, 1015), (1010, 1150), (1010, 1550)])
def test_rows_lost_under_whole_seconds(tmp_path, lost):
    """The rate is the true one, and the loss is a gap that no stretch spans."""
    played = Played(whole_seconds(tmp_path / "a", np.delete(np.arange(4000), range(*lost))))
    assert (played.layout.sample_rate_hz, len(played.gaps)) == (100, 1)
    assert all((np.diff(block.samples[0]) == 1).all() for block in played.blocks)
    assert played.samples.shape[1] >= 3800 - np.ptp(lost)


def test_regular_losses_under_whole_seconds(tmp_path):
    """A logger that loses rows each time it writes its card keeps its rate too."""
    rows = np.arange(12_000)
    played = Played(whole_seconds(tmp_path / "a", rows[rows % 1500 < 1460]))
    assert (played.layout.sample_rate_hz, len(played.gaps)) == (100, 7)


def test_whole_seconds_across_pieces(tmp_path):
    """A stamp whose rows lie in two pieces is judged whole."""
    rows = np.delete(np.arange(70_000), [*range(33_000, 33_040), *range(60_000, 60_040)])
    path = whole_seconds(tmp_path / "a", rows)
    whole, lean = Played(path), Played(path, lean=True)
    assert (len(whole.gaps), whole.samples.shape[1]) == (2, 69_800)
    assert (lean.gaps, lean.holds(whole.samples)) == (whole.gaps, True)


@pytest.mark.parametrize("seed", range(3))
def test_scattered_losses_under_whole_seconds(tmp_path, seed):
    """They cannot be placed, so a note says what they cost. Rows that are only late get none."""
    random, rows = np.random.default_rng(seed), np.arange(12_000)
    lossy = Played(whole_seconds(tmp_path / "a", rows[random.random(len(rows)) > 0.02]))
    assert any("rows were lost" in note for note in lossy.notes)
    size = (48, 52, 64)[seed]
    buffered_s = (-rows % size) / 100 + random.uniform(0, 0.05, len(rows))[
        (rows + size - 1) // size
    ]
    late_s = np.maximum.accumulate(rows / 100 + random.uniform(0, 0.1, len(rows))) - rows / 100
    for each in (buffered_s, late_s):
        played = Played(whole_seconds(tmp_path / "a", rows, each))
        assert not any("lost" in note or "missing" in note for note in played.notes)
        assert (played.layout.sample_rate_hz, played.gaps) == (pytest.approx(100, rel=3e-3), [])


def test_a_later_date_settles_the_order(tmp_path):
    """However wide the rows, and however late the first day above 12 comes."""
    times = [stamp(600 * row + 2 - 12 * 86400, "%m/%d/%Y %T") for row in range(1500)]
    rows = (f"{time},{'x' * 600},1\n" for time in times)
    (tmp_path / "a").write_text("time,note,joint [mm]\n" + "".join(rows))
    assert Played(tmp_path / "a").readings()[-1] == (600 * 1499, 1)


def test_too_many_time_columns(tmp_path):
    """Each would cost a reading of the whole table."""
    header = ",".join(f"time {n} [s],a{n}" for n in range(65))
    columns = (each for n in range(65) for each in (TIMES[:50] + n / 1e4, VALUES[0, :50]))
    with pytest.raises(UserError, match="limit is 64"):
        Played(csv(tmp_path / "a", header, *columns))


@pytest.mark.parametrize("step_s", [0.01, 3600])
def test_a_spreadsheets_date_beside_a_time_of_day(tmp_path, step_s):
    """The date may have become a number of days, as when a sheet is saved without its formats."""
    times_s = step_s * np.arange(50) - 7200
    days = [f"{25569 + (START_S + s) // 86400:.0f}" for s in times_s]
    clock = [stamp(s, "%T.%f") for s in times_s]
    played = Played(csv(tmp_path / "a", "Date,Time,joint [mm]", days, clock, range(50)))
    assert played.start_s == START_S - 7200
    assert played.readings() == [(round(step_s * row, 3), row) for row in range(50)]

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.offline.frequency_table import is_frequency_table, read_frequency_table
from edge_agent.recordings import Selection
from tests.modes.mast import write_table
from tests.modes.rough import DAY, JUNE, rough_hours
from tests.support import AGENT, payloads, run

SPELLINGS = [
    "time,f1,f2,temperature\n2024-03-31 14:00,5.1,3.9,10\n2024-03-31 15:00,,4.0,\n",
    "Timestamp;Temp [°C];Mode 1 [Hz];Mode 2 [Hz];Damping 1\n"
    "31.03.2024 15:00;;4,0;0;0,01\n31.03.2024 14:00;10;3,9;5,1;0,01\n",
    "Pier 2\n\ndate,time,T,freq_1,freq_2\n2024-03-31,14:00,10,3.9,5.1\n2024-03-31,15:00,,4.0\n",
    "time,mode,frequency_hz,std_frequency,temperature_c\n"
    "2024-03-31T14:00Z,2,5.1,0.02,10\n2024-03-31T14:00Z,1,3.9,0.02,10\n2024-03-31T15:00Z,1,4.0,0.1,\n",
    "hour\tf1_hz\tf2_hz\tt_deck\n0\t3.9\t5.1\t10\n1\t4.0\t-9999\tNaN\n",
    "time_s,frequency_1,frequency_2,deck (°F)\n0,3.9,5.1,50\n3600,4.0,nan,\n",
    ",t,f_0,f_1,T1\n0,1711893600,3.9,5.1,10\n1,1711897200,4.0,,\n",
    "time,f1,f2,temp\n,-,-,-\n45382.5833333333,3.9,5.1,10\n45382.625,4.0,,\nTotal,7.9,5.1,10\n",
    "time,f1,f2,deck\nh,Hz,Hz,degF\n0,3.9,5.1,50\n1,4.0,,\n",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_spellings(text, tmp_path):
    """However it is headed and laid out, a table gives the same windows."""
    path = tmp_path / "modes.csv"
    path.write_text(text)
    assert is_frequency_table(path)
    (first_s, first), (second_s, second) = read_frequency_table([path])
    assert second_s - first_s == first.duration_s == 3600
    assert (first.frequencies_hz.tolist(), second.frequencies_hz.tolist()) == ([3.9, 5.1], [4.0])
    assert first.temperatures_c == pytest.approx([10])
    assert np.isnan(second.temperatures_c).all()


@pytest.mark.parametrize(
    "content",
    [
        b"time,F1,F2\n0,1,2\n0.01,1,2\n",
        b"time,F1 [kN]\n0,1\n60,2\n",
        b"a,b\n1,2\n",
        b"",
        b"\0\xff" * 99,
    ],
)
def test_other_files(content, tmp_path):
    """A recording is not taken for a table, even with columns named F1 and F2."""
    (tmp_path / "file").write_bytes(content)
    assert not is_frequency_table(tmp_path / "file")


@pytest.mark.parametrize(
    ("text", "message"),
    [("time,f1\n0,3.9\n1,3.9\n", "has no unit"), ("hour,f1\n0,3.9\n1,high\n", "line 3")],
)
def test_unclear(text, message, tmp_path):
    """What cannot be read for sure is refused with its cause."""
    (tmp_path / "modes.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_frequency_table([tmp_path / "modes.csv"])


def test_learn_and_replay(tmp_path):
    """A baseline learned from one table raises an anomaly on another, once its modes fall."""
    hours = rough_hours(3, JUNE, 17 * DAY)
    hours = hours.lowered(0.02 * (hours.hours[:, None] >= JUNE + 16 * DAY))
    early, late = (
        write_table(tmp_path / name, *vars(part).values())
        for name, part in (("early.csv", hours[: 14 * DAY]), ("late.csv", hours[14 * DAY :]))
    )
    run(AGENT, "baseline", "learn", early, "-o", tmp_path / "baseline.json")
    output = run(AGENT, "replay", late, "--baseline", tmp_path / "baseline.json", "--json").stdout
    summaries, alarm = payloads(output, "summary"), payloads(output, "alarm")[0]
    assert alarm["type"] == "anomaly"
    assert summaries[2 * DAY]["time"] < alarm["time"]


def test_our_own_report(tmp_path):
    """A report's CSV gives back the windows that it was made from, and none of its other rows."""
    hours = rough_hours(3, JUNE, 3 * DAY)
    table = write_table(tmp_path / "table.csv", *vars(hours).values())
    run(AGENT, "replay", table, "--report", tmp_path / "report.html")
    assert is_frequency_table(tmp_path / "report.csv")
    given = [each for each in read_frequency_table([table]) if len(each[1].frequencies_hz)]
    found = read_frequency_table([tmp_path / "report.csv"])
    assert [time_s for time_s, _ in found] == [time_s for time_s, _ in given]
    for (_, one), (_, other) in zip(found, given, strict=True):
        assert one.frequencies_hz == pytest.approx(other.frequencies_hz, rel=1e-4)
        assert one.duration_s == 3600


def test_thermometers_are_matched_by_name(tmp_path):
    """Tables may give them in any order, and a date order and a zone apply as to recordings."""
    (tmp_path / "a").write_text("time,f1,T_deck,T_air\n03/04/2024 12:00,3.9,10,20\n")
    (tmp_path / "b").write_text("time,f1,T_air,T_deck\n03/04/2024 13:00,3.9,21,11\n")
    selection = Selection(date_order="mdy", timezone="Europe/Berlin")
    rows = read_frequency_table([tmp_path / "a", tmp_path / "b"], selection)
    assert [(s % 86400, list(row.temperatures_c)) for s, row in rows] == [
        (39600, [10, 20]),
        (43200, [11, 21]),
    ]
    assert rows[0][1].thermometers == ("T_deck", "T_air")


def hourly(path, header, row, count=48):
    rows = (
        row.format(day=1 + hour // 24, hour=hour % 24, hz=4 + hour / 1e3) for hour in range(count)
    )
    path.write_text("\n".join([header, *rows]))
    return path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Datum;Uhrzeit;Temperatur;f1;f2", "0{day}.05.2024;{hour:02}:00;10;{hz};9"),
        ("time,temperature,f1 [Hz],f2 [Hz]", "2024-05-0{day} {hour:02}:00,10,{hz},9"),
        (
            "time,Temp west deck [°C],1st deck bending [Hz],Pier right [Hz],f1Std [Hz]",
            "2024-05-0{day} {hour:02}:00,10,{hz},9,0.02",
        ),
    ],
)
def test_each_row_is_a_window_with_all_its_columns(header, row, tmp_path):
    rows = read_frequency_table([hourly(tmp_path / "a.csv", header, row)])
    assert [list(each.frequencies_hz) for _, each in rows] == [[4 + n / 1e3, 9] for n in range(48)]
    assert all(list(each.temperatures_c) == [10] for _, each in rows)


def test_windows_that_share_a_time_are_never_pooled(tmp_path):
    """The one's healthy frequencies would hide the other's. Other modes may still be added."""
    by_day = hourly(tmp_path / "a.csv", "date,hour,f1,f2", "2024-05-0{day},{hour},{hz},9")
    with pytest.raises(UserError, match="a second time"):
        read_frequency_table([by_day])
    first, lower, other = (
        hourly(tmp_path / f"{n}.csv", "hour,f1", f"{{hour}},{hz}", 24)
        for n, hz in enumerate((4, 3.8, 9))
    )
    with pytest.raises(UserError, match="a second time"):
        read_frequency_table([first, lower])
    assert list(read_frequency_table([first, other, first])[0][1].frequencies_hz) == [4, 9]


def test_a_repeated_hour_and_a_failed_thermometer_are_noted(tmp_path):
    path = hourly(tmp_path / "a.csv", "time,T1,f1,f2", "2024-05-0{day} {hour:02}:00,10,{hz},9")
    more = "\n2024-05-02 23:00,10,3.9,8.9\n2024-05-03 00:00,85.0,4,9\n2024-05-03 01:00,-99.9,4,9"
    path.write_text(path.read_text() + more)
    rows = read_frequency_table([path], note=(notes := []).append)
    assert list(rows[47][1].frequencies_hz) == [4 + 47 / 1e3, 9]
    assert np.isnan([each.temperatures_c for _, each in rows[48:]]).all()
    assert "took 2 of the readings of T1" in notes[0]
    assert "left out 1 such rows" in notes[1]

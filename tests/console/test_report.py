"""Reports, and the charts that they share with the console."""

import base64
import csv
import json
from datetime import UTC, datetime

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.messages import SlowSummary, Waveform, utc
from edge_agent.offline.frequency_table import read_frequency_table
from edge_agent.recordings import Selection
from edge_agent.reports.period import report_period
from edge_agent.reports.report import write_report
from edge_agent.reports.waveforms import waveform_charts
from tests.console.room import figures, words
from tests.console.stories import START_S, Story


def reported(tmp_path, messages, **period):
    """The report's text, its charts and the rows of its CSV."""
    sheet = write_report(iter(messages), tmp_path / "report.html", **period)
    page = (tmp_path / "report.html").read_text("utf-8").partition("<main>")[2]
    page = page.partition("</main>")[0]
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return words(page), figures(page), list(csv.DictReader(file))


def test_a_gap_is_counted_listed_and_drawn_as_a_gap(tmp_path):
    """Three hours of data in four are 75 %, duplicates or not, and no line crosses the hole."""
    story = Story()
    messages = [story.baseline(), story.state(), *(story.summary() for _ in range(60))]
    story.time_s += 3600
    messages += [story.summary() for _ in range(120)]
    text, charts, rows = reported(tmp_path, messages + messages[:30])

    assert "Condition at the end Healthy Data availability 75.0 %" in text
    assert "2026-01-01 01:00:00 2026-01-01 02:00:00 1 h" in text
    assert "does not certify" in text
    assert "Simulated" not in text
    assert len(rows) == len(messages)
    assert float(rows[11]["frequency_hz:mode 2"]) == messages[11].modes[1].frequency_hz
    for title, index in (("Vibration level", 0), ("Frequencies over time", 1)):
        line = charts[title]["data"][index]
        assert line["y"].count(None) == 1
        hole = line["y"].index(None)
        assert line["x"][hole - 1] <= "2026-01-01T01:00:00" < "2026-01-01T02" < line["x"][hole + 1]
    assert len(charts["Frequencies against temperature"]["data"]) == 4 * 3


def test_a_gateway_that_fell_silent_is_not_reported_healthy(tmp_path):
    """Time with no data up to the end of the period counts against it."""
    story = Story(simulated=True)
    messages = [story.state(), *(story.summary() for _ in range(60))]
    text, _, _ = reported(tmp_path, messages, since=utc(START_S), until=utc(START_S + 36000))
    assert "Condition at the end Unknown Data availability 10.0 %" in text
    assert "Simulated or replayed data" in text
    live = [message.model_copy(update={"simulated": False}) for message in messages]
    assert (
        "Unknown Data availability 10.0 %" in reported(tmp_path, live, now=utc(START_S + 36000))[0]
    )


@pytest.mark.parametrize(
    ("alarm", "said", "shown"),
    [
        ("damage", "healthy", "Damaged"),
        ("impact", "healthy", "Unknown"),
        ("anomaly", "learning", "Damaged"),
    ],
)
def test_a_report_is_no_better_than_its_open_alarms(room, alarm, said, shown):
    """It agrees with the console, also when the gateway has lost its database and the alarm."""
    old, new = Story(simulated=True), Story(simulated=True, stream="s2")
    new.time_s += 60
    room.hear(old.alarm(type=alarm), new.summary(said), new.state(said))
    assert room.row("shm-sim/river/pier-2").startswith(shown)
    report = room.text("/report?gateway=shm-sim/river/pier-2")
    assert f"Condition at the end {shown}" in report


def test_a_report_ends_on_the_newest_state_though_the_clock_stepped_back(room):
    """Order comes from ``seq``."""
    story = Story(simulated=True)
    room.hear(story.summary(), story.summary(), story.state())
    story.time_s -= 30
    room.hear(story.state("unknown"))
    assert "Condition at the end Unknown" in room.text("/report?gateway=shm-sim/river/pier-2")


@pytest.mark.parametrize(("said", "shown"), [("learning", "Unknown"), ("damaged", "Damaged")])
def test_a_report_tells_of_a_silence_whatever_the_last_state(tmp_path, said, shown):
    """Its drawing then vouches for no sensor."""
    story = Story()
    messages = [story.structure(), story.state(said), story.summary(said)]
    text, _, _ = reported(tmp_path, messages, until=utc(START_S + 3660))
    assert f"Condition at the end {shown}" in text
    assert "No data for the last 1 h of the period" in text
    assert "a1, 10 m, vertical, silent" in text


def test_a_damaged_summary_costs_only_itself(tmp_path):
    """Whichever field is broken, its neighbours are reported and nothing is raised."""
    story = Story()
    bearing = SlowSummary(quantity="displacement", unit="mm", count=1, mean=1, min=1, max=1)
    first, second, third = (
        story.summary(duration_s=600, readings={"bearing": bearing}).model_dump_json()
        for _ in range(3)
    )
    fields = json.loads(second)
    broken = [fields | {key: value} for key in fields for value in (None, "x", [[]], {"x": {}})]
    broken += [fields | {"modes": [fields["modes"][0] | {key: "x"}]} for key in fields["modes"][0]]
    broken += [fields | {"duration_s": 1e20}, fields | {"time": "9999-12-31T23:59:59.9999Z"}]
    payloads = [first, *map(json.dumps, broken), "[]", "7", third]
    text, _, rows = reported(tmp_path, [("summary", each) for each in payloads])
    assert (rows[0]["id"], rows[-1]["id"], rows[-1]["mean:bearing [mm]"]) == ("s1:1", "s1:3", "1.0")
    assert f"messages that are damaged: {len(payloads) - len(rows)}" in text
    assert "2026-01-01 00:00:00 to 2026-01-01 00:30:00 UTC" in text


def test_a_short_period_without_data_is_not_reported_healthy(tmp_path):
    """The last word of a gateway that died long ago says nothing, however short the period."""
    period = {"since": utc(START_S + 86400), "until": utc(START_S + 86460)}
    text, _, _ = reported(tmp_path, [Story().state()], **period)
    assert "Condition at the end Unknown Data availability 0.0 %" in text


def test_a_report_says_what_could_not_be_read(tmp_path):
    """A file that was left out is named, although it makes no gap."""
    story = Story()
    messages = [story.state(), story.summary()]
    text, _, _ = reported(tmp_path, messages, problems=lambda: ["day2.csv: is empty"])
    assert "could not be used" in text
    assert "day2.csv: is empty" in text


def test_a_period_that_cuts_through_summaries_has_no_gap_at_its_ends(tmp_path):
    """Only the seconds inside it count."""
    story = Story()
    messages = [story.state(), *(story.summary() for _ in range(60))]
    text, _, _ = reported(tmp_path, messages, since=utc(START_S + 90), until=utc(START_S + 690))
    assert "Healthy 10 min 100.0 %" in text
    assert "There are no gaps" in text


def test_alarms_come_with_their_handling(tmp_path):
    """One open from before the period is in it; one that ended before it is not."""
    story = Story()
    before = [story.alarm("cleared", type="sensor", channel="a1", episode="e0"), story.alarm()]
    story.time_s += 600
    during = [story.alarm("acknowledged", acknowledged=True, by="operator", note="On my way")]
    during += [story.alarm(type="impact", episode=episode) for episode in ("e2", "e3")]
    during += [story.change("model", "a new model", hashes={"model": "ab" * 32})]
    text, _, rows = reported(tmp_path, before + during, since=utc(START_S + 300))

    assert "Alarms 3 Still open 3" in text
    assert "acknowledged major operator On my way" in text
    assert "Sensor fault" not in text
    assert "a new model model abababababab" in text
    assert len(rows) == 1 + len(during)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "a;=1"])
def test_no_cell_is_a_formula(tmp_path, text):
    """Text stays text whichever separator a spreadsheet assumes, and numbers stay numbers."""
    story = Story(text)
    _, _, rows = reported(tmp_path, [story.alarm(note=text), story.summary(rms={text: -1.5})])
    assert rows[0]["note"].replace("'", "") == text
    cells = [rows[0]["note"], rows[0]["gateway"], *rows[0]]
    pieces = [piece for cell in cells for piece in cell.replace("\t", ";").split(";")]
    assert not any(piece.strip().startswith(tuple("=+-@")) for piece in pieces)
    assert "-1.5" in rows[1].values()


def test_a_report_never_replaces_a_recording(tmp_path):
    """A CSV of the same name is replaced only if it is an earlier report's."""
    (tmp_path / "day.csv").write_text("time,a1\n0,1\n")
    for name, advice in (("day.html", "another name"), ("day.csv", ".html")):
        with pytest.raises(UserError, match=advice):
            write_report([Story().state()], tmp_path / name)
    with pytest.raises(UserError, match="no messages"):
        write_report([], tmp_path / "empty.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["time,a1\n0,1\n"]
    assert reported(tmp_path, [Story().state()]) == reported(tmp_path, [Story().state()])


def test_periods_are_read_as_people_type_them():
    """A date given as the end includes its day, and one that could mean two days is refused."""
    march = datetime(2024, 3, 1, tzinfo=UTC), datetime(2024, 4, 1, tzinfo=UTC)
    assert report_period("2024-03-01", "2024-03-31") == march
    assert report_period(" 2024/3/1 00:00 utc", "2024-04-01t02:00+02:00") == march
    start, end = report_period("2D", "2400-01-01")
    assert ((datetime.now(UTC) - start).days, end) == (2, None)
    for since, until in (
        ("01/03/2024", None),
        ("2024-13-01", None),
        ("1d", "2d"),
        ("2400-1-1", None),
    ):
        with pytest.raises(UserError, match="--since"):
            report_period(since, until)


def test_a_waveforms_charts_show_what_is_in_it():
    """One spike survives thinning, and a tone has its frequency and its power."""
    tone = np.sin(2 * np.pi * 12.5 * np.arange(30_000) / 100)
    spike = np.where(np.arange(30_000) == 12_345, 7.0, 0)
    samples = Waveform.pack(np.array([tone, spike, tone * np.nan]))
    fields = {"channels": ["tone", "spike", "dead"], "units": ["g"] * 3, "samples": samples}
    waveform = Waveform(time=utc(START_S), sample_rate_hz=100, **fields)
    trace, spectrum, sst = (chart.figure["data"] for chart in waveform_charts(waveform))

    assert max(filter(None, trace[1]["y"])) == 7
    frequencies_hz, density = np.array([spectrum[0]["x"], spectrum[0]["y"]])
    assert frequencies_hz[density.argmax()] == pytest.approx(12.5, abs=0.05)
    assert density.sum() * np.diff(frequencies_hz).mean() == pytest.approx(0.5, rel=0.01)
    image = np.frombuffer(base64.b64decode(sst[0]["z"]["bdata"]), np.uint8).reshape(288, 432)
    row = image.sum(axis=1, dtype=int).argmax()
    assert 2 ** (sst[0]["y0"] + row * sst[0]["dy"]) == pytest.approx(12.5, rel=0.03)
    assert len(list(waveform_charts(waveform, "dead"))) == 3


def test_a_long_report_keeps_gaps_extremes_and_every_channel(tmp_path):
    """Stored JSON and messages give the same report, however many batches they fill."""
    story = Story()
    messages = [story.structure(), story.baseline(), story.state()]
    levels = {f"a{n}": 1.0 for n in range(1, 21)}
    for minute in range(21_000):
        story.time_s += 120 * (minute == 5000)
        reading = {"mean": 10, "min": 9, "max": 77 if minute == 20_500 else 11}
        bearing = SlowSummary(quantity="displacement", unit="mm", count=6, **reading)
        readings = {"bearing": bearing} if minute > 20_000 else {}
        messages.append(story.summary(rms=levels if minute < 9 else {}, peak={}, readings=readings))
    text, charts, rows = reported(tmp_path, messages, comment="Agreed <b>on site</b>")

    assert "2026-01-04 11:20:00 2026-01-04 11:22:00 2 min" in text
    assert [trace["name"] for trace in charts["Condition"]["data"]] == ["Healthy", "No data"]
    assert "bearing displacement 10 mm 9 mm 77 mm" in text
    assert max(filter(None, charts["Displacement"]["data"][1]["y"])) == 77
    drawn = [t["name"] for title, c in charts.items() if "Vibration" in title for t in c["data"]]
    assert drawn == list(levels)
    for expected in ("Agreed <b>on site</b>", "a2 28 m vertical span 2 S-a2", "Mode 4, 10.3 Hz"):
        assert expected in text
    assert [row["id"] for row in rows] == [message.id for message in messages]
    assert (rows[3]["max:bearing [mm]"], float(rows[20_503]["max:bearing [mm]"])) == ("", 77)

    some = messages[:3] + messages[20_400:]
    payloads = [(each.subtopic, each.model_dump_json()) for each in some]
    damaged = [("summary", '{"time": "202'), ("summary", '{"tine": 1}'), ("state", "{}")]
    assert reported(tmp_path, payloads) == reported(tmp_path, some)
    assert "messages that are damaged: 3" in reported(tmp_path, payloads[:9] + damaged)[0]


def test_a_reports_csv_and_the_consoles_are_tables_of_frequencies(tmp_path, room):
    """Each window is read back once, with its modes and its thermometers alone."""
    story = Story(simulated=True)
    bearing = SlowSummary(quantity="displacement", unit="mm", count=1, mean=1, min=1, max=1)
    messages = [story.summary(readings={"bearing": bearing}) for _ in range(60)]
    messages += [story.anomaly(note="one\ntwo")]
    room.hear(*messages)
    sheet = room.request("/spreadsheet?gateway=shm-sim/river/pier-2&period=all")[1]
    (tmp_path / "console.csv").write_text(sheet, "utf-8")
    expected = [[mode.frequency_hz for mode in each.modes] for each in messages[9:60:10]]
    for path in (write_report(messages, tmp_path / "report.html"), tmp_path / "console.csv"):
        windows = [window for _, window in read_frequency_table([path], Selection())]
        assert np.allclose([window.frequencies_hz for window in windows], expected)
        assert all(np.isfinite(window.temperatures_c).any() for window in windows)
        assert not any("est:" in name for name in windows[0].thermometers)


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"detector": "movement", "channel": "bearing", "label": "seized"}, "seized"),
        ({"detector": "scour", "change": 0.3}, "Change +30.0 %"),
        ({"detector": "damping", "change": 0.3, "modes": Story().modes(5)}, "Change +30.0 %"),
    ],
)
def test_only_the_baselines_anomalies_are_told_as_changes_of_frequency(
    tmp_path, room, fields, told
):
    """Any other is told in its detector's words, and is as bad as its severity says."""
    story = Story(simulated=True)
    alarm = story.alarm(type="anomaly", severity="warning", explanation="It is <b>odd.", **fields)
    messages = [alarm, story.state("damaged", reason="See the alarm."), story.summary("damaged")]
    room.hear(*messages)
    report, query = reported(tmp_path, messages)[0], "gateway=shm-sim/river/pier-2"
    page = room.text(f"/alarm?{query}&stream=s1&episode=e1")
    assert told in report
    assert told in page
    for text in (report, page, room.text(f"/bridge?{query}")):
        assert "It is <b>odd." in text
        assert "Change to inspect" in text
        for modal in ("vibrates", "small change", "Cannot tell", "in frequency", "Too early"):
            assert modal not in text


@pytest.mark.parametrize("detector", ["baseline", None])
def test_the_baselines_anomaly_is_headed_by_its_size(tmp_path, detector):
    """Also from release 0.1.0, which named no detector."""
    text, _, _ = reported(tmp_path, [Story().anomaly(detector=detector, location=None)])
    assert "A marked change in how the structure vibrates" in text
    assert "Where Cannot tell Change in frequency -4.0 %" in text


@pytest.mark.parametrize("news", [{"passed": True}, {"label": "below"}, {"location": "span 2"}])
def test_an_alarms_history_dates_news_to_when_it_came(tmp_path, news):
    """Neither a later figure nor a reminder takes its place. Only the last figure is listed."""
    story = Story()
    messages = [story.alarm(explanation="First.")]
    for explanation in ("News.", "News.", "Refined.", "Refined again.", "Refined again."):
        story.time_s += 3600
        messages.append(story.alarm("updated", explanation=explanation, **news))
    assert (
        "00:00:00 raised major First. 2026-01-01 01:00:00 updated major News. "
        "2026-01-01 04:00:00 updated major Refined again."
    ) in reported(tmp_path, messages)[0]


def test_a_thermometers_extremes_are_not_passed_off_as_those_of_every_reading(tmp_path, room):
    """A summary holds one of its readings, so a limit alarm may name a higher one."""
    story = Story(simulated=True)
    messages = [story.state(), *(story.summary(temperatures_c={"deck": c}) for c in (19, 20.1))]
    text, charts, _ = reported(tmp_path, messages)
    assert "Temperature" in charts
    assert text.count("one reading a minute") == 2
    room.hear(*messages)
    assert room.text("/bridge?gateway=shm-sim/river/pier-2").count("20.1 °C") == 1
    assert "one reading a minute" not in reported(tmp_path, [story.summary(temperatures_c={})])[0]

"""The baseline's commands, as an engineer runs them."""

import subprocess
from pathlib import Path

import edge_agent
from edge_agent.detectors.baseline.file import load_baseline
from edge_convert.manifest import read_manifest
from edge_convert.simulating import bridge_records, write_records
from tests.modes.mast import write_table
from tests.modes.rough import DAY, JUNE, detector_for, rough_hours
from tests.modes.viaduct import viaduct_hours
from tests.service.rig import Gateway, bridge, write_config
from tests.support import AGENT, free_port, run

OLD = Path(__file__).parent / "release-0.1.0/summer.json"


def test_learn_reports_a_step(tmp_path):
    """A step within the data is reported with its day, and an excluded band holds no mode."""
    hours = viaduct_hours(5, 100, 14)
    hours = hours.lowered(0.03 * (hours.hours[:, None] >= 107 * 24))
    table, path = write_table(tmp_path / "t.csv", *vars(hours).values()), tmp_path / "b.json"
    said = run(AGENT, "baseline", "learn", table, "-o", path, "--exclude", "4.5-5.5").stderr
    assert "changed while it was learned" in said
    assert len(load_baseline(path).frequencies_hz) == 3


def test_a_running_gateway(tmp_path):
    """It takes an import, exports it, accepts a step and rolls that back; refusals are clear."""
    config, path = write_config(tmp_path, free_port(), source=bridge(speed=1)), tmp_path / "b.json"

    def command(*words, ok=True):
        return run(AGENT, "baseline", *words, "-c", config, ok=ok)

    with Gateway(config):
        assert "still learning" in command("export", "-o", path, ok=False).stderr
        assert "imported" in command("import", OLD).stdout
        assert "new surfacing" in command("accept", "--note", "new surfacing").stdout
        assert "rolled back" in command("rollback").stdout
        command("export", "-o", path)
    assert load_baseline(path).frequencies_hz == load_baseline(OLD).frequencies_hz


def test_a_fall_that_nobody_watched_is_not_healthy_without_a_thermometer():
    """It may be summer or damage, so the state is unknown until it goes or is accepted."""
    hours = rough_hours(3, JUNE, 18 * DAY, scatter=0.002, outliers=0)
    learned, later = hours[: 14 * DAY].learn(), hours[14 * DAY :].without_thermometer()
    assert later[:DAY].judged_by(detector_for(learned))[-1].standing == "healthy"

    detector = detector_for(learned)
    findings = later[: 2 * DAY].lowered(0.04).judged_by(detector)
    assert "healthy" not in {each.standing for each in findings}
    assert any("may be heat or damage" in each.reason for each in findings)
    detector.restore(detector.save())
    assert later[2 * DAY :][:1].lowered(0.04).judged_by(detector)[0].standing != "healthy"
    detector.command("accept", "summer")
    assert later[2 * DAY + 1 :].lowered(0.04).judged_by(detector)[-1].standing == "healthy"


def test_a_tables_report_is_whole_although_its_reader_has_left(tmp_path):
    """As ``head`` leaves. Each of the hourly rows covers its hour."""
    table = write_table(tmp_path / "t.csv", *vars(rough_hours(1, JUNE, 2 * DAY)).values())
    command = [*AGENT, "replay", table, "--json", "--report", report := tmp_path / "r.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert "availability</dt><dd>100.0" in report.read_text()


def test_a_baseline_that_is_given_counts_although_the_settings_turn_it_off(tmp_path):
    """Otherwise the limits alone would call the bridge healthy."""
    records = bridge_records(1, 1300, 1, states=["healthy"])
    (record,) = read_manifest(write_records(records, tmp_path)).records
    settings = edge_agent.Settings(site="s", gateway="g", modes={"enabled": False})
    baseline = Path(edge_agent.__file__).with_name("demo") / "bridge.json"
    messages = edge_agent.replay(record.path, baseline, settings=settings)
    assert "baseline" in {each.detector for each in messages if each.kind == "assessment"}


def test_a_slip_in_the_output_costs_no_recording(tmp_path):
    """As in ``baseline learn -o *.csv``, where the shell gives the first file to ``-o``."""
    hours = viaduct_hours(5, 100, 2)
    first, second = (write_table(tmp_path / name, *vars(hours).values()) for name in ("a", "b"))
    assert "not a baseline" in run(AGENT, "baseline", "learn", "-o", first, second, ok=False).stderr
    assert first.read_bytes() == second.read_bytes()
    for _ in range(2):
        run(AGENT, "baseline", "learn", "-o", tmp_path / "baseline", second)

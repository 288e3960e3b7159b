"""``edge-agent check``, on the fake DAQ and a real Mosquitto."""

import json
import os
import shutil
import socket
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from edge_agent.check import check_gateway
from edge_agent.cli.check import app
from edge_agent.cli.overview import overview, status_text
from edge_agent.service.control import ask
from edge_agent.service.daemon import Service
from edge_agent.settings import load_settings
from tests.sources.fake_iio import FakeIio
from tests.sources.fake_w1 import IDS, FakeW1
from tests.sources.modbus_server import ModbusServer
from tests.support import AGENT, ROOT, Mosquitto, free_port, run, wait_until


def noise(rows, start, count, rate_hz):
    return 0.01 * np.random.default_rng(start).standard_normal((rows, count))


@pytest.fixture
def config(tmp_path, daq, broker):
    """Writes the settings of a sound gateway, with changes."""
    daq.signal = noise

    def write(**changes):
        source = daq.settings(channels=5, thermocouples=3)
        for sensor, name in zip(source["thermocouples"], ("top", "middle", "bottom"), strict=True):
            sensor["name"] = name
        settings = {
            "site": "river",
            "gateway": "pier",
            "source": source,
            "modes": {"window_s": 20},
            "mqtt": {"port": broker.port},
            "storage": {"database_mb": 1, "evidence_mb": 20},
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings | changes))
        return tmp_path / "config.yaml"

    return write


LOGGER = {
    "source": {"type": "folder", "path": "drop"},
    "limits": [{"channel": "bearing", "above": {"warning": 40}}],
}
DAY = [25 + k % 7 / 10 for k in range(1440)]


def check(path):
    return {each.name: each for each in check_gateway(path, 4, print)}


def failures(outcomes):
    return {name: each.detail for name, each in outcomes.items() if each.status == "failed"}


def failed_lines(path):
    """Of the command, whose exit status must agree with them."""
    result = CliRunner().invoke(app, ["-c", str(path), "--seconds", "4", "--json"])
    lines = json.loads(result.stdout)["checks"]
    failed = {each["name"]: each["detail"] for each in lines if each["status"] == "failed"}
    assert result.exit_code == bool(failed)
    return failed


@contextmanager
def running(path):
    service = Service(load_settings(path), config=path)
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        assert service.ready.wait(60)
        yield service
    finally:
        service.stop()
        thread.join()


def write_table(path, values, ends_in_s=0):
    """A logger's table of a bearing's ``values`` by the minute, beside a thermometer that works."""
    path.parent.mkdir(exist_ok=True)
    times_s = time.time() + ends_in_s - 60 * np.arange(len(values))[::-1]
    rows = (
        f"{time.strftime('%F %T', time.gmtime(time_s))},{value},{12 + k % 5 / 10}"
        for k, (time_s, value) in enumerate(zip(times_s, values, strict=True))
    )
    path.write_text("\n".join(["time,bearing [mm],air [degC]", *rows, ""]))


def test_sound_gateway_passes_and_is_left_unchanged(config, coral, daq):
    """Every part is tried, and neither state nor a task is left behind."""
    allowed = {"allow_simulated_model": True}
    path = config(model=str(coral.path), accelerator=coral.settings, classifier=allowed)
    before = set(path.parent.iterdir())
    result = json.loads(run(AGENT, "check", "-c", path, "--seconds", 4, "--json").stdout)
    found = {each["name"]: each for each in result["checks"]}
    parts = "settings driver devices signals model accelerator broker disk"
    for name in [*parts.split(), "channel A5", "thermometer middle"]:
        assert found[name]["status"] == "ok", found[name]
    assert found["channel A1"]["detail"].startswith("RMS 0.001")
    assert "Edge TPU" in found["accelerator"]["detail"]
    assert "classifier" in found["speed"]["detail"]
    assert "clock" in found
    assert (set(path.parent.iterdir()), daq.tasks) == (before, {})


def test_each_bad_sensor_is_named(config, daq):
    """Flat, clipped, faint and open each have their own remedy."""
    gains = np.array([[1], [0], [1000], [0.001], [1]])
    daq.signal = lambda *read: gains * noise(*read)
    daq.temperatures_c["cDAQ1Mod9/ai1"] = 2293.0
    outcomes = check(config())
    failed = failures(outcomes)
    assert set(failed) == {"channel A2", "channel A3", "thermometer middle"}
    assert "excitation" in failed["channel A2"]
    assert "clipped" in failed["channel A3"]
    assert outcomes["channel A4"].status == "warning"


def test_one_failure_hides_no_other(config, daq, tmp_path):
    """One visit to the cabinet finds them all, and the exit status says so."""
    daq.devices.clear()
    (tmp_path / "cut.bundle").write_bytes(b"PK")
    path = config(model="cut.bundle", mqtt={"port": free_port()}, state_dir="cut.bundle/state")
    result = run(AGENT, "check", "-c", path, ok=False)
    failed = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("failed")]
    assert {"devices", "model", "broker", "disk"} <= set(failed)


def test_device_fault_ends_the_check(config, daq):
    """The service would retry for ever. The check says what is wrong."""
    source = daq.settings(excitation_ma=4)
    assert "excitation_ma" in failures(check(config(source=source)))["signals"]


def test_model_must_suit_the_source(config, coral):
    """A simulated model on live sensors fails, and so does a Coral that is not there."""
    coral.plug.unlink()
    failed = failures(check(config(model=str(coral.path), accelerator=coral.settings)))
    assert "trained on simulated data" in failed["model"]
    assert "finds no Edge TPU" in failed["accelerator"]


def test_bad_settings_full_disk_and_slow_machine_fail(config, monkeypatch):
    """The checks of the machine itself can fail too."""
    assert "did you mean 'model'" in failures(check(config(Model="a")))["settings"]
    usage = shutil.disk_usage("/")._replace(free=10**6)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    monkeypatch.setattr("time.process_time", iter(range(10**6)).__next__)
    source = {"type": "simulator", "structure": "bridge"}
    assert set(failures(check(config(source=source)))) == {"disk", "speed"}


def test_running_service_is_not_disturbed(config, daq):
    """Opening the device would end its task. A lost device never leaves it healthy (#893)."""
    path = config(alarms={"stale_after_s": 2})

    def reason():
        current = map(json.loads, ask(service.folder, {"request": "status"})["current"])
        return "".join(f"{e['condition']}: {e['reason']}" for e in current if e["kind"] == "state")

    with running(path) as service:
        wait_until(lambda: check(path)["signals"].status == "ok")
        assert daq.starts["fast"] == 1
        daq.errors["fast"] = -50405
        wait_until(lambda: "unknown: no data: not measuring" in reason())
        assert "not measuring" in failures(check(path))["signals"]


def test_a_recording_too_slow_to_run_is_a_failed_line(tmp_path):
    """The report still comes whole, as ``--json`` needs."""
    np.save(tmp_path / "slow.npy", noise(2, 0, 300, 0.5).T)
    source = {"type": "replay", "files": ["slow.npy"], "sample_rate_hz": 0.5}
    settings = {"site": "a", "gateway": "b", "source": source, "mqtt": {"port": free_port()}}
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    *_, last = check_gateway(config, 3, print)
    assert (last.name, last.status) == ("speed", "failed")
    assert "too slowly" in last.detail


def test_every_source_is_checked_whatever_the_others_do(config, tmp_path):
    """Each has its own lines, and a sensor's fault is given in its source's own words."""
    bus = FakeW1(tmp_path)
    bus.set(IDS[0], 85)
    with FakeIio(tmp_path) as mems, ModbusServer() as server:
        random = np.random.default_rng(0)
        mems.signal = lambda *_: 1e-3 * random.standard_normal()
        modbus = server.settings()
        modbus["channels"][1]["name"] = "station"
        absent = mems.settings(device="adxl345", thermometer=None)
        absent["accelerometers"] = [{"name": "other", "axis": "z"}]
        limits = [{"channel": "pier", "above": {"warning": 1}}]
        outcomes = check(
            config(source=[absent, mems.settings(), bus.settings(), modbus], limits=limits)
        )
    failed = failures(outcomes)
    assert set(failed) == {"devices 1", "thermometer deck"}
    assert "without enough power" in failed["thermometer deck"]
    assert outcomes["channel up"].detail.startswith("RMS 0.00")
    assert outcomes["channel pier"].detail == "0.5 °"
    assert outcomes["thermometer station"].detail == "-12.3 °C"
    assert "limits" in outcomes["model"].detail
    assert outcomes["speed"].status == "ok"


def test_folder_is_judged_by_its_newest_file(config, tmp_path, monkeypatch):
    """A missing, empty or hidden folder and a limit on no channel each have their line."""
    folder, limit = tmp_path / "drop", {"channel": "bearing", "above": {"warning": 40}}

    def found(**limited):
        source = {"type": "folder", "path": "drop"}
        return check(config(source=source, limits=[limit | limited]))

    assert "cannot list" in found()["folder"].detail
    folder.mkdir()
    assert found()["folder"].status == "warning"
    write_table(folder / "a.csv", DAY)
    outcomes = found()
    assert (failures(outcomes), outcomes["folder"].status) == ({}, "ok")
    assert outcomes["channel bearing"].detail.endswith(" mm")
    assert "no slow channel baering" in failures(found(channel="baering"))["model"]
    (systemctl := tmp_path / "systemctl").write_text("#!/bin/sh\necho LoadState=loaded")
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("edge_agent.check.sources._HIDDEN_FROM_THE_SERVICE", [tmp_path])
    assert f"BindReadOnlyPaths={folder}" in failures(found())["folder"]
    systemctl.write_text(f"{systemctl.read_text()} BindReadOnlyPaths={folder}:{folder}:rbind")
    assert not failures(found())


@pytest.mark.parametrize("dead", ["NAN", ""])
def test_a_loggers_channel_is_judged_by_its_last_rows(config, tmp_path, dead):
    """One that has died fails whatever it read before, and one that has been mended passes."""
    write_table(tmp_path / "drop/a.csv", DAY[:-30] + [dead] * 30)
    assert set(failed_lines(config(**LOGGER))) == {"channel bearing"}
    write_table(tmp_path / "drop/a.csv", DAY[:5] + [dead] * 715 + DAY[720:])
    assert not failed_lines(config(**LOGGER))


def test_a_loggers_accelerometer_is_judged_by_its_last_samples(config, tmp_path):
    """The start of a file says nothing of a cable that has been cut since."""
    samples = noise(2, 0, 3000, 100)
    samples[1, 2000:] = 0
    times = np.datetime64(int(time.time()) - 30, "s") + np.arange(3000) * np.timedelta64(10, "ms")
    rows = (f"{at},{a},{b}" for at, a, b in zip(times, *samples, strict=True))
    (tmp_path / "drop").mkdir()
    (tmp_path / "drop/a.csv").write_text("\n".join(["time,up [g],across [g]", *rows, ""]))
    assert set(failed_lines(config(source=LOGGER["source"]))) == {"channel across"}


@pytest.mark.parametrize(
    ("hours", "words"), [(1, "from the future"), (2, "from the future"), (-2200, "newest data")]
)
def test_folder_is_judged_by_the_time_of_its_last_row(config, tmp_path, hours, words):
    """A file that was written just now may hold local time, or last season's rows."""
    write_table(tmp_path / "drop/a.csv", DAY, ends_in_s=3600 * hours)
    detail = failed_lines(config(**LOGGER))["folder"]
    assert words in detail
    assert "source.timezone" in detail


def test_daily_files_may_be_hours_old(config, tmp_path):
    """Their rhythm is learned as the service learns it. A clock may run a little fast."""
    for day in range(3):
        write_table(tmp_path / f"drop/[{day}].csv", DAY, ends_in_s=86400 * (day - 2.5))
    assert not failed_lines(config(**LOGGER))
    write_table(tmp_path / "drop/today.csv", DAY[:720], ends_in_s=120)
    assert not failed_lines(config(**LOGGER))


def test_every_alarm_of_the_service_about_itself_or_a_sensor_fails(config, tmp_path):
    """Also where the check's own trial passes. A limit is the bridge's trouble, and is left out."""
    acl = (ROOT / "deploy/mosquitto/acl").read_text().replace("/summary", "/other")
    (tmp_path / "acl").write_text(acl)
    (tmp_path / "password").write_text("hush-hush")
    write_table(tmp_path / "drop/a.csv", [55] * 60 + ["NAN"] * 240)
    with Mosquitto(tmp_path, f"allow_anonymous true\nacl_file {tmp_path}/acl") as broker:
        mqtt = {"port": broker.port, "username": "pier-2", "password_file": "password"}
        path = config(**LOGGER, site="river-bridge", gateway="pier-2", mqtt=mqtt)
        with running(path) as service:
            settings = path.read_text()
            path.write_text("site: [")
            service.reload_now()
            path.write_text(settings)
            names = ("system-uplink", "system-settings", "sensor-bearing", "limit-bearing")
            wait_until(lambda: all(map(status_text(overview(service.folder)).count, names)))
            failed = failed_lines(path)
    assert set(failed) == {"broker", "system-settings", "channel bearing", "sensor-bearing"}
    assert "hush-hush" not in str(failed)


def test_a_working_source_does_not_vouch_for_a_dead_one(config, tmp_path):
    """Neither while a silent device's first answer is awaited, nor once it has been given up."""
    with socket.create_server(("127.0.0.1", 0)) as mute:
        modbus = {"type": "modbus", "host": "127.0.0.1", "port": mute.getsockname()[1]}
        tilt = {"name": "pier", "address": 0, "format": "float32", "unit": "deg"}
        modbus |= {"timeout_s": 1, "channels": [tilt]}
        limits = [{"channel": "deck", "above": {"warning": 60}}]
        path = config(source=[FakeW1(tmp_path).settings(), modbus], limits=limits)
        with running(path) as service:
            wait_until(lambda: overview(service.folder)["status"]["data_age_s"] is not None)
            wait_until(lambda: "signals 1" not in failed_lines(path))
            assert set(failed_lines(path)) == {"signals 2"}
            wait_until(lambda: "no values from pier" in failed_lines(path)["signals 2"])

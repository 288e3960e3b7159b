"""What the service does when a part of it fails or hangs, or one source of several is missing."""

import errno
import io
import socket
import threading
import time
from pathlib import Path

import pytest

from edge_agent.detectors.limits.detector import Limits
from edge_agent.messages import Reply, utc
from edge_agent.service import hangs, supervision
from edge_agent.service.assembly import assemble
from edge_agent.settings import Settings
from edge_agent.sources import folder, folder_watch
from edge_agent.uplink import connection
from edge_agent.uplink.commands import in_parts
from tests.limits.test_folder import table
from tests.service.rig import QUICK, Gateway, write_config
from tests.service.stepped import Pitch
from tests.sources.fake_w1 import FakeW1
from tests.support import free_port, wait_until

LOGGER = {"type": "folder", "path": "drop"}
LIMIT = {"channel": "bearing", "above": {"critical": 40}}


@pytest.fixture
def drop(tmp_path, monkeypatch):
    """A logger's folder, which is looked at without a pause."""
    monkeypatch.setattr(folder, "_POLL_S", 0.02)
    monkeypatch.setattr(folder_watch, "_GROWING_S", 0)
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"


def test_a_loggers_file_is_judged_again_after_the_pipeline_has_failed_on_it(
    tmp_path, drop, monkeypatch
):
    """Its alarm is not lost, and each of its rows is summarised once."""
    (drop / "a.csv").write_text(table(int(time.time()) - 600, [10] * 30 + [50] * 30))
    feed, calls = Limits.feed, iter(range(-20, 1000))
    monkeypatch.setattr(Limits, "feed", lambda *given: 1 / next(calls) and feed(*given))
    with Gateway(write_config(tmp_path, free_port(), source=LOGGER, limits=[LIMIT])) as gateway:
        wait_until(lambda: gateway.alarm("system", "analysis"))
        wait_until(lambda: gateway.alarm("limit", "bearing"), 20)
    assert sum(each.readings["bearing"].count for each in gateway.history("summary")) == 60


def test_a_reload_gives_a_folder_its_new_limits_and_leaves_other_sources_running(tmp_path, drop):
    """A column with no unit becomes a channel only once a limit names it."""
    text = table(int(time.time()) - 600, ["10,50"] * 60).replace("[mm]", "[mm],crack")
    (drop / "a.csv").write_text(text)
    with FakeW1(tmp_path) as bus:
        sections = {"source": [LOGGER, bus.settings()], **QUICK}
        with Gateway(write_config(tmp_path, free_port(), limits=[LIMIT], **sections)) as gateway:
            polled = gateway.service._engine.readers[1]
            limits = [LIMIT, LIMIT | {"channel": "crack"}]
            write_config(tmp_path, free_port(), limits=limits, **sections)
            gateway.service.reload_now()
            assert [each.what for each in gateway.history("change")] == ["started", "settings"]
            assert gateway.service._engine.readers[1] is polled


def test_a_folder_that_is_still_empty_stops_no_detector_of_another_source(tmp_path):
    """As when a network share is mounted after the service has started."""
    daq = {"type": "iio", "device": "adxl355", "sample_rate_hz": 125}
    daq["accelerometers"] = [{"name": "z", "axis": "z"}]
    sources = [daq, LOGGER | {"path": tmp_path}]
    pipeline = assemble(Settings(site="s", gateway="g", source=sources, limits=[LIMIT])).pipeline
    assert {"baseline", "impact"} <= pipeline.save().keys()


@pytest.mark.parametrize("method", ["restore", "judge"])
def test_a_checkpoint_that_hangs_is_set_aside_before_the_watchdog_ends_the_run(
    gateway, monkeypatch, method
):
    """A restart would only hang again. The other components keep what they have learned."""
    gateway.play(10, strike_g=0.4).stop()
    own = getattr(Pitch, method)
    monkeypatch.setattr(hangs, "PATIENCE_S", 0)

    def hanging(detector, argument):
        if method == "restore" or detector.windows:
            breaker = next(each for each in gateway.workers if each.name == "hangs")
            threading.Thread(target=breaker.turn).start()
            while True:
                time.sleep(0.001)
        monkeypatch.setattr(Pitch, method, own)
        return own(detector, argument)

    monkeypatch.setattr(Pitch, method, hanging)
    gateway.start().play(30)
    assert "no progress" in gateway.alarms["system-database"].explanation
    assert "pitch (" in gateway.alarms["system-database"].explanation
    assert "impact" in gateway.alarms
    gateway.operate("reset", "impact")
    gateway.operate("reset", "system-database")
    assert gateway.play(30).condition == "healthy"


def test_running_out_of_descriptors_ends_neither_the_uplink_nor_local_commands(
    tmp_path, broker, monkeypatch
):
    """Each thread goes on once there are descriptors again."""

    def once(call):
        faults = [OSError(errno.EMFILE, "Too many open files")]

        def failing(*arguments):
            if faults:
                raise faults.pop()
            return call(*arguments)

        return failing

    monkeypatch.setattr(connection.Link, "__init__", once(connection.Link.__init__))
    monkeypatch.setattr(socket.socket, "accept", once(socket.socket.accept))
    with Gateway(write_config(tmp_path, broker.port, **QUICK)) as gateway:
        gateway.wait_until_sent()


def test_evidence_that_cannot_be_read_is_a_refusal():
    """It does not end the thread that sends the alarms."""

    class BadSector(io.BytesIO):
        def read(self, _size):
            raise OSError(errno.EIO, "Input/output error")

    names = {"site": "s", "gateway": "g", "time": utc(0), "simulated": False}
    (reply,) = in_parts(Reply(**names, id="1", ok=True, detail=""), BadSector(b"zip"))
    assert (reply.ok, reply.detail) == (False, "cannot read it: Input/output error")


def test_an_unreadable_record_of_models_is_an_alarm_and_not_a_restart(gateway, monkeypatch):
    """A bad sector there is treated as damage to it is."""
    gateway.stop()
    read = Path.read_bytes

    def failing(path):
        if path.name == "models.json":
            raise OSError(errno.EIO, "Input/output error")
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", failing)
    assert "system-model" in gateway.start().play(10).alarms


def test_files_that_a_power_cut_left_half_written_are_removed(gateway):
    """They would otherwise gather over the years."""
    gateway.play(10, strike_g=0.4).play(30).kill()
    for name in (".spare.1.part", "evidence/.impact.zip.1.part"):
        (gateway.folder / name).write_bytes(b"half")
    assert not list(gateway.start().folder.rglob("*.part"))


def test_a_detector_that_has_been_given_up_stays_an_alarm(gateway, monkeypatch):
    """Although no further failure is heard from it."""
    monkeypatch.setattr(supervision, "TROUBLE_LASTS_S", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Pitch, "judge", lambda *_: 1 / 0)
        gateway.play(40)
    assert "pitch keeps failing" in gateway.play(120).alarms["system-analysis"].explanation

"""Operating a running gateway, over the command topic and from its own command line."""

import base64
import json
import time

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.messages import Waveform
from edge_agent.service.control import ask_detector
from edge_agent.signals import Channel, Layout
from edge_agent.testing import FakeSource
from tests.service.rig import (
    PREFIX,
    QUICK,
    Agent,
    Gateway,
    Operator,
    bridge,
    write_config,
)
from tests.service.stepped import Pitch
from tests.support import AGENT, free_port, run, wait_until


def events(gateway):
    return [(each.event, each.by) for each in gateway.history("alarm") if each.type == "impact"]


def joined(parts):
    assert [each["part"] for each in parts] == list(range(1, len(parts) + 1))
    return b"".join(base64.b64decode(each["data"]) for each in parts)


@pytest.fixture
def room(broker):
    with Operator(broker.port) as operator:
        yield operator


@pytest.fixture
def config(tmp_path, broker):
    return write_config(tmp_path, broker.port, **QUICK)


def test_an_alarms_life_outlives_restarts(config, room):
    """Each step is answered, signed in the audit trail, and still in force in the next run."""
    with Gateway(config) as gateway:
        gateway.play(40, strike_g=0.3)
        gateway.wait_until_sent()
        assert room.ask("acknowledge", alarm="impact", note="crew sent")["ok"]
        assert room.ask("shelve", alarm="impact", duration_s=3600)["ok"]
    with Gateway(config) as gateway:
        gateway.play(20)
        gateway.wait_until_sent()
        alarm = gateway.alarm("impact")
        assert (alarm["acknowledged"], alarm["shelved"]) == (True, True)
        assert "impact" in gateway.view()["state"]["reason"]
        assert "raised again" in room.ask("reset", alarm="impact", episode="another")["detail"]
        assert room.ask("reset", alarm="impact", by="inspector", episode=alarm["episode"])["ok"]
        assert "impact" not in gateway.view()["state"]["reason"]
    assert events(gateway) == [
        ("raised", None),
        ("acknowledged", "operator"),
        ("shelved", "operator"),
        ("reset", "inspector"),
    ]


def test_stale_commands_do_nothing(config, room):
    """Retained, expired, repeated (across a restart too), oversized and garbled ones."""
    before = room.command("reset", alarm="impact", retain=True)
    with Gateway(config) as gateway:
        gateway.play(40, strike_g=0.3)
        gateway.wait_until_sent()
        silent = [
            before,
            room.command("reset", alarm="impact", retain=True),
            room.command("reset", alarm="impact", padding="x" * 40_000),
            room.command("reset", alarm="impact", padding="x" * 400_000),
        ]
        for garbled in (b"", b"\xff\xfe", b"[" * 20_000, b"null", b'{"id": "\\ud800"}'):
            room.client.publish(f"{PREFIX}/command", garbled, 1)
        assert "expired" in room.ask("reset", alarm="impact", expires_s=-1)["detail"]
        assert "action" in room.ask("explode")["detail"]
        assert "by" in room.ask("reset", alarm="impact", by="")["detail"]
        assert room.ask("acknowledge", alarm="impact", id="once")["ok"]
        assert gateway.status()["losses"]["ignored_commands"] == 11
    with Gateway(config) as gateway:
        gateway.wait_until_sent()
        room.command("acknowledge", alarm="impact", id="once")
        assert not room.ask("unshelve", alarm="impact")["ok"]
    assert events(gateway) == [("raised", None), ("acknowledged", "operator")]
    answered = [each["id"] for each in room.payloads("reply")]
    assert answered.count("once") == 1
    assert not set(silent) & set(answered)


def test_resend_serves_a_range_under_the_same_ids(config, room):
    """Superseded messages come without the retain flag; a range that is not kept is refused."""
    with Gateway(config) as gateway:
        gateway.play(200, strike_g=0.3)
        wait_until(lambda: len(room.payloads("summary")) == 3)
        gateway.wait_until_sent()
        room.messages.clear()
        assert "resending 4 messages" in room.ask("resend", first_seq=2, last_seq=5)["detail"]
        wanted = {each.id for each in gateway.history()[1:5]}
        wait_until(lambda: wanted <= {each.get("id") for each in room.payloads()})
        assert not room.ask("resend", first_seq=500, last_seq=600)["ok"]
        assert not room.ask("resend")["ok"]


def test_snapshots_and_evidence_come_in_parts(config, room, tmp_path):
    """No part is over 256 kB, and ``replay`` finds the impact again in the joined file."""
    layout = Layout(tuple(map(Channel, "abcd")), 2000.0, simulated=False)
    with Gateway(config, FakeSource(layout)) as gateway:
        gateway.wait_until_sent()
        assert not room.ask("snapshot")["ok"]
        gateway.play(40, strike_g=0.3)
        gateway.play(60)
        snapshot = room.replies(room.command("snapshot"))
        preview = room.replies(room.command("evidence", alarm="impact"))
        whole = room.replies(room.command("evidence", alarm="impact", whole=True))
        assert not room.ask("evidence", episode="../state")["ok"]
        episode = gateway.alarm("impact")["episode"]
    assert len(snapshot) > 1 < len(whole)
    assert max(len(each.payload) for each in room.messages) <= 256_000
    assert Waveform.model_validate_json(joined(snapshot)).array().std() == pytest.approx(1e-3, 0.1)
    assert np.abs(Waveform.model_validate_json(joined(preview)).array()).max() > 0.2
    assert joined(whole) == (gateway.folder / "evidence" / f"{episode}.zip").read_bytes()
    (tmp_path / "got.zip").write_bytes(joined(whole))
    assert '"type":"impact"' in run(AGENT, "replay", tmp_path / "got.zip", "--json").stdout.replace(
        " ", ""
    )


def test_the_command_line_works_offline_and_under_a_long_path(tmp_path):
    """``status`` and ``alarms`` reach the service with no broker, and tell the truth without it."""
    folder = tmp_path / ("long-" * 25)
    folder.mkdir()
    source = bridge(duration_s=100, story=[{"at_s": 50, "impact_g": 0.4}])
    config = write_config(folder, free_port(), source=source, **QUICK)

    def cli(*arguments, ok=True):
        result = run(AGENT, *arguments, "-c", config, ok=ok)
        return result.stdout if ok else result.stderr + result.stdout

    assert "no gateway has kept state" in cli("status", ok=False)
    with Agent(config) as agent:
        wait_until(lambda: agent.alarm("impact") or time.sleep(0.1))
        assert "already running" in cli("run", ok=False)
        text = cli("status")
        assert "impact" in text
        assert "Connection refused" in text
        assert "not a duration" in cli("alarms", "shelve", "impact", "--for", "soon", ok=False)
        assert "active alarms: impact" in cli("alarms", "reset", "damage", ok=False)
        cli("alarms", "shelve", "impact", "--for", "8h", "--by", "inspector", "--note", "\x1b[2Jok")
        agent.stop()
    assert json.loads(cli("alarms", "--json"))[0]["shelved"]
    assert "impact shelved (critical)  by inspector:  [2Jok" in cli("alarms", "history")
    assert "not running" in cli("alarms", "reset", "impact", ok=False)
    assert json.loads(cli("status", "--json", ok=False))["status"]["backlog"] > 0


def test_status_loads_nothing_heavy(tmp_path):
    """That is what lets it answer at once on a small gateway."""
    config = write_config(tmp_path, free_port(), source=bridge(speed=1), **QUICK)
    with Gateway(config):
        imports = run([AGENT[0], "-X", "importtime", *AGENT[1:]], "status", "-c", config).stderr
    heavy = ("numpy", "structlog", "paho", "edge_agent.settings", "edge_agent.pipeline")
    assert "edge_agent.service.control" in imports
    assert not any(f" {name}" in imports for name in heavy)


def test_a_files_text_reaches_a_detector_and_comes_back(tmp_path, monkeypatch):
    """Over the real socket, at the size of a large baseline. Past the limit it is refused."""
    monkeypatch.setattr(Pitch, "command", lambda _self, _action, text: text, raising=False)
    detectors = [{"use": "tests.service.stepped:Pitch"}]
    with Gateway(write_config(tmp_path, free_port(), detectors=detectors, **QUICK)) as gateway:
        text = '{"°C": 1}\r\n' * 400_000
        assert ask_detector(gateway.folder, "pitch", "echo", text, by="me", read_only=True) == text
        with pytest.raises(UserError, match="over 32 MB"):
            ask_detector(gateway.folder, "pitch", "echo", "x" * 32_000_001, by="me")

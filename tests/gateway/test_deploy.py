"""The unit and the installer, as far as they can be tried without a container."""

import re
import shutil
import subprocess

import pytest

from tests.support import ROOT

UNIT = ROOT / "systemd/edge-agent.service"
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


@needs_systemd
def test_unit_is_clean(tmp_path):
    """systemd knows every key. By itself it would only warn of a misspelt one."""
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/edge-agent/current/bin/edge-agent", "/bin/true"))
    result = analyze("verify", "--recursive-errors=no", copy)
    assert (result.returncode, result.stderr) == (0, "")


@needs_systemd
def test_unit_is_hardened():
    """Its exposure is at most 3.0."""
    result = analyze("security", "--offline=true", "--threshold=30", UNIT)
    assert result.returncode == 0, result.stdout


def test_unit_reaches_devices_and_never_gives_up():
    """No container enforces these, so a well-meant hardening would pass every other test."""
    keys = dict(re.findall(r"^(\w+)=(.*)$", UNIT.read_text(), re.MULTILINE))
    hiding = {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "ProcSubset"}
    assert not hiding & set(keys)
    assert (keys["Restart"], keys["StartLimitIntervalSec"]) == ("always", "0")
    assert "network-online" not in UNIT.read_text()

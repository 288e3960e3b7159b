"""Finding and owning the state folder, and the raw recordings in it."""

from pathlib import Path

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.recordings import Playlist, Selection
from edge_agent.settings import load_settings
from edge_agent.signals import Block, Channel, Layout, Readings, thermometers
from edge_agent.store.folder import folder_for, owning, state_folder
from edge_agent.store.raw import RawRecorder

LAYOUT = Layout((Channel("north 'A'/1"), Channel("b", full_scale=2.0)), 100.0, thermometers("deck"))


@pytest.mark.parametrize("kind", ["simulator", "Simulator"])
@pytest.mark.parametrize("line", ["", "state_dir: kept", "state_dir: ~/kept", "state_dir: ../kept"])
def test_local_commands_find_the_folder_that_run_uses(tmp_path, line, kind):
    """Both ways of reading the settings agree, and the quick one survives a bad edit."""
    config = tmp_path / "pier.yaml"
    config.write_text(f"site: a\ngateway: b\nsource: [{{type: {kind}}}]\n{line}\n")
    settings = load_settings(config)
    folder = folder_for(settings.state_dir, live=settings.live, config=config)
    config.write_text(config.read_text() + "misspelt: 1\n")
    assert state_folder(config) == folder


def test_default_folders(tmp_path, monkeypatch):
    """systemd's for an installed gateway, beside the settings by hand; simulations apart."""
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    installed = Path("/etc/edge-agent/config.yaml")
    assert folder_for(None, live=True, config=installed) == Path("/var/lib/edge-agent")
    assert folder_for(None, live=True, config=tmp_path / "a.yaml") == tmp_path / "a.state"
    monkeypatch.setenv("STATE_DIRECTORY", "/srv/one:/srv/two")
    assert folder_for(None, live=False, config=installed) == Path("/srv/one/simulated")


def test_a_folder_has_one_owner_at_a_time(tmp_path):
    """A second agent is refused, until the first has gone."""
    with owning(tmp_path), pytest.raises(UserError, match="already running"), owning(tmp_path):
        pass
    with owning(tmp_path):
        pass


def blocks(count, gap_at=None):
    rng = np.random.default_rng(0)
    for index in range(count):
        samples = rng.normal(0, 0.01, (2, 730)).astype(np.float32)
        readings = (Readings(np.zeros(1), np.array([21.5])),)
        late_s = 100 * (gap_at is not None and index >= gap_at)
        gap_s = 100.0 if index == gap_at else None
        yield Block(samples, 100.0, 1.8e9 + 7.3 * index + late_s, gap_s, readings)


def test_raw_recordings_read_back_whole(tmp_path):
    """Every sample, the rate, the thermometer and the gap reach training as they were."""
    recorder = RawRecorder(tmp_path, 10**7, LAYOUT, None)
    for block in blocks(100, gap_at=95):
        recorder.add(block)
    recorder.flush()
    playlist = Playlist(sorted(tmp_path.iterdir()), Selection())
    read = list(playlist.blocks())
    assert (playlist.layout.channels, playlist.layout.temperatures) == (LAYOUT.channels, ("deck",))
    wanted = np.hstack([each.samples for each in blocks(100)])
    assert np.array_equal(np.hstack([each.samples for each in read]), wanted)
    assert [round(each.gap_s) for each in read[1:] if each.gap_s is not None] == [100]
    assert {float(v) for b in read for r in b.readings for v in r.values} == {21.5}


def test_raw_recordings_stay_within_their_limit(tmp_path):
    """The oldest files go, and most of the room is used."""
    recorder = RawRecorder(tmp_path, 400_000, LAYOUT, None)
    for block in blocks(200):
        recorder.add(block)
        size = sum(path.stat().st_size for path in tmp_path.iterdir())
        assert size <= 400_000
    assert size > 250_000
    assert not list(tmp_path.glob("00000001-*"))

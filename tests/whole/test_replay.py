import json
import zipfile

import numpy as np
import pytest

from edge_agent import replay
from edge_agent.errors import UserError
from edge_agent.pipeline.core import Evidence
from edge_agent.service.assembly import assemble
from edge_agent.settings import load_settings
from edge_agent.settings.simulator import StoryEvent
from edge_agent.simulation import Bridge, simulate
from edge_agent.store.evidence import EvidenceFolder, read_evidence
from edge_convert.simulating import write_tdms
from tests.support import AGENT, ROOT, payloads, run

DEMO = load_settings(ROOT / "edge_agent/demo/bridge.yaml")
EVENTS = (*DEMO.source.story[:-1], StoryEvent(at_s=2700, frequency_loss=0.04))
"""Frost, a failed sensor, an impact, then damage that is found within minutes."""
SOURCE = DEMO.source.model_copy(update={"story": EVENTS, "bearing": False})
STORY = DEMO.model_copy(update={"source": SOURCE, "limits": ()})


@pytest.fixture(scope="module")
def blocks():
    source = STORY.source
    start_s = source.start.timestamp()
    return list(simulate(Bridge(source.seed), start_s, 4500, seed=source.seed, story=source.story))


@pytest.fixture(scope="module")
def evidence(blocks, tmp_path_factory):
    """Each alarm of the story, and its file."""
    folder = EvidenceFolder(tmp_path_factory.mktemp("evidence"), 10**8)
    assembly, kept = assemble(STORY), {}
    for block in blocks:
        for each in assembly.pipeline.feed(block):
            if isinstance(each, Evidence):
                folder.write(each, STORY, assembly.table.hashes)
                kept[each.alarm.type] = each, folder.find(each.alarm.episode)
    return kept


def replayed(path):
    return list(replay(path, STORY.baseline))


def test_many_files_give_the_same_on_every_core(blocks, tmp_path):
    """Files in any order join into one story, whose messages do not depend on the cores used."""
    whole = [[]]
    for block in blocks:
        if whole[-1] and block.time_s % 600 == 0:
            whole.append([])
        whole[-1].append(block)
    files = [tmp_path / f"{99 - index}.tdms" for index in range(len(whole))]
    for path, part in zip(files, whole, strict=True):
        write_tdms(path, Bridge(), part)
    assert len(files) > 2
    command = (AGENT, "replay", *sorted(files), "--baseline", STORY.baseline, "--json")
    alone = run(*command, "--jobs", 1).stdout
    assert run(*command, "--jobs", 3, "--report", tmp_path / "report.html").stdout == alone
    raised = [alarm["type"] for alarm in payloads(alone, "alarm") if alarm["event"] == "raised"]
    assert raised == ["sensor", "impact", "anomaly"]
    numbers = [each["seq"] for each in payloads(alone) if "seq" in each]
    assert numbers == list(range(1, len(numbers) + 1))
    assert (tmp_path / "report.csv").stat().st_size


@pytest.mark.parametrize("alarm_type", ["sensor", "impact", "anomaly"])
def test_evidence_reproduces_its_alarm(evidence, alarm_type):
    """Replaying an evidence file raises the same alarm at the same moment."""
    kept, path = evidence[alarm_type]
    assert path.stat().st_size <= 20e6
    assert read_evidence(path).preview().array().shape[0] == 5
    again = next(each for each in replayed(path) if each.kind == "alarm")
    assert (again.name, again.label, again.modes) == (
        kept.alarm.name,
        kept.alarm.label,
        kept.alarm.modes,
    )
    assert abs((again.time - kept.alarm.time).total_seconds()) < 0.2


def test_evidence_holds_the_history_and_the_hashes(evidence):
    """Its JSON is strict, and says what the gateway judged with and how the finding grew."""
    text = zipfile.ZipFile(evidence["anomaly"][1]).read("evidence.json")
    contents = json.loads(text, parse_constant=pytest.fail)
    assert set(contents["hashes"]) == {"baseline", "settings"}
    assert contents["history"][0]["standing"] == "healthy"
    assert len(contents["history"]) >= len(contents["windows"]) >= 12


@pytest.mark.parametrize(
    ("old", "new", "why"), [('on":2', 'on":3', "newer"), ("{", "[", "damaged")]
)
def test_a_newer_or_damaged_evidence_file_is_refused(evidence, tmp_path, old, new, why):
    """It is never half read."""
    text = zipfile.ZipFile(evidence["impact"][1]).read("evidence.json").decode()
    with zipfile.ZipFile(tmp_path / "e.zip", "w") as archive:
        archive.writestr("evidence.json", text.replace(old, new, 1))
    with pytest.raises(UserError, match=why):
        replayed(tmp_path / "e.zip")


def test_a_full_folder_keeps_the_evidence_of_damage(evidence, tmp_path):
    """Sensor evidence goes first, although it is newer, and a name cannot leave the folder."""
    sizes = {name: path.stat().st_size for name, (_, path) in evidence.items()}
    folder = EvidenceFolder(tmp_path / "kept", sum(sizes.values()) - 1000)
    dropped = [
        folder.write(evidence[name][0], STORY, {}) for name in ("anomaly", "sensor", "impact")
    ]
    assert dropped == [0, 0, 1]
    assert {path.name.split("-")[0] for path in (tmp_path / "kept").iterdir()} == {
        "anomaly",
        "impact",
    }
    (tmp_path / "outside.zip").touch()
    with pytest.raises(UserError, match="no evidence"):
        folder.find("../outside")


def test_a_replay_that_resamples_ends_quietly(tmp_path):
    """The resampler's library complains at exit of any stream that was not freed."""
    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).normal(size=(130_000, 2)))
    assert "leak" not in run(AGENT, "replay", path, "--sample-rate", 200).stderr

from pathlib import Path

import pytest

import edge_agent
from edge_agent.store.evidence import read_evidence
from tests.support import ROOT

STORED = Path(__file__).with_name("release_0_1")
"""Evidence of simulated signals, as release 0.1.0 wrote it."""
MODEL = ROOT / "edge_agent/demo/girder.bundle"


@pytest.mark.parametrize(
    ("name", "model"), [("sensor", None), ("impact", None), ("damage", MODEL), ("anomaly", None)]
)
def test_its_evidence_opens_whole_and_raises_the_same_alarm(name, model):
    """The samples and the temperatures are all there, and are judged as they were."""
    stored = read_evidence(STORED / f"{name}.zip")
    evidence, alarm = stored.evidence, stored.evidence.alarm
    assert stored.preview().channels == list(evidence.layout.names)
    assert all(len(each.readings) == (2 if name == "anomaly" else 3) for each in evidence.windows)
    if name == "sensor":
        assert [len(each.readings[0].values) for each in evidence.blocks] == [10] * 7
    again = list(edge_agent.replay(STORED / f"{name}.zip", model=model))
    assert (alarm.name, alarm.label) in [(a.name, a.label) for a in again if a.kind == "alarm"]

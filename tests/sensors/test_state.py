import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edge_agent.settings.simulator import StoryEvent
from edge_agent.simulation import Bridge, Girder
from tests.sensors.records import Record, monitor_of, named, simulated, watch


def restarted(monitor, record):
    """A new monitor for this record, with what the other saved, by way of strict JSON."""
    fresh = monitor_of(record)
    fresh.restore(json.loads(json.dumps(monitor.save(), allow_nan=False)))
    return fresh


def story(at_s, **faults):
    return [StoryEvent(at_s=at_s, sensor=name, fault=fault) for name, fault in faults.items()]


@pytest.mark.parametrize("frame_s", [0.25, 0.5])
@pytest.mark.parametrize("fault", ["gain-down", "hum", "drift", "quiet", "noise", "repeating"])
def test_restart_changes_nothing(fault, frame_s):
    """The saved state is whole, and a fault outlives a change of frame."""
    period_s = 1.3 if fault == "repeating" else None
    event = StoryEvent(at_s=6, sensor="A2", fault=fault, period_s=period_s)
    record = simulated(Girder(excitation="ambient"), 0, 24, story=[event])
    monitor = monitor_of(record)
    for frame, steady in zip(
        record.frames(frame_s), watch(record.cut(0, 12), frame_s), strict=False
    ):
        monitor = restarted(monitor, record)
        report = monitor.check(frame)
        assert (report.faults, report.usable.tolist()) == (steady.faults, steady.usable.tolist())
    monitor = restarted(monitor, record)
    assert all(monitor.check(frame).faults for frame in record.cut(12, 24).frames(1))


def test_sensors_are_known_by_name():
    """Retiring, renaming and reordering sensors keeps the others' faults until they are mended."""
    events = story(400, A2="gain-up", air="stuck") + story(900, A2="none")
    record = simulated(Bridge(1), 9, 1200, seed=1, story=events)
    monitor = monitor_of(record)
    for frame in record.cut(0, 600).frames(10):
        monitor.check(frame)
    rows, (deck, air) = [4, 3, 1, 0], record.layout.slow
    channels = [record.layout.channels[row] for row in rows]
    channels[0] = replace(channels[0], name="new")
    layout = replace(record.layout, channels=tuple(channels), slow=(air, replace(deck, name="top")))
    readings = record.block.readings[::-1]
    changed = Record(layout, replace(record.block, samples=record.samples[rows], readings=readings))
    monitor = restarted(monitor, changed)
    reports = [monitor.check(frame) for frame in changed.cut(600, 1200).frames(10)]
    assert all(named([each]) == {("A2", "gain"), ("air", "stuck")} for each in reports[:30])
    assert named(reports[-1:]) == {("air", "stuck")}


def test_the_first_release_s_faults_stand_until_they_are_mended():
    """The file is what 0.1.0 saved after the first 900 s of this story."""
    events = story(300, A2="gain-up") + story(600, A4="quiet", air="stuck")
    events += story(1800, A2="none", A4="none", air="none")
    record = simulated(Bridge(5), 9, 2400, seed=5, story=events)
    monitor = monitor_of(record)
    monitor.restore(json.loads((Path(__file__).parent / "monitor-0.1.0.json").read_text()))
    reports = [monitor.check(frame) for frame in record.cut(900, 2400).frames(10)]
    for report in reports[:90]:
        assert named([report]) == {("A2", "gain"), ("A4", "quiet"), ("air", "stuck")}
    assert not reports[-1].faults


def test_a_reset_accepts_one_sensor_but_not_a_dead_one():
    """A new gain becomes normal, the other faults stand, and mere noise is named again."""
    record = simulated(
        Bridge(2), 9, 1500, seed=2, story=story(400, A1="gain-up", A2="gain-down", A4="noise")
    )
    monitor = monitor_of(record)
    before = [monitor.check(frame) for frame in record.cut(0, 800).frames(10)]
    assert named(before[-1:]) == {("A1", "gain"), ("A2", "gain"), ("A4", "quiet")}
    monitor.accept("A1")
    monitor.accept("A4")
    after = [monitor.check(frame) for frame in record.cut(800, 1500).frames(10)]
    assert all(("A2", "gain") in named([each]) for each in after)
    assert named(after) == named(after[-1:]) == {("A2", "gain"), ("A4", "quiet")}


def test_a_simulation_may_start_over():
    """The same samples after a restart are no repeating buffer, unless the sensors are live."""
    record = simulated(Bridge(), 9, 100)
    for is_simulated in (True, False):
        again = Record(replace(record.layout, simulated=is_simulated), record.block)
        monitor = monitor_of(again)
        for frame in again.frames(10):
            monitor.check(frame)
        monitor = restarted(monitor, again)
        usable = np.array([monitor.check(frame).usable for frame in again.frames(10)])
        assert usable.all() if is_simulated else not usable[-1].any()


@pytest.mark.parametrize("fault", ["hum", "repeating", "clipping", "spikes"])
def test_frames_surveyed_together_are_judged_as_one_by_one(fault):
    """What is learned agrees to the last bit, so that no size of block can change a message."""
    event = StoryEvent(at_s=6, sensor="A5", fault=fault, period_s=1.3 if "rep" in fault else None)
    record = simulated(Girder(excitation="ambient"), 0, 12, story=[event])
    frames, single, batched = list(record.frames(0.333)), monitor_of(record), monitor_of(record)
    reports = list(map(batched.check, frames, batched.survey(frames)))
    assert [each.faults for each in reports] == [single.check(frame).faults for frame in frames]
    assert named(reports) == {("A5", fault)}
    assert batched.save() == single.save()

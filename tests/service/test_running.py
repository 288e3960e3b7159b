"""The service's life: replays, stops, reloads, and what it holds on to."""

import gc
import json
import resource
import signal
import threading
import tracemalloc

import numpy as np
import psutil
import pytest

from edge_agent.errors import UserError
from edge_agent.pipeline.core import Job
from edge_agent.service.assembly import assemble
from edge_agent.service.clock import Instant
from edge_agent.settings import load_settings
from edge_agent.signals import Channel, Layout
from edge_agent.testing import FakeSource
from tests.service.rig import (
    BUNDLE,
    QUICK,
    Agent,
    Gateway,
    LiveGirder,
    bridge,
    girder,
    judging,
    retained,
    write_config,
)
from tests.support import AGENT, Subscriber, free_port, payloads, run, wait_until

DAMAGE = [{"temperature_c": 22}, {"at_s": 20, "state": "DS5"}]


def test_run_says_what_replay_says(tmp_path, broker):
    """It exits 0 with all sent, and leaves no retained state that could pass for live."""
    source = girder(duration_s=70, story=DAMAGE)
    sections = judging(source=source, mqtt={"assessments": True}, storage={"raw_mb": 100})
    with Gateway(write_config(tmp_path, broker.port, **sections)) as recording:
        recording.finish()
    (path,) = (recording.folder / "raw").iterdir()
    sections |= {"source": {"type": "replay", "files": [path], "speed": 0}, "state_dir": "again"}
    config = write_config(tmp_path, broker.port, **sections)
    replayed = payloads(run(AGENT, "replay", path, "-c", config, "--json").stdout)
    with Subscriber(broker.port) as room:
        wait_until(lambda: room.payloads("status"))
        room.messages.clear()
        run(AGENT, "run", "-c", config)
        wait_until(lambda: room.payloads("status", online=False))
    sent = [json.loads(each.payload) for each in room.messages if not each.retain]

    def plain(messages):
        judged = (each for each in messages if each["kind"] not in ("status", "change"))
        return [{**each, "stream": 0, "seq": 0, "id": 0} for each in judged]

    assert plain(sent)[:-1] == plain(replayed)
    assert [each["type"] for each in sent if each["kind"] == "alarm"] == ["damage"]
    kept = retained(broker.port)
    assert (kept["state"]["valid_for_s"], kept["status"]["online"]) == (0, False)


def test_a_replay_run_again_keeps_its_alarm_unless_fresh(tmp_path, broker):
    """Only a person ends a damage alarm; ``fresh`` also clears it on the broker."""
    for story, fresh, condition in [
        (DAMAGE, False, "damaged"),
        (DAMAGE[:1], False, "damaged"),
        (DAMAGE[:1], True, "healthy"),
    ]:
        config = write_config(
            tmp_path, broker.port, **judging(source=girder(duration_s=40, story=story))
        )
        with Gateway(config, fresh=fresh) as gateway:
            gateway.finish()
        kept = retained(broker.port)
        assert (kept["state"]["condition"], kept["alarm/damage"]["active"]) == (
            condition,
            not fresh,
        )
    assert [each.event for each in gateway.history("alarm")] == ["raised", "cleared"]


def test_two_replays_take_turns_by_their_own_time(tmp_path):
    """So the messages are the same whichever of them delivers first."""

    def summaries(name, late):
        layouts = [Layout(tuple(map(Channel, names)), 100.0) for names in ("ab", "xy")]
        sources = [FakeSource(layout) for layout in layouts]
        config = write_config(tmp_path, free_port(), state_dir=name, alarms=patient, **QUICK)
        with Gateway(config, sources) as gateway:
            for source in (sources[not late], sources[late]):
                source.play(130)
            wait_until(lambda: len(gateway.history("summary")) == 4)
        return [(each.source, each.time) for each in gateway.history("summary")]

    patient = {"stale_after_s": 600}
    assert summaries("one", late=0) == summaries("two", late=1)


def test_a_simulation_never_sees_a_live_gateways_state(tmp_path):
    """Even with the same ``state_dir``, and at the same time."""
    with Gateway(write_config(tmp_path, free_port(), **QUICK)) as live:
        live.play(40, strike_g=0.3)
        with Gateway(write_config(tmp_path, free_port(), source=bridge(speed=100))) as simulated:
            assert not simulated.wait_for("learning")["alarms"]
            assert simulated.status()["stream"] != live.status()["stream"]


def test_a_cut_recording_is_played_and_then_reported(tmp_path, broker):
    """What could be read is sent; the exit is a failure, with one line that names the file."""
    path = tmp_path / "cut.npy"
    np.save(path, np.random.default_rng(0).normal(0, 1e-3, (20_000, 2)))
    path.write_bytes(path.read_bytes()[:200_003])
    source = {"type": "replay", "files": [path], "speed": 0, "sample_rate_hz": 100}
    config = write_config(tmp_path, broker.port, source=source, log_level="error", **QUICK)
    with Subscriber(broker.port) as room:
        (line,) = run(AGENT, "run", "-c", config, ok=False).stderr.splitlines()
        wait_until(lambda: room.payloads("summary"))
    assert "cut.npy" in line


def test_signals_and_notifications(tmp_path, systemd):
    """Ready with no broker, the watchdog fed, a bad reload refused, a good one, a clean stop."""
    port = free_port()
    config = write_config(tmp_path, port, source=bridge(speed=50), alarms={"off_delay_s": 0})
    with Agent(config) as agent:
        heard = []
        wait_until(lambda: heard.extend(systemd()) or {"READY=1", "WATCHDOG=1"} <= set(heard))
        config.write_text(config.read_text() + "modle: x\n")
        agent.process.send_signal(signal.SIGHUP)
        assert "modle" in wait_until(lambda: agent.alarm("system", "settings"))["explanation"]
        story = [{"at_s": 40, "impact_g": 0.4}]
        write_config(
            tmp_path, port, source=bridge(speed=50, story=story), alarms={"off_delay_s": 0}
        )
        agent.process.send_signal(signal.SIGHUP)
        wait_until(lambda: agent.alarm("impact") and not agent.alarm("system", "settings"))
        systemd()
        agent.stop()
        assert "STOPPING=1" in systemd()
    assert all(line.startswith("20") for line in agent.log.read_text().splitlines())
    changes = agent.history("change")
    assert [each.what for each in changes] == ["started", "settings", "stopped"]
    assert changes[0].hashes["settings"] != changes[1].hashes["settings"]
    last = agent.history("state")[-1]
    assert (last.condition, last.valid_for_s) == ("unknown", 0)


def test_a_reload_that_needs_a_restart_is_refused(tmp_path):
    """The gateway keeps its name, and goes on measuring."""
    with Gateway(write_config(tmp_path, free_port(), **QUICK)) as gateway:
        write_config(tmp_path, free_port(), gateway="another", **QUICK)
        gateway.service.reload()
        assert "restart" in wait_until(lambda: gateway.alarm("system", "settings"))["explanation"]
        gateway.play(40, strike_g=0.3)
        assert gateway.alarm("impact")["gateway"] == "pier"


def test_downtime_is_known_only_from_clocks_that_can_be_trusted():
    """The monotonic one within a boot; across boots, the wall clock if it was set both times."""
    earlier = Instant("one", 100.0, 5000.0)
    assert Instant("one", 130.0, 1.0).seconds_since(earlier) == 30
    assert Instant("two", 3.0, 5600.0).seconds_since(earlier) == 600
    assert Instant("two", 300.0, None).seconds_since(earlier) is None
    assert Instant("two", 300.0, 4000.0).seconds_since(earlier) is None


def test_a_full_disk_stops_neither_measuring_nor_alarms(tmp_path, broker):
    """Not even the log can be written. Once there is room again, history is whole."""
    story = [{"at_s": at_s, "impact_g": 0.4} for at_s in range(100, 50_000, 200)]
    config = write_config(tmp_path, broker.port, source=bridge(speed=200, story=story), **QUICK)
    with Subscriber(broker.port) as room, Agent(config) as agent:
        limits = resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        (full, *_) = wait_until(lambda: room.payloads("alarm", channel="storage"))
        wait_until(lambda: room.payloads("alarm", type="impact", stream=full["stream"]))
        wait_until(lambda: "unwritten_evidence" in agent.status()["losses"])
        resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: room.payloads("alarm", channel="storage", event="cleared"))
        agent.stop()
    assert {each["id"] for each in room.payloads() if "seq" in each} <= {
        m.id for m in agent.history()
    }


def test_nothing_leaks_along_the_spectrum_path(tmp_path):
    """A library that kept 8 kB for each window would fill a gateway within weeks."""
    sections = judging(source=girder(duration_s=30), modes={"window_s": 10})
    assembly = assemble(load_settings(write_config(tmp_path, 1883, **sections)))
    steps = (
        s for b in assembly.sources[0].blocks(threading.Event()) for s in assembly.pipeline.cut(b)
    )
    jobs = {step.detector.name: step for step in steps if isinstance(step, Job)}
    assert set(jobs) == {"classifier", "baseline"}

    def held_after(job, count):
        for _ in range(count):
            job.measure()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    for job in jobs.values():
        job.measure()
        tracemalloc.start()
        try:
            first = held_after(job, 2)
            assert held_after(job, 10) - first < 20_000
        finally:
            tracemalloc.stop()


def test_reloads_and_reconnections_leave_no_thread_or_descriptor(tmp_path, broker):
    """Each round replaces the pipeline, its workers and the connection."""

    def held():
        return psutil.Process().num_fds(), threading.active_count()

    with Gateway(write_config(tmp_path, broker.port, **judging()), LiveGirder()) as gateway:
        for turn in range(1, 7):
            changed = {"mqtt": {"keepalive_s": 60 + turn}, "alarms": {"off_delay_s": turn}}
            write_config(tmp_path, broker.port, **judging(**changed))
            gateway.service.reload()
            wait_until(lambda count=turn + 1: len(gateway.history("change")) == count)
            gateway.play(6)
            gateway.wait_until_sent()
            if turn == 1:
                before = held()
        wait_until(lambda: all(now <= was for now, was in zip(held(), before, strict=True)))


def test_a_start_that_cannot_work_is_one_clear_error(tmp_path):
    """A damaged bundle, a missing password, or a state folder that cannot be made."""
    (tmp_path / "cut.bundle").write_bytes(BUNDLE.read_bytes()[:5000])
    for sections, words in [
        ({"model": "cut.bundle"}, "cut.bundle"),
        ({"mqtt": {"username": "a", "password_file": "absent"}}, "password_file"),
        ({"state_dir": "cut.bundle/state"}, "state_dir"),
    ]:
        config = write_config(tmp_path, free_port(), source=girder(), **sections)
        with pytest.raises(UserError, match=words), Gateway(config):
            pass


def test_a_service_that_resamples_ends_quietly(tmp_path, broker):
    """The resampler's library complains at exit of any stream that was not freed."""
    config = write_config(tmp_path, broker.port, source=girder(duration_s=5))
    assert "leak" not in run(AGENT, "run", "-c", config).stderr

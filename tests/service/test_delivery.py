"""Delivery through a real Mosquitto."""

import signal
import socket

import paho.mqtt.client as mqtt
import pytest

from edge_agent.messages import Summary
from edge_agent.testing import FakeClock
from tests.service.ordeal import ordeal
from tests.service.rig import (
    PREFIX,
    QUICK,
    Agent,
    Gateway,
    Operator,
    Relay,
    bridge,
    retained,
    write_config,
)
from tests.service.stepped import Broker
from tests.support import Mosquitto, Subscriber, free_port, wait_until


def seqs(subscriber):
    return {each["seq"] for each in subscriber.payloads() if "seq" in each}


def wait_for_all(subscriber, gateway):
    issued = {each.seq for each in gateway.history()}
    wait_until(lambda: issued <= seqs(subscriber))


@pytest.mark.parametrize("kill_broker", [False, True])
def test_kills_and_a_silent_link_lose_nothing(tmp_path, kill_broker):
    """A lasting subscriber gets every number issued, and the retained messages are the newest."""
    account = ordeal(tmp_path, kills=5, seed=1, kill_broker=kill_broker)
    assert account.alarms > 0
    assert (account.missing, account.conflicting, account.stale_retained) == (0, 0, 0)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_after_an_outage_the_present_goes_first(tmp_path, broker, protocol):
    """Measuring goes on offline; then come the current alarm and state, old alarms, summaries."""
    with Relay(broker.port) as link, Subscriber(broker.port) as room:
        link.silent = True
        mqtt_section = {"protocol": protocol, "keepalive_s": 2}
        with Gateway(write_config(tmp_path, link.port, mqtt=mqtt_section, **QUICK)) as gateway:
            for minute in range(30):
                gateway.play(60, strike_g=0.3 * (minute in (10, 20)))
            wait_until(lambda: len(gateway.history("summary")) == 30)
            status = wait_until(lambda: (s := gateway.status())["backlog_age_s"] is not None and s)
            assert status["backlog"] == status["last_seq"]
            assert "gaps" not in status["losses"]
            link.silent = False
            wait_for_all(room, gateway)
            alarm, state = gateway.history("alarm")[-1], gateway.history("state")[-1]
            kept = retained(broker.port)
            arrived = [each for each in room.payloads() if "seq" in each]
    assert [each["id"] for each in arrived[1:3]] == [alarm.id, state.id]
    kinds = [each["kind"] for each in arrived]
    assert set(kinds[kinds.index("summary") :]) == {"summary"}
    assert (kept["alarm/impact-2"]["id"], kept["state"]["id"]) == (alarm.id, state.id)
    last_to_arrive = {(each["kind"], each.get("channel")): each["id"] for each in arrived}
    assert (last_to_arrive["alarm", "2"], last_to_arrive["state", None]) == (alarm.id, state.id)


def test_a_fault_in_the_network_thread_costs_one_connection(tmp_path, broker, monkeypatch):
    """An exception inside paho does not leave a client that only seems connected."""
    read, faults = mqtt.Client.loop_read, []

    def faulty(client, *arguments):
        if faults and client._client_id.startswith(b"edge-agent"):
            raise faults.pop()
        return read(client, *arguments)

    monkeypatch.setattr(mqtt.Client, "loop_read", faulty)
    with Subscriber(broker.port) as room, Gateway(write_config(tmp_path, broker.port)) as gateway:
        gateway.wait_until_sent()
        faults.append(KeyError("a bug in the library"))
        gateway.play(40, strike_g=0.3)
        wait_until(lambda: not faults and room.payloads("status", online=False))
        gateway.wait_until_sent()
        wait_for_all(room, gateway)
    assert room.payloads("alarm", type="impact")


def test_replies_and_measurements_at_once_do_not_deadlock(tmp_path, broker):
    """Commands arrive in paho's callbacks while the pipeline publishes, and neither blocks."""
    with (
        Operator(broker.port) as room,
        Gateway(write_config(tmp_path, broker.port, **QUICK)) as gateway,
    ):
        gateway.wait_until_sent()
        asked = []
        for _ in range(40):
            asked.append(room.command("resend", first_seq=1, last_seq=2))
            gateway.play(60)
        assert all(room.replies(each)[0]["ok"] for each in asked)
        gateway.wait_until_sent()
        wait_for_all(room, gateway)


def test_stopping_does_not_wait_for_a_broker_that_never_answers(tmp_path, broker):
    """Every wait has a limit, and what had no answer is sent by the next run, and only that."""
    with Relay(broker.port) as link, Subscriber(broker.port) as room:
        config = write_config(tmp_path, link.port, mqtt={"keepalive_s": 3600}, **QUICK)
        with Gateway(config) as gateway:
            for _ in range(5):
                gateway.play(60)
            wait_until(lambda: len(room.payloads("summary")) == 5)
            gateway.wait_until_sent()
            link.silent = True
            gateway.play(60, strike_g=0.3)
        assert not room.payloads("alarm")
        link.silent = False
        with Gateway(config) as gateway:
            gateway.wait_until_sent()
            wait_for_all(room, gateway)
    assert room.payloads("alarm", type="impact", event="raised")
    summaries = [each["id"] for each in room.payloads("summary")]
    assert len(summaries) == len(set(summaries)) == 6


def test_reloads_and_reconnections_keep_the_backlog(tmp_path, broker):
    """Pointing a gateway with a backlog at another broker sends all of it there."""
    with Gateway(write_config(tmp_path, free_port(), **QUICK)) as gateway:
        gateway.play(100, strike_g=0.3)
        stream = gateway.status()["stream"]
        for reloads, port in enumerate((free_port(), broker.port), 2):
            with Subscriber(broker.port) as room:
                write_config(tmp_path, port, **QUICK)
                gateway.service.reload()
                wait_until(lambda count=reloads: len(gateway.history("change")) == count)
                if port == broker.port:
                    wait_for_all(room, gateway)
    assert {each["stream"] for each in room.payloads("alarm")} == {stream}


def test_a_cold_start_does_not_wait_for_dns(tmp_path, monkeypatch):
    """With name look-up hanging, the service is ready, raises alarms and stops."""
    released = []

    def hanging(*_):
        wait_until(lambda: released, timeout_s=200)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hanging)
    with Gateway(write_config(tmp_path, free_port(), mqtt={"host": "localhost"})) as gateway:
        gateway.play(40, strike_g=0.3)
        wait_until(lambda: gateway.alarm("impact"))
        assert not gateway.view()["connected"]
    released.append(True)


def test_a_refused_message_is_reported_and_kept(tmp_path):
    """What the ACL denies stays in the backlog, holds nothing else up, and goes once allowed."""
    acl = tmp_path / "acl"
    acl.write_text(f"topic deny {PREFIX}/alarm/impact\ntopic readwrite #\n")
    with (
        Mosquitto(tmp_path, f"allow_anonymous true\nacl_file {acl}") as broker,
        Subscriber(broker.port) as room,
        Gateway(write_config(tmp_path, broker.port, **QUICK)) as gateway,
    ):
        gateway.play(40, strike_g=0.3)
        gateway.play(60)
        (alarm, *_) = wait_until(lambda: room.payloads("alarm", channel="uplink"))
        assert "Not authorized" in alarm["explanation"]
        wait_until(lambda: room.payloads("summary"))
        assert gateway.status()["backlog"] >= 1
        assert gateway.status()["losses"]["refused_messages"] >= 1
        acl.write_text("topic readwrite #\n")
        broker.process.send_signal(signal.SIGHUP)
        gateway.wait_until_sent()
        wait_until(lambda: room.payloads("alarm", type="impact"))


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_an_oversized_message_blocks_no_other(tmp_path, protocol):
    """A message that the broker will not take is set aside and reported."""
    with (
        Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 1500") as broker,
        Subscriber(broker.port) as room,
        Gateway(
            write_config(tmp_path, broker.port, mqtt={"protocol": protocol}, **QUICK)
        ) as gateway,
    ):
        gateway.play(40, strike_g=0.3)
        gateway.operate("acknowledge", "impact", note="x" * 2000)
        gateway.operate("reset", "impact")
        gateway.play(60)
        wait_until(lambda: room.payloads("alarm", event="reset") and room.payloads("summary"))
        wait_until(lambda: room.payloads("alarm", channel="uplink"))
        wait_until(lambda: gateway.status()["backlog"] == 1)


def test_a_killed_agent_shows_offline(tmp_path, broker):
    """The will replaces the retained status, and the local status stops vouching too."""
    with Agent(write_config(tmp_path, broker.port, source=bridge(speed=30))) as agent:
        agent.wait_for("learning")
        agent.wait_until_sent()
        assert retained(broker.port)["status"]["online"]
    wait_until(lambda: not retained(broker.port)["status"]["online"])
    assert (agent.view()["running"], agent.view()["condition"]) == (False, "unknown")


def test_a_full_outbox_gives_up_summaries_and_says_which(tmp_path, broker):
    """Every alarm arrives, and so does every other number but those published as dropped."""
    broker.kill()
    config = write_config(tmp_path, broker.port, storage={"database_mb": 0.1}, **QUICK)
    with Gateway(config) as gateway:
        for turn in range(24):
            gateway.play(600, strike_g=0.3 * (turn % 8 == 0))
    broker.start()
    with Subscriber(broker.port) as room, Gateway(config) as gateway:
        gateway.wait_until_sent()
        status = wait_until(lambda: room.payloads("status", backlog=0))[-1]
        dropped = {seq for first, last in status["dropped"] for seq in range(first, last + 1)}
        assert dropped == set(range(1, status["last_seq"] + 1)) - seqs(room)
    assert len(dropped) == status["losses"]["dropped_messages"] > 50
    assert len({each["episode"] for each in room.payloads("alarm", type="impact")}) == 3
    assert max(each["seq"] for each in room.payloads("summary")) > max(dropped)
    assert (gateway.folder / "state.db").stat().st_size < 120_000


class Throttling(Broker):
    """Takes 100 messages in any second, as AWS IoT Core does."""

    def __init__(self, clock):
        super().__init__()
        self.clock, self.times_s, self.refused = clock, [], 0

    def refusal(self, _message):
        now_s = self.clock.monotonic()
        if len(self.times_s) >= 100 and now_s - self.times_s[-100] < 1:
            self.refused += 1
            return "Quota exceeded"
        self.times_s.append(now_s)
        return None


@pytest.mark.parametrize("host", ["broker.example.org", "localhost"])
def test_a_backlog_keeps_to_the_brokers_rate_and_a_new_alarm_goes_first(stepped, host):
    """From the start, or through a local relay once it is refused. Neither is an ACL's fault."""
    clock = FakeClock()
    broker = Throttling(clock)
    broker.fail()
    gateway = stepped(broker=broker, clock=clock, mqtt={"host": host, "topic_root": "shm"}).play(10)
    envelope = gateway.engine.publisher.envelope()
    gateway.engine.publisher.emit([Summary(**envelope, duration_s=60, condition="healthy")] * 600)
    broker.up = True
    for turn in range(200):
        clock.advance(0.05)
        if turn == 80:
            gateway.feed(5, strike_g=0.4)
        gateway.settle()
        assert turn < 82 or broker.holds("alarm/impact")
        assert turn != 82 or gateway.view()["status"]["backlog"] > 100
    assert len({each.id for each in broker.messages("summary")}) == 600
    assert (broker.refused > 0) == (host == "localhost")
    assert set(gateway.alarms) == {"impact"}


def test_an_alarm_is_sent_before_anything_else_is_flushed(gateway, monkeypatch):
    """On a slow card, the spare copy and a summary would each add their flush to its delay."""
    waiting = []

    def noting(*_):
        waiting.extend(each.topic.rpartition("/")[2] for each in gateway._client.waiting)
        return True

    monkeypatch.setattr(gateway.engine.delivery.outbox, "keep_spare", noting)
    gateway.feed(10, strike_g=0.4)
    gateway.clock.advance(10)
    gateway.settle()
    assert "impact" in waiting

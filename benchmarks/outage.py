"""A week of the simulated bridge with no link: how soon the alarm arrives, and the backlog.

python -m benchmarks.outage [--days 7]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import paho.mqtt.client as mqtt
import psutil

from benchmarks.harness import finish, report
from tests.service.rig import Agent, Relay, bridge, write_config
from tests.support import Mosquitto, Subscriber, free_port, wait_until


def bare_rate(port, room, messages):
    """The same payloads from memory through paho alone, which stores nothing."""
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
    client.connect("127.0.0.1", port)
    client.loop_start()
    wait_until(client.is_connected)
    room.messages.clear()
    began_s = time.monotonic()
    for each in messages:
        client.publish(each.topic, each.payload, qos=1)
    wait_until(lambda: len(room.messages) >= len(messages), 600)
    client.disconnect()
    client.loop_stop()
    return len(messages) / (room.messages[-1].timestamp - began_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=7)
    seconds = parser.parse_args().days * 86400
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(name, "allow_anonymous true\nmax_queued_messages 0") as broker,
        Subscriber(broker.port) as room,
    ):
        source = bridge(duration_s=seconds, story=[{"at_s": seconds / 2, "impact_g": 0.4}])
        with Agent(write_config(Path(name), port, source=source)) as agent:
            wait_until(
                lambda: "waiting for the broker" in agent.log.read_text() or time.sleep(1), 7200
            )
            time.sleep(2)
            backlog, process = agent.status()["backlog"], psutil.Process(agent.process.pid)
            cpu_s = -sum(process.cpu_times()[:2])
            with Relay(broker.port, port):
                back_s = time.monotonic()
                # Until it is waited for, a process that has exited still shows its CPU time.
                wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE, 600)
                cpu_s += sum(process.cpu_times()[:2])
                assert agent.process.wait() == 0
        wait_until(lambda: b'"online":false' in room.messages[-1].payload)
        arrived = list(room.messages)
        assert len({json.loads(each.payload).get("seq") for each in arrived} - {None}) == backlog
        alarm_s = next(each.timestamp for each in arrived if each.topic.endswith("alarm/impact"))
        rate = backlog / (arrived[-2].timestamp - arrived[0].timestamp)
        print(f"{backlog} messages waited")
        report(
            "link back to the current alarm, back-off included", alarm_s - back_s, "s", at_most=2
        )
        report("backlog to the subscriber", rate, "messages/s", at_least=2000)
        report("the agent's CPU time for each", 1e6 * cpu_s / backlog, "µs")
        with Relay(broker.port) as link:
            report(
                "against paho alone, from memory", rate / bare_rate(link.port, room, arrived), "x"
            )
    finish()


if __name__ == "__main__":
    main()

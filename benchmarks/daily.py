"""What a gateway with default settings sends and writes in a day, over TLS.

python -m benchmarks.daily [--hours 6]

The simulated bridge and every timer of the service run 30 times faster than real time. The
baseline is armed, since its state is most of what is saved every ten minutes.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil

import edge_agent
from benchmarks.harness import finish, report
from tests.service.rig import Agent, Relay, bridge, write_config
from tests.support import Mosquitto
from tests.uplink.certificates import make_certificates

_SPEED = 30
_BASELINE = Path(edge_agent.__file__).with_name("demo") / "bridge.json"
_HASTENED = f"""
from edge_agent.cli import main
from edge_agent.service import engine
from edge_agent.uplink import delivery
delivery.REPEAT_S /= {_SPEED}
engine.SAVE_EVERY_S /= {_SPEED}
main()
"""
_HEADER_BYTES = 2 * 52
"""IPv4 and TCP headers of a packet, and of an acknowledgement of its own."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=6)
    hours = parser.parse_args().hours
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_certificates(folder)
        tls = f"allow_anonymous true\ncertfile {name}/broker.crt\nkeyfile {name}/broker.key"
        with Mosquitto(folder, tls) as broker, Relay(broker.port) as link:
            mqtt = {"ca_file": "ca.crt", "keepalive_s": 30 // _SPEED}
            source = bridge(speed=_SPEED, seed=102)
            config = write_config(folder, link.port, source=source, baseline=_BASELINE, mqtt=mqtt)
            with Agent(config, [sys.executable, "-c", _HASTENED]) as agent:
                process = psutil.Process(agent.process.pid)

                def counts():
                    written = process.io_counters().write_bytes
                    return link.sent_bytes, link.received_bytes, link.packets, written

                time.sleep(10)
                before = counts()
                time.sleep(hours * 3600 / _SPEED)
                sent, received, packets, written = (
                    (late - early) * 24 / hours / 1e6
                    for early, late in zip(before, counts(), strict=True)
                )
                print(
                    f"{len(agent.history('summary'))} summaries, {link.connections} connection(s)"
                )
    assert written, "this file system does not count writes; set TMPDIR to a folder on a disk"
    report("sent at the socket", sent, "MB a day", at_most=5)
    report("both ways, with TCP/IP headers", sent + received + packets * _HEADER_BYTES, "MB a day")
    report("written to the disk", written, "MB a day", at_most=100)
    finish()


if __name__ == "__main__":
    main()

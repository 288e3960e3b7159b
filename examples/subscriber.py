"""Prints each gateway's condition and alarms. It needs only paho-mqtt.

python examples/subscriber.py [HOST [PORT]]
"""

import json
import sys
import time
from queue import Empty, SimpleQueue

import paho.mqtt.client as mqtt

TOPICS = [
    (f"{root}/+/+/{kind}", 1)
    for root in ("shm", "shm-sim")
    for kind in ("state", "status", "alarm/+")
]
newest = {}  # the highest seq, by topic and stream
shown = {}  # what was last printed, by gateway
stale_at = {}  # when each gateway's state runs out, on the monotonic clock


def show(gateway, condition):
    if shown.get(gateway) != condition:
        shown[gateway] = condition
        print(gateway, condition, flush=True)


def take(message):
    # An empty payload only clears a retained topic, or is a gateway's check of the broker.
    if not message.payload:
        return
    payload = json.loads(message.payload)
    gateway = "/".join(message.topic.split("/")[:3]) + " (simulated)" * payload["simulated"]
    if payload["kind"] == "status":
        if not payload["online"]:
            stale_at.pop(gateway, None)
            show(gateway, "offline")
        return
    # Messages may come twice or out of order. A state is repeated under the same seq.
    key = (message.topic, payload["stream"])
    ahead = payload["seq"] - newest.get(key, 0)
    if ahead < 0:
        return
    newest[key] = payload["seq"]
    if payload["kind"] == "alarm":
        if ahead:
            words = payload["type"], payload["event"], repr(payload["explanation"])
            print(gateway, "alarm", *words, flush=True)
    elif message.retain:
        # The broker's copy may be of any age.
        show(gateway, "damaged" if payload["condition"] == "damaged" else "unconfirmed")
    else:
        stale_at[gateway] = time.monotonic() + payload["valid_for_s"]
        show(gateway, payload["condition"])


def main(host="localhost", port="1883"):
    inbox = SimpleQueue()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    # For a remote broker, add client.tls_set() and client.username_pw_set(name, password).
    client.on_connect = lambda *_: client.subscribe(TOPICS)
    client.on_message = lambda _client, _data, message: inbox.put(message)
    client.connect_async(host, int(port))
    client.loop_start()
    while True:
        try:
            take(inbox.get(timeout=0.5))
        except Empty:
            pass
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            print("ignored a malformed message:", repr(error), file=sys.stderr)
        for gateway, deadline in list(stale_at.items()):
            if time.monotonic() > deadline:
                del stale_at[gateway]
                show(gateway, "stale")


if __name__ == "__main__":
    main(*sys.argv[1:])

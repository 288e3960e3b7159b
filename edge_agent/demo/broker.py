"""An MQTT broker inside the demo's own process."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edge_agent.errors import needs_extra

with needs_extra("demo", "the demo"):
    from amqtt.broker import Broker

_START_S = 30
_STOP_S = 2


async def _start(port: int) -> Broker:
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()
    return broker


@contextmanager
def embedded_broker() -> Iterator[int]:
    """Serves MQTT 3.1.1 on a free loopback port, which it gives."""
    # amqtt reports every client that leaves as a fault.
    for name in ("amqtt", "transitions", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="broker", daemon=True).start()
    broker = asyncio.run_coroutine_threadsafe(_start(port), loop).result(_START_S)
    try:
        yield port
    finally:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(_STOP_S)

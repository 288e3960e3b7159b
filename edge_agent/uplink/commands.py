"""Screens what arrives on the command topic, and cuts long replies into parts."""

import base64
import json
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from pydantic import ValidationError

from edge_agent.messages import Command, Reply, utc
from edge_agent.uplink.connection import Received

MAX_COMMAND_BYTES = 32_000
# 128 kB in Base64: an alarm that queues behind one part is not held up for long.
PART_BYTES = 96_000

_REMEMBERED = 1000
_READ_ONLY = ("snapshot", "evidence")


@dataclass(frozen=True)
class Rejected:
    """A command that is not carried out. Only one with an ``id`` gets an answer."""

    reason: str
    id: str | None = None


class CommandGate:
    """Lets each fresh, well-formed command through once."""

    def __init__(self) -> None:
        self.done = deque[str](maxlen=_REMEMBERED)
        """The ids of commands that change something, which must be remembered across restarts."""
        self._asked = deque[str](maxlen=_REMEMBERED)

    def admit(self, received: Received, time_s: float) -> Command | Rejected:
        if received.retained:
            return Rejected("it is retained; publish commands without the retain flag")
        if len(received.payload) > MAX_COMMAND_BYTES:
            return Rejected(f"it is over {MAX_COMMAND_BYTES:,} bytes")
        try:
            command = Command.model_validate_json(received.payload)
        except ValidationError as error:
            return Rejected(describe(error), _id_in(received.payload))
        if command.id in self.done or command.id in self._asked:
            return Rejected("its id has been used before")
        if command.expires.timestamp() < time_s:
            now = f"{utc(time_s):%Y-%m-%dT%H:%M:%SZ}"
            return Rejected(f"the command has expired; the gateway's clock says {now}", command.id)
        (self._asked if command.action in _READ_ONLY else self.done).append(command.id)
        return command


def describe(error: ValidationError) -> str:
    """What is wrong with a command, without quoting it."""
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
    return "not a valid command; " + "; ".join(each.removeprefix(": ") for each in problems)


def _id_in(payload: bytes) -> str | None:
    try:
        found = json.loads(payload)["id"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return found if isinstance(found, str) and found.isprintable() and len(found) <= 100 else None


def in_parts(reply: Reply, data: BinaryIO) -> Iterator[Reply]:
    """``reply`` once for each part of ``data``, which is read as needed and then closed."""
    with data:
        parts = max(1, math.ceil(data.seek(0, 2) / PART_BYTES))
        data.seek(0)
        for part in range(1, parts + 1):
            try:
                text = base64.b64encode(data.read(PART_BYTES)).decode()
            except OSError as error:
                detail = f"cannot read it: {error.strerror}"
                yield reply.model_copy(update={"ok": False, "detail": detail, "media_type": None})
                return
            yield reply.model_copy(update={"part": part, "parts": parts, "data": text})

"""Decides whether what came from the broker is a gateway's message."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from edge_agent.messages import AnyMessage, Durable, Message, Summary
from edge_agent.reports.wording import OWN_STREAM

MAX_BYTES = 128_000
MAX_LARGE_BYTES = 500_000
"""For a part of a reply, and for the shapes of up to 30 modes at 256 sensors."""
_LARGE = ("alarm", "baseline", "structure", "reply")
MAX_NAME = 100
MAX_SEQ = 2**62
_EARLIEST, _LATEST = datetime(1800, 1, 1, tzinfo=UTC), datetime(2500, 1, 1, tzinfo=UTC)
_MESSAGE: TypeAdapter[Message] = TypeAdapter(AnyMessage)


class RefusedError(Exception):
    """Why a message is ignored."""


def _bounded(text: str) -> None:
    if not abs(float(text)) < 1e39:
        raise RefusedError("it holds a number that is not finite")


def read_message(topic: str, payload: bytes, roots: Sequence[str]) -> tuple[str, Message]:
    """The topic's root, and the message."""
    large = any(level in _LARGE for level in topic.split("/")[-2:])
    if len(payload) > (MAX_LARGE_BYTES if large else MAX_BYTES):
        raise RefusedError(f"it is too large ({len(payload):,} bytes)")
    try:
        # Unless it is strict, pydantic takes the text "NaN" for a number.
        message = _MESSAGE.validate_json(payload, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        if "schema" in problem["loc"]:
            raise RefusedError("its schema is not 1; upgrade the console") from None
        field = ".".join(map(str, problem["loc"][1:])) or "payload"
        raise RefusedError(f"{field}: {problem['msg']}"[:200]) from None
    # Pydantic lets NaN and 1e999 through, and a state valid for ever would never go stale.
    json.loads(payload, parse_float=_bounded, parse_int=_bounded, parse_constant=_bounded)
    # A broker's ACL vouches for the topic alone, so the payload may not name another gateway.
    root = next((root for root in roots if message.topic(root) == topic), None)
    if root is None:
        raise RefusedError("its topic and its payload disagree")
    _check(message)
    return root, message


def _check(message: Message) -> None:
    if not all(0 < len(name) <= MAX_NAME for name in (message.site, message.gateway)):
        raise RefusedError(f"its site and gateway must have 1 to {MAX_NAME} characters")
    for value in vars(message).values():
        if isinstance(value, datetime) and not _EARLIEST < value < _LATEST:
            raise RefusedError(f"it names the year {value.year}")
    if isinstance(message, Durable) and not (
        0 < len(message.stream) <= MAX_NAME
        and message.stream != OWN_STREAM
        and 0 < message.seq < MAX_SEQ
        and message.id == f"{message.stream}:{message.seq}"
    ):
        raise RefusedError("its stream, seq and id do not fit together")
    if isinstance(message, Summary) and not 0 <= message.duration_s <= 86400:
        raise RefusedError("its duration_s is not between 0 and a day")

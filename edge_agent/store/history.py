"""The messages that a gateway has kept, for reports."""

import math
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from edge_agent.messages import AnyMessage, Message
from edge_agent.store.database import reading


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(AnyMessage)


def parse_message(payload: str | bytes) -> Message:
    return _adapter().validate_json(payload)


def read_payloads(
    state_dir: Path,
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    standing: bool = False,
) -> Iterator[tuple[str, str]]:
    """The subtopic and JSON of each message from ``since`` to ``until``, in ``seq`` order.

    ``state_dir`` is what ``store.folder.state_folder`` returns. With ``standing``, the retained
    messages that stood at ``since`` come too, and each open alarm's earlier events.
    """
    span = {
        "since": since.timestamp() if since else -math.inf,
        "until": until.timestamp() if until else math.inf,
        "standing": standing,
    }
    query = """
        WITH stood AS (
            SELECT max(seq) FROM messages
            WHERE time_s < :since AND subtopic IN (SELECT subtopic FROM current) GROUP BY subtopic
        ), open AS (
            SELECT json_extract(payload, '$.episode') FROM messages
            WHERE seq IN stood AND json_valid(payload) AND json_extract(payload, '$.active')
        )
        SELECT subtopic, payload FROM messages
        WHERE time_s BETWEEN :since AND :until OR :standing AND time_s < :since AND (
            seq IN stood OR subtopic GLOB 'alarm/*' AND json_valid(payload)
            AND json_extract(payload, '$.episode') IN open
        ) ORDER BY seq
    """
    with reading(state_dir) as database:
        yield from database.execute(query, span)

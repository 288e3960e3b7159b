"""Messages as lines of output."""

import json

from edge_agent.pipeline.messages import Alarm, Baseline, Message, State


def json_line(topic: str, payload: str) -> str:
    return f'{{"topic":{json.dumps(topic)},"payload":{payload}}}'


def text_line(message: Message) -> str | None:
    """What a person needs to see of a message; None for the routine ones."""
    match message:
        case State():
            failed = f" (failed: {', '.join(message.degraded)})" if message.degraded else ""
            text = f"state  {message.condition}: {message.reason}{failed}"
        case Alarm():
            what = f"{message.name} {message.event}, {message.severity}"
            text = f"ALARM  {what}: {message.explanation}"
        case Baseline():
            text = f"baseline of {len(message.modes)} modes: {message.note}"
        case _:
            return None
    shown = "".join(character if character.isprintable() else " " for character in text)
    return f"{message.time:%Y-%m-%d %H:%M:%S}  {shown}"

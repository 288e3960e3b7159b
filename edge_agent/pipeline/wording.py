"""Messages as lines of output."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from edge_agent.errors import printable
from edge_agent.messages import Alarm, Assessment, Baseline, Message, State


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
            if message.event == "updated" and message.unanswered_s >= 60:
                hours, minutes = divmod(round(message.unanswered_s / 60), 60)
                what += f", unanswered for {hours} h {minutes} min"
            text = f"ALARM  {what}: {message.explanation}"
        case Baseline():
            text = f"baseline of {len(message.modes)} modes: {message.note}"
        case _:
            return None
    return f"{message.time:%Y-%m-%d %H:%M:%S}  {printable(text)}"


def told(
    messages: Iterable[Message], say: Callable[[str], None], json_root: str | None
) -> Iterator[Message]:
    """Pass messages on, saying each as JSON under a topic root, or else as text with a tally."""
    windows: Counter[str] = Counter()
    condition, alarms = "unknown", 0
    for message in messages:
        if json_root:
            say(json_line(message.topic(json_root), message.model_dump_json()))
        elif line := text_line(message):
            say(line)
        if isinstance(message, Assessment):
            windows[message.condition] += 1
        elif isinstance(message, State):
            condition = message.condition
        elif isinstance(message, Alarm):
            alarms += message.event == "raised"
        yield message
    if not json_root:
        judged = ", ".join(f"{count} {name}" for name, count in windows.most_common())
        tally = f" Windows: {judged}." if judged else ""
        say(f"Final state: {condition}. Alarms raised: {alarms}.{tally}")

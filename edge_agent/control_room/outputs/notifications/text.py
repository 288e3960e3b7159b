"""What a notification says: which bridge, what, since when and what to do."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from edge_agent.control_room.view import CONSOLE
from edge_agent.errors import printable
from edge_agent.messages import SEVERITIES, Alarm, Severity
from edge_agent.reports.wording import alarm_title, moment, sentence

_WHAT_TO_DO = {
    "sensor": "Acknowledge the alarm, and have the sensor and its cable checked.",
    "system": "Acknowledge the alarm, and have the gateway checked.",
    "limit": "Acknowledge the alarm, check the reading, and decide whether to inspect the bridge.",
}
_INSPECT = "Acknowledge the alarm, have the bridge inspected, and only then reset it."


class Text(NamedTuple):
    title: str
    body: str
    severity: Severity | None


class Call(NamedTuple):
    """One alarm that one route is to be told of."""

    chain: str
    round: int
    key: str
    """The gateway's."""
    alarm: Alarm
    steps: tuple[int, ...]
    worse: bool
    """It was called before, and the finding has grown since."""
    ended: bool


def compose(calls: Sequence[Call], console_url: str, room: int) -> Text:
    """One alarm in full. Of several, the first in full and then as many as ``room`` holds."""
    first = calls[0]
    title, body = _headline(first), _account(first, console_url, room // 4)
    if len(calls) > 1:
        counts = Counter(call.alarm.severity for call in calls)
        tally = ", ".join(f"{counts[each]} {each}" for each in SEVERITIES[::-1] if counts[each])
        title = f"{len(calls)} alarms ({tally}). The worst: {title}"
        body += "\n\nThe others, worst first:"
        closing = f"All unacknowledged: {console_url}?show=unacknowledged"
        for index, call in enumerate(calls[1:], 1):
            line = f"\n{_headline(call)}, since {moment(call.alarm.since)} UTC"
            if len(title) + len(body) + len(line) + len(closing) + 20 > room:
                body += f"\nand {len(calls) - index} more."
                break
            body += line
        body += f"\n{closing}"
    return Text(title, body, first.alarm.severity)


def _headline(call: Call) -> str:
    alarm = call.alarm
    place = "the console" if call.key == CONSOLE else f"{alarm.site} / {alarm.gateway}"
    return printable(
        f"{'SIMULATED ' * alarm.simulated}{alarm_title(alarm)[:150]} at {place} "
        f"({'now ' * call.worse}{alarm.severity}{', since cleared' * call.ended})"
    )


def _account(call: Call, console_url: str, most: int) -> str:
    alarm = call.alarm
    response = alarm.response or _WHAT_TO_DO.get(alarm.type, _INSPECT)
    query = {"gateway": call.key, "stream": alarm.stream, "episode": alarm.episode}
    lines = [
        sentence(_short(alarm.explanation, most)),
        f"Bridge: {alarm.site}, gateway {alarm.gateway}" if call.key != CONSOLE else "",
        f"Where: {_short(alarm.location, most)}" if alarm.location else "",
        f"Since: {moment(alarm.since)} UTC",
        f"What to do: {_short(response, most)}",
        f"{console_url}alarm?{urlencode(query, safe='/')}",
    ]
    return "\n".join(printable(line) for line in lines if line)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else textwrap.shorten(text, most, placeholder="...")

"""Alarm messages gathered into episodes, each from its raising to its end."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edge_agent.messages import Alarm, Condition


class AlarmEpisode(NamedTuple):
    """One alarm's messages, in order."""

    events: list[Alarm]
    end_s: float
    """When it was cleared or reset, or another took its place. Infinite while it is open."""

    @property
    def last(self) -> Alarm:
        return self.events[-1]

    @property
    def start_s(self) -> float:
        return self.last.since.timestamp()

    @property
    def open(self) -> bool:
        return math.isinf(self.end_s)

    def until(self, time_s: float) -> "AlarmEpisode | None":
        """As it stood then; None if it had not been raised."""
        events = [event for event in self.events if event.time.timestamp() <= time_s]
        return (
            AlarmEpisode(events, self.end_s if self.end_s <= time_s else math.inf)
            if events
            else None
        )


def episodes(alarms: Sequence[Alarm], held: Iterable[Alarm] | None = None) -> list[AlarmEpisode]:
    """Oldest first. ``held``, where it is known, has the alarms that are open now.

    A gateway that takes a new stream issues its open alarms again, in the same episodes.
    """
    streams = {name: at for at, name in enumerate(dict.fromkeys(each.stream for each in alarms))}
    grouped = defaultdict(list)
    for alarm in sorted(alarms, key=lambda each: (streams[each.stream], each.seq)):
        grouped[alarm.name, alarm.episode].append(alarm)
    still_open = None if held is None else {(each.name, each.episode) for each in held}
    found, following = [], dict[str, Alarm]()
    for (name, episode), events in reversed(grouped.items()):
        # An alarm that has cleared may still be acknowledged, which is not its end.
        ending = next((each for each in events if not each.active), None)
        if ending is None and not events[-1].latches:
            ending = following.get(name)
        if still_open is not None:
            ending = None if (name, episode) in still_open else ending or events[-1]
        found.append(AlarmEpisode(events, ending.time.timestamp() if ending else math.inf))
        following[name] = events[0]
    found.reverse()
    return sorted(found, key=lambda each: each.start_s)


def overruling(condition: Condition, alarms: Iterable[Alarm]) -> tuple[Condition, Alarm] | None:
    """A worse condition than a gateway's own, and the one of the open ``alarms`` that calls for it.

    An alarm may arrive before its state, or the gateway may have forgotten it.
    """
    latched = [alarm for alarm in alarms if alarm.latches]
    damage = [alarm for alarm in latched if alarm.type in ("damage", "anomaly")]
    if damage and condition != "damaged":
        return "damaged", damage[0]
    return ("unknown", latched[0]) if latched and condition in ("healthy", "learning") else None

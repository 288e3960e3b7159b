"""The period that a page asks for, and a gateway's record of it from the console's history."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.gateway import Gateway
from edge_agent.errors import UserError
from edge_agent.messages import Alarm, Durable, utc
from edge_agent.reports.coverage import PENDING_S, Stretch
from edge_agent.reports.episodes import episodes
from edge_agent.reports.period import read_time
from edge_agent.reports.record import GatewayRecord
from edge_agent.reports.trends import Bucket, Trend

PERIODS_S = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 31 * 86400}
PERIODS_S |= {"year": 366 * 86400, "all": 100 * 366 * 86400}
_POINTS = 725
"""A day in steps of two minutes, or a year in days: about one point to a pixel."""
_EARLIEST_S = utc(0).replace(year=1800).timestamp()


class PagePeriod(NamedTuple):
    """One of ``PERIODS_S`` up to now, or any ``since`` and ``until``."""

    name: str | None
    stretch_s: Stretch
    ended: bool
    """It stops before the gateway's latest word."""


def period_of(fleet: Fleet, gateway: Gateway, query: Mapping[str, str]) -> PagePeriod:
    """Hold the fleet's lock."""
    summary, now_s = gateway.stream.summary, fleet.clock.time()
    latest_s = summary.time.timestamp() if summary else gateway.stream.latest_s or now_s
    # A live gateway's silence since its last summary is a gap too. Replays keep their own time.
    if not gateway.simulated and now_s - latest_s > PENDING_S:
        latest_s = now_s // 60 * 60
    since_s, until_s = (
        read_time(key, query[key], utc(now_s)).timestamp() if query.get(key) else None
        for key in ("since", "until")
    )
    ended = until_s is not None and until_s < latest_s
    end_s = latest_s if until_s is None else min(until_s, latest_s)
    name = query.get("period") if query.get("period") in PERIODS_S else "month"
    # The time before the first summary is no outage, but any later silence is.
    first_s = fleet.history.first_s(gateway.key) or end_s
    start_s = (
        max(end_s - PERIODS_S[name or ""], min(first_s, end_s)) if since_s is None else since_s
    )
    if not _EARLIEST_S < start_s <= end_s:
        raise UserError("Choose a period that begins before it ends, and before the latest data.")
    return PagePeriod(name if since_s is until_s is None else None, (start_s, end_s), ended)


def stored_buckets(fleet: Fleet, gateway: Gateway, period: PagePeriod) -> Iterator[Bucket]:
    """As fine as the history has them. It takes the fleet's lock."""
    with fleet.lock:
        return fleet.history.buckets(gateway.key, *period.stretch_s)


def record_of(
    fleet: Fleet, gateway: Gateway, period: PagePeriod, *, whole: bool = False
) -> GatewayRecord:
    """What the charts need, or with ``whole`` all that a report does. It takes the fleet's lock."""
    history, key, start_s = fleet.history, gateway.key, period.stretch_s[0]
    # An alarm may be later than the last summary.
    until_s = period.stretch_s[1] if period.ended else math.inf
    kinds = ("baseline", "structure", "state", "change") if whole else ("baseline",)
    with fleet.lock:
        stream, held = gateway.stream, gateway.open_alarms()
        most = math.inf if whole else 4 * _POINTS
        buckets = history.buckets(key, *period.stretch_s, most=most)
        stored = [history.during(key, kind, (start_s, until_s)) for kind in kinds]
        told = history.alarms(key, (start_s, until_s), [alarm.episode for alarm in held])
        held_now = (stream.baseline, stream.structure, None if period.ended else stream.state)
    events = [each for each in chain(*stored) if isinstance(each, Durable)]
    # The days of learning come before their baseline, and are drawn against it.
    newest = [
        each
        for each in held_now
        if each and not (period.ended and any(event.kind == each.kind for event in events))
    ]
    # The newest go last even if the gateway's clock has stepped back.
    events = [*(each for each in events if each not in newest), *newest]
    alarms = [each for each in told if isinstance(each, Alarm)]
    every = episodes([*alarms, *(each for each in held if each not in alarms)], held)
    return GatewayRecord(
        gateway.site,
        gateway.name,
        gateway.simulated,
        period.stretch_s,
        Trend(buckets, _POINTS),
        [cut for each in every if each.end_s >= start_s and (cut := each.until(until_s))],
        events,
    )

"""What each page shows, gathered from the fleet. The caller holds the fleet's lock."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from edge_agent.control_room.console.bridges import (
    BridgeRow,
    baseline_words,
    bridge_of,
    chip,
    neighbours,
    url,
)
from edge_agent.control_room.console.fleet_table import Row
from edge_agent.control_room.console.periods import PERIODS_S
from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.gateway import WORST_FIRST, Gateway
from edge_agent.control_room.view import AlarmRecord, GatewayView
from edge_agent.messages import Alarm, Change, State
from edge_agent.reports import tables
from edge_agent.reports.document import FactList, TextTable
from edge_agent.reports.drawing import Drawing, Health, Instruments, drawing
from edge_agent.reports.episodes import episodes
from edge_agent.reports.trends import Bucket
from edge_agent.reports.wording import NOTHING, OWN_STREAM, alarm_headline, moment, span

Context = dict[str, Any]
_GROUPS = ("damaged", "changed", *WORST_FIRST[1:], "simulated")
_SHELVES_S = (3600, 8 * 3600, 86400, 7 * 86400)
_RECENT = 15
_SHAPES = 3
_OTHER_SOURCES_S = 180
"""Each source sends its own summaries, so the newest alone would lack the others' channels."""


def frame(fleet: Fleet, views: Iterable[GatewayView]) -> Context:
    """What stands around every page."""
    return {
        "calling": sum(view.unanswered for view in views if view.alarms),
        "outage": fleet.outage,
        "troubles": list(fleet.troubles.values()),
        "refused": fleet.refused,
        "last_refusal": fleet.last_refusal,
    }


def fleet_view(fleet: Fleet, rows: Sequence[Row], show: str, search: str) -> Context:
    counts = Counter(row.bridge.group for row in rows)
    wanted = search.casefold().strip()
    # A mistyped filter must not pass for a fleet with nothing to show.
    show = show if show in (*_GROUPS, "unacknowledged") else ""

    def is_calling(bridge: BridgeRow) -> bool:
        return any(each.calling for each in bridge.chips)

    def is_wanted(bridge: BridgeRow) -> bool:
        names = (f"{bridge.site} / {part.name} {bridge.site}/{part.name}" for part in bridge.parts)
        return any(wanted in name.casefold() for name in names)

    listed = [
        html
        for bridge, _, html in rows
        if (show in ("", bridge.group) or (show == "unacknowledged" and is_calling(bridge)))
        and (not wanted or is_wanted(bridge))
    ]
    return {
        "total": len(rows),
        "listed": len(listed),
        "unanswered": sum(is_calling(row.bridge) for row in rows),
        "counts": {name: counts[name] for name in _GROUPS if counts[name] or name == show},
        "own": [(chip(fleet.console, alarm), alarm) for alarm in fleet.console.open_alarms()],
        "rows": Markup("".join(listed)),
        "show": show,
        "search": search,
    }


def bridge_view(fleet: Fleet, gateway: Gateway) -> Context:
    stream, key, gateways = gateway.stream, gateway.key, neighbours(fleet, gateway)
    events = {kind: fleet.history.events(key, kind, _RECENT) for kind in ("state", "change")}
    alarms = [
        (chip(each, alarm, named=len(gateways) > 1), alarm)
        for each in gateways
        for alarm in each.open_alarms()
    ]
    recent = [each for each in fleet.history.events(key, "alarm", 200) if isinstance(each, Alarm)]
    ended = [each for each in episodes(recent[::-1], gateway.open_alarms()) if not each.open]
    probabilities = stream.summary.probabilities if stream.summary else {}
    return {
        "gateway": gateway,
        "url": url("bridge", key),
        "bridge": bridge_of(fleet, gateways),
        "alarms": [
            (each, alarm, alarm_headline(alarm), tables.alarm_lead(alarm))
            for each, alarm in sorted(alarms, key=lambda pair: pair[0].rank())
        ],
        "drawing": _drawing(fleet, gateway),
        "past": [
            (chip(gateway, each.last, over=True), each.last.label, tables.lasted(each))
            for each in ended[::-1][:_RECENT]
        ],
        "periods": PERIODS_S,
        "summary": stream.summary,
        "probabilities": sorted(probabilities.items(), key=lambda item: -item[1])[:8],
        "modal": stream.modal,
        "modes": tables.mode_table(stream.modal.modes[:20] if stream.modal else []),
        "sensors": _sensors(fleet, gateway),
        "places": tables.sensor_table(stream.structure) if stream.structure else None,
        "health": _health(gateway),
        "states": tables.state_table(e for e in events["state"] if isinstance(e, State)),
        "changes": tables.change_table(e for e in events["change"] if isinstance(e, Change)),
    }


def _faults(gateway: Gateway) -> dict[str, str]:
    state, alarms = gateway.stream.state, gateway.open_alarms()
    faults = dict.fromkeys(state.degraded if state else [], "fault")
    return faults | {
        a.channel: a.label or "fault" for a in alarms if a.type == "sensor" and a.channel
    }


def _latest_levels(fleet: Fleet, gateway: Gateway) -> dict[str, tables.ChannelLevels | None]:
    """None for a channel whose summary came without a value."""
    if (summary := gateway.stream.summary) is None:
        return {}
    end_s, levels = summary.time.timestamp(), dict[str, tables.ChannelLevels | None]()
    for bucket in fleet.history.buckets(gateway.key, end_s - _OTHER_SOURCES_S, end_s):
        levels |= tables.channel_levels([bucket])
    unread = dict.fromkeys([*summary.rms, *summary.temperatures_c])
    return levels | unread | tables.channel_levels([Bucket.of(summary)])


def _sensors(fleet: Fleet, gateway: Gateway) -> TextTable:
    faults, levels, rows = _faults(gateway), _latest_levels(fleet, gateway), []
    link = fleet.condition(gateway).link
    usual = "no fault reported" if link == "live" else f"not known ({link})"
    placed = gateway.stream.structure.sensors if gateway.stream.structure and levels else {}
    for name in list(dict.fromkeys([*faults, *levels, *placed]))[:500]:
        level = levels.get(name)
        health = usual if level else "no reading"
        health = f"FAULT: {faults[name]}" if name in faults else health
        # A summary holds one reading of a thermometer, which need not be the minute's highest.
        highest = level.highest if level and level.quantity != "temperature" else NOTHING
        rows.append((name, health, level.mean if level else NOTHING, highest))
    return TextTable(("Sensor", "Health", "Reading", "Highest"), rows, "No summary has come yet.")


def _drawing(fleet: Fleet, gateway: Gateway, shown: Alarm | None = None) -> Drawing | None:
    """The whole bridge with this gateway's shapes, and the open alarms or the one ``shown``."""
    parts = []
    for each in sorted(neighbours(fleet, gateway), key=lambda other: other is not gateway):
        live = fleet.condition(each).link == "live"
        levels = _latest_levels(fleet, each) if live and each.stream.structure else {}
        health: dict[str, Health] = {name: "sound" for name, level in levels.items() if level}
        health |= dict.fromkeys(_faults(each), "faulty")
        alarms = each.open_alarms() if shown is None else [shown] * (each is gateway)
        parts.append(Instruments(each.stream.structure, health, alarms))
    return drawing(parts, None if shown else gateway.stream.baseline, _SHAPES)


def _health(gateway: Gateway) -> FactList:
    facts = [("Topic", gateway.key)]
    if gateway.heard_s is not None:
        facts.append(("Last heard (UTC)", moment(gateway.heard_s)))
    if status := gateway.status:
        losses = ", ".join(f"{cause} {count:,}" for cause, count in status.losses.items() if count)
        losses = losses.replace("_", " ")
        facts += [("Version", status.version), ("Model", status.model or "none")]
        facts += [("Baseline", baseline_words(gateway) or "none")]
        facts += [("Accelerator", status.accelerator)] if status.accelerator else []
        if status.online:
            age = NOTHING if status.data_age_s is None else span(status.data_age_s)
            facts += [("Clock", status.clock), ("Data age", age)]
            facts += [("Backlog", f"{status.backlog:,}"), ("Losses", losses or "none")]
    if lacking := gateway.lacking():
        facts.append(("Messages still to come", f"{lacking:,}"))
    return FactList(facts)


def provenance(gateway: Gateway) -> str:
    """A gateway as the source of a report."""
    status, lacking = gateway.status, gateway.lacking()
    said = f"The console's history of {gateway.key}"
    said += f", which now runs edge-agent {status.version}" if status else ""
    said += f" with the model {status.model}" if status and status.model else ""
    return f"{said}." + f" {lacking:,} of its messages have not arrived." * bool(lacking)


def _shelves_s(gateway: Gateway, alarm: Alarm) -> Sequence[float]:
    """The usual lengths, up to the longest that the gateway allows."""
    longest_s = gateway.status.max_shelve_s if gateway.status and gateway.knows(alarm) else None
    if longest_s is None or longest_s <= 0:
        return _SHELVES_S
    return list(dict.fromkeys(min(length_s, longest_s) for length_s in _SHELVES_S))


def _following(fleet: Fleet, gateway: Gateway, alarm: Alarm) -> Alarm | None:
    """The next alarm of the same kind. Each strike has a name of its own."""
    later = (
        each
        for each in (*gateway.open_alarms(), *fleet.history.events(gateway.key, "alarm", 500))
        if isinstance(each, Alarm) and each.episode != alarm.episode and each.since >= alarm.since
        if each.name == alarm.name or each.type == alarm.type == "impact"
    )
    return min(later, key=lambda each: each.since, default=None)


def alarm_view(fleet: Fleet, gateway: Gateway, episode: AlarmRecord) -> Context:
    alarm, own = episode.alarm, gateway is fleet.console
    now_s = gateway.stream.latest_s or 0 if gateway.simulated else fleet.clock.time()
    attempts = [
        (
            each.time_s,
            "notified" if each.delivered else "not delivered",
            f"{each.route}: {each.detail}",
        )
        for each in episode.attempts
    ]
    deeds = [each.event for each in episode.events if each.event != "updated"]
    following = None if episode.open else _following(fleet, gateway, alarm)
    # The windows that raised an anomaly lie between its onset and its raising.
    raised_s = alarm.since.timestamp()
    lead_s = max(6 * 3600, 3 * (raised_s - (alarm.onset or alarm.since).timestamp()))
    first_s = min(raised_s - 60, fleet.history.first_s(gateway.key) or raised_s)
    charted = {"since": moment(max(raised_s - lead_s, first_s))}
    if not episode.open:
        charted["until"] = moment(alarm.time.timestamp() + lead_s)
    return {
        "gateway": gateway,
        "url": url("bridge", gateway.key),
        "bridge": None if own else bridge_of(fleet, neighbours(fleet, gateway)),
        "alarm": alarm,
        "chip": chip(gateway, alarm, over=not episode.open),
        "over": not episode.open,
        "forgotten": alarm.stream != OWN_STREAM and not gateway.knows(alarm),
        "has_evidence": alarm.type != "system" and alarm.stream == gateway.current,
        "headline": alarm_headline(alarm),
        "lead": tables.alarm_lead(alarm),
        "facts": tables.alarm_facts(alarm, now_s if episode.open else 0),
        "modes": tables.alarm_modes(alarm),
        "drawing": None if alarm.type == "system" else _drawing(fleet, gateway, alarm),
        "periods": PERIODS_S,
        "charted": None if own else charted,
        "audit": tables.audit_table(episode.events, attempts),
        "deeds": deeds,
        "shelves": [(length_s, span(length_s)) for length_s in _shelves_s(gateway, alarm)],
        "following": following
        and (url("alarm", gateway.key, following.stream, following.episode), following),
    }

"""The tables that the console and the report share."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from edge_agent.messages import Alarm, Change, ModeReading, State, Structure
from edge_agent.reports.columns import SLOW_GROUPS
from edge_agent.reports.document import FactList, TextTable
from edge_agent.reports.episodes import AlarmEpisode
from edge_agent.reports.trends import Bucket, merged, names
from edge_agent.reports.wording import (
    NOTHING,
    capitalised,
    handling,
    is_modal,
    moment,
    number,
    percent,
    shift,
    span,
    trend,
)
from edge_agent.structure import CANNOT_TELL


def trimmed(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> TextTable:
    """Without the columns that no row fills."""
    used = [at for at in range(len(columns)) if any(row[at] not in ("", NOTHING) for row in rows)]
    return TextTable([columns[at] for at in used], [[row[at] for at in used] for row in rows])


def _known(facts: Sequence[tuple[str, str]]) -> FactList:
    return FactList([fact for fact in facts if fact[1] != NOTHING])


def alarm_lead(alarm: Alarm) -> FactList:
    """Where, how much, since when and which way; only what the gateway has said."""
    place = alarm.location or (CANNOT_TELL if is_modal(alarm) else NOTHING)
    onset = f"About {moment(alarm.onset)[:-3]}" if alarm.onset else NOTHING
    return _known(
        [
            ("Where", capitalised(place)),
            ("Change in frequency" if is_modal(alarm) else "Change", shift(alarm.change)),
            ("Fault" if alarm.type == "sensor" else "Class", alarm.label or NOTHING),
            ("Began (UTC)", onset),
            ("Trend", trend(alarm)),
        ]
    )


def alarm_facts(alarm: Alarm, now_s: float) -> FactList:
    """How sure, and how it has been handled by ``now_s``."""
    standing, waited_s = handling(alarm), alarm.unanswered_s
    if standing == "unacknowledged":
        waited_s += max(0, now_s - alarm.time.timestamp())
    # Whole minutes, so that a page does not change with every second.
    waited = span(waited_s // 60 * 60) if waited_s >= 60 else "Under a minute"
    return _known(
        [
            ("Severity", alarm.severity.capitalize()),
            ("Confidence", percent(alarm.confidence)),
            ("Temperature", number(alarm.temperature_c, ".1f", "°C")),
            ("Unanswered for", waited if waited_s or standing == "unacknowledged" else NOTHING),
        ]
    )


def mode_table(modes: Iterable[ModeReading], expected: str = "Expected") -> TextTable:
    rows = [
        (
            NOTHING if mode.track is None else mode.track + 1,
            number(mode.frequency_hz, "#.4g", "Hz"),
            number(mode.expected_hz, "#.4g", "Hz"),
            shift(mode.frequency_hz / mode.expected_hz - 1 if mode.expected_hz else None),
            percent(mode.damping_ratio),
        )
        for mode in modes
    ]
    return trimmed(("Mode", "Observed", expected, "Difference", "Damping"), rows)


def alarm_modes(alarm: Alarm) -> TextTable:
    return mode_table(alarm.modes, "Before" if alarm.type == "impact" else "Expected")


def _finding(event: Alarm) -> tuple[object, ...]:
    """What an alarm says apart from its figures."""
    return event.label, event.location, event.passed, event.severity


def _happened(event: Alarm) -> str:
    if event.event == "shelved" and event.shelved_until:
        length_s = (event.shelved_until - event.time).total_seconds()
        return f"shelved for {span(length_s)}, until {moment(event.shelved_until)}"
    return event.event


def _worth_a_row(events: Sequence[Alarm]) -> list[Alarm]:
    """Without reminders. Of a run of updates that only refine the explanation, the last stays."""
    kept, refining = [events[0]], False
    for before, event in pairwise(events):
        if event.event != "updated" or _finding(event) != _finding(before):
            kept.append(event)
            refining = False
        elif event.explanation != before.explanation:
            if refining:
                kept.pop()
            kept.append(event)
            refining = True
    return kept


def audit_table(
    events: Sequence[Alarm], remarks: Iterable[tuple[float, str, str]] = ()
) -> TextTable:
    """An episode's events, with ``remarks`` of (time, event, note) among them.

    The gateway's explanation is given where it changes.
    """
    shown = _worth_a_row(events)
    rows, later = [], sorted(remarks)
    explained = shown[0].explanation if len({each.explanation for each in shown}) == 1 else None
    for event in [*shown, None]:
        while later and (event is None or later[0][0] < event.time.timestamp()):
            time_s, happened, note = later.pop(0)
            rows.append((moment(time_s), happened, "", "", note))
        if event:
            note = event.note or ("" if event.explanation == explained else event.explanation)
            explained = event.explanation
            rows.append(
                (moment(event.time), _happened(event), event.severity, event.by or "", note)
            )
    return trimmed(("Time (UTC)", "Event", "Severity", "By", "Note"), rows)


def lasted(episode: AlarmEpisode) -> str:
    if episode.open:
        return f"since {moment(episode.start_s)}"
    length = span(max(0, episode.end_s - episode.start_s))
    return f"{moment(episode.start_s)} to {moment(episode.end_s)} ({length})"


def sensor_table(structure: Structure) -> TextTable:
    rows = [
        (
            name,
            number(place.x_m, "g", "m"),
            number(place.y_m, "g", "m"),
            place.direction,
            *(text or NOTHING for text in (place.zone, place.serial, place.calibrated)),
        )
        for name, place in structure.sensors.items()
    ]
    return trimmed(("Sensor", "Along", "Across", "Direction", "Zone", "Serial", "Calibrated"), rows)


class ChannelLevels(NamedTuple):
    """One channel over some time, as text."""

    quantity: str
    mean: str
    lowest: str = NOTHING
    highest: str = NOTHING


def channel_levels(buckets: Sequence[Bucket]) -> dict[str, ChannelLevels]:
    """Every channel that has a value in ``buckets``."""
    if not buckets:
        return {}
    whole, levels = merged(buckets), {}

    def level(key: str, form: str, unit: str = "") -> str:
        count, total = whole.sums.get(key, (0, 0))
        return number(total / count if count else None, form, unit)

    for name in names([whole], "rms"):
        mean, peak = level(f"rms:{name}", ".3g", "RMS"), level(f"peak:{name}", ".3g", "peak")
        levels[name] = ChannelLevels("vibration", mean, highest=peak)
    for name in names([whole], "temperatures_c"):
        keys = f"temperatures_c:{name}", f"coldest:{name}", f"warmest:{name}"
        levels[name] = ChannelLevels("temperature", *(level(key, ".1f", "°C") for key in keys))
    for label, (name, quantity, unit) in whole.slow.items():
        keys_of = (f"{group}:{label}" for group in SLOW_GROUPS)
        levels[name] = ChannelLevels(quantity, *(level(key, ".5g", unit) for key in keys_of))
    return levels


def state_table(states: Iterable[State]) -> TextTable:
    rows = [(moment(state.time), state.condition, state.reason) for state in states]
    return trimmed(("Time (UTC)", "Condition", "Reason"), rows)


def change_table(changes: Iterable[Change]) -> TextTable:
    rows = [
        (
            moment(change.time),
            change.what,
            change.detail,
            change.by or "",
            ", ".join(f"{name} {digest[:12]}" for name, digest in change.hashes.items()),
        )
        for change in changes
    ]
    return trimmed(("Time (UTC)", "Change", "Detail", "By", "SHA-256 begins"), rows)

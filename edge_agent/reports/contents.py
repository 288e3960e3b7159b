"""What a report says, in the order that a client reads it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edge_agent.messages import Alarm, Baseline, Change, Condition, State, Structure, Waveform
from edge_agent.reports import tables, wording
from edge_agent.reports.coverage import PENDING_S, WORST_FIRST, total_s
from edge_agent.reports.document import (
    Comment,
    Element,
    FactList,
    Heading,
    Paragraph,
    SignOff,
    TextTable,
    render_document,
)
from edge_agent.reports.drawing import Health, Instruments, drawing
from edge_agent.reports.episodes import AlarmEpisode, overruling
from edge_agent.reports.plots import history_charts
from edge_agent.reports.record import GatewayRecord
from edge_agent.reports.trends import MAX_MODES
from edge_agent.reports.waveforms import waveform_charts
from edge_agent.reports.wording import NOTHING, moment, number, percent, sentence, span

MAX_ROWS = 200
"""Of each table. The CSV has every row."""
_ALARM_SHAPES = 4


@dataclass(frozen=True)
class Cover:
    """What a report says beside its records."""

    made_from: Sequence[str]
    rows_in: str
    """Where every row can be found."""
    problems: Sequence[str] = ()
    comment: str = ""
    waveform: Waveform | None = None
    """The signal, for a report on an alarm's evidence."""


def render_report(records: Sequence[GatewayRecord], cover: Cover) -> bytes:
    """One bridge's report, from the records of its gateways, as a whole HTML file."""
    names = (records[0].site, records[0].gateway) if len(records) == 1 else (records[0].site,)
    start_s = min(record.period_s[0] for record in records)
    end_s = max(record.period_s[1] for record in records)
    return render_document(
        f"Monitoring report: {' / '.join(dict.fromkeys(names))}",
        f"{moment(start_s)} to {moment(end_s)} UTC",
        _elements(records, cover),
    )


def _elements(records: Sequence[GatewayRecord], cover: Cover) -> Iterator[Element]:
    if any(record.simulated for record in records):
        yield Paragraph(
            "Simulated or replayed data. This is not a record of live monitoring.", True
        )
    if cover.problems:
        # A file that was left out at either end makes no gap, so nothing else would show it.
        yield Paragraph(
            "Some of the data could not be used, and the figures below leave it out.", True
        )
        yield from _latest(TextTable(("Problem",), [(problem,) for problem in cover.problems]))
    yield from _findings(records)
    yield Heading("Engineer's comment")
    yield Comment(cover.comment)
    for record in records:
        prefix = f"{record.gateway}: " if len(records) > 1 else ""
        for element in _gateway(record, cover):
            if isinstance(element, Heading) and not element.minor:
                yield Heading(prefix + element.text)
            else:
                yield element
    yield Heading("What this report was made from")
    yield from _latest(TextTable(("Data",), [(each,) for each in cover.made_from], "Its messages."))
    if judged_with := [row for record in records for row in _judged_with(record)]:
        yield TextTable(("Gateway", "Judged with", "Which"), judged_with)
    yield Heading("Review")
    yield Paragraph(
        "This report supports inspection. It does not certify the bridge: vibration monitoring "
        f"misses some kinds of damage, and sees nothing during a gap. {cover.rows_in}"
    )
    yield SignOff(("Prepared by", "Reviewed by"))


def _is_evidence(record: GatewayRecord) -> bool:
    """Evidence is a few windows that were judged again, so availability means nothing."""
    return record.simulated and not record.trend.buckets and bool(record.judged or record.episodes)


def _standing(record: GatewayRecord) -> list[Alarm]:
    return [episode.last for episode in record.episodes if episode.open]


def _silence(record: GatewayRecord) -> str | None:
    """That the data stopped before the period's end, for longer than a state holds."""
    if _is_evidence(record):
        return None
    if not record.trend.buckets:
        return "No data in the period."
    state, gaps, end_s = record.latest(State), record.stretches[None], record.period_s[1]
    silent_s = total_s(gap for gap in gaps[-1:] if gap[1] > end_s - 0.01)
    overdue = silent_s > (state.valid_for_s if state else PENDING_S) + 60
    return f"No data for the last {span(silent_s)} of the period." if overdue else None


def _condition(record: GatewayRecord) -> tuple[Condition, str]:
    """At the end, as the console has it: open alarms and silence outrank the last state."""
    state = record.latest(State)
    condition: Condition = state.condition if state else "unknown"
    reason = state.reason if state else "The gateway gave no state."
    if worse := overruling(condition, _standing(record)):
        condition, reason = worse[0], worse[1].explanation
    if condition == "healthy" and _is_evidence(record):
        return "unknown", "No data in the period."
    if (silence := _silence(record)) is None:
        return condition, reason
    if condition in ("healthy", "learning"):
        return "unknown", silence
    return condition, f"{sentence(reason)} {silence}"


def _availability(record: GatewayRecord) -> float:
    start_s, end_s = record.period_s
    if not record.trend.buckets or end_s <= start_s:
        return 0
    return 1 - total_s(record.stretches[None]) / (end_s - start_s)


def _findings(records: Sequence[GatewayRecord]) -> Iterator[Element]:
    """A bridge is as bad as its worst part."""
    worst = min(records, key=lambda record: WORST_FIRST.index(_condition(record)[0]))
    condition, reason = _condition(worst)
    if len(records) > 1 and condition != "healthy":
        reason = f"Gateway {worst.gateway}: {reason}"
    episodes = [episode for record in records for episode in record.episodes]
    standing = [alarm for record in records for alarm in _standing(record)]
    facts = [("Condition at the end", wording.condition_name(condition, standing))]
    if not all(map(_is_evidence, records)):
        name = "Data availability" if len(records) == 1 else "Lowest data availability"
        facts.append((name, percent(min(map(_availability, records)))))
    yield FactList([*facts, ("Alarms", str(len(episodes))), ("Still open", str(len(standing)))])
    yield Paragraph(sentence(reason))
    for alarm in standing:
        if alarm.latches and alarm.response:
            yield Paragraph(f"{wording.alarm_title(alarm)}. What to do: {alarm.response}", True)
    if layout := drawing([_instruments(record) for record in records], None, most_shapes=0):
        yield layout


def _instruments(record: GatewayRecord, shown: AlarmEpisode | None = None) -> Instruments:
    """The sensors as they were at the end, with the open alarms or with the one ``shown``."""
    standing, structure = _standing(record), record.latest(Structure)
    heard = {} if _silence(record) else tables.channel_levels(record.trend.buckets[-60:])
    known = structure.sensors if structure and _is_evidence(record) else heard
    health: dict[str, Health] = dict.fromkeys(known, "sound")
    health |= {
        each.channel: "faulty" for each in standing if each.type == "sensor" and each.channel
    }
    return Instruments(structure, health, [shown.last] if shown else standing)


def _gateway(record: GatewayRecord, cover: Cover) -> Iterator[Element]:
    yield from _alarms(record)
    if not _is_evidence(record):
        yield from _gaps(record)
    yield Heading("Measurements")
    yield from history_charts(record)
    if cover.waveform:
        subjects = [episode.last.channel for episode in record.episodes]
        yield from waveform_charts(cover.waveform, next(filter(None, subjects), None))
    if not (record.trend.buckets or _is_evidence(record)):
        yield Paragraph("There are no summaries in this period.")
    if record.judged:
        yield Heading("Windows judged", minor=True)
        counts = [(*key, count) for key, count in sorted(record.judged.items())]
        yield tables.trimmed(("Detector", "Finding", "Class", "Windows"), counts)
    yield from _channels(record)
    baseline = record.latest(Baseline)
    learned = drawing([_instruments(record)._replace(alarms=())], baseline, MAX_MODES)
    if learned and learned.shapes:
        yield Heading("Mode shapes as learned")
        yield learned
    yield from _events(record)


def _alarms(record: GatewayRecord) -> Iterator[Element]:
    yield Heading("Alarms and their handling")
    if not record.episodes:
        yield Paragraph("No alarm was raised or open in this period.")
    # A chattering sensor must never push a damage alarm out of the report.
    major = [each for each in record.episodes if each.last.latches]
    minor = [each for each in record.episodes if not each.last.latches]
    left_out = {id(each) for each in [each for each in minor if not each.open][:-MAX_ROWS]}
    for episode in major + [each for each in minor if id(each) not in left_out]:
        alarm = episode.last
        standing = wording.handling(alarm, over=not episode.open)
        title = f"{wording.alarm_title(alarm)}, {tables.lasted(episode)} ({standing})"
        yield Heading(title, minor=True)
        if headline := wording.alarm_headline(alarm):
            yield Paragraph(sentence(headline))
        lead = tables.alarm_lead(alarm).items
        now_s = min(episode.end_s, record.period_s[1])
        yield FactList([*lead, *tables.alarm_facts(alarm, now_s).items])
        if alarm.response:
            yield Paragraph(f"What to do: {alarm.response}", True)
        yield Paragraph(sentence(alarm.explanation))
        if alarm.shapes and (
            shapes := drawing([_instruments(record, episode)], None, _ALARM_SHAPES)
        ):
            yield shapes
        if alarm.modes:
            yield tables.alarm_modes(alarm)
        yield from _latest(tables.audit_table(episode.events))
    if left_out:
        yield Paragraph(f"{len(left_out):,} earlier faults and warnings are in the CSV only.")


def _gaps(record: GatewayRecord) -> Iterator[Element]:
    yield Heading("Availability")
    alarms = [event for episode in record.episodes for event in episode.events]
    seconds = {
        wording.condition_name(condition or "no data", alarms): total_s(stretches)
        for condition, stretches in record.stretches.items()
        if stretches or condition is None
    }
    whole_s = sum(seconds.values()) or 1
    rows = [(name, span(each), percent(each / whole_s)) for name, each in seconds.items()]
    yield TextTable(("Condition", "Time", "Share of the period"), rows)
    gaps = record.stretches[None]
    longest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:20])
    if len(longest) < len(gaps):
        yield Paragraph(f"The {len(longest)} longest of {len(gaps):,} gaps:")
    rows = [(moment(first), moment(last), span(last - first)) for first, last in longest]
    yield TextTable(("Gap from (UTC)", "Until (UTC)", "Length"), rows, "There are no gaps.")


def _channels(record: GatewayRecord) -> Iterator[Element]:
    structure, levels = record.latest(Structure), tables.channel_levels(record.trend.buckets)
    faults = defaultdict(list)
    for episode in record.episodes:
        if episode.last.type == "sensor" and episode.last.channel:
            faults[episode.last.channel].append(episode.last.label or "fault")
    placed = structure.sensors if structure else {}
    if levels or placed:
        yield Heading("Channels")
    if levels:
        unread = tables.ChannelLevels(NOTHING, "no reading")
        rows = [
            (name, *levels.get(name, unread), ", ".join(dict.fromkeys(faults.get(name, ()))))
            for name in dict.fromkeys([*levels, *faults, *placed])
        ]
        yield tables.trimmed(("Channel", "Quantity", "Mean", "Lowest", "Highest", "Faults"), rows)
    if any(each.quantity == "temperature" for each in levels.values()):
        yield Paragraph(wording.SPOT_TEMPERATURES)
    if structure and placed:
        yield tables.sensor_table(structure)


def _events(record: GatewayRecord) -> Iterator[Element]:
    yield Heading("Changes of state")
    yield from _latest(tables.state_table(record.inside(State)))
    yield Heading("Changes of model, baseline or settings")
    changes = tables.change_table(record.inside(Change))
    baselines = [
        (
            moment(baseline.time),
            baseline.note,
            len(baseline.modes),
            " to ".join(number(each, ".1f", "°C") for each in baseline.temperature_range_c or ()),
            percent(baseline.smallest_change),
        )
        for baseline in record.inside(Baseline)
    ]
    if changes.rows or not baselines:
        yield from _latest(changes)
    if baselines:
        columns = ("Time (UTC)", "Baseline", "Modes", "Temperatures", "Detects a loss of")
        yield from _latest(TextTable(columns, baselines))


def _judged_with(record: GatewayRecord) -> Iterator[tuple[str, str, str]]:
    """What was in force at the end."""
    if baseline := record.latest(Baseline):
        yield record.gateway, "baseline", f"{len(baseline.modes)} modes; {baseline.note}"
    changes = [each for each in record.events if isinstance(each, Change) and each.hashes]
    for name, digest in changes[-1].hashes.items() if changes else ():
        yield record.gateway, name, f"SHA-256 {digest}"


def _latest(table: TextTable) -> Iterator[Element]:
    if len(table.rows) > MAX_ROWS:
        yield Paragraph(f"The last {MAX_ROWS} of {len(table.rows):,}:")
    yield TextTable(table.columns, table.rows[-MAX_ROWS:], table.empty)

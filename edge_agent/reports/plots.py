"""The charts of a gateway's history, which the console and the report share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edge_agent.reports import charts, wording
from edge_agent.reports.charts import Chart, Trace, axis
from edge_agent.reports.coverage import Stretch
from edge_agent.reports.mode_plots import mode_charts
from edge_agent.reports.record import GatewayRecord
from edge_agent.reports.time_axis import ALARM_COLOURS, NO_DATA, RED, TimeAxis, times
from edge_agent.reports.trends import names, series

LINES_A_CHART = 8
MAX_LINES = 128
_MOST_ALARM_ROWS = 12
_LONGEST_ROW_NAME = 22
_CONDITIONS = {"damaged": RED, "unknown": "#b58100", "learning": "#0072b2", "healthy": "#5b8a72"}


def history_charts(record: GatewayRecord, *, exact: bool = False) -> Iterator[Chart]:
    """With ``exact``, the axes show the record's period and no more."""
    time = TimeAxis(record, exact=exact)
    yield from _condition(record, time)
    yield from mode_charts(record, time)
    buckets = record.trend.buckets
    levels = _Levels(record, time)
    share = axis(range=[-0.03, 1.03], tickformat=".0%")
    yield from levels.charts("Class probabilities", share, levels.named("probabilities"))
    thermometers = levels.named("temperatures_c")
    yield from levels.charts(
        "Temperature", axis("°C"), thermometers, ("coldest", "warmest"), wording.SPOT_TEMPERATURES
    )
    vibration = levels.named("rms")
    rms = np.array([series(buckets, key) for key in vibration.values()])
    rms, title = rms[rms > 0], "RMS (sensor's unit)"
    if rms.size and rms.max() > 1000 * rms.min():
        y = charts.log_axis(title, rms)
    else:
        y = axis(title, rangemode="tozero", tickformat="~g")
    yield from levels.charts("Vibration level", y, vibration)
    alike: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for bucket in buckets:
        for label, (name, quantity, unit) in bucket.slow.items():
            alike[quantity, unit][name] = f"mean:{label}"
    for (quantity, unit), keys in list(alike.items())[:MAX_LINES]:
        title = wording.capitalised(quantity.replace("_", " "))
        yield from levels.charts(title, axis(unit), keys, ("min", "max"))


def _condition(record: GatewayRecord, time: TimeAxis) -> Iterator[Chart]:
    """One row to a condition and to an alarm, so that the row tells it and not the colour."""
    rows: dict[str, tuple[list[Stretch], str]] = {}
    alarms = [event for episode in record.episodes for event in episode.events]
    for condition, stretches in record.stretches.items():
        if condition:
            rows[wording.condition_name(condition, alarms)] = stretches, _CONDITIONS[condition]
        elif record.trend.buckets or not record.judged:
            rows["No data"] = stretches, NO_DATA
    most = len(rows) + _MOST_ALARM_ROWS
    for episode in sorted(record.episodes, key=lambda each: not each.last.latches):
        name = wording.alarm_title(episode.last)
        if len(name) > _LONGEST_ROW_NAME:
            name = f"{name[: _LONGEST_ROW_NAME - 9]}…{name[-8:]}"
        if name not in rows and len(rows) >= most:
            name = "Other alarms"
        stretches, _ = rows.setdefault(name, ([], ALARM_COLOURS.get(episode.last.type, RED)))
        stretches.append((episode.start_s, episode.end_s))
    traces = [
        _row(name, shown, colour)
        for name, (stretches, colour) in rows.items()
        if (shown := time.visible(stretches))
    ]
    if traces:
        y = axis(type="category", autorange="reversed", dtick=1)
        size: dict[str, Any] = {"panel_px": 14 + 20 * len(traces), "wide": True}
        yield time.chart("Condition", (y, traces), barmode="overlay", showlegend=False, **size)


def _row(name: str, stretches: Sequence[Stretch], colour: str) -> Trace:
    starts_s, ends_s = np.array(stretches).T
    bars = charts.bars(name, 1000 * (ends_s - starts_s), [name] * len(stretches))
    # The outline keeps a minute visible on a chart of a year.
    marker = {"color": colour, "line": {"color": colour, "width": 2}}
    base = charts.values(times(starts_s))
    return bars | {"orientation": "h", "base": base, "marker": marker, "hoverinfo": "x+y"}


class _Levels:
    """Charts of what summaries say of each channel."""

    def __init__(self, record: GatewayRecord, time: TimeAxis) -> None:
        self._buckets, self._time = record.trend.buckets, time
        self._middles_s = np.array([(each.start_s + each.end_s) / 2 for each in self._buckets])
        self._faults = [each for each in record.episodes if each.last.type in ("sensor", "limit")]
        widths_s = [bucket.end_s - bucket.start_s for bucket in self._buckets]
        width_s = 60 * round(float(np.median(widths_s or [0])) / 60)
        self._caption = f"Means over about {wording.span(width_s)}." if width_s > 60 else ""

    def named(self, group: str) -> dict[str, str]:
        return {name: f"{group}:{name}" for name in names(self._buckets, group)}

    def charts(
        self,
        title: str,
        y: dict[str, Any],
        keys: Mapping[str, str],
        extremes: tuple[str, str] | None = None,
        note: str = "",
    ) -> Iterator[Chart]:
        """``keys`` are the series by name; ``extremes``, the groups of their lows and highs."""
        every = list(keys)
        caption = self._caption + " Shading reaches the lowest and highest." * bool(extremes)
        caption += f" {note}" * bool(note)
        caption += f" The first {MAX_LINES} of {len(every)}." * (len(every) > MAX_LINES)
        for first in range(0, min(len(every), MAX_LINES), LINES_A_CHART):
            shown = every[first : first + LINES_A_CHART]
            traces = [
                trace
                for style, name in enumerate(shown)
                for trace in self._traces(name, keys[name], style, extremes)
            ]
            part = f" ({shown[0]} to {shown[-1]})" if len(every) > LINES_A_CHART else ""
            marked = [episode for episode in self._faults if episode.last.channel in shown]
            yield self._time.chart(
                title + part, (y, traces), marked=marked, caption=caption.strip(), showlegend=True
            )

    def _traces(
        self, name: str, key: str, style: int, extremes: tuple[str, str] | None
    ) -> Iterator[Trace]:
        keys = [key, *(f"{group}:{key.partition(':')[2]}" for group in extremes or ())]
        values = [series(self._buckets, each) for each in keys]
        # A channel that is read less often than summaries are sent has no break in its line.
        spacing = np.diff(np.flatnonzero(np.isfinite(values[0])))
        bridge = 2 * (int(np.median(spacing)) - 1) if spacing.size else 0
        at, means, *ends = self._time.broken(self._middles_s, *values, bridge=bridge)
        yield self._time.line(name, at, means, style)
        if ends and (ends[1] > ends[0]).any():
            yield charts.band(name, at, ends[0], ends[1], style, opacity=0.2)

"""Stored summaries, read from their JSON straight into columns.

A year is half a million summaries, too many to make an object of each or even to loop over in
Python. The gateway has checked them once, so only what damage could break is checked again.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress, repeat
from operator import ior, itemgetter
from typing import Any

import numpy as np
import orjson
import polars as pl

from edge_agent.reports.columns import (
    GROUPS,
    LARGEST,
    MODE_GROUPS,
    SLOW_GROUPS,
    SlowChannel,
    mode_columns,
    slow_label,
)
from edge_agent.reports.coverage import GAP_S, WORST_FIRST, ConditionRun
from edge_agent.reports.trends import (
    HIGHEST,
    LOWEST,
    MAX_MODES,
    MAX_SERIES,
    MAX_WINDOWS,
    Bucket,
    ModalWindow,
    Trend,
    lot,
    trended,
)
from edge_agent.reports.wording import inert
from edge_agent.signals import Floats

ORDER = "\0order"
"""The column of each row's place among all messages."""
_TEXTS = ("site", "gateway", "id", "condition")
_FIELDS = dict.fromkeys(("time", *_TEXTS), pl.String) | {"simulated": pl.Boolean}
_NUMBERS = ("duration_s", "temperature_c")
_FARTHEST_S, _LONGEST_S = 2e10, 86400
"""A time beyond the year 2600 is damage, and so is a summary of more than a day."""
_track, _mode_values = itemgetter("track"), itemgetter(*MODE_GROUPS)
_slow_values = itemgetter(*SLOW_GROUPS)

_Tracks = tuple[int | None, ...]


class SummaryColumns:
    """Gathers a batch of summaries."""

    def __init__(self) -> None:
        self._count = 0
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._modal: dict[_Tracks, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        """Few rows have modes. For those with the same tracks: the rows, and all their values."""
        self._slow: dict[str, SlowChannel] = {}

    @property
    def cells(self) -> int:
        return self._count * len(self._columns)

    def add(self, payloads: Sequence[str], orders: Sequence[int]) -> int:
        """It gives the number of those that could not be read."""
        try:
            summaries = list(map(orjson.loads, payloads))
            columns = self._read(summaries)
            modes = list(map(itemgetter("modes"), summaries))
            modal = [
                (row, tuple(map(_track, some)), sum(map(_mode_values, some), ()))
                for row, some in compress(enumerate(modes, self._count), modes)
            ]
            for tracks in {tracks for _, tracks, _ in modal}:
                mode_columns(tracks)
        except (ValueError, LookupError, TypeError, AttributeError):
            if len(payloads) == 1:
                return 1
            return sum(self.add([one], [at]) for one, at in zip(payloads, orders, strict=True))
        for row, tracks, values in modal:
            rows, held = self._modal[tracks]
            rows.append(row)
            held += values
        for name, column in (columns | {ORDER: orders}).items():
            held = self._columns[name]
            held += repeat(None, self._count - len(held))
            held += column
        self._count += len(payloads)
        return 0

    def _read(self, summaries: list[dict[str, Any]]) -> dict[str, Sequence[Any]]:
        columns: dict[str, Sequence[Any]] = {
            name: list(map(itemgetter(name), summaries)) for name in (*_FIELDS, *_NUMBERS)
        }
        for group in GROUPS:
            named = list(map(itemgetter(group), summaries))
            for name in _names(named):
                columns[f"{group}:{name}"] = list(map(dict.get, named, repeat(name)))
        # Release 0.1.0 sent no ``readings``.
        readings = list(map(dict.get, summaries, repeat("readings")))
        slow: dict[SlowChannel, list[Any]] = defaultdict(lambda: [(None,) * 3] * len(summaries))
        for row, some in compress(enumerate(readings), readings):
            for name, reading in some.items():  # type: ignore[union-attr]
                slow[name, reading["quantity"], reading["unit"]][row] = _slow_values(reading)
        for (name, quantity, unit), values in slow.items():
            label = slow_label(name, unit)
            self._slow[label] = name, str(quantity), str(unit)
            for group, column in zip(SLOW_GROUPS, zip(*values, strict=True), strict=True):
                columns[f"{group}:{label}"] = column
        return columns

    def table(self, since_s: float, until_s: float) -> "SummaryTable":
        """Those that reach into the period."""
        columns = self._columns
        orders = pl.Series(ORDER, columns.pop(ORDER, []), pl.Int64)
        rows = pl.DataFrame(
            [orders]
            + [pl.Series(n, columns.pop(n, []), kind, strict=False) for n, kind in _FIELDS.items()]
        )
        times = rows["time"].str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False)
        ends_s = times.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6
        numbers: dict[str, Floats] = defaultdict(lambda: np.full(self._count, np.nan))
        for name, values in columns.items():
            numbers[name][: len(values)] = _floats(values)
        kinds = np.full(self._count, -1)
        for kind, (tracks, (at, values)) in enumerate(self._modal.items()):
            names, kinds[at] = mode_columns(tracks), kind
            for name, column in zip(names, _floats(values).reshape(len(at), -1).T, strict=True):
                numbers[name][at] = column
        starts_s = ends_s - numbers["duration_s"]
        named = rows.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        sound = (named & rows["condition"].is_in(WORST_FIRST)).to_numpy()
        sound = sound & (np.abs(ends_s) < _FARTHEST_S) & (starts_s <= ends_s)
        sound &= ends_s - starts_s <= _LONGEST_S
        kept = sound & (ends_s > since_s) & (starts_s < until_s)
        inside = slice(None) if kept.all() else kept
        return SummaryTable(
            rows.filter(kept),
            starts_s[inside],
            ends_s[inside],
            {n: each[inside] for n, each in numbers.items() if not np.isnan(each[inside]).all()},
            kinds[inside],
            list(self._modal),
            self._slow,
            int((~sound).sum()),
        )


def _names(named: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Those in any of the mappings, in the order first seen."""
    names: dict[str, Any] = {}
    return reduce(ior, filter(None, named), names)


def _floats(values: Sequence[Any]) -> Floats:
    """NaN for whatever is no measurement."""
    floats = pl.Series(values, dtype=pl.Float64, strict=False).to_numpy()
    return np.where(np.abs(floats) < LARGEST, floats, np.nan)


@dataclass(frozen=True)
class SummaryTable:
    """A batch of summaries. Each array has an entry for each of ``rows``."""

    rows: pl.DataFrame
    """Their order and their texts."""
    starts_s: Floats
    ends_s: Floats
    numbers: dict[str, Floats]
    kinds: np.ndarray[Any, Any]
    """Which of ``tracks`` a summary's modes have; -1 if it has none."""
    tracks: list[_Tracks]
    slow: dict[str, SlowChannel]
    damaged: int
    """How many were left out for a damaged field."""

    def for_a_spreadsheet(self) -> pl.DataFrame:
        times = pl.Series("time", np.round(1000 * self.ends_s).astype(np.int64))
        return self.rows.with_columns(
            times.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"),
            *(_inert(self.rows[name]) for name in _TEXTS if name != "condition"),
            kind=pl.lit("summary"),
            simulated=pl.when("simulated").then(pl.lit("True")).otherwise(pl.lit("False")),
        ).hstack([pl.Series(name, each, nan_to_null=True) for name, each in self.numbers.items()])

    def add_to(self, trend: Trend) -> None:
        middles_s = (self.starts_s + self.ends_s) / 2
        trend.make_room(middles_s)
        by_time, slots = np.argsort(middles_s, kind="stable"), middles_s // trend.width_s
        starts_s, ends_s = self.starts_s[by_time], self.ends_s[by_time]
        conditions = self.rows["condition"].cast(pl.Enum(WORST_FIRST)).to_physical().to_numpy()
        for code in np.unique(conditions):
            among = conditions[by_time] == code
            breaks = np.r_[True, starts_s[among][1:] - ends_s[among][:-1] > GAP_S]
            edges_s = _edges_s(starts_s[among], ends_s[among], np.flatnonzero(breaks))
            trend.coverage.add(ConditionRun(WORST_FIRST[code], *each) for each in edges_s)
        firsts = np.flatnonzero(np.diff(slots[by_time], prepend=np.nan))
        series = [(key, each) for name, each in self.numbers.items() for key in trended(name)]
        sums = {key: _sums(key, each[by_time], firsts) for key, each in series[:MAX_SERIES]}
        windows = self._windows(slots, conditions)
        for at, (start_s, end_s) in enumerate(_edges_s(starts_s, ends_s, firsts)):
            known = {key: each[at] for key, each in sums.items() if each[at][0]}
            slow = {label: each for label, each in self.slow.items() if f"mean:{label}" in known}
            held = windows[slots[by_time[firsts[at]]]]
            trend.add(Bucket(start_s, end_s, sums=known, windows=held, slow=slow))

    def _windows(self, slots: Floats, conditions: Any) -> dict[float, list[ModalWindow]]:
        """By slot. Only those are made that thinning would keep."""
        rows = np.flatnonzero(self.kinds >= 0)
        groups = slots[rows] * len(WORST_FIRST) + conditions[rows]
        by_lot = np.lexsort((lot(self.ends_s[rows]), groups))
        rows, groups = rows[by_lot], groups[by_lot]
        rows = np.sort(rows[np.arange(len(rows)) - np.searchsorted(groups, groups) < MAX_WINDOWS])
        known: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
        for name, each in self.numbers.items():
            if name.startswith(("temperature_c", *MODE_GROUPS)):
                known[name] = np.where(np.isnan(each[rows]), np.array(None), each[rows]).tolist()
        windows = defaultdict(list)
        columns = (each[rows].tolist() for each in (slots, self.ends_s, conditions, self.kinds))
        for at, (slot, time_s, code, kind) in enumerate(zip(*columns, strict=True)):
            tracks = self.tracks[kind]
            names = mode_columns(tracks)
            modes = [
                (track, known[hz][at], known[expected][at])
                for track, hz, expected in zip(tracks, names[::3], names[1::3], strict=True)
                if known[hz][at] is not None
            ]
            at_c = known["temperature_c"][at]
            windows[slot].append(ModalWindow(time_s, WORST_FIRST[code], at_c, modes[:MAX_MODES]))
        return windows


def _inert(texts: pl.Series) -> pl.Series:
    """Few texts hold anything that ``inert`` would change."""
    odd = texts.filter(texts.str.contains(r"^[^0-9A-Za-z]|[;\x00-\x1f]|^$")).unique()
    return texts.replace({text: inert(text) or None for text in odd}) if len(odd) else texts


def _edges_s(starts_s: Floats, ends_s: Floats, firsts: Any) -> list[list[float]]:
    """The start and the end of each group of summaries that begins at one of ``firsts``."""
    edges_s = np.minimum.reduceat(starts_s, firsts), np.maximum.reduceat(ends_s, firsts)
    return list(np.column_stack(edges_s).tolist())


def _sums(key: str, values: Floats, firsts: Any) -> list[tuple[int, float]]:
    """What a bucket holds of one series, for each such group."""
    known = ~np.isnan(values)
    counts = np.add.reduceat(known, firsts, dtype=int)
    if key.startswith(HIGHEST + LOWEST):
        extreme = np.fmax if key.startswith(HIGHEST) else np.fmin
        counts, totals = counts.clip(max=1), extreme.reduceat(values, firsts)
    else:
        totals = np.add.reduceat(np.where(known, values, 0), firsts)
    return list(zip(counts.tolist(), totals.tolist(), strict=True))

"""Which of a table's columns are clocks, and what their numbers mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edge_agent.recordings.dataset import Local, Timing, UnreadableError
from edge_agent.recordings.dates import DAY_S, has_date, named_offset_s, stamp_s
from edge_agent.recordings.epochs import epoch_of, steps_like_days
from edge_agent.recordings.rates import NOMINAL_RATE, check_header_rate, rate_of, rates_agree
from edge_agent.recordings.selection import Selection, key, listed
from edge_agent.recordings.units import is_unit, seconds_per
from edge_agent.signals import Floats

_TIME_NAME = re.compile(
    r"((rel(ative)?|abs(olute)?|elapsed|unix|epoch|utc|gps|sample|date)[ _.]?)?"
    r"(t|ts|times?|time[ _]?stamps?|zeit|temps|tiempo|tijd|date|datum|elapsed|epoch|secs?|seconds"
    r"|millis|micros|x_value)([ _]?(s|sec|ms|us|ns|min|h|utc|fine|vector|track))?\*?",
    re.IGNORECASE,
)
_NO_UNIT = re.compile(r"(?i)-|utc|(yy|dd|hh|mm)[-:/.ymdhsf]+")
_SCALES = (1.0, 1e-3, 1e-6, 1e-9)

Kind = Literal["number", "stamp", "text", "blank"]


@dataclass(frozen=True)
class Column:
    heading: str
    """As written, or the column's number from 0 if it has none."""
    name: str
    unit: str = ""
    kind: Kind = "number"
    """A column of stamps is read as seconds after ``epoch_s``."""
    sample_rate_hz: float | None = None
    """As the file's header states it."""
    epoch_s: float | None = None
    """None for stamps that are only times of day."""
    zoned: bool = True
    """False for stamps that name no zone."""

    @property
    def offset_s(self) -> int | None:
        """How far ahead of UTC its times are, if its heading or unit names their zone."""
        return named_offset_s(f"{self.heading} {self.unit}")

    def is_called(self, name: str) -> bool:
        return key(name) in (key(self.name), key(self.heading))


@dataclass(frozen=True)
class Clock:
    """A column that is the time: ``(value - origin) * scale`` seconds after ``epoch_s``."""

    index: int
    scale: float = 1.0
    origin: float = 0.0
    epoch_s: float | None = None
    sample_rate_hz: float | None = None
    timing: Timing = "rough"
    local: Local = ""
    turns: bool = False
    """Whether it counts from no date, and so may start again."""

    def seconds(self, values: Floats) -> Floats:
        seconds = values - self.origin
        return seconds * self.scale if self.scale != 1 else seconds

    @property
    def seeks(self) -> bool:
        """Whether a row's time alone tells where it belongs."""
        return self.timing == "exact" and not self.turns

    def unwrap(self, times_s: Floats, before_s: float, period_s: float) -> float:
        """Carry on, in place, where a count of seconds or of ticks starts again. Gives the sum."""
        if not self.turns or (times_s[0] >= before_s and (times_s[1:] >= times_s[:-1]).all()):
            return 0.0
        steps_s, added_s = np.diff(times_s, prepend=before_s), 0.0
        turns_s = (60, 3600, *(self.scale * 2**bits for bits in (16, 24, 31, 32)))
        for row in np.flatnonzero(steps_s < -min(50 * period_s, 3000)):
            turn_s = next((s for s in turns_s if 0 <= steps_s[row] + s < 10 * period_s), 0)
            # Times of day start again at midnight, also across a gap.
            turn_s = turn_s or DAY_S * (-DAY_S < steps_s[row] < -DAY_S / 2)
            times_s[row:] += turn_s
            added_s += turn_s
        return added_s


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name.strip()))


def is_spreadsheet_date(name: str, values: Floats) -> bool:
    """Whether a time column without a unit counts days, as spreadsheets do."""
    return bool((epoch := epoch_of(name, values)) and epoch.scale == DAY_S)


def is_ramp(values: Floats) -> bool:
    """Whether values rise evenly, but for rounding, jitter and a few jumps."""
    if len(values) < 4 or np.count_nonzero(values[1:] < values[:-1]) > len(values) // 10:
        return False
    # A long stride hides rounding and jitter, and a short one a counter that starts again.
    for steps in (np.diff(values), np.diff(values[:: max(1, len(values) // 30)])):
        usual = np.median(steps)
        if usual > 0 and np.mean(np.abs(steps - usual) <= 0.3 * usual) > 0.85:
            return True
    return False


def _is_clock(column: Column, values: Floats, unnamed: bool) -> bool:
    timely = seconds_per(column.unit) or _NO_UNIT.fullmatch(column.unit) or not is_unit(column.unit)
    if len(values) < 2 or not timely:
        return column.kind == "stamp" and len(values) > 0
    # "T" may be a temperature and "time_of_peak" a measurement, so these must rise evenly.
    if column.kind == "stamp" or (is_time_name(column.name) and column.name != "T"):
        falls = np.mean(np.diff(values) < 0)
        if 0.3 < falls < 0.7 and len(values) > 20 and column.name.lower() != "t":
            raise UnreadableError(
                f"its column {column.heading!r} holds no rising times, so the names may not match "
                "the columns; correct the header, or give --time-column NAME or none"
            )
        moves = np.ptp(values) > 0 or is_spreadsheet_date(column.name, values)
        return column.kind == "stamp" or bool(not 0.3 < falls < 0.7 and moves)
    hinted = seconds_per(column.unit) or re.search(r"^T$|(?i:time|zeit)", column.name)
    # Whole numbers that rise by one count the rows.
    return bool(hinted or (unnamed and np.mean(np.diff(values) == 1) <= 0.9)) and is_ramp(values)


def _clock(index: int, column: Column, values: Floats, selection: Selection) -> Clock:
    first, hint_hz = float(values[0]), column.sample_rate_hz or selection.sample_rate_hz
    if column.kind == "stamp":
        local: Local = "" if column.zoned else "rows"
        return Clock(index, epoch_s=column.epoch_s, local=local, turns=column.epoch_s is None)
    stated = (seconds_per(unit) for name, unit in selection.units if column.is_called(name))
    # Xsens sensors count microseconds under this name.
    unit = "us" if column.name.lower() == "sampletimefine" else column.unit
    scale = next(stated, None) or seconds_per(unit) or seconds_per(column.name)
    word, _, since = column.unit.partition(" since ")
    if (unit_s := seconds_per(word)) and has_date(since):
        return Clock(index, unit_s, first, stamp_s(since) + first * unit_s)
    if epoch := epoch_of(column.name, values, scale):
        epoch_s = float(epoch.unix_s(values[:1])[0])
        return Clock(index, epoch.scale, first, epoch_s, local="rows" if epoch.local else "")
    if scale:
        return Clock(index, scale, turns=True)
    whole = bool((values == np.round(values)).all())
    if hint_hz and (per_unit := rate_of(values / 1000)):
        # The rate tells which unit it is. Failing one, they are a clock's ticks or row numbers.
        step = 1000 / per_unit
        near = (each for each in _SCALES if abs(hint_hz * step * each - 1) < 0.2)
        numbered = whole and abs(step - 1) < 1e-3
        scale = None if numbered else next(near, None)
        return Clock(index, scale or (1 / (hint_hz * step) if whole else 1.0), turns=True)
    # Fractions are seconds, unless their steps are so long that they may as well be milliseconds.
    unitless = whole or float(np.median(np.diff(values))) > 0.21
    # Nor are they if their unit is a word that we do not know, or may be parts of a day.
    unitless |= bool(column.unit) and not _NO_UNIT.fullmatch(column.unit)
    unitless |= (
        first > 0.01 and float(np.ptp(values)) < 1e-4 * len(values) and steps_like_days(values)
    )
    return Clock(index, timing="unitless" if unitless else "rough", turns=True)


def _zoned(clock: Clock, column: Column) -> Clock:
    if not clock.local or clock.epoch_s is None or column.offset_s is None:
        return clock
    return replace(clock, epoch_s=clock.epoch_s - column.offset_s, local="")


def _rated(clock: Clock, column: Column, values: Floats, stated_hz: float | None) -> Clock:
    times_s, header_hz = clock.seconds(values), column.sample_rate_hz
    steps_s = np.diff(times_s)
    if clock.timing != "unitless" and np.sign(steps_s).sum() < -2:
        return replace(clock, timing="falling")
    rate_hz = rate_of(times_s, header_hz or stated_hz) if clock.timing != "unitless" else None
    if rate_hz and np.ptp(steps_s) < 6e-7:
        clock = replace(clock, timing="exact")
    if not (rate_hz and header_hz) or rate_hz == header_hz:
        return replace(clock, sample_rate_hz=rate_hz or header_hz)
    # A clock that shows jitter was read at each sample, and knows better than a setting does.
    measured = clock.timing != "exact" and 2 * len(np.unique(times_s)) > len(times_s)
    if not measured or abs(rate_hz / header_hz - 1) > NOMINAL_RATE:
        check_header_rate(header_hz, rate_hz, stated_hz)
    if rates_agree(header_hz, rate_hz) and clock.timing == "exact":
        # Such times were never measured: they are sums of the header's step, rounded.
        return replace(clock, scale=clock.scale * rate_hz / header_hz, sample_rate_hz=header_hz)
    return replace(clock, sample_rate_hz=rate_hz)


def find_clocks(
    columns: Sequence[Column], head: Sequence[Floats], selection: Selection
) -> list[Clock]:
    """Every column that is a time, judged by its name, its unit and its first values."""
    known = [each if (finite := np.isfinite(each)).all() else each[finite] for each in head]
    if selection.time_column and key(selection.time_column) == "none":
        return []
    if selection.time_column:
        found = [i for i, each in enumerate(columns) if each.is_called(selection.time_column)][:1]
        if not found or not len(known[found[0]]):
            names = listed([column.name for column in columns])
            raise UnreadableError(
                f"has no column {selection.time_column!r} of times; it has {names}"
            )
    else:
        # A table without names may have its times first or last.
        unnamed = columns[0].name == "0" and not all(map(is_ramp, known[:8]))
        ends = [0, len(columns) - 1] * unnamed
        # So may one whose names are unknown to us, if there is a stated rate to check them by.
        ends += [0] * bool(columns[0].sample_rate_hz and (known[0] % 1).any() and known[1:])
        found = [i for i, each in enumerate(columns) if _is_clock(each, known[i], i in ends)]
    if not found and re.match("(?i)freq|period", columns[0].name) and is_ramp(known[0]):
        raise UnreadableError("holds a spectrum, not a time history; export the time signals")
    return [_zoned(_clock(i, columns[i], known[i], selection), columns[i]) for i in found]


def leading_clock(
    clocks: Sequence[Clock], columns: Sequence[Column], head: Sequence[Floats], selection: Selection
) -> Clock:
    """Of clocks that time the same rows, the finest, with the date that any of them has."""
    best = clocks[0] if len(clocks) == 1 else _finest(clocks, columns, head)
    values = head[best.index]
    return _rated(best, columns[best.index], values[np.isfinite(values)], selection.sample_rate_hz)


def _finest(clocks: Sequence[Clock], columns: Sequence[Column], head: Sequence[Floats]) -> Clock:
    clocks = [each for each in clocks if each.timing != "unitless"] or clocks
    times_s = {each: (t := each.seconds(head[each.index]))[np.isfinite(t)] for each in clocks}
    of_day = [each for each in clocks if each.turns and columns[each.index].kind == "stamp"]
    times_s |= {each: np.unwrap(times_s[each], period=DAY_S) for each in of_day}
    moving = [each for each in clocks if np.ptp(times_s[each]) > 0] or clocks
    # A column that starts again, such as the milliseconds beside a time of day, is no clock.
    rising = [each for each in moving if (np.diff(times_s[each]) >= 0).all()] or moving
    best = max(rising, key=lambda each: np.count_nonzero(np.diff(times_s[each])))
    for other in (each for each in rising if each is not best):
        low_s, high_s = np.sort([np.ptp(times_s[best]), np.ptp(times_s[other])])
        slack_s = 2 * float(np.median(np.diff(np.unique(times_s[other])) if low_s else 0))
        if high_s - low_s > 0.02 * high_s + slack_s:
            raise UnreadableError(
                f"its columns {columns[best.index].heading!r} and {columns[other.index].heading!r} "
                "disagree about how much time passes; choose one with --time-column"
            )
    dated = next((each for each in clocks if each.epoch_s is not None), None)
    if best.epoch_s is None and dated:
        # A column of whole days gives only the midnight that times of day count from.
        days = dated.scale == DAY_S and dated.origin % 1 == 0 and best in of_day
        shift_s = 0.0 if days else float(times_s[dated][0] - times_s[best][0])
        best = replace(
            best, epoch_s=(dated.epoch_s or 0.0) + shift_s, local=dated.local and "start"
        )
    return best

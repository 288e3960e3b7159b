"""Time columns: which one it is, the rate that it shows, and where it has gaps."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_agent.recordings.dates import DAY_S, is_spreadsheet_date, spreadsheet_utc_s
from edge_agent.recordings.recording import Chunk, UnreadableError
from edge_agent.recordings.units import seconds_per
from edge_agent.signals import Floats, Samples

_TIME_NAME = re.compile(
    r"((rel(ative)?|abs(olute)?|elapsed|unix|epoch|utc|gps|sample|date)[ _.]?)?"
    r"(t|ts|times?|time[ _]?stamps?|zeit|temps|tiempo|tijd|date|datum|elapsed|epoch|secs?|seconds"
    r"|millis|micros|x_value)([ _]?(s|sec|ms|us|ns|min|h|utc|fine|vector|track))?\*?",
    re.IGNORECASE,
)
RATE_NAME = r"fs|sr|f_?samp|(sampl(e|ing)[_ ]?)?rate(_?hz)?|sampl(e|ing)[_ ]?freq(uency)?(_?hz)?"
"""What a variable or a property that holds the sample rate is called."""
_UNIX_S = (6e8, 5e9)
_SCALES = (1.0, 1e-3, 1e-6, 1e-9)


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name.strip()))


def rates_agree(one_hz: float, other_hz: float) -> bool:
    """Headers round: LabVIEW writes 1024 Hz as steps of 0.000977 s."""
    return abs(one_hz - other_hz) <= 2e-3 * other_hz


def settle_rate(
    header_hz: float | None, column_hz: float | None, hint_hz: float | None
) -> float | None:
    """The rate of a file that may state it twice."""
    if header_hz and column_hz and not rates_agree(column_hz, header_hz):
        if hint_hz and rates_agree(hint_hz, column_hz):
            return column_hz
        raise UnreadableError(
            f"its header says {header_hz:g} Hz but its time column says {column_hz:g} Hz; correct "
            f"the wrong one, or give --sample-rate {column_hz:g} if the time column is right"
        )
    return header_hz or column_hz


def is_counter(values: Floats) -> bool:
    return len(values) > 2 and bool(np.mean(np.diff(values) == 1) > 0.9)


def _longest_step_s(steps_s: Floats) -> float:
    """The longest step that is rounding or jitter rather than lost samples."""
    rising_s = steps_s[steps_s > 0]
    if not len(rising_s):
        return 0.0
    low_s, usual_s, high_s, top_s = np.quantile(rising_s, (0.01, 0.5, 0.95, 0.99), method="lower")
    # Loss only ever lengthens a step, whereas rounding and jitter shorten some too.
    even = low_s > 0.9 * usual_s
    if even and high_s > 1.1 * usual_s:
        # Steps of 1 and 2 ms may be 800 Hz rounded, but then the long ones come regularly.
        kept_s = steps_s[np.abs(steps_s) <= 1.01 * top_s]
        even = np.ptp(np.cumsum(kept_s - kept_s.mean())) > 2 * top_s
    return 1.5 * float(usual_s if even else top_s)


def rate_of(times_s: Floats) -> float | None:
    """The roundest rate that the times allow, gaps aside. None if they keep no rate."""
    steps_s = np.diff(times_s[np.isfinite(times_s)])
    moves = np.flatnonzero(steps_s > 0)
    if not len(moves) or np.mean(steps_s < 0) > 0.25:
        return None
    if len(moves) > 1 and np.mean(steps_s == 0) > 0.25:
        # Where many rows share a stamp, only the rows between its first and last change count.
        steps_s = steps_s[moves[0] + 1 : moves[-1] + 1]
    low_s, usual_s, high_s = np.quantile(steps_s, (0.25, 0.5, 0.75))
    if low_s > 0.1 and high_s - low_s > 0.5 * usual_s:
        return None
    kept = np.abs(steps_s) <= _longest_step_s(steps_s)
    span_s = float(steps_s[kept].sum())
    if span_s <= 0:
        return None
    rate_hz = int(kept.sum()) / span_s
    stretches = 1 + int((~kept).sum())
    doubt = float(np.clip(np.ptp(steps_s[kept]) * stretches**0.5 / span_s, 1e-4, 0.01))
    for digits in range(5):
        for near_hz in (float(f"{rate_hz:.{digits}e}"), 1 / float(f"{1 / rate_hz:.{digits}e}")):
            if abs(near_hz - rate_hz) <= doubt * rate_hz:
                return near_hz
    return rate_hz


@dataclass(frozen=True)
class TimeColumn:
    """A column of numbers that is the time: ``(value - origin) * scale`` seconds."""

    index: int
    scale: float
    origin: float
    epoch_s: float | None
    sample_rate_hz: float | None

    def seconds(self, values: Floats) -> Floats:
        return (values - self.origin) * self.scale


def _is_ramp(values: Floats) -> bool:
    steps = np.diff(values)
    if len(steps) < 3 or not (steps > 0).all():
        return False
    usual = np.median(steps)
    return bool(np.mean(np.abs(steps - usual) <= 0.3 * usual) > 0.9)


def _is_rounded_ramp(values: Floats) -> bool:
    """Rounding repeats a time or makes its steps uneven, which a long stride hides."""
    return bool((np.diff(values) >= 0).all()) and _is_ramp(values[:: max(1, len(values) // 30)])


def find_time_column(
    labels: Sequence[tuple[str, str]], head: Sequence[Floats], hint_hz: float | None
) -> TimeColumn | None:
    """Find the time among columns' names, units and first values.

    ``hint_hz`` only tells the unit of times that have none.
    """
    for index, ((name, unit), values) in enumerate(zip(labels, head, strict=True)):
        values = values[np.isfinite(values)]
        if len(values) < 2 or np.mean(np.diff(values) < 0) > 0.05 or values.max() <= values[0]:
            continue
        # "T" and "time_of_peak" may be measurements, so they must also rise evenly.
        doubtful = name == "T" or (name.lower().startswith("time") and not is_time_name(name))
        named = _is_ramp(values) if doubtful else is_time_name(name)
        named = named and bool(seconds_per(unit) or unit.lower() in ("", "-", "utc"))
        stated = seconds_per(unit) or seconds_per(name)
        unnamed = index == 0 and name == "0" and not any(map(_is_ramp, head[1:2])) and len(head) > 1
        unnamed = unnamed and not is_counter(values)
        rounded = unnamed and _is_rounded_ramp(values)
        if named or rounded or ((stated or unnamed) and _is_ramp(values)):
            # Xsens sensors count microseconds under this name.
            stated = 1e-6 if name.lower() == "sampletimefine" else stated
            if not stated and is_spreadsheet_date(name, values):
                first = float(values[0])
                rate_hz = rate_of((values - first) * DAY_S)
                return TimeColumn(index, DAY_S, first, spreadsheet_utc_s(first), rate_hz)
            return _time_column(index, values, stated, hint_hz)
        if index == 0 and re.match("freq", name, re.IGNORECASE) and _is_ramp(values):
            raise UnreadableError("holds a spectrum, not a time history; export the time signals")
    return None


def _time_column(
    index: int, values: Floats, stated: float | None, hint_hz: float | None
) -> TimeColumn | None:
    first = float(values[0])
    for scale in (stated,) if stated else _SCALES:
        if _UNIX_S[0] < first * scale < _UNIX_S[1]:
            return TimeColumn(index, scale, first, first * scale, rate_of((values - first) * scale))
    if stated or (values != np.round(values)).any():
        scale = stated or _scale_for(rate_of(values), hint_hz) or 1.0
        return TimeColumn(index, scale, 0.0, None, rate_of(values * scale))
    per_unit = rate_of(values)
    if not (per_unit and hint_hz):
        return TimeColumn(index, 1.0, 0.0, None, None)
    # Failing a unit of time, they are taken for a clock's ticks or the samples' numbers.
    scale = _scale_for(per_unit, hint_hz) or per_unit / hint_hz
    return TimeColumn(index, scale, 0.0, None, rate_of(values * scale))


def _scale_for(per_unit: float | None, hint_hz: float | None) -> float | None:
    """The unit of time, if any, in which so many samples to the unit are the hinted rate."""
    if not (per_unit and hint_hz):
        return None
    return next((scale for scale in _SCALES if rates_agree(per_unit / scale, hint_hz)), None)


@dataclass(frozen=True)
class Run:
    """Samples with no gap among them, on their recording's clock."""

    values: Samples
    start_s: float
    end_s: float
    """When the next sample is due."""
    slack_s: float
    """How far from that the next sample may be and still follow on."""
    done: float


def unbroken(chunks: Iterable[Chunk], sample_rate_hz: float) -> Iterator[Run]:
    """Cut chunks wherever their times jump."""
    period_s = 1 / sample_rate_hz
    slack_s = period_s / 2
    for chunk in chunks:
        count, times_s = chunk.values.shape[1], chunk.times_s
        if times_s is None:
            end_s = chunk.start_s + count * period_s
            yield Run(chunk.values, chunk.start_s, end_s, slack_s, chunk.done)
            continue
        steps_s = np.diff(times_s)
        jumps = np.zeros(count - 1, bool)
        if count > 1 and not period_s / 2 <= steps_s.min() <= steps_s.max() <= 1.5 * period_s:
            if count > 100:
                slack_s = max(period_s / 2, _longest_step_s(steps_s) - period_s)
            jumps = np.abs(steps_s - period_s) > slack_s
            if np.mean(steps_s == 0) > 0.01:
                slack_s = max(slack_s, 1.01 * period_s)
                jumps &= steps_s != 0
        span_s = float(times_s[-1] - times_s[0] - steps_s[jumps].sum())
        due_s = (len(steps_s) - np.count_nonzero(jumps)) * period_s
        if abs(span_s - due_s) > 0.02 * due_s + 4 * slack_s:
            raise UnreadableError(
                f"its time column leaves the rate of {sample_rate_hz:g} Hz in the rows after "
                f"{times_s[0]:g} s; split the file where the rate changes"
            )
        for start, stop in pairwise([0, *(np.flatnonzero(jumps) + 1), count]):
            start_s, end_s = float(times_s[start]), float(times_s[stop - 1]) + period_s
            yield Run(chunk.values[:, start:stop], start_s, end_s, slack_s, chunk.done)

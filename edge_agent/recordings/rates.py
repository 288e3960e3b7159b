"""The sample rate that a column of times shows, and whether it agrees with a stated one."""

import numpy as np

from edge_agent.recordings.dataset import UnreadableError
from edge_agent.recordings.ticks import ticks_of
from edge_agent.signals import Floats

RATE_NAME = r"fs|sr|f_?samp|(sampl(e|ing)[_ ]?)?rate(_?hz)?|sampl(e|ing)[_ ]?freq(uency)?(_?hz)?"
"""What a variable or a property that holds the sample rate is called."""
SAME_RATE = 3e-4
"""Rates closer than this differ as two crystals do, and one may stand for the other."""
NOMINAL_RATE = 0.02
"""A phone or a sensor with an oscillator of its own runs this far from the rate that is set."""
# Converters divide a crystal by small factors. NI's modules for vibration divide 51,200 Hz.
_USUAL_RATES_HZ = (
    np.array([2.0**a * 3**b * 5**c for a, b, c in np.ndindex(18, 2, 7)]),
    51_200 / np.arange(1, 32),
)


def rates_agree(one_hz: float, other_hz: float) -> bool:
    """To within what headers lose by rounding."""
    return abs(one_hz - other_hz) <= 2e-3 * other_hz


def reciprocal(step_s: float) -> float:
    """Without the last digits' error, so that a step of 1/49 s gives 49 Hz."""
    return float(f"{1 / step_s:.12g}")


def rate_of_step(step_s: float) -> float:
    """Undoes rounding to microseconds, by which LabVIEW writes 1,024 Hz as 0.000977 s."""
    rate_hz = reciprocal(step_s)
    if round(step_s, 6) == float(f"{step_s:.12g}") and rate_hz != round(rate_hz):
        for usual_hz in _USUAL_RATES_HZ:
            nearest_hz = float(usual_hz[np.abs(usual_hz - rate_hz).argmin()])
            if abs(1 / nearest_hz - step_s) <= 0.5e-6:
                return nearest_hz
    return rate_hz


def resolution_s(steps_s: Floats) -> float:
    """The power of ten that times were rounded to, or 0 if it is below 10 µs."""
    for power in range(6):
        ticks = steps_s * 10.0**power
        # Unix times in float64 are good to a quarter of a microsecond.
        if np.abs(ticks - np.round(ticks)).max() < 6e-7 * 10.0**power:
            return 10.0**-power
    return 0.0


def _longest_step_s(steps_s: Floats) -> float:
    """The longest step that is rounding or jitter, and not a lost or late sample."""
    low_s, usual_s, top_s = np.quantile(steps_s[steps_s > 0], (0.01, 0.5, 0.99), method="lower")
    # Loss only ever lengthens a step, whereas rounding and jitter shorten some too.
    if low_s < 0.9 * usual_s:
        return 1.5 * float(top_s)
    tick_s = resolution_s(steps_s[np.abs(steps_s) < 3 * usual_s])
    if tick_s > 0.9 * usual_s:
        # A double step may be a lost row, or 99.5 Hz rounded, in which case it comes regularly.
        apart = np.diff(np.flatnonzero(np.abs(steps_s - 2 * tick_s) < tick_s / 2))
        tick_s *= len(apart) > 1 and np.mean(np.abs(apart - np.median(apart)) <= 1) > 0.9
    return 1.1 * float(usual_s) + tick_s


def rate_of(times_s: Floats, likely_hz: float | None = None) -> float | None:
    """``likely_hz`` if the times allow it, or else the roundest rate that they do, gaps aside.

    None if they keep no rate.
    """
    times_s = times_s[np.isfinite(times_s)]
    steps_s = np.diff(times_s)
    if len(steps_s) and np.ptp(steps_s) < 1e-3 * steps_s[0]:
        span_s = float(times_s[-1] - times_s[0])
        return _roundest(len(steps_s) / span_s, float(np.ptp(steps_s)) / span_s, likely_hz)
    moves = np.flatnonzero(steps_s > 0)
    if not len(moves) or np.mean(steps_s < 0) > 0.25:
        return None
    if shared := np.mean(steps_s == 0) > 0.25:
        # Where many rows share a stamp, only the rows between its first and last change count.
        steps_s = steps_s[moves[0] + 1 : moves[-1] + 1]
        if len(moves) == 1:
            return None
    low_s, usual_s, high_s = np.quantile(steps_s, (0.25, 0.5, 0.75))
    if low_s > 0.1 and high_s - low_s > 0.5 * usual_s:
        return None
    kept = np.abs(steps_s) <= _longest_step_s(steps_s)
    if shared and (ticks := ticks_of(times_s)):
        kept = np.repeat(ticks.whole & ~ticks.short, ticks.rows)[moves[0] + 1 : moves[-1] + 1]
    span_s = float(steps_s[kept].sum())
    if span_s <= 0:
        return None
    rate_hz = int(kept.sum()) / span_s
    stretches = 1 + np.count_nonzero(kept[1:] > kept[:-1])
    spread_s = float(np.ptp(steps_s[kept]))
    if shared and np.ptp(steps_s[kept & (steps_s > 0)]) < 1e-6:
        # The row at which a coarse clock ticks is timed to within a sample.
        spread_s = 1 / rate_hz
    return _roundest(rate_hz, spread_s * stretches**0.5 / span_s, likely_hz)


def _roundest(rate_hz: float, doubt: float, likely_hz: float | None) -> float:
    """``doubt`` is the share by which the rate may be off."""
    doubt = min(max(doubt, 1e-9), 0.01)
    if likely_hz and abs(likely_hz / rate_hz - 1) <= max(doubt, 1e-4):
        return likely_hz
    for digits in range(7):
        step_s = float(f"{1 / rate_hz:.{max(0, digits - 1)}e}")
        for near_hz in (float(f"{rate_hz:.{digits}e}"), 1 / step_s):
            # A round rate is believed a little further: 120 Hz is logged as steps of 8,333 µs.
            if abs(near_hz / rate_hz - 1) <= max(doubt, 1e-4 * (digits < 3)):
                return near_hz
    return rate_hz


def check_header_rate(header_hz: float, column_hz: float, stated_hz: float | None) -> None:
    """A file that gives its rate twice must agree with itself, unless the user has chosen."""
    if not rates_agree(header_hz, column_hz) and not rates_agree(stated_hz or 0, column_hz):
        raise UnreadableError(
            f"its header says {header_hz:g} Hz but its time column says {column_hz:g} Hz; give "
            f"--sample-rate {column_hz:g} if the column is right, or --time-column none if not"
        )

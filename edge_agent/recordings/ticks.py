"""Stamps that many rows share, such as whole seconds. Only their counts can show lost rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings.dataset import Chunk, Request
from edge_agent.signals import Floats, Mask

_SHORTEST_TICK_S = 0.099
"""Finer stamps that rows share are a computer's times of arrival, which keep no step."""
_FEWEST_ROWS = 4
_SCATTERED_ROWS = 10
"""Finer stamps would let so many lost rows be bridged."""


class Ticks(NamedTuple):
    """One item for each stamp."""

    rows: NDArray[np.intp]
    whole: Mask
    """Whether the stamps before and after it are there, so that it should have all its rows."""
    short: Mask
    """Whether it is whole, and yet lacks rows that its neighbours do not make up for."""


def ticks_of(times_s: Floats) -> Ticks | None:
    """None unless the rows share stamps that are evenly spaced."""
    changed = times_s[1:] != times_s[:-1]
    if not 2 <= np.count_nonzero(changed) <= len(times_s) / _FEWEST_ROWS:
        return None
    changes = np.flatnonzero(changed) + 1
    steps_s = times_s[changes] - times_s[changes - 1]
    tick_s = float(np.quantile(steps_s, 0.5, method="lower"))
    next_ones = np.abs(steps_s - tick_s) < 0.01 * tick_s
    whole = np.append(False, next_ones) & np.append(next_ones, False)
    if tick_s < _SHORTEST_TICK_S or 2 * whole.sum() < len(changes) - 1:
        return None
    rows = np.diff(changes, prepend=0, append=len(times_s))
    excess = np.where(whole, rows - np.median(rows[whole]), 0)
    # Rounding moves a count by one. Beyond that, allow four standard deviations of the rest.
    allowed = 1.5 + 6 * np.median(np.abs(excess[whole]))
    # Rows that were only held up arrive under the next stamps.
    around = np.convolve(excess.clip(min=0), np.ones(5))[2:-2]
    short = (excess < -allowed) & (excess + around < excess / 2)
    # Where a row or two is lost all the time, gaps would leave nothing to analyse.
    beside_long = np.convolve(short & (excess < -_SCATTERED_ROWS), np.ones(3))[1:-1] > 0
    if (short & ~beside_long).mean() > 0.05:
        short &= beside_long
    return Ticks(rows, whole, short & (not _is_buffering(rows, short)))


def _is_buffering(rows: NDArray[np.intp], short: Mask) -> bool:
    """Where rows are stamped a buffer at a time, some stamps have one buffer less, in turn."""
    if len(apart := np.diff(np.flatnonzero(short))) < 3:
        return False
    buffers = np.median(rows) / np.median(np.median(rows) - rows[short])
    in_turn = np.ptp(np.quantile(apart, (0.05, 0.95))) <= 2 + 0.3 * apart.mean()
    return bool(in_turn and abs(buffers - round(buffers)) < 0.05 * buffers)


def _wanders(rows: NDArray[np.intp]) -> bool:
    """Late rows keep the running count near its line, whereas lost ones let it walk away."""
    if len(rows) < 10:
        return False
    return bool(np.ptp(np.cumsum(rows - rows.mean())) > 1 + 1.3 * np.ptp(rows) + 2e-4 * rows.sum())


def without_short_ticks(chunks: Iterable[Chunk], request: Request) -> Iterator[Chunk]:
    """Nothing tells where under its stamp a loss lies, so all of that stamp becomes a gap."""
    held: Chunk | None = None
    short, wandering, before_s = 0, "", np.nan
    for chunk in chunks:
        if (times_s := chunk.times_s) is None:
            yield chunk
            continue
        values = chunk.values
        if held and held.times_s is not None:
            values, times_s = np.hstack([held.values, values]), np.append(held.times_s, times_s)
        # The stamp before these rows shows whether their first one is whole.
        if not (ticks := ticks_of(np.append(before_s, times_s) if held else times_s)):
            held = None
            yield Chunk(values, float(times_s[0]), chunk.done, times_s)
            continue
        kept = np.repeat(~ticks.short, ticks.rows)[bool(held) :]
        short += int(ticks.short.sum())
        if _wanders(counts := ticks.rows[ticks.whole & ~ticks.short]):
            wandering = f"from {counts.min()} to {counts.max()}"
        # The last stamp may go on in the next chunk.
        end = len(times_s) - int(ticks.rows[-1])
        held = Chunk(values[:, end:], float(times_s[end]), chunk.done, times_s[end:])
        before_s, kept[end:] = times_s[end - 1], False
        part = kept if ticks.short.any() else slice(end)
        yield Chunk(values[:, part], float(times_s[part][0]), chunk.done, times_s[part])
    if held:
        yield held
    if short:
        request.note(
            f"rows are missing under {short} of its time stamps, which are too coarse to show "
            "where; the other rows with those stamps were left out, as gaps"
        )
    if wandering:
        request.note(
            f"{wandering} rows share each of its time stamps, so rows were lost or its rate "
            f"wanders; {request.sample_rate_hz:g} Hz is only the mean rate, and damping will read "
            "too high; let the logger write finer times"
        )

"""The rows of tables of frequencies, gathered by their times into the baseline's windows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_agent.detectors.baseline.observation import Observation
from edge_agent.errors import UserError
from edge_agent.recordings import dates
from edge_agent.signals import Floats

MOST_FREQUENCIES = 64
_SHORTEST_WINDOW_S = 1.0
_POSSIBLE_C = (-70.0, 80.0)
"""No sensor checks see a table, and loggers write 85, 99.9 or -99.9 for a failed thermometer."""
_SAME_MODE = 0.15
"""Neither weather nor damage moves a frequency by a larger share from one window to another."""
_MOST_REPEATED = 0.05
"""Of the windows. A clock that is put back in autumn repeats fewer times than this."""


class Rows(NamedTuple):
    """One file's."""

    path: Path
    times_s: Floats
    frequencies_hz: Floats
    """(rows, columns)"""
    temperatures_c: dict[str, Floats]


class _Window(NamedTuple):
    path: Path
    """Of its first row."""
    frequencies_hz: set[float]
    temperatures_c: Floats

    def is_other(self, path: Path, row_hz: set[float]) -> bool:
        """Whether a row of this time measures the same modes again, and so is another window.

        Pooled, the healthy frequencies of the one would hide the lowered ones of the other.
        """
        known_hz = self.frequencies_hz
        # One file's rows of a single frequency may be those of two close modes.
        if row_hz <= known_hz or (len(row_hz) < 2 and path == self.path):
            return False
        near = [any(abs(hz / other - 1) < _SAME_MODE for other in known_hz) for hz in row_hz]
        return 2 * sum(near) > len(near)


def _temperatures_c(rows: Rows, names: Sequence[str], note: Callable[[str], None]) -> Floats:
    """(rows, names)"""
    temperatures_c = np.full((len(rows.times_s), len(names)), np.nan)
    for name, values in rows.temperatures_c.items():
        if (failed := (values <= _POSSIBLE_C[0]) | (values >= _POSSIBLE_C[1])).any():
            note(
                f"{rows.path}: took {failed.sum()} of the readings of {name}, such as "
                f"{values[failed][0]:g} °C, for a failed thermometer's"
            )
        temperatures_c[:, names.index(name)] = np.where(failed, np.nan, values)
    return temperatures_c


def windows_of(
    tables: Sequence[Rows], note: Callable[[str], None]
) -> list[tuple[float, Observation]]:
    """In time order, each with its UTC time."""
    names = tuple(dict.fromkeys(name for table in tables for name in table.temperatures_c))
    windows: dict[float, _Window] = {}
    repeated: list[str] = []
    for table in tables:
        path, temperatures_c = table.path, _temperatures_c(table, names, note)
        rows = zip(
            table.times_s.tolist(), table.frequencies_hz.tolist(), temperatures_c, strict=True
        )
        for time_s, row, readings_c in rows:
            # Programs pad short rows with NaN, 0 or a number such as -9999.
            row_hz = {each for each in row if 1e-2 < each < 2e4}
            window = windows.setdefault(time_s, _Window(path, set(), readings_c))
            if window.is_other(path, row_hz):
                repeated.append(f"{path} has the modes of {dates.iso(time_s)} a second time")
                continue
            window.frequencies_hz.update(row_hz)
            np.copyto(window.temperatures_c, readings_c, where=np.isnan(window.temperatures_c))
            if len(window.frequencies_hz) > MOST_FREQUENCIES:
                raise UserError(
                    f"{path}: {dates.iso(time_s)} has over {MOST_FREQUENCIES} frequencies; "
                    "give each window a time of its own"
                )
    if len(repeated) > max(1, _MOST_REPEATED * len(windows)):
        raise UserError(
            f"{repeated[0]}, and so do {len(repeated) - 1} more rows; give each window a time of "
            "its own, such as 2024-03-31 14:00, and name its column with --time-column"
        )
    if repeated:
        note(f"{repeated[0]}; left out {len(repeated)} such rows, as when a clock is put back")
    ordered = sorted(windows)
    step_s = float(np.quantile(np.diff(ordered), 0.25)) if len(ordered) > 1 else 3600.0
    step_s = max(round(step_s), _SHORTEST_WINDOW_S)
    return [
        (
            time_s,
            Observation(
                time_s - ordered[0] + step_s,
                step_s,
                np.array(sorted(windows[time_s].frequencies_hz)),
                windows[time_s].temperatures_c,
                thermometers=names,
            ),
        )
        for time_s in ordered
    ]

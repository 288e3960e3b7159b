"""A recording from named arrays, as MATLAB and .npz files hold them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings.arrays import Fetch, table_recording
from edge_agent.recordings.clock import RATE_NAME, is_time_name
from edge_agent.recordings.recording import Recording, UnreadableError

Variables = Mapping[str, Any]
"""Arrays, or anything sliced like one. Text is an array of strings. Fields are ``outer.inner``."""

_STEP = r"dt|delta_?t|time_?step|sampl(e|ing)_?(interval|period)"
_NAMES = r"labelshulp|labels?|names?|columns|channels?|ch(an(nel)?)?_?(names?|labels?)"
_FEWEST_SAMPLES = 10
_Z24_RATE_HZ = 100.0
"""Files with ``labelshulp`` come from the Z24 bridge, and do not state their rate."""


def _called(variables: Variables, pattern: str, kinds: str) -> list[NDArray[Any]]:
    return [
        np.asarray(value).ravel()
        for name, value in variables.items()
        if re.fullmatch(pattern, name.rpartition(".")[2], re.IGNORECASE)
        and value.dtype.kind in kinds
    ]


def _words(variables: Variables, pattern: str, count: int) -> list[str]:
    for words in _called(variables, pattern, "US"):
        if len(words) == count:
            return [word.strip() for word in words.astype(str).tolist()]
    return []


def _rate_hz(variables: Variables) -> float | None:
    for pattern, power in ((RATE_NAME, 1), (_STEP, -1)):
        for value in _called(variables, pattern, "fiu"):
            if len(value) == 1 and 0 < value[0] < np.inf:
                return float(f"{float(value[0]) ** power:.12g}")
    return None


def variables_recording(
    name: str,
    kind: str,
    opened: Callable[[], AbstractContextManager[Variables]],
    hint_hz: float | None,
) -> Recording:
    """The longest real arrays are the channels. Others may give their names, units and rate."""
    with opened() as variables:
        shapes = {
            key: value.shape
            for key, value in variables.items()
            if value.dtype.kind in "fiu" and len(value.shape) in (1, 2) and min(value.shape)
        }
        length = max(map(max, shapes.values()), default=0)
        if length < _FEWEST_SAMPLES:
            raise UnreadableError("holds no array of samples; save one as samples x channels")
        widths = {
            key: min(shape) if len(shape) == 2 else 1
            for key, shape in shapes.items()
            if max(shape) == length
        }
        signals = [key for key in widths if not is_time_name(key.rpartition(".")[2])] or [*widths]
        others = [key for key in widths if key not in signals]
        columns = [(key, index) for key in signals + others for index in range(widths[key])]
        count = sum(widths[key] for key in signals)
        labels = _words(variables, _NAMES, count) or [
            key if widths[key] == 1 else str(index) if len(signals) == 1 else f"{key}.{index}"
            for key, index in columns[:count]
        ]
        labels += [key.rpartition(".")[2] for key, _ in columns[count:]]
        units = _words(variables, "units?", count) or _words(variables, "units?", 1) * count
        rate_hz = _rate_hz(variables)
        notes = []
        if "labelshulp" in variables and not rate_hz:
            rate_hz = hint_hz or _Z24_RATE_HZ
        if shorter := [key for key, shape in shapes.items() if 16 < max(shape) < length]:
            notes.append(f"shorter arrays were left out: {', '.join(shorter[:8])}")

        recording = table_recording(
            name,
            kind,
            labels,
            length,
            _Columns(opened, columns, variables).opened,
            sample_rate_hz=rate_hz,
            hint_hz=hint_hz,
            units=units and units + [""] * (len(columns) - count),
        )
    return replace(recording, notes=tuple(notes))


class _Columns:
    """Opens the file anew for each reading, but for the first, which finds it open."""

    def __init__(
        self,
        reopened: Callable[[], AbstractContextManager[Variables]],
        columns: Sequence[tuple[str, int]],
        variables: Variables,
    ) -> None:
        self._reopened, self._columns, self._open = reopened, columns, [variables]

    @contextmanager
    def opened(self) -> Iterator[Fetch]:
        with nullcontext(self._open.pop()) if self._open else self._reopened() as variables:

            def fetch(wanted: Sequence[int], start: int, stop: int) -> list[NDArray[Any]]:
                columns = [self._columns[index] for index in wanted]
                parts = {key: _rows(variables[key], start, stop) for key in dict(columns)}
                return [parts[key][index] for key, index in columns]

            yield fetch


def _rows(array: Any, start: int, stop: int) -> NDArray[Any]:
    if len(array.shape) == 1:
        return np.asarray(array[start:stop])[None]
    if array.shape[0] >= array.shape[1]:
        return np.asarray(array[start:stop]).T
    return np.asarray(array[:, start:stop])

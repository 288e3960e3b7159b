"""A dataset from named arrays, as NumPy, MATLAB and HDF5 files hold them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.recordings import dates
from edge_agent.recordings.clock import Column, is_time_name
from edge_agent.recordings.columns import Fetch, labelled, sliced_dataset
from edge_agent.recordings.dataset import (
    MAX_CHANNELS,
    Dataset,
    UnreadableError,
    check_width,
    is_possible,
)
from edge_agent.recordings.epochs import epoch_of
from edge_agent.recordings.rates import RATE_NAME, rates_agree
from edge_agent.recordings.selection import Selection, listed

Variables = Mapping[str, Any]
"""Arrays, or anything sliced like one. Text is an array of strings. Fields are ``outer.inner``."""
_Place = tuple[str, int | str]
"""A variable, and a column or a field of it."""

_STEP = r"dt|delta_?t|time_?step|sampl(e|ing)_?(interval|period)"
_NAMES = r"labelshulp|labels?|names?|columns|channels?|ch(an(nel)?)?_?(names?|labels?)"
_START = r"start_?(time|date)?|t0"
_REAL = "fiumM"
"""The kinds of array that can be columns: numbers, durations and dates."""
_FEWEST_SAMPLES = 10
_Z24_RATE_HZ = 100.0
"""Files with ``labelshulp`` come from the Z24 bridge, and do not state their rate."""


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _called(variables: Variables, pattern: str, kinds: str) -> dict[str, NDArray[Any]]:
    """Small variables of such a name, by what they lie inside."""
    return {
        name.rpartition(".")[0]: np.asarray(value).ravel()
        for name, value in reversed(list(variables.items()))
        if re.fullmatch(pattern, _leaf(name), re.IGNORECASE)
        and value.dtype.kind in kinds
        and prod(value.shape) <= MAX_CHANNELS
    }


def _nearest(found: Mapping[str, Any], name: str, usual: Any = None) -> Any:
    """What is stated of a variable itself, or else of what it lies inside."""
    while name and name not in found:
        name = name.rpartition(".")[0]
    return found.get(name, usual)


def _rates_hz(variables: Variables) -> dict[str, float]:
    rates_hz: dict[str, float] = {}
    for pattern, power in ((RATE_NAME, 1), (_STEP, -1)):
        for inside, value in _called(variables, pattern, "fiu").items():
            if len(value) == 1 and 0 < value[0] < np.inf:
                rate_hz = float(f"{float(value[0]) ** power:.12g}")
                # A step beside a rate may just as well be in milliseconds.
                own_hz = rates_hz.setdefault(inside, rate_hz)
                if not (rates_agree(rate_hz, own_hz) or rates_agree(1000 * rate_hz, own_hz)):
                    raise UnreadableError(
                        f"states both {own_hz:g} Hz and a step of {value[0]:g} s; correct one"
                    )
    return rates_hz


def _words(variables: Variables, pattern: str, places: Sequence[_Place], shared: bool) -> list[str]:
    """One for each place, from a list as long as they are or as their own variable is wide."""
    found = {
        k: [w.strip() for w in v.astype(str)] for k, v in _called(variables, pattern, "US").items()
    }
    # What is stated of another array, such as the times, does not hold for these.
    own_names = {name for name, _ in places}
    found = {k: v for k, v in found.items() if k in own_names or k not in variables}
    if whole := next((each for each in found.values() if len(each) == len(places)), None):
        return whole
    words, lists = [], [each for inside, each in found.items() if inside not in variables]
    for name, column in places:
        own = _nearest(found, name, next(iter(lists)) if len(lists) == 1 else [])
        if name in found and isinstance(column, int) and len(own) == len(_columns(variables[name])):
            words.append(own[column])
        else:
            words.append(own[0] if shared and len(own) == 1 else "")
    return words


def _columns(array: Any) -> Sequence[int | str]:
    if array.dtype.names:
        fields = (name for name in array.dtype.names if array.dtype[name].kind in _REAL)
        return [*fields] * (len(array.shape) == 1)
    real = array.dtype.kind in _REAL and len(array.shape) in (1, 2)
    return range(min(array.shape) if len(array.shape) == 2 else 1) if real else ()


def variables_dataset(
    name: str,
    kind: str,
    opened: Callable[[], AbstractContextManager[Variables]],
    selection: Selection,
    loss: str = "",
) -> Dataset:
    """The longest real arrays are the channels. Others may give their names, units and rate."""
    with opened() as variables:
        lengths = {key: max(value.shape) for key, value in variables.items() if _columns(value)}
        length = max(lengths.values(), default=0)
        if length < _FEWEST_SAMPLES:
            raise UnreadableError("holds no array of samples; save one as samples x channels")
        longest = [key for key in lengths if lengths[key] == length]
        check_width(sum(len(_columns(variables[key])) for key in longest))
        clocks = [k for k in longest if is_time_name(_leaf(k)) or variables[k].dtype.kind in "mM"]
        signals = [key for key in longest if key not in clocks] or longest
        places = [(key, each) for key in signals for each in _columns(variables[key])]
        stated = zip(places, _words(variables, _NAMES, places, False), strict=True)
        labels = [label or _label(variables, *place, len(signals)) for place, label in stated]
        units = _words(variables, "units?", places, True)
        for key in (key for key in clocks if key not in signals):
            # Each group's times stand before its own arrays, which then follow them.
            group = key.removesuffix(_leaf(key))
            at = next((at for at, (k, _) in enumerate(places) if k.startswith(group)), 0)
            places.insert(at, (key, 0))
            labels.insert(at, _leaf(key))
            units.insert(at, "".join(_called(variables, "units?", "U").get(key, [])[:1]))
        rates_hz = _rates_hz(variables)
        usual_hz = next(iter(rates_hz.values()), None)
        if "labelshulp" in variables and not usual_hz:
            usual_hz = selection.sample_rate_hz or _Z24_RATE_HZ
        columns = [
            labelled(label, selection, unit, sample_rate_hz=_nearest(rates_hz, key, usual_hz))
            for label, unit, (key, _) in zip(labels, units, places, strict=True)
        ]
        columns = [*map(partial(_as_clock, variables), places, columns)]

        @contextmanager
        def reopened() -> Iterator[Fetch]:
            with opened() as again:
                yield partial(_fetch, again, places)

        first = partial(_fetch, variables, places)
        dataset = sliced_dataset(
            name, kind, columns, length, reopened, selection, first=first, loss=loss
        )
        others = [
            k
            for k, v in variables.items()
            if k not in longest and prod(v.shape) > 16 and v.dtype.kind not in "US"
        ]
        starts = _called(variables, _START, "Ufiu")
    if others:
        dataset = dataset.noting(f"arrays of other shapes were left out: {listed(others)}")
    named = selection.channels or ()
    chosen = [k for (k, _), c in zip(places, columns, strict=True) if any(map(c.is_called, named))]
    starts = {inside: each for inside, each in starts.items() if len(each) == 1}
    usual = next(iter(starts.values()), [""])
    stated_starts = {_nearest(starts, key, usual)[0] for key in chosen or signals}
    return dataset if dataset.epoch_s is not None else _dated(dataset, stated_starts, selection)


def _as_clock(variables: Variables, place: _Place, column: Column) -> Column:
    """Dates and durations are fetched as seconds."""
    dtype = variables[place[0]].dtype
    kind = (dtype[place[1]] if dtype.names else dtype).kind
    if kind == "M":
        return replace(column, kind="stamp", epoch_s=0.0, zoned=False)
    return replace(column, name="time", unit="s") if kind == "m" else column


def _dated(dataset: Dataset, starts: set[Any], selection: Selection) -> Dataset:
    """By a start that is stated as text or as a number."""
    if len(starts) > 1:
        raise UnreadableError(
            "its arrays start at different times; choose those of one run with --channels"
        )
    if not isinstance(start := starts.pop(), str):
        epoch = epoch_of("date", number := np.array([start], np.float64))
        if not epoch or epoch.high < 1e5:
            return dataset
        start_s, local, step_s = float(epoch.unix_s(number)[0]), epoch.local, float(start % 1 == 0)
    elif dates.has_date(start) and (selection.date_order or re.match(r"\d{4}|[^/]*$", start)):
        start_s = dates.stamp_s(start, selection.date_order or "dmy")
        local, step_s = not dates.has_zone(start), dates.step_s(start)
    else:
        return dataset
    if not is_possible(start_s):
        return dataset.noting(f"its start time {start} is not used")
    epoch_s = start_s - dataset.span_s[0]
    return replace(dataset, epoch_s=epoch_s, epoch_step_s=step_s, local="start" if local else "")


def _label(variables: Variables, key: str, column: int | str, arrays: int) -> str:
    if key and isinstance(column, int) and len(_columns(variables[key])) == 1:
        return key
    return str(column) if arrays == 1 else f"{key}.{column}"


def _fetch(
    variables: Variables, places: Sequence[_Place], wanted: Sequence[int], start: int, stop: int
) -> list[NDArray[Any]]:
    chosen = [places[index] for index in wanted]
    parts = {key: _rows(variables[key], start, stop) for key in dict(chosen)}
    return [_unpacked(variables, key, parts[key][column]) for key, column in chosen]


def _unpacked(variables: Variables, key: str, values: NDArray[Any]) -> NDArray[Any]:
    """Times become seconds. Counts are scaled as the CF conventions have it (section 8.1)."""
    if values.dtype.kind in "mM":
        zero = np.zeros((), values.dtype)
        seconds: NDArray[Any] = (values - zero) / np.timedelta64(1, "s")
        return seconds
    if f"{key}._FillValue" in variables:
        values = np.where(values == variables[f"{key}._FillValue"], np.nan, values)
    if f"{key}.scale_factor" in variables:
        values = values * variables[f"{key}.scale_factor"] + variables.get(f"{key}.add_offset", 0)
    return values


def _rows(array: Any, start: int, stop: int) -> NDArray[Any]:
    """As (channels, samples), or as records."""
    if len(array.shape) == 2 and array.shape[0] < array.shape[1]:
        return np.asarray(array[:, start:stop])
    rows = np.asarray(array[start:stop])
    return rows if rows.dtype.names else np.atleast_2d(rows.T)

"""What each of a file's channels measures, and which are the vibration."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from edge_agent.quantities import TEMPERATURE, VIBRATION, Conversion, conversion
from edge_agent.recordings.dataset import Dataset, Track, UnreadableError
from edge_agent.recordings.rates import NOMINAL_RATE, rates_agree
from edge_agent.recordings.selection import MAX_RATE_HZ, Selection, find, key, listed

SLOWEST_VIBRATION_HZ = 2.0
"""No bridge's modes show below this rate. It is likelier that a time has lost its unit."""
_THERMOMETER = re.compile(r"temperatur|temp(?![a-z])", re.IGNORECASE)
_ACCELEROMETER = re.compile(r"acc(?!ura)|beschl|^(a|gf)_?[xyz]\d*$", re.IGNORECASE)
_NO_VIBRATION = re.compile(
    r"gyr|^magn?(et.*|[ _]?[xyz])$|euler|quat|orient|^(roll|pitch|yaw|[mq]_?[wxyz])$|status|flag"
    r"|batt|rssi|counter|marker|accuracy|^(id|index|record|error|crc|no\.?|nr\.?)$"
    r"|^(lat(itude)?|lon(gitude)?|year|month|day|hour|min(ute)?|sec(ond)?|ms|dt(_\w+)?)$",
    re.IGNORECASE,
)
_NO_VIBRATION_UNIT = re.compile(
    r"(m?(rad|deg)|°)(/s(ec)?| ?s\^?-1)|m?dps|[uµμnm]t|hpa", re.IGNORECASE
)
_SCALED_UNIT = re.compile(r"(\d*\.?\d+(?:e[-+]?\d+)?)(?:/(\d+))?\s*(\D.*)")


@dataclass(frozen=True)
class Roles:
    """Indices of a dataset's tracks."""

    vibration: tuple[int, ...]
    slow: tuple[int, ...]
    thermometers: tuple[int, ...]
    """Among the slow ones."""
    guessed: bool
    """True if neither the user nor a unit picked the vibration."""


def is_selected_by(pattern: str, track: Track) -> bool:
    return _is_named(pattern, track) or fnmatchcase(key(track.name), key(pattern))


def _is_named(name: str, track: Track) -> bool:
    return key(name) in (key(track.name), key(track.alias))


def _stated_unit(track: Track, selection: Selection) -> str | None:
    """A name overrules the file. A pattern only fills in, and the longest that fits wins."""
    for pattern, unit in selection.units:
        if _is_named(pattern, track):
            return unit
    if track.file_unit.lower() not in ("", "-", "count", "counts") or track.spare == "counter":
        return None
    fitting = [each for each in selection.units if is_selected_by(each[0], track)]
    return max(fitting, key=lambda each: len(each[0]))[1] if fitting else None


def _measured(track: Track, selection: Selection) -> Track:
    unit, gain = _stated_unit(track, selection), 1.0
    if unit and (scaled := _SCALED_UNIT.fullmatch(unit)):
        unit, gain = scaled[3], float(scaled[1]) / (int(scaled[2] or 1) or 1)
    word = track.file_unit if unit is None else unit
    found = conversion(word, track.name, selection.quantities)
    return replace(track, file_unit=word, conversion=found._replace(scale=found.scale * gain))


def described(dataset: Dataset, selection: Selection) -> Dataset:
    """With a name of its own for each track, and its quantity."""
    shared = Counter(key(track.name) for track in dataset.tracks)
    seen: Counter[str] = Counter()
    tracks = []
    for track in dataset.tracks:
        name = (shared[key(track.name)] > 1 and track.alias) or track.name
        seen[key(name)] += 1
        name += f" #{seen[key(name)]}" * (seen[key(name)] > 1)
        tracks.append(_measured(replace(track, name=name), selection))
    return replace(dataset, tracks=tuple(tracks))


def as_logged(track: Track) -> Track:
    """Strain or force that stands in for vibration keeps the unit that models were trained on."""
    if track.quantity in (None, VIBRATION.name, TEMPERATURE.name):
        return track
    own = track.conversion.quantity and track.conversion.quantity.conversion(track.file_unit)
    gain = track.conversion.scale / (own.scale if own else 1.0)
    return replace(track, conversion=Conversion(None, track.file_unit.strip(), gain))


def _found(tracks: Sequence[Track], names: Sequence[str] | None) -> list[int]:
    return list(dict.fromkeys(index for index in find(tracks, names or ()) if index is not None))


def _is_thermometer(track: Track) -> bool:
    named = not track.unit and bool(_THERMOMETER.search(track.name))
    return named or track.quantity == TEMPERATURE.name


def _fastest(tracks: Sequence[Track], indices: Sequence[int]) -> list[int]:
    top_hz = max((tracks[index].sample_rate_hz or 0 for index in indices), default=0)
    lowest_hz = (1 - NOMINAL_RATE) * top_hz
    return [index for index in indices if (tracks[index].sample_rate_hz or 0) >= lowest_hz]


def _likely_vibration(dataset: Dataset, indices: Sequence[int], has_slow: bool) -> list[int]:
    """Among channels whose units do not tell."""
    tracks = dataset.tracks
    likely = [
        index
        for index in indices
        if not (track := tracks[index]).spare
        and not _is_thermometer(track)
        and not _NO_VIBRATION.search(track.name)
        and not _NO_VIBRATION_UNIT.fullmatch(track.file_unit)
    ]
    named = [index for index in likely if _ACCELEROMETER.search(tracks[index].name)]
    likely = _fastest(tracks, named or likely)
    if likely and has_slow:
        rate_hz = tracks[likely[0]].sample_rate_hz
        if rate_hz < SLOWEST_VIBRATION_HZ if rate_hz else dataset.has_times and not named:
            return []
    return likely


def assign_roles(
    dataset: Dataset, selection: Selection, expected: Selection, stand_in: bool = False
) -> Roles:
    """With ``stand_in``, strain and the like are the vibration of a file that has no other."""
    tracks = dataset.tracks
    filled = [index for index, track in enumerate(tracks) if track.length != 0]
    told = [index for index in filled if _is_thermometer(tracks[index])]
    thermometers = [*told, *_found(tracks, expected.temperatures)]
    if selection.temperatures is not None:
        thermometers = _found(tracks, selection.temperatures)
    taken = {*thermometers, *told}
    rest = [index for index in filled if index not in taken]
    kinds = {index: tracks[index].conversion.quantity for index in rest}
    sampled = [i for i, kind in kinds.items() if kind and kind.sampled]
    sampled = [i for i in sampled if tracks[i].spare != "magnitude"]
    watched = {*_found(tracks, (*selection.slow, *expected.slow))} - {*sampled}
    others = [i for i, kind in kinds.items() if kind and not kind.sampled]
    # A slow logger's accelerations must not keep its other channels from being watched.
    slowest_hz = SLOWEST_VIBRATION_HZ if others or watched else 0
    sampled = [i for i in sampled if (tracks[i].sample_rate_hz or slowest_hz) >= slowest_hz]
    guessed = False
    if selection.channels:
        vibration = _found(tracks, selection.channels)
    elif remembered := _found(tracks, expected.channels):
        rate_hz = tracks[remembered[0]].sample_rate_hz
        alike = [index for index in sampled if tracks[index].sample_rate_hz == rate_hz]
        vibration = sorted({*alike, *remembered}) if alike else remembered
    elif not (vibration := _fastest(tracks, sampled)):
        unknown = [index for index, kind in kinds.items() if not kind and index not in watched]
        vibration = _likely_vibration(dataset, unknown, bool(taken or others or watched))
        if stand_in and not vibration:
            vibration = _likely_vibration(dataset, others, bool(taken))
        guessed = True
    slow = sorted({*thermometers, *others, *watched} - {*vibration})
    in_degrees = {*thermometers} | watched & {*told}
    return Roles(tuple(vibration), tuple(slow), tuple(i for i in slow if i in in_degrees), guessed)


def check_named(tracks: Sequence[Track], names: Sequence[str]) -> None:
    for name, index in zip(names, find(tracks, names), strict=True):
        if index is None:
            raise UnreadableError(f"has no channel {name!r}; it has {listed(tracks)}")


def stated_rate_hz(own_hz: float | None, stated_hz: float | None) -> float | None:
    """The user's rate if the file has none or agrees with it."""
    if own_hz and stated_hz and not rates_agree(stated_hz, own_hz):
        raise UnreadableError(
            f"is sampled at {own_hz:g} Hz, not the {stated_hz:g} Hz that was stated; "
            "leave the sample rate out, or correct it"
        )
    return stated_hz or own_hz


def vibration_rate_hz(
    dataset: Dataset, indices: Sequence[int], selection: Selection, expected: Selection
) -> float:
    tracks = [dataset.tracks[index] for index in indices]
    if dataset.timing == "falling":
        raise UnreadableError("its rows run from the newest to the oldest; sort them by their time")
    if len(_fastest(tracks, range(len(tracks)))) < len(tracks):
        rates = ", ".join(f"{each.name!r} {each.sample_rate_hz or 0:g} Hz" for each in tracks[:20])
        raise UnreadableError(f"its channels differ in rate ({rates}); choose some with --channels")
    rate_hz = stated_rate_hz(tracks[0].sample_rate_hz, selection.sample_rate_hz)
    rate_hz = rate_hz or expected.sample_rate_hz
    if not rate_hz:
        why = "none is stated, and no column of evenly rising times with a unit shows it"
        raise UnreadableError(
            f"gives no sample rate ({dataset.untimed or why}); give --sample-rate HZ "
            "(sample_rate_hz in the settings), or --time-column NAME with --units NAME=ms"
        )
    asked = selection.channels or selection.sample_rate_hz or expected.sample_rate_hz == rate_hz
    if rate_hz < SLOWEST_VIBRATION_HZ and not asked:
        raise UnreadableError(
            f"seems to be sampled at {rate_hz:.3g} Hz, which is too slow for vibration; give the "
            "units of its times or channels, as in --units time=us, or name them with --channels"
        )
    if rate_hz > MAX_RATE_HZ:
        raise UnreadableError(f"is sampled at {rate_hz:g} Hz; the limit is {MAX_RATE_HZ:g} Hz")
    return rate_hz

"""Units in headings, and units of time. ``quantities`` knows the others."""

import re
from collections.abc import Sequence

from edge_agent.quantities import QUANTITIES, Quantity, plain_unit

_LONGEST_LABEL = 200
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "sek", "sekunden"), 1.0),
    **dict.fromkeys(("secondes", "secondi", "seconden", "segundos", "s.sss", "ss.sss"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds", "millisekunden"), 1e-3),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "mins", "minutes", "minuten"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hours", "std", "stunden"), 3600.0),
    **dict.fromkeys(("d", "days"), 86400.0),
}
_OTHER = re.compile(
    r"[umnck]?(v|a|pa|hz|bar|l|nm|dps)|[umn]t|volts?|voltage.*|hpa|psi|rpm|counts?|lsb|kg|db|utc"
    r"|-|%.*|[\w°]{1,5}/\w{1,5}|rads-1|(yy|dd|hh|mm)[-:/.ymdhsf]+"
)
_NAME_AND_UNIT = (
    re.compile(r"(.*\S)\s*[(\uff08](.*)[)\uff09]"),
    re.compile(r"(.*?\S)(?: / | in |, )(?![A-Z]$)(\S+)(?: \(.*\))?"),
    re.compile(r"(t|[Tt]ime|Zeit|[^/]+(?=/m?g$))/(\w+)"),
)


def seconds_per(word: str) -> float | None:
    """The length of a unit of time, or None for any other word."""
    return _SECONDS_PER_UNIT.get(plain_unit(word).removesuffix("."))


def is_unit(word: str, quantities: Sequence[Quantity] = QUANTITIES) -> bool:
    if not (plain := plain_unit(word)):
        return False
    known = plain in _SECONDS_PER_UNIT or _OTHER.fullmatch(plain)
    return bool(known or any(quantity.conversion(word) for quantity in quantities))


def split_label(label: str, quantities: Sequence[Quantity] = QUANTITIES) -> tuple[str, str]:
    """A column's name and unit, from ``deck [g]``, ``deck (m/s²)`` or ``deck_g``."""
    label = label.strip()
    if len(label) > _LONGEST_LABEL:
        return label, ""
    if match := re.fullmatch(r"(.*?\S)[\s_]*\[([^\[\]]*)\]", label):
        return (label, "") if match[2].isdigit() else (match[1], match[2].strip())
    for pattern in _NAME_AND_UNIT:
        if (match := pattern.fullmatch(label)) and is_unit(match[2], quantities):
            return match[1].rstrip("_/"), match[2].strip()
    # A last letter may just as well number the sensor (deck_A ... deck_G), so the name must agree.
    if match := (
        re.fullmatch(r"(?i).+_(mg|mps2|m_s2|ms2|m/s2|deg_?[cf]|mm|kn|ue|ustrain|mrad)", label)
        or re.fullmatch(r"(?i:.*acc.*|a?_?[xyz]\d*|.*\d)_(g)", label)
        or re.fullmatch(r"(?i).*temp(?:.*[_ ]|erature)?([cfk])", label)
        or re.fullmatch(r"(?i)(seconds|millis|micros)_?elapsed", label)
    ):
        return label, match[1]
    match = re.fullmatch(r"(?i)(?:t|.*(?:time|zeit).*|elapsed)[_ ](\w+)", label)
    if match and seconds_per(match[1]):
        return label, match[1]
    match = re.fullmatch(r"(?i).+ (°\w|deg ?[cf]|mg|[cm]?m/s\S+|[uµμ]m/m|mm|kn)", label)
    return label, match[1] if match and is_unit(match[1], quantities) else ""

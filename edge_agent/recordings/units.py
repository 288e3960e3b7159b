"""Units as loggers spell them. Accelerations become g and temperatures °C."""

import re
from typing import NamedTuple

G = "g"
CELSIUS = "°C"
_LONGEST_LABEL = 200
_MPS2 = 1 / 9.80665

_G_PER_UNIT = {
    **dict.fromkeys(("g", "gs", "g's", "gn", "gpk", "gpeak"), 1.0),
    **dict.fromkeys(("mg", "millig"), 1e-3),
    **dict.fromkeys(("ug", "microg"), 1e-6),
    **dict.fromkeys(("m/s2", "ms-2", "ms2", "mps2", "m/s/s", "m/sec2", "meters/second2"), _MPS2),
    **dict.fromkeys(("cm/s2", "cm/s/s", "cm/sec2", "cm/sec/sec", "gal"), _MPS2 / 100),
    **dict.fromkeys(("mm/s2", "mm/s/s", "mm/sec2"), _MPS2 / 1000),
    **dict.fromkeys(("in/s2", "in/sec2"), _MPS2 * 0.0254),
    **dict.fromkeys(("ft/s2", "ft/sec2"), _MPS2 * 0.3048),
    "um/s2": _MPS2 * 1e-6,
    "nm/s2": _MPS2 * 1e-9,
}
_TEMPERATURE = re.compile(
    r"(?:°|o|deg\.?|degrees?|grad)?(?:(c|celsius|centigrade)|(f|fahrenheit)|(k|kelvins?))"
)
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hours"), 3600.0),
    **dict.fromkeys(("d", "days"), 86400.0),
}
_OTHER = re.compile(
    r"[umck]?(v|a|n|m|pa|hz|bar|l|nm|rad|strain|ε|eps)|volts?|voltage.*|newtons?|hpa|psi|lbf|in"
    r"|deg|°|rpm|counts?|kg|db|utc|-|%.*|\w{1,5}/\w{1,5}|(yy|dd|hh|mm)[-:/.ymdhsf]+"
)
_LOOKALIKES = str.maketrans(
    {"²": "2", "⁻": "-", "µ": "u", "μ": "u", "º": "°", "˚": "°", "℃": "°c", "℉": "°f"}
    # "â" is left over where a logger encoded "°" or "²" twice.
    | dict.fromkeys(" _^*·[]()â")
)


class Conversion(NamedTuple):
    """``value * scale + offset`` is in ``unit``."""

    unit: str
    scale: float = 1.0
    offset: float = 0.0


def _plain(word: str) -> str:
    return word.strip().lower().translate(_LOOKALIKES)


def conversion(word: str) -> Conversion:
    """How to reach g or °C. Any other unit stays as it is."""
    plain = _plain(word)
    if plain in _G_PER_UNIT:
        return Conversion(G, _G_PER_UNIT[plain])
    if match := _TEMPERATURE.fullmatch(plain):
        if match[2]:
            return Conversion(CELSIUS, 5 / 9, -160 / 9)
        return Conversion(CELSIUS, 1.0, -273.15 if match[3] else 0.0)
    return Conversion("" if plain in ("-", "none") else word.strip())


def seconds_per(word: str) -> float | None:
    """The length of a unit of time, or None for any other word."""
    return _SECONDS_PER_UNIT.get(_plain(word))


def is_unit(word: str) -> bool:
    known = conversion(word).unit in (G, CELSIUS) or seconds_per(word)
    return bool(known or _OTHER.fullmatch(_plain(word)))


def split_label(label: str) -> tuple[str, str]:
    """A column's name and unit, from ``deck [g]``, ``deck (m/s²)`` or ``deck_g``."""
    label = label.strip()
    if len(label) > _LONGEST_LABEL:
        return label, ""
    if match := re.fullmatch(r"(.*?\S)[\s_]*\[([^\[\]]*)\]", label):
        return (label, "") if match[2].isdigit() else (match[1], match[2].strip())
    match = re.fullmatch(r"(.*\S)\s*[(\uff08](.*)[)\uff09]", label) or re.fullmatch(
        r"(.*\S) / (.*)", label
    )
    if match and is_unit(match[2]):
        return match[1].rstrip("_"), match[2].strip()
    # A last letter may just as well number the sensor (deck_A ... deck_G), so the name must agree.
    if match := (
        re.fullmatch(r".+_(mg|mps2|m_s2|ms2|m/s2|deg_?[cf])", label, re.IGNORECASE)
        or re.fullmatch(r"(?i:.*acc.*|a?[xyz]\d*|.*\d)_(g)", label)
        or re.fullmatch(r".*temp(?:.*_|erature)?([cfk])", label, re.IGNORECASE)
        or re.fullmatch(r"(?:t|.*time.*|elapsed)_(s|sec|ms|us|ns|min|h)", label, re.IGNORECASE)
    ):
        return label, match[1]
    return label, ""

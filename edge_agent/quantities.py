"""What sensors measure, the unit that each quantity is kept in, and how loggers spell others."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

_LOOKALIKES = str.maketrans(
    {"²": "2", "⁻": "-", "µ": "u", "μ": "u", "º": "°", "˚": "°", "℃": "°c", "℉": "°f"}
    # "â" is left over where a logger encoded "°" or "²" twice.
    | dict.fromkeys(" _^*·[]()â")
)


@lru_cache(maxsize=1024)
def plain_unit(word: str) -> str:
    """A unit without the letter case and the ornaments that differ from logger to logger."""
    return word.strip().lower().translate(_LOOKALIKES)


@dataclass(frozen=True)
class Quantity:
    """One kind of measurement. Every channel of it is converted to ``unit``."""

    name: str
    unit: str
    scales: Mapping[str, float] = field(default_factory=dict)
    """Other units, spelled as ``plain_unit`` gives them, and how much of ``unit`` each is."""
    offsets: Mapping[str, float] = field(default_factory=dict)
    """What to add after scaling, for units with another zero."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """Units that other sensors use too, each with a pattern that the channel's name must hold."""
    sampled: bool = False
    """Whether its channels are sampled together and cut into windows. The rest are slow ones."""
    check: Callable[..., Any] | None = None
    """Makes a channel's ``SlowCheck``, in place of the one that only misses absent readings."""

    def conversion(self, word: str) -> "Conversion | None":
        """How to reach ``unit``, or None if ``word`` is no unit of this quantity."""
        plain = plain_unit(word)
        scale = 1.0 if plain == plain_unit(self.unit) else self.scales.get(plain)
        if scale is None:
            return None
        return Conversion(self, self.unit, scale, self.offsets.get(plain, 0.0))


class Conversion(NamedTuple):
    """``value * scale + offset`` is in ``unit``."""

    quantity: Quantity | None
    unit: str
    scale: float = 1.0
    offset: float = 0.0


def _each(words: str, value: float) -> dict[str, float]:
    return dict.fromkeys(words.split(), value)


def _degrees(*names: str) -> str:
    prefixes = ("", "°", "o", "deg", "deg.", "degree", "degrees", "grad")
    return " ".join(prefix + name for prefix in prefixes for name in names)


_MPS2 = 1 / 9.80665
_RADIAN = 180 / math.pi
_POUND_FORCE = 4.4482216e-3
_FAHRENHEIT, _KELVIN = (
    _degrees("f", "fahr", "fahr.", "fahrenheit"),
    _degrees("k", "kelvin", "kelvins"),
)

VIBRATION = Quantity(
    "vibration",
    "g",
    _each("gs g's gn gpk gpeak", 1.0)
    | _each("mg millig", 1e-3)
    | _each("ug microg", 1e-6)
    | _each("m/s2 ms-2 ms2 mps2 m/s/s m/sec2 meters/second2", _MPS2)
    | _each("cm/s2 cm/s/s cm/sec2 cm/sec/sec gal", _MPS2 / 100)
    | _each("mm/s2 mm/s/s mm/sec2", _MPS2 / 1000)
    | _each("in/s2 in/sec2", _MPS2 * 0.0254)
    | _each("ft/s2 ft/sec2", _MPS2 * 0.3048)
    | {"um/s2": _MPS2 * 1e-6, "nm/s2": _MPS2 * 1e-9},
    # Magnetometers are read in gauss, and scales in grams.
    shared=dict.fromkeys(("g", "mg"), r"^(?!.*(magnet|weight|\bmag[ _]?[xyz]))"),
    sampled=True,
)
TEMPERATURE = Quantity(
    "temperature",
    "°C",
    _each(f"{_degrees('c', 'celsius', 'centigrade')} {_KELVIN}", 1.0) | _each(_FAHRENHEIT, 5 / 9),
    offsets=_each(_FAHRENHEIT, -160 / 9) | _each(_KELVIN, -273.15),
)
STRAIN = Quantity(
    "strain",
    "µm/m",
    _each("ustrain ustr microstrain microstrains uε ue ueps uin/in", 1.0)
    | _each("mm/m mstrain ‰", 1e3)
    | _each("strain ε eps m/m mm/mm in/in", 1e6),
    # Tiltmeters are also read in millimetres to the metre.
    shared={"mm/m": "strain|dms|dehn|^sg"},
)
DISPLACEMENT = Quantity(
    "displacement",
    "mm",
    {"um": 1e-3, "cm": 10.0, "m": 1e3, "ft": 304.8} | _each("in inch inches", 25.4),
)
TILT = Quantity(
    "tilt",
    "°",
    _each("deg deg. degree degrees", 1.0)
    | {"mdeg": 1e-3, "arcmin": 1 / 60, "arcsec": 1 / 3600, "rad": _RADIAN, "urad": _RADIAN / 1e6}
    | _each("mrad mm/m", _RADIAN / 1e3),
    shared={"mm/m": "tilt|incl|neig|rot"},
)
FORCE = Quantity(
    "force",
    "kN",
    _each("n newton newtons", 1e-3)
    # No bridge is measured in millinewtons, so letter case does not matter here either.
    | {"mn": 1e3, "lbf": _POUND_FORCE, "kgf": 9.80665e-3, "tf": 9.80665}
    | _each("kip kips", 1e3 * _POUND_FORCE),
)
WIND = Quantity(
    "wind",
    "m/s",
    _each("km/h kph kmh", 1 / 3.6)
    | _each("kt kts knot knots", 1852 / 3600)
    | {"mph": 0.44704, "meters/second": 1.0},
    # A geophone's vibration is in m/s as well.
    shared=dict.fromkeys(("m/s", "meters/second"), r"wind|gust|anemo|^ws"),
)
HUMIDITY = Quantity(
    "humidity", "%", _each("%rh rh% %r.h. %rf", 1.0), shared={"%": r"humid|feucht|(?<![a-z])rh"}
)
QUANTITIES = (VIBRATION, TEMPERATURE, STRAIN, DISPLACEMENT, TILT, FORCE, WIND, HUMIDITY)


def conversion(
    word: str, name: str = "", quantities: Sequence[Quantity] = QUANTITIES
) -> Conversion:
    """The quantity of the channel ``name`` in the unit ``word``. An unknown unit stays as it is."""
    plain = plain_unit(word)
    for quantity in quantities:
        found = quantity.conversion(word)
        if found and re.search(quantity.shared.get(plain, ""), name, re.IGNORECASE):
            return found
    return Conversion(None, "" if plain in ("-", "none") else word.strip())

"""What a user states about files, and how names are matched."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edge_agent.errors import UserError
from edge_agent.quantities import QUANTITIES, Quantity
from edge_agent.recordings.dataset import Track
from edge_agent.recordings.dates import ORDERS

if TYPE_CHECKING:
    from edge_agent.settings.replay import FileSettings

MAX_RATE_HZ = 1e7


@dataclass(frozen=True)
class Selection:
    """What a user states or a model remembers about recordings. None leaves it to the file."""

    sample_rate_hz: float | None = None
    channels: tuple[str, ...] | None = None
    temperatures: tuple[str, ...] | None = None
    time_column: str | None = None
    """Its name, or ``none`` to count rows instead."""
    date_order: str | None = None
    """``dmy``, ``mdy``, ``ymd`` or ``ydm``."""
    units: tuple[tuple[str, str], ...] = ()
    """Pairs of a channel's name, or a pattern such as ``T-*``, and its unit."""
    timezone: str | None = None
    """An IANA name, for times that name no zone."""
    slow: tuple[str, ...] = ()
    """Channels that limits watch, which are slow ones even if their units do not say so."""
    quantities: Sequence[Quantity] = field(default=QUANTITIES, hash=False, repr=False)

    def __post_init__(self) -> None:
        # A script may give one name, a list of them, or a mapping of units.
        for field_name in ("channels", "temperatures", "slow"):
            if (names := getattr(self, field_name)) is not None:
                vars(self)[field_name] = (names,) if isinstance(names, str) else tuple(names)
        if isinstance(units := vars(self)["units"], Mapping):
            vars(self)["units"] = tuple(units.items())
        if self.sample_rate_hz is not None and not 0 < self.sample_rate_hz <= MAX_RATE_HZ:
            raise UserError(f"the sample rate must be above 0 and at most {MAX_RATE_HZ:g} Hz")
        if self.date_order not in (None, *ORDERS):
            raise UserError(f"the date order is {self.date_order!r}; use {', '.join(ORDERS)}")
        if self.timezone is not None:
            # The settings take a tenth of a second to load.
            from edge_agent.settings.replay import known_zone

            try:
                known_zone(self.timezone)
            except ValueError as error:
                raise UserError(f"the time zone {self.timezone!r} is unknown; {error}") from error

    @classmethod
    def from_settings(cls, settings: "FileSettings") -> "Selection":
        return cls(
            settings.sample_rate_hz,
            settings.channels,
            settings.temperatures,
            settings.time_column,
            settings.date_order,
            tuple(settings.units.items()),
            settings.timezone,
        )


def key(name: str) -> str:
    """Names match whatever their letter case and spacing."""
    return " ".join(name.casefold().split())


def find(tracks: Sequence[Track], names: Iterable[str]) -> list[int | None]:
    """The track that each name selects."""
    numbered = list(enumerate(tracks))[::-1]
    places = {key(track.alias): index for index, track in numbered if track.alias}
    places |= {key(track.name): index for index, track in numbered}
    return [places.get(key(name)) for name in names]


def listed(items: Sequence[Track] | Sequence[str]) -> str:
    names = [each if isinstance(each, str) else each.name for each in items[:40]]
    return ", ".join(map(repr, names)) + ", ..." * (len(items) > 40)

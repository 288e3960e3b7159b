"""The values that pass between sources, the pipeline and detectors.

Arrays in them are shared, never copied: whoever makes one does not write to it afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

CALIBRATION = 0.025
"""A smaller change of rate is a better measurement of the same clock, and no break in the data."""
MOST_TURNS = 2.5
"""A reading lasts for so many of its intervals, so that one may be missed and the next be late."""
_ROUNDING_S = 1e-6
"""A reading that was taken with a sample stays with it, whichever way its time was rounded."""


@dataclass(frozen=True)
class Channel:
    """One sensor's output."""

    name: str
    unit: str = "g"
    """Its quantity's unit; otherwise the file's own word, or empty if it has none."""
    full_scale: float | None = None
    """The magnitude at which the sensor or its input clips, in ``unit``, where that is known."""
    quantity: str = "vibration"
    """The name of a ``Quantity``."""
    rate_hz: float | None = None
    """How often a slow channel is read, where that is known. The others share their layout's."""
    converted_from: str = ""
    """The unit that its logger uses, if the values have been rescaled from that."""

    def stale_after_s(self, interval_s: float) -> float:
        """A reading is stale after two missed turns, within ten minutes to two hours.

        ``interval_s`` is the time since the one before, which a retry may have made short.
        """
        turn_s = max(interval_s, 1 / self.rate_hz if self.rate_hz else 0.0)
        return min(max(MOST_TURNS * turn_s, 600.0), 7200.0)


def thermometers(*names: str) -> tuple[Channel, ...]:
    return tuple(Channel(name, "°C", quantity="temperature") for name in names)


@dataclass(frozen=True)
class Layout:
    """What one source delivers. A live source knows this even while its device is unplugged."""

    channels: tuple[Channel, ...]
    """Sampled together, as the rows of each block. With none, blocks only carry the time."""
    sample_rate_hz: float
    """The nominal rate. Blocks carry the true one, which a DAQ may have set higher."""
    slow: tuple[Channel, ...] = ()
    """Each read on a clock of its own, at any rate, and delivered as ``Readings``."""
    simulated: bool = True
    """True for everything but a live sensor, so for replayed measurements too."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels)

    @property
    def slow_names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.slow)

    @property
    def temperatures(self) -> tuple[str, ...]:
        """The names of the slow channels that are thermometers."""
        return tuple(channel.name for channel in self.slow if channel.quantity == "temperature")

    @property
    def pending(self) -> bool:
        """Whether the source has yet to learn its channels, as an empty folder has."""
        return not (self.channels or self.slow or self.simulated)

    def beside(self, layouts: Sequence["Layout"]) -> "Layout":
        """As a window sees this source: with the other sources' slow channels after its own."""
        others = (channel for each in layouts if each is not self for channel in each.slow)
        return replace(self, slow=(*self.slow, *others))


@dataclass(frozen=True)
class Readings:
    """What one slow channel reported during a block, on its own clock."""

    offsets_s: Floats
    """Rising, from the block's first sample. Negative for a reading taken just before it."""
    values: Floats
    """In the channel's unit. NaN where the device reports a fault, such as an open thermocouple."""

    def between(self, limits_s: Floats, starts_s: Sequence[float]) -> list["Readings"]:
        """Those from each limit to the next, each timed from its own start."""
        spans = pairwise(self.offsets_s.searchsorted(limits_s).tolist())
        return [
            Readings(self.offsets_s[first:last] - start_s, self.values[first:last])
            if first < last
            else NO_READINGS
            for (first, last), start_s in zip(spans, starts_s, strict=False)
        ]


NO_READINGS = Readings(np.empty(0), np.empty(0))


@dataclass(frozen=True)
class Block:
    """An unbroken run of raw samples, of any length."""

    samples: Samples
    """(channels, n) in the layout's order and units. NaN where a channel has no value."""
    sample_rate_hz: float
    time_s: float
    """UTC seconds of the first sample. A label only: it may step either way."""
    gap_s: float | None = None
    """None if this continues the block before. Else the time lost between them, 0 if unknown."""
    readings: tuple[Readings, ...] = ()
    """One for each of the layout's slow channels, or empty when none has anything new."""
    pause_s: float = 0.0
    """How long its source may be silent after it, as a logger that delivers hourly files is."""
    late: bool = False
    """It is older than its source's rhythm explains: it raises alarms, and vouches for nothing."""
    recording_s: float | None = None
    """Set if it is read from storage, which can wait: the start of its unbroken run there."""

    @property
    def duration_s(self) -> float:
        return float(self.samples.shape[1] / self.sample_rate_hz)

    def part(self, start: int, stop: int) -> "Block":
        """Samples ``start`` to ``stop``. Parts that tile the block hold each reading once."""
        return self if stop - start == self.samples.shape[1] else self.parts((start, stop))[0]

    def parts(self, edges: Sequence[int]) -> list["Block"]:
        """The ``part`` from each of these samples to the next."""
        rate_hz = self.sample_rate_hz
        edges_s = [edge / rate_hz for edge in edges]
        # Readings from before the first sample or after the last belong to the parts at the ends.
        limits_s = np.subtract(edges_s, _ROUNDING_S)
        if not edges[0]:
            limits_s[0] = -np.inf
        if edges[-1] >= self.samples.shape[1]:
            limits_s[-1] = np.inf
        columns = [each.between(limits_s, edges_s) for each in self.readings]
        rows = zip(*columns, strict=True) if columns else repeat(())
        return [
            Block(
                self.samples[:, start:stop],
                rate_hz,
                self.time_s + start_s,
                None if start else self.gap_s,
                readings,
                self.pause_s,
                self.late,
            )
            for (start, stop), start_s, readings in zip(
                pairwise(edges), edges_s, rows, strict=False
            )
        ]


@dataclass(frozen=True)
class Trigger:
    """Starts a window at each hammer blow."""

    level: float
    """The least peak that counts as a blow, in the channels' unit."""
    lead_s: float = 0.0
    """How much of the window comes before the blow."""


@dataclass(frozen=True)
class WindowSpec:
    """The windows that a detector judges."""

    channels: tuple[str, ...]
    sample_rate_hz: float
    n_samples: int
    slow: tuple[str, ...] = ()
    """The slow channels whose latest readings each window carries."""
    trigger: Trigger | None = None
    """None for windows that follow each other without a pause."""

    @property
    def duration_s(self) -> float:
        return self.n_samples / self.sample_rate_hz


@dataclass(frozen=True)
class Window:
    """A stretch of signal with no gap in it, shaped as a ``WindowSpec`` asks."""

    samples: Samples
    """(channels, n) in the spec's order and at its rate. Rows not ``usable`` may hold NaN."""
    sample_rate_hz: float
    usable: Mask
    """(channels,) False where the raw samples failed a sensor check."""
    readings: Floats
    """(slow channels,) in the spec's order. NaN where one is stale or faulty."""
    time_s: float
    """UTC seconds at the window's end. A label only."""
    elapsed_s: float
    """The data clock at the window's end: samples plus gaps. It never runs back, restarts too."""

    @property
    def duration_s(self) -> float:
        return float(self.samples.shape[1] / self.sample_rate_hz)

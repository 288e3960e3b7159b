"""What is gathered over a minute of data for its summary."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_agent.detectors.contract import Finding
from edge_agent.features.spectra import dots, means
from edge_agent.messages import ModeReading, SlowSummary
from edge_agent.signals import Block, Floats, Layout, Samples

# Summaries are most of a gateway's traffic, and four digits are all that a plot of levels shows.
_LEVEL_DIGITS = 4
# A strain or a position may move by a little about a large offset.
_READING_DIGITS = 7
# Pieces wait to be measured together, until they hold so many values.
_VALUES_AT_ONCE = 1 << 15


def _short(value: float, digits: int = _LEVEL_DIGITS) -> float:
    return float(f"{value:.{digits}g}")


def _named(names: Sequence[str], values: Floats) -> dict[str, float | None]:
    return {
        name: _short(value) if math.isfinite(value) else None
        for name, value in zip(names, values.tolist(), strict=True)
    }


def short_modes(modes: Sequence[ModeReading]) -> list[ModeReading]:
    return [
        ModeReading(
            track=mode.track,
            frequency_hz=round(mode.frequency_hz, 4),
            damping_ratio=mode.damping_ratio and round(mode.damping_ratio, 4),
            expected_hz=mode.expected_hz and round(mode.expected_hz, 4),
        )
        for mode in modes
    ]


@dataclass(frozen=True)
class Levels:
    """A ``Summary``'s fields that come from the raw data."""

    duration_s: float
    rms: dict[str, float | None] = field(default_factory=dict)
    peak: dict[str, float | None] = field(default_factory=dict)
    temperatures_c: dict[str, float | None] = field(default_factory=dict)
    readings: dict[str, SlowSummary] = field(default_factory=dict)


class LevelMeter:
    """Each sampled channel's RMS and peak about its mean, and each slow one's mean and extremes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._slow = [row for row, each in enumerate(layout.slow) if each.quantity != "temperature"]
        self._clear()

    def _clear(self) -> None:
        self.duration_s = 0.0
        self._waiting: list[Samples] = []
        self._energy, self._count = np.zeros((2, len(self._layout.channels)))
        self._peak = np.full(len(self._layout.channels), np.nan)
        self._readings: defaultdict[int, list[tuple[int, float, float, float]]] = defaultdict(list)

    def add(self, piece: Block) -> None:
        self.duration_s += piece.duration_s
        if self._waiting and self._waiting[0].shape != piece.samples.shape:
            self._measure()
        self._waiting.append(piece.samples)
        if len(self._waiting) * piece.samples.size >= _VALUES_AT_ONCE:
            self._measure()
        for row in self._slow if piece.readings else ():
            values = piece.readings[row].values
            if len(values := values[np.isfinite(values)]):
                self._readings[row].append((len(values), values.sum(), values.min(), values.max()))

    @np.errstate(invalid="ignore", over="ignore")
    def _measure(self) -> None:
        """A sampled channel counts only in the pieces where it has no missing value."""
        swings, self._waiting = np.array(self._waiting, np.float32), []
        length = swings.shape[2]
        # The rounding of a large offset's mean would outweigh a quiet sensor's noise.
        swings -= swings[:, :, :1].copy()
        swings -= means(swings)[:, :, None]
        energies = dots(swings, swings)
        whole = np.isfinite(energies)
        self._energy += energies.sum(axis=0, where=whole)
        self._count += length * whole.sum(axis=0)
        peaks = np.abs(swings, out=swings).max(axis=2)
        self._peak = np.fmax(self._peak, np.fmax.reduce(peaks, where=whole, initial=np.nan))

    def take(self, temperatures_c: Floats) -> Levels:
        if self._waiting:
            self._measure()
        with np.errstate(invalid="ignore"):
            rms = np.sqrt(self._energy / self._count)
        layout = self._layout
        readings = {}
        for row, pieces in sorted(self._readings.items()):
            counts, sums, lows, highs = zip(*pieces, strict=True)
            channel = layout.slow[row]
            readings[channel.name] = SlowSummary(
                quantity=channel.quantity,
                unit=channel.unit,
                count=sum(counts),
                mean=_short(sum(sums) / sum(counts), _READING_DIGITS),
                min=_short(min(lows), _READING_DIGITS),
                max=_short(max(highs), _READING_DIGITS),
            )
        levels = Levels(
            round(self.duration_s, 3),
            _named(layout.names, rms),
            _named(layout.names, self._peak),
            _named(layout.temperatures, temperatures_c),
            readings,
        )
        self._clear()
        return levels


class _Means:
    def __init__(self) -> None:
        self._values: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._values[name].append(value)

    def rounded(self) -> dict[str, float]:
        found = ((name, sum(values) / len(values)) for name, values in self._values.items())
        return {name: round(mean, 3) for name, mean in found if math.isfinite(mean)}


class Digest:
    """The detectors' findings since the last summary."""

    def __init__(self) -> None:
        self._probabilities = _Means()
        self._scores = _Means()
        self._modal: Finding | None = None

    def add(self, finding: Finding) -> None:
        self._probabilities.add(finding.probabilities)
        self._scores.add(finding.scores)
        if finding.modes:
            self._modal = finding

    def add_shadow(self, finding: Finding) -> None:
        """A model on trial shows in the scores alone."""
        self._scores.add({f"shadow:{label}": p for label, p in finding.probabilities.items()})
        self._scores.add(
            {
                "shadow_declined": float(finding.declined is not None),
                "shadow_alarm": float(bool(finding.concerns)),
            }
        )

    def fields(self) -> dict[str, Any]:
        """Its part of a ``Summary``."""
        modal = self._modal
        return {
            "probabilities": self._probabilities.rounded(),
            "scores": self._scores.rounded(),
            "modes": short_modes(modal.modes) if modal else [],
            "temperature_c": modal and modal.temperature_c and round(modal.temperature_c, 2),
        }

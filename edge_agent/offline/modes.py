"""The modes of a recording, for ``edge_agent.identify_modes`` and ``edge-agent modes``."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.modes import Complexes, Identified, Mode, identify
from edge_agent.features.modes.confidence import frequency_errors_hz
from edge_agent.offline.blas import one_thread
from edge_agent.recordings import Playlist, Selection
from edge_agent.recordings.selection import listed
from edge_agent.recordings.whole import Recording, gathered
from edge_agent.signals import Block, Floats, Samples

LONGEST_S = 3600.0
"""Over more than this, temperature would smear the modes."""
_MOST_VALUES = 1 << 24
_MOST_MISSING = 0.05


@dataclass(frozen=True, eq=False)
class FoundMode:
    """One mode of a recording."""

    frequency_hz: float
    damping_ratio: float
    shape: Floats
    """(channels,) Amplitudes: the largest is 1, and those that move against it are negative."""
    complex_shape: Complexes = field(repr=False)
    """The same with each channel's phase."""
    frequency_error_hz: float
    """One standard error."""


@dataclass(frozen=True, eq=False)
class Modes(Sequence[FoundMode]):
    """The modes of a recording's longest unbroken stretch, by rising frequency."""

    name: str
    channels: tuple[str, ...]
    samples: Samples = field(repr=False)
    sample_rate_hz: float
    found: Identified
    notes: list[str]

    def __len__(self) -> int:
        return len(self.found.modes)

    @overload
    def __getitem__(self, index: int) -> FoundMode: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[FoundMode]: ...
    def __getitem__(self, index: int | slice) -> FoundMode | Sequence[FoundMode]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        mode = self.found.modes[index]
        shape = _signed(mode)
        error_hz = self._errors_hz[index]
        return FoundMode(mode.frequency_hz, mode.damping_ratio, shape, mode.shape, error_hz)

    @cached_property
    @one_thread()
    def _errors_hz(self) -> list[float]:
        errors_hz = frequency_errors_hz(self.samples, self.sample_rate_hz, self.found.modes)
        return [float(f"{each:.2g}") for each in errors_hz]

    @property
    def duration_s(self) -> float:
        return float(self.samples.shape[1] / self.sample_rate_hz)

    def as_json(self) -> dict[str, Any]:
        return {
            "channels": self.channels,
            "sample_rate_hz": self.sample_rate_hz,
            "duration_s": self.duration_s,
            "modes": [
                {
                    "frequency_hz": round(mode.frequency_hz, 5),
                    "frequency_error_hz": error_hz,
                    "damping_ratio": round(mode.damping_ratio, 5),
                    "shape": real_shape(mode),
                }
                for mode, error_hz in zip(self.found.modes, self._errors_hz, strict=True)
            ],
            "tones_hz": [round(tone, 4) for tone in self.found.tones_hz],
        }

    def text(self) -> str:
        lines = [f"{self.name}: {self.duration_s:.4g} s at {self.sample_rate_hz:g} Hz"]
        if self.found.modes:
            lines.append(f"mode  frequency  std error  damping  shape ({', '.join(self.channels)})")
        else:
            lines.append("No mode stands out of the noise.")
        for number, mode in enumerate(self.found.modes, 1):
            shape = " ".join(f"{value:+.2f}" for value in real_shape(mode))
            frequency = f"{mode.frequency_hz:#6.4g} Hz  {self._errors_hz[number - 1]:9.2g}"
            lines.append(f"{number:4}  {frequency}  {mode.damping_ratio:7.2%}  {shape}")
        if self.found.tones_hz:
            tones = ", ".join(f"{tone:.4g}" for tone in self.found.tones_hz)
            lines.append(f"Steady tones, set aside: {tones} Hz")
        return "\n".join(lines)


def _signed(mode: Mode) -> Floats:
    """Each channel's amplitude, negative where it moves against the largest."""
    return np.asarray(np.copysign(abs(mode.shape), mode.shape.real))


def real_shape(mode: Mode) -> list[float]:
    return [round(each, 4) for each in _signed(mode).tolist()]


def _most_s(channels: int, sample_rate_hz: float) -> float:
    return min(LONGEST_S, _MOST_VALUES / channels / sample_rate_hz)


@one_thread()
def identify_modes(recording: Recording | Path | str) -> Modes:
    """Identify up to an hour of the recording's longest unbroken stretch."""
    if not isinstance(recording, Recording):
        return modes_of_files([Path(recording)], Selection())
    if not recording.vibration:
        names = listed([channel.name for channel in recording.channels])
        raise UserError(f"{recording.name}: has no vibration channel; choose some from {names}")
    first, stop, _, rate_hz = max(recording.stretches, key=lambda each: each.stop - each.first)
    channels = recording.channels[: len(recording.vibration)]
    most_s = _most_s(len(channels), rate_hz)
    end = min(stop, first + round(most_s * rate_hz))
    samples = np.array([channel.values[first:end] for channel in channels], np.float32)
    notes, unusable = [*recording.notes, *recording.problems], []
    if len(recording.stretches) > 1:
        notes.append("the recording has gaps; its longest unbroken stretch was used")
    if end < stop:
        notes.append(f"only {most_s:.0f} s were used; choose another part with --start")
    for name, channel in zip(recording.vibration, samples, strict=True):
        missing = ~np.isfinite(channel)
        if missing.mean() > _MOST_MISSING or np.ptp(channel[~missing]) == 0:
            unusable.append(name)
            channel[:] = 0
        elif missing.any():
            channel[missing] = channel[~missing].mean()
    notes += [f"channel {name} is flat or lacks many values, and was left out" for name in unusable]
    found = identify(samples, rate_hz)
    return Modes(recording.name, recording.vibration, samples, rate_hz, found, notes)


def modes_of_files(paths: Sequence[Path], selection: Selection, start_s: float = 0.0) -> Modes:
    """Read no more from ``start_s`` on than can be identified, and identify that."""
    playlist = Playlist(paths, selection, purpose="vibration")
    left_s = most_s = _most_s(len(playlist.layout.channels), playlist.layout.sample_rate_hz)

    def opening() -> Iterator[Block]:
        nonlocal left_s
        for block in playlist.blocks(start_s):
            if wanted := round(left_s * block.sample_rate_hz):
                yield block.part(0, wanted)
            if (left_s := left_s - block.duration_s) < -0.5 / block.sample_rate_hz:
                return

    modes = identify_modes(gathered(paths[0].name, playlist, opening()))
    if left_s < -0.5 / playlist.layout.sample_rate_hz:
        modes.notes.append(f"only {most_s:.0f} s were read; choose another part with --start")
    return modes

"""What one accelerometer's level and zero usually do, and when they do something else."""

import math
from dataclasses import dataclass, field

from edge_agent.quality.episode import Doubt
from edge_agent.quality.survey import Survey
from edge_agent.quality.waveform import is_step

_WARM_UP_FRAMES = 3
_MEMORY_S = 86_400.0
_MOST_GROWTH = 1e4
"""One earthquake must not dull the checks for days."""
_COLLAPSE = 20.0
"""A fall that no mode's damping gives within two moments, which are an eighth of a frame."""
_UNDER_FLOOR = 4.0
"""A knock may die away as fast, but only down to the quietest moment so far."""
_DRIFT_RMS = 1.2
"""A frame. The fastest creep measured on sound sensors is 0.33 times their quiet RMS in 10 s."""
_SHORTEST_PACE_S = 1.25
"""Shorter frames are held to the limit for one this long, as the zero soon reaches a rail."""
_DRIFT_SHARE = 0.7
"""Of the typical power, which the square of a frame's step must also pass."""
_STRAIGHT = 0.2
"""The most by which a step may differ from the last, as a share of it."""
_MEAN_ERROR = 0.3
"""What the vibration itself adds to that difference, as a share of its RMS."""
_DRIFT_FRAMES = 2
_JUMP_RMS = 3.0
QUIET = Doubt(
    "quiet",
    "has dropped far below the quietest that it had ever been",
    "Check its mounting, cable and power.",
)
_ZERO_ADVICE = "Check it for water, and its mounting and power."


@dataclass
class Level:
    """Powers are mean squares about a frame's own mean, in the channel's unit."""

    frames: int = 0
    typical_power: float = 0.0
    """The mean, which the heaviest vehicles rule."""
    usual_rms: float = 0.0
    """The geometric mean, which they do not. It includes sway that is slower than a frame."""
    floor_power: float = 0.0
    """Of the quietest moment so far."""
    last_powers: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """Of the last two moments."""
    muted: bool = False
    mean: float | None = None
    step: float = 0.0
    """Of the mean, from the frame before."""
    bend: float = 0.0
    """How far that step differed from the one before it."""
    drifting: int = 0
    """For how many frames."""
    resting: bool = False
    """On one code of a coarse converter."""
    rested_s: float = 0.0
    coarse: bool = False
    resolution: float = 0.0
    """The converter's step, where that is as large as the signal."""

    def collapse(self, frame: Survey, row: int) -> Doubt | None:
        """Vibration dies away, down to the sensor's own noise. A failing sensor drops at once."""
        if self.coarse or self.resting:
            return None
        last = self.last_powers
        if frame.least_powers[row] >= self.floor_power > 0:
            self.muted, self.last_powers = False, (last + frame.last_powers[row])[-2:]
            return None
        # A zero that moves within the frame would hide a dead input.
        powers = [*last, *frame.moments[row].var(axis=1).tolist()]
        self.last_powers = powers[-2:]
        floor = self.floor_power or max(powers)
        if self.muted and min(powers[2:]) < floor / _UNDER_FLOOR**2:
            return QUIET
        self.muted = False
        # Against two moments ago, since a fault may begin in the middle of one.
        for before, power in zip(powers, powers[2:], strict=False):
            floor = min(floor, before or floor)
            if 0 < power < min(before / _COLLAPSE**2, floor / _UNDER_FLOOR**2):
                self.muted = self.frames >= _WARM_UP_FRAMES
                if self.muted:
                    break
        self.floor_power = floor
        return QUIET if self.muted else None

    def drift(self, frame: Survey, row: int, frame_s: float) -> Doubt | None:
        """Where the zero lies does not matter, only whether its motion drowns the vibration."""
        mean = frame.means[row]
        step = 0.0 if self.mean is None else mean - self.mean
        last_step, self.mean, self.step, self.bend = self.step, mean, step, step - self.step
        pace = step if frame_s >= _SHORTEST_PACE_S else step * _SHORTEST_PACE_S / frame_s
        if abs(pace) <= _DRIFT_RMS * self.usual_rms or not self.frames:
            self.drifting = 0
            return None
        if pace**2 < _DRIFT_SHARE * self.typical_power or step * last_step <= 0:
            self.drifting = 0
        # A frame that is loud enough to move its own mean counts neither way.
        elif 10 * step**2 > frame.powers[row]:
            # Slow motion of the structure bends, and a drift goes straight on.
            straight = abs(self.bend) < _STRAIGHT * abs(step) + _MEAN_ERROR * self.usual_rms
            self.drifting = self.drifting + 1 if straight else 0
        if self.drifting >= _DRIFT_FRAMES:
            seen = f"moves its zero by {step:.2g} a frame, against an RMS of {self.usual_rms:.2g}"
            return Doubt("drift", seen, _ZERO_ADVICE)
        if abs(step) > _JUMP_RMS * self.usual_rms and is_step(frame.samples[row]):
            return Doubt("drift", "has a zero that jumps", _ZERO_ADVICE)
        return None

    def learn(self, power: float, frame_s: float) -> None:
        self.frames += 1
        sway, most = abs(self.bend), _JUMP_RMS * self.usual_rms
        rms = math.sqrt(power + (sway * sway if sway < most else most * most))
        if not (self.typical_power and self.usual_rms):
            self.typical_power, self.usual_rms = self.typical_power or power, rms
            return
        rate = max(1 / self.frames, frame_s / _MEMORY_S)
        power = min(power, _MOST_GROWTH * self.typical_power)
        self.typical_power += rate * (power - self.typical_power)
        self.usual_rms *= (rms / self.usual_rms) ** rate

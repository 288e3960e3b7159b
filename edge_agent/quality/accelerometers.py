"""Puts every check to one frame of all the accelerometers.

Its survey decides which rows need a closer look, since most need none.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_agent.quality.arrays import pack, unpack
from edge_agent.quality.episode import Doubt
from edge_agent.quality.hum import HumCheck, Phasors
from edge_agent.quality.level import QUIET, Level
from edge_agent.quality.repeats import Repeats, SavedRepeats
from edge_agent.quality.response import PROOF, Response
from edge_agent.quality.sensitivity import SavedSensitivity, Sensitivity
from edge_agent.quality.spectra import LEAST_SAMPLES, Analyser
from edge_agent.quality.survey import Survey, least_pile, survey
from edge_agent.quality.waveform import find_hold, find_spike, piles_up, rails, rings, together
from edge_agent.signals import Channel, Samples

_SPIKE_CREST = 4.5
_SPIKE_RMS = 6.0
"""Times the typical RMS. A smaller spike holds under 4 % of the power of 1,000 samples."""
_FELT_SAMPLES = 16
_LONGEST_REST_S = 6 * 3600.0
_LONGEST_OVERLOAD_S = 120.0
"""Few earthquakes shake so long, and none hard enough to clip."""
_TURN = 5
"""While nothing is amiss or still to learn, only one frame in so many is compared."""
_PATIENCE_WINDOWS = 2
"""A wrong gain does no harm in so few, so a step that is in doubt may take them to show itself."""
_MOST_PATIENCE = 180
_LEAST_POWER, _MOST_POWER = 1e-30, 1e30
"""Spectra of these still fit a float32. Some loggers write 9.9e37 for an overload."""

_MISSING = Doubt("missing", "gives no values, or is overloaded", "Check its cable and its input.")
_FLAT = Doubt("flat", "holds one value", "Check its cable and its power.")
_CLIPPING = Doubt(
    "clipping", "reaches the end of its range", "Check its bias, or use a wider range."
)
_SPIKES = Doubt(
    "spikes", "has spikes that the bridge does not ring after", "Check its connectors and shield."
)
_REPEATING = Doubt(
    "repeating", "repeats samples that it gave before", "Restart the logger or the DAQ."
)


@dataclass
class SavedAccelerometer:
    level: Level
    response: Response
    repeats: SavedRepeats | None = None
    hum: Phasors = field(default_factory=dict)
    pending: str = ""
    """Samples that wait for enough others to be compared."""


@dataclass
class SavedAccelerometers:
    channels: dict[str, SavedAccelerometer]
    sensitivity: SavedSensitivity | None = None
    learned_form: tuple[float, int] = (0.0, 0)
    frames: int = 0
    wait: int = 0
    overloaded_s: float = 0.0


class Accelerometers:
    """Gives at most one doubt a channel: the plainest that fits."""

    def __init__(
        self, channels: Sequence[Channel], sample_rate_hz: float, ignored: Container[str]
    ) -> None:
        self._channels, self._rate_hz, self._ignored = channels, sample_rate_hz, ignored
        self._rails = rails(channels).tolist()
        self._levels = [Level() for _ in channels]
        self._repeats = Repeats(len(channels))
        self._sensitivity = Sensitivity(channels)
        self._hum = HumCheck(sample_rate_hz, len(channels))
        self.window_s = 0.0
        """Of the shortest window that is judged. Set it before the first frame."""
        self._length = 0
        self._learned_form = sample_rate_hz, 0
        """The rate and the length of the spectra that the pairs have learned from."""
        self._pending: list[Samples] = []
        self._wait = 0
        self._overloaded_s = 0.0

    def _prepare(self, length: int) -> None:
        """The frames' length is known only from the first."""
        self._length, self._frame_s = length, length / self._rate_hz
        # In a short frame the spikes themselves make up most of the RMS.
        self._crest = min(_SPIKE_CREST, length**0.5 / 3.5)
        self._hum.prepare(length)
        self._joined = length * math.ceil(LEAST_SAMPLES / length)
        self._analyser = Analyser(self._joined)
        patience = _PATIENCE_WINDOWS * self.window_s * self._rate_hz / self._joined
        self._sensitivity.haste = PROOF / min(max(PROOF, patience), _MOST_PATIENCE)
        rate_hz, learned = self._learned_form
        if learned != self._analyser.length or abs(rate_hz / self._rate_hz - 1) > 0.02:
            # The bands have moved and are learned afresh. Known faults still stand.
            self._sensitivity.pairs.forget()
            self._learned_form = self._rate_hz, self._analyser.length
            self._pending, self._wait = [], 0

    def survey(self, frames: Samples) -> list[Survey]:
        """Of (frames, channels, n) samples, each of which goes to ``doubts`` in its turn."""
        if frames.shape[2] != self._length:
            self._prepare(frames.shape[2])
        return survey(frames, self._hum)

    @np.errstate(all="ignore")
    def doubts(self, frame: Survey) -> list[Doubt | None]:
        centred, means, powers = frame.centred, frame.means, frame.powers
        doubts = self._dead(frame)
        overloaded = self._clipped(frame, doubts)
        typical = [level.typical_power for level in self._levels]
        hums = self._hum.humming(
            frame.mains, frame.mains_powers, powers, frame.last_powers, typical
        )
        repeating = self._repeats.check(frame.runs, frame.fingerprints)
        for row, level in enumerate(self._levels):
            mean, power = means[row], powers[row]
            if doubts[row] or row in overloaded or not power:
                level.mean = None
                continue
            bar = max(self._crest**2 * power, _SPIKE_RMS**2 * level.typical_power) ** 0.5
            sharp = frame.highs[row] - mean > bar or mean - frame.lows[row] > bar
            found = (
                _REPEATING if repeating[row] else None,
                level.collapse(frame, row),
                _SPIKES if sharp and _has_own_spike(centred, row) else None,
                level.drift(frame, row, self._frame_s),
                hums.get(row),
            )
            if any(found):
                heeded = (each for each in found if each and each.fault not in self._ignored)
                doubts[row] = next(heeded, None)
            # Hum is learned, since it is judged against the whole signal.
            if not doubts[row] or doubts[row] is found[-1]:
                level.learn(power, self._frame_s)
        if not overloaded:
            self._compare(centred, means, powers, doubts)
        weighed = zip(doubts, self._sensitivity.responses, strict=True)
        return [doubt or response.doubt(self._ignored) for doubt, response in weighed]

    def _dead(self, frame: Survey) -> list[Doubt | None]:
        """It also sets the power of a row that never moves to 0, from its rounding error."""
        samples, highs, lows, powers = frame.samples, frame.highs, frame.lows, frame.powers
        doubts: list[Doubt | None] = [None] * len(powers)
        for row, level in enumerate(self._levels):
            if not highs[row] - lows[row] + powers[row] < _MOST_POWER:
                doubts[row] = _MISSING
                continue
            if not frame.holding[row]:
                level.resting, level.rested_s, level.resolution = False, 0.0, 0.0
                continue
            held, level.resting, step = find_hold(samples[row], level.resting, level.coarse)
            level.coarse |= held and level.resting
            level.resolution = step or level.resolution
            if highs[row] == lows[row]:
                powers[row] = 0.0
                level.rested_s += self._frame_s
            else:
                level.rested_s = 0.0
            # A hold at the rail, in a row that also moves, is clipping.
            railed = powers[row] and max(highs[row], -lows[row]) >= self._rails[row]
            if held and not railed and (not level.resting or level.rested_s > _LONGEST_REST_S):
                doubts[row] = _FLAT
        return doubts

    def _clipped(self, frame: Survey, doubts: list[Doubt | None]) -> list[int]:
        """Doubt the rows that clip; or return them, if they are so many that it is an event."""
        samples = frame.samples
        ends = zip(frame.highs, frame.lows, self._rails, strict=True)
        rows = [row for row, (high, low, rail) in enumerate(ends) if high >= rail or -low >= rail]
        if any(frame.crowded):
            rows += [
                row
                for row, doubt in enumerate(doubts)
                if frame.crowded[row]
                and not (doubt or row in rows or self._levels[row].resting)
                and piles_up(samples[row], least_pile(self._length))
            ]
        # It is forgiven slowly, so that sensors which clip with every vehicle are named too.
        self._overloaded_s *= 1 - self._frame_s / 3600
        if not (rows or any(doubts)):
            return rows
        rows = [row for row in rows if not doubts[row]]
        # Some DAQs flag an overload with a lone NaN.
        flagged = [
            row
            for row, high in enumerate(frame.highs)
            if math.isnan(high) and np.isnan(samples[row]).sum() <= 2 * math.ceil(self._frame_s)
        ]
        if together(len(rows + flagged), len(samples)):
            self._overloaded_s += self._frame_s
            if self._overloaded_s <= _LONGEST_OVERLOAD_S:
                for row in flagged:
                    doubts[row] = None
                return rows + flagged
        if "clipping" in self._ignored:
            return rows
        for row in rows:
            doubts[row] = _CLIPPING
        return []

    def _compare(
        self, centred: Samples, means: list[float], powers: list[float], doubts: list[Doubt | None]
    ) -> None:
        """Judge the channels' sensitivity, once it is time and there are samples enough."""
        if self._wait:
            self._wait -= 1
            return
        spoiled = [bool(doubt) and doubt is not QUIET for doubt in doubts]
        if any(spoiled):
            centred = np.where(np.array(spoiled)[:, None], np.float32("nan"), centred)
        if self._joined > self._length:
            self._pending.append(centred + np.array(means, np.float32)[:, None])
            if sum(each.shape[1] for each in self._pending) < self._joined:
                return
            joined, self._pending = np.concatenate(self._pending, axis=1), []
            centred = joined - joined.mean(axis=1, keepdims=True)
        noises = [level.resolution**2 / 12 + _LEAST_POWER for level in self._levels]
        spectra = self._analyser.analyse(centred, noises)
        muted = [doubt is QUIET for doubt in doubts]
        eager = self._sensitivity.check(spectra, means, powers, muted)
        self._wait = 0 if eager else _TURN - 1

    def step_over_gap(self) -> None:
        """A logger may have been zeroed meanwhile."""
        self._pending = []
        for level, response in zip(self._levels, self._sensitivity.responses, strict=True):
            level.mean = None
            response.forget_static()

    def start_over(self) -> None:
        """A simulation or a recording may be played again from its start, which is no fault."""
        self._repeats.forget_sound()

    def accept(self, row: int) -> None:
        self._levels[row] = Level()
        self._repeats.acquit(row)
        self._sensitivity.accept(row)

    def save(self) -> SavedAccelerometers:
        pending = np.concatenate([np.empty((len(self._levels), 0)), *self._pending], axis=1)
        channels = {
            channel.name: SavedAccelerometer(
                self._levels[row],
                self._sensitivity.responses[row],
                self._repeats.save(row),
                self._hum.phasors[row],
                pack(pending[row], "<f4"),
            )
            for row, channel in enumerate(self._channels)
        }
        sensitivity = self._sensitivity.save()
        return SavedAccelerometers(
            channels,
            sensitivity,
            self._learned_form,
            self._repeats.frames,
            self._wait,
            self._overloaded_s,
        )

    def restore(self, saved: SavedAccelerometers) -> None:
        pending = []
        for row, channel in enumerate(self._channels):
            if each := saved.channels.get(channel.name):
                self._levels[row], self._sensitivity.responses[row] = each.level, each.response
                self._hum.phasors[row] = each.hum
                pending.append(unpack(each.pending, "<f4"))
                if each.repeats:
                    self._repeats.restore(row, each.repeats)
        if saved.sensitivity:
            self._sensitivity.restore(saved.sensitivity)
        self._pending = [np.array(pending)] if 0 < len(pending) == len(self._channels) else []
        self._learned_form, self._wait, self._length = saved.learned_form, saved.wait, 0
        self._repeats.frames, self._overloaded_s = saved.frames, saved.overloaded_s


def _has_own_spike(centred: Samples, row: int) -> bool:
    """Whether the row has a spike that is no knock: nothing rings after it, here or elsewhere."""
    place = find_spike(centred[row])
    if place is None:
        return False
    lags = np.abs(centred).argmax(axis=1) - place
    felt = np.flatnonzero((lags >= -2) & (lags <= _FELT_SAMPLES)).tolist()
    return not any(other != row and rings(centred[other], place) for other in felt)

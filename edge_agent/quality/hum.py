"""Mains hum: a tone at 50 or 60 Hz that keeps its strength and phase, as no mode does."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from edge_agent.features.spectra import dots
from edge_agent.quality.episode import Doubt
from edge_agent.signals import Samples

_MAINS_HZ = (50.0, 60.0)
_PART_S = 0.5
"""Tones that would keep their phase from one part to the next then fall on a part's nulls."""
_LEAST_SHARE = 0.15
_LOWEST_RATE_HZ = 99.0
"""Below this the mains would alias in among a bridge's modes."""

Phasors = dict[int, list[tuple[float, float]]]
"""One channel's last two at each of the mains frequencies that is strong, turned to now."""


class HumCheck:
    """Compares each channel's phasors at the mains frequencies from one part to the next."""

    def __init__(self, sample_rate_hz: float, channels: int) -> None:
        self._rate_hz = sample_rate_hz
        self.phasors: list[Phasors] = [{} for _ in range(channels)]

    def prepare(self, length: int) -> None:
        """For frames of this length."""
        sample_rate_hz, self._length = self._rate_hz, length
        self._parts = min(length, max(1, round(length / sample_rate_hz / _PART_S)))
        self._part = length // self._parts
        self._turn = -2j * np.pi * np.array(_MAINS_HZ) / sample_rate_hz
        waves = np.exp(np.outer(np.arange(self._part), self._turn)) * np.sqrt(2) / self._part
        self._waves = waves.astype(np.complex64).view(np.float32)
        self._starts = np.exp(np.outer(self._turn, self._part * np.arange(self._parts)))
        # At the Nyquist frequency a tone counts double and shows no phase, so it must be stronger.
        self._nyquist_shares = [0.6 * (abs(2 * hz - sample_rate_hz) < 1) for hz in _MAINS_HZ]

    def measure(self, centred: Samples) -> tuple[Samples, list[list[float]]]:
        """Each row's phasors in (frames, channels, n), and their summed power."""
        count, channels, _ = centred.shape
        parts = centred[:, :, : self._parts * self._part].reshape(count, -1, self._part)
        phasors = (parts @ self._waves).reshape(count, channels, -1)
        return phasors, dots(phasors, phasors).tolist()

    def humming(
        self,
        phasors: Samples,
        totals: list[float],
        powers: list[float],
        last_powers: list[list[float]],
        typical_powers: list[float],
    ) -> dict[int, Doubt]:
        """By row; one with NaN has no hum. ``last_powers`` are of each row's last moments."""
        # Hum lasts to the end of a frame, so most frames need no closer look.
        rows = zip(last_powers, typical_powers, self.phasors, strict=True)
        if self._rate_hz < _LOWEST_RATE_HZ or not any(
            2 * last[-1] >= _LEAST_SHARE * typical or before for last, typical, before in rows
        ):
            return {}
        found = {}
        for row, (total, power, typical) in enumerate(
            zip(totals, powers, typical_powers, strict=True)
        ):
            before, self.phasors[row] = self.phasors[row], {}
            # It must be strong in most parts.
            if total >= 0.5 * self._parts * _LEAST_SHARE * typical:
                both = phasors[row].view(np.complex64).reshape(-1, 2).T
                if mains_hz := self._steady_hz(row, both, before, power, typical):
                    seen = f"picks up {mains_hz:g} Hz mains hum"
                    found[row] = Doubt("hum", seen, "Check its shield and earth.")
        return found

    def _steady_hz(
        self, row: int, both: NDArray[np.complex64], before: Phasors, power: float, typical: float
    ) -> float | None:
        # Noise alone gives a phasor 2 / part of the frame's power.
        clear = max(_LEAST_SHARE * typical, 8 * power / self._part)
        found = None
        for index, strongest in enumerate(np.abs(both).max(axis=1).tolist()):
            least = max(clear, self._nyquist_shares[index] * min(power, typical)) ** 0.5
            if strongest > least:
                run = [complex(*each) for each in before.get(index, ())]
                run += (both[index] * self._starts[index]).tolist()
                onward = complex(np.exp(-self._turn[index] * self._length))
                turned = [each * onward for each in run[-2:]]
                self.phasors[row][index] = [(each.real, each.imag) for each in turned]
                if _is_steady(run, least):
                    found = _MAINS_HZ[index]
        return found


def _is_steady(phasors: list[complex], least: float) -> bool:
    steady = sum(
        abs(first) > least and abs(second - first) < 0.5 * abs(first)
        for first, second in pairwise(phasors)
    )
    return steady >= max(2, 0.6 * (len(phasors) - 1))

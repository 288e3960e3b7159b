"""A temperate climate with frosty winters, known at any moment without stepping through time."""

import numpy as np
from numpy.typing import ArrayLike

from edge_agent.signals import Floats

DAY_S = 86_400.0
_YEAR_S = 365.2425 * DAY_S
_MEAN_C = 10.0
_WAVES = 40


class Weather:
    """Temperatures as sums of waves, so that a thermal lag is one factor on each wave."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 2])

        def waves(rms: float) -> np.ndarray:
            phases = np.exp(2j * np.pi * rng.random(_WAVES))
            return np.asarray(rms * np.sqrt(2 / _WAVES) * phases)

        fronts_hz = 1 / (DAY_S * np.geomspace(2, 60, _WAVES) * rng.uniform(0.96, 1.04, _WAVES))
        clouds_hz = (1 + rng.uniform(-0.25, 0.25, _WAVES)) / DAY_S
        # Coldest on 20 January, warmest at 14:00 UTC, with wider days in summer.
        season = -np.exp(-2j * np.pi * 20 * DAY_S / _YEAR_S)
        day = np.exp(-2j * np.pi * 14 / 24)
        regular_hz = [1 / _YEAR_S, 1 / DAY_S, 1 / DAY_S + 1 / _YEAR_S, 1 / DAY_S - 1 / _YEAR_S]
        regular_c = [10 * season, 4.5 * day, 0.9 * day * season, 0.9 * day / season]
        self._turns = 2j * np.pi * np.concatenate([regular_hz, fronts_hz, clouds_hz])
        air = np.concatenate([regular_c, waves(3.2), waves(1.0)])
        sun = np.where(self._turns.imag > 2 * np.pi * 0.7 / DAY_S, 1.3, 1.0)
        deck = air * sun / (1 + self._turns * 3600)
        core = deck / (1 + self._turns * 3 * 3600)
        unseen = np.concatenate([np.zeros(4), waves(0.8), waves(0.6)])
        self._amplitudes = np.stack([core, deck, air, unseen], axis=1)

    def _sum(self, time_s: ArrayLike) -> Floats:
        phases = np.exp(np.multiply.outer(time_s, self._turns))
        return np.asarray((phases @ self._amplitudes).real)

    def temperatures_c(self, time_s: ArrayLike) -> Floats:
        """(..., 3): the deck's core, which lags its surface by 3 h; its surface; and the air."""
        return _MEAN_C + self._sum(time_s)[..., :3]

    def moisture(self, time_s: ArrayLike) -> Floats:
        """What else the weather does to a deck, with a mean of 0 and an RMS of 1."""
        return self._sum(time_s)[..., 3]

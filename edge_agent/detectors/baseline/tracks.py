"""How each learned mode shows up in identification, and which frequency of a window it is."""

from typing import Self

import numpy as np

from edge_agent.features.dlm.regression import Forecast
from edge_agent.features.dlm.stored import Array, Stored
from edge_agent.features.modes.tracking import Indices, density, match
from edge_agent.signals import Floats, Mask

_REACH, _BINS = 45.0, 36
"""A mode is followed this many per cent from where it is expected."""
_BIN = 2 * _REACH / _BINS
_RAREST_COMPANY = 2e-4
_NARROWEST = 0.3
"""Of a gate's standard deviation: a very steady mode must stay tracked through small damage."""


class Tracks(Stored):
    presence: Array
    """(modes,) The share of windows in which each was found."""
    usual_misses: Array
    """(modes + 1,) The most windows in a row that usually miss each mode, and all modes."""
    misses: Array
    company: Array
    """(modes, bins) How dense other frequencies are around each mode while it is there itself."""
    strayed: Array
    """(modes,) How far each was from the expected when last found, if that was far."""

    @classmethod
    def blank(cls, presence: Floats, usual_misses: Floats, clutter: float) -> Self:
        """``clutter`` is how many other frequencies a window has for each per cent."""
        company = np.full((len(presence), _BINS), clutter)
        return cls(
            presence=presence,
            usual_misses=usual_misses,
            misses=0 * usual_misses,
            company=company,
            strayed=0 * presence,
        )

    @property
    def overdue(self) -> Mask:
        """For each mode and then for all, whether it has been missing for unusually long."""
        return self.misses > self.usual_misses

    def excuse(self) -> None:
        """Stop waiting for the modes that have gone, until they are next found."""
        self.misses[:-1][self.overdue[:-1]] = -1e9

    def follow(
        self, observed: Floats, forecast: Forecast, agreement: Floats | float, watched: Mask | bool
    ) -> tuple[Indices, Floats]:
        """Each mode's column in ``observed`` or -1, and its value or NaN.

        ``agreement`` is that of the shapes. Only the misses of ``watched`` modes are counted.
        """
        offsets, modes = observed - forecast.expected[:, None], np.arange(len(self.presence))
        near = np.abs(offsets) < _REACH
        bins = ((offsets * near + _REACH) / _BIN).astype(int)
        company = self.company[modes[:, None], bins] + self.company.sum(1)[:, None] / _BINS
        odds = np.minimum(self.presence / (1.001 - self.presence), 20)[:, None] * near
        odds *= (0.03 + agreement**2) / (company + _RAREST_COMPANY)
        # The longer a mode is missing, the likelier it is that it has moved.
        moved = np.where(self.misses > self.usual_misses / 2, 0.5, 0.02)[:-1, None]
        noise = forecast.noise + _NARROWEST**2
        elsewhere = moved / (2 * _REACH)
        if self.strayed.any():
            stayed = density(offsets - self.strayed[:, None], 4 * noise[:, None])
            elsewhere = elsewhere + 0.2 * stayed * (self.strayed != 0)[:, None]
        columns = match(offsets, noise, forecast.doubt, odds, elsewhere)
        values, seen = np.append(observed, np.nan)[columns], columns >= 0
        errors = values - forecast.expected
        far = errors**2 > 25 * (noise + forecast.doubt)
        self.strayed = np.where(seen, errors * far, self.strayed)
        self.misses[:-1] = (self.misses[:-1] + watched) * ~seen
        self.misses[-1] = (self.misses[-1] + 1) * (not seen.any())
        # A machine that runs beside a mode must not pass for it whenever the mode is missed.
        near[:, columns[seen]] = near[~seen | far] = False
        self.company[seen & ~far] *= 0.995
        self.company[near.nonzero()[0], bins[near]] += 0.005 / _BIN
        return columns, values

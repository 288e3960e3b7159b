"""The rows and columns of an SST image, and what both engines do around the transform."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from edge_agent.errors import UserError
from edge_agent.signals import Floats, Samples

MU = 13.4
"""The Morlet wavelet's centre frequency, in standard deviations of its Gaussian spectrum."""
PAPER_SHAPE = (288, 432)
DEFAULT_OCTAVES = 9
MAX_OCTAVES = 18
MAX_SAMPLES = 2**24
MAX_SIDE = 4096


class SstGrid(ABC):
    """An engine that turns ``n_samples`` of one signal into an image of ``shape`` (rows, columns).

    Rows are evenly spaced in log frequency from the top of ``band_hz`` to its bottom. With no band
    they span nine octaves down from Nyquist: 32 rows an octave at the default shape.
    """

    def __init__(
        self,
        sample_rate_hz: float,
        n_samples: int,
        *,
        shape: tuple[int, int] = PAPER_SHAPE,
        band_hz: tuple[float, float] | None = None,
    ) -> None:
        rows, columns = shape
        if not 0 < sample_rate_hz < np.inf:
            raise UserError(f"the sample rate must be above 0 Hz, not {sample_rate_hz}")
        if not 2 <= n_samples <= MAX_SAMPLES:
            raise UserError(f"an SST image takes 2 to {MAX_SAMPLES:,} samples, not {n_samples:,}")
        if not (4 <= rows <= MAX_SIDE and 1 <= columns <= MAX_SIDE):
            raise UserError(
                f"an SST image has 4 to {MAX_SIDE} rows and 1 to {MAX_SIDE} columns, "
                f"not {rows} x {columns}"
            )
        nyquist_hz = sample_rate_hz / 2
        if band_hz is None:
            top_hz, self.rows_per_octave = nyquist_hz, rows / DEFAULT_OCTAVES
        else:
            low_hz, top_hz = band_hz
            least_hz = nyquist_hz / 2**MAX_OCTAVES
            if not least_hz <= low_hz < top_hz <= nyquist_hz:
                raise UserError(
                    f"the band {low_hz:g}:{top_hz:g} Hz does not fit an SST image: its frequency "
                    f"axis is logarithmic, so give one from {least_hz:.2g} up to {nyquist_hz:g} Hz"
                )
            self.rows_per_octave = (rows - 1) / float(np.log2(top_hz / low_hz))
        if self.rows_per_octave < 1:
            raise UserError(f"{rows} rows are under one an octave: add rows or narrow the band")
        self.sample_rate_hz = sample_rate_hz
        self.n_samples = int(n_samples)
        self.shape = (rows, columns)
        self.frequencies_hz: Floats = top_hz * 2 ** (-np.arange(rows) / self.rows_per_octave)
        """The rows' centres, highest first."""
        self.scales: Floats = MU * sample_rate_hz / (2 * np.pi * self.frequencies_hz)
        """One wavelet a row, as ssqueezepy counts them: its envelope's deviation in samples."""
        edges = np.arange(columns + 1) * self.n_samples // columns
        self.column_starts = edges[:-1]
        self.column_stops = np.maximum(edges[1:], edges[:-1] + 1)
        """With fewer samples than columns, neighbouring columns show the same sample."""

    def __call__(self, signal: ArrayLike) -> Samples:
        """The float32 image: each pixel is its row's mean magnitude over its column's samples."""
        samples = np.array(signal, dtype=np.float64)
        if samples.shape != (self.n_samples,):
            raise UserError(
                f"this SST image takes one signal of {self.n_samples} samples, "
                f"not an array of shape {samples.shape}"
            )
        if not np.isfinite(samples).all():
            raise UserError("the signal has missing or infinite samples: cut or fill them first")
        if not (span := np.ptp(samples)):
            return np.zeros(self.shape, np.float32)
        # The wavelet ignores an offset and the transform is linear, so this changes nothing but
        # what float32 can hold: a microvolt on top of gravity is drawn as well as a volt.
        samples -= samples.mean()
        samples /= span
        image = self._transform(samples.astype(np.float32))
        image *= span
        return image

    @abstractmethod
    def _transform(self, samples: Samples) -> Samples:
        """The image of a signal of mean 0 and range 1."""

"""SST pictures as network inputs."""

from typing import Literal

import numpy as np
from pydantic import Field

from edge_agent.features.contract import Extractor, Features
from edge_agent.features.jet import Bytes, Scaling, picture
from edge_agent.features.sst import DEFAULT_TOLERANCE, SstImage
from edge_agent.features.sst_grid import PAPER_SHAPE, SstGrid
from edge_agent.features.sst_reference import ReferenceSstImage
from edge_agent.signals import Samples

Engine = Literal["fast", "ssqueezepy"]


class SstFeatures(Features):
    """The Z24 paper's input: one sensor's SST image in JET colours, uint8 (rows, columns, 3)."""

    type: Literal["sst"] = "sst"
    shape: tuple[int, int] = PAPER_SHAPE
    """The rows and columns of one picture."""
    band_hz: tuple[float, float] | None = None
    """None is nine octaves down from Nyquist."""
    scaling: Scaling = "log"
    segments: Literal[1, 4] = 1
    """With 4, each quarter of the window has a picture, and they lie two by two as text is read."""
    engine: Engine = "fast"
    tolerance: float = Field(DEFAULT_TOLERANCE, ge=0, le=1)
    """The fast engine's."""

    def extractor(self, sample_rate_hz: float, n_samples: int) -> Extractor:
        length = n_samples // self.segments
        rows, columns = self.shape
        side = 2 if self.segments == 4 else 1
        transform = self._engine(sample_rate_hz, length)

        def extract(samples: Samples) -> Bytes:
            pictures = np.empty((len(samples), side, rows, side, columns, 3), np.uint8)
            for channel, segment in np.ndindex(len(samples), self.segments):
                image = transform(samples[channel, segment * length : (segment + 1) * length])
                pictures[channel, segment // 2, :, segment % 2] = picture(image, self.scaling)
            return pictures.reshape(len(samples), side * rows, side * columns, 3)

        return extract

    def _engine(self, rate_hz: float, length: int) -> SstGrid:
        if self.engine == "ssqueezepy":
            return ReferenceSstImage(rate_hz, length, shape=self.shape, band_hz=self.band_hz)
        return SstImage(
            rate_hz, length, shape=self.shape, band_hz=self.band_hz, tolerance=self.tolerance
        )

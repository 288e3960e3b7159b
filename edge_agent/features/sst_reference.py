"""The SST image by way of ssqueezepy, the Z24 paper's own library: our oracle and baseline."""

import threading
from functools import cached_property
from typing import Any

import numpy as np

from edge_agent.errors import needs_extra
from edge_agent.features.sst_grid import MU, SstGrid
from edge_agent.signals import Samples

# ssqueezepy keeps its FFT settings in a global, and its wavelets cache without a lock.
_ONE_AT_A_TIME = threading.Lock()


class ReferenceSstImage(SstGrid):
    """``ssq_cwt`` at the grid's scales and frequencies. It needs about 20 kB for each sample."""

    @cached_property
    def _library(self) -> tuple[Any, Any]:
        with needs_extra("train", "The ssqueezepy engine"):
            from ssqueezepy import Wavelet, ssq_cwt
        return ssq_cwt, Wavelet(("morlet", {"mu": MU, "dtype": "float32"}))

    def magnitudes(self, samples: Samples) -> Samples:
        """(rows, n_samples): the whole transform's magnitude."""
        with _ONE_AT_A_TIME:
            ssq_cwt, wavelet = self._library
            squeezed = ssq_cwt(
                samples,
                wavelet,
                scales=self.scales.astype(np.float32),
                ssq_freqs=self.frequencies_hz[::-1].copy(),
                fs=self.sample_rate_hz,
                preserve_transform=False,
            )[0]
        magnitudes: Samples = np.abs(squeezed)
        return magnitudes

    def _transform(self, samples: Samples) -> Samples:
        image = np.add.reduceat(self.magnitudes(samples), self.column_starts, axis=1)
        image /= self.column_stops - self.column_starts
        return image

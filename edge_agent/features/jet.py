"""Magnitude images in JET colours, as the Z24 paper's networks see them."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edge_agent.signals import Samples

Scaling = Literal["linear", "log"]
Bytes = NDArray[np.uint8]

LOG_RANGE_DB = 40
_RAMPS = (
    ((0, 0.35, 0.66, 0.89, 1), (0, 0, 1, 1, 0.5)),
    ((0, 0.125, 0.375, 0.64, 0.91, 1), (0, 0, 1, 1, 0, 0)),
    ((0, 0.11, 0.34, 0.65, 1), (0.5, 1, 1, 0, 0)),
)
JET: Bytes = np.stack(
    [255 * np.interp(np.linspace(0, 1, 256), *ramp) for ramp in _RAMPS], axis=1
).astype(np.uint8)
"""(256, 3): red, green and blue for each level."""


def levels(image: Samples, scaling: Scaling = "log") -> Bytes:
    """Each pixel from 0 to 255, whatever the signal's unit or strength.

    The top is the peak that a third of the columns reach. The brightest pixel would not do: one
    spike would then turn all the rest dark.
    """
    peaks = np.sort(image.max(axis=0))
    top = peaks[len(peaks) * 2 // 3] or peaks[-1] or np.float32(1)
    shares = np.minimum(image, top) / top
    if scaling == "log":
        shares = 1 + 20 / LOG_RANGE_DB * np.log10(shares.clip(10 ** (-LOG_RANGE_DB / 20)))
    counts: Bytes = (256 * shares).clip(0, 255).astype(np.uint8)
    return counts


def picture(image: Samples, scaling: Scaling = "log") -> Bytes:
    """(rows, columns, 3)"""
    return JET.take(levels(image, scaling), axis=0)

"""The measured steel frame, and its authors' frequencies."""

import numpy as np

RATE_HZ = 256
FILE = "steel-frame/measurement_1.npy"
PUBLISHED_HZ = (1.228, 1.436, 2.100, 4.018, 4.770, 6.682, 7.616, 9.665, 12.166, 12.598, 13.854)


def load(data):
    return np.ascontiguousarray(np.load(data / FILE).T, np.float32)


def score(found_hz):
    """How many published frequencies were found within 0.5 %, and how many others among them."""
    in_range = [hz for hz in found_hz if 0.995 * PUBLISHED_HZ[0] < hz < 1.005 * PUBLISHED_HZ[-1]]
    # The published ones are over 1 % apart, so none of those found can count twice.
    matched = sum(any(abs(hz / each - 1) <= 0.005 for hz in in_range) for each in PUBLISHED_HZ)
    return matched, len(in_range) - matched

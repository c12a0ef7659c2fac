"""The Paris law for a crack that starts from a notch."""

import numpy as np

NOTCH, LONGEST = 0.9, 2.5  # inches; a crack that has run away is held at LONGEST
MEGACYCLES = np.arange(1, 10) / 100


def model(k, m):
    """Crack length at each of MEGACYCLES, for arrays of the rate k and the exponent m."""
    power = m[:, None] / 2 - 1
    left = np.maximum(0, 1 - power * k[:, None] * MEGACYCLES)
    return {"length": np.minimum(LONGEST, NOTCH * left ** (-1 / power))}

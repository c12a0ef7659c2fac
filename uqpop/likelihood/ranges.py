"""Readings that are known only to lie in a range, in terms of their noise's normal scores."""

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.sampling.mixture import LOG_ROOT_2PI

# Further out than this, a truncated normal's variance is lost in rounding. It is then near zero.
FAR = 100.0


def log_between(low: FloatArray, high: FloatArray) -> FloatArray:
    """The log of the probability that a standard normal lies between these ends."""
    with np.errstate(all="ignore"):
        upper = low > -high
        near, far = np.where(upper, -low, high), np.where(upper, -high, low)
        top = special.log_ndtr(near)
        return top + np.log1p(-np.exp(special.log_ndtr(far) - top))


def moments_between(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean and variance of a standard normal between these ends, which may be equal."""
    nearest, total = np.clip(0, low, high), log_between(low, high) + LOG_ROOT_2PI
    with np.errstate(all="ignore"):
        first, last = (np.exp(-0.5 * end**2 - total) for end in (low, high))
        variance = 1 + np.nan_to_num(low * first) - np.nan_to_num(high * last) - (first - last) ** 2
        sharp = (np.abs(nearest) > FAR) | ~(high - low > 1 / FAR**2)
    return np.where(sharp, nearest, first - last), np.where(sharp, 0.0, variance.clip(0, 1))

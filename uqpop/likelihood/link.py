"""The part of the model's error that follows its own output: a flattening at either end.

A decay with a slow tail, a sensor that saturates and a growth that runs out all miss a law by an
amount that depends on where the output has got to, and not on when it got there.

A link is an array of shape (..., 3, 2): for the low and the high end, the knee, its signed width,
and the share of the slope that is lost beyond it.
"""

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray


def _softplus(values: FloatArray) -> FloatArray:
    """log(1 + e^x), several times as fast as np.logaddexp."""
    found = values.clip(-40.0, 40.0)  # past which it is 0 or x, to rounding
    np.exp(found, out=found)
    found += 1
    return np.maximum(np.log(found, out=found), values, out=found)


def hinges(link: FloatArray, outputs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """What losing the whole slope at each end would add to the outputs, (..., 2); and its slope."""
    widths = link[..., 1, :]
    beyond = (link[..., 0, :] - outputs[..., None]) / widths
    return widths * _softplus(beyond), -special.expit(beyond)


def linked(link: FloatArray, outputs: FloatArray) -> FloatArray:
    """The outputs through the link, whose leading axes broadcast against theirs."""
    result = outputs
    with np.errstate(invalid="ignore"):
        for knee, width, lost in link.transpose(-1, -2, *range(link.ndim - 2)):
            if lost.any():
                result = _softplus((knee - outputs) * (1 / width)) * (lost * width) + result
    return result

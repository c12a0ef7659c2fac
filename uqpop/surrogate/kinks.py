"""The error that a kink between two runs would cause.

A smooth fit rounds off a kink in the middle of a gap, and predicts the runs on both sides well, so
no residual shows it. Its slope does: it turns within the gap and is steady outside. The lines from
both sides then meet at the kink, as in Harten's subcell resolution.
"""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.surrogate.domain import Domain
from uqpop.surrogate.response import Response

# A parabola's slope turns twice as much across a gap as beside it. Between these ratios, the error
# that is counted rises from none to all.
GENTLE, ABRUPT = 3.0, 6.0


def kink_error(
    response: Response, one: FloatArray, other: FloatArray, domain: Domain
) -> FloatArray:
    """That error halfway between pairs of runs, shape (pairs, columns)."""
    line = one + np.array([-2, -1, 0, 1, 2, 3, 0.5])[:, None, None] * (other - one)
    inside = ((line >= domain.low) & (line <= domain.high)).all(axis=(0, 2))
    error = np.zeros((len(one), len(response.offset)))
    if not inside.any():
        return error
    *values, middle = (response(points) for points in line[:, inside])
    slopes = np.diff(values, axis=0)
    turn = slopes[3] - slopes[1]
    beside = np.maximum(np.abs(slopes[1] - slopes[0]), np.abs(slopes[4] - slopes[3]))
    left, right = values[2] + slopes[1] / 2, values[3] - slopes[3] / 2
    corner = np.where(turn > 0, np.maximum(left, right), np.minimum(left, right))
    with np.errstate(all="ignore"):
        share = ((np.abs(turn) / beside - GENTLE) / (ABRUPT - GENTLE)).clip(0, 1)
        error[inside] = np.nan_to_num(share * np.abs(corner - middle))
    return error

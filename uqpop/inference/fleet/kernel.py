"""The compiled loop behind `Pool`. Only that class imports it, and only when it pays.

The inner loops run over a fixed number of individuals, so that they become a few vector operations.
"""

import numba
import numpy as np

from uqpop.compiled import compiled
from uqpop.inference.fleet.pool import FUSED, GROUP
from uqpop.inference.fleet.proposals import FLOOR

# 2^x on [−½, ½], interpolated at Chebyshev points: right to 4 parts in a million.
_POWER = np.polynomial.Chebyshev.interpolate(np.exp2, 4, [-0.5, 0.5])
_C0, _C1, _C2, _C3, _C4 = _POWER.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32)
_LOG2_E, _FLOOR, _ZERO = np.array([1 / np.log(2), FLOOR, 0], np.float32)


@numba.njit(inline="always")
def _four(features: np.ndarray, sample: int, at: int) -> tuple:
    """These as a tuple, which stays in registers."""
    return (
        features[sample, at],
        features[sample, at + 1],
        features[sample, at + 2],
        features[sample, at + 3],
    )


@compiled(nogil=True, fastmath={"nnan", "ninf", "nsz", "contract", "reassoc"})
def add_weights(
    features: np.ndarray,
    fused: np.ndarray,
    rest: np.ndarray,
    log_ratio: np.ndarray,
    labels: np.ndarray,
    masses: np.ndarray,
    sums: np.ndarray,
) -> None:
    """As `pool.add_weights`, for `GROUP` rows. The library's exponential would not vectorise."""
    bins, own, slopes = masses.reshape(-1), sums.reshape(-1), fused.reshape(-1)
    own[:] = 0
    for sample in range(len(features)):
        line, ratio = np.uint64(min(sample, len(rest) - 1)), log_ratio[sample]
        held = _four(features, sample, 0) + _four(features, sample, 4)
        for row in range(GROUP):
            exponent = rest[line, row]
            for place in range(FUSED):
                exponent += held[place] * slopes[place * GROUP + row]
            power = max(exponent, _FLOOR) * _LOG2_E
            whole = np.rint(power)
            x = power - whole
            scale = np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
            weight = scale * (_C0 + x * (_C1 + x * (_C2 + x * (_C3 + x * _C4))))
            weight = weight if exponent > _FLOOR else _ZERO
            own[row] += weight
            own[GROUP + row] += weight * weight
            own[2 * GROUP + row] += weight * exponent
            own[3 * GROUP + row] += weight * held[0]
            own[4 * GROUP + row] += weight * ratio
            own[5 * GROUP + row] = weight
        for quantity in range(labels.shape[1]):
            start = np.uint64(labels[sample, quantity]) * np.uint64(GROUP)
            for row in range(GROUP):
                bins[start + np.uint64(row)] += own[5 * GROUP + row]

"""The compiled form of `NestedSum`. Only that class imports it, and only when it pays.

Fast-math would fuse products with sums, and the results would then differ from NumPy's.
Indices are unsigned so that the loops hold no test for negative ones, and vectorise.
"""

import numpy as np
from numpy.typing import NDArray

from uqpop.arrays import FloatArray, IntArray
from uqpop.compiled import compiled

# Points at a time: few enough that a small expansion's rows stay in the fastest cache.
BLOCK = 256


@compiled(nogil=True)
def nested_sum(
    flat: FloatArray,
    point_stride: int,
    input_stride: int,
    centre: FloatArray,
    inverse_scale: FloatArray,
    degrees: IntArray,
    recurrence: FloatArray,
    steps: NDArray[np.uint64],
    weights: FloatArray,
    values: FloatArray,
) -> None:
    """Fill `values` from the points in `flat`, by the arrays of a `NestedSum`."""
    table, sums = np.ones((len(recurrence), BLOCK)), np.empty((len(centre) + 1, BLOCK))
    t = np.zeros(BLOCK)
    for start in range(0, len(values), BLOCK):
        count, place = min(BLOCK, len(values) - start), 0
        for column in range(len(centre)):
            first = start * point_stride + column * input_stride
            middle, inverse = centre[column], inverse_scale[column]
            for i in range(count):
                t[i] = (flat[np.uint64(first + i * point_stride)] - middle) * inverse
            for k in range(degrees[column]):
                place += 1
                a, b, c = recurrence[place, 0], recurrence[place, 1], recurrence[place, 2]
                row, last = table[place], table[place - 1 if k else 0]
                before, b = table[place - 2 if k > 1 else 0], b if k else 0.0
                for i in range(BLOCK):
                    row[i] = ((t[i] - a) * last[i] - before[i] * b) * c
        for s in range(len(steps)):
            total, constant = sums[steps[s, 0]], weights[s, 0]
            p, q = table[steps[s, 3]], table[steps[s, 4]]
            u, v = table[steps[s, 5]], table[steps[s, 6]]
            wp, wq, wu, wv = weights[s, 1], weights[s, 2], weights[s, 3], weights[s, 4]
            if steps[s, 1]:
                for i in range(BLOCK):
                    total[i] = constant + p[i] * wp + q[i] * wq + u[i] * wu + v[i] * wv
            elif steps[s, 3]:
                for i in range(BLOCK):
                    total[i] = total[i] + p[i] * wp + q[i] * wq + u[i] * wu + v[i] * wv
            if steps[s, 2]:
                above, factor = sums[steps[s, 0] - np.uint64(1)], table[steps[s, 2]]
                for i in range(BLOCK):
                    above[i] += total[i] * factor[i]
        for i in range(count):
            values[np.uint64(start + i)] = sums[0, i]

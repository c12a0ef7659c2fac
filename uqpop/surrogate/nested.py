"""An expansion as nested sums, Σ p(x₁) (Σ p(x₂) (...)), for large batches of points.

That costs one product and one sum per term. NumPy runs the steps at first; once a process has
spent as long on them as loading numba takes, a compiled kernel takes over. The two do the same
arithmetic in the same order, so the change never alters a bit of any result.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.surrogate.axes import Coordinates

# NumPy does about this many elementwise steps in the time that numba takes to load.
WORTH_COMPILING = 1.5e9
# Few enough points that the rows stay in a core's cache, and enough to hide the cost of a call.
NUMPY_BLOCK = 8192
# Terms added in one pass of the compiled kernel.
LANES = 4

_work_done = 0.0


@cache
def _kernel() -> Callable[..., None] | None:
    try:
        from uqpop.surrogate.kernel import nested_sum
    except (ImportError, RuntimeError):  # numba is absent, or has nowhere to keep its cache
        return None
    return nested_sum


class NestedSum:
    """The steps that sum one set of terms, whatever their coefficients.

    The polynomials lie in the rows of one table, after a row of ones. A step is (depth, fresh,
    factor, four rows). It adds the rows, times coefficients, to the sum at that depth, which starts
    from a constant if `fresh`. If it has a `factor`, the sum times that row joins the one above.
    """

    def __init__(self, coordinates: Coordinates, indices: IntArray) -> None:
        self.coordinates, self.degrees = coordinates, indices.max(axis=0)
        self.starts = np.cumsum(self.degrees) - self.degrees
        self.recurrence = np.zeros((1 + self.degrees.sum(), 3))
        for axis, start, n in zip(coordinates.axes, self.starts, self.degrees, strict=True):
            columns = axis.a[:n], axis.b[:n], 1 / axis.b[1 : n + 1]
            self.recurrence[start + 1 : start + n + 1] = np.column_stack(columns)
        steps: list[list[int]] = []
        terms: list[list[int]] = []
        paths = [(term, (row + self.starts)[row > 0].tolist()) for term, row in enumerate(indices)]
        _plan(paths, 0, 0, steps, terms)
        # `terms` names each step's constant and coefficients; −1 stands for zero.
        self.steps, self.terms = np.array(steps, np.uint64), np.array(terms)

    def __call__(self, unscaled: FloatArray, coefficients: FloatArray) -> FloatArray:
        """The sum at coordinates not yet centred, shape (points, inputs), for one mode."""
        global _work_done
        weights, values = np.append(coefficients, 0.0)[self.terms], np.empty(len(unscaled))
        _work_done += len(unscaled) * (2 * len(coefficients) + 4 * len(self.recurrence))
        centre, inverse = self.coordinates.centre, 1 / self.coordinates.scale
        if _work_done > WORTH_COMPILING and (kernel := _kernel()):
            # One array layout means one compiled version.
            points = np.asarray(unscaled, float)
            by_input = points.flags.f_contiguous
            flat = np.require(points.ravel("F" if by_input else "C"), requirements="W")
            strides = (1, len(points)) if by_input else (points.shape[1], 1)
            shared = self.degrees, self.recurrence, self.steps, weights
            kernel(flat, *strides, centre, inverse, *shared, values)
            return values
        size = min(NUMPY_BLOCK, len(values))
        table, sums = np.empty((len(self.recurrence), size)), np.empty((len(centre) + 3, size))
        for start in range(0, len(values), size):
            block = unscaled[start : start + size]
            rows, (t, scratch, *partial) = list(table[:, : len(block)]), sums[:, : len(block)]
            for column in np.flatnonzero(self.degrees).tolist():
                np.subtract(block[:, column], centre[column], t)
                t *= inverse[column]
                self._tabulate(column, t, rows, scratch)
            self._add(weights, rows, partial, scratch)
            values[start : start + size] = partial[0]
        return values

    def _tabulate(
        self, column: int, t: FloatArray, rows: list[FloatArray], scratch: FloatArray
    ) -> None:
        for k in range(self.degrees[column]):
            place = self.starts[column] + k + 1
            a, b, inverse = self.recurrence[place]
            row = np.subtract(t, a, rows[place])
            if k:
                row *= rows[place - 1]
                row -= b if k == 1 else np.multiply(rows[place - 2], b, scratch)
            row *= inverse

    def _add(
        self,
        weights: FloatArray,
        rows: list[FloatArray],
        sums: list[FloatArray],
        scratch: FloatArray,
    ) -> None:
        for step, (constant, *lanes) in zip(self.steps.tolist(), weights.tolist(), strict=True):
            depth, fresh, factor, *places = step
            total = sums[depth]
            if fresh:
                total.fill(constant)
            for place, weight in zip(places, lanes, strict=True):
                if place:
                    total += np.multiply(rows[place], weight, scratch)
            if factor:
                total *= rows[factor]
                sums[depth - 1] += total


def _plan(
    paths: list[tuple[int, list[int]]],
    depth: int,
    factor: int,
    steps: list[list[int]],
    terms: list[list[int]],
) -> None:
    """Append the steps for terms that share their first `depth` factors, the last `factor`."""
    constant = next((term for term, path in paths if len(path) == depth), -1)
    groups: dict[int, list[tuple[int, list[int]]]] = {}
    for term, path in paths:
        if len(path) > depth:
            groups.setdefault(path[depth], []).append((term, path))
    deeper = {row: g for row, g in groups.items() if any(len(p) > depth + 1 for _, p in g)}
    leaves = [(row, group[0][0]) for row, group in groups.items() if row not in deeper]
    batches = [leaves[start : start + LANES] for start in range(0, len(leaves), LANES)] or [[]]

    def append(batch: list[tuple[int, int]], fresh: bool) -> None:
        rows, chosen = zip(*batch, *[(0, -1)] * (LANES - len(batch)), strict=True)
        steps.append([depth, fresh, 0, *rows])
        terms.append([constant, *chosen])

    append(batches[0], True)
    for row, group in deeper.items():
        _plan(group, depth + 1, row, steps, terms)
    for batch in batches[1:] or ([[]] if deeper and factor else []):
        append(batch, False)
    if factor:
        steps[-1][2] = factor

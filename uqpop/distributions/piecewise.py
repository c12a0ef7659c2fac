"""Piecewise polynomials that find each point's piece without a search."""

from functools import cached_property

import numpy as np
from scipy.interpolate import PPoly

from uqpop.arrays import FloatArray, IntArray

# With so many even cells for each knot, few cells hold two knots.
CELLS = 4


class Piecewise(PPoly):
    """SciPy's, with a guide table (Chen and Asau, 1974) in place of its bisection."""

    def _cell(self, points: FloatArray) -> IntArray:
        cells = (points - self.x[0]) * (CELLS * len(self.x) / (self.x[-1] - self.x[0]))
        return np.fmax(cells, 0, out=cells).astype(np.intp)  # which puts NaN in the first

    @cached_property
    def _guide(self) -> tuple[IntArray, FloatArray]:
        """The first piece that reaches into each cell, and where each piece ends."""
        inner = np.bincount(1 + self._cell(self.x[1:-1]), minlength=CELLS * len(self.x) + 1)
        return np.cumsum(inner), np.r_[self.x[1:-1], np.inf]

    def within(self, points: FloatArray) -> FloatArray:
        """The values at points between the first knot and the last, summed as SciPy does."""
        first, ends = self._guide
        piece = first.take(self._cell(points))
        piece += points >= ends.take(piece)
        if (late := points >= ends.take(piece)).any():
            piece[late] = ends.searchsorted(points[late], "right")
        power = offset = points - self.x.take(piece)
        values = self.c[-1].take(piece) + self.c[-2].take(piece) * offset
        for coefficients in self.c[-3::-1]:
            values += coefficients.take(piece) * (power := power * offset)
        return values

"""Both tails of a law, to full relative accuracy, from its density alone."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from uqpop.arrays import FloatArray
from uqpop.distributions.axis import Axis
from uqpop.distributions.base import normal_scores

# The nodes include a panel's ends, so no jump in the density can hide between two panels.
_NODES = chebyshev.chebpts2(17)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
# Each panel's error, as a share of the tail beyond it.
TOLERANCE = 1e-11
# A tail this light lies past 10 standard deviations.
NEGLIGIBLE = 1e-24
# A density that is itself computed numerically has noise of up to about this relative size.
NOISE = 1e-5
MOST_PANELS = 100_000


class Integral:
    """A density integrated on Chebyshev panels, which are halved until they resolve it."""

    def __init__(self, density: Callable[[FloatArray], FloatArray], axis: Axis, edges: FloatArray):
        self._density, self._axis = density, axis
        left, right = edges[:-1], edges[1:]
        series, earlier = self._fit(left, right), np.full(len(left), np.inf)
        while True:
            self._accumulate(left, right, series)
            error = abs(series[-3:]).max(axis=0)
            roughness = error / np.maximum(abs(series[0]), 1e-300)
            noisy = (roughness < NOISE) & (roughness > earlier / 1.5)
            tail = np.minimum(self._below, self._above)
            split = (error > TOLERANCE * tail + NEGLIGIBLE) & ~noisy & axis.apart(left, right, 1e3)
            if not split.any() or len(left) > MOST_PANELS:
                break
            middle = (left[split] + right[split]) / 2
            starts, stops = np.r_[left[split], middle], np.r_[middle, right[split]]
            left, right = np.r_[left[~split], starts], np.r_[right[~split], stops]
            series = np.hstack([series[:, ~split], self._fit(starts, stops)])
            earlier = np.r_[earlier[~split], roughness[split], roughness[split]]
            order = np.argsort(left)
            left = left[order]
            right = right[order]
            series = series[:, order]
            earlier = earlier[order]

    def _fit(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """The mass per unit of each panel's own coordinate, shape (coefficients, panels)."""
        half = (right - left) / 2
        positions = left + half * (1 + _NODES[:, None])
        density = self._density(self._axis.value(positions).ravel()).reshape(positions.shape)
        mass = np.nan_to_num(density * self._axis.slope(positions) * half, posinf=0, neginf=0)
        return np.einsum("kn,np->kp", _TO_COEFFICIENTS, mass)

    def _accumulate(self, left: FloatArray, right: FloatArray, series: FloatArray) -> None:
        self.edges = np.r_[left, right[-1]]
        self._rising = chebyshev.chebint(series, lbnd=-1)
        self._mass = np.maximum(self._rising.sum(axis=0), 0)
        self._below = np.r_[0, np.cumsum(self._mass)[:-1]]
        self._above = np.r_[np.cumsum(self._mass[::-1])[-2::-1], 0]
        self.total = float(self._mass.sum())

    def scores(self, positions: FloatArray) -> FloatArray:
        """The normal scores at these positions on the axis."""
        panel = np.clip(np.searchsorted(self.edges, positions) - 1, 0, len(self._mass) - 1)
        left, right, mass = self.edges[panel], self.edges[panel + 1], self._mass[panel]
        local = 2 * (positions - left) / (right - left) - 1
        part = np.clip(chebyshev.chebval(local, self._rising[:, panel], tensor=False), 0, mass)
        below, above = self._below[panel] + part, self._above[panel] + (mass - part)
        return normal_scores(below / self.total, above / self.total)

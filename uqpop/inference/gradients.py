"""The gradient of a posterior's log density.

A surrogate gives its outputs' derivatives exactly, in one pass. What lies between those outputs and
the log density is cheap, and is differenced along the tangent. A plain function is differenced too.
"""

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.inference.density import PriorDensity
from uqpop.likelihood.likelihood import BATCH, Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.sampling.adaptation import Slope
from uqpop.sampling.mixture import log_standard_normal
from uqpop.surrogate import Surrogate

# In normal scores. Central differences are exact for normal noise, whatever the step.
STEP = 1e-5


class _Tangent(Samples):
    """Blocks of samples, each a small step from the first block, with linearised outputs."""

    def __init__(self, model: Surrogate, scores: FloatArray, count: int) -> None:
        super().__init__(model, scores)
        self._surrogate, self._count = model, count

    def outputs(self, columns: IntArray, setting: FloatArray) -> FloatArray:
        count, size = self._count, self.scores.shape[1]
        points = self.points(setting)[:count]
        steps = self.values.reshape(-1, count, size) - points[:, :size]
        slopes = self._surrogate.gradient(points, columns)[:, :, :size]
        changes = (steps.swapaxes(0, 1) @ slopes.mT).swapaxes(0, 1)
        outputs = (self.model.evaluate(points, columns) + changes).reshape(len(self), -1)
        return np.where(np.isfinite(outputs), outputs, np.nan)


def posterior_slope(density: PriorDensity, likelihood: Likelihood) -> Slope:
    """The log density of `density.target(likelihood)` and its gradient."""
    model, ratio, size = density.model, density.ratio, len(density.model.initial)
    dimension = size + likelihood.extra_count
    offsets = STEP * np.vstack([np.zeros(dimension), np.eye(dimension), -np.eye(dimension)])
    most = max(1, BATCH // (len(offsets) * (dimension + likelihood.width)))

    def log_tilts(centres: FloatArray) -> FloatArray:
        scores = (centres + offsets[:, None]).reshape(-1, dimension)
        samples = Samples(model, scores)
        if isinstance(model, Surrogate) and len(likelihood.sites.table) == 1:
            samples = _Tangent(model, scores, len(centres))
        total = likelihood.over(likelihood.log_density, samples, scores[:, size:])
        return (total + ratio(samples) if ratio else total).reshape(len(offsets), -1)

    def slope(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        level, gradient = np.full(len(scores), -np.inf), np.zeros(scores.shape)
        inside = np.flatnonzero((np.abs(scores) <= SCORE_LIMIT).all(axis=1))
        for rows in (inside[start : start + most] for start in range(0, len(inside), most)):
            tilts = log_tilts(scores[rows])
            with np.errstate(invalid="ignore", over="ignore"):
                change = (tilts[1 : dimension + 1] - tilts[dimension + 1 :]).T / (2 * STEP)
            level[rows] = tilts[0] + log_standard_normal(scores[rows])
            gradient[rows] = np.where(np.isfinite(change), change, 0.0) - scores[rows]
        return level, gradient

    return slope

"""The posterior's peak, and the normal distribution with its curvature there."""

import numpy as np
from scipy import optimize

from uqpop.arrays import FloatArray
from uqpop.sampling.adaptation import Slope
from uqpop.sampling.approximation import Approximation, corrected, frame, poor
from uqpop.sampling.mixture import LOG_ROOT_2PI
from uqpop.sampling.target import Target, WeightedSample

# The curvature is measured over the first of these, in standard deviations, that shows a peak. A
# population's ratio is an estimate, and is rough at a smaller scale.
STEPS = (0.1, 0.5, 1.5)
WALL = 1e3  # the fall in log density that stands for zero density in a search


def climb(slope: Slope, start: FloatArray, factor: FloatArray) -> tuple[FloatArray, float]:
    """The peak above `start`, and its log density. `factor` is a root of the covariance."""
    first = float(slope(start[None])[0][0])

    def cost(offset: FloatArray) -> tuple[float, FloatArray]:
        level, gradient = slope((start + factor @ offset)[None])
        return min(first - float(level[0]), WALL), -gradient[0] @ factor

    found = optimize.minimize(cost, np.zeros(len(start)), jac=True, method="BFGS", tol=1e-6)
    return start + factor @ found.x, first - float(found.fun)


def laplace(
    target: Target, slope: Slope, guide: WeightedSample, rng: np.random.Generator
) -> tuple[WeightedSample, Approximation]:
    """Laplace's approximation in the normal scores, corrected by importance weights."""
    examples, _, factor = frame(guide, rng)
    peak, level = climb(slope, examples[target.log_density(examples).argmax()], factor)
    for step in STEPS:
        change = slope(peak - step * factor.T)[1] - slope(peak + step * factor.T)[1]
        curvature = change @ factor / (2 * step)
        sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        if sizes[0] > 0:
            break
    else:
        raise poor("laplace", "the posterior has no rounded peak")
    root = factor @ axes / np.sqrt(sizes)
    log_volume = float(np.linalg.slogdet(root)[1])

    def push(points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return peak + points @ root.T, np.full(len(points), log_volume)

    log_evidence = level + log_volume + len(peak) * LOG_ROOT_2PI
    return corrected(target, guide, push, ("laplace", "Laplace approximation"), log_evidence, rng)

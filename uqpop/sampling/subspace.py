"""Sampling only the directions that the data inform (Cui and others, 2014; Zahm and others, 2022).

They are the leading axes of E[g gᵀ] under the posterior, where g is the gradient of log(ratio ×
likelihood). Half the sum of the other eigenvalues bounds the KL lost by leaving the rest as they
were. Importance weights then put back what was lost.
"""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray, sobol_normal
from uqpop.sampling.adaptation import Slope
from uqpop.sampling.approximation import Approximation, errors, poor
from uqpop.sampling.smc import sequential_monte_carlo
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.weights import effective_size, expectation, resample

GRADIENTS, STARTS = 256, 2**13
MOST_LOST = 0.02  # nats
MOST_DIRECTIONS, MOST_ROUNDS = 24, 4
SIZE = 4000
# The share of the samples that must stay effective under the weights: to stop, and to answer.
GOOD_SHARE, LEAST_SHARE = 0.7, 0.25


def informed_directions(slope: Slope, scores: FloatArray, levels: list[int]) -> FloatArray:
    """Orthonormal rows that span what the gradients at these scores show, and then the `levels`."""
    level, gradient = slope(scores)
    gradient = (gradient + scores)[np.isfinite(level)] / np.sqrt(len(scores))
    gradient[:, levels] = 0
    if not gradient.any():
        raise poor("subspace", "the likelihood has no gradient to follow")
    _, sizes, axes = np.linalg.svd(gradient, full_matrices=False)
    lost = np.cumsum(sizes[::-1] ** 2)[::-1] / 2
    kept = int(np.clip((lost > MOST_LOST).sum(), 1, MOST_DIRECTIONS))
    return np.vstack([axes[:kept], np.eye(scores.shape[1])[levels]])


def _within(target: Target, axes: FloatArray, rng: np.random.Generator) -> WeightedSample:
    """The posterior along these axes, with the other directions drawn from φ."""

    def log_terms(along: FloatArray) -> tuple[FloatArray, FloatArray]:
        return np.zeros(len(along)), target.evaluate(along @ axes).sum(axis=1)

    levels = tuple(range(len(axes) - len(target.levels), len(axes)))
    reduced = Target(
        log_terms, lambda u: target.residuals(u @ axes), np.zeros(len(axes), bool), levels
    )
    start = WeightedSample.of_initial(sobol_normal(STARTS, len(axes), rng))
    weighted = sequential_monte_carlo(reduced, start, log_terms(start.scores)[1], SIZE, rng)
    scores = rng.standard_normal((len(weighted.scores), axes.shape[1]))
    scores += (weighted.scores - scores @ axes.T) @ axes
    return replace(weighted, scores=scores)


def subspace(
    target: Target, slope: Slope, start: WeightedSample, rng: np.random.Generator
) -> tuple[WeightedSample, Approximation]:
    """Weighted samples of the target. `start` samples it without its likelihood."""
    weighted = start
    for _ in range(MOST_ROUNDS):
        examples = weighted.scores[resample(weighted.weights, GRADIENTS, rng)]
        axes = informed_directions(slope, examples, list(target.levels))
        rough = _within(target, axes, rng)
        log_factor = target.evaluate(rough.scores).sum(axis=1) - rough.log_tilt
        exact = rough.reweighted(log_factor)
        share = effective_size(exact.weights) / effective_size(rough.weights)
        if share >= GOOD_SHARE:
            break
        weighted = exact if exact.effective_size >= GRADIENTS else rough
    if share < LEAST_SHARE or exact.effective_size < SIZE / 2:
        raise poor(
            "subspace", f"the data inform more directions than the {len(axes)} that it keeps"
        )
    lost = expectation(log_factor, exact.weights) - (exact.log_evidence - rough.log_evidence)
    description = f"Subspace of {len(axes)} directions in {axes.shape[1]}"
    misses = errors(rough.scores, rough.weights, exact.weights)
    return exact, Approximation(description, *misses, max(0.0, lost), rough.log_evidence)

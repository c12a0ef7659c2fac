"""Importance samples that follow a tail too light for any chain, yet heavy in the variance."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.sampling.coordinates import Ridge
from uqpop.sampling.importance import importance_sample
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.weights import moments

# Independent draws are preferred to the chains while this share of them is effective.
LEAST_YIELD = 0.125
# A tail starts this many standard deviations out. A normal's holds 0.1% of its variance.
FAR = 4.0
# The share of a variance that may be in doubt, which is 1% of a standard deviation.
MOST_DOUBT = 0.02
# Each round adds so many samples to those that the next must cover; a fit needs the lesser number.
LEADERS, LEAST_LEADERS = 500, 50
MOST_ROUNDS = 6
NEGLIGIBLE = 1e-14  # a weight that could matter only a million standard deviations out


def independent_draws(
    target: Target, examples: FloatArray, start: WeightedSample, size: int, rng: np.random.Generator
) -> WeightedSample:
    """Weighted draws around `examples`, redrawn until no variance rests on a few weights.

    They aim to be worth `size` independent ones. `start` is the prior's samples under the
    likelihood, which are few in the bulk but reach everywhere.
    """
    covered = _mouth(target, examples[::2], rng) if target.levels else examples[:0]
    weighted = best = importance_sample(target, examples, int(size / LEAST_YIELD), rng, covered)
    # Tails cannot mend a mixture that misses the bulk.
    if not target.quantities or weighted.effective_size < size / 4:
        return weighted
    weights = start.weights * np.exp(min(start.log_evidence - weighted.log_evidence, 30.0))
    held = np.union1d(np.flatnonzero(weights > NEGLIGIBLE), [weights.argmax()])
    far_values = target.quantities(start.scores[held])
    for _ in range(MOST_ROUNDS):
        values = target.quantities(weighted.scores)
        mean, covariance = moments(values, weighted.weights)
        own = _tail_parts(values - mean, weighted.weights, np.diag(covariance))
        far = _tail_parts(far_values - mean, weights[held], np.diag(covariance))
        missed = far.sum(axis=0) - own.sum(axis=0) - np.linalg.norm(far, axis=0)
        doubt = np.maximum(np.linalg.norm(own, axis=0), missed)
        parts = np.vstack([own, far]).max(axis=1)
        if doubt.max() < MOST_DOUBT or np.count_nonzero(parts) < LEAST_LEADERS:
            break
        # Each sample's chance of leading follows its part of a variance.
        order = np.argsort(-parts / rng.exponential(size=len(parts)))
        scores = np.vstack([weighted.scores, start.scores[held]])
        covered = np.vstack([covered, scores[order[: min(LEADERS, np.count_nonzero(parts))]]])
        # A parameter can make a funnel too, as an amplitude does for a shape.
        tail = rng.permutation(np.flatnonzero(own[:, (worst := int(doubt.argmax()))]))[:LEADERS]
        if len(target.uniform) > 1 and len(tail) >= LEAST_LEADERS:
            mouth = _mouth(replace(target, levels=(worst,)), weighted.scores[tail], rng)
            covered = np.vstack([covered, mouth])
        weighted = importance_sample(target, examples, int(size / LEAST_YIELD), rng, covered)
        best = weighted if weighted.effective_size >= size else best
    return best


def _tail_parts(deviations: FloatArray, weights: FloatArray, variances: FloatArray) -> FloatArray:
    """The share of each variance that each sample holds, if it lies in that quantity's tail."""
    squares = deviations**2 / np.where(variances > 0, variances, np.inf)
    return np.where(squares > FAR**2, weights[:, None] * squares, 0.0)


def _mouth(target: Target, scores: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Scores with the same residuals as these, at levels drawn from their prior; perhaps none.

    A thousandth of the mass in a funnel's mouth can hold most of the variance.
    """
    if not (ridge := Ridge.near(target, scores, rng)):
        return scores[:0]
    coordinates, count = ridge.forward(scores)[0], len(target.levels)
    coordinates[:, -count:] = rng.standard_normal((len(scores), count))
    wider = ridge.solve(coordinates, scores)
    found = np.isfinite(wider).all(axis=1)
    return wider[found] if found.sum() >= LEAST_LEADERS else scores[:0]

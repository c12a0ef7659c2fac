"""Independent samples from a mixture fitted to correlated ones."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.moves import fit_in_cube
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.weights import effective_size, normalise

MOST_COMPONENTS = 64
# A proposal needs heavier tails than its target, or the weights have no variance to speak of.
TAIL_SHARE, WIDER_SHARE = 0.15, 0.25
OUTER_WIDENING = 3.0  # lets draws for a tail pass the last example of it


def importance_sample(
    target: Target,
    examples: FloatArray,
    count: int,
    rng: np.random.Generator,
    wider: FloatArray | None = None,
) -> WeightedSample:
    """`count` weighted draws from a mixture fitted to `examples`, which follow the target.

    Weights cannot show a region that the mixture misses, but examples that took no part in the
    fit can. What they show is the sample's efficiency. Some draws follow the scores `wider`, which
    cover a tail that is too light to hold examples.
    """
    fitted, held_out = examples[::2], examples[1::2]
    system, mixture = fit_in_cube(target, fitted, MOST_COMPONENTS)
    mixture = mixture.with_tails(TAIL_SHARE, 1 + 1.5 / np.sqrt(examples.shape[1]))
    if wider is not None and len(wider):
        outer = fit_mixture(system.forward(wider)[0], MOST_COMPONENTS // 4, iterations=8)
        mixture = mixture.beside(outer.with_tails(WIDER_SHARE, OUTER_WIDENING), WIDER_SHARE)

    def weigh(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_tilt = target.evaluate(scores).sum(axis=1)
        coordinates, log_jacobian = system.forward(scores)
        log_proposal = mixture.log_density(coordinates) + log_jacobian
        return log_standard_normal(scores) + log_tilt - log_proposal, log_tilt

    draws = mixture.draw(count, rng)
    scores = system.backward(draws, draws)
    scores = scores[np.isfinite(scores).all(axis=1)]
    log_weights, log_tilt = weigh(scores)
    weights, log_total = normalise(log_weights)
    size = effective_size(weights)
    if not size:
        return WeightedSample(scores, weights, log_tilt, -np.inf, np.inf)
    log_evidence = log_total - float(np.log(count))
    # Under the target, the mean normalised weight is the number of draws per effective one.
    log_waste = normalise(weigh(held_out)[0])[1] - np.log(len(held_out)) - log_evidence
    efficiency = float(np.exp(min(0.0, np.log(count / size) - log_waste)))
    error = float(np.sqrt(max(1 / size - 1 / count, 1 / count**2)))
    held = weights > 0
    return WeightedSample(
        scores[held], weights[held], log_tilt[held], log_evidence, error, efficiency
    )

"""A model and its noise as a simulator of the data, for approximate Bayesian computation."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.inference.density import PriorDensity
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.sampling.approximate_bayes import approximate_bayes
from uqpop.sampling.approximation import Approximation
from uqpop.sampling.target import WeightedSample

# With more, the nearest of any affordable number of simulations is far from the data.
MOST_SUMMARIES = 12


def _summaries(likelihood: Likelihood, means: FloatArray, others: list[FloatArray]) -> FloatArray:
    """The mean of each site's normal readings, and its other readings in rising order."""
    parts = [means]
    for values, group in zip(others, likelihood.others, strict=True):
        place = group.site[group.taken]
        parts += [np.sort(values[:, place == site], axis=1) for site in np.unique(place)]
    return np.hstack(parts)


def by_simulation(
    density: PriorDensity, likelihood: Likelihood, start: WeightedSample, rng: np.random.Generator
) -> tuple[WeightedSample, Approximation]:
    """The posterior from simulated readings alone. `start` samples the prior."""
    if any(group.ranged for group in likelihood.others):
        raise UqpopError('The method "abc" cannot compare a range with a simulation. Use "auto".')
    seen = _summaries(likelihood, *likelihood.observed)
    if seen.size > MOST_SUMMARIES:
        raise UqpopError(
            f'The method "abc" compares up to {MOST_SUMMARIES} numbers, not {seen.size:,}. Make '
            "the model return a few summaries, such as a mean and a spread, and give those."
        )

    def simulate(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        samples = Samples(density.model, scores)
        extra = scores[:, len(density.model.initial) :]
        readings = likelihood.replicate(likelihood.outputs(samples, extra), extra, rng)
        return density.log_ratio(samples), _summaries(likelihood, *readings) - seen

    return approximate_bayes(simulate, start, rng)

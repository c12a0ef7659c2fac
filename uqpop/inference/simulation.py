"""A model and its noise as a simulator of the data, for approximate Bayesian computation."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.population.samples import Samples
from uqpop.sampling.approximate_bayes import approximate_bayes
from uqpop.sampling.approximation import Approximation
from uqpop.sampling.target import Cloud

# With more, the nearest of any affordable number of simulations is far from the data.
MOST_SUMMARIES = 12


def _summaries(likelihood: Likelihood, means: FloatArray, others: list[FloatArray]) -> FloatArray:
    """The mean of each site's normal readings, and its other readings in rising order."""
    parts = [means]
    for values, (_, place) in zip(others, likelihood.others, strict=True):
        parts += [np.sort(values[:, place == site], axis=1) for site in np.unique(place)]
    return np.hstack(parts)


def by_simulation(
    background: Background, likelihood: Likelihood, start: Cloud, rng: np.random.Generator
) -> tuple[Cloud, Approximation]:
    """The posterior from simulated readings alone. `start` samples the prior."""
    values = [group.values[None] for group, _ in likelihood.others]
    seen = _summaries(likelihood, likelihood.means[None], values)
    if seen.size > MOST_SUMMARIES:
        raise UqpopError(
            f'The method "abc" compares up to {MOST_SUMMARIES} numbers, not {seen.size:,}. Make '
            "the model return a few summaries, such as a mean and a spread, and give those."
        )

    def simulate(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        samples, extra = (
            Samples(background.model, scores),
            scores[:, len(background.model.initial) :],
        )
        readings = likelihood.replicate(likelihood.outputs(samples, extra), extra, rng)
        log_ratio = background.ratio(samples) if background.ratio else np.zeros(len(scores))
        return log_ratio, _summaries(likelihood, *readings) - seen

    return approximate_bayes(simulate, start, rng)

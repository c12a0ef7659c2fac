"""Joint draws of an individual's outputs at sites whose conditions may differ."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.inference.methods import Solution
from uqpop.inference.prediction import forecast_at
from uqpop.inference.prior import Prior, with_shared_conditions
from uqpop.inference.readings import Sites
from uqpop.inference.refusals import trusted_part
from uqpop.population.samples import Samples, condition_values
from uqpop.sampling.target import Cloud
from uqpop.sampling.weights import resample


def settings_of(prior: Prior, conditions: Mapping[str, Any] | None) -> FloatArray:
    """Settings, shape (settings, conditions), from conditions with one value or several each."""
    values = condition_values(prior.model, with_shared_conditions(prior, conditions))
    lengths = {len(value) for value in values} - {1}
    if len(lengths) > 1:
        raise UqpopError(
            f"The conditions have {min(lengths)} and {max(lengths)} values. Give each one value, "
            "or all the same number."
        )
    return np.column_stack(np.broadcast_arrays(*values)) if values else np.zeros((1, 0))


def sites_of(columns: IntArray, settings: FloatArray) -> Sites:
    """Every column at every setting, with the settings changing fastest."""
    return Sites(columns.repeat(len(settings)), np.tile(settings, (len(columns), 1)))


def samples_of(prior: Prior, sites: Sites, most: int, rng: np.random.Generator) -> Solution:
    """Up to `most` of a prior's weighted samples, where the model is known at these sites."""
    solution = prior.solution
    cloud = trusted_part(solution.samples, solution.cloud, sites.settings, "distribution")[0]
    if len(cloud.weights) <= most:
        return Solution(solution.samples, cloud, solution.method)
    if np.ptp(cloud.weights) == 0 and cloud.efficiency == 1:
        rows = np.arange(most)  # the start of a Sobol sequence is as even as the whole
    else:
        rows = resample(cloud.weights, most, rng)
    cloud = Cloud.of_initial(cloud.scores[rows])
    return Solution(Samples(prior.model, cloud.scores), cloud, solution.method)


def draws_at(
    prior: Prior, solution: Solution, sites: Sites, noise: Any, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """The outputs with the model's error, and readings of them; each of shape (samples, sites)."""
    error = prior.background.error
    forecast = forecast_at(solution, prior.likelihood, error, sites, noise, rng)
    truth = forecast.values().copy()
    forecast.add_noise()
    return truth, forecast.values()

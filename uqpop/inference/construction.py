"""The public ways to get a prior: from a population, from the initial distribution, from a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uqpop.arrays import Seed, generator, sobol_normal
from uqpop.errors import UqpopError, require_count
from uqpop.files import PathLike, Record, read_archive
from uqpop.inference import storage
from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.model_error import ModelError
from uqpop.inference.noise import noise_moments
from uqpop.inference.prior import Posterior, Prior
from uqpop.inference.refusals import trusted_part
from uqpop.models import Model
from uqpop.population.description import describe_distributions, describe_table
from uqpop.population.inversion import invert
from uqpop.population.samples import Samples
from uqpop.surrogate import Surrogate

SAMPLES, LEAST_SAMPLES, MOST_SAMPLES = 2**16, 2**12, 2**22


def population_prior(
    model: Model,
    population: Any,
    noise: Mapping[str, Any] | None = None,
    *,
    conditions: Mapping[str, Any] | None = None,
    estimator: str = "auto",
    samples: int = SAMPLES,
    seed: Seed = None,
) -> Prior:
    """The prior whose outputs follow a population's, by data-consistent inversion.

    `population` is `{output: distribution}`, with a tuple of outputs for a joint distribution, or
    a DataFrame with one row per individual. `noise` is that table's measurement noise, which is
    taken out. `conditions` are those under which the population was observed. `estimator="kde"`
    is the paper's plain kernel estimate, which is checked but never corrected.
    """
    rng = generator(seed)
    initial = _initial_samples(model, samples, rng)
    if hasattr(population, "columns"):
        moments = {} if noise is None else noise_moments(model, noise)
        description = describe_table(model, population, moments, conditions)
    elif not isinstance(population, Mapping) or not population:
        raise UqpopError(
            "population must be {output: distribution} or a DataFrame with one row per individual, "
            f"not {population!r}. uq.read_table reads one from a file."
        )
    elif noise:
        raise UqpopError(
            "noise= describes a table of measurements. A population given as a distribution is "
            "taken to be that of the true outputs."
        )
    else:
        description = describe_distributions(model, population, conditions, rng)
    updated, check = invert(description, initial, estimator, rng)
    trusted_part(updated.samples, updated.cloud, description.probe.setting[None], "population")
    error = ModelError(model)
    return Prior(Background(initial, updated.ratio, updated.samples, updated.cloud, error), check)


def standard_prior(model: Model, *, samples: int = SAMPLES, seed: Seed = None) -> Prior:
    """The initial distribution as a prior: ordinary Bayes."""
    initial = _initial_samples(model, samples, generator(seed))
    return Prior(Background.of_initial(initial, ModelError(model)), None)


def load(path: PathLike, model: Model | None = None) -> Any:
    """The surrogate, prior or posterior in a file. Loading runs no code.

    A prior made on a function holds only its outputs at the prior's samples. Pass that function's
    `model` to allow the methods that need new runs.
    """

    def prior(record: Record) -> Prior:
        return Prior(**storage.restore(record, model))

    def posterior(record: Record) -> Posterior:
        parts = storage.restore(record, model)
        likelihood = Likelihood(parts.pop("readings"), parts["background"].error)
        return Posterior(likelihood=likelihood, **parts)

    if model is not None:
        require_model(model)
    builders = {"surrogate": Surrogate.from_record, "prior": prior, "posterior": posterior}
    return read_archive(path, builders)


def require_model(model: Any, name: str = "model") -> None:
    """Refuse an argument that is not a model."""
    if not isinstance(model, Model):
        raise UqpopError(f"{name} must be a uq.Model or a surrogate, not {type(model).__name__}.")


def _initial_samples(model: Model, count: int, rng: np.random.Generator) -> Samples:
    require_model(model)
    count = require_count(count, "samples", LEAST_SAMPLES, MOST_SAMPLES)
    return Samples(model, sobol_normal(count, len(model.initial), rng))

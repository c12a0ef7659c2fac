"""The public ways to get a prior: from a population, from the initial distribution, from a file."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import Seed, generator, sobol_normal
from uqpop.errors import UqpopError, quoted, require_count, require_known
from uqpop.files import PathLike, Record, read_archive
from uqpop.inference import storage
from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.model_error import ModelError
from uqpop.inference.noise.entries import noise_moments
from uqpop.inference.prior import Posterior, Prior
from uqpop.inference.refusals import trusted_part
from uqpop.models import Model
from uqpop.population.check import Check
from uqpop.population.curves import MODEL_ERRORS, from_curves
from uqpop.population.description import (
    describe_distributions,
    describe_table,
    output_names,
)
from uqpop.population.directions import MOST_DIRECTIONS, independent_outputs
from uqpop.population.inversion import ESTIMATORS, invert
from uqpop.population.joint import SpillError
from uqpop.population.ratio import Updated
from uqpop.population.records import is_plain, read_records
from uqpop.population.samples import FEW_COLUMNS, Samples
from uqpop.surrogate import Surrogate

if TYPE_CHECKING:
    import pandas as pd

SAMPLES, LEAST_SAMPLES, MOST_SAMPLES = 2**16, 2**12, 2**22


def population_prior(
    model: Model,
    population: Any,
    noise: Mapping[str, Any] | None = None,
    *,
    conditions: Mapping[str, Any] | None = None,
    estimator: str = "auto",
    model_error: str = "auto",
    samples: int = SAMPLES,
    seed: Seed = None,
) -> Prior:
    """The prior whose outputs follow a population's, by data-consistent inversion.

    `population` is `{output: distribution}`, with a tuple of outputs for a joint distribution, or
    a DataFrame with one row per individual; rows that share a label of a named index are one
    individual. `noise` is that table's measurement noise, which is taken out. `conditions` are
    those under which the population was observed, unless the table has columns for them.

    `estimator="kde"` is the paper's plain kernel estimate, which is checked but never corrected,
    and `"hierarchical"` is hierarchical Bayes. What the model cannot reproduce in a table is
    learned as its error, or refused if gross: `model_error="always"` learns even that, and
    `"never"` carries none of it to individuals.
    """
    require_known([estimator], ESTIMATORS, "estimator")
    require_known([model_error], MODEL_ERRORS, "model_error setting")
    rng = generator(seed)
    initial, error = _initial_samples(model, samples, rng), ModelError(model)
    if hasattr(population, "to_frame") and population.name is not None:
        population = population.to_frame()
    if not hasattr(population, "columns"):
        _require_distributions(population, noise, estimator)
        description = describe_distributions(model, population, conditions, rng)
        updated, check = invert(description, initial, estimator, rng)
    else:
        moments = {} if noise is None else noise_moments(model, noise)
        if direct := _inverted(initial, population, moments, conditions, estimator, rng):
            updated, check = direct
        else:
            records = read_records(model, population, moments, conditions, rng)
            updated, check, learned = from_curves(records, initial, estimator, model_error, rng)
            error = ModelError(model, learned)
    trusted_part(updated.samples, updated.cloud, updated.ratio.probe.setting[None], "population")
    return Prior(Background(initial, updated.ratio, updated.samples, updated.cloud, error), check)


def _require_distributions(population: Any, noise: Any, estimator: str) -> None:
    if not isinstance(population, Mapping) or not population:
        raise UqpopError(
            "population must be {output: distribution} or a DataFrame with one row per individual, "
            f"not {population!r}. uq.read_table reads one from a file."
        )
    for name, given in population.items():
        if hasattr(given, "__array__") or isinstance(given, list | tuple):
            raise UqpopError(
                f"The population's {quoted([name])} is a list of values, not a distribution. Pass "
                "measured individuals as a table: pd.DataFrame(population)."
            )
    if noise is not None and not (hasattr(noise, "items") and len(noise) == 0):
        raise UqpopError(
            "noise= describes a table of measurements. A population given as a distribution is "
            "taken to be that of the true outputs."
        )
    if estimator == "hierarchical":
        raise UqpopError("Hierarchical Bayes needs a table of individuals, not a distribution.")


def _inverted(
    initial: Samples,
    table: "pd.DataFrame",
    noise: Mapping[int, tuple[float, float]],
    conditions: Mapping[str, Any] | None,
    estimator: str,
    rng: np.random.Generator,
) -> tuple[Updated, Check] | None:
    """The inversion of a table's columns as they stand, or None if its rows must be fitted."""
    model = initial.model
    width, plain = len(output_names(model, table)), is_plain(model, table)
    if estimator == "kde":
        if not plain or width > FEW_COLUMNS:
            raise UqpopError(
                f'The estimator "kde" takes up to {FEW_COLUMNS} columns and one row for each '
                'individual, all under the same conditions. Use "auto".'
            )
        return invert(describe_table(model, table, noise, conditions), initial, estimator, rng)
    if estimator != "auto" or not plain or width > min(len(model.initial), MOST_DIRECTIONS):
        return None
    description = describe_table(model, table, noise, conditions)
    if len(independent_outputs(description, initial)) < width:
        return None
    try:
        return invert(description, initial, estimator, rng)
    except SpillError:
        return None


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

"""The public ways to get a prior: from a population, from the initial distribution, from a file."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import Seed, generator, seed_number, sobol_normal
from uqpop.errors import UqpopError, quoted, require_count, require_known
from uqpop.files import PathLike, Record, read_archive
from uqpop.inference.density import PriorDensity
from uqpop.inference.prior import Posterior, Prior
from uqpop.inference.records import restore
from uqpop.inference.refusals import trusted_part
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.samples import Samples
from uqpop.models import Model
from uqpop.population.inversion.description import describe_distributions
from uqpop.population.pipeline import ESTIMATORS, MODEL_ERRORS, estimate, of_distributions
from uqpop.population.reading.table import read_population
from uqpop.progress import working
from uqpop.surrogate import Surrogate

if TYPE_CHECKING:
    import pandas as pd

SAMPLES, LEAST_SAMPLES, MOST_SAMPLES = 2**16, 2**12, 2**22


@working("Learning the population")
def population_prior(
    model: Model,
    population: "Mapping[Any, Any] | pd.DataFrame | pd.Series",
    noise: Mapping[Any, Any] | None = None,
    covariates: Sequence[str] = (),
    shared: Sequence[str] = (),
    *,
    conditions: Mapping[str, Any] | None = None,
    estimator: str = "auto",
    model_error: str = "auto",
    samples: int = SAMPLES,
    seed: Seed = None,
) -> Prior:
    """The prior whose outputs follow a population's, by data-consistent inversion.

    Parameters
    ----------
    model : Model or Surrogate
    population : DataFrame or mapping
        A table of readings, in which rows that share a label of a named index are one individual
        and a cell may be a `pd.Interval`. Or `{output: distribution}`, with a tuple of outputs for
        a joint distribution.
    noise : mapping, optional
        The table's measurement noise, which is taken out. By default it is learned, if spare
        readings or differing conditions show it; if not, the readings count as exact.
    covariates : list of str
        Columns, of numbers or categories, on which the parameters may depend. Which depends on
        which is learned.
    shared : list of str
        Parameters that have one unknown value for all individuals.
    conditions : mapping, optional
        Those under which the population was observed, unless the table has columns for them.
    estimator : str
        "auto"; "kde", the paper's kernel estimate; or "hierarchical", a normal population.
    model_error : str
        What the model cannot reproduce in a table is learned as its error, or refused if gross.
        "always" learns even that, and "never" carries none of it to individuals.
    samples : int
        The number of weighted samples that stand for the prior.
    seed : int or Generator, optional

    Returns
    -------
    Prior
        With its `check`, and for a table its `noise`, `outliers` and `effects`.

    Notes
    -----
    "hierarchical" suits thin data, such as one reading of each individual. It cannot show two
    peaks, and its misfit is reported in `check` and not refused.

    A gross model error is a steady miss of over 15% of an output's size, or 30% along a curve,
    which looks like a wrong unit. Between a table's points the learned error is interpolated. Past
    them it keeps the nearest known size, and its mean fades into its variance. Other points of a
    field get mean zero and the field's typical size, and other outputs get none.

    A long table is thinned at random to about 250,000 readings, keeping 200 to 4,000 individuals,
    and gross errors are sought only among those. Covariates may hold 300 numbers and categories.

    Examples
    --------
    From a table, and from a distribution:

    >>> learned = uq.population_prior(model, table)
    >>> round(learned.mean["rate"], 2), list(learned.noise)
    (0.11, ['depth'])
    >>> stated = uq.population_prior(model, {"depth": stats.norm(1, 0.1)}, conditions={"years": 10})
    >>> round(stated.predict(conditions={"years": 10}).sd["depth"], 2)
    0.1
    """
    require_known([estimator], ESTIMATORS, "estimator")
    require_known([model_error], MODEL_ERRORS, "model_error setting")
    covariates, shared = _names(covariates, "covariates"), _names(shared, "shared")
    rng = generator(seed)
    initial = _initial_samples(model, samples, seed, rng)
    if hasattr(population, "to_frame") and population.name is not None:  # type: ignore[union-attr]
        population = population.to_frame()
    if hasattr(population, "columns"):
        table = read_population(model, population, noise, conditions, covariates, shared)
        found = estimate(table, initial, estimator, model_error, rng)
    else:
        _require_distributions(model, population, noise, [*covariates, *shared], estimator)
        description = describe_distributions(model, population, conditions, rng)
        found = of_distributions(description, initial, estimator, rng)
    codes = found.law.at({}, 1)[1][0] if found.law else None
    error = ModelError(model, found.learned, codes)
    density = PriorDensity(initial, error, found.ratio, found.drawn, found.law, {}, found.findings)
    if type(model).trusted is not Model.trusted:
        trusted_part(density.samples, density.weighted, found.ratio.setting[None], "population")
    return Prior(density, found.check)


def _names(given: Any, argument: str) -> list[str]:
    names = [given] if isinstance(given, str) else [] if given is None else given
    if not (np.iterable(names) and all(isinstance(name, str) for name in names)):
        raise UqpopError(f"{argument} must be a list of names, not {given!r:.80}.")
    return list(dict.fromkeys(names))


def _require_distributions(
    model: Model, population: Any, noise: Any, named: list[str], estimator: str
) -> None:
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
    if named or model.has_history:
        raise UqpopError("Covariates, shared parameters and histories need a table of individuals.")


def standard_prior(model: Model, *, samples: int = SAMPLES, seed: Seed = None) -> Prior:
    """The initial distribution as a prior: ordinary Bayes.

    Parameters
    ----------
    model, samples, seed
        As for `population_prior`.

    Returns
    -------
    Prior

    Examples
    --------
    >>> round(uq.standard_prior(model).sd["start"], 2)
    0.2
    """
    initial = _initial_samples(model, samples, seed, generator(seed))
    return Prior(PriorDensity(initial, ModelError(model)), None)


def load(path: PathLike, model: Model | None = None) -> Any:
    """The surrogate, prior, posterior or fleet in a file. Loading runs no code.

    Parameters
    ----------
    path : path
        A file that `save` wrote, in this release or an earlier one.
    model : Model, optional
        A prior made on a function holds only its outputs at the prior's samples. Pass that
        function's model to allow whatever needs new runs.

    Returns
    -------
    Surrogate, Prior, Posterior or Fleet

    Examples
    --------
    >>> posterior.save("part.npz")
    >>> uq.load("part.npz", model).status
    'ok'
    """

    def prior(record: Record) -> Prior:
        return Prior(**restore(record, model))

    def posterior(record: Record) -> Posterior:
        return Posterior(**restore(record, model))

    def fleet(record: Record) -> Any:
        from uqpop.inference.monitoring import restored_fleet

        return restored_fleet(record, model)

    if model is not None:
        require_model(model)
    builders = {"surrogate": Surrogate.from_record, "prior": prior, "posterior": posterior}
    return read_archive(path, builders | {"fleet": fleet})


def require_model(model: Any, name: str = "model") -> None:
    """Refuse an argument that is not a model."""
    if not isinstance(model, Model):
        raise UqpopError(f"{name} must be a uq.Model or a surrogate, not {type(model).__name__}.")


def _initial_samples(model: Model, count: int, seed: Seed, rng: np.random.Generator) -> Samples:
    """`rng` is the `seed`'s generator, not yet used."""
    require_model(model)
    count = require_count(count, "samples", LEAST_SAMPLES, MOST_SAMPLES)
    number = None if isinstance(seed, np.random.Generator) else seed_number(seed)
    return Samples(model, sobol_normal(count, len(model.initial), rng), number)

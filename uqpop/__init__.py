"""Bayesian inference for one individual, with a prior learned from its population.

There are four nouns: a `Model`, its `Surrogate`, a `Prior` and a `Posterior`.

Examples
--------
The examples in all other docstrings continue this one, and those of a method continue that of its
class. Twelve made-up parts from two suppliers were each measured five times:

>>> import numpy as np
>>> import pandas as pd
>>> from scipy import stats
>>> import uqpop as uq
>>> def wear(start, rate, years):
...     return {"depth": start + rate * years}
>>> initial = {"start": stats.norm(0, 0.2), "rate": stats.norm(0.1, 0.1)}
>>> conditions = {"years": stats.uniform(0, 30)}
>>> model = uq.Model(wear, initial, vectorized=True, conditions=conditions)
>>> rng, part = np.random.default_rng(0), np.arange(12).repeat(5)
>>> table = pd.DataFrame({"years": np.tile([1, 2, 4, 7, 10], 12)}, pd.Index(part, name="serial"))
>>> table["supplier"] = np.where(part % 2, "North", "South")
>>> start, rate = rng.normal([0, 0.1], [0.03, 0.01], (12, 2))[part].T
>>> table["depth"] = rng.normal(start + (rate + 0.02 * (part % 2)) * table["years"], 0.02)

They give the prior, and two readings of a new part give its posterior:

>>> prior = uq.population_prior(model, table, covariates=["supplier"])
>>> posterior = prior.infer({"depth": [0.11, 0.21]}, conditions={"years": [1, 2]})
>>> round(posterior.mean["rate"], 1)
0.1
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from uqpop.errors import UqpopError
from uqpop.version import __version__

if TYPE_CHECKING:
    from uqpop import dogbone
    from uqpop.analysis import linear_gaussian
    from uqpop.analysis.cross_validation import cross_validate
    from uqpop.analysis.design import rank_measurements
    from uqpop.analysis.evidence import bayes_factors
    from uqpop.analysis.forecasting import backtest, forecast
    from uqpop.analysis.reliability import reliability
    from uqpop.analysis.shapley import shapley
    from uqpop.analysis.validation import validate
    from uqpop.data import read_table
    from uqpop.inference import Posterior, Prior, Unknown, load, population_prior, standard_prior
    from uqpop.inference.files import infer_file
    from uqpop.inference.monitoring import Fleet
    from uqpop.likelihood import noise
    from uqpop.models import Model
    from uqpop.surrogate import Surrogate, fit, train

# Names load on first use, so that a command pays only for the stage it runs.
_HOMES = {
    "Model": "uqpop.models",
    "Surrogate": "uqpop.surrogate",
    "fit": "uqpop.surrogate",
    "train": "uqpop.surrogate",
    "Fleet": "uqpop.inference.monitoring",
    "Posterior": "uqpop.inference",
    "Prior": "uqpop.inference",
    "Unknown": "uqpop.inference",
    "infer_file": "uqpop.inference.files",
    "load": "uqpop.inference",
    "population_prior": "uqpop.inference",
    "standard_prior": "uqpop.inference",
    "validate": "uqpop.analysis.validation",
    "bayes_factors": "uqpop.analysis.evidence",
    "cross_validate": "uqpop.analysis.cross_validation",
    "rank_measurements": "uqpop.analysis.design",
    "forecast": "uqpop.analysis.forecasting",
    "backtest": "uqpop.analysis.forecasting",
    "reliability": "uqpop.analysis.reliability",
    "shapley": "uqpop.analysis.shapley",
    "read_table": "uqpop.data",
}
_MODULES = {
    "noise": "uqpop.likelihood.noise",
    "dogbone": "uqpop.dogbone",
    "linear_gaussian": "uqpop.analysis.linear_gaussian",
}

__all__ = [
    "Fleet",
    "Model",
    "Posterior",
    "Prior",
    "Surrogate",
    "Unknown",
    "UqpopError",
    "__version__",
    "backtest",
    "bayes_factors",
    "cross_validate",
    "dogbone",
    "fit",
    "forecast",
    "infer_file",
    "linear_gaussian",
    "load",
    "noise",
    "population_prior",
    "rank_measurements",
    "read_table",
    "reliability",
    "shapley",
    "standard_prior",
    "train",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'uqpop' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

"""Bayesian inference for one individual, with a prior learned from its population.

There are four nouns: a `Model`, its `Surrogate`, a `Prior` and a `Posterior`.
"""

from importlib import import_module
from typing import Any

from uqpop.errors import UqpopError
from uqpop.version import __version__

# Names load on first use, so that a command pays only for the stage it runs.
_HOMES = {
    "Model": "uqpop.models",
    "Surrogate": "uqpop.surrogate",
    "fit": "uqpop.surrogate",
    "train": "uqpop.surrogate",
    "Posterior": "uqpop.inference",
    "Prior": "uqpop.inference",
    "Unknown": "uqpop.inference",
    "infer_file": "uqpop.inference.fleet",
    "load": "uqpop.inference",
    "population_prior": "uqpop.inference",
    "standard_prior": "uqpop.inference",
    "validate": "uqpop.analysis.validation",
    "bayes_factors": "uqpop.analysis.evidence",
    "cross_validate": "uqpop.analysis.cross_validation",
    "rank_measurements": "uqpop.analysis.design",
    "shapley": "uqpop.analysis.shapley",
    "read_table": "uqpop.data",
}
_MODULES = {
    "noise": "uqpop.inference.noise",
    "dogbone": "uqpop.dogbone",
    "linear_gaussian": "uqpop.analysis.linear_gaussian",
}

__all__ = ["UqpopError", "__version__"]
__all__ += [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'uqpop' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

"""Priors, posteriors and predictions."""

from uqpop.inference.construction import load, population_prior, standard_prior
from uqpop.inference.noise import Unknown
from uqpop.inference.prediction import Prediction
from uqpop.inference.prior import Posterior, Prior

__all__ = [
    "Posterior",
    "Prediction",
    "Prior",
    "Unknown",
    "load",
    "population_prior",
    "standard_prior",
]

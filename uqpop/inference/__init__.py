"""Priors, posteriors and predictions."""

from uqpop.inference.construction import load, population_prior, standard_prior
from uqpop.inference.prediction import Prediction
from uqpop.inference.prior import Posterior, Prior
from uqpop.likelihood.noise import Unknown

__all__ = [
    "Posterior",
    "Prediction",
    "Prior",
    "Unknown",
    "load",
    "population_prior",
    "standard_prior",
]

"""Surrogates: cheap stand-ins for a model, with an honest account of their own error."""

from uqpop.surrogate.fitting import fit
from uqpop.surrogate.surrogate import Surrogate
from uqpop.surrogate.training import train

__all__ = ["Surrogate", "fit", "train"]

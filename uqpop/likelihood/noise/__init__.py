"""How a reading departs from the true output. This is `uq.noise`.

Wherever one of these takes a number, such as a standard deviation, it also takes a distribution.
That quantity is then inferred with the model's parameters.
"""

from uqpop.likelihood.noise.base import Noise, Places
from uqpop.likelihood.noise.correlated import Autocorrelated, Correlated
from uqpop.likelihood.noise.custom import Custom, Simulated
from uqpop.likelihood.noise.discrepancy import KennedyOHagan
from uqpop.likelihood.noise.embedded import Embedded
from uqpop.likelihood.noise.independent import (
    Additive,
    Conjugate,
    Lognormal,
    Normal,
    Relative,
    Student,
    Unknown,
)
from uqpop.likelihood.noise.sensors import Biased, Censored

__all__ = [
    "Additive",
    "Autocorrelated",
    "Biased",
    "Censored",
    "Conjugate",
    "Correlated",
    "Custom",
    "Embedded",
    "KennedyOHagan",
    "Lognormal",
    "Noise",
    "Normal",
    "Places",
    "Relative",
    "Simulated",
    "Student",
    "Unknown",
]

"""How a reading departs from the true output. This is `uq.noise`.

Wherever one of these takes a number, such as a standard deviation, it also takes a distribution.
That quantity is then inferred with the model's parameters.
"""

from uqpop.inference.noise.base import Noise, Places
from uqpop.inference.noise.correlated import Autocorrelated, Correlated
from uqpop.inference.noise.custom import Custom, Simulated
from uqpop.inference.noise.discrepancy import KennedyOHagan
from uqpop.inference.noise.embedded import Embedded
from uqpop.inference.noise.independent import (
    Additive,
    Conjugate,
    Lognormal,
    Normal,
    Relative,
    Unknown,
)
from uqpop.inference.noise.sensors import Biased, Censored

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
    "Unknown",
]

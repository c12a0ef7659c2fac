"""Array types, and the two sources of random numbers."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from uqpop.errors import require_count

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.Generator | None


def generator(seed: Seed) -> np.random.Generator:
    """A private generator. No seed means seed 0, so every result is repeatable."""
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(0 if seed is None else require_count(seed, "seed", 0, 2**128))


def sobol_normal(count: int, dimension: int, rng: np.random.Generator) -> FloatArray:
    """The first `count` points of a scrambled Sobol sequence, as standard normal scores.

    The shape is (count, dimension). With the same generator state, a longer sequence starts with
    the shorter one.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    bits = 30
    unit = qmc.Sobol(dimension, bits=bits, rng=rng).random_base2((count - 1).bit_length())
    # The centre of each cell keeps a coordinate of exactly 0 from becoming infinite.
    return ndtri(unit[:count] + 0.5 ** (bits + 1))

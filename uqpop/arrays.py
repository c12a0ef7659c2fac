"""Array types, the two sources of random numbers, and products of columns."""

from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from uqpop.errors import require_count

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.Generator | None


def generator(seed: Seed) -> np.random.Generator:
    """A private generator. No seed means seed 0, so every result is repeatable."""
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(0 if seed is None else require_count(seed, "seed", 0, 2**128))


def sobol_normal(count: int, dimension: int, rng: np.random.Generator, skip: int = 0) -> FloatArray:
    """The first `count` points of a scrambled Sobol sequence, as standard normal scores.

    The shape is (count, dimension), less the first columns to `skip`. With the same generator
    state, a longer sequence starts with the shorter one.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    bits = 30
    unit = qmc.Sobol(dimension, bits=bits, rng=rng).random_base2((count - 1).bit_length())
    # The centre of each cell keeps a coordinate of exactly 0 from becoming infinite.
    return ndtri(unit[:count, skip:] + 0.5 ** (bits + 1))


@lru_cache(maxsize=32)
def seeded_sobol(count: int, dimension: int, seed: int) -> FloatArray:
    """`sobol_normal` for a seed. The array is kept for the next caller, so do not change it."""
    return sobol_normal(count, dimension, generator(seed))


def finite(values: FloatArray) -> FloatArray:
    """`np.nan_to_num`, which takes ten times as long as finding that it is not needed."""
    return values if np.isfinite(values).all() else np.nan_to_num(values)


def product(rows: FloatArray, matrix: FloatArray) -> FloatArray:
    """`rows` @ `matrix`, with each column in one piece of memory if the rows are more numerous.

    NumPy's loops are slow where the axis that lies together is short.
    """
    return (matrix.mT @ rows.mT).mT if rows.shape[-2] > matrix.shape[-1] else rows @ matrix


def monomials(points: FloatArray, degree: int) -> FloatArray:
    """Every product of up to `degree` entries of the last axis, the constant first."""
    products: dict[tuple[int, ...], FloatArray] = {(): np.ones(points.shape[:-1])}
    for order in range(1, degree + 1):
        for term in combinations_with_replacement(range(points.shape[-1]), order):
            products[term] = products[term[:-1]] * points[..., term[-1]]
    return np.moveaxis(np.array(list(products.values())), 0, -1)


def square_root(covariance: FloatArray) -> FloatArray:
    """F of shape (..., size, rank) with F Fᵀ = `covariance`, which may be singular."""
    scale = np.sqrt(covariance.diagonal(0, -2, -1).clip(0))[..., None]
    divisor = np.where(scale > 0, scale, 1.0)
    variances, axes = np.linalg.eigh(covariance / divisor / divisor.mT)
    rank = int((variances > 1e-10).sum(axis=-1).max(initial=0))
    return (scale * axes * np.sqrt(variances.clip(0))[..., None, :])[..., scale.shape[-2] - rank :]


def upper_triangle(matrix: FloatArray) -> FloatArray:
    """R of the QR decomposition, for the last two axes."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def seed_number(seed: Seed) -> int:
    """A seed as a number, so that several processes or batches can draw alike."""
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    return 0 if seed is None else require_count(seed, "seed", 0, 2**128)

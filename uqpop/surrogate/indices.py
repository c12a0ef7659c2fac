"""Sets of multi-indices. A set has shape (terms, inputs), and its first row is the constant."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator

# The guess at how much smaller a coefficient is than its neighbour one degree lower.
DECAY = 0.3
# An input that has shown no effect yet keeps this weight, so that a late interaction is found.
LEAST_WEIGHT = 0.05


@lru_cache
def _multipliers(inputs: int) -> IntArray:
    return generator(0).integers(2**62, size=inputs)


def distinct(indices: IntArray) -> IntArray:
    """The position of each row's first appearance, in order."""
    # Rows are told apart by a 64-bit hash, which is far quicker than sorting them.
    return np.sort(np.unique(indices @ _multipliers(indices.shape[1]), return_index=True)[1])


def _stepped(indices: IntArray, step: int) -> IntArray:
    """Each row with each input's degree moved by `step`, shape (terms × inputs, inputs)."""
    inputs = indices.shape[1]
    return (indices[:, None] + step * np.eye(inputs, dtype=np.intp)).reshape(-1, inputs)


def _allowed(indices: IntArray, degrees: tuple[int, ...], order: int) -> IntArray:
    inside = ((indices >= 0) & (indices <= degrees)).all(axis=1)
    return np.flatnonzero(inside & (indices.sum(axis=1) <= order))


@lru_cache(maxsize=64)
def graded(
    degrees: tuple[int, ...], order: int, most: int, surcharge: int = 0
) -> tuple[IntArray, IntArray]:
    """As many whole grades as fit in `most` terms, and each term's grade, lowest first.

    A term's grade is its total degree, plus `surcharge` for each input in it after the first.
    No input passes its entry in `degrees`, and no total degree passes `order`.
    """
    indices, grades = np.zeros((1, len(degrees)), np.intp), np.zeros(1, np.intp)
    for grade in range(1, order + surcharge * len(degrees) + 1):
        new = _stepped(indices[grades >= grade - 1 - surcharge], 1)
        new = new[new.sum(axis=1) + surcharge * (np.count_nonzero(new, axis=1) - 1) == grade]
        new = new[_allowed(new, degrees, order)]
        new = new[distinct(new)]
        if len(indices) + len(new) > most:
            break
        indices, grades = np.vstack([indices, new]), np.r_[grades, np.full(len(new), grade)]
    return indices, grades


def grown(
    active: IntArray,
    sizes: FloatArray,
    start: IntArray,
    degrees: tuple[int, ...],
    order: int,
    most: int,
) -> IntArray:
    """The `most` terms likeliest to matter, best first, given the `sizes` of the `active` ones.

    They come from the neighbours of the active terms (Jakeman, Eldred and Sargsyan, 2015) and from
    `start`. Each input is weighted by its share of the variance, so the truncation is anisotropic.
    Steps of two degrees follow functions that are even or odd.
    """
    sizes = np.r_[np.linalg.norm(sizes[1:]), sizes[1:]]
    shares = sizes**2 @ (active > 0)
    weights = np.maximum((shares / max(shares.max(), 1e-300)) ** 0.25, LEAST_WEIGHT)
    rates = DECAY * np.where(active > 0, 1.0, weights)
    steps = {1: rates, 2: rates * DECAY, -1: np.full_like(rates, DECAY)}
    pool = np.vstack([active, start, *(_stepped(active, step) for step in steps)])
    promise = np.concatenate(
        [
            sizes * DECAY,
            sizes[0] * np.exp(start @ np.log(weights * DECAY**2)),
            *((sizes[:, None] * rate).ravel() for rate in steps.values()),
        ]
    )
    promise[0] = np.inf
    kept = _allowed(pool, degrees, order)
    pool = pool[kept[np.argsort(-promise[kept], kind="stable")]]
    return pool[distinct(pool)[:most]]


def widened(
    indices: IntArray,
    promise: Callable[[IntArray], FloatArray],
    degrees: tuple[int, ...],
    order: int,
    most: int,
) -> IntArray:
    """The `most` terms of greatest `promise` among these and those a few degrees above the best."""
    for _ in range(3):
        best = indices[np.argsort(-promise(indices))[: 3 * most // len(degrees) + 1]]
        pool = np.vstack([indices, _stepped(best, 1)])
        pool = pool[_allowed(pool, degrees, order)]
        pool = pool[distinct(pool)]
        indices = pool[np.r_[0, 1 + np.argsort(-promise(pool[1:]), kind="stable")[: most - 1]]]
    return indices

"""The paper's dog-bone by quadrature, as the truth against which every tool is checked."""

from functools import cache

import numpy as np

import uqpop as uq
from uqpop.dogbone import case

LOW, WIDTH = np.array([180e9, 0.25]), np.array([30e9, 0.10])
NOISE = case.NOISE["lateral"]


@cache
def surrogate() -> uq.Surrogate:
    return uq.dogbone.surrogate()


def prior(samples: int = 2**16) -> uq.Prior:
    return uq.population_prior(surrogate(), case.POPULATION, samples=samples)


def random_samples(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Initial samples, and `axial` and `lateral` at them."""
    points = LOW + WIDTH * np.random.default_rng(0).random((count, 2))
    return points, surrogate().evaluate(points)


@cache
def ratio_table() -> tuple[np.ndarray, np.ndarray]:
    """Values of `axial`, and the exact ratio there.

    `axial` is c(ν) / E, so its predicted density is one integral over ν.
    """
    nu = LOW[1] + WIDTH[1] * (np.arange(2000) + 0.5) / 2000
    c = 195e9 * surrogate()(E=195e9, nu=nu)["axial"]
    axial = np.linspace(c.min() / 210e9, c.max() / 180e9, 1002)[1:-1]
    inside = np.abs(c / axial[:, None] - 195e9) < 15e9
    predicted = (inside * c).mean(axis=1) / axial**2 / WIDTH[0]
    return axial, case.POPULATION["axial"].pdf(axial) / np.maximum(predicted, 1e-300)


def ratio(axial: np.ndarray) -> np.ndarray:
    return np.interp(axial, *ratio_table())


@cache
def _grid() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    side = (np.arange(400) + 0.5) / 400
    points = LOW + WIDTH * np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    axial, lateral = surrogate().evaluate(points).T
    return points, ratio(axial), lateral


def moments(points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The means and then the standard deviations, shape (2, parameters)."""
    mean = np.average(points, axis=0, weights=weights)
    return np.array([mean, np.average((points - mean) ** 2, axis=0, weights=weights) ** 0.5])


def error(found: np.ndarray, reading: float | None = None) -> float:
    """How far `moments`, or just the means, are from the prior's or a posterior's, in sds."""
    points, weights, lateral = _grid()
    if reading is not None:
        weights = weights * np.exp(-0.5 * ((lateral - reading) / NOISE) ** 2)
    truth, found = moments(points, weights), np.atleast_2d(found)
    return float((np.abs(found - truth[: len(found)]) / truth[1]).max())


def moments_of(summary: uq.Prior) -> np.ndarray:
    return np.array([[part[name] for name in summary.names] for part in (summary.mean, summary.sd)])

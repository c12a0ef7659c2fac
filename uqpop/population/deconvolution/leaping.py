"""The population under which individuals' draws are likeliest, sought directly.

Readings that bound a parameter on one side only leave a long ridge between its mean and its spread.
Quadratics cannot show that, so rounds that are fitted to them would creep along it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from uqpop.arrays import FloatArray
from uqpop.population.deconvolution.likelihoods import Masses
from uqpop.population.fitting.mixed import STEP, Variances
from uqpop.sampling.mixture import Mixture

# Draws stand for their posteriors within this of the population that they were made under: in log
# spreads, and in standard deviations of its mean.
REACH = 0.4
# The search ends at slopes that are this share of their scatter between tables.
FLAT = 0.05


class Leap(NamedTuple):
    """Where a leap ends."""

    shift: FloatArray  # of the mean, along the axes
    theta: FloatArray
    length: float  # the largest move of a mean or a log spread, in the units of `REACH`
    level: float  # the log prior there, and what the log likelihood has gained


def leap(
    deviations: FloatArray,
    weights: FloatArray,
    variances: Variances,
    theta: FloatArray,
    mean: tuple[FloatArray, FloatArray],
    held: int | None = None,
) -> Leap:
    """The likeliest population within reach, whose mean stays on any axis that is `held`.

    Each individual's `deviations` from its centre, (individuals, draws, axes), have these `weights`
    under θ. `mean` has the population's mean and the variances of its prior.
    """
    count, rank, variances = len(weights), len(mean[0]), replace(variances, excess=None)
    units = np.r_[np.sqrt(np.diag(variances.spread(theta))), variances.reach(theta)]
    steps = STEP * np.eye(len(units) + 1, len(units), -1)
    masses = Masses.of(deviations, weights, variances.spread(theta))
    doubt = variances.basis * variances.doubts @ variances.basis.T

    def cost(move: FloatArray) -> tuple[float, FloatArray]:
        shifts, thetas = np.split((move + steps) * units, [rank], axis=1)
        spreads = variances.spread(theta + thetas)
        (levels,), (means,), (own,) = masses.under(Mixture(np.ones(1), shifts[:1], spreads[:1]))
        # Integrating the mean out would add the volume.
        volumes = np.linalg.slogdet(spreads + doubt)[1]
        priors = variances.log_prior(theta + thetas)
        priors += (volumes - (mean[0] + shifts) ** 2 @ (1 / mean[1])) / 2
        # The slope is that of the expected log density, which needs only the draws' moments.
        gaps = means - shifts[:, None]
        squares = own.sum(axis=0) + gaps.mT @ gaps
        falls = np.linalg.solve(spreads, squares).trace(0, 1, 2)
        costs = (falls + count * np.linalg.slogdet(spreads)[1]) / 2 - priors
        return -(levels.sum() + priors[0]) / count, (costs[1:] - costs[0]) / STEP / count

    found = optimize.minimize(
        cost,
        0 * units,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 0) if place == held else (-REACH, REACH) for place in range(len(units))],
        options={"gtol": FLAT / np.sqrt(count), "ftol": 0},
    )
    shift, change = np.split(found.x * units, [rank])
    return Leap(shift, theta + change, np.abs(found.x[: 2 * rank]).max(), -found.fun * count)

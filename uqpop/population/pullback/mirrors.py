"""Distant parameters that give the same readings, as when two rates can swap.

Data-consistent inversion shares each individual among them by the initial mass that maps to it.
"""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.likelihood.samples import Samples
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.inversion.directions import RESOLUTION
from uqpop.sampling.mixture import Mixture, log_standard_normal, shares
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.newton import jacobian, least_squares
from uqpop.sampling.weights import resample

# An image's outputs differ by less than this share of the noise or, if that is less, the second of
# the population's spread; and its scores by more than this many of the population's sds.
ALIKE, ALIKE_IN_SPREAD, APART = 0.3, 0.003, 2.0
# An image is exact if it differs by less than this share of that.
EXACT = 0.01
# Most searches end at the population itself, so there are many, unless each run is costly.
CANDIDATES, STARTS, COSTLY_STARTS, MOST_STEPS = 2048, 128, 32, 60
MEMBERS, MOST_COMPONENTS = 2048, 4
# An image with less of the mass is left out.
LEAST_SHARE = 1e-3


def with_mirrors(
    law: PopulationLaw, sites: ReferenceSites, initial: Samples, rng: np.random.Generator
) -> PopulationLaw:
    """The law, shared with every mirror image of it."""
    directions, (centre, covariance) = sites.fit.directions, law.mixture.moments
    axes = np.hstack([directions.axes, directions.shared])
    members = law.mixture.draw(MEMBERS, rng) @ axes
    spread = np.nanstd(sites(members[:256] @ axes.T), axis=0)
    scale = np.maximum(ALIKE * sites.sds, ALIKE_IN_SPREAD * spread) * np.sqrt(len(spread))

    def outputs(points: FloatArray) -> FloatArray:
        return (sites(points @ axes.T) / scale).clip(-1e100, 1e100)  # so that no square overflows

    def solved(starts: FloatArray, goals: FloatArray) -> tuple[FloatArray, np.ndarray]:
        found, left = least_squares(
            lambda z, rows: outputs(z) - goals[rows], starts, 1e-3, MOST_STEPS
        )
        return found, np.linalg.norm(left, axis=1) < 1

    middle = centre @ axes
    whitener = np.linalg.inv(np.linalg.cholesky(axes.T @ covariance @ axes)).T
    middle = members[np.linalg.norm((members - middle) @ whitener, axis=1).argmin()]
    count = STARTS if initial.model.vectorized else COSTLY_STARTS
    candidates, goal = initial.scores[:CANDIDATES] @ axes, outputs(middle[None])
    # Each start is the best in a slab of its own, so that not all fall to the nearest solution.
    candidates = candidates[np.argsort(candidates @ np.cos(1 + np.arange(axes.shape[1])))].reshape(
        count, -1, axes.shape[1]
    )
    costs = np.nan_to_num(
        np.linalg.norm(outputs(candidates.reshape(-1, axes.shape[1])) - goal, axis=1), nan=np.inf
    )
    found, alike = solved(
        candidates[np.arange(count), costs.reshape(count, -1).argmin(axis=1)],
        goal.repeat(count, axis=0),
    )

    def joined(image: FloatArray, gaps: FloatArray) -> bool:
        """Whether a ridge leads here. Along one, a search may end anywhere."""
        halfway, along = image - gaps / 2, gaps / np.linalg.norm(gaps, axis=1, keepdims=True)

        def misses(points: FloatArray, rows: IntArray) -> FloatArray:
            way = np.vecdot(points - halfway[rows], along[rows])[:, None]
            return outputs(points - way * along[rows]) - goal

        # A bent ridge passes beside the halfway point, but holds no second exact solution.
        exact = np.linalg.norm(outputs(image[None]) - goal) < EXACT
        left = least_squares(misses, halfway, 1 / ALIKE, 0 if exact else MOST_STEPS)[1]
        return bool((np.linalg.norm(left, axis=1) <= 1 / ALIKE).any())

    integers = np.abs(axes[initial.model.initial.discrete]).any(axis=0)
    images, here = [middle], jacobian(outputs, middle[None], goal)[0]
    for image in found[alike]:
        gaps = (image - np.array(images)) * ~integers
        if (np.linalg.norm(gaps @ whitener, axis=1) > APART).all() and not joined(image, gaps):
            images.append(image)
    if len(images) == 1:
        return law
    goals, branches, levels, maps = outputs(members), [], [], []
    for number, image in enumerate(images):
        there = jacobian(outputs, image[None], outputs(image[None]))[0]
        # What the outputs do not see moves as it does here, and not as rounding would have it.
        maps.append(np.eye(len(middle)) + np.linalg.lstsq(there, here - there, RESOLUTION)[0])
        points, alike = (
            solved(image + 0.5 * (members - middle) @ maps[-1].T, goals)
            if number
            else (members, np.isfinite(goals).all(axis=1))
        )
        slopes = jacobian(outputs, points, outputs(points))
        volume = np.linalg.slogdet(slopes.mT @ slopes + 1e-6 * np.eye(len(middle)))[1] / 2
        levels.append(np.where(alike, log_standard_normal(points) - volume, -1e300))
        branches.append(points)
    parts, unseen = [], directions.unseen @ directions.unseen.T
    for points, weights, move in zip(branches, shares(np.array(levels))[0], maps, strict=True):
        if (share := weights.mean()) > LEAST_SHARE:
            own = fit_mixture(points[resample(weights, MEMBERS, rng)], MOST_COMPONENTS)
            each = np.tile(axes @ move @ axes.T, (len(own.weights), 1, 1))
            parts.append(
                (
                    share * own.weights,
                    own.means @ axes.T,
                    axes @ own.covariances @ axes.T + unseen,
                    each,
                )
            )
    weights, means, covariances, each = map(np.concatenate, zip(*parts, strict=True))
    mixture = Mixture(weights / weights.sum(), means, covariances)
    return replace(law, mixture=mixture, maps=each, scatter=None)

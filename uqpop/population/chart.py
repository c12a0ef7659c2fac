"""A population described by a few of its fitted outputs, in place of its parameters.

Parameters that trade off against each other, such as a growth curve's limit and its midpoint, lie
along a bent ridge. A normal in the scores cuts across the bend, and gives curves that no individual
has. In the outputs the same population is often close to normal, and so is each likelihood.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from uqpop.arrays import FloatArray, IntArray
from uqpop.population.deconvolution import deconvolved, described
from uqpop.population.fits import Fits
from uqpop.population.watch import Watch
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.newton import jacobian, least_squares
from uqpop.sampling.target import Map

# The outputs are used if they make the whole table likelier than the scores do by this many nats.
MARGIN = 2.0
DRAWS, MOST_COMPONENTS = 4096, 16
# A draw is solved back to within this share of the population's spread. One that the model cannot
# reach stops near the end of the range, as the fit of such an individual would.
SLACK = 0.03
# Finite differences cannot invert slopes whose sizes differ by more than this factor.
WORST_CONDITION = 1e5


@dataclass(frozen=True)
class Chart:
    """Coordinates that are linear in the outputs, and about as large as the scores."""

    coordinates: Map
    scores: FloatArray  # of the individuals
    fits: Fits  # their likelihoods in these coordinates

    @classmethod
    def if_better(cls, sites: Watch, fits: Fits, axes: FloatArray) -> "Chart | None":
        """The chart, if it serves better than the scores along `axes` in which `fits` are given."""
        size = axes.shape[1]
        if len(pivots := sites.pivots(fits.scores @ axes.T, size)) < size:
            return None
        probe = sites.probe.subset(pivots)
        outputs = probe(fits.scores @ axes.T)
        slopes = jacobian(probe, fits.scores @ axes.T, outputs, axes.T)
        usual = slopes.mean(axis=0)
        signs = np.linalg.slogdet(np.concatenate([slopes, usual[None]]))[0]
        if not signs.all() or np.ptp(signs):  # the outputs stall or fold among the individuals
            return None
        centre, scale = outputs.mean(axis=0), np.linalg.inv(usual)
        if np.linalg.cond(scale @ slopes).max() > WORST_CONDITION:
            return None

        def coordinates(scores: FloatArray) -> FloatArray:
            with np.errstate(over="ignore", invalid="ignore"):
                return (probe(scores @ axes.T) - centre) @ scale.T

        back = np.linalg.inv(scale @ slopes)
        gradient, information = (fits.gradient[:, None] @ back)[:, 0], fits.information
        own = Fits(
            (outputs - centre) @ scale.T, gradient, back.mT @ information @ back, fits.misfit
        )
        gain = len(outputs) * (deconvolved(own)[1] - deconvolved(fits)[1])
        return cls(coordinates, fits.scores, own) if gain > MARGIN else None

    def described(self, rng: np.random.Generator) -> tuple[Mixture, FloatArray]:
        """The scores of one more individual, and one posterior draw of each known individual's."""
        mixture, known = described(self.fits, rng)
        points = np.vstack([mixture.draw(DRAWS, rng), known])
        spread = np.atleast_2d(np.cov(points[:DRAWS].T))
        whitener = np.linalg.inv(np.linalg.cholesky(spread)).T / SLACK
        nearest = KDTree(self.fits.scores @ whitener).query(points @ whitener)[1]

        def residuals(scores: FloatArray, rows: IntArray) -> FloatArray:
            return np.hstack([(self.coordinates(scores) - points[rows]) @ whitener, scores])

        scores = least_squares(residuals, self.scores[nearest], 0.0)[0]
        return fit_mixture(scores[:DRAWS], MOST_COMPONENTS, iterations=30), scores[DRAWS:]

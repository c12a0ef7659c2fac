"""What a table's fits can and cannot show of the parameters."""

from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.population.directions import ERROR_MARGIN, RESOLUTION
from uqpop.population.fits import Fits, off_the_edge
from uqpop.population.hierarchical import wandered
from uqpop.population.scatter import Scatter
from uqpop.sampling.mixture import Mixture

# The directions are counted at this many individuals' fits, over this many individuals' sites.
PLACES, POOLED = 5, 64
# A direction is clear if all the individuals together hold this many times the initial
# distribution's information about it, and each holds at least the faintest share.
TOGETHER, FAINTEST = 5.0, 0.1
# If more than this share of the individuals see fewer directions than the table does, their own
# fits are too loose to build on.
MOST_SPARSE = 0.3
# A chain cannot follow an exact reading's contour, so the reading is blurred: by this share of the
# outputs' spread, or by less if that would hide more than this share of any direction's variance.
BLUR, MOST_HIDDEN = 0.03, 0.01
# A fit on the brink of a plateau shows it within this distance, in normal scores.
BRINK = 0.02


@dataclass(frozen=True)
class Directions:
    """The directions of the scores that a table responds to."""

    clear: int  # how many stand out from the noise at any one place
    sparse: bool  # whether many individuals, alone, see fewer
    axes: FloatArray  # orthonormal columns that span them at all places, (parameters, some)

    @classmethod
    def of_fits(cls, scatter: Scatter, fits: Fits) -> "Directions":
        """The directions about these fits. A table that has none is refused."""
        cells, records = scatter.cells, scatter.cells.records
        # A surrogate's error does not average out along a curve, and can mimic a direction.
        error = cells.of_columns(ERROR_MARGIN * records.model.error_sd(records.columns)) ** 2
        cautious = replace(scatter, variance=scatter.variance + records.values.shape[1] * error)
        rows = np.arange(len(records))[:: -(-len(records) // POOLED)]
        places = fits.scores[:: -(-len(records) // PLACES)].clip(-2, 2)
        each = np.array([_information(cautious, place, rows) for place in places])
        pooled, discrete = each.mean(axis=1), records.model.initial.discrete
        ranks = rank(pooled)
        if not (ranks.any() or discrete.any()):
            raise UqpopError(
                "The population's outputs do not depend on the parameters, so they tell nothing "
                "about them. Use other outputs."
            )
        clear = np.sort(rank(pooled, max(FAINTEST, TOGETHER / len(records))))[len(pooled) // 2]
        sparse = (rank(each[ranks.argmax()]) < ranks.max()).mean() > MOST_SPARSE
        anywhere = np.concatenate([pooled, fits.information])
        axes = _span(anywhere, discrete)
        if axes.shape[1] < len(axes):
            # Every fit lies where the initial density is highest along the unseen directions, so
            # only a step away from the fits shows whether those directions bend.
            aside = np.cos(np.arange(len(axes))) @ (np.eye(len(axes)) - axes @ axes.T)
            further = [_information(cautious, place + aside, rows).mean(axis=0) for place in places]
            axes = _span(np.concatenate([anywhere, further]), discrete)
        return cls(int(clear), bool(sparse), axes)

    @property
    def straight(self) -> bool:
        """Whether all that the table cannot see is the same flat set of scores for everyone."""
        return self.clear == self.axes.shape[1]

    def widened(self, mixture: Mixture) -> Mixture:
        """A mixture along the axes as one of all the scores, with the rest left as initially."""
        unseen = np.eye(len(self.axes)) - self.axes @ self.axes.T
        covariances = self.axes @ mixture.covariances @ self.axes.T + unseen
        return Mixture(mixture.weights, mixture.means @ self.axes.T, covariances)

    def narrowed(self, mixture: Mixture) -> Mixture:
        """A mixture of all the scores, along the axes."""
        covariances = self.axes.T @ mixture.covariances @ self.axes
        return Mixture(mixture.weights, mixture.means @ self.axes, covariances)


def _span(information: FloatArray, discrete: BoolArray) -> FloatArray:
    """Orthonormal columns that span what any of these matrices sees, and every integer."""
    scales = np.trace(information, axis1=1, axis2=2)[:, None, None] + np.finfo(float).tiny
    whole = (information / scales).mean(axis=0) + np.diag(discrete * 1.0)
    axes = np.linalg.eigh(whole)[1][:, -int(rank(whole[None])[0]) :]
    return np.eye(len(axes)) if axes.shape[1] == len(axes) else axes


def _information(scatter: Scatter, place: FloatArray, rows: IntArray) -> FloatArray:
    """What these individuals' readings would tell, if they all had the scores of `place`."""
    return Fits.at(scatter, np.tile(place, (len(rows), 1)), rows).information


def rank(information: FloatArray, least: float = 0.0) -> IntArray:
    """The number of each matrix's eigenvalues that exceed rounding and `least`."""
    sizes = np.linalg.eigvalsh(np.nan_to_num(information))
    return (sizes > np.maximum(least, RESOLUTION**2 * sizes[:, -1:])).sum(axis=1)


def blurred(scatter: Scatter, fits: Fits) -> Scatter:
    """The scatter, raised to a slight share of how much the individuals differ."""
    cells, scores = scatter.cells, fits.scores
    middle = np.tile(np.median(scores, axis=0), (len(scores), 1))
    misses = np.nan_to_num(cells.records.misses(middle, np.arange(len(scores))))
    blur = BLUR**2 * cells.total(misses**2) / np.maximum(cells.counts, 1)
    after = Fits.at(replace(scatter, variance=np.maximum(cells.known, blur)), scores).information
    deviations = scores - scores.mean(axis=0)
    root = np.linalg.cholesky(
        deviations.T @ deviations / len(scores) + 1e-12 * np.eye(len(middle.T))
    )
    sizes = np.linalg.eigvalsh(root.T @ after @ root)
    weakest = np.median(sizes[np.arange(len(sizes)), -rank(after).clip(1)])
    blur *= np.clip(weakest * MOST_HIDDEN, 0, 1)
    return replace(scatter, variance=np.maximum(scatter.variance, blur))


def off_plateaus(scatter: Scatter, fits: Fits, rng: np.random.Generator) -> Fits:
    """The fits, with those where the outputs stop responding replaced by draws from that plateau.

    A capped output says only that the individual is somewhere past the cap. Data-consistent
    inversion spreads it there as the initial distribution does, and a quadratic cannot say that.
    """
    everyone, size = np.arange(len(fits.scores)), fits.scores.shape[1]
    centres = off_the_edge(scatter.cells.records.model, fits.scores)
    usual = rank(_information(scatter, np.median(centres, axis=0), everyone))
    starts, flat = centres.copy(), np.zeros(len(everyone), bool)
    for side in BRINK, -BRINK:
        near = Fits.at(scatter, centres + side)
        sizes = np.linalg.eigvalsh(near.information)
        found = ((sizes > RESOLUTION**3 * sizes[:, -1:]).sum(axis=1) < usual) & np.isfinite(
            near.misfit
        )
        starts[found], flat = near.scores[found], flat | found
    if not flat.any():
        return fits
    scores, gradient, information = (
        fits.scores.copy(),
        fits.gradient.copy(),
        fits.information.copy(),
    )
    scores[flat] = wandered(scatter, starts[flat], everyone[flat], rng)
    gradient[flat], information[flat] = 0, np.eye(size) / BRINK**2
    return Fits(scores, gradient, information, fits.misfit)

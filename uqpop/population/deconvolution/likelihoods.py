"""Every individual's likelihood, in a form that any normal mixture can be set against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, monomials
from uqpop.population.deconvolution.draws import Drawn
from uqpop.population.deconvolution.fits import Fits
from uqpop.sampling.mixture import Mixture, shares
from uqpop.sampling.weights import exponentials

# Each individual keeps as many draws as hold all their monomials to this many, but no fewer.
ROOM, LEAST_DRAWS = 2**21, 256


@dataclass(frozen=True)
class Masses:
    """Likelihoods as `points` of shape (individuals, draws, axes), each with its log mass."""

    points: FloatArray
    logs: FloatArray

    @classmethod
    def of(cls, deviations: FloatArray, weights: FloatArray, spread: FloatArray) -> "Masses":
        """From weighted draws of posteriors whose priors had this `spread` about zero."""
        prior = Mixture(np.ones(1), 0 * spread[:1], spread[None])
        return cls(deviations, np.log(weights + 1e-300) - prior.log_density(deviations))

    @cached_property
    def _terms(self) -> tuple[FloatArray, FloatArray]:
        """The middle of all the points, and their monomials about it, with the draws last."""
        middle = np.median(self.points[:, 0], axis=0)
        return middle, monomials(self.points - middle, 2).mT

    def under(self, mixture: Mixture) -> tuple[FloatArray, ...]:
        """As for `Likelihoods`. One product gives the densities, and another the moments."""
        (middle, terms), size = self._terms, mixture.means.shape[1]
        logs = -mixture.distance_terms(middle) / 2 @ terms
        logs += self.logs[:, None]
        weights, peaks = exponentials(logs)
        totals, moments = np.split((weights @ terms.mT).swapaxes(0, 1), [1], axis=2)
        means, products = np.split(moments / totals, [size], axis=2)
        squares, (row, column) = np.empty((*means.shape, size)), np.triu_indices(size)
        squares[..., row, column] = squares[..., column, row] = products
        levels = mixture.log_peaks[:, None] + peaks.T + np.log(totals[..., 0])
        return levels, middle + means, squares - means[..., None] * means[..., None, :]


@dataclass(frozen=True)
class Likelihoods:
    """Quadratics for some individuals, and `masses` for any others."""

    fits: Fits
    masses: Masses | None = None

    @classmethod
    def of(
        cls, drawn: Drawn, axes: FloatArray, centres: FloatArray, widths: FloatArray
    ) -> "Likelihoods":
        """Those of each individual's scores along the axes, less `centres` and over `widths`."""
        fits, rows, rank = drawn.fits.along(axes), drawn.rows, axes.shape[1]
        information = widths[:, :, None] * fits.information * widths[:, None]
        fits = Fits((fits.scores - centres) / widths, fits.gradient * widths, information)
        count = max(LEAST_DRAWS, 2 * ROOM // (max(len(rows), 1) * (rank + 1) * (rank + 2)))
        points = (drawn.scores[:, :count] - drawn.centres[rows, None]) @ axes
        logs = Masses.of(points, drawn.weights[:, :count], drawn.spread).logs
        points = (points + (drawn.centres @ axes - centres)[rows, None]) / widths[rows, None]
        others = fits[np.setdiff1d(np.arange(len(centres)), rows)]
        return cls(others, Masses(points, logs) if len(rows) else None)

    def halves(self) -> list["Likelihoods"]:
        """The same from each half of the draws, for one to judge what is fitted to the other."""
        if not self.masses:
            return [self, self]
        parts = (np.array_split(own, 2, axis=1) for own in (self.masses.points, self.masses.logs))
        return [Likelihoods(self.fits, Masses(*half)) for half in zip(*parts, strict=True)]

    def __len__(self) -> int:
        return len(self.fits.scores) + (len(self.masses.points) if self.masses else 0)

    def under(self, mixture: Mixture) -> tuple[FloatArray, ...]:
        """By component and individual: log weight × evidence, the mean and the covariance."""
        parts = [self._of_fits(mixture)] if len(self.fits.scores) else []
        parts += [self.masses.under(mixture)] if self.masses else []
        return tuple(np.concatenate(own, axis=1) for own in zip(*parts, strict=True))

    def log_evidences(self, mixture: Mixture) -> FloatArray:
        """Each individual's, up to a constant of its own."""
        return shares(self.under(mixture)[0])[1]

    def _of_fits(self, mixture: Mixture) -> tuple[FloatArray, ...]:
        fits, means, covariances = self.fits, mixture.means[:, None], mixture.covariances[:, None]
        centres, spreads = fits.given(means, covariances)
        steps, gaps = centres - fits.scores, centres - means
        slopes = 2 * fits.gradient - np.vecdot(fits.information, steps[..., None, :])
        levels = np.vecdot(steps, slopes) - np.vecdot(gaps @ mixture.precisions, gaps)
        levels += np.linalg.slogdet(spreads)[1] - np.linalg.slogdet(covariances)[1]
        return np.log(mixture.weights)[:, None] + levels / 2, centres, spreads

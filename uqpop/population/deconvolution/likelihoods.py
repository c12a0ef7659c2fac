"""Every individual's likelihood, in a form that any normal mixture can be set against."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, monomials
from uqpop.population.deconvolution.draws import Drawn
from uqpop.population.deconvolution.fits import Fits
from uqpop.sampling.mixture import Mixture, shares

# Each individual keeps as many draws as hold all their monomials to this many, but no fewer.
ROOM, LEAST_DRAWS = 2**21, 256


@dataclass(frozen=True)
class Likelihoods:
    """Quadratics for some individuals; and for the others, `points` with their log `masses`."""

    fits: Fits
    points: FloatArray = field(default_factory=lambda: np.zeros((0, 0, 0)))  # (..., draws, axes)
    masses: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of(
        cls, drawn: Drawn, axes: FloatArray, centres: FloatArray, widths: FloatArray
    ) -> "Likelihoods":
        """Those of each individual's scores along the axes, less `centres` and over `widths`."""
        fits, rows, rank = drawn.fits.along(axes), drawn.rows, axes.shape[1]
        information = widths[:, :, None] * fits.information * widths[:, None]
        fits = Fits((fits.scores - centres) / widths, fits.gradient * widths, information)
        count = max(LEAST_DRAWS, 2 * ROOM // (max(len(rows), 1) * (rank + 1) * (rank + 2)))
        points, weights = drawn.scores[:, :count] @ axes, drawn.weights[:, :count]
        prior = Mixture(np.ones(1), np.zeros((1, rank)), drawn.spread[None])
        log_prior = prior.log_density(points - drawn.centres[rows, None] @ axes)
        return cls(
            fits[np.setdiff1d(np.arange(len(centres)), rows)],
            (points - centres[rows, None]) / widths[rows, None],
            np.log(weights + 1e-300) - log_prior,
        )

    def halves(self) -> list["Likelihoods"]:
        """The same from each half of the draws, for one to judge what is fitted to the other."""
        parts = (np.array_split(own, 2, axis=1) for own in (self.points, self.masses))
        return [Likelihoods(self.fits, *half) for half in zip(*parts, strict=True)]

    def __len__(self) -> int:
        return len(self.fits.scores) + len(self.points)

    def under(self, mixture: Mixture) -> tuple[FloatArray, ...]:
        """By component and individual: log weight × evidence, the mean and the covariance."""
        parts = [self._of_fits(mixture)]
        if len(self.points):
            parts.append(self._of_draws(mixture))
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

    @cached_property
    def _terms(self) -> tuple[FloatArray, FloatArray]:
        """The middle of all the points, and their monomials about it."""
        middle = np.median(self.points[:, 0], axis=0)
        return middle, np.ascontiguousarray(monomials(self.points - middle, 2))

    def _of_draws(self, mixture: Mixture) -> tuple[FloatArray, ...]:
        """One product gives the densities, and another the moments."""
        (middle, terms), size = self._terms, mixture.means.shape[1]
        distances = mixture.distance_terms(middle) @ terms.reshape(-1, terms.shape[2]).T
        levels = self.masses - distances.reshape(-1, *terms.shape[:2]) / 2
        weights, levels = shares(levels[..., None])
        moments = (weights[..., 0].swapaxes(0, 1) @ terms).swapaxes(0, 1)
        means, squares = moments[..., 1 : 1 + size], np.empty((*levels.shape[:2], size, size))
        row, column = np.triu_indices(size)
        squares[..., row, column] = squares[..., column, row] = moments[..., 1 + size :]
        spreads = squares - means[..., None] * means[..., None, :]
        return levels[..., 0] + mixture.log_peaks[:, None], middle + means, spreads

"""A population's fit at one stage, and the model error that it implies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, square_root
from uqpop.likelihood.learned_error import Basis, Interpolation, LearnedError
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.posteriors import Priors
from uqpop.likelihood.trend import Trend
from uqpop.population.fitting.error_basis import ErrorBasis
from uqpop.population.fitting.identification import Directions
from uqpop.population.fitting.mixed import Mixed
from uqpop.population.fitting.shrinkage import Terms
from uqpop.population.fitting.table_noise import WorkingNoise
from uqpop.population.reading.table import Table
from uqpop.sampling.mixture import Mixture

# The variance of a score that is fixed.
PINNED = 1e-10


@dataclass(frozen=True)
class Fit:
    """The state of the fit. `mixed` is linearised about the `scores`."""

    noise: WorkingNoise
    directions: Directions
    scores: FloatArray
    step: float
    units: FloatArray  # by axis, the spread that the covariates could explain
    terms: Terms
    mixed: Mixed
    anchor: FloatArray  # along the axes, the mean under which the scores were found
    hold: Any = 0.0  # the precision with which the next mean is held there: one, or by axis
    error: ErrorBasis | None = None
    trend: Trend | None = None
    follows: Any = 0.0  # slopes of the error on the scores, which the mixed model's design holds
    link: FloatArray | None = None  # by output

    @property
    def table(self) -> Table:
        """The table."""
        return self.noise.table

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.scores.shape[1]

    @property
    def mean(self) -> tuple[FloatArray, FloatArray]:
        """The population's mean along the axes, and its variances."""
        (effects, root), axes = self.mixed.estimates, self.directions.axes
        places = [self.terms.span(("mean", axis)).start for axis in range(axes.shape[1])]
        return effects[places] + self.terms.offset[: self.size] @ axes, (root[places] ** 2).sum(1)

    @property
    def squares(self) -> FloatArray:
        """The squares of the noise's sizes."""
        return self.mixed.variances.noise(self.mixed.theta)

    @property
    def expected_squares(self) -> FloatArray:
        """The same for a new reading, which few spare ones leave in doubt.

        Each output's is widened as Student's variance is, to first order, by 1 + 2 / freedom.
        """
        if not (count := len(self.squares)):
            return self.squares
        doubt = np.linalg.inv(self.mixed.newton[1])[-count:, -count:]
        shares = np.equal.outer(*[self.noise.outputs] * 2) * self.noise.parts.sum(0) * self.squares
        shares /= shares.sum(axis=1, keepdims=True).clip(1e-300)
        return self.squares * (1 + 4 * np.vecdot(shares @ doubt, shares))

    @property
    def spreads(self) -> FloatArray:
        """The population's standard deviation at each reading, without the noise."""
        design = self.mixed.linear.design
        return np.sqrt(self.flat(np.vecdot(design @ self.mixed.covariance, design)).clip(0))

    def flat(self, values: FloatArray) -> FloatArray:
        """An array over the mixed model's readings, in the table's order."""
        own = self.table.rows[1]
        return values[:, : own.shape[1]][own]

    @cached_property
    def learned(self) -> LearnedError | None:
        """The model's error for one more individual, and the scatter that it may be part of."""
        table, noise, mixed, size = self.table, self.noise, self.mixed, self.size
        model, spans = table.model, list(table.model.layout.spans.values())
        variance, unstated, sizes = np.zeros((3, model.layout.width))
        squares = (self.squares * noise.units**2)[~noise.grows]
        for output, square in zip(noise.outputs[~noise.grows], squares, strict=True):
            learned = noise.unstated[table.output == output].any()
            # Student's variance is fitted apart, and what it lacks of the normal's is no error.
            freedom, scale = noise.tails[output]
            square *= min(1, scale**2 / (1 - 2 / freedom))
            (unstated if learned else variance)[spans[output]] = square
        if not (self.error or unstated.any() or variance.any()):
            return None
        basis = Basis(np.zeros((len(sizes), 0)), Interpolation((), np.zeros((1, 0)), 1.0))
        if self.error:
            basis, latent = self.error.basis, mixed.latent
            amounts = latent[:, size:] + np.vecdot(
                latent[:, None, :size], self.follows + np.zeros(size)
            )
            errors = np.vecdot(self.error.functions, amounts[table.measurements.individual])
            for output in np.unique(table.output):
                sizes[spans[output]] = np.sqrt(np.mean(errors[table.output == output] ** 2))
        design = mixed.effects.directions[size:] * mixed.effects.features[:, None]
        doubts = design[:: 1 + len(design) // 64] @ mixed.estimates[1]
        common, doubts = doubts.mean(axis=0), doubts - doubts.mean(axis=0)
        own = mixed.covariance[size:, size:] + np.mean(doubts @ doubts.mT, axis=0)
        loadings = square_root(common @ common.T), square_root(own)
        mean, effects, drifts, slopes = self._error_means(len(basis))
        steady = np.array([f(steady_conditions(table), axis=0) for f in (np.mean, np.min, np.max)])
        return LearnedError(
            *(model, len(table), basis, mean, effects, drifts, steady, self.trend, slopes),
            *(np.hstack(loadings), loadings[0].shape[1], sizes),
            *(self.error.unreached(mean, sizes) if self.error else 0 * sizes, variance, unstated),
            None if self.link is None else self.link.repeat([s.stop - s.start for s in spans], 0),
        )

    def _error_means(self, count: int) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The error's mean, and how it moves with covariates, steady conditions and the trend."""
        table, trend, size = self.table, self.trend, self.size
        mean, effects = self.terms.offset[size:].copy(), np.zeros((count, table.coding.width))
        drifts = np.zeros((count, len(table.model.conditions)))
        slopes = np.zeros((count, trend.basis.shape[1] if trend else 0))
        for key in self.terms.terms:
            moves = self.terms.coefficients(key, self.mixed.estimates[0])[size:]
            match key:
                case ("error", int(place)) | ("effect", _, int(place)):
                    effects[:, table.coding.owners == place] += moves
                case ("drift", int(place)):
                    drifts[:, [place]] = moves / steady_conditions(table)[:, place].std()
                case "trend":
                    slopes += moves
                case _:
                    mean += moves[:, 0]
        if trend and np.any(self.follows):
            mean += self.follows @ trend.centre
            slopes += self.follows @ np.linalg.pinv(trend.whitener).T
        return mean, effects, drifts, slopes

    @property
    def model_error(self) -> ModelError:
        """The error of the table's own individuals. What shows of a surrogate's is part of it."""
        codes = np.stack([self.table.codes, 0 * self.table.codes], axis=1)
        return ModelError(self.table.model, self.learned, codes, surrogate=False)

    def priors(self, centres: FloatArray, covariance: FloatArray) -> Priors:
        """Normals about these scores, with the unseen directions as they were initially."""
        unseen = self.directions.unseen
        covariance = covariance + unseen @ unseen.T + PINNED * np.eye(self.size)
        covariances = np.broadcast_to(covariance, (len(centres), self.size, self.size))[:, None]
        return Priors(Mixture(np.ones((len(centres), 1)), centres[:, None], covariances))


def steady_conditions(table: Table) -> FloatArray:
    """Each individual's first conditions."""
    return table.settings[table.measurements.offsets[:-1]]

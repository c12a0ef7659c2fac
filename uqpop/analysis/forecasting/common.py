"""What is unknown about all parts at once, and how each part's life follows it.

The normal score z of a part's life has the slope g = P⁻¹ Cov(θ, z) on the mean of a normal prior
with covariance P, whatever the likelihood. So a draw of the population, with its mean moved by δ
and its covariance by Δ, moves z by gᵀ(δ + Δ P⁻¹(θ̂ − mean)) and its variance by gᵀΔg. The same holds
for the mean of the model's error, and for a limit that was learned.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from uqpop.analysis.forecasting.fleet import Parts
from uqpop.analysis.forecasting.limits import DRAWS, Limit
from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.inference.density import PriorDensity
from uqpop.inference.error_draws import sampled_widths
from uqpop.likelihood.normal import NormalReadings
from uqpop.likelihood.samples import Samples
from uqpop.sampling.weights import moments

# At least this share of a life's variance stays the part's own, so that its chance is smooth.
LEAST_OWN = 1e-3


@dataclass(frozen=True)
class Common:
    """Equally likely draws. The scores are the parameters' and then the limit's."""

    density: PriorDensity
    moves: FloatArray  # (draws, scores, 1 + codes): of the mean, and of each effect
    spreads: FloatArray  # (draws, scores, scores)
    errors: FloatArray  # (draws, patterns): the amounts of the doubt about the error's mean

    @classmethod
    def of(cls, density: PriorDensity, limit: Limit, seed: int) -> "Common":
        """The draws. There is only one if nothing is in doubt."""
        rng, size = generator(seed), len(density.model.initial)
        means, spreads = _populations(density, rng)
        patterns = getattr(density.error.learned, "patterns_in_common", 0)
        count = DRAWS if len(means) > 1 or patterns or limit.doubt is not None else 1
        picks = np.arange(count) % len(means)
        moves = np.zeros((count, size + 1, means.shape[2]))
        whole = np.zeros((count, size + 1, size + 1))
        moves[:, :size], whole[:, :size, :size] = means[picks], spreads[picks]
        if limit.doubt is not None:
            moves[:, size, 0], whole[:, size, size] = limit.doubt.T
        errors = rng.permutation(sobol_normal(count, patterns + 1, rng))[:, 1:]
        return cls(density, moves - moves.mean(axis=0), whole, errors)

    @property
    def _widths(self) -> list[int]:
        size, codes = self.moves.shape[1:]
        return [size, size, 1, codes, self.errors.shape[1]]

    @property
    def width(self) -> int:
        """How many numbers `slopes` gives for each part."""
        return sum(self._widths) * (len(self.moves) > 1)

    def slopes(self, parts: Parts) -> FloatArray:
        """For each part: g, P⁻¹(θ̂ − mean), the share of P learned, its codes, and error slopes."""
        futures, shape = parts.futures, np.shape(parts.answer.who)
        if not self.width:
            return np.zeros((*shape, 0))
        size, (means, covariances) = self.moves.shape[1] - 1, futures.moments()
        priors, error = self.density.of_many(parts.measurements)
        centre, prior = priors().mixture.moments
        both = np.stack(
            [
                covariances[..., :size],
                means[..., :size] - centre.reshape(-1, size)[... if shape else 0],
            ],
            -1,
        )
        prior = prior if shape else prior.reshape(size, size)
        # An individual who was given ordinary Bayes owes nothing to the population.
        slope, pull = np.moveaxis(np.linalg.solve(prior, both), -1, 0) * (
            parts.answer.odds < np.inf
        )
        along = ((futures.scores[..., :size] - means[..., None, :size]) @ slope[..., None])[..., 0]
        left = np.vecdot(futures.weights, along**2) / np.vecdot(slope, both[..., 0]).clip(1e-300)
        codes = np.ones((*shape, self.moves.shape[2]))
        if codes.shape[-1] > 1 and error.covariates is not None:
            codes[..., 1:] = error.covariates[..., 0, :]
        limit = slice(futures.dimension, futures.dimension + 1)
        found = [
            slope,
            covariances[..., limit],
            pull,
            means[..., limit],
            (1 - left).clip(0, 1)[..., None],
        ]
        return np.concatenate([*found, codes, self._error_slopes(parts, means, covariances)], -1)

    def _error_slopes(self, parts: Parts, means: FloatArray, covariances: FloatArray) -> FloatArray:
        """The covariance of z with the common amounts, which are linear in scores and misses."""
        likelihood = parts.answer.likelihood
        size = parts.futures.dimension
        count = self.errors.shape[1]
        first = size + parts.track.own_scores
        if not (count and likelihood.at_sites.sd.any()):
            return covariances[..., first : first + count]
        steps = np.array([[1.0], [-1.0]]) * covariances[..., None, :size]
        points = means[..., None, :size] + steps
        samples = Samples(self.density.model, points)
        old = likelihood.error.at(likelihood.sites, likelihood.stated)
        if likelihood.others:
            widths = sampled_widths(likelihood, old)
            misses = (
                likelihood.sampled_error(points[..., samples.scores.shape[-1] :])
                / widths[..., None, :]
            )
        else:
            widths = likelihood.normal.widths
            misses = likelihood.normal.scaled(likelihood.expected(samples))
        readings = NormalReadings.of(0 * old.mean, widths, old.loadings)
        spare = np.zeros((*means.shape[:-1], 1, old.loadings.shape[-1]))
        taken = covariances[..., None, first : first + spare.shape[-1]]
        spare[..., : taken.shape[-1]] = taken
        change = np.nan_to_num(misses[..., :1, :] - misses[..., 1:, :]) / 2
        return (readings.amounts(change) + readings.scatter(spare))[..., 0, :count]

    def given_each(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and sd of z given each draw, shape (parts, draws), from rows of `slopes`."""
        slope, pull, learned, codes, errors = np.split(rows, np.cumsum(self._widths)[:-1], axis=1)

        def paired(one: FloatArray, other: FloatArray, matrices: FloatArray) -> FloatArray:
            products = (one[:, :, None] * other[:, None]).reshape(len(one), -1)
            return products @ matrices.reshape(len(matrices), -1).T

        changes = self.spreads - self.spreads.mean(axis=0)
        variances = paired(slope, slope, self.spreads)
        usual = variances.mean(axis=1, keepdims=True)
        growth = (variances - usual) / usual.clip(1e-300)
        # Readings limit how far a wider population can move a part; this is exact in one dimension.
        damping = 1 / (1 + learned * growth).clip(LEAST_OWN)
        shifts = paired(slope, codes, self.moves) + errors @ self.errors.T
        shifts += paired(slope, pull, changes) * damping
        shifts -= shifts.mean(axis=1, keepdims=True)
        shifts /= np.sqrt(shifts.var(axis=1, keepdims=True).clip(1 - LEAST_OWN) / (1 - LEAST_OWN))
        own = 1 - shifts.var(axis=1, keepdims=True)
        return shifts, np.sqrt((own + np.minimum(usual, own) * growth * damping).clip(LEAST_OWN))


def _populations(density: PriorDensity, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Draws of the mean with the effects, and of the covariance."""
    count, size = density.findings.count, len(density.model.initial)
    if density.law and density.ratio:
        return density.law.mean_draws, density.law.spread_draws
    if not (density.ratio and count > 1):
        return np.zeros((1, size, 1)), np.zeros((1, size, size))
    # A table that was inverted directly is as doubtful as a normal sample of its size. In each
    # direction alone, a variance then has count − 1 degrees of freedom.
    spread = moments(density.samples.scores, density.weighted.weights)[1] * count / (count + 1)
    freedom = max(count - 1, 3)
    spreads = stats.invwishart(freedom + size - 1, (freedom - 2) * spread).rvs(DRAWS, rng)
    spreads = spreads.reshape(DRAWS, size, size)
    return np.linalg.cholesky(spreads / count) @ sobol_normal(DRAWS, size, rng)[..., None], spreads

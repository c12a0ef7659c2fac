"""A linear mixed model, fitted by restricted maximum likelihood with weak priors.

Individual i's readings are design_i @ x_i + noise. Its latent x_i holds its scores and then the
coefficients of its error, and is normal about a mean that is linear in fixed effects. Those are
integrated out. The variances are found by average information (Gilmour, Thompson and Cullis, 1995).
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from uqpop.arrays import FloatArray, IntArray
from uqpop.population.fitting.fixed_effects import FixedEffects

# Correlations have the prior of Lewandowski, Kurowicka and Joe (2009), with this shape. Real
# tables are predicted worse with less, since a chance correlation is then extrapolated.
CORRELATION_SHAPE = 3.0
# The size of an error or a noise has a prior that rises as this power of it, up to its unit.
SIZE_POWER = 0.5
# Steps in θ: for differences, and the longest. A search ends when it would gain less than this.
STEP, LONGEST_STEP, LEAST_GAIN = 1e-4, 1.5, 0.02
LEAST_CURVATURE = 0.3


@cache
def _below(size: int) -> IntArray:
    """The flat places below a square's diagonal."""
    return np.flatnonzero(np.tri(size, k=-1))


def _summed(left: FloatArray, right: FloatArray) -> FloatArray:
    """The products of the last axes' entries, summed over the two before."""
    return left.reshape(-1, left.shape[2]).T @ right.reshape(-1, right.shape[2])


@dataclass(frozen=True)
class Linear:
    """Readings of shape (individuals, readings). Those that fill a row have infinite variance."""

    values: FloatArray
    design: FloatArray  # (individuals, readings, latent)
    fixed: FloatArray  # the noise's known variance
    parts: FloatArray  # (individuals, readings, sizes): what the square of each noise size adds


@dataclass(frozen=True)
class Variances:
    """What a vector θ says of the latent covariance and of the noise.

    θ holds the log sds along the `basis`, their correlations' free entries, the log size of each of
    the error's `kernels`, and the log sizes of the noise. It may have leading axes.
    """

    axes: FloatArray  # (parameters, directions in which individuals vary)
    basis: FloatArray  # columns along the axes, each of which moves one parameter if it can
    kernels: FloatArray  # (kernels, functions, functions)
    doubts: FloatArray  # along the basis, the variances to which an individual's readings fix it
    excess: FloatArray | None = None  # scatter along the axes that the linear readings cannot state

    @property
    def spread_size(self) -> int:
        """How many entries describe the scores' covariance."""
        return self.axes.shape[1] * (self.axes.shape[1] + 1) // 2

    def _free(self, theta: FloatArray) -> FloatArray:
        rank = self.axes.shape[1]
        rows = np.zeros((*theta.shape[:-1], rank**2))
        rows[..., _below(rank)], rows[..., :: rank + 1] = theta[..., rank : self.spread_size], 1
        return rows.reshape(*theta.shape[:-1], rank, rank)

    def spread(self, theta: FloatArray) -> FloatArray:
        """The covariance along the axes."""
        rows = self._free(theta)
        sds = np.exp(theta[..., : rows.shape[-1]]) / np.sqrt(np.vecdot(rows, rows))
        root = self.basis @ (rows * sds[..., None])
        return root @ root.mT

    def along_basis(self, covariance: FloatArray) -> FloatArray:
        """A covariance along the axes, in the coordinates of the basis."""
        return np.linalg.solve(self.basis, np.linalg.solve(self.basis, covariance).T)

    def entries(self, spread: FloatArray) -> FloatArray:
        """The part of θ that gives this covariance along the axes."""
        root = np.linalg.cholesky(spread := self.along_basis(spread))
        free = (root / np.diag(root)[:, None])[np.tril_indices(len(root), -1)]
        return np.r_[np.log(np.diag(spread)) / 2, free]

    def error(self, theta: FloatArray) -> FloatArray:
        """The covariance of the error's coefficients."""
        sizes = theta[..., self.spread_size : self.spread_size + len(self.kernels)]
        count, size = self.kernels.shape[:2]
        flat = np.exp(2 * sizes) @ self.kernels.reshape(count, size**2)
        return flat.reshape(*theta.shape[:-1], size, size)

    def covariance(self, theta: FloatArray) -> FloatArray:
        """The whole latent covariance."""
        size, whole = len(self.axes), len(self.axes) + self.kernels.shape[1]
        covariance = np.zeros((*theta.shape[:-1], whole, whole))
        covariance[..., :size, :size] = self.axes @ self.spread(theta) @ self.axes.T
        covariance[..., size:, size:] = self.error(theta)
        return covariance

    def noise(self, theta: FloatArray) -> FloatArray:
        """The squares of the noise's sizes."""
        return np.exp(2 * theta[..., self.spread_size + len(self.kernels) :])

    def reach(self, theta: FloatArray) -> FloatArray:
        """Each entry's scale. That of a strong correlation is large, and moves in proportion."""
        reach, free = np.ones(len(theta)), slice(self.axes.shape[1], self.spread_size)
        reach[free] = np.maximum(1, np.abs(theta[free]))
        return reach

    def log_prior(self, theta: FloatArray) -> FloatArray:
        """The log density of θ.

        A spread s that readings fix to the variance d has the prior 1 / √(s² + d). That gives
        Student's predictive if they are exact, and is flat near 0 (Gelman, 2006). If they say
        little, it tapers off so that the population is about as wide as the initial distribution.
        """
        rank, sizes = self.axes.shape[1], theta[..., self.spread_size :]
        variances = np.exp(2 * theta[..., :rank])
        spreads = -np.log1p(self.doubts / variances) / 2 - 2 * variances / (1 + 1 / self.doubts)
        rows = (0.5 - rank / 2 - CORRELATION_SHAPE) * np.log(np.vecdot(*[self._free(theta)] * 2))
        total = (spreads + rows).sum(axis=-1)
        if self.excess is not None:
            total -= np.linalg.solve(self.spread(theta), self.excess).trace(0, -2, -1) / 2
        return total + (SIZE_POWER * sizes - np.logaddexp(0, 2 * sizes)).sum(axis=-1)


@dataclass(frozen=True)
class Mixed:
    """The model at one θ. Everything is computed when it is first needed.

    For its `level`, `covariance` and `estimates`, θ may be rows of draws that have the same noise.
    """

    linear: Linear
    effects: FixedEffects
    variances: Variances
    theta: FloatArray

    @cached_property
    def weights(self) -> FloatArray:
        """One over each reading's noise variance."""
        squares = self.variances.noise(np.atleast_2d(self.theta)[0])
        return 1 / (self.linear.fixed + self.linear.parts @ squares)

    @cached_property
    def covariance(self) -> FloatArray:
        """The latent covariance."""
        return self.variances.covariance(self.theta)

    @cached_property
    def sums(self) -> tuple[FloatArray, FloatArray]:
        """Each individual's information about its latent vector, and its slope at the offset."""
        design = self.linear.design
        weighted = design.mT * self.weights[:, None]
        misses = self.linear.values - design @ self.effects.offset
        return weighted @ design, np.vecdot(weighted, misses[:, None])

    @cached_property
    def _sides(self) -> FloatArray:
        information, slope = self.sums
        sides = np.empty((*slope.shape, 1 + 2 * (size := slope.shape[1])))
        sides[..., :size], sides[..., size:-1], sides[..., -1] = information, np.eye(size), slope
        return sides

    def through(self, covariance: FloatArray) -> tuple[FloatArray, ...]:
        """The `sums` about the mean of a latent vector with this covariance.

        Last come the factor that takes the one to the other, and its log determinant.
        """
        information, size = self.sums[0], covariance.shape[-1]
        spread = information @ covariance[..., None, :, :] + np.eye(size)
        # Multiplying by an inverse would lose exact readings to rounding. So would making the
        # result symmetric, since a row that is huge would lend its rounding to one that is not.
        solved = np.linalg.solve(spread, self._sides)
        marginal, factor = solved[..., :size], solved[..., size:-1]
        return marginal, solved[..., -1], factor, np.linalg.slogdet(spread)[1]

    @cached_property
    def through_own(self) -> tuple[FloatArray, ...]:
        """The same for the model's own covariance."""
        return self.through(self.covariance)

    @cached_property
    def _fixed(self) -> tuple[FloatArray, FloatArray]:
        """The effects' mean and a root of their covariance, in prior units."""
        information, slope = self.through_own[:2]
        information, slope = self.effects.pooled(information), self.effects.pooled_slope(slope)
        root = np.linalg.cholesky(information + np.eye(slope.shape[-1])).mT
        for own in (root if root.ndim > 2 else [root]) if root.size else ():
            own[:] = lapack.dtrtri(own)[0]
        return np.vecdot(root, slope[..., None, :] @ root), root

    @cached_property
    def _moves(self) -> FloatArray:
        return self.effects.moves(self._fixed[0])

    @cached_property
    def _doubts(self) -> FloatArray:
        return self.effects.doubts(self._fixed[1])

    @cached_property
    def estimates(self) -> tuple[FloatArray, FloatArray]:
        """The fixed effects' mean, and a root of their covariance."""
        sds = np.sqrt(self.effects.variances)
        return sds * self._fixed[0], sds[:, None] * self._fixed[1]

    @cached_property
    def _slopes(self) -> FloatArray:
        return self.through_own[1] - np.vecdot(self.through_own[0], self._moves[..., None, :])

    @cached_property
    def centres(self) -> FloatArray:
        """Each individual's latent mean before its own readings."""
        return self.effects.offset + self._moves

    def moved_by(self, changes: FloatArray) -> FloatArray:
        """How far the `centres` would move if these `changes` were added to the first readings."""
        own, root = slice(changes.shape[-1]), self._fixed[1]
        slopes = np.vecdot(self.linear.design[:, own].mT, (self.weights[:, own] * changes)[:, None])
        slope = self.effects.pooled_slope(np.vecdot(self.through_own[2], slopes[:, None]))
        return self.effects.moves(root @ (slope @ root))

    @cached_property
    def latent(self) -> FloatArray:
        """The same after them."""
        return self.centres + self._slopes @ self.covariance

    @cached_property
    def latent_covariance(self) -> FloatArray:
        """Each individual's posterior covariance, with the doubt about the fixed effects."""
        factor = self.through_own[2]
        return (self.covariance + factor.mT @ self._doubts) @ factor

    @cached_property
    def residuals(self) -> FloatArray:
        """The readings less their posterior means."""
        return self.linear.values - np.vecdot(self.linear.design, self.latent[..., None, :])

    @cached_property
    def fitted_variances(self) -> FloatArray:
        """The posterior variance of each reading's true value."""
        return np.vecdot(self.linear.design @ self.latent_covariance, self.linear.design).clip(0)

    @property
    def cost_of_effects(self) -> Any:
        """What integrating the fixed effects out takes from the log likelihood at their mean."""
        mean, root = self._fixed
        return (mean**2 / 2 - np.log(root.diagonal(0, -2, -1))).sum(axis=-1)

    @cached_property
    def log_likelihood(self) -> Any:
        """With the fixed effects and the individuals integrated out, up to a constant."""
        weights = self.weights
        own = np.vecdot(weights, self.residuals**2) + self.through_own[3]
        own += np.vecdot(self._slopes @ self.covariance, self._slopes)
        return (np.log(weights[weights > 0]).sum() - own.sum(axis=-1)) / 2 - self.cost_of_effects

    @cached_property
    def level(self) -> Any:
        """The log posterior density of θ; −∞ where it cannot be computed."""
        try:
            with np.errstate(all="ignore"):
                level = self.log_likelihood + self.variances.log_prior(self.theta)
        except np.linalg.LinAlgError:
            return -np.inf
        return np.where(np.isfinite(level), level, -np.inf)

    @property
    def marginal(self) -> tuple[FloatArray, FloatArray]:
        """Each individual's information about the latent mean, and its slope at the fitted one."""
        return self.through_own[0], self._slopes

    @property
    def mean_information(self) -> FloatArray:
        """An average individual's information about the latent mean."""
        return self.through_own[0].mean(axis=0)

    @cached_property
    def covariance_slope(self) -> FloatArray:
        """Twice the log likelihood's derivative by the latent covariance."""
        information = self.through_own[0]
        lost = information @ self._doubts @ information - information
        return self._slopes.T @ self._slopes + lost.sum(axis=0)

    @cached_property
    def newton(self) -> tuple[FloatArray, FloatArray]:
        """The gradient of `level`, and the average information in place of its curvature."""
        theta, variances, weights = self.theta, self.variances, self.weights
        steps, count = STEP * np.eye(len(theta)), len(theta) - self.linear.parts.shape[2]
        around = theta + np.multiply.outer([1, 0, -1], steps)
        changes = np.subtract(*variances.covariance(around[::2, :count])) / (2 * STEP)
        moves = (self._slopes @ changes).transpose(1, 2, 0)
        gradient = [np.vecdot(changes, self.covariance_slope).sum(axis=1)]
        flat = moves.reshape(self._slopes.size, count)
        information = flat.T @ (self.through_own[0] @ moves).reshape(flat.shape)
        if count < len(theta):
            rises, pulls = 2 * self.linear.parts * variances.noise(theta), weights * self.residuals
            gaps = pulls**2 - weights + weights**2 * self.fitted_variances
            gradient.append(_summed(gaps[..., None], rises)[0])
            variates = rises * pulls[..., None]
            seen = self.linear.design.mT @ (weighted := weights[..., None] * variates)
            kept = self.through_own[2] @ seen
            cross = flat.T @ kept.reshape(len(flat), -1)
            own = _summed(weighted, variates) - _summed(seen, self.covariance @ kept)
            halves = np.concatenate([information, cross.T]), np.concatenate([cross, own])
            information = np.concatenate(halves, axis=1)
        ahead, here, behind = variances.log_prior(around)
        bend = (2 * here - ahead - behind) / STEP**2
        # A size that the readings cannot show has a nearly level prior, which must not give a leap.
        least = LEAST_CURVATURE / variances.reach(theta) ** 2
        curvature = information / 2 + np.diag(np.maximum(bend, least))
        return np.concatenate(gradient) / 2 + (ahead - behind) / (2 * STEP), curvature

    def at(self, theta: FloatArray) -> "Mixed":
        """The same model at another θ."""
        return Mixed(self.linear, self.effects, self.variances, theta)

    def maximised(self, steps: int) -> "Mixed":
        """The model after up to this many steps towards the most probable θ."""
        best, damping = self, 0.0
        for _ in range(steps * bool(len(self.theta))):
            gradient, curvature = best.newton
            reach = LONGEST_STEP * self.variances.reach(best.theta)
            for _ in range(6):
                move = np.linalg.solve(curvature + np.diag(damping / reach**2), gradient)
                if move @ gradient < 2 * LEAST_GAIN:
                    return best
                trial = best.at(best.theta + move / max(1, np.abs(move / reach).max()))
                if trial.level > best.level:
                    best, damping = trial, damping / 4
                    break
                damping = 4 * damping + float(move @ gradient / ((move / reach) @ (move / reach)))
            else:
                break
        return best

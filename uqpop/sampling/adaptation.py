"""Chains that learn their own proposal, and then run with it fixed until they converge."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from uqpop.arrays import FloatArray, upper_triangle
from uqpop.sampling.chains import converged, starts
from uqpop.sampling.target import Target, WeightedSample

# The log density at scores of shape (points, dimension), and its gradient: 0 where undefined.
Slope: TypeAlias = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
# Each proposal's stride is scaled by a random factor in this range, since one stride seldom suits
# both the body of a target and its narrow parts.
JITTER = (0.3, 1.3)


@dataclass(frozen=True)
class State:
    """Where the chains are, with the log density and its gradient there."""

    scores: FloatArray
    log_density: FloatArray
    gradient: FloatArray


@dataclass(frozen=True)
class Kernel:
    """One kind of Metropolis-Hastings step.

    `propose(slope, state, factor, strides, rng)` gives the proposed state and the log ratio of the
    backward to the forward proposal density. `factor` is a root of the target's covariance, and
    `strides` has shape (chains, 1).
    """

    name: str
    propose: Callable[
        [Slope, State, FloatArray, FloatArray, np.random.Generator],
        tuple[State, FloatArray | float],
    ]
    acceptance: float  # the best share of accepted proposals
    windows: tuple[int, ...]  # the covariance is estimated again after each, in steps
    most_steps: int


class _Chains:
    def __init__(
        self, kernel: Kernel, slope: Slope, scores: FloatArray, rng: np.random.Generator
    ) -> None:
        self.kernel, self.slope, self.rng = kernel, slope, rng
        self.state = State(scores, *slope(scores))
        self.factor, self.stride = covariance_root(scores), scores.shape[1] ** -0.25

    def step(self) -> float:
        """Move every chain once, and give the share that accepted."""
        old, count = self.state, len(self.state.scores)
        strides = self.stride * self.rng.uniform(*JITTER, (count, 1))
        with np.errstate(over="ignore", invalid="ignore"):
            new, log_ratio = self.kernel.propose(self.slope, old, self.factor, strides, self.rng)
            taken = new.log_density - old.log_density + log_ratio > -self.rng.exponential(
                size=count
            )
        self.state = State(
            np.where(taken[:, None], new.scores, old.scores),
            np.where(taken, new.log_density, old.log_density),
            np.where(taken[:, None], new.gradient, old.gradient),
        )
        return float(taken.mean())

    def advance(self, steps: int, tuning: bool = False) -> FloatArray:
        """The states over this many steps, shape (steps, chains, dimension)."""
        states = np.empty((steps, *self.state.scores.shape))
        for step in range(steps):
            excess = self.step() - self.kernel.acceptance
            if tuning:
                self.stride *= float(np.exp(2 * excess / np.sqrt(1 + step)))
            states[step] = self.state.scores
        return states


def covariance_root(points: FloatArray) -> FloatArray:
    """A lower triangular root of the covariance of equally weighted points."""
    deviations = (points - points.mean(axis=0)) / np.sqrt(len(points))
    # Forming the covariance would lose a thin direction to rounding.
    upper = upper_triangle(np.vstack([deviations, 1e-12 * np.eye(points.shape[1])]))
    return upper.T * np.sign(np.diag(upper))


def adaptive_chains(
    kernel: Kernel, slope: Slope, target: Target, guide: WeightedSample, rng: np.random.Generator
) -> WeightedSample:
    """Converged samples. The `guide` gives the chains' starts and the evidence, and no more."""
    chains = _Chains(kernel, slope, starts(guide, rng), rng)
    for steps in kernel.windows:
        chains.factor = covariance_root(np.concatenate(chains.advance(steps, tuning=True)))
    chains.advance(kernel.windows[0], tuning=True)
    return converged(chains.advance, target, guide, kernel.most_steps, kernel.name)

"""Adaptive Metropolis (Haario, Saksman and Tamminen, 2001): a walk shaped like its own history."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.sampling.adaptation import Kernel, Slope, State, adaptive_chains
from uqpop.sampling.target import Target, WeightedSample


def _propose(
    slope: Slope, state: State, factor: FloatArray, strides: FloatArray, rng: np.random.Generator
) -> tuple[State, float]:
    scores = state.scores + strides * rng.standard_normal(state.scores.shape) @ factor.T
    return State(scores, *slope(scores)), 0.0


KERNEL = Kernel("metropolis", _propose, acceptance=0.3, windows=(50, 150), most_steps=51_200)


def metropolis(target: Target, guide: WeightedSample, rng: np.random.Generator) -> WeightedSample:
    """Converged samples, with no use of gradients."""

    def level(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        return target.log_density(scores), scores[:, :0]

    return adaptive_chains(KERNEL, level, target, guide, rng)

"""Hamiltonian Monte Carlo (Neal, 2011), with a dense metric and paths of random length."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.sampling.adaptation import Kernel, Slope, State, adaptive_chains
from uqpop.sampling.target import Target, WeightedSample

# On a normal target a path of length π/2 ends at an independent point. Others need more.
PATH = (1.0, 3.0)
MOST_LEAPS = 32


def _propose(
    slope: Slope, state: State, factor: FloatArray, strides: FloatArray, rng: np.random.Generator
) -> tuple[State, FloatArray]:
    first = momentum = rng.standard_normal(state.scores.shape)
    for _ in range(int(np.clip(np.rint(rng.uniform(*PATH) / strides.mean()), 1, MOST_LEAPS))):
        momentum = momentum + strides / 2 * state.gradient @ factor
        scores = state.scores + strides * momentum @ factor.T
        state = State(scores, *slope(scores))
        momentum = momentum + strides / 2 * state.gradient @ factor
    return state, (first**2 - momentum**2).sum(axis=1) / 2


KERNEL = Kernel("hamiltonian", _propose, acceptance=0.75, windows=(20, 40), most_steps=3200)


def hamiltonian(
    target: Target, slope: Slope, guide: WeightedSample, rng: np.random.Generator
) -> WeightedSample:
    """Converged samples, by leapfrog paths."""
    return adaptive_chains(KERNEL, slope, target, guide, rng)

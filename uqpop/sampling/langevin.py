"""The Metropolis-adjusted Langevin algorithm (Roberts and Tweedie, 1996)."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.sampling.adaptation import Kernel, Slope, State, adaptive_chains
from uqpop.sampling.target import Target, WeightedSample

# A drift is cut to this many times the length of the noise, or a steep wall would throw a chain
# so far that it never moves.
LONGEST_DRIFT = 2.0


def _drift(state: State, factor: FloatArray, strides: FloatArray) -> FloatArray:
    drift = strides / 2 * state.gradient @ factor
    length = np.sqrt((drift**2).mean(axis=1, keepdims=True))
    return drift / np.maximum(1, length / LONGEST_DRIFT)


def _propose(
    slope: Slope, state: State, factor: FloatArray, strides: FloatArray, rng: np.random.Generator
) -> tuple[State, FloatArray]:
    forward = rng.standard_normal(state.scores.shape)
    move = _drift(state, factor, strides) + forward
    scores = state.scores + strides * move @ factor.T
    new = State(scores, *slope(scores))
    backward = move + _drift(new, factor, strides)
    return new, (forward**2 - backward**2).sum(axis=1) / 2


KERNEL = Kernel("langevin", _propose, acceptance=0.57, windows=(30, 70), most_steps=25_600)


def langevin(
    target: Target, slope: Slope, guide: WeightedSample, rng: np.random.Generator
) -> WeightedSample:
    """Converged samples, by steps that drift up the gradient."""
    return adaptive_chains(KERNEL, slope, target, guide, rng)

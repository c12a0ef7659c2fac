"""Where to run a model: nested, repeatable designs."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import Initial

# A polynomial is at its worst past the last run, so unbounded inputs are sampled a little wide.
WIDENING = 0.35


@dataclass(frozen=True)
class Sampling:
    """How some points were drawn. The arrays have shape (points,)."""

    weights: FloatArray  # what makes them stand for the distribution that they were drawn for
    focused: BoolArray  # whether that is a focus, and not the initial distribution
    places: IntArray | None = None  # labels shared by points so close that they count as one
    emphasis: FloatArray | None = None  # how much each counts in choosing a method, if not 1


def widened(inputs: Initial, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Scores, shape (..., inputs), stretched in unbounded inputs, and their log weights."""
    unbounded = ~np.isfinite([inputs.low, inputs.high]).all(axis=0)
    stretch = 1 + unbounded * WIDENING / np.sqrt(unbounded.sum() or 1)
    return scores * stretch, scores**2 @ (1 - stretch**2) / 2


def widened_sobol(inputs: Initial, count: int, seed: int) -> tuple[FloatArray, FloatArray]:
    """Scrambled Sobol points that reach further into unbounded tails, and importance weights."""
    scores, logs = widened(inputs, sobol_normal(count, len(inputs), generator(seed)))
    return inputs.from_scores(scores), np.exp(logs)


@dataclass(frozen=True)
class Design:
    """An endless Sobol sequence of points: a longer design starts with every shorter one."""

    inputs: Initial
    seed: int

    def first(self, count: int) -> tuple[FloatArray, Sampling]:
        """The first `count` points, shape (count, inputs), and how they were drawn."""
        points, weights = widened_sobol(self.inputs, count, self.seed)
        return points, Sampling(weights, np.zeros(count, bool))

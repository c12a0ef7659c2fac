"""Where to run a model: nested, repeatable designs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted

# A polynomial is at its worst past the last run, so unbounded inputs are sampled a little wide.
WIDENING = 0.35
FOCUS_DRAWS = 16_384
# A focus takes half of this many first points, and three quarters of the rest. The others keep
# the whole range fitted, since a prior is itself computed over all of it.
EVEN_START = 32


@dataclass(frozen=True)
class Sampling:
    """How some points were drawn. The arrays have shape (points,)."""

    weights: FloatArray  # what makes them stand for the distribution that they were drawn for
    focused: BoolArray  # whether that is a focus, and not the initial distribution
    places: IntArray | None = None  # labels shared by points so close that they count as one


def widened(inputs: Initial, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Scores, shape (..., inputs), stretched in unbounded inputs, and their log weights."""
    unbounded = ~np.isfinite([inputs.low, inputs.high]).all(axis=0)
    stretch = 1 + unbounded * WIDENING / np.sqrt(unbounded.sum() or 1)
    return scores * stretch, scores**2 @ (1 - stretch**2) / 2


def widened_sobol(inputs: Initial, count: int, seed: int) -> tuple[FloatArray, FloatArray]:
    """Scrambled Sobol points that reach further into unbounded tails, and importance weights."""
    scores, logs = widened(inputs, sobol_normal(count, len(inputs), generator(seed)))
    return inputs.from_scores(scores), np.exp(logs)


class Design:
    """An endless list of points: a longer design starts with every shorter one."""

    def __init__(self, inputs: Initial, parameters: tuple[str, ...], focus: Any, seed: int) -> None:
        self.inputs, self.seed = inputs, seed
        self.draws = None if focus is None else self._draw(focus, parameters)

    def _draw(self, focus: Any, parameters: tuple[str, ...]) -> FloatArray:
        if not callable(getattr(focus, "sample", None)):
            raise UqpopError(f"focus must be a prior or a posterior, not {focus!r}.")
        table = focus.sample(FOCUS_DRAWS, seed=self.seed)
        if missing := [name for name in parameters if name not in table]:
            raise UqpopError(f"The focus has no parameter {quoted(missing)}.")
        draws = table[list(parameters)].to_numpy(float)
        low, high = self.inputs.low[: len(parameters)], self.inputs.high[: len(parameters)]
        if (outside := ~((draws >= low) & (draws <= high)).all(axis=0)).any():
            raise UqpopError(
                f'The focus takes "{parameters[outside.argmax()]}" outside the model\'s range.'
            )
        draws = generator(self.seed).permutation(draws)
        return draws[np.sort(np.unique(draws, axis=0, return_index=True)[1])]

    def first(self, count: int) -> tuple[FloatArray, Sampling]:
        """The first `count` points, shape (count, inputs), and how they were drawn."""
        spread, weights = widened_sobol(self.inputs, count, self.seed)
        if self.draws is None:
            return spread, Sampling(weights, np.zeros(count, bool))
        place = np.arange(count)
        focused = place % np.where(place < EVEN_START, 2, 4) > 0
        focused &= np.cumsum(focused) <= len(self.draws)
        # Each kind of point takes the Sobol sequence from its start; a focus, for its conditions.
        rows = np.where(focused, np.cumsum(focused), np.cumsum(~focused)) - 1
        points = spread[rows]
        points[focused, : self.draws.shape[1]] = self.draws[: focused.sum()]
        return points, Sampling(np.where(focused, 1.0, weights[rows]), focused)

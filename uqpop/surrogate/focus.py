"""Where a surrogate has to be good: weighted points for a prior, a posterior or a limit state."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.models import Model
from uqpop.surrogate.domain import FARTHEST_SCORE
from uqpop.surrogate.surrogate import Surrogate

# Enough that each of a thousand runs is the nearest to several draws.
DRAWS = 8192
# Subset simulation keeps this share of its points at each level; 18 levels reach 1e-11.
KEPT, MOST_LEVELS, MOVES = 0.25, 18, 4
# A point may lie on a limit state if it is within this many local errors of it, or within this
# share of the output's spread, so that an exact surrogate does not shrink the band to nothing.
BAND_ERRORS, LEAST_BAND = 2.0, 0.02


class Focus:
    """The `focus` and `limit` of `train`, checked."""

    def __init__(self, model: Model, belief: Any, limit: Mapping[str, float] | None, seed: int):
        self.inputs, self.parameters, self.seed = model.inputs, model.initial.names, seed
        self.limit = {} if limit is None else limit
        if not isinstance(self.limit, Mapping) or not all(
            isinstance(value, Real) and np.isfinite(float(value)) for value in self.limit.values()
        ):
            raise UqpopError(
                f'limit must map outputs to numbers, as {{"y": 2}}, not {limit!r:.80}.'
            )
        self.wanted = belief is not None or bool(self.limit)
        self.obstacle = "There were too few runs for a second batch."
        self.derive = belief if callable(belief) and not hasattr(belief, "sample") else None
        self.fixed = None if belief is None or self.derive else self._draw(belief)

    def draws(self, surrogate: Surrogate | None) -> FloatArray | None:
        """Equally weighted points, shape (draws, inputs); None while there is nothing to go by."""
        if surrogate is None:
            return None if self.limit else self.fixed
        draws = self.fixed
        if self.derive:
            try:
                belief = self.derive(surrogate)
            except UqpopError as error:  # a surrogate of a few runs may be too poor for a prior
                self.obstacle = str(error)
                return None
            draws = self._draw(belief)
        if not self.limit:
            return draws
        states = [
            _limit_state(surrogate, column, float(level), draws, self.seed)
            for name, level in self.limit.items()
            for column in _spread_columns(surrogate, name)
        ]
        return generator(self.seed).permutation(np.vstack(states))[:DRAWS]

    def _draw(self, belief: Any) -> FloatArray:
        rng, names = generator(self.seed), self.inputs.names
        points = self.inputs.from_scores(sobol_normal(DRAWS, len(names), rng))
        if isinstance(belief, Mapping):
            laws = Initial(belief)
            require_known(laws.names, names, "input in the focus")
            drawn = laws.from_scores(sobol_normal(DRAWS, len(laws), rng))
            table = {
                name: laws.decode(name, x) for name, x in zip(laws.names, drawn.T, strict=True)
            }
        elif callable(getattr(belief, "sample", None)):
            table = belief.sample(DRAWS, seed=self.seed)
            if missing := [name for name in self.parameters if name not in table]:
                raise UqpopError(f"The focus has no parameter {quoted(missing)}.")
        else:
            raise UqpopError(
                "focus must be a prior, a posterior, a function of a surrogate that returns one, "
                f"or distributions by input, not {belief!r:.80}."
            )
        order = rng.permutation(DRAWS)  # two Sobol sequences side by side are not independent
        for column, name in enumerate(names):
            if name in table:
                values = np.asarray(table[name])[order]
                coded = values.dtype.kind == "f"
                points[:, column] = values if coded else self.inputs.encode(name, values)
        outside = ~((points >= self.inputs.low) & (points <= self.inputs.high))
        if outside.any(axis=1).mean() > 0.5:
            name = names[int(outside.sum(axis=0).argmax())]
            raise UqpopError(f'The focus takes "{name}" outside the model\'s range.')
        points = points[~outside.any(axis=1)]
        if self.inputs.discrete.any():  # a continuous focus on whole numbers gets the nearest
            snapped = self.inputs.from_scores(self.inputs.to_scores(points.round()))
            whole = self.inputs.integer
            points[:, whole] = snapped[:, whole]
        return points


def _spread_columns(surrogate: Surrogate, name: str) -> IntArray:
    """The column of a number, or a few along a curve."""
    columns = surrogate.layout.locate([name])
    return np.unique(columns[np.linspace(0, len(columns) - 1, 4).round().astype(np.intp)])


def _limit_state(
    surrogate: Surrogate, column: int, level: float, draws: FloatArray | None, seed: int
) -> FloatArray:
    """Points that may lie on the limit state, by subset simulation (Au and Beck, 2001).

    They follow the initial distribution there, or a normal one fitted to the scores of `draws`.
    """
    inputs, rng, columns = surrogate.inputs, generator(seed), np.array([column])
    centre, root = np.zeros(len(inputs)), np.eye(len(inputs))
    if draws is not None:
        scores = inputs.to_scores(draws)
        sizes, vectors = np.linalg.eigh(np.atleast_2d(np.cov(scores.T)))
        centre, root = scores.mean(axis=0), (vectors * np.sqrt(sizes.clip(0))).T

    def place(z: FloatArray) -> FloatArray:
        return inputs.from_scores((centre + z @ root).clip(-FARTHEST_SCORE, FARTHEST_SCORE))

    z = sobol_normal(DRAWS // 4, len(inputs), rng)
    values = surrogate.evaluate(place(z), columns)[:, 0]
    spread = np.diff(np.quantile(values, special.ndtr([-0.5, 0.5])))[0]

    def distance(z: FloatArray) -> FloatArray:
        points = place(z)
        error = surrogate.error_sd(columns) * surrogate.error_scale(points, columns)[:, 0]
        # An error larger than the spread says only that the place is unknown, not that it is near.
        band = (BAND_ERRORS * error).clip(LEAST_BAND * spread, spread)
        gap = np.abs(surrogate.evaluate(points, columns)[:, 0] - level) - band
        return np.where(surrogate.trusted(points), gap, np.inf)

    gaps, step = distance(z), 0.6
    for _ in range(MOST_LEVELS):
        bar = max(0.0, np.sort(gaps)[int(KEPT * len(gaps))])
        rows = rng.choice(np.flatnonzero(gaps <= bar), len(z))
        z, gaps = z[rows], gaps[rows]
        for _ in range(MOVES):
            moved = np.sqrt(1 - step**2) * z + step * rng.normal(size=z.shape)
            taken = (found := distance(moved)) <= bar
            z[taken], gaps[taken] = moved[taken], found[taken]
            step = min(0.9, step * np.exp(taken.mean() - 0.3))
        if bar == 0:
            break
    return place(z)

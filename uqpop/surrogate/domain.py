"""Where a surrogate may be believed: inside its trained range, and away from failed runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import SCORE_LIMIT, Initial
from uqpop.distributions.initial import Block
from uqpop.errors import UqpopError, quoted
from uqpop.surrogate.failures import MOST_INPUTS_PAIRED, FailedRegion, quantiles

# An unbounded input's trained range ends at this score, which one draw in 10⁹ passes.
FARTHEST_SCORE = 6.0


@dataclass(frozen=True, eq=False)
class Domain:
    """The trained range of each input, less the regions where runs failed."""

    inputs: Initial
    low: FloatArray  # shape (inputs,)
    high: FloatArray
    regions: list[FailedRegion]

    def trusted(self, points: FloatArray) -> BoolArray:
        """Which points, shape (points, inputs), avoid unvisited ends and failed regions."""
        trusted = np.ones(len(points), bool)
        for column in self._narrowed:
            values = points[:, column]
            trusted &= (values >= self.low[column]) & (values <= self.high[column])
        if self.regions:
            cube = quantiles(self.inputs, points)
            trusted &= np.isfinite(cube).all(axis=1)
            for region in self.regions:
                trusted[trusted] = ~region.contains(cube[trusted])
        return trusted

    @property
    def whole(self) -> bool:
        """Whether all of the initial distribution is trusted."""
        return not self.regions and not len(self._narrowed)

    @cached_property
    def _narrowed(self) -> IntArray:
        return np.flatnonzero((self.low > self.inputs.low) | (self.high < self.inputs.high))

    def require_inside(self, points: FloatArray) -> None:
        """Refuse points outside the trained range or in a failed region."""
        low, high, slack = self.limits
        if (outside := ~((points >= low - slack[0]) & (points <= high + slack[1]))).any():
            row, i = np.argwhere(outside)[0]
            raise UqpopError(
                f'"{self.inputs.names[i]}" = {points[row, i]:.6g} is outside the trained range, '
                f"{low[i]:.6g} to {high[i]:.6g}. Train the surrogate on a range that holds it."
            )
        for block in self.inputs.blocks:
            _require_possible(block, points[:, block.columns])
        for region in self.regions:
            if (inside := region.contains(quantiles(self.inputs, points))).any():
                values = zip(self.inputs.names, points[inside.argmax()], strict=True)
                raise UqpopError(
                    f"The model is unknown at {', '.join(f'{n} = {x:.6g}' for n, x in values)}, "
                    f"because runs failed there: {self.describe(region)}. See the surrogate's "
                    "`failures`, then mend the model or narrow the range."
                )

    @cached_property
    def limits(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The trained range with finite ends, and the rounding that a value on an end may have."""
        count = len(self.inputs)
        directions = np.vstack([np.eye(count), sobol_normal(64, count, generator(0))])
        directions *= FARTHEST_SCORE / np.linalg.norm(directions, axis=1, keepdims=True)
        far = self.inputs.from_scores(np.vstack([directions, -directions]))
        low = np.where(np.isfinite(self.low), self.low, far.min(axis=0))
        high = np.where(np.isfinite(self.high), self.high, far.max(axis=0))
        return low, high, 4 * np.spacing(np.abs([low, high]))

    def describe(self, region: FailedRegion) -> str:
        """The region's share of the initial distribution, and the ranges that hold it."""
        scores = sobol_normal(4096, len(self.inputs), generator(0))
        scores = scores[region.contains(special.ndtr(scores))]
        if not len(scores):
            return "under 0.1% of the initial distribution"
        points, weights = self.inputs.from_scores(scores), np.abs(region.view).max(axis=1)
        ranges = (
            f'"{self.inputs.names[i]}" from {points[:, i].min():.4g} to {points[:, i].max():.4g}'
            for i in np.flatnonzero(weights > weights.max() / 3)[:MOST_INPUTS_PAIRED]
        )
        return f"{len(scores) / 4096:.1%} of the initial distribution, with {' and '.join(ranges)}"


def _require_possible(block: Block, values: FloatArray) -> None:
    """Refuse values within their ranges that the law still does not give."""
    law = block.law
    if law.discrete:
        odd = law.from_scores(law.to_scores(values).clip(-SCORE_LIMIT, SCORE_LIMIT)) != values
    elif law.dimension > 1:
        unbounded = np.isinf(law.low) & np.isinf(law.high)
        odd = ~(np.abs(law.to_scores(values)) <= FARTHEST_SCORE) & unbounded
    else:
        return
    if odd.any():
        given = ", ".join(f"{value:.6g}" for value in values[odd.any(axis=1).argmax()])
        raise UqpopError(
            f"{quoted(block.names)} = {given} is outside the trained range: the initial "
            "distribution does not give it."
        )

"""How a number's effect may depart from a straight line, as that of a year of manufacture does."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray

# A number gets one shape for so many individuals, up to a most.
INDIVIDUALS_EACH, MOST_SHAPES = 25, 12
# A bend slows the fit, so it is tried only if chance would show as much this seldom.
CHANCE = 0.02


@dataclass(frozen=True)
class Bend:
    """Broken lines in one number's code, which over the table owe nothing to a straight one.

    They are the main shapes of a random walk from knot to knot, so that with equal priors on them a
    gentle curve is likelier than a zigzag.
    """

    code: int  # the number's place among the codes
    knots: FloatArray
    shapes: FloatArray  # (knots, some)
    variances: FloatArray  # of each shape over the table; they sum to 1

    @classmethod
    def of(cls, code: int, values: FloatArray) -> "Bend | None":
        """For a table's values; None if they are too few to show a bend."""
        values = np.sort(values[np.isfinite(values)])
        knots, most = np.unique(values), 2 + min(MOST_SHAPES, len(values) // INDIVIDUALS_EACH)
        if len(knots) > most:
            knots = np.unique(np.quantile(values, np.linspace(0, 1, most)))
        if len(knots) < 3:
            return None
        walk = np.tri(len(knots))
        own, line = _at(values, knots, walk), np.vander(knots, 2)
        walk -= line @ np.linalg.lstsq(np.vander(values, 2), own)[0]
        _, sizes, axes = np.linalg.svd(_at(values, knots, walk), full_matrices=False)
        sizes, axes = sizes[: len(knots) - 2], axes[: len(knots) - 2]
        if not (total := np.linalg.norm(sizes)) > 1e-6:
            return None
        return cls(code, knots, walk @ axes.T * np.sqrt(len(values)) / total, (sizes / total) ** 2)

    def is_shown(self, codes: FloatArray, scores: FloatArray) -> bool:
        """Whether it explains any of the scores better than the codes alone, by Fisher's F test."""
        line = np.nan_to_num(np.column_stack([np.ones(len(codes)), codes]))
        both = np.hstack([line, np.nan_to_num(self(codes[:, self.code]))])
        before, after = (
            ((scores - x @ np.linalg.lstsq(x, scores)[0]) ** 2).sum(0) for x in (line, both)
        )
        count, spare = len(self.variances), len(codes) - both.shape[1]
        ratios = (before - after) / count / (after + 1e-12) * spare
        return spare > 0 and bool(special.fdtrc(count, spare, ratios.max()) * len(ratios) < CHANCE)

    def kept(self, values: FloatArray) -> FloatArray:
        """The share of the shapes that holds at these values. It fades past the table's range."""
        beyond = np.abs(values - values.clip(self.knots[0], self.knots[-1]))
        return np.exp(-beyond / np.diff(self.knots).mean())

    def __call__(self, values: FloatArray) -> FloatArray:
        """The shapes at these values, (values, some); NaN for one that is empty."""
        return _at(values, self.knots, self.shapes) * self.kept(values)[:, None]


def _at(values: FloatArray, knots: FloatArray, shapes: FloatArray) -> FloatArray:
    return np.column_stack([np.interp(values, knots, shape) for shape in shapes.T])

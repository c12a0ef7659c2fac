"""How covariates' effects may depart from a sum of straight lines.

Each departure takes the plain codes, shape (individuals, codes), and gives further ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray

# A number gets one shape for so many individuals. No departure has more than the second number.
INDIVIDUALS_EACH, MOST_SHAPES = 25, 12
# Departures slow the fit, so they are tried only as chance would show one in this share of tables.
CHANCE = 0.05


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
            knots = np.quantile(knots, np.linspace(0, 1, most))
        if len(knots) < 3:
            return None
        hats, walk = _at(values, knots, np.eye(len(knots))), np.tri(len(knots))
        walk -= np.vander(knots, 2) @ np.linalg.lstsq(np.vander(values, 2), hats @ walk)[0]
        found = _main_shapes(hats, walk)
        return cls(code, knots, *found) if len(found[1]) else None

    def __call__(self, codes: FloatArray) -> FloatArray:
        return _at(codes[:, self.code], self.knots, self.shapes)

    def doubt(self, codes: FloatArray) -> FloatArray:
        """What is unknown for each individual, in `variances`. It grows away from the table."""
        values, step = codes[:, self.code], np.diff(self.knots).mean()
        beyond = np.abs(values - values.clip(self.knots[0], self.knots[-1]))
        in_gap = np.abs(values[:, None] - self.knots).min(axis=1) - step
        return (np.maximum(beyond, in_gap) / step).clip(max=len(self.knots))


@dataclass(frozen=True)
class Interaction:
    """What each pair of two covariates' categories adds, as one supplier's steel in one plant."""

    one: IntArray  # the places of the first one's codes
    other: IntArray
    seen: BoolArray  # whether the table has each pair
    shapes: FloatArray  # (1 + codes + pairs, some): from all those to what the plain codes lack
    variances: FloatArray

    @classmethod
    def of(cls, one: IntArray, other: IntArray, codes: FloatArray) -> "Interaction | None":
        """For a table's codes; None if its pairs are too many, or say nothing new."""
        plain = 1 + len(one) + len(other)
        if (len(one) - 1) * (len(other) - 1) > MOST_SHAPES:
            return None
        if len(codes := codes[np.isfinite(codes[:, one[0]] + codes[:, other[0]])]) < plain:
            return None
        terms = _products(codes[:, one], codes[:, other])
        seen = (codes[:, one] > 0).T @ (codes[:, other] > 0)
        fitted = np.linalg.lstsq(terms[:, :plain], terms[:, plain:], 1e-9)[0]
        found = _main_shapes(terms, np.vstack([-fitted, np.eye(fitted.shape[1])]))
        return cls(one, other, seen, *found) if len(found[1]) else None

    def __call__(self, codes: FloatArray) -> FloatArray:
        terms = _products(codes[:, self.one], codes[:, self.other])
        return terms @ self.shapes * (self.doubt(codes) == 0)[:, None]

    def doubt(self, codes: FloatArray) -> FloatArray:
        """What is unknown for each individual, in `variances`: nothing, for a pair of the table's.

        Fitted to the other pairs, a sum of effects misses a new one by more than it misses them.
        """
        one, other = codes[:, self.one], codes[:, self.other]
        known = one.any(axis=1) & other.any(axis=1)
        new = (self.seen.size / np.prod(np.subtract(self.seen.shape, 1))) ** 2
        unseen = ~self.seen[one.argmax(axis=1), other.argmax(axis=1)] * new
        return np.where(np.isnan(one[:, 0] + other[:, 0]), 0.0, np.where(known, unseen, 1.0))


Departure = Bend | Interaction


def explains(more: FloatArray, codes: FloatArray, scores: FloatArray, tries: int) -> bool:
    """Whether `more` codes explain some score better than these alone, by Fisher's F test."""

    def left(terms: FloatArray) -> tuple[FloatArray, int]:
        terms = np.nan_to_num(np.column_stack([np.ones(len(terms)), terms]))
        coefficients, _, rank, _ = np.linalg.lstsq(terms, scores, 1e-9)
        return ((scores - terms @ coefficients) ** 2).sum(axis=0) + 1e-12, len(terms) - int(rank)

    (before, most), (after, spare) = left(codes), left(np.hstack([codes, more]))
    if not most > spare > 0:
        return False
    ratio = (before / after - 1).max() * spare / (most - spare)
    return bool(special.fdtrc(most - spare, spare, ratio) * tries * scores.shape[1] < CHANCE)


def _main_shapes(terms: FloatArray, mixes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The principal components of `terms` @ `mixes`, as mixes; and their variances, with sum 1."""
    _, sizes, axes = np.linalg.svd(terms @ mixes / np.sqrt(len(terms)), full_matrices=False)
    sizes, axes = sizes[sizes > 1e-6], axes[sizes > 1e-6]
    return mixes @ axes.T / np.linalg.norm(sizes), sizes**2 / (sizes @ sizes)


def _products(one: FloatArray, other: FloatArray) -> FloatArray:
    pairs = (one[:, :, None] * other[:, None]).reshape(len(one), -1)
    return np.column_stack([np.ones(len(one)), one, other, pairs])


def _at(values: FloatArray, knots: FloatArray, shapes: FloatArray) -> FloatArray:
    return np.column_stack([np.interp(values, knots, shape) for shape in shapes.T])

"""Each input's standardised coordinate, and the polynomials that are orthonormal in it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.distributions import SCORE_LIMIT, Initial, Law
from uqpop.files import Record

# Past this degree in one input, a least-squares fit on scattered runs is unstable at any budget.
MOST_DEGREE = 30
# The trapezoid rule in normal scores converges geometrically for a smooth quantile function.
QUADRATURE_NODES = 801
# A polynomial whose square has more than this share of its mean beyond 7.5 scores has no norm
# that can be computed, and perhaps none at all.
TAIL_SHARE = 1e-5
# Without a variance, only low powers of the value stay tame between the runs.
HEAVY_TAIL_DEGREE = 3
# A range that starts below this share of its end counts as starting from zero.
FROM_ZERO = 0.05
SCORED = ("score", "quantile")


@dataclass(frozen=True, eq=False)
class Axis:
    """Polynomials in t = (s − centre) / scale, with b[k+1] p[k+1] = (t − a[k]) p[k] − b[k] p[k−1].

    By `kind`, s is the input's "value", its normal "score", its "quantile" or its square "root".
    `orthonormal` says that products of such axes are orthonormal under the initial distribution.
    """

    kind: str
    centre: float
    scale: float
    a: FloatArray  # shape (degree,)
    b: FloatArray  # shape (degree + 1,)
    orthonormal: bool = True

    @property
    def degree(self) -> int:
        """The highest degree available."""
        return len(self.a)

    def polynomials(self, t: FloatArray, degree: int) -> FloatArray:
        """p[0], ..., p[degree] at `t`, shape (degree + 1, points)."""
        table = np.empty((degree + 1, len(t)))
        table[0] = 1.0
        for k in range(degree):
            row = np.subtract(t, self.a[k], out=table[k + 1])
            if k:
                row *= table[k]
                row -= self.b[k] * table[k - 1]
            row *= 1 / self.b[k + 1]
        return table

    def slopes(self, t: FloatArray, degree: int) -> FloatArray:
        """The derivatives of `polynomials` with respect to t."""
        values, table = self.polynomials(t, degree), np.zeros((degree + 1, len(t)))
        for k in range(degree):
            table[k + 1] = values[k] + (t - self.a[k]) * table[k] - self.b[k] * table[k - 1]
            table[k + 1] /= self.b[k + 1]
        return table

    @cached_property
    def _roots(self) -> dict[int, FloatArray]:
        return {}

    def roots(self, degree: int) -> FloatArray:
        """The roots of p[degree]."""
        if degree not in self._roots:
            self._roots[degree] = self.gauss(degree)[0]
        return self._roots[degree]

    def gauss(self, count: int) -> tuple[FloatArray, FloatArray]:
        """The Gauss rule's nodes in t, which are the roots of p[count], and its weights."""
        jacobi = np.diag(self.a[:count]) + np.diag(self.b[1:count], -1)
        nodes, vectors = np.linalg.eigh(jacobi)
        return nodes, vectors[0] ** 2


class Coordinates:
    """One axis per input. Points and coordinates have shape (points, inputs)."""

    def __init__(self, inputs: Initial, axes: Sequence[Axis]) -> None:
        self.inputs, self.axes = inputs, tuple(axes)
        self.centre = np.array([axis.centre for axis in axes])
        self.scale = np.array([axis.scale for axis in axes])
        self.orthonormal = all(axis.orthonormal for axis in axes)
        self.mapped = [b for b in inputs.blocks if axes[b.columns.start].kind in SCORED]
        self.rooted = [place for place, axis in enumerate(axes) if axis.kind == "root"]

    def unscaled(self, points: FloatArray) -> FloatArray:
        """The value, score, quantile or root of each input, as its axis asks."""
        if not (self.mapped or self.rooted):
            return points
        result = np.array(points, float)
        for place in self.rooted:
            result[:, place] = np.sqrt(result[:, place].clip(0))
        for block in self.mapped:
            scores = block.law.to_scores(points[:, block.columns]).clip(-SCORE_LIMIT, SCORE_LIMIT)
            result[:, block.columns] = (
                special.ndtr(scores) if self._ranks(block.columns) else scores
            )
        return result

    def __call__(self, points: FloatArray) -> FloatArray:
        """The standardised coordinates t."""
        return (self.unscaled(points) - self.centre) / self.scale

    def points(self, t: FloatArray) -> FloatArray:
        """The inputs, in the user's units, at these coordinates."""
        result = self.centre + self.scale * t
        result[:, self.rooted] **= 2
        for block in self.mapped:
            part = result[:, block.columns]
            part[:] = block.law.from_scores(
                special.ndtri(part) if self._ranks(block.columns) else part
            )
        return result

    def chain(self, points: FloatArray, slopes: FloatArray) -> FloatArray:
        """Derivatives by t, shape (points, columns, inputs), as derivatives by the inputs."""
        slopes = slopes / self.scale
        for place in self.rooted:  # the slope at 0 itself would be infinite
            roots = np.sqrt(points[:, place].clip(0)).clip(1e-6 * self.scale[place])
            slopes[:, :, place] /= 2 * roots[:, None]
        for block in self.mapped:
            scores = block.law.to_scores(points[:, block.columns]).clip(-SCORE_LIMIT, SCORE_LIMIT)
            part = slopes[:, :, block.columns]
            if self._ranks(block.columns):
                part *= (np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi))[:, None]
            part[:] = part @ _score_jacobian(block.law, scores)
        return slopes

    def _ranks(self, columns: slice) -> bool:
        return self.axes[columns.start].kind == "quantile"

    def to_record(self) -> list[Record]:
        """What `from_record` needs, besides the inputs."""
        return [{**asdict(axis), "a": axis.a.tolist(), "b": axis.b.tolist()} for axis in self.axes]

    @classmethod
    def from_record(cls, record: list[Record], inputs: Initial) -> "Coordinates":
        """The coordinates that `to_record` described."""
        if len(record) != len(inputs):
            raise ValueError("the axes do not match the inputs")
        axes = [Axis(**{**r, "a": np.array(r["a"]), "b": np.array(r["b"])}) for r in record]
        return cls(inputs, axes)


def _score_jacobian(law: Law, scores: FloatArray) -> FloatArray:
    """∂score/∂value, shape (points, dimension, dimension), by differences of fourth order."""
    step = 1e-3

    def across(shift: FloatArray) -> FloatArray:
        return law.from_scores(scores + shift) - law.from_scores(scores - shift)

    shifts = step * np.eye(law.dimension)
    forward = np.stack([8 * across(s) - across(2 * s) for s in shifts], axis=-1) / (12 * step)
    # Rows are in the inputs' units, which may differ by many powers of ten.
    size = np.abs(forward).max(axis=2, keepdims=True)
    size[size == 0] = 1.0
    return np.linalg.pinv(forward / size) / size.transpose(0, 2, 1)


def axis_choices(law: Law) -> list[tuple[Axis, ...]]:
    """The sensible axes for a law's inputs, the likeliest first."""
    score, quantile = _classical("score"), _classical("quantile")
    bounded = bool(np.isfinite([law.low, law.high]).all())
    if law.dimension > 1 and law.discrete:
        return [value_axes(law)]
    if law.dimension > 1:
        mapped = [quantile, score] if bounded else [score, quantile]
        choices = [(axis,) * law.dimension for axis in mapped]
        return [choices[0], value_axes(law), choices[1]]
    if law.uniform:
        low, high = float(law.low[0]), float(law.high[0])
        return [(replace(quantile, kind="value", centre=(low + high) / 2, scale=(high - low) / 2),)]
    nodes = np.linspace(-SCORE_LIMIT, SCORE_LIMIT, QUADRATURE_NODES)
    values = law.from_scores(nodes[:, None])[:, 0]
    if law.discrete:
        return [(_stieltjes(*_atoms(law, nodes, values)),)]
    centre, scale = values[len(values) // 2], (values[-1] - values[0]) / (2 * SCORE_LIMIT)
    if np.isfinite(scale) and np.allclose((values - centre) / scale, nodes, rtol=0, atol=1e-7):
        return [(replace(score, kind="value", centre=centre, scale=scale),)]
    value = _integrable_axis(nodes, values) or value_axes(law)[0]
    order = [value, quantile, score] if bounded else [score, value, quantile]
    return [(axis,) for axis in order]


def root_choices(law: Law) -> list[tuple[Axis, ...]]:
    """The square root, for a condition whose range starts from zero.

    Such a time or distance often enters by a power or a quick decay, which is steepest there.
    """
    if not (law.uniform and 0 <= law.low[0] <= FROM_ZERO * law.high[0]):
        return []
    (nodes, weights), low = special.roots_legendre(2 * MOST_DEGREE), np.sqrt(law.low)
    roots = low + (np.sqrt(law.high) - low) * (1 + nodes) / 2
    return [(replace(_stieltjes(roots, weights * roots / (weights @ roots)), kind="root"),)]


def value_axes(law: Law) -> tuple[Axis, ...]:
    """Well-scaled polynomials in the inputs' own values, for any law, but not orthonormal."""
    sample = law.from_scores(sobol_normal(1024, law.dimension, generator(0)))
    axes = []
    for column in sample.T:
        values, counts = np.unique(column, return_counts=True)
        axis = _stieltjes(values, counts / counts.sum())
        heavy = np.abs(values - axis.centre).max() > 12 * axis.scale
        axes.append(_up_to(axis, HEAVY_TAIL_DEGREE if heavy else MOST_DEGREE))
    return tuple(replace(axis, orthonormal=False) for axis in axes)


@cache
def _classical(kind: str) -> Axis:
    """Hermite polynomials of the score, or Legendre polynomials of the quantile."""
    import chaospy

    law, centre, scale = (
        (chaospy.Normal(), 0.0, 1.0) if kind == "score" else (chaospy.Uniform(-1, 1), 0.5, 0.5)
    )
    alpha, beta = law.ttr(np.arange(MOST_DEGREE + 1))
    return Axis(kind, centre, scale, alpha[:-1], np.sqrt(np.r_[1.0, beta[1:]]))


def _integrable_axis(scores: FloatArray, values: FloatArray) -> Axis | None:
    """The law's own polynomials, up to the last degree whose norm exists; None if none has one."""
    if not np.all(np.abs(values) < 1e150):
        return None
    weights = special.softmax(-(scores**2) / 2)
    axis = _stieltjes(values, weights)
    tail = np.abs(scores) > SCORE_LIMIT - 0.5
    with np.errstate(over="ignore", invalid="ignore"):
        table = axis.polynomials((values[tail] - axis.centre) / axis.scale, axis.degree)
        degree = int(np.cumprod(table**2 @ weights[tail] < TAIL_SHARE).sum()) - 1
    return _up_to(axis, degree) if degree > 0 else None


def _up_to(axis: Axis, degree: int) -> Axis:
    return replace(axis, a=axis.a[:degree], b=axis.b[: degree + 1])


def _atoms(law: Law, scores: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A discrete law's values and their probabilities, from where its quantile function steps."""
    steps = np.flatnonzero(np.diff(values))
    below, above = scores[steps], scores[steps + 1]
    halfway = (values[steps] + values[steps + 1]) / 2
    for _ in range(40):
        middle = (below + above) / 2
        passed = law.from_scores(middle[:, None])[:, 0] > halfway
        below, above = np.where(passed, below, middle), np.where(passed, middle, above)
    weights = np.diff(np.r_[0.0, special.ndtr(above), 1.0])
    return np.r_[values[steps], values[-1]][weights > 0], weights[weights > 0]


def _stieltjes(values: FloatArray, weights: FloatArray) -> Axis:
    """The recurrence of a discrete measure, by Lanczos' method with full reorthogonalisation.

    chaospy's own discretised procedure goes through monomials, and fails at high degree.
    """
    centre = float(weights @ values)
    scale = float(np.sqrt(weights @ (values - centre) ** 2)) or 1.0
    t, vectors = (values - centre) / scale, np.sqrt(weights)[None]
    a: list[float] = []
    b = [1.0]
    for _ in range(min(MOST_DEGREE, len(np.unique(t)) - 1)):
        following = t * vectors[-1]
        diagonal = following @ vectors[-1]
        for _ in range(2):
            following -= vectors.T @ (vectors @ following)
        if (norm := float(np.linalg.norm(following))) < 1e-8:
            break
        a.append(diagonal)
        b.append(norm)
        vectors = np.vstack([vectors, following / norm])
    return Axis("value", centre, scale, np.array(a), np.array(b))

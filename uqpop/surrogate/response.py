"""One output as a function of the inputs: a transform, Karhunen-Loève modes and a fit to them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.distributions import Initial
from uqpop.files import Record
from uqpop.surrogate.axes import Coordinates
from uqpop.surrogate.expansion import Expansion, basis_matrix, tabulate
from uqpop.surrogate.gaussian_process import GaussianProcess, fit_process
from uqpop.surrogate.indices import graded
from uqpop.surrogate.regression import Search, fit_expansion

MOST_MODES = 200
# What is pooled over a field's columns is known well enough from this many.
SAMPLED_COLUMNS = 256
# Modes smaller than this share of the first are lost in the rounding of the runs' Gram matrix.
SMALLEST_MODE = 1e-7
# Modes are dropped while together they stay under this share of the fit's own residual.
NEGLIGIBLE_MODES = 0.03
# Columns are scaled to unit spread, but one this far below its output's (a symmetry plane, say)
# may be rounding noise, and is not magnified further.
QUIET_COLUMN = 1e-3
# A spread this small beside the value itself is rounding.
ROUNDING = 8 * np.finfo(float).eps
# A polynomial far in a tail may be huge; its exponential must stay finite when squared.
LARGEST_LOG = 300.0
# A square root magnifies a fit's error of slope without limit towards zero. So below this share of
# its range, the slope by such an input is the one that it has there.
ROOT_SLOPE_FROM = 0.01

Columns = IntArray | slice
ALL = slice(None)


@dataclass(frozen=True)
class Recipe:
    """How to fit one output."""

    method: str
    transform: str
    coordinates: Coordinates
    order: int
    gradients: bool = False  # whether an expansion is fitted to them too
    smoothness: float = 2.5  # of a Gaussian process


@dataclass(frozen=True, eq=False)
class Response:
    """An output's columns, as a function of z = offset + core(points) @ modes.

    By `transform` they are z ("none"), factor × exp(z) ("log"), z + factor × coarse
    ("difference") or z × coarse ("ratio"), where `coarse` is the response of a cheaper model.
    """

    method: str
    transform: str
    core: Expansion | GaussianProcess
    offset: FloatArray  # shape (columns,)
    modes: FloatArray  # shape (modes, columns)
    factor: float = 1.0
    coarse: "Response | None" = None

    def __call__(self, points: FloatArray, columns: Columns = ALL) -> FloatArray:
        """These columns at `points`, shape (points, columns)."""
        z = self._inner(points, columns)
        if self.transform == "log":
            return self.factor * np.exp(np.minimum(z, LARGEST_LOG, out=z), out=z)
        if self.coarse is None:
            return z
        coarse = self.coarse(points, columns)
        return z * coarse if self.transform == "ratio" else z + self.factor * coarse

    def _inner(self, points: FloatArray, columns: Columns) -> FloatArray:
        if self._folded is not None:
            return self._folded(points)
        z = self.core.combined(points, self.modes[:, columns])
        z += self.offset[columns]
        return z

    @cached_property
    def _folded(self) -> Expansion | None:
        """For one column, the expansion of z itself, which saves two passes over the points."""
        if len(self.offset) > 1 or not isinstance(self.core, Expansion):
            return None
        return self.expansion(ALL)

    def expansion(self, columns: Columns) -> Expansion:
        """The expansion of z in these columns. The core must be an expansion."""
        assert isinstance(self.core, Expansion)
        coefficients = self.core.coefficients @ self.modes[:, columns]
        coefficients[0] += self.offset[columns]
        return replace(self.core, coefficients=coefficients)

    def gradient(self, points: FloatArray, columns: Columns = ALL) -> FloatArray:
        """These columns' derivatives by the inputs, shape (points, columns, inputs)."""
        slopes = self._gradient(points, columns)
        for place in self.core.coordinates.rooted:
            least = ROOT_SLOPE_FROM * self.core.coordinates.inputs.high[place]
            if len(near := points[rows := points[:, place] < least]):
                near[:, place] = least
                slopes[rows, :, place] = self._gradient(near, columns)[..., place]
        return slopes

    def _gradient(self, points: FloatArray, columns: Columns) -> FloatArray:
        slopes = self.modes[:, columns].T @ self.core.gradient(points)
        if self.transform == "log":
            return slopes * self(points, columns)[..., None]
        if self.coarse is None:
            return slopes
        coarse_slopes = self.coarse.gradient(points, columns)
        if self.transform == "difference":
            return slopes + self.factor * coarse_slopes
        z, coarse = self._inner(points, columns), self.coarse(points, columns)
        return slopes * coarse[..., None] + z[..., None] * coarse_slopes

    def transformed(self, points: FloatArray, values: FloatArray) -> FloatArray:
        """The z that gives these values at `points`, shape (points, columns)."""
        if self.transform == "log":
            return np.log(np.maximum(values / self.factor, np.exp(-LARGEST_LOG)))
        if self.coarse is None:
            return values
        coarse = self.coarse(points)
        return values / coarse if self.transform == "ratio" else values - self.factor * coarse

    def sensitivity(self, points: FloatArray) -> FloatArray | float:
        """|∂value/∂z| at `points`, shape (points, columns) unless it is 1."""
        if self.transform == "log":
            return np.abs(self(points))
        return np.abs(self.coarse(points)) if self.coarse and self.transform == "ratio" else 1.0

    @property
    def spectral(self) -> Expansion | None:
        """The core, if its coefficients give the output's moments: plain and orthonormal."""
        plain = self.transform == "none" and self.core.coordinates.orthonormal
        return self.core if plain and isinstance(self.core, Expansion) else None

    def sampled(self) -> "Response":
        """The response of few enough columns to be sampled many times."""
        return self.restricted(
            np.sort(generator(0).permutation(len(self.offset))[:SAMPLED_COLUMNS])
        )

    def restricted(self, columns: Columns) -> "Response":
        """The response of these columns alone."""
        coarse = self.coarse and self.coarse.restricted(columns)
        return replace(
            self, offset=self.offset[columns], modes=self.modes[:, columns], coarse=coarse
        )

    def to_record(self) -> Record:
        """What `from_record` needs, besides the inputs."""
        plain = ("method", "transform", "offset", "modes", "factor")
        return {
            **{name: getattr(self, name) for name in plain},
            "core": self.core.to_record(),
            "coarse": self.coarse and self.coarse.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record, inputs: Initial) -> "Response":
        """The response that `to_record` described."""
        kind = Expansion if record["core"]["form"] == "expansion" else GaussianProcess
        core = kind.from_record(record["core"], inputs)
        coarse = record["coarse"] and cls.from_record(record["coarse"], inputs)
        return cls(**{**record, "core": core, "coarse": coarse})


def learn(
    recipe: Recipe,
    points: FloatArray,
    values: FloatArray,
    coarse: Response | None = None,
    searches: list[Search] | None = None,
    gradients: FloatArray | None = None,
) -> Response:
    """The response that `recipe` makes of these runs; `values` has shape (runs, columns).

    Recipes that differ only in method may share one list of `searches` on the same runs.
    `gradients` has shape (runs, columns, inputs).
    """
    factor, z = 1.0, values
    if recipe.transform == "log":
        # Dividing by a typical value makes the logarithm, and so every choice, free of units.
        factor = float(np.median(values[:, 0]))
        z = np.log(values / factor)
    elif coarse is not None and recipe.transform == "ratio":
        z = values / coarse(points)
    elif coarse is not None and recipe.transform == "difference":
        cheap = coarse(points)
        factor = _coarse_factor(recipe.coordinates, points, values, cheap)
        z = values - factor * cheap
    else:
        coarse = None
    offset, amplitudes, modes = karhunen_loeve(z)
    core: Expansion | GaussianProcess
    if recipe.method == "gaussian_process":
        core = fit_process(recipe.coordinates, points, amplitudes, recipe.smoothness)
    else:
        shared = [] if searches is None else searches
        slopes = None
        if recipe.gradients and gradients is not None:
            if recipe.transform == "log":
                gradients = gradients / values[..., None]
            elif coarse is not None and recipe.transform == "ratio":
                gradients = gradients - z[..., None] * coarse.gradient(points)
                gradients /= coarse(points)[..., None]
            elif coarse is not None:
                gradients = gradients - factor * coarse.gradient(points)
            scales = column_scales(z)
            slopes = np.linalg.pinv(modes / scales).T @ (gradients / scales[:, None])
        core = fit_expansion(
            recipe.method, recipe.coordinates, points, amplitudes, recipe.order, shared, slopes
        )
    if len(modes) > 1:
        tails = np.cumsum((amplitudes**2).sum(axis=0)[::-1])[::-1]
        residual = ((core(points) - amplitudes) ** 2).sum()
        count = max(1, int(np.count_nonzero(tails > NEGLIGIBLE_MODES**2 * residual)))
        core, modes = core.leading(count), modes[:count].copy()
    return Response(recipe.method, recipe.transform, core, offset, modes, factor, coarse)


def column_spreads(values: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Each column's standard deviation: exactly 0 if it is constant but for rounding."""
    shifted = values - values[0]
    size = np.maximum(shifted.max(axis=0), -shifted.min(axis=0))
    varies = size > ROUNDING * np.abs(values[0])
    shifted /= np.where(varies, size, 1.0)  # so that squares neither overflow nor vanish
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    shifted -= shares @ shifted
    return np.where(varies, size * np.sqrt(shares @ np.square(shifted, out=shifted)), 0.0)


def column_scales(values: FloatArray) -> FloatArray:
    """What to divide each column of one output by, to weigh them alike; infinite if constant."""
    spreads = column_spreads(values)
    return np.where(spreads > 0, np.maximum(spreads, QUIET_COLUMN * spreads.mean()), np.inf)


def karhunen_loeve(values: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """`values` ≈ offset + amplitudes @ modes, with amplitudes of unit total variance.

    The shapes are (columns,), (runs, modes) and (modes, columns), largest mode first.
    """
    scales = column_scales(values)
    varies = np.isfinite(scales)
    offset = np.where(varies, values.mean(axis=0), values[0])
    if not varies.any():
        return offset, np.zeros((len(values), 1)), np.zeros((1, len(offset)))
    standard = values - offset
    standard /= scales
    if len(offset) <= len(values):
        vectors, sizes, _ = np.linalg.svd(standard, full_matrices=False)
        count = np.count_nonzero(sizes > SMALLEST_MODE**2 * sizes[0])
    else:
        squares, vectors = np.linalg.eigh(standard @ standard.T)
        vectors, sizes = vectors[:, ::-1], np.sqrt(squares[::-1].clip(0))
        count = np.count_nonzero(sizes > SMALLEST_MODE * sizes[0])
    vectors, sizes = vectors[:, : min(count, MOST_MODES)], sizes[: min(count, MOST_MODES)]
    sizes = sizes * np.sqrt(len(values)) / np.linalg.norm(sizes)
    modes = (vectors / sizes).T @ standard
    return offset, vectors * sizes, modes * np.where(varies, scales, 0.0)


def _coarse_factor(
    coordinates: Coordinates, points: FloatArray, fine: FloatArray, coarse: FloatArray
) -> float:
    """ρ in fine ≈ ρ × coarse + a polynomial, whose order has the least leave-one-out error."""
    scales = column_scales(fine)
    fine, coarse = fine / scales, coarse / scales
    degrees = tuple(axis.degree for axis in coordinates.axes)
    indices, grades = graded(degrees, 3, max(1, len(points) - 2))
    tables = tabulate(coordinates, coordinates(points), indices.max(axis=0).tolist())
    matrix, best = basis_matrix(tables, indices), (np.inf, 1.0)
    for grade in np.unique(grades):
        q = np.linalg.qr(matrix[grades <= grade].T)[0]
        wanted, given = fine - q @ (q.T @ fine), coarse - q @ (q.T @ coarse)
        if (size := np.vdot(given, given)) < 1e-18:
            break
        factor = float(np.vdot(wanted, given) / size)
        slack = np.maximum(1 - (q**2).sum(axis=1) - (given**2).sum(axis=1) / size, 1e-9)
        best = min(best, ((((wanted - factor * given) / slack[:, None]) ** 2).sum(), factor))
    return best[1]

"""SciPy's own families of one quantity, which are saved by name."""

import warnings
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special, stats

from uqpop.arrays import FloatArray
from uqpop.distributions.base import Law, invalid, normal_log_density, normal_scores
from uqpop.distributions.discrete import DiscreteLaw, list_values
from uqpop.distributions.tabulated import TabulatedLaw, tabulate
from uqpop.files import Record

# Families whose quantiles are short formulas that hold in both tails. SciPy finds many of the
# others by a root search, or loses one tail, so those go through a table.
_CLOSED_FORM = frozenset({
    "cauchy", "expon", "geom", "gumbel_l", "gumbel_r", "laplace", "logistic", "lognorm",
    "loguniform", "norm", "pareto", "randint", "rayleigh", "reciprocal", "triang", "uniform",
    "weibull_max", "weibull_min",
})  # fmt: skip


class ScipyLaw(Law):
    """A frozen distribution from one of SciPy's families."""

    def __init__(self, frozen: Any, label: str, table: Law | None = None) -> None:
        if frozen.dist.name == "vonmises":  # its density repeats for ever; the law is one turn
            frozen = stats.vonmises_line(*frozen.args, **frozen.kwds)
        self.frozen, self._label, self._family = frozen, label, frozen.dist.name
        self._shapes, self._shift, self._scale = parameters(frozen, label)
        self.low, self.high = (np.array([end], float) for end in frozen.support())
        self.discrete = isinstance(frozen.dist, stats.rv_discrete)
        self.integer = self.discrete and self._shift.is_integer()
        self.uniform = self._family == "uniform"
        if table is not None:
            self._table = table

    @cached_property
    def _table(self) -> Law | None:
        if self._family in _CLOSED_FORM:
            return None
        if self.discrete:
            return tabulate_frozen(self.frozen, self._label, trusted=True)
        shapes = tuple(np.ravel(self._shapes).tolist())
        return _shared_table(self._family, shapes, self._shift, self._scale, self._label)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        if self.uniform:
            return self.low + (self.high - self.low) * special.ndtr(scores)
        if self._family == "norm":
            return self._shift + self._scale * scores
        if self._family == "lognorm":
            return self._shift + self._scale * np.exp(self._shapes[0] * scores)
        if self._family in ("loguniform", "reciprocal"):
            low, high = np.log(self._shapes)
            values = self._shift + self._scale * np.exp(low + (high - low) * special.ndtr(scores))
            return values.clip(self.low, self.high)
        if self._table is not None:
            return self._table.from_scores(scores)
        tail, upper = special.ndtr(-np.abs(scores)), scores > 0
        values = np.empty(scores.shape)
        values[~upper], values[upper] = self.frozen.ppf(tail[~upper]), self.frozen.isf(tail[upper])
        return np.clip(values, self.low, self.high)

    def to_scores(self, values: FloatArray) -> FloatArray:
        if self.uniform:
            return normal_scores(
                (values - self.low) / self._scale, (self.high - values) / self._scale
            )
        if self._family == "norm":
            return (values - self._shift) / self._scale
        if self._table is not None:
            return self._table.to_scores(values)
        half_step = self.frozen.pmf(values) / 2 if self.discrete else 0.0
        with np.errstate(all="ignore"):
            below, above = self.frozen.cdf(values), self.frozen.sf(values)
        return normal_scores(below - half_step, above + half_step)

    def _log_density(self, values: FloatArray) -> FloatArray:
        if self.uniform:
            return np.full(len(values), -np.log(self._scale))
        if self._family == "norm":
            return normal_log_density(self.to_scores(values[:, 0])) - np.log(self._scale)
        return (self.frozen.logpmf if self.discrete else self.frozen.logpdf)(values[:, 0])

    def to_record(self) -> Record:
        # The table is saved too: some take seconds to make.
        return {
            "law": "scipy",
            "name": self._family,
            "args": self._shapes,
            "kwds": {"loc": self._shift} | ({} if self.discrete else {"scale": self._scale}),
            "table": None if self._table is None else self._table.to_record(),
        }


@lru_cache(maxsize=64)
def _shared_table(family: str, shapes: tuple, shift: float, scale: float, label: str) -> Law | None:
    """The table of a continuous law, which a loop may state anew at every turn."""
    frozen = getattr(stats, family)(*shapes, loc=shift, scale=scale)
    return tabulate_frozen(frozen, label, trusted=True)


def is_named(frozen: Any) -> bool:
    """Whether SciPy's family of this name is the very one here, and not a user's namesake."""
    family, original = frozen.dist, getattr(stats, frozen.dist.name, None)
    return type(family) is type(original) and all(
        getattr(family, end) == getattr(original, end) for end in "ab"
    )


def parameters(frozen: Any, label: str) -> tuple[list[Any], float, float]:
    """The shapes, location and scale of a frozen distribution, once they are known to be valid."""
    names = (frozen.dist.shapes or "").replace(",", " ").split()
    values = dict(zip([*names, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    shapes = [values[name] for name in names]
    shift, scale = values.get("loc", 0), values.get("scale", 1)
    try:
        with np.errstate(all="ignore"):
            low, high = frozen.support()
    except (TypeError, ValueError) as error:
        raise invalid(label, f"has parameters that are not numbers ({error}).") from error
    if np.size(low) != 1 or np.size(high) != 1:
        raise invalid(label, "has arrays as parameters. Give each name a distribution of its own.")
    if not (np.all(low < high) and np.isfinite(shift) and np.isfinite(scale)):
        given = [*map(str, frozen.args), *(f"{key}={value}" for key, value in frozen.kwds.items())]
        hint = " SciPy's uniform takes the lower bound and the width." * (
            frozen.dist.name == "uniform"
        )
        raise invalid(
            label,
            f"is invalid: in {frozen.dist.name}({', '.join(given)}), the bounds are reversed, the "
            f"spread is not a positive number, or a shape is out of range.{hint}",
        )
    return [np.asarray(shape).item() for shape in shapes], float(shift), float(scale)


def tabulate_frozen(frozen: Any, label: str, trusted: bool = False) -> TabulatedLaw | DiscreteLaw:
    """The table of any frozen distribution. A `trusted` one is SciPy's own."""
    family, support = frozen.dist, frozen.support()
    _, shift, scale = parameters(frozen, label)
    if hasattr(family, "xk"):
        return DiscreteLaw(family.xk + shift, family.pk, label)
    if isinstance(family, stats.rv_discrete):
        start = frozen.median() if _defines(family, "_ppf") else np.clip(shift, *support)
        return list_values(frozen.pmf, support, start, label)
    has_density = _defines(family, "_pdf") or _defines(family, "_logpdf")
    cdf = frozen.cdf if _defines(family, "_cdf") else None
    if not has_density and cdf is None:
        raise invalid(label, "defines neither _pdf nor _cdf.")
    quartiles = None
    if _defines(family, "_ppf") or (trusted and cdf is not None):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            quartiles = frozen.ppf([0.25, 0.5, 0.75])
    elif cdf is None:
        step = min(scale, (support[1] - support[0]) / 4)
        quartiles = (
            np.clip(shift, support[0] + 2 * step, support[1] - 2 * step) + step * np.r_[-1:2]
        )
    return tabulate(support, label, frozen.logpdf if has_density else None, cdf, quartiles)


def _defines(family: Any, method: str) -> bool:
    """Whether the family overrides `method`, one of the hooks that SciPy documents for that."""
    base = stats.rv_discrete if isinstance(family, stats.rv_discrete) else stats.rv_continuous
    return getattr(type(family), method) is not getattr(base, method)

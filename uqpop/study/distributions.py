"""Distributions in people's terms, such as `{low = 1, high = 6}` or `{mean = 3, sd = 0.1}`."""

import re
import sys
from collections.abc import Mapping, Sequence
from math import inf, log1p, sqrt
from typing import Any

import numpy as np
from scipy import stats

from uqpop.distributions.categorical import CategoricalLaw
from uqpop.errors import UqpopError, quoted, require_known, unknown_name

Terms = Mapping[str, Any]

_BOUNDS = {"low", "high"}
_KEYS = {
    "uniform": ("low", "high"),
    "loguniform": ("low", "high"),
    "integer": ("low", "high"),
    "normal": ("mean", "sd", "low", "high"),
    "lognormal": ("mean", "sd", "median", "log_sd", "low", "high"),
}


def distributions(section: Mapping[str, Terms], title: str) -> dict[Any, Any]:
    """A section's frozen SciPy distributions by name. The key "a, b" gives a joint normal."""
    found = {}
    for key, terms in section.items():
        names = _split(key)
        try:
            law = _joint(terms, len(names)) if len(names) > 1 else distribution(terms)
        except UqpopError as error:
            raise UqpopError(f"{title}.{key}: {error}") from None
        found[names if len(names) > 1 else key] = law
    return found


def _split(key: str) -> tuple[str, ...]:
    """The names in a key. A comma inside brackets, as in u[0,1], separates none."""
    return tuple(name.strip() for name in re.split(r",(?![^\[]*\])", key))


def distribution(terms: Terms) -> Any:
    """The frozen SciPy distribution of one quantity."""
    if "categories" in terms:
        require_known(terms, ["categories"], "key")
        if not isinstance(terms["categories"], list | dict):
            raise UqpopError('categories must be names, as in ["steel", "iron"] or {steel = 0.7}.')
        return CategoricalLaw(terms["categories"], "this input")
    values = {key: value for key, value in terms.items() if key != "distribution"}
    if "distribution" not in terms:
        require_known(values, ["distribution", "low", "high", "mean", "sd", "categories"], "key")
    usual = "normal" if values.keys() & {"mean", "sd"} else "uniform"
    family = str(terms.get("distribution", usual)).strip().lower()
    if family in _KEYS:
        require_known(values, _KEYS[family], "key")
    _require_numbers(values)
    if values.get("low", -inf) >= values.get("high", inf):
        raise UqpopError(f"low ({values['low']:g}) must be below high ({values['high']:g}).")
    if family not in _KEYS:
        return _from_scipy(family, values)
    if family == "normal":
        return _normal(values)
    if family == "lognormal":
        return _truncated(_lognormal({k: values[k] for k in values.keys() - _BOUNDS}), values)
    low, high = _take(values, ("low", "high"), positive=("low",) if family == "loguniform" else ())
    if family == "integer":
        if low % 1 or high % 1:
            raise UqpopError(f"low and high must be whole numbers, not {low:g} and {high:g}.")
        return stats.randint(int(low), int(high) + 1)
    return stats.loguniform(low, high) if family == "loguniform" else _uniform(low, high)


def _uniform(low: float, high: float) -> Any:
    """SciPy takes a width; rounding must not leave `high` itself outside the range."""
    width = high - low
    return stats.uniform(low, width if low + width >= high else float(np.nextafter(width, inf)))


def _normal(values: Terms) -> Any:
    mean, sd = _take(values, ("mean", "sd"), positive=("sd",))
    if not values.keys() & _BOUNDS:
        return stats.norm(mean, sd)
    low, high = values.get("low", -inf), values.get("high", inf)
    return stats.truncnorm((low - mean) / sd, (high - mean) / sd, mean, sd)


def _lognormal(values: Terms) -> Any:
    if values.keys() == {"median", "log_sd"}:
        median, log_sd = _take(values, ("median", "log_sd"), positive=("median", "log_sd"))
        return stats.lognorm(s=log_sd, scale=median)
    if values.keys() != {"mean", "sd"}:
        raise UqpopError("A lognormal takes mean and sd, or median and log_sd.")
    mean, sd = _take(values, ("mean", "sd"), positive=("mean", "sd"))
    variation = (sd / mean) * (sd / mean)
    return stats.lognorm(s=sqrt(log1p(variation)), scale=mean / sqrt(1 + variation))


def _from_scipy(family: str, values: Terms) -> Any:
    kinds = stats.rv_continuous | stats.rv_discrete
    law = getattr(stats, family, None)
    if not isinstance(law, kinds):
        names = [name for name, item in vars(stats).items() if isinstance(item, kinds)]
        raise unknown_name(family, [*_KEYS, *names], "distribution")
    shapes = law.shapes.replace(",", " ").split() if law.shapes else []
    placing = ["loc", "scale", "low", "high"] if isinstance(law, stats.rv_continuous) else ["loc"]
    require_known(values, [*shapes, *placing], f"parameter of SciPy's {family}")
    _take(values, shapes, positive=())
    frozen = law(**{key: values[key] for key in values if key in shapes or key not in _BOUNDS})
    with np.errstate(all="ignore"):
        if np.isnan(frozen.support()).any():
            raise UqpopError(f"SciPy's {family} does not allow these values of {quoted(values)}.")
    return _truncated(frozen, {key: values[key] for key in values if key not in shapes})


def _truncated(frozen: Any, values: Terms) -> Any:
    """`frozen`, cut off at `low` and `high` if `values` has either."""
    if not values.keys() & _BOUNDS:
        return frozen
    low, high, shapes = values.get("low", -inf), values.get("high", inf), dict(frozen.kwds)
    if not frozen.cdf(high) > frozen.cdf(low):
        raise UqpopError(f"It has no probability between {low:g} and {high:g}.")
    loc, scale = shapes.pop("loc", 0.0), shapes.pop("scale", 1.0)
    try:
        variable = stats.make_distribution(frozen.dist)(**shapes) * scale + loc
    except NotImplementedError:
        raise UqpopError(
            f"SciPy cannot truncate {frozen.dist.name}. Remove low and high."
        ) from None
    start, end = frozen.support()
    return stats.truncate(variable, max(low, start), min(high, end))


def _joint(terms: Terms, size: int) -> Any:
    require_known(terms, ["mean", "sd", "correlation"], "key of a joint normal")
    try:
        mean, sd = (np.array(terms[key], float).reshape(size) for key in ("mean", "sd"))
        correlation = np.array(terms["correlation"], float)
        if not correlation.ndim:
            correlation = np.where(np.eye(size), 1.0, correlation)
        proper = np.allclose(correlation, correlation.T) and np.allclose(np.diag(correlation), 1)
        if proper and np.all(sd > 0) and np.isfinite([mean, sd]).all():
            # Given as a factor, since SciPy calls a matrix singular if its units differ widely.
            root = sd[:, None] * np.linalg.cholesky(correlation.reshape(size, size))
            return stats.multivariate_normal(mean, stats.Covariance.from_cholesky(root))
    except (KeyError, OverflowError, TypeError, ValueError):
        pass
    raise UqpopError(
        f"A joint normal needs mean and sd, each a list of {size} numbers (sd positive), and "
        "correlation, a number between -1 and 1 or a positive definite matrix."
    )


def _require_numbers(values: Terms) -> None:
    for key, value in values.items():
        if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
            raise UqpopError(f"{key} must be a finite number, without quotes, not {value!r:.40}.")


def _take(values: Terms, keys: Sequence[str], positive: Sequence[str]) -> list[float]:
    if missing := [key for key in keys if key not in values]:
        raise UqpopError(f"It also needs {quoted(missing)}.")
    for key in positive:
        if values[key] <= 0:
            raise UqpopError(f"{key} must be positive, not {values[key]:g}.")
    return [float(values[key]) for key in keys]

"""Dependent chaospy distributions that have no formula here, and so keep using chaospy."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.distributions.base import SCORE_LIMIT, Law, normal_log_density
from uqpop.files import Record

# The step, in scores, of the differences that give the density.
_STEP = 1e-3
# Classes whose subclasses only choose their arguments.
_BASES = (
    "J",
    "LowerUpperDistribution",
    "MeanCovarianceDistribution",
    "ShiftScaleDistribution",
)


class ChaospyLaw(Law):
    """The distribution that a `recipe` of chaospy's classes and their arguments builds."""

    def __init__(self, recipe: list[Record]) -> None:
        self.recipe, self.distribution = recipe, _build(recipe)
        self.dimension = len(self.distribution)
        # chaospy's bounds on a dependent quantity hold only at its parents' bounds.
        self.low, self.high = np.full(self.dimension, -np.inf), np.full(self.dimension, np.inf)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return quantiles(self.distribution, scores) if len(scores) else np.empty(scores.shape)

    def to_scores(self, values: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            try:
                return special.ndtri(self.distribution.fwd(values.T)).T
            except AssertionError:  # a value outside its support made another's law invalid
                if len(values) <= 1:
                    return np.full(values.shape, np.inf)
                return np.vstack([self.to_scores(half) for half in np.array_split(values, 2)])

    def _log_density(self, values: FloatArray) -> FloatArray:
        """From the transform's triangular Jacobian: chaospy's own densities depend on units."""
        scores = self.to_scores(values)
        inside = np.isfinite(scores).all(axis=1)
        scores[~inside] = 0
        result = normal_log_density(scores).sum(axis=1)
        for index, step in enumerate(_STEP * np.eye(self.dimension)):
            rise = (self.from_scores(scores + step) - self.from_scores(scores - step))[:, index]
            result -= np.log(abs(rise) / (2 * _STEP))
        return np.where(inside & np.isfinite(result), result, -np.inf)

    def to_record(self) -> Record:
        return {"law": "chaospy", "recipe": self.recipe}


def quantiles(distribution: Any, scores: FloatArray) -> FloatArray:
    """A chaospy distribution's values at scores of shape (points, dimension)."""
    with np.errstate(all="ignore"), _own_random_numbers():
        return distribution.inv(special.ndtr(np.clip(scores.T, -SCORE_LIMIT, SCORE_LIMIT))).T


@contextmanager
def _own_random_numbers() -> Iterator[None]:
    """chaospy's root search draws from the global generator: lend it a fixed state meanwhile."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


def recipe_of(distribution: Any) -> list[Record]:
    """The steps that build this distribution. An argument may refer to an earlier step."""
    import chaospy

    from uqpop.distributions.chaospy_parts import members

    steps: list[Record] = []
    places: dict[int, int] = {}

    def describe(value: Any) -> Any:
        if not isinstance(value, chaospy.Distribution):
            return np.asarray(value).tolist()
        if id(value) not in places:
            kind = next((c for c in type(value).__mro__ if c.__name__ in _BASES), type(value))
            if _classes().get(kind.__name__) is not kind:
                raise TypeError(f"{kind.__name__} is not one of chaospy's classes")
            parts = list(map(describe, members(value))) if kind is chaospy.J else []
            options = {key: describe(item) for key, item in _arguments(value, kind).items()}
            places[id(value)] = len(steps)
            steps.append({"class": kind.__name__, "parts": parts, "options": options})
        return {"step": places[id(value)]}

    describe(distribution)
    return steps


def _arguments(value: Any, kind: type) -> dict[str, Any]:
    """The arguments, other than a joint's members, with which `kind` builds `value` again."""
    from uqpop.distributions.chaospy_parts import parameters, rotation, wrapped

    if kind.__name__ == "J":
        return {"rotation": rotation(value)}
    if _is_simple(kind):
        return parameters(value)
    known = {"rotation": rotation(value), "dist": wrapped(value)} | parameters(value)
    return {name: known[name] for name in inspect.signature(kind).parameters if name in known}


def _is_simple(kind: type) -> bool:
    """Whether this is a plain family, which is its formulas and its parameters and no more."""
    return any(base.__name__ == "SimpleDistribution" for base in kind.__mro__[1:])


def _classes() -> dict[str, Any]:
    """chaospy's own distribution classes, by name: all that a saved recipe may call."""
    import chaospy

    found, waiting = {}, [chaospy.Distribution]
    for kind in waiting:
        if kind.__module__.startswith("chaospy."):
            found[kind.__name__] = kind
            waiting += kind.__subclasses__()
    return found


def _build(recipe: list[Record]) -> Any:
    classes = _classes()
    built: list[Any] = []

    def argument(value: Any) -> Any:
        return built[value["step"]] if isinstance(value, dict) else value

    for step in recipe:
        options = {key: argument(value) for key, value in step["options"].items()}
        kind: Any = classes[step["class"]]
        if _is_simple(kind):  # its constructor's arguments need not be its parameters
            built.append(kind.__new__(kind))
            classes["SimpleDistribution"].__init__(built[-1], options)
        else:
            built.append(kind(*map(argument, step["parts"]), **options))
    return built[-1]

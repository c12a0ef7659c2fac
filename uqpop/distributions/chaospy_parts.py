"""What a chaospy distribution was built from. Importing this module imports chaospy."""

from ast import literal_eval
from contextlib import suppress
from copy import copy
from typing import Any

import chaospy
import numpy as np

from uqpop.arrays import FloatArray


def parameters(distribution: Any) -> dict[str, Any]:
    """Its parameters as they were given. Subclasses override the method to evaluate them."""
    given = chaospy.Distribution.get_parameters(distribution, None, {})
    return {name: value for name, value in given.items() if name not in ("idx", "cache")}


def members(joint: Any) -> list[Any]:
    """The distributions that a `chaospy.J` joins."""
    places = []
    for index in range(len(joint)):
        with suppress(KeyError):  # chaospy miscounts after a member of several dimensions
            places.append(joint.get_parameters(index, {}))
    return [place["dist"] for place in places if place["idx"] == 0]


def wrapped(distribution: Any) -> Any:
    """The distribution that this one shifts, scales or truncates, or None.

    Not every wrapper has a way to ask, so it is found by its type. What is built from it is
    always checked against the original's quantiles.
    """
    held = vars(distribution).values()
    return next((value for value in held if isinstance(value, chaospy.Distribution)), None)


def rotation(distribution: Any) -> list[int]:
    """The order in which it takes its components, as shown when it finds their bounds."""
    asked: list[int] = []

    def get_parameters(idx: int, cache: dict[Any, Any], assert_numerical: bool = True) -> Any:
        asked.append(idx)
        return distribution.get_parameters(idx, cache, assert_numerical)

    if len(distribution) > 1:
        stand_in = copy(distribution)
        stand_in.get_parameters = get_parameters
        with suppress(chaospy.StochasticallyDependentError), np.errstate(all="ignore"):
            _ = stand_in.lower
    return list(dict.fromkeys([*map(int, asked), *range(len(distribution))]))


def link_covariance(link: Any) -> FloatArray:
    """The matrix of a Nataf or t copula, which it gives only in its `repr`, to every digit."""
    return np.array(literal_eval(repr(link).removeprefix(type(link).__name__)), float)

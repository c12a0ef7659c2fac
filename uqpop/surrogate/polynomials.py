"""A response as a chaospy polynomial."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, require_known
from uqpop.surrogate.axes import MOST_DEGREE, Axis, Coordinates, value_axes
from uqpop.surrogate.expansion import Expansion
from uqpop.surrogate.response import ALL, Recipe, Response, column_scales, learn

REFIT_SAMPLES, CHECK_SAMPLES = 1024, 1024
# The polynomial may differ from the surrogate by the surrogate's own error, or by this much.
EXPORT_TOLERANCE = 1e-6


def to_chaospy(
    response: Response,
    inputs: Initial,
    error: float,
    centres: Mapping[str, float] | None,
    scales: Mapping[str, float] | None,
) -> Any:
    """One polynomial per column, in the variables q = (input − centre) / scale."""
    import chaospy

    centre, scale = _by_input(centres, "centre", inputs, 0), _by_input(scales, "scale", inputs, 1)
    scores = sobol_normal(REFIT_SAMPLES + CHECK_SAMPLES, len(inputs), generator(0))
    points, fresh = np.split(inputs.from_scores(scores), [REFIT_SAMPLES])
    expansion, truth = _in_values(response, inputs, points), response(fresh)
    allowed = max(error, EXPORT_TOLERANCE)

    def distance(values: FloatArray) -> float:
        return float(np.sqrt(np.mean(((values - truth) / column_scales(truth)) ** 2)))

    if not (gap := distance(expansion(fresh))) <= allowed:
        raise UqpopError(
            f"No polynomial in the inputs follows this surrogate: the best differs by {gap:.2g} of "
            f"the output's spread, and the surrogate's own error is {error:.2g}. Train it with "
            'transform="none".'
        )
    with np.errstate(all="ignore"):
        powers, coefficients = _monomials(expansion, centre, scale)
        q = (fresh - centre) / scale
        gap = distance(np.array([(q**power).prod(axis=1) for power in powers]).T @ coefficients)
    if not gap <= 2 * allowed:
        raise UqpopError(
            "Powers of these inputs cancel or overflow in floating point. Give centre= and "
            "scale= near each input's middle and spread."
        )
    names = tuple(f"q{column}" for column in range(len(inputs)))
    return chaospy.polynomial_from_attributes(powers, list(coefficients), names, retain_names=True)


def _by_input(
    given: Mapping[str, float] | None, argument: str, inputs: Initial, default: float
) -> FloatArray:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(v, Real) for v in given.values()):
        raise UqpopError(f"{argument} must map inputs to numbers, not {given!r:.80}.")
    require_known(given, inputs.names, "parameter")
    return np.array([given.get(name, default) for name in inputs.names], float)


def _in_values(response: Response, inputs: Initial, points: FloatArray) -> Expansion:
    """The response's own expansion if it is a polynomial in the inputs, or one fitted to it."""
    core = response.core
    direct = all(axis.kind == "value" for axis in core.coordinates.axes)
    if response.transform != "none" or not (isinstance(core, Expansion) and direct):
        axes = [axis for block in inputs.blocks for axis in value_axes(block.law)]
        recipe = Recipe("omp", "none", Coordinates(inputs, axes), MOST_DEGREE)
        response = learn(recipe, points, response(points))
    return response.expansion(ALL)


def _monomials(
    expansion: Expansion, centre: FloatArray, scale: FloatArray
) -> tuple[np.ndarray, FloatArray]:
    """The powers, shape (monomials, inputs), and their coefficients, one input at a time."""
    powers, coefficients = expansion.indices, expansion.coefficients
    for column, axis in enumerate(expansion.coordinates.axes):
        table = _power_table(axis, int(powers[:, column].max()), centre[column], scale[column])
        terms, lower = np.nonzero(table[powers[:, column]])
        parts = coefficients[terms] * table[powers[terms, column], lower][:, None]
        powers = powers[terms]
        powers[:, column] = lower
        powers, place = np.unique(powers, axis=0, return_inverse=True)
        coefficients = np.zeros((len(powers), parts.shape[1]))
        np.add.at(coefficients, place, parts)
    return powers, coefficients


def _power_table(axis: Axis, degree: int, centre: float, scale: float) -> FloatArray:
    """The coefficient of qʲ in p[k], at [k, j]."""
    table = np.zeros((degree + 1, degree + 1))
    table[0, 0] = 1.0
    shift, stretch = (centre - axis.centre) / axis.scale, scale / axis.scale
    for k in range(degree):
        row = (shift - axis.a[k]) * table[k] + stretch * np.roll(table[k], 1)
        table[k + 1] = (row - axis.b[k] * table[k - 1]) / axis.b[k + 1]
    return table

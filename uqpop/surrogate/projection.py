"""Spectral projection on Gauss nodes: a tensor rule, or Smolyak's combination of small ones."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from math import comb

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.models import Runs
from uqpop.surrogate.axes import MOST_DEGREE, Coordinates
from uqpop.surrogate.building import FRESH_POINTS, Builder, require_size
from uqpop.surrogate.cross_validation import GOOD_ENOUGH
from uqpop.surrogate.design import Design, Sampling, widened_sobol
from uqpop.surrogate.expansion import Expansion, basis_matrix, tabulate
from uqpop.surrogate.indices import graded
from uqpop.surrogate.local_error import LocalError, local_error_from
from uqpop.surrogate.response import Response, karhunen_loeve
from uqpop.surrogate.selection import Settings
from uqpop.surrogate.surrogate import Surrogate

# A projection uses every node, so its error is measured on this many further runs.
CHECK_RUNS = 24
MOST_PROJECTED_TERMS = 2000


def project(
    builder: Builder,
    run: Callable[[FloatArray], Runs],
    design: Design,
    most: int,
    is_good: Callable[[Surrogate], bool] | None,
) -> Surrogate:
    """The first projection that `is_good`, or else the highest order within `most` runs in all."""
    coordinates, inputs = builder.selector.first, builder.inputs
    if inputs.discrete.any():
        names = np.array(inputs.names)[inputs.discrete]
        raise UqpopError(f"Gauss nodes are not values of {quoted(names)}. Use another method.")
    highest = min(builder.settings.order, *(axis.degree - 1 for axis in coordinates.axes))
    orders = [p for p in range(1, highest + 1) if _fits(len(inputs), p, most - CHECK_RUNS)]
    if not orders:
        raise UqpopError(
            f"Projection needs an order of at least 1, and {_nodes(len(inputs), 1) + CHECK_RUNS} "
            f"runs here, {CHECK_RUNS} of them to measure its error. Allow more, or change method."
        )
    checks, sampling = design.first(CHECK_RUNS)
    seen: set[bytes] = set()
    for order in orders if is_good else orders[-1:]:
        indices, nodes, operator = _rule(coordinates, order)
        points = np.vstack([checks, coordinates.points(nodes)])
        seen |= {point.tobytes() for point in points}
        if len(seen) > most:
            break
        runs = run(points)
        require_size(len(points), runs.layout.width, builder.settings)
        if runs.errors:
            raise UqpopError(
                f"Projection needs every run, and {len(runs.errors)} failed. Use another method. "
                f"The first failure: {next(iter(runs.errors.values()))}"
            )
        responses = {
            name: _response(runs.values[CHECK_RUNS:, span], coordinates, indices, operator)
            for name, span in runs.layout.spans.items()
        }
        predicted = np.hstack([response(checks) for response in responses.values()])
        # The nodes follow no distribution, so they say nothing of the outputs' spread.
        weights = np.r_[sampling.weights, np.zeros(len(nodes))]
        weighted, rows = Sampling(weights, np.zeros(len(weights), bool)), np.arange(CHECK_RUNS)
        parts = runs, weighted, responses, rows, predicted, builder.domain(runs)
        surrogate = builder.finish(*parts)
        if is_good and is_good(surrogate):
            break
    return builder.finish(*parts, local=_local_errors(builder, surrogate, runs))


def _response(
    values: FloatArray, coordinates: Coordinates, indices: IntArray, operator: FloatArray
) -> Response:
    offset, amplitudes, modes = karhunen_loeve(values)
    core = Expansion(coordinates, indices, operator @ amplitudes)
    return Response("projection", "none", core, offset, modes)


def _local_errors(builder: Builder, projection: Surrogate, runs: Runs) -> dict[str, LocalError]:
    """No node can be held out, so the error is judged by a default fit to the same runs.

    It is the distance from that fit, together with that fit's own error.
    """
    if not (rough := [name for name, error in projection.error.items() if error > GOOD_ENOUGH]):
        return {}
    count, settings = len(runs.points), Settings("auto", "auto", MOST_DEGREE)
    even = Sampling(np.ones(count), np.zeros(count, bool))
    other = Builder(builder.model, settings, None, builder.seed).build(runs, even)
    points = widened_sobol(builder.inputs, 2 * FRESH_POINTS, builder.seed)[0]
    local = {}
    for name in rough:
        response, columns = projection.responses[name], runs.layout.locate([name])
        doubt = other.error_sd(columns) * other.error_scale(points, columns)
        misses = np.hypot(response(points) - other.responses[name](points), doubt)
        local[name] = local_error_from(response, points, misses, count)
    return local


def _sparse_nodes(inputs: int, order: int) -> int:
    """The nodes in Smolyak's rules, before those they share are merged."""
    return sum(comb(k + 2 * inputs - 1, k) for k in range(max(0, order - inputs + 1), order + 1))


def _nodes(inputs: int, order: int) -> int:
    return min((order + 1) ** inputs, _sparse_nodes(inputs, order))


def _fits(inputs: int, order: int, most: int) -> bool:
    return _nodes(inputs, order) <= most and comb(order + inputs, order) <= MOST_PROJECTED_TERMS


def _rule(coordinates: Coordinates, order: int) -> tuple[IntArray, FloatArray, FloatArray]:
    """The terms up to total `order`, the nodes in t, and the matrix from values to coefficients.

    Each small rule projects only onto the terms that it integrates exactly, so there is no
    internal aliasing (Constantine, Eldred and Phipps, 2012).
    """
    axes, inputs = coordinates.axes, len(coordinates.axes)
    indices, grades = graded((order,) * inputs, order, MOST_PROJECTED_TERMS)
    rules = [(np.full(inputs, order), 1)]
    if _sparse_nodes(inputs, order) < (order + 1) ** inputs:
        rules = [
            (level, (-1) ** below * comb(inputs - 1, below))
            for level, below in zip(indices, (order - grades).tolist(), strict=True)
            if below < inputs
        ]
    nodes, blocks = [], []
    for level, sign in rules:
        abscissas, weights = zip(
            *(axis.gauss(n + 1) for axis, n in zip(axes, level, strict=True)), strict=True
        )
        nodes.append(np.array(list(product(*abscissas))))
        matrix = basis_matrix(tabulate(coordinates, nodes[-1], [order] * inputs), indices)
        exact = np.all(indices <= level, axis=1)
        blocks.append(sign * exact[:, None] * matrix * reduce(np.kron, weights))
    merged, place = np.unique(np.vstack(nodes).round(14) + 0.0, axis=0, return_inverse=True)
    operator = np.zeros((len(merged), len(indices)))
    np.add.at(operator, place, np.hstack(blocks).T)
    return indices, merged, operator.T

"""Spectral projection on Gauss nodes: a tensor rule, or Smolyak's combination of small ones."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product
from math import comb

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.models import Runs
from uqpop.surrogate.axes import Coordinates
from uqpop.surrogate.building import Builder, require_size
from uqpop.surrogate.design import Design, Sampling
from uqpop.surrogate.expansion import Expansion, basis_matrix, tabulate
from uqpop.surrogate.indices import graded
from uqpop.surrogate.response import Response, karhunen_loeve
from uqpop.surrogate.surrogate import Surrogate

# A projection uses every node, so its error is measured on this many further runs.
CHECK_RUNS = 24
MOST_PROJECTED_TERMS = 2000


def projections(
    builder: Builder,
    run: Callable[[FloatArray], Runs],
    design: Design,
    most: int,
    adaptive: bool,
) -> Iterator[Surrogate]:
    """Projections of rising order within `most` runs in all; or the highest order at once."""
    coordinates, inputs = builder.selector.first, builder.inputs
    if inputs.discrete.any():
        names = np.array(inputs.names)[inputs.discrete]
        raise UqpopError(f"Gauss nodes are not values of {quoted(names)}. Use another method.")
    highest = min(builder.settings.order, *(axis.degree for axis in coordinates.axes))
    orders = [p for p in range(1, highest + 1) if _fits(len(inputs), p, most - CHECK_RUNS)]
    if not orders:
        raise UqpopError(
            f"Projection needs an order of at least 1, and {_nodes(len(inputs), 1) + CHECK_RUNS} "
            f"runs here, {CHECK_RUNS} of them to measure its error. Allow more, or change method."
        )
    checks, sampling = design.first(CHECK_RUNS)
    seen: set[bytes] = set()
    for order in orders if adaptive else orders[-1:]:
        indices, nodes, operator = _rule(coordinates, order)
        points = np.vstack([checks, coordinates.points(nodes)])
        seen |= {point.tobytes() for point in points}
        if len(seen) > most:
            return
        runs = run(points)
        require_size(len(points), runs.layout.width, builder.settings)
        if runs.errors:
            raise UqpopError(
                f"Projection needs every run, and {len(runs.errors)} failed. Use another method. "
                f"The first failure: {next(iter(runs.errors.values()))}"
            )
        yield _project(builder, runs, sampling, coordinates, indices, operator)


def _project(
    builder: Builder,
    runs: Runs,
    sampling: Sampling,
    coordinates: Coordinates,
    indices: IntArray,
    operator: FloatArray,
) -> Surrogate:
    responses, checked = {}, runs.points[:CHECK_RUNS]
    for name, span in runs.layout.spans.items():
        offset, amplitudes, modes = karhunen_loeve(runs.values[CHECK_RUNS:, span])
        core = Expansion(coordinates, indices, operator @ amplitudes)
        responses[name] = Response("projection", "none", core, offset, modes)
    predicted = np.hstack([response(checked) for response in responses.values()])
    # The nodes follow no distribution, so they say nothing of the outputs' spread.
    weights = np.r_[sampling.weights, np.zeros(len(runs.points) - CHECK_RUNS)]
    sampling = Sampling(weights, np.zeros(len(weights), bool))
    rows = np.arange(CHECK_RUNS)
    return builder.finish(runs, sampling, responses, rows, predicted, builder.domain(runs))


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
        exact = (indices <= level).all(axis=1)
        blocks.append(sign * exact[:, None] * matrix * reduce(np.kron, weights))
    merged, place = np.unique(np.vstack(nodes).round(14) + 0.0, axis=0, return_inverse=True)
    operator = np.zeros((len(merged), len(indices)))
    np.add.at(operator, place, np.hstack(blocks).T)
    return indices, merged, operator.T

"""Fit an expansion to scattered runs, growing its basis where the runs show a need."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, IntArray, generator, upper_triangle
from uqpop.surrogate import solvers
from uqpop.surrogate.axes import Coordinates
from uqpop.surrogate.expansion import Basis, Expansion, basis_matrix, basis_slopes, tabulate
from uqpop.surrogate.indices import graded, grown
from uqpop.surrogate.ridge import fit_ridge

SPARSE_SOLVERS: dict[str, Callable[..., solvers.Solution]] = {
    "omp": solvers.matching_pursuit,
    "lars": solvers.least_angle,
    "bcs": solvers.compressive_sensing,
}
# Terms are chosen on at most this many runs, and then fitted to all of them.
MOST_RUNS_SEARCHED = 2048
# Candidate terms in one round: enough for every pair of 50 inputs.
MOST_CANDIDATES = 1400
MOST_ROUNDS, LATER_ROUNDS = 8, 2
# A round that lowers the log of the squared error by less than this has found nothing new.
LEAST_PROGRESS = 0.1
# The best of m useless terms lowers runs × log(squared residual) by up to 2 log m.
COST_PER_LOG_RANK = 1.5


class Search(NamedTuple):
    """The terms that a sparse solver kept, and its solution."""

    indices: IntArray
    solution: solvers.Solution


def fit_expansion(
    method: str,
    coordinates: Coordinates,
    points: FloatArray,
    targets: FloatArray,
    order: int,
    searches: list[Search],
    gradients: FloatArray | None = None,
) -> Expansion:
    """The expansion of `targets`, shape (runs, modes), up to total degree `order`.

    `searches` starts empty, and keeps the work that the sparse methods share on the same data.
    `gradients`, shape (runs, modes, inputs), are further equations wherever they are not NaN.
    """
    t = coordinates(points)
    rows = np.sort(
        generator(0).permutation(len(t))[: None if method == "ridge" else MOST_RUNS_SEARCHED]
    )
    # An input seen at m values determines no polynomial of degree m; with slopes, of degree 2m.
    levels = 1 + np.count_nonzero(np.diff(np.sort(t[rows], axis=0), axis=0), axis=0)
    if gradients is not None:
        levels *= 1 + np.isfinite(gradients).all(axis=(0, 1))
    degrees = tuple(
        int(min(axis.degree, order, count - 1))
        for axis, count in zip(coordinates.axes, levels, strict=True)
    )
    basis: Basis = partial(basis_matrix, tabulate(coordinates, t[rows], degrees))
    wanted = targets[rows]
    if gradients is not None and len(t) < MOST_RUNS_SEARCHED:
        basis, wanted = _with_slopes(coordinates, points, targets, gradients, degrees)
    if method == "least_squares":
        indices, coefficients = _total_order(basis, wanted, degrees, order)
    elif method == "ridge":
        indices, coefficients = fit_ridge(basis, wanted, degrees, order)
    else:
        indices, solution = _sparse(method, basis, wanted, degrees, order, searches)
        coefficients = solution.coefficients
    if len(rows) < len(t):
        coefficients = _refit(coordinates, indices, t, targets)
    return Expansion(coordinates, indices, coefficients)


def _with_slopes(
    coordinates: Coordinates,
    points: FloatArray,
    targets: FloatArray,
    gradients: FloatArray,
    degrees: tuple[int, ...],
) -> tuple[Basis, FloatArray]:
    """The equations for the values, then for as many known derivatives as there is room for."""
    t, inputs = coordinates(points), points.shape[1]
    # ∂t/∂x by [run, t, x]. Each equation is scaled to a slope along a unit step in t.
    jacobian = coordinates.chain(points, np.tile(np.eye(inputs), (len(t), 1, 1)))
    norms = np.linalg.norm(jacobian, axis=1)
    known = np.argwhere(np.isfinite(gradients).all(axis=1) & (norms > 0) & np.isfinite(norms))
    runs, columns = known[: MOST_RUNS_SEARCHED - len(t)].T
    slopes = gradients[runs, :, columns] / norms[runs, columns, None]
    # Steep slopes are scaled down to the size of the values, or they would drown them.
    steepest = np.sqrt(np.bincount(columns, (slopes**2).sum(axis=1), 1).max() / len(t))
    weight = 1 / max(1.0, steepest)
    steps = weight * jacobian[runs, :, columns] / norms[runs, columns, None]
    tables = tabulate(coordinates, t, degrees)

    def basis(indices: IntArray) -> FloatArray:
        rows = np.zeros((len(indices), len(runs)))
        for column in np.flatnonzero(indices.any(axis=0)).tolist():
            used = np.flatnonzero(steps[:, column])
            derivatives = basis_slopes(coordinates, t, tables, indices, column)
            rows[:, used] += derivatives[:, runs[used]] * steps[used, column]
        return np.hstack([basis_matrix(tables, indices), rows])

    return basis, np.vstack([targets, weight * slopes])


def _total_order(
    basis: Basis, targets: FloatArray, degrees: tuple[int, ...], order: int
) -> tuple[IntArray, FloatArray]:
    """Every term up to the total order with the least leave-one-out error."""
    most = min(solvers.MOST_TERMS, int(solvers.MOST_TERMS_PER_RUN * len(targets)))
    indices, grades = graded(degrees, order, most)
    ends = np.r_[np.diff(grades) > 0, True]
    solution = solvers.least_squares(basis(indices), targets, ends)
    return indices[solution.terms], solution.coefficients


def _sparse(
    method: str,
    basis: Basis,
    targets: FloatArray,
    degrees: tuple[int, ...],
    order: int,
    searches: list[Search],
) -> Search:
    """Solve, grow the candidates around the terms that were kept, and solve again.

    Matching pursuit is the quickest solver, so it finds the neighbourhood for the others.
    """
    inputs = len(degrees)
    most = min(MOST_CANDIDATES, max(4 * len(targets), inputs * (inputs + 6) // 2, 60))
    start, grades = graded(degrees, order, most, 1)

    def search(name: str, last: Search | None, rounds: int) -> Search:
        found: list[Search] = []
        misses = 0
        while len(found) < rounds and misses < 2 and not (last and last.solution.exact):
            pool, ranks = start, np.searchsorted(grades, grades, side="right")
            if last is not None:
                sizes = np.linalg.norm(last.solution.coefficients, axis=1)
                pool = grown(last.indices, sizes, start, degrees, order, most)
                ranks = np.arange(1, len(pool) + 1)
            costs = COST_PER_LOG_RANK * np.log(ranks)
            solution = SPARSE_SOLVERS[name](basis(pool), targets, costs)
            least = min((earlier.solution.score for earlier in found), default=np.inf)
            misses = 0 if solution.score < least - LEAST_PROGRESS else misses + 1
            found.append(last := Search(pool[solution.terms], solution))
        assert last is not None
        return last if last.solution.exact else min(found, key=lambda each: each.solution.score)

    if not searches:
        searches.append(search("omp", None, MOST_ROUNDS))
    return searches[0] if method == "omp" else search(method, searches[0], LATER_ROUNDS)


def _refit(
    coordinates: Coordinates, indices: IntArray, t: FloatArray, targets: FloatArray
) -> FloatArray:
    """Least squares on all the runs, by QR in blocks so that memory stays bounded."""
    terms, block = len(indices), 4096
    triangle = np.empty((0, terms + targets.shape[1]))
    for start in range(0, len(t), block):
        tables = tabulate(coordinates, t[start : start + block], indices.max(axis=0).tolist())
        rows = np.hstack([basis_matrix(tables, indices).T, targets[start : start + block]])
        triangle = upper_triangle(np.vstack([triangle, rows]))
    return linalg.lstsq(triangle[:terms, :terms], triangle[:terms, terms:])[0]

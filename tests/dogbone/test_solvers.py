"""The reduced basis against SciPy's sparse solver and the full equations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import spsolve

import uqpop as uq
from uqpop.dogbone import solvers
from uqpop.dogbone.elasticity import Factorisation, assemble
from uqpop.dogbone.solvers import DirectSolver, KrylovBasis, ReducedSolver

pytestmark = pytest.mark.usefixtures("finite_elements")


def ratios(nu):
    return 2 * np.asarray(nu) / (1 - 2 * np.asarray(nu))


@pytest.fixture(scope="module")
def system():
    return assemble(uq.dogbone.mesh(3), 1e5)


@pytest.fixture
def factorised(monkeypatch):
    """The ratio of each factorisation made."""
    made = []

    def counting(system, ratio):
        made.append(ratio)
        return Factorisation(system, ratio)

    monkeypatch.setattr(solvers, "Factorisation", counting)
    return made


def assert_solved(solver, samples):
    seen = []
    for batch in solver.solve(samples):
        seen += list(batch.rows)
        for row, solution in zip(batch.rows, batch.coefficients @ batch.vectors, strict=True):
            matrix = solver.system.shear + samples[row] * solver.system.dilatation
            exact = spsolve(matrix, solver.system.load)
            assert np.abs(solution - exact).max() < 1e-7 * np.abs(exact).max()
    assert sorted(seen) == list(range(len(samples)))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(-0.9999, 0.4999), min_size=1, max_size=5))
def test_the_reduced_basis_solves_any_physical_materials(system, nu):
    assert_solved(ReducedSolver(system), ratios(nu))


def test_the_direct_solver_factorises_for_every_sample(system, factorised):
    assert_solved(DirectSolver(system), ratios([0.3, -0.2, 0.3]))
    assert len(factorised) == 3


def test_the_reported_residual_is_that_of_the_full_equations(system):
    basis, samples = KrylovBasis(system, 1.5), ratios([0.25, 0.35, 0.1])
    for _ in range(10):
        coefficients, reported = basis.solve(samples)
        true = list(map(system.residual, samples, coefficients @ basis.vectors))
        assert reported == pytest.approx(true, rel=1e-3, abs=1e-12)
        basis.grow()
    assert reported[:2].max() < 1e-9


def test_one_factorisation_and_a_dozen_vectors_serve_40000_steels(system, factorised):
    batches = list(ReducedSolver(system).solve(ratios(np.linspace(0.35, 0.25, 40_000))))
    assert len(factorised) == 1
    assert len(batches[-1].vectors) <= 12
    assert sum(len(batch.rows) for batch in batches) == 40_000
    assert max(batch.residuals.max() for batch in batches) <= 1e-10


def test_a_later_sample_outside_the_basis_grows_it(system, factorised):
    solver = ReducedSolver(system)
    assert_solved(solver, ratios([0.3]))
    assert_solved(solver, ratios([0.0, 0.42]))
    assert len(factorised) == 1


def test_samples_beyond_the_largest_basis_get_a_new_factorisation(system, factorised, monkeypatch):
    monkeypatch.setattr(solvers, "MOST_VECTORS", 6)
    assert_solved(ReducedSolver(system), ratios([0.49, 0.3, 0.301, -0.9, 0.302]))
    assert len(factorised) == 3


def test_a_residual_that_cannot_be_met_is_refused(system, monkeypatch):
    monkeypatch.setattr(solvers, "TOLERANCE", 0.0)
    monkeypatch.setattr(solvers, "ROUNDING_MARGIN", 0.0)
    with pytest.raises(uq.UqpopError, match="fails its residual check"):
        list(ReducedSolver(system).solve(ratios([0.3])))


@pytest.mark.parametrize("solver", [DirectSolver, ReducedSolver])
def test_a_solution_lost_to_rounding_is_refused(system, solver):
    with pytest.raises(uq.UqpopError, match="nu"):
        list(solver(system).solve(ratios([0.5 - 1e-14])))

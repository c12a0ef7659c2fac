"""Solving (K_μ + t K_λ) μu = f at many Lamé ratios t: directly, or on a reduced basis."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.dogbone.elasticity import Factorisation, System
from uqpop.errors import UqpopError

# Every reduced solution leaves at most this relative residual in the full equations.
TOLERANCE = 1e-10
# Near ν = 0.5 rounding alone exceeds that; then we ask for this multiple of a direct solve's.
ROUNDING_MARGIN = 10.0
# A direct solve that leaves more than this has lost too many digits to be an answer.
WORST_RESIDUAL = 1e-6
# Past this many vectors, growing a basis costs more than factorising at another ratio.
MOST_VECTORS = 40
# Samples solved at once: bounds the memory, and keeps the arrays in cache.
BATCH = 4096


@dataclass(frozen=True)
class Solutions:
    """The scaled displacements of the samples `rows` are `coefficients @ vectors`."""

    rows: IntArray
    coefficients: FloatArray  # (rows, vectors)
    vectors: FloatArray  # (vectors, unknowns)
    residuals: FloatArray  # relative to the load, (rows,)


def _factorise(system: System, ratio: float) -> tuple[Factorisation, FloatArray, float]:
    """The factor at `ratio`, the solution there, and its residual."""
    factor = Factorisation(system, ratio)
    solution = factor.solve(system.load)
    residual = system.residual(ratio, solution)
    if not residual <= WORST_RESIDUAL:
        raise UqpopError(
            f"At nu = {ratio / (2 + 2 * ratio):.15g} rounding swamps the solution (relative "
            f"residual {residual:.1g}). Keep nu further from 0.5."
        )
    return factor, solution, residual


class DirectSolver:
    """One factorisation for every sample."""

    def __init__(self, system: System) -> None:
        self.system = system

    def solve(self, ratios: FloatArray) -> Iterator[Solutions]:
        """The solutions at these Lamé ratios, one at a time."""
        for row, ratio in enumerate(ratios):
            solution, residual = _factorise(self.system, ratio)[1:]
            yield Solutions(np.array([row]), np.ones((1, 1)), solution[None], np.array([residual]))


class KrylovBasis:
    """Galerkin solutions on the Krylov space of K₀⁻¹K_λ and K₀⁻¹f, where K₀ = K_μ + t₀ K_λ.

    The vectors V are orthonormal under K₀, so the reduced matrix is I + (t − t₀) VᵀK_λV, and one
    eigendecomposition solves it for every t. The residual f − K₀Vc − (t − t₀) K_λVc combines a few
    fixed columns. With those columns as QR, its norm is that of R times the combination: exact to
    rounding, where a Gram matrix would lose half the digits.
    """

    def __init__(self, system: System, centre: float) -> None:
        self._system, self._centre = system, centre
        self._factor, solution, residual = _factorise(system, centre)
        self._rounding = residual / (1 + abs(centre))
        self.vectors = np.empty((0, len(solution)))
        # Rows are f, then K₀v and K_λv for each vector v. Pages cost nothing until written.
        self._forces = np.empty((1 + 2 * MOST_VECTORS, len(solution)))
        self._orthonormal = np.empty_like(self._forces)
        self._triangle = np.zeros((len(self._forces), len(self._forces)))
        self._set_force(0, system.load)
        self._append(solution)

    def solve(self, ratios: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The coefficients, shape (samples, vectors), and relative residuals, shape (samples,)."""
        shifts = (ratios - self._centre)[:, None]
        eigenvalues, modes, load = self._spectrum
        coefficients = (load / (1 + shifts * eigenvalues)) @ modes.T
        used = 1 + 2 * len(self.vectors)
        combination = np.ones((len(ratios), used))
        combination[:, 1::2] = -coefficients
        combination[:, 2::2] = -shifts * coefficients
        norms = np.linalg.norm(combination @ self._triangle[:used, :used].T, axis=1)
        return coefficients, norms / self._triangle[0, 0]

    def tolerance(self, ratios: FloatArray) -> FloatArray:
        """The residual allowed at each ratio. Rounding grows with the matrix, so with |t|."""
        rounding = np.minimum(self._rounding * (1 + np.abs(ratios)), WORST_RESIDUAL)
        return np.maximum(TOLERANCE, ROUNDING_MARGIN * rounding)

    def grow(self) -> None:
        """Add the next Krylov vector."""
        count = len(self.vectors)
        vector = self._factor.solve(self._forces[2 * count])
        for _ in range(2):  # a second pass restores the orthogonality that rounding takes
            vector -= (self._forces[1 : 2 * count : 2] @ vector) @ self.vectors
        self._append(vector)

    def _append(self, vector: FloatArray) -> None:
        dilating = self._system.dilatation @ vector
        central = self._system.shear @ vector + self._centre * dilating
        length = np.sqrt(vector @ central)
        last = 2 * len(self.vectors) + 2
        self._set_force(last - 1, central / length)
        self._set_force(last, dilating / length)
        vectors = np.vstack([self.vectors, vector / length])
        eigenvalues, modes = np.linalg.eigh(self._forces[2 : last + 1 : 2] @ vectors.T)
        load = (vectors @ self._system.load) @ modes
        # Set together, so that an interrupt leaves the smaller basis whole.
        self.vectors, self._spectrum = vectors, (eigenvalues, modes, load)

    def _set_force(self, index: int, force: FloatArray) -> None:
        """Store `force`, and extend the QR factors by Gram-Schmidt."""
        self._forces[index] = force
        earlier, rest = self._orthonormal[:index], force.copy()
        self._triangle[:, index] = 0
        # The forces are dependent by construction: one pass leaves mere rounding, and two more
        # make that orthogonal.
        for _ in range(3):
            parts = earlier @ rest
            rest -= parts @ earlier
            self._triangle[:index, index] += parts
        self._triangle[index, index] = length = np.linalg.norm(rest)
        self._orthonormal[index] = rest / length if length else 0.0


class ReducedSolver:
    """One factorisation for all samples, and a basis that grows until every residual passes."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._basis: KrylovBasis | None = None

    def solve(self, ratios: FloatArray) -> Iterator[Solutions]:
        """The solutions at these Lamé ratios, in batches of neighbours."""
        waiting = np.argsort(ratios)
        while len(waiting):
            fresh = self._basis is None
            if self._basis is None:
                # Centred on a sample, a new basis should solve at least that one.
                self._basis = KrylovBasis(self.system, ratios[waiting[len(waiting) // 2]])
            solved = np.zeros(len(ratios), bool)
            for start in range(0, len(waiting), BATCH):
                solutions = _passing(self._basis, waiting[start : start + BATCH], ratios)
                solved[solutions.rows] = True
                if len(solutions.rows):
                    yield solutions
            waiting = waiting[~solved[waiting]]
            if len(waiting):
                self._basis = None  # frees this factor before the next one is made
            if fresh and not solved.any():
                raise UqpopError('The reduced basis fails its residual check. Use solver="direct".')


def _passing(basis: KrylovBasis, rows: IntArray, ratios: FloatArray) -> Solutions:
    """Those of `rows` that `basis` solves to its tolerance, once grown as far as they need."""
    while True:
        coefficients, residuals = basis.solve(ratios[rows])
        passed = residuals <= basis.tolerance(ratios[rows])
        if passed.all() or len(basis.vectors) == MOST_VECTORS:
            return Solutions(rows[passed], coefficients[passed], basis.vectors, residuals[passed])
        basis.grow()

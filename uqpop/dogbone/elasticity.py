"""Linear elasticity on trilinear hexahedra: assembly by dolfinx, and factorisation by MUMPS.

The stiffness is μ (K_μ + t K_λ) with t = λ/μ = 2ν/(1 − 2ν). So two assemblies serve every material,
and the *scaled displacement* μu depends on the Lamé ratio t alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from uqpop.arrays import FloatArray, IntArray
from uqpop.dogbone.meshing import Mesh
from uqpop.dogbone.toolchain import start_solver
from uqpop.errors import UqpopError

# Gauss quadrature of this degree has 2 × 2 × 2 points.
QUADRATURE_DEGREE = 3
# Seconds to wait for another process that is compiling the same form into dolfinx's cache.
COMPILE_TIMEOUT = 120


@dataclass(frozen=True)
class System:
    """(K_μ + t K_λ) μu = f. Clamped unknowns have rows of the identity, and no load."""

    shear: sparse.csr_array  # K_μ
    dilatation: sparse.csr_array  # K_λ
    load: FloatArray  # f, in N
    unknowns: IntArray  # the position of each node's components in a solution, (nodes, 3)

    def residual(self, ratio: float, solution: FloatArray) -> float:
        """‖f − (K_μ + t K_λ) solution‖ / ‖f‖ at the Lamé ratio t."""
        force = self.shear @ solution + ratio * (self.dilatation @ solution)
        return float(np.linalg.norm(self.load - force) / np.linalg.norm(self.load))


def assemble(mesh: Mesh, force: float) -> System:
    """The system for `force` newtons along +y, spread evenly over the loaded faces."""
    start_solver()
    import ufl
    from dolfinx import fem

    domain = _domain(mesh)
    space = fem.functionspace(domain, ("Lagrange", 1, (3,)))
    block = np.empty(len(mesh.points), np.int32)
    block[domain.geometry.input_global_indices[domain.geometry.dofmaps[0]]] = space.dofmap.list
    clamp = fem.dirichletbc(np.zeros(3), np.unique(block[mesh.clamped]), space)

    def matrix(integral: Any, diagonal: float) -> sparse.csr_array:
        assembled = fem.assemble_matrix(_compiled(integral), bcs=[clamp], diag=diagonal)
        return sparse.csr_array(assembled.to_scipy())

    u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
    dx = ufl.dx(degree=QUADRATURE_DEGREE)
    ds = ufl.ds(1, domain=domain, subdomain_data=_tag(domain, mesh.loaded))
    shear = matrix(2 * ufl.inner(ufl.sym(ufl.grad(u)), ufl.sym(ufl.grad(v))) * dx, diagonal=1.0)
    dilatation = matrix(ufl.div(u) * ufl.div(v) * dx, diagonal=0.0)
    areas = fem.assemble_vector(_compiled(v[1] * ds(degree=QUADRATURE_DEGREE))).array
    unknowns = 3 * block[:, None].astype(np.intp) + np.arange(3)
    return System(shear, dilatation, force * areas / areas.sum(), unknowns)


def _compiled(integral: Any) -> Any:
    from dolfinx import fem

    try:
        return fem.form(integral, jit_options={"timeout": COMPILE_TIMEOUT})
    except Exception as error:  # cffi, setuptools and dolfinx each raise kinds of their own
        raise UqpopError(
            f"dolfinx cannot compile the equations ({error}). Activate its conda environment, "
            "which has the C compiler."
        ) from error


def _domain(mesh: Mesh) -> Any:
    import basix.ufl
    import dolfinx.mesh
    from mpi4py import MPI

    element: Any = basix.ufl.element("Lagrange", "hexahedron", 1, shape=(3,))
    return dolfinx.mesh.create_mesh(MPI.COMM_SELF, mesh.cells, element, mesh.points)


def _tag(domain: Any, faces: IntArray) -> Any:
    """These faces of the boundary, marked with 1."""
    import dolfinx.mesh

    domain.topology.create_connectivity(2, 3)
    boundary = dolfinx.mesh.exterior_facet_indices(domain.topology)
    corners = dolfinx.mesh.entities_to_geometry(domain, 2, boundary)
    wanted = set(map(frozenset, faces.tolist()))
    nodes = domain.geometry.input_global_indices[corners].tolist()
    chosen = boundary[[frozenset(face) in wanted for face in nodes]]
    return dolfinx.mesh.meshtags(domain, 2, chosen, 1)


class Factorisation:
    """The sparse Cholesky factor of K_μ + t K_λ at one Lamé ratio t."""

    def __init__(self, system: System, ratio: float) -> None:
        from petsc4py import PETSc

        upper = sparse.triu(system.shear + ratio * system.dilatation, format="csr")
        csr = (upper.indptr.astype(PETSc.IntType), upper.indices.astype(PETSc.IntType), upper.data)
        matrix: Any = PETSc.Mat().createSBAIJ(upper.shape, 1, csr=csr, comm=PETSc.COMM_SELF)
        del upper, csr
        matrix.setOption(PETSc.Mat.Option.SPD, True)
        self._right, self._left = matrix.createVecs()
        self._cholesky = PETSc.PC().create(PETSc.COMM_SELF)
        self._cholesky.setOperators(matrix)
        self._cholesky.setType("cholesky")
        self._cholesky.setFactorSolverType("mumps")
        self._cholesky.setUp()
        if self._cholesky.getFailedReason():
            code = self._cholesky.getFactorMatrix().getMumpsInfog(1)
            raise UqpopError(
                f"The stiffness matrix cannot be factorised (MUMPS error {code}). Lower the "
                "resolution if memory is short, or move nu away from its limits."
            )

    def solve(self, load: FloatArray) -> FloatArray:
        """The scaled displacement under `load`; both have shape (unknowns,)."""
        self._right.array[:] = load
        self._cholesky.apply(self._right, self._left)
        return np.array(self._left.array)

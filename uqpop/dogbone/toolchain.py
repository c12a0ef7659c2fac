"""Finding the finite-element libraries, and loading them without side effects."""

import ctypes
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec

from uqpop.errors import UqpopError, quoted

# In the order that dolfinx expects them to start.
SOLVER_MODULES = ("mpi4py.MPI", "petsc4py.PETSc", "dolfinx")
# dolfinx changes its interface with each minor release.
DOLFINX = "0.11"
REMEDY = (
    f'Run "conda install -c conda-forge fenics-dolfinx={DOLFINX} python-gmsh", '
    "or use uqpop.dogbone.surrogate()."
)
# More than any system's `struct sigaction` takes; its contents are only copied.
SIGACTION_BYTES = 512


def require_finite_elements() -> None:
    """Refuse unless gmsh and the supported dolfinx are installed. Neither is imported."""
    if sys.platform == "win32":
        raise UqpopError(
            "Finite elements need PETSc, which has no build for Windows. Run uqpop under WSL, or "
            "use uqpop.dogbone.surrogate()."
        )
    if missing := [name for name in ("dolfinx", "gmsh") if find_spec(name) is None]:
        raise UqpopError(f"Finite elements need {quoted(missing)}. {REMEDY}")
    with suppress(metadata.PackageNotFoundError):  # a build from source is checked as it starts
        _require_supported(metadata.version("fenics-dolfinx"))


def _require_supported(version: str) -> None:
    if version.split(".")[:2] != DOLFINX.split("."):
        raise UqpopError(f"Finite elements need dolfinx {DOLFINX}, not {version}. {REMEDY}")


@cache
def start_solver() -> None:
    """Import dolfinx, MPI and PETSc, leaving the program's signal handlers as they were."""
    try:
        with _handlers_kept():
            for name in SOLVER_MODULES:
                import_module(name)
    except ImportError as error:
        raise UqpopError(f"Finite elements cannot start ({error}). {REMEDY}") from error
    _require_supported(import_module("dolfinx").__version__)


@contextmanager
def _handlers_kept() -> Iterator[None]:
    # MPI and PETSc take over hang-up, quit, broken pipe and more, from C. Python's `signal` cannot
    # see handlers set there, and works in the main thread only.
    sigaction = ctypes.CDLL(None).sigaction
    saved = {}
    for number in signal.valid_signals():
        saved[number] = ctypes.create_string_buffer(SIGACTION_BYTES)
        sigaction(number, None, saved[number])
    try:
        yield
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)

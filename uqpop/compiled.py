"""The one way in which uqpop compiles a loop. Importing this module imports numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit(**options)`, with the machine code cached wherever numba can write.

    numba tries `NUMBA_CACHE_DIR`, the package's folder and the user's cache folder. If all are
    read-only, as in many containers, each process compiles the function for itself.
    """

    def decorate(function: Function) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # numba's "no locator available"
            return numba.njit(**options)(function)

    return decorate

"""The files that come with the package: the geometry and the trained surrogate."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uqpop.surrogate import Surrogate

# A wheel carries `meshes` and `surrogates` in this folder; a checkout keeps them at its root.
_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "meshes").is_dir() else _HERE.parents[1]

GEOMETRY = _ROOT / "meshes" / "dogbone.geo"
SURROGATE = _ROOT / "surrogates" / "dogbone.npz"


def surrogate() -> "Surrogate":
    """The surrogate of `model()` at full resolution. It needs neither dolfinx nor gmsh.

    Returns
    -------
    Surrogate
        Of "axial" and "lateral" (m), for `E` and `nu` within `INITIAL`.

    Examples
    --------
    >>> print(round(uq.dogbone.surrogate()(E=195e9, nu=0.3)["axial"], 5))
    0.00028
    """
    from uqpop.files import read_archive
    from uqpop.surrogate import Surrogate

    return read_archive(SURROGATE, {"surrogate": Surrogate.from_record})

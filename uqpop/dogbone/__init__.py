"""A steel tensile specimen: its finite-element model, a surrogate of it, and the paper's case.

Only running `model()` or calling `mesh()` needs dolfinx and gmsh.
"""

from uqpop.dogbone.case import DATA, INITIAL, NOISE, POPULATION
from uqpop.dogbone.meshing import mesh
from uqpop.dogbone.outputs import Gauge
from uqpop.dogbone.shipped import surrogate
from uqpop.dogbone.specimen import GAUGES, model

__all__ = [
    "DATA",
    "GAUGES",
    "INITIAL",
    "NOISE",
    "POPULATION",
    "Gauge",
    "mesh",
    "model",
    "surrogate",
]

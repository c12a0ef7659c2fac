"""Functions, programs and servers as models, and their runs."""

from uqpop.models.identity import fingerprint
from uqpop.models.layout import Layout
from uqpop.models.model import Model
from uqpop.models.parallel import parallel_map
from uqpop.models.program import Program
from uqpop.models.remote import UMBridge
from uqpop.models.runner import Runs, run_points
from uqpop.models.store import count_stored

__all__ = [
    "Layout",
    "Model",
    "Program",
    "Runs",
    "UMBridge",
    "count_stored",
    "fingerprint",
    "parallel_map",
    "run_points",
]

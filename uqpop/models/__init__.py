"""Functions, programs and servers as models, and their runs."""

from uqpop.models.identity import fingerprint
from uqpop.models.layout import Layout
from uqpop.models.model import Model
from uqpop.models.program import Program
from uqpop.models.remote import UMBridge
from uqpop.models.runner import Runs, run_points
from uqpop.models.spreading import spread
from uqpop.models.store import count_stored

__all__ = [
    "Layout",
    "Model",
    "Program",
    "Runs",
    "UMBridge",
    "count_stored",
    "fingerprint",
    "run_points",
    "spread",
]

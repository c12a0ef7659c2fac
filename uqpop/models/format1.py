"""Find the runs that uqpop 0.1.0 stored for a function that uses uqpop's own objects.

That release digested such an object by its module and its attributes, which have since changed.
"""

import re
from typing import Any

from uqpop.models.identity import Digests, library
from uqpop.models.model import Model
from uqpop.models.remote import Client

# Where the public names were defined.
_HOMES = {
    "bayes_factors": "analysis.evidence",
    "cross_validate": "analysis.cross_validation",
    "rank_measurements": "analysis.design",
    "validate": "analysis.validation",
    "infer_file": "inference.fleet.tables",
    "Unknown": "inference.noise.independent",
    "fit": "surrogate.fitting",
    "train": "surrogate.training",
    **dict.fromkeys(["load", "population_prior", "standard_prior"], "inference.construction"),
    **dict.fromkeys(["Prior", "Posterior"], "inference.prior"),
    **dict.fromkeys(["Initial", "Block"], "models.initial"),
    **dict.fromkeys(["read_table", "read_chunks"], "tables.reading"),
    **dict.fromkeys(["write_table", "write_chunks"], "tables.writing"),
}
# The attributes that each class had, in their order.
_MODEL = "function vectorized units parallel version initial conditions inputs _integers"
_ATTRIBUTES = {
    "Model": _MODEL,
    "Program": f"launcher {_MODEL}",
    "UMBridge": _MODEL,
    "Initial": "names blocks low high discrete integer uniform",
    "Surrogate": f"{_MODEL} responses accuracy domain history provenance runs error "
    "focus_error converged _owners _parts",
    "Response": "method transform core offset modes factor coarse",
    "Expansion": "coordinates indices coefficients",
    "Coordinates": "inputs axes centre scale orthonormal mapped",
    "Axis": "kind centre scale a b orthonormal",
    "Accuracy": "sd factors rows columns actual predicted",
    "Domain": "inputs low high regions",
    "History": "points errors error focus_error provenance",
    "GaussianProcess": "coordinates lengths centres coefficients",
    "FailedRegion": "view failed good margin",
}
# That release stored these faults of the machine as failed runs.
_FAULTS = re.compile(
    r"signal (1|2|15) \((Hangup|Interrupt|Terminated)|worker process died: SIG(HUP|TERM)"
    r"|Every Dask worker that tried it died|^RuntimeError: (\('Connection |HTTPS?ConnectionPool)"
)


def was_machine_fault(error: str) -> bool:
    """Whether a stored failure's text is one of those."""
    return _FAULTS.search(error) is not None


class Format1Digests(Digests):
    """That release's digests. `exact` turns false at an object that may have changed since."""

    exact = True

    def origin(self, module: str | None, name: str = "") -> tuple[str, str | None]:
        if not (module or "").startswith("uqpop."):
            return library(module)
        if home := _HOMES.get(name.partition(".")[0]):
            return library(f"uqpop.{home}")
        return library(str(module).replace("uqpop.distributions.", "uqpop.models.laws."))

    def stated_parts(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if kind is Client:
            return [(value.url_as_given(), *value.fingerprint_parts()[1:])]
        if hasattr(kind, "fingerprint_parts"):
            return [value.fingerprint_parts()]
        if kind.__module__.startswith("uqpop."):
            self.exact &= kind.__module__.split(".")[1] in ("models", "distributions")
        return None

    def attributes(self, value: Any, state: dict[str, Any]) -> dict[str, Any]:
        state = super().attributes(value, state)
        kind = type(value)
        if kind.__module__.startswith("uqpop.") and (names := _ATTRIBUTES.get(kind.__name__)):
            return {name: state[name] for name in names.split() if name in state}
        if isinstance(value, Model):  # a subclass: what Model has gained since is unset
            added = vars(Model(dict, value.initial)).keys() - _MODEL.split()
            return {name: item for name, item in state.items() if name not in added or item}
        return state

"""From a user's distribution, or a saved one, to a law."""

import sys
from typing import Any

import numpy as np
from scipy import stats

from uqpop.distributions.base import Law, invalid
from uqpop.distributions.categorical import CategoricalLaw
from uqpop.distributions.copulas import ArchimedeanCopula, CopulaLaw, StudentCopula
from uqpop.distributions.dependent import ChaospyLaw
from uqpop.distributions.discrete import DiscreteLaw, list_values
from uqpop.distributions.joint import NormalLaw, ProductLaw, StudentLaw
from uqpop.distributions.mixture import MixtureLaw
from uqpop.distributions.named import ScipyLaw, is_named, tabulate_frozen
from uqpop.distributions.tabulated import TabulatedLaw, tabulate
from uqpop.errors import UqpopError
from uqpop.files import Record

_FAMILY = stats.rv_continuous | stats.rv_discrete
_SAVED = "a saved quantity"


def as_law(distribution: Any, label: str) -> Law:
    """A user's distribution as a `Law`. `label` names its quantities in a refusal."""
    if isinstance(distribution, Law):
        return distribution
    if isinstance(distribution, list | tuple | dict) and any(
        isinstance(name, str) for name in distribution
    ):
        return CategoricalLaw(distribution, label)
    if isinstance(distribution, _FAMILY):
        distribution = _freeze(distribution, label)
    if isinstance(getattr(distribution, "dist", None), _FAMILY):
        if is_named(distribution):
            return ScipyLaw(distribution, label)
        return tabulate_frozen(distribution, label)
    if isinstance(distribution, stats.gaussian_kde):
        centres = distribution.dataset.T
        return MixtureLaw(centres, distribution.covariance, distribution.weights, label)
    # SciPy exports no classes for its frozen joint distributions, so each is told by a specimen.
    if isinstance(distribution, type(stats.multivariate_normal())):
        return NormalLaw(distribution.mean, distribution.cov, label)
    if isinstance(distribution, type(stats.multivariate_t())):
        shape = NormalLaw(distribution.loc, distribution.shape, label)
        return StudentLaw(shape, distribution.df) if np.isfinite(distribution.df) else shape
    if isinstance(distribution, type(stats.dirichlet([1, 1]))):
        raise invalid(
            label,
            "is a Dirichlet, whose shares sum to 1 and so are not all free. Give each share but "
            "the last as a fraction of what remains: stats.beta(alpha[i], sum(alpha[i + 1:])).",
        )
    if all(hasattr(type(distribution), method) for method in ("support", "icdf", "logpdf")):
        return _random_variable(distribution, label)
    # chaospy is slow to import, and already has been if this is one of its objects.
    if (chaospy := sys.modules.get("chaospy")) and isinstance(distribution, chaospy.Distribution):
        from uqpop.distributions.from_chaospy import chaospy_law

        return chaospy_law(distribution, label)
    raise UqpopError(
        f"{label} needs a frozen SciPy or a chaospy distribution, such as "
        f"scipy.stats.uniform(low, high - low), not {distribution!r:.80}."
    )


def _freeze(family: Any, label: str) -> Any:
    """A histogram, a list of values or a user's class with no parameters is complete as it is."""
    if family.numargs or family is getattr(stats, family.name, None):
        raise invalid(label, f"is not frozen. Call it with its parameters: {family.name}(...).")
    return family()


def _random_variable(variable: Any, label: str) -> Law:
    """One of SciPy's newer objects, such as `stats.Normal()` or `stats.truncate(...)`."""
    low, high = variable.support()
    if np.ndim(low) or np.ndim(high):
        raise invalid(label, "has arrays as parameters. Give each name a distribution of its own.")
    if not low < high:
        raise invalid(label, "is invalid: its bounds are reversed or its spread is not positive.")
    if type(variable) in (stats.Normal, type(stats.Normal())):
        return ScipyLaw(stats.norm(variable.mean(), variable.standard_deviation()), label)
    if type(variable) is stats.Uniform:
        return ScipyLaw(stats.uniform(low, high - low), label)
    # SciPy documents this base class but does not export it.
    if any(kind.__name__ == "DiscreteDistribution" for kind in type(variable).__mro__):
        return list_values(variable.pmf, (low, high), variable.median(), label)
    quartiles = variable.icdf(np.array([0.25, 0.5, 0.75]))
    return tabulate((low, high), label, variable.logpdf, variable.cdf, quartiles)


def law_from_record(record: Record) -> Law:
    """The law that `Law.to_record` described."""
    match record["law"]:
        case "scipy":
            family = getattr(stats, record["name"])
            if not isinstance(family, _FAMILY):
                raise ValueError(f"{record['name']} is not a distribution")
            table = law_from_record(record["table"]) if record.get("table") else None
            return ScipyLaw(family(*record["args"], **record["kwds"]), _SAVED, table)
        case "table":
            return TabulatedLaw.from_record(record)
        case "discrete":
            return DiscreteLaw(record["values"], record["masses"], _SAVED)
        case "categorical":
            shares = zip(record["categories"], record["masses"], strict=True)
            return CategoricalLaw(dict(shares), _SAVED)
        case "normal":
            return NormalLaw(record["mean"], record["covariance"], _SAVED)
        case "student":
            return _student(record)
        case "student copula":
            return StudentCopula(_student(record["joint"]))
        case "archimedean":
            return ArchimedeanCopula(record["family"], record["theta"], record["dimension"], _SAVED)
        case "mixture":
            return MixtureLaw(record["means"], record["covariances"], record["weights"], _SAVED)
        case "product":
            return ProductLaw([law_from_record(part) for part in record["parts"]])
        case "copula":
            return CopulaLaw(*(law_from_record(record[key]) for key in ("marginals", "dependence")))
        case "chaospy":
            return ChaospyLaw(record["recipe"])
    raise ValueError(f"{record['law']} is not a kind of distribution")


def _student(record: Record) -> StudentLaw:
    shape = NormalLaw(record["shape"]["mean"], record["shape"]["covariance"], _SAVED)
    return StudentLaw(shape, record["freedom"])

"""chaospy's distributions as laws, which need no chaospy afterwards wherever that is possible."""

from typing import Any

import chaospy
import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.distributions.base import Law, invalid
from uqpop.distributions.chaospy_parts import link_covariance, members, parameters
from uqpop.distributions.copulas import ArchimedeanCopula, CopulaLaw, StudentCopula
from uqpop.distributions.dependent import ChaospyLaw, quantiles, recipe_of
from uqpop.distributions.discrete import list_values
from uqpop.distributions.joint import NormalLaw, ProductLaw, StudentLaw
from uqpop.distributions.mixture import MixtureLaw
from uqpop.distributions.named import ScipyLaw
from uqpop.distributions.tabulated import tabulate


def chaospy_law(distribution: Any, label: str) -> Law:
    """The law of any chaospy distribution."""
    try:
        return _convert(distribution, label)
    except chaospy.StochasticallyDependentError as error:
        raise invalid(
            label,
            "depends on another distribution. Put all of them in one chaospy.J, under a tuple of "
            "their names.",
        ) from error
    except (AttributeError, KeyError) as error:
        raise invalid(
            label, f"is one that chaospy cannot evaluate ({error}). Simplify it."
        ) from error
    except (AssertionError, ValueError, chaospy.UnsupportedFeature) as error:
        raise invalid(
            label, f"is invalid: check the order of its bounds, and its spread ({error})."
        ) from error


def _convert(distribution: Any, label: str) -> Law:
    given = parameters(distribution)
    fixed = not any(isinstance(given.get(key), chaospy.Distribution) for key in ("mean", "mu"))
    if isinstance(distribution, chaospy.J) and _independent(distribution):
        laws = [_convert(part, label) for part in members(distribution)]
        return laws[0] if len(laws) == 1 else ProductLaw(laws)
    if len(distribution) == 1:
        return _single(distribution, label)
    if type(distribution) is chaospy.MvNormal and fixed:
        return NormalLaw(given["mean"], given["covariance"], label)
    if type(distribution) is chaospy.MvLogNormal and fixed:
        sds = np.sqrt(np.diag(given["sigma"]))
        pairs = zip(sds, np.exp(given["mu"]), strict=True)
        marginals = ProductLaw([ScipyLaw(stats.lognorm(sd, 0, mid), label) for sd, mid in pairs])
        return CopulaLaw(marginals, _correlated(given["sigma"], label))
    if type(distribution) in (chaospy.GaussianKDE, chaospy.GaussianMixture):
        means = distribution.samples.T
        weights = np.broadcast_to(distribution.weights, len(means))
        return MixtureLaw(means, distribution.h_mat, weights, label)
    if isinstance(distribution, chaospy.CopulaDistribution):
        return _copula(distribution, label)
    return _dependent(distribution, label)


def _independent(joint: Any) -> bool:
    """Whether a joint's members become laws of their own.

    The copies in an `Iid` stay one law, which stored runs are filed under. A joint that holds an
    `Iid` lists only its original among its parameters.
    """
    parts = members(joint)
    listed = sum(isinstance(value, chaospy.Distribution) for value in parameters(joint).values())
    copies = len(parts) > (1 if isinstance(joint, chaospy.Iid) else listed)
    return not copies and not chaospy.shares_dependencies(*parts)


def _single(distribution: Any, label: str) -> Law:
    if distribution.stochastic_dependent:
        raise chaospy.StochasticallyDependentError
    given = parameters(distribution)
    if type(distribution) is chaospy.Normal:
        return ScipyLaw(stats.norm(given["shift"].item(), given["scale"].item()), label)
    if type(distribution) is chaospy.Uniform:
        low, high = given["lower"].item(), given["upper"].item()
        if not low < high:
            raise invalid(label, f"has its lower bound, {low:g}, not below its upper, {high:g}.")
        return ScipyLaw(stats.uniform(low, high - low), label)
    if type(distribution) is chaospy.LogNormal:
        inner = distribution.get_parameters(0, {})["dist"]
        scale = (parameters(inner)["scale"] * given["scale"]).item()
        shape = parameters(inner.get_parameters(0, {})["dist"])["a"].item()
        return ScipyLaw(stats.lognorm(shape, given["shift"].item(), scale), label)
    with np.errstate(all="ignore"):
        low, high = distribution.lower.item(), distribution.upper.item()
    if not low < high:
        raise ValueError(f"it runs from {low:g} to {high:g}")
    if distribution.interpret_as_integer:
        return _whole(distribution, round(low), round(high), label)

    def log_density(values: FloatArray) -> FloatArray:
        try:
            return np.log(distribution.pdf(values, allow_approx=False))
        except chaospy.UnsupportedFeature:
            return np.full(values.shape, -np.inf)  # so the table comes from `fwd`

    return tabulate((low, high), label, log_density, distribution.fwd)


def _whole(distribution: Any, low: int, high: int, label: str) -> Law:
    """chaospy spreads each integer's probability over the unit interval around it."""
    if type(distribution) is chaospy.DiscreteUniform:
        return ScipyLaw(stats.randint(low, high + 1), label)

    def mass(values: FloatArray) -> FloatArray:
        return distribution.fwd(values + 0.5) - distribution.fwd(values - 0.5)

    return list_values(mass, (low, high), low, label)


def _correlated(covariance: FloatArray, label: str) -> NormalLaw:
    sds = np.sqrt(np.diag(covariance))
    return NormalLaw(np.zeros(len(sds)), covariance / np.outer(sds, sds), label)


def _copula(distribution: Any, label: str) -> Law:
    marginals = _convert(parameters(distribution)["dist"], label)
    if any(part.discrete for part in marginals.factors()):
        raise _dependent_integers(label)
    link = parameters(distribution)["trans"]
    if type(distribution) in (chaospy.Clayton, chaospy.Gumbel, chaospy.Joe):
        family, theta = type(link).__name__, parameters(link)["theta"].item()
        return CopulaLaw(marginals, ArchimedeanCopula(family, theta, len(link), label))
    if type(distribution) not in (chaospy.Nataf, chaospy.TCopula):
        return _dependent(distribution, label)
    covariance = link_covariance(link)
    variances = np.diag(covariance)
    normal = _correlated(covariance / np.sqrt(np.outer(variances, variances)), label)
    if type(distribution) is chaospy.Nataf:
        return CopulaLaw(marginals, normal)
    return CopulaLaw(marginals, StudentCopula(StudentLaw(normal, parameters(link)["df"].item())))


def _dependent_integers(label: str) -> Exception:
    return invalid(label, "makes an integer depend on other quantities. List the integer apart.")


def _dependent(distribution: Any, label: str) -> Law:
    """The law is rebuilt from its recipe at once, so that one that cannot be saved is refused."""
    parts = members(distribution) if isinstance(distribution, chaospy.J) else []
    if any(part.interpret_as_integer for part in parts):
        raise _dependent_integers(label)
    scores = sobol_normal(16, len(distribution), generator(0))
    expected = quantiles(distribution, scores)
    try:
        law = ChaospyLaw(recipe_of(distribution))
        if (abs(law.from_scores(scores) - expected) <= 1e-8 * expected.std(axis=0)).all():
            return law
    except (AssertionError, AttributeError, TypeError, ValueError, chaospy.UnsupportedFeature):
        pass
    raise invalid(
        label,
        "cannot be saved. Build it from chaospy's own classes, or give independent "
        "inputs and transform them in the function.",
    )

"""The parts of a format-1 prior or posterior, as those of today's."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.data.measurements import Measurements, NoiseGroup
from uqpop.inference.methods import Solution
from uqpop.inference.records.packing import BUILDERS, unpack
from uqpop.likelihood.groups import continued
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.noise import Normal
from uqpop.likelihood.noise.base import Wrapping
from uqpop.likelihood.noise.independent import Independent
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.tabulated_error import TabulatedError
from uqpop.population.inversion.ratio import MixtureRatio, Ratio
from uqpop.population.reading.findings import Findings
from uqpop.sampling.target import WeightedSample


def _ratio(probe: Any, **rest: Any) -> Ratio | MixtureRatio:
    if isinstance(probe, SimpleNamespace):  # a mixture of the scores, over the standard normal
        return MixtureRatio(rest["terms"][0].factor, probe.setting)
    return Ratio(probe, **rest)


def _learned(allowed: Any = None, widening: Any = None, **kept: Any) -> TabulatedError:
    return TabulatedError(**kept)  # the other two were settings of one inference


def _readings(
    name: str, sites: Any, values: FloatArray, noise: Any, own: Any = None, repeats: Any = None
) -> Measurements:
    """A group of readings, with a row for each."""
    rows, own = np.arange(len(values)), np.unique(sites.columns) if own is None else own
    sd = np.zeros(len(rows)) + (noise.sd if isinstance(noise, Normal) else np.nan)
    return Measurements(
        np.array([""], object),
        owner=0 * rows,
        settings=sites.settings,
        origin=rows,
        row=rows,
        column=sites.columns,
        low=values,
        high=values,
        group=0 * rows,
        sd=sd,
        repeat=0 * rows if repeats is None else repeats,
        noises=(NoiseGroup(name, noise, own),),
    )


_BUILDERS: dict[str, Callable[..., Any]] = BUILDERS | {
    "Cloud": WeightedSample,
    "LearnedError": _learned,
    "Ratio": _ratio,
    "Readings": _readings,
    "Solution": lambda cloud, **rest: Solution(weighted=cloud, **rest),
    **dict.fromkeys(("Answer", "Background", "ScoreProbe", "Sites"), SimpleNamespace),
}


def migrated(packed: dict[str, Any], samples: list[Samples]) -> dict[str, Any]:
    """The parts of format 2."""
    old = SimpleNamespace(**{key: unpack(part, samples, _BUILDERS) for key, part in packed.items()})
    prior = old.background
    parts = {
        **{name: getattr(prior, name) for name in ("initial", "error", "ratio")},
        "drawn": (prior.samples, prior.cloud) if prior.ratio else None,
        **{"law": None, "covariates": {}, "findings": Findings(), "check": old.check},
    }
    if not hasattr(old, "readings"):
        return parts
    measurements = reduce(continued, old.readings)
    measurements = replace(measurements, origin=np.arange(len(measurements.origin)))
    return parts | {
        **vars(old.answer),
        "measurements": measurements,
        "used": measurements,
        "earlier": sum(len(group.row) for group in old.readings[: old.earlier]),
        "outliers": (),
        "around": None,
        "odds": np.inf if old.answer.atypical else -np.inf,
        "loadings": _loadings(measurements, prior.error, old.answer.solution),
    }


def _loadings(measurements: Measurements, error: ModelError, solution: Solution) -> FloatArray:
    """The patterns in which the error was sampled: eigenvectors over the sites, by their column."""
    likelihood = Likelihood.of(measurements, error)[0]
    sites = likelihood.sites
    if not (count := solution.extra.shape[1] - len(likelihood.unknowns)):
        return np.zeros((len(sites), 0))
    order = np.lexsort((*sites.settings.T[::-1], sites.columns))
    whole = error.at(sites, _stated(likelihood))
    covariance = whole.loadings @ whole.loadings.T + np.diag(whole.variance)
    scale = np.sqrt(np.diag(covariance))[order].clip(1e-300)
    sizes, axes = np.linalg.eigh(covariance[np.ix_(order, order)] / np.outer(scale, scale))
    return (scale[:, None] * axes * np.sqrt(sizes.clip(0)))[np.argsort(order), -count:]


def _stated(likelihood: Likelihood) -> FloatArray:
    """By site, how much of a table's scatter format 1 took the readings' noise to account for."""
    stated = likelihood.stated.copy()
    for group in likelihood.others:
        noise = group.kind
        while isinstance(noise, Wrapping):
            noise = noise.noise
        if not isinstance(noise, Independent):
            stated[group.site] = 0
        elif not (noise.unknowns("") or isinstance(noise, Normal)):
            stated[group.site] = noise.resolution(group.values, np.zeros((1, 0))) ** 2
    return stated

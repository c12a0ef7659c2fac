"""The parts that make up a saved prior or posterior."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, generator, square_root
from uqpop.files import ARCHIVE_VERSION, PathLike, Record, write_archive
from uqpop.inference.density import PriorDensity
from uqpop.inference.engine import Answer
from uqpop.inference.methods import Solution
from uqpop.inference.records.format1 import migrated
from uqpop.inference.records.packing import BUILDERS, pack, unpack
from uqpop.inference.records.stored_model import (
    keeps_outputs,
    model_record,
    restored_samples,
    samples_record,
)
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.models import Model
from uqpop.population.inversion.check import Check
from uqpop.population.inversion.ratio import Updated

_DENSITY = ("initial", "error", "ratio", "law", "covariates", "findings")
_VERDICT = ("p_value", "atypical", "odds", "untrusted")


def save(
    path: PathLike,
    density: PriorDensity,
    check: Check | None,
    answer: Answer | None = None,
    **posterior: Any,
) -> None:
    """Write a prior; or a posterior, with its `measurements`, `earlier` and `outliers`."""
    record = prior_record(density, check, answer, **posterior)
    write_archive(path, "posterior" if answer else "prior", record)


def prior_record(
    density: PriorDensity, check: Check | None, answer: Answer | None = None, **posterior: Any
) -> Record:
    """What `save` writes."""
    model, parts = density.model, {name: getattr(density, name) for name in _DENSITY}
    stored = density.ratio and (density.drawn or keeps_outputs(model))
    parts |= {"drawn": (density.samples, density.weighted) if stored else None, "check": check}
    if answer:
        likelihood = answer.likelihood
        parts |= posterior | {name: getattr(answer, name) for name in ("solution", *_VERDICT)}
        parts |= {"used": likelihood.measurements, "around": likelihood.error.around}
        parts |= {"loadings": likelihood.loadings, "widening": likelihood.error.widening}
    samples: list[Samples] = []
    packed = {name: pack(part, samples) for name, part in parts.items()}
    record = {"format": ARCHIVE_VERSION, "model": model_record(model), "parts": packed}
    record["samples"] = list(map(samples_record, samples))
    return record


def restore(record: Record, model: Model | None) -> dict[str, Any]:
    """The arguments of `Prior` or of `Posterior`."""
    samples = restored_samples(record, model)
    if record.get("format", 1) == 1:
        parts = migrated(record["parts"], samples)
    else:
        parts = {name: unpack(part, samples, BUILDERS) for name, part in record["parts"].items()}
    drawn = parts["drawn"] and Updated(parts["ratio"], *parts["drawn"])
    density = PriorDensity(drawn=drawn, **{name: parts[name] for name in _DENSITY})
    arguments = {"density": density, "check": parts["check"]}
    if "solution" not in parts:
        return arguments
    error = replace(density.error, around=parts["around"], widening=parts.get("widening", 1.0))
    likelihood = Likelihood.of(parts["used"], error)[0]
    solution = _for(likelihood, parts["solution"], parts["loadings"])
    arguments["answer"] = Answer(0, likelihood, solution, *(parts[name] for name in _VERDICT))
    return arguments | {name: parts[name] for name in ("measurements", "earlier", "outliers")}


def _for(likelihood: Likelihood, solution: Solution, loadings: FloatArray) -> Solution:
    """The sampled error in the likelihood's own patterns, which are not unique.

    A file may also have sampled what the noise now stands for. The patterns' share is then drawn.
    """
    if np.array_equal(likelihood.loadings, loadings):
        return solution
    scores = solution.weighted.scores
    kept, amounts = np.split(scores, [scores.shape[1] - loadings.shape[1]], axis=1)
    shares = np.linalg.pinv(loadings) @ likelihood.loadings
    rest = square_root(np.eye(shares.shape[1]) - shares.T @ shares)
    amounts = (
        amounts @ shares + generator(None).standard_normal((len(kept), rest.shape[1])) @ rest.T
    )
    return replace(solution, weighted=replace(solution.weighted, scores=np.hstack([kept, amounts])))

"""The density of a prior or a posterior at any parameters."""

from typing import Any

import numpy as np

from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.inference.density import PriorDensity
from uqpop.inference.linear import conjugate_noise
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.likelihood.samples import Samples
from uqpop.sampling.mixture import Mixture, log_standard_normal


def log_density(
    density: PriorDensity, likelihood: Likelihood | None, log_evidence: float, points: Any
) -> Any:
    """The log of initial × ratio × likelihood / evidence, in the shape of the points' values."""
    model, size = density.model, len(density.model.initial)
    named = Initial(model.initial.laws | (likelihood.unknowns.laws if likelihood else {}))
    if not hasattr(points, "keys"):
        raise UqpopError(f"points must map each of {quoted(named.names)} to its values.")
    require_known(points.keys(), named.names, "parameter")
    if missing := [name for name in named.names if name not in points]:
        raise UqpopError(f"points also needs values of {quoted(missing)}.")
    try:
        columns = np.broadcast_arrays(*(named.encode(name, points[name]) for name in named.names))
    except ValueError:
        raise UqpopError("The values in points must all have one length, or be numbers.") from None
    values = np.column_stack([column.ravel() for column in columns])
    total = np.sum(
        [block.law.log_density(values[:, block.columns]) for block in named.blocks], axis=0
    )
    if len(inside := np.flatnonzero(np.isfinite(total))):
        scores = named.to_scores(values[inside])
        samples = Samples(model, scores)
        total[inside] += density.log_ratio(samples) - log_evidence
        if likelihood and likelihood.loadings.size:
            whole = Likelihood.of(likelihood.measurements, likelihood.error)
            if not whole.has_slopes:
                raise UqpopError(
                    "This noise and the model's error together have no closed density."
                )
            posteriors = Posteriors(Priors(Mixture.standard(size)), whole).climbed()[0]
            total[inside] += posteriors.log_marginal(scores)
        elif likelihood:
            total[inside] += likelihood.over(likelihood.log_density, samples, scores[:, size:])
        if likelihood and (noise := conjugate_noise(likelihood)):
            widening = values[inside, -1:] / noise.sd
            total[inside] += log_standard_normal(samples.scores / widening) - size * np.log(
                widening[:, 0]
            )
            total[inside] -= log_standard_normal(samples.scores)
    return total.reshape(columns[0].shape)[()]

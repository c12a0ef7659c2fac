"""The log likelihood at a prior's samples, kept from one update to the next.

Every update weighs the first prior's samples by all the readings, so that no error builds up and no
peak is lost. Where readings are independent, only the new ones need computing.
"""

from operator import is_
from typing import Any

from uqpop.arrays import FloatArray
from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.noise import Biased, Censored, Noise
from uqpop.inference.noise.independent import Independent


def _is_independent(noise: Noise) -> bool:
    if isinstance(noise, Biased | Censored):
        return _is_independent(noise.noise)
    return isinstance(noise, Independent)


def _is_a_product(likelihood: Likelihood) -> bool:
    shared = likelihood.covariance is not None or likelihood.loadings.size or likelihood.embedding
    return not shared and all(_is_independent(group.noise) for group, _ in likelihood.others)


def _whole(background: Background, likelihood: Likelihood) -> FloatArray:
    extra = background.extra_scores(likelihood.extra_count)
    return likelihood.over(likelihood.log_density, background.samples, extra)


def at_prior_samples(background: Background, likelihood: Likelihood) -> FloatArray:
    """The log likelihood at `background.samples` and its extra scores, shape (samples,)."""
    # Normal readings reduce to a mean, which is quicker still.
    if not (len(likelihood.readings) > 1 and likelihood.others and _is_a_product(likelihood)):
        return _whole(background, likelihood)
    # The sum runs group by group in any case, so that what was kept changes not even its last bit.
    readings, names = likelihood.readings, likelihood.unknowns.names
    kept: dict[str, Any] = background.remember("running", dict)
    done, earlier_names, total = kept.get("last", ((), names, 0.0))
    if len(done) > len(readings) or earlier_names != names or not all(map(is_, done, readings)):
        done, total = (), 0.0
    for group in readings[len(done) :]:
        part = Likelihood([group], background.error)
        if part.unknowns.names not in ((), names) or not _is_a_product(part):
            return _whole(background, likelihood)
        total = total + _whole(background, part)
    kept["last"] = readings, names, total
    return total

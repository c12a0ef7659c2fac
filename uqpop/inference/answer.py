"""From readings to a checked posterior: which prior to answer under, or whether to refuse."""

from dataclasses import dataclass, replace

import numpy as np

from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.linear import Linear, conjugate_noise
from uqpop.inference.methods import Solution, chosen, solve
from uqpop.inference.refusals import (
    IMPOSSIBLE,
    misfit_refusal,
    require_in_range,
    require_proper,
    require_resolved,
    trusted_part,
)
from uqpop.inference.typicality import ATYPICAL, p_value
from uqpop.storable import storable


@storable
@dataclass(frozen=True)
class Answer:
    """A posterior's samples, and the verdict on its data."""

    solution: Solution
    p_value: float
    atypical: bool
    untrusted: float  # the share left out because the model is unknown there


def answer(
    background: Background,
    likelihood: Likelihood,
    method: str,
    check: bool,
    rng: np.random.Generator,
) -> Answer:
    """The posterior under the prior; under the initial distribution if the data are atypical."""
    method, conjugate = chosen(likelihood, method), conjugate_noise(likelihood)
    if check:
        require_in_range(background, likelihood)
    require_resolved(likelihood)
    require_proper(likelihood)
    if conjugate:
        usualness = Linear(background, likelihood).regression.p_value
    else:
        usualness = p_value(background, likelihood)
        # A learned error has the tails of the few individuals it came from, so rare readings
        # are judged again under a wider one before the population is set aside.
        if usualness < ATYPICAL and background.error.learned:
            cautious = Likelihood(likelihood.readings, background.error.cautious)
            usualness = p_value(background, cautious)
    atypical = check and usualness < ATYPICAL
    solution = solve(background.standard if atypical else background, likelihood, method, rng)
    # These two refuse for themselves what they cannot reach.
    judged = check and not conjugate and method != "abc"
    refusal = misfit_refusal(likelihood, solution) if judged else None
    if refusal and background.ratio and not atypical:
        # Nothing in the population fits; something in the initial range may.
        usualness, atypical = min(IMPOSSIBLE, usualness), True
        solution = solve(background.standard, likelihood, method, rng)
        refusal = misfit_refusal(likelihood, solution)
    if refusal:
        raise refusal
    settings = likelihood.sites.settings
    cloud, untrusted = trusted_part(solution.samples, solution.cloud, settings, "posterior")
    return Answer(replace(solution, cloud=cloud), usualness, atypical, untrusted)

"""Where a study's training runs go: `train.focus`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from uqpop.errors import UqpopError
from uqpop.inference import Prior, load, standard_prior
from uqpop.study import online
from uqpop.study.answers import measurements
from uqpop.study.distributions import distributions
from uqpop.study.file import Study
from uqpop.study.individuals import read_fleet
from uqpop.study.outputs import Vocabulary
from uqpop.surrogate import Surrogate

# More posteriors than this fill their prior anyway, and each is inferred again for every batch.
MOST_POSTERIORS = 16


@dataclass(frozen=True)
class Pooled:
    """Several posteriors as one distribution."""

    posteriors: list[Prior]

    def sample(self, n: int, seed: int) -> pd.DataFrame:
        """`n` samples, in equal shares."""
        each = -(-n // len(self.posteriors))
        return pd.concat([posterior.sample(each, seed=seed) for posterior in self.posteriors])[:n]


def read_focus(study: Study) -> object:
    """The `focus` of `uqpop.train`."""
    focus = study.spec.train.focus
    if isinstance(focus, dict):
        return distributions(focus, "focus")
    if focus not in ("prior", "posterior"):
        return focus and load(study.locate(focus))
    if focus == "prior" and not study.spec.population:
        raise UqpopError('focus = "prior" needs a [population].')
    if focus == "posterior" and not online.has_individuals(study):
        raise UqpopError('focus = "posterior" needs [individuals] or an [[individual]].')
    return _from_surrogate(study, focus == "posterior")


def _from_surrogate(study: Study, infer: bool) -> Callable[[Surrogate], Prior | Pooled]:
    def belief(surrogate: Surrogate) -> Prior | Pooled:
        vocabulary = Vocabulary.of(surrogate, study.spec.units)
        if study.spec.population:
            prior = online.make_prior(study, surrogate, *online.population(study, vocabulary))
        else:
            prior = standard_prior(surrogate, seed=study.spec.seed)
        if not infer:
            return prior
        fleet, posteriors = read_fleet(study, vocabulary), list[Prior]()
        for places in islice(fleet.places(), MOST_POSTERIORS):
            with suppress(UqpopError):
                data, noise, conditions = measurements(fleet, places)
                posteriors.append(prior.infer(data, noise, conditions=conditions))
        return Pooled(posteriors) if posteriors else prior

    return belief

"""The stages that run the full model: training and validation."""

from typing import Any

import numpy as np

import uqpop
from uqpop.errors import UqpopError
from uqpop.models import Initial
from uqpop.study import models, online
from uqpop.study.answers import measurements
from uqpop.study.content import digest
from uqpop.study.file import Study
from uqpop.study.individuals import read_fleet
from uqpop.study.outputs import Vocabulary
from uqpop.study.schema import Validation
from uqpop.study.state import Outcome
from uqpop.study.tables import read_runs
from uqpop.surrogate import Surrogate
from uqpop.surrogate.building import with_provenance


def train(study: Study) -> Outcome:
    """Make and save the surrogate."""
    spec = study.spec
    made_from = models.training_digest(study)
    with study.about("train"):
        if spec.model.runs:
            table = read_runs(study, Initial(study.initial | study.conditions).names)
            options = spec.train.given(*models.FIT_OPTIONS) | {"conditions": study.conditions}
            surrogate = uqpop.fit(table, study.initial, units=spec.units, seed=spec.seed, **options)
        else:
            options = spec.train.given(*models.TRAIN_OPTIONS) | _run_options(study)
            surrogate = uqpop.train(models.full_model(study), **options)
    with_provenance(surrogate, study=made_from).save(study.surrogate_path)
    if models.training_digest(study) != made_from:
        raise UqpopError(
            "One of the model's files changed during training, so the surrogate is already out of "
            "date. If the model writes that file itself, list only what it reads in model.depends."
        )
    return _trained(study, surrogate, reused=False)


def already_trained(study: Study) -> Outcome | None:
    """The outcome of training, if the saved surrogate is up to date."""
    surrogate = models.current_surrogate(study)
    return _trained(study, surrogate, reused=True) if surrogate else None


def _trained(study: Study, surrogate: Surrogate, reused: bool) -> Outcome:
    summary = {
        "runs": surrogate.runs,
        "failed_runs": len(surrogate.failures),
        "error": dict(surrogate.error),
        "converged": surrogate.converged,
    }
    return Outcome(summary, repr(surrogate), reused=reused)


def _run_options(study: Study) -> dict[str, Any]:
    spec = study.spec
    return {"store": study.store, "seed": spec.seed, **spec.train.given("workers", "scheduler")}


def validation_digest(study: Study) -> str:
    """A digest of all that validation depends on."""
    runs = (study.spec.validation or Validation()).runs
    return digest(online.infer_digest(study), runs)


def validate(study: Study) -> Outcome:
    """Hold the surrogate against the full model: outputs, prior, and one individual's posterior."""
    if study.spec.model.cheap:
        raise UqpopError(
            f"{study.path.name} uses its model directly: there is no surrogate to check."
        )
    surrogate, options = models.online_model(study), _run_options(study)
    vocabulary = Vocabulary.of(surrogate, study.spec.units)
    if study.spec.population:
        population, noise = online.population(study, vocabulary)
        options |= {"population": population, "population_noise": noise}
    if online.has_individuals(study):
        fleet = read_fleet(study, vocabulary)
        data, noise, _ = measurements(
            fleet, np.flatnonzero(fleet.data.index == fleet.data.index[0])
        )
        options |= {"data": data, "noise": noise}
    runs = (study.spec.validation or Validation()).runs
    with study.about("validate"):
        result = uqpop.validate(surrogate, models.full_model(study), runs=runs, **options)
    return Outcome({}, repr(result))

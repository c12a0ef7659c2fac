"""The stages that run the full model: training and validation."""

from contextlib import suppress
from itertools import islice
from typing import Any

from uqpop.analysis import validation
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, require_count
from uqpop.inference import load
from uqpop.study import dependencies, models, online
from uqpop.study.answers import measurements
from uqpop.study.content import digest
from uqpop.study.file import Study
from uqpop.study.focus import read_focus
from uqpop.study.individuals import Fleet, read_fleet
from uqpop.study.outputs import Vocabulary
from uqpop.study.schema import Validation
from uqpop.study.state import Outcome
from uqpop.study.tables import read_runs
from uqpop.surrogate import Surrogate, fit, training
from uqpop.surrogate.building import with_provenance

MOST_INDIVIDUALS_TRIED = 100


def train(study: Study) -> Outcome:
    """Make and save the surrogate."""
    spec = study.spec
    made_from, files = models.training_digest(study), {}
    read: dict[str, str | None] | None = {}
    with study.about("train"):
        if spec.model.runs:
            table = read_runs(study, Initial(study.initial | study.conditions))
            options = spec.train.given(*models.FIT_OPTIONS)
            options["conditions"] = study.conditions
            units = table.attrs["units"] | spec.units
            surrogate = fit(table, study.initial, units=units, seed=spec.seed, **options)
        else:
            options = spec.train.given(*models.TRAIN_OPTIONS, "retry") | _run_options(study)
            model = models.full_model(study)
            files = dependencies.read_on_loading(study, model)
            options["focus"] = read_focus(study)
            surrogate = training.train(model, **options)
            read = dependencies.read_by_runs(study, model)
    if (
        read is None
        or models.training_digest(study) != made_from
        or not dependencies.unchanged(study, files)
    ):
        raise UqpopError(
            "One of the model's files changed during training, so the surrogate would be out of "
            "date. If the model writes that file itself, list only what it reads in model.depends."
        )
    # "seen" is the key under which saved surrogates hold their files' digests.
    with_provenance(surrogate, study=made_from, seen=files | read).save(study.surrogate_path)
    return _trained(study, surrogate, reused=False)


def already_trained(study: Study) -> Outcome | None:
    """The outcome of training, if the surrogate is up to date and has no run to retry."""
    surrogate = models.current_surrogate(study)
    if surrogate is None or (study.spec.train.retry and surrogate.history.errors):
        return None
    return _trained(study, surrogate, reused=True)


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
    spec = study.spec
    surrogate, options = models.online_model(study), _run_options(study)
    if not isinstance(surrogate, Surrogate):
        raise UqpopError(f"{study.path.name} uses a cheap model, so it has no surrogate to check.")
    vocabulary = Vocabulary.of(surrogate, spec.units)
    if spec.population:
        population, noise = online.population(study, vocabulary)
        options |= {"population": population, "population_noise": noise}
        options["population_options"] = spec.population.given(*validation.POPULATION_OPTIONS)
    if online.has_individuals(study):
        options |= _first_answerable(study, read_fleet(study, vocabulary))
    runs = (spec.validation or Validation()).runs
    with study.about("validate"):
        result = validation.validate(surrogate, models.full_model(study), runs=runs, **options)
    figures = ("runs", "error", "claimed", "prior_shift", "posterior_shift", "faults")
    summary = {name: getattr(result, name) for name in figures} | {"failed_runs": result.failed}
    return Outcome(summary, repr(result), failed=not result.passed)


def _first_answerable(study: Study, fleet: Fleet) -> dict[str, Any]:
    """The data, noise and conditions of the first individual that has a posterior."""
    prior = load(online.prior_path(study))
    for places in islice(fleet.places(), MOST_INDIVIDUALS_TRIED):
        with suppress(UqpopError):
            data, noise, conditions = measurements(fleet, places)
            prior.infer(data, noise, conditions=conditions)
            return {"data": data, "noise": noise, "conditions": conditions}
    raise UqpopError("None of the first individuals has an answer. `uqpop infer` gives the causes.")


def validation_runs(study: Study) -> int:
    """The most runs that validation makes: as many again for a prior, and for a posterior."""
    places = 1 + bool(study.spec.population) + online.has_individuals(study)
    runs = (study.spec.validation or Validation()).runs
    return places * require_count(runs, "runs", validation.LEAST_RUNS, validation.MOST_RUNS)

"""Finding a study's mistakes before any expensive run, and counting the runs that lie ahead."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import generator
from uqpop.display import visible
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.inference.methods import METHODS
from uqpop.likelihood.samples import completed
from uqpop.models import Model, count_stored, run_points
from uqpop.population.pipeline import ESTIMATORS
from uqpop.progress import showing
from uqpop.study import models, offline, online
from uqpop.study.answers import require_room
from uqpop.study.faults import Origin, faults, require_sound_population
from uqpop.study.file import Study
from uqpop.study.individuals import Fleet, read_fleet
from uqpop.study.outputs import Vocabulary, curve_of
from uqpop.study.plan import Plan, planned_columns, require_in_range
from uqpop.study.stages import require_safe, up_to_date
from uqpop.study.state import Outcome
from uqpop.study.tables import contents, read_runs
from uqpop.surrogate import building, training

MOST_FAULTS_SHOWN = 5


@showing("Checking the study")
def check(study: Study, trial: bool = False) -> Outcome:
    """What `run` would do, or a refusal that lists every mistake found.

    Parameters
    ----------
    study : Study
    trial : bool
        The model's file is loaded, and a cheap model is run. With True, any other is run once.

    Returns
    -------
    Outcome
        As for `run_stage`.

    Examples
    --------
    >>> from uqpop.study import check, read_study, start
    >>> files = start("demo")
    >>> check(read_study("demo")).failed
    False
    """
    require_safe(study)
    stages = up_to_date(study)
    model, vocabulary = _model(study, stages, trial)
    notes = _require_sound(study, model, vocabulary)
    if vocabulary.outputs is None:
        notes.append(
            "The names of outputs are not checked. List them in model.outputs, or let --trial run "
            "the model once."
        )
    ahead, stored = _runs_ahead(study, model, stages)
    lines = [f"{study.path.name} has no mistakes that show before a run."]
    lines += [f"  {name:9} {'up to date' if done else 'to do'}" for name, done in stages.items()]
    if not study.spec.model.cheap:
        count = f"at most {ahead:,}" if ahead else "none"
        lines.append(
            f"Runs of the model ahead: {count}"
            + f" ({stored:,} more are stored)" * bool(stored)
            + "."
        )
    summary = {"up_to_date": stages, "runs_ahead": ahead, "runs_stored": stored, "notes": notes}
    return Outcome(summary, "\n".join([*lines, *notes]))


def _model(study: Study, stages: dict[str, bool], trial: bool) -> tuple[Model, Vocabulary]:
    """The model that the next stage will use, and what is known of its names."""
    spec = study.spec
    if not stages.get("validate", True) and not spec.model.cheap:
        models.full_model(study)
    if stages.get("train", True):
        model = models.online_model(study)
        with study.about("model"):
            return model, Vocabulary.of(model, spec.units)
    if spec.model.runs:
        model = Model(dict, study.initial, conditions=study.conditions)
        table = read_runs(study, model.inputs)
        outputs = list(dict.fromkeys(map(curve_of, table.columns.drop(list(model.inputs.names)))))
        return model, Vocabulary.before_a_run(model, spec.units, outputs).with_units_of(table)
    model = models.full_model(study)
    if trial:
        centre = model.inputs.from_scores(np.zeros((1, len(model.inputs))))
        with study.about("model"):
            model.layout = run_points(model, centre, workers=1, progress=False).layout
    if trial or spec.model.builtin:
        return model, Vocabulary.of(model, spec.units)
    declared = None if spec.model.outputs is None else list(spec.model.outputs)
    return model, Vocabulary.before_a_run(model, {}, declared)


def _require_sound(study: Study, model: Model, vocabulary: Vocabulary) -> list[str]:
    """Refuse with the first mistake of every section. Otherwise, notes on the tables."""
    spec, mistakes, notes = study.spec, [], []

    def attempt(key: str, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with study.about(key):
                return step(*arguments)
        except UqpopError as error:
            mistakes.append(str(error))
        return None

    if vocabulary.outputs is not None:
        names = [*model.inputs.names, *vocabulary.outputs]
        attempt("units", require_known, spec.units, names, "name")
        attempt("model.outputs", vocabulary.require_outputs, spec.model.outputs or ())
    if models.needs_training(study):
        attempt("train", _most_runs, study, model)
    attempt("validate", offline.validation_runs, study)
    attempt("infer", require_known, [spec.infer.method], METHODS, "method")
    predicted = attempt("predict", online.predicted_columns, study, vocabulary)
    if spec.forecast:
        attempt("forecast", Plan.of, study, model, vocabulary)
    lent: list[str] = []
    if spec.population:
        shared = spec.population.shared
        attempt("population", require_known, shared, model.initial.names, "shared parameter")
        estimator = spec.population.estimator or "auto"
        attempt("population", require_known, [estimator], ESTIMATORS, "estimator")
        found = attempt("population", online.population, study, vocabulary)
        if found and spec.population.table:
            notes.append(contents("Population", found[0]))
            if vocabulary.layout is None:
                attempt("population", _require_within, model, found[0])
            else:
                origin, named = Origin(study, spec.population, found[0]), spec.population.covariates
                shared_conditions = spec.population.conditions
                attempt(
                    "population", require_sound_population, origin, model, shared_conditions, named
                )
            lent = list(map(curve_of, found[0]))
            vocabulary = vocabulary.with_units_of(found[0])
    reading = read_fleet, study, vocabulary, planned_columns(spec)
    if online.has_individuals(study) and (fleet := attempt("noise", *reading)):
        notes.append(contents("Individuals", fleet.data))
        notes += attempt("individuals", _faults, study, fleet, model, vocabulary) or []
        if vocabulary.outputs is not None or not (spec.population and spec.population.table):
            attempt("individuals", fleet.require_noise, lent)
        attempt(
            "individuals", require_room, model, fleet, predicted or (), len(spec.infer.quantiles)
        )
    if not mistakes:
        sections = {"population": spec.population, "individuals": spec.individuals}
        for key, section in (sections | {"predict": spec.predict}).items():
            attempt(key, completed, model, section.conditions if section else {})
    if mistakes:
        raise UqpopError("\n".join(mistakes))
    return notes


def _require_within(model: Model, table: pd.DataFrame) -> None:
    """Refuse a table whose conditions leave their range, which would mean training again."""
    for name in table.columns.intersection(model.conditions.names):
        require_in_range(model, name, table[name].dropna())


def _faults(study: Study, fleet: Fleet, model: Model, vocabulary: Vocabulary) -> list[str]:
    """The first individuals who will get no answer."""
    section, population = study.spec.individuals, study.spec.population
    if not section or vocabulary.layout is None or (fleet.faults != "").any():
        return _bad_rows(fleet, model)
    covariates = population.covariates if population else []
    count, found = faults(Origin(study, section, fleet.table), model, {}, covariates)
    shown = [visible(f"  {fault}") for fault in islice(found, MOST_FAULTS_SHOWN)]
    return [f"Individuals that will get no answer: {count:,}.", *shown] if count else []


def _bad_rows(fleet: Fleet, model: Model) -> list[str]:
    """The first rows that could not be read, or whose conditions leave their range."""
    causes, known = fleet.faults.to_numpy(object, copy=True), model.conditions
    for name, low, high in zip(known.names, known.low, known.high, strict=True):
        values = fleet.conditions[name]
        if names := known.categories.get(name):
            unknown = values.notna() & ~values.isin(names)
            causes[unknown] = f'The condition "{name}" must be one of {quoted(names)}.'
            continue
        outside = (values < low) | (values > high)
        causes[outside] = f'The condition "{name}" is outside {low:g} to {high:g}.'
    rows = np.flatnonzero(causes != "")
    shown = [visible(f"  {fleet.data.index[i]}: {causes[i]}") for i in rows[:MOST_FAULTS_SHOWN]]
    return [f"Rows that will get no answer: {len(rows):,}.", *shown] if shown else []


def _most_runs(study: Study, model: Model) -> int:
    options = study.spec.train
    settings = building.read_settings(
        options.method, options.transform, options.order, model.inputs, options.gradients
    )
    tolerance = options.tolerance or training.TOLERANCE
    most = training.most_runs(options.runs, options.budget, tolerance, len(model.inputs))
    building.require_size(most, 1, settings)
    return most


def _runs_ahead(study: Study, model: Model, stages: dict[str, bool]) -> tuple[int, int]:
    """The most runs of the full model that `run` makes, and how many the store already has."""
    ahead = stored = 0
    if not stages.get("train", True) and not study.spec.model.runs:
        most = _most_runs(study, model)
        points, _ = training.seeded_design(model, generator(study.spec.seed)).first(most)
        stored = count_stored(model, points, study.store)
        if study.spec.train.retry and (earlier := models.current_surrogate(study)):
            stored = max(0, stored - len(earlier.history.errors))
        ahead = most - stored
    if study.spec.validation and not stages["validate"]:
        ahead += offline.validation_runs(study)
    return ahead, stored

"""The stages that need only the surrogate: the prior, and each individual's posterior."""

from pathlib import Path
from typing import Any

import pandas as pd

from uqpop.analysis.validation import POPULATION_OPTIONS
from uqpop.data import write_table
from uqpop.display import MOST_ROWS_SHOWN
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.inference import Prior, load, population_prior, standard_prior
from uqpop.models import Model
from uqpop.population.reading.findings import outlier_notes
from uqpop.study import dependencies, models
from uqpop.study.answers import answer_fleet, require_room
from uqpop.study.content import digest
from uqpop.study.faults import Origin, outlier_records, require_sound_population
from uqpop.study.file import Study
from uqpop.study.individuals import read_fleet, require_conditions
from uqpop.study.outputs import Vocabulary, level
from uqpop.study.overlap import Overlap
from uqpop.study.overview import Overview
from uqpop.study.plan import planned_columns
from uqpop.study.population import read_population
from uqpop.study.schema import Table
from uqpop.study.state import Outcome
from uqpop.study.tables import contents
from uqpop.version import __version__

# The summary repeats this many rows of the table of results, for programs that read only JSON.
MOST_ROWS_IN_SUMMARY = 100


def has_individuals(study: Study) -> bool:
    """Whether the study has anyone to infer."""
    return bool(study.spec.individuals or study.spec.individual)


def prior_path(study: Study) -> Path:
    """Where the prior is saved."""
    return study.results / "prior.npz"


def table_path(study: Study) -> Path:
    """Where the table of results is saved."""
    return study.results / study.spec.infer.table


def _content(study: Study, section: Table | None, key: str) -> str | None:
    if section is None:
        return None
    with study.about(key):
        return digest(
            section.model_dump(exclude={"table"}), section.table and study.locate(section.table)
        )


def prior_digest(study: Study) -> str:
    """A digest of all that the prior depends on."""
    used: object = None
    if study.spec.model.cheap:
        used = dependencies.read_by_cheap_model(study, models.full_model(study))
    elif models.needs_training(study) and models.current_surrogate(study):
        used = study.surrogate_path
    population = _content(study, study.spec.population, "population")
    return digest(__version__, models.training_digest(study), used, population)


def infer_digest(study: Study) -> str:
    """A digest of all that the table of results depends on."""
    options = study.spec.model_dump(include={"individual", "noise", "infer", "predict"})
    individuals = _content(study, study.spec.individuals, "individuals")
    return digest(prior_digest(study), individuals, options)


def population(study: Study, vocabulary: Vocabulary) -> tuple[Any, dict[str, Any] | None]:
    """The population and its noise, as `population_prior` takes them."""
    section = study.spec.population
    with study.about("population"):
        if section is None:
            raise UqpopError("There is none.")
        require_known(section.conditions, vocabulary.conditions, "condition")
        if section.table is not None:
            return read_population(study, section, vocabulary)
        require_conditions(section.conditions, vocabulary)
        for key in study.observed:
            vocabulary.require_outputs([key] if isinstance(key, str) else key)
        return study.observed, None


def predicted_columns(study: Study, vocabulary: Vocabulary) -> list[str]:
    """The columns to predict."""
    if not (ask := study.spec.predict):
        return []
    with study.about("predict"):
        vocabulary.require_outputs([*ask.outputs, *ask.noise])
        require_known(ask.conditions, vocabulary.conditions, "condition")
        columns = list(dict.fromkeys(c for name in ask.outputs for c in vocabulary.columns(name)))
        for column in columns:
            level(column, ask.noise, vocabulary)
    return columns


def make_prior(study: Study, model: Model, observed: Any, noise: Any) -> Prior:
    """The prior from this population, with the study's options."""
    section = study.spec.population
    options = section.given(*POPULATION_OPTIONS) if section else {}
    with study.about("population"):
        return population_prior(model, observed, noise, seed=study.spec.seed, **options)


def saved_prior(study: Study) -> Prior:
    """The prior that its stage saved, on the model's own code if that is cheap."""
    return load(prior_path(study), models.full_model(study) if study.spec.model.cheap else None)


def prior(study: Study) -> Outcome:
    """Make and save the prior: the population's, or the initial distribution if there is none."""
    model, section, origin = models.online_model(study), study.spec.population, None
    if section is None:
        made = standard_prior(model, seed=study.spec.seed)
    else:
        observed, noise = population(study, Vocabulary.of(model, study.spec.units))
        if section.table:
            origin = Origin(study, section, observed)
            with study.about("population"):
                require_sound_population(origin, model, section.conditions, section.covariates)
        made = make_prior(study, model, observed, noise)
    made.save(prior_path(study))
    summary = {"mean": dict(made.mean), "sd": dict(made.sd), "kl": made.kl}
    if made.check:
        figures = ("misplaced", "unreachable", "effective_size", "estimator")
        summary["check"] = {name: getattr(made.check, name) for name in figures}
    if origin is None:
        return Outcome(summary, repr(made))
    summary["outliers"] = outlier_records(origin, made.density.findings.outliers)
    summary["effects"] = (effects := made.effects).to_dict("records")
    lines = [contents("Population", origin.table), repr(made)]
    if len(effects):
        table = effects.head(MOST_ROWS_SHOWN).to_string(index=False, float_format="{:.3g}".format)
        lines += ["Effects of the covariates, with 90% intervals:", table]
    return Outcome(summary, "\n".join(lines))


def infer(study: Study) -> Outcome:
    """Infer every individual, and write the table of results."""
    saved = saved_prior(study)
    vocabulary = Vocabulary.of(saved.model, study.spec.units)
    observed, noise = population(study, vocabulary) if study.spec.population else (None, None)
    fleet = read_fleet(study, vocabulary.with_units_of(observed), planned_columns(study.spec))
    overlap = Overlap.of(study, observed, fleet.data.index.unique())
    predicted, parts = predicted_columns(study, vocabulary), []
    require_room(saved.model, fleet, predicted, len(study.spec.infer.quantiles))
    outliers = []
    for rows, part in overlap.divide(fleet):
        own = _without(study, saved, observed, noise, rows) if len(rows) else saved
        with study.about("individuals"):
            parts.append(answer_fleet(study.spec, own, part, predicted))
        found = parts[-1].attrs.pop("outliers")
        outliers += [(who, name, int(part.origin[row]), value) for who, name, row, value in found]
    # Only strangers to the population can test its prior, and they come first.
    check = (
        None
        if overlap.left_out and len(overlap.members) == len(fleet)
        else parts[0].attrs.get("check")
    )
    table = pd.concat(parts).loc[fleet.data.index.unique()] if len(parts) > 1 else parts[0]
    write_table(table, table_path(study))
    notes = [overlap.note, check["verdict"] if check and check["passed"] is False else ""]
    overview = Overview(table, vocabulary.units, [*filter(None, notes), *outlier_notes(outliers)])
    first = table.head(MOST_ROWS_IN_SUMMARY)
    shown = [{"id": str(name), **row} for name, row in first.to_dict("index").items()]
    summary = {"individuals": len(table), **overview.counts, "check": check, "rows": shown}
    section = study.spec.individuals
    summary["outliers"] = outlier_records(
        Origin(study, section, fleet.data) if section else None, outliers
    )
    text = f"{contents('Individuals', fleet.data)}\n{overview!r}"
    return Outcome(summary, text, failed=overview.counts["refused"] == len(table))


def _without(
    study: Study, saved: Prior, observed: pd.DataFrame, noise: Any, rows: pd.Index
) -> Prior:
    try:
        return make_prior(study, saved.model, observed.drop(rows), noise)
    except UqpopError as error:
        raise UqpopError(
            f"{error} This arose with {quoted(rows)} left out, so as not to use an individual's "
            "own readings in its prior. population.leave_out = false keeps them in."
        ) from error

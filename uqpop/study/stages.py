"""The stages of a study, in order, and running those that are out of date."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uqpop.errors import UqpopError, quoted, require_known
from uqpop.progress import showing
from uqpop.study import forecasting, offline, online, report
from uqpop.study.file import Study
from uqpop.study.models import model_files, needs_training, read_surrogate, training_digest
from uqpop.study.state import Outcome, State


@dataclass(frozen=True)
class Stage:
    """One step of a study. Its `digest` covers all that it depends on, earlier stages included."""

    wanted: Callable[[Study], bool]  # whether `run` includes it
    digest: Callable[[Study], str]
    files: Callable[[Study], list[Path]]
    make: Callable[[Study], Outcome]
    needs: tuple[str, ...] = ()  # cheap stages that it brings up to date first


STAGES: dict[str, Stage] = {
    "train": Stage(
        needs_training,
        training_digest,
        lambda s: [s.surrogate_path] * needs_training(s),
        offline.train,
    ),
    "prior": Stage(
        lambda s: bool(s.spec.population) or online.has_individuals(s),
        online.prior_digest,
        lambda s: [online.prior_path(s)],
        online.prior,
    ),
    "infer": Stage(
        online.has_individuals,
        online.infer_digest,
        lambda s: [online.table_path(s)],
        online.infer,
        ("prior",),
    ),
    "forecast": Stage(
        lambda s: s.spec.forecast is not None,
        forecasting.forecast_digest,
        lambda s: [forecasting.table_path(s)] * bool(s.spec.forecast),
        forecasting.forecast_fleet,
        ("prior",),
    ),
    "backtest": Stage(
        forecasting.wants_backtest,
        forecasting.backtest_digest,
        lambda s: [],
        forecasting.try_forecasts,
        ("prior",),
    ),
    "validate": Stage(
        lambda s: s.spec.validation is not None,
        offline.validation_digest,
        lambda s: [],
        offline.validate,
        ("prior",),
    ),
    "report": Stage(
        lambda s: s.spec.report and any(STAGES[name].wanted(s) for name in ("train", "prior")),
        lambda s: report.report_digest(s, _shown(s)),
        lambda s: [report.report_path(s)],
        lambda s: report.write_report(s, _shown(s)),
        ("prior", "infer", "forecast", "backtest"),
    ),
}


def run(study: Study, force: bool = False) -> Iterator[tuple[str, Outcome]]:
    """Run a study's stages in order.

    Parameters
    ----------
    study : Study
    force : bool
        Whether stages that are up to date are made again.

    Yields
    ------
    tuple of str and Outcome
        Each stage's name and outcome, as it finishes. Nothing runs until it is asked for.

    Examples
    --------
    >>> from uqpop.study import read_study, run, start
    >>> files = start("demo")
    >>> name, outcome = next(run(read_study("demo")))
    >>> outcome.failed
    False
    """
    for name, stage in STAGES.items():
        if stage.wanted(study):
            yield name, run_stage(study, name, force)


def run_stage(study: Study, name: str, force: bool = False) -> Outcome:
    """Bring one stage of a study up to date.

    Parameters
    ----------
    study : Study
    name : str
        One of `STAGES`, which are named as the commands are.
    force : bool
        Whether it is made even if it is up to date.

    Returns
    -------
    Outcome
        With a `summary` for programs, a `text` for people, whether it was `reused`, and whether it
        `failed`, which means that its result must not be used.

    Examples
    --------
    >>> from uqpop.study import read_study, run_stage, start
    >>> files = start("demo", forecast=True)
    >>> run_stage(read_study("demo"), "prior").reused
    False
    """
    require_known([name], STAGES, "stage")
    stage = STAGES[name]
    if name == "train" and not needs_training(study):
        return Outcome({}, "This study's model needs no training.", reused=True)
    if not force and (outcome := current(study, name)):
        return outcome
    require_safe(study)
    for earlier in stage.needs:
        if STAGES[earlier].wanted(study) or name != "report":
            run_stage(study, earlier)
    State(study.results).claim(stage.files(study))
    with showing(f"Stage {name}"):
        digest, outcome = stage.digest(study), stage.make(study)
    State(study.results).record(name, digest, outcome, stage.files(study))
    return outcome


def current(study: Study, name: str) -> Outcome | None:
    """A stage's outcome, if it is up to date."""
    if name == "train":  # a surrogate carries its own digest, so it can be moved or committed
        return offline.already_trained(study)
    stage = STAGES[name]
    return State(study.results).current(name, stage.digest(study), stage.files(study))


def _shown(study: Study) -> dict[str, Outcome]:
    """The outcomes that a report draws on. Validation is there whenever it is up to date."""
    names = [name for name in STAGES["report"].needs if STAGES[name].wanted(study)]
    found = {name: current(study, name) for name in [*names, "validate"]}
    return {name: outcome for name, outcome in found.items() if outcome}


def up_to_date(study: Study) -> dict[str, bool]:
    """Which of a study's stages need not be made again.

    Parameters
    ----------
    study : Study

    Returns
    -------
    dict
        True or False, by stage.

    Examples
    --------
    >>> from uqpop.study import read_study, start, up_to_date
    >>> files = start("demo")
    >>> up_to_date(read_study("demo"))["prior"]
    False
    """
    wanted = [name for name, stage in STAGES.items() if stage.wanted(study)]
    return {name: current(study, name) is not None for name in wanted}


def require_safe(study: Study) -> None:
    """Refuse a study whose results would replace one of the user's files."""
    spec, state = study.spec, State(study.results)
    tables = [part.table for part in (spec.population, spec.individuals) if part and part.table]
    with study.about("model"):
        inputs = [study.path, *model_files(study), *map(study.locate, tables)]
    written = [file for stage in STAGES.values() for file in stage.files(study)]
    places = [*written, state.path, study.store]
    if len({place.resolve() for place in places}) < len(places):
        raise UqpopError(
            f"{study.path.name}: infer.table, train.save or train.store names another result's "
            "path."
        )
    for file in places:
        for source in inputs:
            if file.resolve().is_relative_to(source.resolve()):
                raise UqpopError(
                    f"{file} would be written over or into {source}, which the study reads. Choose "
                    "another place with results, infer.table, train.save or train.store."
                )
    # A surrogate may come from version control, without the folder of results.
    if foreign := [f for f in written if state.is_foreign(f) and not _is_surrogate(f, study)]:
        raise UqpopError(
            f"This study did not write {quoted(foreign)}, and would replace it. Move it away, or "
            "choose another place with results, infer.table or train.save."
        )
    for name in "infer", "forecast":
        for table in STAGES[name].files(study):
            if state.was_edited(name, table):
                raise UqpopError(
                    f"{table} has been edited since the study wrote it, and would be replaced. "
                    "Rename it to keep the edits, or delete it."
                )


def _is_surrogate(file: Path, study: Study) -> bool:
    with suppress(UqpopError):
        return file == study.surrogate_path and bool(read_surrogate(file))
    return False

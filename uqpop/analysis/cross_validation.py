"""Leave each individual out, and see which way of predicting it does best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby, product
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from uqpop.analysis.scoring import regression, scores
from uqpop.analysis.trials import Trials, columns_among
from uqpop.arrays import BoolArray, FloatArray, IntArray, Seed, generator
from uqpop.display import Printable, number
from uqpop.errors import UqpopError, require_count, require_known
from uqpop.inference import Prior, population_prior, standard_prior
from uqpop.inference.construction import require_model
from uqpop.inference.summary import require_probability
from uqpop.likelihood.noise.entries import noise_moments
from uqpop.models import Model
from uqpop.population.curves import MODEL_ERRORS
from uqpop.population.description import LEAST_ROWS
from uqpop.population.inversion import ESTIMATORS

PRIORS: dict[str, dict[str, Any]] = {
    "population prior": {},
    "hierarchical prior": {"estimator": "hierarchical"},
}
PRIOR_OPTIONS = ("outputs", "estimator", "model_error")
STANDARD, ALONE, REGRESSION = "ordinary Bayes", "population alone", "regression"
# With more individuals than this, one more changes a prior little, and a tenth is left out at once.
MOST_LEFT_OUT_SINGLY, FOLDS = 100, 10
# This many individuals give a coverage to 1.3%.
MOST_TESTED = 500
SAMPLES = 2**14

Sample = tuple[FloatArray, FloatArray]  # values and their weights


@dataclass(frozen=True, repr=False)
class CrossValidation(Printable):
    """`predictions` has a row for each method and reading, with a `refusal` if it has no answer."""

    predictions: pd.DataFrame
    target: str
    level: float

    @cached_property
    def scores(self) -> pd.DataFrame:
        """By method: `rmse`, `crps`, the intervals' `width`, `held`, `answered` and `refused`."""
        table = self.predictions
        parts = table.assign(
            square=(table["mean"] - table["truth"]) ** 2,
            width=table["high"] - table["low"],
            refused=table["refusal"] != "",
        )
        result = parts.groupby("method", sort=False).agg(
            rmse=("square", "mean"),
            crps=("crps", "mean"),
            width=("width", "mean"),
            held=("held", "sum"),
            answered=("mean", "count"),
            refused=("refused", "sum"),
        )
        return result.assign(rmse=np.sqrt(result["rmse"]))

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows, notes = [["", "RMSE", "CRPS", "width", f"{self.level:.0%} intervals holding"]], []
        for method, row in self.scores.iterrows():
            figures = [
                number(row[key]) if row["answered"] else "" for key in ("rmse", "crps", "width")
            ]
            rows.append([str(method), *figures, f"{row['held']:.0f} of {row['answered']:.0f}"])
            if row["refused"]:
                reasons = self.predictions["refusal"][self.predictions["method"] == method]
                notes.append(
                    f"{method}: {row['refused']:.0f} refused. {reasons[reasons != ''].iloc[0]}"
                )
        return f'Predictions of "{self.target}" for individuals left out', rows, notes


def cross_validate(
    model: Model,
    table: pd.DataFrame,
    noise: Mapping[str, Any],
    *,
    given: str | Sequence[str],
    target: str,
    given_rows: Any = None,
    target_rows: Any = None,
    population_noise: Mapping[str, Any] | None = None,
    priors: Mapping[str, Mapping[str, Any]] | None = None,
    population_size: int | None = None,
    draws: int = 20,
    transform: Callable[[FloatArray], FloatArray] | None = None,
    conditions: Mapping[str, Any] | None = None,
    level: float = 0.9,
    samples: int = SAMPLES,
    seed: Seed = None,
) -> CrossValidation:
    """Predict each individual's `target` from its `given` outputs and the rest of the table.

    `noise` is that of an individual's readings, and `population_noise` is passed to
    `population_prior`. In a long table, `given_rows` and `target_rows` mark the rows that count.
    `priors` maps a name to options of `population_prior`, or to the `outputs` that it may use.
    With `population_size`, that many individuals are drawn as the population, `draws` times.
    `transform`, such as `np.exp`, puts the target into the units in which it is scored.
    """
    require_model(model)
    if not isinstance(table, pd.DataFrame) or not isinstance(target, str):
        raise UqpopError("table must be a DataFrame, and target the name of one output.")
    if not (transform is None or callable(transform)):
        raise UqpopError(f"transform must be a function such as np.exp, not {transform!r}.")
    level, rng = require_probability(level, "level"), generator(seed)
    trials = Trials.of_table(model, table, (given, given_rows), (target, target_rows), conditions)
    if not trials.testable.any():
        raise UqpopError("No individual has both a given reading and a reading of the target.")
    makers = {
        name: _maker(trials, table, options, population_noise, conditions, samples)
        for name, options in _checked(PRIORS if priors is None else priors).items()
    }
    standard, records = standard_prior(model, samples=samples, seed=rng), []
    trials.require_noise(noise)
    # Ordinary Bayes owes nothing to the population, so it answers each individual once.
    nobody = _Fold(trials, np.zeros(0, np.intp), noise, int(rng.integers(2**63)))
    ordinary = partial(nobody.informed, lambda: standard)
    scored = partial(_scored, trials, transform, level)
    remembered = cache(partial(scored, ordinary))
    for others, tested in _splits(trials.testable, population_size, draws, rng):
        rows, own = np.concatenate([trials.rows[i] for i in others]), int(rng.integers(2**63))
        fold = _Fold(trials, others, noise, own)
        made = {name: _once(partial(make, rows, own)) for name, make in makers.items()}
        methods = {ALONE: partial(fold.alone, next(iter(made.values())))} if made else {}
        methods |= {name: partial(fold.informed, prior) for name, prior in made.items()}
        answers = {name: partial(scored, method) for name, method in methods.items()}
        everyone: dict[str, Callable[[int], list[dict[str, Any]]]]
        everyone = {STANDARD: remembered, **answers, REGRESSION: partial(scored, fold.regressed)}
        for (name, answer), who in product(everyone.items(), tested):
            head = {"method": name, "individual": table.index[trials.rows[who][0]]}
            records += [head | row for row in answer(who)]
    return CrossValidation(pd.DataFrame(records), target, level)


def _checked(priors: Any) -> Mapping[str, Mapping[str, Any]]:
    if not isinstance(priors, Mapping) or not all(isinstance(o, Mapping) for o in priors.values()):
        raise UqpopError('priors must map names to options, as {"kde": {"estimator": "kde"}} does.')
    for name, options in priors.items():
        if name in (STANDARD, ALONE, REGRESSION):
            raise UqpopError(f'"{name}" already names a method; call that prior something else.')
        require_known(options, PRIOR_OPTIONS, "option of a prior")
        require_known([options.get("estimator", "auto")], ESTIMATORS, "estimator")
        require_known([options.get("model_error", "auto")], MODEL_ERRORS, "model_error setting")
    return priors


def _maker(
    trials: Trials,
    table: pd.DataFrame,
    options: Mapping[str, Any],
    noise: Mapping[str, Any] | None,
    conditions: Mapping[str, Any] | None,
    samples: int,
) -> Callable[[IntArray, int], Prior]:
    """The function that builds one kind of prior from some of the table's rows."""
    model, rest = trials.model, {key: options[key] for key in options if key != "outputs"}
    kept = columns_among(model, options.get("outputs", trials.names), trials.names, "outputs")
    table = table.drop(columns=list(set(trials.names) - set(kept)))
    if noise:
        noise_moments(model, noise)
        columns = set(model.layout.locate(kept))
        noise = {key: noise[key] for key in noise if columns & set(model.layout.locate([key]))}
    return lambda rows, seed: population_prior(
        model, table.iloc[rows], noise, conditions=conditions, samples=samples, seed=seed, **rest
    )


def _once(make: Callable[[], Prior]) -> Callable[[], Prior]:
    """A function that returns this prior, or raises its refusal, without making it again."""
    try:
        result: Prior | UqpopError = make()
    except UqpopError as refusal:
        result = refusal

    def prior() -> Prior:
        if isinstance(result, UqpopError):
            raise result
        return result

    return prior


def _splits(
    testable: BoolArray, size: int | None, draws: int, rng: np.random.Generator
) -> Iterator[tuple[IntArray, IntArray]]:
    """Each population, with the individuals that are tested against it."""
    count = len(testable)
    if count <= LEAST_ROWS:
        raise UqpopError(f"The table has {count} individuals; it takes at least {LEAST_ROWS + 1}.")
    if size is not None:
        size = require_count(size, "population_size", LEAST_ROWS, count - 1)
        for _ in range(draws := require_count(draws, "draws", 1, 10_000)):
            others, rest = np.split(rng.permutation(count), [size])
            yield np.sort(others), rest[testable[rest]][: -(-MOST_TESTED // draws)]
        return
    tested = np.flatnonzero(testable)
    folds = len(tested) if len(tested) <= MOST_LEFT_OUT_SINGLY else FOLDS
    if folds < len(tested):
        tested = rng.permutation(tested)[:MOST_TESTED]
    for fold in np.array_split(tested, folds):
        yield np.setdiff1d(np.arange(count), fold), fold


@dataclass(frozen=True)
class _Fold:
    """The ways to predict an individual's targets, each giving one sample for each target."""

    trials: Trials
    others: IntArray
    noise: Any
    seed: int

    def informed(self, prior: Callable[[], Prior], who: int) -> list[Sample]:
        return self.alone(lambda: self.trials.posterior(prior(), who, self.noise, self.seed), who)

    def alone(self, prior: Callable[[], Prior], who: int) -> list[Sample]:
        source, trials, samples = prior(), self.trials, []
        for row, cells in groupby(trials.targets(who), itemgetter(0)):
            names = [trials.names[column] for _, column in cells]
            prediction = source.predict(
                self.noise, outputs=names, conditions=trials.conditions(row), seed=self.seed
            )
            for name, values in zip(names, prediction.values.T, strict=True):
                prediction.mean[name]  # refuses an output that is too often undefined
                kept = np.isfinite(values) & (prediction.weights > 0)
                samples.append((values[kept], prediction.weights[kept]))
        return samples

    def regressed(self, who: int) -> list[Sample]:
        features, own = self.trials.regressors(who, self.others)
        responses = self.trials.responses(who, self.others).T
        draws = [regression(features, response, own) for response in responses]
        return [(values, np.ones(len(values))) for values in draws]


def _scored(
    trials: Trials,
    transform: Callable[[FloatArray], FloatArray] | None,
    level: float,
    method: Callable[[int], list[Sample]],
    who: int,
) -> list[dict[str, Any]]:
    """A record of each of this individual's targets under one method."""
    convert, records = transform or np.asarray, []
    try:
        samples, refusal = method(who), ""
    except UqpopError as error:
        samples, refusal = [], str(error)
    for position, (row, column) in enumerate(trials.targets(who)):
        truth = float(convert(trials.values[row, [column]])[0])
        record = dict.fromkeys(("mean", "low", "high", "crps"), np.nan) | {"held": False}
        if samples:
            record = scores(convert(samples[position][0]), samples[position][1], truth, level)
        place = {"output": trials.names[column], "row": row, "truth": truth}
        records.append(place | record | {"refusal": refusal})
    return records

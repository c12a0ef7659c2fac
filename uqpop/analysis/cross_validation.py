"""Leave each individual out, and see which way of predicting it does best."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqpop.analysis.scoring import scores
from uqpop.analysis.trials import Outcome, Trials, columns_among
from uqpop.arrays import BoolArray, FloatArray, IntArray, Seed, generator
from uqpop.display import Printable, number
from uqpop.errors import UqpopError, require_count, require_known
from uqpop.inference import Prior, population_prior, standard_prior
from uqpop.inference.construction import require_model
from uqpop.inference.summary import require_probability
from uqpop.likelihood.noise.entries import noise_by_name, with_defaults
from uqpop.models import Model
from uqpop.population.inversion.description import LEAST_ROWS
from uqpop.population.pipeline import ESTIMATORS, MODEL_ERRORS
from uqpop.progress import working

PRIORS: dict[str, dict[str, Any]] = {
    "population prior": {},
    "hierarchical prior": {"estimator": "hierarchical"},
}
PRIOR_OPTIONS = ("outputs", "estimator", "model_error", "covariates", "shared")
STANDARD, ALONE, REGRESSION = "ordinary Bayes", "population alone", "regression"
# With more individuals than this, one more changes a prior little, and a tenth is left out at once.
MOST_LEFT_OUT_SINGLY, FOLDS = 100, 10
# This many individuals give a coverage to 1.3%.
MOST_TESTED = 500
SAMPLES = 2**14

Transform = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True, repr=False)
class CrossValidation(Printable):
    """How each method predicted the individuals that were left out.

    A target that is a range has no `truth` and is left out of `rmse`. Its `crps` charges only for
    the probability outside the range, and an interval holds it by reaching into it.

    Attributes
    ----------
    predictions : DataFrame
        A row for each method and reading, with the `individual`, the `output`, its `row` in the
        table, `truth`, `mean`, `low`, `high`, `crps`, `held`, and a `refusal` if it has no answer.
    target : str
    level : float
        The probability of the intervals.
    """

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
        if (
            ranges := self.predictions["truth"]
            .isna()
            .groupby(self.predictions["method"])
            .sum()
            .max()
        ):
            notes.append(
                f"{ranges:,} of the targets are ranges. RMSE leaves them out, and an interval "
                "holds one if it reaches into it."
            )
        return f'Predictions of "{self.target}" for individuals left out', rows, notes


@working("Cross-validating")
def cross_validate(
    model: Model,
    table: pd.DataFrame,
    noise: Mapping[Any, Any] | None = None,
    *,
    given: str | Sequence[str],
    target: str,
    given_rows: Any = None,
    target_rows: Any = None,
    covariates: Sequence[str] = (),
    shared: Sequence[str] = (),
    population_noise: Mapping[Any, Any] | None = None,
    priors: Mapping[str, Mapping[str, Any]] | None = None,
    population_size: int | None = None,
    draws: int = 20,
    transform: Transform | None = None,
    conditions: Mapping[str, Any] | None = None,
    level: float = 0.9,
    samples: int = SAMPLES,
    seed: Seed = None,
) -> CrossValidation:
    """Predict each individual's `target` from its `given` outputs and the rest of the table.

    Parameters
    ----------
    model, table
        As for `population_prior`.
    noise : mapping, optional
        That of an individual's readings; by default, what the rest of the table shows.
    given, target : str
        Outputs, curves or points of curves. `given` may be a list.
    given_rows, target_rows : array of bool, optional
        In a long table, the rows that count.
    covariates, shared, population_noise, conditions, samples
        Passed to `population_prior`. The regression gets the covariates too.
    priors : mapping, optional
        Names, each with options of `population_prior`, or the `outputs` that it may use.
    population_size, draws : int, optional
        That many individuals are drawn as the population, `draws` times.
    transform : callable, optional
        A monotone function, such as `np.exp`, into the units in which the target is scored.
    level : float
        The probability of each interval.
    seed : int or Generator, optional

    Returns
    -------
    CrossValidation

    Notes
    -----
    The target's noise is added to predictions, since the truth is itself a reading. Ordinary Bayes
    borrows the first prior's noise if none is given. The regression also uses conditions that are
    constant within each individual, matches a long table's rows by their order, and takes a range
    at its middle or its one finite end. A history keeps the inputs of the rows that do not count.

    With over 100 individuals, up to 500 are tested, a tenth of them left out at a time.

    Examples
    --------
    >>> few = table.loc[:5]
    >>> result = uq.cross_validate(
    ...     model, few, {"depth": 0.02}, given="depth", target="depth", priors={"fleet": {}},
    ...     given_rows=few["years"] == 1, target_rows=few["years"] == 10, samples=4096,
    ...     population_noise={"depth": 0.02},
    ... )
    >>> crps = result.scores["crps"]
    >>> print(crps["fleet"] < crps["ordinary Bayes"])
    True
    """
    require_model(model)
    if not isinstance(table, pd.DataFrame) or not isinstance(target, str):
        raise UqpopError("table must be a DataFrame, and target the name of one output.")
    if not (transform is None or callable(transform)):
        raise UqpopError(f"transform must be a function such as np.exp, not {transform!r}.")
    level, rng = require_probability(level, "level"), generator(seed)
    common = {"covariates": covariates, "shared": shared, "samples": samples}
    kinds = {name: {**common, **own} for name, own in _checked(priors).items()}
    names = [_listed(options["covariates"]) for options in (common, *kinds.values())]
    require_known(itertools.chain(*names), list(map(str, table.columns)), "covariate")
    for options in kinds.values():
        require_known(_listed(options["shared"]), model.initial.names, "shared parameter")
    asked = (given, given_rows), (target, target_rows)
    trials = Trials.of_table(model, table, *asked, conditions, names[0])
    if not trials.testable.any():
        raise UqpopError("No individual has both a given reading and a reading of the target.")
    noise_by_name(model, noise := {} if noise is None else noise)
    makers = {name: _maker(trials, own, population_noise) for name, own in kinds.items()}
    standard, records = standard_prior(model, samples=samples, seed=rng), []
    for others, tested in _splits(trials.testable, population_size, draws, rng):
        rows, own = trials.rows_of(others), int(rng.integers(2**63))
        made = {name: make(rows, own) for name, make in makers.items()}
        methods = _bayesian(trials, standard, made, tested, noise, own)
        for name, outcomes in (methods | {REGRESSION: trials.regressed(tested, others)}).items():
            for who, outcome in zip(tested, outcomes, strict=True):
                head = {"method": name, "individual": trials.labels[who]}
                records += [head | row for row in _scored(trials, who, outcome, transform, level)]
    return CrossValidation(pd.DataFrame(records), target, level)


def _listed(names: Any) -> list[str]:
    return [] if names is None else [names] if np.ndim(names) == 0 else list(names)


def _checked(priors: Any) -> Mapping[str, Mapping[str, Any]]:
    priors = PRIORS if priors is None else priors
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
    trials: Trials, options: Mapping[str, Any], noise: Mapping[Any, Any] | None
) -> Callable[[IntArray, int], Prior | str]:
    """The function that builds one kind of prior from some of the table's rows, or says why not."""
    model, table, layout = trials.model, trials.table, trials.model.layout
    rest = {key: options[key] for key in options if key != "outputs"}
    if noise is not None and not hasattr(noise, "items"):
        noise_by_name(model, noise)
    kept = present = np.unique(trials.measurements.column)
    if "outputs" in options:
        kept = np.intersect1d(columns_among(model, options["outputs"], present, "outputs"), present)

    def is_kept(key: Any) -> bool:
        return bool(np.isin(layout.locate(key if isinstance(key, tuple) else [key]), kept).any())

    outputs = [name for name in table if name in layout.shapes or name in layout.columns]
    table = table.drop(columns=[name for name in outputs if not is_kept(name)])
    noise = noise and {key: noise[key] for key in noise if is_kept(key)}

    def make(rows: IntArray, seed: int) -> Prior | str:
        try:
            return population_prior(
                model, table.iloc[rows], noise, conditions=trials.conditions, seed=seed, **rest
            )
        except UqpopError as refusal:
            return str(refusal)

    return make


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


def _bayesian(
    trials: Trials,
    standard: Prior,
    made: Mapping[str, Prior | str],
    tested: IntArray,
    noise: Mapping[Any, Any],
    seed: int,
) -> dict[str, Iterable[Outcome]]:
    """By method, each tested individual's outcome. A prior that was refused is its reason."""

    def outcomes(prior: Prior | str, lender: Prior | str, informed: bool) -> Iterable[Outcome]:
        if isinstance(prior, str):
            return [prior] * len(tested)
        own = with_defaults(trials.model, noise, {} if isinstance(lender, str) else lender.noise)
        try:
            trials.require_noise(own)
        except UqpopError:
            if isinstance(lender, str):
                return [lender] * len(tested)
            raise
        return trials.predicted(prior, tested, own, informed, seed)

    # Ordinary Bayes has no table, so it takes any noise that was not stated from the first prior.
    first = next(iter(made.values()), standard)
    methods = {STANDARD: outcomes(standard, first, True)}
    if made:
        methods[ALONE] = outcomes(first, first, False)
    return methods | {name: outcomes(prior, prior, True) for name, prior in made.items()}


def _scored(
    trials: Trials, who: int, outcome: Outcome, transform: Transform | None, level: float
) -> Iterator[dict[str, Any]]:
    """A record of each of this individual's targets under one method."""
    convert, read = transform or np.asarray, trials.measurements
    names = list(trials.model.layout.columns)
    for position, reading in enumerate(trials.targets(who)):
        with np.errstate(all="ignore"):
            ends = convert(np.array([read.low[reading], read.high[reading]]))
        # The open end of a range may lie beyond a transform's domain.
        least, most = np.sort(np.where(np.isnan(ends), [-np.inf, np.inf], ends)).tolist()
        record: dict[str, Any] = {"output": names[read.column[reading]]}
        record["row"] = int(read.origin[read.row[reading]])
        record["truth"] = np.nan if read.ranged[reading] else float(ends[0])
        if isinstance(outcome, str):
            blank = dict.fromkeys(("mean", "low", "high", "crps"), np.nan)
            yield record | blank | {"held": False, "refusal": outcome}
        else:
            yield (
                record | scores(convert(outcome[position]), (least, most), level) | {"refusal": ""}
            )

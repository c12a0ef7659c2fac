"""A surrogate against fresh runs of its full model: outputs, prior and posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqpop.analysis.correction import Corrected
from uqpop.arrays import FloatArray, Seed, generator, sobol_normal
from uqpop.display import ByName, Printable
from uqpop.errors import UqpopError, quoted, require_count, require_known
from uqpop.files import PathLike
from uqpop.inference import Posterior, Prior, population_prior, standard_prior
from uqpop.inference.construction import require_model
from uqpop.models import Model, run_points
from uqpop.sampling.weights import resample
from uqpop.surrogate import Surrogate

LEAST_RUNS, MOST_RUNS = 6, 500
# The posterior's runs are spent in this many rounds, each where the last round put it.
ROUNDS = 2
# A few runs may well show a few times the claimed error; more than this is no accident.
ERROR_FACTOR = 4.0
# Errors below this share of an output's spread change no answer, whatever was claimed.
SLIGHT_ERROR = 1e-4
# The surrogate's error is inside its posterior, so the correction should be too.
MOST_SHIFT = 2.5
POPULATION_OPTIONS = ("estimator", "model_error", "samples", "conditions", "covariates", "shared")


@dataclass(frozen=True, repr=False)
class Validation(Printable):
    """What the full model's runs showed.

    `error` and `claimed` give each output's RMSE over its standard deviation: on the fresh runs,
    and as the surrogate estimated it. `prior` and `posterior` are corrected by the runs. The shifts
    say how far each mean moved, in standard deviations of the surrogate's own answer.
    """

    error: ByName[float]
    claimed: ByName[float]
    runs: int
    failed: int
    prior: Prior | None
    posterior: Posterior | None
    prior_shift: ByName[float]
    posterior_shift: ByName[float]

    @property
    def faults(self) -> list[str]:
        """Each way in which the surrogate did worse than it claims."""
        faults = [
            f'The error of "{name}" is {error:.2g}, against a claimed {self.claimed[name]:.2g}.'
            for name, error in self.error.items()
            if error > max(ERROR_FACTOR * self.claimed[name], SLIGHT_ERROR)
        ]
        for kind, shifts in ("prior", self.prior_shift), ("posterior", self.posterior_shift):
            faults += [
                f'The {kind} mean of "{name}" moved by {shift:.2g} standard deviations.'
                for name, shift in shifts.items()
                if abs(shift) > MOST_SHIFT
            ]
        return faults

    @property
    def passed(self) -> bool:
        """Whether there are no `faults`."""
        return not self.faults

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [["output", "error", "claimed"]]
        rows += [
            [name, f"{self.error[name]:.2g}", f"{self.claimed[name]:.2g}"] for name in self.error
        ]
        notes = [
            f"Corrected by the full model, the {kind} means move by "
            + ", ".join(f"{shift:+.2g} sd ({name})" for name, shift in shifts.items())
            + "."
            for kind, shifts in (("prior", self.prior_shift), ("posterior", self.posterior_shift))
            if shifts
        ]
        if self.failed:
            notes.append(f"{self.failed} of the runs failed.")
        notes += self.faults or ["The surrogate is as good as it claims."]
        return f"Surrogate against {self.runs} runs of the full model", rows, notes


def validate(
    surrogate: Surrogate,
    model: Model,
    population: Any = None,
    data: Mapping[str, Any] | None = None,
    noise: Mapping[str, Any] | None = None,
    *,
    population_noise: Mapping[str, Any] | None = None,
    population_options: Mapping[str, Any] | None = None,
    conditions: Mapping[str, Any] | None = None,
    runs: int = 20,
    seed: Seed = None,
    store: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Validation:
    """Compare a surrogate with fresh runs of its model, and correct a prior and a posterior.

    Parameters
    ----------
    surrogate : Surrogate
    model : Model
        The full model.
    population, population_noise : optional
        As `population` and `noise` of `population_prior`. Runs are then also made where the prior
        lies.
    data, noise, conditions : mapping, optional
        As for `infer`. Runs are then also made where the posterior lies.
    population_options : mapping, optional
        Further options of `population_prior`.
    runs : int
        The number of runs across the initial distribution, and in each of those places.
    seed, store, workers, scheduler, progress
        As for `train`.

    Returns
    -------
    Validation
        A Gaussian process through the surrogate's misses corrects its `prior` and `posterior`.
        `passed` is False if an error is over four times the claimed one, or a mean moved by over
        2.5 standard deviations.

    Examples
    --------
    >>> smooth = uq.Model(lambda a: {"q": np.exp(a)}, {"a": stats.uniform(0, 1)})
    >>> uq.validate(uq.train(smooth, runs=12), smooth, runs=8).error["q"] < 0.001
    True
    """
    _require_pair(surrogate, model)
    run_options = {"store": store, "workers": workers, "scheduler": scheduler, "progress": progress}
    runs = require_count(runs, "runs", LEAST_RUNS, MOST_RUNS)
    options = {} if population_options is None else population_options
    require_known(options, POPULATION_OPTIONS, "population option")

    def prior_on(stand_in: Model) -> Prior:
        if population is None:
            return standard_prior(stand_in)
        return population_prior(stand_in, population, population_noise, **options)

    def posterior_on(prior: Prior) -> Posterior:
        return prior.infer({} if data is None else data, noise, conditions=conditions)

    # The cheap answers come first, so that a mistake in the arguments costs no run.
    first_prior = prior_on(surrogate)
    first = None if data is None and noise is None else posterior_on(first_prior)
    # A generator of its own keeps these points away from the training design's.
    trial = _Trial(
        surrogate, model, np.random.default_rng(generator(seed).integers(2**63)), run_options
    )
    misses = trial.run(
        surrogate.inputs.from_scores(sobol_normal(runs, len(model.inputs), trial.rng))
    )
    error = {name: _relative(misses[:, span], trial.spread[span]) for name, span in trial.spans}
    prior = posterior = None
    if ratio := first_prior.density.ratio:
        local = len(trial.points)
        trial.run_at(first_prior, ratio.setting[None], runs)
        prior = prior_on(trial.corrected(local))
    if first:
        posterior, local = first, len(trial.points)
        for count in map(len, np.array_split(range(runs), ROUNDS)):
            trial.run_at(posterior, first.likelihood.sites.settings, count)
            posterior = posterior_on(prior_on(trial.corrected(local)))
    shifts = _shifts(first_prior, prior), _shifts(first, posterior)
    made = len(trial.points) + trial.failed
    return Validation(ByName(error), surrogate.error, made, trial.failed, prior, posterior, *shifts)


class _Trial:
    """The full model's runs so far, and by how much the surrogate missed each."""

    def __init__(
        self, surrogate: Surrogate, model: Model, rng: np.random.Generator, options: dict[str, Any]
    ) -> None:
        self.surrogate, self.model, self.rng, self.options = surrogate, model, rng, options
        self.spans = list(surrogate.layout.spans.items())
        self.points = np.empty((0, len(model.inputs)))
        self.misses, self.failed = np.empty((0, surrogate.layout.width)), 0
        scores = sobol_normal(
            int(np.clip(2**22 // surrogate.layout.width, 64, 4096)), len(model.inputs), rng
        )
        self.spread = np.nanstd(surrogate.evaluate(surrogate.inputs.from_scores(scores)), axis=0)

    def run(self, points: FloatArray) -> FloatArray:
        """Run the model at those points where the surrogate claims to know it; give the misses."""
        points = points[self.surrogate.trusted(points)]
        order = [self.surrogate.inputs.names.index(name) for name in self.model.inputs.names]
        runs = run_points(self.model, points[:, order], **self.options)
        wanted = self.surrogate.layout
        if different := [
            n for n, shape in wanted.shapes.items() if runs.layout.shapes.get(n) != shape
        ]:
            raise UqpopError(f"The model does not give the surrogate's output {quoted(different)}.")
        misses = runs.values[:, runs.layout.locate(wanted.shapes)] - self.surrogate.evaluate(points)
        finished = np.isfinite(misses).all(axis=1)
        self.points = np.vstack([self.points, points[finished]])
        self.misses = np.vstack([self.misses, misses[finished]])
        self.failed += int((~finished).sum())
        return misses[finished]

    def run_at(self, belief: Prior, settings: FloatArray, count: int) -> None:
        """Run the model at samples of `belief`, taking these settings of the conditions in turn."""
        values = belief.solution.samples.values[resample(belief.weights, count, self.rng)]
        self.run(np.hstack([values, settings[np.arange(count) % len(settings)]]))

    def corrected(self, local: int) -> Corrected:
        """The surrogate corrected by all runs, with the error seen in those from `local` on."""
        return Corrected(self.surrogate, self.points, self.misses, local)


def _require_pair(surrogate: Any, model: Any) -> None:
    if not isinstance(surrogate, Surrogate):
        raise UqpopError("validate takes a surrogate first, and then its full model.")
    require_model(model)
    if set(model.inputs.names) != set(surrogate.inputs.names):
        raise UqpopError(
            f"The surrogate takes {quoted(surrogate.inputs.names)}, but the model takes "
            f"{quoted(model.inputs.names)}."
        )


def _relative(misses: FloatArray, spread: FloatArray) -> float:
    """The RMSE over the standard deviation, both pooled over a curve's columns."""
    error, scale = np.sqrt(np.mean(misses**2)), np.sqrt(np.mean(spread**2))
    return float(error / max(scale, error * SLIGHT_ERROR)) if error else 0.0


def _shifts(before: Prior | None, after: Prior | None) -> ByName[float]:
    if before is None or after is None:
        return ByName({})
    return ByName(
        {n: (after.mean[n] - before.mean[n]) / (before.sd.get(n) or np.inf) for n in before.names}
    )

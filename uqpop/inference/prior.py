"""Priors and posteriors. A posterior is a prior that has seen data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray, Seed, generator, seed_number
from uqpop.data.measurements import Measurements
from uqpop.display import ByName
from uqpop.errors import UqpopError
from uqpop.files import PathLike
from uqpop.inference.checks import PredictiveCheck, predictive_check
from uqpop.inference.density import PriorDensity
from uqpop.inference.dilution import diluted
from uqpop.inference.engine import Answer, answer_one, log_evidence, relative_gain
from uqpop.inference.export import to_arviz
from uqpop.inference.life import Life, remaining_life
from uqpop.inference.log_density import log_density
from uqpop.inference.methods import UNGUIDED, Solution
from uqpop.inference.peak import most_probable
from uqpop.inference.prediction import Prediction, predict
from uqpop.inference.quantities import Origin, Quantity, inferred_quantity
from uqpop.inference.records import save
from uqpop.inference.solving import Request
from uqpop.inference.state import State
from uqpop.inference.summary import Summary
from uqpop.likelihood.arguments import as_simulated, read
from uqpop.likelihood.clock import checked_order
from uqpop.likelihood.groups import continued
from uqpop.likelihood.noise.entries import with_defaults
from uqpop.models import Layout, Model
from uqpop.population.effects import effects
from uqpop.population.inversion.check import Check
from uqpop.population.reading.findings import Outlier, outlier_notes, outlier_table, outliers_of
from uqpop.progress import working
from uqpop.sampling.weights import expectation

if TYPE_CHECKING:
    import pandas as pd

# Up to this many times its readings, a posterior's peaks have only moved, and need no new search.
SLIGHT = 1.1


class Prior(Summary):
    """A distribution of a model's parameters, made by `population_prior` or `standard_prior`.

    Attributes
    ----------
    check : Check or None
        How well a population prior reproduces its population. It prints as a table, and has the
        `estimator` that made the prior, a `verdict`, the share of mass that is `misplaced` beyond
        chance, and the share of the population that is `unreachable` by the model.

    Examples
    --------
    >>> prior.names
    ('start', 'rate')
    >>> prior.check.estimator
    'hierarchical'
    """

    measurements: Measurements | None = None

    def __init__(self, density: PriorDensity, check: Check | None) -> None:
        self.density, self.check = density, check
        self.layout = Layout(dict.fromkeys(self.model.initial.names, ()))

    @property
    def model(self) -> Model:
        """The model whose parameters these are."""
        return self.density.model

    @cached_property
    def state(self) -> State:
        """The weighted samples, with the model's error that goes with them."""
        return State(Solution.of_prior(self.density), None, self.density.error)

    @property
    def solution(self) -> Solution:
        """The weighted samples."""
        return self.state.solution

    @cached_property
    def weights(self) -> FloatArray:  # type: ignore[override]
        """The samples' weights, shape (samples,). They sum to 1."""
        return self.solution.weighted.weights

    @property
    def values(self) -> FloatArray:
        """The samples in the user's units, shape (samples, len(names))."""
        return self.solution.samples.values

    @property
    def _origin(self) -> Origin:
        return Origin(self.state, self.density)

    @property
    def _efficiency(self) -> float:
        return self.solution.weighted.efficiency

    def _quantity(self, column: int) -> Quantity:
        return inferred_quantity(self._origin, column)

    @property
    def kl(self) -> float:
        """The Kullback-Leibler divergence from the initial distribution, in nats."""
        return float(self.solution.weighted.kl)

    @property
    def effective_size(self) -> float:
        """The number of independent samples that the weighted ones are worth."""
        return float(self.solution.weighted.effective_size)

    @cached_property
    def monte_carlo_error(self) -> ByName[float]:
        """The standard error of each mean, in its units. It errs high with few parameters."""
        efficiency = self.solution.weighted.efficiency
        return self._by_name(
            lambda values, weights: float(
                np.linalg.norm(weights * (values - weights @ values)) / np.sqrt(efficiency)
            )
        )

    @property
    def noise(self) -> dict[Any, Any]:
        """The noise of the population's table, as stated or as learned, by output.

        It is the default wherever readings come without noise. An output is missing if the table
        could not show its noise.
        """
        return dict(self.density.findings.noise)

    @property
    def outliers(self) -> "pd.DataFrame":
        """The readings that were left out as gross errors: the table's, or a posterior's own.

        The columns are `individual`, `output`, `row`, which counts from 0, and `value`.
        """
        return outlier_table(self.density.findings.outliers)

    @property
    def effects(self) -> "pd.DataFrame":
        """How each parameter moves with each covariate.

        There is a row for each `parameter`, `covariate` and `level`, with the `effect`, its `sd`,
        and a 90% interval from `low` to `high`. That is the change in the parameter's mean for one
        unit of a number, or a category's difference from the whole population. `.plot()` draws it.
        """
        return effects(self.model, self.density.law)

    def given(self, /, **covariates: Any) -> "Prior":
        """The prior of individuals with these covariates; of a posterior, the posterior under it.

        Parameters
        ----------
        **covariates : float or str
            One that is left out or empty is averaged over. A category that the table lacked gets
            the spread between categories, and a number far outside the table's widens the prior.
            Another spelling of a known category, such as "north" or "Nroth", is refused.

        Returns
        -------
        Prior

        Examples
        --------
        >>> prior.given(supplier="North").mean["rate"] > prior.given(supplier="South").mean["rate"]
        True
        """
        return Prior(self.density.given(covariates), self.check)

    def logpdf(self, points: "Mapping[str, Any] | pd.DataFrame") -> Any:
        """The log density, in the user's units.

        Parameters
        ----------
        points : mapping or DataFrame
            A value or an array for each of `names`. Arrays are broadcast together.

        Returns
        -------
        float or array
            In the shape of the points.

        Examples
        --------
        >>> prior.logpdf({"start": 0, "rate": [0.08, 0.1, 0.12]}).shape
        (3,)
        """
        return log_density(self.density, None, 0.0, points)

    def infer(
        self,
        data: Mapping[str, Any],
        noise: Mapping[Any, Any] | None = None,
        method: str = "auto",
        *,
        conditions: Mapping[str, Any] | None = None,
        covariates: Mapping[str, Any] | None = None,
        check: bool = True,
        seed: Seed = None,
    ) -> "Posterior":
        """The posterior of one individual.

        Parameters
        ----------
        data : mapping
            Each output's reading, or a list of repeats. A reading may be a `pd.Interval`.
        noise : mapping, optional
            Each output's standard deviation or noise model; by default, `prior.noise`. A random
            simulator needs none with `method="abc"`.
        method : str
            The sampler. "auto" takes the cheapest that passes its own check.
        conditions : mapping, optional
            One value of each condition, or one for each repeat. For a history these are its next
            rows. With several rows, a reading of NaN marks one that was not measured.
        covariates : mapping, optional
            What is known of the individual, as for `given`.
        check : bool
            With False, Bayes' rule is applied even to data that are atypical or cannot be fitted.
        seed : int or Generator, optional

        Returns
        -------
        Posterior
            Given these readings and any earlier ones.

        Notes
        -----
        A posterior's `infer` solves again from the first prior, so no error builds up over updates.
        Updates with the same noise share its unknowns and its correlation. One that adds only new
        points of a curve, under the same conditions, continues the last measurement of that curve.

        Each `method` refuses an answer that fails its own check:

        - "reweight", "importance" and "smc" are the steps of "auto", and "rejection" the paper's.
        - "amortized" starts importance sampling from a map of readings to parameters, which is
          learned once for these outputs and conditions. Where there is no such map, it searches.
          A fleet first tries proposals that are learned among the prior's own samples.
        - "linear" is the closed form, reweighted by the ratio under a population prior.
        - "metropolis", "langevin", "hamiltonian" and "emcee" run at least 64 chains from the
          samples of "auto", whose evidence they keep. Of these only "emcee" jumps between peaks.
          Gradients are exact on a surrogate, and take two runs for each parameter on a function.
        - "laplace" is the normal at the peak, "variational" the normal with the highest evidence
          lower bound, and "transport" a monotone triangular map of one, all in normal scores.
          Weights cannot reveal a peak that they never visit, so they must agree with "auto".
        - "subspace" keeps the initial distribution along directions that the data do not inform.
        - "abc" compares near and far matches for a noisy estimate of its own error.

        Examples
        --------
        >>> first = prior.infer({"depth": 0.21}, {"depth": 0.02}, conditions={"years": 2})
        >>> later = first.infer({"depth": 0.5}, {"depth": 0.02}, conditions={"years": 5})
        >>> later.status, later.sd["rate"] < first.sd["rate"]
        ('ok', True)
        """
        density, earlier = self.density.given(covariates), self.measurements
        if noise is None and method == "abc":
            noise = as_simulated(self.model)
        noise = with_defaults(self.model, noise, density.findings.noise)
        measurements = read(self.model, data, noise, self._with_shared(conditions))
        if earlier:
            origin = measurements.origin + len(earlier.origin)
            measurements = continued(earlier, replace(measurements, origin=origin))
        measurements = checked_order(self.model, measurements, density.findings.clocks)
        request = Request(method, check, seed_number(seed))
        if earlier and len(measurements.row) <= SLIGHT * len(earlier.row) and not covariates:
            request = replace(request, starts=self.solution.peaks)
        result, discounted = answer_one(density, measurements, request)
        outliers = outliers_of(self.model, discounted, [None])
        rows = len(earlier.origin) if earlier else 0
        return Posterior(density, self.check, measurements, result, rows, outliers)

    def _with_shared(self, conditions: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        return self.state.with_shared(conditions) if self.measurements else conditions

    def infer_fleet(
        self,
        table: "pd.DataFrame",
        noise: Mapping[Any, Any] | None = None,
        quantiles: Sequence[float] = (),
        *,
        level: float = 0.9,
        conditions: Mapping[str, Any] | None = None,
        predict: Sequence[str] | str = (),
        predict_conditions: Mapping[str, Any] | None = None,
        predict_noise: Mapping[Any, Any] | None = None,
        method: str = "auto",
        progress: bool | None = None,
        workers: int | None = 1,
        scheduler: Any = None,
        seed: Seed = None,
    ) -> "pd.DataFrame":
        """What `infer` gives for each individual of a table.

        Parameters
        ----------
        table : DataFrame
            A column for each measured output, each condition that varies, and each covariate. An
            empty cell is not measured. Rows that share a label of a named index are one individual.
        noise : mapping, optional
            For each output, anything that `infer` takes, the name of a column, or an array or
            Series with a value for each row; by default, `prior.noise`.
        quantiles : list of float
            Each adds a column such as `k_q0.05` for every quantity.
        level : float
            The probability of each interval.
        conditions : mapping, optional
            Values for conditions that have no column, or an empty cell.
        predict : list of str
            Outputs that get the same columns as the parameters. `predict_conditions` replace the
            individual's own, and `predict_noise` makes it the prediction of a measurement.
        method, seed
            As for `infer`.
        progress : bool, optional
            Whether to show a bar; by default, on a terminal.
        workers, scheduler
            The number of processes, or the address of a Dask scheduler.

        Returns
        -------
        DataFrame
            A row for each individual, with `<name>_mean`, `_sd`, `_low` and `_high`,
            `log_evidence`, `information_gain`, `p_value`, and `status`: "ok", "atypical" or why
            there is no answer. `attrs` has the fleet's check of the prior, and its outliers.

        Notes
        -----
        A cell may also hold a `pd.Interval`, a list of repeats or a whole curve. Other columns are
        ignored, but a name that differs from an output's only in case or spaces is refused. A table
        has up to ten million rows.

        A curve's noise may be a list by point, an array of shape (rows, points), or the columns
        `gauge[0]`, `gauge[1]`, ... Each individual infers any unknown noise for itself.

        `attrs` has `level`, `units`, `counts` by status, `outliers` and `check`. The last holds
        `passed`, which is False for at most 1% of right priors and None if no output has 5
        readings; a `verdict`; and by column in `outputs`, the number of `readings`, Kolmogorov's
        `distance`, its `p_value`, the `mean_quantile` and a `histogram` of 10 bins.

        Examples
        --------
        >>> fleet = prior.infer_fleet(table, quantiles=[0.01])
        >>> fleet[["rate_mean", "rate_q0.01", "status"]].shape
        (12, 3)
        """
        from uqpop.inference.fleet import Options, Spread, infer_fleet

        options = Options(
            level, quantiles, predict, predict_conditions, predict_noise, method, seed
        )
        spread = Spread(progress, workers, scheduler)
        return infer_fleet(
            self.density, self.measurements, table, noise, conditions, options, spread
        )

    def predict_fleet(
        self,
        table: "pd.DataFrame",
        noise: Mapping[Any, Any] | None = None,
        *,
        outputs: Sequence[str] | str,
        predict_noise: Mapping[Any, Any] | None = None,
        quantiles: Sequence[float] = (),
        level: float = 0.9,
        conditions: Mapping[str, Any] | None = None,
        method: str = "auto",
        progress: bool | None = None,
        workers: int | None = 1,
        scheduler: Any = None,
        seed: Seed = None,
    ) -> "pd.DataFrame":
        """Outputs at each row's conditions, given all the readings of that row's individual.

        Parameters
        ----------
        table, noise
            As for `infer_fleet`. A row with empty readings asks a question.
        outputs : str or list of str
            What to predict.
        predict_noise : mapping, optional
            With it, such as `prior.noise`, the predictions are of new measurements.
        quantiles, level, conditions, method, progress, workers, scheduler, seed
            As for `infer_fleet`.

        Returns
        -------
        DataFrame
            A row for each row of the table, in its order, with `<output>_mean`, `_sd`, `_low`,
            `_high`, any quantiles, and the individual's `status`.

        Examples
        --------
        >>> rows = {"years": [2, 20], "depth": [0.21, np.nan]}
        >>> asked = pd.DataFrame(rows, pd.Index(["A", "A"], name="serial"))
        >>> prior.predict_fleet(asked, outputs="depth")["depth_mean"].round().tolist()
        [0.0, 2.0]
        """
        from uqpop.inference.fleet import Options, Spread, predict_fleet

        options = Options(level, quantiles, outputs, None, predict_noise, method, seed)
        spread = Spread(progress, workers, scheduler)
        return predict_fleet(
            self.density, self.measurements, table, noise, conditions, options, spread
        )

    @working("Predicting")
    def predict(
        self,
        noise: Mapping[str, Any] | None = None,
        *,
        outputs: Sequence[str] | str | None = None,
        conditions: Mapping[str, Any] | None = None,
        seed: Seed = None,
    ) -> Prediction:
        """The distribution of the outputs; with `noise`, of a new measurement of them.

        Parameters
        ----------
        noise : mapping, optional
            As for `infer`, such as `prior.noise`.
        outputs : str or list of str, optional
            By default, all.
        conditions : mapping, optional
            Each is a value, a distribution, or a list, which makes each output a curve over its
            values. For a history these are the rows that come next.
        seed : int or Generator, optional

        Returns
        -------
        Prediction
            With the model's and the surrogate's errors in it. Unknowns of the noise keep what was
            learned of them, if `noise` gives them the same priors.

        Examples
        --------
        >>> posterior.predict(conditions={"years": [5, 10, 20]}).mean["depth"].shape
        (3,)
        """
        return predict(self._origin, outputs, noise, conditions, generator(seed))

    @working("Predicting")
    def remaining_life(
        self,
        output: str,
        limit: float,
        times: Any,
        *,
        now: float | None = None,
        direction: str = "auto",
        conditions: Mapping[str, Any] | None = None,
        seed: Seed = None,
    ) -> Life:
        """When `output` first reaches `limit`, with the model's error carried along the curve.

        Parameters
        ----------
        output : str
            A curve, or an output that depends on time. It is interpolated between the times, and
            counts as crossing where it becomes infinite or undefined.
        limit : float
            In the output's units.
        times : list or mapping
            The time of each point of a curve, or `{condition: times}` if time is a condition; up
            to 2,000.
        now : float, optional
            Life is counted from then, given survival until then.
        direction : str
            "rising" or "falling"; by default, the curve's overall trend.
        conditions, seed
            As for `predict`.

        Returns
        -------
        Life
            A summary with the one name "life", in the units of the times.

        Examples
        --------
        >>> life = posterior.remaining_life("depth", 1.0, {"years": np.arange(31)}, now=2)
        >>> 6 < life.quantile(0.5)["life"] < 9
        True
        """
        return remaining_life(self._origin, output, limit, times, now, direction, conditions, seed)

    def save(self, path: PathLike) -> None:
        """Write one versioned file for `uq.load`.

        Parameters
        ----------
        path : path
            The file, by custom `.npz`.

        Examples
        --------
        >>> prior.save("prior.npz")
        """
        save(path, self.density, self.check)

    def _categories(self) -> list[str]:
        """The code and the probability of each named category."""
        lines = []
        for name, levels in self.model.initial.categories.items():
            codes = np.rint(self.values[:, self.names.index(name)]).astype(np.intp)
            shares = np.bincount(codes, self.weights, len(levels))
            each = (f"{i} is {level} ({shares[i]:.0%})" for i, level in enumerate(levels))
            lines.append(f"{name}: {', '.join(each)}.")
        return lines

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        if not self.check:
            return "Standard prior", self._table(), self._categories()
        density, title = self.density, "Population prior"
        notes = [f"KL from the initial distribution {self.kl:.3f}.", self.check.verdict]
        notes += self._categories()
        if given := ", ".join(f"{name} = {value}" for name, value in density.covariates.items()):
            title += f", given {given}"
        return title, self._table(), [*notes, *density.error.notes, *density.findings.notes]


class Posterior(Prior):
    """An individual's parameters, given its data. It is a prior, so it takes further readings.

    Attributes
    ----------
    p_value : float
        How usual all its data are under the first prior: the two-sided tail for one reading, and
        for more, the chance of lying further out.
    status : str
        "ok", or "atypical" if `p_value` is below 0.001. Every figure is then that of ordinary
        Bayes, to which it moves evenly in log p from 0.005 down, so that no answer jumps.
    method : str
        The sampler that was used.
    approximation : Approximation or None
        How far off an approximate method was before weights corrected it: `mean_error` in standard
        deviations, `sd_error` as a share, `divergence` in nats, and its own `log_evidence`.

    Examples
    --------
    >>> posterior.status
    'ok'
    >>> posterior.sd["rate"] < posterior.standard.sd["rate"]
    True
    """

    measurements: Measurements

    def __init__(
        self,
        density: PriorDensity,
        check: Check | None,
        measurements: Measurements,
        answer: Answer,
        earlier: int,
        outliers: tuple[Outlier, ...] = (),
    ) -> None:
        super().__init__(density, check)
        self.measurements, self.answer, self.likelihood = measurements, answer, answer.likelihood
        self._earlier, self._outliers = earlier, outliers  # the first is a number of rows
        self.state = State(answer.solution, self.likelihood, self.likelihood.error)
        self.layout = Layout(dict.fromkeys((*self.names, *self.likelihood.unknowns.names), ()))
        self.method, self.p_value = answer.solution.method, float(answer.p_value)
        self.approximation = answer.solution.approximation
        self.status = "atypical" if answer.atypical else "ok"

    @cached_property
    def values(self) -> FloatArray:
        return self.likelihood.quantities(self.solution.samples, self.solution.extra)

    @property
    def outliers(self) -> "pd.DataFrame":
        return outlier_table(self._outliers)

    @cached_property
    def prior(self) -> Prior:
        """The prior before any of this individual's data."""
        return Prior(self.density, self.check)

    @cached_property
    def basis(self) -> PriorDensity:
        """The prior that was used: for an unusual individual, partly the initial distribution."""
        return diluted(self.density, self.answer.odds)

    @property
    def _origin(self) -> Origin:
        return Origin(self.state, self.basis)

    @property
    def _follow_up(self) -> Request:
        """How to find other posteriors of the same readings."""
        return Request(self.method if self.method in UNGUIDED else "auto", False)

    def given(self, /, **covariates: Any) -> "Posterior":
        density, request = self.density.given(covariates), replace(self._follow_up, check=True)
        result, discounted = answer_one(density, self.measurements, request)
        outliers = outliers_of(self.model, discounted, [None])
        return Posterior(density, self.check, self.measurements, result, self._earlier, outliers)

    def logpdf(self, points: "Mapping[str, Any] | pd.DataFrame") -> Any:
        if self.method == "abc":
            raise UqpopError('The method "abc" gives samples, but no density.')
        return log_density(self.basis, self.likelihood, self.total_log_evidence, points)

    @cached_property
    def standard(self) -> "Posterior":
        """What ordinary Bayes makes of the same data."""
        if self.basis.ratio is None:
            return self
        standard = self.density.standard
        result = answer_one(standard, self.likelihood.measurements, self._follow_up)[0]
        return Posterior(standard, None, self.measurements, result, self._earlier, self._outliers)

    @property
    def total_log_evidence(self) -> float:
        """The log density of all this individual's data under the first prior; NaN for ABC."""
        return np.nan if self.method == "abc" else float(self.solution.weighted.log_evidence)

    @cached_property
    def log_evidence(self) -> float:
        """log C̃: the log density of the latest data, given any earlier ones."""
        if not self._earlier or self.method == "abc":
            return self.total_log_evidence
        used = self.likelihood.measurements
        earlier = used.only(used.row < self._earlier)
        before = log_evidence(self.density, earlier, self._follow_up, self.answer.odds)
        return self.total_log_evidence - before

    @property
    def log_evidence_error(self) -> float:
        """The Monte Carlo standard error of `total_log_evidence`."""
        return np.nan if self.method == "abc" else float(self.solution.weighted.log_evidence_error)

    @cached_property
    def complexity(self) -> float:
        """The KL from the first prior, in nats: what the evidence charges for fitting the data."""
        return self.kl - float(
            expectation(self.basis.log_ratio(self.solution.samples), self.weights)
        )

    @property
    def fit(self) -> float:
        """The mean log likelihood, which is `total_log_evidence` + `complexity`."""
        return self.total_log_evidence + self.complexity

    @cached_property
    def map(self) -> ByName[float]:
        """The maximum a posteriori estimate: the peak of the density in the user's units."""
        if self.method == "abc":
            raise UqpopError('The method "abc" gives no density to maximise. Use the mean.')
        peak = most_probable(self.basis, self.likelihood, self.solution)
        return ByName(dict(zip(self.names, peak.tolist(), strict=True)))

    def predictive_check(self, seed: Seed = None) -> PredictiveCheck:
        """Whether the readings are like those that this posterior would produce.

        Parameters
        ----------
        seed : int or Generator, optional

        Returns
        -------
        PredictiveCheck
            It prints three p-values for each noise: of the residuals' `scatter`, their largest
            `outlier`, and a `pattern` of runs along the curve or the conditions. `passed` is False
            if any is below 0.01. `readings` has each reading's quantile among its replicates.

        Examples
        --------
        >>> posterior.predictive_check().passed
        True
        """
        return predictive_check(self.solution, self.likelihood, generator(seed))

    def to_arviz(self, seed: Seed = None) -> Any:
        """The chains, for ArviZ, which the `arviz` extra installs.

        Parameters
        ----------
        seed : int or Generator, optional
            A method without chains gives one chain of samples, drawn by their weights.

        Returns
        -------
        xarray.DataTree
            Its "posterior" has each of `names`, with shape (chains, draws).

        Examples
        --------
        >>> posterior.to_arviz()["posterior"]["rate"].dims
        ('chain', 'draw')
        """
        return to_arviz(self.names, self.values, self.solution.weighted, generator(seed))

    @property
    def information_gain(self) -> float:
        """(KL − standard KL) / standard KL: 0.9 means 90% more than ordinary Bayes learns."""
        return float(relative_gain(self.kl, self.standard.kl))

    def save(self, path: PathLike) -> None:
        own = {"measurements": self.measurements, "earlier": self._earlier}
        save(path, self.density, self.check, self.answer, outliers=self._outliers, **own)

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        gain = f"; information gain {self.information_gain:.1%}" if self.basis.ratio else ""
        errors = [
            self.monte_carlo_error[name] / (self.sd.get(name) or np.inf) for name in self.names
        ]
        evidence = f"{self.log_evidence:.3f}".replace("nan", "undefined")
        p = f"{self.p_value:.2g}".replace("nan", "undefined")
        notes = [
            f"Log evidence {evidence}; KL {self.kl:.3f}{gain}; p-value {p}.",
            f"Monte Carlo error {max(errors):.2g} sd ({self.method}, {self.effective_size:,.0f} "
            "effective samples).",
            *self._categories(),
            *outlier_notes(self._outliers),
        ]
        if self.approximation:
            notes.append(self.approximation.verdict)
        if self.answer.atypical or self.answer.odds > -np.inf:
            word = "Atypical" if self.answer.atypical else "Unusual"
            how = "partly " * bool(self.basis.ratio)
            notes.append(
                f"{word}: these data are unlike the prior's, so this is {how}ordinary Bayes."
            )
        if self.answer.untrusted:
            notes.append(f"{self.answer.untrusted:.1%} is left out, where the model's runs failed.")
        title = "Population posterior" if self.basis.ratio else "Standard posterior"
        return title, self._table(), notes

"""Priors and posteriors. A posterior is a prior that has seen data."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray, Seed, generator
from uqpop.display import ByName
from uqpop.errors import UqpopError
from uqpop.files import PathLike
from uqpop.inference import storage
from uqpop.inference.answer import Answer, answer
from uqpop.inference.background import Background
from uqpop.inference.checks import PredictiveCheck, predictive_check
from uqpop.inference.export import to_arviz
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.methods import UNGUIDED, Solution, solve
from uqpop.inference.peak import most_probable
from uqpop.inference.prediction import Prediction, evened, predict
from uqpop.inference.readings import Readings, as_simulated, read
from uqpop.inference.summary import Summary
from uqpop.inference.typicality import p_value
from uqpop.models import Layout, Model
from uqpop.population.check import Check
from uqpop.population.samples import one_setting
from uqpop.sampling.weights import expectation

if TYPE_CHECKING:
    import pandas as pd


class Prior(Summary):
    """A distribution of a model's parameters, made by `population_prior` or `standard_prior`.

    `check` shows how well a population prior reproduces its population; otherwise it is None.
    """

    likelihood: Likelihood | None = None

    def __init__(self, background: Background, check: Check | None) -> None:
        self.background, self.check = background, check
        self.solution = Solution(background.samples, background.cloud, "reweight")
        self.layout = Layout(dict.fromkeys(self.model.initial.names, ()))
        self.weights = background.cloud.weights

    @property
    def model(self) -> Model:
        """The model whose parameters these are."""
        return self.background.model

    @property
    def values(self) -> FloatArray:
        return self.solution.samples.values

    @property
    def kl(self) -> float:
        """The Kullback-Leibler divergence from the initial distribution, in nats."""
        return self.solution.cloud.kl

    @property
    def effective_size(self) -> float:
        """The number of independent samples that the weighted ones are worth."""
        return self.solution.cloud.effective_size

    @cached_property
    def monte_carlo_error(self) -> ByName[float]:
        """The standard error of each mean, in its units. It errs high with few parameters."""
        efficiency = self.solution.cloud.efficiency
        return self._by_name(
            lambda values, weights: float(
                np.linalg.norm(weights * (values - weights @ values)) / np.sqrt(efficiency)
            )
        )

    def infer(
        self,
        data: Mapping[str, Any],
        noise: Mapping[Any, Any] | None = None,
        method: str = "auto",
        *,
        conditions: Mapping[str, Any] | None = None,
        check: bool = True,
        seed: Seed = None,
    ) -> "Posterior":
        """The posterior of one individual.

        `data` maps an output to a value or a list of repeats, and `noise` maps it to a standard
        deviation or a noise model. A condition has one value, or one for each repeat. With
        `check=False`, Bayes' rule is applied even to data that are atypical or cannot be fitted.
        A random simulator needs no `noise` with `method="abc"`.
        """
        if noise is None and method == "abc":
            noise = as_simulated(self.model)
        earlier = self.likelihood.readings if self.likelihood else ()
        readings = read(self.model, data, noise, with_shared_conditions(self, conditions))
        likelihood = Likelihood((*earlier, *readings), self.background.error)
        result = answer(self.background, likelihood, method, check, generator(seed))
        return Posterior(self.background, self.check, likelihood, result, len(earlier))

    def infer_fleet(
        self, table: "pd.DataFrame", noise: Mapping[str, Any], **options: Any
    ) -> "pd.DataFrame":
        """One row of results for each row of `table`. `uqpop.inference.fleet` lists the options."""
        from uqpop.inference.fleet import infer_fleet

        return infer_fleet(self, table, noise, **options)

    def predict(
        self,
        noise: Mapping[str, Any] | None = None,
        *,
        outputs: Sequence[str] | str | None = None,
        conditions: Mapping[str, Any] | None = None,
        seed: Seed = None,
    ) -> Prediction:
        """The distribution of the outputs; with `noise`, of a new measurement of them."""
        setting = one_setting(self.model, with_shared_conditions(self, conditions))
        solution, likelihood, rng = self.solution, self.likelihood, generator(seed)
        if noise is not None or (likelihood and likelihood.others):
            solution = evened(solution, rng)
        return predict(solution, likelihood, self.background.error, outputs, noise, setting, rng)

    def remaining_life(self, output: str, limit: float, times: Any, **options: Any) -> Any:
        """When a curve will reach a limit. `uqpop.inference.life` lists the options."""
        from uqpop.inference.life import remaining_life

        return remaining_life(self, output, limit, times, **options)

    def save(self, path: PathLike) -> None:
        """Write one versioned file for `uq.load`."""
        storage.save(path, "prior", self.background, {"check": self.check})

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        if not self.check:
            return "Standard prior", self._table(), []
        notes = [f"KL from the initial distribution {self.kl:.3f}.", self.check.verdict]
        return "Population prior", self._table(), [*notes, *self.background.error.notes]


class Posterior(Prior):
    """An individual's parameters, given its data.

    `p_value` says how usual all its data are under the first prior. Below 0.001 `status` is
    "atypical", and every figure is that of ordinary Bayes. `approximation` says how good an
    approximate method was; otherwise it is None.
    """

    likelihood: Likelihood

    def __init__(
        self,
        background: Background,
        check: Check | None,
        likelihood: Likelihood,
        answer: Answer,
        earlier: int,
    ) -> None:
        super().__init__(background, check)
        self.likelihood, self.answer = likelihood, answer
        self._earlier = earlier  # the groups of readings that the prior had already seen
        self.solution, self.weights = answer.solution, answer.solution.cloud.weights
        self.layout = Layout(dict.fromkeys((*self.names, *likelihood.unknowns.names), ()))
        self.method, self.p_value = answer.solution.method, answer.p_value
        self.approximation = answer.solution.approximation
        self.status = "atypical" if answer.atypical else "ok"

    @cached_property
    def values(self) -> FloatArray:
        unknowns, parameters = self.likelihood.unknowns, self.solution.samples.values
        if not len(unknowns):
            return parameters
        return np.hstack(
            [parameters, unknowns.from_scores(self.solution.extra[:, : len(unknowns)])]
        )

    @cached_property
    def prior(self) -> Prior:
        """The prior before any of this individual's data."""
        return Prior(self.background, self.check)

    @property
    def _basis(self) -> Background:
        return self.background.standard if self.answer.atypical else self.background

    @property
    def _follow_up(self) -> str:
        """The method for other posteriors of the same readings."""
        return self.method if self.method in UNGUIDED else "auto"

    @cached_property
    def standard(self) -> "Posterior":
        """What ordinary Bayes makes of the same data."""
        if self._basis.ratio is None:
            return self
        standard = self.background.standard
        solution = solve(standard, self.likelihood, self._follow_up, generator(None))
        result = Answer(solution, p_value(standard, self.likelihood), False, 0.0)
        return Posterior(standard, None, self.likelihood, result, self._earlier)

    @property
    def total_log_evidence(self) -> float:
        """The log density of all this individual's data under the first prior; NaN for ABC."""
        return np.nan if self.method == "abc" else self.solution.cloud.log_evidence

    @cached_property
    def log_evidence(self) -> float:
        """log C̃: the log density of the latest data, given any earlier ones."""
        earlier: Sequence[Readings] = self.likelihood.readings[: self._earlier]
        if not earlier or self.method == "abc":
            return self.total_log_evidence
        likelihood = Likelihood(earlier, self._basis.error)
        before = solve(self._basis, likelihood, self._follow_up, generator(None))
        return self.total_log_evidence - before.cloud.log_evidence

    @property
    def log_evidence_error(self) -> float:
        """The Monte Carlo standard error of `total_log_evidence`."""
        return np.nan if self.method == "abc" else self.solution.cloud.log_evidence_error

    @cached_property
    def complexity(self) -> float:
        """The KL from the first prior, in nats: what the evidence charges for fitting the data."""
        ratio = self._basis.ratio
        return self.kl - (expectation(ratio(self.solution.samples), self.weights) if ratio else 0)

    @property
    def fit(self) -> float:
        """The mean log likelihood, which is `total_log_evidence` + `complexity`."""
        return self.total_log_evidence + self.complexity

    @cached_property
    def map(self) -> ByName[float]:
        """The maximum a posteriori estimate: the peak of the density in the user's units."""
        if self.method == "abc":
            raise UqpopError('The method "abc" gives no density to maximise. Use the mean.')
        peak = most_probable(self._basis, self.likelihood, self.solution.cloud)
        return ByName(dict(zip(self.names, peak.tolist(), strict=True)))

    def predictive_check(self, seed: Seed = None) -> PredictiveCheck:
        """Whether the readings are like those that this posterior would produce."""
        return predictive_check(self.solution, self.likelihood, generator(seed))

    def to_arviz(self, seed: Seed = None) -> Any:
        """ArviZ's tree of the chains. Other methods give one chain of equally weighted samples."""
        return to_arviz(self.names, self.values, self.solution.cloud, generator(seed))

    @property
    def information_gain(self) -> float:
        """(KL − standard KL) / standard KL: 0.9 means 90% more than ordinary Bayes learns."""
        return relative_gain(self.kl, self.standard.kl)

    def save(self, path: PathLike) -> None:
        parts = {
            "check": self.check,
            "readings": self.likelihood.readings,
            "answer": self.answer,
            "earlier": self._earlier,
        }
        storage.save(path, "posterior", self.background, parts)

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        gain = f"; information gain {self.information_gain:.1%}" if self._basis.ratio else ""
        errors = [self.monte_carlo_error[name] / (self.sd[name] or 1) for name in self.names]
        evidence = f"{self.log_evidence:.3f}".replace("nan", "undefined")
        p = f"{self.p_value:.2g}".replace("nan", "undefined")
        notes = [
            f"Log evidence {evidence}; KL {self.kl:.3f}{gain}; p-value {p}.",
            f"Monte Carlo error {max(errors):.2g} sd ({self.method}, {self.effective_size:,.0f} "
            "effective samples).",
        ]
        if self.approximation:
            notes.append(self.approximation.verdict)
        if self.answer.atypical:
            notes.append("Atypical: these data are unlike the prior's, so this is ordinary Bayes.")
        if self.answer.untrusted:
            notes.append(f"{self.answer.untrusted:.1%} is left out, where the model's runs failed.")
        title = "Population posterior" if self._basis.ratio else "Standard posterior"
        return title, self._table(), notes


def relative_gain(kl: float, standard_kl: float) -> float:
    """Equation 29 of White and others (2024); infinite if only the population taught anything."""
    if standard_kl <= 1e-12:
        return np.inf if kl > 1e-12 else 0.0
    return (kl - standard_kl) / standard_kl


def with_shared_conditions(
    prior: Prior, conditions: Mapping[str, Any] | None
) -> Mapping[str, Any] | None:
    """The conditions given, and those that all of this individual's readings had in common."""
    if not prior.likelihood or not (conditions is None or hasattr(conditions, "keys")):
        return conditions
    settings = zip(prior.model.conditions.names, prior.likelihood.sites.settings.T, strict=True)
    shared = {name: values[0] for name, values in settings if np.ptp(values) == 0}
    return shared | dict({} if conditions is None else conditions)

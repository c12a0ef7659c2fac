"""One quantity of a distribution as a function of normal scores, for seeking its rare events."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.distributions import Law, as_law
from uqpop.errors import UqpopError
from uqpop.inference.density import PriorDensity
from uqpop.inference.error_draws import Scores, located
from uqpop.inference.linear import conjugate_noise
from uqpop.inference.methods import Solution
from uqpop.inference.problem import peaks_of
from uqpop.inference.refusals import trusted
from uqpop.inference.sources import Draws
from uqpop.inference.state import RandomSites, State, is_random
from uqpop.likelihood.noise import Censored
from uqpop.likelihood.noise.entries import by_instrument, noise_by_name
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites
from uqpop.models import Layout, Model
from uqpop.sampling.rare_events import PARTICLES, Estimate, Event, estimate
from uqpop.sampling.target import WeightedSample

# A probability is refused if undefined outputs beside its event could add this share to it.
MOST_MISSING = 0.1


@dataclass(frozen=True)
class Origin:
    """Weighted samples, and the prior under which they were drawn."""

    state: State
    density: PriorDensity

    @property
    def obstacle(self) -> str:
        """Why the density is not known away from the samples, if it is not."""
        likelihood = self.state.likelihood
        if self.state.solution.method == "abc":
            return 'The method "abc" gives no density to search. Give the noise a likelihood.'
        if likelihood and conjugate_noise(likelihood):
            return "Conjugate noise cannot be searched. State the noise as uq.Unknown."
        if not self.state.model.runnable:
            return "A search runs the model. Load the file with uq.load(path, model)."
        return ""

    def log_tilt(self, scores: FloatArray) -> FloatArray:
        """The log of ratio × likelihood."""
        samples, likelihood = Samples(self.state.model, scores), self.state.likelihood
        tilts, extra = self.density.log_ratio(samples), scores[:, samples.scores.shape[1] :]
        if likelihood:
            tilts = np.where(trusted(samples, likelihood.sites.table), tilts, -np.inf)
        return (
            tilts + likelihood.over(likelihood.log_density, samples, extra) if likelihood else tilts
        )


@dataclass(frozen=True)
class Site:
    """Where a quantity is read. A `stand_in` is a full model and what runs in its place."""

    sites: Sites
    noise: Any
    laws: dict[int, Law]  # of the random conditions, by position
    rows: int  # the last so many rows of the sites' table have those conditions
    stand_in: tuple[Model, Callable[[FloatArray], FloatArray]] | None = None


@dataclass(frozen=True)
class _KnownSites(Sites):
    """Sites at which the samples' outputs are given."""

    outputs: FloatArray

    def at(self, samples: Samples) -> FloatArray:
        return self.outputs[:, None].repeat(len(self), axis=1)


@dataclass(frozen=True)
class Quantity:
    """An inferred quantity or a predicted one, as a function of normal scores.

    Those are the posterior's, and then spare ones: of random conditions, model error and noise.
    """

    origin: Origin
    name: str
    column: int = 0  # among the inferred quantities, unless there is a `site`
    site: Site | None = None

    @property
    def _size(self) -> int:
        return self.origin.state.solution.weighted.scores.shape[1]

    def _inferred(self, scores: FloatArray) -> FloatArray:
        state = self.origin.state
        samples = Samples(state.model, scores)
        extra = scores[:, len(state.model.initial) : self._size]
        return state.likelihood.quantities(samples, extra) if state.likelihood else samples.values

    def _futures(self, count: int, draw: Scores) -> FloatArray:
        """Each sample's conditions, shape (samples, rows, conditions)."""
        assert self.site
        known = self.origin.state.model.conditions
        futures = np.tile(self.site.sites.table, (count, 1, 1))
        width = self.site.rows if self.origin.state.model.has_history else 1
        for place, law in self.site.laws.items():
            values = law.from_scores(draw(width).reshape(-1, 1)).reshape(count, width)
            futures[:, -self.site.rows :, place] = values.clip(known.low[place], known.high[place])
        return futures

    def points(self, scores: FloatArray) -> FloatArray:
        """The model's inputs, with the conditions of the site's row."""
        assert self.site
        futures = self._futures(len(scores), Scores.of(scores[:, self._size :]))
        values = Samples(self.origin.state.model, scores).values
        return np.hstack([values, futures[:, self.site.sites.rows[0]]])

    def _draws(self, scores: FloatArray, draw: Scores) -> Draws:
        assert self.site
        state = self.origin.state
        sites = self.site.sites
        even = WeightedSample.of_initial(scores[:, : self._size])
        parts = sites.columns, sites.rows, sites.table, sites.lengths
        if self.site.laws:
            sites = RandomSites(*parts, self._futures(len(scores), draw))
        if self.site.stand_in:
            sites = _KnownSites(*parts, self.site.stand_in[1](scores))
            state = replace(state, error=replace(state.error, model=self.site.stand_in[0]))
        solution = Solution(Samples(self.origin.state.model, scores), even, "importance")
        return Draws(replace(state, solution=solution), sites, self.site.noise, draw)

    def values(self, scores: FloatArray) -> FloatArray:
        """At scores of shape (points, len(labels))."""
        if not self.site:
            return self._inferred(scores)[:, self.column]
        return self.draws(scores).values()[:, 0]

    def draws(self, scores: FloatArray) -> Draws:
        """The outputs at the site, with any noise."""
        draws = self._draws(scores, Scores.of(scores[:, self._size :]))
        draws.add_noise()
        return draws

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The input that each score belongs to."""
        state, site = self.origin.state, self.site
        names = [
            *state.model.initial.names,
            *(state.likelihood.unknowns.names if state.likelihood else ()),
        ]
        names += ["model_error"] * (self._size - len(names))
        if not site:
            return tuple(names)
        for place in site.laws:
            names += [state.model.conditions.names[place]] * (
                site.rows if state.model.has_history else 1
            )
        # A trial, with a stand-in for the model, shows how many scores the error and noise take.
        scores = state.solution.weighted.scores[[state.solution.weighted.weights.argmax()]]
        draw = Scores(lambda first, last: np.zeros((1, last - first)), 1)
        model = site.stand_in[0] if site.stand_in else state.model
        trial = replace(self, site=replace(site, stand_in=(model, lambda _: np.ones(1))))
        draws = trial._draws(scores, draw)
        names += ["model_error"] * (self._size + draw.used - len(names))
        draws.add_noise()
        return (*names, *["noise"] * (self._size + draw.used - len(names)))

    def inputs(self, scores: FloatArray) -> dict[str, Any]:
        """The inferred quantities and random conditions at one point, of shape (1, scores)."""
        model, values = self.origin.state.model, self._inferred(scores)[0].tolist()
        found = dict(zip(self.labels, values, strict=False))
        for place in self.site.laws if self.site else ():
            found[model.conditions.names[place]] = float(
                self.points(scores)[0, len(model.initial) + place]
            )
        return {name: model.inputs.decode(name, value) for name, value in found.items()}

    def event(self, low: float, high: float) -> Event:
        """That the quantity lies between these."""
        if self.origin.obstacle:
            raise UqpopError(f"Too few samples show this probability. {self.origin.obstacle}")

        def evaluate(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
            with np.errstate(all="ignore"):
                values = self.values(scores)
                return self.origin.log_tilt(scores[:, : self._size]), np.maximum(
                    low - values, values - high
                )

        state, peaks = self.origin.state, None
        if state.likelihood:
            peaks = peaks_of(self.origin.density, state.likelihood, state.solution.peaks)
        return Event(evaluate, state.solution.weighted, len(self.labels) - self._size, peaks)

    def search(self, low: float, high: float, rng: np.random.Generator) -> tuple[Event, Estimate]:
        """That event, and its probability."""
        event = self.event(low, high)
        found = estimate(
            event, rng, PARTICLES if self.origin.state.model.vectorized else PARTICLES // 2
        )
        if found.undefined > MOST_MISSING * found.probability:
            raise UqpopError(
                f'The model gives no finite "{self.name}" next to this event, with a probability '
                f"of {found.undefined:.2g} beside the event's {found.probability:.2g}. Cap the "
                "output in the model, so that it is clear on which side of the limit it lies."
            )
        return event, found

    @property
    def _range(self) -> tuple[float, float]:
        model = self.origin.state.model
        if not self.site:
            known = self.column < len(model.initial)
            return (
                (model.initial.low[self.column], model.initial.high[self.column])
                if known
                else (-np.inf, np.inf)
            )
        for part in by_instrument(self.site.noise).values() if self.site.noise else ():
            for columns, kind in noise_by_name(model, part).values():
                if isinstance(kind, Censored) and self.site.sites.columns[0] in columns:
                    return (
                        -np.inf if kind.low is None else kind.low,
                        np.inf if kind.high is None else kind.high,
                    )
        return -np.inf, np.inf

    def probability(self, low: float, high: float) -> float:
        """The probability alone. It is 0 only outside a parameter's range or a gauge's scale."""
        least, most = self._range
        if low >= most or high <= least:
            return 0.0
        return float(self.search(low, high, generator(None))[1].probability)


def inferred_quantity(origin: Origin, column: int) -> Quantity:
    """A parameter, or an unknown of the noise."""
    return Quantity(origin, Quantity(origin, "").labels[column], column)


def output_quantity(
    origin: Origin, name: str, sites: Sites, places: slice, noise: Any, conditions: Any
) -> Quantity:
    """The output at some of the sites that `State.sites` gave for these conditions."""
    state, given = origin.state, {} if conditions is None else dict(conditions)
    laws = {
        state.model.conditions.names.index(key): as_law(value, f'the condition "{key}"')
        for key, value in given.items()
        if is_random(value)
    }
    own = sites.subset(places)
    if len(own) == 1 and not state.model.has_history:
        own = Sites.grid(own.columns, own.settings)
    rows = int(np.ptp((sites if state.model.has_history else own).rows)) + 1
    origin = replace(origin, state=replace(state, error=located(state)))
    return Quantity(origin, name, site=Site(own, noise, laws, rows))


def predicted_quantity(
    origin: Origin,
    layout: Layout,
    sites: Sites,
    order: IntArray,
    noise: Any,
    conditions: Any,
    column: int,
) -> Quantity:
    return output_quantity(
        origin,
        list(layout.columns)[column],
        sites,
        slice(order[column], order[column] + 1),
        noise,
        conditions,
    )

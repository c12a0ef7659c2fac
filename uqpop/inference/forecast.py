"""A prediction in the making: the noise models' errors and noise, added source by source."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Law
from uqpop.errors import UqpopError
from uqpop.inference.groups import embedding_of
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.methods import Solution
from uqpop.inference.noise import (
    Biased,
    Censored,
    Conjugate,
    Embedded,
    KennedyOHagan,
    Noise,
    Places,
)
from uqpop.inference.noise.base import same
from uqpop.inference.noise.entries import by_instrument, noise_by_name, owners, positions_in
from uqpop.inference.noise.independent import inner
from uqpop.inference.noise.process import MOST_READINGS
from uqpop.inference.readings import Sites


class Forecast:
    """Draws of the outputs at `sites`, as a `centre` and a `deviation`, both (samples, sites).

    The centre is what is expected given each sample's parameters. `draw(columns)` gives fresh
    normal scores, and `noise` is the user's argument, or None.
    """

    def __init__(
        self,
        solution: Solution,
        likelihood: Likelihood | None,
        sites: Sites,
        noise: Any,
        draw: Callable[[int], FloatArray],
    ) -> None:
        self.solution, self.likelihood, self.sites, self.draw = solution, likelihood, sites, draw
        self.centre = sites.at(solution.samples)
        self.deviation: FloatArray | None = None
        self._variances = {
            key: np.zeros(len(sites)) for key in ("model_error", "surrogate", "noise")
        }
        self._measured = [] if noise is None else self._entries(noise)
        self._readings: list[tuple[IntArray, FloatArray]] = []
        self._unknowns: dict[str, FloatArray] = {}
        self._priors: dict[tuple[str, ...], Law] = {}
        if likelihood:
            learned, self._priors = likelihood.unknowns, likelihood.unknowns.laws
            values = learned.from_scores(solution.extra[:, : len(learned)])
            self._unknowns = dict(zip(learned.names, values.T, strict=True))

    @staticmethod
    def readings_needed(likelihood: Likelihood | None) -> int:
        """How many readings each sample must hold beside its outputs."""
        groups = likelihood.others if likelihood else []
        return sum(
            len(group.values) for group, _ in groups if isinstance(group.noise, KennedyOHagan)
        )

    def _entries(self, noise: Any) -> list[tuple[Noise, Places, IntArray]]:
        """Each noise, with the places and the positions among the sites that it covers."""
        model, entries = self.solution.samples.model, []
        for instrument, part in by_instrument(noise).items():
            named = noise_by_name(model, part)
            owner = owners(model, named)[self.sites.columns]
            for position, (name, (own, kind)) in enumerate(named.items()):
                if len(mine := np.flatnonzero(owner == position)):
                    label = name if instrument is None else f"{name}_{instrument}"
                    entries.append((kind, self._places(label, own, mine), mine))
        covered = [site for _, _, mine in entries for site in mine.tolist()]
        if len(set(covered)) < len(covered):
            raise UqpopError("A prediction takes the noise of one instrument for each output.")
        return entries

    def _places(self, name: str, own: IntArray, mine: IntArray) -> Places:
        positions, settings = positions_in(own, self.sites.columns[mine]), self.sites.settings[mine]
        return Places(name, self.solution.samples.model, own, positions, 0 * positions, settings)

    def _values_of(self, laws: dict[str, Law]) -> FloatArray:
        """These unknowns for each sample. One that was inferred keeps what was learned."""
        for name, law in laws.items():
            if not same(self._priors.setdefault((name,), law), law):
                raise UqpopError(
                    f'"{name}" already has another prior. Give the same one to use what was '
                    "learned about it, or name a new instrument: {output: {instrument: noise}}."
                )
            if name not in self._unknowns:
                self._unknowns[name] = law.from_scores(self.draw(1))[:, 0]
        return np.column_stack([self.centre[:, :0], *map(self._unknowns.__getitem__, laws)])

    def _variance(self, values: FloatArray) -> FloatArray:
        weights = self.solution.cloud.weights
        if (missing := np.isnan(values)).any():
            values = np.where(missing, weights @ np.nan_to_num(values), values)
        deviations = values - weights @ values
        return np.einsum("i,ij,ij->j", weights, deviations, deviations)

    def add(
        self, mean: Any, deviation: FloatArray, where: Any = slice(None), **shares: Any
    ) -> None:
        """Add a source at the sites `where`, and credit these shares of its variance by name."""
        if self.deviation is None:
            self.deviation = np.zeros_like(self.centre)
        self.centre[:, where] += mean
        self.deviation[:, where] += deviation
        variance = self._variance(deviation)
        for source, share in shares.items():
            self._variances[source][where] += share * variance

    def add_model_error(self) -> None:
        """Add the embedded error and discrepancies that the data had, or that the noise names."""
        learned = [group.noise for group, _ in self.likelihood.others] if self.likelihood else []
        if embedding := embedding_of(learned + [kind for kind, _, _ in self._measured]):
            self._add_embedded(embedding)
        done = self._add_learned_discrepancies() if self.likelihood else []
        for kind, places, mine in self._measured:
            if isinstance(kind, KennedyOHagan) and not np.isin(mine, done).all():
                self._add_discrepancy(kind, places, self.centre[:, :0], mine)

    def _add_embedded(self, embedding: Embedded) -> None:
        samples, spreads = self.solution.samples, self._values_of(embedding.spreads)
        plain = self.sites.at(samples)
        shift = embedding.moments(self.sites.at, samples, plain, spreads)[0]
        germs = self.draw(len(embedding.parameters))
        drawn = self.sites.at(embedding.scattered(samples, spreads, germs))
        self.add(shift, drawn - plain - shift, model_error=1)

    def _add_learned_discrepancies(self) -> list[int]:
        assert self.likelihood
        likelihood, extra, done = self.likelihood, self.solution.extra, []
        for group, place in likelihood.others:
            seen = group.places
            mine = np.flatnonzero(np.isin(self.sites.columns, seen.own))
            if isinstance(group.noise, KennedyOHagan) and len(mine):
                truth = likelihood.truth(likelihood.sites.at(self.solution.samples), extra)
                new = self._places(group.name, seen.own, mine)
                both = replace(
                    seen,
                    positions=np.r_[seen.positions, new.positions],
                    repeats=np.r_[seen.repeats, new.repeats],
                    settings=np.vstack([seen.settings, new.settings]),
                )
                self._add_discrepancy(group.noise, both, group.values - truth[:, place], mine)
                done += mine.tolist()
        return done

    def _add_discrepancy(
        self, noise: KennedyOHagan, places: Places, misses: FloatArray, mine: IntArray
    ) -> None:
        if len(mine) > MOST_READINGS:
            raise UqpopError(
                f"A discrepancy is predicted at up to {MOST_READINGS:,} points, not {len(mine):,}. "
                "Choose them with outputs=."
            )
        unknowns = self._values_of(noise.unknowns(places.name))
        self.add(*noise.conditional(places, misses, unknowns, self.draw), mine, model_error=1)

    def add_noise(self) -> None:
        """Turn the outputs into readings."""
        for kind, places, mine in self._measured:
            if isinstance(kind, Conjugate) and f"noise_{places.name}" not in self._unknowns:
                raise UqpopError(
                    "Conjugate noise also widens the initial distribution, so it predicts only "
                    "from a posterior that was inferred with it."
                )
            noise = inner(
                kind.noise if isinstance(kind, KennedyOHagan | Embedded) else kind, places
            )
            truth, unknowns = self.values()[:, mine], self._values_of(noise.unknowns(places.name))
            with np.errstate(all="ignore"):
                drawn = noise.draw(truth, unknowns, self.draw(len(mine)))
                # A bias belongs to the centre. Counts have no middle reading to show one.
                biased = isinstance(noise, Biased | Censored)
                middle = noise.draw(truth, unknowns, np.zeros(truth.shape)) if biased else truth
            self.add(middle - truth, drawn - middle, mine, noise=1)
            self._readings.append((mine, drawn))

    def values(self) -> FloatArray:
        """The draws so far."""
        values = self.centre if self.deviation is None else self.centre + self.deviation
        # A sum would lose the ties of counts and censored readings to rounding.
        for mine, drawn in self._readings:
            values[:, mine] = drawn
        return values

    def variances(self) -> dict[str, FloatArray]:
        """The variance from each source, shape (sites,)."""
        return {"parameters": self._variance(self.centre)} | self._variances

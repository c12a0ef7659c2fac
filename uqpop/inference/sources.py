"""A prediction in the making: errors and noise, added to the outputs source by source."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Law
from uqpop.errors import UqpopError
from uqpop.inference.error_draws import Scores, error_at, located, stated_beside
from uqpop.inference.state import State
from uqpop.likelihood.groups import embedding_of
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.noise import (
    Biased,
    Censored,
    Conjugate,
    Embedded,
    KennedyOHagan,
    Noise,
    Places,
)
from uqpop.likelihood.noise.base import same
from uqpop.likelihood.noise.entries import by_instrument, noise_by_name, owners, positions_in
from uqpop.likelihood.noise.independent import inner
from uqpop.likelihood.noise.process import MOST_READINGS
from uqpop.likelihood.sites import Sites


class Draws:
    """Draws of the outputs at `sites`, with every error added, and ready for `noise`.

    Their `centre` is what is expected given each sample's parameters. Both have the shape (...,
    samples, sites). `noise` is the user's argument, or None. Many individuals are drawn at once
    only if their sites have the same columns, and all noise is elementwise.
    """

    def __init__(self, state: State, sites: Sites, noise: Any, draw: Scores) -> None:
        self.solution, self.likelihood, self.sites = state.solution, state.likelihood, sites
        self.draw, self.columns = draw, np.atleast_2d(sites.columns)[0]
        self._sources: list[tuple[FloatArray, Any, dict[str, Any]]] = []
        self._measured = [] if noise is None else self._entries(noise)
        self._unknowns: dict[str, FloatArray] = {}
        self._priors: dict[tuple[str, ...], Law] = {}
        if (likelihood := self.likelihood) and len(names := likelihood.unknowns.names):
            values = likelihood.quantities(self.solution.samples, self.solution.extra)
            self._unknowns = dict(
                zip(names, np.moveaxis(values, -1, 0)[-len(names) :], strict=True)
            )
            self._priors = likelihood.unknowns.laws
        self._add_error(state)
        self._add_named_errors()

    @staticmethod
    def readings_needed(likelihood: Likelihood | None) -> int:
        """How many readings each sample must hold beside its outputs."""
        return likelihood.width if likelihood and not likelihood.independent else 0

    def _entries(self, noise: Any) -> list[tuple[Noise, Places, IntArray]]:
        """Each noise, with the places and the positions among the sites that it covers."""
        model, entries = self.solution.samples.model, []
        for instrument, part in by_instrument(noise).items():
            named = noise_by_name(model, part)
            owner = owners(model, named)[self.columns]
            for position, (name, (own, kind)) in enumerate(named.items()):
                if len(mine := np.flatnonzero(owner == position)):
                    label = name if instrument is None else f"{name}_{instrument}"
                    entries.append((kind, self._places(label, own, mine), mine))
        covered = [site for _, _, mine in entries for site in mine.tolist()]
        if len(set(covered)) < len(covered):
            raise UqpopError("A prediction takes the noise of one instrument for each output.")
        return entries

    def _places(self, name: str, own: IntArray, mine: IntArray) -> Places:
        positions = positions_in(own, self.columns[mine])
        settings = self.sites.settings[..., mine, :]
        repeats = np.unique(np.atleast_2d(self.sites.rows)[0, mine], return_inverse=True)[1]
        return Places(name, self.solution.samples.model, own, positions, repeats, settings)

    def _add_error(self, state: State) -> None:
        """Start from the model's outputs, and add the surrogate's error and the learned one."""
        error, sites, samples = located(state), self.sites, self.solution.samples
        stated = np.broadcast_to(stated_beside(self.likelihood, sites), sites.columns.shape).copy()
        for kind, places, mine in self._measured if error.learned else ():
            stated[..., mine] = _inner(kind, places).variance_stated(np.zeros(len(mine)))
        at_sites, mean, deviation = error_at(state, error, sites, stated, self.draw)
        self.centre = at_sites.corrected(sites.at(samples), samples.scores) + mean
        if not np.ndim(deviation):
            self._values = self.centre.copy("K")
            return
        own, whole = error.surrogate_sd(sites), at_sites.sd
        share = (own / np.where(whole > 0, whole, 1)).clip(max=1) ** 2
        if error.model.has_local_error:
            local = error.local_scale(sites, samples) ** 2
            usual = replace(error, around=None).surrogate_sd(sites) / np.where(own > 0, own, 1)
            deviation = deviation * np.sqrt(
                (1 - share)[..., None, :] + (share * usual**2)[..., None, :] * local
            )
        self._values = self.centre + deviation
        shares = {"surrogate": share, "model_error": 1 - share}
        self._sources.append((deviation, slice(None), shares))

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
        shape = self.centre.shape[:-1]
        columns = [np.broadcast_to(self._unknowns[name], shape)[..., None] for name in laws]
        return np.concatenate([self.centre[..., :0], *columns], axis=-1)

    def _add(self, mean: Any, deviation: FloatArray, where: Any = slice(None)) -> None:
        """Add a part of the model's error at the sites `where`."""
        self.centre[..., where] += mean
        self._values[..., where] += mean + deviation
        self._sources.append((deviation, where, {"model_error": 1}))

    def _add_named_errors(self) -> None:
        """Add the embedded error and discrepancies that the data had, or that the noise names."""
        learned = [group.kind for group in self.likelihood.others] if self.likelihood else []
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
        self._add(shift, drawn - plain - shift)

    def _add_learned_discrepancies(self) -> list[int]:
        assert self.likelihood
        likelihood, extra, done = self.likelihood, self.solution.extra, []
        for group in likelihood.others:
            if not (isinstance(group.kind, KennedyOHagan) and (seen := group.places)):
                continue
            if len(mine := np.flatnonzero(np.isin(self.columns, seen.own))):
                truth = likelihood.truth(likelihood.expected(self.solution.samples), extra)
                new = self._places(group.name, seen.own, mine)
                both = replace(
                    seen,
                    positions=np.r_[seen.positions, new.positions],
                    repeats=np.r_[seen.repeats, new.repeats],
                    settings=np.vstack([seen.settings, new.settings]),
                )
                self._add_discrepancy(group.kind, both, group.values - truth[:, group.site], mine)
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
        self._add(*noise.conditional(places, misses, unknowns, self.draw), mine)

    def add_noise(self) -> None:
        """Turn the outputs into readings."""
        for kind, places, mine in self._measured:
            if isinstance(kind, Conjugate) and f"noise_{places.name}" not in self._unknowns:
                raise UqpopError(
                    "Conjugate noise also widens the initial distribution, so it predicts only "
                    "from a posterior that was inferred with it."
                )
            noise = _inner(kind, places)
            where = mine if len(mine) < len(self.sites) else slice(None)
            middle = truth = self._values[..., where]
            unknowns = self._values_of(noise.unknowns(places.name))
            scores = self.draw.each(len(mine)) if noise.independent else self.draw(len(mine))
            with np.errstate(all="ignore"):
                drawn = noise.draw(truth, unknowns, np.broadcast_to(scores, truth.shape))
                # A bias belongs to the centre. Counts have no middle reading to show one.
                if isinstance(noise, Biased | Censored):
                    middle = noise.draw(truth, unknowns, np.zeros(truth.shape))
                    self.centre[..., where] += middle - truth
            self._sources.append((drawn - middle, where, {"noise": 1}))
            self._values[..., where] = drawn

    def values(self) -> FloatArray:
        """The draws so far, which `add_noise` overwrites."""
        return self._values

    def variances(self) -> dict[str, FloatArray]:
        """One individual's variance from each source, shape (sites,)."""
        variances = {
            key: np.zeros(len(self.sites)) for key in ("model_error", "surrogate", "noise")
        }
        for deviation, where, shares in self._sources:
            variance = self._variance(deviation)
            for source, share in shares.items():
                variances[source][where] += share * variance
        return {"parameters": self._variance(self.centre)} | variances

    def _variance(self, values: FloatArray) -> FloatArray:
        weights = self.solution.weighted.weights
        if (missing := np.isnan(values)).any():
            values = np.where(missing, weights @ np.nan_to_num(values), values)
        deviations = values - weights @ values
        return np.einsum("i,ij,ij->j", weights, deviations, deviations)


def _inner(kind: Noise, places: Places) -> Noise:
    """The measurement noise alone, for readings at these places."""
    if kind.elementwise:
        return kind
    return inner(kind.noise if isinstance(kind, KennedyOHagan | Embedded) else kind, places)


def draws_at(
    state: State, sites: Sites, noise: Any, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """The outputs with the model's error, and readings of them; each (..., samples, sites)."""
    draws = Draws(state, sites, noise, Scores.fresh(state.solution, rng))
    truth = draws.values().copy()
    draws.add_noise()
    return truth, draws.values()

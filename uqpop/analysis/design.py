"""What to measure next: the expected information gain of candidate measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from uqpop.analysis.information import conditional_entropy, entropy, noise_entropy
from uqpop.arrays import FloatArray, IntArray, Seed, generator, sobol_normal
from uqpop.errors import UqpopError, quoted, require_count, require_known
from uqpop.inference import Prior
from uqpop.inference.sources import draws_at
from uqpop.inference.state import State
from uqpop.inference.summary import MOST_UNDEFINED
from uqpop.likelihood.noise import Normal
from uqpop.likelihood.noise.base import as_number
from uqpop.likelihood.noise.entries import by_instrument, noise_by_name
from uqpop.likelihood.samples import settings_of
from uqpop.likelihood.sites import Sites
from uqpop.progress import working

MOST_CANDIDATES, MOST_TOGETHER, MOST_TARGETS = 1000, 8, 4
SAMPLES = 2**16
# Sets grow one measurement at a time, from as many of the best as keep each round to this many.
SETS_PER_ROUND = 60


@working("Ranking the measurements")
def rank_measurements(
    prior: Prior,
    noise: Mapping[str, Any],
    *,
    target: str | Sequence[str] | None = None,
    size: int = 1,
    population: Mapping[str, float] | None = None,
    conditions: Mapping[str, Any] | None = None,
    target_conditions: Mapping[str, Any] | None = None,
    seed: Seed = None,
) -> pd.Series:
    """The expected information gain of each candidate measurement, best first.

    Parameters
    ----------
    prior : Prior or Posterior
    noise : mapping
        The candidate outputs, each with its continuous noise: counts and censored readings are
        refused. Each point of a curve is a candidate, up to 1,000 in all.
    target : str or list of str, optional
        Up to 4 parameters or outputs, about which to learn; by default, all the parameters.
    size : int
        Ranks sets of this many candidates, up to 8. Sets grow from the best smaller ones, so among
        many candidates the very best can be missed, and only those tried are listed.
    population : mapping, optional
        Outputs, each with its expected standard deviation across the population. These are then
        ranked instead, by what knowing that distribution would add to the measurements in `noise`.
    conditions : mapping, optional
        Each value of a condition that has several is a candidate.
    target_conditions : mapping, optional
        Those of a target that is an output, if they differ.
    seed : int or Generator, optional

    Returns
    -------
    Series
        Gains in nats, by candidate or by tuple of candidates.

    Notes
    -----
    The gain is the entropy of simulated readings less their entropy given the target. Each is that
    of the best of a few densities fitted to the prior's samples, so a precise gauge costs no more
    than a rough one. A surrogate's error and a learned error count as noise does.

    Examples
    --------
    >>> gains = uq.rank_measurements(posterior, {"depth": 0.02}, conditions={"years": [3, 10]})
    >>> len(gains), gains.is_monotonic_decreasing
    (2, True)
    """
    if not isinstance(prior, Prior):
        raise UqpopError(f"prior must be a prior or a posterior, not {type(prior).__name__}.")
    model, rng = prior.model, generator(seed)
    settings = settings_of(model, prior.state.with_shared(conditions))
    entries = [noise_by_name(model, part) for part in by_instrument(noise).values()]
    columns = [own for part in entries for own, _ in part.values()]
    if not columns and not population:
        raise UqpopError("noise must name at least one output that could be measured.")
    sites = _candidates(
        prior, np.unique(np.concatenate([np.zeros(0, np.intp), *columns])), settings
    )
    require_count(len(sites), "The number of candidates", 0, MOST_CANDIDATES)
    parameters, predicted = _targets(prior, target, target_conditions, conditions)
    state = prior.state.within(_joined(prior, sites, predicted), SAMPLES, rng)
    trial = _Trial(prior, state, noise, sites, parameters, predicted, int(rng.integers(2**63)))
    gains: dict[Any, float]
    if population is not None:
        require_count(size, "With population=, size", 1, 1)
        gains = _population_gains(trial, population, settings)
    else:
        size = require_count(size, "size", 1, min(MOST_TOGETHER, len(sites)))
        labels = _labels(prior, sites)
        gains = {
            tuple(labels[i] for i in chosen) if size > 1 else labels[chosen[0]]: gain
            for chosen, gain in _best_sets(trial, size).items()
        }
    index = pd.Index(list(gains), tupleize_cols=False)
    ranking = pd.Series(list(gains.values()), index, name="expected information gain (nats)")
    return ranking.clip(lower=0).sort_values(ascending=False, kind="stable")


@dataclass(frozen=True)
class _Trial:
    """Simulated experiments on a prior's samples. All share their random numbers."""

    prior: Prior
    state: State
    noise: Any
    sites: Sites  # the candidates
    parameters: list[int]  # the targets among the parameters
    predicted: Sites  # and among the outputs
    seed: int

    def gain(self, chosen: Sequence[int], other: tuple[FloatArray, float] | None = None) -> float:
        """The gain of these candidates, and of any `other` outputs read with this normal noise."""
        rng, samples = generator(self.seed), self.state.solution.samples
        sites = _some(self.prior, self.sites, list(chosen))
        outputs, readings, goals = self._simulated(sites, rng)
        if other:
            outputs = np.column_stack([outputs, other[0]])
            # Sobol dimensions that the draws above may have used are passed over.
            skipped = (
                self.state.solution.weighted.scores.shape[1] + 2 * (len(sites) + goals.shape[1]) + 4
            )
            scores = sobol_normal(len(samples), skipped, rng)[:, -1]
            readings = np.column_stack([readings, other[0] + other[1] * scores])
        weights = self.state.solution.weighted.weights
        kept = np.isfinite(np.hstack([readings, goals])).all(axis=1) & (weights > 0)
        if (share := weights[~kept].sum()) > MOST_UNDEFINED:
            names = quoted(_labels(self.prior, _joined(self.prior, sites, self.predicted)))
            raise UqpopError(
                f"The model gives no finite {names} for {share:.1%} of this distribution. Cap the "
                "output in the model, or leave it out."
            )
        weights, readings = weights[kept] / weights[kept].sum(), readings[kept]
        if not readings.size:
            return 0.0
        if any(len(np.unique(column[:4096])) < 0.99 * len(column[:4096]) for column in readings.T):
            raise UqpopError(
                f"Readings of {quoted(_labels(self.prior, sites))} repeat exactly, as counts or "
                "censored readings do. Ranking needs continuous noise: give a standard deviation."
            )
        whole = entropy(readings, weights, rng)
        if not goals.size:
            misses, scores = readings - outputs[kept], samples.scores[kept]
            return whole - noise_entropy(misses, outputs[kept], scores, weights, rng, self._normal)
        return whole - conditional_entropy(readings, goals[kept], weights, rng)

    @property
    def _normal(self) -> bool:
        """Whether the readings miss the model by a normal amount that is the same everywhere."""
        model, seen = self.prior.model, self.state.likelihood
        entries = (noise_by_name(model, part) for part in by_instrument(self.noise).values())
        plain = all(type(kind) is Normal for part in entries for _, kind in part.values())
        # An error that was read follows the parameters, and not always in a straight line.
        read = seen and (seen.others or seen.at_sites.sd.any())
        return plain and not (read or model.has_local_error)

    def _simulated(
        self, sites: Sites, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The model at these sites, readings there, and the targets' true values."""
        samples, count = self.state.solution.samples, len(sites)
        outputs = self.state.error.at(sites).corrected(sites.at(samples), samples.scores)
        truth = read = outputs
        if len(both := _joined(self.prior, sites, self.predicted)):
            truth, read = draws_at(self.state, both, self.noise, rng)
        goals = np.hstack([samples.values[:, self.parameters], truth[:, count:]])
        return outputs, read[:, :count], goals


def _best_sets(trial: _Trial, size: int) -> dict[tuple[int, ...], float]:
    """The gains of the sets of this size that a beam search tries; of all, if they are few."""
    count = len(trial.sites)
    gains: dict[tuple[int, ...], float] = {(): 0.0}
    for _ in range(size):
        sets: dict[tuple[int, ...], None] = {}
        for start in sorted(gains, key=gains.__getitem__, reverse=True):
            if len(sets) < SETS_PER_ROUND:
                sets |= {
                    tuple(sorted((*start, new))): None for new in range(count) if new not in start
                }
        gains = {chosen: trial.gain(chosen) for chosen in sets}
    return gains


def _population_gains(
    trial: _Trial, population: Mapping[str, float], settings: FloatArray
) -> dict[str, float]:
    """What each population output adds to the individual's own measurements.

    Inversion narrows an output's variance from v to s². For a normal output, that is what one
    reading of it does, if its noise has the variance 1 / (1/s² − 1/v).
    """
    if not hasattr(population, "items") or not len(population):
        raise UqpopError("population must map each output to its spread across the population.")
    own = range(require_count(len(trial.sites), "With population=, readings", 0, MOST_TOGETHER - 1))
    alone, weights, gains = trial.gain(own), trial.state.solution.weighted.weights, {}
    for name, given in population.items():
        spread = as_number(given, f'The population\'s spread of "{name}"')
        sites = _candidates(trial.prior, trial.prior.model.layout.locate([name]), settings)
        require_count(len(sites), "The number of candidates", 1, MOST_CANDIDATES)
        for position, label in enumerate(_labels(trial.prior, sites)):
            outputs = _some(trial.prior, sites, [position]).at(trial.state.solution.samples)[:, 0]
            known = np.where(np.isnan(outputs), np.nanmean(outputs), outputs)
            variance = float(weights @ (known - weights @ known) ** 2)
            gains[label] = 0.0
            if variance > spread**2:
                gains[label] = (
                    trial.gain(own, (outputs, (spread**-2 - 1 / variance) ** -0.5)) - alone
                )
    return gains


def _targets(
    prior: Prior,
    target: str | Sequence[str] | None,
    own: Mapping[str, Any] | None,
    conditions: Mapping[str, Any] | None,
) -> tuple[list[int], Sites]:
    """The positions of the parameters that `target` names, and the sites of the outputs."""
    model, known = prior.model, prior.model.initial.names
    names = list(dict.fromkeys([target] if isinstance(target, str) else target or ()))
    wanted = [name for name in names if name not in model.layout.columns]
    require_known(wanted, [*known, *model.layout.shapes], "target")
    columns: IntArray = model.layout.locate(name for name in names if name not in known)
    settings = np.zeros((1, len(model.conditions)))
    if len(columns):
        settings = settings_of(model, prior.state.with_shared(own or conditions))
    # A history's target is a further row, which the candidates' conditions cannot stand for.
    if len(settings) > 1 or (len(columns) and model.has_history and not own):
        raise UqpopError(
            "A target output takes one value of each condition: pass target_conditions=."
        )
    parameters = [known.index(name) for name in names if name in known]
    require_count(len(parameters) + len(columns), "The number of targets", 0, MOST_TARGETS)
    return parameters, Sites.grid(columns, settings)


def _candidates(prior: Prior, columns: IntArray, settings: FloatArray) -> Sites:
    """Every column in every row, with the rows changing fastest, after any history so far."""
    rows = np.tile(np.arange(len(settings)), len(columns))
    sites, seen = Sites(columns.repeat(len(settings)), rows, settings, len(settings)), prior.state
    return (
        sites.after(seen.likelihood.sites) if seen.likelihood and seen.model.has_history else sites
    )


def _some(prior: Prior, sites: Sites, positions: list[int]) -> Sites:
    """Some of the sites, with only the rows that the model needs for them."""
    some = sites.subset(np.array(positions, np.intp))
    return some if prior.model.has_history else Sites.of(some.columns, some.settings)


def _joined(prior: Prior, first: Sites, second: Sites) -> Sites:
    if not len(second):
        return first
    later = second.after(first)
    both = np.r_[first.columns, later.columns], np.r_[first.rows, later.rows]
    return _some(prior, Sites(*both, later.table, later.lengths), list(range(len(both[0]))))


def _labels(prior: Prior, sites: Sites) -> list[str]:
    """Each site's column, with the conditions in which the sites differ."""
    columns, names = list(prior.model.layout.columns), prior.model.conditions.names
    varying = [i for i, values in enumerate(sites.settings.T) if len(set(values)) > 1]
    places = (", ".join(f"{names[i]} = {row[i]:g}" for i in varying) for row in sites.settings)
    return [
        f"{columns[column]} at {place}" if place else columns[column]
        for column, place in zip(sites.columns, places, strict=True)
    ]

"""The probability of a rare event, with any number of separate regions.

Subset simulation (Au and Beck, 2001) walks down to the event, and draws far wider than the target
find the regions to which no slope leads. Importance sampling around all of them gives the figure.
Where that fails, as on a thin or ragged event, repeated subset simulations do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, sobol_normal
from uqpop.distributions import SCORE_LIMIT
from uqpop.sampling.mixture import Mixture, log_standard_normal, shares
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import effective_size, moments, resample

# No score goes further out, so an event that is not found is only known to be rarer than this.
FLOOR = float(special.ndtr(-SCORE_LIMIT))
# The relative standard error to aim for, so that a figure is within 10% at over three of them.
AIM = 0.025
# Each level keeps this share of the particles, which then make so many moves.
PARTICLES, KEPT, MOVES = 1024, 0.25, 4
# At three times the width, a region six standard deviations away takes one draw in fifty.
WIDTHS, SETTLING_MOVES = np.array([1.5, 2.0, 3.0]), 40
CENTRES, FITTING_STEPS = 8, 8
# Covariances are fitted to the particles in up to this many dimensions.
MOST_FITTED = 12
DRAWS_PER_PARTICLE, MOST_ROUNDS, MOST_REPEATS = 8, 6, 48


@dataclass(frozen=True)
class Event:
    """Where a margin is negative, under a target's density times that of `spare` more normals.

    `evaluate` takes scores of shape (points, dimension), and gives log(ratio × likelihood) and the
    margin, which is NaN where it is undefined. `sample` is of the target. A posterior has `peaks`,
    in its first scores, of which some may be too faint for any sample.
    """

    evaluate: Callable[[FloatArray], tuple[FloatArray, FloatArray]]
    sample: WeightedSample
    spare: int
    peaks: FloatArray | None = None

    @cached_property
    def normal(self) -> tuple[FloatArray, FloatArray]:
        """The mean of all the scores, and a lower triangular root of their covariance."""
        mean, covariance = moments(self.sample.scores, self.sample.weights)
        root, size = np.eye(len(mean) + self.spare), len(mean)
        if self.sample.log_tilt.any():
            root[:size, :size] = np.linalg.cholesky(covariance * (1 + 1e-9 * np.eye(size)))
            return np.r_[mean, np.zeros(self.spare)], root
        return np.zeros(len(root)), root

    def scores(self, points: FloatArray) -> FloatArray:
        """From whitened points."""
        return self.normal[0] + points @ self.normal[1].T

    def whitened(self, scores: FloatArray) -> FloatArray:
        """The inverse of that."""
        return np.linalg.solve(self.normal[1], (scores - self.normal[0]).T).T

    def at(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log density of whitened points, and their margins."""
        scores = self.scores(points)
        tilts, margins = self.evaluate(scores.clip(-SCORE_LIMIT, SCORE_LIMIT))
        inside = (np.abs(scores) <= SCORE_LIMIT).all(axis=1) & ~np.isnan(tilts)
        constant = np.log(np.diag(self.normal[1])).sum() - self.sample.log_evidence
        return np.where(inside, tilts + log_standard_normal(scores) + constant, -np.inf), margins

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Whitened points of the whole target."""
        own = self.sample.scores[resample(self.sample.weights, count, rng)]
        scores = np.hstack([own, rng.standard_normal((count, self.spare))])
        return self.whitened(scores)


@dataclass(frozen=True)
class Estimate:
    """A probability with its standard error, and whitened points in and around the event.

    The `weights` of the points inside it sum to about the probability. If the event was not found,
    there are no points, and the probability is `FLOOR`.
    """

    probability: float
    error: float
    method: str
    points: FloatArray
    weights: FloatArray
    margins: FloatArray

    @property
    def undefined(self) -> float:
        """The probability, next to the event, that the margin is undefined."""
        near = self.weights <= self.weights[self.margins < 0].max(initial=0)
        return float(self.weights[near & np.isnan(self.margins)].sum())


def estimate(
    event: Event, rng: np.random.Generator, particles: int = PARTICLES, aim: float = AIM
) -> Estimate:
    """The event's probability, to the relative standard error `aim` if the effort allows."""
    first, found = _subset_simulation(event, particles, rng)
    regions = found, _scouted(event, particles, rng), _far_out(event, particles, first, rng)
    regions = [own for own in regions if len(own)]
    if not regions:
        return _not_found(found)
    sampled = _importance_sampling(event, regions, DRAWS_PER_PARTICLE * particles, aim, rng)
    # One subset simulation is good to a factor of two or so. Far less means that mass was missed.
    precise = sampled.error <= 1.5 * aim * sampled.probability
    if not len(found) or (precise and sampled.probability > first / 5):
        return sampled if sampled.probability else _not_found(found)
    runs = [(first, found)]
    while len(runs) < MOST_REPEATS:
        runs += [_subset_simulation(event, particles, rng) for _ in range(8)]
        chances = np.array([chance for chance, _ in runs])
        mean, error = chances.mean(), chances.std(ddof=1) / np.sqrt(len(runs))
        if error <= aim * mean:
            break
    missed = mean - sampled.probability > 3 * np.hypot(error, sampled.error)
    more = sampled.probability - mean > 3 * np.hypot(error, sampled.error)
    if sampled.probability and (more or (sampled.error < error and not missed)):
        return sampled
    points = np.vstack([own for _, own in runs])
    weights = np.concatenate([np.full(len(own), p / max(len(own), 1)) for p, own in runs])
    return Estimate(
        mean, error, "subset simulation", points, weights / len(runs), event.at(points)[1]
    )


def _not_found(points: FloatArray) -> Estimate:
    return Estimate(FLOOR, FLOOR, "not found", points[:0], np.zeros(0), np.zeros(0))


def _subset_simulation(
    event: Event, count: int, rng: np.random.Generator
) -> tuple[float, FloatArray]:
    """One estimate and its last particles; or 0 and none."""
    points, chance, step, stalls = event.draw(count, rng), 1.0, 0.6, 0
    levels, margins = event.at(points)
    while chance > FLOOR and stalls < MOVES:
        margins = np.where(np.isnan(margins), np.inf, margins)
        edge = max(0.0, np.partition(margins, int(KEPT * count))[int(KEPT * count)])
        if not (margins < edge).any():  # the lowest margins are tied
            edge = np.nextafter(edge, np.inf)
        if not (kept := margins < edge).any():
            break
        chance, stalls = chance * kept.mean(), stalls + int(kept.all())
        rows = resample(kept.astype(float), count, rng)
        state = points[rows], levels[rows], margins[rows]
        points, levels, margins, step = _moved(event, *state, edge, step, MOVES, rng)
        if edge == 0:
            return chance, points
    return 0.0, points[:0]


def _moved(
    event: Event,
    points: FloatArray,
    levels: FloatArray,
    margins: FloatArray,
    edge: float,
    step: float,
    moves: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray, FloatArray, float]:
    """Crank-Nicolson moves that keep the margin below `edge`, with a step that adapts."""
    for _ in range(moves):
        # Regions differ in the step that suits them, so each particle has its own.
        steps = (step * np.exp(0.5 * rng.standard_normal((len(points), 1)))).clip(max=1)
        tried = np.sqrt(1 - steps**2) * points + steps * rng.standard_normal(points.shape)
        new_levels, new_margins = event.at(tried)
        with np.errstate(invalid="ignore"):
            gain = new_levels - log_standard_normal(tried) - levels + log_standard_normal(points)
        taken = (new_margins < edge) & (gain > -rng.exponential(size=len(points)))
        points = np.where(taken[:, None], tried, points)
        levels, margins = np.where(taken, new_levels, levels), np.where(taken, new_margins, margins)
        step = min(1.0, step * np.exp(2 * (taken.mean() - 0.4)))
    return points, levels, margins, step


def _scouted(event: Event, count: int, rng: np.random.Generator) -> FloatArray:
    """Wide draws that fell in the event, each moved to where the density is high in its region."""
    points = sobol_normal(4 * count, len(event.normal[0]), rng) * np.resize(WIDTHS, (4 * count, 1))
    # Scores are held to their limit, or else in many dimensions none would lie within it.
    points = event.whitened(event.scores(points).clip(0.01 - SCORE_LIMIT, SCORE_LIMIT - 0.01))
    levels, margins = event.at(points)
    if not len(rows := np.flatnonzero((margins < 0) & np.isfinite(levels))[: count // 4]):
        return points[:0]
    return _moved(event, points[rows], levels[rows], margins[rows], 0, 0.4, SETTLING_MOVES, rng)[0]


def _far_out(event: Event, count: int, known: float, rng: np.random.Generator) -> FloatArray:
    """Points of the event in a heavy tail or at a faint peak, if they add to a `known` chance.

    No chain that suits a normal gets there, but Cauchy's draws about the peaks do.
    """
    if event.peaks is None:
        return np.zeros((0, 0))
    centres = np.tile(event.normal[0], (1 + len(event.peaks), 1))
    centres[1:, : event.peaks.shape[1]] = event.peaks
    centres = event.whitened(centres)
    points = np.tan(np.pi * (special.ndtr(sobol_normal(4 * count, centres.shape[1], rng)) - 0.5))
    points += centres[rng.integers(len(centres), size=len(points))]
    levels, margins = event.at(points)
    heights = [-np.log(np.pi * (1 + (points - own) ** 2)).sum(axis=1) for own in centres]
    terms = np.exp(levels - shares(np.array(heights))[1]) * (margins < 0) * len(centres)
    counts = terms.mean() > max(AIM * known, FLOOR)
    return points[resample(terms, count // 4, rng)] if counts else points[:0]


def _importance_sampling(
    event: Event, regions: list[FloatArray], count: int, aim: float, rng: np.random.Generator
) -> Estimate:
    """A first round weighs the regions, as does any that is poor. Later ones are averaged."""
    fits = [_centres(own, some, rng)[0] for own in regions for some in (1, CENTRES)]
    weights = np.concatenate([np.sqrt(fit.weights) / np.sqrt(fit.weights).sum() for fit in fits])
    proposal = _proposal(_unit_normals(weights, np.vstack([fit.means for fit in fits])), regions[0])
    rounds: list[tuple[FloatArray, ...]] = []
    for turn in range(MOST_ROUNDS):
        points = proposal.draw(count, rng)
        levels, margins = event.at(points)
        rounds.append((points, np.exp(levels - proposal.log_density(points)), margins))
        points, weights, margins = map(np.concatenate, zip(*rounds, strict=True))
        terms = weights * (margins < 0)
        mean, error = terms.mean(), terms.std() / np.sqrt(len(terms))
        if turn and error <= aim * mean:
            break
        if mean and (not turn or (turn == 1 and error > 2 * aim * mean)):
            inside = points[resample(terms, count // DRAWS_PER_PARTICLE, rng)]
            # Akaike's criterion: in many dimensions, a needless centre is mostly noise.
            cost = inside.shape[1] / min(effective_size(terms / terms.max()), len(inside))
            choices = [_centres(inside, some, rng) for some in (1, 2, CENTRES // 2, CENTRES)]
            best = max(choices, key=lambda fit: fit[1] - cost * len(fit[0].weights))[0]
            proposal, rounds = _proposal(best, inside).beside(proposal, 0.25), []
    error = np.hypot(error, mean * event.sample.log_evidence_error)
    return Estimate(
        min(mean, 1.0), error, "importance sampling", points, weights / len(weights), margins
    )


def _proposal(centred: Mixture, inside: FloatArray) -> Mixture:
    """Normals as wide as the target, some wider for its tails, and some that fit these points."""
    size = inside.shape[1]
    if size > MOST_FITTED:
        return centred.with_tails(0.25, 1 + 0.7 / np.sqrt(size))
    fitted = fit_mixture(inside, CENTRES, iterations=4, count=len(inside) / MOVES)
    fitted = Mixture(fitted.weights, fitted.means, 1.5 * fitted.covariances).blurred(
        1e-14 * np.eye(size)
    )
    return centred.with_tails(0.25, 1 + 1.5 / np.sqrt(size)).beside(fitted, 0.4)


def _centres(points: FloatArray, most: int, rng: np.random.Generator) -> tuple[Mixture, float]:
    """Normals of unit covariance by expectation-maximisation, and their mean log ratio to φ."""
    # Each start is the point furthest from those before, so that every region has one.
    chosen, distances = [int(rng.integers(len(points)))], np.full(len(points), np.inf)
    while len(chosen) < min(most, len(points)):
        distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distances.argmax()))
    means, weights = points[chosen], np.ones(len(chosen))
    for _ in range(FITTING_STEPS):
        heights = np.log(weights) - (means**2).sum(axis=1) / 2
        parts, fits = shares(heights[:, None] + means @ points.T)
        means, weights = parts @ points / parts.sum(axis=1)[:, None], parts.mean(axis=1)
    return _unit_normals(weights[weights > 1e-4], means[weights > 1e-4]), float(fits.mean())


def _unit_normals(weights: FloatArray, means: FloatArray) -> Mixture:
    covariances = np.tile(np.eye(means.shape[1]), (len(means), 1, 1))
    return Mixture(weights / weights.sum(), means, covariances)

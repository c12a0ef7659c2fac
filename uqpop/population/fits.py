"""Each individual's best parameters, and how closely its readings fix them."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.models import Model
from uqpop.population.description import LEAST_ROWS
from uqpop.population.samples import Samples
from uqpop.population.scatter import Scatter
from uqpop.sampling.mixture import Mixture, shares
from uqpop.sampling.newton import jacobian, least_squares

# Each individual is fitted from the nearest sample in each of this many sets.
STARTS = 4
# The search for starts takes about this many runs of the model, and looks at this many columns.
SEARCH_RUNS, SEARCH_COLUMNS = 400_000, 128
FEWEST_CANDIDATES, MOST_CANDIDATES = 64, 4096
# The individuals on which all the starts are tried. Their fits are then candidates for the others.
PILOTS = 48
# Two fits are rivals if their chi-squared differs by less than the first of these, and the squared
# distance between them, in standard errors, is more than the second.
AS_GOOD, APART = 10.0, 50.0
RIVAL_STARTS, LEAST_COVERED = 16, 0.95
# Most fits take a few steps, but one that follows a bent ridge takes many short ones.
MOST_STEPS = 200
# An integer has no slope to follow, so its score is moved by each of these in turn.
INTEGER_SHIFTS = (1.0, -1.0, 0.5, -0.5, 0.25, -0.25, 0.1, -0.1)
# This score lies 0.02% of a uniform range from its end.
EDGE = 3.5
# The information of a score that is known.
CERTAIN = 1e16


@dataclass(frozen=True)
class Fits:
    """Each individual's log likelihood, as a quadratic about its `scores`."""

    scores: FloatArray  # (individuals, parameters)
    gradient: FloatArray  # (individuals, parameters)
    information: FloatArray  # (individuals, parameters, parameters)
    misfit: FloatArray  # the chi-squared at `scores`

    @classmethod
    def at(cls, scatter: Scatter, scores: FloatArray, rows: IntArray | None = None) -> "Fits":
        """The quadratics of the individuals in `rows`, or of all, about these scores."""
        who = np.arange(len(scores)) if rows is None else rows
        white = scatter.whitened(scores, who)
        slopes = jacobian(lambda z: scatter.whitened(z, who), scores, white)
        with np.errstate(over="ignore", invalid="ignore"):
            gradient = -(slopes.mT @ np.nan_to_num(white)[:, :, None])[:, :, 0]
            misfit = np.nan_to_num((white**2).sum(axis=1), nan=np.inf, posinf=np.inf)
            return cls(scores, gradient, slopes.mT @ slopes, misfit)

    @classmethod
    def exact(cls, scores: FloatArray) -> "Fits":
        """The fits of individuals whose scores are known."""
        information = np.tile(CERTAIN * np.eye(scores.shape[1]), (len(scores), 1, 1))
        return cls(scores, np.zeros(scores.shape), information, np.zeros(len(scores)))

    @property
    def cost(self) -> FloatArray:
        """Minus twice the log posterior density under the initial distribution."""
        return self.misfit + (self.scores**2).sum(axis=1)

    def distances(self, scores: FloatArray) -> FloatArray:
        """Each individual's squared distance from these scores, in its standard errors."""
        gaps = scores - self.scores
        return np.einsum("ia,iab,ib->i", gaps, self.information, gaps)

    def subset(self, rows: BoolArray | IntArray) -> "Fits":
        """The fits of these individuals."""
        return Fits(
            self.scores[rows], self.gradient[rows], self.information[rows], self.misfit[rows]
        )

    def along(self, axes: FloatArray) -> "Fits":
        """The same quadratics in the coordinates of these orthonormal columns."""
        information = axes.T @ self.information @ axes
        return Fits(self.scores @ axes, self.gradient @ axes, information, self.misfit)

    def moved(self, scores: FloatArray) -> "Fits":
        """The same quadratics, written about other scores."""
        step = scores - self.scores
        gradient = self.gradient - (self.information @ step[:, :, None])[:, :, 0]
        misfit = self.misfit - ((gradient + self.gradient) * step).sum(axis=1)
        return Fits(scores, gradient, self.information, misfit)

    def given(self, mean: FloatArray, covariance: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each individual's posterior mean and covariance under a normal prior, or one each."""
        precision = np.linalg.inv(covariance)
        spread = np.linalg.inv(self.information + precision)
        pull = self.gradient[:, :, None] + precision @ (mean - self.scores)[:, :, None]
        return self.scores + (spread @ pull)[:, :, 0], spread


def off_the_edge(model: Model, scores: FloatArray) -> FloatArray:
    """Scores held short of the ends of uniform ranges, where a model's slopes would vanish."""
    return np.where(model.initial.uniform, scores.clip(-EDGE, EDGE), scores)


def best_scores(
    scatter: Scatter, starts: FloatArray, rows: IntArray | None = None, prior: Mixture | None = None
) -> tuple[FloatArray, FloatArray]:
    """The posterior modes nearest to `starts` and their costs, under a normal or the initial."""
    who = np.arange(len(starts)) if rows is None else rows
    centre = prior.means[0] if prior else 0.0
    root = np.linalg.inv(prior.factors[0]).T if prior else np.eye(starts.shape[1])
    # A pull on an integer would drag it off its step, and the search would stall there.
    root = root * ~scatter.cells.records.model.initial.discrete[:, None]

    def residuals(scores: FloatArray, active: IntArray) -> FloatArray:
        return np.hstack([scatter.whitened(scores, who[active]), (scores - centre) @ root])

    scores, misses = least_squares(residuals, starts, 0.0, MOST_STEPS)
    with np.errstate(over="ignore"):
        return scores, np.nan_to_num((misses**2).sum(axis=1), nan=np.inf, posinf=np.inf)


def first_scores(scatter: Scatter, initial: Samples) -> FloatArray:
    """Everyone's best fit, sought over the whole initial range."""
    records = scatter.cells.records
    everyone = np.arange(len(records))
    pilots = everyone[:: -(-len(records) // PILOTS)]
    runs = 1 if records.one_setting else len(pilots) * records.turns
    count = int(np.clip(SEARCH_RUNS // runs, FEWEST_CANDIDATES, MOST_CANDIDATES))
    sets = np.array_split(initial.scores[:count], STARTS)
    starts = np.vstack([_nearest(scatter, candidates, pilots) for candidates in sets])
    found, costs = best_scores(scatter, starts, np.tile(pilots, STARTS))
    found, costs = found.reshape(STARTS, len(pilots), -1), costs.reshape(STARTS, -1)
    best = found[costs.argmin(axis=0), np.arange(len(pilots))]
    candidates = np.vstack([best, initial.scores[:FEWEST_CANDIDATES]])
    scores, costs = best_scores(scatter, _nearest(scatter, candidates, everyone))
    for axis in np.flatnonzero(records.model.initial.discrete):
        for shift in INTEGER_SHIFTS:
            moved = scores + shift * np.eye(scores.shape[1])[axis]
            trial, trial_costs = best_scores(scatter, moved.clip(-EDGE, EDGE))
            better = trial_costs < costs - 1e-3
            scores[better], costs[better] = trial[better], trial_costs[better]
    if not np.isfinite(costs).all():
        raise UqpopError(
            f"The model has no finite outputs at the readings of {np.isinf(costs).sum()} of the "
            "population's individuals, for any parameters tried. Check their conditions, and "
            "narrow the initial range to where the model is defined."
        )
    return scores


def _nearest(scatter: Scatter, candidates: FloatArray, rows: IntArray) -> FloatArray:
    """For each of these individuals, the candidate whose outputs lie closest to its readings."""
    records = scatter.cells.records
    with np.errstate(over="ignore", invalid="ignore"):
        if records.one_setting and records.turns == 1:
            kept = np.arange(len(records.columns))[:: 1 + len(records.columns) // SEARCH_COLUMNS]
            centre = np.nanmean(records.values[:, kept], axis=0)
            outputs = records.probe(np.zeros_like(kept), kept)(candidates) - centre
            values = np.nan_to_num(records.values[rows][:, kept] - centre)
            weights, known = scatter.scales[rows][:, kept] ** 2, np.nan_to_num(outputs)
            costs = known**2 @ weights.T - 2 * known @ (weights * values).T
            costs[np.isnan(outputs) @ weights.T > 0] = np.inf
        else:
            batches = np.array_split(
                candidates, 1 + len(candidates) * records.seen[rows].size // 2**20
            )
            costs = np.vstack([_costs(scatter, batch, rows) for batch in batches if len(batch)])
    costs = costs + (candidates**2).sum(axis=1, keepdims=True)
    return candidates[np.nan_to_num(costs, nan=np.inf, posinf=np.inf).argmin(axis=0)]


def _costs(scatter: Scatter, candidates: FloatArray, rows: IntArray) -> FloatArray:
    white = scatter.whitened(candidates.repeat(len(rows), axis=0), np.tile(rows, len(candidates)))
    return (white**2).sum(axis=1).reshape(len(candidates), -1)


def branches(scatter: Scatter, fits: Fits, initial: Samples) -> list[tuple[float, Fits]]:
    """The sets of fits that the readings cannot choose among, and each one's share.

    A model that is symmetric in its parameters has several. Each gets the initial mass that maps
    to the readings, as in data-consistent inversion. The list is empty if the fits have rivals
    that do not fall into such sets.
    """
    typical = np.argsort(fits.cost)[[len(fits.scores) // 2]]
    sets = np.array_split(initial.scores[:MOST_CANDIDATES], RIVAL_STARTS)
    starts = np.vstack([_nearest(scatter, candidates, typical) for candidates in sets])
    found, costs = best_scores(scatter, starts, typical.repeat(RIVAL_STARTS))
    modes, metric = [fits.scores[typical[0]]], fits.information[typical[0]]
    for mode in found[costs < fits.cost[typical] + AS_GOOD]:
        if all((mode - other) @ metric @ (mode - other) > APART for other in modes):
            modes.append(mode)
    if len(modes) == 1:
        return [(1.0, fits)]
    options: list[Fits] = []
    for mode in modes:
        option = Fits.at(scatter, best_scores(scatter, np.tile(mode, (len(fits.scores), 1)))[0])
        # Two points of one ridge are far apart too, but most individuals get one fit from both.
        if all(np.median(other.distances(option.scores)) > APART for other in options):
            options.append(option)
    if len(options) == 1:
        return [(1.0, fits)]
    misfits = np.array([option.misfit for option in options])
    good = misfits < np.minimum(fits.misfit, misfits.min(axis=0)) + AS_GOOD
    good &= good.sum(axis=1, keepdims=True) >= min(len(metric) + LEAST_ROWS, len(fits.scores))
    if (covered := good.any(axis=0)).mean() < LEAST_COVERED:
        return []
    volumes = [np.linalg.slogdet(option.information + np.eye(len(metric)))[1] for option in options]
    levels = -(np.array([option.cost for option in options]) + volumes) / 2
    weights = shares(np.where(good, levels, -np.inf)[:, covered])[0].mean(axis=1)
    kept = zip(weights, options, good, strict=True)
    return [(float(weight), option.subset(own)) for weight, option, own in kept if own.any()]

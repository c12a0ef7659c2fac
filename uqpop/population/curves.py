"""A prior from whole curves, or from rows with different conditions, by fitting each individual."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.models import SCORE_LIMIT
from uqpop.population.check import Check
from uqpop.population.contradictions import require_agreement, share_outside
from uqpop.population.deconvolution import (
    best_mixture,
    deconvolved,
    individual_draws,
    next_individual,
)
from uqpop.population.directions import ERROR_MARGIN, RESOLUTION
from uqpop.population.fits import Fits, best_scores, branches, first_scores, off_the_edge
from uqpop.population.hierarchical import hierarchical
from uqpop.population.joint import SpillError
from uqpop.population.learned_error import LearnedError, learned_error
from uqpop.population.learning import Misses, learn_scatter
from uqpop.population.probes import ScoreProbe
from uqpop.population.projection import projected
from uqpop.population.ratio import Ratio, Term, Updated, whitening
from uqpop.population.records import Records
from uqpop.population.samples import Samples
from uqpop.population.scatter import FIRST_GUESS, Cells, Scatter
from uqpop.population.trend import Parts, with_trend
from uqpop.population.watch import Watch, checked, require_fit
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.target import Cloud

MODEL_ERRORS = ("auto", "always", "never")
# The error is learned about the fits, and the fits are made under the error, this many times.
ROUNDS = 2
# The directions are counted at this many individuals' fits, over this many individuals' sites.
PLACES, POOLED = 5, 64
# A direction is clear if all the individuals together hold this many times the initial
# distribution's information about it, and each holds at least the faintest share.
TOGETHER, FAINTEST = 5.0, 0.1
# If more than this share of the individuals see fewer directions than the table does, their own
# fits are too loose to build on, and the population is sampled instead.
MOST_SPARSE = 0.3
# A chain cannot follow an exact reading's contour, so it is blurred by this share of the spread.
BLUR = 0.03


def from_curves(
    records: Records, initial: Samples, estimator: str, model_error: str, rng: np.random.Generator
) -> tuple[Updated, Check, LearnedError | None]:
    """The updated density, its check, and the model's error if the records show any."""
    scatter = Scatter.stated(Cells.of_records(records), FIRST_GUESS)
    scores = first_scores(scatter, initial)
    if model_error != "always":
        require_agreement(scatter, scores, initial)
    for _ in range(ROUNDS):
        misses = Misses.at(scatter.cells, about := off_the_edge(records.model, scores))
        scatter, share = learn_scatter(misses)
        scores = best_scores(scatter, scores)[0]
    parts = Parts(scatter, share, None, np.zeros((len(scatter.cells), 0)))
    fits, size = Fits.at(scatter, scores), scores.shape[1]
    possible, clear = _directions(scatter, fits)
    sparse = (_rank(fits.information, 0.0) < possible).mean() > MOST_SPARSE
    unreachable = share_outside(scatter, scores)
    fitted = not sparse and not records.model.initial.discrete.any()
    sets = branches(scatter, fits, initial) if fitted and clear == size else []
    if len(sets) == 1:
        parts = with_trend(parts, misses, about)
    updated, used = None, estimator
    if estimator == "auto" and fitted:
        if sets:
            mixture, scores = _of_fits(scatter, fits, sets, rng)
            updated = _of_mixture(mixture, records, initial, rng)
        else:
            # Outputs that lie in a thin curved band are better described by their parameters.
            with suppress(SpillError):
                updated, unreachable = projected(scatter, fits, max(clear, 1), initial, rng)
    if updated is None:
        if sparse or possible < size:
            scatter = _blurred(scatter, scores)
        mixture, scores = hierarchical(scatter, Fits.at(scatter, scores), rng)
        updated, used = _of_mixture(mixture, records, initial, rng), "hierarchical"
    check = checked(Watch.of_cells(scatter), updated, scores, initial, unreachable, used, rng)
    # A normal population is the premise of hierarchical Bayes, so there a misfit is only reported.
    if estimator == "auto":
        require_fit(check)
    return updated, check, None if model_error == "never" else learned_error(parts)


def _directions(scatter: Scatter, fits: Fits) -> tuple[int, int]:
    """How many directions the table responds to, and how many of those it shows clearly."""
    cells, records = scatter.cells, scatter.cells.records
    # A surrogate's error does not average out along a curve, and can mimic a direction.
    error = cells.of_columns(ERROR_MARGIN * records.model.error_sd(records.columns)) ** 2
    cautious = replace(scatter, variance=scatter.variance + records.values.shape[1] * error)
    rows = np.arange(len(records))[:: -(-len(records) // POOLED)]
    places = fits.scores[:: -(-len(records) // PLACES)].clip(-2, 2)
    pooled = np.array(
        [
            Fits.at(cautious, np.tile(place, (len(rows), 1)), rows).information.mean(axis=0)
            for place in places
        ]
    )
    possible = int(_rank(pooled, 0.0).max())
    if not possible and not records.model.initial.discrete.any():
        raise UqpopError(
            "The population's outputs do not depend on the parameters, so they tell nothing about "
            "them. Use other outputs."
        )
    return possible, int(
        np.sort(_rank(pooled, max(FAINTEST, TOGETHER / len(records))))[len(pooled) // 2]
    )


def _rank(information: FloatArray, least: float) -> IntArray:
    sizes = np.linalg.eigvalsh(np.nan_to_num(information))
    return (sizes > np.maximum(least, RESOLUTION**2 * sizes[:, -1:])).sum(axis=1)


def _blurred(scatter: Scatter, scores: FloatArray) -> Scatter:
    """The scatter, raised to a slight share of how much the individuals differ."""
    cells = scatter.cells
    middle = np.tile(np.median(scores, axis=0), (len(scores), 1))
    misses = np.nan_to_num(cells.records.misses(middle, np.arange(len(scores))))
    spread = cells.total(misses**2) / np.maximum(cells.counts, 1)
    return replace(scatter, variance=np.maximum(scatter.variance, BLUR**2 * spread))


def _of_fits(
    scatter: Scatter, fits: Fits, sets: list[tuple[float, Fits]], rng: np.random.Generator
) -> tuple[Mixture, FloatArray]:
    """The scores of one more individual, and one posterior draw of each known individual's."""
    if len(sets) > 1:
        parts = [(weight, next_individual(own, best_mixture(own), rng)) for weight, own in sets]
        pieces = ((weight * part.weights, part.means, part.covariances) for weight, part in parts)
        weights, means, covariances = map(np.concatenate, zip(*pieces, strict=True))
        return Mixture(weights / weights.sum(), means, covariances), fits.scores
    # A loose fit's quadratic is truest where the population, not the initial density, puts it.
    fits = Fits.at(scatter, best_scores(scatter, fits.scores, prior=deconvolved(fits)[0])[0])
    mixture = best_mixture(fits)
    return next_individual(fits, mixture, rng), individual_draws(fits, mixture, rng)


def _of_mixture(
    mixture: Mixture, records: Records, initial: Samples, rng: np.random.Generator
) -> Updated:
    """The updated density whose scores follow this mixture."""
    scores = mixture.draw(len(initial), rng)
    samples = Samples(initial.model, scores[(np.abs(scores) <= SCORE_LIMIT).all(axis=1)])
    size = scores.shape[1]
    normal, axes = Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None]), tuple(range(size))
    settings = records.settings[records.taken]
    usual = settings[np.abs(settings - np.median(settings, axis=0)).sum(axis=1).argmin()]
    terms = Term(mixture, "scores", axes), Term(normal, "scores", axes, -1)
    ratio = Ratio(
        ScoreProbe(initial.model, records.columns, usual), *whitening(scores[:4096]), terms
    )
    cloud = replace(Cloud.of_initial(samples.scores), log_tilt=ratio(samples))
    return Updated(ratio, samples, cloud)

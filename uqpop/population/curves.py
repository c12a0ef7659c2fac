"""A prior from whole curves, or from rows with different conditions, by fitting each individual."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError
from uqpop.population.chart import Chart
from uqpop.population.check import Check
from uqpop.population.contradictions import require_agreement, require_distinct, share_outside
from uqpop.population.deconvolution import deconvolved, described
from uqpop.population.fits import Fits, best_scores, branches, first_scores, off_the_edge
from uqpop.population.hierarchical import hierarchical
from uqpop.population.identification import Directions, blurred, off_plateaus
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
from uqpop.population.twins import has_twin
from uqpop.population.watch import CANDIDATES, Watch, checked, require_fit
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.target import Cloud

MODEL_ERRORS = ("auto", "always", "never")
# The error is learned about the fits, and the fits are made under the error, this many times.
ROUNDS = 2
# So many simulated individuals stand for a hierarchical prior.
MEMBERS = 4096


def from_curves(
    records: Records, initial: Samples, estimator: str, model_error: str, rng: np.random.Generator
) -> tuple[Updated, Check, LearnedError | None]:
    """The updated density, its check, and the model's error if the records show any."""
    require_distinct(records)
    scatter = Scatter.stated(Cells.of_records(records), FIRST_GUESS)
    scores = first_scores(scatter, initial)
    if model_error != "always":
        require_agreement(scatter, scores, initial)
    for _ in range(ROUNDS):
        misses = Misses.at(scatter.cells, off_the_edge(records.model, scores))
        scatter, share = learn_scatter(misses)
        scores = best_scores(scatter, scores)[0]
    parts = plain = Parts(scatter, share, None, np.zeros((len(scatter.cells), 0)))
    fits, unreachable = Fits.at(scatter, scores), share_outside(scatter, scores)
    seen = Directions.of_fits(scatter, fits)
    firm = not (seen.sparse or records.model.initial.discrete.any())
    rank = _rank(plain, seen, scores)
    blind = rank < seen.axes.shape[1]  # whether a curved set of parameters fits equally well
    sets = branches(scatter, fits, initial) if firm and seen.straight else []
    if len(sets) == 1:
        parts = with_trend(plain, off_the_edge(records.model, scores), seen.axes)

    updated, used = None, estimator
    if estimator == "auto" and sets:
        mixture, scores = _of_fits(Watch.of_cells(plain, CANDIDATES), fits, sets, seen, rng)
        updated = _of_mixture(mixture, records, initial, rng)
    elif estimator == "auto" and (firm or (blind and not seen.sparse)):
        # Outputs that lie in a thin curved band are better described by their parameters.
        with suppress(SpillError):
            updated, unreachable = projected(parts, fits, rank, initial, rng)
    if updated is None:
        if seen.sparse or not seen.straight:
            scatter = blurred(scatter, fits)
        mixture, scores = hierarchical(scatter, Fits.at(scatter, scores), rng)
        mixture, used = seen.widened(seen.narrowed(mixture)), "hierarchical"
        updated = _of_mixture(mixture, records, initial, rng)
        # A normal cannot spread along that set, nor over distant twins. It settles on one part,
        # for no reason that the readings give, so only its outputs are kept.
        members = updated.samples.scores[:MEMBERS]
        if blind or has_twin(Watch.of_cells(parts, CANDIDATES), members, seen.axes, initial):
            updated = _by_outputs(members, parts, rank, initial, rng)
    check = checked(Watch.of_cells(parts), updated, scores, initial, unreachable, used, rng)
    # A normal population is the premise of hierarchical Bayes, so there a misfit is only reported.
    if estimator == "auto":
        require_fit(check)
    return updated, check, None if model_error == "never" else learned_error(parts)


def _of_fits(
    sites: Watch,
    fits: Fits,
    sets: list[tuple[float, Fits]],
    seen: Directions,
    rng: np.random.Generator,
) -> tuple[Mixture, FloatArray]:
    """The scores of one more individual, and one posterior draw of each known individual's."""
    if len(sets) > 1:
        pieces = []
        for weight, own in sets:
            part = described(own.along(seen.axes), rng)[0]
            pieces.append((weight * part.weights, part.means, part.covariances))
        weights, means, covariances = map(np.concatenate, zip(*pieces, strict=True))
        return seen.widened(Mixture(weights / weights.sum(), means, covariances)), fits.scores
    # A loose fit's quadratic is truest where the population, not the initial density, puts it.
    scatter, normal = sites.scatter, seen.widened(deconvolved(fits.along(seen.axes))[0])
    fits = Fits.at(scatter, best_scores(scatter, fits.scores, prior=normal)[0])
    fits = off_plateaus(scatter, fits, rng).along(seen.axes)
    chart = Chart.if_better(sites, fits, seen.axes)
    mixture, draws = chart.described(rng) if chart else described(fits, rng)
    return seen.widened(mixture), draws @ seen.axes.T


def _by_outputs(
    members: FloatArray, parts: Parts, rank: int, initial: Samples, rng: np.random.Generator
) -> Updated:
    """The inversion of the outputs at these scores."""
    try:
        return projected(parts, Fits.exact(members), rank, initial, rng)[0]
    except SpillError:
        raise UqpopError(
            "Different parameters give the same curves, and those lie in a region too thin to "
            "share the population among them. Fix or merge the parameters that offset each other."
        ) from None


def _rank(parts: Parts, seen: Directions, scores: FloatArray) -> int:
    """The number of clear directions, with those that only an integer's whole steps can show."""
    if not (integers := int(parts.scatter.cells.records.model.initial.discrete.sum())):
        return max(seen.clear, 1)
    sites = Watch.of_cells(parts, CANDIDATES)
    return max(seen.clear, len(sites.pivots(scores, seen.clear + integers, sites.mimicked)))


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

"""The ratio for several outputs: estimates, each refined and then judged by the same check."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.check import misplaced_mass
from uqpop.population.inversion.description import Description
from uqpop.population.inversion.flattening import Flattening
from uqpop.population.inversion.matching import counted, match
from uqpop.population.inversion.observed import Observed, observe
from uqpop.population.inversion.preimage import Preimage
from uqpop.population.inversion.ratio import Features, Ratio, Term, Updated, whitening
from uqpop.population.inversion.reach import MOST_UNREACHABLE, widen, witnesses
from uqpop.population.inversion.smoothing import SpillError
from uqpop.population.inversion.tilt import fit_tilt
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture

FITTED_SAMPLES = 8192
MOST_COMPONENTS = 16
# Fresh samples are drawn until a correction leaves this share effective, or stops gaining.
MOST_ROUNDS, SETTLED_SHARE = 4, 1 / 12
# An estimate that misplaces less than this is not worth trying to better.
GOOD_ENOUGH = 0.02
# A draw is reached within this many of the population's standard deviations, in any direction.
REACHED = 0.003
MOST_WITNESSES = 2048
LEAST_REACHED = 100
# Where the outputs leave the scores open, each draw is solved back from one of so many neighbours.
# The solutions show how the mass is shared only if they are worth LEAST_STARTS independent ones.
STARTS_EACH, LEAST_STARTS = 48, 4000
# When more of a table's smooth density is out of reach, the rest no longer has the table's shape.
MOST_SPILLED = 0.08
# Fewer effective samples cannot give a mean to 0.03 standard deviations, nor show a wrong shape.
LEAST_EFFECTIVE_SHARE = 1 / 64


@dataclass(frozen=True)
class Reference:
    """The observed draws that the model can reach, with scores at which it does."""

    features: Features
    count: float  # the number of independent individuals that they are worth
    unique: bool  # whether the outputs fix the scores
    scores_count: bool  # whether the scores are good draws of the updated density

    @property
    def views(self) -> list[str]:
        """The features in which the updated density should look like these draws."""
        return ["outputs", "residuals", *["scores"] * self.scores_count]


def joint_ratio(
    description: Description, initial: Samples, rng: np.random.Generator
) -> tuple[Updated, FloatArray, float, float]:
    """The updated density; observed draws within reach; the shares out of reach and misplaced."""
    probe = description.probe
    predicted = probe.at(initial)
    predicted = predicted[np.isfinite(predicted).all(axis=1)]
    flattening = Flattening.of_samples(predicted)
    observed = observe(description, flattening, rng, predicted)
    blank = Ratio(probe, *whitening(observed.draws), flattening=flattening)
    reference, unreachable = _reference(description, observed, blank, initial)

    results = []
    for ratio in _estimates(blank, observed, reference, predicted):
        updated = _refined(ratio, reference, initial, rng)
        features, weighted = ratio.features_at(updated.samples), updated.weighted
        misplaced = max(
            misplaced_mass(features[view], weighted, reference.features[view], reference.count)
            for view in reference.views
        )
        if weighted.effective_size < LEAST_EFFECTIVE_SHARE * len(initial):
            misplaced = 1.0
        results.append((misplaced, updated))
        if misplaced < GOOD_ENOUGH and not updated.is_thin(initial):
            break
    misplaced, updated = min(results, key=lambda result: result[0])
    return updated, reference.features["outputs"], unreachable, misplaced


def _reference(
    description: Description, observed: Observed, blank: Ratio, initial: Samples
) -> tuple[Reference, float]:
    """The reference, and the share of the observed density out of reach. Too much is refused."""
    probe, flattening = blank.probe, blank.flattening
    assert flattening
    rows, slack = witnesses(description)
    draws = observed.draws if description.is_table else observed.draws[:FITTED_SAMPLES]
    preimage = Preimage.of_samples(probe, initial, flattening, blank.whitener, REACHED)
    scores, reached = preimage.solve(draws)
    unreachable = missed = 1 - float(reached.mean())
    if unreachable > MOST_UNREACHABLE and slack.any():
        rows = rows[np.isfinite(rows).all(axis=1)]
        rows = rows[:: 1 + len(rows) // MOST_WITNESSES]
        scale = np.diag(1 / np.maximum(slack, REACHED * rows.std(axis=0)))
        missed = 1 - float(replace(preimage, whitener=scale, tolerance=1.0).solve(rows)[1].mean())
    if description.is_table and missed <= MOST_UNREACHABLE and unreachable > MOST_SPILLED:
        raise SpillError(description)
    if missed > MOST_UNREACHABLE or reached.sum() < LEAST_REACHED:
        share = missed if missed > MOST_UNREACHABLE else unreachable
        raise _out_of_reach(description, initial, share)
    count = observed.count * reached.sum() / len(observed.draws)
    draws, scores = draws[reached], scores[reached]
    features = blank.features(draws, scores)
    if preimage.is_unique(draws, scores):
        return Reference(features, count, True, True), unreachable
    size = len(draws) * -(-FITTED_SAMPLES // len(draws))
    features["scores"], worth = preimage.draws(draws, scores, size, STARTS_EACH)
    return Reference(features, count, False, worth >= LEAST_STARTS), unreachable


def _out_of_reach(description: Description, initial: Samples, share: float) -> UqpopError:
    probe = description.probe
    ranges = "; ".join(
        f'"{label}": model {np.nanmin(given):.4g} to {np.nanmax(given):.4g}, population '
        f"{np.nanquantile(seen, 0.005):.4g} to {np.nanquantile(seen, 0.995):.4g}"
        for label, given, seen in zip(
            probe.labels, probe.at(initial).T, description.rows.T, strict=True
        )
    )
    advice = widen(probe, initial)
    if len(set(description.groups)) > 1:
        advice += " Separate distributions mean independent outputs; if not, give a joint one."
    elif description.is_table and not description.noise.any():
        advice += " If the rows are measurements, state their noise with noise=."
    return UqpopError(
        f"{share:.0%} of the population has a combination of {quoted(probe.labels)} that the model "
        f"cannot produce ({ranges}). {advice}"
    )


def _estimates(
    blank: Ratio, observed: Observed, reference: Reference, predicted: FloatArray
) -> Iterator[Ratio]:
    """First estimates of the ratio: in the outputs, and in the parameters."""
    outputs = tuple(range(predicted.shape[1]))
    flat = blank.features(predicted[:FITTED_SAMPLES], predicted[:0])["flat"]
    mixture = fit_mixture(flat, MOST_COMPONENTS).with_tails(0.01, 2.0)
    yield blank.extended(
        *observed.terms, Term(mixture, "flat", outputs, -1), Term(None, "log_slope", power=-1)
    )
    if reference.scores_count:
        scores = reference.features["scores"]
        size = scores.shape[1]
        mixture = fit_mixture(scores, MOST_COMPONENTS, iterations=30)
        normal = Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None])
        parameters = tuple(range(size))
        yield blank.extended(
            Term(mixture, "scores", parameters), Term(normal, "scores", parameters, -1)
        )


def _refined(
    ratio: Ratio, reference: Reference, initial: Samples, rng: np.random.Generator
) -> Updated:
    """An estimate corrected on enough samples where it has its mass."""
    updated = Updated.by_weighting(ratio, initial)
    if updated.weighted.effective_size > LEAST_EFFECTIVE_SHARE * len(initial):
        corrected = _corrected(updated, reference)
        if not corrected.is_thin(initial):
            return corrected
    size = 0.0
    for _ in range(MOST_ROUNDS):
        updated = _corrected(Updated.by_sampling(ratio, initial, rng), reference)
        ratio, before, size = updated.ratio, size, updated.weighted.effective_size
        if size > SETTLED_SHARE * len(initial) or size < 2 * before:
            break
    return updated


def _corrected(updated: Updated, reference: Reference) -> Updated:
    """The ratio times factors that match moments, then each marginal, then moments again."""
    ratio, weighted = updated.ratio, updated.weighted
    features, wanted = ratio.features_at(updated.samples), reference.features

    def apply(term: Term) -> None:
        nonlocal ratio, weighted
        ratio, weighted = ratio.extended(term), weighted.reweighted(term(features))

    def tilt(view: str) -> None:
        factor = fit_tilt(features[view], weighted.weights, wanted[view])
        apply(Term(factor, view, tuple(range(wanted[view].shape[1]))))

    views = ["residuals", "outputs", *["scores"] * reference.unique]
    tilt("residuals")
    for view in views:
        # The first residual is the first output.
        for column in range(view == "residuals", wanted[view].shape[1]):
            held = np.flatnonzero(weighted.weights)
            order = held[np.argsort(features[view][held, column])]
            values, log_weights = features[view][order, column], np.log(weighted.weights[order])
            cumulative = counted(values, np.sort(wanted[view][:, column]))
            rows = min(reference.count, len(wanted[view]))
            apply(
                Term(
                    match(values, log_weights, cumulative, rows, weighted.efficiency),
                    view,
                    (column,),
                )
            )
    tilt("scores" if reference.unique else "residuals")
    return replace(updated, ratio=ratio, weighted=weighted)

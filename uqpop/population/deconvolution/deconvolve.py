"""The law of one more individual, from fits that each have their own uncertainty."""

from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, sobol_normal, square_root
from uqpop.population.deconvolution.draws import Drawn, Draws
from uqpop.population.deconvolution.exact import Hierarchy
from uqpop.population.deconvolution.individuals import linear_fits
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.deconvolution.likelihoods import Likelihoods
from uqpop.population.deconvolution.mixtures import (
    best_mixture,
    mixture_starts,
    next_individual,
    thinned,
)
from uqpop.population.deconvolution.output_coordinates import MARGIN, in_outputs
from uqpop.population.deconvolution.plateaus import on_plateaus
from uqpop.population.deconvolution.scatter import scatter_by_category, widths
from uqpop.population.fitting.fit import PINNED, Fit
from uqpop.population.fitting.mixed import Mixed
from uqpop.population.fitting.shrinkage import SLAB, Terms
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.weights import moments, normalise, resample

# The covariance is drawn as often as keeps the work to so many individuals, within these bounds.
ROOM, LEAST_DRAWS, MOST_DRAWS = 2**13, 32, 128
# Those draws are this much wider than the curvature says, and none may outweigh this many others.
WIDENING, HEAVIEST = 1.15, 8.0
KEPT_DRAWS, KEPT_CODES = 256, 256
# The shares of a normal that are tried beside a population fitted in its outputs.
BLENDS = np.arange(10) / 10
# A smaller share than this would only slow the prior down.
SLIGHT = 0.05


def deconvolve(
    draws: Draws, population: Hierarchy, normal: bool, rng: np.random.Generator
) -> tuple[PopulationLaw, str, FloatArray]:
    """The law, which is a mixture unless it must be `normal` or fits as well so; and its name.

    Last comes one draw of each individual's scores.
    """
    fit, size, axes = draws.fit, draws.fit.size, draws.fit.directions.axes
    law = _normal_law(fit, population.terms, population.mixed, rng)
    if not axes.size:
        return law, "hierarchical", fit.scores
    mixed = population.mixed
    spread = mixed.variances.spread(mixed.theta)
    drawn = draws.under(population.fits, mixed.centres, spread)
    deviations, weights = drawn.deviations(axes)
    picks = rng.multinomial(1, weights).argmax(axis=1)
    each = mixed.centres + deviations[np.arange(len(picks)), picks] @ axes.T
    if normal:
        return law, "hierarchical", each
    law = replace(law, scatter=scatter_by_category(fit, population.fits, mixed.centres, spread))
    if not (shaped := _shape(draws, drawn, population, law, rng)):
        return law, "hierarchical", each
    fixed = np.eye(size) - axes @ axes.T
    mean, covariance = law.mixture.moments
    # The doubt about shared parameters, and how the others' mean moves with it, stay as they were.
    common = (
        covariance
        @ fixed
        @ np.linalg.pinv(fixed @ covariance @ fixed, 1e-14, hermitian=True)
        @ fixed
        @ covariance
    )
    mixture = Mixture(
        shaped.weights,
        shaped.means @ axes.T + mean @ fixed,
        axes @ shaped.covariances @ axes.T + common,
    )
    maps = np.tile(np.eye(size), (len(shaped.weights), 1, 1))
    return replace(law, mixture=mixture, maps=maps), "mixture", each


def _shape(
    draws: Draws, drawn: Drawn, population: Hierarchy, law: PopulationLaw, rng: np.random.Generator
) -> Mixture | None:
    """One more individual's scores along the axes, less any effects; None if a normal serves."""
    fit, mixed, axes = draws.fit, population.mixed, draws.fit.directions.axes
    whole, spread, codes = law.mixture, mixed.variances.spread(mixed.theta), fit.table.codes
    doubted = Mixture(whole.weights, whole.means @ axes, axes.T @ whole.covariances @ axes)
    normal = Mixture(np.ones(1), doubted.moments[0][None], spread[None])
    # Each individual is moved and scaled to where it would lie with average covariates.
    scales = widths(law.scatter, codes, fit.size) @ axes**2
    shifts = codes @ law.effects.T @ axes + (1 - scales) * normal.means
    plateaus = on_plateaus(fit, population.fits, rng)
    linear = plateaus.put_in(linear_fits(fit)).held_at(mixed.centres, axes).along(axes)
    bent = None if law.coding.width else in_outputs(fit, linear, rng)
    drawn = plateaus.among(drawn)
    starts = mixture_starts(Likelihoods.of(drawn, axes, shifts, scales), normal)
    if not (starts or bent):
        return None
    # Draws under a wider population also reach a group that lies far out.
    sizes, turns = np.linalg.eigh(spread + np.diag(np.diag(spread)))
    drawn = draws.under(population.fits, mixed.centres, turns * sizes.clip(max=2) @ turns.T)
    each = Likelihoods.of(plateaus.among(drawn), axes, shifts, scales)
    found, gain = best_mixture(each, normal, starts)
    integers = axes[fit.table.model.initial.discrete].any(axis=0)
    shaped = next_individual(each, found, rng, integers) if gain else None
    # A mixture that is only just preferred sets in gradually, so that no one row can flip a prior.
    if shaped and (share := np.exp(-gain)) > SLIGHT:
        shaped = shaped.beside(doubted, share)
    if not bent:
        return shaped
    # Linear fits err where the readings are few and noisy, so the exact likelihood decides.
    usual = each.log_evidences(doubted)
    odds = each.log_evidences(bent) - usual
    gains = np.logaddexp(np.log1p(-BLENDS) + odds[:, None], np.log(BLENDS + 1e-300)).sum(axis=0)
    if gains.max() < max(MARGIN, (each.log_evidences(shaped) - usual).sum() if shaped else 0):
        return shaped
    return bent.beside(doubted, share) if (share := BLENDS[gains.argmax()]) else bent


def _draws(mixed: Mixed, rng: np.random.Generator) -> tuple[Mixed, FloatArray]:
    """Weighted draws of the population's covariance, by importance sampling about its peak."""
    if not len(mixed.theta):
        return mixed.at(mixed.theta[None]), np.ones(1)
    count = 2 ** int(np.log2(np.clip(ROOM / len(mixed.linear.values), LEAST_DRAWS, MOST_DRAWS)))
    half = sobol_normal(count // 2, len(mixed.theta), rng)
    scores, root = np.vstack([half, -half]), square_root(np.linalg.inv(mixed.newton[1]))
    scores = scores[:, : root.shape[1]]
    widening = 1 + (WIDENING - 1) * 2 / np.sqrt(1 + len(mixed.theta))
    draws = mixed.at(mixed.theta + widening * scores @ root.T)
    levels = draws.level + (scores**2).sum(axis=1) / 2
    if not (kept := np.isfinite(levels)).any():
        return mixed.at(mixed.theta[None]), np.ones(1)
    weights = normalise(levels[kept])[0].clip(1e-12, HEAVIEST / count)
    return draws if kept.all() else mixed.at(draws.theta[kept]), weights / weights.sum()


def _normal_law(fit: Fit, terms: Terms, mixed: Mixed, rng: np.random.Generator) -> PopulationLaw:
    """A normal population, with its mean, covariance and effects integrated out."""
    table, size, unseen = fit.table, fit.size, fit.directions.unseen
    coding, (draws, weights) = table.coding, _draws(mixed, rng)
    # From the fixed effects to the mean, and then to the effect of each code.
    unit = np.eye(len(mixed.effects.variances))
    moves = np.zeros((len(unit), size, 1 + coding.width))
    for key in terms.terms:
        columns = 1 + np.flatnonzero(coding.owners == key[2]) if key[0] == "effect" else [0]
        moves[:, :, columns] += terms.coefficients(key, unit) if terms.terms[key].size else 0
    to_means = moves.reshape(len(unit), -1)
    means, roots = draws.estimates[0] @ to_means, to_means.T @ draws.estimates[1]
    spreads = draws.covariance + unseen @ unseen.T + PINNED * np.eye(size)
    centre, covariance = moments(means, weights)
    covariance += sum(weight * (root @ root.T) for weight, root in zip(weights, roots, strict=True))
    shape, first = (size, 1 + coding.width), roots[:, :: 1 + coding.width]
    centres = means[:, :: 1 + coding.width] + fit.directions.offset
    mixture = thinned(Mixture(weights, centres, spreads + first @ first.mT), len(table))
    picks = resample(weights, KEPT_DRAWS, rng)
    normals = sobol_normal(KEPT_DRAWS, len(unit), rng)
    mean_draws = (means[..., None] + roots @ normals.T)[picks, :, np.arange(KEPT_DRAWS)]
    mean_draws = mean_draws.reshape(-1, *shape)
    mean_draws[:, :, 0] += fit.directions.offset
    estimates, between = _estimates(fit, terms, mixed)
    return PopulationLaw(
        coding,
        mixture,
        maps=np.tile(np.eye(size), (len(mixture.weights), 1, 1)),
        effects=centre.reshape(shape)[:, 1:],
        covariance=covariance.reshape(shape + shape)[:, 1:, :, 1:],
        estimates=estimates,
        between=between,
        codes=table.codes[:: 1 + len(table) // KEPT_CODES],
        shared=table.shared,
        mean_draws=mean_draws,
        spread_draws=spreads[picks],
    )


def _estimates(fit: Fit, terms: Terms, mixed: Mixed) -> tuple[FloatArray, FloatArray]:
    """Each effect on a parameter's own score and its sd, as if it were sure to exist.

    Second comes the spread between categories.
    """
    coding, mixing, count = fit.table.coding, fit.table.model.initial.mixing, len(fit.table)
    means, variances = np.zeros((2, fit.size, coding.width))
    between = np.zeros((len(coding.names), fit.size, fit.size))
    for key, term in terms.terms.items():
        if key[0] != "effect" or key[2] >= len(coding.covariates):
            continue
        place, direction = key[2], term.directions[:, 0]
        covariate, own = coding.covariates[place], coding.owners == place
        precisions, slopes, turns = terms.evidence(key, mixed)
        # A level is told against the whole population, whose share of each is its centre.
        contrast = (np.eye(own.sum()) - covariate.centre) @ turns if covariate.levels else turns
        doubts = 1 / (precisions + 1 / (2 * SLAB[-1] * term.unit) ** 2)
        means[:, own] += np.outer(mixing @ direction, contrast @ (doubts * slopes))
        # Few individuals leave the spread itself in doubt, as in Student's interval.
        widening = (special.stdtrit(max(count - 2, 3), 0.95) / special.ndtri(0.95)) ** 2
        variances[:, own] += np.outer((mixing @ direction) ** 2, widening * contrast**2 @ doubts)
        if (levels := len(covariate.levels)) > 1:
            spread = (
                terms.variance(key) * (1 + 1 / levels) * max(levels - 1, 3) / max(levels - 3, 1.5)
            )
            between[place] += spread * np.outer(direction, direction)
    return np.array([means, np.sqrt(variances)]), between

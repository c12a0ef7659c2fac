"""From a population to a prior: fit, identify, deconvolve, pull back, check.

Every estimator takes a table, the initial samples and the options, and gives an `Estimate`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from uqpop.arrays import BoolArray
from uqpop.errors import UqpopError
from uqpop.likelihood.learned_error import LearnedError
from uqpop.likelihood.samples import FEW_COLUMNS, Samples
from uqpop.population.deconvolution.deconvolve import deconvolve
from uqpop.population.deconvolution.exact import made_exact
from uqpop.population.deconvolution.individuals import log_evidences
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.deconvolution.ridge import along_ridge
from uqpop.population.deconvolution.surrogate_doubt import with_surrogate_doubt
from uqpop.population.fitting.contradictions import (
    contradiction,
    require_distinct,
    share_outside,
)
from uqpop.population.fitting.error_fitting import freed
from uqpop.population.fitting.first_fits import EDGE, FirstFits
from uqpop.population.fitting.fit import Fit
from uqpop.population.fitting.identification import Directions, identify
from uqpop.population.fitting.overstated import with_believable_noise
from uqpop.population.fitting.searching import first_fits
from uqpop.population.fitting.stages import fit_population, quieter, shown_noise
from uqpop.population.inversion.check import Check
from uqpop.population.inversion.description import Description
from uqpop.population.inversion.directions import MOST_DIRECTIONS, independent_outputs
from uqpop.population.inversion.invert import SHOWN_DRAWS, invert
from uqpop.population.inversion.ratio import AnyRatio, MixtureRatio, Updated
from uqpop.population.inversion.smoothing import SpillError
from uqpop.population.plain import described, slips
from uqpop.population.pullback.mirrors import with_mirrors
from uqpop.population.pullback.projection import can_project, projected
from uqpop.population.reading.baselines import without_constants
from uqpop.population.reading.derived import without_derived
from uqpop.population.reading.findings import Findings, outliers_of
from uqpop.population.reading.table import Table
from uqpop.population.replication import checked, require_fit, require_within_reach
from uqpop.sampling.weights import resample

MODEL_ERRORS = ("auto", "always", "never")
# Up to this many columns may repeat what the others say, if they do so to this share of the spread.
MOST_REDUNDANT, EXACT = 2, 2e-3
# So few noisy rows show no shape that fits would miss, and fits take their noise out far sooner.
MOST_SMALL = 100
# So many individuals with all their covariates, or half of the table, can stand for the rest.
ENOUGH_KNOWN = 20
# Noise that only a comparison of individuals can show must gain this many nats over far less.
NOISE_MARGIN = 3.0


@dataclass(frozen=True)
class Estimate:
    """The ratio to the initial density, with what else the population showed."""

    ratio: AnyRatio
    drawn: Updated | None  # samples under it, unless they can be drawn from the `law`
    check: Check
    findings: Findings = field(default_factory=Findings)
    law: PopulationLaw | None = None
    learned: LearnedError | None = None


def of_distributions(
    description: Description, initial: Samples, estimator: str, rng: np.random.Generator
) -> Estimate:
    """The inversion of a population whose outputs' distribution is stated."""
    updated, check = invert(description, initial, estimator, rng)
    return Estimate(updated.ratio, updated, check)


def automatic(
    table: Table, initial: Samples, model_error: str, rng: np.random.Generator
) -> Estimate:
    """The table inverted as it stands if its rows need no fitting; else its fits, deconvolved."""
    description = described(table)
    if description and (np.nanmax(description.rows, 0) == np.nanmin(description.rows, 0)).any():
        description = described(table := without_constants(table, initial))
    if description and _needs_no_fits(description := description.located(initial), table, initial):
        with suppress(SpillError):
            return _inverted(table, description, initial, "auto", rng)
    return _fitted(table, initial, model_error, False, rng)


def kde(table: Table, initial: Samples, model_error: str, rng: np.random.Generator) -> Estimate:
    """The paper's kernel estimate, which is checked but never corrected."""
    if not (description := described(table)) or description.rows.shape[1] > FEW_COLUMNS:
        raise UqpopError(
            f'The estimator "kde" takes up to {FEW_COLUMNS} columns and one row for each '
            'individual, all under the same conditions, with no ranges or covariates. Use "auto".'
        )
    return _inverted(table, description, initial, "kde", rng)


def hierarchical(
    table: Table, initial: Samples, model_error: str, rng: np.random.Generator
) -> Estimate:
    """A normal population, whatever the table's shape. A misfit is only reported."""
    return _fitted(table, initial, model_error, True, rng)


ESTIMATORS: dict[str, Callable[[Table, Samples, str, np.random.Generator], Estimate]] = {
    "auto": automatic,
    "kde": kde,
    "hierarchical": hierarchical,
}


def estimate(
    table: Table, initial: Samples, estimator: str, model_error: str, rng: np.random.Generator
) -> Estimate:
    """What one of the `ESTIMATORS` makes of a table."""
    try:
        return ESTIMATORS[estimator](table, initial, model_error, rng)
    except np.linalg.LinAlgError as error:
        raise UqpopError(
            "The population's fits are too sharp to compute with. State its noise with noise=, or "
            "raise it; or fix the parameters that offset each other."
        ) from error


def _needs_no_fits(description: Description, table: Table, initial: Samples) -> bool:
    """Whether every column says something of its own, or else only repeats the others exactly."""
    width = description.rows.shape[1]
    if width > min(len(table.model.initial), MOST_DIRECTIONS) + MOST_REDUNDANT:
        return False
    with suppress(*[UqpopError] * (width > MOST_DIRECTIONS)):
        if (spare := width - len(independent_outputs(description, initial))) > MOST_REDUNDANT:
            return False
        if not spare:
            small = len(table) <= MOST_SMALL and np.diag(description.noise).all()
            return not (small and 1 < width == len(table.model.initial))
        fits = first_fits(table[table.spaced(200)])
        return bool(np.quantile(np.abs(fits.left_over(1 / fits.table.spread)[1]), 0.9) < EXACT)
    return False


def _findings(table: Table, gross: BoolArray) -> Findings:
    outliers = outliers_of(table.model, table.measurements.only(gross), table.labels)
    return replace(table.findings, outliers=(*table.findings.outliers, *outliers))


def _inverted(
    table: Table,
    description: Description,
    initial: Samples,
    estimator: str,
    rng: np.random.Generator,
) -> Estimate:
    gross, measurements = slips(description, initial), table.measurements
    rows = np.where(gross, np.nan, description.rows)
    description = replace(description, rows=rows[np.isfinite(rows).any(axis=1)])
    updated, check = invert(description, initial, estimator, rng)
    gross = gross[
        measurements.individual, np.searchsorted(description.probe.columns, measurements.column)
    ]
    return Estimate(
        updated.ratio, updated, check, replace(_findings(table, gross), count=len(table))
    )


def _for_covariates(first: FirstFits) -> FirstFits:
    """With the departures that the fits show, and without those who lack a covariate that matters.

    Taken as average, these would put its effect into everyone's spread.
    """
    table, scores = first.table, first.scores.clip(-EDGE, EDGE)
    codes = table.coding.coded(table.measurements.covariates, len(table))
    coding = table.coding.with_departures(codes, scores)
    if coding.departures:
        table = replace(table, coding=coding)
        first = replace(first, table=table)
        codes = coding.coded(table.measurements.covariates, len(table))
    kept = ~coding.lacking(codes, scores)
    if kept.all() or kept.sum() < min(len(kept) / 2, ENOUGH_KNOWN):
        return first
    values = first.values[kept[table.measurements.individual]]
    return replace(
        first, table=table[np.flatnonzero(kept)], scores=first.scores[kept], values=values
    )


def _with_noise_shown(first: FirstFits, directions: Directions) -> Fit:
    """The fit. With no readings to spare, noise counts only if it makes the table likelier.

    A linearised model can mistake a population's shape for noise, so the exact likelihood decides.
    """
    within, shown = shown_noise(first)
    fit = fit_population(first, directions, shown)
    if not (doubted := ~within[fit.noise.outputs]).any():
        return fit
    less = quieter(fit, doubted)
    gain = np.nansum(log_evidences(fit) - (evidences := log_evidences(less)))
    # Readings that are wrongly taken as exact widen a spread, but would pin a shared parameter.
    wary = first.table.shared.any() and gain > -NOISE_MARGIN
    if gain < 0:
        fit, gain = less, np.nansum(evidences - log_evidences(quieter(less, doubted)))
    return fit if wary or gain > NOISE_MARGIN else fit_population(first, directions, within)


def _fitted(
    table: Table, initial: Samples, model_error: str, normal: bool, rng: np.random.Generator
) -> Estimate:
    require_distinct(table := table.thinned(rng))
    table = without_derived(without_constants(table, initial), initial)
    first = with_believable_noise(first_fits(table))
    if (fault := contradiction(first, initial)) and first.growths.any():
        # A wrong law's misses grow with the output too, and fits that allow for that miss by more.
        fault = contradiction(first := first_fits(first.table, growing=False), initial)
    if fault and model_error != "always":
        raise UqpopError(fault)
    unreachable, first = share_outside(first), _for_covariates(first)
    along = partial(_along, first, initial, unreachable, normal, rng)
    found = None
    if can_project(first.table, directions := identify(first)):
        with suppress(UqpopError, np.linalg.LinAlgError):
            found = along(directions)
    # A curved set that cannot be shared out is a ridge like any other that the table hardly sees.
    found = found or along(directions.unpinned)
    return replace(found, learned=None) if model_error == "never" else found


def _along(
    first: FirstFits,
    initial: Samples,
    unreachable: float,
    normal: bool,
    rng: np.random.Generator,
    directions: Directions,
) -> Estimate:
    table, (fit, ridge) = first.table, along_ridge(_with_noise_shown(first, directions))
    draws, population = made_exact(freed(fit) if fit.error else fit)
    fit, (law, name, each) = draws.fit, deconvolve(draws, population, normal, rng)
    law = law if ridge is None else law.doubted_along(ridge, rng)
    require_within_reach(law)
    law = with_surrogate_doubt(law, fit, rng)
    sites, count = ReferenceSites(fit), -(-SHOWN_DRAWS // len(table))
    drawn, ratio = None, None
    if fit.directions.pinned is None:
        law = with_mirrors(law, sites, initial, rng)
        ratio, size = MixtureRatio(law.at({}, 1)[0][0], table.typical_setting), float(len(initial))
        scores = law.at(table.measurements.covariates, len(table))[0].draw_apart(count, rng)
    else:
        drawn = projected(law, sites, initial, rng)
        ratio, size = drawn.ratio, drawn.weighted.effective_size
        rows = resample(drawn.weighted.weights, count * len(table), rng)
        scores = drawn.samples.scores[rows].reshape(len(table), count, -1)
    check = checked(fit, each, scores, initial, (unreachable, size, name), rng)
    if not normal:
        require_fit(check)
    findings, noise = _findings(table, fit.noise.gross), fit.noise.learned(fit.expected_squares)
    findings = replace(
        findings,
        noise={**noise, **{k: v for k, v in findings.noise.items() if k not in noise}},
        learned=tuple(noise),
        count=len(table),
    )
    return Estimate(ratio, drawn, check, findings, None if drawn else law, fit.learned)

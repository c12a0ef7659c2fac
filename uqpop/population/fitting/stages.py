"""A normal population, its covariates, its noise and the model's error, fitted together."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.population.fitting.error_fitting import (
    ERROR_MARGIN_EACH,
    SIZE_MARGIN,
    is_better,
    with_error,
    with_link,
)
from uqpop.population.fitting.first_fits import LEAST_SPARE, FirstFits
from uqpop.population.fitting.fit import Fit
from uqpop.population.fitting.growing_scatter import may_grow
from uqpop.population.fitting.identification import Directions, spare_between
from uqpop.population.fitting.mixed import Mixed, Variances
from uqpop.population.fitting.rounds import STEPS_EACH, linearised, refitted, settled
from uqpop.population.fitting.shrinkage import Term, Terms
from uqpop.population.fitting.slips import with_first_slips
from uqpop.population.fitting.table_noise import WorkingNoise
from uqpop.population.reading.table import Table

# A bound starts with so many times its output's spread as its sd.
LOOSE = 30.0


def shown_noise(first: FirstFits) -> tuple[BoolArray, BoolArray]:
    """The outputs whose noise shows within individuals; and all whose noise may show at all.

    It may where individuals' times differ, and in ranges that no one curve passes through.
    """
    within = first.exact_spare >= LEAST_SPARE
    if within[first.table.output].all():
        return within, within
    return within, np.maximum(first.spare_among(True), spare_between(first)) >= LEAST_SPARE


def fit_population(first: FirstFits, directions: Directions, shown: BoolArray) -> Fit:
    """The fit, with the noise of the outputs that are `shown`, and any error of the model."""
    table, scales = first.table, first.scales()
    noise = WorkingNoise.of(table, shown).beside(first.resting, scales, first.rounding)
    # A bound that started as a reading at its end would take many rounds to let go of the fits.
    bounds = np.isinf(table.measurements.high - table.measurements.low)
    noise = replace(noise, slack=noise.slack * np.where(bounds, LOOSE**2, 1), lenient=False)
    # An excess over the stated noise keeps a wrong model from forcing its fits. Noise that is
    # correlated along a curve already stands for the model's error.
    noise = noise.with_sizes(scales, shown & table.has_plain_noise, may_grow(first))
    noise = noise.at(first.truth)
    may_err = first.exact_spare.sum() >= LEAST_SPARE and table.has_plain_noise
    noise, first = with_first_slips(noise, first)
    fit = settled(_start(noise, directions, first), search=True)
    plain = _without_slight_sizes(fit)
    try:
        errs = may_err and is_better(rough := with_error(fit, scales), plain)
    except np.linalg.LinAlgError:  # some readings fit to within a billionth of the error on trial
        errs = False
    if not errs:
        return plain
    return _without_slight_sizes(with_link(settled(rough, search=False)))


def quieter(fit: Fit, sizes: BoolArray) -> Fit:
    """The fit with these sizes of its noise cut to a third, and the population that suits it."""
    noise, theta, cut = fit.noise, fit.mixed.theta.copy(), np.flatnonzero(sizes) - len(sizes)
    held = replace(noise, resting=noise.resting + noise.parts @ (fit.squares * sizes / 9))
    own = refitted(_keeping(replace(fit, noise=held.at(noise.truth)), ~sizes))
    own = settled(own, search=False, screening=False)
    theta[np.delete(np.arange(len(theta)), cut)] = own.mixed.theta
    theta[cut] -= np.log(3)
    noise = replace(noise, values=own.noise.values, slack=own.noise.slack).at(own.noise.truth)
    mixed = replace(own.mixed, linear=fit.mixed.linear, theta=theta)
    return refitted(replace(own, noise=noise, mixed=mixed), 0)


def _keeping(fit: Fit, sizes: BoolArray) -> Fit:
    """With only these sizes of the noise."""
    mixed, theta = fit.mixed, np.delete(fit.mixed.theta, np.flatnonzero(~sizes) - len(sizes))
    linear = replace(mixed.linear, parts=mixed.linear.parts[..., sizes])
    mixed = replace(mixed, linear=linear, theta=theta)
    return replace(fit, noise=fit.noise.keeping(sizes), mixed=mixed)


def _start(noise: WorkingNoise, directions: Directions, first: FirstFits) -> Fit:
    axes, scores = directions.axes, first.scores.copy()
    scores[:, first.table.shared] = np.median(scores[:, first.table.shared], axis=0)
    if directions.pinned is not None:
        scores = directions.pinned + scores @ (
            axes @ axes.T + directions.shared @ directions.shared.T
        )
    # First fits leave an integer where it is typical until the readings force it away.
    least = 1e-4 + np.abs(axes[first.table.model.initial.discrete]).sum(axis=0) / 2
    mixing = directions.mixing(first.table.model.initial)
    units = (scores @ axes @ mixing.T).std(axis=0).clip(least)
    variances = Variances(axes, np.linalg.inv(mixing), np.zeros((0, 0, 0)), 0.01 * units**2)
    # Where outputs span decades, a noise that is a share of them lies far from a steady one.
    growths, floors = first.growths[noise.outputs], first.scales(at_zero=True)[noise.outputs]
    shown = floors * np.where(noise.grows, growths, 1) / noise.units
    sizes = np.where(growths > 0, shown, np.exp(-1.0 * noise.grows))
    theta = np.r_[np.log(units), np.zeros(variances.spread_size - len(units)), np.log(sizes)]
    own = _population_terms(noise.table, directions, variances.basis, units)
    terms = Terms(directions.offset, own, {"shared": 1.0})
    mixed = Mixed(linearised(noise, scores, first.step, None), terms.effects, variances, theta)
    mixed, anchor = mixed.maximised(3 * STEPS_EACH), (scores @ axes).mean(axis=0)
    return Fit(noise, directions, scores, first.step, units, terms, mixed, anchor)


def _population_terms(
    table: Table, directions: Directions, basis: FloatArray, units: FloatArray
) -> dict[Hashable, Term]:
    ones, axes = np.ones((len(table), 1)), directions.axes
    terms: dict[Hashable, Term] = {"shared": Term(directions.shared, ones)}
    for axis, unit in enumerate(units):
        terms["mean", axis] = Term(axes[:, [axis]], ones)
        for place, family in enumerate(table.coding.families):
            codes = table.codes[:, table.coding.owners == place]
            terms["effect", axis, place] = Term(axes @ basis[:, [axis]], codes, unit / 2, family)
    return terms


def _without_slight_sizes(fit: Fit) -> Fit:
    """Without any growth of the noise, or excess over the stated one, that chance explains.

    Linearising mimics an excess too, where that can trade with a parameter's spread.
    """
    for size in np.flatnonzero(fit.noise.optional)[::-1]:
        mixed, less = fit.mixed, _keeping(fit, np.arange(len(fit.noise.outputs)) != size)
        simpler = less.mixed.maximised(STEPS_EACH)
        margin = SIZE_MARGIN + ERROR_MARGIN_EACH * len(fit.table) * (not fit.noise.grows[size])
        if simpler.level > -np.inf and simpler.log_likelihood > mixed.log_likelihood - margin:
            fit = replace(less, mixed=simpler)
    return fit

"""A model error added to a fit: as processes, with a link, and then with its covariance freed."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray, square_root
from uqpop.likelihood.trend import Trend
from uqpop.population.fitting.error_basis import ErrorBasis
from uqpop.population.fitting.fit import Fit
from uqpop.population.fitting.freeing import freed_covariance
from uqpop.population.fitting.mixed import Mixed
from uqpop.population.fitting.rounds import (
    STEPS_EACH,
    linearised,
    refitted,
    relinked,
    settled,
    with_noise_updated,
)
from uqpop.population.fitting.shrinkage import Terms

# The model has an error if that makes the table likelier by this many nats, which chance seldom
# does, and by so many for each individual, which linearising does not.
ERROR_MARGIN, ERROR_MARGIN_EACH = 4.0, 0.05
# A score with this standard deviation is as good as free.
FREE = 10.0
# A growth of the noise, or an excess over the stated one, must gain this many nats.
SIZE_MARGIN = 2.0


def is_better(richer: Fit, fit: Fit) -> bool:
    """Whether the table as a whole, and the individuals' own curves, show what it adds.

    Parts that are read when they fail make their mere spread look like an error over time.
    """
    gain = richer.mixed.log_likelihood - fit.mixed.log_likelihood
    within = _likelihood_within(richer.mixed) - _likelihood_within(fit.mixed)
    return within > ERROR_MARGIN and gain > ERROR_MARGIN + ERROR_MARGIN_EACH * len(fit.table)


def _likelihood_within(mixed: Mixed) -> float:
    """The log likelihood with every individual's scores free, which only its own curve informs."""
    theta, rank = mixed.theta.copy(), mixed.variances.axes.shape[1]
    theta[:rank], theta[rank : mixed.variances.spread_size] = np.log(FREE), 0
    return mixed.at(theta).log_likelihood


def with_error(fit: Fit, scales: FloatArray) -> Fit:
    """The fit with a model error added, about the same scores."""
    mixed, table = fit.mixed, fit.table
    misses = fit.flat(mixed.residuals) * ~(fit.noise.gross | table.measurements.ranged)
    units = np.sqrt(
        np.bincount(table.output, misses**2, len(scales))
        / np.bincount(table.output, minlength=len(scales)).clip(1)
    )
    error = ErrorBasis.of(table, np.maximum(units, scales / 2), misses, fit.spreads)
    count, first = len(error.basis), mixed.variances.spread_size
    own = {
        key: replace(term, directions=np.pad(term.directions, ((0, count), (0, 0))))
        for key, term in fit.terms.terms.items()
    }
    terms = Terms(np.pad(fit.terms.offset, (0, count)), own, fit.terms.variances)
    # A wrong law leaves an error that no parameter can mimic; one that wanders knows no such bound.
    seen = np.hstack([fit.directions.axes, fit.directions.shared])
    overlap = error.functions.T * fit.flat(mixed.weights) @ fit.flat(mixed.linear.design) @ seen
    pulls = error.kernels @ overlap
    apart = error.kernels - pulls @ np.linalg.pinv(overlap.T @ pulls, 1e-10, True) @ pulls.mT
    variances = replace(mixed.variances, kernels=np.vstack([apart, error.kernels]))
    sizes = np.repeat([-1.0, -2.5], len(apart))
    theta = np.r_[mixed.theta[:first], sizes, mixed.theta[first:] - 0.3]
    linear = linearised(fit.noise, fit.scores, fit.step, error, last=mixed)
    mixed = Mixed(linear, terms.effects, variances, theta)
    fit = replace(fit, terms=terms, mixed=mixed, error=error)
    # An error can follow the parameters only if these have a meaning of their own.
    if fit.directions.pinned is None and fit.directions.axes.size:
        fit = with_trend(fit)
    return refitted(refitted(refitted(fit)))


def with_trend(fit: Fit) -> Fit:
    """With an error that may follow the scores, about where the population now lies."""
    centres, covariance, own = fit.mixed.centres, fit.mixed.covariance, slice(fit.size)
    trend = Trend.linear(centres[:, own], covariance[own, own], fit.directions.axes)
    return replace(fit, trend=trend)


def with_link(fit: Fit) -> Fit:
    """The fit with a link, if the table shows one."""
    trial, gain = relinked(fit)
    if gain < ERROR_MARGIN / 2:  # one step, with the variances as they are, finds about half
        return fit
    trial = settled(refitted(trial), search=False)
    return trial if is_better(trial, fit) else fit


def freed(fit: Fit) -> Fit:
    """With the covariance moved from that of the error's processes towards the table's own."""
    size, axes, mixed = fit.size, fit.directions.axes, fit.mixed
    if trend := fit.trend:
        slopes = fit.terms.coefficients("trend", mixed.estimates[0])[size:]
        others = {key: term for key, term in fit.terms.terms.items() if key != "trend"}
        fit = replace(fit, terms=replace(fit.terms, terms=others))
        fit = _following(fit, slopes @ trend.whitener.T)
        fit = replace(fit, mixed=fit.mixed.maximised(STEPS_EACH))
    covariance, mixed = freed_covariance(fit.mixed, bool(fit.trend)), fit.mixed
    spread, cross = axes.T @ covariance[:size, :size] @ axes, covariance[size:, :size] @ axes
    slopes = np.linalg.solve(spread, cross.T).T
    own = covariance[size:, size:] - slopes @ cross.T
    variances = replace(mixed.variances, kernels=own[None])
    theta = np.r_[variances.entries(spread), 0, np.log(fit.squares) / 2]
    fit = replace(fit, mixed=replace(mixed, variances=variances, theta=theta))
    fit = with_noise_updated(_with_most_noise(_widened(_following(fit, slopes @ axes.T))))
    # The noise's tails cannot be told from the error's, so both are carried as normal.
    return replace(fit, noise=replace(fit.noise, tails=0 * fit.noise.tails[:, 1:] + [np.inf, 1]))


def _with_most_noise(fit: Fit) -> Fit:
    """With whatever of the error is as good as white counted as learned noise."""
    mixed, size, count = fit.mixed, fit.size, len(fit.squares)
    if not fit.noise.unstated.all():
        return fit
    root, best = square_root(mixed.covariance[size:, size:]), mixed
    ratios, axes = np.linalg.eigh(root.T @ mixed.sums[0][:, size:, size:].mean(axis=0) @ root)
    least = mixed.log_likelihood - SIZE_MARGIN - ERROR_MARGIN_EACH * len(fit.table)
    for floor in ratios[ratios > 0.1]:
        left = root @ axes * np.sqrt(1 - floor / ratios.clip(floor))
        theta = mixed.theta + np.log1p(floor) / 2 * (np.arange(len(mixed.theta))[::-1] < count)
        variances = replace(mixed.variances, kernels=(left @ left.T)[None])
        if (trial := replace(mixed, variances=variances, theta=theta)).log_likelihood < least:
            break
        best = trial
    return replace(fit, mixed=best)


def _widened(fit: Fit) -> Fit:
    """With the error of a new individual, which is wider than that of the n who were fitted.

    For a regression the excess is twice its number of coefficients over n. Here that number is how
    many directions one curve shows.
    """
    mixed, variances = fit.mixed, fit.mixed.variances
    excess = 2 * np.trace(mixed.mean_information @ mixed.covariance) / len(fit.table)
    variances = replace(variances, kernels=(1 + excess) * variances.kernels)
    return replace(fit, mixed=replace(mixed, variances=variances))


def _following(fit: Fit, slopes: FloatArray) -> Fit:
    """The same mean, with an error that also follows the scores' deviations by these slopes."""
    size, mixed, terms = fit.size, fit.mixed, fit.terms
    shear = np.zeros((len(terms.offset),) * 2)
    shear[size:, :size] = slopes
    own = {
        key: replace(term, directions=term.directions - shear @ term.directions)
        for key, term in terms.terms.items()
    }
    terms = Terms(terms.offset - shear @ terms.offset, own, terms.variances)
    linear = replace(mixed.linear, design=mixed.linear.design + mixed.linear.design @ shear)
    mixed = replace(mixed, linear=linear, effects=terms.effects)
    return replace(fit, terms=terms, mixed=mixed, follows=fit.follows + slopes)

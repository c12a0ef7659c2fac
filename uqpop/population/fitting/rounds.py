"""The rounds of a fit.

The model is linearised about each individual's peak, the mixed model is fitted, and the peaks are
found again under it, until they settle (Lindstrom and Bates, 1990).
"""

from dataclasses import replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.link import hinges, linked
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.likelihood.samples import Samples
from uqpop.population.fitting.error_basis import ErrorBasis
from uqpop.population.fitting.error_terms import error_terms
from uqpop.population.fitting.first_fits import EDGE, slopes_of
from uqpop.population.fitting.fit import PINNED, Fit
from uqpop.population.fitting.integers import integer_starts, with_steps
from uqpop.population.fitting.linking import level_link, likeliest_losses
from uqpop.population.fitting.mixed import Linear, Mixed
from uqpop.population.fitting.range_ends import linear_ends
from uqpop.population.fitting.shrinkage import Terms
from uqpop.population.fitting.slips import with_slips
from uqpop.population.fitting.table_noise import WorkingNoise

MOST_ROUNDS, STEPS_EACH = 12, 4
# Rounds end when one moves the estimates by less than this, as a chi-squared in their standard
# errors, plus so much for each individual: a fiftieth of the population's spread.
SETTLED, SETTLED_EACH = 0.5, 0.02**2
# The population's mean score has Student's prior with this variance and these degrees of freedom.
MEAN_VARIANCE, MEAN_FREEDOM = 0.5, 4
# Every model is linear over a step of so many scores. A hold changes by this factor at a time.
SHORT, HOLD_FACTOR = 0.05, 4
# Rounds have run off if they lose this many nats for each individual; a swing loses less.
RUN_OFF = 0.1


def settled(fit: Fit, search: bool, screening: bool = True) -> Fit:
    """After rounds enough that the population, the noise and the gross errors stay as they are."""
    covariance, share, last, first = 0.0, 1.0, np.inf, None
    for turn in range(MOST_ROUNDS):
        before, fit = fit, with_noise_updated(fit, share, screening)
        covariance += share * (fit.mixed.covariance[: fit.size, : fit.size] - covariance)
        moved = _moved(fit, search and turn == 1, covariance)
        fit, first = refitted(moved), first or moved
        if fit.link is not None:  # which trades with the mean, so that whole steps would swing
            fit = refitted(relinked(fit, min(share, 1 / 2))[0], 1)
        still = (move := _move(before, fit)) < SETTLED + SETTLED_EACH * len(fit.table)
        if turn >= search and still and (fit.noise.gross == before.noise.gross).all():
            return replace(fit, hold=0.0)
        # Whole steps may swing for ever, as peaks offset a spread, a noise that grows, or a link.
        share, last = share / 2 if turn > 1 and move > last else share, move
    # A spread can run off along a ridge too, and then the first round was far likelier. So can
    # a mean, to an end of the range that the first fits did not point to.
    first = replace(first or moved, noise=fit.noise, hold=len(fit.table))
    strayed = ((np.abs(moved.anchor) > EDGE) & (np.abs(first.anchor) < 1)).any()
    lost = log_posterior(first) - log_posterior(moved)
    return refitted(first, 0) if strayed or lost > RUN_OFF * len(fit.table) else fit


def _move(before: Fit, fit: Fit) -> float:
    """How far a round has moved the estimates, as a chi-squared in their standard errors."""
    (mean, doubts), mixed, shared = fit.mean, fit.mixed, np.flatnonzero(fit.table.shared)
    change = mixed.theta - before.mixed.theta
    slide = mixed.centres[0, shared] - fit.scores[0, shared]
    # A hold shortens the mean's move, and must not make it look settled.
    move = (mean - fit.anchor) ** 2 @ (1 / doubts / (1 - fit.hold * doubts).clip(PINNED))
    move += slide**2 @ (1 / (mixed.latent_covariance[0, shared, shared] + PINNED))
    return move + change @ mixed.newton[1] @ change


def with_shared_at(fit: Fit, shared: FloatArray) -> Fit:
    """A fit without a model error, made again with the shared parameters fixed at these scores."""
    directions, terms = fit.directions, fit.terms
    offset = directions.offset + directions.shared @ shared
    terms = Terms(offset, terms.terms, {**terms.variances, "shared": PINNED})
    return settled(refitted(replace(fit, terms=terms), 0), search=False, screening=False)


def best_scores(fit: Fit, search: bool, priors: Priors | None = None) -> FloatArray:
    """Each individual's peak under the population or other `priors`; sought widely, if asked."""
    mixed, size = fit.mixed, fit.size
    error = fit.model_error
    if learned := fit.learned:  # the scatter is in the readings' own sds
        error = replace(
            error,
            learned=replace(learned, variance=0 * learned.variance, unstated=0 * learned.unstated),
        )
    priors = priors or fit.priors(mixed.centres[:, :size], mixed.covariance[:size, :size])
    posteriors = Posteriors(priors, Likelihood.of(fit.noise.as_normal(fit.squares), error))
    latent, integers = mixed.latent[:, :size], fit.table.model.initial.discrete
    fixed = np.eye(size) - fit.directions.axes @ fit.directions.axes.T
    # The last peak is a start too, in case the linear step has overshot.
    starts = np.stack(
        [np.where(integers, fit.scores, latent), fit.scores + (latent - fit.scores) @ fixed], axis=1
    )
    starts = np.hstack([starts, integer_starts(fit.table.model.initial, starts[:, 0])])
    if search:
        starts = np.hstack([starts, posteriors.starts()[:, ::2]])
    peaks = posteriors.climbed(starts, fit.step)[1]
    return np.where(np.isfinite(peaks.levels[:, :1]), peaks.points[:, 0], fit.scores)


def held(fit: Fit, hold: FloatArray | float) -> Terms:
    """The terms, with a normal for Student's prior of the mean, and a `hold` at the anchor."""
    (mean, doubts), terms, axes = fit.mean, fit.terms, fit.directions.axes
    squares = MEAN_FREEDOM * MEAN_VARIANCE + mean**2 + doubts
    variances = 1 / ((MEAN_FREEDOM + 1) / squares + hold)
    centre = terms.offset[: fit.size]
    centre = centre + axes @ (fit.anchor * hold * variances - centre @ axes)
    own: dict[Any, float] = {("mean", axis): variance for axis, variance in enumerate(variances)}
    return Terms(np.r_[centre, terms.offset[fit.size :]], terms.terms, {**terms.variances, **own})


def _moved(fit: Fit, search: bool, covariance: FloatArray) -> Fit:
    """With the peaks under the fitted mean, or under one held back as in Levenberg's method.

    Where the table leaves the mean on a bent ridge, a free step follows the tangent too far. Peaks
    also favour the ridge's steep end, where a spread takes up noise cheaply, and would drift there.
    """
    shared = np.flatnonzero(fit.table.shared)

    def under(fit: Fit, mean: FloatArray, place: FloatArray) -> Fit:
        """With the peaks under this mean, and the shared scores that everyone has in `place`."""
        centres = fit.mixed.centres[:, : fit.size] + fit.directions.axes @ (mean - fit.mean[0])
        centres[:, shared] = place[0, shared]
        scores = best_scores(fit, search, fit.priors(centres, covariance))
        return replace(fit, scores=scores, anchor=mean)

    if not _gains(trial := under(fit, fit.mean[0], fit.mixed.centres), fit):
        # A spread is likeliest about the peaks that it was fitted to, so those are found again.
        fit = under(fit, fit.anchor, fit.scores)
        while not _gains(trial, fit):
            hold = HOLD_FACTOR * fit.hold + len(fit.table) / HOLD_FACTOR
            fit = refitted(replace(fit, hold=hold), 0)
            trial = under(fit, fit.mean[0], fit.mixed.centres)
    return replace(trial, hold=fit.hold / HOLD_FACTOR)


def _gains(trial: Fit, fit: Fit) -> bool:
    short = (np.abs(trial.anchor - fit.anchor) < SHORT).all()
    return bool(short or log_posterior(trial) > log_posterior(fit))


def log_posterior(fit: Fit) -> float:
    """Laplace's log posterior of the mean that the scores were found under."""
    linear = linearised(fit.noise, fit.scores, fit.step, fit.error, fit.link, fit.mixed)
    mixed = replace(fit.mixed, linear=linear, effects=held(fit, 1 / PINNED).effects)
    return mixed.level + log_mean_prior(fit.anchor)


def log_mean_prior(mean: FloatArray) -> float:
    """Student's log density of the population's mean along the axes, up to a constant."""
    return -(MEAN_FREEDOM + 1) / 2 * np.log1p(mean**2 / (MEAN_FREEDOM * MEAN_VARIANCE)).sum()


def refitted(fit: Fit, steps: int = STEPS_EACH) -> Fit:
    """The mixed model fitted again about the scores, with its priors brought up to date."""
    mixed, axes, terms = fit.mixed, fit.directions.axes, fit.terms
    terms = held(replace(fit, terms=replace(terms, variances=terms.learned(mixed))), fit.hold)
    own = {**terms.terms, **(error_terms(fit, fit.error) if fit.error else {})}
    linear = linearised(fit.noise, fit.scores, fit.step, fit.error, fit.link, mixed)
    terms = replace(terms, terms=own)
    information = axes.T @ mixed.mean_information[: fit.size, : fit.size] @ axes
    spread = mixed.variances.spread(mixed.theta)
    doubt = np.linalg.inv(information + 1e-9 * np.eye(len(spread))) - spread
    doubts = np.diag(mixed.variances.along_basis(doubt)).clip(1e-8 * fit.units**2)
    mixed = Mixed(linear, terms.effects, replace(mixed.variances, doubts=doubts), mixed.theta)
    return replace(fit, terms=terms, mixed=mixed.maximised(steps))


def linearised(
    noise: WorkingNoise,
    scores: FloatArray,
    step: float,
    error: ErrorBasis | None,
    link: FloatArray | None = None,
    last: Mixed | None = None,
) -> Linear:
    """The table, with the model taken as linear about these scores, after the `last` fit."""
    table, (index, own) = noise.table, noise.table.rows
    outputs, design = slopes_of(table, scores, step)
    if link is not None:
        link = link[table.output[index]]
        design = (
            design
            * np.nan_to_num(1 + np.vecdot(hinges(link, outputs)[1], link[..., 2, :]))[..., None]
        )
        outputs = linked(link, outputs)
    functions = error.functions[index] * own[..., None] if error else design[..., :0]
    values = np.nan_to_num(noise.values[index] - outputs + np.vecdot(design, scores[:, None]))
    fixed = np.where(own & np.isfinite(outputs), noise.fixed[index], np.inf)
    linear = Linear(values, np.dstack([design, functions]), fixed, noise.parts[index])
    return with_steps(linear, table, scores, last)


def with_noise_updated(fit: Fit, share: float = 1.0, screening: bool = True) -> Fit:
    """With the noise's tails, the ranges' stand-ins and the gross errors that the fit implies.

    The outputs that a noise may grow with move by this `share` of the way to their fits.
    """
    mixed, noise = fit.mixed, fit.noise
    fitted = noise.values - fit.flat(mixed.residuals)
    ends = linear_ends(fit, fitted)
    noise = noise.updated(fit.squares, fitted, fit.flat(mixed.fitted_variances), ends)
    noise = noise.at(fitted + (1 - share) * (noise.truth - fitted))
    return replace(fit, noise=with_slips(noise, fit) if screening else noise)


def relinked(fit: Fit, step: float = 1.0) -> tuple[Fit, float]:
    """With the link moved by `step` towards its likeliest losses, and what those gain."""
    table, (index, own) = fit.table, fit.table.rows
    link = level_link(table) if fit.link is None else fit.link.copy()
    outputs = table.sites.at(Samples(table.model, fit.scores[:, None]))[:, 0]
    which = table.output[index]
    columns = np.zeros((*fit.mixed.linear.values.shape, *link[:, 2].shape))
    effects = np.nan_to_num(hinges(link[which], outputs)[0]) * own[..., None]
    columns[(*np.indices(own.shape), which)] = effects
    lost, gain = likeliest_losses(
        fit.mixed, columns.reshape(*columns.shape[:2], -1), link[:, 2].ravel()
    )
    link[:, 2] += step * (lost.reshape(-1, 2) - link[:, 2])
    return replace(fit, link=link), gain

"""A normal population, its covariates, its noise and the model's error, fitted together.

The model is linearised about each individual's peak, the mixed model is fitted, and the peaks are
found again under it, until they settle (Lindstrom and Bates, 1990).
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, generator, sobol_normal, square_root
from uqpop.likelihood.learned_error import Basis, Interpolation, LearnedError
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.trend import Trend
from uqpop.population.error_basis import ErrorBasis, varying_conditions
from uqpop.population.first_fits import FirstFits, integer_starts, slopes_of
from uqpop.population.freeing import freed_covariance
from uqpop.population.identification import Directions
from uqpop.population.mixed import Linear, Mixed, Variances
from uqpop.population.shrinkage import Term, Terms
from uqpop.population.table import Table
from uqpop.population.table_noise import LEAST_SPARE, WorkingNoise
from uqpop.sampling.mixture import Mixture

MOST_ROUNDS, STEPS_EACH = 12, 4
# Rounds end when the peaks move by less than this share of the population's spread, on average.
SETTLED = 0.02
# The model has an error if that makes the table likelier by this many nats, which chance seldom
# does, and by so many for each individual, which linearising does not.
ERROR_MARGIN, ERROR_MARGIN_EACH = 4.0, 0.05
# A growth of the noise, or an excess over the stated one, must gain this many.
SIZE_MARGIN = 2.0
# An individual is well fitted if no reading misses by this many standard deviations.
WELL_FITTED = 3.0
# Covariates and parameters move the error in its smoothest shapes only.
SHAPES = 5
# The trend gets terms of the second degree with this many individuals for each coefficient.
INDIVIDUALS_PER_TERM, TREND_DRAWS = 4, 512
# The variance of a score that is fixed, and of an integer's within its step.
PINNED, WITHIN_STEP = 1e-10, 0.02
# The population's mean score has Student's prior with this variance and these degrees of freedom.
MEAN_VARIANCE, MEAN_FREEDOM = 0.5, 4


@dataclass(frozen=True)
class Fit:
    """The state of the fit. `mixed` is linearised about the `scores`."""

    noise: WorkingNoise
    directions: Directions
    scores: FloatArray
    step: float
    units: FloatArray  # by axis, the spread that the covariates could explain
    terms: Terms
    mixed: Mixed
    error: ErrorBasis | None = None
    trend: Trend | None = None
    follows: Any = 0.0  # slopes of the error on the scores, which the mixed model's design holds

    @property
    def table(self) -> Table:
        """The table."""
        return self.noise.table

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.scores.shape[1]

    @property
    def squares(self) -> FloatArray:
        """The squares of the noise's sizes."""
        return self.mixed.variances.noise(self.mixed.theta)

    def flat(self, values: FloatArray) -> FloatArray:
        """An array over the mixed model's readings, in the table's order."""
        own = self.table.rows[1]
        return values[:, : own.shape[1]][own]

    @cached_property
    def learned(self) -> LearnedError | None:
        """The model's error for one more individual, and the scatter that it may be part of."""
        table, noise, mixed, size = self.table, self.noise, self.mixed, self.size
        model, spans = table.model, list(table.model.layout.spans.values())
        variance, unstated, sizes = np.zeros((3, model.layout.width))
        squares = (self.squares * noise.units**2)[~noise.grows]
        for output, square in zip(noise.outputs[~noise.grows], squares, strict=True):
            learned = noise.unstated[table.output == output].any()
            (unstated if learned else variance)[spans[output]] = square
        if not (self.error or unstated.any() or variance.any()):
            return None
        basis = Basis(np.zeros((len(sizes), 0)), Interpolation((), np.zeros((1, 0)), 1.0))
        if self.error:
            basis, latent = self.error.basis, mixed.latent
            amounts = latent[:, size:] + np.vecdot(
                latent[:, None, :size], self.follows + np.zeros(size)
            )
            errors = np.vecdot(self.error.functions, amounts[table.measurements.individual])
            for output in np.unique(table.output):
                sizes[spans[output]] = np.sqrt(np.mean(errors[table.output == output] ** 2))
        design = mixed.effects.directions[size:] * mixed.effects.features[:, None]
        doubts = design[:: 1 + len(design) // 64] @ mixed.estimates[1]
        common, doubts = doubts.mean(axis=0), doubts - doubts.mean(axis=0)
        own = mixed.covariance[size:, size:] + np.mean(doubts @ doubts.mT, axis=0)
        loadings = square_root(common @ common.T), square_root(own)
        mean, effects, drifts, slopes = self._error_means(len(basis))
        steady = np.array([f(_steady(table), axis=0) for f in (np.mean, np.min, np.max)])
        return LearnedError(
            *(model, len(table), basis, mean, effects, drifts, steady, self.trend, slopes),
            *(np.hstack(loadings), loadings[0].shape[1], sizes),
            *(self.error.beyond if self.error else 0 * sizes, variance, unstated),
        )

    def _error_means(self, count: int) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The error's mean, and how it moves with covariates, steady conditions and the trend."""
        table, trend, size = self.table, self.trend, self.size
        mean, effects = self.terms.offset[size:].copy(), np.zeros((count, table.coding.width))
        drifts = np.zeros((count, len(table.model.conditions)))
        slopes = np.zeros((count, trend.basis.shape[1] if trend else 0))
        linear = trend.whitener.shape[1] if trend else 0
        for key in self.terms.terms:
            moves = self.terms.coefficients(key, self.mixed.estimates[0])[size:]
            match key:
                case ("error", int(place)) | ("effect", _, int(place)):
                    effects[:, table.coding.owners == place] += moves
                case ("drift", int(place)):
                    drifts[:, [place]] = moves / _steady(table)[:, place].std()
                case ("trend", degree):
                    slopes[:, slice(linear) if degree == 1 else slice(linear, None)] = moves
                case _:
                    mean += moves[:, 0]
        if trend and np.any(self.follows):
            mean += self.follows @ trend.centre
            slopes[:, :linear] += self.follows @ np.linalg.pinv(trend.whitener).T
        return mean, effects, drifts, slopes

    @property
    def model_error(self) -> ModelError:
        """The error of the table's own individuals."""
        codes = np.stack([self.table.codes, 0 * self.table.codes], axis=1)
        return ModelError(self.table.model, self.learned, codes)

    def priors(self, centres: FloatArray, covariance: FloatArray) -> Priors:
        """Normals about these scores, with the unseen directions as they were initially."""
        unseen = self.directions.unseen
        covariance = covariance + unseen @ unseen.T + PINNED * np.eye(self.size)
        covariances = np.broadcast_to(covariance, (len(centres), self.size, self.size))[:, None]
        return Priors(Mixture(np.ones((len(centres), 1)), centres[:, None], covariances))


def fit_population(first: FirstFits, directions: Directions) -> Fit:
    """The fit, with a model error if the table shows one."""
    table, scales = first.table, first.scales()
    noise = WorkingNoise.of(table, first.spare).at(first.truth)
    # An excess over the stated noise keeps a wrong model from forcing its fits.
    spare = np.bincount(table.output, first.spare, len(scales))
    # Noise that is correlated along a curve already stands for the model's error.
    with_error = spare.sum() >= LEAST_SPARE and all(
        entry.noise.elementwise for entry in table.measurements.noises
    )
    noise = noise.with_sizes(scales, (spare >= LEAST_SPARE) & with_error, first.growth())
    misses = first.residuals / np.sqrt(
        first.spare.clip(0.02) * (scales[table.output] ** 2 + noise.known)
    )
    fit = _settled(_start(noise.screened(misses / 2), directions, first), search=True)
    fit = _with_rescues(fit)
    if with_error:
        rough = _with_error(fit, scales)
        fit = _without_slight_sizes(fit)
        gain = rough.mixed.log_likelihood - fit.mixed.log_likelihood
        if gain > ERROR_MARGIN + ERROR_MARGIN_EACH * len(table):
            return _freed(_without_slight_sizes(_settled(rough, search=False)))
    return _without_slight_sizes(fit)


def _start(noise: WorkingNoise, directions: Directions, first: FirstFits) -> Fit:
    axes, scores = directions.axes, first.scores.copy()
    scores[:, first.table.shared] = np.median(scores[:, first.table.shared], axis=0)
    if directions.pinned is not None:
        scores = directions.pinned + scores @ (
            axes @ axes.T + directions.shared @ directions.shared.T
        )
    units = (scores @ axes).std(axis=0).clip(1e-4)
    variances = Variances(axes, np.zeros((0, 0, 0)), 0.01 * units**2)
    theta = np.r_[np.log(units), np.zeros(variances.spread_size - len(units)), -1.0 * noise.grows]
    terms = Terms(
        directions.offset, _population_terms(noise.table, directions, units), {"shared": 1.0}
    )
    mixed = Mixed(_linear(noise, scores, first.step, None), terms.effects, variances, theta)
    return Fit(noise, directions, scores, first.step, units, terms, mixed.maximised(3 * STEPS_EACH))


def _population_terms(
    table: Table, directions: Directions, units: FloatArray
) -> dict[Hashable, Term]:
    ones, axes = np.ones((len(table), 1)), directions.axes
    terms: dict[Hashable, Term] = {"shared": Term(directions.shared, ones)}
    for axis, unit in enumerate(units):
        terms["mean", axis] = Term(axes[:, [axis]], ones)
        for place in range(len(table.coding.names)):
            codes = table.codes[:, table.coding.owners == place]
            terms["effect", axis, place] = Term(axes[:, [axis]], codes, unit / 2, "covariates")
    return terms


def _steady(table: Table) -> FloatArray:
    """Each individual's first conditions."""
    return table.settings[table.measurements.offsets[:-1]]


def _error_terms(fit: Fit, error: ErrorBasis, trend: Trend | None) -> dict[Hashable, Term]:
    """The error's fixed effects, in shapes that no change of the parameters can mimic."""
    table, size, mixed = fit.table, fit.size, fit.mixed
    covariance = mixed.covariance.copy()
    covariance[:size] = 0
    seen = np.hstack([fit.directions.axes, fit.directions.shared])
    mimicked = seen.T @ mixed.through(covariance)[0][:, :size, size:].sum(axis=0)

    def shapes(kernel: FloatArray, most: int | None) -> FloatArray:
        root = square_root(kernel)
        overlap = mimicked @ root
        root = root @ linalg.null_space(
            overlap / np.linalg.norm(overlap, axis=1, keepdims=True).clip(1e-300), 1e-6
        )
        left, sizes, _ = np.linalg.svd(root, full_matrices=False)
        return np.vstack([np.zeros((size, len(sizes[:most]))), (left * sizes)[:, :most]])

    ones, kernels = np.ones((len(table), 1)), error.kernels
    smooth = shapes(
        kernels[1] + kernels[3] + 0.1 * (kernels[0] + kernels[2]),
        SHAPES * len(np.unique(table.output)),
    )
    terms: dict[Hashable, Term] = {
        "error mean": Term(shapes(kernels.sum(axis=0), None), ones, 2.0, "mean", 0.05)
    }
    for place in range(len(table.coding.names)):
        terms["error", place] = Term(
            smooth, table.codes[:, table.coding.owners == place], 0.5, "error"
        )
    for place in np.flatnonzero(
        ~varying_conditions(table) & (np.ptp(table.settings, axis=0) > 0)
    ).tolist():
        own = _steady(table)[:, [place]]
        terms["drift", place] = Term(smooth, (own - own.mean()) / own.std(), 0.5, "error")
    if trend:
        # These estimates owe nothing to the trend, whose fit would otherwise feed on itself.
        values, linear = trend.terms(mixed.latent[:, :size]), trend.whitener.shape[1]
        terms["trend", 1] = Term(smooth, values[:, :linear], 0.5, "trend")
        terms["trend", 2] = Term(smooth, values[:, linear:], 0.25, "trend")
    return terms


def _trend(fit: Fit) -> Trend | None:
    """Polynomials of the fits, if those are of a kind that the error can follow."""
    directions, table = fit.directions, fit.table
    if directions.pinned is not None or not (rank := directions.axes.shape[1]):
        return None
    degree = 1 + (INDIVIDUALS_PER_TERM * comb(rank + 2, 2) <= len(table))
    # The fits are drawn towards their mean, so the terms are scaled to the population itself.
    centres, root = (
        fit.mixed.centres[:, : fit.size],
        square_root(fit.mixed.covariance[: fit.size, : fit.size]),
    )
    normals = sobol_normal(max(len(table), TREND_DRAWS), root.shape[1], generator(0))
    scores = np.resize(centres, (len(normals), fit.size)) + normals @ root.T
    return Trend.of_scores(scores @ directions.axes @ directions.axes.T, degree)


def _linear(
    noise: WorkingNoise, scores: FloatArray, step: float, error: ErrorBasis | None
) -> Linear:
    """The table, with the model taken as linear about these scores."""
    table, (index, own) = noise.table, noise.table.rows
    outputs, design = slopes_of(table, scores, step)
    functions = error.functions[index] * own[..., None] if error else design[..., :0]
    values = np.nan_to_num(noise.values[index] - outputs + np.vecdot(design, scores[:, None]))
    fixed = np.where(own & np.isfinite(outputs), noise.fixed[index], np.inf)
    parts = [values, np.concatenate([design, functions], axis=2), fixed, noise.parts[index]]
    if len(integers := np.flatnonzero(table.model.initial.discrete)):
        # An integer has no slope, and counts as read directly, at the middle of its step.
        initial, shape = table.model.initial, (len(table), len(integers))
        middles = initial.to_scores(initial.from_scores(scores))[:, integers]
        rows = np.broadcast_to(np.eye(parts[1].shape[2])[integers], (*shape, parts[1].shape[2]))
        more = middles, rows, np.full(shape, WITHIN_STEP), np.zeros((*shape, parts[3].shape[2]))
        parts = [np.concatenate(pair, axis=1) for pair in zip(parts, more, strict=True)]
    return Linear(*parts)


def _refitted(fit: Fit, steps: int = STEPS_EACH) -> Fit:
    """The mixed model fitted again about the scores, with its priors brought up to date."""
    mixed, axes, terms = fit.mixed, fit.directions.axes, fit.terms
    variances, (mean, root) = terms.learned(mixed), mixed.estimates
    for axis in range(axes.shape[1]):
        place = terms.span(("mean", axis)).start
        square = mean[place] ** 2 + root[place] @ root[place]
        variances["mean", axis] = (MEAN_FREEDOM * MEAN_VARIANCE + square) / (MEAN_FREEDOM + 1)
    own, trend, linear = (
        dict(terms.terms),
        fit.trend,
        _linear(fit.noise, fit.scores, fit.step, fit.error),
    )
    if fit.error:
        own |= _error_terms(fit, fit.error, trend)
    terms = Terms(terms.offset, own, variances)
    information = axes.T @ mixed.mean_information[: fit.size, : fit.size] @ axes
    spread = mixed.variances.spread(mixed.theta)
    doubts = np.diag(np.linalg.inv(information + 1e-9 * np.eye(len(spread))) - spread).clip(
        1e-8 * fit.units**2
    )
    mixed = Mixed(linear, terms.effects, replace(mixed.variances, doubts=doubts), mixed.theta)
    return replace(fit, terms=terms, mixed=mixed.maximised(steps), trend=trend)


def _peaks(fit: Fit, search: bool) -> FloatArray:
    """Each individual's peak under the fitted population; sought all over it, if asked."""
    mixed, size = fit.mixed, fit.size
    error = replace(fit.model_error, surrogate=False)
    if learned := fit.learned:  # the scatter is in the readings' own sds
        error = replace(
            error,
            learned=replace(learned, variance=0 * learned.variance, unstated=0 * learned.unstated),
        )
    priors = fit.priors(mixed.centres[:, :size], mixed.covariance[:size, :size])
    posteriors = Posteriors(priors, Likelihood.of(fit.noise.as_normal(fit.squares), error))
    latent, integers = mixed.latent[:, :size], fit.table.model.initial.discrete
    fixed = np.eye(size) - fit.directions.axes @ fit.directions.axes.T
    # The last peak is a start too, in case the linear step has overshot.
    starts = np.stack(
        [np.where(integers, fit.scores, latent), fit.scores + (latent - fit.scores) @ fixed], axis=1
    )
    if search:
        starts = np.concatenate(
            [starts, posteriors.starts()[:, ::2], integer_starts(fit.table, starts[:, 0])[:, 1:]],
            axis=1,
        )
    peaks = posteriors.climbed(starts, fit.step)[1]
    return np.where(np.isfinite(peaks.levels[:, :1]), peaks.points[:, 0], fit.scores)


def _with_noise_updated(fit: Fit) -> Fit:
    """With the noise's tails, the ranges' stand-ins and the gross errors that the fit implies."""
    mixed, noise, size = fit.mixed, fit.noise, fit.size
    fitted = noise.values - fit.flat(mixed.residuals)
    # A reading is judged by its individual's other readings, and not by how unusual that one is.
    covariance, axes = mixed.covariance.copy(), fit.directions.axes
    covariance[:size, :size] += axes @ axes.T
    design, (information, slope, factor, _) = mixed.linear.design, mixed.through(covariance)
    pulls = slope - np.vecdot(information, (mixed.centres - mixed.effects.offset)[:, None])
    misses = fit.flat(
        mixed.linear.values - np.vecdot(design, (mixed.centres + pulls @ covariance)[:, None])
    )
    doubts = fit.flat(np.vecdot(design @ (covariance @ factor), design)).clip(0)
    kept = (1 - doubts * fit.flat(mixed.weights)).clip(1e-6)
    sizes = misses / kept / np.sqrt(doubts / kept + noise.known + noise.parts @ fit.squares)
    noise = noise.updated(fit.squares, fitted, fit.flat(mixed.fitted_variances))
    return replace(fit, noise=noise.screened(sizes))


def _settled(fit: Fit, search: bool) -> Fit:
    """After rounds enough that the peaks, the gross errors and the variances stay as they are."""
    axes = fit.directions.axes
    for turn in range(MOST_ROUNDS):
        before, fit = fit, _with_noise_updated(fit)
        fit = _refitted(replace(fit, scores=_peaks(fit, search and turn == 1)))
        spreads = (
            np.diag(fit.mixed.covariance)[: fit.size]
            + np.diag(fit.mixed.latent_covariance.mean(axis=0))[: fit.size]
        )
        moves = np.sqrt(np.mean((fit.scores - before.scores) ** 2, axis=0) / (spreads + PINNED))
        change = np.abs(fit.mixed.theta - before.mixed.theta)[: axes.shape[1]]
        if (
            turn > 1
            and max(moves.max(), change.max(initial=0)) < SETTLED
            and (fit.noise.gross == before.noise.gross).all()
        ):
            break
    return fit


def _with_rescues(fit: Fit) -> Fit:
    """Without the gross errors that were only a wrong local fit, which set a reading aside."""
    if not fit.noise.gross.any():
        return fit
    table, noise = fit.table, replace(fit.noise, gross=np.zeros_like(fit.noise.gross))
    scores, who = _peaks(replace(fit, noise=noise), search=True), table.measurements.individual
    fitted = table.sites.at(Samples(table.model, scores[:, None]))[:, 0][table.rows[1]]
    missed = ~(np.abs(noise.values - fitted) < WELL_FITTED * noise.as_normal(fit.squares).sd)
    rescued = np.setdiff1d(who[fit.noise.gross], who[missed])
    if not len(rescued):
        return fit
    scores = np.where(np.isin(np.arange(len(table)), rescued)[:, None], scores, fit.scores)
    noise = replace(noise, gross=fit.noise.gross & ~np.isin(who, rescued))
    return _settled(_refitted(replace(fit, noise=noise, scores=scores)), search=False)


def _with_error(fit: Fit, scales: FloatArray) -> Fit:
    """The fit with a model error added, about the same scores."""
    mixed, table = fit.mixed, fit.table
    spreads = fit.flat(np.vecdot(mixed.linear.design @ mixed.covariance, mixed.linear.design)).clip(
        0
    )
    misses = fit.flat(mixed.residuals) * ~(fit.noise.gross | table.measurements.ranged)
    units = np.sqrt(
        np.bincount(table.output, misses**2, len(scales))
        / np.bincount(table.output, minlength=len(scales)).clip(1)
    )
    error = ErrorBasis.of(table, np.maximum(units, scales / 2), misses, np.sqrt(spreads))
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
    mixed = Mixed(_linear(fit.noise, fit.scores, fit.step, error), terms.effects, variances, theta)
    fit = replace(fit, terms=terms, mixed=mixed, error=error, trend=_trend(fit))
    return _refitted(_refitted(_refitted(fit)))


def _without_slight_sizes(fit: Fit) -> Fit:
    """Without any growth of the noise, or excess over the stated one, that chance explains."""
    for size in np.flatnonzero(
        fit.noise.grows | ~np.isin(fit.noise.outputs, fit.table.output[fit.noise.unstated])
    )[::-1]:
        mixed, kept = fit.mixed, np.arange(len(fit.noise.outputs)) != size
        theta = np.delete(mixed.theta, size - len(kept))
        linear = replace(mixed.linear, parts=mixed.linear.parts[..., kept])
        simpler = Mixed(linear, mixed.effects, mixed.variances, theta).maximised(STEPS_EACH)
        if simpler.level > -np.inf and simpler.log_likelihood > mixed.log_likelihood - SIZE_MARGIN:
            fit = replace(fit, noise=fit.noise.keeping(kept), mixed=simpler)
    return fit


def _freed(fit: Fit) -> Fit:
    """With the covariance moved from that of the error's processes towards the table's own."""
    size, axes, mixed = fit.size, fit.directions.axes, fit.mixed
    if trend := fit.trend:
        slopes = fit.terms.coefficients(("trend", 1), mixed.estimates[0])[size:]
        others = {key: term for key, term in fit.terms.terms.items() if key != ("trend", 1)}
        fit = replace(fit, terms=replace(fit.terms, terms=others))
        fit = _following(fit, slopes @ trend.whitener.T)
        fit = replace(fit, mixed=fit.mixed.maximised(STEPS_EACH))
    covariance, mixed = freed_covariance(fit.mixed, bool(fit.trend)), fit.mixed
    spread, cross = axes.T @ covariance[:size, :size] @ axes, covariance[size:, :size] @ axes
    slopes = np.linalg.solve(spread, cross.T).T
    variances = replace(
        mixed.variances, kernels=(covariance[size:, size:] - slopes @ cross.T)[None]
    )
    theta = np.r_[variances.entries(spread), 0, np.log(fit.squares) / 2]
    fit = replace(fit, mixed=replace(mixed, variances=variances, theta=theta))
    fit = _with_noise_updated(_with_most_noise(_following(fit, slopes @ axes.T)))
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

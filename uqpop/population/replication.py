"""The check of a fitted prior: its individuals, read as the table's were, against the table."""

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites, ranks
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.fitting.fit import Fit
from uqpop.population.inversion.check import Check, misplaced_mass
from uqpop.population.inversion.invert import MOST_MISPLACED
from uqpop.population.reading.table import Table
from uqpop.sampling.target import WeightedSample

PLACES, NEARLY_ALL = 6, 0.95
# The draws that are kept for pictures.
SHOWN = 2048
# An individual's own draws are few, so one within its ranges is also sought among so many others'.
LENT = 32
BEYOND_CHANCE = 3.5  # standard errors of a correlation


def _places(table: Table, rng: np.random.Generator) -> tuple[IntArray, list[str]]:
    """A few of each individual's readings, spread over each output, or −1; and their names."""
    measurements, outputs = table.measurements, np.unique(table.output)
    chosen, labels, model = [], [], table.model
    had = [len(np.unique(measurements.individual[table.output == output])) for output in outputs]
    outputs = outputs[had >= NEARLY_ALL * np.max(had)]
    for output in outputs[:PLACES]:
        mine = np.flatnonzero(table.output == output)
        # One of a site's repeats is taken at random, since the table has them sorted by value.
        mine = rng.permutation(mine)
        keys = measurements.row * model.has_history, *table.settings.T, measurements.column
        mine = mine[ranks(*(key[mine] for key in (measurements.individual, *keys)))[1]]
        counts = np.bincount(measurements.individual[mine], minlength=len(table))
        # Whether an individual has a later reading may depend on its earlier ones.
        usual = int(np.quantile(counts[counts > 0], 1 - NEARLY_ALL, method="higher"))
        count = min(max(1, PLACES // len(outputs)), usual)
        for step in np.linspace(0, usual - 1, count).round().astype(np.intp):
            steps = np.cumsum(counts) - counts + step
            chosen.append(np.where(counts > step, mine[steps.clip(0, len(mine) - 1)], -1))
            own = chosen[-1][counts > step]
            alike = not np.ptp(measurements.column[own]), np.ptp(table.settings[own], axis=0) == 0
            label = (
                list(model.layout.columns)[measurements.column[own[0]]]
                if alike[0]
                else list(model.layout.shapes)[output]
            )
            varies = np.ptp(table.settings, axis=0) > 0
            pairs = zip(
                np.array(model.conditions.names)[varies & alike[1]],
                table.settings[own[0], varies & alike[1]],
                strict=True,
            )
            if where := ", ".join(f"{name} = {value:.4g}" for name, value in pairs):
                label += f" at {where}"
            labels.append(
                label
                if count == 1 or (alike[0] and alike[1].all())
                else f"{label}, reading {step + 1}"
            )
    return np.column_stack(chosen), labels


def _follow_the_fits(sites: Sites, scores: FloatArray) -> bool:
    """Whether the times of readings depend on the individual's parameters, as at a failure."""
    settings = sites.settings.reshape(len(scores), -1)
    settings = settings[:, np.ptp(settings, axis=0) > 0]
    if not (settings.size and scores.size):
        return False
    ranks = stats.zscore(stats.rankdata(np.hstack([settings, scores]), axis=0))
    correlations = ranks[:, : settings.shape[1]].T @ ranks[:, settings.shape[1] :] / len(ranks)
    return bool(np.nan_to_num(np.abs(correlations)).max() * np.sqrt(len(ranks)) > BEYOND_CHANCE)


def _expected(fit: Fit, sites: Sites, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The outputs with their expected error, and the loadings of the rest of it."""
    error, outputs = fit.model_error.at(sites), sites.at(Samples(fit.table.model, scores))
    return error.corrected(outputs, scores), error.loadings


def _noise_sds(fit: Fit, places: IntArray) -> FloatArray:
    sds = np.sqrt(fit.noise.scatter(fit.squares))[places]
    if fit.table.has_plain_noise:
        return sds
    # Only the scatter about the fits shows the size of any other.
    kept = (1 - fit.flat(fit.mixed.fitted_variances * fit.mixed.weights)).clip(0.1)
    squares = fit.flat(fit.mixed.residuals) ** 2 / kept
    return np.maximum(sds, np.sqrt(np.mean(squares[places], axis=0)))


def _read(
    fit: Fit, places: IntArray, sites: Sites, scores: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Readings of these scores at the `sites`, with the error and the noise of the `places`."""
    shown, loadings = _expected(fit, sites, scores)
    shown += rng.standard_normal((*shown.shape[:2], loadings.shape[2])) @ loadings.mT
    freedom, scale = (part[places][:, None] for part in fit.noise.student)
    return shown + scale * _noise_sds(fit, places)[:, None] * rng.standard_t(freedom, shown.shape)


def _within_ranges(
    fit: Fit,
    places: IntArray,
    sites: Sites,
    each: FloatArray,
    scores: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """A value for each range, from the draw of `each` individual.

    That is under a normal population, so of one who has only ranges the prior's readings say more.
    """
    measurements, count = fit.table.measurements, len(scores)
    low, high = measurements.low[places], measurements.high[places]
    drawn = _read(fit, places, sites, each[:, None], rng)[:, 0].clip(low, high)
    lent = scores[rng.integers(count, size=(count, LENT)), 0]
    tried = _read(fit, places, sites, np.hstack([scores, lent]), rng)
    inside = ((tried >= low[:, None]) & (tried <= high[:, None])).all(axis=2)
    inside &= np.bincount(measurements.individual, ~measurements.ranged)[:, None] == 0
    first = tried[np.arange(count), inside.argmax(axis=1)]
    return np.where(inside.any(axis=1, keepdims=True), first, drawn)


def checked(
    fit: Fit,
    each: FloatArray,
    scores: FloatArray,
    initial: Samples,
    summary: tuple[float, float, str],
    rng: np.random.Generator,
) -> Check:
    """The check, from the prior's `scores` for each individual, shape (individuals, some, ...).

    `each` is a draw of each one's posterior. `summary` has the share out of reach, the prior's
    effective size and the estimator's name.
    """
    table, noise, (places, labels) = fit.table, fit.noise, _places(fit.table, rng)
    measurements, missing = table.measurements, (places < 0) | noise.gross[places]
    own = (places - measurements.offsets[:-1, None]).clip(0)
    sites, observed = table.sites.picked(own), noise.values[places]
    if (ranged := measurements.ranged[places]).any():
        observed = np.where(ranged, _within_ranges(fit, places, sites, each, scores, rng), observed)
    if _follow_the_fits(sites, each @ fit.directions.axes):
        # Each is moved to another's sites, as its own fit would have it.
        order = rng.permutation(len(table))
        here, there = (_expected(fit, own, each[:, None])[0][:, 0] for own in (sites, sites[order]))
        sites, observed, missing = sites[order], observed + there - here, missing | missing[order]
    shown, observed = _read(fit, places, sites, scores, rng), np.where(missing, np.nan, observed)
    shown = np.where(missing[:, None], np.nan, shown).swapaxes(0, 1).reshape(-1, len(labels))
    misplaced = 0.0
    # Cells are cut from the first columns, so each column takes a turn at the front.
    for turn in range(len(labels)):
        points, rows = (
            np.nan_to_num(np.roll(part, -turn, axis=1), nan=1e300) for part in (shown, observed)
        )
        misplaced += misplaced_mass(
            points, WeightedSample.of_initial(points), rows, len(rows)
        ) / len(labels)
    first = np.resize(initial.scores, scores.shape)
    predicted = sites.at(Samples(table.model, first)).swapaxes(0, 1).reshape(-1, len(labels))
    return Check(tuple(labels), observed, shown[:SHOWN], predicted[:SHOWN], misplaced, *summary)


def require_within_reach(law: PopulationLaw) -> None:
    """Refuse a fit that has run off, so that its spread reaches past where scores mean anything."""
    mean, covariance = law.mixture.moments
    if not (np.abs(mean) + np.sqrt(np.diag(covariance)) < SCORE_LIMIT).all():
        raise UqpopError(
            "The population's fit has run to the far ends of the initial distribution. State the "
            "noise with noise=, or raise it; or widen the initial distribution."
        )


def require_fit(check: Check) -> None:
    """Refuse a prior that misplaces more of the table than its size can excuse."""
    if check.misplaced > MOST_MISPLACED + 1.5 / np.sqrt(len(check.observed)):
        raise UqpopError(
            f"No prior was found that reproduces the population's {quoted(check.outputs)}: the "
            f"best misplaces {check.misplaced:.0%} of it. State any noise with noise=, narrow the "
            "initial range, or measure more of each individual, so that each has one best fit; or "
            'pass estimator="hierarchical" to take the population as normal.'
        )

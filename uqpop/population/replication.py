"""The check of a fitted prior: its individuals, read as the table's were, against the table."""

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray, IntArray, square_root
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


def _follow_the_fits(sites: Sites, fit: Fit) -> bool:
    """Whether the times of readings depend on the individual's parameters, as at a failure."""
    settings, scores = sites.settings.reshape(len(fit.scores), -1), fit.scores @ fit.directions.axes
    settings = settings[:, np.ptp(settings, axis=0) > 0]
    if not (settings.size and scores.size):
        return False
    ranks = stats.zscore(stats.rankdata(np.hstack([settings, scores]), axis=0))
    correlations = ranks[:, : settings.shape[1]].T @ ranks[:, settings.shape[1] :] / len(ranks)
    return bool(np.nan_to_num(np.abs(correlations)).max() * np.sqrt(len(ranks)) > BEYOND_CHANCE)


def _exchanged(
    fit: Fit, sites: Sites, order: IntArray, rng: np.random.Generator
) -> tuple[Sites, FloatArray]:
    """Another individual's sites for each, and how its own fit would move its readings there."""
    mixed, size = fit.mixed, fit.size
    roots = square_root(mixed.latent_covariance[:, :size, :size])
    scores = (fit.scores + np.vecdot(roots, rng.standard_normal(roots.shape[::2])[:, None]))[
        :, None
    ]
    here, there = (
        fit.model_error.at(own).corrected(own.at(Samples(fit.table.model, scores)), scores)[:, 0]
        for own in (sites, sites[order])
    )
    return sites[order], there - here


def checked(
    fit: Fit,
    scores: FloatArray,
    initial: Samples,
    summary: tuple[float, float, str],
    rng: np.random.Generator,
) -> Check:
    """The check, from the prior's `scores` for each individual, shape (individuals, some, ...).

    `summary` has the share out of reach, the prior's effective size and the estimator's name.
    """
    table, noise, (places, labels) = fit.table, fit.noise, _places(fit.table, rng)
    measurements, missing = table.measurements, (places < 0) | noise.gross[places]
    own = (places - measurements.offsets[:-1, None]).clip(0)
    sites, moves = table.sites.picked(own), np.zeros(own.shape)
    if _follow_the_fits(sites, fit):
        order = rng.permutation(len(table))
        (sites, moves), missing = _exchanged(fit, sites, order, rng), missing | missing[order]
    error = fit.model_error.at(sites)
    sds = np.sqrt(noise.known + noise.parts @ fit.squares)[places]
    if not table.has_plain_noise:  # whose size only the scatter about the fits shows
        kept = (1 - fit.flat(fit.mixed.fitted_variances * fit.mixed.weights)).clip(0.1)
        sds = np.maximum(
            sds, np.sqrt(np.mean((fit.flat(fit.mixed.residuals) ** 2 / kept)[places], axis=0))
        )
    shown = error.corrected(sites.at(Samples(table.model, scores)), scores)
    shown += rng.standard_normal((*shown.shape[:2], error.loadings.shape[2])) @ error.loadings.mT
    freedom, scale = (part[places] for part in noise.student)
    shown += (scale * sds)[:, None] * rng.standard_t(freedom[:, None], shown.shape)
    # A range is shown by a draw from the fit, within it.
    doubts = np.sqrt(fit.flat(fit.mixed.fitted_variances)[places] + sds**2)
    drawn = (noise.truth[places] + doubts * rng.standard_normal(places.shape)).clip(
        measurements.low[places], measurements.high[places]
    )
    # The fit is a normal one, so of one who has only ranges the prior's own readings say more.
    for who in np.flatnonzero(np.bincount(measurements.individual, ~measurements.ranged) == 0):
        tried = np.vstack([shown[who], shown[rng.integers(len(shown), size=LENT), 0]])
        inside = (tried >= measurements.low[places[who]]) & (
            tried <= measurements.high[places[who]]
        )
        if len(tried := tried[inside.all(axis=1)]):
            drawn[who] = tried[0]
    observed = np.where(
        missing, np.nan, np.where(measurements.ranged[places], drawn, noise.values[places]) + moves
    )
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

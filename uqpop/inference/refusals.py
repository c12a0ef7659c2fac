"""Data that the model cannot produce, and regions where a surrogate cannot answer."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.data.measurements import Measurements
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError, quoted
from uqpop.inference.density import PriorDensity
from uqpop.inference.methods import Solution
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import MOST_CORRELATED, TAIL_WIDENING
from uqpop.likelihood.noise import Additive
from uqpop.likelihood.samples import Samples
from uqpop.models import Model
from uqpop.population.inversion.probe import Probe
from uqpop.population.inversion.reach import extreme, range_text, widen
from uqpop.sampling.target import WeightedSample

# Data are refused when even the best parameters would give such a misfit less often than this.
IMPOSSIBLE = 1e-6
IMPOSSIBLE_SDS = float(-special.ndtri(IMPOSSIBLE / 2))
# Each site's range takes a pass over the samples, so only this many are screened before sampling.
MOST_SCREENED = 16
# The best fit is sought among this many samples.
SEARCHED = 4096
# Up to this share of a distribution may be left out for lying where a surrogate's runs failed.
MOST_UNTRUSTED = 0.1
# More than this share of a posterior may not lie at the very end of the scores.
MOST_AT_LIMIT = 0.01
# Noise of this share of a reading spans a few thousand steps of double precision.
FINEST = 1e-12


def require_few_sites(likelihood: Likelihood) -> None:
    """Refuse more sites than a surrogate's error can be correlated over."""
    if len(likelihood.sites) > MOST_CORRELATED:
        raise UqpopError(
            f"The data cover {len(likelihood.sites):,} different outputs; the limit is "
            f"{MOST_CORRELATED:,}. Thin or average them."
        )


def require_resolved(likelihood: Likelihood) -> None:
    """Refuse noise that is lost in the rounding of its own readings."""
    normal = likelihood.normal
    parts = [(normal.means, np.hypot(normal.widths, likelihood.at_sites.sd))]
    parts += [
        (group.values, group.resolution(np.zeros((1, 0))))
        for group in likelihood.others
        if isinstance(group.kind, Additive)
    ]
    if any((widths < FINEST * np.abs(values)).any() for values, widths in parts):
        raise UqpopError(
            f"The noise of {_names(likelihood)} is below {FINEST:g} of a reading, where rounding "
            "swamps it. Raise the noise, or subtract a nominal value from the model and the data."
        )


def require_proper(likelihood: Likelihood) -> None:
    """Refuse one individual's identical repeats that drive an unknown noise level to 0."""
    unknowns, scores = likelihood.unknowns, np.array([-5.0, -7.0])
    for level in likelihood.levels:
        name, extra = unknowns.names[level], np.outer(scores, np.arange(len(unknowns)) == level)
        users = [group for group in likelihood.others if name in group.kind.unknowns(group.name)]
        places = np.concatenate([group.site[group.taken] for group in users])
        sites = len(np.unique(places))
        fittable = sites <= len(likelihood.error.model.initial) and not likelihood.embedding
        if unknowns.low[level] or not fittable or sites == len(places):
            continue
        with np.errstate(all="ignore"):
            # The mass below each level: its prior's, times the width and height of an exact fit.
            log_mass = special.log_ndtr(scores)
            log_mass += sites * np.log(unknowns.from_scores(extra)[:, level])
            for group in users:
                _, first, index = np.unique(group.site, True, True)
                truth = np.tile(group.values[first][index], (2, 1))
                log_mass += group.log_likelihood(truth, likelihood.own(group, extra))
        if log_mass[1] > log_mass[0] - 1:
            raise UqpopError(
                f'Identical repeats drive "{name}" to 0, so there is no posterior. Keep its prior '
                "away from 0, for example by starting it at the readings' resolution."
            )


def require_agreeing(likelihood: Likelihood) -> None:
    """Refuse repeats that scatter far more than their noise."""
    repeats, scatter = likelihood.repeats, likelihood.scatter
    if (wild := (repeats > 0) & (special.chdtrc(repeats, scatter) < IMPOSSIBLE)).any():
        raise UqpopError(
            f"Repeats of {_names(likelihood)} scatter "
            f"{np.sqrt(scatter / repeats.clip(1))[wild][0]:.3g} "
            "times as much as their noise allows. Raise the noise, or infer it with uq.Unknown."
        )


def require_latest_kept(measurements: Measurements, gross: BoolArray, model: Model) -> None:
    """Refuse to look ahead from a last reading that is wild, since no later one shows it a slip."""
    for reading in np.flatnonzero(gross).tolist():
        alike = measurements.column == measurements.column[reading]
        alike &= ~gross & (measurements.individual == measurements.individual[reading])
        rows, row = measurements.row[alike], measurements.row[reading]
        settings = measurements.settings
        beyond = (settings[row] > settings[rows]).all(axis=0).any()
        if (row > rows).all() if model.has_history else beyond:
            name = list(model.layout.columns)[measurements.column[reading]]
            raise UqpopError(
                f'The latest reading of "{name}", {measurements.low[reading]:.4g}, is far from the '
                "course of the others: a slip, or a sudden change. Check it, or read it again."
            )


def require_in_range(density: PriorDensity, likelihood: Likelihood) -> None:
    """Refuse, before any costly sampling, an individual's reading far outside the model's range."""
    sites, error, normal = likelihood.sites, likelihood.at_sites, likelihood.normal
    if error.trend or error.link is not None or density.model.has_history:
        return  # then the range moves, so only the fit can tell
    initial, sds = density.standard, np.hypot(normal.widths, error.sd)
    if density.model.runnable and (len(density.model.conditions) or not density.model.vectorized):
        initial = PriorDensity(density.initial[:SEARCHED], density.error)
    for site in np.flatnonzero(np.isfinite(sds))[:MOST_SCREENED]:
        probe = Probe(density.model, sites.columns[[site]], sites.settings[site])
        value, slack = normal.means[site] - error.mean[site], IMPOSSIBLE_SDS * sds[site]
        low, high = _range(initial, probe, searched=False)
        if not low - slack <= value <= high + slack:
            low, high = _range(initial, probe, searched=True)
        if not low - slack <= value <= high + slack:
            first, last = range_text(low, high)
            raise UqpopError(
                f'The model cannot produce "{probe.labels[0]}" = {normal.means[site]:.4g}: it '
                f"gives {first} to {last}, and the noise is {sds[site]:.3g}. "
                + widen(probe, initial.samples)
            )


def _range(initial: PriorDensity, probe: Probe, searched: bool) -> tuple[float, float]:
    """The range of one output over the initial samples, or as far as a search extends it."""

    def find() -> tuple[float, float]:
        outputs = probe.at(initial.samples)
        if np.isnan(outputs).all():
            raise UqpopError(
                f'The model gives no finite "{probe.labels[0]}" over the initial range.'
            )
        if searched:
            return extreme(probe, initial.samples, -1), extreme(probe, initial.samples, 1)
        return float(np.nanmin(outputs)), float(np.nanmax(outputs))

    return initial.remember(
        ("range", searched, probe.columns.tobytes(), probe.setting.tobytes()), find
    )


def fit_probability(likelihood: Likelihood, misfit: Any) -> Any:
    """The chance of a worse misfit. A table cannot show the far tails of what it taught."""
    widening = TAIL_WIDENING**2 if likelihood.error.notes else 1.0
    return special.chdtrc(np.maximum(likelihood.count, 1), misfit / widening)


def gap_probability(likelihood: Likelihood, gap: Any) -> Any:
    """The chance that the best fit in a right prior is this much worse than the best of all."""
    freedom = np.minimum(likelihood.count, len(likelihood.error.model.initial))
    return fit_probability(replace(likelihood, count=freedom), np.maximum(gap, 0))


def best_misfit(likelihood: Likelihood, solution: Solution) -> Any:
    """The misfit of each posterior's most probable sample."""
    weighted, amounts = solution.weighted, solution.extra[..., len(likelihood.unknowns) :]
    levels = weighted.log_tilt - (np.vecdot(amounts, amounts) / 2 if amounts.size else 0)
    best = levels.argmax(axis=-1, keepdims=True)
    if not (np.take_along_axis(weighted.weights, best, axis=-1) > 0).all():
        best = np.where(weighted.weights > 0, levels, -np.inf).argmax(axis=-1, keepdims=True)
    if best.ndim == 1:
        return _least_misfit(likelihood, solution.subset(best))
    scores = np.take_along_axis(weighted.scores, best[..., None], axis=1)
    samples = Samples(solution.samples.model, scores)
    extra = scores[..., samples.scores.shape[2] :]
    return likelihood.misfit(likelihood.expected(samples), extra)[:, 0]


def _least_misfit(likelihood: Likelihood, solution: Solution) -> float:
    return float(likelihood.over(likelihood.misfit, solution.samples, solution.extra).min())


def at_limit(weighted: WeightedSample) -> FloatArray:
    """The share of each score's posterior that lies at its very end, shape (..., scores)."""
    scores, edge = weighted.scores, SCORE_LIMIT - 0.5
    if max(scores.max(), -scores.min()) <= edge:
        return 0 * scores[..., 0, :]
    return np.vecdot(np.abs(scores.mT) > edge, weighted.weights[..., None, :])


def require_fit(likelihood: Likelihood, solution: Solution) -> None:
    """Refuse one individual's posterior if none of its samples fits the data."""
    if fit_probability(likelihood, best_misfit(likelihood, solution)) < IMPOSSIBLE:
        rows = np.flatnonzero(solution.weighted.weights)
        misfit = _least_misfit(likelihood, solution.subset(rows[:: 1 + len(rows) // SEARCHED]))
        if fit_probability(likelihood, misfit) < IMPOSSIBLE:
            remedy = "Check the units, raise the noise, or widen the initial ranges."
            if likelihood.error.model.has_local_error:
                remedy += " Or train the surrogate on more runs near this individual, with focus=."
            raise UqpopError(
                f"The model cannot produce these data for {_names(likelihood)}: the best fit "
                f"misses them by {np.sqrt(misfit / likelihood.count):.3g} times their noise. "
                f"{remedy}"
            )
    if (shares := at_limit(solution.weighted)).max() > MOST_AT_LIMIT:
        names = (*solution.samples.model.initial.names, *likelihood.unknowns.names)
        name = names[shares.argmax()] if shares.argmax() < len(names) else "the model's error"
        raise UqpopError(
            f'These data need "{name}" at or past the very end of its initial distribution. Widen '
            "it, or check the units."
        )


def _names(likelihood: Likelihood) -> str:
    measurements = likelihood.measurements
    return quoted(dict.fromkeys(measurements.noises[n].name for n in np.unique(measurements.group)))


def trusted(samples: Samples, table: FloatArray) -> BoolArray:
    """Which samples lie where the model is known, under all these rows of conditions."""
    model, known = samples.model, np.ones(samples.scores.shape[:-1], bool)
    if type(model).trusted is not Model.trusted:
        values = samples.values
        for row in range(table.shape[-2]):
            setting = np.broadcast_to(table[..., row, None, :], (*known.shape, table.shape[-1]))
            points = np.concatenate([values, setting], axis=-1) if setting.size else values
            known &= model.trusted(points.reshape(-1, points.shape[-1])).reshape(known.shape)
    return known


def trusted_part(
    samples: Samples, weighted: WeightedSample, settings: FloatArray, what: str
) -> tuple[WeightedSample, float]:
    """The sample without its samples where the model is unknown, and their share of it."""
    if (known := trusted(samples, settings)).all():
        return weighted, 0.0
    share = float(weighted.weights[~known].sum())
    if share > MOST_UNTRUSTED:
        centre = weighted.weights[~known] @ samples.values[~known] / share
        names = samples.model.initial.names
        place = ", ".join(
            f"{name} = {value:.4g}" for name, value in zip(names, centre, strict=True)
        )
        raise UqpopError(
            f"{share:.0%} of the {what} lies where the model's runs failed or are missing, around "
            f"{place}. Make the model run there and train again, or narrow the initial range."
        )
    part = weighted.reweighted(np.where(known, 0.0, -np.inf))
    return replace(part, log_evidence_error=weighted.log_evidence_error), share

"""Data that the model cannot produce, and regions where a surrogate cannot answer."""

from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError, quoted
from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.methods import Solution
from uqpop.inference.noise import Additive
from uqpop.population.reach import extreme, range_text, widen
from uqpop.population.samples import Probe, Samples
from uqpop.sampling.target import Cloud

# Data are refused when even the best parameters would give such a misfit less often than this.
IMPOSSIBLE = 1e-6
IMPOSSIBLE_SDS = float(-special.ndtri(IMPOSSIBLE / 2))
# Each site's range takes a pass over the samples, so only this many are screened before sampling.
MOST_SCREENED = 16
BEST_SAMPLES = 64
# Up to this share of a distribution may be left out for lying where a surrogate's runs failed.
MOST_UNTRUSTED = 0.1
# Noise of this share of a reading spans a few thousand steps of double precision.
FINEST = 1e-12


def require_resolved(likelihood: Likelihood) -> None:
    """Refuse noise that is lost in the rounding of its own readings."""
    parts = [(likelihood.means, likelihood.widths)] + [
        (group.values, group.noise.resolution(group.values, np.zeros((1, 0))))
        for group, _ in likelihood.others
        if isinstance(group.noise, Additive)
    ]
    if any((widths < FINEST * np.abs(values)).any() for values, widths in parts):
        raise UqpopError(
            f"The noise of {_names(likelihood)} is below {FINEST:g} of a reading, where rounding "
            "swamps it. Raise the noise, or subtract a nominal value from the model and the data."
        )


def require_proper(likelihood: Likelihood) -> None:
    """Refuse identical repeats that give an unknown noise level unbounded mass next to 0."""
    unknowns, scores = likelihood.unknowns, np.array([-5.0, -7.0])
    for level in likelihood.levels:
        name, extra = unknowns.names[level], np.outer(scores, np.arange(len(unknowns)) == level)
        users = [pair for pair in likelihood.others if name in pair[0].noise.unknowns(pair[0].name)]
        sites = len(np.unique(np.concatenate([place for _, place in users])))
        fittable = sites <= len(likelihood.error.model.initial) and not likelihood.embedding
        if unknowns.low[level] or not fittable or sites == sum(len(place) for _, place in users):
            continue
        with np.errstate(all="ignore"):
            # The mass below each level: its prior's, times the width and height of an exact fit.
            log_mass = special.log_ndtr(scores)
            log_mass += sites * np.log(unknowns.from_scores(extra)[:, level])
            for group, place in users:
                _, first, index = np.unique(place, True, True)
                truth, own = (
                    np.tile(group.values[first][index], (2, 1)),
                    likelihood.own(group, extra),
                )
                log_mass += group.noise.log_likelihood(group.values, truth, own)
        if log_mass[1] > log_mass[0] - 1:
            raise UqpopError(
                f'Identical repeats drive "{name}" to 0, so there is no posterior. Keep its prior '
                "away from 0, for example by starting it at the readings' resolution."
            )


def require_in_range(background: Background, likelihood: Likelihood) -> None:
    """Refuse, before any sampling, readings that disagree or lie far outside an output's range."""
    repeats = likelihood.count - len(likelihood.normal) - sum(len(p) for _, p in likelihood.others)
    if repeats and special.chdtrc(repeats, likelihood.scatter) < IMPOSSIBLE:
        raise UqpopError(
            f"Repeats of {_names(likelihood)} scatter {np.sqrt(likelihood.scatter / repeats):.3g} "
            "times as much as their noise allows. Raise the noise, or infer it with uq.Unknown."
        )
    if (learned := likelihood.error.learned) and learned.trend:
        return  # that error moves the range, so only the fit can tell
    sites, initial = likelihood.sites, background.initial
    sds = np.hypot(likelihood.sds, likelihood.error.sd(sites)[likelihood.normal])
    screened = zip(likelihood.normal[:MOST_SCREENED], likelihood.means, sds, strict=False)
    for site, mean, sd in screened:
        probe = Probe(background.model, sites.columns[[site]], sites.settings[site])
        value, slack = mean - likelihood.bias[site], IMPOSSIBLE_SDS * sd
        low, high = _range(background, probe, searched=False)
        if not low - slack <= value <= high + slack:
            low, high = _range(background, probe, searched=True)
        if not low - slack <= value <= high + slack:
            first, last = range_text(low, high)
            raise UqpopError(
                f'The model cannot produce "{probe.labels[0]}" = {mean:.4g}: it gives {first} to '
                f"{last}, and the noise is {sd:.3g}. {widen(probe, initial)}"
            )


def _range(background: Background, probe: Probe, searched: bool) -> tuple[float, float]:
    """The range of one output over the initial samples, or as far as a search extends it."""

    def find() -> tuple[float, float]:
        outputs = probe.at(background.initial)
        if np.isnan(outputs).all():
            raise UqpopError(
                f'The model gives no finite "{probe.labels[0]}" over the initial range.'
            )
        if searched:
            return extreme(probe, background.initial, -1), extreme(probe, background.initial, 1)
        return float(np.nanmin(outputs)), float(np.nanmax(outputs))

    key = "range", searched, probe.columns.tobytes(), probe.setting.tobytes()
    return background.standard.remember(key, find)


def misfit_refusal(likelihood: Likelihood, solution: Solution) -> UqpopError | None:
    """The refusal that a posterior earns if none of its samples fits the data."""
    cloud, model = solution.cloud, solution.samples.model
    if solution.method == "reweight":
        rows = np.argmax(cloud.weights, keepdims=True)
        if _plausible(likelihood, solution, rows)[0]:
            return None
    rows = np.flatnonzero(cloud.weights)
    rows = rows[:: 1 + len(rows) // (BEST_SAMPLES * 64)]
    plausible, misfit = _plausible(likelihood, solution, rows)
    if not plausible:
        return UqpopError(
            f"The model cannot produce these data for {_names(likelihood)}: the best fit misses "
            f"them by {np.sqrt(misfit / likelihood.count):.3g} times their noise. Check the units, "
            "raise the noise, or widen the initial ranges."
        )
    at_limit = cloud.weights @ (np.abs(cloud.scores) > SCORE_LIMIT - 0.5)
    if at_limit.max() > 0.01:
        names = (*model.initial.names, *likelihood.unknowns.names)
        name = names[at_limit.argmax()] if at_limit.argmax() < len(names) else "the model's error"
        return UqpopError(
            f'These data need "{name}" at or past the very end of its initial distribution. Widen '
            "it, or check the units."
        )
    return None


def _plausible(likelihood: Likelihood, solution: Solution, rows: IntArray) -> tuple[bool, float]:
    plain = len(likelihood.sites) <= MOST_SCREENED and not likelihood.embedding
    if plain and solution.samples.remembered:
        misfits = likelihood.misfit(
            likelihood.sites.at(solution.samples)[rows], solution.extra[rows]
        )
    else:
        samples = Samples(solution.samples.model, solution.samples.scores[rows])
        misfits = likelihood.over(likelihood.misfit, samples, solution.extra[rows])
    return bool(special.chdtrc(likelihood.count, misfits.min()) >= IMPOSSIBLE), float(misfits.min())


def _names(likelihood: Likelihood) -> str:
    return quoted(dict.fromkeys(group.name for group in likelihood.readings))


def trusted_part(
    samples: Samples, cloud: Cloud, settings: FloatArray, what: str
) -> tuple[Cloud, float]:
    """The cloud without its samples where the model is unknown, and their share of it."""
    trusted = np.ones(len(samples), bool)
    for setting in np.unique(settings, axis=0) if settings.size else settings[:1]:
        trusted &= samples.model.trusted(samples.points(setting))
    if trusted.all():
        return cloud, 0.0
    share = float(cloud.weights[~trusted].sum())
    if share > MOST_UNTRUSTED:
        centre = cloud.weights[~trusted] @ samples.values[~trusted] / share
        names = samples.model.initial.names
        place = ", ".join(
            f"{name} = {value:.4g}" for name, value in zip(names, centre, strict=True)
        )
        raise UqpopError(
            f"{share:.0%} of the {what} lies where the model's runs failed or are missing, around "
            f"{place}. Make the model run there and train again, or narrow the initial range."
        )
    part = cloud.reweighted(np.where(trusted, 0.0, -np.inf))
    return replace(part, log_evidence_error=cloud.log_evidence_error), share

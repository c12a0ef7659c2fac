"""From a description of a population to a checked ratio."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.check import Check, misplaced_mass
from uqpop.population.inversion.description import DRAWS, Description
from uqpop.population.inversion.directions import independent_outputs
from uqpop.population.inversion.joint import joint_ratio
from uqpop.population.inversion.kde import kde_ratio
from uqpop.population.inversion.ratio import Updated
from uqpop.population.inversion.reach import within_range
from uqpop.population.inversion.single import single_ratio
from uqpop.population.inversion.smoothing import SLIGHT, unrounded
from uqpop.sampling.weights import quantiles, resample

# Misplacing more than this can move a mean by more than a tenth of a standard deviation.
MOST_MISPLACED = 0.1
SHOWN_DRAWS = 4096
# A column is a sum of others if it differs from one by less than this share of its noise.
SUMMED = 0.1
# A short table misplaces much by chance; it must do so by this many standard deviations more.
CHANCE_MARGIN = 4.0
# The most that an output which was not inverted may differ from what the others imply, as a gap
# between distribution functions. A spread that is 13% off makes this gap.
MOST_DISAGREEMENT = 0.03


def invert(
    description: Description, initial: Samples, estimator: str, rng: np.random.Generator
) -> tuple[Updated, Check]:
    """The updated density, with its ratio normalised, and its check."""
    inside = within_range(description := description.located(initial), initial)
    if description.is_table:
        description = replace(description, rows=description.rows[inside])
    kept = independent_outputs(description, initial)
    used, mean_ratio = _with_shared_noise(description, kept).subset(kept), None
    if estimator == "auto" and len(kept) > 1:
        updated, draws, unreachable, misplaced = joint_ratio(used, initial, rng)
    else:
        if estimator == "auto":
            updated, draws, unreachable = single_ratio(used, initial, rng)
        else:
            updated, unreachable = kde_ratio(used, initial), 1 - float(inside.mean())
            draws = used.rows[np.isfinite(used.rows).all(axis=1)]
            mean_ratio = float(np.exp(updated.weighted.log_evidence))
        count = len(draws) if estimator == "kde" and used.is_table else np.inf
        misplaced = misplaced_mass(used.probe.at(updated.samples), updated.weighted, draws, count)
    if used.is_table and updated.weighted.effective_size:
        misplaced = max(misplaced, _against_rows(used, updated, rng))
    if not updated.weighted.effective_size or (estimator == "auto" and misplaced > MOST_MISPLACED):
        raise UqpopError(
            f"No prior was found that reproduces the population's {quoted(used.probe.labels)}: the "
            f"best misplaces {misplaced:.0%} of it. Use fewer outputs, narrow the initial range, "
            "or raise samples=."
        )
    _require_agreement(description, kept, updated)
    outputs = used.probe.at(updated.samples)
    if len(kept) == 1:
        levels = (np.arange(SHOWN_DRAWS) + 0.5) / SHOWN_DRAWS
        shown = quantiles(outputs[:, 0], updated.weighted.weights, levels)[:, None]
        draws = np.sort(draws, axis=0)[(levels * len(draws)).astype(int)]
    else:
        shown = outputs[resample(updated.weighted.weights, SHOWN_DRAWS, rng)]
    check = Check(
        tuple(used.probe.labels),
        draws[:SHOWN_DRAWS],
        shown,
        used.probe.at(initial)[:SHOWN_DRAWS],
        misplaced,
        unreachable,
        updated.weighted.effective_size,
        "direct" if estimator == "auto" else estimator,
        mean_ratio,
    )
    return updated.normalised(), check


def _with_shared_noise(description: Description, kept: list[int]) -> Description:
    """With the correlations of noise that show where a column is an exact sum of the `kept` ones.

    Its noise is then the same sum of theirs, which has its stated variance only if they vary
    together.
    """
    rows, noise = description.rows, description.noise.copy()
    rows, sds = rows[np.isfinite(rows).all(axis=1)][:DRAWS], np.sqrt(np.diag(noise))
    if not (1 < len(kept) < len(sds) and sds.all() and len(rows) > len(kept) + 1):
        return description
    rows, (one, other) = (rows - rows.mean(axis=0)) / sds, np.triu_indices(len(kept), 1)
    factors = np.linalg.lstsq(rows[:, kept], rows)[0]
    factors = factors[:, (rows - rows[:, kept] @ factors).std(axis=0) < SUMMED]
    products = 2 * (factors[one] * factors[other]).round(2)
    found = np.linalg.lstsq(products.T, 1 - (factors**2).sum(axis=0))[0]
    one, other = np.array(kept)[one], np.array(kept)[other]
    noise[one, other] = noise[other, one] = found * sds[one] * sds[other]
    possible = np.linalg.eigvalsh(noise[np.ix_(kept, kept)]).min() >= 0
    return replace(description, noise=noise) if possible else description


def _against_rows(description: Description, updated: Updated, rng: np.random.Generator) -> float:
    """The mass misplaced between a noisy table's rows and the prior's outputs plus that noise."""
    rows, probe = description.rows, description.probe
    # Complete rows need not be like those with gaps, and a surrogate's error would pass for misfit.
    error = description.error_sd**2 > SLIGHT * np.nanvar(rows, axis=0)
    if not description.noise.any() or np.isnan(rows).any() or error.any():
        return 0.0
    outputs = probe.at(updated.samples)
    rows = unrounded(rows[rng.permutation(len(rows))[:DRAWS]], np.array(False), rng)
    noise = rng.multivariate_normal(0 * rows[0], description.noise, len(outputs), method="eigh")
    return misplaced_mass(outputs + noise, updated.weighted, rows, len(rows), CHANCE_MARGIN)


def _require_agreement(description: Description, kept: list[int], updated: Updated) -> None:
    """Refuse a population whose other outputs do not follow from those that were inverted."""
    for position, label in enumerate(description.probe.labels):
        if position in kept:
            continue
        seen = description.rows[:, position]
        seen = np.sort(seen[np.isfinite(seen)])
        given = description.probe.subset([position]).at(updated.samples)[:, 0]
        blur = np.sqrt(description.noise[position, position])
        blur += description.error_sd[position]
        levels = np.linspace(0.05, 0.95, 19)
        cuts = quantiles(given, updated.weighted.weights, levels)
        blur += 1e-9 * np.abs(cuts).max()
        gap = max(
            (levels - _below(seen, cuts + 2 * blur)).max(),
            (_below(seen, cuts - 2 * blur) - levels).max(),
        )
        # Kolmogorov's bound at the 0.1% level allows for the size of a table.
        if gap > MOST_DISAGREEMENT + description.is_table * 1.95 / np.sqrt(len(seen)):
            low, high = np.quantile(seen, [0.05, 0.95])
            inverted = quoted(description.probe.subset(kept).labels)
            raise UqpopError(
                f'In the model "{label}" follows from {inverted}, which puts 90% of it between '
                f"{cuts[0]:.4g} and {cuts[-1]:.4g}; the population has {low:.4g} to {high:.4g}. "
                "Check the model, or leave one of them out."
            )
        if not description.is_table:
            _require_same_dependence(description, position, updated)


def _require_same_dependence(description: Description, position: int, updated: Updated) -> None:
    """Refuse a joint distribution whose outputs vary together otherwise than the model's must."""
    group = description.subset(
        np.flatnonzero(description.groups == description.groups[position]).tolist()
    )
    if group.centres is not None or group.rows.shape[1] == 1:
        return
    outputs = group.probe.at(updated.samples)
    if (share := misplaced_mass(outputs, updated.weighted, group.rows, DRAWS)) > 2 * MOST_MISPLACED:
        raise UqpopError(
            f"In the model some of {quoted(group.probe.labels)} follow from the others, and "
            f"{share:.0%} of the population has them in combinations that it cannot produce. Check "
            "the model, or leave one of them out."
        )


def _below(ordered: FloatArray, cuts: FloatArray) -> FloatArray:
    return np.searchsorted(ordered, cuts, side="right") / len(ordered)

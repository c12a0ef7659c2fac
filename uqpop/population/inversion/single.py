"""The ratio for one output: a share for each of its atoms, and a density for the rest."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.atoms import WithAtoms, find_atoms, locate, rounding_step, split_off
from uqpop.population.inversion.continuous import continuous_ratio
from uqpop.population.inversion.description import DRAWS, Description
from uqpop.population.inversion.marginal import Curve
from uqpop.population.inversion.ratio import Ratio, Term, Updated, whitening
from uqpop.population.inversion.reach import MOST_UNREACHABLE

# Three rows can show a spread. Fewer leave their part its predicted shape, if it is this small.
ROWS_FOR_A_SPREAD, MOST_UNSHAPED = 3, 0.1
# An output with fewer samples than this between its atoms is discrete.
LEAST_BETWEEN = 500


def single_ratio(
    description: Description, initial: Samples, rng: np.random.Generator
) -> tuple[Updated, FloatArray, float]:
    """The updated density; draws of the observed one within reach; and the share out of reach."""
    probe = description.probe
    predicted = probe.at(initial)[:, 0]
    predicted = predicted[np.isfinite(predicted)]
    atoms, predicted_shares = find_atoms(predicted)
    digit = rounding_step(atoms, description.rows[:, 0])
    if digit or not len(atoms):
        updated, draws, lost = continuous_ratio(
            description, predicted, atoms[:0], initial, rng, digit
        )
        if digit:
            levels = np.unique(predicted)
            draws = levels[locate(levels, draws)[0]]
        return updated, draws, lost

    shares, rest = split_off(description, atoms, predicted_shares)
    between, remainder = predicted[~locate(atoms, predicted)[1]], 1 - shares.sum()
    _require_a_shape(description, len(rest.rows), len(between), atoms)
    ratio = Ratio(probe, *whitening(predicted[:, None]))
    curve, draws, unreachable = None, between[:0], 0.0
    if remainder > 1e-9 and len(between):
        # The rest is fitted as if it were everyone, and then scaled to its share.
        curve, draws = Curve(np.zeros(1), np.log([len(initial) / len(between)])), between
        if len(rest.rows) >= ROWS_FOR_A_SPREAD and len(between) >= LEAST_BETWEEN:
            updated, draws, unreachable = continuous_ratio(rest, between, atoms, initial, rng)
            ratio, curve = updated.ratio, _as_curve(updated.normalised().ratio)
        curve = replace(curve, values=curve.values + np.log(remainder))
        count = round(remainder * DRAWS)
        draws = np.quantile(draws, (np.arange(count) + 0.5) / max(count, 1))
    with np.errstate(divide="ignore"):
        log_atoms = np.log(shares / predicted_shares * len(initial) / len(predicted))
    ratio = replace(ratio, terms=(Term(WithAtoms(atoms, log_atoms, curve)),))
    updated = Updated.by_weighting(ratio, initial)
    if updated.is_thin(initial):
        updated = Updated.by_sampling(ratio, initial, rng)
    draws = np.r_[np.repeat(atoms, np.round(shares * DRAWS).astype(int)), draws]
    return updated, draws[:, None], remainder * unreachable


def _require_a_shape(description: Description, rows: int, samples: int, atoms: FloatArray) -> None:
    """Refuse if the `rows` off the atoms matter, and they or the `samples` there are too few."""
    label, share = description.probe.labels[0], rows / len(description.rows)
    if samples < LEAST_BETWEEN and share > MOST_UNREACHABLE:
        raise UqpopError(
            f'The model gives only {len(atoms)} separate values of "{label}", and {share:.0%} of '
            "the population has others. Describe it by those values."
        )
    if rows < ROWS_FOR_A_SPREAD and share > MOST_UNSHAPED:
        raise UqpopError(
            f'Only {rows} of the population\'s "{label}" differ from a value that the model often '
            "gives, too few to show their spread. Add individuals."
        )


def _as_curve(ratio: Ratio) -> Curve:
    factor = ratio.terms[0].factor
    curve = factor.rest if isinstance(factor, WithAtoms) else factor
    assert isinstance(curve, Curve)
    return replace(curve, values=curve.values + ratio.offset)

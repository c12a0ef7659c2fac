"""The observed density: the distribution of the true outputs of one more individual."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.errors import UqpopError
from uqpop.population.inversion.atoms import find_atoms, locate, rounding_step
from uqpop.population.inversion.description import DRAWS, Description
from uqpop.population.inversion.flattening import Flattening
from uqpop.population.inversion.marginal import Marginal, stratified_scores
from uqpop.population.inversion.matching import counted, match
from uqpop.population.inversion.predictive import predictive
from uqpop.population.inversion.ratio import Term
from uqpop.population.inversion.smoothing import (
    SLIGHT,
    Smooth,
    SpillError,
    require_enough,
    smooth,
    unrounded,
)
from uqpop.sampling.mixture import Mixture

# From this many exact rows on, the prior is held to the rows themselves, not only to a smooth fit.
MANY_ROWS = 200
# Up to this share of rows is left out for having empty cells, so that the rest count as exact.
FEW_GAPS = 0.01
# Quasi-random draws count a distribution about as well as this many times more random ones.
QUASI_RANDOM_GAIN = 4


@dataclass(frozen=True)
class Observed:
    """An observed density, as terms of a ratio and as draws of shape (draws, outputs)."""

    terms: tuple[Term, ...]
    draws: FloatArray
    count: float  # the number of independent individuals that the draws are worth
    marginal: Marginal | None  # its table, if there is one output


def observe(
    description: Description,
    flattening: Flattening | None,
    rng: np.random.Generator,
    predicted: FloatArray | None = None,
) -> Observed:
    """The observed density that a description implies.

    Stated marginals need no `flattening`. Ties at atoms of the `predicted` outputs are kept.
    """
    rows, width = description.rows, description.rows.shape[1]
    error = description.probe.model.error_covariance(description.probe.columns)
    scales = description.error_sd / np.sqrt(np.diag(error)).clip(1e-300)
    error = error * np.outer(scales, scales)
    blurred = bool((np.diag(error) > SLIGHT * np.nanvar(rows, axis=0)).any())
    if not (description.is_table or blurred) and (description.marginals or width > 1):
        terms = _stated_terms(description, flattening)
        single = description.marginals[0] if width == 1 else None
        return Observed(terms, rows, QUASI_RANDOM_GAIN * DRAWS, single)

    complete = np.all(np.isfinite(rows), axis=1)
    if gaps := complete.mean() < 1 - FEW_GAPS:
        complete[:] = True
    rows = rows[complete]
    at_atoms = _at_atoms(rows, predicted)
    if description.is_table:
        require_enough(description)
        rows = unrounded(rows, at_atoms, rng)
    fitted = rows[rng.choice(len(rows), DRAWS, replace=False)] if len(rows) > DRAWS else rows
    fit = smooth(fitted, description.noise, None if blurred else flattening)
    many = MANY_ROWS // 2 if at_atoms.any() else MANY_ROWS
    by_rows = fit.exact and not (blurred or gaps) and len(rows) >= many
    if description.is_table and at_atoms.any() and not by_rows:
        label = description.probe.labels[at_atoms.sum(axis=0).argmax()]
        raise UqpopError(
            f'The model gives some values of "{label}" with positive probability, and so do rows '
            f"of the population. Beside other outputs that takes {many} exact, complete rows. Use "
            f'"{label}" alone, or leave it out.'
        )
    if gaps and fit.flattening:
        raise SpillError(description)
    mixture = _next_individual(fit, fitted, description, rng)
    if blurred:
        mixture = mixture.blurred(error)
    if width == 1:
        marginal = _tabulated(mixture, fit.flattening, rows[:, 0] if by_rows else None)
        draws = marginal.from_scores(stratified_scores(DRAWS))[:, None]
        return Observed((Term(marginal.density()),), draws, np.inf, marginal)
    terms = _mixture_terms(mixture, fit.flattening, tuple(range(width)))
    if by_rows:
        return Observed(terms, rng.permutation(fitted), len(fitted), None)
    draws = mixture.draw(DRAWS, rng)
    draws = fit.flattening.backward(draws) if fit.flattening else draws
    return Observed(terms, draws, QUASI_RANDOM_GAIN * DRAWS, None)


def _at_atoms(rows: FloatArray, predicted: FloatArray | None) -> BoolArray:
    found = np.zeros(rows.shape, bool)
    for position, values in enumerate(() if predicted is None else predicted.T):
        atoms = find_atoms(values)[0]
        if len(atoms) and not rounding_step(atoms, rows[:, position]):
            found[:, position] = locate(atoms, rows[:, position])[1]
    return found


def _next_individual(
    fit: Smooth, rows: FloatArray, description: Description, rng: np.random.Generator
) -> Mixture:
    """The mixture less a table's noise, and wider for each column's lack of rows."""
    if not description.is_table:
        return fit.mixture
    counts, width = np.isfinite(rows).sum(axis=0), rows.shape[1]
    mixture = predictive(fit.mixture, counts.max(), description.noise * (not fit.flattening), rng)
    if counts.min() == counts.max():
        return mixture
    # A sparser column is less sure in what the others do not explain: Student's variance says how.
    growth = (counts + width) / np.maximum(counts - width - 2, 1)
    variances = np.diagonal(fit.mixture.covariances, axis1=1, axis2=2)
    scales = np.sqrt(variances[:, :, None] * variances[:, None, :])
    unexplained = variances / np.diagonal(np.linalg.inv(fit.mixture.covariances / scales), 0, 1, 2)
    return mixture.blurred(np.diag((growth - growth.min()) * (fit.mixture.weights @ unexplained)))


def _stated_terms(description: Description, flattening: Flattening | None) -> tuple[Term, ...]:
    terms: tuple[Term, ...] = ()
    for group in np.unique(description.groups):
        columns = tuple(np.flatnonzero(description.groups == group).tolist())
        if columns[0] in description.marginals:
            terms += tuple(
                Term(description.marginals[i].density(), "outputs", (i,)) for i in columns
            )
        else:
            part = description.subset(list(columns))
            whole = len(columns) == len(description.groups)
            fit = smooth(part.rows, part.noise, flattening if whole else None)
            terms += _mixture_terms(fit.mixture, fit.flattening, columns)
    return terms


def _mixture_terms(
    mixture: Mixture, flattening: Flattening | None, columns: tuple[int, ...]
) -> tuple[Term, ...]:
    if flattening:
        return Term(mixture, "flat", columns), Term(None, "log_slope")
    return (Term(mixture, "outputs", columns),)


def _tabulated(
    mixture: Mixture, flattening: Flattening | None, rows: FloatArray | None
) -> Marginal:
    """The table of a mixture of one output, corrected where `rows` show it to be wrong."""
    marginal = Marginal.of_mixture(mixture)
    if flattening:
        marginal = Marginal.through(
            flattening.backward(marginal.values[:, None])[:, 0], marginal.scores
        )
    if rows is None:
        return marginal
    values = marginal.from_scores(stratified_scores(4 * DRAWS))
    cumulative = counted(values, np.sort(rows))
    factor = match(values, np.zeros(len(values)), cumulative, len(rows), QUASI_RANDOM_GAIN)
    middles = (marginal.values[1:] + marginal.values[:-1]) / 2
    masses = np.diff(special.ndtr(marginal.scores)) * np.exp(factor.log_density(middles[:, None]))
    return Marginal.of_masses(marginal.values, masses)

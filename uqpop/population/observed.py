"""The observed density: the distribution of the true outputs of one more individual."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.population.atoms import find_atoms, locate
from uqpop.population.description import DRAWS, Description
from uqpop.population.flattening import Flattening
from uqpop.population.marginal import Marginal, stratified_scores
from uqpop.population.matching import counted, match
from uqpop.population.predictive import predictive
from uqpop.population.ratio import FLAT_LIMIT, Term
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture, relative_axes

MOST_COMPONENTS = 8
ROWS_PER_COMPONENT = 15
# From this many exact rows on, the prior is held to the rows themselves, not only to a smooth fit.
MANY_ROWS = 200
# Noise below this share of the variance changes a standard deviation by under 1%.
SLIGHT = 0.02
# Outputs are taken in their own units unless the flattened ones fit better by this many nats.
FLAT_MARGIN = 1.0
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
    blurred = bool((np.diag(error) > SLIGHT * np.nanvar(rows, axis=0)).any())
    if not (description.is_table or blurred) and (description.marginals or width > 1):
        terms = _stated_terms(description, flattening)
        single = description.marginals[0] if width == 1 else None
        return Observed(terms, rows, QUASI_RANDOM_GAIN * DRAWS, single)

    if description.is_table:
        _require_enough(description)
        rows = _unrounded(rows, predicted, rng)
    fitted = rows[rng.choice(len(rows), DRAWS, replace=False)] if len(rows) > DRAWS else rows
    exact = not blurred and _is_exact(fitted, description.noise)
    mixture, chart = _fit(fitted, description.noise, flattening if exact else None)
    if description.is_table:
        count = int(np.isfinite(fitted).sum(axis=0).min())
        mixture = predictive(mixture, count, description.noise * (chart is None), rng)
    if blurred:
        mixture = mixture.blurred(error)
    by_rows = exact and len(rows) >= MANY_ROWS
    if width == 1:
        marginal = _tabulated(mixture, chart, rows[:, 0] if by_rows else None)
        draws = marginal.from_scores(stratified_scores(DRAWS))[:, None]
        return Observed((Term(marginal.density()),), draws, np.inf, marginal)
    terms = _mixture_terms(mixture, chart, tuple(range(width)))
    if by_rows:
        return Observed(terms, rng.permutation(fitted), len(fitted), None)
    draws = mixture.draw(DRAWS, rng)
    return Observed(
        terms, chart.backward(draws) if chart else draws, QUASI_RANDOM_GAIN * DRAWS, None
    )


def _stated_terms(description: Description, flattening: Flattening | None) -> tuple[Term, ...]:
    terms: tuple[Term, ...] = ()
    for group in np.unique(description.groups):
        columns = tuple(np.flatnonzero(description.groups == group).tolist())
        if columns[0] in description.marginals:
            terms += (Term(description.marginals[columns[0]].density(), "outputs", columns),)
        else:
            whole = len(columns) == len(description.groups)
            fit = _fit(description.rows[:, columns], None, flattening if whole else None)
            terms += _mixture_terms(*fit, columns)
    return terms


def _mixture_terms(
    mixture: Mixture, chart: Flattening | None, columns: tuple[int, ...]
) -> tuple[Term, ...]:
    if chart:
        return Term(mixture, "flat", columns), Term(None, "log_slope")
    return (Term(mixture, "outputs", columns),)


def _fit(
    rows: FloatArray, noise: FloatArray | None, flattening: Flattening | None
) -> tuple[Mixture, Flattening | None]:
    """A mixture for the rows, and the flattening if it was better fitted in those coordinates."""
    most = min(MOST_COMPONENTS, max(1, len(rows) // (ROWS_PER_COMPONENT * rows.shape[1])))
    iterations = int(np.clip(2e5 / len(rows), 20, 200))
    floor = None
    if noise is not None and noise.any():
        # Rows can scatter less than their noise by chance, and that shows a small true spread.
        floor = noise / (1 + 4 * np.sqrt(2 / len(rows)))
    raw = fit_mixture(rows, most, iterations=iterations, floor=floor)
    if flattening is None:
        return raw, None
    _, flat, log_slope = flattening.forward(rows)
    if (np.abs(flat) > FLAT_LIMIT).mean() > 0.001:
        return raw, None
    other = fit_mixture(flat, most, iterations=iterations)
    gain = (other.log_density(flat) + log_slope - raw.log_density(rows)).sum()
    extra = (len(other.weights) - len(raw.weights)) * (rows.shape[1] + 1) * (rows.shape[1] + 2) / 4
    return (other, flattening) if gain > FLAT_MARGIN + extra * np.log(len(rows)) else (raw, None)


def _tabulated(mixture: Mixture, chart: Flattening | None, rows: FloatArray | None) -> Marginal:
    """The table of a mixture of one output, corrected where `rows` show it to be wrong."""
    marginal = Marginal.of_mixture(mixture)
    if chart:
        marginal = Marginal.through(chart.backward(marginal.values[:, None])[:, 0], marginal.scores)
    if rows is None:
        return marginal
    values = marginal.from_scores(stratified_scores(4 * DRAWS))
    cumulative = counted(values, np.sort(rows))
    factor = match(values, np.zeros(len(values)), cumulative, len(rows), QUASI_RANDOM_GAIN)
    middles = (marginal.values[1:] + marginal.values[:-1]) / 2
    masses = np.diff(special.ndtr(marginal.scores)) * np.exp(factor.log_density(middles[:, None]))
    return Marginal.of_masses(marginal.values, masses)


def _is_exact(rows: FloatArray, noise: FloatArray) -> bool:
    """Whether the rows are complete and their noise is slight in every direction."""
    if not np.isfinite(rows).all():
        return False
    if not noise.any():
        return True
    total = fit_mixture(rows, 1, floor=noise).covariances[0]
    return bool(relative_axes(total, noise)[1].max() < SLIGHT)


def _unrounded(
    rows: FloatArray, predicted: FloatArray | None, rng: np.random.Generator
) -> FloatArray:
    """Rows spread over their last digit, where rounding has tied many of a long table's values."""
    if len(rows) < ROWS_PER_COMPONENT * 2:
        return rows
    rows = rows.copy()
    for position, column in enumerate(rows.T):
        loose = np.isfinite(column)
        if predicted is not None and len(atoms := find_atoms(predicted[:, position])[0]):
            loose &= ~locate(atoms, column)[1]
        distinct = np.unique(column[loose])
        if 1 < len(distinct) < 0.9 * loose.sum():
            column[loose] += np.diff(distinct).min() * rng.uniform(-0.5, 0.5, loose.sum())
    return rows


def _require_enough(description: Description) -> None:
    """Refuse a table that cannot show the population's spread."""
    rows, labels = description.rows, description.probe.labels
    seen = np.isfinite(rows).astype(float)
    together, least = seen.T @ seen, rows.shape[1] + 2
    if together.min() < least:
        pair = dict.fromkeys(labels[i] for i in np.unravel_index(together.argmin(), together.shape))
        raise UqpopError(
            f"Only {together.min():.0f} rows of the population have {quoted(pair)}; with "
            f"{len(labels)} outputs it takes {least}. Add individuals or leave a column out."
        )
    for label, column, noise in zip(labels, rows.T, np.diag(description.noise), strict=True):
        values = column[np.isfinite(column)]
        if not noise and np.ptp(values) == 0:
            raise UqpopError(
                f'Every row of the population has the same "{label}", {values[0]:g}. State the '
                "noise or the rounding of that column with noise=."
            )
        scatter = len(values) * values.var()
        if noise and np.ptp(values) and special.chdtr(len(values) - 1, scatter / noise) < 1e-6:
            raise UqpopError(
                f'The population\'s "{label}" has a standard deviation of {values.std():.3g}, well '
                f"below its stated noise of {np.sqrt(noise):.3g}. Check the noise and its units."
            )

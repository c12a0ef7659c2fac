"""How far a surrogate's error may have moved a whole population, which no table can show."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import sobol_normal, square_root
from uqpop.likelihood.model_error import CORRELATION_LENGTH, NEGLIGIBLE, correlation_root
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.fitting.fit import Fit

DRAWS = 32


def with_surrogate_doubt(law: PopulationLaw, fit: Fit, rng: np.random.Generator) -> PopulationLaw:
    """The law, with the moves of its mean that draws of one error for everyone would bring."""
    table, mixed, (index, own) = fit.table, fit.mixed, fit.table.rows
    if not (table.error_sd**2 * fit.flat(mixed.weights)).sum() > NEGLIGIBLE**2:
        return law
    columns, places = np.unique(table.measurements.column, return_inverse=True)
    root, moves = correlation_root(table.model, columns), []
    scores = table.model.conditions.to_scores(table.settings)
    for normals in sobol_normal(DRAWS, scores.shape[1] + root.shape[1], rng):
        # Waves of normal frequency have the correlation that the error has over the conditions.
        frequencies, amounts = np.split(normals, [scores.shape[1]])
        waves = np.exp(1j * (scores @ frequencies) / CORRELATION_LENGTH)
        for wave in waves.real, waves.imag:
            errors = (table.error_sd * (root @ amounts)[places] * wave)[index] * own
            moves.append(mixed.moved_by(errors)[:, : fit.size].mean(axis=0))
    doubt, draws = np.transpose(moves) @ moves / DRAWS, law.mean_draws.copy()
    factor = square_root(doubt)
    draws[..., 0] += rng.standard_normal((len(draws), factor.shape[1])) @ factor.T
    mixture = replace(law.mixture, covariances=law.mixture.covariances + doubt)
    return replace(law, mixture=mixture, mean_draws=draws)

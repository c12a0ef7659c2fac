"""The link of each output, estimated beside a mixed model."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray
from uqpop.population.fitting.fixed_effects import FixedEffects
from uqpop.population.fitting.mixed import Mixed
from uqpop.population.reading.table import Table

# The knees lie at these quantiles of the readings, and are this share of their distance wide.
KNEES, WIDTH = (0.01, 0.99), 1 / 8
# The prior sd of the share of a slope that is lost, and its most: an output must go on moving.
LIKELY, MOST_LOST = 0.5, 0.9


def level_link(table: Table) -> FloatArray:
    """A link for each output that changes nothing yet, shape (outputs, 3, 2)."""
    link = np.tile([[0.0, 0.0], [1.0, -1.0], [0.0, 0.0]], (len(table.model.layout.shapes), 1, 1))
    for output in np.unique(table.output):
        link[output, 0] = np.quantile(table.measurements.values[table.output == output], KNEES)
        link[output, 1] *= WIDTH * np.ptp(link[output, 0]) or 1.0
    return link


def likeliest_losses(
    mixed: Mixed, columns: FloatArray, lost: FloatArray
) -> tuple[FloatArray, float]:
    """The shares that are lost, and the log likelihood that they gain if `lost` was nothing.

    `columns` has each share's effect on each reading, shape (individuals, readings, shares).
    """
    linear, effects, count = mixed.linear, mixed.effects, len(lost)
    linear = replace(
        linear, values=linear.values + columns @ lost, design=np.dstack([linear.design, columns])
    )
    effects = FixedEffects(
        np.pad(effects.offset, (0, count)),
        linalg.block_diag(effects.directions, np.eye(count)),
        np.pad(effects.features, ((0, 0), (0, count)), constant_values=1),
        np.pad(effects.variances, (0, count), constant_values=LIKELY**2),
    )
    kernels = np.pad(mixed.variances.kernels, ((0, 0), (0, count), (0, count)))
    wider = Mixed(linear, effects, replace(mixed.variances, kernels=kernels), mixed.theta)
    kept = np.r_[np.ones(len(mixed.effects.variances)), wider.estimates[0][-count:] > 0]
    wider = replace(wider, effects=replace(effects, variances=effects.variances * kept))
    return wider.estimates[0][-count:].clip(
        0, MOST_LOST
    ), wider.log_likelihood - mixed.log_likelihood

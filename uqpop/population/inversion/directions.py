"""Which of a population's outputs tell something that the others do not."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.description import Description
from uqpop.population.inversion.probe import Probe
from uqpop.sampling.newton import jacobian

POINTS = 64
# Finite differences cannot show a direction thinner than this share of an output's own change.
RESOLUTION = 1e-4
# A surrogate's error can mimic a direction up to this many times its size.
ERROR_MARGIN = 5.0
# Past this, the predicted density cannot be estimated well enough from any practical sample.
MOST_DIRECTIONS = 8


def independent_outputs(description: Description, initial: Samples) -> list[int]:
    """The outputs to invert. Each can vary, visibly, while the earlier ones stay fixed."""
    probe, model = description.probe, description.probe.model
    outputs = probe.at(initial)
    defined = np.flatnonzero(np.isfinite(outputs).all(axis=1))
    if len(defined) < POINTS:
        raise UqpopError(
            f"The model gives a finite {quoted(probe.labels)} at only {len(defined)} of "
            f"{len(outputs):,} points. Narrow the initial range to where it is defined."
        )
    varying = np.array([np.ptp(column[defined]) > 0 for column in outputs.T])
    if not varying.any():
        raise UqpopError(
            f"The model's {quoted(probe.labels)} does not depend on the parameters, so a "
            "population of it tells nothing about them. Use another output."
        )
    if len(varying) == 1:
        return [0]
    slopes = slopes_at(probe, initial.scores[defined[:POINTS]])
    floor = np.maximum(ERROR_MARGIN * description.error_sd, RESOLUTION * _size(slopes))
    floor = np.maximum(floor, np.sqrt(np.diag(description.noise)) / 3) + np.finfo(float).tiny
    kept: list[int] = []
    while len(kept) < len(model.initial):
        clarity = np.round(_size(slopes) / floor, 3)
        best = int(np.where(varying, clarity, -1).argmax())
        if kept and clarity[best] <= 1:
            break
        kept.append(best)
        slopes = without(slopes, best)
    if len(kept) > MOST_DIRECTIONS:
        raise UqpopError(
            f"The population has {len(kept)} independent outputs; the limit is {MOST_DIRECTIONS}. "
            "Keep those that matter most."
        )
    return sorted(kept)


def slopes_at(probe: Probe, scores: FloatArray) -> FloatArray:
    """Derivatives, shape (points, outputs, parameters); an integer's is taken over whole steps."""
    outputs = probe(scores)
    slopes = jacobian(probe, scores, outputs)
    for column in np.flatnonzero(probe.model.initial.discrete):
        moved = scores.copy()
        moved[:, column] = np.roll(scores[:, column], 1)
        slopes[:, :, column] = np.nan_to_num(probe(moved) - outputs)
    return slopes


def without(slopes: FloatArray, output: int) -> FloatArray:
    """What is left of the slopes while this output stays fixed."""
    length = np.linalg.norm(slopes[:, output], axis=1, keepdims=True)
    unit = slopes[:, output] / np.where(length > 0, length, 1)
    return slopes - (slopes @ unit[:, :, None]) * unit[:, None, :]


def _size(slopes: FloatArray) -> FloatArray:
    """Each output's typical change. A high quantile sees one that is flat in most places."""
    return np.quantile(np.linalg.norm(slopes, axis=2), 0.85, axis=0)

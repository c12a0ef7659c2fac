"""Normal readings that act as the real ones do near a peak, from which a sampled error is drawn."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, finite, product
from uqpop.distributions import Initial
from uqpop.likelihood.likelihood import Likelihood, values_of
from uqpop.likelihood.normal import NormalReadings

# In the scores of the noise's unknowns.
STEP = 1e-3


@dataclass(frozen=True)
class Working:
    """Their means follow the noise's unknowns in a straight line, and so does the log of a factor.

    That multiplies all their widths. Arrays have an axis over individuals in front.
    """

    readings: NormalReadings
    mix: FloatArray | None  # (sites, readings): what makes those of correlated noise independent
    unknowns: Initial
    centres: FloatArray  # (1, unknowns), as `_places` gives them
    shifts: FloatArray  # (unknowns, readings)
    growths: FloatArray  # (unknowns, 1)

    @classmethod
    def of(cls, likelihood: Likelihood, truth: FloatArray, extra: FloatArray) -> "Working":
        """Near one sample of each individual."""
        (readings, mix), unknowns = _as_normal(likelihood, truth, extra), likelihood.unknowns
        centres, read = _places(unknowns, extra), np.isfinite(readings.widths)
        shifts = np.zeros((len(truth), len(unknowns), read.shape[1]))
        growths = np.zeros((len(truth), len(unknowns), 1))
        for place, step in enumerate(STEP * np.eye(len(unknowns), extra.shape[2])):
            moved = _as_normal(likelihood, truth, extra + step)[0]
            with np.errstate(all="ignore"):
                length = (_places(unknowns, extra + step) - centres)[..., place]
                shifts[:, place] = (moved.means - readings.means) / length
                logs = np.log(moved.widths / readings.widths)
                growths[:, place] = logs.mean(axis=1, keepdims=True, where=read) / length
        sound = (np.where(np.isfinite(own), own, 0.0) for own in (shifts, growths))
        return cls(readings, mix, unknowns, centres, *sound)

    def __getitem__(self, individuals: Any) -> "Working":
        each = {name: own for name, own in vars(self).items() if name != "unknowns"}
        return replace(self, **{k: v[individuals] for k, v in each.items() if v is not None})

    def drawn(self, outputs: FloatArray, extra: FloatArray, spare: Any) -> tuple[FloatArray, Any]:
        """The amounts at these `spare` scores, or else their mean; and the log of their volume."""
        readings, squares = self.readings, 1.0
        outputs = outputs if self.mix is None else product(outputs, self.mix)
        if len(self.unknowns):
            moves = _places(self.unknowns, extra) - self.centres
            outputs = outputs - product(moves, self.shifts)
            squares = np.exp((2 * moves @ self.growths).clip(-200, 200))
        amounts = readings.amounts(readings.scaled(outputs), squares)
        amounts += 0 if spare is None else readings.scatter(spare, squares)
        return amounts, np.log(readings.kept(squares)).sum(axis=2) / 2


def _as_normal(
    likelihood: Likelihood, truth: FloatArray, extra: FloatArray
) -> tuple[NormalReadings, FloatArray | None]:
    if likelihood.independent:
        return likelihood.as_normal(truth, extra), None
    # Correlated noise is normal, so its residuals are linear in the truth.
    count, steps = truth.shape[2], np.nan_to_num(likelihood.resolution, posinf=1.0)[:, None]
    extra = extra.repeat(count + 1, axis=1) * (np.arange(extra.shape[2]) < len(likelihood.unknowns))
    found = finite(likelihood.residuals(truth + steps * np.eye(count + 1, count, -1), extra))
    slopes = (found[:, :1] - found[:, 1:]) / steps.mT
    width = 1 / np.linalg.norm(slopes, axis=(1, 2), keepdims=True)
    means, mix = ((found[:, :1] + truth @ slopes) * width)[:, 0], slopes * width
    return NormalReadings.of(means, 0 * means + width[:, 0], mix.mT @ likelihood.loadings), mix


def _places(unknowns: Initial, extra: FloatArray) -> FloatArray:
    """The unknowns' values, or the logs of those that are positive."""
    values = values_of(unknowns, extra)
    return np.where(unknowns.low >= 0, np.log(values.clip(1e-300)), values)

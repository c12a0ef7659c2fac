"""Probes for priors that are built from fits, and so have no one set of outputs."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.population.samples import Probe, Samples
from uqpop.storable import storable


@storable
@dataclass(frozen=True)
class SiteProbe(Probe):
    """Output columns that each have their own conditions. `setting` is one of those."""

    settings: FloatArray  # (columns, conditions)

    @property
    def labels(self) -> list[str]:
        names = self.model.conditions.names
        places = (", ".join(map("{} = {:.4g}".format, names, row)) for row in self.settings)
        return [f"{label} at {place}" for label, place in zip(super().labels, places, strict=True)]

    def at(self, samples: Samples) -> FloatArray:
        sites = zip(self.columns[:, None], self.settings, strict=True)
        return np.hstack([samples.outputs(column, setting) for column, setting in sites])

    def subset(self, positions: IntArray | list[int]) -> "SiteProbe":
        settings = self.settings[positions]
        return SiteProbe(self.model, self.columns[positions], settings[0], settings)


@storable
@dataclass(frozen=True)
class ScoreProbe(Probe):
    """The scores themselves, for a ratio that needs no run of the model."""

    def at(self, samples: Samples) -> FloatArray:
        return samples.scores

"""The few outputs through which a population is described."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites
from uqpop.models import Model


@dataclass(frozen=True)
class Probe:
    """Some of a model's output columns at one setting of its conditions."""

    model: Model
    columns: IntArray
    setting: FloatArray

    @property
    def labels(self) -> list[str]:
        """The columns' names."""
        names = list(self.model.layout.columns)
        return [names[column] for column in self.columns]

    @property
    def sites(self) -> Sites:
        """Where the model is read."""
        return Sites.grid(self.columns, self.setting[None])

    def at(self, samples: Samples) -> FloatArray:
        """The outputs at these samples, shape (samples, columns)."""
        return samples.outputs(self.columns, self.setting)

    def __call__(self, scores: FloatArray) -> FloatArray:
        return self.at(Samples(self.model, scores))

    def subset(self, positions: IntArray | list[int]) -> "Probe":
        """The probe of some of these columns."""
        return Probe(self.model, self.columns[positions], self.setting)


@dataclass(frozen=True)
class SiteProbe(Probe):
    """Output columns that each have their own conditions. `setting` is one of those."""

    settings: FloatArray  # (columns, conditions)

    @property
    def labels(self) -> list[str]:
        names = self.model.conditions.names
        places = (", ".join(map("{} = {:.4g}".format, names, row)) for row in self.settings)
        return [f"{label} at {place}" for label, place in zip(super().labels, places, strict=True)]

    @property
    def sites(self) -> Sites:
        return Sites.of(self.columns, self.settings)

    def at(self, samples: Samples) -> FloatArray:
        sites = zip(self.columns[:, None], self.settings, strict=True)
        return np.hstack([samples.outputs(column, setting) for column, setting in sites])

    def subset(self, positions: IntArray | list[int]) -> "SiteProbe":
        settings = self.settings[positions]
        return SiteProbe(self.model, self.columns[positions], settings[0], settings)

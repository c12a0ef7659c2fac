"""Individuals who were read at the same sites, with normal noise of known size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.inference.fleet.interpolation import Solved, interpolate
from uqpop.inference.fleet.pool import Gauges
from uqpop.inference.likelihood import NEGLIGIBLE, Likelihood
from uqpop.inference.model_error import ModelError
from uqpop.inference.noise import Normal
from uqpop.inference.readings import Readings, Sites


@dataclass(frozen=True)
class Group:
    """Readings and their noise, each of shape (rows, sites), in rising order of the first site."""

    sites: Sites
    values: FloatArray
    sds: FloatArray
    error: ModelError

    @classmethod
    def of(cls, sites: Sites, values: FloatArray, sds: FloatArray, error: ModelError) -> "Group":
        """The group, with only as much of a learned error as its rows' noise does not explain."""
        sites = error.corrected(sites)
        if not error.learned:
            return cls(sites, values, sds, error)
        if (sds == sds[:1]).all():
            return cls(sites, values, sds, error.beside_variances(sites.columns, sds[0] ** 2))
        # The part that noise can explain is independent, so it acts as a floor on each row's noise.
        whole, rest = (
            error.beside_variances(sites.columns, np.full(len(sites), variance))
            for variance in (0, np.inf)
        )
        floor = np.sqrt((whole.sd(sites) ** 2 - rest.sd(sites) ** 2).clip(0))
        return cls(sites, values, np.maximum(sds, floor), rest)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: IntArray | BoolArray) -> "Group":
        return replace(self, values=self.values[rows], sds=self.sds[rows])

    @cached_property
    def common(self) -> bool:
        """Whether every row has the same noise."""
        return bool((self.sds == self.sds[:1]).all())

    @property
    def is_line(self) -> bool:
        """Whether the rows differ in one reading alone."""
        return len(self.sites) == 1 and len(self) > 0 and self.common

    @cached_property
    def centred(self) -> FloatArray:
        """The readings less the mean of the model's error."""
        return self.values - self.error.mean(self.sites)

    @cached_property
    def shared(self) -> FloatArray | None:
        """The covariance of the model's error, unless that is negligible for every row."""
        counts = (self.error.sd(self.sites) > NEGLIGIBLE * self.sds).any()
        return self.error.covariance(self.sites) if counts else None

    @cached_property
    def widths(self) -> FloatArray:
        """The standard deviation of each reading about the model's output."""
        return self.sds if self.shared is None else np.hypot(self.sds, self.error.sd(self.sites))

    def gauges(self, rows: IntArray) -> Gauges:
        """These rows' likelihoods."""
        if self.shared is None or len(self.sites) == 1:
            return Gauges(self.centred[rows], 1 / self.widths[rows])
        widths = self.widths[rows]
        correlations = self.shared / widths[:, None, :] / widths[:, :, None]
        correlations[:, *np.diag_indices(len(self.sites))] = 1 + 1e-12
        inverses = np.linalg.inv(np.linalg.cholesky(correlations))
        return Gauges(self.centred[rows], np.tril(inverses) / widths[:, None, :])

    def likelihood(self, values: FloatArray, sds: FloatArray) -> Likelihood:
        """The likelihood of one individual with these readings and this noise."""
        return Likelihood([Readings("", self.sites, values, Normal(sds))], self.error)

    def solve(
        self, solve: Callable[[IntArray], Solved], scales: Callable[[FloatArray], FloatArray]
    ) -> Solved:
        """`solve(all rows)`, by checked interpolation if the group is a line."""
        reach = float(self.widths[0, 0]) if self.is_line else None
        return interpolate(self.values[:, 0], reach, solve, scales)


def spread_out(points: FloatArray, count: int) -> IntArray:
    """The most central point, and then each time the one furthest from those before."""
    chosen, gaps = [np.abs(points - points.mean(axis=0)).sum(axis=1).argmin()], np.inf
    while len(chosen) < min(count, len(points)):
        gaps = np.minimum(gaps, np.abs(points - points[chosen[-1]]).sum(axis=1))
        chosen.append(np.argmax(gaps))
    return np.array(chosen)

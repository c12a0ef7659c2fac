"""The likelihood of an individual's readings, with the model's error carried in it."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.inference.model_error import ModelError, square_root
from uqpop.inference.noise import Normal
from uqpop.inference.readings import Readings, Sites
from uqpop.models import Initial
from uqpop.models.laws import Law
from uqpop.population.samples import Samples
from uqpop.sampling.mixture import LOG_ROOT_2PI

MOST_SITES = 5000
# An error below this share of the noise widens an interval by less than 0.05%.
NEGLIGIBLE = 0.03
# Samples are taken in batches that keep an array of readings to this many numbers.
BATCH = 2**22


class Likelihood:
    """The density of some readings, as a function of the outputs at their sites.

    Readings with known normal noise reduce to one mean per site, and if all are such, the model's
    error is integrated out exactly. Otherwise the error is sampled. Its scores follow those of the
    noise's own parameters in `extra`, of shape (samples, `extra_count`). `outputs` has shape
    (samples, sites).
    """

    def __init__(self, readings: Sequence[Readings], error: ModelError) -> None:
        self.readings, self.error = tuple(readings), error
        self.sites, places = Sites.distinct([group.sites for group in readings])
        if len(self.sites) > MOST_SITES:
            raise UqpopError(
                f"The data cover {len(self.sites):,} different outputs; the limit is "
                f"{MOST_SITES:,}. Thin or average them."
            )
        pairs = list(zip(readings, places, strict=True))
        self.others = [pair for pair in pairs if not isinstance(pair[0].noise, Normal)]
        self.unknowns = _unknowns(readings, error.model.inputs.names)
        self.count = sum(len(group.values) for group in readings)
        self.bias = error.mean(self.sites)
        self._merge([pair for pair in pairs if isinstance(pair[0].noise, Normal)])

        self.covariance: FloatArray | None = None  # of the means, if the error adds to their noise
        self.loadings = np.zeros((len(self.sites), 0))  # from the error's scores to its values
        if (error.sd(self.sites) > NEGLIGIBLE * self._precision_of_sites()).any():
            if self.others:
                self.loadings = square_root(error.covariance(self.sites))
            else:
                self.covariance = error.covariance(self.sites) + np.diag(self.sds**2)
                self._factor = np.linalg.cholesky(self.covariance)
        widths = self.sds if self.covariance is None else np.diag(self._factor)
        self.constant -= float(np.log(widths).sum()) + len(widths) * LOG_ROOT_2PI
        self.extra_count = len(self.unknowns) + self.loadings.shape[1]

    def _merge(self, pairs: list[tuple[Readings, IntArray]]) -> None:
        """Reduce normal readings to the sites that have any, and a mean and its sd for each."""
        values, sds, places = [np.zeros(0)], [np.zeros(0)], [np.zeros(0, np.intp)]
        for group, place in pairs:
            assert isinstance(group.noise, Normal)
            values.append(group.values)
            sds.append(np.broadcast_to(group.noise.sd, len(place)))
            places.append(place)
        value, sd = np.concatenate(values), np.concatenate(sds)
        self.normal, first, index = np.unique(np.concatenate(places), True, True)
        # Each site's first noise is the unit, so that no square can overflow.
        relative = (sd[first][index] / sd) ** 2
        totals = np.bincount(index, relative)
        self.means = np.bincount(index, relative * value) / totals
        self.sds = sd[first] / np.sqrt(totals)
        self.scatter = float((((value - self.means[index]) / sd) ** 2).sum())
        self.constant = float(np.log(self.sds).sum() - np.log(sd).sum()) - self.scatter / 2
        self.constant -= (len(value) - len(first)) * LOG_ROOT_2PI

    def _precision_of_sites(self) -> FloatArray:
        """About the smallest standard deviation to which the readings could fix each site."""
        precision = np.full(len(self.sites), np.inf)
        precision[self.normal] = self.sds
        cautious = np.full((1, len(self.unknowns)), -2.0)
        for group, place in self.others:
            truth, unknowns = group.values[None], self._own(group, cautious)
            ends = [group.noise.draw(truth, unknowns, np.full(truth.shape, z)) for z in (-0.5, 0.5)]
            np.minimum.at(precision, place, np.abs(ends[1] - ends[0])[0] / np.sqrt(len(place)))
        return precision

    def _own(self, group: Readings, extra: FloatArray) -> FloatArray:
        """The values of one group's unknowns."""
        own = [self.unknowns.names.index(name) for name in group.noise.unknowns(group.name)]
        return self.unknowns.from_scores(extra[:, : len(self.unknowns)])[:, own]

    def sampled_error(self, extra: FloatArray) -> FloatArray:
        """The part of the error that `extra` holds, shape (samples, sites)."""
        return extra[:, len(self.unknowns) :] @ self.loadings.T

    def truth(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """The outputs, plus the error's mean and whatever of it is sampled."""
        truth = outputs + self.bias
        return truth + self.sampled_error(extra) if self.loadings.size else truth

    def _whitened(self, truth: FloatArray) -> FloatArray:
        misses = self.means - (truth[:, self.normal] if self.others else truth)
        if self.covariance is None:
            return misses / self.sds
        return linalg.solve_triangular(self._factor, misses.T, lower=True, check_finite=False).T

    def log_density(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """The log likelihood, shape (samples,); −∞ where an output is missing."""
        with np.errstate(all="ignore"):
            truth = self.truth(outputs, extra)
            white = self._whitened(truth)
            total = self.constant - 0.5 * np.einsum("ij,ij->i", white, white)
            for group, place in self.others:
                unknowns = self._own(group, extra)
                total += group.noise.log_likelihood(group.values, truth[:, place], unknowns)
        return np.where(np.isfinite(total), total, -np.inf)

    def residuals(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """The readings' departures in units of their noise, shape (samples, some)."""
        with np.errstate(all="ignore"):
            truth = self.truth(outputs, extra)
            parts = [self._whitened(truth)]
            for group, place in self.others:
                parts.append(
                    group.noise.residuals(group.values, truth[:, place], self._own(group, extra))
                )
        return np.hstack(parts)

    def misfit(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """A chi-squared with `count` degrees of freedom at the true parameters, (samples,)."""
        with np.errstate(all="ignore"):
            truth = self.truth(outputs, extra)
            parts = [self._whitened(truth), extra[:, len(self.unknowns) :]]
            for group, place in self.others:
                parts.append(
                    group.noise.to_scores(group.values, truth[:, place], self._own(group, extra))
                )
            return np.nan_to_num(self.scatter + (np.hstack(parts) ** 2).sum(axis=1), nan=np.inf)

    def site_means(self) -> FloatArray:
        """The mean reading at each site."""
        return self._averaged(self.means[None], [group.values[None] for group, _ in self.others])[0]

    def simulate(
        self, outputs: FloatArray, extra: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """`site_means` of new readings of these outputs, shape (samples, sites)."""
        truth = self.truth(outputs, extra)
        scores = rng.standard_normal((len(truth), len(self.normal)))
        noise = scores * self.sds if self.covariance is None else scores @ self._factor.T
        others = [
            group.noise.draw(
                truth[:, place],
                self._own(group, extra),
                rng.standard_normal((len(truth), len(place))),
            )
            for group, place in self.others
        ]
        return self._averaged(truth[:, self.normal] + noise, others)

    def _averaged(self, means: FloatArray, others: list[FloatArray]) -> FloatArray:
        totals, counts = np.zeros((len(self.sites), len(means))), np.zeros(len(self.sites))
        totals[self.normal], counts[self.normal] = means.T, 1
        for values, (_, place) in zip(others, self.others, strict=True):
            np.add.at(totals, place, values.T)
            np.add.at(counts, place, 1)
        return totals.T / counts

    def over(
        self,
        function: Callable[[FloatArray, FloatArray], FloatArray],
        samples: Samples,
        extra: FloatArray,
    ) -> FloatArray:
        """`function(outputs, extra)` at all these samples, in bounded memory."""
        step = max(1, BATCH // (len(self.sites) + sum(len(place) for _, place in self.others)))
        if len(samples) <= step:
            return function(self.sites.at(samples), extra)
        whole = self.sites.at(samples) if len(self.sites) * len(samples) <= BATCH else None
        results = []
        for rows in (slice(start, start + step) for start in range(0, len(samples), step)):
            part = Samples(samples.model, samples.scores[rows])
            results.append(
                function(self.sites.at(part) if whole is None else whole[rows], extra[rows])
            )
        return np.concatenate(results)


def _unknowns(readings: Sequence[Readings], taken: Sequence[str]) -> Initial:
    """The noise's own parameters. Readings that name the same one share it."""
    laws: dict[str, Law] = {}
    probes = np.array([[-2.0], [0.0], [2.0]])
    for group in readings:
        for name, law in group.noise.unknowns(group.name).items():
            if name in taken:
                raise UqpopError(f'"{name}" names both an input of the model and a noise level.')
            if not np.array_equal(
                laws.setdefault(name, law).from_scores(probes), law.from_scores(probes)
            ):
                raise UqpopError(
                    f'"{name}" already has another prior from earlier data. Give the same one; '
                    "what was learned about it carries over."
                )
    return Initial(laws)

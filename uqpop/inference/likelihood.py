"""The likelihood of an individual's readings, with the model's error carried in it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.inference.groups import Group, embedding_of, joined, require_one_discrepancy, unknowns_of
from uqpop.inference.model_error import ModelError, square_root
from uqpop.inference.noise import Biased, Custom, Embedded, Normal
from uqpop.inference.readings import Readings, Sites
from uqpop.population.samples import Samples
from uqpop.sampling.mixture import LOG_ROOT_2PI

MOST_SITES = 5000
# An error below this share of the noise widens an interval by less than 0.05%.
NEGLIGIBLE = 0.03
# Samples are taken in batches that keep an array of readings to this many numbers.
BATCH = 2**22
# A noise level that can vary by this factor makes a funnel of the posterior.
WIDE = 4


class Likelihood:
    """The density of some readings, as a function of the outputs at their sites.

    Readings with known normal noise reduce to one mean per site, and if all are such, the model's
    error is integrated out exactly. Otherwise the error is sampled. Its scores follow those of the
    noise's own parameters in `extra`, of shape (samples, `extra_count`). `outputs` has shape
    (samples, sites); an embedded error needs the further columns that `outputs()` adds.
    """

    def __init__(self, readings: Sequence[Readings], error: ModelError) -> None:
        error = error.beside(readings)
        self.readings, self.error = tuple(readings), error
        sites, places = Sites.distinct([group.sites for group in readings])
        self.sites = error.corrected(sites)
        if len(self.sites) > MOST_SITES:
            raise UqpopError(
                f"The data cover {len(self.sites):,} different outputs; the limit is "
                f"{MOST_SITES:,}. Thin or average them."
            )
        pairs = list(zip(readings, places, strict=True))
        others = [pair for pair in pairs if not isinstance(pair[0].noise, Normal)]
        self.others = joined(others, error.model)
        groups = [group for group, _ in self.others]
        require_one_discrepancy(groups, readings)
        self.unknowns = unknowns_of(groups, error.model.inputs.names)
        self.embedding = embedding_of([group.noise for group in groups])
        self.has_density = all(group.noise.has_density for group in groups)
        self.can_draw = all(group.noise.can_draw for group in groups)
        self.count = sum(len(group.values) for group in readings)
        self.bias = error.mean(self.sites)
        self._merge([pair for pair in pairs if isinstance(pair[0].noise, Normal)])

        self.covariance: FloatArray | None = None  # of the means, if the error adds to their noise
        self.loadings = np.zeros((len(self.sites), 0))  # from the error's scores to its values
        if (error.sd(self.sites) > NEGLIGIBLE * self.resolutions()).any():
            if self.others:
                self.loadings = square_root(error.covariance(self.sites))
            else:
                self.covariance = error.covariance(self.sites) + np.diag(self.sds**2)
                self._factor = np.linalg.cholesky(self.covariance)
        # Each mean's standard deviation, error included, given the means before it.
        self.widths = self.sds if self.covariance is None else np.diag(self._factor)
        self.constant -= float(np.log(self.widths).sum()) + len(self.widths) * LOG_ROOT_2PI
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

    def resolutions(self) -> FloatArray:
        """About the smallest standard deviation to which the readings could fix each site."""
        precision = np.full(len(self.sites), np.inf)
        precision[self.normal] = self.sds
        cautious = np.full((1, len(self.unknowns)), -2.0)
        for group, place in self.others:
            width = group.noise.resolution(group.values, self.own(group, cautious))
            np.minimum.at(precision, place, width / np.sqrt(len(place)))
        return precision

    @property
    def levels(self) -> IntArray:
        """The positions of the unknowns that may be a noise's size, and have a wide prior."""
        if not len(self.unknowns):
            return np.zeros(0, np.intp)
        low, high = self.unknowns.from_scores(np.outer([-2, 2], np.ones(len(self.unknowns))))
        wide = (self.unknowns.low >= 0) & (high > WIDE * low)
        for group, _ in self.others:
            noise = group.noise.noise if isinstance(group.noise, Biased) else group.noise
            if isinstance(noise, Custom):  # whose size may be given as its log
                for name, factor in noise.level_factors(group.values).items():
                    wide[self.unknowns.names.index(name)] |= factor > WIDE
        return np.flatnonzero(wide)

    def _named(self, names: Iterable[str], extra: FloatArray) -> FloatArray:
        positions = [self.unknowns.names.index(name) for name in names]
        if not positions:
            return extra[:, :0]
        return self.unknowns.from_scores(extra[:, : len(self.unknowns)])[:, positions]

    def own(self, group: Group, extra: FloatArray) -> FloatArray:
        """The values of one group's unknowns."""
        return self._named(group.noise.unknowns(group.name), extra)

    def outputs(
        self, samples: Samples, extra: FloatArray, plain: FloatArray | None = None
    ) -> FloatArray:
        """The `plain` outputs, and then the shift and spread that any embedded error gives them."""
        plain = self.sites.at(samples) if plain is None else plain
        if not self.embedding:
            return plain
        spreads = self._named(self.embedding.spreads, extra)
        return np.hstack([plain, *self.embedding.moments(self.sites.at, samples, plain, spreads)])

    def seen_by_others(
        self, outputs: FloatArray, truth: FloatArray, extra: FloatArray
    ) -> Iterator[tuple[Group, FloatArray, FloatArray]]:
        """Each group that is not plainly normal, with the `truth` and `unknowns` for its noise."""
        for group, place in self.others:
            own, unknowns = truth[:, place], self.own(group, extra)
            if isinstance(group.noise, Embedded):
                own += outputs[:, len(self.sites) + place]
                unknowns = np.hstack([unknowns, outputs[:, 2 * len(self.sites) + place]])
            yield group, own, unknowns

    def sampled_error(self, extra: FloatArray) -> FloatArray:
        """The part of the error that `extra` holds, shape (samples, sites)."""
        return extra[:, len(self.unknowns) :] @ self.loadings.T

    def truth(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """The outputs, plus the error's mean and whatever of it is sampled."""
        truth = outputs[:, : len(self.sites)] + self.bias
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
            for group, own, unknowns in self.seen_by_others(outputs, truth, extra):
                total += group.noise.log_likelihood(group.values, own, unknowns)
        return np.where(np.isfinite(total), total, -np.inf)

    def residuals(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """The readings' departures in units of their noise, shape (samples, some)."""
        with np.errstate(all="ignore"):
            truth = self.truth(outputs, extra)
            parts = [self._whitened(truth)]
            for group, own, unknowns in self.seen_by_others(outputs, truth, extra):
                parts.append(group.noise.residuals(group.values, own, unknowns))
        return np.hstack(parts)

    def misfit(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """A chi-squared with `count` degrees of freedom at the true parameters, (samples,)."""
        with np.errstate(all="ignore"):
            truth = self.truth(outputs, extra)
            parts = [self._whitened(truth), extra[:, len(self.unknowns) :]]
            for group, own, unknowns in self.seen_by_others(outputs, truth, extra):
                parts.append(group.noise.to_scores(group.values, own, unknowns))
            return np.nan_to_num(self.scatter + (np.hstack(parts) ** 2).sum(axis=1), nan=np.inf)

    def site_means(self) -> FloatArray:
        """The mean reading at each site; of the middle half, unless the noise is plainly normal."""
        return self._averaged(self.means[None], [group.values[None] for group, _ in self.others])[0]

    def simulate(
        self, outputs: FloatArray, extra: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """`site_means` of new readings of these outputs, shape (samples, sites)."""
        return self._averaged(*self.replicate(outputs, extra, rng))

    def replicate(
        self, outputs: FloatArray, extra: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, list[FloatArray]]:
        """New readings of these outputs: the normal ones' `means`, and the other groups' values."""
        truth = self.truth(outputs, extra)
        scores = rng.standard_normal((len(truth), len(self.normal)))
        noise = scores * self.sds if self.covariance is None else scores @ self._factor.T
        with np.errstate(all="ignore"):
            others = [
                group.noise.sample(own, unknowns, rng)
                for group, own, unknowns in self.seen_by_others(outputs, truth, extra)
            ]
        return truth[:, self.normal] + noise, others

    def _averaged(self, means: FloatArray, others: list[FloatArray]) -> FloatArray:
        totals, counts = np.zeros((len(self.sites), len(means))), np.zeros(len(self.sites))
        totals[self.normal], counts[self.normal] = means.T, 1
        for values, (_, place) in zip(others, self.others, strict=True):
            order = np.argsort(place)
            for same in np.split(order, 1 + np.flatnonzero(np.diff(place[order]))):
                site, repeats = place[same[0]], values[:, same]
                # Under heavy tails a plain mean is as wild as its wildest reading.
                if cut := (repeats.shape[1] + 1) // 4:
                    repeats = np.sort(repeats, axis=1)[:, cut:-cut]
                totals[site] += repeats.sum(axis=1)
                counts[site] += repeats.shape[1]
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
            return function(self.outputs(samples, extra), extra)
        whole = self.sites.at(samples) if len(self.sites) * len(samples) <= BATCH else None
        results = []
        for rows in (slice(start, start + step) for start in range(0, len(samples), step)):
            part = Samples(samples.model, samples.scores[rows])
            outputs = self.outputs(part, extra[rows], None if whole is None else whole[rows])
            results.append(function(outputs, extra[rows]))
        return np.concatenate(results)

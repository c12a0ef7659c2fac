"""Runs of an expensive model, placed where they settle which side of a limit the output is on.

A Gaussian process follows the model, or its difference from a surrogate. As in AK-MCS (Echard and
others, 2011), runs are added until little probability can be misclassified; but the candidates come
from importance sampling, so that the event may be rare.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special

from uqpop.arrays import FloatArray, IntArray, sobol_normal
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError, quoted
from uqpop.inference.quantities import Quantity
from uqpop.models import Model
from uqpop.models.runner import run_points
from uqpop.sampling.rare_events import FLOOR, Event, estimate
from uqpop.sampling.weights import resample
from uqpop.surrogate.accuracy import root_mean_square

# The first runs are so many more than a plane needs, and spread this much wider than the inputs.
FIRST_RUNS, WIDTH = 10, 2.0
# Each later batch adds this share to the runs, chosen among so many doubtful points.
GROWTH, CANDIDATES = 0.1, 256
# The search for doubtful points needs no more effort or accuracy than this.
PARTICLES, AIM = 256, 0.1
# Past this many inputs, a few runs cannot tell their length scales apart.
MOST_SCALED, TUNING_STEPS = 20, 25
# A process is often too sure of itself. So its sd is raised by as much as it was surprised by the
# latest runs, and the doubt must then be small after so many batches running.
CONFIRMATIONS = 2


@dataclass(frozen=True)
class _Process:
    """A fitted scikit-learn regressor over standardised inputs."""

    regressor: Any

    @classmethod
    def fitted(cls, points: FloatArray, values: FloatArray, last: "_Process | None") -> "_Process":
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        size = points.shape[1]
        lengths = np.full(size if size <= MOST_SCALED else 1, 2 * WIDTH * np.sqrt(size))
        kernel = kernels.ConstantKernel(1.0, (1e-8, 1e4)) * kernels.Matern(lengths, (0.3, 300), 2.5)
        kernel += kernels.ConstantKernel(0.1 / size, (1e-8, 1e2)) * kernels.DotProduct(10, "fixed")
        kernel += kernels.WhiteKernel(1e-6, (1e-9, 0.1))

        def search(
            objective: Any, start: FloatArray, bounds: FloatArray
        ) -> tuple[FloatArray, float]:
            def per_run(theta: FloatArray) -> tuple[float, FloatArray]:
                # The first step has the gradient's length, and must not leap to a bound.
                value, slope = objective(theta)
                return value / len(points), slope / len(points)

            starts = [start, last.regressor.kernel_.theta] if last else [start]
            options = {"maxfun": TUNING_STEPS, "ftol": 1e-4}
            found = [
                optimize.minimize(per_run, own, jac=True, bounds=bounds, options=options)
                for own in starts
            ]
            best = min(found, key=lambda result: result.fun)
            return best.x, best.fun

        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", ConvergenceWarning
            )  # an idle input's length hits a bound
            regressor = GaussianProcessRegressor(kernel, optimizer=search, normalize_y=True)
            return cls(regressor.fit(points, values))

    def sd(self, points: FloatArray) -> FloatArray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # rounding makes some variances negative
            return self.regressor.predict(points, return_std=True)[1].clip(1e-300)

    def surprise(self, points: FloatArray, values: FloatArray) -> float:
        """The root mean square of these new runs' misses over their sds, if that is above 1."""
        scores = (values - self.regressor.predict(points)) / self.sd(points)
        return max(1.0, float(root_mean_square(scores)))

    def most_telling(self, points: FloatArray, count: int) -> IntArray:
        """The points whose runs would remove the largest shares of all these points' variances."""
        covariance, chosen = self.regressor.predict(points, return_cov=True)[1], list[int]()
        variances = covariance.diagonal().clip(1e-300)
        for _ in range(min(count, len(points))):
            left = covariance.diagonal().clip(1e-9 * variances)
            gains = covariance**2 @ (1 / variances) / left
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            covariance = covariance - np.outer(covariance[best], covariance[best]) / left[best]
        return np.array(chosen)


def refined(
    quantity: Quantity,
    model: Model,
    low: float,
    high: float,
    tolerance: float,
    budget: int,
    options: Mapping[str, Any],
    rng: np.random.Generator,
) -> tuple[Quantity, int, float]:
    """The quantity with a stand-in for `model`; the runs; and the share still in doubt."""
    own, site = quantity.origin.state.model, quantity.site
    if site is None or len(site.sites) > 1 or model.has_history:
        raise UqpopError(
            "model= refines an output of a model without a history. Leave it out here."
        )
    if model.inputs.names != own.inputs.names:
        raise UqpopError(f"model must have the inputs {quoted(own.inputs.names)}, in this order.")
    event, size = quantity.event(low, high), len(own.initial)
    # The process sees the parameters and the random conditions, which lead the spare scores.
    first = event.sample.scores.shape[1]
    seen = np.r_[np.arange(size), first + np.arange(len(site.laws))]
    label, wanted = list(own.layout.columns)[site.sites.columns[0]], len(seen) + FIRST_RUNS
    if budget < wanted:
        raise UqpopError(f"budget must be at least {wanted} runs for {len(seen)} inputs.")

    def base(scores: FloatArray) -> Any:
        return (
            0.0 if own is model else own.evaluate(quantity.points(scores), site.sites.columns)[:, 0]
        )

    def whitened(scores: FloatArray) -> FloatArray:
        return (scores[:, seen] - event.normal[0][seen]) @ whitener

    def stand_in(process: _Process, scores: FloatArray) -> FloatArray:
        return base(scores) + process.regressor.predict(whitened(scores))

    whitener = np.linalg.inv(event.normal[1][np.ix_(seen, seen)]).T
    new = np.zeros((wanted, len(event.normal[0])))
    new[1:, seen] = WIDTH * sobol_normal(wanted - 1, len(seen), rng)
    new = event.scores(new).clip(-SCORE_LIMIT, SCORE_LIMIT)
    points, values, process, runs, settled = np.zeros((0, len(seen))), np.zeros(0), None, 0, 0
    while True:
        done = run_points(model, quantity.points(new), **options)
        outputs = done.values[:, done.layout.locate([label])[0]] - base(new)
        good = np.isfinite(outputs)
        if good.sum() < (len(new) if runs else len(seen) + 2):
            where = ", ".join(
                f"{n} = {v:.4g}"
                for n, v in zip(own.inputs.names, quantity.points(new[~good])[0], strict=True)
            )
            raise UqpopError(
                f'The model gives no "{label}" at {where}, where the event is in doubt. Make it '
                "run there, or return a value past the limit if that is a failure."
            )
        surprise = process.surprise(whitened(new), outputs) if process else 1.0
        tested = process is not None
        points = np.vstack([points, whitened(new[good])])
        values = np.r_[values, outputs[good]]
        runs = runs + len(new)
        process = _Process.fitted(points, values, process)
        current = replace(
            quantity, site=replace(site, stand_in=(model, partial(stand_in, process)))
        )
        scores, doubts, share = _in_doubt(
            current.event(low, high), lambda s, p=process, k=surprise: k * p.sd(whitened(s)), rng
        )
        settled = (settled + 1) * (tested and share <= tolerance)
        if settled == CONFIRMATIONS or runs >= budget or not doubts.any():
            return current, runs, share
        scores = scores[np.unique(resample(doubts, CANDIDATES, rng))]
        new = scores[
            process.most_telling(whitened(scores), min(int(np.ceil(GROWTH * runs)), budget - runs))
        ]


def _in_doubt(
    event: Event, sd: Any, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, float]:
    """Scores, the misclassified probability that each stands for, and its share of the whole.

    They are drawn around the event as it is with the process's own error as one more normal score.
    """

    def evaluate(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        tilts, margins = event.evaluate(scores[:, :-1])
        return tilts, margins + scores[:, -1] * sd(scores)

    widened = Event(evaluate, event.sample, event.spare + 1)
    found = estimate(widened, rng, PARTICLES, AIM)
    scores = widened.scores(found.points).clip(-SCORE_LIMIT, SCORE_LIMIT)
    if not len(scores):
        return scores, np.zeros(0), 0.0
    # Only points of the widened event count, as its weights are reliable there. One that the mean
    # calls safe is in it by being wrong; one that the mean calls failed, by being right.
    margins, last = event.evaluate(scores[:, :-1])[1], sd(scores)
    wrong = special.ndtr(-np.abs(margins) / last)
    odds = np.where(margins < 0, wrong / (1 - wrong), 1.0)
    doubts = np.nan_to_num(found.weights * (found.margins < 0) * odds)
    return scores[:, :-1], doubts, float(doubts.sum() / max(found.probability, FLOOR))

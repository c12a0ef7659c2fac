"""Shapley effects: an output's variance divided among inputs that may be dependent (Owen, 2014).

Inputs become known one at a time, in random orders, and each is credited with the variance that it
removes (Song, Nelson and Staum, 2016). What remains is the mean of (y − y′)(y − y″), where y′ and
y″ redraw the unknown inputs. The redraws come from a Gaussian mixture on normal scores, but y is a
true sample, so an error in the mixture counts only by its square.
"""

from collections.abc import Callable, Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special
from threadpoolctl import threadpool_limits

from uqpop.arrays import FloatArray, IntArray, Seed, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, require_count
from uqpop.models import Model
from uqpop.progress import showing
from uqpop.surrogate import Surrogate
from uqpop.surrogate.estimates import NINETY, Shares, share_error
from uqpop.surrogate.sensitivity import fixed_values
from uqpop.surrogate.tails import lacks_variance

# The sampling error is the scatter of this many independent estimates.
REPLICATES = 8
# Each replicate takes every order of up to this many inputs, or else so many random ones.
MOST_ENUMERATED, RANDOM_ORDERS = 4, 64
# The mixture is fitted to this many samples, and doubles its components while its BIC falls.
FITTED_SAMPLES, MOST_COMPONENTS = 4096, 16
# A curve's variance is pooled over this many of its points.
POOLED_COLUMNS = 64
# Undefined outputs are left out while they are no larger a share of the samples.
MOST_UNDEFINED = 1e-3


@showing("Sharing out the variance")
def shapley(
    source: Any,
    output: str,
    *,
    conditions: Mapping[str, Any] | None = None,
    samples: int = 2**16,
    seed: Seed = None,
) -> pd.Series:
    """Divide the variance of an output among the inputs, dependent or not.

    Parameters
    ----------
    source : Model, Prior or Posterior
        Gives the distribution: a model's initial one, or the prior or posterior itself, whose
        effects say what drives the uncertainty that is left.
    output
        An output, whose columns count by their variance, or one column such as "u[3]".
    conditions
        Values at which to hold conditions. The others vary over their distributions.
    samples
        The model is evaluated about twice this often for each input.
    seed
        Makes the result repeatable.

    Returns
    -------
    Series
        A share for each input; they sum to 1. It prints with its `error`, half the width of a 90%
        interval, which covers the sampling and a surrogate's own error.

    Notes
    -----
    Dependence is modelled by a mixture of up to 16 Gaussians on normal scores, whose misfit counts
    only by its square and is not in `error`. An input that the model ignores gets a share if it
    tells of one that matters.

    Examples
    --------
    >>> shares = uq.shapley(model, "depth", conditions={"years": 2}, samples=4096)
    >>> shares.round(1).tolist()
    [0.5, 0.5]
    """
    model = source if isinstance(source, Model) else getattr(source, "model", None)
    if not isinstance(model, Model):
        raise UqpopError(f"shapley needs a model, a prior or a posterior, not {source!r:.80}.")
    if not isinstance(output, str):
        raise UqpopError(f"Give the name of one output or column, not {output!r:.80}.")
    columns = model.layout.locate([output])
    columns = np.unique(columns[np.linspace(0, len(columns) - 1, POOLED_COLUMNS).astype(np.intp)])
    fixed, rng = fixed_values(model.inputs, conditions), generator(seed)
    free = np.flatnonzero(np.isnan(fixed))
    orders = _orders(len(free), rng)
    count = require_count(samples, "samples", 2**11, 2**22)
    size = 2 ** round(np.log2(count / len(orders)))
    with threadpool_limits(1):
        scores = np.hsplit(sobol_normal(size * len(orders), 3 * len(model.inputs), rng), 3)
        joint = _Joint(source, model.inputs, scores[0], fixed, rng)
        values = model.evaluate(joint.points, columns)
        spread = _spread(values, output)
        effects = np.zeros((REPLICATES, len(free)))
        for place, order in enumerate(orders):
            rows = slice(place * size, (place + 1) * size)
            redrawn = joint.redraw(rows, free[order], [noise[rows] for noise in scores[1:]])
            others = model.evaluate(redrawn.reshape(-1, len(model.inputs)), columns)
            one, other = (values[rows] - others.reshape(*redrawn.shape[:3], -1)) / spread
            products = np.ma.masked_invalid((one * other).mean(axis=-1))
            left = np.r_[products.mean(axis=1).filled(0.0), 0.0]
            effects[place * REPLICATES // len(orders), order] -= np.diff(left)
    shares = effects.sum(axis=0) / effects.sum()
    scatter = (effects / effects.sum(axis=1, keepdims=True)).std(axis=0, ddof=1)
    errors = special.stdtrit(REPLICATES - 1, special.ndtr(NINETY)) * scatter / np.sqrt(REPLICATES)
    if isinstance(model, Surrogate):
        local = model.error_sd(columns) * model.error_scale(joint.points[:FITTED_SAMPLES], columns)
        relative = float(np.sqrt(np.mean((local / spread) ** 2)))
        errors = np.hypot(errors, share_error(shares, relative, model.good_runs))
    index = pd.Index([model.inputs.names[column] for column in free], name="parameter")
    return Shares.of(pd.Series(shares, index, name="shapley"), errors)


def _orders(count: int, rng: np.random.Generator) -> list[IntArray]:
    if count <= MOST_ENUMERATED:
        return [np.array(order) for order in permutations(range(count))] * REPLICATES
    drawn = [rng.permutation(count) for _ in range(REPLICATES * RANDOM_ORDERS // 2)]
    return [way for order in drawn for way in (order, order[::-1])]


def _spread(values: FloatArray, output: str) -> float:
    """The root of the variance that is to be divided, or a refusal if there is none."""
    defined = np.isfinite(values).all(axis=1)
    if (share := 1 - defined.mean()) > MOST_UNDEFINED:
        raise UqpopError(f'The model gives no finite "{output}" for {share:.1%} of the samples.')
    shifted = values[defined] - values[defined][0]
    if not (size := np.abs(shifted).max()):
        raise UqpopError(f'"{output}" is constant, so there is no variance to divide.')
    variances = (shifted / size).var(axis=0)
    if lacks_variance(shifted[:, variances.argmax()], np.ones(len(shifted))):
        raise UqpopError(
            f'The tails of "{output}" are so heavy that it seems to have no variance to divide. '
            "Take its logarithm as the output."
        )
    return float(size * np.sqrt(variances.mean()))


class _Joint:
    """True samples of the inputs, and a mixture from which to redraw some given the others."""

    def __init__(
        self,
        source: Any,
        inputs: Initial,
        scores: FloatArray,
        fixed: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        self.points, self.scores, self.rng = inputs.from_scores(scores), scores.copy(), rng
        linked = {name for block in inputs.blocks if len(block.names) > 1 for name in block.names}
        if not isinstance(source, Model):
            table, order = source.sample(len(scores), seed=rng), rng.permutation(len(scores))
            for column, name in enumerate(source.model.initial.names):
                values = table[name].to_numpy()[order]
                coded = values.dtype.kind == "f"
                self.points[:, column] = values if coded else inputs.encode(name, values)
                linked.add(name)
        dependent = np.isin(inputs.names, list(linked))
        if len(held := np.flatnonzero(dependent & ~np.isnan(fixed))):
            raise UqpopError(
                f'"{inputs.names[held[0]]}" may depend on other inputs, so it cannot be fixed.'
            )
        self.points = np.where(np.isnan(fixed), self.points, fixed)
        self.marginals: dict[int, Callable[[FloatArray], FloatArray]] = {
            block.columns.start: block.law.from_scores for block in inputs.blocks
        }
        for column in np.flatnonzero(dependent).tolist():
            self.marginals[column] = self._ranked(column)
        self._fit(np.flatnonzero(dependent))

    def _ranked(self, column: int) -> Callable[[FloatArray], FloatArray]:
        """Give a column the scores of its ranks, ties at random, and return the way back."""
        count = len(self.points)
        order = np.lexsort([self.rng.random(count), self.points[:, column]])
        self.scores[order, column] = special.ndtri((np.arange(count) + 0.5) / count)
        ordered = self.points[order, column]
        return lambda z: ordered[(special.ndtr(z) * count).astype(np.intp).clip(0, count - 1)]

    def _fit(self, columns: IntArray) -> None:
        count = self.scores.shape[1]
        self.logs, self.means = np.zeros(1), np.zeros((1, count))
        self.covariances = np.eye(count)[None]
        if len(columns) < 2:
            return
        from sklearn.mixture import GaussianMixture

        data, best, components = self.scores[:FITTED_SAMPLES, columns], None, 1
        while components <= MOST_COMPONENTS:
            mixture = GaussianMixture(components, max_iter=500, random_state=0).fit(data)
            if best is not None and mixture.bic(data) >= best.bic(data):
                break
            best, components = mixture, 2 * components
        assert best is not None
        self.logs, self.means = np.log(best.weights_), np.zeros((len(best.weights_), count))
        self.covariances = np.tile(np.eye(count), (len(self.logs), 1, 1))
        self.means[:, columns] = best.means_
        self.covariances[:, columns[:, None], columns] = best.covariances_

    def redraw(self, rows: slice, order: IntArray, noises: list[FloatArray]) -> FloatArray:
        """The rows with the first 0, 1, ... inputs of `order` kept, and the others drawn again.

        The shape is (noises, inputs in the order, rows, inputs).
        """
        roots = np.linalg.cholesky(self.covariances[:, order[:, None], order])
        means = self.means[:, None, order]
        pairs = zip(roots, self.scores[rows][:, order] - means, strict=True)
        white = np.array([linalg.solve_triangular(r, x.T, lower=True).T for r, x in pairs])
        steps = -(white**2) / 2 - np.log(roots.diagonal(axis1=1, axis2=2))[:, None]
        logs = self.logs[:, None, None] + steps.cumsum(axis=2) - steps
        chances = special.softmax(logs, axis=0).cumsum(axis=0)
        count, places = white.shape[1], np.arange(white.shape[1])
        result = np.tile(self.points[rows], (len(noises), len(order), 1, 1))
        for points, noise in zip(result, noises, strict=True):
            picked = (chances[:-1] < self.rng.random((count, 1))).sum(axis=0)
            scores = np.empty((len(order), count, len(order)))
            for known, own in enumerate(picked.T):
                mixed = np.hstack([white[own, places, :known], noise[:, order[known:]]])
                scores[known] = (means + mixed @ roots.transpose(0, 2, 1))[own, places]
            for place, column in enumerate(order.tolist()):
                drawn = self.marginals[column](scores[: place + 1, :, place].reshape(-1, 1))
                points[: place + 1, :, column] = drawn.reshape(place + 1, count)
        return result

"""Choose the next runs where they take away the most squared error."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, generator
from uqpop.distributions import Initial
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.surrogate import Surrogate

# The error is summed over this many points, which are also the candidates.
CANDIDATES = 1536
# A field's error is judged on this many of its columns.
JUDGED_COLUMNS = 32


class Refiner:
    """Distances and errors as the latest surrogate shows them; even ones before there is any."""

    def __init__(self, inputs: Initial, surrogate: Surrogate | None) -> None:
        self.inputs, self.surrogate = inputs, surrogate

    def position(self, points: FloatArray) -> FloatArray:
        """Coordinates in which the worst output changes about equally fast in every direction."""
        if self.surrogate is None:
            return self.inputs.to_scores(points)
        errors = self.surrogate.focus_error or self.surrogate.error
        core = self.surrogate.responses[max(errors, key=errors.__getitem__)].core
        return core.coordinates(points) / core.lengths

    def squared_error(self, points: FloatArray) -> FloatArray:
        """Relative to each output's spread and summed over them; 0 where runs fail."""
        if (surrogate := self.surrogate) is None:
            return np.ones(len(points))
        total = np.full(len(points), 1e-30)  # an exact surrogate's runs spread evenly
        for name, span in surrogate.layout.spans.items():
            some = np.linspace(span.start, span.stop - 1, JUDGED_COLUMNS).round().astype(np.intp)
            sd = surrogate.error_sd(columns := np.unique(some))
            shares = (sd / (root_mean_square(sd) or 1.0)) ** 2 / len(columns)
            total += (
                surrogate.error[name] ** 2 * surrogate.error_scale(points, columns) ** 2 @ shares
            )
        return total * surrogate.trusted(points)

    def choose(
        self, pool: FloatArray, weights: FloatArray, made: FloatArray, count: int, seed: int
    ) -> FloatArray:
        """Up to `count` points of the weighted `pool`, best first, given the runs already `made`.

        The error at a point is taken to grow in proportion to its distance from the nearest run.
        Each choice lowers the sum of squares most, as in greedy k-means, and counts as a run for
        the next, so a batch does not crowd into one place.
        """
        squares = self.squared_error(pool)
        odds = weights * np.sqrt(squares)
        if not (size := min(CANDIDATES, int(np.count_nonzero(odds)))):
            return pool[:0]
        # Systematic sampling puts candidates where the error is, and is weighted back.
        marks = (generator(seed).random() + np.arange(size)) / size * odds.sum()
        rows, repeats = np.unique(np.searchsorted(np.cumsum(odds), marks), return_counts=True)
        places = self.position(pool[rows])
        nearest, second = KDTree(self.position(made)).query(places, 2)[0].T ** 2
        worth = repeats * np.sqrt(squares[rows]) / np.where(second > 0, second, np.inf)
        between = cdist(places, places, "sqeuclidean")
        gains = worth @ np.maximum(nearest[:, None] - between, 0)
        chosen: list[int] = []
        while len(chosen) < count and (open_ := np.flatnonzero(nearest > 0)).size:
            chosen.append(best := int(open_[gains[open_].argmax()]))
            closer = np.flatnonzero(between[best] < nearest)
            old, new = nearest[closer, None], between[best, closer, None]
            gains -= worth[closer] @ (old - between[closer].clip(new, old))
            nearest[closer] = new[:, 0]
        return pool[rows[chosen]]

    def shares(self, pool: FloatArray, weights: FloatArray, runs: FloatArray) -> FloatArray:
        """The share of the weighted pool that is nearest to each run; never quite nothing."""
        nearest = KDTree(self.position(runs)).query(self.position(pool))[1]
        return np.bincount(nearest, weights / weights.sum(), len(runs)) + 0.1 / len(pool)

"""Solving outputs back to the scores at which the model gives them."""

from dataclasses import dataclass

import numpy as np
from scipy import spatial

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.flattening import Flattening
from uqpop.population.inversion.probe import Probe
from uqpop.sampling.newton import least_squares

# Other solutions are sought from this many of the samples with the nearest outputs, so a branch
# that holds about 1 / NEIGHBOURS of the mass there is found.
NEIGHBOURS = 256
TRIALS = 2 * NEIGHBOURS
# Two solutions differ if they are this many of the solutions' standard deviations apart.
APART = 0.1
# When a smaller share of the points has a second solution, the outputs count as fixing the scores.
FEW_AMBIGUOUS = 0.002


@dataclass(frozen=True)
class Preimage:
    """Searches that start at initial samples, and succeed within a whitened `tolerance`."""

    probe: Probe
    flattening: Flattening
    whitener: FloatArray
    tolerance: float
    scores: FloatArray  # of the samples that have outputs
    outputs: FloatArray
    tree: spatial.KDTree  # of those outputs, flattened

    @classmethod
    def of_samples(
        cls,
        probe: Probe,
        initial: Samples,
        flattening: Flattening,
        whitener: FloatArray,
        tolerance: float,
    ) -> "Preimage":
        """The searches that start at these samples."""
        outputs = probe.at(initial)
        defined = np.isfinite(outputs).all(axis=1)
        scores, outputs = initial.scores[defined], outputs[defined]
        tree = spatial.KDTree(flattening.forward(outputs)[1], balanced_tree=False)
        return cls(probe, flattening, whitener, tolerance, scores, outputs, tree)

    def solve(self, points: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Scores at which the model gives each point, and whether it does."""
        nearest = self.tree.query(self.flattening.forward(points)[1], eps=0.2)[1]
        scores, reached = self._search(nearest, points)
        if len(failed := np.flatnonzero(~reached)):
            # The nearest sample in the population's own measure gives a second, different start.
            tree = spatial.KDTree(self.outputs @ self.whitener, balanced_tree=False)
            nearest = tree.query(points[failed] @ self.whitener, eps=0.5)[1]
            scores[failed], reached[failed] = self._search(nearest, points[failed])
        return scores, reached

    def is_unique(self, points: FloatArray, scores: FloatArray) -> bool:
        """Whether searches from other starts find no solution but these `scores`."""
        if scores.shape[1] > points.shape[1]:
            return False
        others = self.draws(points, scores, TRIALS, NEIGHBOURS)[0]
        gaps = np.abs(others - np.resize(scores, others.shape))
        return bool((gaps > APART * scores.std(axis=0)).any(axis=1).mean() < FEW_AMBIGUOUS)

    def draws(
        self, points: FloatArray, scores: FloatArray, size: int, neighbours: int
    ) -> tuple[FloatArray, float]:
        """Draws of the initial distribution given each point in turn, and how many they are worth.

        Samples with nearly a point's outputs are nearly such draws, so each search starts at
        another of them. Where one fails, the point's known solution in `scores` stands in.
        """
        turns, rows = np.divmod(np.arange(size), len(points))
        neighbours = min(neighbours, len(self.scores))
        flat = self.flattening.forward(points[:size])[1]
        near = self.tree.query(flat, range(1, neighbours + 1), eps=0.2)[1]
        starts = near[rows, (turns + rows * (turns[-1] + 1)) % neighbours]
        found, reached = self._search(starts, points[rows])
        uses = np.bincount(np.where(reached, starts, near[rows, 0]))
        return np.where(reached[:, None], found, scores[rows]), size**2 / float(uses @ uses)

    def _search(self, starts: IntArray, goals: FloatArray) -> tuple[FloatArray, BoolArray]:
        scores, misses = least_squares(
            lambda z, rows: (self.probe(z) - goals[rows]) @ self.whitener,
            self.scores[starts],
            self.tolerance / 1000,
        )
        return scores, np.linalg.norm(misses, axis=1) < self.tolerance

"""What each individual's readings say of its parameters, as a quadratic."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Fits:
    """Each individual's log likelihood, as a quadratic about its `scores`."""

    scores: FloatArray  # (individuals, parameters)
    gradient: FloatArray  # (individuals, parameters)
    information: FloatArray  # (individuals, parameters, parameters)

    def __getitem__(self, rows: BoolArray | IntArray) -> "Fits":
        return Fits(self.scores[rows], self.gradient[rows], self.information[rows])

    def put(self, rows: IntArray, other: "Fits") -> None:
        """Take the `other` quadratics in place of these rows'."""
        self.scores[rows], self.gradient[rows] = other.scores, other.gradient
        self.information[rows] = other.information

    def copy(self) -> "Fits":
        """The same, to `put` others in."""
        return Fits(self.scores.copy(), self.gradient.copy(), self.information.copy())

    def along(self, axes: FloatArray) -> "Fits":
        """The same quadratics in the coordinates of these orthonormal columns."""
        return Fits(self.scores @ axes, self.gradient @ axes, axes.T @ self.information @ axes)

    def moved(self, scores: FloatArray) -> "Fits":
        """The same quadratics, written about other scores."""
        change = self.information @ (scores - self.scores)[:, :, None]
        return Fits(scores, self.gradient - change[:, :, 0], self.information)

    def held_at(self, centres: FloatArray, axes: FloatArray) -> "Fits":
        """The same, written about the `centres` in every direction but these orthonormal `axes`."""
        return self.moved(centres + (self.scores - centres) @ axes @ axes.T)

    def halfway_to(self, other: "Fits") -> "Fits":
        """The means of these quadratics and the others."""
        gradient, information = other.moved(self.scores).gradient, other.information
        return Fits(
            self.scores, (self.gradient + gradient) / 2, (self.information + information) / 2
        )

    def given(self, mean: FloatArray, covariance: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each individual's posterior mean and covariance under normal priors, which broadcast."""
        precision = np.linalg.inv(covariance)
        spread = np.linalg.inv(self.information + precision)
        pull = self.gradient[..., None] + precision @ (mean - self.scores)[..., None]
        return self.scores + (spread @ pull)[..., 0], spread

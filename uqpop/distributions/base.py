"""What every law offers: a map from independent standard normal scores, and a density."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.files import Record

# Beyond 8 standard deviations a probability rounds to 1, so no search or sampler goes further.
SCORE_LIMIT = 8.0


class Law(ABC):
    """The distribution of `dimension` quantities. Arrays have shape (points, dimension).

    A point's value never depends on the other points in its batch, to the last bit: a larger design
    finds the runs of a smaller one by their exact inputs.
    """

    dimension: int = 1
    discrete: bool = False
    integer: bool = False  # discrete, and every value is a whole number
    uniform: bool = False
    categories: tuple[str, ...] = ()  # the names that the values 0, 1, ... stand for, if any
    low: FloatArray  # the support, shape (dimension,), infinite where unbounded
    high: FloatArray

    @abstractmethod
    def from_scores(self, scores: FloatArray) -> FloatArray:
        """The values at these normal scores: the inverse Rosenblatt transform."""

    @abstractmethod
    def to_scores(self, values: FloatArray) -> FloatArray:
        """The normal scores of these values; for a discrete law, of the middle of each step."""

    @abstractmethod
    def to_record(self) -> Record:
        """What `law_from_record` needs to rebuild this law."""

    @abstractmethod
    def _log_density(self, values: FloatArray) -> FloatArray:
        """`log_density` for finite values between `low` and `high`."""

    def log_density(self, values: FloatArray) -> FloatArray:
        """The log density (log mass, if discrete), shape (points,); -inf outside the support."""
        values = np.asarray(values, float).reshape(-1, self.dimension)
        inside = (np.isfinite(values) & (values >= self.low) & (values <= self.high)).all(axis=1)
        result = np.full(len(values), -np.inf)
        if inside.any():
            with np.errstate(all="ignore"):
                result[inside] = self._log_density(values if inside.all() else values[inside])
        result[np.isnan(result)] = -np.inf
        return result

    def factors(self) -> list["Law"]:
        """The independent laws, of consecutive quantities, whose product this is."""
        return [self]


def normal_scores(below: FloatArray, above: FloatArray) -> FloatArray:
    """Scores from the probabilities on each side, by the smaller: only that one is accurate."""
    return np.where(below < above, 1, -1) * special.ndtri(np.maximum(np.minimum(below, above), 0))


def normal_log_density(scores: FloatArray) -> FloatArray:
    """The standard normal's, element by element."""
    return -0.5 * (scores**2 + np.log(2 * np.pi))


def invalid(label: str, reason: str) -> UqpopError:
    """The refusal of the distribution of the quantities in `label`."""
    return UqpopError(f"The distribution of {label} {reason}")

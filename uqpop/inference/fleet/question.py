"""What is asked about every individual, and the answer for one of them by `infer` itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.inference.fleet.individuals import Individuals
from uqpop.inference.prior import Prior
from uqpop.inference.summary import Summary

STATISTICS = ("mean", "sd", "low", "high")
MEASURES = ("log_evidence", "information_gain", "p_value")


class Answers(NamedTuple):
    """Rows of results. `numbers` has each quantity's `STATISTICS`, and then the `MEASURES`."""

    numbers: FloatArray  # (rows, 4 × quantities + 3)
    status: np.ndarray  # (rows,) of text

    def put(self, rows: IntArray, other: "Answers") -> None:
        """Fill in these rows."""
        self.status[rows] = other.status
        for column, values in zip(self.numbers.T, other.numbers.T, strict=True):
            column[rows] = values


@dataclass(frozen=True)
class Question:
    """A prior, and the options of `infer_fleet` that shape each row's answer."""

    prior: Prior
    inferred: tuple[str, ...]  # the parameters, and any unknowns of the noise
    predicted: tuple[str, ...]  # output columns
    predict_noise: Mapping[str, Any] | None
    predict_conditions: Mapping[str, float]
    level: float
    method: str
    seed: int | None

    @cached_property
    def header(self) -> list[str]:
        """The names of `Answers.numbers`."""
        quantities = (*self.inferred, *self.predicted)
        return [*(f"{name}_{kind}" for name in quantities for kind in STATISTICS), *MEASURES]

    def blank(self, rows: int) -> Answers:
        """Room for this many answers."""
        return Answers(
            np.full((rows, len(self.header)), np.nan, order="F"), np.full(rows, "", object)
        )

    def answer(self, individuals: Individuals, row: int) -> Answers:
        """One individual's row. If only its prediction is refused, the rest is kept."""
        result = self.blank(1)
        numbers, split = result.numbers[0], len(STATISTICS) * len(self.inferred)
        data, noise, conditions = individuals.arguments(self.prior.model, row)
        try:
            posterior = self.prior.infer(
                data, noise, self.method, conditions=conditions, seed=self.seed
            )
            numbers[-len(MEASURES) :] = [getattr(posterior, name) for name in MEASURES]
            numbers[:split] = self._statistics(posterior, self.inferred)
            if self.predicted:
                future = posterior.predict(
                    self.predict_noise,
                    outputs=self.predicted,
                    conditions=self.predict_conditions,
                    seed=self.seed,
                )
                numbers[split : -len(MEASURES)] = self._statistics(future, self.predicted)
            result.status[0] = posterior.status
        except UqpopError as error:
            result.status[0] = str(error)
        except np.linalg.LinAlgError:
            result.status[0] = (
                "Its readings or noise levels differ too much in size to compute with."
            )
        return result

    def _statistics(self, summary: Summary, names: tuple[str, ...]) -> FloatArray:
        """A noise level has none where its output was not measured."""
        interval, known = summary.interval(self.level), set(summary.names)
        rows = [
            (summary.mean[name], summary.sd[name], *interval[name])
            if name in known
            else (np.nan,) * len(STATISTICS)
            for name in names
        ]
        return np.ravel(rows)

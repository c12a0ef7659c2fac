"""Figures that print with their errors, and how a surrogate's error passes into them.

Every error here is half the width of a 90% interval.
"""

from collections.abc import Mapping
from math import floor, log10
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray
from uqpop.display import ByName, number

NINETY = 1.645
# The part of the error that follows the fit moves a figure by this many times what independent
# residuals would: terms are chosen on the same runs. Set on `benchmarks/sensitivity.py`.
FOR_SHARES, FOR_MOMENTS = 1.2, 1.5


def share_error(shares: FloatArray, error: FloatArray | float, runs: int) -> FloatArray:
    """The error of shares of the variance, from a surrogate whose RMSE is `error` spreads.

    The true function is the surrogate plus e. The covariance of e with a part of the surrogate
    averages out over the runs, but the variance of e does not, and may belong to any input.
    """
    shares, square = shares.clip(0, 1), np.minimum(error, 1e3) ** 2
    room = np.maximum(shares, 1 - shares)
    chance = 2 * NINETY * FOR_SHARES * np.sqrt(shares * (1 - shares) * square / runs)
    return np.minimum(np.hypot(chance, room * square / (1 + square)), room)


def moment_errors(sd: FloatArray, error: FloatArray, runs: int) -> tuple[FloatArray, FloatArray]:
    """The errors of a mean and a standard deviation, in the same way; `error` is in their units."""
    chance = NINETY * FOR_MOMENTS * error / np.sqrt(runs)
    return chance, chance + np.hypot(sd, error) - sd


def with_error(value: float, error: float) -> str:
    """`value ± error`, to the error's second digit; just the value if the error is rounding."""
    if not error > 1e-7 * abs(value) or not np.isfinite(error):
        return f"{value:.7g}"
    return f"{number(round(value, 1 - floor(log10(error))), error)} ± {error:.2g}"


class Moments(ByName[Any]):
    """A figure for each output, in its shape. `error` has the same form."""

    def __init__(
        self, values: Mapping[str, Any], errors: Mapping[str, Any], refusals: Mapping[str, str]
    ) -> None:
        super().__init__({name: values[name] for name in values if name not in refusals}, refusals)
        self.error = ByName({name: errors[name] for name in self}, refusals)

    def __repr__(self) -> str:
        shown = {
            name: f"{value!r} ± at most {np.max(self.error[name]):.2g}"
            if np.ndim(value)
            else with_error(value, self.error[name])
            for name, value in self.items()
        } | dict.fromkeys(self._refusals, "undefined")
        return "{" + ", ".join(f"{name!r}: {text}" for name, text in shown.items()) + "}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # a notebook would otherwise print it as a plain dictionary


class Shares(pd.Series):
    """A Series of shares of the variance that prints each with its `error`, another Series."""

    _metadata: ClassVar[list[str]] = ["_name", "error"]

    @classmethod
    def of(cls, values: pd.Series, errors: FloatArray) -> "Shares":
        """These values, with errors in their order."""
        shares = cls(values)
        shares.error = pd.Series(errors, values.index, name="error")
        return shares

    def __repr__(self) -> str:
        errors = self.error.reindex(self.index)
        return pd.Series(map(with_error, self, errors), self.index, object).to_string()

"""Which of several models explains the same data best."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.inference import Posterior

if TYPE_CHECKING:
    import pandas as pd


def bayes_factors(posteriors: Mapping[Any, Posterior]) -> "pd.DataFrame":
    """Compare models, priors or noises by their evidence for the same readings.

    Parameters
    ----------
    posteriors : mapping
        `{name: posterior}`, for two or more.

    Returns
    -------
    DataFrame
        A row for each name. `log_evidence` = `fit` − `complexity` is that of all the readings, with
        Monte Carlo `error`. `log_bayes_factor` is against the best. `probability` takes all as
        equally likely beforehand.

    Examples
    --------
    >>> both = {"population": posterior, "initial": posterior.standard}
    >>> uq.bayes_factors(both)["probability"].idxmax()
    'population'
    """
    import pandas as pd

    if not isinstance(posteriors, Mapping) or len(posteriors) < 2:
        raise UqpopError("bayes_factors takes {name: posterior} for two or more models.")
    for name, posterior in posteriors.items():
        _require_evidence(name, posterior)
    (first, readings), *others = ((name, _readings(each)) for name, each in posteriors.items())
    for name, values in others:
        if not np.array_equal(values, readings):
            raise UqpopError(
                f'"{name}" and "{first}" have seen different readings, so their evidences cannot '
                "be compared. Give every model the same data, in the same units."
            )
    rows = [
        (each.total_log_evidence, each.log_evidence_error, each.fit, each.complexity)
        for each in posteriors.values()
    ]
    table = pd.DataFrame(rows, list(posteriors), ["log_evidence", "error", "fit", "complexity"])
    factors = table["log_evidence"] - table["log_evidence"].max()
    return table.assign(log_bayes_factor=factors, probability=special.softmax(factors))


def _readings(posterior: Posterior) -> FloatArray:
    return np.sort(posterior.measurements.values)


def _require_evidence(name: Any, posterior: Any) -> None:
    if not isinstance(posterior, Posterior):
        raise UqpopError(f'"{name}" must be a posterior, not {type(posterior).__name__}.')
    if np.isnan(posterior.total_log_evidence):
        raise UqpopError(f'"{name}" has no evidence, since the method "abc" gives none.')
    if posterior.status != "ok" and posterior.density.ratio:
        raise UqpopError(
            f'"{name}" is atypical, so its evidence is that of ordinary Bayes and not of its '
            "population. Infer it with check=False to compare the population prior itself."
        )

"""Small models, fleets drawn from them, and the comparison of a fleet's rows with `infer`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

KINDS = ("mean", "sd", "low", "high")


def linear(a, b):
    return {"p": a + 3 * b, "y": 2 * a - b}


@cache
def paper():
    """Section 4.2 of White and others (2024): all is normal, and known in closed form."""
    initial = {"a": stats.norm(0.4, 0.1**0.5), "b": stats.norm(0, 0.1**0.5)}
    return uq.population_prior(uq.Model(linear, initial, True), {"p": stats.norm(0.1, 0.5)})


def closed_form(readings, sds):
    """The paper's case: the posterior means, sds and log evidence for readings of (p, y)."""
    mean, covariance = np.array([0.37, -0.09]), np.array([[0.0925, -0.0225], [-0.0225, 0.0325]])
    seen = ~np.isnan(readings)
    matrix = np.array([[1.0, 3], [2, -1]])[seen]
    spread = matrix @ covariance @ matrix.T + np.diag(np.square(sds)[seen])
    gain = covariance @ matrix.T @ np.linalg.inv(spread)
    return (
        mean + gain @ (readings[seen] - matrix @ mean),
        np.sqrt(np.diag(covariance - gain @ matrix @ covariance)),
        stats.multivariate_normal(matrix @ mean, spread).logpdf(readings[seen]),
    )


def draw(prior, noise, rows, seed=1, conditions=None):
    """Readings of individuals from the prior. `noise` has an sd, or one for each row."""
    outputs = prior.predict(outputs=list(noise), conditions=conditions).sample(rows, seed)
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            name: outputs[name] + noise[name.partition("[")[0]] * rng.normal(size=rows)
            for name in outputs
        }
    )


def assert_agrees(row, summary, tolerance=0.02):
    for name in summary.names:
        wanted = summary.mean[name], summary.sd[name], *summary.interval(0.9)[name]
        found = [row[f"{name}_{kind}"] for kind in KINDS]
        rounding = 1e-6 * np.std(summary.values[:, summary.names.index(name)])
        assert found == pytest.approx(wanted, rel=0, abs=tolerance * summary.sd[name] + rounding)


def assert_like_infer(prior, result, table, noise, rows, tolerance=0.02, predict=None, **future):
    """These rows are what `infer` gives, or say what it raises."""
    model = prior.model
    for place in rows:
        cells, row = table.iloc[place], result.iloc[place]
        data = {n: v for n, v in cells.dropna().items() if n in model.layout.columns}
        own = {
            name: cells[entry] if isinstance(entry, str) else entry for name, entry in noise.items()
        }
        conditions = {name: cells[name] for name in model.conditions.names}
        try:
            posterior = prior.infer(data, own, conditions=conditions)
        except uq.UqpopError as error:
            refusal = str(error)
        else:
            refusal = None
        if refusal:
            assert row["status"] == refusal
            assert row.drop("status").isna().all()
            continue
        assert row["status"] == posterior.status
        assert_agrees(row, posterior, tolerance)
        assert row["log_evidence"] == pytest.approx(posterior.log_evidence, abs=0.02)
        assert 1 + row["information_gain"] == pytest.approx(1 + posterior.information_gain, 0.02)
        assert abs(row["p_value"] - posterior.p_value) <= min(0.02, posterior.p_value / 3 + 4e-4)
        if predict:
            assert_agrees(row, posterior.predict(outputs=predict, **future), tolerance)


def telling(result, count=4):
    """The places of the first few rows, and of the least usual ones."""
    unusual = np.argsort(result["p_value"].to_numpy())
    return [*range(count), *unusual[np.geomspace(1, len(result) / 5, count).astype(int) - 1]]

"""The results behind the stored fixtures, and the figures by which each is recognised.

Each format's folder was written by the release that introduced it, with its counts of samples
turned down to keep the files small: python -m tests.storage.saved FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

X, NORMAL, LEVEL = np.linspace(-1, 1, 6), stats.norm(), stats.loguniform(0.2, 1)
HINGE = uq.Model(lambda a: {"q": np.maximum(a, 0), "y": a}, {"a": NORMAL}, True)
LINE = uq.Model(lambda a: {"u": a[:, None] * (2 + X), "y": a + 5}, {"a": NORMAL}, True)
TIMED = uq.Model(lambda a, t: {"y": a * (1 + t)}, {"a": NORMAL}, True, {"t": stats.uniform(0, 2)})
PAIR = uq.Model(
    lambda a, b: {"x": np.exp(a / 2), "z": a + b, "y": b}, dict.fromkeys("ab", NORMAL), True
)
FOLD = uq.Model(
    lambda a, t: {"q": np.maximum(a, -2 * a) * (1 + t), "y": a},
    TIMED.initial,
    True,
    TIMED.conditions,
)
NOISES = {
    "normal": [0.5, 0.6],
    "additive": stats.t(4, 0, 0.5),
    "unknown": uq.Unknown(LEVEL),
    "relative": uq.noise.Relative(0.1, 0.2),
    "lognormal": uq.noise.Lognormal(0.1),
    "biased": uq.noise.Biased(uq.noise.Censored(0.5, low=5.3), bias=stats.norm(0, 0.2)),
}
CURVES = {
    "correlated": uq.noise.Correlated(4 * np.eye(6) + 1),
    "autocorrelated": uq.noise.Autocorrelated(3, 2),
}


def prior(model, table, noise=None, **options):
    return uq.population_prior(model, table, noise, samples=4096, **options)


def bent():
    """Lines whose bend follows their slope, read at their own times."""
    rng = np.random.default_rng(0)
    a, t = rng.normal(0.5, 0.3, 60).repeat(6), rng.uniform(0, 2, 360)
    y = a * (1 + t) + (0.6 * a + rng.normal(0, 0.1, 60).repeat(6)) * np.cos(4 * t)
    table = pd.DataFrame({"t": t, "y": rng.normal(y, 0.02)}, np.arange(60).repeat(6))
    return prior(TIMED, table.rename_axis("part"), {"y": 0.02})


def results():
    """By name: a function that makes the result, its model, and the conditions to ask under."""
    rng, standard = np.random.default_rng(0), uq.standard_prior(LINE, samples=4096)
    a, b = rng.normal(0.4, 0.5, (2, 300))
    curve, t = 0.5 * (2 + X), rng.uniform(0, 2, 30)
    folded = pd.DataFrame({"t": t, "q": rng.normal(rng.normal(1, 0.1, 30) * (1 + t), 0.01)})
    every = (
        {"y": dict.fromkeys(NOISES, (5.3, 5.8)), "u": dict.fromkeys(CURVES, curve)},
        {"y": NOISES, "u": CURVES},
    )
    makers = {
        "point-mass": (HINGE, lambda: prior(HINGE, pd.DataFrame({"q": a.clip(0)}))),
        "kde": (HINGE, lambda: prior(HINGE, {"y": stats.norm(0.3, 0.5)}, estimator="kde")),
        "joint": (PAIR, lambda: prior(PAIR, pd.DataFrame(PAIR(a=a, b=b))[["x", "z"]])),
        "fold": (FOLD, lambda: prior(FOLD, folded, {"q": 0.01}, estimator="hierarchical")),
        "learned-error": (
            TIMED,
            lambda: bent().infer(
                {"y": [0.9, 0.6]}, {"y": stats.t(4, 0, 0.1)}, conditions={"t": [0.2, 0.6]}
            ),
        ),
        "every-noise": (LINE, lambda: standard.infer(*every)),
        "discrepancy": (
            LINE,
            lambda: standard.infer({"u": curve}, {"u": uq.noise.KennedyOHagan(0.5, 1.0, 2.0)}),
        ),
        "embedded": (
            LINE,
            lambda: standard.infer({"u": curve}, {"u": uq.noise.Embedded(1.0, {"a": 0.3})}),
        ),
        "conjugate": (
            LINE,
            lambda: standard.infer({"y": [5.2, 5.9, 5.5]}, {"y": uq.noise.Conjugate(0.5, 6)}),
        ),
        "chains": (LINE, lambda: standard.infer({"y": 5.2}, {"y": 0.5}, "metropolis")),
        "simulated": (LINE, lambda: standard.infer({"y": 5.2}, method="abc")),
        "two-steps": (
            LINE,
            lambda: standard.infer({"y": 5.2}, {"y": 0.5}).infer({"y": 5.9}, {"y": 0.5}, "laplace"),
        ),
    }
    return {name: (make, model) for name, (model, make) in makers.items()}


def figures(result):
    """Means and sds of the parameters and of a prediction, before and after one more reading."""
    conditions = {"t": 1.5} if len(result.model.conditions) else None
    found = [result, result.predict(outputs="y", conditions=conditions)]
    if getattr(result, "method", "") not in ("linear", "abc"):  # their noise stands alone
        reading = {"y": {"later": found[1].mean["y"] + found[1].sd["y"]}}
        found.append(result.infer(reading, {"y": {"later": 0.3}}, conditions=conditions))
    return [[each.mean[name], each.sd[name]] for each in found for name in each.names]


if __name__ == "__main__":
    folder, expected = Path(sys.argv[1]), {}
    for name, (make, _) in results().items():
        (result := make()).save(folder / f"{name}.npz")
        expected[name] = figures(result)
    (folder / "expected.json").write_text(json.dumps(expected))

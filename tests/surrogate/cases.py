"""Short ways to make models and tables, and to measure a surrogate's true error."""

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq
from uqpop.files import read_archive

UNIT = stats.uniform(0, 1)
CENTRED = stats.uniform(-1, 2)
SQUARE = {"a": UNIT, "b": UNIT}
FIRST = np.array([0])


def model_of(function, initial, **options):
    """The vectorized model whose one output, `y`, is `function`."""
    return uq.Model(lambda **x: {"y": function(**x)}, initial, True, parallel=False, **options)


def numbered(function, count, law=UNIT):
    """The model of `function`, which takes the `count` inputs as rows of one array."""
    initial = {f"x{i}": law for i in range(count)}
    return model_of(lambda **x: function(np.array(list(x.values()))), initial)


def draws(model, count, seed=1):
    scores = np.random.default_rng(seed).normal(size=(count, len(model.inputs)))
    return model.inputs.from_scores(scores)


def table_of(model, points):
    names = [*model.inputs.names, *model.layout.columns]
    return pd.DataFrame(np.hstack([points, model.evaluate(points)]), columns=names)


def true_error(surrogate, model, points=None):
    points = draws(model, 2000, seed=99) if points is None else points
    truth = model.evaluate(points)
    return np.sqrt(np.mean((surrogate.evaluate(points) - truth) ** 2) / truth.var(axis=0).mean())


def reloaded(surrogate, folder):
    surrogate.save(folder / "saved.npz")
    return read_archive(folder / "saved.npz", {"surrogate": uq.Surrogate.from_record})

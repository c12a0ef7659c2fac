"""An output that spans decades, from few runs."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq


def life(a, b):
    return {"life": np.exp(a) / (0.2 + b) ** 2 + 200 * b}


@pytest.mark.parametrize("seed", range(1, 5))
def test_the_log_is_found_where_only_a_kernel_or_a_ridge_fits_it(seed):
    model = uq.Model(life, {"a": stats.norm(8, 2), "b": stats.uniform()}, True)
    points = uq.standard_prior(model).sample(500)
    found = uq.train(model, runs=30, seed=seed)(**points)["life"]
    assert np.median(np.abs(found / life(**points)["life"] - 1)) < 0.02

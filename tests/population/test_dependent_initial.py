"""Where a table shows the parameters, their initial correlation does not shape the prior."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from tests.population.long_tables import line, prior_of, simulated


def initial(correlation):
    covariance = [[4, 2 * correlation], [2 * correlation, 1]]
    return {("a", "b"): stats.multivariate_normal([0, 1], covariance)}


def lines():
    """Only the intercept depends on the covariate, by 0.8."""
    rng = np.random.default_rng(0)
    size = rng.standard_normal((60, 1))
    laws = {"a": rng.normal(0.5 + 0.8 * size, 0.5), "b": stats.norm(1, 0.2)}
    table = simulated(line, laws, rng.uniform(0, 10, (60, 4)), 0.5, rng)
    return table.assign(size=size.repeat(4))


@pytest.mark.parametrize("correlation", [-0.9, 0.95])
def test_spreads_and_effects_are_those_under_an_independent_initial_distribution(correlation):
    apart, tied = (
        prior_of(line, initial(own), lines(), 0.5, covariates=["size"]) for own in (0, correlation)
    )
    assert dict(tied.given(size=0).sd) == pytest.approx(dict(apart.given(size=0).sd), rel=0.04)
    for column in "effect", "sd":
        assert list(tied.effects[column]) == pytest.approx(list(apart.effects[column]), abs=0.01)
    assert (np.abs(tied.effects["effect"] - [0.8, 0]) < 2.5 * tied.effects["sd"]).all()


def test_a_shared_parameter_needs_an_initial_distribution_of_its_own():
    with pytest.raises(uq.UqpopError, match='"b" is shared, but its initial distribution depends'):
        prior_of(line, initial(0.5), lines(), 0.5, shared=["b"])

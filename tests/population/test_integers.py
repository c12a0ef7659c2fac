"""Populations of parameters that are integers or categories."""

import numpy as np
import pytest
from scipy import stats

from tests.population.long_tables import (
    decay,
    line,
    prior_of,
    simulated,
)


def test_an_integer_with_many_values_keeps_its_spread():
    rng, laws = np.random.default_rng(0), {"a": stats.binom(12, 0.5, loc=1), "k": 0.7}
    table = simulated(decay, laws, rng.uniform(0, 2, (200, 2)), 0.2, rng)
    initial = {"a": stats.randint(1, 20), "k": stats.lognorm(1)}
    prior = prior_of(decay, initial, table, 0.2, shared=["k"])
    assert (prior.mean["a"], prior.sd["a"]) == pytest.approx((7, 3**0.5), abs=0.3)


def plies(n, b, t):
    return {"y": n + b + 0.1 * n * t}


@pytest.mark.parametrize(
    ("count", "most", "span", "noise"),
    [(stats.binom(12, 0.5, loc=1), 20, 4, 0.3), (stats.bernoulli(0.3), 2, 10, None)],
)
def test_an_integer_in_doubt_keeps_its_spread_and_so_does_what_offsets_it(count, most, span, noise):
    rng = np.random.default_rng(1)
    table = simulated(
        plies, {"n": count, "b": stats.norm()}, rng.uniform(0, span, (200, 4)), 0.3, rng
    )
    prior = prior_of(plies, {"n": stats.randint(0, most), "b": stats.norm(0, 3)}, table, noise)
    assert dict(prior.sd) == pytest.approx({"n": count.std(), "b": 1}, rel=0.2)
    assert prior.noise["y"] == pytest.approx(0.3, rel=0.1)


def shares_of(prior, values):
    return [prior.weights @ (prior.values[:, 0] == value) for value in values]


def test_categories_that_have_no_order_keep_their_shares():
    def offset(kind, b, t):
        return {"y": np.select([kind == "x", kind == "y", kind == "z"], [0, 3, 1], 2) + b * t}

    for rng in map(np.random.default_rng, range(2)):
        kinds = rng.permutation(np.repeat(list("xyzw"), [40, 8, 8, 24]))[:, None]
        laws = {"kind": kinds, "b": stats.norm(1, 0.2)}
        table = simulated(offset, laws, rng.uniform(0, 10, (80, 5)), 0.4, rng)
        prior = prior_of(offset, {"kind": list("xyzw"), "b": stats.norm(1, 1)}, table, None)
        assert shares_of(prior, range(4)) == pytest.approx([0.5, 0.1, 0.1, 0.3], abs=0.07)


def test_two_counts_that_are_certain_are_not_smeared_over_the_others():
    rng, counts = np.random.default_rng(0), np.repeat([2, 5], 40)[:, None]
    table = simulated(
        line, {"a": counts, "b": stats.norm(1, 0.2)}, rng.uniform(0, 10, (80, 4)), 0.05, rng
    )
    prior = prior_of(line, {"a": stats.randint(1, 7), "b": stats.norm(1, 1)}, table, None)
    assert shares_of(prior, [2, 5]) == pytest.approx([0.5, 0.5], abs=0.03)

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from benchmarks.sensitivity import G4, ISHIGAMI
from tests.surrogate.cases import UNIT, model_of, numbered


def linear_gaussian(weights, covariance):
    """The effects of weights @ x, from its conditional variances in every order."""

    def left(known):
        rest = covariance
        if known:
            cross = covariance[:, known]
            rest = covariance - cross @ np.linalg.solve(cross[known], cross.T)
        return weights @ rest @ weights

    effects = np.zeros(len(weights))
    for order in map(list, permutations(range(len(weights)))):
        effects[order] -= np.diff([left(order[:k]) for k in range(len(order) + 1)])
    return effects / effects.sum()


@pytest.mark.parametrize("count", [3, 6])
def test_correlated_linear_gaussians_have_their_closed_form(count):
    root = np.random.default_rng(0).normal(size=(count, count))
    weights, names = np.arange(count, dtype=float), tuple("abcdef"[:count])
    law = stats.multivariate_normal(np.ones(count), root @ root.T)
    effects = uq.shapley(model_of(lambda **x: weights @ [*x.values()], {names: law}), "y")
    assert effects.to_numpy() == pytest.approx(linear_gaussian(weights, law.cov), abs=0.015)
    assert tuple(effects.index) == names
    assert "±" in repr(effects)


def test_ishigamis_interaction_is_shared_evenly():
    effects = uq.shapley(numbered(ISHIGAMI.function, 3), "y")
    assert effects.to_numpy() == pytest.approx(ISHIGAMI.indices.mean(axis=1), abs=0.005)


def test_the_errors_cover_the_effects_of_sobols_g_function():
    parts, truth = G4.indices[:, 0] * G4.sd**2, np.zeros(4)
    for members in np.array(list(np.ndindex(2, 2, 2, 2))[1:], bool):
        truth[members] += parts[members].prod() / members.sum() / G4.sd**2
    model = numbered(G4.function, 4)
    found = [uq.shapley(model, "y", samples=4096, seed=seed) for seed in range(12)]
    assert 0.8 < np.mean([np.abs(effects - truth) < effects.error for effects in found]) < 1


def test_a_posterior_has_the_effects_of_the_uncertainty_that_is_left():
    def outputs(a, b, c, load):
        return {"seen": a + b, "y": load * (a + 2 * b + c)}

    model = uq.Model(outputs, dict.fromkeys("abc", stats.norm()), True, {"load": UNIT})
    posterior = uq.standard_prior(model).infer({"seen": 1}, {"seen": 0.3}, conditions={"load": 1})
    covariance = np.linalg.inv(np.eye(3) + np.outer([1, 1, 0], [1, 1, 0]) / 0.09)
    effects = uq.shapley(posterior, "y", conditions={"load": 0.5})
    expected = linear_gaussian(np.array([1.0, 2, 1]), covariance)
    assert effects.to_numpy() == pytest.approx(expected, abs=0.02)


def test_a_curved_dependence_is_no_correlation():
    # b = a² + 0.3 z is uncorrelated with a, which yet explains 2 / 2.09 of its variance.
    model = model_of(lambda a, b: b, {"a": stats.norm(), "b": stats.norm(0, 5)})

    class Banana:
        def __init__(self):
            self.model = model

        def sample(self, n, seed):
            import pandas as pd

            a, z = seed.normal(size=(2, n))
            return pd.DataFrame({"a": a, "b": a * a + 0.3 * z})

    assert uq.shapley(Banana(), "y")["a"] == pytest.approx(1 / 2.09, abs=0.015)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (3, "needs a model"),
        (model_of(lambda a: 0 * a, {"a": UNIT}), "constant"),
        (model_of(lambda a: np.sqrt(a - 0.5), {"a": UNIT}), "no finite"),
        (model_of(lambda a: 1 / a, {"a": stats.norm(1, 0.5)}), "no variance"),
    ],
)
def test_what_has_no_variance_to_divide_is_refused(source, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.shapley(source, "y")

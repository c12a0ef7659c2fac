"""A surrogate's error is carried into the likelihood and predictions."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq

ERROR = np.array([[0.25, 0.2], [0.2, 0.25]])


class Rough(uq.Model):
    """Claims a known, correlated error."""

    def error_covariance(self, columns):
        return ERROR[np.ix_(columns, columns)]

    def error_sd(self, columns):
        return np.sqrt(np.diag(ERROR))[columns]


PRIOR = uq.standard_prior(Rough(lambda a: {"x": a, "y": -a}, {"a": stats.norm(0, 1)}, True))


@pytest.mark.parametrize("count", [5, 400])
def test_the_error_stays_alike_over_half_a_score_of_the_conditions(count):
    conditions = dict.fromkeys("tu", stats.norm())
    model = Rough(lambda a, t, u: {"x": a * t}, {"a": stats.norm()}, True, conditions)
    rng = np.random.default_rng(0)
    t, u = places = rng.normal(size=(2, count)) * [[1], [0.2]]
    error = 0.25 * np.exp(-2 * ((places[..., None] - places[:, None]) ** 2).sum(axis=0))
    law = stats.multivariate_normal(cov=np.outer(t, t) + error + 0.01 * np.eye(count))
    x = law.rvs(random_state=rng)
    found = uq.standard_prior(model).infer({"x": x}, {"x": 0.1}, conditions={"t": t, "u": u})
    assert found.log_evidence == pytest.approx(law.logpdf(x), abs=0.02)


@pytest.mark.parametrize("noise", [0.3, stats.t(1e6, 0, 0.3)], ids=["integrated out", "sampled"])
def test_repeats_share_the_error_and_predictions_learn_it(noise):
    data = np.random.default_rng(0).normal(1, 0.3, 20)
    posterior, variance = PRIOR.infer({"x": data}, {"x": noise}), 1.25 + 0.09 / 20
    assert posterior.mean["a"] == pytest.approx(data.mean() / variance, abs=0.01)
    assert posterior.sd["a"] == pytest.approx(np.sqrt(1 - 1 / variance), rel=0.02)
    joint = stats.multivariate_normal(cov=1.25 + 0.09 * np.eye(20))
    assert posterior.log_evidence == pytest.approx(joint.logpdf(data), abs=0.03)
    prediction = posterior.predict()
    for name, covariance in ("x", 1.25), ("y", -0.8):
        sd = np.sqrt(1.25 - covariance**2 / variance)
        assert prediction.mean[name] == pytest.approx(
            covariance / variance * data.mean(), abs=0.03 * sd
        )
        assert prediction.sd[name] == pytest.approx(sd, rel=0.03)


def test_the_population_is_widened_by_the_error():
    prior = uq.population_prior(PRIOR.model, {"x": stats.norm(0.2, 0.3)})
    assert prior.sd["a"] == pytest.approx(np.hypot(0.3, 0.5), rel=0.01)


def test_no_answer_comes_from_where_runs_crashed():
    def function(a, b):
        if a > 0.85:
            raise RuntimeError("diverged")
        return {"x": a, "y": a + b}

    unit = stats.uniform(0, 1)
    prior = uq.standard_prior(uq.train(uq.Model(function, {"a": unit, "b": unit}), runs=128))
    assert prior.infer({"x": 0.4}, {"x": 0.05}).mean["a"] == pytest.approx(0.4, abs=1e-3)
    with pytest.raises(uq.UqpopError, match="runs failed"):
        prior.infer({"x": 0.93}, {"x": 0.02})

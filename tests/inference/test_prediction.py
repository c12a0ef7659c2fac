import numpy as np
import pytest
from scipy import stats

import uqpop as uq

TIMES = np.array([1.0, 2.0, 3.0])
MODEL = uq.Model(lambda a: {"q": a, "u": np.outer(a, TIMES)}, {"a": stats.norm(0, 1)}, True)
POSTERIOR = uq.standard_prior(MODEL).infer({"q": 1.0}, {"q": 1.0})  # N(0.5, variance 0.5)


def test_noise_turns_a_prediction_of_outputs_into_one_of_measurements():
    assert POSTERIOR.predict().sd["q"] == pytest.approx(0.5**0.5, rel=1e-3)
    measured = POSTERIOR.predict({"q": 2.0})
    assert measured.interval(0.9)["q"] == pytest.approx(
        stats.norm.interval(0.9, 0.5, 4.5**0.5), abs=0.02
    )
    assert measured.sd["u[0]"] == pytest.approx(0.5**0.5, rel=1e-3)


def test_a_curve_is_summarised_whole_and_by_point():
    prediction = POSTERIOR.predict(outputs="u")
    np.testing.assert_allclose(prediction.mean["u"], 0.5 * TIMES, rtol=1e-3)
    np.testing.assert_allclose(
        prediction.interval(0.9)["u"],
        stats.norm.interval(0.9, 0.5 * TIMES, 0.5**0.5 * TIMES),
        atol=0.01,
    )
    assert list(prediction.sample(3)) == ["u[0]", "u[1]", "u[2]"]


def test_a_gap_in_a_measured_curve_is_left_out():
    posterior = uq.standard_prior(MODEL).infer({"u": [1.0, np.nan, 2.0]}, {"u": [1, 5, 2]})
    precision = 1 + 1 + 9 / 4
    assert posterior.mean["a"] == pytest.approx((1 + 6 / 4) / precision, abs=1e-3)


def test_an_output_that_is_often_infinite_has_no_mean_and_spoils_no_other():
    model = uq.Model(
        lambda a: {"q": a, "life": np.where(a > 0.8, np.inf, a)}, {"a": stats.uniform()}, True
    )
    prediction = uq.standard_prior(model).predict()
    assert prediction.mean["q"] == pytest.approx(0.5, abs=1e-3)
    with pytest.raises(uq.UqpopError, match=r'"life" for 20\.0%'):
        prediction.mean["life"]
    assert "undefined" in str(prediction)


def test_a_wide_field_is_predicted_from_fewer_samples():
    shape = np.linspace(0, 1, 3000)
    model = uq.Model(lambda a: {"u": np.outer(a, shape)}, {"a": stats.norm(2, 1)}, vectorized=True)
    prediction = uq.standard_prior(model).predict()
    assert prediction.values.nbytes < 100e6
    np.testing.assert_allclose(prediction.mean["u"], 2 * shape, atol=0.06)


def test_a_standard_deviation_that_does_not_exist_is_not_given():
    model = uq.Model(
        lambda a: {"q": 1 / a, "skewed": np.exp(3 * a)}, {"a": stats.norm(1, 0.5)}, True
    )
    prediction = uq.standard_prior(model).predict()
    with pytest.raises(uq.UqpopError, match="no standard deviation"):
        prediction.sd["q"]
    assert "none" in str(prediction)
    assert prediction.sd["skewed"] == pytest.approx(stats.lognorm(1.5, 0, np.e**3).std(), rel=0.1)

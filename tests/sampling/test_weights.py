import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

from uqpop.sampling.weights import normalise, quantiles, resample, statistics

LOG_WEIGHTS = arrays(float, st.integers(1, 30), elements=st.floats(-1e4, 1e4))
QUICK = settings(max_examples=50, derandomize=True, deadline=None)


@QUICK
@given(LOG_WEIGHTS)
def test_normalising_is_softmax_and_logsumexp(log_weights):
    weights, log_total = normalise(log_weights)
    np.testing.assert_allclose(weights, special.softmax(log_weights), atol=1e-12)
    assert log_total == pytest.approx(special.logsumexp(log_weights))


@QUICK
@given(LOG_WEIGHTS, st.integers(1, 200))
def test_resampling_copies_each_row_its_expected_number_of_times_within_one(log_weights, count):
    weights = normalise(log_weights / 1e3)[0]
    copies = np.bincount(resample(weights, count, np.random.default_rng(0)), minlength=len(weights))
    assert (np.abs(copies - count * weights) < 1 + 1e-9).all()


@QUICK
@given(arrays(int, 12, elements=st.integers(1, 5)), st.floats(0.01, 0.99))
def test_whole_weights_give_the_quantiles_of_repeated_values(counts, level):
    values = np.random.default_rng(0).normal(size=12)
    truth = np.quantile(np.repeat(values, counts), level, method="inverted_cdf")
    assert quantiles(values, counts.astype(float), np.array([level]))[0] == truth


@pytest.mark.parametrize("count", [1, 15, 16, 1001])
@pytest.mark.parametrize(
    "shape",
    [
        lambda z: z,
        lambda z: 1e9 + 1e-4 * z,
        lambda z: -(10 ** (8 * z)),
        np.round,
        lambda z: np.where(z > 1, np.inf, z),
    ],
)
def test_many_posteriors_get_numpys_weighted_quantiles_at_any_scale(count, shape):
    rng, levels = np.random.default_rng(0), np.array([0.001, 0.05, 0.5, 0.95, 0.999])
    values, weights = shape(rng.normal(size=(3, count, 4))), rng.dirichlet(np.ones(count), 3)
    found = statistics(values, weights, levels)[..., 2:]
    for own, each, shares in zip(found, values, weights, strict=True):
        truth = np.quantile(each, levels, axis=0, weights=shares, method="inverted_cdf")
        np.testing.assert_array_equal(own, truth.T)

"""Kennedy-O'Hagan and embedded model error, predictions by source, and predictive checks."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import uqpop as uq
from tests.inference.known import assert_matches, by_algebra, by_quadrature
from uqpop import noise as nz
from uqpop.likelihood.noise.process import Process, matern

X = np.linspace(0, 2, 13)
SEEN = np.arange(13) % 3 != 1
Y = np.where(SEEN, X + 0.5 * np.sin(3 * X), np.nan)
logpdf = stats.norm.logpdf


@cache
def slope():
    model = uq.Model(lambda a: {"u": a[:, None] * X, "far": 5 * a}, {"a": stats.norm()}, True)
    return uq.standard_prior(model, samples=2**13)


def kernel(sd, length, x=X):
    r = np.sqrt(5) * np.abs(x[:, None] - x) / length
    return sd**2 * (1 + r + r**2 / 3) * np.exp(-r)


def regression(sd, length, noise=0.1):
    """The posterior of the slope, and the mean and variance of the true curve."""
    joint, white = np.outer(X, X) + kernel(sd, length), noise**2 * np.eye(SEEN.sum())
    gain = joint[:, SEEN] @ np.linalg.inv(joint[SEEN][:, SEEN] + white)
    known = by_algebra("a", X[SEEN, None], Y[SEEN], kernel(sd, length, X[SEEN]) + white)
    return known, gain @ Y[SEEN], np.diag(joint - gain @ joint[SEEN])


def assert_predicts(prediction, mean, variance, name="u"):
    assert np.abs((prediction.mean[name] - mean) / np.sqrt(variance)).max() < 0.05
    assert prediction.sd[name] == pytest.approx(np.sqrt(variance), rel=0.05)


def test_a_known_discrepancy_gives_gaussian_process_regression():
    noise = {"u": nz.KennedyOHagan(0.1, 0.4, 0.6, X)}
    posterior, (known, mean, variance) = slope().infer({"u": Y}, noise), regression(0.4, 0.6)
    assert_matches(posterior, known)
    assert_predicts(posterior.predict(), mean, variance)
    assert_predicts(posterior.predict(noise), mean, variance + 0.01)
    assert_predicts(slope().predict(noise), 0, X**2 + 0.16 + 0.01)
    error = kernel(0.4, 0.6)
    left = error - error[:, SEEN] @ np.linalg.solve(
        error[SEEN][:, SEEN] + 0.01 * np.eye(9), error[SEEN]
    )
    parts = posterior.predict(noise, outputs="u").variance_by_source
    assert parts["model_error"].to_numpy() == pytest.approx(np.diag(left), rel=0.1)
    assert parts["noise"].to_numpy() == pytest.approx(0.01, rel=0.1)


def test_a_discrepancys_size_and_length_are_integrated_out(tmp_path):
    noise = {"u": nz.KennedyOHagan(0.1, stats.uniform(0.1, 0.9), stats.uniform(0.2, 1.8), X)}
    slope().infer({"u": Y}, noise).save(tmp_path / "posterior.npz")
    posterior, fits = uq.load(tmp_path / "posterior.npz", slope().model), []

    def log_density(discrepancy_u, discrepancy_length_u):
        fits.extend(map(regression, discrepancy_u.flat, discrepancy_length_u.flat))
        return np.reshape([fit[0].log_evidence for fit in fits], (25, 25)) - np.log(0.9 * 1.8)

    known = by_quadrature(log_density, 25, discrepancy_u=(0.1, 1), discrepancy_length_u=(0.2, 2))
    assert_matches(posterior, known)
    weights, (means, variances) = (
        known.weights.ravel(),
        np.array([f[1:] for f in fits]).swapaxes(0, 1),
    )
    mean = weights @ means
    assert_predicts(posterior.predict(), mean, weights @ (variances + means**2) - mean**2)


def test_a_discrepancy_along_a_condition_is_shared_by_updates_with_unknown_noise():
    model = uq.Model(
        lambda a, x: {"u": a * x}, {"a": stats.norm()}, True, {"x": stats.uniform(0, 2)}
    )
    noise = {"u": nz.KennedyOHagan(uq.Unknown(stats.uniform(0.05, 0.25)), 0.4, 0.6)}
    posterior = uq.standard_prior(model, samples=2**13)
    for part in slice(4), slice(4, None):
        posterior = posterior.infer({"u": Y[SEEN][part]}, noise, conditions={"x": X[SEEN][part]})
    fits = [regression(0.4, 0.6, level) for level in np.arange(0.0525, 0.3, 0.005)]
    evidences = np.array([fit[0].log_evidence for fit in fits])
    assert_matches(
        posterior, by_quadrature(lambda noise_u: evidences + np.log(4), 50, noise_u=(0.05, 0.3))
    )
    weights, (means, variances) = (
        special.softmax(evidences),
        np.array([f[1:] for f in fits])[..., 4].T,
    )
    variance = weights @ (variances + means**2) - (weights @ means) ** 2
    assert_predicts(posterior.predict(conditions={"x": X[4]}), weights @ means, variance)
    with pytest.raises(uq.UqpopError, match="one discrepancy"):
        posterior.infer({"u": 1.0}, {"u": 0.1}, conditions={"x": 1.0})


def test_interpolating_between_lengths_keeps_the_log_density():
    x, rng = np.linspace(0, 2, 100), np.random.default_rng(0)
    misses, lengths = np.sin(3 * x) + 0.02 * rng.standard_normal(100), np.geomspace(0.1, 3, 23)
    process = Process(np.abs(x[:, None] - x), matern, np.full(100, 0.02))
    exact = [
        stats.multivariate_normal(cov=kernel(1, length, x) + 4e-4 * np.eye(100)).logpdf(misses)
        for length in lengths
    ]
    found = process.log_density(np.tile(misses, (23, 1)), 1.0, 1.0, lengths[:, None])
    # Lengths that are e¹⁰⁰ times less likely than the best need less accuracy.
    assert (np.abs(found - exact) < 0.02 + 1e-3 * (max(exact) - np.array(exact))).all()


def test_an_embedded_error_gives_the_quadrature_and_reaches_unmeasured_outputs(tmp_path):
    noise = {"u": nz.Embedded(0.1, "a")}
    slope().infer({"u": Y}, noise).save(tmp_path / "posterior.npz")
    posterior = uq.load(tmp_path / "posterior.npz", slope().model)

    def log_density(a, spread_a):
        pairs = zip(X[SEEN], Y[SEEN], strict=True)
        return logpdf(a) + sum(logpdf(y, a * x, np.hypot(0.1, spread_a * x)) for x, y in pairs)

    known = by_quadrature(log_density, a=(-1, 3), spread_a=(0, 1))
    assert_matches(posterior, known)
    parts = {"parameters": 25 * known.sd["a"] ** 2, "surrogate": 0, "noise": 0.25}
    parts["model_error"] = 25 * known.average(known.grid["spread_a"] ** 2)
    future = posterior.predict(noise | {"far": 0.5})
    assert future.variance_by_source.loc["far"].to_dict() == pytest.approx(parts, rel=0.06)
    assert_predicts(future, 5 * known.mean["a"], sum(parts.values()), "far")


def test_an_error_embedded_in_a_curved_surrogate_works_under_a_population_prior():
    initial = {"a": stats.norm(), "b": stats.norm()}
    model = uq.Model(lambda a, b: {"p": a, "y": a**2 + b}, initial, vectorized=True)
    prior = uq.population_prior(uq.train(model, runs=30), {"p": stats.norm(1, 0.4)}, samples=2**13)
    values = np.array([1.2, 2.5, 1.9])
    posterior = prior.infer({"y": values}, {"y": nz.Embedded(0.2, {"a": 0.3, "b": 0.1})})

    def log_density(a, b):
        sd = np.sqrt(0.2**2 + 4 * a**2 * 0.3**2 + 2 * 0.3**4 + 0.1**2)
        return logpdf(a, 1, 0.4) + logpdf(b) + sum(logpdf(y, a**2 + 0.09 + b, sd) for y in values)

    assert_matches(posterior, by_quadrature(log_density, a=(-1, 3), b=(-4, 4)))


def test_a_surrogates_share_of_the_variance_is_its_own_squared_error():
    model = uq.Model(lambda a: {"y": np.abs(a)}, {"a": stats.uniform(-1, 2)}, vectorized=True)
    surrogate = uq.train(model, runs=12)
    parts = uq.standard_prior(surrogate).predict().variance_by_source.loc["y"]
    local = surrogate.error_at(a=np.linspace(-1, 1, 1001))["y"]
    assert parts["surrogate"] == pytest.approx(np.mean(local**2), rel=0.02)
    assert parts["parameters"] == pytest.approx(surrogate.sd["y"] ** 2, rel=0.02)
    assert parts["model_error"] == parts["noise"] == 0


def test_the_chance_of_passing_a_limit_is_that_of_the_normal_law():
    future = slope().predict({"far": 12.0})
    assert future.probability("far", above=20) == pytest.approx(stats.norm.sf(20 / 13), abs=0.003)
    assert slope().probability("a", above=-1, below=1) == pytest.approx(0.6827, abs=0.001)
    assert future.probability("u", below=1)[1:] == pytest.approx(
        stats.norm.cdf(1 / X[1:]), abs=0.001
    )
    with pytest.raises(uq.UqpopError, match="above=, below="):
        future.probability("far")


def test_a_predictive_check_passes_a_right_model_and_names_each_fault():
    right = X + 0.1 * np.random.default_rng(0).standard_normal(13)

    def check(values, noise):
        return slope().infer({"u": values}, {"u": noise}, check=False).predictive_check()

    assert check(right, 0.1).passed
    assert "outlier" in repr(check(right + 0.6 * (X == 1), 0.1))
    bent = X + 0.5 * np.sin(3 * X)
    assert "in runs" in repr(check(bent, 0.3))
    assert "scatter more" in repr(check(bent, 0.1))
    assert check(bent, nz.KennedyOHagan(0.1, 0.4, 0.6, X)).passed


def test_a_predictive_check_has_the_p_value_of_the_chi_squared_law():
    values = np.array([1.0, 2.5, 0.2, 1.9])
    check = slope().infer({"far": values}, {"far": 0.6}).predictive_check()
    known = by_algebra("a", np.full((4, 1), 5.0), values, 0.36 * np.eye(4))
    fitted = stats.norm(5 * known.mean["a"], 5 * known.sd["a"])
    p = fitted.expect(lambda y: stats.chi2.sf(((values - y) ** 2).sum() / 0.36, 4))
    assert check.p_values.loc["far", "scatter"] == pytest.approx(p, abs=0.015)
    quantiles = stats.norm.cdf(values, fitted.mean(), np.hypot(fitted.std(), 0.6))
    assert check.readings["quantile"].to_numpy() == pytest.approx(quantiles, abs=0.025)

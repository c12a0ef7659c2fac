"""Bayesian linear regression in closed form, and the comparison of models by their evidence."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from tests.inference.known import assert_matches, by_algebra, by_quadrature

X = np.linspace(-1, 1, 8)
Y = 1 + 2 * X + np.array([0.3, -0.2, 0.1, 0.4, -0.5, 0.0, 0.2, -0.3])
NEW = 2.0


def polynomial(order, sd=3.0, unit=1.0):
    names = [f"c{k}" for k in range(order + 1)]

    def function(**c):
        values = np.column_stack([c[name] for name in names])
        design = np.vander(np.r_[X, NEW], order + 1, increasing=True) * unit
        return {"y": values @ design[:-1].T, "new": values @ design[-1]}

    model = uq.Model(function, dict.fromkeys(names, stats.norm(0, sd)), vectorized=True)
    return uq.standard_prior(model, samples=4096)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_known_noise_gives_the_normal_posterior_to_rounding(unit):
    posterior = polynomial(2, unit=unit).infer({"y": Y * unit}, {"y": 0.3 * unit}, "linear")
    design = np.vander(X, 3, increasing=True)
    known = by_algebra(posterior.names, design, Y, 0.09 * np.eye(8), variance=9.0)
    assert dict(posterior.mean) == pytest.approx(known.mean, abs=1e-9)
    assert dict(posterior.sd) == pytest.approx(known.sd, rel=1e-9)
    assert posterior.log_evidence + 8 * np.log(unit) == pytest.approx(known.log_evidence, abs=1e-8)
    covariance = np.linalg.inv(design.T @ design / 0.09 + np.eye(3) / 9)
    fit = stats.norm.logpdf(Y, design @ list(known.mean.values()), 0.3).sum()
    fit -= np.trace(design @ covariance @ design.T) / 0.18
    assert posterior.fit + 8 * np.log(unit) == pytest.approx(fit, abs=1e-7)
    assert posterior.complexity == pytest.approx(fit - known.log_evidence, abs=1e-7)


def test_a_very_wide_prior_gives_least_squares():
    posterior = polynomial(1, sd=1e6).infer({"y": Y}, {"y": 0.3}, "linear")
    assert list(posterior.mean.values()) == pytest.approx(np.polyfit(X, Y, 1)[::-1], rel=1e-7)


def test_conjugate_noise_gives_the_quadrature_of_the_normal_inverse_gamma_prior():
    noise = uq.noise.Conjugate(0.5, freedom=4)
    posterior = polynomial(0).infer({"y": Y}, {"y": noise})

    def log_density(c0, noise_y):
        prior = stats.invgamma(2, scale=0.5).logpdf(noise_y**2) + np.log(2 * noise_y)
        prior += stats.norm.logpdf(c0, 0, 3 * noise_y / 0.5)
        return prior + sum(stats.norm.logpdf(y, c0, noise_y) for y in Y)

    known = by_quadrature(log_density, 501, c0=(-3, 5), noise_y=(0.3, 6))
    assert_matches(posterior, known)
    assert dict(posterior.map) == pytest.approx(known.peak, abs=0.015)
    fit = known.average(sum(stats.norm.logpdf(y, *known.grid.values()) for y in Y))
    assert posterior.fit == pytest.approx(fit, abs=0.01)


def test_conjugate_noise_predicts_students_t_and_survives_saving(tmp_path):
    prior, noise = polynomial(1), {("y", "new"): uq.noise.Conjugate(0.5)}
    prior.infer({"y": np.where(X < 0, Y, np.nan)}, noise).save(tmp_path / "half.npz")
    half = uq.load(tmp_path / "half.npz", prior.model)
    posterior = half.infer({"y": np.where(X < 0, np.nan, Y)}, noise)
    design, row = np.vander(X, 2, increasing=True), np.array([1, NEW])
    marginal = stats.multivariate_t(np.zeros(8), 0.25 * np.eye(8) + 9 * design @ design.T, df=2)
    assert posterior.total_log_evidence == pytest.approx(marginal.logpdf(Y), abs=1e-8)
    shape = np.linalg.inv(design.T @ design + np.eye(2) / 36)
    mean = shape @ design.T @ Y
    variance = (2 * 0.25 + Y @ (Y - design @ mean)) / 10
    for measured, extra in (None, 0), (noise, 1):
        law = stats.t(10, row @ mean, np.sqrt(variance * (extra + row @ shape @ row)))
        found = posterior.predict(measured).interval(0.95)["new"]
        assert found == pytest.approx(law.interval(0.95), abs=0.04 * law.std())


@pytest.mark.parametrize("noise", [stats.t(4), uq.Unknown(stats.uniform(0.1, 1))])
def test_the_closed_form_refuses_noise_that_it_does_not_cover(noise):
    with pytest.raises(uq.UqpopError, match="closed form needs"):
        polynomial(1).infer({"y": Y}, {"y": noise}, "linear")


def test_conjugate_noise_refuses_what_would_change_its_meaning():
    prior, noise = polynomial(1), {"y": uq.noise.Conjugate(0.5)}
    with pytest.raises(uq.UqpopError, match='method="linear"'):
        prior.infer({"y": Y}, noise, "smc")
    with pytest.raises(uq.UqpopError, match="one noise for all"):
        prior.infer({"y": Y, "new": 5.0}, noise | {"new": 1.0})
    with pytest.raises(uq.UqpopError, match="only from a posterior"):
        prior.predict(noise)


def test_bayes_factors_choose_the_true_order():
    posteriors = {k: polynomial(k).infer({"y": Y}, {"y": 0.3}, check=False) for k in range(4)}
    table = uq.bayes_factors(posteriors)
    designs = (np.vander(X, k + 1) for k in range(4))
    exact = [
        stats.multivariate_normal(cov=9 * a @ a.T + 0.09 * np.eye(8)).logpdf(Y) for a in designs
    ]
    assert table["log_bayes_factor"].to_numpy() == pytest.approx(exact - max(exact), abs=0.1)
    assert table["probability"].idxmax() == 1
    assert table["complexity"].is_monotonic_increasing


def test_bayes_factors_need_the_same_readings():
    one, other = (polynomial(1).infer({"y": y}, {"y": 0.3}, "linear") for y in (Y, Y + 1))
    with pytest.raises(uq.UqpopError, match="different readings"):
        uq.bayes_factors({"one": one, "other": other})
    with pytest.raises(uq.UqpopError, match="must be a posterior"):
        uq.bayes_factors({"one": one, "other": one.prior})


def test_under_a_population_prior_complexity_is_the_divergence_from_that_prior():
    model = uq.Model(lambda a: {"y": a}, {"a": stats.norm(0, 2)}, vectorized=True)
    posterior = uq.population_prior(model, {"y": stats.norm()}).infer({"y": 1.0}, {"y": 1.0})
    assert posterior.complexity == pytest.approx((0.5 + 0.25 - 1 + np.log(2)) / 2, abs=0.01)
    assert posterior.fit == pytest.approx(stats.norm.logpdf(0.5) - 0.25, abs=0.01)

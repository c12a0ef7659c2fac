"""One statistical suite for every method."""

from functools import cache

import numpy as np
import pytest
from scipy import optimize, stats

import uqpop as uq
from tests.inference.known import Known, assert_matches, by_algebra, by_quadrature
from uqpop.inference.gradients import posterior_slope
from uqpop.inference.methods import METHODS
from uqpop.sampling.hamiltonian import hamiltonian
from uqpop.sampling.transport import Triangular
from uqpop.sampling.variational import Gaussians

CHAINS = ["emcee", "metropolis", "langevin", "hamiltonian"]
APPROXIMATE = ["laplace", "variational", "transport", "subspace", "abc"]
NORMAL = stats.norm(0, 1)
logpdf = stats.norm.logpdf


def standard(function, **initial):
    return uq.standard_prior(uq.Model(function, initial, vectorized=True), samples=2**14)


def linear_prior(design):
    names = [f"x{i}" for i in range(design.shape[1])]

    def function(**x):
        return {"y": np.column_stack([x[name] for name in names]) @ design.T}

    return names, standard(function, **dict.fromkeys(names, NORMAL))


@cache
def correlated():
    design, values = np.array([[2.0, -1.0, 0.5], [1.0, 1.0, 0.0]]), np.array([1.5, -0.5])
    names, prior = linear_prior(design)
    return prior, {"y": values}, {"y": 0.3}, by_algebra(names, design, values, 0.09 * np.eye(2))


@cache
def population():
    """Section 4.2 of White and others (2024), on a surrogate."""
    initial = {"a": stats.norm(0.4, 0.1**0.5), "b": stats.norm(0, 0.1**0.5)}
    model = uq.Model(lambda a, b: {"p": a + 3 * b, "y": 2 * a - b}, initial, vectorized=True)
    prior = uq.population_prior(uq.train(model, runs=30), {"p": stats.norm(0.1, 0.5)})

    def log_density(a, b):
        ratio = logpdf(a + 3 * b, 0.1, 0.5) - logpdf(a + 3 * b, 0.4, 1)
        likelihood = logpdf(0.39, 2 * a - b, 0.1**0.5)
        return initial["a"].logpdf(a) + initial["b"].logpdf(b) + ratio + likelihood

    known = by_quadrature(log_density, a=(-1, 1.5), b=(-1.2, 1.2))
    return prior, {"y": 0.39}, {"y": 0.1**0.5}, known


@cache
def skewed():
    """Against an edge, and in units far from 1."""
    prior = standard(lambda e: {"y": 1e6 / e}, e=stats.uniform(1e11, 1e11))
    known = by_quadrature(lambda e: logpdf(9.5e-6, 1e6 / e, 1e-6) - np.log(1e11), e=(1e11, 2e11))
    return prior, {"y": 9.5e-6}, {"y": 1e-6}, known


def bent(curvature, noise):
    prior = standard(lambda a, b: {"y": b - curvature * a**2}, a=NORMAL, b=NORMAL)

    def log_density(a, b):
        return logpdf(a) + logpdf(b) + logpdf(-0.5, b - curvature * a**2, noise)

    return prior, {"y": -0.5}, {"y": noise}, by_quadrature(log_density, 401, a=(-5, 5), b=(-5, 5))


@cache
def curved():
    return bent(0.4, 0.4)


@cache
def two_peaks():
    prior = standard(lambda a: {"y": a**2}, a=stats.norm(0.2, 1))
    known = by_quadrature(lambda a: logpdf(a, 0.2) + logpdf(2, a**2, 0.2), 2001, a=(-3, 3))
    return prior, {"y": 2.0}, {"y": 0.2}, known


# What a method cannot do, it refuses.
REFUSED = {
    skewed: {"linear"},
    curved: {"linear"},
    two_peaks: {"linear", *CHAINS[1:], "laplace", "variational", "transport"},
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", [correlated, population, skewed, curved, two_peaks])
def test_every_method_gives_the_known_posterior_or_refuses(case, method, monkeypatch):
    prior, data, noise, known = case()
    if method in REFUSED.get(case, ()):
        monkeypatch.setattr("uqpop.sampling.chains.MOST_HELD", 64 * 800)
        with pytest.raises(uq.UqpopError, match="se method"):
            prior.infer(data, noise, method)
        return
    posterior = prior.infer(data, noise, method)
    assert_matches(posterior, known, evidence=method != "abc")
    assert (posterior.approximation is not None) == (method in APPROXIMATE)
    assert posterior.kl == pytest.approx(prior.infer(data, noise).kl, abs=0.1)


@pytest.mark.parametrize("method", CHAINS)
def test_chains_go_to_arviz_whole_and_pass_its_diagnostics(method, tmp_path):
    import arviz

    prior, data, noise, known = skewed()
    prior.infer(data, noise, method).save(tmp_path / "chains.npz")
    tree = uq.load(tmp_path / "chains.npz").to_arviz()
    draws = tree["posterior"]["e"]
    assert draws.sizes["chain"] == 64
    assert float(arviz.rhat(tree)["e"]) < 1.012
    assert float(draws.mean()) == pytest.approx(known.mean["e"], abs=0.05 * known.sd["e"])
    if method == "metropolis":  # a walk stays put at times, so the order of the draws shows
        assert (np.diff(draws.values, axis=1) == 0).mean() > 0.05


def test_weighted_samples_go_to_arviz_equally_weighted():
    prior, data, noise, known = skewed()
    draws = prior.infer(data, noise).to_arviz()["posterior"]["e"]
    assert float(draws.std()) == pytest.approx(known.sd["e"], rel=0.05)


def test_chains_forget_a_guide_that_is_wrong():
    prior, data, noise, known = correlated()
    likelihood = prior.infer(data, noise).likelihood
    target, slope = (
        prior.density.target(likelihood),
        posterior_slope(prior.density, likelihood),
    )
    weighted = hamiltonian(target, slope, prior.density.weighted, np.random.default_rng(0))
    assert weighted.scores.mean(axis=0) == pytest.approx(list(known.mean.values()), abs=0.02)
    assert weighted.scores.std(axis=0) == pytest.approx(list(known.sd.values()), rel=0.05)


@pytest.mark.parametrize("method", ["laplace", "variational", "transport"])
def test_an_approximation_of_a_normal_posterior_is_exact(method):
    prior, data, noise, known = correlated()
    found = prior.infer(data, noise, method).approximation
    assert max(found.mean_error, found.sd_error, found.divergence) < 0.02
    assert found.log_evidence == pytest.approx(known.log_evidence, abs=0.01)


def test_laplace_reports_the_distance_from_its_peak_to_the_mean():
    prior = standard(lambda a: {"y": np.exp(a)}, a=NORMAL)
    known = by_quadrature(lambda a: logpdf(a) + logpdf(2, np.exp(a), 0.4), 20001, a=(-5, 3))
    posterior = prior.infer({"y": 2.0}, {"y": 0.4}, "laplace")
    gap = (known.peak["a"] - known.mean["a"]) / known.sd["a"]
    assert posterior.approximation.mean_error == pytest.approx(gap, abs=0.02)
    assert "Laplace approximation: off by 0.3" in repr(posterior)


@pytest.mark.parametrize("method", ["laplace", "variational"])
def test_an_approximation_whose_tail_rests_on_a_few_weights_is_refused(method):
    # Answered, its standard deviations would be 10% too small.
    prior = uq.standard_prior(uq.Model(lambda a: {"y": a}, {"a": stats.norm()}, vectorized=True))
    noise = {"y": uq.Unknown(stats.loguniform(0.01, 10))}
    with pytest.raises(uq.UqpopError, match="misses a part of the posterior"):
        prior.infer({"y": [0.2, 0.3, 0.4, 0.5]}, noise, method, seed=1)


def test_a_transport_map_follows_a_thin_curve_that_normals_cannot():
    prior, data, noise, known = bent(1.0, 0.05)
    for method in "laplace", "variational":
        with pytest.raises(uq.UqpopError, match="too poor"):
            prior.infer(data, noise, method)
    posterior = prior.infer(data, noise, "transport")
    assert_matches(posterior, known)
    assert known.log_evidence - 0.1 < posterior.approximation.log_evidence < known.log_evidence


@pytest.mark.parametrize("family", [Gaussians(3), Triangular(3)])
def test_the_bound_has_the_gradient_that_its_differences_show(family):
    rng = np.random.default_rng(0)
    points, start = rng.standard_normal((50, 3)), 0.1 * rng.standard_normal(family.size)

    def bound(coefficients):
        images, log_jacobian, _ = family.push(coefficients, points)
        return (np.sin(images).sum(axis=1) + log_jacobian).mean()

    images, _, pullback = family.push(start, points)
    differences = optimize.approx_fprime(start, bound)
    assert pullback(np.cos(images)) == pytest.approx(differences, abs=1e-5)


def test_a_subspace_finds_the_three_informed_directions_among_a_hundred():
    design, values = np.random.default_rng(0).standard_normal((3, 100)), np.array([9.0, -4, 1])
    names, prior = linear_prior(design)
    posterior = prior.infer({"y": values}, {"y": 0.05}, "subspace")
    assert_matches(posterior, by_algebra(names, design, values, 0.05**2 * np.eye(3)))
    assert posterior.predict().sd["y"] == pytest.approx([0.05] * 3, rel=0.05)
    assert posterior.approximation.description == "Subspace of 3 directions in 100"


def test_a_subspace_too_small_for_the_data_is_refused(monkeypatch):
    monkeypatch.setattr("uqpop.sampling.subspace.MOST_DIRECTIONS", 1)
    prior, data, _, _ = correlated()
    with pytest.raises(uq.UqpopError, match="more directions"):
        prior.infer(data, {"y": 0.05}, "subspace")


def test_a_surrogate_gives_exact_gradients_from_one_run_a_point(monkeypatch):
    initial = {"a": NORMAL, "b": NORMAL}
    surrogate = uq.train(uq.Model(lambda a, b: {"y": a * b + a**2}, initial, True), runs=40)
    posterior = uq.standard_prior(surrogate, samples=4096).infer({"y": 1.0}, {"y": 0.5})
    runs, evaluate = [], surrogate.evaluate
    monkeypatch.setattr(surrogate, "evaluate", lambda p, c: runs.append(len(p)) or evaluate(p, c))
    a, b = scores = np.random.default_rng(0).standard_normal((2, 10))
    gradient = posterior_slope(posterior.density, posterior.likelihood)(scores.T)[1]
    exact = (1 - a * b - a**2) / 0.25 * np.array([b + 2 * a, a]) - scores
    assert pytest.approx(exact, abs=1e-6) == gradient.T
    assert runs == [10]


def counter():
    rng = np.random.default_rng(1)
    return standard(lambda rate: {"n": rng.poisson(10 * rate)}, rate=stats.gamma(2))


def test_abc_gives_the_gamma_posterior_of_a_simulator_of_counts():
    posterior, exact = counter().infer({"n": 23}, method="abc"), stats.gamma(25, scale=1 / 11)
    assert_matches(posterior, Known({"rate": exact.mean()}, {"rate": exact.std()}, 0), False)
    kl = exact.expect(lambda rate: exact.logpdf(rate) - stats.gamma(2).logpdf(rate))
    assert posterior.kl == pytest.approx(kl, abs=0.05)
    assert posterior.p_value == pytest.approx(2 * stats.nbinom(2, 1 / 11).sf(22), abs=0.02)
    assert np.isnan(posterior.log_evidence)
    assert "Log evidence undefined" in repr(posterior)


def test_abc_learns_a_mean_and_a_spread_from_their_sufficient_statistics():
    rng = np.random.default_rng(2)

    def simulate(mu, sigma):
        draws = mu[:, None] + sigma[:, None] * rng.standard_normal((len(mu), 12))
        return {"mean": draws.mean(axis=1), "sd": draws.std(axis=1)}

    def log_density(mu, sigma):
        return -12 * np.log(sigma) - 6 * (1.2**2 + (mu - 0.7) ** 2) / sigma**2

    prior = standard(simulate, mu=stats.uniform(-5, 10), sigma=stats.uniform(0.2, 4.8))
    posterior = prior.infer({"mean": 0.7, "sd": 1.2}, method="abc")
    assert_matches(posterior, by_quadrature(log_density, mu=(-5, 5), sigma=(0.2, 5)), False)


@pytest.mark.parametrize(
    ("data", "noise", "method", "message"),
    [
        ({"n": -40}, None, "abc", "cannot produce"),
        ({"n": [20, 25]}, None, "abc", "cannot have repeats"),
        ({"n": 20}, {"n": uq.noise.Simulated()}, "smc", 'method="abc"'),
        ({"n": 20}, None, "auto", "No noise is given"),
    ],
)
def test_what_a_simulator_cannot_answer_is_refused(data, noise, method, message):
    with pytest.raises(uq.UqpopError, match=message):
        counter().infer(data, noise, method)


def test_abc_refuses_when_its_tolerance_stays_too_wide():
    rng = np.random.default_rng(3)

    def simulate(sigma):
        return {"y": sigma[:, None] * rng.standard_normal((len(sigma), 12))}

    with pytest.raises(uq.UqpopError, match="close enough"):
        standard(simulate, sigma=stats.uniform(0.2, 3)).infer({"y": np.ones(12)}, method="abc")


def test_the_map_is_the_peak_in_the_users_units():
    prior = standard(lambda a: {"y": a}, a=stats.lognorm(1))
    known = by_quadrature(lambda a: stats.lognorm(1).logpdf(a) + logpdf(2, a), 100001, a=(0, 7))
    assert prior.infer({"y": 2.0}, {"y": 1.0}).map["a"] == pytest.approx(known.peak["a"], abs=1e-3)


def test_the_map_may_lie_on_an_edge_or_on_the_higher_of_two_peaks():
    prior, _, noise, _ = skewed()
    assert prior.infer({"y": 9.5e-6}, noise).map["e"] == pytest.approx(1e6 / 9.5e-6, rel=1e-5)
    assert prior.infer({"y": 1.1e-5}, noise).map["e"] == pytest.approx(1e11, rel=1e-4)
    for case in two_peaks, population:
        prior, data, noise, known = case()
        assert dict(prior.infer(data, noise).map) == pytest.approx(known.peak, abs=0.02)

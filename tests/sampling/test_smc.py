"""Sharp likelihoods: means within 0.1 standard deviations, log evidence within 0.2."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from uqpop.sampling.smc import sequential_monte_carlo
from uqpop.sampling.target import Target, WeightedSample

NORMAL, SHARP = stats.norm(0, 1), 1e-3


@pytest.fixture(params=["smc", "auto"])
def method(request):
    return request.param


def posterior_of(function, size, law, data, noise, method="auto", seed=None):
    names = [f"p{i}" for i in range(size)]
    model = uq.Model(
        lambda **p: {"q": np.array(function(np.array([p[name] for name in names]))).T},
        dict.fromkeys(names, law),
        vectorized=True,
    )
    return uq.standard_prior(model).infer({"q": data}, {"q": noise}, method, seed=seed)


def assert_right(posterior, mean, sd, log_evidence):
    misses = np.abs(np.array(list(posterior.mean.values())) - mean)
    assert (misses < 0.1 * sd).all()
    np.testing.assert_allclose(list(posterior.sd.values()), sd, rtol=0.06)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.2)
    assert 0 < max(np.array(list(posterior.monte_carlo_error.values())) / sd) < 0.03


@pytest.mark.parametrize(("size", "count"), [(8, 6), (20, 20), (20, 5), (3, 30)])
def test_a_linear_model_gives_the_closed_form(size, count, method):
    rng = np.random.default_rng(size)
    matrix = rng.normal(size=(count, size)) / np.sqrt(size)
    data = matrix @ rng.normal(size=size) + SHARP * rng.normal(size=count)
    covariance = np.linalg.inv(np.eye(size) + matrix.T @ matrix / SHARP**2)
    predictive = stats.multivariate_normal(cov=matrix @ matrix.T + SHARP**2 * np.eye(count))
    assert_right(
        posterior_of(lambda x: matrix @ x, size, NORMAL, data, SHARP, method),
        covariance @ matrix.T @ data / SHARP**2,
        np.sqrt(np.diag(covariance)),
        predictive.logpdf(data),
    )


@pytest.mark.parametrize(
    ("size", "count", "law"), [(2, 1, NORMAL), (20, 3, NORMAL), (6, 3, stats.uniform(-1, 2))]
)
def test_a_thin_curved_ridge_is_followed(size, count, law, method):
    rng = np.random.default_rng(size)
    slopes, bends = rng.normal(size=(2, count, size - count)) / np.sqrt(size - count)

    def rest(x):
        return slopes @ x + 0.4 * (bends @ x) ** 2

    # The data fix the first parameters given the others, so the truth is a plain weighted mean.
    data, others = np.full(count, 0.3), law.rvs((size - count, 300_000), rng)
    first = data[:, None] - rest(others) + SHARP * rng.normal(size=(count, 300_000))
    weights, points = law.pdf(first).prod(axis=0), np.vstack([first, others])
    mean = np.average(points, 1, weights)
    sd = np.sqrt(np.average((points - mean[:, None]) ** 2, 1, weights))
    posterior = posterior_of(lambda x: x[:count] + rest(x[count:]), size, law, data, SHARP, method)
    assert_right(posterior, mean, sd, np.log(weights.mean()))


@pytest.mark.parametrize("size", [2, 20])
def test_two_separated_modes_get_their_true_shares(size, method):
    roots = np.array([-1.3, 0.7])
    shares = NORMAL.pdf(roots) / NORMAL.pdf(roots).sum()
    posterior = posterior_of(
        lambda x: [(x[0] + 0.3) ** 2, x[1]], size, NORMAL, [1, 0.4], SHARP, method
    )
    assert_right(
        posterior,
        np.r_[shares @ roots, 0.4, np.zeros(size - 2)],
        np.r_[2 * np.sqrt(shares.prod()), SHARP, np.ones(size - 2)],
        np.log(NORMAL.pdf(roots).sum() / 2 * NORMAL.pdf(0.4)),
    )


def test_a_ring_is_covered_all_round():
    posterior = posterior_of(lambda x: [(x**2).sum(axis=0)], 2, NORMAL, [2.0], SHARP)
    assert_right(posterior, np.zeros(2), np.ones(2), stats.chi2(2).logpdf(2))


def test_bounded_noise_that_no_initial_sample_satisfies_is_reached():
    data, noise = np.array([0.1, 0.2, 0.3]), stats.uniform(-SHARP, 2 * SHARP)
    posterior = posterior_of(lambda x: x, 3, NORMAL, data, noise)
    assert_right(posterior, data, np.full(3, noise.std()), NORMAL.logpdf(data).sum())


def test_the_reported_error_is_no_smaller_than_the_scatter_over_seeds(method):
    model = uq.Model(lambda a, b: {"q": a + b * b}, {"a": NORMAL, "b": NORMAL}, vectorized=True)
    prior = uq.standard_prior(model, samples=4096)
    runs = [prior.infer({"q": 1.0}, {"q": 0.05}, method, seed=seed) for seed in range(10)]
    assert np.std([run.mean["b"] for run in runs]) < 1.5 * runs[0].monte_carlo_error["b"]
    assert np.std([run.log_evidence for run in runs]) < 1.5 * runs[0].log_evidence_error


def test_eight_modes_of_unequal_weight_are_all_kept():
    law = stats.norm(0.3, 1)
    posterior, mean = posterior_of(lambda x: x**2, 3, law, np.ones(3), 3 * SHARP), np.tanh(0.3)
    log_evidence = 3 * np.log(law.pdf([-1, 1]).mean())
    assert_right(posterior, np.full(3, mean), np.full(3, np.sqrt(1 - mean**2)), log_evidence)


def own_normal(law):
    return uq.noise.Custom(lambda y, q, noise_q: stats.norm.logpdf(y, q, noise_q), {"noise_q": law})


def own_sum(law):
    def log_density(y, q, noise_q):
        return stats.norm.logpdf(y, q, noise_q).sum(axis=1)

    return uq.noise.Custom(log_density, {"noise_q": law})


@pytest.mark.parametrize(
    ("size", "count", "least", "kind", "method"),
    [
        (2, 2, 1e-3, uq.Unknown, "auto"),  # an exact fit leaves the level as loose as its prior
        (4, 3, 1e-2, uq.Unknown, "subspace"),
        (2, 2, 1e-4, own_normal, "auto"),
        (2, 3, 1e-5, own_sum, "auto"),
        (2, 3, 1e-5, uq.Unknown, "auto"),  # a far tail holds most of the variance
        (2, 4, 1e-5, uq.Unknown, "auto"),
        (3, 4, 1e-5, uq.Unknown, "auto"),
        (3, 60, 1e-5, uq.Unknown, "auto"),  # no sample of the prior counts at all
        (2, 20, 1e-5, uq.Unknown, "auto"),  # the level falls faster than tempering can follow
    ],
)
def test_the_funnel_of_an_unknown_noise_level_is_filled(size, count, least, kind, method):
    rng, law = np.random.default_rng(10 * size + count), stats.loguniform(least, 1)
    matrix = rng.normal(size=(count, size))
    data = 0.7 * matrix @ rng.normal(size=size) + SHARP * rng.normal(size=count)
    levels = law.ppf((np.arange(2000) + 0.5) / 2000)
    signal, axes = np.linalg.eigh(matrix @ matrix.T)
    sds = np.sqrt(signal.clip(0) + levels[:, None] ** 2)
    weights = stats.norm.pdf(data @ axes, 0, sds).prod(axis=1)
    mean = np.average(levels, weights=weights)
    sd = np.sqrt(np.average((levels - mean) ** 2, weights=weights))
    found = posterior_of(lambda x: matrix @ x, size, NORMAL, data, kind(law), method, seed=1)
    assert found.mean["noise_q"] == pytest.approx(mean, abs=0.05 * sd)
    assert found.sd["noise_q"] == pytest.approx(sd, rel=0.05)
    assert found.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.1)


def test_a_custom_likelihood_may_have_an_offset_and_the_log_of_a_scale():
    noise = uq.noise.Custom(
        lambda y, q, offset, level: stats.norm.logpdf(y, q + offset, np.exp(level)),
        {"offset": stats.norm(0, 0.1), "level": stats.uniform(-9, 9)},
    )
    data, levels = np.array([0.5, -0.2]), np.linspace(-9, 0, 2001)
    signal, axes = np.linalg.eigh(np.eye(2) + 0.1**2)
    weights = stats.norm.pdf(data @ axes, 0, np.sqrt(signal + np.exp(2 * levels[:, None]))).prod(1)
    mean = np.average(levels, weights=weights)
    sd = np.sqrt(np.average((levels - mean) ** 2, weights=weights))
    found = posterior_of(lambda x: x, 2, NORMAL, data, noise, seed=1)
    assert found.mean["level"] == pytest.approx(mean, abs=0.05 * sd)
    assert found.sd["level"] == pytest.approx(sd, rel=0.05)
    assert found.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.1)


def test_a_custom_likelihood_with_heavy_tails_may_have_an_offset():
    law, quantiles = stats.loguniform(1e-6, 1), (np.arange(1000) + 0.5) / 1000

    def student(y, q, offset, level):
        return np.log(3 / 8 / level) - 2.5 * np.log1p(((y - q - offset) / level) ** 2 / 4)

    noise = uq.noise.Custom(student, {"offset": stats.norm(0, 0.3), "level": law})
    levels = law.ppf(quantiles)
    weights = stats.norm.pdf(0.5, np.outer(levels, stats.t.ppf(quantiles, 4)), 1.09**0.5).mean(1)
    mean = np.average(levels, weights=weights)
    sd = np.sqrt(np.average((levels - mean) ** 2, weights=weights))
    found = posterior_of(lambda x: x, 1, NORMAL, [0.5], noise, seed=1)
    assert found.mean["level"] == pytest.approx(mean, abs=0.05 * sd)
    assert found.sd["level"] == pytest.approx(sd, rel=0.05)
    assert found.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.1)


@pytest.mark.parametrize(
    ("data", "law"), [([0.5], stats.t(2, 0, SHARP)), ([-0.5, -0.5, 1.0], stats.cauchy(0, 0.01))]
)
def test_a_light_tail_that_holds_much_of_the_variance_is_found(data, law, method):
    x = np.linspace(-7, 7, 200_001)
    weights = NORMAL.pdf(x) * law.pdf(np.array(data)[:, None] - x).prod(axis=0)
    mean = np.average(x, weights=weights)
    sd = np.sqrt(np.average((x - mean) ** 2, weights=weights))
    found = posterior_of(lambda p: [p[0]] * len(data), 1, NORMAL, data, law, method, seed=1)
    assert_right(found, mean, sd, np.log(np.trapezoid(weights, x)))


def test_the_funnel_of_an_amplitude_times_a_shape_is_filled():
    law, data = stats.halfnorm(), SHARP * np.array([2.0, -2.5, 0.4])
    initial = {"size": law, "a": NORMAL, "b": NORMAL, "c": NORMAL}
    model = uq.Model(lambda size, a, b, c: {"q": (size * np.array([a, b, c])).T}, initial, True)
    sizes = np.linspace(0, 7, 100_001)
    weights = law.pdf(sizes) * stats.norm.pdf(data[:, None], 0, np.hypot(sizes, SHARP)).prod(axis=0)
    mean = np.average(sizes, weights=weights)
    sd = np.sqrt(np.average((sizes - mean) ** 2, weights=weights))
    found = uq.standard_prior(model).infer({"q": data}, {"q": SHARP}, seed=1)
    assert found.mean["size"] == pytest.approx(mean, abs=0.05 * sd)
    assert found.sd["size"] == pytest.approx(sd, rel=0.05)


def test_a_mode_with_under_one_percent_of_the_mass_survives_among_many():
    posterior = posterior_of(lambda x: np.sin(6 * x), 1, NORMAL, [0.0], 1e-4, seed=1)
    for root in np.arange(-5, 6) * np.pi / 6:
        share = posterior.probability("p0", above=root - 0.1, below=root + 0.1)
        assert 1 / 3 < share / (NORMAL.pdf(root) * np.pi / 6) < 3


@pytest.mark.parametrize("side", [-1, 1])
def test_the_order_of_the_starting_samples_does_not_matter(side):
    def log_terms(scores):
        inside = side * scores[:, 0] > 0
        return np.zeros(len(scores)), np.where(inside, -(scores[:, 1] ** 2) * 50, -np.inf)

    rng = np.random.default_rng(0)
    scores = rng.normal(size=(8192, 2))
    scores[:, 0] = np.abs(scores[:, 0]) * (-1) ** np.arange(len(scores))
    target = Target(log_terms, lambda scores: 10 * scores[:, 1:], np.zeros(2, bool))
    weighted = sequential_monte_carlo(
        target, WeightedSample.of_initial(scores), log_terms(scores)[1], 4000, rng
    )
    assert weighted.weights @ weighted.scores[:, 0] == pytest.approx(
        side * np.sqrt(2 / np.pi), abs=0.03
    )
    assert weighted.log_evidence == pytest.approx(np.log(0.5 / np.sqrt(101)), abs=0.05)

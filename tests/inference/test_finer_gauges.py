"""The scatter that a finer gauge than the table's leaves to the model, under any noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

INITIAL, AGES = {"a": stats.norm(3, 1), "b": stats.norm(1, 1)}, {"t": stats.uniform(0, 20)}
MODEL = uq.Model(lambda a, b, t: {"y": a + b * t}, INITIAL, True, AGES)
T, FINE = np.linspace(0, 6, 60), 0.05
Y = np.random.default_rng(1).normal(3.2 + 1.1 * T, 0.1)


@pytest.fixture(scope="module", params=[0, 0.03], ids=["right law", "wrong law"])
def prior(request):
    rng, t = np.random.default_rng(0), np.arange(10.0)
    a, b, c = rng.normal([3, 1, request.param], [0.3, 0.2, request.param / 3], (40, 3)).T[..., None]
    table = {"t": np.tile(t, 40), "y": rng.normal(a + b * t + c * (t - 3) ** 2, 0.1).ravel()}
    index = pd.Index(np.arange(40).repeat(10), name="part")
    return uq.population_prior(MODEL, pd.DataFrame(table, index))


def moments(prior, noise, t=T, y=Y):
    """Those of the parameters, and of the output at a time that was read and one that was not."""
    found = prior.infer({"y": y}, {"y": noise}, conditions={"t": t})
    later = found.predict(conditions={"t": [t[20], 8.0]})
    means, sds = (np.r_[own["a"], own["b"]] for own in (found.mean, found.sd))
    return found, np.r_[means, later.mean["y"]], np.r_[sds, later.sd["y"]]


@pytest.mark.parametrize(
    "noise",
    [
        uq.noise.Relative(1e-9, FINE),
        uq.noise.Student(FINE, 1e5),
        uq.noise.Censored(uq.noise.Student(FINE, 1e5), low=-9),
        uq.noise.Biased(FINE, stats.norm(0, 1e-6)),
        uq.noise.Autocorrelated(FINE, 1e-4),
        stats.t(1e5, 0, FINE),
    ],
    ids=lambda noise: type(noise).__name__,
)
@pytest.mark.parametrize("repeated", [0, 2])
def test_noise_that_is_all_but_normal_gives_the_closed_form_in_few_dimensions(
    prior, noise, repeated
):
    repeated *= not isinstance(noise, uq.noise.Autocorrelated)
    t, y = np.r_[T, T[20 : 20 + repeated]], np.r_[Y, Y[20 : 20 + repeated] + 0.03]
    (exact, means, sds), (found, *own) = (moments(prior, n, t, y) for n in (FINE, noise))
    assert found.likelihood.extra_count < 20
    np.testing.assert_allclose(np.array(own) / sds, np.array([means, sds]) / sds, atol=0.05)
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=0.15)


@pytest.mark.parametrize("kind", ["Autocorrelated", "Custom"])
def test_a_coarser_gauge_is_not_given_the_tables_noise_as_well(prior, kind):
    noise = {
        "Autocorrelated": uq.noise.Autocorrelated(0.12, 1e-4),
        "Custom": uq.noise.Custom(lambda values, truth: stats.norm.logpdf(values, truth, 0.12)),
    }
    np.testing.assert_allclose(moments(prior, noise[kind])[2], moments(prior, 0.12)[2], rtol=0.04)


@pytest.mark.parametrize(
    "law",
    [
        stats.t(4, 0, 0.05),
        stats.laplace(0, 0.04),
        stats.t(3, 0, 0.01),
        stats.uniform(-0.1, 0.2),
        stats.expon(0, 0.05),
    ],
)
def test_any_law_beside_a_normal_scatter_gives_intervals_that_hold(law):
    rng, t = np.random.default_rng(0), np.arange(10.0)

    def parts(count, noise):
        a, b = rng.normal([3, 1], [0.3, 0.2], (count, 2)).T
        y = rng.normal(a[:, None] + b[:, None] * t, np.sqrt(0.1**2 - law.var())) + noise(count)
        index = pd.Index(np.arange(count).repeat(10), name="part")
        return pd.DataFrame({"t": np.tile(t, count), "y": y.ravel()}, index), b

    old = parts(200, lambda count: rng.normal(0, law.std(), (count, 10)))[0]
    new, b = parts(1000, lambda count: law.rvs((count, 10), rng))
    found = uq.population_prior(MODEL, old).infer_fleet(new, {"y": law})
    assert 0.87 < ((found["b_low"] < b) & (b < found["b_high"])).mean() < 0.93


@pytest.mark.parametrize(
    "noise",
    [
        uq.Unknown(stats.loguniform(0.01, 1)),
        uq.noise.Biased(0.1, stats.norm(0, 0.2), stats.norm(1, 0.03)),
        uq.noise.Autocorrelated(0.1, 0.3),
        uq.noise.Autocorrelated(stats.loguniform(0.01, 1), 0.3),
        uq.noise.Student(0.1, 4),
    ],
    ids=lambda noise: type(noise).__name__,
)
@pytest.mark.parametrize("every", [1, 12])
def test_a_sampled_error_follows_the_noise_without_tempering(prior, noise, every):
    given = {"data": {"y": Y[::every]}, "noise": {"y": noise}, "conditions": {"t": T[::every]}}
    found, wanted = prior.infer(**given), prior.infer(**given, method="smc")
    assert found.method == "importance"
    assert found.log_evidence == pytest.approx(wanted.log_evidence, abs=0.15)
    later = [own.predict(conditions={"t": 8}) for own in (found, wanted)]
    for one, other in (found, wanted), later:
        for name in one.names:
            assert one.mean[name] == pytest.approx(other.mean[name], abs=0.07 * other.sd[name])
            assert one.sd[name] == pytest.approx(other.sd[name], rel=0.07)


def by_linear_algebra(prior, covariance, y=Y, t=T):
    """The slope's mean and sd, and the output's at the 21st time, for this noise and the excess."""
    design, samples = np.column_stack([np.ones(len(t)), t]), prior.sample(50_000).to_numpy()
    mean, spread = samples.mean(axis=0), np.cov(samples.T)
    excess = np.diag((prior.noise["y"] ** 2 - covariance.diagonal()).clip(0))
    truth = design @ spread @ design.T + excess
    cross = np.array([spread[1] @ design.T, truth[20]])
    gains = np.linalg.solve(truth + covariance, cross.T).T
    means = np.r_[mean[1], design[20] @ mean] + gains @ (y - design @ mean)
    return means, np.sqrt(np.r_[spread[1, 1], truth[20, 20]] - np.vecdot(gains, cross))


@pytest.mark.parametrize("prior", [0], indirect=True)
@pytest.mark.parametrize("length", [0.2, 5, 30])
def test_the_excess_beside_correlated_noise_is_independent(prior, length):
    means, sds = by_linear_algebra(prior, FINE**2 * np.exp(-np.abs(T - T[:, None]) / length))
    found = np.array(moments(prior, uq.noise.Autocorrelated(FINE, length))[1:])[:, 1:3]
    np.testing.assert_allclose(found / sds, np.array([means, sds]) / sds, atol=0.06)


@pytest.mark.parametrize("prior", [0], indirect=True)
@pytest.mark.parametrize("gain", [0.5, 2])
def test_the_excess_passes_through_a_gauges_gain(prior, gain):
    noise = uq.noise.Biased(1e-3, 0, gain)
    means, sds = by_linear_algebra(prior, np.eye(30) * (1e-3 / gain) ** 2, Y[:30], T[:30])
    found = moments(prior, noise, T[:30], gain * Y[:30])
    assert (found[1][1], found[2][1]) == pytest.approx((means[0], sds[0]), abs=0.06 * sds[0])


@pytest.mark.parametrize("noise", [uq.noise.Relative(0.01), uq.noise.Lognormal(0.01)])
def test_a_share_of_an_output_of_zero_leaves_the_excess(noise):
    rng, t = np.random.default_rng(0), np.arange(1.0, 9)
    model = uq.Model(lambda b, t: {"y": b * t}, {"b": INITIAL["b"]}, True, AGES)
    y = rng.normal(rng.normal(1, 0.2, (40, 1)) * t, 0.1).ravel()
    table = pd.DataFrame({"t": np.tile(t, 40), "y": y}, pd.Index(np.arange(320) // 8, name="part"))
    prior, given = uq.population_prior(model, table), {"t": [0, 1, 2]}
    found, wanted = (
        prior.infer({"y": [0.08, 1.1, 2.2]}, {"y": n}, conditions=given) for n in (noise, 0.01)
    )
    assert found.mean["b"] == pytest.approx(wanted.mean["b"], abs=0.05 * wanted.sd["b"])
    assert found.predict(conditions={"t": 0}).mean["y"] == pytest.approx(0.08, abs=0.002)

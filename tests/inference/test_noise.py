"""Each noise model against quadrature or a closed form."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import uqpop as uq
from tests.inference.known import assert_matches, by_algebra, by_quadrature
from uqpop import noise as nz

logpdf, WIDE = stats.norm.logpdf, (1.0, 9.0)
Y = np.array([4.2, 5.1, 4.6, 6.0])
T = np.array([0.0, 0.4, 1.0, 1.3, 2.5])
CURVE = np.array([0.3, 0.9, 1.1, 1.9, 2.8])
DESIGN = np.column_stack([np.ones(5), T])


@cache
def level():
    model = uq.Model(lambda a: {"y": a, "z": 2 * a}, {"a": stats.uniform(1, 8)}, vectorized=True)
    return uq.standard_prior(model, samples=2**14)


@cache
def line(by_condition=False):
    initial = {"a": stats.norm(), "b": stats.norm()}
    model = uq.Model(lambda a, b: {"u": a[:, None] + b[:, None] * T}, initial, True)
    if by_condition:
        model = uq.Model(
            lambda a, b, t: {"u": a + b * t}, initial, True, {"t": stats.uniform(0, 3)}
        )
    return uq.standard_prior(model, samples=2**14)


def total(term):
    """The log of the flat prior of `a` times the likelihood of each of Y."""
    return lambda a, **others: sum(term(y, a, **others) for y in Y) - np.log(8)


def censored(y, a, law=stats.norm(0, 0.7)):  # noqa: B008
    if 4.5 < y < 5.5:
        return law.logpdf(y - a)
    return law.logcdf(4.5 - a) if y <= 4.5 else law.logsf(5.5 - a)


KNOWN_LEVEL = {
    "relative": (nz.Relative(0.2), lambda y, a: logpdf(y, a, 0.2 * a)),
    "floor": (nz.Relative(0.1, 0.6), lambda y, a: logpdf(y, a, np.hypot(0.1 * a, 0.6))),
    "lognormal": (nz.Lognormal(0.3), lambda y, a: stats.lognorm.logpdf(y, 0.3, scale=a)),
    "student": (stats.t(3, 0, 0.4), lambda y, a: stats.t.logpdf(y, 3, a, 0.4)),
    "laplace": (stats.laplace(0, 0.5), lambda y, a: stats.laplace.logpdf(y, a, 0.5)),
    "censored": (nz.Censored(0.7, 4.5, 5.5), censored),
    "censored t": (nz.Censored(stats.t(3), 4.5, 5.5), lambda y, a: censored(y, a, stats.t(3))),
    "known bias": (nz.Biased(0.7, 1.0, 0.9), lambda y, a: logpdf(y, 0.9 * a + 1, 0.7)),
    "each its own": (list(Y / 5), lambda y, a: logpdf(y, a, y / 5)),
}


@pytest.mark.parametrize("kind", KNOWN_LEVEL)
def test_noise_of_a_known_level_gives_the_quadrature_before_and_after_saving(kind, tmp_path):
    noise, term = KNOWN_LEVEL[kind]
    known, first = by_quadrature(total(term), 2001, a=WIDE), noise
    posterior = level().infer({"y": Y}, {"y": noise})
    assert_matches(posterior, known)
    assert posterior.fit == pytest.approx(
        known.average(total(term)(**known.grid)) + np.log(8), 0.01
    )
    if isinstance(noise, list):
        first, noise = noise[:2], noise[2:]
    level().infer({"y": Y[:2]}, {"y": first}).save(tmp_path / "half.npz")
    half = uq.load(tmp_path / "half.npz", level().model)
    assert_matches(half.infer({"y": Y[2:]}, {"y": noise}), known)


HALF = stats.uniform(0.05, 0.95)
UNKNOWN_LEVEL = {
    "noise_y": (uq.Unknown(HALF), lambda y, a, s: logpdf(y, a, s)),
    "relative_y": (nz.Relative(HALF), lambda y, a, s: logpdf(y, a, s * a)),
    "bias_y": (nz.Biased(0.7, HALF), lambda y, a, s: logpdf(y, a + s, 0.7)),
    "gain_y": (nz.Biased(0.7, gain=HALF), lambda y, a, s: logpdf(y, a * s, 0.7)),
    "width": (
        nz.Custom(lambda y, a, width: stats.cauchy.logpdf(y, a, width), {"width": HALF}),
        stats.cauchy.logpdf,
    ),
}


@pytest.mark.parametrize("name", UNKNOWN_LEVEL)
def test_a_quantity_of_the_noise_is_inferred_with_the_parameters(name):
    noise, term = UNKNOWN_LEVEL[name]
    density = total(lambda y, a, **s: term(y, a, s[name]))
    known = by_quadrature(lambda **x: density(**x) - np.log(0.95), a=WIDE, **{name: (0.05, 1)})
    assert_matches(level().infer({"y": Y}, {"y": noise}), known)


def test_repeats_have_their_own_noise_in_a_column_or_inside_another_noise():
    sds = np.array([0.4, 0.9])

    def log_density(a, low=4.5):
        pairs = zip(Y, np.tile(sds, 2), strict=True)
        terms = (logpdf(y, a, s) if y > low else stats.norm.logcdf(low, a, s) for y, s in pairs)
        return sum(terms) - np.log(8)

    column = pd.Series(np.tile(sds, 2))
    known = by_quadrature(lambda a: log_density(a, 0), a=WIDE)
    assert_matches(level().infer({"y": pd.Series(Y)}, {"y": column}), known)
    noise = {"y": nz.Censored(sds, low=4.5)}
    posterior = level().infer({"y": Y[:2]}, noise).infer({"y": Y[2:]}, noise)
    assert_matches(posterior, by_quadrature(log_density, a=WIDE))
    with pytest.raises(uq.UqpopError, match="or 4 of them"):
        level().infer({"y": Y}, noise)


def test_what_was_learned_of_one_noise_is_not_put_in_place_of_another():
    posterior, other = level().infer({"y": Y}, {"y": uq.Unknown(HALF)}), stats.uniform(2, 1)
    with pytest.raises(uq.UqpopError, match="another prior"):
        posterior.predict({"y": nz.Lognormal(other)})
    future = posterior.predict({"y": {"new": uq.Unknown(other)}})
    assert future.variance_by_source.loc["y", "noise"] == pytest.approx(other.moment(2), rel=0.02)


def test_a_masked_reading_was_not_measured():
    masked = np.ma.array([4.2, 99.0, 4.6], mask=[False, True, False])
    posterior = level().infer({"y": masked}, {"y": [0.2, 5.0, 0.2]})
    assert (posterior.mean["a"], posterior.sd["a"]) == pytest.approx((4.4, 0.02**0.5), abs=1e-3)
    curve = np.ma.array(np.where(T == 1, 99.0, CURVE), mask=T == 1)
    known = by_algebra("ab", np.tile(DESIGN[T != 1], (2, 1)), np.tile(CURVE[T != 1], 2), np.eye(8))
    assert_matches(line().infer({"u": [curve, curve]}, {"u": 1.0}), known)


def test_instruments_are_fused_and_a_precise_one_calibrates_a_biased_one():
    noise = {"y": {"gauge": nz.Biased(0.7, stats.norm(0, 2)), "laser": 0.1}}
    posterior = level().infer({"y": {"gauge": Y, "laser": 3.0}}, noise)

    def log_density(a, bias_y_gauge):
        gauge = total(lambda y, a: logpdf(y, a + bias_y_gauge, 0.7))(a)
        return gauge + logpdf(3, a, 0.1) + logpdf(bias_y_gauge, 0, 2)

    known = by_quadrature(log_density, a=(2, 4), bias_y_gauge=(-1, 5))
    assert_matches(posterior, known)
    again = posterior.predict({"y": {"gauge": noise["y"]["gauge"]}})
    assert again.mean["y"] == pytest.approx(sum(known.mean.values()), abs=0.02)


def test_outputs_read_by_one_sensor_share_its_bias():
    sensor = nz.Biased(0.1, stats.norm(), sensor="probe")
    posterior = level().infer({"y": 4.0, "z": 7.0}, {"y": sensor, "z": sensor})

    def log_density(a, bias_probe):
        readings = logpdf(4, a + bias_probe, 0.1) + logpdf(7, 2 * a + bias_probe, 0.1)
        return readings + logpdf(bias_probe) - np.log(8)

    assert_matches(posterior, by_quadrature(log_density, a=(2, 4), bias_probe=(-1, 3)))


DECAY = 0.09 * np.exp(-np.abs(T[:, None] - T) / 0.8)


@pytest.mark.parametrize("noise", [nz.Correlated(DECAY), nz.Autocorrelated(0.3, 0.8, T)])
def test_noise_is_correlated_along_a_curve_and_independent_between_repeats(noise):
    values = np.array([CURVE, CURVE + 0.2])
    values[1, 1] = np.nan
    seen = np.isfinite(values.ravel())
    covariance = np.kron(np.eye(2), DECAY)[seen][:, seen]
    known = by_algebra("ab", np.tile(DESIGN, (2, 1))[seen], values.ravel()[seen], covariance)
    assert_matches(line().infer({"u": values}, {"u": noise}), known)
    early, late = np.where(T < 1, CURVE, np.nan), np.where(T < 1, np.nan, CURVE)
    posterior = line()
    for part in early, late, values[1]:
        posterior = posterior.infer({"u": part}, {"u": noise}, "linear")
    assert posterior.total_log_evidence == pytest.approx(known.log_evidence, abs=1e-8)
    spread = np.cov(line().predict({"u": noise}).values.T)
    assert spread == pytest.approx(DESIGN @ DESIGN.T + DECAY, abs=0.01)


def test_noise_may_be_correlated_between_outputs_in_any_order():
    covariance = np.array([[1.0, 0.45], [0.45, 0.25]])
    posterior = level().infer({"y": 4.0, "z": 8.5}, {("z", "y"): nz.Correlated(covariance)})
    law = stats.multivariate_normal([8.5, 4.0], covariance)
    known = by_quadrature(lambda a: law.logpdf(np.outer(a, [2, 1])) - np.log(8), 801, a=WIDE)
    assert_matches(posterior, known)


def test_noise_correlated_in_time_links_separate_updates_and_its_length_is_inferred():
    noise, posterior = {"u": nz.Autocorrelated(0.3, stats.uniform(0.1, 2))}, line(True)
    for part in slice(2), slice(2, 5):
        posterior = posterior.infer({"u": CURVE[part]}, noise, conditions={"t": T[part]})

    @np.vectorize
    def log_density(noise_length_u):
        covariance = 0.09 * np.exp(-np.abs(T[:, None] - T) / noise_length_u)
        return by_algebra("ab", DESIGN, CURVE, covariance).log_evidence - np.log(2)

    assert_matches(posterior, by_quadrature(log_density, noise_length_u=(0.1, 2.1)))


def test_repeats_of_one_number_are_autocorrelated_in_their_order():
    law = stats.multivariate_normal(Y, np.exp(-np.abs(np.arange(4)[:, None] - np.arange(4)) / 2))
    known = by_quadrature(lambda a: law.logpdf(np.outer(a, np.ones(4))) - np.log(8), a=WIDE)
    assert_matches(level().infer({"y": Y}, {"y": nz.Autocorrelated(1.0, 2.0)}), known)


def test_a_censored_reading_is_as_usual_as_the_share_past_the_limit():
    noise = {"y": nz.Censored(0.1, low=2.0), "z": nz.Censored(0.1, low=4.0)}
    posterior = level().infer({"y": 0.0}, noise)
    assert (posterior.status, posterior.p_value) == ("ok", pytest.approx(0.25, abs=0.01))
    assert level().infer({"y": 2.0, "z": 4.0}, noise).p_value > 0.1
    future = level().predict(noise)
    assert future.probability("y", above=2.0) == pytest.approx(7 / 8, abs=0.005)
    assert future.probability("y", below=2.0) == 0


def poisson(simulate=None):
    return {"y": nz.Custom(stats.poisson.logpmf, simulate=simulate)}


def test_a_users_likelihood_has_a_p_value_only_if_it_can_be_simulated():
    posterior = level().infer({"y": 9}, poisson())
    assert_matches(
        posterior, by_quadrature(lambda a: stats.poisson.logpmf(9, a) - np.log(8), a=WIDE)
    )
    assert np.isnan(posterior.p_value)
    assert "p-value undefined" in repr(posterior)
    with pytest.raises(uq.UqpopError, match="simulate="):
        posterior.predict(poisson())
    simulated = level().infer({"y": 9}, poisson(lambda truth, rng: rng.poisson(truth)))
    tail = stats.poisson.sf(8, np.linspace(1, 9, 801)).mean()
    assert simulated.p_value == pytest.approx(2 * tail, abs=0.015)


def test_a_users_likelihood_is_code_and_is_not_saved(tmp_path):
    with pytest.raises(uq.UqpopError, match="code"):
        level().infer({"y": 9}, poisson()).save(tmp_path / "posterior.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "noise",
    [
        nz.Relative(0.01),
        nz.Lognormal(0.01),
        nz.Censored(0.1, high=30),
        nz.Biased(0.1, stats.norm(0, 0.1)),
        nz.Autocorrelated(0.1, 1.0),
        nz.KennedyOHagan(0.1, 0.1, 1.0),
        nz.Embedded(0.1, "a"),
    ],
)
def test_data_that_the_model_cannot_produce_are_refused_under_any_noise(noise):
    with pytest.raises(uq.UqpopError, match=r"cannot produce|very end"):
        level().infer({"y": 50.0}, {"y": noise})


@pytest.mark.parametrize("kind", ["relative", "lognormal", "censored", "known bias"])
def test_an_individual_unlike_the_population_is_atypical_under_any_noise(kind):
    prior = uq.population_prior(level().model, {"z": stats.norm(4, 0.2)}, samples=2**13)
    noise, term = KNOWN_LEVEL[kind]
    posterior = prior.infer({"y": Y}, {"y": noise})
    assert posterior.status == "atypical"
    assert_matches(posterior, by_quadrature(total(term), 801, a=WIDE))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nz.Relative(-0.1), "share must be a positive"),
        (lambda: nz.Relative(stats.norm()), "positive"),
        (lambda: nz.Lognormal("0.1"), "sd must be"),
        (lambda: nz.Censored(0.1), "low=, high="),
        (lambda: nz.Censored(0.1, 2, 1), "low below high"),
        (lambda: nz.Censored(nz.Biased(0.1), 1), r"Biased\(Censored"),
        (lambda: nz.Biased(0, 1.0), "positive standard deviation"),
        (lambda: nz.Correlated([[1, 2], [2, 1]]), "positive definite"),
        (lambda: nz.Correlated([1, 2]), "positive definite"),
        (lambda: nz.Autocorrelated(1, 1, [0, np.nan]), "along must"),
        (lambda: nz.KennedyOHagan(stats.t(3), 1, 1), "standard deviation or uq.Unknown"),
        (lambda: nz.Embedded(0.1, []), "1 to 4 parameters"),
        (lambda: nz.Custom(3), "functions"),
        (lambda: level().infer({"y": -1}, {"y": nz.Lognormal(0.1)}), "only positive"),
        (lambda: level().infer({"y": 0}, {"y": nz.Relative(0.1)}), "floor="),
        (lambda: level().infer({"y": Y}, {"y": [1, 2]}), "or 4 of them"),
        (lambda: level().infer({"y": Y}, {"y": nz.Correlated(DECAY)}), "has 5 rows"),
        (lambda: line().infer({"u": CURVE}, {"u": nz.Autocorrelated(1, 1, 0 * T)}), "same place"),
        (lambda: level().infer({"y": Y}, {"y": nz.Embedded(1, "b")}), 'parameter "b"'),
        (lambda: level().infer({"y": Y}, {"y": nz.Custom(lambda y, a: 0.0)}), "must give shape"),
        (lambda: level().infer({"y": Y}, {"y": nz.Custom(lambda y: y)}), "log_density failed"),
        (lambda: level().infer({"y": {"laser": 3}}, {"y": 1}), 'instrument "laser"'),
        (lambda: line().infer({"u": CURVE}, {"u": nz.Biased([1, 2])}), "or 5 of them"),
    ],
)
def test_a_mistake_in_the_noise_is_refused_by_name(make, message):
    with pytest.raises(uq.UqpopError, match=message):
        make()


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.permutations(range(5)), st.integers(1, 4))
def test_the_order_and_grouping_of_updates_do_not_matter(order, cut):
    posterior, noise = line(True), {"u": nz.Autocorrelated(0.3, 0.8)}
    for part in order[:cut], order[cut:]:
        posterior = posterior.infer({"u": CURVE[part]}, noise, "linear", conditions={"t": T[part]})
    known = by_algebra("ab", DESIGN, CURVE, DECAY)
    assert dict(posterior.mean) == pytest.approx(known.mean, abs=1e-9)


@pytest.mark.parametrize("law", [None, stats.laplace(0, 0.5)])
def test_a_hundred_updates_give_the_answer_of_one_and_their_evidences_add(law, tmp_path):
    truth = law or stats.norm(0, 0.5)
    values, noise = 4 + truth.rvs(100, random_state=0), {"y": law or 0.5}
    posterior = uq.standard_prior(level().model, samples=2**16)
    for count, value in enumerate(values):
        before, posterior = posterior, posterior.infer({"y": value}, noise, check=count % 50 == 0)
        if count % 40 == 0:
            posterior.save(tmp_path / "so far.npz")
            posterior = uq.load(tmp_path / "so far.npz", level().model)
    known = by_quadrature(
        lambda a: truth.logpdf(values - a[:, None]).sum(1) - np.log(8), a=(3.5, 4.5)
    )
    assert_matches(posterior, known)
    last = posterior.total_log_evidence - before.total_log_evidence
    assert posterior.log_evidence == pytest.approx(last, abs=1e-9)


def test_a_mean_that_can_go_negative_has_no_likelihood_there():
    t, counts = np.arange(5.0), np.array([3, 2, 2, 0, 1])
    model = uq.Model(
        lambda a, b: {"n": a[:, None] + b[:, None] * t},
        {"a": stats.uniform(0, 8), "b": stats.uniform(-2, 4)},
        True,
    )
    noise = uq.noise.Custom(stats.poisson.logpmf, simulate=lambda mean, rng: rng.poisson(mean))
    posterior = uq.standard_prior(model).infer({"n": counts}, {"n": noise})
    a, b = np.meshgrid(np.linspace(0, 8, 400), np.linspace(-2, 2, 400))
    density = np.nan_to_num(stats.poisson.pmf(counts, a[..., None] + b[..., None] * t)).prod(axis=2)
    assert posterior.mean["b"] == pytest.approx(np.average(b, weights=density), abs=0.01)

import subprocess
import sys

import chaospy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from uqpop import UqpopError
from uqpop.arrays import generator, sobol_normal
from uqpop.distributions import Initial, as_law, law_from_record
from uqpop.files import read_archive, write_archive

SCORES = np.linspace(-7.9, 7.9, 80)[:, None]
BULK = abs(SCORES[:, 0]) < 5
COVARIANCE = np.array([[4.0, -1.2], [-1.2, 1.0]])


class OnlyDensity(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-abs(x)) / 2


class OnlyCdf(stats.rv_continuous):
    def _cdf(self, x):
        return np.exp(x) / (1 + np.exp(x))


class NarrowPeak(stats.rv_continuous):
    def _pdf(self, x):
        return stats.norm.pdf(x, 300, 0.3)


class TwiceTooHeavy(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-abs(x))


def reloaded(law, folder):
    write_archive(folder / "law.npz", "law", law.to_record())
    return read_archive(folder / "law.npz", {"law": law_from_record})


def quantiles(truth, scores):
    return np.where(scores < 0, truth.ppf(special.ndtr(scores)), truth.isf(special.ndtr(-scores)))


# A distribution as a user gives it, and the same one as a SciPy formula.
SINGLE = {
    "gamma": (stats.gamma(0.4, scale=1e-16), None),
    "student": (stats.t(2.5, 2e11, 1e9), None),
    "truncated": (stats.truncnorm(-1, 30), None),
    "lognormal": (stats.lognorm(s=2, scale=3), None),
    "weibull": (stats.weibull_min(1.5), None),
    "root search": (stats.geninvgauss(-0.5, 2, scale=1), stats.invgauss(0.5, scale=2)),
    "density alone": (OnlyDensity()(loc=3, scale=1e-9), stats.laplace(3, 1e-9)),
    "borrowed name": (OnlyDensity(name="norm")(), stats.laplace()),
    "cdf alone": (OnlyCdf(), stats.logistic()),
    "narrow peak": (NarrowPeak(), stats.norm(300, 0.3)),
    "new normal": (stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
    "new uniform": (stats.Uniform(a=1, b=3), stats.uniform(1, 2)),
    "new truncated": (stats.truncate(stats.Normal(), -1, 2), stats.truncnorm(-1, 2)),
    "new transformed": (stats.exp(stats.Normal() * 0.5), stats.lognorm(0.5)),
    "new made": (stats.make_distribution(stats.gamma)(a=3), stats.gamma(3)),
    "chaospy normal": (cp.Normal(300, 0.3), stats.norm(300, 0.3)),
    "chaospy uniform": (cp.Uniform(1e-18, 1e-14), stats.uniform(1e-18, 1e-14 - 1e-18)),
    "chaospy lognormal": (cp.LogNormal(6, 0.5, 1, 2), stats.lognorm(0.5, 1, 2 * np.exp(6))),
    "chaospy beta": (cp.Beta(2, 5, 10, 20), stats.beta(2, 5, 10, 10)),
    "chaospy triangle": (cp.Triangle(0, 1, 4), stats.triang(0.25, 0, 4)),
    "chaospy truncated": (cp.TruncNormal(-1, 2), stats.truncnorm(-1, 2)),
    "chaospy arithmetic": (2 * cp.Uniform(0.5, 1.5), stats.uniform(1, 2)),
}


@pytest.mark.parametrize("name", SINGLE)
def test_a_law_has_its_true_quantiles_and_density_before_and_after_saving(name, tmp_path):
    distribution, truth = SINGLE[name]
    truth, live = truth or distribution, as_law(distribution, "x")
    for law in (live, reloaded(live, tmp_path)):
        values = law.from_scores(SCORES)
        assert np.isfinite(values).all()
        assert (np.diff(values[:, 0]) >= 0).all()
        np.testing.assert_array_equal(values, live.from_scores(SCORES))
        expected = quantiles(truth, SCORES[BULK])
        np.testing.assert_allclose(special.ndtri(truth.cdf(values[BULK])), SCORES[BULK], atol=2e-6)
        np.testing.assert_allclose(law.to_scores(expected), SCORES[BULK], atol=2e-6)
        np.testing.assert_allclose(
            law.log_density(expected), truth.logpdf(expected[:, 0]), atol=1e-4
        )


@pytest.mark.parametrize("name", ["gamma", "student", "borrowed name", "new made", "narrow peak"])
def test_a_table_holds_in_both_tails_to_eight_standard_deviations(name):
    distribution, truth = SINGLE[name]
    values = as_law(distribution, "x").from_scores(SCORES)
    np.testing.assert_allclose(values, quantiles(truth or distribution, SCORES), rtol=1e-7)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(0.5, 200), st.floats(1, 200), st.integers(-15, 15))
def test_any_beta_in_any_units_has_its_true_probabilities(first, second, power):
    truth = stats.beta(first, second, scale=10.0**power)
    values = as_law(truth, "x").from_scores(SCORES)
    np.testing.assert_allclose(truth.cdf(values), special.ndtr(SCORES), atol=1e-8)


def test_a_histogram_leaves_its_empty_bins_empty(tmp_path):
    truth = stats.rv_histogram(([1, 0, 3, 4], [0.0, 1, 2, 3, 4]), density=False)
    law = reloaded(as_law(truth, "x"), tmp_path)
    values = law.from_scores(sobol_normal(4096, 1, generator(0)))
    assert np.histogram(values, [0, 1, 2, 3, 4])[0].tolist() == [512, 0, 1536, 2048]
    density = np.exp(law.log_density([-1, 0.5, 1.5, 2.5, 3.5, 5]))
    np.testing.assert_allclose(density, [0, 1 / 8, 0, 3 / 8, 4 / 8, 0], atol=1e-6)


def test_a_mixture_keeps_a_narrow_distant_component():
    parts = [stats.Normal(), stats.Normal(mu=1e4, sigma=1e-2)]
    mixture = stats.Mixture(parts, weights=[0.99, 0.01])
    values = as_law(mixture, "x").from_scores(special.ndtri([[0.495], [0.995]]))
    np.testing.assert_allclose(values[:, 0], [0, 1e4], atol=1e-6)


@pytest.mark.parametrize(
    ("distribution", "truth"),
    [
        (stats.randint(2, 6), None),
        (stats.poisson(1e4), None),
        (stats.binom(10, 0.3, loc=-2), None),
        (stats.rv_discrete(values=([1, 5, 40], [0.25, 0.5, 0.25])), None),
        (cp.DiscreteUniform(2, 5), stats.randint(2, 6)),
        (cp.Binomial(10, 0.3), stats.binom(10, 0.3)),
    ],
)
def test_an_integer_law_has_its_true_values_and_masses(distribution, truth, tmp_path):
    truth, law = truth or distribution, reloaded(as_law(distribution, "n"), tmp_path)
    values = law.from_scores(SCORES[BULK])
    assert law.integer
    np.testing.assert_array_equal(values, truth.ppf(special.ndtr(SCORES[BULK])))
    np.testing.assert_array_equal(law.from_scores(law.to_scores(values)), values)
    np.testing.assert_allclose(law.log_density(values), truth.logpmf(values[:, 0]), atol=1e-8)
    assert (law.log_density(values + 0.5) == -np.inf).all()
    assert np.isfinite(law.from_scores(np.array([[-8.0], [8.0]]))).all()


def hierarchy():
    mean = cp.Uniform(1, 2)
    return cp.J(mean, cp.Normal(3 * mean, mean))


def hierarchy_density(x):
    return stats.norm.logpdf(x[:, 1], 3 * x[:, 0], x[:, 0])


def clayton_density(x):
    u, v = x[:, 0], x[:, 1] / 1e-9
    return np.log(3 * (u * v) ** -3 * (u**-2 + v**-2 - 1) ** -2.5 / 1e-9)


def lognormal_density(x):
    return stats.multivariate_normal([1, 2], COVARIANCE).logpdf(np.log(x)) - np.log(x).sum(1)


def nataf_density(x):
    scores = np.c_[special.ndtri(x[:, 0]), (x[:, 1] - 5) / 2]
    joint = stats.multivariate_normal(cov=[[1, -0.6], [-0.6, 1]]).logpdf(scores)
    return joint - stats.norm.logpdf(scores[:, 0]) - np.log(2)


def mixture_density(x):
    parts = [stats.multivariate_normal(mean, COVARIANCE).pdf(x) for mean in ([0, 0], [9, 3])]
    return np.log(0.3 * parts[0] + 0.7 * parts[1])


NORMAL = stats.multivariate_normal([1, 2], COVARIANCE)
STUDENT = stats.multivariate_t([1, 2], COVARIANCE, df=3)
KDE = stats.gaussian_kde(generator(1).gamma(2, size=(2, 30)).cumsum(0), weights=np.arange(1, 31))
JOINT = {
    "normal": (NORMAL, NORMAL.logpdf),
    "student": (STUDENT, STUDENT.logpdf),
    "kde": (KDE, lambda x: KDE.logpdf(x.T)),
    "chaospy normal": (cp.MvNormal([1, 2], COVARIANCE), NORMAL.logpdf),
    "chaospy lognormal": (cp.MvLogNormal([1, 2], COVARIANCE), lognormal_density),
    "chaospy mixture": (
        cp.GaussianMixture([[0, 0], [9, 3]], [COVARIANCE] * 2, [0.3, 0.7]),
        mixture_density,
    ),
    "hierarchy": (hierarchy(), hierarchy_density),
    "nataf": (cp.Nataf(cp.J(cp.Uniform(), cp.Normal(5, 2)), COVARIANCE), nataf_density),
    "clayton": (cp.Clayton(cp.J(cp.Uniform(), cp.Uniform(0, 1e-9)), 2), clayton_density),
}


@pytest.mark.parametrize("name", JOINT)
def test_a_joint_law_carries_normal_scores_to_its_true_density(name, tmp_path):
    distribution, log_density = JOINT[name]
    law = reloaded(as_law(distribution, "x"), tmp_path)
    scores = sobol_normal(64, 2, generator(0))
    values = law.from_scores(scores)
    steps = [law.from_scores(scores + h) - law.from_scores(scores - h) for h in 1e-4 * np.eye(2)]
    volume = abs(np.linalg.det(np.stack(steps, axis=2) / 2e-4))
    carried = stats.norm.logpdf(scores).sum(1) - np.log(volume)
    np.testing.assert_allclose(carried, log_density(values), atol=1e-4)
    np.testing.assert_allclose(law.log_density(values), log_density(values), atol=1e-4)
    np.testing.assert_allclose(law.to_scores(values), scores, atol=1e-6)
    corners = 8.0 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert np.isfinite(law.from_scores(corners)).all()


@pytest.mark.parametrize("name", JOINT)
def test_a_point_is_the_same_to_the_bit_in_any_batch(name):
    law, scores = as_law(JOINT[name][0], "x"), sobol_normal(37, 2, generator(0))
    for count in (1, 10):
        np.testing.assert_array_equal(
            law.from_scores(scores[:count]), law.from_scores(scores)[:count]
        )


@pytest.mark.parametrize("name", ["hierarchy", "nataf", "clayton"])
def test_a_joint_density_is_zero_outside_the_support(name):
    outside = np.array([[-1.0, 5e-10], [2.5, 5e-10], [np.nan, 0]])
    assert (as_law(JOINT[name][0], "x").log_density(outside) == -np.inf).all()


def test_chaospy_leaves_the_global_generator_as_it_was():
    before = np.random.get_state()  # noqa: NPY002
    mean = cp.FoldedNormal(0, 1)  # chaospy finds its quantiles by a random search
    values = as_law(cp.J(mean, cp.Normal(mean, 1)), "x").from_scores(np.array([[0.0, 1.0]]))
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002
    np.testing.assert_allclose(values[0], special.ndtri(0.75) + np.array([0, 1]))


@pytest.mark.parametrize(
    ("copula", "arguments", "tau"),
    [
        (cp.Clayton, [2.0], 2 / (2 + 2)),
        (cp.Clayton, [38.0], 38 / (38 + 2)),
        (cp.Gumbel, [4.0], 1 - 1 / 4),
        (cp.Joe, [2.0], 2 - np.pi**2 / 6),
        (cp.TCopula, [3, (np.eye(3) + 1) / 2], 2 / np.pi * np.arcsin(0.5)),
    ],
)
def test_a_copula_keeps_its_marginals_and_has_its_kendall_tau(copula, arguments, tau, tmp_path):
    law = reloaded(as_law(copula(cp.Iid(cp.Uniform(), 3), *arguments), "x"), tmp_path)
    scores = sobol_normal(4096, 3, generator(0))
    values = law.from_scores(scores)
    for first, second in ((0, 1), (1, 2), (2, 0)):
        assert stats.kstest(values[:, first], "uniform").statistic < 0.01
        found = stats.kendalltau(values[:, first], values[:, second]).statistic
        assert found == pytest.approx(tau, abs=0.01)
    np.testing.assert_allclose(law.to_scores(values), scores, atol=1e-6)
    point = scores[:9]
    steps = [law.from_scores(point + h) - law.from_scores(point - h) for h in 1e-4 * np.eye(3)]
    volume = np.linalg.det(np.stack(steps, axis=2) / 2e-4)
    carried = stats.norm.logpdf(point).sum(1) - np.log(volume)
    np.testing.assert_allclose(law.log_density(values[:9]), carried, atol=1e-4)
    assert np.isfinite(law.from_scores(8 * np.sign(scores[:16]))).all()


def test_independent_members_of_a_joint_become_blocks_of_their_own():
    joint = cp.J(cp.Uniform(0, 2), cp.DiscreteUniform(1, 3), cp.MvNormal([0, 0], COVARIANCE))
    initial = Initial({("a", "n", "x", "y"): joint})
    assert [block.names for block in initial.blocks] == [("a",), ("n",), ("x", "y")]
    assert initial.integer.tolist() == [False, True, False, False]
    assert initial.uniform.tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("joint", "law", "rotation"),
    [
        (lambda a: cp.J(cp.Normal(a, 1), a), "chaospy", [1, 0]),
        (
            lambda a: cp.J(a, cp.Uniform(), cp.Uniform(0, a), rotation=[1, 0, 2]),
            "chaospy",
            [1, 0, 2],
        ),
        (lambda a: cp.J(a, cp.Trunc(cp.Normal(), upper=a)), "chaospy", [0, 1]),
        (lambda a: cp.MvStudentT(4, [1, 2], COVARIANCE, rotation=[1, 0]), "chaospy", [1, 0]),
        (lambda a: cp.Iid(a, 2), "chaospy", [0, 1]),
        (lambda a: cp.J(cp.Iid(a, 2), cp.Normal()), "chaospy", [0, 1, 2]),
        (lambda a: cp.J(cp.MvNormal([1, 2], COVARIANCE), a), "product", None),
    ],
)
def test_a_joint_keeps_the_record_that_stored_runs_are_filed_under(joint, law, rotation):
    record = as_law(joint(cp.Uniform(1, 2)), "x").to_record()
    assert record["law"] == law
    assert rotation is None or record["recipe"][-1]["options"]["rotation"] == rotation


def test_chaospy_inputs_load_without_chaospy(tmp_path):
    initial = Initial({"a": cp.Gamma(2), ("b", "c"): JOINT["nataf"][0], "n": cp.Binomial(4, 0.5)})
    write_archive(tmp_path / "initial.npz", "initial", {"blocks": initial.to_record()})
    code = (
        "import sys, numpy; from uqpop.files import read_archive;"
        "from uqpop.distributions import Initial;"
        "build = {'initial': lambda record: Initial.from_record(record['blocks'])};"
        "initial = read_archive(sys.argv[1], build);"
        "print(*initial.from_scores(numpy.zeros((1, 4)))[0].round(4),"
        "{'chaospy', 'joblib', 'pandas', 'umbridge'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "initial.npz"])
    assert printed.split() == b"1.6783 0.5 5.0 2.0 set()".split()


def unsavable():
    own = cp.UserDistribution(cdf=lambda x: x, lower=lambda: 0, upper=lambda: 1)
    return cp.J(own, cp.Normal(own, 1))


@pytest.mark.parametrize(
    ("distribution", "reason"),
    [
        (stats.uniform(5, -2), "reversed"),
        (stats.norm(0, 0), "spread"),
        (stats.norm(0, np.nan), "spread"),
        (stats.norm(0, np.inf), "spread"),
        (stats.norm("a", 1), "not numbers"),
        (stats.truncnorm(2, 1), "reversed"),
        (stats.randint(3, 4), "spread"),
        (stats.bernoulli(0), "spread"),
        (stats.lognorm(2e9), "too large"),
        (stats.zipf(1.5), "Bound it"),
        (stats.norm, "not frozen"),
        (stats.gamma, "not frozen"),
        (stats.norm([0, 1], 1), "arrays"),
        (stats.Normal(mu=[0, 1]), "arrays"),
        (stats.Normal(sigma=-1), "spread"),
        (stats.Uniform(a=2, b=1), "reversed"),
        (TwiceTooHeavy(), "integrates to 2"),
        (cp.Uniform(2, 1), "lower bound"),
        (cp.Normal(cp.Uniform(), 1), "chaospy.J"),
        (NORMAL, "describes 2"),
        (stats.dirichlet([1, 2]), "beta"),
        (stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True), "definite"),
        (unsavable(), "cannot be saved"),
        ((0, 1), "frozen SciPy"),
        (stats.Normal, "frozen SciPy"),
    ],
)
def test_a_wrong_distribution_is_refused_by_name(distribution, reason):
    with pytest.raises(UqpopError, match=f'"stiffness".*{reason}'):
        Initial({"stiffness": distribution})


@pytest.mark.parametrize(
    ("family", "scale", "reason"),
    [(cp.Normal, -1, "spread"), (cp.Normal, np.nan, "spread"), (cp.Gamma, -1, "invalid")],
)
def test_a_wrong_scale_is_refused_unless_chaospy_does_so_first(family, scale, reason):
    with pytest.raises((UqpopError, AssertionError), match=f'"stiffness".*{reason}|`scale > 0`'):
        Initial({"stiffness": family(2, scale)})


@pytest.mark.parametrize("names", [("a", "a"), ("a", 1), ("a", " ")])
def test_names_are_distinct_text(names):
    with pytest.raises(UqpopError, match="text and appear once"):
        Initial({names: NORMAL})


def test_a_saved_recipe_can_call_only_chaospy_distributions(tmp_path):
    recipe = [{"class": "load", "parts": [], "options": {}}]
    write_archive(tmp_path / "law.npz", "law", {"law": "chaospy", "recipe": recipe})
    with pytest.raises(UqpopError, match="damaged"):
        read_archive(tmp_path / "law.npz", {"law": law_from_record})

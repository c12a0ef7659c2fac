"""The prior against populations whose parameters are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from studies.calibration.cases import BETAS, NORMAL, SHAPES, SQUARE, UNIT, Case, arc, under_ripples


def assert_moments(prior, truth, tolerance=0.03):
    for name, (mean, sd) in truth.items():
        assert prior.mean[name] == pytest.approx(mean, abs=tolerance * sd), name
        assert prior.sd[name] == pytest.approx(sd, rel=tolerance), name


def model_of(function, /, **initial):
    return uq.Model(function, initial, vectorized=True)


@pytest.mark.parametrize("name", SHAPES)
def test_the_prior_has_the_true_moments(name):
    case = SHAPES[name]
    prior = uq.population_prior(case.model, case.observed(np.random.default_rng(1)))
    assert_moments(prior, case.moments())
    assert prior.check.misplaced < 0.03
    assert prior.effective_size > 4000


@pytest.mark.parametrize("name", ["Skew", "Edge", "Heavy tails"])
def test_a_long_table_gives_what_its_distribution_gives(name):
    case = SHAPES[name]
    table = pd.DataFrame(case.function(**case.draw(100_000, np.random.default_rng(2))))[["q"]]
    assert_moments(uq.population_prior(case.model, table), case.moments())


def test_a_parameter_that_the_outputs_do_not_see_keeps_its_initial_distribution():
    case = Case(arc, SQUARE | {"c": UNIT}, BETAS, ["x", "y"], {})
    prior = uq.population_prior(case.model, case.observed(np.random.default_rng(3)))
    assert_moments(prior, case.moments())


def test_fine_structure_is_kept_where_the_plain_estimate_smooths_it_away():
    case, edges = SHAPES["Fine structure"], under_ripples(np.linspace(0, 1, 201))

    def misplaced(estimator):
        prior = uq.population_prior(case.model, case.population, estimator=estimator)
        masses = np.histogram(prior.values[:, 0], edges, weights=prior.weights)[0]
        return np.abs(masses - 1 / 200).sum() / 2, prior.check.misplaced

    assert max(misplaced("auto")) < 0.02
    assert min(misplaced("kde")) > 0.1


def test_the_plain_estimate_is_scipys_and_fails_the_check_on_skew():
    case = SHAPES["Skew"]
    prior = uq.population_prior(case.model, case.population, estimator="kde", samples=4096)
    assert abs(prior.mean["a"] - 1.5) > 0.3 * 0.7
    assert prior.check.misplaced > 0.1
    outputs = np.exp(prior.values[:, 0])
    ratio = case.population["q"].pdf(outputs) / stats.gaussian_kde(outputs)(outputs)
    assert prior.check.mean_ratio == pytest.approx(ratio.mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("outputs", "parameters", "scale", "shift"),
    [(1, 20, 0.5, 0.5), (2, 4, 0.5, 0.5), (3, 6, 0.05, 0.5), (2, 3, 0.3, 3), (5, 8, 0.5, 0.3)],
)
def test_a_correlated_normal_population_gives_the_closed_form(outputs, parameters, scale, shift):
    rng = np.random.default_rng(outputs)
    matrix, names = rng.normal(size=(outputs, parameters)), [f"p{i}" for i in range(parameters)]
    root = np.linalg.cholesky(matrix @ matrix.T)
    mean, spread = (
        root @ np.full(outputs, shift),
        scale**2 * root @ (0.5 + np.eye(outputs) / 2) @ root.T,
    )
    precision = (
        np.eye(parameters)
        + matrix.T @ (np.linalg.inv(spread) - np.linalg.inv(root @ root.T)) @ matrix
    )
    covariance = np.linalg.inv(precision)
    centre = covariance @ matrix.T @ np.linalg.solve(spread, mean)

    model = model_of(
        lambda **p: {"q": (matrix @ np.array([p[name] for name in names])).T},
        **dict.fromkeys(names, NORMAL),
    )
    law = (
        stats.multivariate_normal(mean, spread)
        if outputs > 1
        else stats.norm(mean[0], spread[0, 0] ** 0.5)
    )
    prior = uq.population_prior(model, {"q": law})
    assert_moments(prior, dict(zip(names, np.c_[centre, np.diag(covariance) ** 0.5], strict=True)))
    kl = (np.trace(covariance) + centre @ centre - parameters + np.linalg.slogdet(precision)[1]) / 2
    assert prior.kl == pytest.approx(kl, abs=0.05)


def test_a_narrow_population_on_a_sphere_is_spread_evenly_over_it():
    model = model_of(lambda a, b, c: {"q": a * a + b * b + c * c}, a=NORMAL, b=NORMAL, c=NORMAL)
    prior = uq.population_prior(model, {"q": stats.norm(3, 0.002)})
    assert_moments(prior, dict.fromkeys("abc", (0, 1)))


def test_separate_distributions_mean_independent_outputs_with_their_edges():
    laws = {"x": stats.beta(1, 8), "y": stats.uniform(0.2, 0.3)}
    prior = uq.population_prior(model_of(lambda a, b: {"x": a, "y": b}, **SQUARE), laws)
    assert_moments(prior, {"a": (1 / 9, laws["x"].std()), "b": (0.35, laws["y"].std())})
    assert prior.sample(20_000)["b"].between(0.2, 0.5).all()


@pytest.mark.parametrize("width", [1, 2])
def test_a_kernel_density_estimate_serves_as_the_observed_density(width):
    points = np.random.default_rng(4).multivariate_normal([0.3, 0], [[0.2, 0.1], [0.1, 0.2]], 300)
    kde = stats.gaussian_kde(points.T[:width])
    model = model_of(lambda a, b: {"x": a, "y": b}, a=NORMAL, b=NORMAL)
    prior = uq.population_prior(model, {("x", "y")[:width]: kde})
    sds = np.sqrt(kde.dataset.var(axis=1) + np.diag(kde.covariance))
    assert_moments(prior, dict(zip("ab", np.c_[kde.dataset.mean(axis=1), sds], strict=False)))


@pytest.mark.parametrize("form", ["separate", "joint", "table"])
def test_an_output_that_is_a_multiple_of_another_adds_no_direction(form):
    x = stats.norm(0.5, 0.1).ppf((np.arange(2000) + 0.5) / 2000)
    singular = stats.multivariate_normal(
        [0.5, 1], [[0.01, 0.02], [0.02, 0.04]], allow_singular=True
    )
    population = {
        "separate": {"x": stats.norm(0.5, 0.1), "y": stats.norm(1, 0.2)},
        "joint": {("x", "y"): singular},
        "table": pd.DataFrame({"x": x, "y": 2 * x}),
    }[form]
    prior = uq.population_prior(model_of(lambda a, b: {"x": a, "y": 2 * a}, **SQUARE), population)
    assert_moments(prior, {"a": (0.5, 0.1), "b": (0.5, UNIT.std())})


def test_redundant_outputs_that_disagree_are_refused():
    model = model_of(lambda a, b: {"x": a, "y": 2 * a}, **SQUARE)
    with pytest.raises(uq.UqpopError, match='"y" follows from "x"'):
        uq.population_prior(model, {"x": stats.norm(0.5, 0.1), "y": stats.norm(1.3, 0.2)})


@pytest.mark.parametrize("filler", [np.nan, np.inf])
def test_where_the_model_has_no_output_the_prior_has_no_mass(filler):
    model = model_of(
        lambda a: {"q": np.where(a > 0, np.log(np.abs(a)), filler)}, a=stats.uniform(-1, 3)
    )
    prior, truth = (
        uq.population_prior(model, {"q": stats.norm(-0.5, 0.2)}),
        stats.lognorm(0.2, 0, np.exp(-0.5)),
    )
    assert_moments(prior, {"a": (truth.mean(), truth.std())})


def test_a_counted_output_takes_a_discrete_population():
    model = model_of(lambda a: {"q": np.floor(5 * a)}, a=UNIT)
    prior = uq.population_prior(model, {"q": stats.binom(4, 0.3)})
    masses = np.histogram(prior.values[:, 0], 5, (0, 1), weights=prior.weights)[0]
    np.testing.assert_allclose(masses, stats.binom(4, 0.3).pmf(range(5)), atol=1e-3)


def test_an_atom_beside_a_second_output_keeps_its_mass():
    atom = SHAPES["Atom"]
    case = Case(
        lambda a, b: {"q": np.maximum(a, 0), "y": b + np.maximum(a, 0)},
        *({"a": NORMAL, "b": NORMAL}, atom.truth | {"b": stats.norm(0.5, 0.5).ppf}, ["q", "y"], {}),
    )
    prior = uq.population_prior(case.model, case.observed(np.random.default_rng(5)))
    assert_moments(prior, case.moments())
    assert prior.weights @ (prior.values[:, 0] < 0) == pytest.approx(0.2, abs=0.01)


def test_a_many_to_one_output_shares_mass_as_the_initial_distribution_does():
    model = model_of(lambda a: {"q": a * a}, a=stats.norm(0.5, 1))
    prior = uq.population_prior(model, {"q": stats.norm(1, 0.01)})
    assert prior.weights @ (prior.values[:, 0] > 0) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.01)


@pytest.mark.parametrize(("rows", "spread"), [(0, 0.002), (0, 0.02), (200, 0.02), (1000, 0.2)])
@pytest.mark.parametrize("seed", range(2))
def test_two_solutions_for_two_outputs_share_mass_by_density_and_slope(rows, spread, seed):
    model = model_of(lambda a, b: {"x": np.maximum(a, -2 * a), "y": b}, a=stats.norm(0.3), b=NORMAL)
    population = {"x": stats.norm(1, spread), "y": stats.norm(0, spread)}
    x = population["x"].ppf(np.linspace(0.001, 0.999, 999))
    if rows:
        rng = np.random.default_rng(seed)
        population = pd.DataFrame({name: law.rvs(rows, rng) for name, law in population.items()})
        x = population["x"]
    right, left = stats.norm(0.3).pdf(x), stats.norm(0.3).pdf(-x / 2) / 2
    prior = uq.population_prior(model, population, seed=seed)
    share = np.mean(right / (right + left))
    assert prior.weights @ (prior.values[:, 0] > 0) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("bend", [0, 8])
@pytest.mark.parametrize("seed", range(4))
def test_a_short_table_of_a_product_favours_neither_factor(bend, seed):
    def product(a, b, k):
        return {"x": a * b, "y": 0.03 * k + bend * (a * b - 1.5) ** 2}

    wide, rng = stats.uniform(0.5, 2), np.random.default_rng(seed)
    x, k = 1.5 * rng.lognormal(0, 0.2, 200), rng.normal(1.2, 0.2, 200)
    model = model_of(product, a=wide, b=wide, k=stats.uniform(0.2, 2))
    prior = uq.population_prior(model, pd.DataFrame(product(x, 1, k)), seed=seed)
    # Given ab = x, a has the density 1/a wherever both factors are in range.
    given = stats.loguniform(np.maximum(0.5, x / 2.5), np.minimum(2.5, x / 0.5))
    truth = given.mean().mean(), np.sqrt(given.var().mean() + given.mean().var())
    assert_moments(prior, dict.fromkeys("ab", truth))


def test_a_hair_thin_arc_is_not_answered_from_a_handful_of_samples():
    def thin(a, b):
        return {"x": (1 + 0.002 * b) * np.cos(5 * a), "y": (1 + 0.002 * b) * np.sin(5 * a)}

    case = Case(thin, SQUARE, BETAS, ["x", "y"], {})
    prior = uq.population_prior(case.model, case.observed(np.random.default_rng(6)))
    assert_moments(prior, case.moments())


def test_an_integer_output_beside_a_continuous_one_keeps_its_counts():
    truth = {"a": stats.beta(4, 4).ppf, "k": stats.binom(4, 0.3, loc=1).ppf}
    initial = {"a": UNIT, "k": stats.randint(1, 6)}
    case = Case(lambda a, k: {"x": a * k, "count": k}, initial, truth, ["x", "count"], {})
    prior = uq.population_prior(case.model, case.observed(np.random.default_rng(7)))
    assert_moments(prior, case.moments())


def test_redundant_outputs_with_the_wrong_dependence_are_refused():
    model = model_of(lambda a, b: {"x": a, "y": 2 * a}, a=NORMAL, b=NORMAL)
    opposed = stats.multivariate_normal([0, 0], [[0.25, -0.45], [-0.45, 1]])
    with pytest.raises(uq.UqpopError, match="combinations that it cannot produce"):
        uq.population_prior(model, {("x", "y"): opposed})


def test_a_model_in_single_precision_is_inverted_like_any_other():
    def function(a, b):
        return {"x": (300 + a + b).astype("f4"), "y": (300 + a - b).astype("f4")}

    law = stats.multivariate_normal([301, 300], 0.18 * np.eye(2))
    prior = uq.population_prior(model_of(function, a=NORMAL, b=NORMAL), {("x", "y"): law})
    assert_moments(prior, dict.fromkeys("ab", (0.5, 0.3)))


@pytest.mark.parametrize("digits", [2, 3])
def test_a_model_that_rounds_its_output_takes_a_continuous_population(digits):
    model = model_of(lambda a: {"q": a.round(digits)}, a=UNIT)
    assert_moments(uq.population_prior(model, {"q": stats.norm(0.5, 0.1)}), {"a": (0.5, 0.1)})

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from uqpop import UqpopError
from uqpop import linear_gaussian as lg

B, Y, NOISE = [2, -1], 0.39, 0.1
SAME = lg.Gaussian([0.4, 0], 0.15), [2, -1], lg.Gaussian(0.1, 0.3)
DIFFERENT = lg.Gaussian([0.4, 0], 0.1), [1, 3], lg.Gaussian(0.1, 0.25)
seeds = given(st.integers(0, 2**32))
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("case", "mean", "covariance"),
    [
        ((SAME[0], [0, 1], lg.Gaussian(0.3, 0.06)), [0.4, 0.3], [[0.15, 0], [0, 0.06]]),
        (SAME, [0.12, 0.14], [[0.078, 0.036], [0.036, 0.132]]),
        (DIFFERENT, [0.37, -0.09], [[0.0925, -0.0225], [-0.0225, 0.0325]]),
    ],
)
def test_updated_densities_are_the_papers(case, mean, covariance):
    prior = lg.updated(*case)
    assert_allclose(prior.mean, mean, atol=1e-14)
    assert_allclose(prior.covariance, covariance, atol=1e-14)


@pytest.mark.parametrize(
    ("prior", "mean", "determinant", "trace"),
    [
        (SAME[0], [0.25529, 0.07235], 377.8, 63.3),
        (lg.updated(*SAME), [0.20700, 0.09650], 444.4, 73.3),
        (DIFFERENT[0], [0.26333, 0.06833], 600, 70),
        (lg.updated(*DIFFERENT), [0.21591, -0.03245], 2370, 100),
    ],
)
def test_posteriors_give_tables_1_and_2(prior, mean, determinant, trace):
    posterior = lg.posterior(prior, B, Y, noise_covariance=NOISE)
    assert_allclose(posterior.mean, mean, atol=5e-6)
    assert np.linalg.det(posterior.precision) == pytest.approx(determinant, abs=0.05)
    assert np.trace(posterior.precision) == pytest.approx(trace, abs=0.05)


def test_evidence_kl_and_gain_agree_with_quadrature():
    initial, prior = DIFFERENT[0], lg.updated(*DIFFERENT)
    axis, step = np.linspace(-2.5, 2.5, 301, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), -1)
    base = stats.multivariate_normal([0.4, 0], 0.1).logpdf(grid)
    ratio = stats.norm(0.1, 0.5).logpdf(grid @ [1, 3]) - stats.norm(0.4, 1).logpdf(grid @ [1, 3])
    likelihood = stats.norm(Y, NOISE**0.5).logpdf(grid @ B)
    divergences = []
    for density, log_weight in ((initial, likelihood), (prior, ratio + likelihood)):
        evidence = np.log(np.exp(base + log_weight).sum() * step**2)
        mass = np.exp(base + log_weight - evidence) * step**2
        divergences.append(np.sum(mass * (log_weight - evidence)))
        assert lg.log_evidence(density, B, Y, noise_covariance=NOISE) == pytest.approx(evidence)
        posterior = lg.posterior(density, B, Y, noise_covariance=NOISE)
        assert lg.kl(posterior, initial) == pytest.approx(divergences[-1])
    gains = lg.information_gain(initial, prior, B, [[0.0], [Y]], noise_covariance=NOISE)
    assert gains[1] == pytest.approx(divergences[1] / divergences[0] - 1)


def test_expected_gain_is_the_mean_kl_over_predicted_data():
    prior = lg.updated(*SAME)
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    data = 0.1 + np.sqrt(0.3 + NOISE) * nodes
    divergences = [lg.kl(lg.posterior(prior, B, y, noise_covariance=NOISE), prior) for y in data]
    expected = lg.expected_information_gain(prior, B, noise_covariance=NOISE)
    assert expected == pytest.approx(np.average(divergences, weights=weights))


def predictable_problem(seed):
    """An initial density, a population model, an observed density and an individual model."""
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 7)
    outputs = rng.integers(1, size + 1)
    root = rng.normal(size=(size, size + 2))
    initial = lg.Gaussian(rng.normal(size=size), root @ root.T)
    model = stats.ortho_group.rvs(size + 1, random_state=rng)[:outputs, :size]
    turn = np.linalg.qr(rng.normal(size=(outputs, outputs)))[0]
    narrowed = np.linalg.cholesky(model @ initial.covariance @ model.T) @ turn
    narrowed *= rng.uniform(0.1, 1, outputs)
    observed = lg.Gaussian(rng.normal(size=outputs), narrowed @ narrowed.T)
    return initial, model, observed, rng.normal(size=(rng.integers(1, 9), size))


@quick
@seeds
def test_the_updated_precision_is_equation_12_and_positive_definite(seed):
    initial, model, observed, _ = predictable_problem(seed)
    prior, inverse = lg.updated(initial, model, observed), np.linalg.inv
    change = inverse(observed.covariance) - inverse(model @ initial.covariance @ model.T)
    precision = inverse(initial.covariance) + model.T @ change @ model
    assert_allclose(prior.precision, precision, atol=1e-7 * np.abs(precision).max())
    assert np.linalg.eigvalsh(prior.precision).min() > 0
    assert lg.kl(lg.predicted(prior, model), observed) == pytest.approx(0, abs=1e-8)


@quick
@seeds
def test_a_population_never_lowers_the_determinant_or_trace_of_the_precision(seed):
    initial, model, observed, measured = predictable_problem(seed)
    standard, informed = (
        lg.posterior(prior, measured, np.zeros(len(measured)), noise_covariance=0.5).precision
        for prior in (initial, lg.updated(initial, model, observed))
    )
    assert np.linalg.det(informed) >= np.linalg.det(standard)
    assert np.trace(informed) >= np.trace(standard)


def test_units_change_no_result():
    scale = np.array([1e12, 1e-12])
    initial = lg.Gaussian([0.4e12, 0], 0.1 * scale**2)
    prior = lg.updated(initial, np.array([1, 3]) / scale * 1e-9, lg.Gaussian(1e-10, 0.25e-18))
    posterior = lg.posterior(prior, B / scale, Y, noise_covariance=NOISE)
    assert_allclose(posterior.mean / scale, [0.21591, -0.03245], atol=5e-6)


def test_a_population_as_wide_as_the_prediction_changes_nothing_and_a_wider_one_is_refused():
    initial, model, _ = SAME
    assert_allclose(lg.predictability(*SAME), [np.sqrt(0.75 / 0.3)])
    same = lg.updated(initial, model, lg.Gaussian(0.8, 0.75))
    assert lg.kl(same, initial) == pytest.approx(0, abs=1e-12)
    with pytest.raises(UqpopError, match="2 times as wide"):
        lg.updated(initial, model, lg.Gaussian(0.8, 3.0))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lg.Gaussian([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: lg.Gaussian([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: lg.Gaussian([0, np.nan], 1), "finite"),
        (lambda: lg.updated(SAME[0], [[1, 2], [2, 4]], SAME[0]), "redundant"),
        (lambda: lg.updated(SAME[0], [1, 2, 3], SAME[2]), "2 parameters"),
        (lambda: lg.posterior(SAME[0], B, Y, noise_covariance=0), "noise_covariance"),
        (lambda: lg.posterior(SAME[0], B, [1, 2], noise_covariance=1), "data must have shape"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(UqpopError, match=cause):
        call()

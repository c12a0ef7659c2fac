import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from benchmarks.sensitivity import ISHIGAMI
from benchmarks.surrogate_accuracy import CASES
from tests.surrogate.cases import CENTRED, SQUARE, UNIT, draws, model_of, numbered

INDICES = ["first", "total"]


def test_ishigamis_indices_are_the_published_closed_forms():
    case = CASES["Ishigami"]
    surrogate = uq.fit(case.table(0), case.initial)
    parts = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 8 * 0.01 * np.pi**8 / 225])
    first, second, joint = parts / parts.sum()
    expected = np.array([[first, first + joint], [second, second], [0, joint]])
    assert surrogate.sobol("y")[INDICES].to_numpy() == pytest.approx(expected, abs=1e-8)
    assert surrogate.interactions("y").tolist() == pytest.approx([joint, 0, 0], abs=1e-8)
    assert surrogate.interactions("y").index[0] == ("x0", "x2")


def test_the_indices_of_a_lognormal_output_are_the_closed_forms():
    model = model_of(lambda a, b: np.exp(1.2 * a + 0.8 * b), dict.fromkeys("ab", stats.norm()))
    first = np.expm1([1.44, 0.64]) / np.expm1(2.08)
    expected = np.column_stack([first, 1 - first[::-1]])
    assert uq.train(model, 24).sobol("y")[INDICES].to_numpy() == pytest.approx(expected, abs=0.004)


def test_a_weighted_sum_of_ten_inputs_has_squared_weights_as_indices():
    weights = np.arange(1, 11)
    surrogate = uq.train(numbered(lambda x: weights @ x, 10), order=2)
    assert surrogate.sobol("y")["total"].to_numpy() == pytest.approx(weights**2 / 385)
    assert surrogate.screen(0.02) == ["x0", "x1"]


@pytest.mark.parametrize(
    "method", ["auto", "ridge", "lars", "bcs", "gaussian_process", "projection"]
)
@pytest.mark.parametrize("value", [0.0, 0.1, -3e12])
def test_a_constant_output_has_no_spread_no_error_and_no_indices(method, value):
    surrogate = uq.train(model_of(lambda a, b: value + 0 * a, SQUARE), method=method)
    assert (surrogate.mean["y"], surrogate.sd["y"], surrogate.error["y"]) == (value, 0, 0)
    assert not surrogate.sobol("y").to_numpy().any()


@pytest.mark.parametrize("options", [{"transform": "log"}, {"method": "gaussian_process"}])
def test_indices_describe_the_output_and_not_its_logarithm_or_kernel(options):
    rates = np.array([2.0, 1.0, 0.0])
    surrogate = uq.train(numbered(lambda x: np.exp(rates @ x), 3), 40, **options)
    # For a product, each factor's squared coefficient of variation gives every index.
    a, b = rates[:2] / 2 / np.tanh(rates[:2] / 2) - 1
    expected = np.array([[a, a + a * b], [b, b + a * b], [0, 0]]) / (a + b + a * b)
    assert surrogate.sobol("y")[INDICES].to_numpy() == pytest.approx(expected, abs=2e-3)
    assert surrogate.interactions("y")["x0", "x1"] == pytest.approx(a * b / (a + b + a * b), 0.02)


def test_dependent_inputs_share_one_index():
    joint = stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])
    surrogate = uq.train(
        model_of(lambda a, b, c: a + b + c, {("a", "b"): joint, "c": stats.norm()})
    )
    assert surrogate.sd["y"] == pytest.approx(2)
    assert surrogate.sobol("y")["first"].to_dict() == pytest.approx({"a, b": 0.75, "c": 0.25})
    with pytest.raises(uq.UqpopError, match="outside the trained range"):
        surrogate(a=4, b=-4, c=0)


def test_a_poor_surrogate_names_no_input_as_fixable():
    model = model_of(lambda a, b: a + np.sin(200 * b) / 5, SQUARE)
    assert uq.train(model, 16, method="omp").screen() == []


def test_the_chaospy_polynomial_has_the_models_own_coefficients():
    initial = {"a": stats.uniform(2, 3), "b": stats.norm(1, 2), "c": UNIT}
    polynomial = uq.train(model_of(lambda a, b, c: 3 - a * b + b**3, initial)).to_chaospy("y")
    found = {power: value for power, value in polynomial.todict().items() if abs(value) > 1e-9}
    assert found == pytest.approx({(0, 0, 0): 3, (1, 1, 0): -1, (0, 3, 0): 1})


def test_a_transformed_curve_exports_as_polynomials_too():
    initial = {"E": stats.uniform(180e9, 30e9), "b": CENTRED}
    model = model_of(lambda E, b: np.c_[1 / E, (3 + b) / E], initial)
    points = draws(model, 9)
    polynomial = uq.train(model, transform="log").to_chaospy("y")
    assert pytest.approx(model.evaluate(points), rel=1e-6, abs=0) == polynomial(*points.T).T


def test_powers_that_cancel_are_refused_until_the_input_is_centred():
    surrogate = uq.train(model_of(lambda x: np.sin(x - 300), {"x": stats.norm(300, 0.3)}))
    with pytest.raises(uq.UqpopError, match="centre="):
        surrogate.to_chaospy("y")
    assert surrogate.to_chaospy("y", {"x": 300}, {"x": 0.3})(1.0) == pytest.approx(np.sin(0.3))


def test_the_errors_of_a_poor_fit_cover_ishigamis_closed_forms():
    held = [ISHIGAMI.covered(ISHIGAMI.fit(25, seed)) for seed in range(10)]
    assert (np.mean(held, axis=0) >= 0.8).all()


def test_a_poor_fit_prints_its_errors_and_a_good_one_has_small_ones():
    poor, good = ISHIGAMI.fit(25, 0), ISHIGAMI.fit(100, 0)
    assert all("±" in repr(shown) for shown in (poor.mean, poor.sd, poor.interactions("y")))
    assert poor.sobol("y")["total_error"].min() > 0.05
    assert good.sobol("y")["total_error"].max() < 1e-6


@pytest.mark.parametrize("method", ["omp", "gaussian_process"])
def test_groups_and_fixed_conditions_have_their_closed_forms(method):
    initial = dict.fromkeys("abc", CENTRED)
    model = model_of(lambda a, b, c, t: a * b + t * c + a * c, initial, conditions={"t": UNIT})
    surrogate = uq.train(model, 80, method=method)
    # The parts are ab: 1/9, ac: 1/9, and c: t²/3.
    table = surrogate.sobol("y", {"shape": ["a", "b"]}, {"t": 1})
    assert table.index.tolist() == ["shape", "c"]
    assert table[INDICES].to_numpy() == pytest.approx(np.array([[1, 2], [3, 4]]) / 5, abs=5e-3)
    assert surrogate.sobol("y", [["c", "t"]]).loc["c, t", "first"] == pytest.approx(1 / 3, abs=5e-3)


@pytest.mark.parametrize("method", ["omp", "gaussian_process"])
def test_indices_along_a_curve_are_those_of_each_point_and_can_be_drawn(method):
    x = np.linspace(0, 1, 5)
    model = model_of(lambda a, b: np.outer(a, x) + np.outer(b, 1 - x), SQUARE)
    surrogate = uq.train(model, 20, method=method)
    share = surrogate.sobol_along("y").xs("a", level="parameter")["total"]
    assert share.to_numpy() == pytest.approx(x**2 / (x**2 + (1 - x) ** 2), abs=3e-3)
    lines = {line.get_label(): line for line in surrogate.plot(kind="along").axes[0].lines}
    assert lines["a"].get_ydata() == pytest.approx(share.to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"g": ["a", "c"]}}, "uqpop.shapley"),
        ({"groups": {"g": ["d"]}}, 'Unknown input "d"'),
        ({"groups": "c"}, "groups must be"),
        ({"conditions": {"c": 2}}, '"c" needs one value from 0 to 1'),
        ({"groups": ["c"], "conditions": {"c": 0.5}}, "both fixed and in a group"),
    ],
)
def test_bad_groups_and_conditions_are_refused(options, message):
    joint = stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])
    surrogate = uq.train(model_of(lambda a, b, c: a + b + c, {("a", "b"): joint, "c": UNIT}), 10)
    with pytest.raises(uq.UqpopError, match=message):
        surrogate.sobol("y", **options)


def test_the_reciprocal_of_a_normal_has_quantiles_but_no_moments():
    law = stats.norm(1, 0.5)
    surrogate = uq.train(model_of(lambda a: 1 / a, {"a": law}), 128)
    with pytest.raises(uq.UqpopError, match=r"no variance.*quantiles are"):
        surrogate.sd["y"]
    assert repr(surrogate.sd) == "{'y': undefined}"
    # Negative values of a come first, and then a falls as its reciprocal rises.
    expected = 1 / law.isf(np.array([0.25, 0.5]) - law.cdf(0))
    assert surrogate.quantile([0.25, 0.5])["y"] == pytest.approx(expected, rel=0.03)


def test_a_pole_at_the_edge_has_no_variance_though_its_logarithm_fits_well():
    assert not uq.train(model_of(lambda a: 1 / a, {"a": UNIT}), 64).sd
    skewed = model_of(
        lambda a, b: np.exp(a) * (1 + np.abs(b - 0.5)), {"a": stats.norm(), "b": UNIT}
    )
    expected = np.sqrt(np.e**2 * 19 / 12 - np.e * 25 / 16)
    assert uq.train(skewed, 64).sd["y"] == pytest.approx(expected, rel=0.03)

import chaospy
import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from tests.surrogate.cases import CENTRED, UNIT, model_of, true_error
from uqpop.distributions import Initial
from uqpop.surrogate.axes import axis_choices


def value_axis(distribution):
    choices = axis_choices(Initial({"x": distribution}).blocks[0].law)
    return next(axis for (axis,) in choices if axis.kind == "value")


@pytest.mark.parametrize(
    ("ours", "theirs", "degree"),
    [
        (stats.beta(2, 5), chaospy.Beta(2, 5), 12),
        (stats.gamma(3), chaospy.Gamma(3), 3),
        (stats.norm(300, 0.3), chaospy.Normal(300, 0.3), 12),
        (stats.uniform(2, 3), chaospy.Uniform(2, 5), 12),
    ],
)
def test_recurrences_are_chaospys_closed_forms(ours, theirs, degree):
    axis = value_axis(ours)
    alpha, beta = theirs.ttr(np.arange(degree))
    assert axis.centre + axis.scale * axis.a[:degree] == pytest.approx(alpha, rel=1e-5)
    assert (axis.scale * axis.b[1:degree]) ** 2 == pytest.approx(beta[1:], rel=1e-5)


def test_an_integer_input_has_polynomials_orthonormal_on_its_values():
    law, values = stats.binom(6, 0.3), np.arange(7.0)
    axis = value_axis(law)
    table = axis.polynomials((values - axis.centre) / axis.scale, 6)
    assert axis.degree == 6
    assert table * law.pmf(values) @ table.T == pytest.approx(np.eye(7), abs=1e-8)


def test_a_narrow_normal_input_keeps_its_moments():
    model = model_of(lambda x: np.exp((x - 300) / 0.6), {"x": stats.norm(300, 0.3)})
    exact = np.sqrt(np.exp(0.25) * np.expm1(0.25))
    for transform in ("auto", "none"):
        assert uq.train(model, transform=transform).sd["y"] == pytest.approx(exact, rel=1e-5)


def test_the_logarithm_of_a_lognormal_input_has_the_normals_moments():
    surrogate = uq.train(
        model_of(lambda x: np.log(x), {"x": stats.lognorm(0.5, 0, np.exp(6))}), 200
    )
    assert (surrogate.mean["y"], surrogate.sd["y"]) == pytest.approx((6, 0.5), rel=1e-9)


@pytest.mark.parametrize(
    ("law", "standard"),
    [
        (CENTRED, lambda x: x),
        (stats.uniform(1e-18, 1e-14 - 1e-18), lambda x: 2e14 * x - 1),
        (stats.loguniform(1e-18, 1e-14), lambda x: np.log10(x) / 2 + 8),
        (stats.truncnorm(-1, 2), lambda x: (x - 0.5) / 1.5),
        (stats.randint(1, 8), lambda x: (x - 4) / 3),
        (chaospy.Triangle(0, 1, 4), lambda x: x / 2 - 1),
    ],
)
def test_awkward_inputs_are_fitted_as_well_as_the_standard_interval(law, standard):
    initial = {"a": law, "b": stats.uniform(1, 9)}
    model = model_of(lambda a, b: np.sin(standard(a)) * (b - 4), initial)
    assert true_error(uq.train(model, 60), model) < 1e-6


def test_inputs_without_moments_are_fitted():
    bounded = model_of(lambda a, b: np.arctan(a) * b, {"a": stats.cauchy(), "b": UNIT})
    assert uq.train(bounded).sd["y"] == pytest.approx(np.pi / 6)
    unbounded = model_of(lambda a, b: a + b, {"a": stats.cauchy(), "b": UNIT})
    surrogate = uq.train(unbounded)
    assert surrogate(a=5000.0, b=0.5)["y"] == pytest.approx(5000.5)
    with pytest.raises(uq.UqpopError, match="may have no variance"):
        surrogate.sd["y"]


def test_a_model_of_integers_alone_is_learned_exactly_with_one_run_for_each():
    calls = []
    model = uq.Model(
        lambda k: calls.append(k) or {"y": np.sin(k)}, {"k": stats.randint(1, 6)}, parallel=False
    )
    surrogate = uq.train(model)
    assert sorted(calls) == [1, 2, 3, 4, 5]
    assert surrogate.mean["y"] == pytest.approx(np.sin(np.arange(1, 6)).mean())
    with pytest.raises(uq.UqpopError, match='"k" must be a whole number'):
        surrogate(k=2.5)


def test_a_root_leaves_the_slope_of_a_smooth_start_about_right():
    initial, time = dict.fromkeys("ab", stats.uniform(0.5)), {"t": stats.uniform(0, 10)}
    model = uq.Model(lambda a, b, t: {"y": a * (1 - np.exp(-b * t))}, initial, True, time)
    assert uq.train(model, 80).gradient(np.array([[1, 1, 0.0]]))[0, 0, 2] == pytest.approx(
        1, abs=0.3
    )


@pytest.mark.parametrize("low", [0, 1])
def test_a_power_of_time_is_followed_to_its_start_with_its_moments_and_slopes(low, tmp_path):
    time = stats.uniform(low, 100 - low)
    model = uq.Model(lambda a, t: {"y": a * (t**0.5 - 3)}, {"a": UNIT}, True, {"t": time})
    uq.train(model, 30).save(tmp_path / "root.npz")
    surrogate, points = uq.load(tmp_path / "root.npz"), np.array([[0.5, low], [0.5, 4]])
    assert surrogate.evaluate(points)[:, 0] == pytest.approx([low / 2 - 1.5, -0.5], abs=1e-6)
    assert surrogate.gradient(points)[1, 0] == pytest.approx([-1, 0.125], rel=1e-5)
    assert np.isfinite(surrogate.gradient(points)).all()
    mean, square = time.expect(lambda t: t**0.5 - 3), time.expect(lambda t: (t**0.5 - 3) ** 2)
    assert surrogate.sd["y"] == pytest.approx(np.sqrt(square / 3 - mean**2 / 4), rel=1e-5)

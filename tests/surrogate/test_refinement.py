import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from benchmarks.local_error import CASES
from tests.surrogate.cases import SQUARE, UNIT, draws, model_of, numbered, table_of, true_error

pytestmark = pytest.mark.filterwarnings("ignore:After .* runs the error")
KINKED = model_of(lambda a: np.sin(2 * a) + np.abs(a - 0.33), {"a": UNIT})


def test_runs_gather_at_a_kink_and_beat_a_sobol_design_of_as_many():
    adaptive, even = uq.train(KINKED, budget=120), uq.train(KINKED, 120)
    assert np.mean(np.abs(adaptive.history.points - 0.33) < 0.025) > 0.15
    assert true_error(adaptive, KINKED) < true_error(even, KINKED) / 3


def test_a_larger_budget_repeats_the_chosen_runs_of_a_smaller_one():
    small, large = (uq.train(KINKED, budget=n, method="omp").history.points for n in (50, 64))
    assert np.array_equal(small[:42], large[:42])  # the last eight are at the extremes


def test_a_focus_on_a_front_needs_half_the_runs():
    model = CASES["Front, 2"].model
    focus = {"x0": stats.norm(0.55, 0.05), "x1": stats.norm(0.5, 0.05)}
    there = np.random.default_rng(0).normal([0.55, 0.5], 0.05, (1000, 2))
    focused = uq.train(model, 32, focus=focus)
    assert true_error(focused, model, there) < true_error(uq.train(model, 64), model, there)


def test_a_focus_may_be_made_from_each_batchs_surrogate():
    def prior(surrogate):
        return uq.standard_prior(surrogate).infer({"y": np.exp(0.8)}, {"y": 0.01})

    points = uq.train(model_of(lambda a: np.exp(a), {"a": UNIT}), 32, focus=prior).history.points
    assert np.mean(np.abs(points[16:] - 0.8) < 0.05) > 0.6


def test_runs_reach_a_limit_state_that_one_draw_in_a_million_does():
    def margin(r, s):
        return 6.7 + r - s - 0.5 * np.maximum(s - 2.5, 0)

    # The nearest point of the limit state, from r − 1.5 s + 7.95 = 0, is 4.4 from the origin.
    nearest = np.array([-1, 1.5]) * 7.95 / 3.25
    model = model_of(margin, dict.fromkeys("rs", stats.norm()))
    surrogate = uq.train(model, 48, limit={"y": 0})
    assert np.sum(np.linalg.norm(surrogate.history.points - nearest, axis=1) < 1.5) > 8
    assert surrogate.evaluate(nearest[None])[0, 0] == pytest.approx(0, abs=0.03)


def test_every_batch_but_the_last_fills_the_workers(monkeypatch):
    from uqpop.surrogate import training

    sizes, run = [], training.run_points

    def counted(model, points, **options):
        sizes.append(len(points))
        return run(model, points, **options | {"workers": 1})

    monkeypatch.setattr(training, "run_points", counted)
    uq.train(KINKED, budget=130, workers=20, method="omp")
    assert sizes == [40, 40, 40, 10]


RATES = np.array([1.5, 1.2, 1.0, 0.7, 0.5])


def wave(sign=1):
    def function(**x):
        phase = RATES @ np.array([*x.values()])
        slopes = {f"dy/d{n}": sign * k * np.cos(phase) for n, k in zip(x, RATES, strict=True)}
        return {"y": 2 + np.sin(phase), **slopes}

    return uq.Model(function, {f"x{i}": UNIT for i in range(5)}, True, parallel=False)


PLAIN = numbered(lambda x: 2 + np.sin(RATES @ x), 5)


def test_a_solvers_gradients_cut_the_error_tenfold_and_wrong_ones_do_no_harm():
    without = true_error(uq.train(PLAIN, 16), PLAIN)
    surrogate = uq.train(wave(), 16, gradients=True)
    assert list(surrogate.error) == ["y"]
    assert true_error(surrogate, PLAIN) < without / 10
    assert true_error(uq.train(wave(-1), 16, gradients=True), PLAIN) < 1.5 * without


def test_a_table_may_lack_some_gradients_of_a_curve_with_mapped_inputs():
    def curve(a, b):
        u = np.c_[a * np.exp(b), a * a * np.exp(-b)]
        return {"u": u, "du/da": u / a[:, None] * [1, 2], "du/db": u * [1, -1]}

    model = uq.Model(curve, {"a": stats.lognorm(0.3), "b": stats.uniform(0, 3)}, True)
    table = table_of(model, draws(model, 5))
    table.loc[0, "du/da[1]"] = np.nan
    surrogate = uq.fit(table, model.initial, gradients=True)
    assert surrogate.failures.empty
    assert surrogate(a=1.3, b=2.0)["u"] == pytest.approx([1.3 * np.e**2, 1.69 / np.e**2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradients": True}, 'such as "dy/da"'),
        ({"limit": 3}, "limit must map"),
        ({"limit": {"z": 3}}, 'Unknown output "z"'),
        ({"focus": {"c": UNIT}}, 'Unknown input in the focus "c"'),
        ({"focus": {"a": stats.norm(5, 1)}}, '"a" outside'),
    ],
)
def test_a_bad_aim_is_refused(options, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.train(model_of(lambda a, b: a + b, SQUARE), **options)


def test_a_focus_that_never_comes_about_is_reported_with_its_cause():
    def prior(surrogate):
        return uq.population_prior(surrogate, {"y": stats.norm(50, 1)})

    with pytest.warns(UserWarning, match='No run went to the focus.*"y"'):
        uq.train(model_of(lambda a: a, {"a": UNIT}), 24, focus=prior)

import math
import time
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Model

UNIT = {"a": stats.uniform()}
LINE = np.linspace(0.005, 0.995, 100)[:, None]


def bar(E, nu):
    return {"axial": 2 / E, "curve": np.multiply.outer(nu, [1, 2, 3])}


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_model_answers_for_numbers_and_for_arrays_that_broadcast(vectorized):
    model = Model(bar, {"E": stats.uniform(1, 1), "nu": stats.uniform()}, vectorized)
    assert model(E=2, nu=0.5)["axial"] == 1
    assert model(E=2, nu=0.5)["curve"].tolist() == [0.5, 1, 1.5]
    grid = model(E=[[1], [2]], nu=[0.1, 0.2, 0.3, 0.4])
    assert grid["axial"].tolist() == [[2] * 4, [1] * 4]
    assert grid["curve"][1, 3].tolist() == pytest.approx([0.4, 0.8, 1.2])
    assert model(E=[], nu=[])["curve"].shape == (0, 3)
    assert model.evaluate(np.array([[4, 1.0]]), np.array([3, 0])).tolist() == [[3, 0.5]]


def test_one_call_of_a_model_is_one_run():
    calls = []
    Model(lambda a: calls.append(a) or {"y": a}, UNIT)(a=0.25)
    assert calls == [0.25]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"E": 1}, 'needs a value for "n"'),
        ({"e": 1, "n": 1}, 'Did you mean "E"'),
        ({"E": "1", "n": 1}, '"E" must be a finite number'),
        ({"E": None, "n": 1}, '"E" must be a finite number'),
        ({"E": [1, [2]], "n": 1}, '"E" must be a finite number'),
        ({"E": 1, "n": 1.5}, '"n" must be a whole number'),
        ({"E": [1, 2], "n": [1, 2, 3]}, r'"E" \(2,\), "n" \(3,\)'),
        ({"E": -1, "n": 1}, "failed at E=-1, n=1: ValueError"),
    ],
)
def test_a_wrong_call_names_the_argument(arguments, message):
    model = Model(lambda E, n: {"y": math.sqrt(E)}, {"E": stats.uniform(), "n": stats.poisson(2)})
    with pytest.raises(UqpopError, match=message):
        model(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda A: {}, UNIT), 'argument "a". Did you mean "A"'),
        ((lambda a, /: {}, UNIT), "as a keyword"),
        ((lambda a, load: {}, UNIT), 'also takes "load"'),
        ((UNIT, UNIT), "must be a function"),
        ((lambda: {}, {}), "initial is empty"),
        ((lambda a: {}, UNIT, False, UNIT), '"a" cannot be both'),
        ((lambda a: {}, UNIT, UNIT), "vectorized must be True or False"),
        ((lambda a: {}, [stats.norm()]), "mapping of names"),
    ],
)
def test_a_model_that_cannot_work_is_refused_when_it_is_made(arguments, message):
    with pytest.raises(UqpopError, match=message):
        Model(*arguments)


@pytest.mark.parametrize(
    ("function", "vectorized", "message"),
    [
        (lambda a: a, False, "must return a mapping"),
        (lambda a: {}, False, "must return a mapping"),
        (lambda a: {0: a}, False, "name must be text"),
        (lambda a: {"y": "1.0"}, False, '"y" must hold numbers'),
        (lambda a: {"y": None}, False, '"y" must hold numbers'),
        (lambda a: {"y": a + 0j}, False, '"y" is complex'),
        (lambda a: {"y": a if a < 0.9 else 1j}, False, '"y" is complex'),
        (lambda a: {"y": [[a], [a, a]]}, False, "different lengths"),
        (lambda a: {"a": a}, False, "name of an input"),
        (lambda a: {"y" if a < 0.9 else "z": a}, False, 'returned "z" and another "y"'),
        (lambda a: {"y": np.ones(2 + (a > 0.9))}, False, r"shape \(3,\) in one run and \(2,\)"),
        (lambda a: {"y": 1.0}, True, "numpy.full"),
        (lambda a: {"y": a[:1]}, True, "length 100"),
        (lambda a: {"y": np.array([a, a])}, True, "one row for each point"),
        (lambda a: {"y": a if a > 0 else -a}, True, "vectorized=False"),
        (lambda a: {"y": math.log(-a)}, False, "failed at all .* ValueError"),
        (lambda a: {"y": 1 // 0}, True, "failed at all .* ZeroDivisionError"),
        (lambda a: {"y": a if a < 0.9 else {}["k"]}, False, "at a=0.905: KeyError"),
    ],
)
def test_a_wrong_return_value_is_refused_with_its_cause(function, vectorized, message):
    with pytest.raises(UqpopError, match=message):
        Model(function, UNIT, vectorized).evaluate(LINE)


def test_any_real_number_is_an_output():
    masked = np.ma.array([1.0, 2.0], mask=[False, True])
    outputs = Model(lambda a: {"d": Decimal("0.5"), "b": True, "m": masked}, UNIT)(a=0)
    np.testing.assert_equal(outputs, {"d": 0.5, "b": 1, "m": [1, np.nan]})


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_failure_in_part_of_the_range_is_nan_there_even_at_the_centre(vectorized):
    def fragile(a):
        if np.any(abs(a - 0.5) < 0.2):
            raise np.linalg.LinAlgError("singular")
        return {"y": 2 * a}

    expected = np.where(abs(LINE - 0.5) < 0.2, np.nan, 2 * LINE)
    np.testing.assert_array_equal(Model(fragile, UNIT, vectorized).evaluate(LINE), expected)


def test_a_run_that_gives_up_may_return_one_nan_for_a_curve():
    model = Model(lambda a: {"u": [a, a] if a > 0.7 else np.nan}, UNIT)
    np.testing.assert_equal(model(a=[0.1, 0.8])["u"], [[np.nan, np.nan], [0.8, 0.8]])


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_integer_input_arrives_as_an_integer_and_other_listed_values_as_they_are(vectorized):
    initial = {"n": stats.randint(0, 3), "h": stats.rv_discrete(values=([0.5, 1.5], [0.5, 0.5]))}
    model = Model(lambda n, h: {"y": np.array([10, 20, 30])[n] + h}, initial, vectorized)
    assert model(n=[0, 2], h=[0.5, 1.5])["y"].tolist() == [10.5, 31.5]


def test_a_function_may_change_its_arguments_and_reuse_its_result():
    def doubling(a):
        a *= 2
        return {"y": a}

    buffer = {"u": np.zeros(2)}

    def reusing(a):
        buffer["u"][:] = a
        return buffer

    points = np.asfortranarray(LINE.copy())
    np.testing.assert_array_equal(Model(doubling, UNIT, True).evaluate(points), 2 * LINE)
    np.testing.assert_array_equal(Model(reusing, UNIT).evaluate(points), np.c_[LINE, LINE])
    np.testing.assert_array_equal(points, LINE)


def test_a_few_columns_of_a_wide_field_take_little_memory():
    model = Model(lambda a: {"u": np.outer(a, np.arange(10_000.0))}, UNIT, True)
    points = np.linspace(0, 1, 3000)[:, None]  # the whole field is 240 MB
    tracemalloc.start()
    values = model.evaluate(points, np.array([7]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(values, 7 * points)
    assert peak < 100e6


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_slow_model_is_refused_a_big_batch_after_a_few_runs(vectorized):
    runs = []

    def slow(a):
        runs.append(np.size(a))
        time.sleep(0.03 * np.size(a))
        return {"y": a}

    with pytest.raises(UqpopError, match=r"minutes.*uq\.train"):
        Model(slow, UNIT, vectorized).evaluate(np.zeros((65536, 1)))
    assert sum(runs) < 30


def test_a_vectorized_model_that_is_slow_only_to_start_is_not_refused():
    model = Model(lambda a: time.sleep(0.2) or {"y": a}, UNIT, True)
    assert model.evaluate(np.ones((65536, 1))).sum() == 65536

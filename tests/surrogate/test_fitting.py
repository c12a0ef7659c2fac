import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.surrogate.cases import SQUARE, UNIT, draws, model_of, table_of
from uqpop.distributions import Initial
from uqpop.surrogate.coverage import trained_range

MODEL = model_of(lambda a, b: a + a * b, SQUARE)
POINTS = draws(MODEL, 200)
TABLE = table_of(MODEL, POINTS)


def test_numbered_columns_form_a_curve_in_any_order_and_conditions_are_inputs():
    curve = {
        f"u[{i}]": i * TABLE["a"] * TABLE["b"] for i in np.random.default_rng(0).permutation(12)
    }
    surrogate = uq.fit(TABLE.assign(**curve), {"b": UNIT}, conditions={"a": UNIT})
    assert (surrogate.initial.names, surrogate.conditions.names) == (("b",), ("a",))
    assert surrogate(a=0.5, b=0.2)["u"] == pytest.approx(np.arange(12) / 10)
    assert surrogate(a=0.5, b=0.2)["y"] == pytest.approx(0.6)


def test_numbers_held_as_text_or_nullable_are_read_and_the_table_is_left_alone():
    table = TABLE.astype({"a": str, "y": "Float64"})
    table.loc[3, "y"] = pd.NA
    table.loc[200] = None
    before = table.copy()
    assert uq.fit(table, SQUARE).mean["y"] == pytest.approx(0.75)
    pd.testing.assert_frame_equal(table, before)


def test_columns_that_label_the_runs_are_left_out_and_named():
    labels = {"Run ID": range(200), "status": "ok", "day": pd.Timestamp("2024-05-01")}
    surrogate = uq.fit(TABLE.assign(**labels, count=3), SQUARE)
    assert list(surrogate.error) == ["y", "count"]
    assert 'as labels: "Run ID", "status", "day"' in repr(surrogate)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.to_numpy(), "must be a pandas DataFrame"),
        (TABLE.drop(columns="b"), 'no column for "b"'),
        (TABLE.drop(columns="y"), "no numbers but the inputs"),
        (TABLE[["a", "b", "y", "y"]], 'more than one column named "y"'),
        (TABLE.assign(z="0,95"), "Row 0: \"z\" is '0,95'"),
        (pd.concat([TABLE.assign(a=0.5), TABLE.assign(b=0.3)]), 'both "a" from 0.5 and "b" from'),
        (TABLE.assign(z=np.nan), '"z" has no finite value'),
        (TABLE.assign(**{"u[1]": 1.0}), r"count from u\[0\]"),
        (TABLE.assign(a=TABLE["a"].mask(TABLE.index == 5)), 'Row 5: "a" is nan'),
        (TABLE.assign(a=TABLE["a"] * 1000), r'Row 0: "a" is .* outside .* 0 to 1'),
        (TABLE.assign(a=0.5), 'Every run has "a" = 0.5'),
        (TABLE[:3], "has 3 runs, and it takes 4"),
        (TABLE.loc[TABLE.index.repeat(501)], "to 100,000"),
        (TABLE[TABLE["a"] < 0.5], r'"a" only from .* 5\d% of its distribution'),
        (TABLE[(TABLE["a"] - 0.5).abs() > 0.15], 'No run has "a" between 0.3'),
        (TABLE.assign(b=0.9 * TABLE["a"] + 0.1 * TABLE["b"]), "move together"),
        (TABLE[(POINTS < 0.5).any(axis=1)], r"unvisited, around a = 0\.9"),
        (TABLE[np.hypot(*(POINTS - 0.5).T) > 0.38], r"unvisited, around a = 0\.[45]"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.fit(table, SQUARE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lasr"}, 'Did you mean "lars"'),
        ({"method": "projection"}, "use train"),
        ({"order": -1}, "order must be"),
        ({"transform": "log"}, '"y" reaches or crosses zero'),
        ({"coarse": MODEL}, "coarse must be a Surrogate"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.fit(TABLE.assign(y=TABLE["y"] - 0.5), SQUARE, **options)


def test_a_small_unvisited_end_is_cut_from_the_trained_range():
    surrogate = uq.fit(table_of(MODEL, POINTS * [0.92, 1]), SQUARE)
    assert surrogate.trusted(np.array([[0.9, 1.0], [0.95, 0.5]])).tolist() == [True, False]
    with pytest.raises(uq.UqpopError, match=r'"a" = 0.95 is outside the trained range, 0 to 0.9'):
        surrogate(a=0.95, b=0.5)


def test_random_designs_are_not_refused():
    rng, laws = np.random.default_rng(0), [UNIT, stats.norm(), stats.randint(0, 40)]
    for _ in range(200):
        inputs = Initial({f"x{i}": laws[i % 3] for i in range(rng.integers(1, 9))})
        scores = rng.normal(size=(rng.choice([4, 6, 10, 15, 30, 100]), len(inputs)))
        low, high = trained_range(inputs, inputs.from_scores(scores))
        assert (low.tolist(), high.tolist()) == (inputs.low.tolist(), inputs.high.tolist())

"""A fleet that is saved and updated gives what its whole table would."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

MODEL = uq.Model(
    lambda a, b, t: {"y": a + b * t},
    {"a": stats.norm(), "b": stats.norm()},
    True,
    {"t": stats.uniform(0, 50)},
)
PRIOR, NOISE = uq.standard_prior(MODEL), {"y": "sd"}


def rows(labels, times, seed=0):
    index = pd.Index(np.repeat(labels, len(times)), name="serial")
    t = np.tile(np.array(times, float), len(labels))
    y = np.random.default_rng(seed).normal(0.3 + 0.5 * t, 0.1)
    return pd.DataFrame({"t": t, "y": y, "sd": 0.1}, index)


@pytest.mark.parametrize("stored", [False, True])
def test_an_update_gives_the_closed_form_of_all_the_readings(stored, tmp_path):
    old, new = rows(["A", "B", "C"], [0, 1, 2]), rows(["D", "B"], [3, 4], seed=1)
    uq.Fleet(PRIOR, old, NOISE, [0.25]).save(tmp_path / "fleet.npz")
    folder = Path(__file__).parents[1] / "storage" / "format-2" if stored else tmp_path
    before = uq.load(folder / "fleet.npz", MODEL)
    results = before.update(new).results
    assert results.index.tolist() == ["A", "B", "C", "D"]
    assert results.attrs["counts"] == {"ok": 4, "atypical": 0, "refused": 0}
    assert len(before.readings) == len(old)
    for label, own in pd.concat([old, new]).groupby("serial"):
        design = np.column_stack([np.ones(len(own)), own["t"]]) / 0.1
        covariance = np.linalg.inv(np.eye(2) + design.T @ design)
        mean, sd = (covariance @ design.T @ own["y"] / 0.1)[1], covariance[1, 1] ** 0.5
        wanted = mean, sd, stats.norm.ppf(0.25, mean, sd)
        found = results.loc[label, ["b_mean", "b_sd", "b_q0.25"]].tolist()
        assert found == pytest.approx(wanted, abs=0.02 * sd)


def test_every_kind_of_cell_is_kept(tmp_path):
    table = rows([7, 8], [0, 1]).astype({"y": object})
    table.iloc[1, 1] = pd.Interval(0.5, np.inf)
    table["read"] = pd.to_datetime(["2024-01-02", "2024-02-03", None, "2024-03-04"])
    table["remark"] = ["=1+1", None, "", "ünï"]
    table["lot"] = pd.Categorical(["x", "y", "x", "y"])
    table = table.set_index(pd.Index(list("NNSS"), name="site"), append=True)
    fleet = uq.Fleet(PRIOR, table, {"y": stats.t(5, 0, 0.1)})
    fleet.save(tmp_path / "fleet.npz")
    loaded = uq.load(tmp_path / "fleet.npz", MODEL)
    pd.testing.assert_frame_equal(loaded.readings, table)
    pd.testing.assert_frame_equal(loaded.results, fleet.results)
    later = table.iloc[:1].assign(t=5.0, y=2.8)
    pd.testing.assert_frame_equal(loaded.update(later).results, fleet.update(later).results)


def test_a_slip_is_named_by_its_row_among_all_the_readings():
    new = rows(["B"], [20, 21, 22], seed=1)
    new.iloc[1, 1] *= 10
    fleet = uq.Fleet(PRIOR, rows(["A", "B"], range(15)), NOISE).update(new)
    fleet = fleet.update(rows(["A"], [30], seed=2))
    ((label, _, row, value),) = fleet.results.attrs["outliers"]
    assert (label, value) == ("B", new["y"].iloc[1])
    assert fleet.readings["y"].iloc[row] == value


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (rows(["A"], [0, 1]), "2 of the new rows are already held, the first for 'A'"),
        (rows(["a "], [5]), "The identifier 'a ' is 'A' in earlier rows"),
        (rows(["A"], [5]).rename(columns={"y": "Y"}), "The column 'Y' is 'y'"),
        (rows(["A"], [5]).drop(columns="t"), 'no column "t"'),
        (rows(["A"], [5]).rename(columns={"y": "depth"}), 'no column "y"'),
        (rows(["A"], [0, 1]).astype("float32"), "already held"),
        (rows(["A"], [5]).assign(y="n/a?"), "'A': .*must be a finite number"),
        (rows(["A"], [5]).drop(columns="sd"), "'A': .*noise"),
        (rows(["A"], [5])[["t", "y", "y"]], 'more than one column "y"'),
        (rows(["A"], [5]).reset_index(), "as a named index"),
    ],
)
def test_new_rows_that_would_be_misread_are_refused(new, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.Fleet(PRIOR, rows(["A", "B"], [0, 1]), NOISE).update(new)


def test_the_levels_of_an_index_are_matched_by_name():
    def read(t):
        cells = {"unit": [1, 2], "slot": [2, 1], "t": t, "y": [t, -t], "sd": 0.1}
        return pd.DataFrame(cells).set_index(["unit", "slot"])

    fleet = uq.Fleet(PRIOR, read(0.0), NOISE)
    results = fleet.update(read(9.0).swaplevel()).results
    assert results["b_mean"].to_dict() == pytest.approx({(1, 2): 1, (2, 1): -1}, abs=0.01)
    with pytest.raises(uq.UqpopError, match="The identifier '01' is 1"):
        fleet.update(read(9.0).rename(index={1: "01"}))


@pytest.mark.parametrize("label", [date(2020, 1, 1), ("a", 1), "A"])
def test_labels_and_rows_are_known_again_after_loading(label, tmp_path):
    table = rows([0], [1]).assign(read=date(2024, 1, 31), remark=np.nan)
    table.index = pd.Index([label], name="serial", tupleize_cols=False)
    uq.Fleet(PRIOR, table, NOISE).save(tmp_path / "fleet.npz")
    loaded = uq.load(tmp_path / "fleet.npz", MODEL)
    assert loaded.update(table.assign(t=2.0)).results.index.tolist() == [label]
    with pytest.raises(uq.UqpopError, match="already held"):
        loaded.update(table.assign(remark=""))


def test_the_check_of_the_prior_is_that_of_the_whole_fleet():
    fleet = uq.Fleet(PRIOR, rows(range(200), [5]), NOISE)  # far less scattered than the prior
    assert fleet.update(rows([0], [6])).results.attrs["check"]["passed"] is False


def test_a_late_reading_does_not_count_its_day_of_a_history_twice():
    days = {"day": stats.uniform(0, 99), "load": stats.uniform(0, 4)}
    model = uq.Model(
        lambda b, day, load: {"y": b * np.cumsum(load, axis=-1)},
        *({"b": stats.norm(1, 0.3)}, True, days),
        history=True,
    )
    log = pd.DataFrame({"day": [1, 2, 3], "load": 1, "y": np.nan}, pd.Index(["A"] * 3, name="id"))
    fleet = uq.Fleet(uq.standard_prior(model), log, {"y": 0.1})
    with pytest.raises(uq.UqpopError, match="would count twice"):
        fleet.update(log[2:].assign(y=3.0))
    found = fleet.update(log[2:].assign(y=3.0, load=0)).results
    assert found["b_mean"].item() == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("again", ["2025-01-07", "2025-01-07 00:00:00.000000", date(2025, 1, 7)])
def test_a_row_is_known_again_however_its_file_writes_dates(again):
    table = rows(["A"], [1])
    fleet = uq.Fleet(PRIOR, table.assign(read=pd.Timestamp("2025-01-07"), cold=True), NOISE)
    with pytest.raises(uq.UqpopError, match="already held"):
        fleet.update(table.assign(read=again, cold="TRUE"))
    assert len(fleet.update(table.assign(read="2025-01-08", cold="TRUE")).readings) == 2


def test_a_curves_next_points_are_new_but_not_beside_one_that_is_held():
    model = uq.Model(lambda a: {"u": np.outer(a, [1, 2, 3])}, {"a": stats.norm()}, True)
    table = pd.DataFrame([[1.0, 2.1, 2.9]], pd.Index(["A"], name="id"), ["u[0]", "u[1]", "u[2]"])
    fleet = uq.Fleet(uq.standard_prior(model), table[["u[0]"]], {"u": 0.5})
    found = fleet.update(table[["u[1]", "u[2]"]]).results.loc["A", ["a_mean", "a_sd"]]
    assert found.tolist() == pytest.approx([13.9 / 14.25, 57**-0.5], rel=0.01)
    with pytest.raises(uq.UqpopError, match="already held"):
        fleet.update(table)

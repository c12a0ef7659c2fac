import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.inference.fleet.cases import assert_agrees, draw, paper
from uqpop.data import write_table
from uqpop.inference.fleet import results, running

NOISE = {"y": 0.3}


def curve_prior():
    def line(a, t):
        return {"u": np.outer(a * t, [1, 2, 3])}

    model = uq.Model(line, {"a": stats.norm()}, True, {"t": stats.uniform(0, 2)})
    return uq.standard_prior(model, samples=2**13)


def test_the_result_has_the_contracts_columns_and_the_tables_index():
    table = pd.DataFrame({"y": [0.39, 0.5, 0.39], "note": [*"xyz"], 3: 0}, ["k", "j", "k"])
    result = paper().infer_fleet(table, {"y": 0.1**0.5}, level=0.5)
    kinds = [f"{name}_{kind}" for name in "ab" for kind in ("mean", "sd", "low", "high")]
    assert list(result) == [*kinds, "log_evidence", "information_gain", "p_value", "status"]
    assert result.index.tolist() == ["k", "j", "k"]
    first = result.iloc[0]
    assert [first["a_mean"], first["b_mean"]] == pytest.approx([0.21591, -0.03245], abs=0.002)
    assert first["a_high"] - first["a_low"] == pytest.approx(1.349 * first["a_sd"], rel=0.01)
    assert json.loads(json.dumps(result.attrs))["counts"] == {"ok": 3, "atypical": 0, "refused": 0}
    assert list(paper().infer_fleet(table[:0], NOISE)) == list(result)


def test_a_bad_row_gets_its_reason_and_stops_nothing():
    rows = [
        ("0.5", 0.3, "ok"),
        ("broken", 0.3, '"y" must be a finite number, not "broken"'),
        (np.inf, 0.3, '"y" must be a finite number'),
        (True, 0.3, '"y" must be a finite number'),
        (0.5, 0, "must be a positive standard deviation"),
        (0.5, -1, "must be a positive standard deviation"),
        (0.5, None, "must be a positive standard deviation"),
        (0.5, "n/a", 'The noise of "y" must be a finite number'),
        (None, None, "Nothing was measured"),
        (" ", 0.3, "Nothing was measured"),
        ([0.5, "x"], 0.3, '"y" must be finite numbers'),
        (500, 0.3, "cannot produce"),
        (0.5, 0.3, "ok"),
    ]
    table = pd.DataFrame(rows, columns=["y", "sd", "wanted"], dtype=object)
    before = table.copy()
    result = paper().infer_fleet(table, {"y": "sd"})
    for wanted, status in zip(table["wanted"], result["status"], strict=True):
        assert wanted in status
    assert result.iloc[0].equals(result.iloc[-1])
    assert result.iloc[1:-1, :-1].isna().all(axis=None)
    assert table.equals(before)


def test_one_absurd_noise_level_does_not_touch_the_other_rows():
    table = draw(paper(), {"p": 0.3, "y": 0.3}, 9).assign(sd=[1e30] + [0.3] * 8)
    result = paper().infer_fleet(table, {"p": 0.3, "y": "sd"})
    assert result[1:].equals(paper().infer_fleet(table[1:], {"p": 0.3, "y": 0.3}))


def test_noise_for_each_row_is_a_column_an_array_or_a_series():
    table = pd.DataFrame({"y": [0.1, 0.9, 0.5], "sd": [0.2, 0.4, 0.8]}, [*"pqr"])
    named = paper().infer_fleet(table, {"y": "sd"})
    for levels in (table["sd"].to_numpy(), table["sd"].tolist(), table["sd"][::-1]):
        assert paper().infer_fleet(table, {"y": levels}).equals(named)
    assert_agrees(named.loc["r"], paper().infer({"y": 0.5}, {"y": 0.8}))


def test_a_cell_may_hold_repeats_or_a_whole_curve():
    result = paper().infer_fleet(pd.DataFrame({"y": [[0.4, 0.6], 0.5]}), NOISE)
    assert_agrees(result.iloc[0], paper().infer({"y": 0.5}, {"y": 0.3 / 2**0.5}), 1e-6)
    prior, curves = curve_prior(), np.array([[1, np.nan, 3], [0, 0.2, 0.1]])
    options = {"noise": {"u": [1.0, 2.0, 3.0]}, "conditions": {"t": 1}}
    whole = prior.infer_fleet(pd.DataFrame({"u": list(curves)}), **options)
    points = pd.DataFrame(curves, columns=["u[0]", "u[1]", "u[2]"])
    assert prior.infer_fleet(points, **options).equals(whole)
    assert whole["a_mean"].iloc[0] == pytest.approx(2 / 3, abs=0.005)


def test_a_missing_or_outlying_condition_is_that_rows_fault():
    table = pd.DataFrame({"u[0]": 1.0, "t": [1, np.nan, 7]})
    status = curve_prior().infer_fleet(table, {"u": 1})["status"]
    assert status[0] == "ok"
    assert "is empty" in status[1]
    assert "outside 0 to 2" in status[2]
    filled = curve_prior().infer_fleet(table, {"u": 1}, conditions={"t": 1})
    assert filled.iloc[1].equals(filled.iloc[0])
    with pytest.raises(uq.UqpopError, match="needs a column"):
        curve_prior().infer_fleet(table[["u[0]"]], {"u": 1})


@pytest.mark.parametrize(
    ("table", "noise", "options", "message"),
    [
        ({"y": [1]}, 0.3, {}, "noise must map"),
        ({"y": [1]}, {"y": -1}, {}, "positive"),
        ({"y": [1]}, {"y": "sd"}, {}, 'Unknown column "sd"'),
        ({"y": [1]}, {"z": 1}, {}, 'Unknown output "z"'),
        ({"y": [1], "p": [1]}, NOISE, {}, 'No noise is given for "p"'),
        ({"Y ": [1], "p": [1]}, {"p": 1, "y": 1}, {}, 'much like "y"'),
        ({"q": [1]}, NOISE, {}, "no column named after an output"),
        ({"y": [1, 2, 3]}, {"y": [1, 2]}, {}, "2 values for 3 rows"),
        ({"y": [1]}, {"y": pd.Series([1], ["k"])}, {}, "needs the table's index"),
        ({"y": [1]}, NOISE, {"level": 90}, "level must lie"),
        ({"y": [1]}, NOISE, {"workers": 0}, "workers must be"),
        ({"y": [1]}, NOISE, {"predict": "z"}, 'Unknown output "z"'),
        ({"y": [1]}, NOISE, {"method": "magic"}, "Unknown method"),
        ({"y": [1]}, NOISE, {"seed": -1}, "seed must be"),
    ],
)
def test_a_mistake_in_the_call_is_refused_whole(table, noise, options, message):
    with pytest.raises(uq.UqpopError, match=message):
        paper().infer_fleet(pd.DataFrame(table), noise, **options)


def test_too_many_rows_are_refused_before_any_is_read():
    table = pd.DataFrame(index=pd.RangeIndex(results.MOST_ROWS + 1))
    with pytest.raises(uq.UqpopError, match="the limit in memory is 10,000,000"):
        paper().infer_fleet(table, NOISE)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_is_answered_piece_by_piece_as_its_table_is(tmp_path, monkeypatch, capsys, suffix):
    monkeypatch.setattr("uqpop.data.cells.CELLS_PER_BLOCK", 300)
    table = draw(paper(), NOISE, 250).assign(sd=0.3).round(6)
    table.index = pd.Index([f"={k:04}" for k in range(250)], name="id")
    table.iloc[200, 0] = np.nan
    source, target = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    write_table(table, source)
    attrs = uq.infer_file(paper(), source, target, {"y": "sd"}, identifier="id", progress=True)
    found, wanted = uq.read_table(target, identifier="id"), paper().infer_fleet(table, {"y": "sd"})
    assert found.index.equals(table.index)
    assert found["status"].tolist() == wanted["status"].tolist()
    assert np.nanmax(np.abs(found["a_mean"] - wanted["a_mean"]) / wanted["a_sd"]) < 0.01
    assert attrs["counts"] == wanted.attrs["counts"]
    assert attrs["check"]["outputs"]["y"]["readings"] == 249
    assert "250/" in capsys.readouterr().err


def test_a_list_of_noise_levels_for_a_file_has_one_for_each_point(tmp_path):
    source, target = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("u[0],u[2],t\n" + "1,3,1\n" * 3)
    uq.infer_file(curve_prior(), source, target, {"u": [1.0, 2.0, 3.0]})
    assert uq.read_table(target)["a_mean"].tolist() == pytest.approx([2 / 3] * 3, abs=0.005)


def test_a_file_of_results_changes_only_when_all_is_done(tmp_path, monkeypatch):
    source, target = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("y\n0.5\noops\n0.7\n")
    uq.infer_file(paper(), source, target, NOISE)
    first = target.read_text()
    assert "row 3" in first.splitlines()[2]

    answered = results.answer_individuals

    def interrupted(question, individuals, advance):
        if 0.7 in individuals.values:
            raise KeyboardInterrupt
        return answered(question, individuals, advance)

    monkeypatch.setattr(running, "PIECE_ROWS", 1)
    monkeypatch.setattr(results, "answer_individuals", interrupted)
    with pytest.raises(KeyboardInterrupt):
        uq.infer_file(paper(), source, target, NOISE)
    assert target.read_text() == first
    assert len(list(tmp_path.iterdir())) == 2
    with pytest.raises(uq.UqpopError, match="would replace the readings"):
        uq.infer_file(paper(), source, source, NOISE)


def test_a_fleet_spreads_over_processes_and_over_a_cluster():
    from distributed import LocalCluster

    prior = uq.standard_prior(uq.dogbone.surrogate(), samples=2**14)
    table, noise = draw(prior, {"lateral": 1e-6}, 70), {"lateral": 1e-6}
    here = prior.infer_fleet(table, noise)
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", scheduler_port=0, **options) as cluster:
        there = prior.infer_fleet(table, noise, scheduler=cluster.scheduler_address)
    for other in (there, prior.infer_fleet(table, noise, workers=2)):
        assert (np.abs(other["nu_mean"] - here["nu_mean"]) / here["nu_sd"]).max() < 0.01
        assert other.attrs == here.attrs

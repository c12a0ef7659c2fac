"""Outputs that depend on all the rows before them: blocks of load, with wear that adds up."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

ROWS = {"t": stats.uniform(0, 100), "load": stats.uniform(0, 4)}
NOISE = {"wear": 0.2}


def wear(k, t, load):
    return {"wear": k * np.cumsum(load, axis=-1)}


def model(vectorized=True):
    return uq.Model(wear, {"k": stats.norm(1, 0.5)}, vectorized, ROWS, history=True)


def histories(count, seed=0):
    rng = np.random.default_rng(seed)
    k, load = rng.normal(1.2, 0.1, (count, 1)), rng.uniform(0, 2, (count, 6))
    readings = rng.normal(wear(k, 0, load)["wear"], 0.2)
    readings[:, [0, 3]] = np.nan
    rows = {"t": np.tile(np.arange(6.0), count), "load": load.ravel(), "wear": readings.ravel()}
    return pd.DataFrame(rows, pd.Index(np.arange(count).repeat(6), name="part")), k


def closed_form(total, reading):
    precision = 4 + total**2 / 0.04
    return (4 + total * reading / 0.04) / precision, precision**-0.5


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_history_may_come_in_parts_and_go_on_as_planned(vectorized):
    prior, (mean, sd) = uq.standard_prior(model(vectorized), samples=4096), closed_form(3, 3.9)
    first = {"t": [0, 1], "load": [1, 2]}
    posterior = prior.infer({"wear": [np.nan, 3.9]}, NOISE, conditions=first)
    assert (posterior.mean["k"], posterior.sd["k"]) == pytest.approx((mean, sd), abs=0.02 * sd)
    planned = posterior.predict(conditions={"t": [2, 3], "load": [3, 1]})
    assert planned.mean["wear"] == pytest.approx([6 * mean, 7 * mean], rel=0.002)
    later = posterior.infer({"wear": 7.7}, NOISE, conditions={"t": 2, "load": 3})
    wanted = (mean / sd**2 + 6 * 7.7 / 0.04) / (sd**-2 + 36 / 0.04)
    assert later.mean["k"] == pytest.approx(wanted, abs=0.001)


def test_a_random_future_is_drawn_afresh_for_each_row():
    posterior = uq.standard_prior(model()).infer(
        {"wear": 3.9}, NOISE, conditions={"t": 0, "load": 3}
    )
    future = posterior.predict(conditions={"t": [1, 2, 3, 4], "load": stats.uniform(0, 2)})
    (mean, sd), total, variance = closed_form(3, 3.9), 7, 4 / 3
    wanted = np.sqrt((mean**2 + sd**2) * (total**2 + variance) - (mean * total) ** 2)
    assert future.mean["wear"][-1] == pytest.approx(mean * total, rel=0.005)
    assert future.sd["wear"][-1] == pytest.approx(wanted, rel=0.02)


def test_a_table_of_histories_gives_a_prior_and_predictions_that_hold():
    (table, k), new = histories(200), histories(300, 1)[0]
    prior = uq.population_prior(model(), table, samples=4096)
    assert (prior.mean["k"], prior.sd["k"]) == pytest.approx((k.mean(), k.std()), abs=0.012)
    last = new["t"] == 5
    early = new.assign(wear=new["wear"].mask(last))
    rows = prior.predict_fleet(early, outputs="wear", predict_noise=prior.noise)
    assert 0.85 < new["wear"].between(rows["wear_low"], rows["wear_high"])[last].mean() < 0.95


def test_a_history_out_of_order_is_refused_by_name():
    table = histories(30)[0]
    prior = uq.population_prior(model(), table, samples=4096)
    table.loc[7, "t"] = [0, 1, 3, 2, 4, 5]
    with pytest.raises(uq.UqpopError, match=r'Individual 7 .* out of order: "t"'):
        uq.population_prior(model(), table)
    assert "out of order" in prior.infer_fleet(table.loc[[7]])["status"][7]


def test_a_history_is_run_no_further_than_its_last_reading():
    lengths = []

    def counted(k, t, load):
        lengths.append(len(t))
        return wear(k, t, load)

    prior = uq.standard_prior(
        uq.Model(counted, {"k": stats.norm(1, 0.5)}, True, ROWS, history=True)
    )
    rows = {"t": range(9), "load": [1, 2, 3] * 3}
    posterior = prior.infer({"wear": [np.nan, 3.9, *[np.nan] * 7]}, NOISE, conditions=rows)
    assert set(lengths[1:]) == {2}  # the first run only finds the names of the outputs
    mean, sd = closed_form(3, 3.9)
    later = posterior.predict(conditions={"t": 9, "load": 1})
    assert later.mean["wear"] == pytest.approx(19 * mean, abs=0.02 * 19 * sd)

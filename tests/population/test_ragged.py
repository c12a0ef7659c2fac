"""Tables in which individuals have their own conditions, and what the whole of one identifies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import uqpop as uq
from tests.population.fleets import LINE, WIDE, assert_same, lines, prior_of

PROPERTY = settings(max_examples=3, deadline=None, derandomize=True)
SEEDS = st.integers(0, 10**6)
NEW = {"y": [1.2, 2.4]}, {"y": 0.1}


def aged(level, power, energy, t, celsius):
    return {"y": level + power * np.log(t) + 11605 * energy * (1 / 403.15 - 1 / (celsius + 273.15))}


AGEING = uq.Model(
    aged,
    {
        "level": stats.uniform(-2, 4),
        "power": stats.uniform(0.1, 0.8),
        "energy": stats.uniform(0, 0.7),
    },
    True,
    {"t": stats.uniform(0.1, 20), "celsius": stats.uniform(20, 180)},
)


def aged_units(seed):
    rng = np.random.default_rng(seed)
    level, power = rng.normal([0, 0.4], [0.25, 0.05], (30, 2)).repeat(4, axis=0).T
    rows = {"t": np.tile([0.5, 1, 4, 8], 30), "celsius": np.repeat([80, 130, 170], 40)}
    rows["y"] = rng.normal(aged(level, power, 0.3, **rows)["y"], 0.03)
    return pd.DataFrame(rows, pd.Index(np.arange(30).repeat(4), name="unit"))


@pytest.mark.parametrize("shared", [(), ["energy"]])
def test_units_at_their_own_stress_levels_fix_the_activation_energy(shared):
    prior = prior_of(AGEING, aged_units(0), {"y": 0.03}, shared=shared)
    assert prior.mean["energy"] == pytest.approx(0.3, abs=0.04)
    for celsius, mean in (80, -1.22), (170, 0.78):
        prediction = prior.predict(conditions={"t": 1, "celsius": celsius})
        assert prediction.mean["y"] == pytest.approx(mean, abs=0.15)
        assert prediction.sd["y"] == pytest.approx(0.27, abs=0.08)


def test_intervals_of_a_shared_parameter_hold():
    priors = (prior_of(AGEING, aged_units(seed), shared=["energy"]) for seed in range(25))
    scores = [(prior.mean["energy"] - 0.3) / prior.sd["energy"] for prior in priors]
    assert stats.kstest(scores, "norm").pvalue > 0.01
    assert 0.7 < np.std(scores) < 1.3


@PROPERTY
@given(SEEDS)
def test_the_order_of_rows_and_columns_changes_nothing(seed):
    table = lines(25, seed, lot=1)[0]
    shuffled = table.sample(frac=1, random_state=seed).iloc[:, ::-1]
    one, other = (prior_of(LINE, each, covariates=["lot"]) for each in (table, shuffled))
    assert_same(one, other, 1e-6)
    assert_same(*(p.infer(*NEW, conditions={"t": [0.5, 3]}) for p in (one, other)), 1e-6)


@PROPERTY
@given(SEEDS, st.integers(-9, 9))
def test_units_and_the_order_of_parameters_change_next_to_nothing(seed, power):
    table, unit = lines(25, seed)[0], 10.0**power
    model = uq.Model(
        lambda a, b, t: {"y": unit * (a + b * t / 3600)},
        {"b": WIDE, "a": WIDE},
        True,
        {"t": stats.uniform(0, 36000)},
    )
    one = prior_of(LINE, table)
    other = prior_of(model, table.assign(y=unit * table["y"], t=3600 * table["t"]))
    assert_same(one, other, 0.03)
    later = other.infer({"y": [1.2 * unit, 2.4 * unit]}, conditions={"t": [1800, 10800]})
    assert_same(one.infer(NEW[0], conditions={"t": [0.5, 3]}), later, 0.03)


@PROPERTY
@given(SEEDS)
def test_a_wide_table_and_a_long_one_give_the_same(seed):
    rng, times = np.random.default_rng(seed), np.array([0.0, 1, 2, 4, 5])
    curve = uq.Model(lambda a, b: {"y": a[:, None] + b[:, None] * times}, LINE.initial, True)
    y = rng.normal(curve(a=rng.normal(1, 0.3, 30), b=rng.normal(0.5, 0.1, 30))["y"], 0.1)
    long = pd.DataFrame({"t": np.tile(times, 30), "y": y.ravel()}, np.arange(30).repeat(5))
    one = prior_of(curve, pd.DataFrame(y, columns=list(curve.layout.columns)))
    other = prior_of(LINE, long.rename_axis("part"))
    assert_same(one, other, 0.01)
    later = other.infer(NEW[0], conditions={"t": [0, 2]})
    assert_same(one.infer({"y[0]": 1.2, "y[2]": 2.4}), later, 0.03)


@PROPERTY
@given(SEEDS)
def test_an_individual_gets_the_same_answer_alone_as_in_a_fleet(seed):
    prior = prior_of(LINE, lines(40, seed, lot=1)[0], covariates=["lot"])
    fleet = lines(150, seed + 1, lot=1, readings=(1, 9))[0]
    result = prior.infer_fleet(fleet.sample(frac=1, random_state=seed))
    assert len(result) == 150
    for part in range(4):
        own = fleet.loc[[part]]
        alone = prior.given(lot=own["lot"].iloc[0]).infer({"y": own["y"]}, conditions=own[["t"]])
        for name in "ab":
            found = result.loc[part, [f"{name}_mean", f"{name}_sd"]].tolist()
            assert found == pytest.approx([alone.mean[name], alone.sd[name]], abs=0.02 * found[1])


@pytest.mark.parametrize("law", [stats.norm(), stats.uniform(-3, 7)])
def test_a_redundant_column_changes_nothing(law):
    model = uq.Model(
        lambda a: {"q": np.maximum(a, 0), "q2": 2 * np.maximum(a, 0)}, {"a": law}, True
    )
    table = pd.DataFrame(model(a=np.random.default_rng(0).normal(size=400)))
    assert_same(prior_of(model, table[["q"]]), prior_of(model, table), 0.02)


def test_an_exact_model_with_several_local_fits_learns_no_error():
    def frequencies(k1, k2):
        stiffness = np.tile([[10.0, -5, -5], [-5, 10, -5], [-5, -5, 15]], (len(k1), 1, 1))
        stiffness[:, 0, 0] += k1
        stiffness[:, 1, 1] += k2
        roots = np.sqrt([0.7, 0.5, 0.3])
        return {"e": np.linalg.eigvalsh(stiffness / np.outer(roots, roots))}

    model = uq.Model(frequencies, dict.fromkeys(["k1", "k2"], stats.uniform(0.1, 59.9)), True)
    rng = np.random.default_rng(0)
    k1, k2 = rng.normal([20, 10], [5, 3], (60, 2)).T
    readings = rng.normal(frequencies(k1, k2)["e"], 0.02)
    prior = prior_of(model, pd.DataFrame(readings, columns=list(model.layout.columns)), {"e": 0.02})
    assert prior.predict().variance_by_source["model_error"].max() < 0.02**2
    assert prior.predict().mean["e"] == pytest.approx(readings.mean(axis=0), rel=0.02)


def test_rates_that_can_swap_get_both_labellings():
    times, rate = np.linspace(0.1, 6, 12), stats.uniform(0.05, 4)
    model = uq.Model(
        lambda p, q: {"u": np.exp(-np.outer(p, times)) + np.exp(-np.outer(q, times))},
        {"p": rate, "q": rate},
        True,
    )
    for rng in map(np.random.default_rng, range(3)):
        curves = model(p=rng.normal(2, 0.2, 40), q=rng.normal(0.4, 0.05, 40))["u"]
        table = pd.DataFrame(rng.normal(curves, 0.01), columns=list(model.layout.columns))
        drawn = prior_of(model, table, {"u": 0.01}).sample(4000)
        assert (drawn["p"] > drawn["q"]).mean() == pytest.approx(0.5, abs=0.05)
        assert drawn.max(axis=1).std() == pytest.approx(0.2, rel=0.35)


@pytest.mark.parametrize("count", [40, 250])
@pytest.mark.parametrize("fixed", [True, False])
def test_a_last_reading_at_failure_is_not_taken_for_a_model_error(count, fixed):
    initial = {"a": stats.norm(0, 2), "b": stats.norm(1, 1)}
    model = uq.Model(lambda a, b, t: {"y": a + b * t}, initial, True, {"t": stats.uniform(0, 40)})
    rng = np.random.default_rng(count)
    a, b = rng.normal([0, 1], [0.3, 0.15], (count, 2)).T[..., None]
    life = (10 - a) / b
    t = np.hstack([0 * life + [2, 4], life]) if fixed else life * [0.3, 0.6, 1]
    index = pd.Index(np.arange(count).repeat(3), name="part")
    table = pd.DataFrame({"t": t.ravel(), "y": rng.normal(a + b * t, 0.2).ravel()}, index)
    prior = uq.population_prior(model, table, {"y": 0.2})
    assert "Model error" not in str(prior)
    assert prior.sd["b"] == pytest.approx(b.std(), rel=0.15)
    assert prior.check.misplaced < 0.05


@pytest.mark.parametrize("sign", [1, -1])
def test_a_decay_that_meets_a_floor_is_predicted_by_a_law_that_has_none(sign, tmp_path):
    def line(a, b, t):
        return {"y": sign * (a - np.exp(b) * t)}

    def floored(a, b, t):
        straight = a - np.exp(b) * t
        return {"y": sign * (straight + 0.85 * np.logaddexp(0, -6 - straight))}

    rng, part = np.random.default_rng(0), np.arange(160).repeat(12)
    a, b = rng.normal([0, 0], [0.3, 0.5], (160, 2))[part].T
    t = np.tile(np.linspace(0, 1, 12), 160) * rng.uniform(6, 11, 160)[part] / np.exp(b)
    truth = floored(a, b, t)["y"]
    table = pd.DataFrame({"t": t, "y": rng.normal(truth, 0.1)}, pd.Index(part, name="part"))
    turn, times = np.arange(len(part)) % 12, {"t": stats.uniform(0, 100)}
    early, last = table.assign(y=table["y"].where(turn < 5)).loc[60:], (turn == 11) & (part >= 60)
    model = uq.Model(line, dict.fromkeys("ab", stats.norm()), True, times)
    uq.population_prior(model, table.loc[:59]).save(tmp_path / "prior.npz")
    found = uq.load(tmp_path / "prior.npz", model).predict_fleet(early, outputs="y")[11::12]
    floor = (truth - line(a, b, t)["y"])[last]
    assert np.linalg.norm(found["y_mean"] - truth[last]) < 0.15 * np.linalg.norm(floor)
    assert ((found["y_low"] < truth[last]) & (truth[last] < found["y_high"])).mean() > 0.8


def sloped(count, slopes, seed=0):
    rng, part = np.random.default_rng(seed), np.arange(count).repeat(5)
    t = np.tile(np.arange(1.0, 6), count)
    y = rng.normal(rng.normal(0, 0.2, count)[part] + slopes[part] * t, 0.05)
    initial = {"a": stats.norm(0, 2), "b": stats.norm(1, 1)}
    model = uq.Model(lambda a, b, t: {"y": a + b * t}, initial, True, {"t": stats.uniform(0, 20)})
    return model, pd.DataFrame({"t": t, "y": y}, pd.Index(part, name="part"))


def test_a_group_of_five_is_not_smeared_over_the_gap():
    slopes = np.random.default_rng(1).normal(1 + (np.arange(60) < 5), 0.05)
    prior = uq.population_prior(*sloped(60, slopes))
    assert prior.probability("b", above=1.7) == pytest.approx(5 / 60, abs=0.03)
    assert prior.probability("b", above=1.25, below=1.7) < 0.03


def test_a_mistyped_covariate_is_named_and_keeps_its_effect():
    weights = np.random.default_rng(1).normal(70, 10, 40)
    model, table = sloped(40, np.random.default_rng(2).normal(0.02 * weights - 0.4, 0.05))
    weights[7] *= 10
    prior = uq.population_prior(model, table.assign(w=weights[table.index]), covariates=["w"])
    assert prior.outliers.to_numpy().tolist() == [[7, "w", 35, weights[7]]]
    assert prior.given(w=90).mean["b"] == pytest.approx(1.4, abs=0.07)


def test_with_every_parameter_shared_the_fit_is_pooled():
    model, table = sloped(30, np.ones(30))
    table["y"] = np.random.default_rng(0).normal(0.5 + table["t"], 0.1)
    prior = uq.population_prior(model, table, {"y": 0.1}, shared=["a", "b"])
    sd = 0.1 / np.sqrt(len(table) * table["t"].var(ddof=0))
    assert prior.mean["b"] == pytest.approx(
        stats.linregress(table["t"], table["y"]).slope, abs=0.1 * sd
    )
    assert prior.sd["b"] == pytest.approx(sd, rel=0.1)


def test_a_custom_noise_is_taken_out_as_the_same_normal_one_is():
    model, table = sloped(150, np.random.default_rng(1).normal(1, 0.15, 150))
    table["y"] += np.random.default_rng(2).normal(0, 0.8, len(table))
    custom = uq.noise.Custom(lambda y, truth: stats.norm.logpdf(y, truth, 0.8))
    one, other = (uq.population_prior(model, table, {"y": noise}) for noise in (0.8, custom))
    assert other.sd["b"] == pytest.approx(one.sd["b"], rel=0.15)

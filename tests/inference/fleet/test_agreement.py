import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.inference.fleet.cases import (
    assert_agrees,
    assert_like_infer,
    closed_form,
    draw,
    linear,
    paper,
    telling,
)

UNIT = stats.uniform(0, 1)


def assert_closed_form(result, readings, sds, tolerance, sharp=False):
    for (_, row), reading, own in zip(result.iterrows(), readings, sds, strict=True):
        if row["status"] == "ok":
            means, spreads, log_evidence = closed_form(reading, own)
            for name, mean, sd in zip("ab", means, spreads, strict=True):
                found = row[[f"{name}_{kind}" for kind in ("mean", "sd", "low", "high")]].tolist()
                wanted = [mean, sd, mean - 1.64485 * sd, mean + 1.64485 * sd]
                assert found == pytest.approx(wanted, abs=tolerance * sd)
            # A sharp likelihood sees the ratio at one point, where it is right to a few percent.
            assert row["log_evidence"] == pytest.approx(log_evidence, abs=0.1 if sharp else 0.02)


def test_a_large_fleet_with_common_noise_matches_the_closed_form(singly):
    table = draw(paper(), {"y": 0.3}, 20_000)
    result = paper().infer_fleet(table, {"y": 0.3})
    assert len(singly) < 5
    some = np.flatnonzero(result["p_value"] > 0.02)[:150]
    readings = table.reindex(columns=["p", "y"]).to_numpy()[some]
    assert_closed_form(result.iloc[some], readings, [[1, 0.3]] * len(some), 0.03)
    tails = 2 * stats.norm.sf(np.abs(table["y"] - 0.83) / np.sqrt(0.4925 + 0.09))
    assert result["p_value"].to_numpy() == pytest.approx(tails, abs=0.003)
    assert_like_infer(paper(), result, table, {"y": 0.3}, telling(result))


def test_rows_may_differ_in_what_was_measured_and_in_noise(singly):
    rng = np.random.default_rng(0)
    sds = {"p": rng.uniform(0.3, 0.9, 240), "y": rng.uniform(0.3, 0.9, 240)}
    table = draw(paper(), sds, 240).assign(p_sd=sds["p"], y_sd=sds["y"])
    table.loc[:29, "p"] = table.loc[30:59, "y"] = np.nan
    noise = {"p": "p_sd", "y": "y_sd"}
    result = paper().infer_fleet(table, noise)
    assert not singly
    some = np.flatnonzero(result["p_value"] > 0.05)
    readings, levels = (table[names].to_numpy()[some] for names in (["p", "y"], ["p_sd", "y_sd"]))
    assert_closed_form(result.iloc[some], readings, levels, 0.04)
    assert_like_infer(paper(), result, table, noise, [*telling(result), *range(30, 240, 15)])


@pytest.mark.parametrize("method", ["auto", "amortized"])
def test_a_large_fleet_with_its_own_noise_keeps_both_peaks_of_each_posterior(method):
    initial = {"a": stats.norm(0.5, 1), "b": stats.norm()}
    prior = uq.standard_prior(uq.Model(lambda a, b: {"x": a * a, "y": b}, initial, True))
    sds = np.random.default_rng(2).uniform(0.2, 0.4, 1000)
    table = draw(prior, {"x": sds, "y": 0.3}, 1000).assign(sd=sds)
    result = prior.infer_fleet(table, {"x": "sd", "y": 0.3}, method=method)
    a, x = np.linspace(-5, 6, 2001), table["x"].to_numpy()[:, None]
    weights = stats.norm.pdf(x, a * a, sds[:, None]) * stats.norm.pdf(a, 0.5)
    evidence = np.trapezoid(weights, a) * stats.norm.pdf(table["y"], 0, np.hypot(1, 0.3))
    weights /= weights.sum(axis=1, keepdims=True)
    means = weights @ a
    spreads = np.sqrt(weights @ a**2 - means**2)
    errors = result[["a_mean", "a_sd"]].to_numpy().T - [means, spreads]
    assert np.abs(errors / spreads).max() < 0.02
    assert result["log_evidence"].to_numpy() == pytest.approx(np.log(evidence), abs=0.02)


def test_precise_rows_are_rescued_without_smc_for_each(singly):
    table = pd.DataFrame(
        np.random.default_rng(0).normal([0.1, 0.8], 0.04, (40, 2)), columns=[*"py"]
    )
    noise = {"p": 0.02, "y": 0.02}
    assert paper().infer(table.iloc[0].to_dict(), noise).method == "importance"
    result = paper().infer_fleet(table, noise)
    assert not singly
    assert (result["status"] == "ok").all()
    assert_closed_form(result, table.to_numpy(), [[0.02, 0.02]] * 40, 0.02)


def test_rows_that_are_all_but_exact_need_no_smc(singly):
    table = pd.DataFrame({"p": [0.1, 0.5, -0.3, 0.2], "y": [0.8, 0.1, 1.2, 1.5]})
    result = paper().infer_fleet(table, {"p": 1e-5, "y": 1e-5})
    assert not singly
    assert (result["status"] == "ok").all()
    assert_closed_form(result, table.to_numpy(), [[1e-5, 1e-5]] * 4, 0.02, sharp=True)


def test_a_rescue_keeps_both_peaks_of_a_posterior():
    model = uq.Model(lambda a: {"y": a * a}, {"a": stats.uniform(-1, 2)}, True)
    table = pd.DataFrame({"y": np.linspace(0.2490, 0.2510, 300)})
    result = uq.standard_prior(model).infer_fleet(table, {"y": 2e-4})
    roots = np.sqrt(table["y"].to_numpy())
    assert result["a_mean"].to_numpy() == pytest.approx(0 * roots, abs=0.01)
    assert result["a_high"].to_numpy() == pytest.approx(roots + 1.2816e-4 / roots, abs=1e-5)
    assert result["a_low"].to_numpy() == pytest.approx(-roots - 1.2816e-4 / roots, abs=1e-5)


def two_peaks():
    rng = np.random.default_rng(0)
    population = pd.DataFrame({"y": rng.choice([0.25, 0.75], 2000) + rng.normal(0, 0.03, 2000)})
    return uq.population_prior(uq.Model(lambda a: {"y": a}, {"a": UNIT}, True), population)


def atom_and_kink():
    model = uq.Model(lambda a, b: {"y": np.maximum(a + b, 1) - 1}, {"a": UNIT, "b": UNIT}, True)
    return uq.standard_prior(model)


def whole_numbers():
    initial = {"n": stats.randint(0, 3), "b": UNIT}
    return uq.standard_prior(uq.Model(lambda n, b: {"y": 0.4 * n + 0.1 * b}, initial, True))


@pytest.mark.parametrize(
    ("make", "sd"), [(two_peaks, 0.07), (atom_and_kink, 0.03), (whole_numbers, 0.05)]
)
def test_interpolation_follows_peaks_atoms_kinks_and_outliers(make, sd):
    prior = make()
    table = pd.DataFrame({"y": np.r_[np.linspace(-0.05, 0.95, 5000), -3, 1e9, 1e300]})
    result = prior.infer_fleet(table, {"y": sd})
    assert result["status"].iloc[-3:].str.contains("cannot produce").all()
    rows = [*range(7, 5000, 555), 2700, 2750, 2800, 5000, 5002]
    assert_like_infer(prior, result, table, {"y": sd}, rows)


def test_atypical_rows_are_answered_under_the_initial_distribution():
    table = pd.DataFrame({"p": np.r_[np.linspace(-0.5, 0.5, 10), np.linspace(2.0, 2.3, 10)]})
    result = paper().infer_fleet(table, {"p": 0.2})
    assert result["status"].tolist() == ["ok"] * 10 + ["atypical"] * 10
    # Under the initial distribution p is N(0.4, 1), and its covariance with b is 0.3.
    wanted = 0.3 * (table["p"].to_numpy()[10:] - 0.4) / 1.04
    assert result["b_mean"].to_numpy()[10:] == pytest.approx(wanted, abs=0.002)
    assert_like_infer(paper(), result, table, {"p": 0.2}, [9, 10, 19])


@pytest.mark.parametrize("table", [False, True])
def test_unusual_rows_are_blended_as_infer_blends_them(table):
    prior, noise = paper(), {"p": 0.5}
    if table:
        population = draw(prior, {"p": 0.1, "y": 0.1}, 60)
        prior = uq.population_prior(prior.model, population, {"p": 0.1, "y": 0.1})
    centre, sd = population["p"].agg(["mean", "std"]) if table else (0.1, 0.5)
    rows = pd.DataFrame({"p": centre + np.hypot(sd, 0.5) * np.linspace(2.7, 3.7, 20)})
    result = prior.infer_fleet(rows, noise)
    assert result["p_value"].between(0.001, 0.005).sum() > 4
    assert_like_infer(prior, result, rows, noise, range(0, 20, 2))


def test_readings_that_no_parameters_fit_together_are_refused():
    model = uq.Model(lambda a: {"x": a, "y": a}, {"a": UNIT}, True)
    table = pd.DataFrame({"x": [0.5, 0.4, 0.6, 0.3, 0.1], "y": [0.5, 0.45, 0.55, 0.3, 0.9]})
    prior, noise = uq.standard_prior(model), {"x": 0.05, "y": 0.05}
    result = prior.infer_fleet(table, noise)
    assert "cannot produce these data" in result["status"].iloc[-1]
    assert_like_infer(prior, result, table, noise, [0, 4])


def rough_surrogate():
    def wavy(a, b):
        ripple = 0.1 * np.sin(90 * a + 70 * b)
        return {"x": a + b + ripple, "y": a - b + ripple, "z": 2 * a + ripple}

    runs = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=[*"ab"])
    return uq.fit(runs.assign(**wavy(runs["a"], runs["b"])), {"a": UNIT, "b": UNIT})


def test_a_surrogates_error_enters_the_likelihood_and_the_predictions(singly):
    prior = uq.standard_prior(rough_surrogate())
    table = draw(prior, {"x": 0.05, "y": 0.05}, 40).assign(sd=np.linspace(0.04, 0.08, 40))
    result = prior.infer_fleet(table, {"x": 0.05, "y": 0.05}, predict="z")
    assert_like_infer(prior, result, table, {"x": 0.05, "y": 0.05}, [0, 1, 2], predict="z")
    own = {"x": "sd", "y": 0.05}
    assert_like_infer(prior, prior.infer_fleet(table, own), table, own, [0, 20, 39])
    assert not singly


def test_a_learned_model_error_enters_each_row_beside_its_own_noise(singly):
    times, rng = np.linspace(0.2, 1, 6), np.random.default_rng(0)
    model = uq.Model(lambda a: {"u": np.outer(a, times)}, {"a": stats.uniform(0, 2)}, True)
    curves = np.outer(rng.normal(1, 0.2, 130), times) + rng.normal(0, 0.04, (130, 6))
    curves += np.outer(rng.normal(0.1, 0.05, 130), np.sin(9 * times))
    table = pd.DataFrame(curves, columns=list(model.layout.columns))
    prior = uq.population_prior(model, table[:100])
    assert prior.density.error.learned
    table = table.iloc[100:, :5].assign(sd=np.linspace(0.01, 0.08, 30))
    assert_like_infer(prior, prior.infer_fleet(table, {"u": "sd"}), table, {"u": "sd"}, [0, 15, 29])
    result = prior.infer_fleet(table, {"u": 0.02}, predict="u[5]")
    assert_like_infer(prior, result, table, {"u": 0.02}, [0, 9], predict="u[5]")
    assert not singly
    table.iloc[:2, 2] += [0.25, 0.4]
    assert_like_infer(prior, prior.infer_fleet(table, {"u": 0.02}), table, {"u": 0.02}, [0, 1])


def test_rows_are_not_answered_from_where_a_surrogates_runs_failed():
    runs = pd.DataFrame(stats.qmc.Sobol(2, rng=0).random(256), columns=[*"ab"])
    runs["y"] = np.where(runs["a"] > 0.85, np.nan, runs["a"] + 0.1 * runs["b"])
    prior = uq.standard_prior(uq.fit(runs, {"a": UNIT, "b": UNIT}))
    table = pd.DataFrame({"y": np.linspace(0.5, 1, 60)})
    result = prior.infer_fleet(table, {"y": 0.05})
    last = np.flatnonzero(result["status"] == "ok").max()
    assert "runs failed" in result["status"].iloc[-1]
    assert_like_infer(prior, result, table, {"y": 0.05}, [0, last - 5, last, last + 1, 59])


def test_a_posterior_serves_as_the_prior_of_a_fleet():
    earlier = paper().infer({"p": 0.4}, {"p": 0.3})
    table = pd.DataFrame({"y": [0.2, 0.9, 1.1, 0.5, 0.7]})
    result = earlier.infer_fleet(table, {"y": 0.3})
    means, _, together = closed_form(np.array([0.4, 0.2]), [0.3, 0.3])
    alone = closed_form(np.array([0.4, np.nan]), [0.3, 0.3])[2]
    assert result[["a_mean", "b_mean"]].iloc[0].tolist() == pytest.approx(means, abs=0.003)
    assert result["log_evidence"].iloc[0] == pytest.approx(together - alone, abs=0.01)


@pytest.mark.parametrize(
    "law", [stats.t(4, scale=0.3), uq.Unknown(stats.uniform(0.2, 0.3)), uq.noise.Relative(0.1, 0.3)]
)
def test_other_noise_models_agree_with_infer(law):
    table = pd.DataFrame({"p": [np.nan, 0.2, 0.3], "y": [0.9, 0.4, np.nan]})
    noise = {"p": 0.4, "y": law}
    assert_like_infer(paper(), paper().infer_fleet(table, noise), table, noise, range(3))


def test_heavy_tailed_noise_is_interpolated_too(singly):
    prior = uq.standard_prior(paper().model, samples=2**14)
    table, noise = pd.DataFrame({"y": np.linspace(0.5, 1.1, 2000)}), {"y": stats.t(4, scale=0.3)}
    result = prior.infer_fleet(table, noise)
    assert len(singly) < 100
    assert_like_infer(prior, result, table, noise, [77, 1234, 1901])


def test_each_row_is_inferred_at_its_own_conditions_and_predicted_at_others():
    def decay(a, b, t):
        return {"u": a * np.exp(-b * t)}

    model = uq.Model(decay, {"a": stats.uniform(1, 1), "b": UNIT}, True, {"t": stats.uniform(0, 4)})
    prior, noise = uq.standard_prior(model), {"u": 0.1}
    table = pd.DataFrame({"u": np.linspace(0.6, 1.1, 13), "t": [1, 2] * 6 + [0.3]})
    result = prior.infer_fleet(table, noise, predict="u", predict_conditions={"t": 3.0})
    assert_like_infer(prior, result, table, noise, [0, 1, 12], predict="u", conditions={"t": 3.0})
    result = prior.infer_fleet(table, noise, predict="u", predict_noise=noise)
    posterior = prior.infer({"u": table["u"][1]}, noise, conditions={"t": 2})
    assert_agrees(result.iloc[1], posterior.predict(noise), 0.03)


def test_a_predicted_measurement_matches_the_closed_form():
    prior = uq.standard_prior(uq.Model(linear, dict.fromkeys("ab", stats.norm()), True))
    table = pd.DataFrame({"p": np.linspace(-3, 3, 6), "y": np.linspace(2, -1, 6)})
    noise = {"p": 0.6, "y": 0.6}
    result = prior.infer_fleet(table, noise, predict="y", predict_noise={"y": 0.5})
    signal = np.array([[10, -1], [-1, 5]])
    gain = np.linalg.solve(signal + 0.36 * np.eye(2), signal[1])
    means, sd = table.to_numpy() @ gain, np.sqrt(5 - gain @ signal[1] + 0.25)
    for end, score in ("low", -1.64485), ("high", 1.64485):
        assert result[f"y_{end}"].to_numpy() == pytest.approx(means + score * sd, abs=0.02 * sd)


def test_no_result_depends_on_units():
    initial = {"a": stats.norm(4e11, 1e8), "b": stats.norm(0, 1e-9)}

    def scaled(a, b):
        return {"y": 1e-15 * linear((a - 4e11) / 1e8, b / 1e-9)["y"] + 1e-12}

    plain = uq.standard_prior(uq.Model(linear, dict.fromkeys("ab", stats.norm()), True))
    table = pd.DataFrame({"y": np.linspace(-2, 2, 20)})
    one = plain.infer_fleet(table, {"y": 0.5})
    other = uq.standard_prior(uq.Model(scaled, initial, True)).infer_fleet(
        table * 1e-15 + 1e-12, {"y": 0.5e-15}
    )
    assert (other["a_low"].to_numpy() - 4e11) / 1e8 == pytest.approx(one["a_low"], abs=0.003)
    assert other["b_sd"].to_numpy() / 1e-9 == pytest.approx(one["b_sd"], abs=1e-4)


def test_a_far_quantile_is_read_from_enough_samples():
    initial = {"a": stats.lognorm(1), "b": stats.norm()}
    model = uq.Model(lambda a, b: {"y": np.log(a), "z": b}, initial, True)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["y", "z"])
    fleet = uq.standard_prior(model).infer_fleet(table, {"y": 1, "z": 1}, [0.9999])
    wanted = np.exp(stats.norm.ppf(0.9999, table["y"] / 2, 0.5**0.5))
    assert np.sqrt(np.mean((fleet["a_q0.9999"] / wanted - 1) ** 2)) < 0.01


def test_two_sensors_with_gaps_and_different_kinds_of_noise_agree_with_infer():
    def bearing(start, rate, gain, hours):
        wear = start + np.exp(rate) * hours
        return {"wear": wear, "shake": gain * np.exp(2 * wear)}

    initial = {"start": stats.norm(0, 0.2), "rate": stats.norm(-1, 1)}
    initial["gain"] = stats.lognorm(0.7, scale=2)
    prior = uq.standard_prior(uq.Model(bearing, initial, True, {"hours": stats.uniform(0, 6)}))
    noise, rng = {"wear": 0.03, "shake": uq.noise.Relative(0.1)}, np.random.default_rng(3)
    own, hours = rng.normal([0.05, -0.8, 2], [0.02, 0.45, 0.3], (60, 3)), np.arange(1, 7) * 0.15
    truth = {name: y.ravel() for name, y in bearing(*own.T[..., None], hours).items()}
    wear = np.where(rng.random(360) < 0.7, np.nan, rng.normal(truth["wear"], 0.03))
    rows = {"wear": wear, "shake": truth["shake"] * rng.normal(1, 0.1, 360)}
    index = pd.Index(np.arange(60).repeat(6), name="part")
    table = pd.DataFrame(rows | {"hours": np.tile(hours, 60)}, index)
    table = table[table["hours"] < rng.uniform(0.3, 1, 60).repeat(6)]
    found = prior.infer_fleet(table, noise)
    assert (found["status"] == "ok").all()
    part = table.loc[who := table["wear"].first_valid_index()]
    alone = prior.infer(dict(part[list(noise)]), noise, conditions={"hours": part["hours"]})
    assert found.loc[who, "rate_mean"] == pytest.approx(
        alone.mean["rate"], abs=0.1 * alone.sd["rate"]
    )

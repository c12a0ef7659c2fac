"""Each quicker way to a posterior gives the answer of quadrature or of a closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import uqpop as uq

NORMAL = stats.norm()


def moments(log_density, *axes):
    """The means and sds over a grid, and the log of the integral."""
    grids = np.meshgrid(*axes, indexing="ij")
    levels = log_density(*grids)
    weights = np.exp(levels - levels.max())
    means = np.array([np.average(grid, weights=weights) for grid in grids])
    sds = np.sqrt(
        [np.average((g - m) ** 2, weights=weights) for g, m in zip(grids, means, strict=True)]
    )
    return means, sds, levels.max() + np.log(weights.sum() * np.prod([a[1] - a[0] for a in axes]))


def assert_moments(posterior, wanted, tolerance=0.03):
    means, sds, log_evidence = wanted
    found = np.array([[posterior.mean[n], posterior.sd[n]] for n in posterior.model.initial.names])
    assert (np.abs(found.T - [means, sds]) < tolerance * sds).all(), (found, means, sds)
    assert posterior.total_log_evidence == pytest.approx(log_evidence, abs=0.05)


CURVES = {
    "smooth": lambda a, b, t: a * np.exp(-b * t),
    "kinked": lambda a, b, t: a + np.abs(t - b),
    "wavy": lambda a, b, t: a * t + 0.3 * b * np.sin(40 * t),
    "steep": lambda a, b, t: a * t**b,
}


@pytest.mark.parametrize("shape", CURVES)
@pytest.mark.parametrize("gap", [0, 0.5])
def test_a_long_history_is_right_whether_or_not_a_few_curves_span_it(shape, gap):
    curve, rng = CURVES[shape], np.random.default_rng(0)
    t = rng.uniform(0, 1 - gap, 200)
    t += gap * (t > 0.2)
    y = rng.normal(curve(1.0, 0.8, t), 0.02)
    initial = {"a": stats.norm(1, 0.3), "b": stats.norm(0.7, 0.1)}
    model = uq.Model(lambda a, b, t: {"y": curve(a, b, t)}, initial, True, {"t": stats.uniform()})

    def log_density(a, b):
        misfit = stats.norm.logpdf(y, curve(a[..., None], b[..., None], t), 0.02).sum(axis=-1)
        return misfit + initial["a"].logpdf(a) + initial["b"].logpdf(b)

    wanted = moments(log_density, np.linspace(0.97, 1.03, 101), np.linspace(0.74, 0.86, 101))
    prior = uq.standard_prior(model)
    assert_moments(prior.infer({"y": y}, {"y": 0.02}, conditions={"t": t}), wanted)
    earlier = prior.infer({"y": y[:-2]}, {"y": 0.02}, conditions={"t": t[:-2]})
    assert_moments(earlier.infer({"y": y[-2:]}, {"y": 0.02}, conditions={"t": t[-2:]}), wanted)


def test_ragged_histories_of_two_outputs_under_changing_loads_take_few_runs_of_the_model():
    rng, counts, points = np.random.default_rng(0), [3, 30, 400, 1000], []

    def curves(a, b, t, load):
        return {"y": a * load * t**b, "z": np.exp(-a * t)}

    def counted(a, b, t, load):
        points.append(np.broadcast(a, t).size)
        return curves(a, b, t, load)

    index = pd.Index(np.arange(4).repeat(counts), name="part")
    table = pd.DataFrame(rng.uniform(size=(len(index), 2)), index, ["t", "load"])
    table = table.assign(**{k: rng.normal(v, 0.1) for k, v in curves(1, 0.5, **table).items()})
    initial = {"a": stats.norm(1, 0.2), "b": stats.norm(0.6, 0.1)}
    model = uq.Model(counted, initial, True, dict.fromkeys(["t", "load"], stats.uniform()))
    found = uq.standard_prior(model).infer_fleet(table, {"y": 0.1, "z": 0.1})
    assert sum(points) < 300 * len(table)  # at all their rows, the draws alone would take 1,280
    for part, rows in table.groupby("part"):

        def log_density(a, b, rows=rows):
            outputs = curves(a[..., None], b[..., None], *rows[["t", "load"]].to_numpy().T)
            misfit = sum(
                stats.norm.logpdf(rows[k], v, 0.1).sum(axis=-1) for k, v in outputs.items()
            )
            return misfit + initial["a"].logpdf(a) + initial["b"].logpdf(b)

        own = found.loc[part]
        spans = (own[f"{n}_mean"] + own[f"{n}_sd"] * np.linspace(-6, 6, 41) for n in "ab")
        means, sds, log_evidence = moments(log_density, *spans)
        assert (np.abs(own[["a_mean", "b_mean"]] - means) < 0.03 * sds).all()
        assert own[["a_sd", "b_sd"]].tolist() == pytest.approx(sds, rel=0.03)
        assert own["log_evidence"] == pytest.approx(log_evidence, abs=0.05)


@pytest.mark.parametrize("other", [0.2, uq.Unknown(stats.loguniform(0.01, 1))])
def test_a_long_history_with_unknown_noise_has_students_posterior(other):
    rng, level = np.random.default_rng(0), stats.loguniform(0.01, 1)
    t = rng.uniform(0, 1, 120).repeat(rng.integers(1, 3, 120))  # some are read twice
    data = {"y": rng.normal(t**0.5, 0.05), "z": rng.normal(t, 0.2)}
    initial = {"a": stats.norm(1, 0.2), "b": stats.norm(0.6, 0.1)}
    model = uq.Model(
        lambda a, b, t: {"y": a * t**b, "z": a * t}, initial, True, {"t": stats.uniform()}
    )

    def unknown(misses):  # with the level integrated out
        half, squares = len(t) / 2, (misses**2).sum(axis=-1)
        return special.gammaln(half) - half * np.log(np.pi * squares) - np.log(2 * np.log(100))

    def log_density(a, b):
        y, z = data["y"] - a[..., None] * t ** b[..., None], data["z"] - a[..., None] * t
        second = stats.norm.logpdf(z, 0, 0.2).sum(axis=-1) if other == 0.2 else unknown(z)
        return unknown(y) + second + initial["a"].logpdf(a) + initial["b"].logpdf(b)

    noise = {"y": uq.Unknown(level), "z": other}
    found = uq.standard_prior(model).infer(data, noise, conditions={"t": t})
    assert_moments(found, moments(log_density, *np.linspace([0.95, 0.43], [1.05, 0.57], 81).T))


def test_condensing_hides_no_narrow_feature_behind_an_unknown_noise(monkeypatch):
    def spike(a, c, t):
        return {"y": a + 0.4 * np.maximum(0, 1 - np.abs(t - c) / 0.05)}

    rng, t = np.random.default_rng(0), np.linspace(0, 1, 300)
    places, index = rng.uniform(0.1, 0.9, (20, 1)), pd.Index(np.arange(20).repeat(300), name="part")
    cells = {"t": np.tile(t, 20), "y": rng.normal(spike(0.1, places, t)["y"], 0.05).ravel()}
    model = uq.Model(spike, {"a": NORMAL, "c": stats.uniform(0, 20)}, True, {"t": stats.uniform()})
    noise = {"y": uq.Unknown(stats.loguniform(0.005, 1))}

    def found():
        results = uq.standard_prior(model).infer_fleet(pd.DataFrame(cells, index), noise)
        return np.abs(results["c_mean"].to_numpy() - places.ravel()) < 0.01

    condensed = found()
    monkeypatch.setattr("uqpop.likelihood.posteriors.node_count", lambda *_: 0)
    assert (whole := found()).mean() > 0.5
    assert condensed[whole].all()


def test_a_costly_model_follows_a_bent_ridge_in_few_runs():
    runs = []

    def function(a, b, c):
        runs.append(a)
        return {"y": np.array([b - np.sin(a), c - a * b])}

    def log_density(a):  # the readings fix b and c, given a
        return NORMAL.logpdf([2 * a, np.sin(a), a * np.sin(a)]).sum(axis=0) + np.log(2)

    initial = {"a": stats.norm(0, 0.5), "b": NORMAL, "c": NORMAL}
    posterior = uq.standard_prior(uq.Model(function, initial)).infer({"y": [0, 0]}, {"y": 0.02})
    _, (sd,), log_evidence = moments(log_density, np.linspace(-3, 3, 601))
    assert len(runs) < 3000
    assert (posterior.mean["a"], posterior.sd["a"]) == pytest.approx((0, sd), abs=0.03 * sd)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.03)


@pytest.mark.parametrize("law", [stats.uniform(0.1, 1.9), stats.loguniform(0.1, 2)])
@pytest.mark.parametrize("truth", [(1.1, 0.9, 1.7), (1.7, 0.3, 1.9)])
def test_a_costly_model_whose_posterior_meets_its_bounds_takes_few_runs(law, truth):
    runs, t = [], np.linspace(0.5, 6, 12)

    def chain(a, b, c):
        runs.append(a)
        a, b, c = (np.asarray(own)[..., None] for own in (a, b, c))
        return {"y": c * a * t * np.exp(-a * t) * special.exprel((a - b) * t)}

    data, initial = {"y": chain(*truth)["y"]}, dict.fromkeys("abc", law)
    found = uq.standard_prior(uq.Model(chain, initial)).infer(data, {"y": 0.03})
    assert len(runs) < 3000
    axis = np.arange(0.105, 2, 0.01)

    def log_density(a, b, c):
        shape, y = chain(a[..., 0], b[..., 0], 1)["y"][:, :, None], data["y"]
        misfit = c**2 * np.vecdot(shape, shape) - 2 * c * (shape @ y) + y @ y
        priors = sum(np.ix_(*[law.logpdf(axis)] * 3))
        return priors + 12 * stats.norm(0, 0.03).logpdf(0) - misfit / 2 / 0.03**2

    assert_moments(found, moments(log_density, axis, axis, axis), 0.04)


def test_a_costly_model_keeps_the_tail_that_runs_to_a_bound():
    f = np.linspace(10, 220, 30)

    def resonance(height, peak, damping):
        return {"y": height / np.hypot(1 - (f / peak) ** 2, 2 * damping * f / peak)}

    y = resonance(1.88, 68.56, 0.0023)["y"] * np.random.default_rng(0).lognormal(0, 0.03, 30)
    initial = {"height": stats.loguniform(0.1, 10), "peak": stats.uniform(20, 180)}
    prior = uq.standard_prior(
        uq.Model(resonance, initial | {"damping": stats.loguniform(0.002, 0.1)})
    )
    found = prior.infer({"y": y}, {"y": uq.noise.Lognormal(0.03)})
    dampings, peaks = np.geomspace(0.002, 0.1, 600), np.linspace(67, 70, 500)
    misses = np.log(y / resonance(1, peaks[:, None], dampings[:, None, None])["y"])
    weights = np.exp(-15 * misses.var(axis=-1) / 0.03**2).sum(axis=1)
    lowest = np.average(dampings < 0.0024, weights=weights)
    assert found.probability("damping", below=0.0024) == pytest.approx(lowest, rel=0.2)


def test_a_long_history_follows_its_bent_ridge_by_a_polynomial():
    runs, loads = [], np.random.default_rng(0).uniform(0.2, 2, 400)

    def damage(a, b, load):
        runs.append(len(a))
        return {"y": np.exp(a) * np.cumsum(load**b, axis=-1) / 100}

    def log_density(a, b):
        truth = np.exp(a) * (loads ** b[0, :, None]).sum(axis=-1) / 100
        return stats.norm.logpdf(6, truth, 0.03) + NORMAL.logpdf(a) + np.log(1 / 2)

    initial, conditions = {"a": NORMAL, "b": stats.uniform(1, 2)}, {"load": stats.uniform(0, 3)}
    prior = uq.standard_prior(uq.Model(damage, initial, True, conditions, history=True))
    table = pd.DataFrame({"load": loads, "y": [np.nan] * 399 + [6]}, pd.Index([0] * 400, name="id"))
    found = prior.infer_fleet(table, {"y": 0.03}).iloc[0]
    axes = np.linspace(-0.8, 0.5, 1301), np.arange(1.001, 3, 0.002)
    means, sds, _ = moments(log_density, *axes)
    assert (np.abs(found[["a_mean", "b_mean"]] - means) < 0.03 * sds).all()
    assert found[["a_sd", "b_sd"]].tolist() == pytest.approx(sds, rel=0.03)
    assert sum(runs) < 100_000


def test_many_parameters_are_tempered_from_their_peak():
    names, y = [f"p{i}" for i in range(48)], np.linspace(0.5, 2.5, 48)
    model = uq.Model(
        lambda **p: {"y": np.exp(np.column_stack([p[name] for name in names]) / 2)},
        dict.fromkeys(names, NORMAL),
        True,
    )
    posterior = uq.standard_prior(model, samples=4096).infer({"y": y}, {"y": 0.3})
    each = [
        moments(
            lambda x, own=own: NORMAL.logpdf(x) + stats.norm.logpdf(own, np.exp(x / 2), 0.3),
            np.linspace(-6, 6, 601),
        )
        for own in y
    ]
    means, sds, log_evidences = (np.ravel(part) for part in zip(*each, strict=True))
    assert posterior.method == "smc"
    misses = np.array([[posterior.mean[n], posterior.sd[n]] for n in names]).T - [means, sds]
    assert np.sqrt(np.mean((misses / sds) ** 2)) < 0.04
    assert posterior.log_evidence == pytest.approx(log_evidences.sum(), abs=0.15)


@pytest.mark.parametrize(("count", "seed"), [(6, 0), (14, 1), (150, 2)])
def test_unknown_noise_gives_students_posterior_and_the_least_squares_peak(count, seed):
    t = np.linspace(1, 2, count)
    y = np.random.default_rng(seed).normal(3 + 2 * t, 1e-3)
    initial = {"a": stats.uniform(0, 10), "b": stats.uniform(0, 10)}
    model = uq.Model(lambda a, b, t: {"y": a + b * t}, initial, True, {"t": stats.uniform(0, 3)})
    noise = {"y": uq.Unknown(stats.loguniform(1e-6, 1))}
    posterior = uq.standard_prior(model).infer({"y": y}, noise, conditions={"t": t})
    fit = stats.linregress(t, y)
    wanted = stats.t(count - 2, fit.slope, fit.stderr).interval(0.9)
    assert posterior.method == "importance"
    assert posterior.interval(0.9)["b"] == pytest.approx(wanted, abs=0.06 * fit.stderr)
    assert posterior.map["b"] == pytest.approx(fit.slope, abs=0.001 * fit.stderr)


def test_a_slip_does_not_hide_in_unknown_noise():
    t = np.linspace(1, 2, 25)
    y = np.random.default_rng(0).normal(3 + 2 * t, 0.05)
    model = uq.Model(
        lambda a, b, t: {"y": a + b * t},
        dict.fromkeys("ab", stats.norm(0, 5)),
        True,
        {"t": stats.uniform(0, 3)},
    )
    y[7] *= 10
    noise = {"y": uq.Unknown(stats.loguniform(1e-3, 100))}
    posterior = uq.standard_prior(model).infer({"y": y}, noise, conditions={"t": t})
    assert posterior.outliers["row"].tolist() == [7]
    assert posterior.mean["noise_y"] < 0.1


@pytest.mark.parametrize("squared", [False, True])
def test_amortized_answers_are_exact_also_where_two_parameters_give_one_reading(squared):
    def function(a, b):
        return {"x": a * a if squared else a + 0.2 * a**3, "y": b + 0.3 * a * a}

    model = uq.Model(function, {"a": stats.norm(0.5, 1), "b": NORMAL}, True)
    table = pd.DataFrame(function(np.linspace(0.8, 1.6, 5), np.linspace(-1, 1, 5)))
    noise = {"x": 0.05, "y": 0.05}
    result = uq.standard_prior(model).infer_fleet(table, noise, method="amortized")
    for (_, row), (_, found) in zip(table.iterrows(), result.iterrows(), strict=True):

        def log_density(a, b, row=row):
            misfit = sum(stats.norm.logpdf(row[n], q, 0.05) for n, q in function(a, b).items())
            return misfit + NORMAL.logpdf(a - 0.5) + NORMAL.logpdf(b)

        means, sds, evidence = moments(
            log_density, np.linspace(-2, 2, 801), np.linspace(-2, 2, 201)
        )
        assert (np.abs(found[["a_mean", "b_mean"]] - means) < 0.02 * sds).all()
        assert (np.abs(found[["a_sd", "b_sd"]] - sds) < 0.02 * sds).all()
        assert found["log_evidence"] == pytest.approx(evidence, abs=0.02)


def test_a_forecast_does_not_take_a_sudden_change_for_a_slip():
    model = uq.Model(
        lambda rate, t: {"depth": rate * t},
        {"rate": stats.norm(0.1, 0.03)},
        True,
        {"t": stats.uniform(0, 60)},
    )
    t = np.tile(np.arange(1, 11) / 2, 2)
    table = pd.DataFrame(
        {"t": t, "depth": 0.1 * t}, pd.Index(np.repeat(["A", "B"], 10), name="part")
    )
    table.iloc[[9, 14], 1] = 1.2
    times = {"t": np.arange(0, 30, 0.25)}
    lives = uq.forecast(uq.standard_prior(model), table, "depth", 1.0, times, {"depth": 0.02}).lives
    assert 'The latest reading of "depth", 1.2, is far from' in lives.loc["A", "status"]
    assert lives.loc["B", "status"] == "ok"
    assert lives.loc["B", "median"] == pytest.approx(5, abs=0.1)


RIDGES = {
    "ring": (lambda a, b: a * a + b * b, 2.0),
    "parabola": (lambda a, b: b - a * a, -1.0),
    "cubic": (lambda a, b: a**3 - 2 * a + b, 0.3),
}


@pytest.mark.parametrize("shape", RIDGES)
def test_a_thin_ridge_that_turns_back_is_followed_all_the_way(shape):
    function, reading = RIDGES[shape]
    initial = {"a": stats.norm(0.5, 1), "b": stats.norm(0.2, 1)}
    prior = uq.standard_prior(uq.Model(lambda a, b: {"u": function(a, b)}, initial, True))

    def log_density(a, b):  # a ridge this thin has the same moments as a thinner one
        misfit = stats.norm.logpdf(reading, function(a, b), 0.03)
        return misfit + NORMAL.logpdf(a - 0.5) + NORMAL.logpdf(b - 0.2)

    axis = np.linspace(-5, 5, 1201)
    wanted = moments(log_density, axis, axis)
    assert_moments(prior.infer({"u": reading}, {"u": 0.005}), wanted, 0.06)


@pytest.mark.parametrize("method", ["auto", "amortized"])
def test_a_faint_peak_in_the_priors_tail_keeps_its_share(method):
    model = uq.Model(lambda a, b: {"u": (a + 2.2) ** 2, "v": b}, dict.fromkeys("ab", NORMAL), True)
    table = pd.DataFrame({"u": np.linspace(0.4, 1.2, 20), "v": np.linspace(-1, 1, 20)})
    result = uq.standard_prior(model).infer_fleet(table, {"u": 0.005, "v": 0.005}, method=method)
    roots = np.sqrt(table["u"].to_numpy())
    share = 1 / (1 + NORMAL.pdf(roots - 2.2) / NORMAL.pdf(roots + 2.2))
    assert result["a_sd"].to_numpy() == pytest.approx(
        2 * roots * np.sqrt(share * (1 - share)), 0.05
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_a_ridge_that_turns_back_is_sampled_from_patches(noise, seed):
    def radius(a, b):
        return np.hypot(a, b)

    initial = {"a": stats.norm(0.8, 1), "b": NORMAL}
    model = uq.Model(lambda a, b: {"r": radius(a, b)}, initial, True)
    posterior = uq.standard_prior(model).infer({"r": 1.5}, {"r": noise}, "importance", seed=seed)

    def log_density(a, b):
        return stats.norm.logpdf(1.5, radius(a, b), noise) + NORMAL.logpdf([a - 0.8, b]).sum(axis=0)

    axis = np.linspace(-2.2, 2.2, 601)
    assert_moments(posterior, moments(log_density, axis, axis), 0.05)


def test_the_highest_peak_is_found_though_it_holds_no_sample():
    def function(a, b):  # the readings fit at a = ±1, and b is fixed only at the one
        return {"x": a * a, "y": b * np.exp(8 * (a + 1))}

    initial = {"a": stats.norm(0.3, 1), "b": NORMAL}
    prior = uq.standard_prior(uq.Model(function, initial, True))
    posterior = prior.infer({"x": 1, "y": 0}, {"x": 0.05, "y": 1})
    assert posterior.quantile(0.999)["a"] < 0
    assert posterior.map["a"] == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize("seed", range(2))
def test_a_thin_winding_ridge_is_not_answered_from_a_part_of_it(seed):
    model = uq.Model(lambda a, b: {"y": b - 2 * np.sin(2 * a)}, dict.fromkeys("ab", NORMAL), True)
    posterior = uq.standard_prior(model).infer({"y": 0}, {"y": 0.001}, seed=seed)
    a = np.linspace(-6, 6, 4001)
    weights = NORMAL.pdf(a) * NORMAL.pdf(b := 2 * np.sin(2 * a))
    assert posterior.sd["b"] == pytest.approx(np.sqrt(np.average(b**2, weights=weights)), rel=0.05)
    assert posterior.log_evidence == pytest.approx(np.log(np.trapezoid(weights, a)), abs=0.06)


def test_a_populations_ratio_and_the_likelihood_share_their_runs_of_the_model():
    runs = []

    def function(a, b):
        runs.append(np.column_stack([a, b]))
        return {"sum": a + b, "difference": a - b}

    model = uq.Model(function, dict.fromkeys("ab", stats.norm()), vectorized=True)
    prior = uq.population_prior(model, {"sum": stats.norm(0, 0.5)})
    runs.clear()
    posterior = prior.infer({"difference": 1.0}, {"difference": 0.5}, "importance")
    points = np.vstack(runs)
    assert len(points) < 1.2 * len(np.unique(points, axis=0))
    assert posterior.mean["a"] == pytest.approx(2 / 2.25 / 2, abs=0.01)


def bumps(a, b, first, second):
    places = np.linspace(0, 100, 60)
    one, other = (np.exp(-(((places - np.c_[at]) / 3) ** 2)) for at in (first, second))
    return {"y": np.c_[a] * one + np.c_[b] * other}


@pytest.mark.parametrize("seed", range(8))
def test_two_narrow_bumps_whose_labels_can_swap_have_both_labellings(seed):
    rng, height, place = np.random.default_rng(seed), stats.uniform(0.5, 3), stats.uniform(0, 100)
    model = uq.Model(bumps, {"a": height, "b": height, "first": place, "second": place}, True)
    places = rng.uniform([5, 55], [45, 95])
    data = rng.normal(bumps(*rng.uniform(1, 3, 2), *places)["y"][0], 0.05)
    posterior = uq.standard_prior(model).infer({"y": data}, {"y": 0.05})
    assert posterior.probability("first", below=50) == pytest.approx(0.5, abs=0.03)


def test_a_costly_model_refuses_data_that_it_cannot_fit_in_few_runs():
    runs, times = [], np.linspace(0, 4, 12)

    def decay(a, k):
        runs.append(a)
        return {"y": a * np.exp(-k * times)}

    prior = uq.standard_prior(uq.Model(decay, dict.fromkeys("ak", stats.uniform(0.5, 2))))
    with pytest.raises(uq.UqpopError, match="the best fit misses them"):
        prior.infer({"y": 1.5 * np.exp(-times) + 0.1 * (-1) ** np.arange(12)}, {"y": 0.03})
    assert len(runs) < 20_000


@pytest.mark.parametrize("weight_of_b", [1, 0])
@pytest.mark.parametrize(("share", "reading"), [(0.01, 3.435), (0.001, 3.9), (0.3, 2.98)])
def test_a_rare_hump_of_the_initial_distribution_keeps_its_share(share, reading, weight_of_b):
    means, reading = np.array([0, 3]), reading if weight_of_b else 3.05
    humps = stats.Mixture(
        [stats.Normal(mu=m, sigma=0.05) for m in means], weights=[1 - share, share]
    )
    model = uq.Model(lambda a, b: {"y": a + weight_of_b * b}, {"a": humps, "b": NORMAL}, True)
    posterior = uq.standard_prior(model).infer({"y": reading}, {"y": 1e-4})
    variance = 0.05**2 + weight_of_b + 1e-8
    masses = [1 - share, share] * stats.norm.pdf(reading, means, np.sqrt(variance))
    wanted = np.average(means + (reading - means) * 0.05**2 / variance, weights=masses)
    assert posterior.mean["a"] == pytest.approx(wanted, abs=0.05 * posterior.sd["a"])
    assert posterior.total_log_evidence == pytest.approx(np.log(masses.sum()), abs=0.05)


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_level_shoulder_beside_a_narrow_peak_keeps_its_mass(vectorized):
    def capped(k, cap, t):
        return {"y": np.minimum(k * t, cap)}

    initial = {"k": stats.loguniform(0.1, 10), "cap": stats.uniform(2, 8)}
    prior = uq.standard_prior(uq.Model(capped, initial, vectorized, {"t": stats.uniform(0, 9)}))
    # The first reading is three standard deviations below the cap, or else just short of it.
    table = pd.DataFrame({"t": np.arange(1.0, 9), "y": 8 - 0.003 * np.eye(8)[0]})

    def log_density(k, cap):
        squares = sum((capped(k, cap, t)["y"] - y) ** 2 for t, y in table.to_numpy())
        return -squares / 2e-6 - np.log(k)

    means, sds, _ = moments(log_density, np.arange(7.98, 10, 2e-4), np.linspace(7.997, 8.003, 61))
    fleet = pd.concat([table] * 3, keys=range(3), names=["part"]).droplevel(1)
    found = prior.infer_fleet(fleet, {"y": 0.001}).iloc[0]
    assert [found["k_mean"], found["k_sd"]] == pytest.approx([means[0], sds[0]], abs=0.08 * sds[0])


def test_a_costly_model_with_many_false_peaks_is_tempered_if_the_search_finds_no_fit(monkeypatch):
    def tones(u, v):
        return {"y": np.sin(u * times) + 0.6 * np.sin(v * times)}

    def tempered(*arguments):
        raise TimeoutError

    monkeypatch.setattr("uqpop.inference.solving.solve", tempered)
    rng = np.random.default_rng(0)
    truth, times = np.sort(rng.uniform(5, 55, 2)), np.sort(rng.uniform(0, 10, 40))
    prior = uq.standard_prior(uq.Model(tones, dict.fromkeys("uv", stats.uniform(1, 60))))
    with pytest.raises(TimeoutError):
        prior.infer({"y": rng.normal(tones(*truth)["y"], 0.1)}, {"y": 0.1})


@pytest.mark.parametrize("count", [1, 2, 3])
def test_an_unknown_noise_with_no_readings_to_spare_needs_no_tempering(count):
    t, y = np.array([1.0, 2, 4])[:count], np.array([1.1, 1.5, 2.9])[:count]
    ages, levels = {"t": stats.uniform(0, 5)}, np.geomspace(0.005, 0.5, 2001)
    model = uq.Model(lambda a, b, t: {"y": a + b * t}, dict.fromkeys("ab", NORMAL), True, ages)
    noise = {"y": uq.Unknown(stats.loguniform(0.005, 0.5))}
    found = uq.standard_prior(model).infer({"y": y}, noise, conditions={"t": t})
    design = np.column_stack([np.ones(count), t])
    spreads = design @ design.T + levels[:, None, None] ** 2 * np.eye(count)
    weights = np.array([stats.multivariate_normal.pdf(y, cov=own) for own in spreads])
    gains = np.linalg.solve(spreads, design)
    means = np.average(y @ gains, axis=0, weights=weights)
    squares = (y @ gains - means) ** 2 + 1 - (gains * design).sum(axis=1)
    sds = np.sqrt(np.average(squares, axis=0, weights=weights))
    assert found.method == "importance"
    assert_moments(found, (means, sds, np.log(weights.mean())))

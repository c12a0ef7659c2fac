"""The model's error, learned from a population's curves and carried to individuals."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import uqpop as uq
from tests.population.curve_cases import NOISE, decay, prior_of, sampled_decay, simulate
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites

X = np.linspace(-1, 1, 9)
BEND, WAVE = X**2 - (X**2).mean(), np.cos(2 * np.pi * X) - np.cos(2 * np.pi * X).mean()
LINE = uq.Model(
    lambda a, b: {"u": a[:, None] + b[:, None] * X}, dict.fromkeys("ab", stats.norm()), True
)
EARLY = ["u[0]", "u[1]", "u[2]"]


def lines(count, follows=0.0, seed=0):
    """Noisy curves that a line misses, with their true mean and covariance."""
    mean = 1 + 0.5 * X + 0.15 * BEND
    loadings = np.array([0.2 + 0 * X, 0.1 * X + follows * BEND, 0.04 * WAVE])
    covariance = loadings.T @ loadings + 0.02**2 * np.eye(len(X))
    rows = np.random.default_rng(seed).multivariate_normal(mean, covariance, count)
    return pd.DataFrame(rows, columns=list(LINE.layout.columns)), mean, covariance


@pytest.mark.parametrize("follows", [0, 0.15])
@pytest.mark.parametrize("stated", [NOISE, None])
def test_a_wrong_model_predicts_as_the_true_law_does(follows, stated):
    table, mean, covariance = lines(2000, follows)
    data = lines(1, follows, seed=5)[0].iloc[0][EARLY]
    gain = np.linalg.solve(covariance[:3, :3], covariance[:3, 8])
    sd = np.sqrt(covariance[8, 8] - gain @ covariance[:3, 8])
    prediction = prior_of(LINE, table, stated).infer(data.to_dict(), NOISE).predict(NOISE)
    assert prediction.mean["u[8]"] == pytest.approx(
        mean[8] + gain @ (data - mean[:3]), abs=0.15 * sd
    )
    assert prediction.sd["u[8]"] == pytest.approx(sd, rel=0.04)


def test_a_dozen_individuals_show_an_error_that_follows_a_parameter():
    def line(rows):
        """The least-squares line of the last reading on the early ones."""
        return np.linalg.lstsq(np.c_[np.ones(len(rows)), rows[:, :3]], rows[:, 8])[0]

    new, ours, plain = lines(2000, follows=0.6, seed=99)[0].to_numpy(), [], []
    for table in (lines(12, follows=0.6, seed=seed)[0] for seed in range(8)):
        drawn = prior_of(LINE, table, NOISE).predict(NOISE).values
        for misses, rows in (ours, drawn), (plain, table.to_numpy()):
            misses.append(np.c_[np.ones(len(new)), new[:, :3]] @ line(rows) - new[:, 8])
    assert np.linalg.norm(ours) < 1.1 * np.linalg.norm(plain)


def test_an_error_far_above_the_noise_that_changes_steeply_is_not_underrated():
    times, sd, held = np.linspace(0.2, 3, 10), 0.001, []
    ranges = {"a": stats.uniform(0.2, 3.8), "k": stats.uniform(0.05, 3.95)}
    model = uq.Model(lambda a, k: {"u": a[:, None] * np.exp(-k[:, None] * times)}, ranges, True)
    sites = Sites.grid(np.arange(10), np.zeros((1, 0)))
    for rng in map(np.random.default_rng, range(6)):
        a, k = rng.normal(1.5, 0.2, (100, 1)), rng.lognormal(0, 0.4, (100, 1))
        curves = rng.normal(a * np.exp(-((k * times) ** 0.7)), sd)
        table = pd.DataFrame(curves[:60], columns=list(model.layout.columns))
        error = prior_of(model, table, {"u": sd}).density.error.at(sites)
        covariance = error.loadings @ error.loadings.T + np.diag(error.variance + sd**2)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))

        def residuals(scores, curve, error=error, whitener=whitener):
            outputs = error.corrected(sites.at(Samples(model, scores[None])), scores[None])
            return whitener @ (curve - outputs[0])

        # A new individual's best fit leaves a chi-squared with 8 degrees of freedom.
        fits = (optimize.least_squares(residuals, [-0.5, -0.8], args=[c]) for c in curves[60:])
        held += [2 * fit.cost < stats.chi2(8).ppf(0.9) for fit in fits]
    assert 0.86 < np.mean(held) < 0.97


def test_a_fleet_gets_the_same_answers_as_single_individuals():
    prior, fleet = prior_of(LINE, lines(300, 0.15)[0]), lines(3, 0.15, seed=5)[0][EARLY]
    results = prior.infer_fleet(fleet, NOISE, predict=["u[8]"])
    for row, data in fleet.iterrows():
        single = prior.infer(data.to_dict(), NOISE).predict()
        tolerance = 0.1 * single.sd["u[8]"]
        assert results.loc[row, "u[8]_mean"] == pytest.approx(single.mean["u[8]"], abs=tolerance)


@pytest.mark.parametrize("factors", [(1.5, 0.8, 1.1), (1, 1.6, 0.9)])
def test_coarse_relative_noise_beside_a_learned_error_needs_no_tempering(factors):
    table, mean, _ = lines(300)
    prior, data = prior_of(LINE, table, NOISE), mean[:3] * factors
    drawn = prior.predict().values
    weights = stats.norm.pdf(data, drawn[:, :3], 0.2 * np.abs(drawn[:, :3])).prod(axis=1)
    weights *= prior.predict().weights
    truth, sd = (
        np.average(drawn[:, 0], weights=weights),
        np.cov(drawn[:, 0], aweights=weights) ** 0.5,
    )
    noise = {"u": uq.noise.Relative(0.2)}
    posterior = prior.infer(dict(zip(EARLY, data, strict=True)), noise, "importance")
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()), abs=0.02)
    found = posterior.predict()
    assert (found.mean["u[0]"], found.sd["u[0]"]) == pytest.approx((truth, sd), abs=0.02 * sd)


def test_an_unusual_error_is_not_blamed_on_the_parameters():
    table, mean, _ = lines(300)
    prior, sites = prior_of(LINE, table, NOISE), [0, 2, 4]
    # The wave is the only thing that can bend these three points, here by five of its sds.
    bent = (mean + 5 * 0.04 * WAVE)[sites]
    fleet = pd.DataFrame([bent, mean[sites] + 1.5], columns=table.columns[sites])
    statuses = [prior.infer(row.to_dict(), NOISE).status for _, row in fleet.iterrows()]
    assert statuses == prior.infer_fleet(fleet, NOISE)["status"].tolist() == ["ok", "atypical"]


def test_a_right_model_seldom_learns_any_error():
    tables = (simulate(decay(), 25, seed=seed)[0] for seed in range(20))
    learned = [prior_of(decay(), table, NOISE).density.error.learned for table in tables]
    assert sum(error is not None for error in learned) <= 2


def test_noise_that_the_table_did_not_state_is_not_counted_twice():
    table, _ = simulate(decay(), 200)
    data = {"u[0]": 1.5, "u[3]": 0.66}
    stated, unstated = (
        prior_of(decay(), table, noise).infer(data, NOISE) for noise in (NOISE, None)
    )
    assert unstated.sd["k"] == pytest.approx(stated.sd["k"], rel=0.04)
    assert unstated.predict(NOISE).sd["u"] == pytest.approx(stated.predict(NOISE).sd["u"], rel=0.04)


def test_repeats_do_not_average_the_error_away():
    table = lines(300)[0]
    for setting, holds in ("auto", True), ("never", False):
        prior = prior_of(LINE, table, NOISE, model_error=setting)
        posterior = prior.infer({"u[4]": [1.0] * 400}, NOISE)
        expected = (0.2**-2 + (0.04 * WAVE[4]) ** -2) ** -0.5
        assert (posterior.sd["a"] == pytest.approx(expected, rel=0.15)) == holds


def test_points_between_those_of_the_table_get_an_interpolated_error():
    table, _ = simulate(decay(41), 200, 0.002)
    shape = 0.03 * np.sin(np.linspace(0, 9, 41))
    whole, half = (
        prior_of(decay(41), (table + shape).iloc[:, ::step], {"u": 0.002}) for step in (1, 2)
    )
    assert half.predict().mean["u"] == pytest.approx(whole.predict().mean["u"], abs=0.003)


def test_an_error_that_depends_on_time_is_learned_and_fades_past_the_times_seen():
    model = sampled_decay()
    table, truth = simulate(model, 150, 0.005, turns=16)
    table = table[table["t"] < 2].assign(u=lambda t: t["u"] + 0.04 * np.sin(5 * t["t"]))
    prior = prior_of(model, table, {"u": 0.005})
    for time in 0.3, 0.95, 1.55:
        expected = (truth["a"] * np.exp(-truth["k"] * time)).mean() + 0.04 * np.sin(5 * time)
        assert prior.predict(conditions={"t": time}).mean["u"] == pytest.approx(expected, abs=0.008)
    error = prior.density.error.at(Sites.of(np.zeros(2, int), np.array([[1.98], [2.99]])))
    assert abs(error.mean[1]) < 0.004
    # Its size is kept, beside a first pattern for a law that goes on to be more wrong.
    assert np.linalg.norm(error.loadings[1, 1:]) == pytest.approx(0.04 / np.sqrt(2), rel=0.15)


def test_a_saved_prior_keeps_its_error(tmp_path):
    surrogate = uq.train(LINE, runs=20)
    prior, data = prior_of(surrogate, lines(100, 0.15)[0]), {"u[0]": 0.6, "u[1]": 0.7}
    assert "Model error learned from 100 individuals" in repr(prior)
    prior.save(tmp_path / "prior.npz")
    before, after = (
        p.infer(data, NOISE).predict() for p in (prior, uq.load(tmp_path / "prior.npz"))
    )
    assert after.mean["u"] == pytest.approx(before.mean["u"])


@pytest.fixture(scope="module")
def wavy():
    return prior_of(LINE, lines(200, follows=0.15)[0], NOISE)


def bent_by(size):
    """The first four readings of a usual individual, with the last of them moved."""
    return dict(zip([*EARLY, "u[3]"], lines(1)[1][:4] + size * np.eye(4)[3], strict=True))


def test_a_reading_that_the_learned_error_can_hardly_explain_brings_doubt_and_no_jump(wavy):
    predictions = [wavy.infer(bent_by(size), NOISE).predict() for size in np.arange(0.2, 0.8, 0.01)]
    means, sds = np.array([(own.mean["u"], own.sd["u"]) for own in predictions]).swapaxes(0, 1)
    assert sds[29, 4] > 1.5 * sds[0, 4]  # at the next point, where the error is most of the doubt
    assert np.ptp(means[:40, 8]) < 2 * sds[0, 8]  # until the error can be widened no more
    assert (np.abs(np.diff(means[:, 8])) < sds[1:, 8]).all()


def test_a_saved_prior_widens_its_error_as_the_live_one_does(tmp_path):
    times, rng, noise = np.linspace(0, 3, 31), np.random.default_rng(0), {"u": 0.01}
    ranges = {"a": stats.uniform(0.5, 2), "k": stats.uniform(0.2, 2)}
    model = uq.Model(lambda a, k: {"u": a[:, None] * np.exp(-k[:, None] * times)}, ranges, True)
    a, k = rng.normal([1.5, 1], [0.15, 0.1], (60, 2)).T[..., None]
    rows = rng.normal(a * np.exp(-((k * times) ** 0.85)), 0.01)
    live = uq.population_prior(model, pd.DataFrame(rows, columns=list(model.layout.columns)), noise)
    live.save(tmp_path / "prior.npz")
    usual = {f"u[{i}]": 1.5 * np.exp(-(times[i] ** 0.85)) for i in (0, 3, 6, 9)}
    bumped = usual | {"u[3]": usual["u[3]"] + 0.12}
    sd = uq.load(tmp_path / "prior.npz").infer(bumped, noise).sd["k"]
    assert sd == pytest.approx(live.infer(bumped, noise).sd["k"], rel=0.02)
    assert sd > live.infer(usual, noise).sd["k"]


def test_a_widened_error_is_the_same_alone_in_a_fleet_and_after_saving(wavy, tmp_path):
    fleet = pd.DataFrame([bent_by(size) for size in np.linspace(0, 0.5, 20)])
    row = wavy.infer_fleet(fleet, NOISE, predict="u[8]").iloc[-1]
    (posterior := wavy.infer(bent_by(0.5), NOISE)).save(tmp_path / "saved.npz")
    for own in posterior, uq.load(tmp_path / "saved.npz", LINE):
        prediction = own.predict(outputs="u[8]")
        assert prediction.sd["u[8]"] == pytest.approx(row["u[8]_sd"], rel=0.05)
        assert prediction.mean["u[8]"] == pytest.approx(row["u[8]_mean"], abs=row["u[8]_sd"] / 20)

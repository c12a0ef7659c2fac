"""Predictability: what is refused, and what is not."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

UNIT = stats.uniform(0, 1)
LINE = uq.Model(lambda a, idle: {"q": a}, {"a": UNIT, "idle": UNIT}, vectorized=True)
BAND = uq.Model(lambda a, b: {"x": a, "y": a + 0.1 * b}, {"a": UNIT, "b": UNIT}, vectorized=True)


def test_a_population_out_of_range_is_refused_with_both_ranges_and_what_to_widen():
    with pytest.raises(uq.UqpopError) as refusal:
        uq.population_prior(LINE, {"q": stats.norm(5, 0.1)})
    for words in ("100%", '"q"', "gives 0 to 1,", "spans 4.74", "to 5.25", 'range of "a",'):
        assert words in str(refusal.value)


@pytest.mark.parametrize("sd", [0.1, 1e-3])
@pytest.mark.parametrize("side", [0, 1])
def test_a_quarter_out_of_range_is_measured_however_narrow_the_population(sd, side):
    centre = side - np.sign(side - 0.5) * stats.norm.ppf(0.75) * sd
    with pytest.raises(uq.UqpopError, match=f"25% .* {'above' if side else 'below'}"):
        uq.population_prior(LINE, {"q": stats.norm(centre, sd)})


def test_a_table_with_rows_out_of_range_is_refused():
    table = pd.DataFrame({"q": np.random.default_rng(0).normal(0.97, 0.05, 200)})
    with pytest.raises(uq.UqpopError, match="above 1"):
        uq.population_prior(LINE, table)


def test_a_corner_that_no_sample_comes_near_is_still_within_reach():
    names = [f"p{i}" for i in range(6)]
    model = uq.Model(lambda **p: {"q": sum(p.values())}, dict.fromkeys(names, UNIT), True)
    prior = uq.population_prior(model, {"q": stats.norm(5.7, 0.05)})
    for name in names:
        assert prior.mean[name] == pytest.approx(0.95, abs=0.03 * prior.sd[name])


def test_a_population_in_a_gap_of_the_range_is_refused():
    model = uq.Model(lambda a: {"q": a + (a > 0.5)}, {"a": UNIT}, vectorized=True)
    with pytest.raises(uq.UqpopError, match=r"between 0\.5 and 1\.5"):
        uq.population_prior(model, {"q": stats.uniform(0.2, 1.6)})


def test_outputs_in_range_alone_but_not_together_are_refused():
    laws = {"x": stats.norm(0.5, 0.1), "y": stats.norm(0.55, 0.1)}
    with pytest.raises(uq.UqpopError, match=r'combination of "x", "y".*joint'):
        uq.population_prior(BAND, laws)


def test_noise_that_spills_over_an_edge_is_not_refused():
    rng, truth = np.random.default_rng(1), stats.beta(1, 12)
    table = pd.DataFrame({"q": truth.rvs(3000, rng) + rng.normal(0, 0.04, 3000)})
    assert (table["q"] < 0).mean() > 0.1
    prior = uq.population_prior(LINE, table, noise={"q": 0.04})
    assert prior.mean["a"] == pytest.approx(truth.mean(), abs=0.1 * truth.std())
    assert prior.sd["a"] == pytest.approx(truth.std(), rel=0.1)


def test_smoothing_that_spills_over_an_edge_is_not_refused():
    kde = stats.gaussian_kde(stats.beta(1, 12).rvs(200, np.random.default_rng(2)))
    spilled = kde.integrate_box_1d(-1, 0)
    assert spilled > 0.05
    assert uq.population_prior(LINE, {"q": kde}).check.unreachable == pytest.approx(
        spilled, abs=0.005
    )


def test_an_output_that_never_changes_is_refused():
    model = uq.Model(lambda a: {"q": 0 * a + 1}, {"a": UNIT}, vectorized=True)
    with pytest.raises(uq.UqpopError):
        uq.population_prior(model, {"q": stats.norm(1, 0.1)})


@pytest.mark.parametrize(("mean", "sd", "noise"), [(1.1, 0.05, 0.2), (0.95, 0.1, 0.1)])
def test_noise_does_not_hide_a_population_that_is_out_of_reach(mean, sd, noise):
    table = pd.DataFrame({"q": np.random.default_rng(3).normal(mean, np.hypot(sd, noise), 3000)})
    with pytest.raises(uq.UqpopError, match="above 1"):
        uq.population_prior(LINE, table, {"q": noise})

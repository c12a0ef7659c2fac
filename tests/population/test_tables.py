"""Small, noisy and incomplete population tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from studies.calibration.cases import TABLES, two_peaks
from uqpop.population.inversion.observed import observe
from uqpop.population.plain import described
from uqpop.population.reading.table import read_population

WIDE = stats.uniform(-30, 60)
LINE = uq.Model(lambda a: {"q": a}, {"a": WIDE}, vectorized=True)
PLANE = uq.Model(lambda a, b: {"x": a, "y": b}, dict.fromkeys("ab", stats.norm(0, 3)), True)


@pytest.mark.parametrize("rows", [5, 10, 30])
def test_a_small_exact_table_gives_students_predictive_interval(rows):
    values = np.random.default_rng(rows).normal(size=rows)
    scale = values.std(ddof=1) * np.sqrt(1 + 1 / rows)
    interval = stats.t.interval(0.9, rows - 1, values.mean(), scale)
    prior = uq.population_prior(LINE, pd.DataFrame({"q": values}))
    assert prior.interval(0.9)["a"] == pytest.approx(interval, abs=0.02 * scale)


@pytest.mark.parametrize("noise", [0, 0.5, 1])
@pytest.mark.parametrize(("rows", "tables"), [(10, 400), (30, 150), (1000, 10)])
def test_ninety_percent_intervals_hold_87_to_93_percent(rows, tables, noise):
    rng, held = np.random.default_rng(0), []
    for _ in range(tables):
        table = pd.DataFrame({"q": rng.normal(0, np.hypot(1, noise), rows)})
        observed = observe(
            described(read_population(LINE, table, {"q": noise}, None, (), ())), None, rng
        )
        held.append(np.diff(stats.norm.cdf(np.quantile(observed.draws, [0.05, 0.95]))))
    assert 0.87 < np.mean(held) < 0.93


def test_a_long_noisy_table_keeps_both_peaks_at_their_true_width():
    case = TABLES["Two peaks, noisy"]
    prior = uq.population_prior(case.model, case.observed(np.random.default_rng(0)), case.noise)
    levels = np.array([0.05, 0.25, 0.45, 0.55, 0.75, 0.95])
    found = prior.sample(50_000)["a"].quantile(levels)
    np.testing.assert_allclose(found, two_peaks(levels), atol=0.2)


def test_a_million_skewed_rows_keep_their_shape():
    law = stats.gamma(2)
    table = pd.DataFrame({"q": law.rvs(1_000_000, np.random.default_rng(1))})
    prior = uq.population_prior(LINE, table)
    assert law.cdf(prior.interval(0.98)["a"]) == pytest.approx([0.01, 0.99], abs=0.001)


def test_rounding_does_not_turn_a_population_into_spikes():
    table = pd.DataFrame({"q": np.random.default_rng(2).normal(size=20_000).round(1)})
    prior = uq.population_prior(LINE, table)
    near_a_digit = np.abs(prior.values[:, 0] - prior.values[:, 0].round(1)) < 0.01
    assert prior.weights @ near_a_digit == pytest.approx(0.2, abs=0.02)


def test_cells_left_empty_according_to_another_column_cause_no_bias():
    rng = np.random.default_rng(3)
    table = pd.DataFrame(
        rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 4000), columns=["x", "y"]
    )
    table["y"] = table["y"].where(table["x"] < 0.5)
    assert table["y"].mean() < -0.3
    prior = uq.population_prior(PLANE, table)
    assert (prior.mean["b"], prior.sd["b"]) == pytest.approx((0, 1), abs=0.06)


def test_noise_is_taken_out_of_each_column_and_its_offset_too():
    rng = np.random.default_rng(4)
    true = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 5000)
    noise = {"x": 1.0, "y": stats.laplace(0.5, 0.3)}
    table = pd.DataFrame(
        true + np.c_[rng.normal(size=5000), noise["y"].rvs(5000, rng)], columns=["x", "y"]
    )
    sample = uq.population_prior(PLANE, table, noise).sample(50_000)
    np.testing.assert_allclose(sample.mean(), 0, atol=0.05)
    np.testing.assert_allclose(sample.cov(), [[1, 0.6], [0.6, 1]], atol=0.08)


@pytest.mark.parametrize(
    ("table", "noise", "words"),
    [
        ({"q": [1, 2, 3]}, None, "3 values.*at least 5"),
        ({"q": [1, 2, "three", 4, 5, 6]}, None, 'Row 2 .*"three"'),
        ({"q": [1, 2, np.inf, 4, 5, 6]}, None, "Row 2 "),
        ({"q": [1] * 6}, None, "same"),
        ({"Q": range(6)}, None, 'Did you mean "q"'),
        ({"q": range(6)}, {"q": -1}, "positive"),
        ({"q": range(30)}, {"q": 1000}, "below the 1e.03 that its stated noise"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, noise, words):
    with pytest.raises(uq.UqpopError, match=words):
        uq.population_prior(LINE, pd.DataFrame(table), noise)


def share(prior, low, high):
    return prior.weights @ ((prior.values[:, 0] > low) & (prior.values[:, 0] < high))


@pytest.mark.parametrize(("rows", "noise"), [(3000, 0.3), (150, 0)])
def test_three_even_peaks_are_not_taken_for_one(rows, noise):
    rng = np.random.default_rng(5)
    values = rng.choice([-3, 0, 3], rows, p=[0.2, 0.6, 0.2]) + rng.normal(
        0, np.hypot(0.2, noise), rows
    )
    prior = uq.population_prior(LINE, pd.DataFrame({"q": values}), {"q": noise})
    assert share(prior, 1, 2) + share(prior, -2, -1) < 0.01


def test_noise_is_taken_out_of_peaks_however_far_apart():
    rng = np.random.default_rng(6)
    values = rng.choice([-10, 10], 5000) + rng.normal(0, np.hypot(0.3, 0.5), 5000)
    prior = uq.population_prior(LINE, pd.DataFrame({"q": values}), {"q": 0.5})
    assert prior.sample(20_000)["a"].abs().std() == pytest.approx(0.3, rel=0.1)


def test_a_sparse_column_is_wide_itself_and_widens_no_other():
    table = pd.DataFrame(np.random.default_rng(7).normal(size=(2000, 2)), columns=["x", "y"])
    table.loc[8:, "y"] = np.nan
    prior = uq.population_prior(PLANE, table)
    assert prior.sd["a"] == pytest.approx(table["x"].std(), rel=0.02)
    assert prior.sd["b"] > 1.2 * table["y"].std()


@pytest.mark.parametrize("digits", ["{:.2g}", "{:.0f}"])
def test_rounding_is_undone_where_the_last_digit_varies(digits):
    values = [float(digits.format(value)) for value in np.random.default_rng(8).normal(11, 2, 3000)]
    prior = uq.population_prior(LINE, pd.DataFrame({"q": [*values, 11.01]}))
    assert share(prior, 11.2, 11.8) == pytest.approx(
        np.diff(stats.norm.cdf([11.2, 11.8], 11, 2))[0], abs=0.02
    )


def test_one_empty_cell_changes_next_to_nothing():
    model = uq.Model(
        lambda a, b: {"x": np.exp(a), "y": np.exp(a + b)},
        dict.fromkeys("ab", stats.norm(0, 2)),
        True,
    )
    rng = np.random.default_rng(9)
    table = pd.DataFrame(model(a=rng.normal(1, 1.3, 2000), b=rng.normal(0, 0.1, 2000)))
    table.iloc[0, 0] = np.nan
    assert uq.population_prior(model, table).sd["b"] == pytest.approx(0.1, rel=0.04)


HINGE = uq.Model(
    lambda a, b: {"x": np.maximum(a, 0), "y": a + b}, dict.fromkeys("ab", stats.norm()), True
)


def test_a_few_rows_off_an_atom_keep_their_place():
    prior = uq.population_prior(HINGE, pd.DataFrame({"x": [0] * 96 + [2.0, 2.1, 1.9, 2.05]}))
    assert share(prior, 1.5, 2.5) == pytest.approx(0.04, abs=0.006)


def test_a_short_table_with_an_atom_beside_another_output_is_refused():
    a, b = np.random.default_rng(10).normal(size=(2, 40))
    with pytest.raises(uq.UqpopError, match='Use "x" alone'):
        uq.population_prior(HINGE, pd.DataFrame(HINGE(a=a, b=b)))

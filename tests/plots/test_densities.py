import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from uqpop.plots.densities import Marginal, plane

LEVELS = (np.arange(20_000) + 0.5) / 20_000


@pytest.mark.parametrize("law", [stats.norm(2e11, 3e9), stats.uniform(1e-9, 1e-9), stats.gamma(4)])
def test_a_line_follows_the_density_up_to_its_edges(law):
    x, height = (part[2:-2] for part in Marginal.of(law.ppf(LEVELS)).line())
    assert np.abs(height - law.pdf(x)).max() < 0.03 * law.pdf(x).max()


def test_two_narrow_peaks_keep_their_height():
    values = np.r_[stats.norm(-1, 0.05).ppf(LEVELS), stats.norm(1, 0.05).ppf(LEVELS)]
    assert Marginal.of(values).line()[1].max() == pytest.approx(
        stats.norm(0, 0.05).pdf(0) / 2, 0.08
    )


def test_whole_numbers_are_steps_as_high_as_their_probabilities():
    x, height = Marginal.of(np.array([1.0, 3.0]), np.array([0.25, 0.75])).line()
    assert np.interp([1, 2, 3], x, height).tolist() == [0.25, 0, 0.75]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.floats(-1e12, 1e12, width=64).map(lambda v: round(v, 6)), min_size=1))
def test_any_values_give_a_line_around_nearly_all_or_most_of_their_mass(values):
    x, height = Marginal.of(np.array(values)).line()
    assert 0.45 < np.trapezoid(height, x) < 1.001


def test_a_thin_ridge_is_drawn_as_thin_as_it_is():
    x, across = np.random.default_rng(0).normal(size=(2, 20_000))
    nodes_x, nodes_y, density, heights = plane(
        Marginal.of(x), Marginal.of(x + 1e-3 * across), (0.9,)
    )
    reach = np.abs(nodes_y - nodes_x)[density > heights[0]].max()
    assert reach == pytest.approx(1e-3 * np.sqrt(stats.chi2(2).ppf(0.9)), rel=0.1)

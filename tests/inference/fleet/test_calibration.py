import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.inference.fleet.cases import paper
from uqpop.inference.fleet.calibration import MOST_READINGS, Calibration
from uqpop.inference.fleet.running import read_fleet

# Under the paper's prior, a reading of y with noise 0.3 has this distribution.
MEAN, SD = 0.83, np.sqrt(0.4925 + 0.09)


def check(*pieces, noise=0.3):
    calibration = Calibration(paper().density, np.random.default_rng(0))
    for piece in pieces:
        calibration.add(
            read_fleet(paper().density, pd.DataFrame({"y": piece}), {"y": noise}, {})[0]
        )
    return calibration.result()


def test_the_check_is_kolmogorovs_test_against_the_predictive_distribution():
    readings = np.random.default_rng(0).normal(MEAN + 0.1, SD, 200)
    wanted, found = (
        stats.kstest(readings, stats.norm(MEAN, SD).cdf),
        check(readings)["outputs"]["y"],
    )
    assert found["distance"] == pytest.approx(wanted.statistic, abs=0.002)
    assert found["p_value"] == pytest.approx(wanted.pvalue, rel=0.1)
    assert sum(found["histogram"]) == found["readings"] == 200


def test_fleets_from_the_prior_pass_and_shifted_ones_fail():
    fleets = np.random.default_rng(0).normal(MEAN, SD, (25, 30))
    assert sum(check(fleet)["passed"] for fleet in fleets) >= 24
    assert not any(check(fleet + 1.5 * SD)["passed"] for fleet in fleets)


@pytest.mark.parametrize(
    ("shift", "factor", "word"),
    [(0.3, 1, "higher"), (-0.3, 1, "lower"), (0, 1.6, "more scattered"), (0, 0.6, "less scatter")],
)
def test_the_verdict_says_how_the_fleet_differs(shift, factor, word):
    assert word in check(np.random.default_rng(0).normal(MEAN + shift, factor * SD, 500))["verdict"]


def test_a_long_fleet_is_sampled_evenly_over_its_pieces():
    ordered = stats.norm(MEAN, SD).ppf((np.arange(30_000) + 0.5) / 30_000)
    result = check(*np.split(ordered, [100, 25_000]))
    assert result["passed"]
    assert result["outputs"]["y"]["readings"] == MOST_READINGS


def test_the_check_allows_for_other_noise():
    law, rng = stats.expon(scale=2), np.random.default_rng(0)
    readings = rng.normal(MEAN, 0.4925**0.5, 300) + law.rvs(300, rng)
    assert check(readings, noise=law)["passed"]
    assert not check(readings)["passed"]


def test_a_failed_check_is_printed_with_the_result():
    result = paper().infer_fleet(pd.DataFrame({"y": np.linspace(1.3, 2, 30)}), {"y": 0.3})
    assert 'its "y" is higher than predicted' in repr(result)
    assert (
        uq.standard_prior(paper().model)
        .infer_fleet(pd.DataFrame({"y": [1.0]}), {"y": 0.3})
        .attrs["check"]["passed"]
        is None
    )

"""A seeded slice of the calibration study."""

import pytest

from studies.calibration.cases import INDIVIDUALS, SHAPES, TABLES
from studies.calibration.experiment import experiment
from studies.calibration.fleets import FLEETS, coverage


@pytest.mark.parametrize(
    ("case", "populations", "individuals"),
    [(SHAPES["Far tail"], 1, 600), (TABLES["1,000 rows, noise 1"], 4, 200)],
    ids=["far tail", "noisy table"],
)
def test_intervals_hold_as_often_as_they_claim_where_the_textbooks_do_not(
    case, populations, individuals
):
    held = experiment(case, populations, individuals).loc["coverage"]
    assert 0.87 <= held["uqpop"] <= 0.93
    assert not 0.87 <= held["textbook"] <= 0.93


def test_intervals_hold_with_a_poor_surrogate():
    held = experiment(INDIVIDUALS["Poor surrogate"], 6, 70).loc["coverage"]
    assert held["uqpop"] >= 0.87 > held["textbook"]


@pytest.mark.parametrize("name", ["Own stress levels", "Censored, covariates"])
def test_a_fleets_intervals_hold_nine_in_ten(name):
    held = coverage(FLEETS[name], 12)["mean"]
    # Three standard errors for 12 tables. There are only 48 effects in them.
    assert held.drop("effects", errors="ignore").between(0.83, 0.97).all(), held
    assert held.get("effects", 1) > 0.77

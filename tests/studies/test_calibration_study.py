"""A seeded slice of the calibration study."""

import pytest

from studies.calibration.cases import INDIVIDUALS, SHAPES, TABLES
from studies.calibration.experiment import experiment


@pytest.mark.parametrize(
    ("case", "populations", "individuals"),
    [(SHAPES["Far tail"], 1, 600), (TABLES["1,000 rows, noise 1"], 4, 200)],
    ids=["far tail", "noisy table"],
)
def test_intervals_hold_as_often_as_they_claim_where_the_textbooks_do_not(
    case, populations, individuals
):
    coverage = experiment(case, populations, individuals).loc["coverage"]
    assert 0.87 <= coverage["uqpop"] <= 0.93
    assert not 0.87 <= coverage["textbook"] <= 0.93


def test_intervals_hold_with_a_poor_surrogate():
    coverage = experiment(INDIVIDUALS["Poor surrogate"], 6, 70).loc["coverage"]
    assert coverage["uqpop"] >= 0.87 > coverage["textbook"]

"""The arena's study. For the test on public data, set UQPOP_ARENA to the arena's folder."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from studies.arena.study import activation_energy, forecast, load, verdict


def lines(shift):
    """Forty lines, each given at two points. `shift` moves the targets of the first fold."""
    rng = np.random.default_rng(0)
    who, x = np.arange(40).repeat(4), np.tile([1.0, 2, 3, 4], 40)
    table = pd.DataFrame({"individual": who, "x": x, "fold": who % 2})
    table["role"] = np.where(x < 3, "given", "target")
    table["y"] = rng.normal(rng.normal(1, 0.2, 40)[who] * x, 0.05)
    table.loc[(table["fold"] == 0) & (table["role"] == "target"), "y"] += shift
    return SimpleNamespace(
        function=lambda rate, x: {"y": rate * x},
        ranges={"rate": (0, 2)},
        conditions=("x",),
        covariates=(),
        history=False,
        table=lambda: table,
    )


def test_targets_are_predicted_without_being_seen():
    plain, moved = (forecast(lines(shift), [0.5])[0] for shift in (0, 0.3))
    assert len(plain) == 80
    # Two readings leave an error of 0.09 at these points; the population alone leaves 0.7.
    assert (plain["y"] - plain["y_q0.5"]).std() < 0.15
    first = plain.index % 2 == 0
    np.testing.assert_allclose(moved["y_q0.5"][first], plain["y_q0.5"][first], atol=0.005)


def test_a_case_with_no_score_is_not_left_out_of_the_verdict():
    scores = pd.DataFrame({"better": [0.5, 2.0], "held": 0.9})
    assert "geometric mean 1.000" in verdict(scores)
    assert "geometric mean nan" in verdict(scores.assign(better=[0.5, np.nan]))


@pytest.mark.skipif("UQPOP_ARENA" not in os.environ, reason="UQPOP_ARENA is not set")
def test_device_b_has_its_published_activation_energy():
    mean, sd = activation_energy(load(Path(os.environ["UQPOP_ARENA"]))[1]["device"])
    assert mean == pytest.approx(0.66, abs=0.02)
    assert sd == pytest.approx(0.04, abs=0.01)

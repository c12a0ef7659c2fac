import numpy as np
import pytest

import uqpop as uq


def trained(folder):
    folder.made()
    return uq.load(folder.path / "results/study/surrogate.npz")


def test_a_focus_on_the_posterior_draws_runs_there_and_follows_the_readings(folder):
    folder.trained('runs = 32\nfocus = "posterior"').edit("y = 0.31622776601683794", "y = 0.01")
    a, b = trained(folder).history.points[16:].T
    assert np.mean(np.abs(2 * a - b - 0.39) < 0.05) >= 0.75
    assert "train" not in folder.made()
    assert "train" in folder.edit("y = 0.39", "y = 0.5").made()


def test_a_focus_may_be_the_prior_a_saved_one_or_distributions(folder):
    assert trained(folder.trained('runs = 24\nfocus = "prior"')).focus_error
    (folder.path / "results/study/prior.npz").rename(folder.path / "earlier.npz")
    assert trained(folder.edit('"prior"', '"earlier.npz"')).focus_error
    folder.edit('focus = "earlier.npz"', "focus.a = { mean = 0.9, sd = 0.001 }")
    assert np.mean(np.abs(trained(folder).history.points[:, 0] - 0.9) < 0.01) > 0.5


def test_a_limit_draws_runs_to_where_it_is_reached(folder):
    a, b = trained(folder.trained("runs = 32\nlimit = { y = 3.5 }")).history.points[16:].T
    assert np.mean(np.abs(2 * a - b - 3.5) < 0.05) >= 0.75


def test_a_focus_on_a_prior_that_the_study_lacks_is_refused_before_any_run(folder):
    folder.trained('focus = "prior"').edit(
        "[population]\nobserved.p = { mean = 0.1, sd = 0.5 }", ""
    )
    with pytest.raises(uq.UqpopError, match=r"needs a \[population\]"):
        folder.made()


def test_a_table_of_runs_may_hold_categories_and_gradients(folder):
    rows = [(a / 7, m, k * a / 7, k) for a in range(8) for m, k in (("steel", 2), ("iron", 5))]
    lines = ["a,metal,y,dy/da", *(",".join(map(str, row)) for row in rows)]
    folder.write("runs.csv", "\n".join(lines)).write(
        "study.toml",
        """report = false
        [model.runs]
        table = "runs.csv"
        outputs = ["y", "dy/da"]
        [train]
        gradients = true
        [initial]
        a = { low = 0, high = 1 }
        metal = { categories = ["steel", "iron"] }
        """,
    )
    assert trained(folder)(a=0.3, metal="iron") == pytest.approx({"y": 1.5})

import pytest

from uqpop import UqpopError
from uqpop.plots import plot
from uqpop.population.effects_table import Effects

COLUMNS = ["parameter", "covariate", "level", "effect", "sd", "low", "high"]
ROWS = [
    ("E", "lot", "$A$", 2e9, 0.6e9, 1e9, 3e9),
    ("E", "age", "", -1e9, 1.2e9, -3e9, 1e9),
    ("nu", "lot", "$A$", 0.01, 0.02, -0.02, 0.04),
    ("nu", "age", "", 0.0, 0.01, -0.02, 0.02),
]


def test_each_parameter_has_a_panel_and_only_clear_effects_are_filled():
    first, second = plot(Effects(ROWS, columns=COLUMNS), units={"E": "Pa"}).axes
    assert first.get_xlabel() == "Change in E (GPa)"
    assert [text.get_text() for text in first.get_yticklabels()] == [
        r"lot = \$A\$",
        "age, per unit",
    ]
    assert [line[:, 0].tolist() for line in first.collections[0].get_segments()] == [
        [1, 3],
        [-3, 1],
    ]
    marks = {line.get_label(): line.get_xydata().tolist() for line in first.lines[1:]}
    assert marks == {"Clear of zero": [[2, 0]], "May be zero": [[-1, 1]]}
    assert [line.get_label() for line in second.lines[1:]] == ["May be zero"]


def test_of_many_effects_the_clearest_are_drawn_and_the_title_says_so():
    rows = [("a", "lot", str(i), i, 10.0, i - 16.0, i + 16.0) for i in range(100)]
    figure = Effects(rows, columns=COLUMNS).plot()
    assert figure.axes[0].get_yticklabels()[0].get_text() == "lot = 60"
    assert "clearest 40 of 100" in figure.get_suptitle()


def test_a_prior_without_covariates_has_no_effects_to_draw():
    with pytest.raises(UqpopError, match="covariates="):
        Effects([], columns=COLUMNS).plot()

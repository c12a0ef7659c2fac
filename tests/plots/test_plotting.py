import subprocess
import sys
from io import StringIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from scipy import stats

import uqpop as uq
from uqpop.plots import plot

TIMES = np.linspace(0, 2, 5)


def texts(figure):
    """Every piece of text as it is drawn. Mathematics would come out letter by letter."""
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawn := StringIO(), format="svg")
    return {node.text for node in ElementTree.fromstring(drawn.getvalue()).iterfind(".//{*}text")}


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_data()


def sd_of(x, height):
    mean = np.trapezoid(x * height, x)
    return np.sqrt(np.trapezoid((x - mean) ** 2 * height, x))


def fleet(count):
    mean = stats.norm(2e11, 5e9).ppf((np.arange(count)[::-1] + 0.5) / count)
    table = pd.DataFrame(
        {"E_mean": mean, "E_low": mean - 1e9, "E_high": mean + 2e9, "status": "ok"}
    )
    table.loc[0, "status"] = "atypical"
    table.loc[1] = [np.nan, np.nan, np.nan, "Nothing was measured."]
    table.attrs["units"] = {"E": "Pa"}
    return table


@pytest.fixture(scope="module")
def straight():
    def model(a):
        return {"u": np.outer(a, TIMES), "t1": a, "t2": 2 * a, "t4": 4 * a, "lone": -a}

    return uq.standard_prior(uq.Model(model, {"a": stats.norm()}, vectorized=True), samples=8192)


def test_a_corner_shows_the_papers_three_distributions(posterior):
    first, pair, _ = posterior.plot().axes
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("E (GPa)", "nu")
    for label, sd in ("Population prior", 2.946), ("Ordinary Bayes", 8.58), ("Posterior", 2.871):
        assert sd_of(*line(first, label)) == pytest.approx(sd, rel=0.03)


def test_a_prior_shows_outputs_that_follow_the_population(posterior):
    (axes,) = posterior.prior.plot().axes
    x, height = line(axes, "Updated (prior)")
    assert axes.get_xlabel() == "axial (µm)"
    assert np.abs(height - stats.norm(280, 4.2).pdf(x)).max() < 0.05 * height.max()
    assert sd_of(*line(axes, "Predicted (initial)")) == pytest.approx(12.5, rel=0.03)
    assert "Initial distribution" in texts(posterior.prior.plot(parameters="E"))


def test_a_surrogate_shows_its_held_out_runs_and_sobol_indices():
    initial = {"a": stats.norm(), "b": stats.norm()}
    model = uq.Model(lambda a, b: {"y": a + 2 * b}, initial, vectorized=True)
    parity, sobol = uq.train(model, runs=16).plot().axes
    actual, predicted = parity.lines[1].get_data()
    assert len(actual) == 16
    assert predicted == pytest.approx(actual)
    assert [label.get_text() for label in sobol.get_yticklabels()] == ["b", "a"]
    assert [bar.get_width() for bar in sobol.patches] == pytest.approx([0.8, 0.2] * 2)


@pytest.mark.parametrize(("count", "panels"), [(1, 1), (3, 6), (20, 25)])
def test_every_parameter_is_shown_however_many_there_are(count, panels):
    initial = {f"p{i}": stats.norm() for i in range(count)}
    model = uq.Model(lambda **p: {"y": sum(p.values())}, initial, vectorized=True)
    figure = uq.standard_prior(model, samples=4096).infer({"y": 1}, {"y": 2}).plot()
    assert len(figure.axes) == panels
    assert {axes.get_xlabel() for axes in figure.axes} >= set(initial)


def test_a_band_is_the_closed_form_interval_with_the_individuals_data(straight):
    future = straight.infer({"u[2]": [0.9, 1.1]}, {"u": 1.0}).predict()
    curve, family, lone = future.plot(x=TIMES, xlabel="time (s)").axes
    ends = stats.norm(2 / 3, 3**-0.5).interval(0.9)
    outline = curve.collections[0].get_paths()[0].vertices
    assert np.unique(outline[outline[:, 0] == 2, 1]) == pytest.approx(2 * np.array(ends), abs=0.02)
    assert np.array(line(curve, "Data")).tolist() == [[1, 1], [0.9, 1.1]]
    assert line(family, "Median")[0].tolist() == [1, 2, 4]
    assert (curve.get_xlabel(), lone.get_xlabel()) == ("time (s)", "lone")


def test_readings_under_other_conditions_are_not_drawn():
    model = uq.Model(
        lambda a, t: {"y": a * t}, {"a": stats.norm()}, True, {"t": stats.uniform(0, 3)}
    )
    posterior = uq.standard_prior(model).infer({"y": [1, 2]}, {"y": 1}, conditions={"t": [1, 2]})
    (axes,) = posterior.predict(conditions={"t": 2}).plot().axes
    assert line(axes, "Data")[0].tolist() == [2]


def test_a_life_is_drawn_as_the_chance_of_having_reached_the_limit(straight):
    figure = straight.remaining_life("u", 1.0, TIMES, direction="rising").plot()
    times, chances = figure.axes[0].lines[0].get_data()
    assert chances == pytest.approx(stats.norm.sf(1 / times), abs=0.005)
    assert times[-1] == 2


def test_a_small_fleet_is_ranked_by_name_with_the_atypical_marked():
    figure = plot(fleet(20))
    (axes,) = figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        *map(str, range(19, 1, -1)),
        "0",
    ]
    assert line(axes, "Atypical (1)")[1].tolist() == [19]
    assert {"E (GPa)", "19 individuals, ranked; 1 more without an answer"} <= texts(figure)


def test_a_million_rows_are_drawn_with_a_few_hundred_points():
    (axes,) = plot(fleet(10**6)).axes
    means, ranks = map(np.array, line(axes, "Mean"))
    assert len(means) < 400
    assert means[2:-2] == pytest.approx(stats.norm(200, 5).ppf(ranks[2:-2] / 1e6), abs=0.1)
    assert line(axes, "Atypical (1)")[1].tolist() == [999_999]


def test_a_fleet_that_contradicts_its_prior_shows_it(straight):
    readings = pd.DataFrame({"t1": stats.norm(1, 1).ppf(np.linspace(0.01, 0.99, 60))})
    figure = straight.infer_fleet(readings, {"t1": 0.3}).plot()
    assert figure.axes[-1].get_xlabel() == "Predictive quantile of t1"


def test_names_are_drawn_as_typed():
    names, output = ["$x_1", "_a", r"$\frac$"], "<y> $&$"
    initial = dict.fromkeys(names, stats.norm())
    model = uq.Model(lambda **p: {output: sum(p.values())}, initial, True, units={"$x_1": "$"})
    surrogate = uq.train(model, runs=16)
    prior = uq.population_prior(surrogate, {output: stats.norm()}, samples=4096)
    posterior = prior.infer({output: 0.5}, {output: 1})
    table = prior.infer_fleet(pd.DataFrame({output: [0.5]}, ["$1 or $2"]), {output: 1})
    assert texts(surrogate.plot()) >= set(names)
    assert texts(posterior.plot()) >= {"$x_1 ($)", *names[1:]}
    assert output in texts(prior.plot()) & texts(posterior.predict().plot())
    assert texts(table.plot()) >= {"$1 or $2", "$x_1 ($)"}


def test_a_parameter_over_many_decades_is_shown_by_its_logarithm():
    model = uq.Model(
        lambda d: {"y": d}, {"d": stats.loguniform(1e-8, 1e-2)}, True, units={"d": "m"}
    )
    (axes,) = uq.standard_prior(model).plot().axes
    assert axes.get_xlabel() == "log₁₀ d (m)"
    assert axes.get_xlim() == pytest.approx((-8, -2), abs=0.01)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda prior: plot({}), "no picture of a dict"),
        (lambda prior: plot(pd.DataFrame({"a": [1]})), "not a fleet's result"),
        (lambda prior: plot(fleet(2)[1:]), "No individual has an answer"),
        (lambda prior: prior.plot(level=0.5), 'Unknown option "level".*"parameters"'),
        (lambda prior: prior.plot(parameters=["A"]), 'Did you mean "a"'),
        (lambda prior: prior.plot(outputs="u"), "predict"),
        (lambda prior: prior.predict().plot(x=[1, 2]), "needs 5 finite numbers"),
        (lambda prior: prior.predict().plot(data={"u": [1, 2]}), "5 values, not 2"),
        (lambda prior: prior.predict().plot(level=90), "between 0 and 1"),
    ],
)
def test_a_mistake_is_named(straight, draw, cause):
    with pytest.raises(uq.UqpopError, match=cause):
        draw(straight)


def test_a_figure_shows_itself_in_a_notebook_without_pyplot():
    program = """
import sys, uqpop as uq
assert uq.dogbone.surrogate().plot(kind="sobol")._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)

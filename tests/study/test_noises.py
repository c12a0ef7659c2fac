import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.study import run_stage

STUDY = """
report = false
model = {file = "model.py", vectorized = true, cheap = true}
initial.a = {low = 1, high = 5}
individuals = {table = "parts.csv", identifier = "id", repeats = true}
noise.y = %s
"""
GRID, LEVELS = np.linspace(1, 5, 2001), np.linspace(0.2, 1, 201)[:, None]
PARTS = {"once": [2.5], "twice": [2.0, 3.0]}


def with_noise(folder, terms):
    rows = "".join(f"{name},{value}\n" for name, values in PARTS.items() for value in values)
    folder.write("model.py", "def model(a):\n    return {'y': a}\n")
    return folder.write("parts.csv", "id,y\n" + rows).write("study.toml", STUDY % terms)


@pytest.mark.parametrize(
    ("terms", "density"),
    [
        ('{kind = "relative", share = 0.2}', stats.norm(GRID, 0.2 * GRID).pdf),
        ('{kind = "lognormal", sd = 0.3}', stats.lognorm(0.3, scale=GRID).pdf),
        ('{distribution = "t", df = 3, scale = 0.2}', stats.t(3, GRID, 0.2).pdf),
        ('{kind = "unknown", low = 0.2, high = 1}', stats.norm(GRID, LEVELS).pdf),
        (
            '{kind = "biased", noise = 0.3, bias = {low = 0.2, high = 1}}',
            stats.norm(GRID + LEVELS, 0.3).pdf,
        ),
        (
            '{kind = "censored", noise = 0.5, high = 3}',
            lambda y: stats.norm(GRID, 0.5).sf(y) if y >= 3 else stats.norm(GRID, 0.5).pdf(y),
        ),
    ],
)
def test_a_noise_model_gives_the_posterior_of_quadrature(folder, terms, density):
    table = with_noise(folder, terms).results()
    for name, values in PARTS.items():
        weights = np.atleast_2d(np.prod([density(y) for y in values], axis=0)).sum(axis=0)
        mean = np.average(GRID, weights=weights)
        sd = np.sqrt(np.average((GRID - mean) ** 2, weights=weights))
        assert table.loc[name, ["a_mean", "a_sd"]].tolist() == pytest.approx(
            [mean, sd], abs=0.02 * sd
        )


def test_an_unknown_level_is_one_for_a_whole_curve_and_is_reported_and_predicted(folder):
    unknown = '{kind = "unknown", low = 0.2, high = 1}'
    with_noise(folder, f"{unknown}\npredict = {{outputs = 'y', noise.y = {unknown}}}")
    folder.edit("a}", "a[:, None] * [1, 1]}", "model.py")
    table = folder.write("parts.csv", "id,y[0],y[1]\nA,2,3\n").results()
    weights = (stats.norm(GRID, LEVELS).pdf(2) * stats.norm(GRID, LEVELS).pdf(3)).sum(axis=1)
    assert table.noise_y_mean["A"] == pytest.approx(
        np.average(LEVELS[:, 0], None, weights), abs=0.01
    )
    square = np.average(LEVELS[:, 0] ** 2, None, weights)
    assert table["y[0]_sd"]["A"] ** 2 == pytest.approx(table.a_sd["A"] ** 2 + square, rel=0.05)
    assert run_stage(folder.study, "report").summary == {"doubts": []}


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ('{kind = "relativ", share = 0.1}', 'Did you mean "relative"'),
        ('{kind = "relative"}', 'needs "share"'),
        ('{kind = "relative", share = -1}', "share"),
        ('{kind = "relative", share = "5%"}', "share"),
        ('{kind = "lognormal", sigma = 1}', 'Unknown key "sigma"'),
        ('{colum = "sd"}', 'Did you mean "column"'),
    ],
)
def test_a_mistaken_noise_model_is_refused_by_its_key(folder, terms, cause):
    with pytest.raises(UqpopError, match=rf"study.toml, noise.y: .*{cause}"):
        with_noise(folder, terms).made()

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from studies.calibration.cases import SHAPES
from uqpop.dogbone import DATA, NOISE, POPULATION


def reloaded(thing, folder, **options):
    thing.save(folder / "saved.npz")
    return uq.load(folder / "saved.npz", **options)


def test_a_prior_on_a_surrogate_answers_the_same_by_every_route(tmp_path):
    prior = uq.population_prior(uq.dogbone.surrogate(), POPULATION)
    loaded = reloaded(prior, tmp_path)
    assert str(loaded.check) == str(prior.check)
    for method in "auto", "smc":
        assert loaded.infer(DATA, NOISE, method).mean == prior.infer(DATA, NOISE, method).mean


@pytest.mark.parametrize(
    ("name", "estimator"), [("Atom", "auto"), ("Arc", "auto"), ("Curved band", "kde")]
)
def test_every_kind_of_ratio_survives(name, estimator, tmp_path):
    case = SHAPES[name]
    observed = case.observed(np.random.default_rng(0))[:2000]
    prior = uq.population_prior(case.model, observed, estimator=estimator, samples=16384)
    loaded = reloaded(prior, tmp_path, model=case.model)
    arguments = {"m": 0.8}, case.measured, "smc"
    assert loaded.infer(*arguments).mean == prior.infer(*arguments).mean


MODEL = uq.Model(lambda a: {"x": a, "y": a * a}, {"a": stats.norm(1, 1)}, vectorized=True)


def test_a_prior_on_a_function_reweights_without_it_and_asks_for_it_otherwise(tmp_path):
    prior = uq.population_prior(MODEL, pd.DataFrame({"x": np.linspace(0.5, 2, 12)}))
    loaded = reloaded(prior, tmp_path)
    assert str(loaded.infer({"y": 2}, {"y": 0.5})) == str(prior.infer({"y": 2}, {"y": 0.5}))
    with pytest.raises(uq.UqpopError, match="model=model"):
        loaded.infer({"y": 2}, {"y": 1e-4})


def test_another_function_is_refused(tmp_path):
    other = uq.Model(lambda a: {"x": a, "y": 1.001 * a * a}, {"a": stats.norm(1, 1)}, True)
    with pytest.raises(uq.UqpopError, match="differ"):
        reloaded(uq.standard_prior(MODEL), tmp_path, model=other)


def test_a_posterior_goes_on_learning_after_it_is_loaded(tmp_path):
    noise = {"x": uq.Unknown(stats.loguniform(0.1, 2)), "y": stats.laplace(0, 1)}
    posterior = uq.standard_prior(MODEL).infer({"x": [1.0, 1.6], "y": 2}, noise)
    loaded = reloaded(posterior, tmp_path, model=MODEL)
    assert str(loaded) == str(posterior)
    assert loaded.infer({"x": 1.2}, noise).mean == posterior.infer({"x": 1.2}, noise).mean


def test_a_file_that_names_an_unlisted_class_is_damaged(tmp_path):
    path = tmp_path / "prior.npz"
    uq.standard_prior(MODEL, samples=4096).save(path)
    entries = dict(np.load(path))
    header = json.loads(entries["header"].tobytes())
    header["record"]["parts"]["error"]["is"] = "Path"
    np.savez(path, **entries | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(uq.UqpopError, match="damaged"):
        uq.load(path)


def test_a_posterior_saved_in_format_1_opens_and_goes_on_learning():
    # a is N(1, 1) in the population, b is N(0, 1), and y = a + b was read as 2 with noise 1.
    posterior = uq.load(Path(__file__).with_name("format-1") / "sum.npz")
    assert posterior.mean["a"] == pytest.approx(1 + 1 / 3, abs=0.02)
    assert posterior.sd["a"] == pytest.approx(np.sqrt(2 / 3), rel=0.02)
    later = posterior.infer({"y": 2.0}, {"y": 1.0})
    assert later.mean["a"] == pytest.approx(1 + 1 / 2.5, abs=0.02)

"""No result depends on the units of a parameter or an output."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq


def figures(form, parameter, output, noise):
    def function(a, b):
        a = a / parameter
        return {"x": output * np.exp(a), "y": a + b * b, "m": (a - b) / output}

    initial = {"a": stats.uniform(-parameter, 2 * parameter), "b": stats.uniform(0.2, 1)}
    model, rng = uq.Model(function, initial, vectorized=True), np.random.default_rng(0)
    table = pd.DataFrame(model(a=parameter * rng.normal(0, 0.25, 40), b=rng.normal(0.7, 0.12, 40)))
    population = {
        "law": ({"x": stats.norm(1.2 * output, 0.2 * output)}, None),
        "table": (table[["x"]], {"x": 0.1 * output}),
        "two": (table[["x", "y"]], None),
    }[form]
    prior = uq.population_prior(model, *population, samples=16384)
    posterior = prior.infer({"m": -0.6 / output}, {"m": noise / output})
    return [
        posterior.mean["a"] / parameter,
        posterior.sd["b"],
        posterior.predict().sd["x"] / output,
        posterior.log_evidence - np.log(output),
        posterior.information_gain,
        posterior.p_value,
    ]


@pytest.mark.parametrize("form", ["law", "table", "two"])
def test_rescaling_by_a_trillion_changes_nothing(form):
    plain = figures(form, 1, 1, 0.1)
    for parameter, output in (1e12, 1e-12), (1e-12, 1e12):
        assert figures(form, parameter, output, 0.1) == pytest.approx(plain, rel=1e-5)


def test_rescaling_changes_a_sharp_posterior_by_monte_carlo_error_alone():
    # A last bit can flip one accepted move, after which the chains go their own way.
    assert figures("law", 1e12, 1e-12, 0.001) == pytest.approx(
        figures("law", 1, 1, 0.001), rel=0.01
    )

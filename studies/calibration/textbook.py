"""The published recipe: a kernel density estimate on 40,000 random samples, and weights."""

import numpy as np
import pandas as pd

import uqpop as uq
from uqpop.population.inversion.kde import binned_kde
from uqpop.sampling.weights import normalise

SAMPLES = 40_000


class Textbook:
    """A population prior with no check and no correction. It takes `model` to be exact."""

    def __init__(self, model: uq.Model, population: dict | pd.DataFrame, rng: np.random.Generator):
        self.values = model.initial.from_scores(rng.standard_normal((SAMPLES, len(model.initial))))
        self.orders = np.argsort(self.values.T)
        self.outputs = pd.DataFrame(model.layout.split(model.evaluate(self.values)))
        predicted = self.outputs[list(population)].to_numpy()
        if isinstance(population, dict):
            observed = sum(law.logpdf(self.outputs[name]) for name, law in population.items())
        else:
            observed = binned_kde(population.to_numpy()).log_density(predicted)
        self.log_ratio = observed - binned_kde(predicted).log_density(predicted)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The prior's means and standard deviations."""
        weights = normalise(self.log_ratio)[0]
        mean = weights @ self.values
        return mean, np.sqrt(weights @ (self.values - mean) ** 2)

    def intervals(self, data: dict, noise: dict) -> np.ndarray:
        """The posterior's 90% intervals, shape (parameters, 2)."""
        misfit = sum(((self.outputs[n].to_numpy() - data[n]) / noise[n]) ** 2 for n in data)
        weights = normalise(self.log_ratio - misfit / 2)[0]
        ends = [order[weights[order].cumsum().searchsorted([0.05, 0.95])] for order in self.orders]
        return np.take_along_axis(self.values.T, np.array(ends), axis=1)

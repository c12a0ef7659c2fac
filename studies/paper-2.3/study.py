"""Section 2.3 of White and others (2024): what a population can and cannot tell."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq
from uqpop import linear_gaussian as lg

HERE = Path(__file__).parent
true, initial = lg.Gaussian([0.2, 0.3], 0.06), lg.Gaussian([0.4, 0.0], 0.15)
observed = lg.predicted(true, [0, 1])
updated = lg.updated(initial, [0, 1], observed)

law = stats.multivariate_normal(initial.mean, initial.covariance)
model = uq.Model(lambda l1, l2: {"q": l2}, {("l1", "l2"): law}, vectorized=True)
population = stats.norm(observed.mean[0], observed.sd[0])
prior = uq.population_prior(model, {"q": population})

print("closed form:", updated.mean.round(4), updated.covariance.round(4).tolist())
covariance = np.cov(prior.values.T, aweights=prior.weights)
print("sampled:    ", (prior.weights @ prior.values).round(4), covariance.round(4).tolist())

figure = Figure(figsize=(11, 3.1), layout="constrained")
*planes, line = figure.subplots(1, 4)
grid = np.meshgrid(np.linspace(-0.8, 1.6, 120), np.linspace(-1.2, 1.2, 120))
densities = {"True": true, "Initial": initial, "Updated": updated}
for axis, (title, density) in zip(planes, densities.items(), strict=True):
    height = stats.multivariate_normal(density.mean, density.covariance).pdf(np.dstack(grid))
    axis.contourf(*grid, height, np.linspace(0, 2.7, 10), cmap="Blues")
    axis.set(title=title, xlabel="$λ_1$", ylabel="$λ_2$")

q = np.linspace(-1.2, 1.2, 200)
edges, pushed = np.linspace(-1.2, 1.2, 49), prior.values[:, 1]
line.hist(pushed, edges, density=True, weights=prior.weights, color="#9ecae1", label="updated")
line.plot(q, population.pdf(q), color="black", label="observed")
line.plot(q, stats.norm(0, initial.sd[1]).pdf(q), "--", color="#d55e00", label="initial")
line.set(title="Push-forwards", xlabel="$f_p(λ)$", ylabel="density")
line.legend(frameon=False, fontsize=9, loc="upper left", handlelength=1.2)
figure.savefig(HERE / "densities.png", dpi=80)

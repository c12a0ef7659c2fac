"""Section 4.1 of White and others (2024): the population and the individual share one output."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq
from uqpop import linear_gaussian as lg

HERE = Path(__file__).parent
B, NOISE, Y = [2, -1], 0.1, 0.39
initial = lg.Gaussian([0.4, 0.0], 0.15)
updated = lg.updated(initial, B, lg.Gaussian(0.1, 0.3))

ranges = {"l1": stats.norm(0.4, 0.15**0.5), "l2": stats.norm(0.0, 0.15**0.5)}
model = uq.Model(lambda l1, l2: {"q": 2 * l1 - l2}, ranges, vectorized=True)
population = stats.norm(0.1, 0.3**0.5)
sampled = uq.population_prior(model, {"q": population}).infer({"q": Y}, {"q": NOISE**0.5})

print("updated:", updated.mean.round(3), updated.covariance.round(3).tolist())
for name, prior, result in (
    ("standard", initial, sampled.standard),
    ("population", updated, sampled),
):
    exact = lg.posterior(prior, B, Y, noise_covariance=NOISE)
    spread = np.cov(result.values.T, aweights=result.weights)
    estimate = lg.Gaussian(result.weights @ result.values, spread)
    for route, found in ("closed form", exact), ("sampled", estimate):
        size = f"det {np.linalg.det(found.precision):.1f}, trace {np.trace(found.precision):.1f}"
        print(f"{name}, {route}: mean {found.mean.round(4)}, precision {size}")

rng = np.random.default_rng(0)
truths = population.rvs((100_000, 1), rng)
data = truths + rng.normal(0, NOISE**0.5, truths.shape)
for name, values in ("without noise", truths), ("with noise", data):
    gains = lg.information_gain(initial, updated, B, values, noise_covariance=NOISE)
    print(f"data {name}: {np.mean(gains < 0):.1%} lose information")

figure = Figure(figsize=(9, 3.2), layout="constrained")
left, right = figure.subplots(1, 2)
left.hist(100 * gains, 60, color="#0072b2")
left.axvline(0, color="black", linewidth=0.8)
left.set(xlabel="relative gain in information (%)", ylabel="individuals")
q, lost = np.linspace(-2.5, 3.5, 300), data[gains < 0, 0]
right.plot(q, stats.norm(0.8, 0.75**0.5).pdf(q), "--", color="#d55e00", label="standard prior")
right.plot(q, population.pdf(q), color="#0072b2", label="population prior")
right.plot(lost, np.zeros(len(lost)), "|", color="black", label="data that lose")
right.set(xlabel="$f_i(λ)$", ylabel="density")
right.legend(frameon=False, fontsize=9)
figure.savefig(HERE / "gain.png", dpi=80)

"""Section 4.2 of White and others (2024): the population informs another direction."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq
from uqpop import linear_gaussian as lg
from uqpop.report import three_panels

HERE = Path(__file__).parent
A, B, NOISE, Y = [1, 3], [2, -1], 0.1, 0.39
initial = lg.Gaussian([0.4, 0.0], 0.1)
updated = lg.updated(initial, A, lg.Gaussian(0.1, 0.25))


def outputs(λ1, λ2):
    return {"population": λ1 + 3 * λ2, "individual": 2 * λ1 - λ2}


ranges = {"λ1": stats.norm(0.4, 0.1**0.5), "λ2": stats.norm(0.0, 0.1**0.5)}
prior = uq.population_prior(uq.Model(outputs, ranges, True), {"population": stats.norm(0.1, 0.5)})
sampled = prior.infer({"individual": Y}, {"individual": NOISE**0.5})

routes = {
    "updated": (updated, prior),
    "standard": (lg.posterior(initial, B, Y, noise_covariance=NOISE), sampled.standard),
    "population": (lg.posterior(updated, B, Y, noise_covariance=NOISE), sampled),
}
for name, (exact, result) in routes.items():
    moments = result.weights @ result.values, np.cov(result.values.T, aweights=result.weights)
    for route, found in {"closed form": exact, "sampled": lg.Gaussian(*moments)}.items():
        print(
            f"{name}, {route}: mean {found.mean.round(4)}, covariance "
            f"{found.covariance[np.triu_indices(2)].round(4)}, precision det "
            f"{np.linalg.det(found.precision):.1f}, trace {np.trace(found.precision):.1f}"
        )
gain = lg.information_gain(initial, updated, B, Y, noise_covariance=NOISE)
print(f"gain at y = {Y}: closed form {gain:.1%}, sampled {sampled.information_gain:.1%}")

truth = lg.predicted(updated, B)
data = np.random.default_rng(0).normal(truth.mean, np.sqrt(truth.sd**2 + NOISE), (100_000, 1))
gains = lg.information_gain(initial, updated, B, data, noise_covariance=NOISE)
print(f"gain over 100,000 individuals: mean {gains.mean():.1%}, least {gains.min():.1%}")

three_panels(sampled).savefig(HERE / "posteriors.png", dpi=80)
figure = Figure(figsize=(5, 3.2), layout="constrained")
axis = figure.subplots()
axis.hist(100 * gains, 60, color="#0072b2")
axis.set(xlabel="relative gain in information (%)", ylabel="individuals", xlim=(0, None))
figure.savefig(HERE / "gain.png", dpi=80)

"""Choosing a polynomial's order by its evidence, which is fit less complexity."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq

HERE = Path(__file__).parent
NOISE, ORDERS = 0.1, range(10)
X, GRID = np.linspace(-1, 1, 15), np.linspace(-1, 1, 101)


def truth(x):
    return 2 * x**3 + x**2 - x - 0.5


def polynomial(order):
    """The prior of a Legendre series whose coefficients are standard normal."""

    def series(**coefficients):
        stacked = np.array(list(coefficients.values()))
        legval = np.polynomial.legendre.legval
        return {"y": legval(X, stacked), "curve": legval(GRID, stacked)}

    initial = {f"c{k}": stats.norm() for k in range(order + 1)}
    return uq.standard_prior(uq.Model(series, initial, vectorized=True), samples=4096)


data = {"y": truth(X) + NOISE * np.random.default_rng(0).standard_normal(len(X))}
priors = {order: polynomial(order) for order in ORDERS}


def fits(noise, method):
    # Low orders cannot produce these data. Their evidence is wanted all the same.
    return {k: prior.infer(data, {"y": noise}, method, check=False) for k, prior in priors.items()}


posteriors = fits(NOISE, "linear")
table = uq.bayes_factors(posteriors)
sampled = uq.bayes_factors(fits(NOISE, "auto"))
unknown = uq.bayes_factors(fits(uq.noise.Conjugate(NOISE), "linear"))
curves = {order: each.predict(outputs="curve") for order, each in posteriors.items()}
table = table[["fit", "complexity", "log_evidence"]].assign(
    sampled=sampled["log_evidence"],
    probability=table["probability"],
    with_unknown_noise=unknown["probability"],
    rmse=[np.sqrt(np.mean((curve.mean["curve"] - truth(GRID)) ** 2)) for curve in curves.values()],
)
print(table.round(3).to_string())

figure = Figure(figsize=(11, 3), layout="constrained")
*panels, scores = figure.subplots(1, 4)
for axis, order in zip(panels, (2, 3, 9), strict=True):
    axis.fill_between(GRID, *curves[order].interval(0.9)["curve"], color="#9ecae1", label="90%")
    axis.plot(GRID, truth(GRID), color="black", linewidth=1, label="truth")
    axis.plot(X, data["y"], ".", color="#d55e00", label="readings")
    axis.set(title=f"Order {order}", xlabel="x", ylim=(-1.2, 1.8))
panels[0].legend(frameon=False)
shown = table.loc[3:]
scores.plot(shown["fit"], "o-", color="#0072b2", label="fit")
scores.plot(-shown["complexity"], "s-", color="#d55e00", label="−complexity")
scores.plot(shown["log_evidence"], "D-", color="black", label="log evidence")
scores.set(title="From order 3", xlabel="order", ylabel="nats", ylim=(-42, 18))
scores.legend(frameon=False, fontsize=9, loc="lower left")
figure.savefig(HERE / "evidence.png", dpi=80)

"""The error in a posterior, on functions that are not smooth, with and without a focus.

    python -m benchmarks.refinement

Each posterior straddles its function's feature. `train(runs=n, focus=...)` should match a Sobol
design of 2n runs there, and halve the least error of OpenTURNS' sparse expansions and kriging on a
Sobol design of n. Errors are medians over the designs, relative to the spread in the posterior.
"""

from importlib.util import find_spec

import numpy as np
import pandas as pd

import uqpop as uq
from benchmarks import surrogate_accuracy
from benchmarks.local_error import CASES, Case

DESIGNS = 3
# The case, a point on its feature, the noise of its output's reading, and the runs.
PROBLEMS = [
    ("Kink, 2", [0.55, 0.5], 0.05, 48),
    ("Front, 2", [0.55, 0.5], 0.2, 48),
    ("Singular edge, 2", [0.02, 0.4], 0.05, 48),
    ("Kink, 5", [0.55, 0.5, 0.5, 0.5, 0.5], 0.05, 96),
]


def posterior(case: Case, truth: list[float], noise: float) -> uq.Posterior:
    """From a reading of the function, and rough ones of the inputs themselves."""
    model = case.model
    gauged = uq.Model(
        lambda **x: model.function(**x) | {f"g{name}": value for name, value in x.items()},
        model.initial,
        True,
    )
    data = gauged(**dict(zip(model.inputs.names, truth, strict=True)))
    return uq.standard_prior(gauged).infer(data, dict.fromkeys(data, 0.08) | {"y": noise})


def openturns_errors(case: Case, points: np.ndarray, there: np.ndarray) -> list[float]:
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    values, truth = case.function(points.T), case.function(there.T)
    order = 14 if case.inputs < 3 else 5
    plain = surrogate_accuracy.Case(np.sum, [0.0] * case.inputs, [1.0] * case.inputs, 0, order)
    table = pd.DataFrame(np.column_stack([points, values]))
    fits = [surrogate_accuracy.fit_openturns(plain, table, name)[0] for name in ("LARS", "OMP")]
    for smoothness in 1.5, 2.5:
        kernel = ot.MaternModel([0.5] * case.inputs, [1.0], smoothness)
        trend = ot.ConstantBasisFactory(case.inputs).build()
        fitter = ot.GaussianProcessFitter(points, values[:, None], kernel, trend)
        fitter.run()
        kriging = ot.GaussianProcessRegression(fitter.getResult())
        kriging.run()
        fits.append(kriging.getResult().getMetaModel())
    return [np.sqrt(np.mean((np.ravel(fit(there)) - truth) ** 2)) / truth.std() for fit in fits]


def main() -> None:
    for name, point, noise, runs in PROBLEMS:
        case = CASES[name]
        belief = posterior(case, point, noise)
        there, rows = belief.sample(4000, seed=1).to_numpy(), []
        truth = case.function(there.T)
        for seed in range(DESIGNS):
            focused = uq.train(case.model, runs, focus=belief, seed=seed)
            sobol = uq.train(case.model, 2 * runs, seed=seed)
            misses = [fit.evaluate(there)[:, 0] - truth for fit in (focused, sobol)]
            row = [np.sqrt(np.mean(miss**2)) / truth.std() for miss in misses]
            if find_spec("openturns"):
                row += openturns_errors(case, sobol.history.points[:runs], there)
            rows.append(row)
        own, doubled, *peers = np.median(rows, axis=0)
        peer = min(peers, default=np.nan)
        print(
            f"{name:17} {runs} runs: error {own:.2g}; over Sobol's with twice the runs "
            f"{own / doubled:.2f} (target 1); over OpenTURNS' best {own / peer:.2f} (target 0.5)"
        )


if __name__ == "__main__":
    main()

"""Runs of the model for a small probability, beside OpenTURNS, on the usual limit states.

    python -m benchmarks.reliability [REPEATS]

Each method aims at an error of 5%. The error shown is the root mean square over the repeats,
against a closed form or quadrature. The target is half the runs of the best peer for that error.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import openturns as ot
from openturns.experimental import ActiveLearningReliabilityAlgorithm, ActiveLearningUFunction

import uqpop as uq
from tests.analysis.limit_states import CASES

AIM, MOST_RUNS, PER_LEVEL = 0.05, 20_000, 10_000
METHODS = "uqpop", "FORM and importance sampling", "Subsets", "Active learning"
# Active learning takes minutes for each repeat, and more with each input.
MOST_LEARNED, LEARNING_REPEATS = 10, 1


def by_uqpop(function: Callable[..., Any], initial: dict[str, Any], seed: int) -> float:
    model = uq.Model(function, initial, vectorized=True)
    prior = uq.standard_prior(model, samples=4096)
    return uq.reliability(prior, "g", below=0, model=model, workers=1, seed=seed).probability


def event_of(function: Callable[..., Any], initial: dict[str, Any], seed: int) -> Any:
    ot.RandomGenerator.SetSeed(seed)

    def rows(points: Any) -> np.ndarray:
        return function(**dict(zip(initial, np.asarray(points).T, strict=True)))["g"][:, None]

    laws = ot.JointDistribution([ot.Normal(law.mean(), law.std()) for law in initial.values()])
    model = ot.PythonFunction(len(initial), 1, func_sample=rows)
    return ot.ThresholdEvent(ot.CompositeRandomVector(model, ot.RandomVector(laws)), ot.Less(), 0.0)


def by_form(function: Callable[..., Any], initial: dict[str, Any], seed: int) -> float:
    event, solver = event_of(function, initial, seed), ot.AbdoRackwitz()
    # The four branches have no slope at the mean itself.
    moved = np.random.default_rng(seed).normal(0, 0.1, len(initial))
    solver.setStartingPoint(
        [law.mean() + law.std() * z for law, z in zip(initial.values(), moved, strict=True)]
    )
    form = ot.FORM(solver, event)
    form.run()
    sampling = ot.PostAnalyticalImportanceSampling(form.getResult())
    sampling.setBlockSize(50)
    sampling.setMaximumOuterSampling(MOST_RUNS // 50)
    sampling.setMaximumCoefficientOfVariation(AIM)
    sampling.run()
    return sampling.getResult().getProbabilityEstimate()


def by_subsets(function: Callable[..., Any], initial: dict[str, Any], seed: int) -> float:
    sampling = ot.SubsetSampling(event_of(function, initial, seed))
    sampling.setBlockSize(PER_LEVEL // 10)
    sampling.setMaximumOuterSampling(10)
    sampling.run()
    return sampling.getResult().getProbabilityEstimate()


def by_active_learning(function: Callable[..., Any], initial: dict[str, Any], seed: int) -> float:
    """AK-MCS's U criterion, over subset simulation so that the event may be rare."""
    event, size = event_of(function, initial, seed), len(initial)
    laws = event.getAntecedent().getDistribution()
    mean, sd = np.array(laws.getMean()), np.array(laws.getStandardDeviation())
    # It starts as uqpop does: from ten more runs than inputs, spread twice as wide as those.
    wide = ot.JointDistribution([ot.Normal(*own) for own in zip(mean, 2 * sd, strict=True)])
    design = ot.LHSExperiment(wide, size + 10).generate()
    kernel, trend = ot.MaternModel(4 * sd, [1.0], 2.5), ot.LinearBasisFactory(size).build()
    fitter = ot.GaussianProcessFitter(design, event.getFunction()(design), kernel, trend)
    inner = ot.SubsetSampling(event)
    inner.setBlockSize(PER_LEVEL // 10)
    inner.setMaximumOuterSampling(10)
    learning = ActiveLearningReliabilityAlgorithm(fitter, inner, ActiveLearningUFunction(0.0, 2.0))
    learning.setConvergenceCriterion(learning.PROBABILITY_UNCERTAINTY)
    learning.setConvergenceCriterionThreshold(2 * AIM)  # its interval is two sds each way
    learning.setSimulationAlgorithmSeed(seed)
    learning.run()
    return learning.getResult().getProbabilityEstimate()


def measure(method: Callable[..., float], case: str, repeats: int) -> tuple[float, float]:
    """The mean number of runs, and the relative error."""
    (function, initial, exact), runs = CASES[case], []

    def counted(**inputs: np.ndarray) -> Any:
        runs.append(np.size(next(iter(inputs.values()))))
        return function(**inputs)

    found = np.array([method(counted, initial, seed) for seed in range(repeats)])
    return sum(runs) / repeats, float(np.sqrt(np.mean((found / exact - 1) ** 2)))


def main(repeats: int) -> int:
    print(f"OpenTURNS {ot.__version__}. Runs and error, over {repeats} repeats.\n")
    print("| Limit state | Probability |", " | ".join(METHODS), "| Target |")
    print("|---" * (3 + len(METHODS)) + "|")
    missed = False
    for case, (_, initial, exact) in CASES.items():
        runs, error = measure(by_uqpop, case, repeats)
        peers = [measure(method, case, repeats) for method in (by_form, by_subsets)]
        # A sampler's error falls as the root of its runs.
        needed = [own * (miss / AIM) ** 2 for own, miss in peers]
        if len(initial) <= MOST_LEARNED:
            peers.append(measure(by_active_learning, case, min(repeats, LEARNING_REPEATS)))
            needed.append(peers[-1][0])  # even if it stopped at a larger error
        met = runs <= min(needed) / 2 and error <= AIM
        cells = [f"{own:,.0f} runs, {miss:.1%}" for own, miss in [(runs, error), *peers]]
        cells += ["not run"] * (len(METHODS) - len(cells)) + ["met" if met else "MISSED"]
        print(f"| {case} | {exact:.3g} |", " | ".join(cells), "|", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 5))

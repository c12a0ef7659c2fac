"""The dog-bone's population prior from 40,000 samples, beside mud and OpenTURNS.

uqpop's time includes drawing the samples, running the surrogate and its checks. The peers are
handed their samples and outputs.
"""

import os
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks import dogbone_case as dogbone
from benchmarks.timing import Ratio, checked, timed
from uqpop.dogbone import case

SAMPLES = 40_000
# In standard deviations. Random samples leave the peers a larger error.
ALLOWED, ALLOWED_FOR_PEERS = 0.005, 0.05
OBSERVED = case.POPULATION["axial"]


def with_openturns(axial: np.ndarray) -> tuple[float, np.ndarray]:
    import openturns as ot

    ot.TBB.Disable()

    def ratio() -> np.ndarray:
        sample = ot.Sample(axial[:, None])
        return OBSERVED.pdf(axial) / np.ravel(ot.KernelSmoothing().build(sample).computePDF(sample))

    return timed(ratio, 2)


def with_mud(python: str, points: np.ndarray, axial: np.ndarray) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npz")
        domain = np.column_stack([dogbone.LOW, dogbone.LOW + dogbone.WIDTH])
        observed = OBSERVED.mean(), OBSERVED.std()
        np.savez(given, points=points, outputs=axial[:, None], domain=domain, observed=observed)
        command = [python, "-I", Path(__file__).with_name("mud_prior.py"), given, found]
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | threads)
        with np.load(found) as result:
            return float(result["seconds"]), result["ratio"].ravel()


def measure(mud: str | None = None) -> list[Ratio]:
    """One row for each peer. `mud` is the Python of an environment that has it."""
    seconds, prior = timed(lambda: dogbone.prior(SAMPLES), 7)
    ours = checked("uqpop's prior", dogbone.error(dogbone.moments_of(prior)), ALLOWED)
    points, outputs = dogbone.random_samples(SAMPLES)
    peers = [
        ("mud", 200, mud and (lambda: with_mud(mud, points, outputs[:, 0]))),
        ("OpenTURNS", 15, find_spec("openturns") and (lambda: with_openturns(outputs[:, 0]))),
    ]
    rows = []
    for name, target, run in peers:
        theirs, check = np.nan, f"{ours:.4f} sd"
        if run:
            theirs, ratio = run()
            error = dogbone.error(dogbone.moments(points, ratio))
            check += f"; peer {checked(name, error, ALLOWED_FOR_PEERS):.4f}"
        rows.append(Ratio("Population prior, 40,000 samples", name, seconds, theirs, target, check))
    return rows

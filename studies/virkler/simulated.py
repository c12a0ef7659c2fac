"""Panels simulated from the Paris law itself: what does learning an error cost if there is none?

Usage: simulated.py [SIZE], where SIZE is the number of panels in the population (20).
"""

import sys

import numpy as np
import pandas as pd
from study import MODEL, NOISE

import uqpop as uq

POPULATIONS, TESTED = 30, 40
EARLY, LIFE = ["log_cycles[0]", "log_cycles[1]"], "log_cycles[8]"
rng = np.random.default_rng(0)


def panels(count):
    """Noisy curves of panels that follow the law."""
    curves = MODEL(c=rng.normal(-4.1, 0.03, count), m=rng.normal(3.2, 0.2, count))["log_cycles"]
    return pd.DataFrame(rng.normal(curves, NOISE["log_cycles"]), columns=list(MODEL.layout.columns))


def intervals(population, stated, tested, model_error):
    """The 90% interval of each tested panel's last reading, as (low, high)."""
    prior = uq.population_prior(MODEL, population, stated, model_error=model_error, samples=2**14)
    fleet = prior.infer_fleet(tested[EARLY], NOISE, predict=[LIFE], predict_noise=NOISE)
    return fleet[[f"{LIFE}_low", f"{LIFE}_high"]].to_numpy().T


size = int(sys.argv[1]) if sys.argv[1:] else 20
for stated in NOISE, None:
    held, widths = [], []
    for _ in range(POPULATIONS):
        population, tested = panels(size), panels(TESTED)
        low, high = intervals(population, stated, tested, "auto")
        plain = intervals(population, stated, tested[:1], "never")
        held.append(tested[LIFE].between(low, high))
        widths.append((high - low)[0] / np.ptp(plain))
    print(
        f"{size} panels, noise {'stated' if stated else 'not stated'}: {np.mean(held):.1%} hold; "
        f"intervals are {np.mean(widths) - 1:.1%} wider than with no error learned",
        flush=True,
    )

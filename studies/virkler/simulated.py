"""Panels simulated from the Paris law itself: what does learning an error cost if there is none?"""

import numpy as np
import pandas as pd
from study import MODEL, NOISE, experiment

PRIORS = {"default": {}, "no model error": {"model_error": "never"}}

rng = np.random.default_rng(0)
curves = MODEL(c=rng.normal(-4.1, 0.03, 3000), m=rng.normal(3.2, 0.2, 3000))["log_cycles"]
table = pd.DataFrame(rng.normal(curves, NOISE["log_cycles"]), columns=list(MODEL.layout.columns))
for size in 20, 67:
    for stated in NOISE, None:
        options = {"population_size": size, "draws": 50, "population_noise": stated}
        scores = experiment(table, priors=PRIORS, samples=8192, **options).scores
        default, never = (scores.loc[name] for name in PRIORS)
        print(
            f"{size} panels, noise {'stated' if stated else 'not stated'}: "
            f"{default['held']:.0f} of {default['answered']:.0f} hold, and the intervals are "
            f"{default['width'] / never['width'] - 1:.1%} wider than with no error learned",
            flush=True,
        )

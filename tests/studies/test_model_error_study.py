import runpy
from pathlib import Path

import numpy as np
from scipy import stats

STUDY = Path(__file__).parents[2] / "studies" / "model-error" / "study.py"


def test_both_models_of_model_error_keep_the_coverage_that_the_plain_posterior_loses():
    study = runpy.run_path(str(STUDY))
    new, coverage = stats.norm(study["machine"](study["GRID"]), study["NOISE"]), {}
    for name, _, future in study["calibrate"](20, np.random.default_rng(1)):
        low, high = np.array(list(future.interval(0.9).values())).T
        coverage[name] = (new.cdf(high) - new.cdf(low)).mean()
    assert coverage.pop("Plain") < 0.3
    assert all(0.85 < share < 0.98 for share in coverage.values())

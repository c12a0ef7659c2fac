"""mud's ratio for the samples in a file. It runs in mud's own environment, without uqpop."""

import sys
import time

import numpy as np
from mud.base import DensityProblem
from scipy import stats

given = np.load(sys.argv[1])
start = time.process_time()
problem = DensityProblem(given["points"], given["outputs"], given["domain"])
problem.set_observed(stats.norm(*given["observed"]))
problem.fit()
problem.expected_ratio()
np.savez(sys.argv[2], seconds=time.process_time() - start, ratio=problem._r)

"""The inference problem of White, Jakeman, Wildey and Butler (2024), section 4.3, in Pa and m."""

from scipy import stats

INITIAL = {"E": stats.uniform(180e9, 30e9), "nu": stats.uniform(0.25, 0.10)}
POPULATION = {"axial": stats.norm(2.8e-4, 4.2e-6)}
DATA = {"lateral": 1.3e-5}
NOISE = {"lateral": 4.15e-7}

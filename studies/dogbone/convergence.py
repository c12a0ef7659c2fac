"""How the outputs change with the mesh, for steel and for nearly incompressible solids."""

import pandas as pd

import uqpop as uq

RESOLUTIONS = [3, 6, 12, 18]
POISSON_RATIOS = [0.3, 0.49, 0.499]


def solve(resolution: int) -> pd.Series:
    outputs = uq.dogbone.model(resolution, solver="direct")(E=195e9, nu=POISSON_RATIOS)
    return pd.DataFrame(outputs, POISSON_RATIOS).stack()


if __name__ == "__main__":
    table = pd.DataFrame({resolution: solve(resolution) for resolution in RESOLUTIONS}).T
    print("Difference from the finest mesh, by resolution (rows) and nu (columns):")
    print((table / table.iloc[-1] - 1).iloc[:-1].to_string(float_format="{:+.2%}".format))

"""Where to put a strain gauge on the dog-bone. This needs the finite-element environment."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import uqpop as uq

bone = uq.dogbone
NOISE = dict.fromkeys(bone.GAUGES, 2e-5)  # 20 microstrain on every gauge

surrogate = uq.train(bone.model(6, gauges=bone.GAUGES), runs=64)
standard, prior = uq.standard_prior(surrogate), uq.population_prior(surrogate, bone.POPULATION)
gains = pd.DataFrame(
    {
        "initial ranges": uq.rank_measurements(standard, NOISE),
        "population prior": uq.rank_measurements(prior, NOISE),
        "population prior, E alone": uq.rank_measurements(prior, NOISE, target="E"),
        "population prior, nu alone": uq.rank_measurements(prior, NOISE, target="nu"),
    }
).sort_values("population prior", ascending=False)
print(gains.round(2).to_string())
print(uq.rank_measurements(prior, NOISE, size=2).head(3))

# Steels whose E varies by 1.5% and whose nu varies by 3% have these spreads.
spreads = {"axial": 4.2e-6, "lateral": 4.2e-7}
print(uq.rank_measurements(standard, {"centre_across": 2e-5}, population=spreads))

figure = Figure(figsize=(8, 3.8), layout="constrained")
axes = gains.iloc[::-1, :2].plot.barh(ax=figure.subplots(), color=["#D55E00", "#0072B2"])
axes.set_xlabel("Expected information gain (nats)")
figure.savefig(Path(__file__).with_name("gains.png"), dpi=80)

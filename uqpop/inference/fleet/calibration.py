"""The fleet's check of its prior: under a right one, the readings' quantiles are uniform."""

from typing import Any

import numpy as np
from scipy import special, stats

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.data.measurements import Measurements, padded
from uqpop.errors import UqpopError, quoted
from uqpop.inference.density import PriorDensity
from uqpop.inference.engine import unmeasured
from uqpop.inference.error_draws import Scores
from uqpop.inference.methods import Solution
from uqpop.inference.predictive import Predictive
from uqpop.inference.sources import Draws
from uqpop.inference.state import State
from uqpop.likelihood.sites import Sites

# A larger fleet is sampled. This many show a shift of a tenth of a standard deviation, and with
# many more no real prior would pass.
LEAST_READINGS, MOST_READINGS = 5, 2000
# A curve is checked at this many evenly spread points.
MOST_POINTS = 16
# Individuals who differ in their conditions or covariates each need a prediction of their own,
# from this many draws, so fewer of them are checked.
MOST_PREDICTED, DRAWS = 300, 512
# The chance that a right prior fails, over all outputs together.
FALSE_ALARMS = 0.01
BINS = 10


class Calibration:
    """The quantiles of a random sample of each output's readings, at most one of an individual."""

    def __init__(self, density: PriorDensity, rng: np.random.Generator) -> None:
        self.density, self.rng = density, rng
        # By output column, rows of a random key and a quantile.
        self.kept: dict[int, FloatArray] = {}

    def add(self, measurements: Measurements) -> None:
        """Take in more of the fleet."""
        faults = measurements.faults
        if self.density.law and measurements.covariates:
            faults = faults + self.density.law.coding.faults(measurements.covariates)
        settings = np.nan_to_num(measurements.settings)
        alike = not measurements.covariates and bool((settings == settings[:1]).all())
        columns = self._checked(np.flatnonzero(np.bincount(measurements.column)))
        most = MOST_READINGS if alike else max(30, MOST_PREDICTED // max(len(columns), 1))
        for column in columns:
            readings = np.flatnonzero(measurements.column == column)
            counts = np.bincount(measurements.individual[readings], minlength=len(faults))
            who, known = np.flatnonzero(counts), self.kept.get(column, np.zeros((0, 2)))
            keys = self.rng.random(len(who))
            both = np.r_[keys, known[:, 0]]
            place = min(most, len(both)) - 1
            last = np.partition(both, place)[place]
            who, keys = who[keys <= last], keys[keys <= last]
            who, keys = who[usable := faults[who] == ""], keys[usable]
            picked = readings[(np.cumsum(counts) - counts)[who] + self.rng.integers(counts[who])]
            try:
                found = keys
                if len(who):
                    found = self._quantiles(measurements.only(picked)[who], column, alike)
            except UqpopError:
                continue
            new = np.column_stack([keys, found])[np.isfinite(found)]
            self.kept[column] = np.vstack([known[known[:, 0] <= last], new])

    def _checked(self, columns: IntArray) -> list[int]:
        chosen: list[int] = []
        for span in self.density.model.layout.spans.values():
            own = columns[(columns >= span.start) & (columns < span.stop)]
            chosen += own[:: 1 + (len(own) - 1) // MOST_POINTS].tolist() if len(own) else []
        return chosen

    def result(self) -> dict[str, Any]:
        """`passed`, a `verdict` in words, and Kolmogorov's test for each of the `outputs`."""
        labels = list(self.density.model.layout.columns)
        outputs = {
            labels[c]: _uniformity(kept[:, 1], self.density.findings.count)
            for c, kept in self.kept.items()
            if len(kept) >= LEAST_READINGS
        }
        failed = [n for n, test in outputs.items() if test["p_value"] < FALSE_ALARMS / len(outputs)]
        passed = not failed if outputs else None
        return {"passed": passed, "verdict": _verdict(outputs, failed), "outputs": outputs}

    def _quantiles(self, part: Measurements, column: int, alike: bool) -> FloatArray:
        """The quantile of each individual's one reading; for a range, one at random within it."""
        density, entry, normal = self.density, part.noises[part.group[0]], not np.isnan(part.sd[0])
        who = np.arange(1 if alike else len(part))
        nobody, rows = part[who].only(who[:0]), (part.row - part.row_offsets[:-1])[who, None]
        table, lengths = nobody.settings[padded(nobody.row_offsets)[0]], np.diff(nobody.row_offsets)
        sites = Sites(0 * rows + column, rows, table, lengths)
        if not density.model.has_history:
            sites = Sites.grid(np.array([column]), sites.settings)
        if alike:
            state = State(Solution.of_prior(density), None, density.error)
            sites, state = sites[0], state if normal else state.evened(self.rng)
        else:
            found = unmeasured(density, nobody, who, 0, DRAWS)
            state = State(found.solution, None, found.likelihood.error)
        label = list(density.model.layout.columns)[column]
        name = label if normal or entry.noise.elementwise else entry.name
        noise = {name: float(np.median(part.sd)) if normal else entry.noise}

        def drawn(state: State, sites: Sites) -> FloatArray:
            draws = Draws(state, sites, noise, Scores.fresh(state.solution, generator(0)))
            if not normal:
                draws.add_noise()
            return draws.values()[..., 0]

        if alike or normal or entry.noise.elementwise:
            values, weights = drawn(state, sites), state.solution.weighted.weights
        else:
            each = ((State(state.solution[i], None, state.error[i]), sites[i]) for i in who)
            values = np.array([drawn(*own) for own in each])
        ends = np.array([part.low, part.high])[: 2 - (normal and not part.ranged.any())]
        if alike and normal:
            predictive = Predictive.of(values, weights)
            below = np.array([predictive.below(end, part.sd) for end in ends])
        elif alike:
            order = np.argsort(values)[: np.isfinite(values).sum()]
            mass = np.r_[0, np.cumsum(weights[order])] / weights[order].sum().clip(1e-300)
            rising = values[order]
            below = mass[[rising.searchsorted(part.low), rising.searchsorted(part.high, "right")],]
        else:
            gaps = ends[..., None] - values
            each = special.ndtr(gaps / part.sd[:, None]) if normal else [gaps[0] > 0, gaps[1] >= 0]
            below = np.nansum(each, axis=2) / np.isfinite(values).sum(axis=1).clip(1)
        return below[0] + (below[-1] - below[0]) * self.rng.random(len(part))


def _uniformity(quantiles: FloatArray, population: int) -> dict[str, Any]:
    """A prior from a table is itself off by the chance of that `population` of individuals."""
    # Only the distance is used, so SciPy is spared its exact p-value.
    test, count = stats.kstest(quantiles.clip(0, 1), "uniform", method="asymp"), len(quantiles)
    worth = max(1, round(count * population / (count + population))) if population else count
    return {
        "readings": len(quantiles),
        "distance": float(test.statistic),
        "p_value": float(stats.kstwo.sf(test.statistic, worth)),
        "mean_quantile": float(quantiles.mean()),
        "histogram": np.histogram(quantiles.clip(0, 1), BINS, (0, 1))[0].tolist(),
    }


def _verdict(outputs: dict[str, Any], failed: list[str]) -> str:
    if not outputs:
        return "The prior was not checked: too few readings could be set against it."
    if not failed:
        return f"The fleet's {quoted(outputs)} agree with the prior."
    worst = min(failed, key=lambda name: outputs[name]["p_value"])
    test = outputs[worst]
    shift, counts = test["mean_quantile"] - 0.5, test["histogram"]
    if abs(shift) > test["distance"] / 2.5:
        how = "higher" if shift > 0 else "lower"
    else:
        outer = sum(counts[:2] + counts[-2:]) / test["readings"]
        how = "more scattered" if outer > 0.4 else "less scattered"
    return (
        f'The fleet does not follow the prior: its "{worst}" is {how} than predicted (p = '
        f"{test['p_value']:.1g}). Check that the population is this fleet's, and check the noise."
    )

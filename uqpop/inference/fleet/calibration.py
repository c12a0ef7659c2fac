"""The fleet's check of its prior: under a right one, the readings' quantiles are uniform."""

from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.inference.fleet.individuals import Individuals
from uqpop.inference.predictive import Predictive
from uqpop.inference.prior import Prior

# A larger fleet is sampled. This many show a shift of a tenth of a standard deviation, and with
# many more no real prior would pass.
LEAST_READINGS, MOST_READINGS = 5, 2000
# A curve is checked at this many evenly spread points.
MOST_POINTS = 16
# Each setting of the conditions needs its own prediction, so this many are shared out.
LEAST_SETTINGS, MOST_SETTINGS = 30, 300
# The chance that a right prior fails, over all outputs together.
FALSE_ALARMS = 0.01
BINS = 10


class Calibration:
    """A random sample of each output's readings, gathered piece by piece."""

    def __init__(self, prior: Prior, rng: np.random.Generator) -> None:
        self.prior, self.rng = prior, rng
        # By output column, rows of: a random key, the reading, its noise and the conditions.
        self.kept: dict[int, FloatArray] = {}
        self.laws: dict[Any, Any] = {}

    def add(self, individuals: Individuals) -> None:
        """Take in more of the fleet."""
        self.laws, usable = individuals.laws, individuals.faults == ""
        usable[list(individuals.repeats)] = False
        for place in self._checked(individuals.columns):
            rows = np.flatnonzero(usable & ~np.isnan(individuals.values[:, place]))
            keys = self.rng.random(len(rows))
            rows, keys = rows[least := _least(keys)], keys[least]
            parts = (part[rows, place] for part in (individuals.values, individuals.sds))
            new = np.column_stack([keys, *parts, individuals.settings[rows]])
            column = int(individuals.columns[place])
            both = np.vstack([self.kept.get(column, new[:0]), new])
            self.kept[column] = both[_least(both[:, 0])]

    def _checked(self, columns: IntArray) -> list[int]:
        places: list[int] = []
        for span in self.prior.model.layout.spans.values():
            own = np.flatnonzero((columns >= span.start) & (columns < span.stop))
            places += own[:: 1 + (len(own) - 1) // MOST_POINTS].tolist() if len(own) else []
        return places

    def result(self) -> dict[str, Any]:
        """`passed`, a `verdict` in words, and Kolmogorov's test for each of the `outputs`."""
        labels, outputs = list(self.prior.model.layout.columns), {}
        for column, kept in self.kept.items():
            if len(kept) < LEAST_READINGS:
                continue
            if len(quantiles := self._quantiles(labels[column], kept)) >= LEAST_READINGS:
                outputs[labels[column]] = _uniformity(quantiles)
        failed = [n for n, test in outputs.items() if test["p_value"] < FALSE_ALARMS / len(outputs)]
        passed = not failed if outputs else None
        return {"passed": passed, "verdict": _verdict(outputs, failed), "outputs": outputs}

    def _quantiles(self, label: str, kept: FloatArray) -> FloatArray:
        settings, first, which = np.unique(kept[:, 3:], True, True, axis=0)
        most = max(LEAST_SETTINGS, MOST_SETTINGS // len(self.kept))
        parts = [np.zeros(0)]
        for place in np.argsort(first)[:most]:
            conditions = dict(zip(self.prior.model.conditions.names, settings[place], strict=True))
            readings, sds = kept[which == place, 1:3].T
            try:
                noise = self.laws if np.isnan(sds[0]) else None
                future = self.prior.predict(noise, outputs=label, conditions=conditions)
            except UqpopError:
                continue
            values, weights = future.values[:, 0], future.weights
            if noise:
                parts.append(self._ranks(values, weights, readings))
            elif len(readings) == 1:
                parts.append(_share(special.ndtr((readings - values) / sds), weights))
            else:
                parts.append(Predictive.of(values, weights).below(readings, sds))
        return np.concatenate(parts)

    def _ranks(self, values: FloatArray, weights: FloatArray, readings: FloatArray) -> FloatArray:
        """Quantiles among simulated readings. A tie, as of counts, is broken at random."""
        order = np.argsort(values)[: np.isfinite(values).sum()]
        mass = np.r_[0, np.cumsum(weights[order])]
        low, high = (mass[np.searchsorted(values[order], readings, s)] for s in ("left", "right"))
        return self.rng.uniform(low, high) / mass[-1] if mass[-1] else mass[:0]


def _share(below: FloatArray, weights: FloatArray) -> FloatArray:
    known = ~np.isnan(below)
    total = weights[known].sum()
    return np.array([weights[known] @ below[known] / total] if total else [])


def _least(keys: FloatArray) -> IntArray:
    """The positions of the smallest keys, in rising order."""
    places = np.argpartition(keys, MOST_READINGS) if len(keys) > MOST_READINGS else None
    places = np.arange(len(keys)) if places is None else places[:MOST_READINGS]
    return places[np.argsort(keys[places])]


def _uniformity(quantiles: FloatArray) -> dict[str, Any]:
    """Kolmogorov's test, with the correction of Stephens (1970) for small samples."""
    ordered, count = np.sort(quantiles.clip(0, 1)), len(quantiles)
    distance = np.abs(ordered - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    root = np.sqrt(count)
    return {
        "readings": count,
        "distance": float(distance),
        "p_value": float(special.kolmogorov((root + 0.12 + 0.11 / root) * distance)),
        "mean_quantile": float(ordered.mean()),
        "histogram": np.histogram(ordered, BINS, (0, 1))[0].tolist(),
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

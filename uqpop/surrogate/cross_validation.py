"""Judge recipes for one output by runs that each fit never saw, and by how steady it is."""

from dataclasses import dataclass, field, replace

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.regression import Search
from uqpop.surrogate.response import Recipe, Response, column_scales, learn

# This many held-out runs fix the error well enough; further folds are not fitted.
ENOUGH_HELD_OUT = 400
# Below this relative error, nothing else is worth trying.
GOOD_ENOUGH = 1e-7
# A candidate must bring the squared error down to this share, or the difference may be chance.
CLEAR_GAIN = 0.8
# It is dropped as soon as it trails, or taken as soon as it leads by this factor, on enough runs.
DECISIVE, LEAST_COMPARED = 10.0, 24
# Instability is the median over this many folds, so one that lost an outlying run cannot decide it.
INSTABILITY_FOLDS = 5


def make_folds(groups: IntArray, rng: np.random.Generator) -> list[IntArray]:
    """The rows to hold out in turn. Rows with the same entry in `groups` leave together.

    Error can fall steeply with the number of runs, so small designs give up few runs at a time.
    """
    count = int(groups.max()) + 1
    folds = min(count, 16 if count <= 128 else 10 if count <= 1000 else 5)
    fold_of = (rng.permutation(count) % folds)[groups]
    return [np.flatnonzero(fold_of == fold) for fold in range(folds)]


def leading_folds(folds: list[IntArray], runs: int) -> list[IntArray]:
    """The first folds, as many as it takes to hold out this many runs."""
    return folds[: 1 + int(np.searchsorted(np.cumsum([*map(len, folds)]), runs))]


@dataclass(frozen=True)
class Data:
    """One output's runs, and points with no run that stand for the trusted distribution."""

    points: FloatArray  # shape (runs, inputs)
    values: FloatArray  # shape (runs, columns)
    coarse: Response | None
    fresh: FloatArray  # shape (fresh points, inputs)
    weights: FloatArray  # of the fresh points, summing to 1
    emphasis: FloatArray  # how much each run's squared error counts
    gradients: FloatArray | None = None  # shape (runs, columns, inputs)
    # By column, the coarse response's error that the runs cannot show, as it was fitted at them.
    hidden: FloatArray | None = None

    def restricted(self, columns: IntArray) -> "Data":
        """The data of these columns alone."""
        coarse = self.coarse and self.coarse.restricted(columns)
        gradients = None if self.gradients is None else self.gradients[:, columns]
        hidden = None if self.hidden is None else self.hidden[columns]
        values = self.values[:, columns]
        return replace(self, values=values, coarse=coarse, gradients=gradients, hidden=hidden)

    def inherited(self, response: Response) -> FloatArray:
        """By column, the hidden error that this fit takes over from the coarse response."""
        if self.hidden is None or response.coarse is None:
            return np.zeros(self.values.shape[1])
        if response.transform == "ratio":
            return self.hidden * root_mean_square(response.transformed(self.points, self.values))
        return self.hidden * np.abs(response.factor)

    def fit(self, recipe: Recipe) -> Response:
        """The fit to every run."""
        return learn(recipe, self.points, self.values, self.coarse, None, self.gradients)

    def without(
        self, recipe: Recipe, fold: IntArray, searches: list[Search] | None = None
    ) -> Response:
        """A fit that starts afresh without the rows in `fold`."""
        rest = np.delete(self.points, fold, axis=0), np.delete(self.values, fold, axis=0)
        gradients = None if self.gradients is None else np.delete(self.gradients, fold, axis=0)
        return learn(recipe, *rest, self.coarse, searches, gradients)

    def held_out(self, recipe: Recipe, folds: list[IntArray]) -> FloatArray:
        """Predictions for the rows of `folds`, each from a fit without its fold."""
        return np.vstack([self.without(recipe, fold)(self.points[fold]) for fold in folds])


@dataclass
class _Entry:
    """What is known of one recipe so far. The lists have an item for each fold done."""

    fits: list[Response] = field(default_factory=list)
    predictions: list[FloatArray] = field(default_factory=list)
    whole: Response | None = None
    residual: float | None = None  # the relative mean square of the first fit on its own runs
    moves: list[FloatArray] = field(default_factory=list)


class CrossValidation:
    """Compares recipes with the best so far, fold by fold, until the outcome is clear."""

    def __init__(self, first: Recipe, data: Data, folds: list[IntArray]) -> None:
        self.best, self.data, self.folds = first, data, folds
        self.scales = column_scales(data.values)
        self.entries: dict[Recipe, _Entry] = {}
        self.searches: dict[tuple[Recipe, int], list[Search]] = {}
        self.seen = np.cumsum([0, *map(len, folds)])
        self.trial = min(len(folds), int(np.searchsorted(self.seen, LEAST_COMPARED)))

    def losses(self, recipe: Recipe, count: int) -> FloatArray:
        """The relative squared error, summed over each of the first `count` folds."""
        entry = self.entries.setdefault(recipe, _Entry())
        for fold in range(len(entry.fits), count):
            searches = self.searches.setdefault((replace(recipe, method=""), fold), [])
            entry.fits.append(self.data.without(recipe, self.folds[fold], searches))
            entry.predictions.append(entry.fits[-1](self.data.points[self.folds[fold]]))
        pairs = zip(entry.predictions[:count], self.folds, strict=False)
        with np.errstate(over="ignore"):
            sums = np.array([self._squares(found, fold).sum() for found, fold in pairs])
        return sums * self._discount(recipe, entry, sums.sum() / self.seen[count])

    def _squares(self, predicted: FloatArray, rows: IntArray) -> FloatArray:
        misses = (predicted - self.data.values[rows]) / self.scales
        return (misses**2).mean(axis=1) * self.data.emphasis[rows]

    def _discount(self, recipe: Recipe, entry: _Entry, loss: float) -> float:
        """The share of a held-out loss that the fit to every run will have.

        A kernel's error grows at least in proportion to the gap between runs, and holding one out
        doubles the gap's volume. That does not go for noise, which the fit's own residuals show.
        """
        if recipe.method != "gaussian_process" or not loss > 0:
            return 1.0
        if entry.residual is None:
            rows = np.delete(np.arange(len(self.data.points)), self.folds[0])
            entry.residual = self._squares(entry.fits[0](self.data.points[rows]), rows).mean()
        wider = 2 ** (2 / self.data.points.shape[1])
        return float(np.clip((entry.residual / loss) ** 0.25, 1 / wider, 1.0))

    def whole(self, recipe: Recipe) -> Response:
        """The recipe's fit to every run."""
        entry = self.entries[recipe]
        entry.whole = entry.whole or self.data.fit(recipe)
        return entry.whole

    def instability(self, recipe: Recipe) -> FloatArray:
        """How far leaving out a fold usually moves each column, as an RMS over the fresh points.

        Among the runs this is less than the held-out error. Beyond them, where there is no run to
        hold out, it is the only sign that a polynomial is running away.
        """
        entry, fresh = self.entries[recipe], self.data.fresh
        if waiting := entry.fits[len(entry.moves) : INSTABILITY_FOLDS]:
            values = self.whole(recipe)(fresh)
            roots = np.sqrt(self.data.weights * len(fresh))[:, None]
            entry.moves += [root_mean_square((fit(fresh) - values) * roots) for fit in waiting]
        return np.median(entry.moves, axis=0)

    def _risk(self, recipe: Recipe, count: int) -> float:
        """The loss over the first `count` folds, or any greater error that they cannot show."""
        loss = self.losses(recipe, count).sum()
        least = np.maximum(self.instability(recipe), self.data.inherited(self.whole(recipe)))
        with np.errstate(over="ignore"):
            return max(loss, self.seen[count] * np.mean((least / self.scales) ** 2))

    def exceeds(self, error: float) -> bool:
        """Whether the best recipe's relative error is above this. The first folds may show it."""
        return any(
            self._risk(self.best, count) > error**2 * self.seen[count]
            for count in (self.trial, len(self.folds))
        )

    def consider(self, recipe: Recipe, above: float = GOOD_ENOUGH) -> None:
        """Make `recipe` the best if it clearly is, unless the error is not `above` this."""
        if recipe == self.best or not self.exceeds(above):
            return
        for count in range(self.trial, len(self.folds) + 1):
            new, old = self.losses(recipe, count).sum(), self._risk(self.best, count)
            # The fewer folds that are in, the more benefit of the doubt; and the best recipe's
            # error may lie in a fold that the candidate has yet to reach.
            usual = count * self.losses(self.best, len(self.entries[self.best].fits)).mean()
            bar = CLEAR_GAIN * max(old, usual) * (1 + 2 / count - 2 / len(self.folds))
            if not new < bar:
                return
            if new * DECISIVE < old:
                break
        if self._risk(recipe, count) < bar:
            self.best = recipe

    def nested_predictions(self) -> FloatArray:
        """Held-out predictions free of selection bias: nested cross-validation.

        Each fold is predicted by the recipe that did best on the *other* folds.
        """
        count = len(self.folds)
        self.losses(self.best, count)
        complete = [recipe for recipe, entry in self.entries.items() if len(entry.fits) == count]
        losses = np.array([self.losses(recipe, count) for recipe in complete])
        for row, recipe in zip(losses, complete, strict=True):
            if self.entries[recipe].moves and np.isfinite(total := row.sum()):
                row += (self._risk(recipe, count) - total) / count
        losses[complete.index(self.best)] *= CLEAR_GAIN
        chosen = [np.delete(losses, fold, axis=1).sum(axis=1).argmin() for fold in range(count)]
        return np.vstack(
            [self.entries[complete[c]].predictions[fold] for fold, c in enumerate(chosen)]
        )

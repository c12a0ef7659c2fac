"""Ways to choose terms and their coefficients.

Each takes `matrix`, shape (terms, runs), whose first row is the constant; `targets`, shape
(runs, modes), of about unit size; and `costs`, shape (terms,). A term's cost is the fall in
runs × log(squared residual) that a search so far down the list would find by chance. All modes
share one set of terms.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from uqpop.arrays import BoolArray, FloatArray, IntArray

MOST_TERMS = 500
# Leave-one-out errors mean little once the terms number more than this share of the runs.
MOST_TERMS_PER_RUN = 0.85
# A term with less than this share of its squared norm outside the span of others adds only noise.
DEPENDENT = 1e-11
# A relative mean square error that is little more than rounding.
EXACT = 1e-22
# No simulator is good to this share of its spread, so smaller terms would only slow evaluation.
SMALLEST_COEFFICIENT = 1e-8
# LARS follows one target at a time; this many leading modes take turns to name terms.
LARS_MODES = 3
BCS_SWEEPS = 25


@dataclass(frozen=True)
class Solution:
    """The chosen rows of the matrix, constant first, and a score that is lower for a better fit."""

    terms: IntArray
    coefficients: FloatArray  # shape (chosen terms, modes)
    score: float
    exact: bool = False


class _Path:
    """Least squares on a growing list of terms, by Gram-Schmidt, scored after each one.

    The score is the log of the leave-one-out error, corrected for an ill-conditioned design
    (Chapelle, Vapnik and Bengio, 2002), plus the costs. It chooses terms, so it is optimistic
    and is never reported.
    """

    def __init__(
        self, matrix: FloatArray, targets: FloatArray, costs: FloatArray, most: int = MOST_TERMS
    ) -> None:
        self.matrix, self.costs, self.runs = matrix, costs, len(targets)
        self.most = max(1, min(len(matrix), most, int(MOST_TERMS_PER_RUN * self.runs)))
        self.q, self.inverse = np.empty((self.most, self.runs)), np.zeros((self.most, self.most))
        self.projections = np.empty((self.most, targets.shape[1]))
        self.residual, self.slack = targets.copy(), np.ones(self.runs)
        self.terms: list[int] = []
        self.scores: list[float] = []
        self.trace = self.spent = self.squares = 0.0
        self.best = 0
        self.finished = self.exact = False

    def add(self, term: int) -> bool:
        """Add a term, unless it depends on the earlier ones."""
        k, row = len(self.terms), self.matrix[term]
        earlier = self.q[:k]
        overlap = earlier.dot(row)
        q = row - overlap.dot(earlier)
        q -= earlier.dot(q).dot(earlier)
        if (square := q.dot(q)) <= DEPENDENT * row.dot(row):
            return False
        q = np.multiply(q, square**-0.5, out=self.q[k])
        column = self.inverse[k]
        column[:k], column[k] = -overlap.dot(self.inverse[:k, :k]), 1.0
        column *= square**-0.5
        self.trace += column.dot(column)
        self.projections[k] = q.dot(self.residual)
        self.residual -= q[:, None] * self.projections[k]
        self.slack -= q * q
        self.spent += self.costs[term] / (self.runs - k)
        self.terms.append(term)
        self._score()
        return True

    def _score(self) -> None:
        left_out = self.residual / np.maximum(self.slack, 1e-9)[:, None]
        error = np.vdot(left_out, left_out) / self.runs
        self.squares = float(np.vdot(self.residual, self.residual))
        self.scores.append(np.log(max(error, EXACT) * (1 + self.trace)) + self.spent)
        if self.scores[-1] < self.scores[self.best]:
            self.best = len(self.terms) - 1
        self.exact = error < EXACT
        self.finished = self.exact or len(self.terms) == self.most

    @property
    def stalled(self) -> bool:
        """Whether so many terms have brought nothing that more are unlikely to."""
        return self.finished or len(self.terms) > 12 + 1.25 * self.best

    def solution(self, last: int) -> Solution:
        """The fit on the terms up to position `last`, without those too small to matter."""
        coefficients = self.inverse[: last + 1, : last + 1].T @ self.projections[: last + 1]
        kept = np.linalg.norm(coefficients, axis=1) > SMALLEST_COEFFICIENT
        kept[0] = True
        terms = np.array(self.terms[: last + 1])
        exact = self.exact and last + 1 == len(self.terms)
        return Solution(terms[kept], coefficients[kept], self.scores[last], exact)


def least_squares(matrix: FloatArray, targets: FloatArray, ends: BoolArray) -> Solution:
    """The best leading rows, stopping only at a row that `ends` marks as the last of its order."""
    path, stops = _Path(matrix, targets, np.zeros(len(matrix))), []
    for term in range(len(matrix)):
        path.add(term)
        if ends[term] or path.finished:
            stops.append(len(path.terms) - 1)
        if path.finished:
            break
    return path.solution(min(stops, key=path.scores.__getitem__))


def matching_pursuit(
    matrix: FloatArray, targets: FloatArray, costs: FloatArray, most: int = MOST_TERMS
) -> Solution:
    """Orthogonal matching pursuit, in the form that adds the term leaving the least residual."""
    path = _Path(matrix, targets, costs, most)
    norms = np.einsum("tr,tr->t", matrix, matrix)
    floor, correlations, term = 10 * DEPENDENT * norms, matrix @ targets, 0
    while True:
        if path.add(term):
            k = len(path.terms) - 1
            overlaps = matrix.dot(path.q[k])
            correlations -= overlaps[:, None] * path.projections[k]
            norms -= overlaps * overlaps
        norms[term] = 0.0
        norms[norms <= floor] = np.inf
        if path.stalled:
            break
        gains = np.einsum("tm,tm->t", correlations, correlations) / norms
        gains *= 1 / path.squares
        merit = (len(path.terms) - path.runs) * np.log(np.maximum(1 - gains, 1e-12)) - costs
        merit[norms == np.inf] = -np.inf
        term = int(merit.argmax())
        if merit[term] == -np.inf:
            break
    return path.solution(path.best)


def least_angle(matrix: FloatArray, targets: FloatArray, costs: FloatArray) -> Solution:
    """Hybrid LARS (Blatman and Sudret, 2011): least squares on terms in the order of its path."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path

    path = _Path(matrix, targets, costs)
    path.add(0)
    if path.finished:
        return path.solution(0)
    centred = matrix[1:] - matrix[1:].mean(axis=1, keepdims=True)
    centred /= (np.linalg.norm(centred, axis=1) * (1 + costs[1:]) + 1e-300)[:, None]
    entries = []
    for target in path.residual.T[:LARS_MODES]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # it drops dependent terms itself
            # lars_path stops at an absolute correlation of 1e-7, so the target is scaled up.
            active = lars_path(centred.T, 1e9 * target, max_iter=path.most, return_path=False)[1]
        entries += [(place, int(term) + 1) for place, term in enumerate(active)]
    for term in dict.fromkeys(term for _, term in sorted(entries)):
        if path.finished:
            break
        path.add(term)
    return path.solution(path.best)


def compressive_sensing(matrix: FloatArray, targets: FloatArray, costs: FloatArray) -> Solution:
    """Bayesian compressive sensing (Babacan, Molina and Katsaggelos, 2010), with weighted priors.

    Each coefficient is normal with its own variance, which has an exponential prior: together, a
    Laplace prior. Its rate grows with the term's cost. The variances and the noise maximise the
    evidence, by MacKay's fixed point from a greedy start; most variances fall to zero.
    """
    start = matching_pursuit(matrix, targets, costs)
    runs, modes = targets.shape
    residual = targets - matrix[start.terms].T @ start.coefficients
    noise = float((residual**2).sum()) / max(1, runs - len(start.terms)) / modes
    if noise < 1e-14:  # beyond the reach of the normal equations below
        return start
    correlation = ((matrix @ residual) ** 2).sum(axis=1) / ((matrix**2).sum(axis=1) + 1e-300)
    merit = correlation / (noise * modes) - costs
    merit[start.terms] = np.inf
    terms = np.sort(np.argsort(-merit)[: min(MOST_TERMS, max(runs, len(start.terms)))])
    variances = np.full(len(matrix), noise / runs)
    variances[start.terms] += (start.coefficients**2).mean(axis=1)
    variances[0] = 1e3
    rates = np.exp(costs / 2) / (1e3 * (targets**2).mean() + noise)
    gram = (rows := matrix[terms]) @ rows.T
    for sweep in range(BCS_SWEEPS):
        root = np.sqrt(variances[terms] / noise + 1e-300)
        factor = _inverse_root(gram, root)
        means = factor.T @ (factor @ (rows @ targets))
        determined = np.clip(1 - np.einsum("it,it->t", factor, factor) / root**2, 1e-12, 1)
        residual = targets - rows.T @ means
        if sweep == BCS_SWEEPS - 1:
            break
        noise = max(noise / 1.2, (residual**2).sum() / modes / max(1, runs - determined.sum()))
        pull = determined * (1 + costs[terms] / 8) + 2 * rates[terms] * variances[terms]
        variances[terms[1:]] = ((means**2).mean(axis=1) / pull)[1:]
        if not (kept := (determined > 1e-2) | (terms == 0)).all():
            terms, rows, gram = terms[kept], rows[kept], gram[kept][:, kept]
    slack = np.maximum(1 - ((factor @ rows) ** 2).sum(axis=0), 1e-9)
    error = ((residual / slack[:, None]) ** 2).sum() / runs
    spent = costs[terms] @ determined / max(1, runs - determined.sum() / 2)
    return Solution(terms, means, float(np.log(max(error, EXACT)) + spent))


def _inverse_root(gram: FloatArray, root: FloatArray) -> FloatArray:
    """F with FᵀF = (gram + diag(root⁻²))⁻¹, scaled since the diagonal spans many powers of ten."""
    scales = root / np.sqrt(1 + root**2 * gram.diagonal())
    balanced = gram * scales * scales[:, None]
    np.fill_diagonal(balanced, 1 + 1e-13)
    return linalg.lapack.dtrtri(np.linalg.cholesky(balanced), lower=1)[0] * scales

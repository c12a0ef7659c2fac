"""Copulas, each as the joint law of its quantities' normal scores.

chaospy's Gumbel, Joe and t copulas do not keep the marginals that they are given, so only their
parameters are taken from it.
"""

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from uqpop.arrays import FloatArray
from uqpop.distributions.base import Law, invalid, normal_log_density
from uqpop.distributions.joint import StudentLaw
from uqpop.files import Record

# The probability beyond this score is about the least that a floating-point number holds.
FARTHEST_SCORE = 37.0


class CopulaLaw(Law):
    """Continuous `marginals` whose normal scores have the joint law `dependence`."""

    def __init__(self, marginals: Law, dependence: Law) -> None:
        self.marginals, self.dependence = marginals, dependence
        self.dimension, self.low, self.high = marginals.dimension, marginals.low, marginals.high

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return self.marginals.from_scores(_bounded(self.dependence.from_scores(scores)))

    def to_scores(self, values: FloatArray) -> FloatArray:
        return self.dependence.to_scores(_bounded(self.marginals.to_scores(values)))

    def _log_density(self, values: FloatArray) -> FloatArray:
        linked = _bounded(self.marginals.to_scores(values))
        copula = self.dependence.log_density(linked) - normal_log_density(linked).sum(axis=1)
        return copula + self.marginals.log_density(values)

    def to_record(self) -> Record:
        parts = {"marginals": self.marginals, "dependence": self.dependence}
        return {"law": "copula"} | {name: part.to_record() for name, part in parts.items()}


def _bounded(scores: FloatArray) -> FloatArray:
    return np.clip(scores, -FARTHEST_SCORE, FARTHEST_SCORE)


class StudentCopula(Law):
    """The copula of a joint Student t with zero mean and unit scales."""

    def __init__(self, joint: StudentLaw) -> None:
        self.joint, self.dimension = joint, joint.dimension
        self.low, self.high = joint.low, joint.high
        self._marginal = joint.standard_marginal()

    def from_scores(self, scores: FloatArray) -> FloatArray:
        values = self.joint.from_scores(scores)
        return self._marginal.to_scores(values.reshape(-1, 1)).reshape(values.shape)

    def _students(self, values: FloatArray) -> FloatArray:
        return self._marginal.from_scores(values.reshape(-1, 1)).reshape(values.shape)

    def to_scores(self, values: FloatArray) -> FloatArray:
        return self.joint.to_scores(self._students(values))

    def _log_density(self, values: FloatArray) -> FloatArray:
        students = self._students(values)
        stretch = normal_log_density(values).ravel() - self._marginal.log_density(students)
        return self.joint.log_density(students) + stretch.reshape(values.shape).sum(axis=1)

    def to_record(self) -> Record:
        return {"law": "student copula", "joint": self.joint.to_record()}


class ArchimedeanCopula(Law):
    """C(u) = ψ(Σ φ(uᵢ)) for the `family` "clayton", "gumbel" or "joe", where ψ inverts φ.

    Given k quantities whose φ sum to s, the next has the distribution ψ⁽ᵏ⁾(s + φ(u)) / ψ⁽ᵏ⁾(s).
    Both φ and s are kept as logarithms.
    """

    def __init__(self, family: str, theta: float, dimension: int, label: str) -> None:
        self.family, self.theta, self.dimension = family, float(theta), dimension
        least = {"clayton": np.finfo(float).eps, "gumbel": 1, "joe": 1}[family]
        if not least <= theta < np.inf:
            raise invalid(label, f"needs a theta above {least:.0f}, not {theta}.")
        self.low, self.high = np.full(dimension, -np.inf), np.full(dimension, np.inf)

    def _log_phi(self, scores: FloatArray) -> FloatArray:
        if self.family == "gumbel":
            return self.theta * np.log(-special.log_ndtr(scores))
        if self.family == "clayton":
            power = -self.theta * special.log_ndtr(scores)
            return power + np.log(-np.expm1(-power))
        power = self.theta * special.log_ndtr(-scores)
        return np.where(power < -30, power, np.log(-_log_one_minus_exp(power)))

    def _log_derivative(self, log_sum: FloatArray, order: int) -> FloatArray:
        """log |ψ⁽ᵒʳᵈᵉʳ⁾|. For Gumbel and Joe it holds a polynomial, with a recurrence."""
        alpha, powers = 1 / self.theta, np.arange(order + 1)
        if self.family == "clayton":
            return np.log(alpha + powers[:-1]).sum() - (alpha + order) * np.logaddexp(0, log_sum)
        terms = np.eye(order + 1)[1] * alpha
        if self.family == "gumbel":
            for k in range(1, order):
                terms = alpha * np.roll(terms, 1) + (k - alpha * powers) * terms
            variable, factor = alpha * log_sum, -np.exp(alpha * log_sum) - order * log_sum
        else:
            for _ in range(1, order):
                terms = (powers - 1 - alpha) * np.roll(terms, 1) + powers * terms
            rest = np.where(log_sum < -30, log_sum, _log_one_minus_exp(-np.exp(log_sum)))
            variable, factor = -np.exp(log_sum) - rest, alpha * rest
        logs = np.log(terms[1:, None]) + powers[1:, None] * variable
        return factor + np.logaddexp.reduce(logs, axis=0)

    def _conditional(self, value: FloatArray, log_sum: FloatArray, order: int) -> FloatArray:
        """The score of `value`, given `order` earlier quantities."""
        log_below = self._log_derivative(np.logaddexp(log_sum, self._log_phi(value)), order)
        log_below -= self._log_derivative(log_sum, order)
        return special.ndtri_exp(np.clip(log_below, -1e300, -1e-300))

    def _solve(self, scores: FloatArray, log_sum: FloatArray, order: int) -> FloatArray:
        found = find_root(
            lambda value, given, target: self._conditional(value, given, order) - target,
            (-FARTHEST_SCORE, FARTHEST_SCORE),
            args=(log_sum, scores),
            tolerances={"xatol": 1e-11},
        )
        return np.where(np.isnan(found.x), np.sign(scores) * FARTHEST_SCORE, found.x)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        values, log_sum = scores.copy(), np.full(len(scores), -np.inf)
        with np.errstate(all="ignore"):
            for order in range(1, self.dimension):
                log_sum = np.logaddexp(log_sum, self._log_phi(values[:, order - 1]))
                values[:, order] = self._solve(scores[:, order], log_sum, order)
        return values

    def to_scores(self, values: FloatArray) -> FloatArray:
        scores = values.copy()
        with np.errstate(all="ignore"):
            log_sums = np.logaddexp.accumulate(self._log_phi(values), axis=1)
            for order in range(1, self.dimension):
                scores[:, order] = self._conditional(
                    values[:, order], log_sums[:, order - 1], order
                )
        return scores

    def _log_density(self, values: FloatArray) -> FloatArray:
        logs = self._log_phi(values)
        joint = self._log_derivative(np.logaddexp.reduce(logs, axis=1), self.dimension)
        alone = self._log_derivative(logs.ravel(), 1).reshape(logs.shape)
        return joint + (normal_log_density(values) - alone).sum(axis=1)

    def to_record(self) -> Record:
        return {
            "law": "archimedean",
            "family": self.family,
            "theta": self.theta,
            "dimension": self.dimension,
        }


def _log_one_minus_exp(power: FloatArray) -> FloatArray:
    return np.where(power < -1, np.log1p(-np.exp(power)), np.log(-np.expm1(power)))

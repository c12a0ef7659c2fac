"""A change of variables under which skewed, bounded and curved outputs are nearly normal."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, monomials
from uqpop.population.inversion.marginal import Marginal

# The trend's degree, by the number of earlier outputs; it keeps the terms to a few dozen.
DEGREES = {0: 0, 1: 6, 2: 4, 3: 3, 4: 3}
TREND_SAMPLES = 8192


@dataclass(frozen=True)
class Step:
    """One output less its trend on the earlier ones, in standard units or in normal scores."""

    in_scores: bool
    degree: int
    coefficients: FloatArray
    residual: Marginal

    def trend(self, earlier: FloatArray) -> FloatArray:
        """The trend at the earlier outputs, shape (points, earlier)."""
        return monomials(earlier, self.degree) @ self.coefficients


@dataclass(frozen=True)
class Flattening:
    """Each output's residual on the earlier ones, as a normal score.

    Arrays have shape (points, outputs).
    """

    centre: FloatArray
    scale: FloatArray
    marginals: tuple[Marginal, ...]  # of the outputs in standard units
    steps: tuple[Step, ...]

    @classmethod
    def of_samples(cls, outputs: FloatArray) -> "Flattening":
        """The flattening of equally weighted, finite outputs."""
        low, centre, high = np.quantile(outputs[:TREND_SAMPLES], [0.02, 0.5, 0.98], axis=0)
        scale = np.where(high > low, (high - low) / 4, outputs.std(axis=0))
        standard = (outputs - centre) / scale
        marginals = tuple(map(Marginal.of_samples, standard.T))
        steps = [Step(False, 0, np.zeros(1), marginals[0])]
        if len(marginals) > 1:
            forms = standard, _to_scores(marginals, standard)
            steps += [_better_step(forms, marginals[i], i) for i in range(1, len(marginals))]
        return cls(centre, scale, marginals, tuple(steps))

    def forward(
        self, outputs: FloatArray, exact: bool = False
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The residuals; their normal scores; and the log Jacobian determinant of those."""
        slope = Marginal.exact_log_slope if exact else Marginal.log_slope
        standard = np.asfortranarray((outputs - self.centre) / self.scale)
        wanted = any(step.in_scores for step in self.steps)
        forms = standard, _to_scores(self.marginals, standard) if wanted else standard
        residuals, flat = np.empty_like(standard), np.empty_like(standard)
        log_slope = np.full(len(outputs), -np.log(self.scale).sum())
        for i, step in enumerate(self.steps):
            form = forms[step.in_scores]
            residuals[:, i] = form[:, i] - step.trend(form[:, :i])
            flat[:, i] = step.residual.to_scores(residuals[:, i])
            log_slope += slope(step.residual, residuals[:, i])
            if step.in_scores:
                log_slope += slope(self.marginals[i], standard[:, i])
        return residuals, flat, log_slope

    def backward(self, flat: FloatArray) -> FloatArray:
        """The outputs whose residuals have these normal scores."""
        standard, scores = np.empty(flat.shape), np.empty(flat.shape)
        for i, (step, marginal) in enumerate(zip(self.steps, self.marginals, strict=True)):
            earlier = (scores if step.in_scores else standard)[:, :i]
            value = step.residual.from_scores(flat[:, i]) + step.trend(earlier)
            standard[:, i] = marginal.from_scores(value) if step.in_scores else value
            scores[:, i] = marginal.to_scores(standard[:, i])
        return self.centre + self.scale * standard


def _to_scores(marginals: tuple[Marginal, ...], standard: FloatArray) -> FloatArray:
    return np.array([m.to_scores(x) for m, x in zip(marginals, standard.T, strict=True)]).T


def _better_step(forms: tuple[FloatArray, FloatArray], marginal: Marginal, output: int) -> Step:
    """The step, of the two forms, that gives this output the higher conditional density."""
    degree, candidates = DEGREES.get(output, 2), []
    for in_scores, form in enumerate(forms):
        terms = monomials(form[:, :output], degree)
        coefficients = np.linalg.lstsq(terms[:TREND_SAMPLES], form[:TREND_SAMPLES, output])[0]
        residuals = form[:, output] - terms @ coefficients
        step = Step(bool(in_scores), degree, coefficients, Marginal.of_samples(residuals))
        tried = residuals[-TREND_SAMPLES:]
        log_density = step.residual.log_slope(tried) - 0.5 * step.residual.to_scores(tried) ** 2
        if in_scores:
            log_density += marginal.log_slope(forms[0][-TREND_SAMPLES:, output])
        candidates.append((log_density.mean(), step))
    return max(candidates, key=lambda candidate: candidate[0])[1]

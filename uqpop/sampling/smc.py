"""Tempered sequential Monte Carlo that keeps every state of its chains (Dau and Chopin, 2022)."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UnreachableError, UqpopError
from uqpop.sampling.bridge import bridge
from uqpop.sampling.mixture import Mixture, log_standard_normal
from uqpop.sampling.moves import Chains
from uqpop.sampling.newton import STEP, jacobian
from uqpop.sampling.tails import independent_draws
from uqpop.sampling.target import VANISHING, Target, WeightedSample
from uqpop.sampling.walker import Walker
from uqpop.sampling.weights import comb, effective_size, normalise, resample

CHAINS = 1000
EXAMPLES = 3000  # the samples to which moves are fitted
# Each rise in the likelihood's power keeps this share of the effective sample size.
KEPT_SHARE = 0.5
# Twenty parameters, each measured to a millionth of its spread, take about 100 stages.
MOST_STAGES = 300
# With fewer samples inside a bounded likelihood, they cannot show its shape.
LEAST_SURVIVORS = 200
MOST_ROUNDS = 24
# Chains have stopped drifting when their mean moves by less than this many standard errors.
STILL = 1.5
# No chain can follow residuals that change faster than this with a score; so many points tell.
STEEPEST, FEW = 1e11, 128


def sequential_monte_carlo(
    target: Target,
    start: WeightedSample,
    log_likelihood: FloatArray,
    size: int,
    rng: np.random.Generator,
) -> WeightedSample:
    """Samples of `target` worth about `size` independent ones.

    `start` samples the target without its likelihood, and `log_likelihood` is its value there.
    """
    log_likelihood = np.where(log_likelihood > VANISHING, log_likelihood, -np.inf)
    if effective_size(start.weights * np.isfinite(log_likelihood)) < LEAST_SURVIVORS:
        return _by_way_of_normal(target, start, size, rng)
    walker = Walker(target, rng)
    weighted = _temper(walker, start, log_likelihood)
    if target.levels:
        weighted = _settle(walker, weighted)
    examples = weighted.scores[resample(weighted.weights, 2 * EXAMPLES, rng)]
    independent = independent_draws(target, examples, start.reweighted(log_likelihood), size, rng)
    # Chains that lagged behind in a funnel have understated the evidence.
    gap = weighted.log_evidence - independent.log_evidence
    gap = gap if target.levels else abs(gap)
    if independent.effective_size >= size and gap < 0.5 + 4 * weighted.log_evidence_error:
        return independent
    _require_room(target, examples[:FEW])
    weighted = _extend(walker, weighted, size)
    first = _one_half(weighted)
    thinning = 1 + len(weighted.weights) // (4 * EXAMPLES)
    fitted, others = weighted.scores[first][::thinning], weighted.scores[~first][::thinning]
    bridged = bridge(target, fitted, others, min(1.0, thinning * weighted.efficiency), rng)
    if bridged and (target.levels or bridged[1] < weighted.log_evidence_error):
        return replace(weighted, log_evidence=bridged[0], log_evidence_error=bridged[1])
    return weighted


def from_approximation(
    target: Target, normal: Mixture, size: int, rng: np.random.Generator
) -> WeightedSample:
    """The same by tempering from a mixture that is near the target, and not from the prior.

    In many dimensions no proposal is near enough for weights alone, but it saves most stages.
    """

    def log_start(scores: FloatArray) -> FloatArray:
        return normal.log_density(scores) - log_standard_normal(scores)

    def log_terms(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        return (start := log_start(scores)), sum(target.log_terms(scores)) - start

    bridged, scores = replace(target, log_terms=log_terms), normal.draw(4 * EXAMPLES, rng)
    terms = bridged.evaluate(scores := scores[(np.abs(scores) <= SCORE_LIMIT).all(axis=1)])
    start = replace(WeightedSample.of_initial(scores), log_tilt=terms[:, 0])
    walker = Walker(bridged, rng)
    weighted = _temper(walker, start, terms[:, 1])
    return weighted if weighted.effective_size >= size else _extend(walker, weighted, size)


def _require_room(target: Target, scores: FloatArray) -> None:
    """Refuse a posterior so thin that rounding holds the chains still."""
    slopes = jacobian(target.residuals, scores, target.residuals(scores), step=STEP)
    if np.quantile(np.abs(slopes).max(axis=(1, 2), initial=0), 0.97) > STEEPEST:
        raise UqpopError(
            f"These data fix the parameters to under {1 / STEEPEST:g} of their initial spread, "
            "where rounding swamps the noise. Raise the noise, or narrow the initial ranges."
            + " If a noise level is unknown, keep its prior away from 0."
            * bool(target.levels)
        )


def _by_way_of_normal(
    target: Target, start: WeightedSample, size: int, rng: np.random.Generator
) -> WeightedSample:
    """Reach a likelihood that is zero at nearly every sample through a normal one around it."""

    def guide(scores: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return -0.5 * np.nan_to_num((target.residuals(scores) ** 2).sum(axis=1), nan=np.inf)

    def approach(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        return target.log_terms(scores)[0], guide(scores)

    def arrive(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        (log_ratio, log_likelihood), log_guide = target.log_terms(scores), guide(scores)
        return log_ratio + log_guide, log_likelihood - log_guide.clip(VANISHING)

    for stage in replace(target, log_terms=approach), replace(target, log_terms=arrive):
        log_likelihood = stage.evaluate(start.scores)[:, 1]
        if effective_size(start.weights * np.isfinite(log_likelihood)) < LEAST_SURVIVORS:
            raise UnreachableError(
                "Almost no parameter values can produce these data. Check their units and noise, "
                "and that the model is defined over the initial range."
            )
        start = sequential_monte_carlo(stage, start, log_likelihood, size, rng)
    return start


def _temper(walker: Walker, start: WeightedSample, log_likelihood: FloatArray) -> WeightedSample:
    """The states of the chains once the likelihood's power has risen from 0 to 1."""
    rng = walker.rng
    pool = Chains(start.scores, np.column_stack([start.log_tilt, log_likelihood]))
    # A Sobol sequence's even rows can all lie in one half of the space, so its halves are random.
    weighted, power, half = start, 0.0, rng.permutation(_one_half(start))
    for _ in range(MOST_STAGES):
        rise = _rise(weighted.weights, pool.terms[:, 1], 1 - power)
        power = 1.0 if rise == 1 - power else power + rise
        weighted = weighted.reweighted(rise * pool.terms[:, 1])
        rows, examples = _starts_and_examples(weighted, half, rng)
        states = walker.walk(Chains(pool.scores[rows], pool.terms[rows]), power, examples)
        pool, weighted = _pooled(states, power, weighted)
        if power == 1:
            return weighted
        half = _one_half(weighted)
    raise UnreachableError(
        f"Sampling did not reach the data in {MOST_STAGES} stages. The noise is too small for the "
        "model's precision, or the data are far from anything it can produce."
    )


def _one_half(weighted: WeightedSample) -> BoolArray:
    """Which of the pooled states belong to one half of the chains: every other one."""
    return np.arange(len(weighted.weights)) % 2 == 0


def _starts_and_examples(
    weighted: WeightedSample, half: BoolArray, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Rows of one half at which to start chains, and scores of the other to fit their moves to.

    A move fitted to the very points that it moves drives them apart, which biases the evidence.
    """
    rows = _starts(weighted.scores, weighted.weights * half, rng)
    return rows, weighted.scores[resample(weighted.weights * ~half, EXAMPLES, rng)]


def _starts(scores: FloatArray, weights: FloatArray, rng: np.random.Generator) -> IntArray:
    """A row for each chain, in order along a random direction.

    So each separate mode keeps its share of the chains, and of each half of them. Left to chance,
    a small one would die out within a few stages.
    """
    held = np.flatnonzero(weights)
    along = scores[held] @ rng.standard_normal(scores.shape[1])
    return comb(weights, held[np.argsort(along)], CHAINS, rng)


def _rise(weights: FloatArray, log_likelihood: FloatArray, most: float) -> float:
    """The largest rise in power, up to `most`, that keeps enough effective samples."""
    alive = (weights > 0) & np.isfinite(log_likelihood)
    weights, log_likelihood = weights[alive], log_likelihood[alive]
    wanted = KEPT_SHARE * effective_size(weights)

    def keeps(rise: float) -> bool:
        return effective_size(weights * normalise(rise * log_likelihood)[0]) >= wanted

    if keeps(most):
        return most
    low, high = np.log(most) - 120, np.log(most)
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def _pooled(
    states: list[Chains], power: float, source: WeightedSample
) -> tuple[Chains, WeightedSample]:
    """All the states as one sample, with the evidence of `source`."""
    scores = np.stack([state.scores for state in states])
    terms = np.stack([state.terms for state in states])
    # The chains are independent, so the scatter of their means measures their correlation.
    watched = np.concatenate([scores, terms[:, :, 1:]], axis=2)
    inflation = len(states) * watched.mean(axis=0).var(axis=0) / (watched.var(axis=(0, 1)) + 1e-200)
    pool = Chains(np.concatenate(scores), np.concatenate(terms))
    count = len(pool.scores)
    return pool, replace(
        source,
        scores=pool.scores,
        weights=np.full(count, 1 / count),
        log_tilt=pool.terms[:, 0] + power * pool.terms[:, 1],
        efficiency=1 / max(1.0, float(inflation.max())),
    )


def _settle(walker: Walker, weighted: WeightedSample) -> WeightedSample:
    """Run the chains along a funnel until its levels stop drifting.

    The neck gains its mass faster than tempering's own moves can fill it.
    """
    rng, levels = walker.rng, list(walker.target.levels)
    scores = weighted.scores[_starts(weighted.scores, weighted.weights, rng)]
    chains, walker.in_funnel = Chains(scores, walker.target.evaluate(scores)), True
    for _ in range(MOST_ROUNDS):
        states = walker.walk(
            chains, 1.0, weighted.scores[resample(weighted.weights, EXAMPLES, rng)]
        )
        drift = (states[-1].scores - chains.scores)[:, levels]
        chains, weighted = states[-1], _pooled(states[len(states) // 2 :], 1.0, weighted)[1]
        if (np.abs(drift.mean(axis=0)) <= STILL * drift.std(axis=0) / np.sqrt(CHAINS)).all():
            break
        _require_room(walker.target, chains.scores[:: CHAINS // FEW])
    return weighted


def _extend(walker: Walker, weighted: WeightedSample, size: int) -> WeightedSample:
    """Run the chains on until their states are worth `size` independent samples."""
    rng = walker.rng
    scores = weighted.scores[_starts(weighted.scores, weighted.weights, rng)]
    chains, kept = Chains(scores, walker.target.evaluate(scores)), []
    for _ in range(MOST_ROUNDS):
        states = walker.walk(
            chains, 1.0, weighted.scores[resample(weighted.weights, EXAMPLES, rng)]
        )
        chains = states[-1]
        kept += states[:: -max(1, len(states) // 4)]
        weighted = _pooled(kept, 1.0, weighted)[1]
        if weighted.effective_size >= size:
            break
    return weighted

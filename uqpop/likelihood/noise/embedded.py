"""Model error embedded in the parameters (Sargsyan, Huan and Najm, 2019)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray
from uqpop.distributions import SCORE_LIMIT, Law
from uqpop.errors import UqpopError, require_known
from uqpop.likelihood.noise.base import Places, Wrapping, as_quantity, resolve, settle
from uqpop.likelihood.noise.independent import Scaled, inner, normal_only
from uqpop.likelihood.samples import Samples

# Gauss-Hermite points for each parameter, by the number of parameters. Three give the exact mean
# and variance of a quadratic model, and five those of a quartic.
POINTS = {1: 5, 2: 3, 3: 3, 4: 3}


@dataclass(frozen=True)
class Embedded(Wrapping, Scaled):
    """Readings of the model at parameters that themselves scatter (Sargsyan, Huan and Najm, 2019).

    The normal score z of each parameter becomes the first-order Hermite chaos z + spread × ξ, so it
    never leaves its initial range. Each reading is taken as normal and independent, with the mean
    and variance that Gauss-Hermite quadrature over ξ gives it. That takes 5, 9, 27 or 81 runs for
    each sample, for 1 to 4 parameters.

    Parameters
    ----------
    noise : float or Unknown
        That of the measurement.
    parameters : list of str or mapping
        Those that scatter. Each spread is inferred as `spread_<parameter>`, uniform on (0, 1)
        unless a mapping gives it or its prior. A spread of 1 is as wide as the initial one.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Embedded(0.02, ["rate"])}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).names[-1]
    'spread_rate'
    """

    noise: Any
    parameters: Any

    def __post_init__(self) -> None:
        given = [self.parameters] if isinstance(self.parameters, str) else self.parameters
        given = given.items() if isinstance(given, Mapping) else given
        pairs: list[Any] = list(given) if np.iterable(given) else []
        pairs = [(pair, stats.uniform(0, 1)) if isinstance(pair, str) else pair for pair in pairs]
        named = all(isinstance(p, tuple) and len(p) == 2 and isinstance(p[0], str) for p in pairs)
        if not (named and len(dict(pairs)) in POINTS):
            raise UqpopError(
                f"Embedded takes the names of 1 to {max(POINTS)} parameters, or a mapping of them "
                f"to their spreads, not {self.parameters!r:.80}."
            )
        spreads = [
            (n, as_quantity(s, f'the spread of "{n}"')) for n, s in sorted(dict(pairs).items())
        ]
        settle(self, noise=normal_only(self.noise, "Embedded"), parameters=tuple(spreads))

    @property
    def independent(self) -> bool:
        return False  # each reading's spread needs runs of the model

    @property
    def has_slopes(self) -> bool:
        return False

    @property
    def spreads(self) -> dict[str, Law]:
        """The priors of the unknown spreads."""
        return {f"spread_{name}": law for name, law in self.parameters if isinstance(law, Law)}

    def unknowns(self, name: str) -> dict[str, Law]:
        return self.noise.unknowns(name) | self.spreads

    def placed(self, places: Places) -> "Embedded":
        require_known(dict(self.parameters), places.model.initial.names, "parameter")
        return replace(self, noise=inner(self.noise, places))

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> FloatArray | float:
        return self.noise.resolution(values, unknowns[:, : len(self.noise.unknowns(""))])

    def scale(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """Here `unknowns` ends with the standard deviation that ξ gives each reading."""
        level = self.noise.scale(truth, unknowns[:, :1])
        return np.sqrt(level**2 + unknowns[:, -truth.shape[1] :] ** 2)

    def scattered(self, samples: Samples, spreads: FloatArray, germs: FloatArray) -> Samples:
        """The samples at these values of ξ, shape (parameters,) or (samples, parameters)."""
        names, scores = samples.model.initial.names, samples.scores.copy()
        sizes = resolve(spreads, *(spread for _, spread in self.parameters))[1]
        for (name, _), size, germ in zip(self.parameters, sizes, germs.T, strict=True):
            scores[:, names.index(name)] += np.ravel(size) * germ
        return Samples(samples.model, scores.clip(-SCORE_LIMIT, SCORE_LIMIT))

    @cached_property
    def _rule(self) -> list[tuple[FloatArray, float]]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(POINTS[len(self.parameters)])
        line = list(zip(nodes, weights / weights.sum(), strict=True))
        points = np.array(list(product(line, repeat=len(self.parameters))))
        return [(p[:, 0], float(p[:, 1].prod())) for p in points if np.abs(p[:, 0]).max() > 1e-9]

    def moments(
        self,
        outputs: Callable[[Samples], FloatArray],
        samples: Samples,
        centre: FloatArray,
        spreads: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """The mean, less `centre`, and standard deviation over ξ of `outputs`, by quadrature.

        `centre` is their value at ξ = 0.
        """
        first, second = np.zeros_like(centre), np.zeros_like(centre)
        for germ, weight in self._rule:
            change = outputs(self.scattered(samples, spreads, germ)) - centre
            first += weight * change
            second += weight * change**2
        return first, np.sqrt((second - first**2).clip(0))

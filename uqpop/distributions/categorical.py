"""A quantity that takes one of a few names. Arrays hold each name's position, as a float."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from uqpop.distributions.base import invalid
from uqpop.distributions.discrete import DiscreteLaw
from uqpop.files import Record


class CategoricalLaw(DiscreteLaw):
    """Equally likely names, given as a list, or names mapped to their relative probabilities."""

    def __init__(self, categories: Sequence[Any] | Mapping[Any, Any], label: str) -> None:
        self.categories = tuple(categories)
        for name in self.categories:
            if not isinstance(name, str) or not name.strip() or self.categories.count(name) > 1:
                raise invalid(
                    label,
                    f"lists {name!r:.40}, but each category must be text and appear once. For "
                    "numbers, use a SciPy distribution such as stats.rv_discrete(values=...).",
                )
        shares = categories if isinstance(categories, Mapping) else dict.fromkeys(categories, 1.0)
        for name, share in shares.items():
            if not isinstance(share, Real) or not 0 < float(share) < np.inf:
                raise invalid(label, f'needs a positive share for "{name}", not {share!r:.40}.')
        super().__init__(np.arange(float(len(shares))), np.array([*shares.values()], float), label)

    def to_record(self) -> Record:
        return {"law": "categorical", "categories": list(self.categories), "masses": self.masses}

"""A posterior's samples for ArviZ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.sampling.chains import Trace
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import resample

# ArviZ cannot see weights or repeated samples, so it gets no more draws than they are worth.
MOST_DRAWS = 10_000


def to_arviz(
    names: Sequence[str], values: FloatArray, weighted: WeightedSample, rng: np.random.Generator
) -> Any:
    """A tree whose `posterior` holds `values`, shape (samples, names), by chain and draw."""
    try:
        import arviz
    except ImportError as error:
        raise UqpopError("This needs ArviZ: pip install arviz") from error
    if isinstance(weighted, Trace):
        draws = values.reshape(-1, weighted.chains, len(names))
    else:
        count = int(min(MOST_DRAWS, weighted.effective_size))
        draws = values[resample(weighted.weights, count, rng), None]
    groups = {"posterior": dict(zip(names, draws.T, strict=True))}
    # Python 3.11 can have only ArviZ 0.x, which takes the groups as keywords.
    return arviz.from_dict(**groups) if arviz.__version__ < "1" else arviz.from_dict(groups)

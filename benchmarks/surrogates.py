"""The rows of `expansions`, `surrogate_accuracy` and `finite_elements`, as ratios to a target."""

from functools import partial
from importlib.util import find_spec
from itertools import groupby

import numpy as np

from benchmarks import expansions, surrogate_accuracy
from benchmarks.timing import Ratio, timed


def measure_expansions() -> list[Ratio]:
    """Each size against the fastest installed peer."""
    rows = []
    for (inputs, order, points), own in groupby(expansions.measure(), lambda row: row[:3]):
        best = min(own, key=lambda row: row.peer_seconds)
        work = f"Expansion at {points:,} point{'s' * (points > 1)}: {inputs} inputs, order {order}"
        check = f"within {expansions.ALLOWED_ERROR:g}"
        rows.append(Ratio(work, best.peer, best.seconds, best.peer_seconds, best.target, check))
    return rows


def measure_fit() -> list[Ratio]:
    """The borehole function against OpenTURNS' LARS, whose error uqpop must also beat."""
    borehole, peer = surrogate_accuracy.CASES["Borehole"], "OpenTURNS LARS"
    results = {}
    for tool, fit in surrogate_accuracy.installed_tools().items():
        if tool in ("uqpop", peer):
            tables = map(borehole.table, range(surrogate_accuracy.DESIGNS))
            fits = [timed(partial(fit, borehole, table)) for table in tables]
            results[tool] = np.median([(t, borehole.error(found[0])) for t, found in fits], axis=0)
    (seconds, error), (theirs, their_error) = results["uqpop"], results.get(peer, (np.nan, np.nan))
    if error >= their_error or not error < 0.01:
        raise ArithmeticError(f"uqpop's error is {error:.1e}, and the peer's {their_error:.1e}.")
    check = f"RMSE {error:.1e} sd; peer {their_error:.1e}"
    return [Ratio("Sparse fit, borehole, 200 runs", peer, seconds, theirs, 1, check)]


def measure_finite_elements() -> list[Ratio]:
    """Against one direct solve, of which uqpop may take several."""
    if not find_spec("dolfinx"):
        return [Ratio("Finite elements", "one direct solve", np.nan, np.nan, None, "needs dolfinx")]
    from benchmarks import finite_elements

    return [
        Ratio(
            row.work, "one direct solve", row.seconds, row.direct_seconds, 1 / row.target, row.check
        )
        for row in finite_elements.measure()
    ]

"""The table that `prior.effects` gives. It is apart so that a prior need not import pandas."""

from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Effects(pd.DataFrame):
    """A row for each parameter, covariate and level."""

    @property
    def _constructor(self) -> type["Effects"]:
        return Effects

    def plot(self) -> "Figure":
        """Each effect with its interval, in a panel for each parameter."""
        from uqpop.plots import plot

        return plot(self)

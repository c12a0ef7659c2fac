"""The wear of a seal. Put your own model here."""

import numpy as np


def wear(log_rate: np.ndarray, power: np.ndarray, hours: np.ndarray) -> dict[str, np.ndarray]:
    """One keyword for each parameter and condition in; an array for each output."""
    return {"depth": np.exp(log_rate) * (hours / 10_000) ** power}

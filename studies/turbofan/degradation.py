"""How a turbofan's health index rises with its cycles."""

import numpy as np


def engine(start, log_bend, log_scale, cycle):
    """The index grows exponentially from `start`, and is 1 after exp(`log_scale`) cycles."""
    bend = np.exp(log_bend)
    grown = np.expm1(bend * cycle / np.exp(log_scale)) / np.expm1(bend)
    return {"health": start + (1 - start) * grown}

"""A steel tensile specimen: its finite-element model, a surrogate of it, and the paper's case."""

from uqpop.dogbone.case import DATA, INITIAL, NOISE, POPULATION

__all__ = ["DATA", "INITIAL", "NOISE", "POPULATION"]
